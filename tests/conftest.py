import gc
import importlib
import sys
import textwrap

import pytest

import heldout
from heldout.analyses.effects import nuisance
from heldout.registry import registry

gc.set_threshold(100_000)  # collections of the imported libraries' objects would slow every test


@pytest.fixture
def stub_html(monkeypatch):
    """Skip the page and its figures, in a test of what else is saved."""
    monkeypatch.setattr(
        heldout.Result,
        "_write_report",
        lambda self, path: (path / "report.html").write_text("page"),
    )


@pytest.fixture
def two_cross_fittings(monkeypatch):
    monkeypatch.setattr(nuisance, "_MAX_REPEATS", 2)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that installs a distribution with one entry point for this test."""
    site, modules = tmp_path / "site", []
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))

    def install_distribution(name, source):
        (site / f"{name}.py").write_text(textwrap.dedent(source))
        metadata_directory = site / f"{name}-1.0.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        )
        (metadata_directory / "entry_points.txt").write_text(f"[heldout]\n{name} = {name}\n")
        modules.append(name)
        importlib.invalidate_caches()
        registry.load_entry_points.cache_clear()

    yield install_distribution
    registry.load_entry_points.cache_clear()
    for name in modules:
        sys.modules.pop(name, None)
