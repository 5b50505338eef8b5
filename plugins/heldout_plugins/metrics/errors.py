"""Metrics of the errors y - predicted mean. The median minimises `mae`, which uses it instead."""

import attrs
import numpy as np

import heldout
from heldout import Array, Predictive, Scored, Weights


@attrs.frozen
class MeanError(heldout.MeanLoss):
    """The mean of the outcome minus its predicted mean. Positive means under-prediction."""

    name = "mean_error"
    title = "Mean error"
    better = 0.0

    def loss(self, y: Array, prediction: Predictive) -> Array:
        return y - prediction.mean


@attrs.frozen
class MeanAbsoluteError(heldout.MeanLoss):
    """The mean absolute error of the point prediction: the median, or the probability."""

    name = "mae"
    title = "Mean absolute error"
    table = "overall"
    bounds = (0, np.inf)

    def loss(self, y: Array, prediction: Predictive) -> Array:
        return np.abs(y - prediction.point)


class _SquaredLoss(heldout.Metric):
    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.compute_once(_compute_mse, rows)

    def linearize(self, rows: Scored) -> Array:
        return rows.compute_once(_square_errors)


@attrs.frozen
class MeanSquaredError(_SquaredLoss):
    """The mean squared error of the predicted mean."""

    name = "mse"
    title = "Mean squared error"
    outcomes = ("continuous",)
    better = "lower"
    bounds = (0, np.inf)


@attrs.frozen
class Brier(_SquaredLoss):
    """The Brier score: the mean squared error of a probability."""

    name = "brier"
    title = "Brier score"
    table = "overall"
    outcomes = ("binary",)
    better = "lower"
    bounds = (0, 1)
    headline = True


@attrs.frozen
class RootMeanSquaredError(heldout.Metric):
    """The root of the mean squared error."""

    name = "rmse"
    title = "RMSE"
    table = "overall"
    better = "lower"
    bounds = (0, np.inf)
    headline = True
    exponent = 2

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.compute_once(_compute_mse, rows) ** 0.5

    def linearize(self, rows: Scored) -> Array:
        return rows.compute_once(_square_errors) / (2 * self.score(rows, rows.weights) or 1)


class _Variance(heldout.Metric):
    bounds = (0, np.inf)

    def why_undefined(self, rows: Scored) -> str:
        return "needs at least two rows"


@attrs.frozen
class ErrorVariance(_Variance):
    """The variance of the errors."""

    name = "error_variance"
    title = "Variance of errors"

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.variance(rows.compute_once(_compute_errors))

    def linearize(self, rows: Scored) -> Array:
        return square_deviations(rows, rows.compute_once(_compute_errors))


@attrs.frozen
class PredictionVariance(_Variance):
    """The variance of the predicted means."""

    name = "prediction_variance"
    title = "Variance of predictions"

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.variance(rows.prediction.mean)

    def linearize(self, rows: Scored) -> Array:
        return square_deviations(rows, rows.prediction.mean)


class _VarianceNormalized(heldout.Metric):
    outcomes = ("continuous",)

    def why_undefined(self, rows: Scored) -> str:
        return "the outcome does not vary"


@attrs.frozen
class RSquared(_VarianceNormalized):
    """1 - SSE / SST, about the test mean."""

    name = "r2"
    title = "R\u00b2"
    better = "higher"
    bounds = (-np.inf, 1)
    headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        null_mse = weights.variance(rows.y) * (weights.n - 1) / weights.n
        return 1 - divide_or_nan(weights.compute_once(_compute_mse, rows), null_mse)

    def linearize(self, rows: Scored) -> Array:
        return -linearize_ratio(rows, _square_errors(rows), square_deviations(rows, rows.y))


class _Skill(heldout.Metric):
    better = "higher"
    bounds = (-np.inf, 1)
    needs = ("baseline",)

    def score(self, rows: Scored, weights: Weights) -> Array:
        baseline_mse = weights.mean(rows.compute_once(_square_baseline_errors))
        return 1 - divide_or_nan(weights.compute_once(_compute_mse, rows), baseline_mse)

    def linearize(self, rows: Scored) -> Array:
        return -linearize_ratio(
            rows, _square_errors(rows), rows.compute_once(_square_baseline_errors)
        )

    def why_undefined(self, rows: Scored) -> str:
        return "the baseline makes no error"


@attrs.frozen
class OutOfSampleRSquared(_Skill):
    """1 - SSE / SST, about the training mean."""

    name = "r2_out_of_sample"
    title = "Out-of-sample R\u00b2"
    outcomes = ("continuous",)


@attrs.frozen
class BrierSkill(_Skill):
    """1 - the Brier score over that of predicting the training prevalence."""

    name = "brier_skill"
    title = "Brier skill score"
    table = "overall"
    outcomes = ("binary",)


@attrs.frozen
class StandardizedMeanSquaredError(_VarianceNormalized):
    """The mean squared error over the outcome's variance."""

    name = "smse"
    title = "Standardized MSE"
    table = "overall"
    better = "lower"
    bounds = (0, np.inf)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return divide_or_nan(weights.compute_once(_compute_mse, rows), weights.variance(rows.y))

    def linearize(self, rows: Scored) -> Array:
        return linearize_ratio(rows, _square_errors(rows), square_deviations(rows, rows.y))


@attrs.frozen
class ExplainedVariance(_VarianceNormalized):
    """1 - the errors' variance over the outcome's."""

    name = "ev"
    title = "Explained variance"
    table = "overall"
    better = "higher"
    bounds = (-np.inf, 1)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return 1 - divide_or_nan(
            weights.variance(rows.compute_once(_compute_errors)), weights.variance(rows.y)
        )

    def linearize(self, rows: Scored) -> Array:
        return -linearize_ratio(
            rows,
            square_deviations(rows, rows.compute_once(_compute_errors)),
            square_deviations(rows, rows.y),
        )


@attrs.frozen
class Correlation(heldout.Metric):
    """Pearson's correlation of the outcome and the predicted mean, within folds."""

    name = "cor"
    title = "Correlation"
    outcomes = ("continuous",)
    table = "overall"
    better = "higher"
    bounds = (-1, 1)

    def score(self, rows: Scored, weights: Weights) -> Array:
        y, mean = rows.compute_once(_centre_within_folds)
        y_variance, mean_variance = weights.variance(y), weights.variance(mean)
        covariance = (weights.variance(y + mean) - y_variance - mean_variance) / 2
        return divide_or_nan(covariance, np.sqrt(y_variance * mean_variance))

    def linearize(self, rows: Scored) -> Array:
        y, mean = (
            values / np.sqrt(rows.weights.mean(values**2))
            for values in rows.compute_once(_centre_within_folds)
        )
        return np.asarray(y * mean - rows.weights.mean(y * mean) * (y**2 + mean**2) / 2)

    def why_undefined(self, rows: Scored) -> str:
        return "the outcome or the prediction does not vary"


@attrs.frozen
class LinearSlope(heldout.Metric):
    """The least-squares slope of the outcome on the predicted mean; ideally 1."""

    name = "calibration_slope"
    title = "Calibration slope"
    outcomes = ("continuous",)
    better = 1.0
    default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        y, mean = rows.compute_once(_centre_within_folds)
        scales = [np.abs(rows.within_folds(v)).max() for v in (rows.y, rows.prediction.mean)]
        variance = weights.variance(mean)
        covariance = (weights.variance(y + mean) - weights.variance(y) - variance) / 2
        return divide_or_nan(covariance * scales[0], variance * scales[1])

    def why_undefined(self, rows: Scored) -> str:
        return "the prediction does not vary"


def _centre_within_folds(rows: Scored) -> list[Array]:
    """Return the outcome and the prediction, centred within folds and scaled to [-1, 1]."""
    centred = []
    for values in (rows.y, rows.prediction.mean):
        within = rows.within_folds(values)
        scale = np.abs(within).max()
        centred.append(within / scale if scale > 1e-12 * np.abs(values).max() else 0 * within)
    return centred


def _compute_errors(rows: Scored) -> Array:
    return rows.y - rows.prediction.mean


def _square_errors(rows: Scored) -> Array:
    return _compute_errors(rows) ** 2


def _square_baseline_errors(rows: Scored) -> Array:
    assert rows.baseline is not None
    return (rows.y - rows.baseline.mean) ** 2


def square_deviations(rows: Scored, values: Array) -> Array:
    """Return the squared deviations of `values` from their mean, which linearize a variance."""
    return (values - rows.weights.mean(values)) ** 2


def linearize_ratio(rows: Scored, numerator: Array, denominator: Array) -> Array:
    """Linearize the ratio of the means of two arrays."""
    scale = rows.weights.mean(denominator)
    return (numerator - rows.weights.mean(numerator) / scale * denominator) / scale


def _compute_mse(weights: Weights, rows: Scored) -> Array:
    return weights.mean(rows.compute_once(_square_errors))


def divide_or_nan(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator`, or NaN where `denominator` is not positive."""
    return np.where(denominator > 0, numerator / denominator, np.nan)


class ProbabilityDistance(heldout.Metric):
    """Base class of distances between probabilities, which sampling noise biases upwards."""

    better = "lower"
    bounds = (0, 1)

    def correct_limits(
        self, limits: tuple[float, float], estimate: float, replicates: Array
    ) -> tuple[float, float]:
        """Subtract the noise, which adds in quadrature, so that the lower limit can reach 0."""
        noise = max(float(np.mean(replicates**2)) - estimate**2, float(replicates.var()))
        return float(np.sqrt(max(max(limits[0], 0) ** 2 - noise, 0))), limits[1]
