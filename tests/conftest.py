import functools
import gc
import importlib
import io
import sys
import textwrap

import pytest
from matplotlib.figure import Figure

import heldout
from heldout.analyses.effects import folds
from heldout.registry import registry
from heldout.reporting import section
from heldout.results import page

gc.set_threshold(100_000)  # collections of the imported libraries' objects would slow every test


@pytest.fixture(autouse=True)
def stub_figure_encoding(request, monkeypatch):
    """Draw figures, but skip their slow layout and encoding unless the test is marked."""
    if not request.node.get_closest_marker("encodes_figures"):
        monkeypatch.setattr(section, "encode_figure", lambda _, format: build_blank_image(format))
        monkeypatch.setattr(page, "has_running_workers", lambda _: False)  # workers have no stub


@functools.cache
def build_blank_image(image_format):
    Figure((0.1, 0.1)).savefig(buffer := io.BytesIO(), format=image_format)
    return buffer.getvalue()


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
    monkeypatch.setattr(folds, "_MAX_REPEATS", 2)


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
