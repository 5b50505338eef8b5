"""Selection and then shrinkage of one linear predictor."""

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import attrs
import numpy as np

from heldout import Array, Index, Mask, Sample
from heldout_plugins.learners.adjustment.likelihoods import BatchLikelihood
from heldout_plugins.learners.adjustment.solver import (
    BatchSolver,
    Candidates,
    Fits,
    invert_information,
)
from heldout_plugins.learners.terms import Terms

type Shrinkage = Literal["bootstrap", "heuristic"] | float | None

_REPLICATE_COUNT = 200
_MAX_DRAWN_CELLS = 2**22
# The error that remains after a step of this gain is far below the bootstrap's own.
_REPLICATE_TOLERANCE = 1e-2
# A unit-variance term with less variance than this, given the earlier terms, follows from them.
_ALIASING_TOLERANCE = 1e-10


class Adjustment(NamedTuple):
    """The coefficients of the centred design, the shrinkage factor, and the dropped columns."""

    coefficients: Array
    factor: float
    is_dropped: Mask


@attrs.frozen(eq=False, slots=False)
class Procedure:
    """The rows and the full model of one linear predictor.

    Attributes:
        likelihoods: That of each imputation. They have the same `order`.
        sample: The rows, whose counts are all 1.
        designs: The centred design of `terms` in each imputation, shape (imputations, rows, k).
        covariance: That of the full model's slopes, allowing for the sampling design and for
            imputation, shape (k, k). NaN where it is undefined.
        imputation_covariance: Its part that is due to imputation.
    """

    likelihoods: Sequence[BatchLikelihood]
    sample: Sample
    terms: Terms
    designs: Array
    covariance: Array
    imputation_covariance: Array

    def run(self, has_selection: bool, shrinkage: Shrinkage, seed: int) -> Adjustment:
        is_dropped, groups = np.zeros_like(self._is_free), self._group_columns(is_pooled=True)
        coefficients = self._full_fit.coefficients
        if has_selection:
            fits = Fits(*(part.copy() for part in self._full_fit))
            coefficients, is_kept = self._solver.select_backward(
                fits, self._is_free, groups, is_screened=False
            )
            is_dropped = self._list_dropped_columns(~is_kept[0] @ groups.members)
        if len(self.designs) > 1:  # Rubin's estimate is the mean of separate fits
            pairs = zip(self.likelihoods, self._columns[:, None], strict=True)
            solvers = (BatchSolver.from_rows([part], [columns]) for part, columns in pairs)
            estimates = [s.maximize(coefficients, self._is_free & ~is_dropped) for s in solvers]
            coefficients = np.mean([fit.coefficients for fit in estimates], axis=0)
        if not coefficients[0, self._is_slope].any() or shrinkage is None:
            return Adjustment(coefficients[0] / self._scale, 1.0, is_dropped)
        if shrinkage == "bootstrap":
            shrinkage = self._estimate_slope(has_selection, np.random.default_rng(seed))
        elif shrinkage == "heuristic":  # van Houwelingen and le Cessie's, for the full model
            null_value = self._solver.maximize(0 * coefficients, self._is_intercept).values[0]
            statistic = 2 * (self._full_fit.values[0] - null_value)
            shrinkage = 1 - groups.penalties.sum() / 2 / max(statistic, 1e-12)
        factor = float(np.clip(shrinkage, 0, 1))
        shrunken = np.where(self._is_slope, factor, 1) * coefficients
        fits = self._solver.maximize(shrunken, self._is_intercept)
        return Adjustment(fits.coefficients[0] / self._scale, factor, is_dropped)

    @functools.cached_property
    def _scale(self) -> Array:
        scale = np.sqrt(np.average(self.designs[0] ** 2, 0, self.sample.case_weights))
        return np.where(scale > 0, scale, 1)

    @functools.cached_property
    def _columns(self) -> Array:
        """The designs as the solver takes them: scaled, sorted and transposed."""
        return np.ascontiguousarray((self.designs[:, self.likelihoods[0].order] / self._scale).mT)

    @property
    def _is_slope(self) -> Mask:
        return np.asarray(self.terms.intercept == 0)

    @property
    def _is_intercept(self) -> Mask:
        return ~self._is_slope & self.likelihoods[0].has_intercept

    @functools.cached_property
    def _is_free(self) -> Mask:
        """The full model's columns. As in R, one that follows from earlier columns is left out."""
        is_free = self._is_slope | self._is_intercept
        if (strata := self.likelihoods[0].strata) or self.terms.aliased_count:
            columns = self._columns[0].copy()
            for rows in strata:  # a stratum's baseline absorbs its means
                columns[:, rows] -= columns[:, rows].mean(axis=1, keepdims=True)
            gram = columns @ columns.T / len(self.sample)
            for j in np.argsort(self._is_slope, kind="stable"):
                if gram[j, j] > _ALIASING_TOLERANCE:
                    gram -= np.outer(gram[j], gram[j] / gram[j, j])
                else:
                    is_free[j] = False
        return is_free

    @functools.cached_property
    def _solver(self) -> BatchSolver:
        return BatchSolver.from_rows(self.likelihoods, list(self._columns[:, None]))

    @functools.cached_property
    def _full_fit(self) -> Fits:
        return self._solver.maximize(np.zeros(len(self._scale)), self._is_free)

    def _group_columns(self, *, is_pooled: bool) -> Candidates:
        """Group the columns that read the same predictors. `is_pooled` allows for imputation."""
        keys = [frozenset(names) for names in self.terms.term_predictors]
        is_candidate = self._is_free & self._is_slope
        groups = list(dict.fromkeys(keys[j] for j in np.flatnonzero(is_candidate)))
        members = np.array([[key == group for key in keys] for group in groups], dtype=bool)
        members = members.reshape(len(groups), len(keys)) & is_candidate
        contains = np.array([[inner < outer for inner in groups] for outer in groups], dtype=bool)
        sizes = members.sum(axis=1).astype(np.float64)
        if not self.sample.independent or (is_pooled and len(self.designs) > 1):
            covariance = self.covariance - (0 if is_pooled else self.imputation_covariance)
            sizes = self._sum_design_effects(covariance, members)
        return Candidates(members, contains.reshape(len(groups), len(groups)), 2 * sizes)

    def _sum_design_effects(self, covariance: Array, members: Mask) -> Array:
        """Return each group's effective number of parameters (Lumley and Scott, 2015)."""
        naive = invert_information(self._full_fit.information, self._is_free[None])[0]
        scaled = covariance * np.outer(self._scale, self._scale)
        sums = np.array([np.linalg.solve(naive[m][:, m], scaled[m][:, m]).trace() for m in members])
        kish_effect = np.mean(self.sample.case_weights**2)
        return np.where(np.isnan(sums), kish_effect * members.sum(axis=1), sums)

    def _list_dropped_columns(self, is_dropped: Mask) -> Mask:
        """Add the aliased columns that are in no group that was kept."""
        keys = self.terms.term_predictors
        kept = {keys[j] for j in np.flatnonzero(self._is_free & ~is_dropped)}
        return self._is_slope & [key not in kept for key in keys]

    def _estimate_slope(self, has_selection: bool, rng: np.random.Generator) -> float:
        """Return the mean slope, in the sample, of linear predictors fitted to its replicates.

        The replicates are divided among the imputations, and each treats its own as complete.
        """
        units, groups = (
            self.sample.units[self.likelihoods[0].order],
            self._group_columns(is_pooled=False),
        )
        unit_count, slopes = int(units.max()) + 1, []
        # A separated fit is no start: its information is too small to move it.
        start = self._full_fit.coefficients * np.isfinite(self.covariance).all()
        share = -(-_REPLICATE_COUNT // len(self.designs))
        batch_size = max(_MAX_DRAWN_CELLS // len(units), 1)
        for likelihood, columns in zip(self.likelihoods, self._columns, strict=True):
            for first in range(0, share, batch_size):
                draws = rng.integers(unit_count, size=(min(batch_size, share - first), unit_count))
                counts = np.array([np.bincount(row, minlength=unit_count)[units] for row in draws])
                solver = BatchSolver([likelihood], [columns[None]], counts, _REPLICATE_TOLERANCE)
                coefficients = (fits := solver.maximize(start, self._is_free)).coefficients
                if has_selection:
                    coefficients, _ = solver.select_backward(
                        fits, self._is_free, groups, is_screened=True
                    )
                slopes += fit_slopes(likelihood, coefficients * self._is_slope @ columns).tolist()
        # If every replicate drops every predictor, no slope has any support.
        return float(np.nanmean(slopes)) if not np.isnan(slopes).all() else 0.0


def fit_slopes(likelihood: BatchLikelihood, predictors: Array) -> Array:
    """Return the calibration slope of each row of `predictors`, or NaN if the row is constant."""
    sds, slopes = predictors.std(axis=1), np.full(len(predictors), np.nan)
    if (is_defined := np.ptp(predictors, axis=1) > 0).any():
        rows, sds = predictors[is_defined], sds[is_defined]
        rows = (rows - rows.mean(axis=1, keepdims=True)) / sds[:, None]
        columns = np.stack([rows, np.ones_like(rows)][: 1 + likelihood.has_intercept], axis=1)
        start = sds[:, None] * (np.arange(columns.shape[1]) == 0)
        solver = attrs.evolve(BatchSolver.from_rows([likelihood], [columns]), tolerance=1e-4)
        slopes[is_defined] = solver.maximize(start, np.array(True)).coefficients[:, 0] / sds
    return slopes


def separate_copies(sample: Sample) -> Sample:
    """Expand the counts, so that each copy of a row or of a cluster is a sampling unit.

    A refit's rows then vary as the original rows do. The strata are dropped, since one of them may
    hold nothing but copies of one cluster.
    """
    if sample.counts.max() == 1:
        return sample
    rows, counts = sample.repeated(), sample.counts
    copies: Index = np.arange(len(rows)) - (counts.cumsum() - counts).repeat(counts)
    cluster = None if sample.cluster is None else rows.units * counts.max() + copies
    return attrs.evolve(rows, cluster=cluster, strata=None)
