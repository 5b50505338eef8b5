"""Calibrators of class probabilities. None depends on the order of the classes."""

from collections.abc import Sequence
from typing import Any, Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.scored import Scored
from heldout.distributions.bernoulli import CLIP_EPSILON, Bernoulli
from heldout.distributions.predictive import Distribution
from heldout.outcomes.binary.calibrators import IsotonicCalibrator
from heldout.outcomes.multiclass.views import as_categorical
from heldout.state import savable

# Under separation or constant predictions, the information per row on the slope tends to zero.
_MIN_SLOPE_INFORMATION = 1e-7


@savable("softmax_calibrator")
@attrs.frozen(eq=False)
class SoftmaxCalibrator(Calibrator):
    """softmax(intercepts + slope * log p). `slope` is NaN if it could not be estimated."""

    intercepts: Array
    slope: float

    @classmethod
    def fit(cls, rows: Scored, fit_slope: bool) -> Self:
        """The slope is estimated within folds, as for a binary outcome."""
        log_p, weights = as_categorical(rows.prediction).log_p, rows.weights.matrix[0]
        within = np.column_stack([rows.within_folds(column) for column in log_p.T])
        loss = _SoftmaxLoss(log_p, within, rows.y, weights / weights.sum())
        # The parameters are the slope minus 1, then the intercepts. The last intercept stays 0.
        free = slice(0 if fit_slope else 1, log_p.shape[1])

        def expand_parameters(values: Array) -> Array:
            parameters = np.zeros(log_p.shape[1] + 1)
            parameters[free] = values
            return parameters

        minimize: Any = scipy.optimize.minimize  # the stubs have no overload for these callables
        solution = minimize(
            lambda values: loss.compute_value(expand_parameters(values)),
            np.zeros(free.stop - free.start),
            jac=lambda values: loss.compute_gradient(expand_parameters(values))[free],
            hess=lambda values: loss.compute_hessian(expand_parameters(values))[free, free],
            method="trust-exact",
            tol=1e-10,
        )
        tilt, *shifts = parameters = expand_parameters(solution.x)
        if fit_slope:
            eigenvalues = np.linalg.eigvalsh(loss.compute_hessian(parameters)[free, free])
            tilt = tilt if eigenvalues[0] > _MIN_SLOPE_INFORMATION else np.nan
        return cls(shifts - tilt * np.average(log_p, axis=0, weights=weights), float(1 + tilt))

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        lines = [
            f"{p} = exp({intercept:.8g}) * max({p}, {CLIP_EPSILON:g})**{self.slope:.8g}"
            for p, intercept in zip(outputs, self.intercepts, strict=True)
        ]
        return lines + _format_normalization(outputs)

    def apply(self, prediction: Distribution) -> Distribution:
        categorical = as_categorical(prediction)
        logits = self.intercepts + self.slope * categorical.log_p
        return attrs.evolve(categorical, p=scipy.special.softmax(logits, axis=1))


@savable("classwise_isotonic_calibrator")
@attrs.frozen(eq=False)
class ClasswiseIsotonicCalibrator(Calibrator):
    """An isotonic map of each class's probability, after which each row is rescaled to sum to 1."""

    calibrators: tuple[IsotonicCalibrator, ...]

    @classmethod
    def fit(cls, rows: Scored) -> Self:
        by_class = (
            Scored(1.0 * (rows.y == index), Bernoulli(p), rows.weights)
            for index, p in enumerate(np.exp(as_categorical(rows.prediction).log_p).T)
        )
        return cls(tuple(map(IsotonicCalibrator.fit, by_class)))

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        pairs = zip(self.calibrators, outputs, strict=True)
        lines = [line for calibrator, p in pairs for line in calibrator.format_equation([p])]
        return lines + _format_normalization(outputs)

    def apply(self, prediction: Distribution) -> Distribution:
        categorical = as_categorical(prediction)
        pairs = zip(self.calibrators, categorical.p.T, strict=True)
        p = np.column_stack([calibrator.apply(Bernoulli(p)).mean for calibrator, p in pairs])
        return attrs.evolve(categorical, p=p / p.sum(axis=1, keepdims=True))


@attrs.frozen(eq=False)
class _SoftmaxLoss:
    """The mean log loss of softmax(offset + parameters[0] * term + parameters[1:])."""

    offset: Array
    term: Array
    y: Array
    weights: Array

    def compute_value(self, parameters: Array) -> float:
        log_p = self._predict_log_p(parameters)
        return float(-self.weights @ log_p[np.arange(len(log_p)), self.y.astype(np.intp)])

    def compute_gradient(self, parameters: Array) -> Array:
        residuals = np.exp(self._predict_log_p(parameters))
        residuals[np.arange(len(residuals)), self.y.astype(np.intp)] -= 1
        return np.append(
            self.weights @ (residuals * self.term).sum(axis=1), self.weights @ residuals
        )

    def compute_hessian(self, parameters: Array) -> Array:
        p = np.exp(self._predict_log_p(parameters))
        weighted = p * self.weights[:, None]
        centred = self.term - (p * self.term).sum(axis=1, keepdims=True)
        hessian = np.empty((len(parameters),) * 2)
        hessian[0, 0] = (weighted * centred**2).sum()
        hessian[0, 1:] = hessian[1:, 0] = (weighted * centred).sum(axis=0)
        hessian[1:, 1:] = np.diag(weighted.sum(axis=0)) - weighted.T @ p
        return hessian

    def _predict_log_p(self, parameters: Array) -> Array:
        logits = self.offset + parameters[0] * self.term + parameters[1:]
        return np.asarray(scipy.special.log_softmax(logits, axis=1))


def _format_normalization(outputs: Sequence[str]) -> list[str]:
    return [f"total = {' + '.join(outputs)}", *(f"{p} = {p} / total" for p in outputs)]
