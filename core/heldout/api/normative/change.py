"""`score_change`: whether a person moved more than healthy people do."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index
from heldout.data.cells import read_labels
from heldout.data.roles import to_names
from heldout.data.table import Table, get_column
from heldout.data.times import read_times
from heldout.errors import DataError, SettingsError, format_count
from heldout.fitted.fit import Fit, select_continuous
from heldout.stats.splines import build_natural_spline

_MIN_PEOPLE = 20
_MAX_KNOT_COUNT = 5
_MAX_LAG_RATIO = 1.25  # how far beyond the reference's lags the correlation is extrapolated
_MAX_SCALE_RATIO = 1.5
_MAX_Z = 8.0


def score_change(
    fit: Fit,
    visits: Table,
    *,
    reference: Table,
    id: str | None = None,
    time: str,
    average_over: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Compare each visit's z-score with what the person's previous one predicts.

    The change score is (z - r z_previous) / sqrt(1 - r²), where r is the correlation of healthy
    people's z-scores at that lag and `time`. It is standard normal in healthy people.

    Args:
        fit: A fit of one or more continuous outcomes.
        visits: A row for each visit of the people to score, in any order.
        reference: Likewise, for 20 or more healthy people who were seen at least twice.
        id: The column that identifies a person, in both tables. By default, the fit's.
        time: The column of visit times, in both tables: numbers, such as ages, or dates.
        average_over: As in `Fit.predict`, for both tables.

    Returns:
        A row for each visit and outcome, with the index of `visits`. The columns are `row` (the
        position, from 0), `id`, `outcome`, `lag` (since the previous visit with a z-score; in days
        for dates), `z`, `z_change`, its `centile`, and a `note` on why those two are NaN.

    Raises:
        DataError: If a column is absent, a person has two visits at one time, or `reference` has
            too few people with two visits.
        SettingsError: If the fit has no continuous outcome.
    """
    fit = select_continuous(fit, "score_change")
    id = next(iter(fit.fitted.values())).roles.id if id is None else id
    if not isinstance(id, str) or not isinstance(time, str):
        raise SettingsError(f"`id` and `time` must each name one column; got {id=} and {time=}.")
    scored = _Visits.read(fit, visits, id, time, to_names(average_over), "visits")
    healthy = _Visits.read(fit, reference, id, time, to_names(average_over), "reference")
    if scored.has_dates != healthy.has_dates:
        raise DataError(f"Column {time!r} has dates in only one of `visits` and `reference`.")
    if (count := int((np.bincount(healthy.people[healthy.order]) > 1).sum())) < _MIN_PEOPLE:
        raise DataError(
            f"`reference` needs at least {_MIN_PEOPLE} people with two visits or more, according "
            f"to {id!r}; got {count}."
        )
    identifiers = get_column(scored.frame, id, allow_ambiguous=True).array
    index = visits.index if isinstance(visits, pd.DataFrame) else scored.frame.index
    keys = {"row": np.arange(len(index)), "id": identifiers}
    return pd.concat(
        pd.DataFrame(keys | {"outcome": name} | _score_outcome(scored, healthy, name), index)
        for name in fit.fitted
    )


@attrs.frozen(eq=False)
class _Visits:
    """A table of visits. `order` sorts the rows that have a person and a time by both."""

    frame: pd.DataFrame
    people: Index
    times: Array
    has_dates: bool
    order: Index
    z: dict[str, Array]

    @classmethod
    def read(
        cls, fit: Fit, data: Table, id: str, time: str, averaged: Sequence[str], argument: str
    ) -> Self:
        frame = fit._read_table(data, id)
        people, times = read_labels(get_column(frame, id)), read_times(get_column(frame, time))
        order = np.lexsort((times.values, people.values))
        order = order[~np.isnan(people.values + times.values)[order]]
        is_tied = (np.diff(people.values[order]) == 0) & (np.diff(times.values[order]) == 0)
        if is_tied.any():
            person = people.get_label(people.values[order[is_tied.argmax()]])
            raise DataError(
                f"In `{argument}`, a person's {time!r} repeats in {format_count(is_tied.sum())}, "
                f"as for {id} {person!r}. Give a finer `time`, or keep one row for each visit."
            )
        codes = np.unique(people.values, return_inverse=True)[1]
        return cls(
            frame, codes, times.values, times.is_date, order, fit._compute_z(frame, averaged)
        )

    def list_pairs(self, name: str, step: int) -> Index:
        """Return one person's rows that are `step` z-scores apart, shape (2, pairs)."""
        rows = self.order[~np.isnan(self.z[name][self.order])]
        pairs = np.array([rows[:-step], rows[step:]])
        return np.asarray(pairs[:, self.people[pairs[0]] == self.people[pairs[1]]])


def _score_outcome(scored: _Visits, healthy: _Visits, name: str) -> dict[str, object]:
    z, (earlier, later) = scored.z[name], scored.list_pairs(name, 1)
    lags, change = np.full((2, len(z)), np.nan)
    lags[later] = scored.times[later] - scored.times[earlier]
    r, reason = _estimate_correlations(healthy, name, scored.times[np.array([earlier, later])])
    bounded = z.clip(-_MAX_Z, _MAX_Z) if np.isinf(z).any() else z
    change[later] = (bounded[later] - r * bounded[earlier]) / np.sqrt(1 - r**2)
    notes = np.full(len(z), "`id` or `time` is missing", object)
    notes[scored.order] = "no earlier visit has a z-score"
    notes[later] = np.where(np.isnan(r), reason, "")
    notes[np.isnan(z)] = "the outcome or a predictor is missing"
    centile = scipy.special.ndtr(change)
    return {"lag": lags, "z": z, "z_change": change, "centile": centile, "note": notes}


def _estimate_correlations(healthy: _Visits, name: str, times: Array) -> tuple[Array, str]:
    """Return the correlation between `times`, shape (2, pairs), and the reason for any NaN."""
    lags = times[1] - times[0]
    z, undefined = healthy.z[name].clip(-_MAX_Z, _MAX_Z), np.full(len(lags), np.nan)
    visit_counts = np.bincount(healthy.people, ~np.isnan(z))
    if len(np.unique(healthy.people[healthy.list_pairs(name, 1)])) < _MIN_PEOPLE:
        return undefined, f"fewer than {_MIN_PEOPLE} people in `reference` have two z-scores"
    if not 1 / _MAX_SCALE_RATIO < (scale := np.nanmean(z**2) ** 0.5) < _MAX_SCALE_RATIO:
        return undefined, (
            f"the z-scores of `reference` have a root mean square of {scale:.2f}, and not 1: "
            "calibrate the fit, or use healthy people whom it was not fitted to"
        )
    pairs = np.hstack([healthy.list_pairs(name, k) for k in range(1, int(visit_counts.max()))])
    known = np.log(np.diff(healthy.times[pairs], axis=0)[0])
    # The pairs of a person with m visits weigh as much as m - 1 independent ones.
    weights = 2 / visit_counts[healthy.people[pairs[0]]]
    midpoints = healthy.times[pairs].mean(axis=0)
    trend = None
    if not healthy.has_dates and np.ptp(midpoints) > 0:  # a date says nothing of a person's age
        trend = np.append(midpoints, times.mean(axis=0).clip(midpoints.min(), midpoints.max()))
        trend = (trend - midpoints.mean()) / midpoints.std()
    r = _smooth_correlation(z[pairs], weights, known, np.log(lags), trend)
    low, high = np.exp([known.min(), known.max()])
    is_covered = (lags >= low / _MAX_LAG_RATIO) & (lags <= high * _MAX_LAG_RATIO)
    reason = f"the lag is beyond those in `reference`, {low:.3g} to {high:.3g}"
    return np.where(is_covered, r, np.nan), reason


def _smooth_correlation(
    pairs: Array, weights: Array, known: Array, new: Array, trend: Array | None
) -> Array:
    """Fit atanh(r) as a natural spline of the log lag, with as many knots as AIC supports.

    `trend` is a further column, for `known` and then `new`, which is added if BIC supports it.
    """
    sums, differences = (pairs[0] + pairs[1]) ** 2 / 2, (pairs[0] - pairs[1]) ** 2 / 2

    def compute_deviance(coefficients: Array, basis: Array) -> tuple[float, Array]:
        """With unit variances, the scaled sum and difference have the variances 1 + r and 1 - r."""
        r = np.tanh((basis @ coefficients).clip(-8, 8))
        deviances = np.log1p(-(r**2)) + sums / (1 + r) + differences / (1 - r)
        slopes = differences * (1 + r) / (1 - r) - sums * (1 - r) / (1 + r) - 2 * r
        return float(weights @ deviances), (weights * slopes) @ basis

    start = np.arctanh(np.clip(1 - np.average(differences, weights=weights), -0.9, 0.9999))
    points, candidates = np.concatenate([known, new]), []
    max_count = int(np.clip(weights.sum() // _MIN_PEOPLE + 1, 2, _MAX_KNOT_COUNT))
    for count in range(1, max_count + 1):
        knots = np.unique(np.quantile(known, np.linspace(0, 1, count), method="nearest").round(2))
        spline = build_natural_spline(points, knots) if len(knots) > 1 else points[:, None] ** 0
        designs = [(spline, 0.0)]
        if trend is not None:
            designs.append((np.column_stack([spline, trend]), np.log(weights.sum())))
        for design, trend_penalty in designs:
            basis = design[: len(known)]
            initial = np.linalg.lstsq(basis, np.full(len(known), start))[0]
            result = scipy.optimize.minimize(compute_deviance, initial, (basis,), jac=True)
            criterion = result.fun + 2 * spline.shape[1] + trend_penalty
            candidates.append((criterion, design[len(known) :] @ result.x))
    return np.asarray(np.tanh(min(candidates, key=lambda candidate: candidate[0])[1].clip(-8, 8)))
