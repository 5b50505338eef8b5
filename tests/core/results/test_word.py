import functools
import html
import io
import re
import zipfile

import docx
import numpy as np
import pytest
from docx.text.paragraph import Paragraph
from matplotlib.figure import Figure
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from heldout.reporting import Bullets, Details, Grid, Heading
from heldout.reporting.word import render_document
from tests.multiclass_support import evaluate_classes, simulate_classes
from tests.ordinal_support import evaluate_grades, simulate_grades
from tests.support import PREDICTORS, REFERENCE, make_bootstrap, run_study, simulate_cohort

LABEL = "<b>a&amp;b</b>\x00\x0b]]></w:t>"


@pytest.fixture(autouse=True)
def _skip_drawing(request, monkeypatch):
    if not request.node.get_closest_marker("encodes_figures"):
        monkeypatch.setattr("heldout.results.page.collect_figures", collect_blank_figures)


def collect_blank_figures(sections, label):
    figures = {name: plot for section in sections for name, plot in section.figures.items()}
    return {name: heldout.Plot(plot.caption, Figure) for name, plot in figures.items()}


class Costs(heldout.Analysis):
    name = "costs"

    def run(self, context):
        table = context.get_predictions("site").groupby("site", as_index=False)["observed"].sum()
        return heldout.AnalysisOutput(
            tables={"costs": table},
            figures={"costs": heldout.Plot("Costs by <site>.", lambda: Figure((2, 1)))},
            findings=["Costs differ."],
        )


@functools.cache
def evaluate_binary():
    data = simulate_cohort(200)
    data.loc[0, "site"] = "lone_site"
    return heldout.evaluate(
        data, outcome="y", predictions="p", by="site", resampler=make_bootstrap(20), n_jobs=1
    )


def evaluate_survival():
    data = simulate_cohort(200).assign(time=np.random.default_rng(0).exponential(3, 200))
    return heldout.evaluate(
        data, outcome="y", time="time", horizon=2, predictions="p", resampler=None, n_jobs=1
    )


def assess_outcomes():
    data = simulate_cohort(200).assign(dbp=lambda rows: rows.sbp / 2 + rows.p)
    fit = heldout.fit("linear", data[:100], outcome=["sbp", "dbp"], predictors=PREDICTORS, n_jobs=1)
    return heldout.assess(fit, data[100:], resampler=None, n_jobs=1)


CONTAINERS = {
    "binary": evaluate_binary,
    "survival": evaluate_survival,
    "multiclass": lambda: evaluate_classes(simulate_classes(150)),
    "ordinal": lambda: evaluate_grades(simulate_grades(150)),
    "continuous_effects": lambda: run_study(outcome="sbp", learners="linear", exposure="exposed"),
    "report": assess_outcomes,
    "set": lambda: run_study(outcome=["y", "exposed"], predictors=["age"]),
    "loaded": lambda: heldout.load(next(REFERENCE.glob("format_3/**/manifest.json")).parent),
}


def normalize_text(text):
    return " ".join(text.split())


def extract_text(markup):
    return normalize_text(html.unescape(re.sub("<[^>]*>", "", markup)))


def list_paragraphs(document):
    """Return the style and text of each paragraph outside a table, with the values of fields."""
    return [
        (
            paragraph._p.style,
            normalize_text("".join(run.text for run in paragraph._p.xpath(".//w:r"))),
        )
        for paragraph in document.paragraphs
    ]


def list_columns(table):
    rows = [
        [normalize_text(Paragraph(element, table).text) for element in row.xpath(".//w:p")]
        for row in table._tbl.tr_lst
    ]
    return list(zip(*rows, strict=True))


def render_blocks(*blocks, title="Title"):
    return docx.Document(io.BytesIO(render_document(title, blocks)))


def assert_document_matches_page(container, directory):
    container.to_html(directory / "report.html")
    container.to_docx(directory / "report.docx")
    page = (directory / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
    document = docx.Document(directory / "report.docx")
    paragraphs = (text for _, text in list_paragraphs(document))
    for _, markup in re.findall(
        r"<(h\d|p|li|summary|figcaption|pre)\b[^>]*>(.*?)</\1>", page, re.S
    ):
        expected = extract_text(markup)
        assert any(text.endswith(expected) for text in paragraphs), expected
    columns = (column for table in document.tables for column in list_columns(table))
    tables = re.findall("<table.*?</table>", page, re.S)
    assert tables
    for table in tables:
        rows = [re.findall(r"<t[hd]\b[^>]*>(.*?)</t[hd]>", row) for row in table.split("<tr>")[1:]]
        for column in zip(*rows, strict=True):
            assert tuple(map(extract_text, column)) in columns  # consumes them, so in order
    captions = list(map(extract_text, re.findall("<figcaption>(.*?)</figcaption>", page)))
    assert document.element.xpath("//wp:docPr/@descr") == captions
    return document


@pytest.mark.parametrize("name", CONTAINERS)
def test_document_has_every_sentence_cell_and_figure_of_the_page(name, tmp_path):
    assert_document_matches_page(CONTAINERS[name](), tmp_path)


def test_third_party_section_is_written_from_a_loaded_result(tmp_path):
    run_study(analyses=[Costs()]).save(tmp_path / "result")
    document = assert_document_matches_page(heldout.load(tmp_path / "result"), tmp_path)
    assert {("Heading1", "Costs"), ("ListBullet", "Costs differ.")} <= {*list_paragraphs(document)}


@pytest.mark.encodes_figures
def test_figure_is_a_bitmap_with_its_aspect_ratio():
    figure, (axes,) = heldout.reporting.create_panels(["Panel"], size=(2, 12))
    axes.plot([0, 1])
    (picture,) = render_blocks(
        heldout.Plot("Tall.", lambda: figure)._render("a", "png")
    ).inline_shapes
    assert picture.height.mm < 257
    expected = figure.get_figwidth() / figure.get_figheight()
    assert picture.width / picture.height == pytest.approx(expected, rel=0.01)


def test_small_group_has_no_scores(tmp_path):
    assert "lone_site" in {*evaluate_binary().subgroups["group"]}
    evaluate_binary().to_docx(tmp_path / "report.docx")
    columns = [c for t in docx.Document(tmp_path / "report.docx").tables for c in list_columns(t)]
    assert ("Group", "a", "b", "c") in columns
    assert not [c for c in columns if c[0] in ("Group", "Pair") and "lone_site" in "".join(c)]


def test_package_has_no_machine_metadata(tmp_path):
    evaluate_binary().to_docx(tmp_path / "report.docx")
    with zipfile.ZipFile(tmp_path / "report.docx") as archive:
        assert {entry.date_time[0] for entry in archive.infolist()} == {1980}
        assert [name for name in archive.namelist() if "docProps" in name] == ["docProps/core.xml"]
        properties, body = map(archive.read, ["docProps/core.xml", "word/document.xml"])
    assert re.findall(rb"<dc(?:terms)?:(\w+)", properties) == [b"title", b"identifier"]
    assert str(tmp_path).encode() not in body


def test_wide_table_is_split_to_fit_with_keys_and_header_repeated():
    header = ["Learner", *(f"Score {index}" for index in range(20))]
    grid = Grid(header, [[name, *["-0.824 (-0.901, 0.846)"] * 20] for name in ("a", "b" * 300)])
    document = render_blocks(Heading("Scores"), grid, Bullets(["A note."], is_footnote=True))
    assert len(document.tables) > 1
    assert [c[0] for table in document.tables for c in list_columns(table)[1:]] == header[1:]
    for table in document.tables:
        assert list_columns(table)[0] == ("Learner", "a", "b" * 300)
        assert sum(column.width.mm for column in table.columns) <= 170.01
        assert len(table._tbl.xpath("w:tr[1]/w:trPr/w:tblHeader")) == 1
        assert len(table._tbl.xpath("w:tr/w:trPr/w:cantSplit")) == 3
        assert table.cell(1, 1).paragraphs[0].style.paragraph_format.alignment.name == "RIGHT"
    paragraphs = list_paragraphs(document)
    captions = [text for style, text in paragraphs if style == "Caption"]
    assert captions[:2] == ["Table 1. Scores", "Table 1 (continued). Scores"]
    assert paragraphs[-1] == ("TableNote", "A note.")


def test_split_keeps_each_p_value_with_its_estimate():
    header = ["Pair", *(name for index in range(7) for name in (f"Score {index}", "p"))]
    document = render_blocks(Grid(header, [["a", *["-0.824 (-0.901, 0.846)", "0.001"] * 7]]))
    assert len(document.tables) > 1
    assert all(list_columns(table)[1][0].startswith("Score") for table in document.tables)


def test_markup_and_control_characters_stay_text():
    blocks = Details(LABEL, [LABEL, Bullets([LABEL]), Grid([LABEL, LABEL], [[LABEL, LABEL]])])
    document, expected = render_blocks(blocks, title=LABEL * 20), "<b>a&amp;b</b> ]]></w:t>"
    assert list_paragraphs(document)[1:4] == [
        (style, expected) for style in ("Heading2", "Normal", "ListBullet")
    ]
    assert list_columns(document.tables[0]) == [(expected, expected)] * 2


def edit_text(path):
    document = docx.Document(path)
    document.add_paragraph("Our discussion.")
    document.save(path)


def edit_properties(path):
    document = docx.Document(path)
    document.core_properties.author = "An author"
    document.save(path)


@pytest.mark.parametrize(
    "modify",
    [edit_text, edit_properties, lambda p: docx.Document().save(p), lambda p: p.write_text("a,b")],
)
def test_only_an_unedited_report_is_replaced(modify, tmp_path, monkeypatch):
    monkeypatch.setattr(heldout.Result, "_build_document", lambda *_: iter(["First."]))
    evaluate_binary().to_docx(path := tmp_path / "report.docx")
    monkeypatch.setattr(heldout.Result, "_build_document", lambda *_: iter(["Second."]))
    evaluate_binary().to_docx(path)
    assert docx.Document(path).paragraphs[-1].text == "Second."
    modify(path)
    expected = path.read_bytes()
    with pytest.raises(heldout.HeldoutError, match="not an unedited Word report"):
        evaluate_binary().to_docx(path)
    assert path.read_bytes() == expected


def test_command_writes_the_document_and_refuses_an_edited_one_before_running(tmp_path):
    simulate_cohort(100).to_csv(data := tmp_path / "data.csv", index=False)
    options = ["--outcome=y", "--predictions=p", "--resampler=none", f"--out={tmp_path / 'out'}"]
    invoke = functools.partial(CliRunner().invoke, app, catch_exceptions=False)
    assert invoke(["evaluate", str(data), *options, "--docx"]).exit_code == 0
    edit_text(tmp_path / "out/report.docx")
    with pytest.raises(heldout.HeldoutError, match="not an unedited Word report"):
        invoke(["evaluate", "absent.csv", *options, "--docx"])
    assert "report.docx is not from this run" in invoke(["evaluate", str(data), *options]).output
