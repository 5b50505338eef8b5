"""Cox's partial likelihood for one cause, with Efron's ties, from cumulative sums over the rows."""

import copy
from typing import NamedTuple, Self

import numpy as np

from heldout import Array, Index, Sample
from heldout.stats import compute_weighted_gram

# A product of two hazard ratios within this bound neither overflows nor underflows.
_MAX_LOG_RATIO = 300.0
_MAX_CELLS_PER_BLOCK = 2**14  # a block of columns stays in the CPU cache


def compute_hazard_ratios(log_ratios: Array) -> Array:
    """Exponentiate `log_ratios`, keeping the result finite and positive."""
    return np.exp(log_ratios.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO))


def split_strata(codes: Index) -> list[Index]:
    """Return the row indices of each code that occurs, in increasing order of code."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)


class TimedRows(NamedTuple):
    """The fields of a `Sample` that risk sets need."""

    time: Array
    y: Array
    counts: Index
    case_weights: Array


class Likelihood(NamedTuple):
    """The partial likelihood at some log hazard ratios."""

    log_value: float
    risks: Array  # each row's case weight times its hazard ratio
    denominators: Array  # one for each event
    expected: Array  # each row's weighted expected event count


class Baseline(NamedTuple):
    """One cause's cumulative baseline hazard, as steps."""

    times: Array
    increments: Array
    event_counts: Array  # the number of distinct rows with the event at each time


class RiskSets:
    """The risk sets of one cause. Every per-row argument and result is sorted by `order`.

    Rows are sorted by decreasing time, with the events last among ties, so each risk set is a
    prefix of the rows. Each of d tied events contributes one term, whose risk set lacks a
    fraction 0, 1/d, ... of those events. A row with a count of c is c events.

    Attributes:
        cause: The status of the events.
        order: The sample's row indices, or those of one stratum, sorted.
        times: The distinct event times, in decreasing order.
        observed: Each row's weighted event count.
        starts: The index of the first event row at each of `times`.
        stops: The size of the risk set at each of `times`, which ends with its events.
        row_groups: The index in `times` of the latest one at which each row is at risk.
    """

    def __init__(
        self, sample: Sample | TimedRows, cause: int, stratum: Index | None = None
    ) -> None:
        assert sample.time is not None
        self.cause, members = cause, np.arange(len(sample.y)) if stratum is None else stratum
        self.order = members[np.lexsort((sample.y[members] == cause, -sample.time[members]))]
        time, is_event = sample.time[self.order], sample.y[self.order] == cause
        self._weights = sample.case_weights[self.order]
        self.observed = self._weights * is_event
        self._event_rows = rows = np.flatnonzero(is_event)
        is_first = np.diff(time[rows], prepend=np.inf) != 0
        self.times, self._event_groups = time[rows[is_first]], is_first.cumsum() - 1
        self.starts = starts = rows[is_first]
        self.stops = stops = starts + np.bincount(self._event_groups)
        self.row_groups = np.searchsorted(stops, np.arange(len(time)), side="right")
        self._groups = groups = self._event_groups.repeat(sample.counts[self.order[rows]])
        tie_counts = np.bincount(groups)
        ranks = np.arange(len(groups)) - (tie_counts.cumsum() - tie_counts)[groups]
        self._fractions = ranks / tie_counts[groups]
        mean_weights = np.bincount(self._event_groups, self._weights[rows]) / tie_counts
        self._term_weights = mean_weights[groups]
        self._starts, self._stops = starts[groups], stops[groups]

    def scale_events(self, factors: Array) -> Self:
        """Return a copy in which the likelihood's terms at `times` are multiplied by `factors`."""
        scaled = copy.copy(self)
        scaled._term_weights = self._term_weights * factors[self._groups]
        scaled.observed = self.observed * np.append(factors, 0)[self.row_groups]
        return scaled

    def evaluate_likelihood(self, log_ratios: Array) -> Likelihood:
        """Evaluate the likelihood. Its gradient in `log_ratios` is `observed - expected`."""
        ratios = compute_hazard_ratios(log_ratios)
        risks = self._weights * ratios
        denominators = self._sum_over_risk_sets(risks)
        log_value = self.observed @ np.log(ratios) - self._term_weights @ np.log(denominators)
        expected = risks * self._sum_while_at_risk(self._term_weights / denominators)
        return Likelihood(float(log_value), risks, denominators, expected)

    def compute_baseline(self, likelihood: Likelihood) -> Baseline:
        """Return the cumulative baseline hazard's step at each of `times`."""
        increments = self._sum_by_time(self._term_weights / likelihood.denominators)
        return Baseline(self.times, increments, np.bincount(self._event_groups).astype(np.float64))

    def compute_information(self, columns: Array, likelihood: Likelihood) -> Array:
        """Return the observed information of the coefficients of `columns`."""
        means = self._compute_means(columns, likelihood)
        second_moments = compute_weighted_gram(columns, likelihood.expected)
        return second_moments - compute_weighted_gram(means, self._term_weights)

    def compute_score_residuals(self, columns: Array, likelihood: Likelihood) -> Array:
        """Return each row's weighted contribution to the score, shape (rows, k)."""
        scores = columns * (self.observed - likelihood.expected)[:, None]
        hazards, rows = self._term_weights / likelihood.denominators, self._event_rows
        tie_counts = np.bincount(self._groups)
        for j, means in enumerate(self._compute_means(columns, likelihood).T):
            scores[:, j] += likelihood.risks * self._sum_while_at_risk(hazards * means)
            tie_means = self._sum_by_time(means) / tie_counts
            scores[rows, j] -= self.observed[rows] * tie_means[self._event_groups]
        return np.asarray(scores)

    def count_events(self, horizon: float) -> int:
        """Return the number of distinct rows with the event by `horizon`."""
        return int(np.count_nonzero((self.times <= horizon)[self._event_groups]))

    def linearize_log_hazard(
        self, columns: Array, likelihood: Likelihood, horizon: float
    ) -> tuple[float, Array, Array]:
        """Describe the log of the cumulative baseline hazard by `horizon`.

        Returns its variance at fixed coefficients, its gradient in those of `columns`, and each
        row's influence on it at fixed coefficients.
        """
        inverses = (self.times <= horizon)[self._groups] / likelihood.denominators
        total, rows = self._term_weights @ inverses, self._event_rows
        terms = self._term_weights * inverses**2
        expected = likelihood.risks * self._sum_while_at_risk(terms)
        tie_means, residuals = self._sum_by_time(inverses) / np.bincount(self._groups), -expected
        residuals[rows] += self.observed[rows] * tie_means[self._event_groups]
        return float(terms.sum() / total**2), -expected @ columns / total, residuals / total

    def _compute_means(self, columns: Array, likelihood: Likelihood) -> Array:
        """Return the risk-weighted mean of `columns` in each term's risk set."""
        means = np.empty((columns.shape[1], len(self._groups)))
        width = max(_MAX_CELLS_PER_BLOCK // len(columns), 1)
        for block in (slice(j, j + width) for j in range(0, len(means), width)):
            means[block] = self._sum_over_risk_sets(columns.T[block] * likelihood.risks)
        means /= likelihood.denominators
        return means.T

    def _sum_over_risk_sets(self, values: Array) -> Array:
        """Sum along the last axis, which has an entry for each row."""
        sums = _accumulate_from_zero(values)
        whole = sums.take(self._stops, axis=-1)
        return np.asarray(whole - self._fractions * (whole - sums.take(self._starts, axis=-1)))

    def _sum_by_time(self, terms: Array) -> Array:
        return np.bincount(self._groups, terms).astype(np.float64, copy=False)

    def _sum_while_at_risk(self, terms: Array) -> Array:
        """For each row, sum `terms` over the risk sets that hold it, by the fraction held."""
        sums = _accumulate_from_zero(self._sum_by_time(terms)[::-1])[::-1]
        totals = sums[self.row_groups]
        totals[self._event_rows] -= self._sum_by_time(terms * self._fractions)[self._event_groups]
        return np.asarray(totals)


def _accumulate_from_zero(values: Array) -> Array:
    """`np.cumulative_sum(values, axis=-1, include_initial=True)`, without its overhead."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.add.accumulate(values, axis=-1, out=sums[..., 1:])
    return sums
