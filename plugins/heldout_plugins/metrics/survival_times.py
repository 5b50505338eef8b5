"""Metrics that use the event times, and not only the status at the horizon."""

import abc

import attrs
import numpy as np

import heldout
from heldout import Array, Index, Mask, Scored, Weights
from heldout.stats import FollowUp
from heldout_plugins.metrics.errors import divide_or_nan
lazy from heldout_plugins.metrics.survival_kernels import count_ordered_pairs, fit_cox_slopes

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
    def select_weights(
        self, rows: Scored, weights: Weights, is_competing: bool
    ) -> tuple[Array, Array]:
        """Return each row's weight as the case of a pair, and as its comparator.

        Args:
            is_competing: Whether the comparator had an earlier competing event. Otherwise it is
                still event-free and followed at the case's time.
        """

    def score(self, rows: Scored, weights: Weights) -> Array:
        totals = np.zeros((2, len(weights)))
        for is_competing in (False, True) if _has_competing_events(rows) else (False,):
            selected = self.select_weights(rows, weights, is_competing)
            cases, comparators = (np.ascontiguousarray(matrix.T) for matrix in selected)
            for entries in rows.compute_once(_list_pair_entries, is_competing):
                totals += count_ordered_pairs(cases, comparators, *entries)
        return np.where(weights.total > 0, divide_or_nan(*totals), np.nan)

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

    def select_weights(
        self, rows: Scored, weights: Weights, is_competing: bool
    ) -> tuple[Array, Array]:
        return weights.unadjusted.matrix, weights.unadjusted.matrix


@attrs.frozen
class UnoC(_Concordance):
    """Harrell's C with pairs weighted so that it does not depend on the amount of censoring."""

    name = "uno_c"
    title = "Uno's C"
    headline = True

    def select_weights(
        self, rows: Scored, weights: Weights, is_competing: bool
    ) -> tuple[Array, Array]:
        if is_competing or get_follow_up(rows).censoring is not None:
            # A modelled G(Ti | xj) for every pair is a rows-by-times matrix. Pairs of uncensored
            # rows, each with its own weight, estimate the same quantity.
            return weights.matrix, weights.matrix
        unadjusted = weights.unadjusted.matrix
        case_weights = np.square(weights.matrix)
        case_weights /= np.maximum(unadjusted, 1e-300)
        return case_weights, unadjusted


def _list_pair_entries(rows: Scored, is_competing: bool) -> list[tuple[Index, Index, Mask]]:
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
