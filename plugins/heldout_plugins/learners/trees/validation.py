"""Checks of loaded trees, whose indices the kernels follow without bounds checks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from heldout import Mask
from heldout_plugins.learners.trees.nodes import LEAF, LeafEvents, Tree


def check_trees(trees: Sequence[Tree], is_factor: Mask, max_levels: int) -> None:
    """Raise `ValueError` unless every index is in range and every child follows its parent."""
    for predictor, left, value, subsets in trees:
        if not (len(value) and predictor.shape == left.shape == value.shape == (len(value),)):
            raise ValueError("a tree's arrays must have one entry for each node")
        splits = np.flatnonzero(predictor != LEAF)
        _check_range("predictor", predictor[splits], 0, len(is_factor))
        _check_range("left", left[splits], splits + 1, len(value) - 1)
        offsets = value[splits[is_factor[predictor[splits]]]]
        _check_range("value", offsets, 0, len(subsets))
        starts = offsets.astype(np.intp) + 1
        sizes = subsets[starts - 1].astype(np.intp)
        _check_range("subsets", sizes, 0, len(subsets) - starts + 1)
        depths = np.zeros(len(subsets) + 1, np.intp)  # how many subsets cover each entry
        np.add.at(depths, starts, 1)
        np.add.at(depths, starts + sizes, -1)
        _check_range("subsets", subsets[depths.cumsum()[:-1] > 0], 0, max_levels)


def check_leaf_events(trees: Sequence[Tree], events: LeafEvents, exit_count: int) -> None:
    """Raise `ValueError` unless each leaf indexes a slice of valid exits."""
    if events.exits.shape != events.shares.shape:
        raise ValueError("a tree's exits and shares must have one length")
    _check_range("starts", events.starts, 0, len(events.exits) + 1)
    _check_range("exits", events.exits, 0, exit_count)
    for tree in trees:
        _check_range("value", tree.value[tree.predictor == LEAF], 0, len(events.starts) - 1)


def _check_range(name: str, indices: NDArray[Any], start: Any, stop: Any) -> None:
    if not ((indices >= start) & (indices < stop)).all():
        raise ValueError(f"a tree's {name!r} has an index out of range")
