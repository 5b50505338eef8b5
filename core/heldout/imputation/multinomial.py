"""Draws of a factor's levels from a multinomial logistic model with random intercepts.

Parameters are drawn by the weighted likelihood bootstrap (Newton and Raftery, 1994) with a random
prior mean. It needs no Hessian, whose size is quadratic in the number of levels.
"""

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Index
from heldout.imputation.regression import PRIOR_PRECISION, Grouping, Regression

# The largest gradient at convergence, in units of about one posterior standard deviation.
_GRADIENT_TOLERANCE = 0.3
_MAX_ITERATIONS = 100
_CELLS_PER_BLOCK, _MIN_BLOCK_ROWS = 2**16, 128  # a block of probabilities stays in the CPU cache


@attrs.define(eq=False)
class MultinomialModel:
    """The model of one factor in a batch of chains.

    Attributes:
        codes: Each donor's level. Every level up to the largest occurs.
        coefficients: The last draw, at which the next fit starts. Shape (chains, levels, terms).
    """

    codes: Index
    coefficients: Array

    def draw_levels(self, regression: Regression, rng: np.random.Generator) -> Index:
        """Return a level for each recipient, shape (chains, recipients)."""
        proportions = np.bincount(self.codes)[:, None] / len(self.codes)
        donor_offsets = recipient_offsets = np.log(proportions)
        self._draw_coefficients(regression, proportions, donor_offsets, rng)
        for grouping in regression.groupings:
            logits = self.coefficients @ regression.donors.mT + donor_offsets
            intercepts = self._draw_intercepts(grouping, logits, proportions[:, 0], rng)
            donor_offsets = donor_offsets + grouping.expand_to_donors(intercepts).mT
            recipient_offsets = recipient_offsets + grouping.expand_to_recipients(intercepts).mT
        if regression.groupings:
            self._draw_coefficients(regression, proportions, donor_offsets, rng)
        logits = self.coefficients @ regression.recipients.mT + recipient_offsets
        totals = np.exp(logits - logits.max(axis=1, keepdims=True)).cumsum(axis=1)
        thresholds = totals[:, -1:] * rng.random(totals[:, -1:].shape)
        return np.asarray((totals < thresholds).sum(axis=1))

    def _draw_coefficients(
        self, regression: Regression, proportions: Array, offsets: Array, rng: np.random.Generator
    ) -> None:
        design, predictors = regression.donors, regression.predictors
        chain_count, donor_count, term_count = design.shape
        weights = rng.standard_exponential((chain_count, 1, donor_count))
        # In this basis and scale, the Hessian at the starting point is close to the identity.
        probabilities = scipy.special.softmax(self.coefficients @ design.mT + offsets, axis=1)
        impurities = 1 - np.square(probabilities).sum(axis=1, keepdims=True)
        curvatures = weights * impurities / (1 - np.vdot(proportions, proportions) + 1e-12)
        gram = (design.mT * curvatures @ design)[:, predictors[:, None], predictors]
        basis = np.zeros((chain_count, term_count, len(predictors)))
        eigenvalues, basis[:, predictors] = np.linalg.eigh(gram)
        scales = (proportions * eigenvalues[:, None] + PRIOR_PRECISION) ** -0.5
        prior_mean = rng.normal(0, PRIOR_PRECISION**-0.5, self.coefficients.shape) @ basis
        all_offsets = np.broadcast_to(offsets, probabilities.shape)
        step = max(_CELLS_PER_BLOCK // (chain_count * len(proportions)), _MIN_BLOCK_ROWS)
        blocks = [slice(start, start + step) for start in range(0, donor_count, step)]

        def compute_loss(parameters: Array) -> tuple[float, Array]:
            rotated = parameters.reshape(scales.shape) * scales
            coefficients, loss, score = rotated @ basis.mT, 0.0, np.zeros_like(self.coefficients)
            for rows in blocks:
                cells = coefficients @ design[:, rows].mT
                cells += all_offsets[:, :, rows]
                cells -= cells.max(axis=1, keepdims=True)
                observed = slice(None), self.codes[rows], np.arange(cells.shape[2])
                logits, row_weights = cells[observed], weights[:, 0, rows]
                totals = np.exp(cells, out=cells).sum(axis=1)
                cells *= (row_weights / totals)[:, None]
                cells[observed] -= row_weights
                loss += float(np.vdot(row_weights, np.log(totals) - logits))
                score += cells @ design[:, rows]
            # Only contrasts are penalized, since a shift of all levels changes no probability.
            deviation = rotated - prior_mean
            deviation -= deviation.sum(axis=1, keepdims=True) / len(proportions)
            loss += PRIOR_PRECISION / 2 * float(np.vdot(deviation, deviation))
            gradient = score @ basis + PRIOR_PRECISION * deviation
            return loss, (gradient * scales).ravel()

        # The largest gradient of many levels lies further above the typical one.
        tolerance = _GRADIENT_TOLERANCE * max(len(proportions) / 20, 1) ** 0.5
        solution = scipy.optimize.minimize(
            compute_loss,
            (self.coefficients @ basis / scales).ravel(),
            jac=True,
            method="L-BFGS-B",
            options={"gtol": tolerance, "ftol": 0, "maxiter": _MAX_ITERATIONS},
        )
        self.coefficients = solution.x.reshape(scales.shape) * scales @ basis.mT

    def _draw_intercepts(
        self, grouping: Grouping, logits: Array, proportions: Array, rng: np.random.Generator
    ) -> Array:
        """Draw each group's log ratio of observed to expected counts, under a Dirichlet prior."""
        probabilities = scipy.special.softmax(logits, axis=1).mT
        residuals = (self.codes[:, None] == np.arange(len(proportions))) - probabilities
        prior_counts = (1 / grouping.estimate_correlation(residuals) - 1) * proportions
        expected = grouping.sum_levels(probabilities) + prior_counts
        observed = np.maximum(expected + grouping.sum_levels(residuals), prior_counts)
        return np.log(np.maximum(rng.standard_gamma(observed), 1e-12) / expected)
