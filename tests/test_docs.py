"""The manual's examples run, its links resolve, and its generated pages are complete."""

import annotationlib
import inspect
import re
import runpy
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import heldout.testing
from heldout.cli import app
from heldout.registry import registry
from tests.support import ROOT

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"^```(python|toml|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
GENERATOR = runpy.run_path(str(ROOT / "scripts/write_reference.py"))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if CODE_BLOCK_PATTERN.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    """A TOML block is saved under the name in its first line. A console block is run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_REGISTERED", {})
    namespace = {"__name__": "__main__"}
    for language, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        else:
            for line in code.replace("\\\n", "").splitlines():
                result = CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False)
                assert result.exit_code == 0, result.output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in path.read_text().lower().replace("-", " ")


def test_generated_pages_are_current():
    for name, expected in GENERATOR["build_pages"]().items():
        actual = (ROOT / "docs" / name).read_text(encoding="utf-8")
        assert actual == expected, "Run scripts/write_reference.py"


def test_generated_pages_include_every_public_name():
    text = "".join(GENERATOR["build_pages"]().values())
    expected = {name for name in heldout.__all__ if not inspect.ismodule(getattr(heldout, name))}
    expected |= {f"stats.{name}" for name in heldout.stats.__all__}
    expected |= {f"testing.{name}" for name in heldout.testing.__all__}
    expected |= {"datasets.nhanes"}
    assert expected <= set(re.findall(r"^### `(.+)`$", text, re.MULTILINE))


def collect_public_functions():
    """Return the exported functions and the methods of the plugin contracts, by name."""
    public = GENERATOR["collect_public_names"]()
    for contract in (*GENERATOR["CONTRACTS"], heldout.Model, heldout.MeanLoss):
        members = GENERATOR["collect_members"](contract)
        public |= {f"{contract.__name__}.{name}": member for name, member in members.items()}
    return {name: value for name, value in public.items() if inspect.isfunction(value)}


def test_public_functions_document_every_parameter():
    undocumented = {}
    for name, function in collect_public_functions().items():
        _, sections = GENERATOR["parse_docstring"](function)
        entries = GENERATOR["parse_entries"](sections.get("Args", ""))
        documented = {"self", "cls", *re.findall(r"\w+", " ".join(entries))}
        signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
        if missing := signature.parameters.keys() - documented:
            undocumented[name] = sorted(missing)
    assert undocumented == {}
