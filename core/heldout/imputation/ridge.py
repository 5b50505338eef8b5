"""Ridge regressions of a table's columns on the other columns, from one Gram matrix."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Index

# These three are the defaults of scikit-learn's `BayesianRidge`.
_MAX_ITERATIONS = 300
_TOLERANCE = 1e-3
_HYPERPRIOR = 2e-6
_CANDIDATE_PENALTIES = np.logspace(-1, 6, 8)


@attrs.frozen(eq=False)
class CentredTable:
    """Columns minus their `means`. Each fit returns slopes, shape (targets, columns)."""

    values: Array
    means: Array
    gram: Array

    @classmethod
    def from_values(cls, values: Array) -> Self:
        means = values.mean(axis=0)
        centred = np.where(np.ptp(values, axis=0) > 0, values - means, 0)
        return cls(centred, means, centred.T @ centred)

    def fit_bayesian_ridges(self, targets: Index) -> Array:
        """Regress each of `targets` on all other columns, as `BayesianRidge` does.

        With P the inverse of the penalised Gram matrix, the slopes of column j are -P[j] / P[j, j].
        So one eigendecomposition serves every target and every penalty.
        """
        eigenvalues, vectors = np.linalg.eigh(self.gram)
        eigenvalues, row_count = eigenvalues.clip(0), len(self.values)
        slopes, active = np.zeros((len(targets), len(vectors))), np.arange(len(targets))
        penalties = self.gram[targets, targets] / row_count + np.finfo(np.float64).eps
        is_converged = np.zeros(len(targets), bool)
        for iteration in range(_MAX_ITERATIONS + 1):
            columns = targets[active]
            inverses, loadings = 1 / (eigenvalues + penalties[:, None]), vectors[columns]
            diagonal = np.vecdot(loadings**2, inverses)
            rotated = loadings * inverses / diagonal[:, None]
            updated = -rotated @ vectors.T
            updated[np.arange(len(active)), columns] = 0
            changes = np.abs(updated - slopes[active]).sum(axis=1)
            slopes[active] = updated
            # The effective degrees of freedom are those of all columns, less the target's own.
            edf = inverses @ eigenvalues - np.vecdot(rotated**2, eigenvalues) * diagonal
            prior_precision = (edf + _HYPERPRIOR) / (np.vecdot(updated, updated) + _HYPERPRIOR)
            variance = (rotated**2 @ eigenvalues + _HYPERPRIOR) / (row_count - edf + _HYPERPRIOR)
            # A target gets one more fit after it converges, at the updated penalty.
            active, penalties = active[~is_converged], (prior_precision * variance)[~is_converged]
            is_converged = (changes[~is_converged] < _TOLERANCE) & (iteration > 0)
            if not len(active):
                break
        return slopes

    def fit_joint_ridge(self, targets: Index) -> Array:
        """Regress `targets` on the other columns, standardized, as `RidgeCV` does.

        They share the penalty that has the least leave-one-out error.
        """
        row_count, column_count = self.values.shape
        scales = np.sqrt(self.gram.diagonal() / row_count)
        slopes = np.zeros((len(targets), column_count))
        if not len(others := np.setdiff1d(np.flatnonzero(scales), targets)):
            return slopes
        scales = scales[others]
        scaled_gram = self.gram[np.ix_(others, others)] / np.outer(scales, scales)
        eigenvalues, vectors = np.linalg.eigh(scaled_gram)
        vectors /= scales[:, None]
        components, y = self.values[:, others] @ vectors, self.values[:, targets]
        products, squares = vectors.T @ self.gram[np.ix_(others, targets)], components**2

        def compute_error(penalty: float) -> float:
            inverses = 1 / (eigenvalues + penalty)
            residuals = y - components @ (products * inverses[:, None])
            leverage = squares @ inverses + 1 / row_count
            return float(np.vecdot(residuals, residuals) @ (1 - leverage) ** -2)

        penalty = min(_CANDIDATE_PENALTIES, key=compute_error)
        slopes[:, others] = (products.T / (eigenvalues + penalty)) @ vectors.T
        return slopes
