"""Calibrators of class probabilities. None depends on the order of the classes."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.scored import Scored
from heldout.distributions.bernoulli import CLIP_EPSILON, Bernoulli
from heldout.distributions.predictive import Distribution
from heldout.outcomes.binary.calibrators import IsotonicCalibrator
from heldout.outcomes.multiclass.views import as_categorical
from heldout.state import savable
from heldout.stats.linalg import compute_softmax_information
from heldout.stats.newton import NewtonStep, run_newton

# Under separation or constant predictions, the information per row on the slope tends to zero.
_MIN_SLOPE_INFORMATION = 1e-7
_MAX_ITERATIONS, _SCORE_TOLERANCE, _RIDGE = 200, 1e-10, 1e-13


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
        # The parameters are the slope minus 1, then the intercepts. The last intercept stays 0.
        free = slice(0 if fit_slope else 1, log_p.shape[1])
        loss = _SoftmaxLoss(log_p, within, rows.y.astype(np.intp), weights / weights.sum(), free)
        parameters, _ = run_newton(loss.compute_step, np.zeros(free.stop + 1), _MAX_ITERATIONS)
        tilt, shifts = parameters[0], parameters[1:]
        if (
            fit_slope
            and np.linalg.eigvalsh(loss.expand(parameters)[1])[0] <= _MIN_SLOPE_INFORMATION
        ):
            tilt = np.nan
        return cls(shifts - tilt * np.average(log_p, axis=0, weights=weights), float(1 + tilt))

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        lines = [
            f"{p} = exp({intercept:.8g}) * max({p}, {CLIP_EPSILON:g})**{self.slope:.8g}"
            for p, intercept in zip(outputs, self.intercepts, strict=True)
        ]
        return lines + _format_normalization(outputs)

    def describe(self) -> str:
        shifts = ", ".join(f"{shift:+z.2f}" for shift in self.intercepts - self.intercepts.mean())
        if self.slope == 1:
            return f"added {shifts} to the log probabilities of the classes, in order"
        return (
            f"multiplied the log probabilities by {self.slope:.2f} (1 is no change), and added "
            f"{shifts} to those of the classes, in order"
        )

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

    def describe(self) -> str:
        change = max(np.abs(c.risks - c.centres).max() for c in self.calibrators)
        return (
            "applied an isotonic map to each class, which changes a probability at a knot by at "
            f"most {change:.3g} before they are rescaled to sum to 1"
        )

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
    y: Index
    weights: Array
    free: slice  # the parameters that are estimated

    def compute_step(self, parameters: Array) -> NewtonStep[Array]:
        (score, hessian), step = self.expand(parameters), np.zeros(len(parameters))
        step[self.free] = np.linalg.solve(hessian + _RIDGE * np.eye(len(score)), score)
        is_final = np.abs(score).max() < _SCORE_TOLERANCE
        return NewtonStep(lambda fraction: parameters + fraction * step, is_final, self.evaluate)

    def evaluate(self, parameters: Array) -> float:
        log_p = self._predict_log_p(parameters)
        return float(-self.weights @ log_p[np.arange(len(log_p)), self.y])

    def expand(self, parameters: Array) -> tuple[Array, Array]:
        """Return the score and the Hessian of the free parameters."""
        p = np.exp(self._predict_log_p(parameters))
        residuals = (self.y[:, None] == np.arange(p.shape[1])) - p
        centred = self.term - (p * self.term).sum(axis=1, keepdims=True)
        score = self.weights @ np.c_[np.vecdot(residuals, self.term), residuals]
        hessian = np.pad(compute_softmax_information(p.T, self.weights), (1, 0))
        hessian[0] = hessian[:, 0] = self.weights @ np.c_[np.vecdot(p, centred**2), p * centred]
        return score[self.free], hessian[self.free, self.free]

    def _predict_log_p(self, parameters: Array) -> Array:
        logits = self.offset + parameters[0] * self.term + parameters[1:]
        return np.asarray(scipy.special.log_softmax(logits, axis=1))


def _format_normalization(outputs: Sequence[str]) -> list[str]:
    return [f"total = {' + '.join(outputs)}", *(f"{p} = {p} / total" for p in outputs)]
