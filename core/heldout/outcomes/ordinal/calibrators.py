"""Calibrators of ordered classes. A separate map of each cut's risk could reverse two cuts."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Mask
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.equation import Equation
from heldout.contracts.scored import Scored
from heldout.distributions.bernoulli import CLIP_EPSILON, Bernoulli
from heldout.distributions.categorical import Categorical
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import DataError
from heldout.outcomes.binary.calibrators import IsotonicCalibrator
from heldout.outcomes.multiclass.views import as_categorical
from heldout.state import savable

_MAX_RESIDUAL, _SOLVER_TOLERANCE, _TIE_TOLERANCE = 1e-6, 1e-12, 1e-9


@savable("cumulative_logit_calibrator")
@attrs.frozen(eq=False)
class CumulativeLogitCalibrator(Calibrator):
    """A line on the mean of the cuts' log odds, and a positive factor for each gap between them.

    For a proportional-odds model, this is a new threshold for each cut and one slope.
    """

    intercept: float
    slope: float
    gap_factors: Array

    @classmethod
    def fit(cls, rows: Scored, fit_slope: bool) -> Self | None:
        """Equate each cut's observed and expected rate. Returns None if the slope is not finite.

        The slope solves the cuts' summed score equation, within folds as for a binary outcome.
        """
        log_odds, weights = _compute_log_odds(rows.prediction), rows.weights.matrix[0]
        weights, means = weights / weights.sum(), log_odds.mean(axis=1)
        is_event = rows.y[:, None] > np.arange(log_odds.shape[1])
        within, observed = rows.within_folds(means), scipy.special.logit(weights @ is_event)
        if fit_slope and _is_separated(within, is_event):
            return None

        def unpack(parameters: Array) -> tuple[CumulativeLogitCalibrator, float]:
            """They are the shift, the logs of the gap factors, and any slope minus 1."""
            tilt = float(parameters[-1]) if fit_slope else 0.0
            return cls(float(parameters[0]), 1.0, np.exp(parameters[1 : len(observed)])), tilt

        def compute_residuals(parameters: Array) -> Array:
            shifted, tilt = unpack(parameters)
            risks = scipy.special.expit(shifted._transform(log_odds) + tilt * within[:, None])
            residuals = scipy.special.logit(weights @ risks) - observed
            if not fit_slope:
                return np.asarray(residuals)
            score = (weights * within) @ (risks - is_event).sum(axis=1)
            return np.append(residuals, score / np.sqrt(weights @ within**2))

        start = np.zeros(len(observed) + fit_slope)
        solution = scipy.optimize.least_squares(compute_residuals, start, gtol=_SOLVER_TOLERANCE)
        if np.abs(solution.fun).max() > _MAX_RESIDUAL:
            raise DataError(
                "No shift and scaling of the cuts' log odds reproduces the observed class "
                "proportions, as when many probabilities are 0. Use method='isotonic'."
            )
        shifted, tilt = unpack(solution.x)
        return cls(shifted.intercept - tilt * float(weights @ means), 1 + tilt, shifted.gap_factors)

    def apply(self, prediction: Distribution) -> Distribution:
        risks = scipy.special.expit(self._transform(_compute_log_odds(prediction)))
        return Categorical.from_exceedance(risks, as_categorical(prediction).labels)

    def _transform(self, log_odds: Array) -> Array:
        gaps = np.diff(log_odds, axis=1) * self.gap_factors
        positions = np.cumulative_sum(gaps, axis=1, include_initial=True)
        positions -= positions.mean(axis=1, keepdims=True)
        return np.asarray(self.intercept + self.slope * log_odds.mean(axis=1)[:, None] + positions)

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        cuts = range(1, len(outputs))
        matrix = self._transform(np.eye(len(cuts))).T - self.intercept
        lines = _format_clipping(outputs) + [
            f"logit{k} = log(({' + '.join(outputs[k:])}) / ({' + '.join(outputs[:k])}))"
            for k in cuts
        ]
        for k, row in zip(cuts, matrix, strict=True):
            summands = " ".join(
                f"{Equation.format_summand(v)} * logit{j}" for j, v in zip(cuts, row, strict=True)
            )
            lines.append(f"cut{k} = 1 / (1 + exp(-({self.intercept:.8g} {summands})))")
        return lines + _format_differences(outputs)

    def describe(self) -> str:
        if self.slope == 1 and all(factor == 1 for factor in self.gap_factors):
            return f"added {self.intercept:+z.2f} to the log odds of every cut"
        factors = ", ".join(f"{factor:.2f}" for factor in self.gap_factors)
        return (
            f"multiplied the mean log odds of the cuts by {self.slope:.2f} (1 is no change), and "
            f"added {self.intercept:+z.2f}"
        ) + f"; it multiplied the gaps between the cuts by {factors}" * bool(factors)


@savable("continuation_calibrator")
@attrs.frozen(eq=False)
class ContinuationCalibrator(Calibrator):
    """An isotonic map of each P(y >= k | y >= k - 1). Their products are the cuts' risks."""

    calibrators: tuple[IsotonicCalibrator, ...]

    @classmethod
    def fit(cls, rows: Scored) -> Self:
        calibrators = []
        for index, ratios in enumerate(_compute_ratios(rows.prediction).T):
            binary = Scored((rows.y > index).astype(np.float64), Bernoulli(ratios), rows.weights)
            calibrators.append(IsotonicCalibrator.fit(binary.take(np.flatnonzero(rows.y >= index))))
        return cls(tuple(calibrators))

    def apply(self, prediction: Distribution) -> Distribution:
        pairs = zip(self.calibrators, _compute_ratios(prediction).T, strict=True)
        ratios = np.column_stack([calibrator.apply(Bernoulli(p)).mean for calibrator, p in pairs])
        labels = as_categorical(prediction).labels
        return Categorical.from_exceedance(ratios.cumprod(axis=1), labels)

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        lines = _format_clipping(outputs)
        for k, calibrator in enumerate(self.calibrators, 1):
            lines += [
                f"ratio = ({' + '.join(outputs[k:])}) / ({' + '.join(outputs[k - 1 :])})",
                *calibrator.format_equation(["ratio"]),
                f"cut{k} = ratio" + f" * cut{k - 1}" * (k > 1),
            ]
        return lines + _format_differences(outputs)

    def describe(self) -> str:
        change = max(np.abs(c.risks - c.centres).max() for c in self.calibrators)
        return (
            "applied an isotonic map to the risk at each cut given the one before, which changes "
            f"such a risk at a knot by at most {change:.3g}"
        )


def _sum_tails(prediction: Predictive) -> tuple[Array, Array]:
    """Return P(y <= k) and P(y >= k) of every class. Clipping keeps each of them positive."""
    p = as_categorical(prediction).p.clip(CLIP_EPSILON)
    return p.cumsum(axis=1), p[:, ::-1].cumsum(axis=1)[:, ::-1]


def _compute_log_odds(prediction: Predictive) -> Array:
    lower, upper = _sum_tails(prediction)
    return np.log(upper[:, 1:] / lower[:, :-1])


def _compute_ratios(prediction: Predictive) -> Array:
    upper = _sum_tails(prediction)[1]
    return upper[:, 1:] / upper[:, :-1]


def _is_separated(values: Array, is_event: Mask) -> bool:
    """Return whether, at every cut, no event lies below a non-event; or none lies above one."""
    return any(
        all(signed[~mask].max() <= signed[mask].min() + _TIE_TOLERANCE for mask in is_event.T)
        for signed in (values, -values)
    )


def _format_clipping(outputs: Sequence[str]) -> list[str]:
    return [f"{p} = max({p}, {CLIP_EPSILON:g})" for p in outputs]


def _format_differences(outputs: Sequence[str]) -> list[str]:
    bounds = ["1", *(f"cut{k}" for k in range(1, len(outputs))), "0"]
    return [f"{p} = {bounds[k]} - {bounds[k + 1]}" for k, p in enumerate(outputs)]
