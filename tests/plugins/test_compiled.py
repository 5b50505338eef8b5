import importlib
import io
import sys
from unittest import mock

import pytest

SOURCES = {
    "__init__": "",
    "constants": "STEP = 1\n",
    "inlined": """
from heldout_plugins.compiled import compile_inline
from kernel_package import constants

@compile_inline
def add_step(value):
    return value + constants.STEP
""",
    "kernels": """
from heldout_plugins.compiled import compile_kernel
from kernel_package.inlined import add_step

@compile_kernel
def advance_value(value):
    return add_step(value)
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    (package := tmp_path / "kernel_package").mkdir()
    for name, source in SOURCES.items():
        (package / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    return package


def call_kernel():
    """Import the package as a new process would. Return the result and the cache's hit count."""
    compiled = importlib.import_module("heldout_plugins.compiled")
    compiled._hash_sources.cache_clear()
    compiled._read_module.cache_clear()
    try:
        kernel = importlib.import_module("kernel_package.kernels").advance_value
        return kernel(0), kernel.stats.cache_hits.total()
    finally:
        for name in [name for name in sys.modules if name.startswith("kernel_package")]:
            del sys.modules[name]


@pytest.mark.parametrize(
    ("module", "old", "new"), [("inlined", "value +", "19 + value +"), ("constants", "1", "20")]
)
def test_cache_is_reused_until_an_imported_module_changes(package, module, old, new):
    assert [call_kernel(), call_kernel()] == [(1, 0), (1, 1)]
    (package / f"{module}.py").write_text(SOURCES[module].replace(old, new))
    assert call_kernel() == (20, 0)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_compilation_is_announced_once_in_a_terminal(package, monkeypatch, is_terminal):
    stream = mock.Mock(wraps=io.StringIO(), isatty=lambda: is_terminal)
    monkeypatch.setattr(sys, "__stderr__", stream)
    call_kernel(), call_kernel()
    assert stream.getvalue().count("Compiling kernels") == is_terminal
