"""Metrics that use the event times, and not only the status at the horizon."""

import abc
from collections.abc import Iterator

import attrs
import numpy as np

import heldout
from heldout import Array, Index, Mask, Scored, Weights
from heldout.stats import FollowUp
from heldout_plugins.metrics.errors import divide_or_nan
from heldout_plugins.metrics.linearization import Linearization, can_linearize
lazy from heldout_plugins.learners.risk_sets import RiskSets, TimedRows, split_strata
lazy from heldout_plugins.metrics.survival_kernels import count_ordered_pairs, fit_cox_slopes

type _PairEntries = tuple[Index, Index, Mask]

_TIME_COUNT = 100
# log(-log(1 - p)) is only 3.6 at the upper limit, and Cox models do predict risks that high.
_RISK_LIMITS = 1e-7, 1 - 1e-16


def get_follow_up(rows: Scored) -> FollowUp:
    """Narrow the type of the follow-up of a time to event's rows."""
    assert rows.follow_up is not None
    return rows.follow_up


class _Concordance(heldout.Metric):
    """Wolbers' concordance: a row with an earlier competing event stays comparable.

    As for the AUC, only rows of one fold are compared.
    """

    outcomes = ("survival",)
    table = "overall"
    better = "higher"
    bounds = (0, 1)
    ranking = True
    requires = ("numba",)

    @abc.abstractmethod
    def get_exponents(self, rows: Scored, is_competing: bool) -> tuple[int, int]:
        """Return the power, 0 to 2, of the censoring weight of a pair's case and of its comparator.

        Args:
            is_competing: Whether the comparator had an earlier competing event. Otherwise it is
                still event-free and followed at the case's time.
        """

    def score(self, rows: Scored, weights: Weights) -> Array:
        if can_linearize(rows, weights):
            return rows.compute_once(_linearize_concordance, self).score(rows, weights)
        totals = np.zeros((2, len(weights)))
        for _, cases, comparators, entries in self.iterate_passes(rows, weights):
            totals += count_ordered_pairs(cases, comparators, *entries, False)[:, 0]
        return np.where(weights.total > 0, divide_or_nan(*totals), np.nan)

    def iterate_passes(
        self, rows: Scored, weights: Weights
    ) -> Iterator[tuple[tuple[int, int], Array, Array, _PairEntries]]:
        """For each fold and kind of comparator, yield the exponents and the kernel's inputs."""
        for is_competing in (False, True) if _has_competing_events(rows) else (False,):
            exponents = self.get_exponents(rows, is_competing)
            cases, comparators = (_raise_censoring_weights(weights, power) for power in exponents)
            for entries in rows.compute_once(_list_pair_entries, is_competing):
                yield exponents, cases, comparators, entries

    def why_undefined(self, rows: Scored) -> str:
        return (
            get_follow_up(rows).undefined_reason
            or "no event by the horizon is outlasted by another row"
        )


@attrs.frozen
class HarrellC(_Concordance):
    """The share of comparable pairs in which the earlier event has the higher risk."""

    name = "harrell_c"
    title = "Harrell's C"

    def get_exponents(self, rows: Scored, is_competing: bool) -> tuple[int, int]:
        return 0, 0


@attrs.frozen
class UnoC(_Concordance):
    """Harrell's C with pairs weighted so that it does not depend on the amount of censoring."""

    name = "uno_c"
    title = "Uno's C"
    headline = True

    def get_exponents(self, rows: Scored, is_competing: bool) -> tuple[int, int]:
        # A modelled G(Ti | xj) for every pair is a rows-by-times matrix. Pairs of uncensored
        # rows, each with its own weight, estimate the same quantity.
        return (1, 1) if is_competing or get_follow_up(rows).censoring is not None else (2, 0)


def _raise_censoring_weights(weights: Weights, exponent: int) -> Array:
    """Return the weights with the censoring weights to a power, shape (rows, vectors)."""
    matrix = weights.matrix if exponent else weights.unadjusted.matrix
    if exponent == 2:
        matrix = np.square(matrix)
        matrix /= np.maximum(weights.unadjusted.matrix, 1e-300)
    return np.ascontiguousarray(matrix.T)


def _linearize_concordance(rows: Scored, metric: _Concordance) -> Linearization:
    # The weight of each row's concordant pairs and of all its pairs, then those times its exponent.
    sums, scaled = np.zeros((2, 2, len(rows)))
    for exponents, cases, comparators, entries in metric.iterate_passes(rows, rows.weights):
        indices, ranks = (values[::-1].copy() for values in entries[:2])
        is_case = entries[2][::-1]
        as_case = count_ordered_pairs(cases, comparators, *entries, True)[..., 0]
        # With the order, the ranks and the roles reversed, the same pairs are concordant.
        as_comparator = count_ordered_pairs(
            comparators, cases, indices, ranks.max() + 1 - ranks, ~is_case, True
        )[..., 0]
        sums += as_case + as_comparator
        scaled += exponents[0] * as_case + exponents[1] * as_comparator
    concordance, pair_weight = sums[0].sum() / sums[1].sum(), sums[1].sum() / 2
    total, adjusted = ((part[0] - concordance * part[1]) / pair_weight for part in (sums, scaled))
    return Linearization(concordance, adjusted, total - adjusted)


def _list_pair_entries(rows: Scored, is_competing: bool) -> list[_PairEntries]:
    """For each fold, list the comparators and the cases, each case after its comparators."""
    follow_up, folds = get_follow_up(rows), []
    for fold in np.unique(rows.fold[rows.y == 1]):
        members = np.flatnonzero(rows.fold == fold)
        cases = members[rows.y[members] == 1]
        members = members[follow_up.status[members] == 2] if is_competing else members
        indices = np.r_[members, cases]
        # At a tied time a case follows the censored rows in one pass, the competing in the other.
        is_skipped = (follow_up.status[members] > 0) & (not is_competing)
        phase = np.r_[2 * is_skipped, np.ones(len(cases))]
        order = np.lexsort((phase, follow_up.time[indices] * (1 if is_competing else -1)))
        # Only the order relative to the cases matters, which keeps the tree small.
        levels, risks = np.unique(rows.prediction.mean[cases]), rows.prediction.mean[indices]
        ranks = 1 + np.searchsorted(levels, risks) + np.searchsorted(levels, risks, "right")
        folds.append((indices[order], ranks[order], phase[order] == 1))
    return folds


@attrs.frozen
class CoxSlope(heldout.Metric):
    """The Cox coefficient of log(-log(1 - p)). Below 1, the risks are too extreme."""

    name = "cox_slope"
    title = "Cox calibration slope"
    outcomes = ("survival",)
    table = "marginal"
    better = 1.0
    requires = ("numba",)

    def score(self, rows: Scored, weights: Weights) -> Array:
        if _has_competing_events(rows):
            return np.full(len(weights), np.nan)
        if can_linearize(rows, weights):
            return rows.compute_once(_linearize_slope).score(rows, weights)
        start = np.nan_to_num(rows.compute_once(_fit_observed_slope), nan=1.0)
        return np.where(weights.total > 0, _fit_slopes(rows, weights.unadjusted, start), np.nan)

    def why_undefined(self, rows: Scored) -> str:
        if _has_competing_events(rows):
            return "it is for one cause, and there are competing events: see calibration_slope"
        return get_follow_up(rows).undefined_reason or (
            "the predictions are constant, or order the events perfectly"
            if rows.y.any()
            else "there are no events"
        )

    def note(self, rows: Scored) -> str:
        count = (rows.prediction.mean != rows.prediction.mean.clip(*_RISK_LIMITS)).sum()
        return f"{count:,} predictions clipped to [1e-7, 1 - 1e-16]" if count else ""


def _has_competing_events(rows: Scored) -> bool:
    follow_up = get_follow_up(rows)
    return bool(((follow_up.status == 2) & (follow_up.time <= follow_up.horizon)).any())


def _sort_risk_sets(rows: Scored) -> tuple[Index, Array, Mask, Index]:
    """Return the row order and the inputs of `fit_cox_slopes`. Each fold is a stratum."""
    time, p = get_follow_up(rows).time, rows.prediction.mean.clip(*_RISK_LIMITS)
    order = np.lexsort((-time, rows.fold))
    x = rows.within_folds(np.log(-np.log1p(-p))).round(11)
    ends_time, ends_fold = (np.diff(values[order], append=-1) != 0 for values in (time, rows.fold))
    return order, x[order], rows.y[order] == 1, np.maximum(ends_time, 2 * ends_fold)


def _fit_slopes(rows: Scored, weights: Weights, start: float) -> Array:
    order, x, is_event, boundaries = rows.compute_once(_sort_risk_sets)
    sampling = np.ones(len(rows)) if weights.sampling is None else weights.sampling[order]
    counts = np.ascontiguousarray(weights.take(order).counts)
    return fit_cox_slopes(counts, sampling, x, is_event, boundaries, start)


def _fit_observed_slope(rows: Scored) -> float:
    return float(_fit_slopes(rows, rows.weights.unadjusted, 0.0)[0])


def _linearize_slope(rows: Scored) -> Linearization:
    order, x, is_event, _ = rows.compute_once(_sort_risk_sets)
    slope, observed = rows.compute_once(_fit_observed_slope), rows.weights.unadjusted
    time, counts = get_follow_up(rows).time[order], observed.counts[0, order].astype(np.intp)
    timed = TimedRows(time, 1.0 * is_event, counts, observed.matrix[0, order])
    scores, information = np.zeros(len(rows)), 0.0
    for stratum in split_strata(rows.fold[order]):
        if is_event[stratum].any():
            risk_sets = RiskSets(timed, 1, stratum)
            column = x[risk_sets.order, None]
            likelihood = risk_sets.evaluate_likelihood(slope * column[:, 0])
            residuals = risk_sets.compute_score_residuals(column, likelihood)
            scores[order[risk_sets.order]] = residuals[:, 0]
            information += risk_sets.compute_information(column, likelihood).item()
    return Linearization(slope, unadjusted=scores / information)


@attrs.frozen
class IntegratedBrier(heldout.Metric):
    """The Brier score averaged over 100 evenly spaced times up to the horizon."""

    name = "integrated_brier"
    title = "Integrated Brier score"
    outcomes = ("survival",)
    better = "lower"
    bounds = (0, 1)
    default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        scores = weights.unadjusted.mean(rows.compute_once(_integrate_pseudo_values))
        return np.where(weights.total > 0, scores, np.nan)

    def why_undefined(self, rows: Scored) -> str:
        return (
            get_follow_up(rows).undefined_reason
            or "needs a predicted curve, and not only the risk by the horizon"
        )


def _integrate_pseudo_values(rows: Scored) -> Array:
    """Linearize each Brier score, so that no replicate needs a rows-by-times matrix."""
    total = np.zeros(len(rows))
    for time in (np.arange(_TIME_COUNT) + 0.5) / _TIME_COUNT * get_follow_up(rows).horizon:
        view = rows.move_horizon(time)
        total += get_follow_up(view).compute_pseudo_values(view.error**2)
        if np.isnan(total).all():
            break
    return total / _TIME_COUNT
