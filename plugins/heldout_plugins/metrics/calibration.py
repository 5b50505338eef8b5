"""Calibration: how the outcome's log odds relate to the predicted log odds."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

import heldout
from heldout import Array, Scored, Weights
from heldout.stats import Recalibration, run_score_test
from heldout_plugins.metrics.errors import ProbabilityDistance
from heldout_plugins.metrics.probability import describe_clipping, describe_missing_class

# Computes statistics for each weight vector, shape (statistics, vectors).
type _Summary = Callable[[Recalibration, Weights], Array]


def _fit_intercept(model: Recalibration, weights: Weights) -> Array:
    return model.fit("level", weights).T


def _fit_line(model: Recalibration, weights: Weights) -> Array:
    intercept, slope_offset = model.fit("line", weights).T
    return np.array([intercept - slope_offset * model.centre, 1 + slope_offset])


def _compute_calibration_errors(model: Recalibration, weights: Weights) -> Array:
    """The mean, median and 90th percentile of the curve's distance from the prediction."""
    curve = model.build_problem("curve").predict_probabilities(model.fit("curve", weights))
    errors = np.abs(curve - model.p)
    mean = np.einsum("vr,vr->v", weights.matrix, errors) / weights.total
    return np.array([mean, *weights.quantiles(errors, np.array([0.5, 0.9])).T])


def _compute_summary(weights: Weights, rows: Scored, summary: _Summary) -> Array:
    """Return `summary`; for many vectors, the observed value plus its change when thinned."""
    model = rows.compute_once(Recalibration.from_rows)
    if len(weights) <= model.few_vectors:
        return summary(model, weights)
    thinned = summary(model.thinned[0], weights.compute_once(_thin_weights, model))
    return thinned + rows.compute_once(_compute_thinning_error, summary)


def _thin_weights(weights: Weights, model: Recalibration) -> Weights:
    """Move the weights to the nodes. They sum to the row count, by which quantiles are ranked."""
    scale = weights.n / np.where(weights.total > 0, weights.total, 1)
    return Weights((weights.project(model.thinned[1]) * scale).T)


def _compute_thinning_error(rows: Scored, summary: _Summary) -> Array:
    thinned = rows.compute_once(Recalibration.from_rows).thinned[0]
    exact = rows.weights.compute_once(_compute_summary, rows, summary)
    return exact - summary(thinned, thinned.observed)


class _Calibration(heldout.Metric):
    outcomes = ("binary",)
    summary: ClassVar[tuple[_Summary, int]]

    def score(self, rows: Scored, weights: Weights) -> Array:
        summary, index = self.summary
        return np.asarray(weights.compute_once(_compute_summary, rows, summary)[index])

    def why_undefined(self, rows: Scored) -> str:
        return describe_missing_class(rows) or "the calibration model did not converge"

    def note(self, rows: Scored) -> str:
        return describe_clipping(rows)


@attrs.frozen
class CalibrationInTheLarge(_Calibration):
    """The intercept of a logistic fit with the predicted log odds as its offset."""

    name = "citl"
    title = "Calibration-in-the-large"
    better = 0.0
    table = "marginal"
    summary = _fit_intercept, 0


class _LinearCalibration(_Calibration):
    table = "marginal"

    def why_undefined(self, rows: Scored) -> str:
        if reason := describe_missing_class(rows):
            return reason
        if np.ptp(rows.compute_once(Recalibration.from_rows).within) == 0:
            return "the predictions are constant" + (" in each fold" if np.ptp(rows.fold) else "")
        return (
            "separation: the predictions of events and of non-events do not overlap, except in ties"
        )


@attrs.frozen
class JointIntercept(_LinearCalibration):
    """The intercept of a logistic fit on the predicted log odds."""

    name = "joint_intercept"
    title = "Calibration line intercept"
    better = 0.0
    summary = _fit_line, 0


@attrs.frozen
class CalibrationSlope(_LinearCalibration):
    """The logistic slope on the predicted log odds: too extreme below 1, and reversed below 0."""

    name = "calibration_slope"
    title = "Calibration slope"
    better = 1.0
    headline = True
    summary = _fit_line, 1


@attrs.frozen
class IntegratedCalibrationIndex(_Calibration, ProbabilityDistance):
    """The mean distance between the smooth calibration curve and the prediction."""

    name = "ici"
    title = "ICI"
    table = "marginal"
    summary = _compute_calibration_errors, 0


@attrs.frozen
class MedianCalibrationError(_Calibration, ProbabilityDistance):
    """The median distance between the smooth calibration curve and the prediction."""

    name = "e50"
    title = "E50"
    summary = _compute_calibration_errors, 1


@attrs.frozen
class Percentile90CalibrationError(_Calibration, ProbabilityDistance):
    """The 90th percentile of the distance between the calibration curve and the prediction."""

    name = "e90"
    title = "E90"
    summary = _compute_calibration_errors, 2


@attrs.frozen
class CalibrationTest(heldout.Metric):
    """The p-value of a score test that the intercept is 0 and the slope 1."""

    name = "calibration_p"
    title = "Calibration test p"
    outcomes = ("binary",)
    bounds = (0, 1)
    table = "marginal"
    resampled = default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        model = rows.compute_once(Recalibration.from_rows)
        return np.full(len(weights), run_score_test(rows, model.build_test_terms(), model.p))

    def why_undefined(self, rows: Scored) -> str:
        return "there are too few rows or clusters for the test"
