"""Conformance checks for metrics."""

from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from heldout.arrays import Array
from heldout.contracts.outcome_type import get_outcome_type
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample
from heldout.errors import PluginError, describe_error
from heldout.scoring.scores import score_block
from heldout.stats.weights import Weights
from heldout.testing.case import (
    Case,
    assign_weights,
    is_close,
    pair_rows,
    require,
    require_unchanged,
)

# The error allowed to a metric that fixes parameters, such as knots, on the observed rows, as a
# proportion of the change that the weights cause.
_RANDOM_COUNTS_TOLERANCE = 0.5
_PATTERN_TOLERANCE = 0.25


def select_checks(case: Case) -> Iterator[Callable[[Case], None]]:
    yield from (check_bounds, check_inputs_unchanged, check_row_order, check_small_subgroups)
    if case.original.resampled:
        yield check_counts
    if case.original.takes_weights:
        yield check_weights
    if case.original.better in ("lower", "higher"):
        yield check_direction


def check_bounds(case: Case) -> None:
    values, (low, high) = _score_rows(case, _make_rows(case)), case.original.bounds
    # A metric may be undefined in a view of an outcome kind that it does not declare.
    is_exempt = np.isnan(values[0]) and case.sample.kind not in case.original.outcomes
    require(
        is_exempt or low <= values[0] <= high,
        f"score() returns {values[0]}, outside `bounds` {low, high}.",
    )
    require(
        is_close(_score_rows(case, _make_rows(case)), values, 0), "score() is not deterministic."
    )


def check_inputs_unchanged(case: Case) -> None:
    rows, original = _make_rows(case), _make_rows(case)
    _score_rows(case, rows)
    require_unchanged(
        all(map(np.array_equal, _list_arrays(rows), _list_arrays(original), strict=True)), "score()"
    )


def check_row_order(case: Case) -> None:
    rows, order = _make_rows(case), np.random.default_rng(1).permutation(len(case.sample))
    require(
        _is_match(_score_rows(case, rows.take(order)), _score_rows(case, rows)),
        "score() depends on the order of the rows. Check the handling of ties.",
    )


def check_small_subgroups(case: Case) -> None:
    """A subgroup may have one row, or one class."""
    rows, y = _make_rows(case), case.sample.y
    for indices in (np.array([0]), np.flatnonzero(y == y.min()), np.flatnonzero(y == y.max())):
        _score_rows(case, rows.take(indices))


def check_counts(case: Case) -> None:
    samples, rng = [case.sample], np.random.default_rng(1)
    if case.original.takes_weights:
        samples.append(assign_weights(case.sample, rng.uniform(0.5, 1.5, len(case.sample))))
    for sample in samples:
        rows = _make_rows(case, sample)
        for counts, tolerance in (
            (rng.poisson(1, (9, len(rows))), _RANDOM_COUNTS_TOLERANCE),
            (_make_weight_patterns(rows), _PATTERN_TOLERANCE),
        ):
            batched = _score_rows(case, rows, Weights(counts, sample.weights))
            repeated = _score_repeated_rows(case, rows, counts)
            require(
                _is_approximate_match(batched, repeated, _score_rows(case, rows), tolerance),
                "score() under counts differs from score() on the repeated rows. Weight each "
                "row by `weights`, as `weights.mean` does, and return one value for each vector.",
            )


def check_weights(case: Case) -> None:
    """Sampling weights must move the estimate as the same relative counts do."""
    sample = attrs.evolve(case.sample, weights=None)
    rows = _make_rows(case, sample)
    unweighted, patterns = _score_rows(case, rows), _make_weight_patterns(rows)
    weighted = (_make_rows(case, assign_weights(sample, pattern)) for pattern in patterns)
    actual = np.concatenate([_score_rows(case, item) for item in weighted])
    if case.original.resampled:  # counts with mean one keep the sample size
        expected = _score_rows(case, rows, Weights(patterns / patterns.mean(axis=1, keepdims=True)))
    elif _is_match(_score_repeated_rows(case, rows, np.full((1, len(rows)), 2)), unweighted, 0.05):
        expected = _score_repeated_rows(case, rows, patterns)
    else:  # it depends on the sample size, as a row count does, so repeated rows are no reference
        return
    is_ignored = _is_match(actual, unweighted.repeat(len(actual)), 1e-9)
    require(
        _is_approximate_match(actual, expected, unweighted, _PATTERN_TOLERANCE)
        or _is_match(actual, expected, 0.01),
        f"The metric declares takes_weights, but {'ignores' if is_ignored else 'misuses'} "
        f"sampling weights: score() returns {actual.round(4).tolist()} under them, and "
        f"{expected.round(4).tolist()} under the same weights as counts. Use `weights.matrix` "
        "as it is, or set takes_weights = False.",
    )


def check_direction(case: Case) -> None:
    (calibrated,) = _score_rows(case, _make_rows(case))
    (inverted,) = _score_rows(case, _make_rows(case, inverted=True))
    require(
        not (calibrated > inverted if case.original.better == "lower" else calibrated < inverted),
        f"The metric declares better = {case.original.better!r}, but scores calibrated "
        f"predictions {calibrated:.4g} and inverted ones {inverted:.4g}.",
    )


def _make_rows(case: Case, sample: Sample | None = None, inverted: bool = False) -> Scored:
    """Return calibrated predictions with ties or, if `inverted`, anticorrelated ones."""
    original, noise = case.sample, np.random.default_rng(0).normal(size=len(case.sample))
    prediction = get_outcome_type(original.outcome).simulate_prediction(original, noise, inverted)
    sample = original if sample is None else sample
    metrics = [LabelledPlugin(case.original.name, case.original)]
    view = next(view for view in case.list_views(sample) if view.select_metrics(metrics))
    # The baseline and the threshold come from training rows, so `sample.weights` cannot move them.
    return pair_rows(view, sample, prediction, original)


def _make_weight_patterns(rows: Scored) -> Array:
    """Return vectors of 1 and 4 that depend on the outcomes and errors, and so move any metric."""
    size = np.abs(rows.error)
    masks = [rows.y > rows.y.mean(), rows.error > 0, size > np.median(size)]
    return np.where([*masks, *np.logical_not(masks)], 4.0, 1.0)


def _list_arrays(rows: Scored) -> list[Array]:
    follow_up = [] if rows.follow_up is None else [rows.follow_up.time, rows.follow_up.status]
    return [rows.y, rows.prediction.mean, rows.error, rows.weights.counts, *follow_up]


def _score_repeated_rows(case: Case, rows: Scored, counts: NDArray[Any]) -> Array:
    indices = (np.arange(len(rows)).repeat(vector.astype(np.intp)) for vector in counts)
    return np.concatenate([_score_rows(case, rows.take(repeated)) for repeated in indices])


def _score_rows(case: Case, rows: Scored, replicates: Weights | None = None) -> Array:
    weights = rows.weights if replicates is None else rows.adjust_weights(replicates)
    try:
        return score_block(case.plugin, rows, weights)
    except Exception as error:
        raise PluginError(
            f"score() fails on {len(rows)} rows ({describe_error(error)}). Where the metric is "
            "undefined, return NaN."
        ) from error


def _is_approximate_match(
    actual: Array, expected: Array, unweighted: Array, tolerance: float
) -> bool:
    error, change = np.abs(actual - expected).sum(), np.abs(expected - unweighted).sum()
    return _is_match(actual, expected) or bool(error < tolerance * change)


def _is_match(first: Array, second: Array, tolerance: float = 1e-6) -> bool:
    return is_close(
        first, second, tolerance * max(float(np.abs(np.nan_to_num(second)).max()), 1e-3)
    )
