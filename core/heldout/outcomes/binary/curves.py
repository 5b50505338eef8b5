"""The calibration, ROC and decision curves of predicted risks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index, Mask
from heldout.contracts.scored import Scored
from heldout.scoring.scores import MIN_ROWS_PER_THREAD
from heldout.stats.linalg import compute_row_products, compute_weighted_gram
from heldout.stats.quantiles import compute_weighted_quantiles
from heldout.stats.recalibration import Recalibration
from heldout.stats.survey import SurveyDesign
from heldout.stats.weights import Weights
from heldout.threads import map_in_threads

_DECISION_THRESHOLDS = np.arange(1, 100) / 100
_DECISION_ODDS = _DECISION_THRESHOLDS / (1 - _DECISION_THRESHOLDS)
_MAX_LOGIT_VARIANCE = 100
_NO_DF_NOTE = "no interval: the design has no degrees of freedom"


class RiskDistribution:
    """One learner's rows, aggregated by distinct predicted risk."""

    def __init__(self, rows: Scored) -> None:
        self._p, self._inverse = np.unique(rows.prediction.mean, return_inverse=True)
        self._rows = rows
        self._y, self._row_weights = rows.y, rows.weights.matrix[0]
        self._weights = np.bincount(self._inverse, self._row_weights)
        self._events = np.bincount(self._inverse, self._row_weights * rows.y)

    def build_calibration_groups(self) -> pd.DataFrame:
        """Cut at the distinct deciles, closed on the right, so that ties stay together."""
        deciles = np.arange(11) / 10
        cuts = np.unique(
            compute_weighted_quantiles(self._p, self._weights, deciles, method="median_unbiased")
        )
        group = np.searchsorted(cuts[1:-1], self._p)
        # A risk that holds a tenth of the weight ends its group if the next such risk shares it.
        heavy = np.flatnonzero(self._weights >= (0.1 - 1e-12) * self._weights.sum())
        ends = heavy[:-1][np.diff(group[heavy]) == 0]
        group = np.unique(
            group + np.searchsorted(ends, np.arange(len(group))), return_inverse=True
        )[1]
        weights, group_of_row = np.bincount(group, self._weights), group[self._inverse]
        observed = np.bincount(group, self._events) / weights
        # With equal weights this is observed (1 - observed) / n.
        residuals = self._row_weights * (self._y - observed[group_of_row])
        variances = np.bincount(group_of_row, residuals**2)
        if (design := self._rows.design).cluster is not None:
            covariance = _estimate_cell_covariance(design, group_of_row, residuals, len(weights))
            variances = covariance.diagonal().clip(0)
        return pd.DataFrame(
            {
                "group": np.arange(1, len(weights) + 1),
                "n": np.bincount(group_of_row).astype(np.int64),
                "events": np.bincount(group_of_row, self._y).astype(np.int64),
                "predicted": np.bincount(group, self._weights * self._p) / weights,
                "observed": observed,
                "se": np.sqrt(variances) / weights,
                "is_final": True,
            }
        )

    def build_roc_curve(self) -> pd.DataFrame:
        """Return (0, 0), then a point for each distinct risk in decreasing order."""
        true, false = self._count_positives()
        with np.errstate(invalid="ignore"):
            return pd.DataFrame(
                {
                    "threshold": np.append(self._p, np.inf)[::-1],
                    "false_positive_rate": false[::-1] / false[0],
                    "sensitivity": true[::-1] / true[0],
                }
            )

    def build_decision_curve(self) -> pd.DataFrame:
        """Return the net benefit by threshold, with that of treating all and of treating none.

        The 95% limits are pointwise, from the linearized variance under the sampling design.
        """
        true, false = (count / self._weights.sum() for count in self._count_positives())
        if self._rows.follow_up is None:
            first = np.searchsorted(self._p, _DECISION_THRESHOLDS)
            benefits = true[first] - false[first] * _DECISION_ODDS
            variances, notes = self._estimate_benefit_variances(benefits), [""] * len(benefits)
        else:
            benefits, variances, notes = _estimate_censored_benefits(self._rows)
        df = self._rows.design.df
        se = np.sqrt(variances.clip(0)) if df >= 1 else np.nan
        margins = se * scipy.special.stdtrit(max(df, 1), 0.975)
        return pd.DataFrame(
            {
                "threshold": _DECISION_THRESHOLDS,
                "net_benefit": benefits,
                "treat_all": true[0] - false[0] * _DECISION_ODDS,
                "treat_none": 0.0,
                "se": se,
                "lower": benefits - margins,
                "upper": benefits + margins,
                "note": [note or ("" if df >= 1 else _NO_DF_NOTE) for note in notes],
            }
        )

    def _estimate_benefit_variances(self, benefits: Array) -> Array:
        """Rows with the same outcome and the same thresholds below them form one cell."""
        exceeded_counts = np.searchsorted(_DECISION_THRESHOLDS, self._p, "right")[self._inverse]
        cells = 2 * exceeded_counts + self._y.astype(np.intp)
        exceeded_count, y = np.divmod(np.arange(2 * len(_DECISION_THRESHOLDS) + 2), 2)
        is_positive = exceeded_count > np.arange(len(_DECISION_THRESHOLDS))[:, None]
        deviations = is_positive * (y - (1 - y) * _DECISION_ODDS[:, None]) - benefits[:, None]
        proportions = self._row_weights / self._weights.sum()
        covariance = _estimate_cell_covariance(self._rows.design, cells, proportions, len(y))
        return compute_row_products(deviations, covariance, deviations)

    def _count_positives(self) -> tuple[Array, Array]:
        """Return true and false positives with the threshold at each risk, then above them all."""
        non_events = np.bincount(self._inverse, self._row_weights * (1 - self._y))
        true, false = (np.append(w[::-1].cumsum()[::-1], 0.0) for w in (self._events, non_events))
        return true, false


def build_calibration_curve(rows: Scored) -> pd.DataFrame:
    """Return the curve behind `ici` from the 1st to the 99th percentile, with 95% limits.

    `share` is the weighted proportion of the rows whose risk is within half a step of each point.
    """
    recalibration = rows.compute_once(Recalibration.from_rows)
    coefficients = recalibration.fit("curve", rows.weights)[0]
    if np.isnan(coefficients).any():
        return pd.DataFrame(
            columns=["predicted", "observed", "lower", "upper", "share"], dtype=float
        )
    extremes = recalibration.centre + np.quantile(recalibration.within, [0.01, 0.99])
    low, high = scipy.special.expit(extremes)
    predicted = np.unique(np.linspace(low, high, 60))
    logit = scipy.special.logit(predicted)
    terms = recalibration.build_terms("curve", logit - recalibration.centre).T
    variance = compute_row_products(terms, recalibration.estimate_covariance("curve", rows), terms)
    fitted, margin = logit + terms @ coefficients, 1.96 * np.sqrt(variance.clip(0))
    margin[_find_undetermined(recalibration, coefficients, terms)] = np.inf
    observed, lower, upper = scipy.special.expit([fitted, fitted - margin, fitted + margin])
    half_step = max((high - low) / max(len(predicted) - 1, 1) / 2, 1e-9)
    edges = np.linspace(low - half_step, high + half_step, len(predicted) + 1)
    weights = rows.weights.unadjusted.matrix[0]  # a censored row has a predicted risk too
    shares = np.histogram(rows.prediction.mean, edges, weights=weights)[0] / weights.sum()
    columns = {"predicted": predicted, "observed": observed, "lower": lower, "upper": upper}
    return pd.DataFrame(columns | {"share": shares})


def build_roc_over_folds(rows: Scored) -> pd.DataFrame:
    """Return the ROC curve whose area is `auc`: the folds' curves, averaged over their pairs."""
    if np.ptp(rows.fold) == 0:
        return RiskDistribution(rows).build_roc_curve()
    curves, pair_counts = [], []
    for fold in np.unique(rows.fold):
        members = rows.fold == fold
        y, weights = rows.y[members], rows.weights.matrix[0, members]
        if pair_count := (weights @ y) * (weights @ (1 - y)):
            part = Scored(y, rows.prediction.take(members), Weights(weights[None]))
            curves.append(RiskDistribution(part).build_roc_curve())
            pair_counts.append(pair_count)
    if not curves:
        return RiskDistribution(rows).build_roc_curve().head(0)
    return average_roc_curves(curves, pair_counts)


def average_roc_curves(
    curves: Sequence[pd.DataFrame], weights: Sequence[float] = (), max_count: int | None = None
) -> pd.DataFrame:
    """Average the sensitivities at each false positive rate, or at `max_count` of the rates."""
    rates = np.unique(np.concatenate([curve["false_positive_rate"] for curve in curves]))
    if np.isnan(rates).any():
        return curves[0]
    if max_count is not None and len(rates) > max_count:
        rates = rates[np.linspace(0, len(rates) - 1, max_count).astype(np.intp)]
    total, weights = np.zeros((2, len(rates), 2)), weights or [1.0] * len(curves)
    for curve, weight in zip(curves, weights, strict=True):
        total += weight / sum(weights) * _interpolate_roc(curve, rates)
    thresholds, sensitivities = total.reshape(2, -1)
    columns = {
        "threshold": thresholds,
        "false_positive_rate": rates.repeat(2),
        "sensitivity": sensitivities,
    }
    return pd.DataFrame(columns).drop_duplicates(list(columns)[1:], ignore_index=True)


def _find_undetermined(recalibration: Recalibration, coefficients: Array, terms: Array) -> Mask:
    """Return the rows of `terms` at which the curve separates the classes, and so diverges.

    There the residuals and the information vanish, so a sandwich or a pseudo-inverse would give a
    variance near 0.
    """
    problem = recalibration.build_problem("curve")
    p = problem.predict_probabilities(coefficients[None])[0]
    weights = recalibration.observed.matrix[0] * p * (1 - p)
    eigenvalues, vectors = np.linalg.eigh(compute_weighted_gram(problem.terms.T, weights))
    return np.asarray((terms @ vectors) ** 2 @ (1 / eigenvalues.clip(1e-12)) > _MAX_LOGIT_VARIANCE)


def _estimate_censored_benefits(rows: Scored) -> tuple[Array, Array, list[str]]:
    """Return net benefits, variances and notes, with censoring weights from the positives alone."""
    follow_up = rows.follow_up
    assert follow_up is not None
    proportions = follow_up.observed.matrix[0] / follow_up.observed.total

    def estimate_benefit(index: int) -> tuple[float, float, str]:
        if not (is_positive := rows.prediction.mean >= _DECISION_THRESHOLDS[index]).any():
            return 0.0, 0.0, ""
        indices, values = np.flatnonzero(is_positive), np.zeros(len(rows))
        positives = follow_up.take(indices)
        risks = positives.compute_pseudo_values(positives.y)
        values[indices] = risks - (1 - risks) * _DECISION_ODDS[index]
        benefit, reason = float(proportions @ values), positives.undefined_reason
        variance = rows.design.estimate_variance(proportions * (values - benefit))
        return benefit, variance, reason and f"among the positives, {reason}"

    indices = range(len(_DECISION_THRESHOLDS))
    estimates = map_in_threads(estimate_benefit, indices, len(rows) // MIN_ROWS_PER_THREAD)
    benefits, variances, notes = zip(*estimates, strict=True)
    return np.array(benefits), np.array(variances), list(notes)


def _estimate_cell_covariance(
    design: SurveyDesign, cells: Index, values: Array, cell_count: int
) -> Array:
    """Return `design.estimate_covariance` of a matrix that has row i's value in column cells[i].

    The matrix stays sparse, so the cost does not grow with `cell_count`.
    """

    def sum_products(groups: Index | None, factors: Array) -> Array:
        scaled = values * np.sqrt(factors)[design.stratum]
        if groups is None:  # each row is a group
            return np.diag(np.bincount(cells, scaled**2, cell_count))
        if not groups.any():
            return np.outer(*[np.bincount(cells, scaled, cell_count)] * 2)
        totals = scipy.sparse.csr_array((scaled, (groups, cells)), (groups.max() + 1, cell_count))
        return np.asarray((totals.T @ totals).toarray())

    uncentred = sum_products(design.cluster, 1 + design.corrections)
    return uncentred - sum_products(design.stratum, design.centring_factors)


def _interpolate_roc(curve: pd.DataFrame, rates: Array) -> Array:
    """Return threshold and sensitivity on reaching and on leaving each false positive rate."""
    x, index = curve["false_positive_rate"].to_numpy(), np.arange(len(curve), dtype=np.float64)
    first, last = x.searchsorted(rates), x.searchsorted(rates, "right") - 1
    fraction = (rates - x[last]) / np.where(first > last, x[first] - x[last], 1)
    position = np.where(
        (first > last)[:, None], (last + fraction)[:, None], np.column_stack([first, last])
    )
    thresholds = curve["threshold"].to_numpy()[np.ceil(position).astype(np.intp)]
    return np.array([thresholds, np.interp(position, index, curve["sensitivity"])])
