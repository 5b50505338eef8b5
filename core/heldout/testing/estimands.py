"""Conformance checks for estimands."""

from collections.abc import Callable, Iterator

import numpy as np

from heldout.arrays import Array
from heldout.errors import PluginError, describe_error
from heldout.testing.case import Case, is_close, require, require_unchanged

_MEANS = np.array([[0.1, 0.2, 0.6, 0.3], [0.15, 0.5, 0.4, 0.35]])


def select_checks(case: Case) -> Iterator[Callable[[Case], None]]:
    yield from (check_elementwise_values, check_inputs_unchanged)
    if case.original.ratio:
        yield check_positive_values


def check_elementwise_values(case: Case) -> None:
    batched = _compute_value(case, _MEANS.copy())
    require(batched.shape == (4,), "value() must return one number for each pair of means.")
    require(np.isfinite(batched).all(), f"value() is not finite at {_MEANS.tolist()}.")
    elementwise = np.concatenate([_compute_value(case, pair[:, None].copy()) for pair in _MEANS.T])
    require(is_close(batched, elementwise, 1e-9), "value() of one pair depends on the other pairs.")


def check_inputs_unchanged(case: Case) -> None:
    means = _MEANS.copy()
    _compute_value(case, means)
    require_unchanged(is_close(means, _MEANS, 0), "value()")


def check_positive_values(case: Case) -> None:
    require(
        (_compute_value(case, _MEANS.copy()) > 0).all(),
        "The estimand declares ratio = True, so its limits use the log scale, but value() is "
        "not positive.",
    )


def _compute_value(case: Case, means: Array) -> Array:
    try:
        return np.asarray(case.plugin.value(*means), np.float64)
    except Exception as error:
        raise PluginError(
            f"value() must take two arrays, but raised {describe_error(error)}"
        ) from error
