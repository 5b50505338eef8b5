import json
import shutil
import stat
from pathlib import Path

import pytest
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from heldout.output_files import replace_file
from tests.support import REFERENCE, simulate_cohort

DATA = simulate_cohort(80).round(3)


def invoke_cli(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


@pytest.fixture(scope="module")
def fit():
    return heldout.fit("logistic", DATA.assign(k=range(80)), outcome="y", predictors="age", id="k")


@pytest.fixture
def writers(fit, tmp_path, monkeypatch):
    """Map the name of each kind of output file to a function that writes it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(heldout.Result, "_build_document", lambda self: iter(["text"]))
    fit.save("model.heldout")
    DATA.assign(k=range(80)).to_csv("new.csv", index=False)
    return {
        "a.html": heldout.load(REFERENCE / "format_1").to_html,
        "a.heldout": fit.save,
        "a.csv": lambda path: invoke_cli(f"predict model.heldout new.csv --out {path}"),
    }


@pytest.mark.parametrize("name", ["a.html", "a.heldout", "a.csv"])
def test_only_earlier_output_is_replaced_and_keeps_its_mode(writers, name):
    write, path = writers[name], Path(name)
    for text in ("<!DOCTYPE html>", "# heldout fit a.toml", "row,outcome,predicted,support,note,y"):
        path.write_text(text)
        with pytest.raises(heldout.HeldoutError, match="exists and is not"):
            write(path)
        assert path.read_text() == text
    path.unlink()
    write(path)
    path.chmod(0o640)
    inode = path.stat().st_ino
    write(path)
    assert path.stat().st_ino != inode
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_released_page_and_fit_are_replaced(writers):
    shutil.copy(REFERENCE / "format_1/report.html", "a.html")
    shutil.copy(min((REFERENCE / "saved_fits").rglob("*.heldout")), "a.heldout")
    for name in ("a.html", "a.heldout"):
        before = Path(name).read_bytes()
        writers[name](name)
        assert Path(name).read_bytes() != before


def test_predict_rejects_its_input_and_other_formats(writers):
    writers["a.csv"]("a.csv")
    with pytest.raises(heldout.HeldoutError, match="is the input file"):
        invoke_cli("predict model.heldout a.csv --out ./a.csv")
    for name in ("p.xlsx", "p.parquet", "p.tsv", "p.csv.gz"):
        with pytest.raises(heldout.HeldoutError, match=r"must end in \.csv"):
            writers["a.csv"](name)
        assert not Path(name).exists()


def test_failed_write_keeps_the_earlier_file(tmp_path):
    def write_partially():
        with replace_file(path) as staging:
            staging.write_text("ne")
            raise OSError("No space left on device")

    (path := tmp_path / "a").write_text("old")
    with pytest.raises(heldout.HeldoutError, match="No space left"):
        write_partially()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.usefixtures("stub_html")
def test_result_directory_keeps_modes_and_inputs(tmp_path):
    out = shutil.copytree(REFERENCE / "format_1", tmp_path / "out")
    (out / "metrics.csv").chmod(0o600)
    heldout.load(out).save(out)
    assert stat.S_IMODE((out / "metrics.csv").stat().st_mode) == 0o600
    study = tmp_path / "study.toml"
    study.write_text('data = "out/predictions.csv"\noutcome = "observed"\npredictors = "row"')
    with pytest.raises(heldout.HeldoutError, match=r"The input .*predictions\.csv"):
        invoke_cli(f"run {study} --out {out}")
    with pytest.raises(heldout.HeldoutError, match=r"The input .*predictions\.csv"):
        heldout.evaluate(out / "predictions.csv", outcome="observed", predictions="row", out=out)


@pytest.mark.parametrize("key", ["files", "tables", "study", "outcome"])
def test_incomplete_manifest_is_an_error(tmp_path, key):
    out = shutil.copytree(REFERENCE / "format_1", tmp_path / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    del manifest[key]
    (out / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(heldout.HeldoutError, match=f"has no entry '{key}'"):
        heldout.load(out)
