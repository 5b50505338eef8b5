"""Penalised Fisher scoring, with smoothness chosen by Fellner and Schall's update."""

import itertools
from collections.abc import Sequence
from functools import cached_property, partial

import attrs
import numpy as np

from heldout import Array, Index
from heldout.stats import (
    NewtonStep,
    compute_row_products,
    compute_weighted_gram,
    compute_weighted_product,
    run_newton,
)
from heldout_plugins.learners.additive.clusters import Clusters
from heldout_plugins.learners.additive.response import Response

_MAX_ITERATIONS = 200
_MAX_LOG_SD_STEP = 2.0
_TOLERANCE = 0.01  # in units of log likelihood, and of degrees of freedom
# The precision of an unpenalised column, by parameter. For the shape parameters it is a weak
# prior that shrinks small samples towards the normal. For the mean it only resolves collinearity.
_UNPENALISED_PRECISION = (1e-6, 1e-2, 2.0, 2.0)
# A weak prior (sd 0.25) on each standardized slope of the log sd, which few rows would overfit.
_SD_SLOPE_PRECISION = 16.0
# REML adds each row's leverage times the log standard error of its mu to the log likelihood. These
# are that logarithm's slope and negative curvature in each parameter, near the normal. Without the
# shape's, a flexible mean would reward light tails, which need a larger sigma for the same spread.
_REML_SLOPES = np.array([0.0, 1.0, 0.0, -0.454])
_REML_CURVATURES = np.array([0.0, 0.0, 0.4, 0.8])


@attrs.frozen(eq=False)
class Solution:
    """A fit, with a column for each row in `scores` and `parameters`.

    Attributes:
        inverse: The inverse of the penalised information.
        prior_variance: What the prior adds to each score's variance, in a sandwich covariance.
        criterion: The log likelihood in the outcome's units, less the effective degrees of freedom.
    """

    coefficients: Array
    inverse: Array
    prior_variance: Array
    scores: Array
    parameters: Array
    criterion: float
    converged: bool


def get_block_slices(blocks: Sequence[Array]) -> list[slice]:
    """Return the slice of the coefficient vector that belongs to each block of columns."""
    ends = np.cumsum([0, *(block.shape[1] for block in blocks)])
    return [slice(*pair) for pair in itertools.pairwise(ends)]


class Solver:
    """Fits `response`, given one block of columns per parameter.

    With `clusters`, each term's penalty is multiplied by its design effect. A term that varies
    only between people is then smoothed as if each had one row, and one that varies within large
    clusters keeps all its information.
    """

    def __init__(
        self,
        response: Response,
        weights: Array,
        blocks: Sequence[Array],
        penalties: Sequence[list[int]],
        clusters: Clusters | None,
    ) -> None:
        self._response, self._weights, self._blocks = response, weights, blocks
        self._clusters = clusters
        # The mean and sd of an uncensored normal are orthogonal.
        self._orthogonal = len(blocks) == 2 and response.limits is None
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
        self._prior_precision, self._design_effects = self._precision.copy(), np.ones(len(term))
        self._step_count, self._edf = 0, np.zeros(1)
        self._leverage = np.zeros(len(weights))
        self._last_expansion: tuple[Array, ...] = ()

    def solve(self) -> Solution:
        start = np.zeros(len(self._precision))
        coefficients, converged = run_newton(self._compute_step, start, _MAX_ITERATIONS)
        parameters, row_info, inverse, scores = self._last_expansion
        sd, span = self._blocks[1], self._slices[1]
        sd_inverse = inverse[span, span].copy()
        log_densities = self._response.compute_log_likelihoods(parameters)
        log_lik = self._weights @ (log_densities + self._response.log_jacobian)
        criterion = float(log_lik - self._design_effects @ (1 - self._precision * np.diag(inverse)))
        if self._orthogonal:
            # Fitting the mean uses up each row's leverage, which leaves less information on the sd.
            residual_info = 2 * np.maximum(self._weights - self._leverage, self._weights / 10)
            information = compute_weighted_gram(sd, residual_info) + np.diag(self._precision[span])
            inverse[span, span] = np.linalg.inv(information)
        # The likelihood of a log sd is skewed, so its mode is biased downwards. This is the
        # first-order shift to the posterior mean, which is valid only for a small variance.
        variance = compute_row_products(sd, inverse[span, span], sd)
        variance = (variance * self._design_effects[span.start]).clip(max=0.25)
        coefficients[span] += sd_inverse @ ((row_info[1, 1] * variance) @ sd)
        prior = self._precision * self._design_effects
        return Solution(coefficients, inverse, prior, scores, parameters, criterion, converged)

    def _compute_step(self, coefficients: Array) -> NewtonStep[Array]:
        self._step_count += 1
        if self._step_count > 2:
            self._update_smoothing(coefficients, self._edf)
        parameters = self._compute_parameters(coefficients)
        row_info = self._response.compute_information(parameters) * self._weights
        information = self._assemble_information(row_info) + np.diag(self._precision)
        # If the mean interpolates the rows, the sd collapses and the fixed ridge rounds away.
        information += np.diag(1e-13 * information.diagonal())
        mean_inv, inverse = self._invert_information(information)
        scores = self._response.compute_scores(parameters) * self._weights
        # REML correction: fitting the mean reduces each squared residual by its leverage,
        # which would bias the sd downwards where the mean is flexible.
        mean = self._blocks[0]
        if self._clusters is None:
            leverage = row_info[0, 0] * compute_row_products(mean, mean_inv, mean)
        else:
            leverage = self._update_design_effects(self._clusters, information, row_info, scores)
        self._leverage = leverage
        slopes, curvatures = self._expand_reml_term()
        scores += slopes - curvatures * parameters
        self._last_expansion = parameters, row_info, inverse, scores
        gradient = np.concatenate([s @ b for s, b in zip(scores, self._blocks, strict=True)])
        gradient -= self._precision * coefficients
        step = inverse @ gradient
        previous_edf, self._edf = self._edf, self._compute_edf(inverse)
        edf_change = np.abs(self._edf - previous_edf).sum()
        is_final = gradient @ step < _TOLERANCE and edf_change < 3 * _TOLERANCE
        search_line = partial(self._search_line, coefficients, parameters, step)
        return NewtonStep(lambda _: search_line(), is_final)

    def _expand_reml_term(self) -> tuple[Array, Array]:
        """Return its slopes at 0 and negative curvatures, each of shape (parameters, rows)."""
        slopes = np.outer(_REML_SLOPES[: len(self._blocks)], self._leverage)
        # The expected score of the shape vanishes with the residual, as a copy's leverage nears 1.
        slopes[2:] *= np.maximum(1 - self._leverage / np.maximum(self._weights, 1e-300), 0)
        return slopes, np.outer(_REML_CURVATURES[: len(self._blocks)], self._leverage)

    def _update_design_effects(
        self, clusters: Clusters, information: Array, row_info: Array, scores: Array
    ) -> Array:
        """Find by what factor `clusters` multiply the variance of each column's estimate.

        Returns:
            Each row's leverage in the mean, which includes that of its cluster's other rows.
        """
        variances, leverages = [], []
        for a, (block, span) in enumerate(zip(self._blocks, self._slices, strict=True)):
            root_info = np.sqrt(row_info[a, a])
            columns = block * root_info[:, None]
            influence = columns @ np.linalg.inv(information[span, span])
            correlated = clusters.correlate_columns(influence, scores[a] / root_info)
            variances.append([np.einsum("rc,rc->c", influence, v) for v in (influence, correlated)])
            leverages.append(np.einsum("rc,rc->r", columns, correlated))
        independent, clustered = np.hstack(variances) + 1e-300
        for values in (independent, clustered):
            values[self._penalised] = np.bincount(self._group, values[self._penalised])[self._group]
        self._design_effects = clustered / independent
        return np.asarray(leverages[0])

    def _compute_parameters(self, coefficients: Array) -> Array:
        pairs = zip(self._blocks, self._slices, strict=True)
        return np.array([block @ coefficients[span] for block, span in pairs])

    def _assemble_information(self, row_info: Array) -> Array:
        total, (mean, sd) = np.zeros((len(self._precision),) * 2), self._slices[:2]
        total[mean, mean] = compute_weighted_gram(self._blocks[0], row_info[0, 0])
        if self._orthogonal:
            total[sd, sd] = self._normal_sd_information
            return total
        for a, (block, span) in enumerate(zip(self._blocks[1:], self._slices[1:], strict=True), 1):
            curvature = _REML_CURVATURES[a] * self._leverage  # of the previous step
            total[span, span] = compute_weighted_gram(block, row_info[a, a] + curvature)
        for a, b in itertools.combinations(range(len(row_info)), 2):
            block = compute_weighted_product(self._blocks[a], row_info[a, b], self._blocks[b])
            total[self._slices[a], self._slices[b]] = block
            total[self._slices[b], self._slices[a]] = block.T
        return total

    @cached_property
    def _normal_sd_information(self) -> Array:
        """The information on the log sd of an uncensored normal, which no coefficient changes."""
        return compute_weighted_gram(self._blocks[1], 2 * self._weights)

    def _invert_information(self, information: Array) -> tuple[Array, Array]:
        """Return the inverses of the mean's block of `information` and of the full matrix."""
        mean, sd = self._slices[:2]
        mean_inv = np.linalg.inv(information[mean, mean])
        if not self._orthogonal:
            return mean_inv, np.linalg.inv(information)
        inverse = np.zeros(information.shape)
        inverse[mean, mean], inverse[sd, sd] = mean_inv, np.linalg.inv(information[sd, sd])
        return mean_inv, inverse

    def _search_line(self, coefficients: Array, start: Array, step: Array) -> Array:
        """Apply `step` to `coefficients`, halving its size while the objective increases.

        The expected information can be far below the observed, so the first size that improves
        on `coefficients` may still overshoot. `start` holds the rows' parameters at `coefficients`.
        """
        direction = self._compute_parameters(step)
        slopes, curvatures = self._expand_reml_term()

        def compute_objective(step_size: float) -> float:
            candidate = coefficients + step_size * step
            parameters = start + step_size * direction
            log_lik = self._weights @ self._response.compute_log_likelihoods(parameters)
            correction = np.vdot(parameters, slopes - curvatures * parameters / 2)
            return float(log_lik + correction - self._precision @ candidate**2 / 2)

        # A long step could reach the bounds of the log sd, beyond which the objective is invalid.
        sd_change = np.abs(direction[1]).max()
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
        target = target * self._design_effects[self._penalised]
        current = self._precision[self._penalised]
        self._precision = self._prior_precision * self._design_effects
        self._precision[self._penalised] = np.clip(target, current / 10, current * 10)
