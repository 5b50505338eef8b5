import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
import pytest

import heldout
from heldout.registry.options import instantiate

type Link = Literal["logit", "probit"]


def pass_option(annotation, value):
    constructor = attrs.make_class("Example", {"option": attrs.field(type=annotation)})
    return instantiate(constructor, {"option": value}, "learner 'example'").option


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, 1),
        (float, np.float32(0.5)),
        (float, np.int64(2)),
        (int, np.int32(2)),
        (int | None, None),
        (tuple[int, ...], [1, np.int64(2)]),
        (list[float], (1, 2.5)),
        (list[tuple[str, int]], (["a", 1],)),
        (Link | None, "probit"),
        (Path, "table.csv"),
        (Any, object()),
        (heldout.Learner | None, "unsupported by pydantic"),
        (heldout.Array, [1.0]),
    ],
)
def test_valid_option_is_passed_unconverted(annotation, value):
    assert pass_option(annotation, value) is value


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (int, "3", "int"),
        (int, 3.0, "int"),
        (int, True, "int"),
        (float, "0.5", "float"),
        (float, True, "float"),
        (float, np.True_, "float"),
        (bool, 1, "bool"),
        (str | None, 1, "str | None"),
        (tuple[int, ...], [8, 1.5], "Sequence[int]"),
        (Sequence[str], "abc", "Sequence[str]"),
        (Link, "log", "Literal['logit', 'probit']"),
    ],
)
def test_type_error_names_option_plugin_type_and_value(annotation, value, expected):
    with pytest.raises(heldout.SettingsError) as error:
        pass_option(annotation, value)
    assert str(error.value) == (
        f"Option 'option' of the learner 'example' must be {expected}; got {value!r}."
    )


UNRESOLVABLE_SOURCE = """
import attrs
type Count = int

@attrs.frozen
class WithAttrs:
    grid: Grid | None = None
    count: Count = 1

class WithInit:
    def __init__(self, grid: Grid | None = None, count: Count = 1):
        self.grid = grid
"""


@pytest.mark.parametrize("class_name", ["WithAttrs", "WithInit"])
@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_unresolvable_annotation_skips_only_its_option(monkeypatch, future, class_name):
    module = types.ModuleType("unresolvable")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec(future + UNRESOLVABLE_SOURCE, vars(module))
    constructor = getattr(module, class_name)
    assert instantiate(constructor, {"grid": "any"}, "learner").grid == "any"
    with pytest.raises(heldout.SettingsError, match="'count' of the learner must be int"):
        instantiate(constructor, {"count": "1"}, "learner")
