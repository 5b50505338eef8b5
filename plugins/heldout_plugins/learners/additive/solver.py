"""Penalised Fisher scoring, with smoothness chosen by Fellner and Schall's update."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np
import scipy

from heldout import Array, Index
from heldout.stats import (
    NewtonStep,
    compute_row_products,
    compute_weighted_gram,
    compute_weighted_product,
    run_newton,
)
from heldout_plugins.learners.additive import likelihood

_MAX_ITERATIONS = 200
_MAX_LOG_SD_STEP = 2.0
_TOLERANCE = 0.01  # in units of log likelihood, and of degrees of freedom
# The precision of an unpenalised column, by parameter. For the shape parameters it is a weak
# prior that shrinks small samples towards the normal. For the mean it only resolves collinearity.
_UNPENALISED_PRECISION = (1e-6, 1e-2, 2.0, 2.0)
# A weak prior (sd 0.25) on each standardized slope of the log sd, which few rows would overfit.
_SD_SLOPE_PRECISION = 16.0


@attrs.frozen(eq=False)
class Solution:
    """`inverse` inverts the penalised information. `scores`, `parameters`: a column a row."""

    coefficients: Array
    inverse: Array
    precision: Array
    scores: Array
    parameters: Array
    converged: bool


def get_block_slices(blocks: Sequence[Array]) -> list[slice]:
    """Return the slice of the coefficient vector that belongs to each block of columns."""
    ends = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return [slice(*pair) for pair in itertools.pairwise(ends)]


class Solver:
    """Fits an outcome `y` with unit sd, given one block of columns per parameter."""

    def __init__(
        self, y: Array, weights: Array, blocks: Sequence[Array], penalties: Sequence[list[int]]
    ) -> None:
        self._y, self._weights, self._blocks = y, weights, blocks
        self._orthogonal = len(blocks) == 2  # the mean and sd of a normal are orthogonal
        widths = [block.shape[1] for block in blocks]
        self._slices = get_block_slices(blocks)
        parameter, term = np.repeat(np.arange(len(blocks)), widths), np.concatenate(penalties)
        self._penalised = term >= 0
        keys = (parameter * len(term) + term)[self._penalised]
        self._group: Index = np.unique(keys, return_inverse=True)[1]
        self._precision = np.where(
            self._penalised, 30.0, np.take(_UNPENALISED_PRECISION, parameter)
        )
        is_sd_slope = (parameter == 1) & ~self._penalised
        is_sd_slope[self._slices[1].start] = False
        self._precision[is_sd_slope] = _SD_SLOPE_PRECISION
        self._step_count, self._edf = 0, np.zeros(1)
        self._last_expansion: tuple[Array, ...] = ()

    def solve(self) -> Solution:
        start = np.zeros(len(self._precision))
        coefficients, converged = run_newton(self._compute_step, start, _MAX_ITERATIONS)
        parameters, row_info, inverse, scores, leverage = self._last_expansion
        sd, span = self._blocks[1], self._slices[1]
        sd_inverse = inverse[span, span].copy()
        if self._orthogonal:
            # Fitting the mean uses up each row's leverage, which leaves less information on the sd.
            residual_info = 2 * np.maximum(self._weights - leverage, self._weights / 10)
            information = compute_weighted_gram(sd, residual_info) + np.diag(self._precision[span])
            inverse[span, span] = np.linalg.inv(information)
        # The likelihood of a log sd is skewed, so its mode is biased downwards. This is the
        # first-order shift to the posterior mean, which is valid only for a small variance.
        variance = compute_row_products(sd, inverse[span, span], sd).clip(max=0.25)
        coefficients[span] += sd_inverse @ ((row_info[1, 1] * variance) @ sd)
        return Solution(coefficients, inverse, self._precision, scores, parameters, converged)

    def _compute_step(self, coefficients: Array) -> NewtonStep[Array]:
        self._step_count += 1
        if self._step_count > 2:
            self._update_smoothing(coefficients, self._edf)
        parameters = self._compute_parameters(coefficients)
        row_info = likelihood.compute_information(parameters) * self._weights
        information = self._assemble_information(row_info) + np.diag(self._precision)
        mean_inv, inverse = self._invert_information(information)
        z = likelihood.build_distribution(parameters).z(self._y)
        scores = likelihood.compute_scores(parameters, z) * self._weights
        # REML correction: fitting the mean reduces each squared residual by its leverage,
        # which would bias the sd downwards where the mean is flexible.
        mean = self._blocks[0]
        leverage = row_info[0, 0] * compute_row_products(mean, mean_inv, mean)
        scores[1] += leverage
        self._last_expansion = parameters, row_info, inverse, scores, leverage
        gradient = np.concatenate([s @ b for s, b in zip(scores, self._blocks, strict=True)])
        gradient -= self._precision * coefficients
        step = inverse @ gradient
        previous_edf, self._edf = self._edf, self._compute_edf(inverse)
        edf_change = np.abs(self._edf - previous_edf).sum()
        is_final = gradient @ step < _TOLERANCE and edf_change < 3 * _TOLERANCE
        return NewtonStep(lambda _: self._search_line(coefficients, step, leverage), is_final)

    def _compute_parameters(self, coefficients: Array) -> Array:
        pairs = zip(self._blocks, self._slices, strict=True)
        return np.array([block @ coefficients[span] for block, span in pairs])

    def _assemble_information(self, row_info: Array) -> Array:
        total = np.zeros((len(self._precision),) * 2)
        for a, (block, span) in enumerate(zip(self._blocks, self._slices, strict=True)):
            total[span, span] = compute_weighted_gram(block, row_info[a, a])
        if not self._orthogonal:
            for a, b in itertools.combinations(range(len(row_info)), 2):
                block = compute_weighted_product(self._blocks[a], row_info[a, b], self._blocks[b])
                total[self._slices[a], self._slices[b]] = block
                total[self._slices[b], self._slices[a]] = block.T
        return total

    def _invert_information(self, information: Array) -> tuple[Array, Array]:
        """Return the inverses of the mean's block of `information` and of the full matrix."""
        mean, sd = self._slices[:2]
        # If the mean interpolates the rows, the sd collapses and the fixed ridge rounds away.
        information = information + np.diag(1e-13 * information.diagonal())
        mean_inv = np.linalg.inv(information[mean, mean])
        if self._orthogonal:
            return mean_inv, scipy.linalg.block_diag(mean_inv, np.linalg.inv(information[sd, sd]))
        return mean_inv, np.linalg.inv(information)

    def _search_line(self, coefficients: Array, step: Array, leverage: Array) -> Array:
        """Apply `step` to `coefficients`, halving its size while the objective increases.

        The expected information can be far below the observed, so the first size that improves
        on `coefficients` may still overshoot.
        """

        def compute_objective(step_size: float) -> float:
            candidate = coefficients + step_size * step
            parameters = self._compute_parameters(candidate)
            log_lik = self._weights @ likelihood.build_distribution(parameters).log_density(self._y)
            return float(log_lik + leverage @ parameters[1] - self._precision @ candidate**2 / 2)

        # A long step could reach the bounds of the log sd, beyond which the objective is invalid.
        sd_change = np.abs(self._blocks[1] @ step[self._slices[1]]).max()
        step_size = _MAX_LOG_SD_STEP / max(sd_change, _MAX_LOG_SD_STEP)
        best = compute_objective(step_size)
        while step_size > 1e-9 and not (halved := compute_objective(step_size / 2)) <= best:
            step_size, best = step_size / 2, halved
        return coefficients + step_size * step

    def _compute_edf(self, inverse: Array) -> Array:
        """Return the effective degrees of freedom (edf) of each penalised term."""
        column_edf = (1 - self._precision * np.diag(inverse))[self._penalised]
        return np.asarray(np.bincount(self._group, column_edf), dtype=np.float64)

    def _update_smoothing(self, coefficients: Array, edf: Array) -> None:
        squared_norm = np.bincount(self._group, coefficients[self._penalised] ** 2)
        target = np.clip(edf / np.maximum(squared_norm, 1e-300), 1e-3, 1e8)[self._group]
        current = self._precision[self._penalised]
        self._precision[self._penalised] = np.clip(target, current / 10, current * 10)
