"""The manual's examples are current, its links resolve, and its generated pages are complete."""

import annotationlib
import inspect
import re

import pytest

import heldout.testing
from scripts import write_manual as manual
from scripts import write_reference as reference
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page",
    [page for page in manual.list_pages() if manual.BLOCK_PATTERN.search(page.read_text())],
    ids=get_page_id,
)
def test_examples_are_current(page, tmp_path):
    diffs = manual.check_page(page, tmp_path)
    assert not diffs, "\n".join([f"Run scripts/write_manual.py {get_page_id(page)}", *diffs])


def test_no_figure_is_orphaned():
    assert manual.find_orphaned_figures(manual.list_pages(), ROOT / "docs") == []


EXAMPLE_PAGE = """\
```python
from matplotlib.figure import Figure

print("The AUC is", 0.812, "in", 40, "rows.")
figure = Figure((1, 1))
figure.add_subplot(title="Risk").plot([0, 1, 2], [0.1, 0.25, 0.4])
figure.savefig("curve.png")
```

![A curve](figures/page/curve.png)

```python
unprinted = 1
```

```text
An output that the block no longer prints.
```
"""


@pytest.fixture(scope="module")
def generated_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual").resolve()
    (directory / "page.md").write_text(EXAMPLE_PAGE)
    manual.update_page(directory / "page.md", directory)
    return directory


@pytest.fixture
def generated_page(generated_directory, tmp_path):
    return generated_directory.copy(tmp_path.resolve() / "copy") / "page.md"


def replace_once(page, old, new):
    text = page.read_text()
    assert text.count(old) == 1
    page.write_text(text.replace(old, new))


def test_outputs_are_inserted_and_removed(generated_page):
    assert re.findall("```text\n(.*)", generated_page.read_text()) == [
        "The AUC is 0.812 in 40 rows."
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected_labels"),
    [
        (", 0.812,", ", 0.813,", []),
        ("0.25,", "0.2501,", []),
        (", 0.812,", ", 0.814,", ["page.md:1"]),
        (", 0.812,", ", -0.812,", ["page.md:1"]),
        (", 40,", ", 41,", ["page.md:1"]),
        ('"rows."', '"people."', ["page.md:1"]),
        ("unprinted = 1", "print(1)", ["page.md:16"]),
        ("0.25,", "0.26,", ["curve.png"]),
        ('"Risk"', '"Odds"', ["curve.png"]),
    ],
)
def test_only_changes_beyond_rounding_are_stale(
    generated_page, tmp_path, old, new, expected_labels
):
    replace_once(generated_page, old, new)
    diffs = manual.check_page(generated_page, tmp_path)
    assert [diff.split()[1] for diff in diffs] == expected_labels


def test_a_figure_is_rewritten_only_if_stale(generated_page, tmp_path):
    path = generated_page.parent / "figures/page/curve.png"
    original = path.read_bytes()
    replace_once(generated_page, "0.25,", "0.2501,")
    manual.update_page(generated_page, tmp_path)
    assert path.read_bytes() == original
    replace_once(generated_page, "0.2501,", "0.3,")
    manual.update_page(generated_page, tmp_path)
    assert path.read_bytes() != original


def test_orphaned_and_unsaved_figures_are_found(generated_page, tmp_path):
    directory = generated_page.parent
    replace_once(generated_page, "page/curve.png", "page/other.png")
    orphans = manual.find_orphaned_figures([generated_page], directory)
    assert orphans == [directory / "figures/page/curve.png"]
    with pytest.raises(ValueError, match=r"other\.png"):
        manual.check_page(generated_page, tmp_path)


def list_anchors(page):
    """Return the anchors that GitHub and the site give the headings of `page`."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.+)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


def test_every_page_is_in_the_navigation():
    listed = re.findall(r'"([^"]+\.md)"', (ROOT / "zensical.toml").read_text())
    assert {ROOT / "docs" / name for name in listed} == set(ROOT.glob("docs/**/*.md"))


def test_generated_pages_are_current():
    paths = reference.REFERENCE_DIRECTORY.glob("*.md")
    actual = {path.name: path.read_text(encoding="utf-8") for path in paths}
    assert actual == reference.build_pages(), "Run scripts/write_reference.py"


def test_generated_pages_include_every_public_name():
    text = "".join(reference.build_pages().values())
    expected = {name for name in heldout.__all__ if not inspect.ismodule(getattr(heldout, name))}
    expected |= {f"stats.{name}" for name in heldout.stats.__all__}
    expected |= {f"testing.{name}" for name in heldout.testing.__all__}
    expected |= {"datasets.nhanes"}
    assert expected <= set(re.findall(r"^## `(.+)`$", text, re.MULTILINE))


def collect_public_functions():
    """Return the exported functions and the methods of the plugin contracts, by name."""
    public = reference.collect_public_names()
    for contract in (*reference.CONTRACTS, heldout.Model, heldout.MeanLoss):
        members = reference.collect_members(contract)
        public |= {f"{contract.__name__}.{name}": member for name, member in members.items()}
    return {name: value for name, value in public.items() if inspect.isfunction(value)}


def test_public_functions_document_every_parameter():
    undocumented = {}
    for name, function in collect_public_functions().items():
        _, sections = reference.parse_docstring(function)
        entries = reference.parse_entries(sections.get("Args", ""))
        documented = {"self", "cls", *re.findall(r"\w+", " ".join(entries))}
        signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
        if missing := signature.parameters.keys() - documented:
            undocumented[name] = sorted(missing)
    assert undocumented == {}
