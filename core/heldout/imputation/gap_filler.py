"""Prediction for rows with missing values, from summaries of the imputed training tables.

The model is a Gaussian copula for numbers, with discriminant analysis for discrete columns. It
holds marginal distributions and one precision matrix, and uses no outcome.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Mask
from heldout.data.features import Column, Features
from heldout.distributions.predictive import Predictive
from heldout.imputation.imputations import Imputations
from heldout.imputation.single import Imputer
from heldout.state import savable
from heldout.stats.linalg import compute_weighted_gram
from heldout.stats.quantiles import compute_weighted_quantiles

_DRAW_COUNT = 20
_MAX_DISCRETE_VALUES = 5
# A rarer level has no term of its own, since its moments would reveal its rows.
_MIN_LEVEL_ROW_COUNT = 5
_KNOT_SCORES = np.linspace(-3, 3, 25)
_MAX_CELLS_PER_BATCH = 2**22


@savable("discrete_margin")
@attrs.frozen(eq=False)
class DiscreteMargin:
    """A factor, or a number with few distinct `values`. Its terms are their indicators."""

    values: Array

    @property
    def term_count(self) -> int:
        return len(self.values)

    def encode(self, values: Array) -> Array:
        """Return the terms, on a new last axis. A number between two `values` is interpolated."""
        position = np.interp(values, self.values, np.arange(self.term_count))
        distances: Array = np.abs(position[..., None] - np.arange(self.term_count))
        return np.maximum(1 - distances, 0)

    def draw(
        self, means: Array, shares: Array, covariance: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        """Return values and their terms.

        The terms have the conditional `means` (rows, draws, k) and `covariance`, and the marginal
        means `shares`. Those give the probabilities of linear discriminant analysis.

        Each value in turn takes a systematic sample of the remaining draws, ordered by `uniforms`,
        so that its frequency is within about one draw of its expectation.
        """
        order, shape = uniforms.argsort(), (len(means), len(uniforms))
        inverse = np.linalg.inv(covariance + np.outer(shares, shares))
        scores = (means - shares) @ inverse + np.log(shares) - (inverse.diagonal() - 1 / shares) / 2
        probabilities = np.maximum(scipy.special.softmax(scores, axis=2), 1e-12)
        probabilities = np.broadcast_to(probabilities, (*shape, self.term_count))[:, order]
        # The probability of each value, given that no earlier value is drawn.
        hazards = probabilities / probabilities[:, :, ::-1].cumsum(axis=2)[:, :, ::-1]
        codes, remainder = np.zeros(shape, np.intp), np.full((len(means), 1), 0.5)
        for code in range(self.term_count - 1):
            is_remaining = codes == code
            totals = remainder + (hazards[:, :, code] * is_remaining).cumsum(axis=1)
            codes += is_remaining & (np.diff(np.floor(totals), prepend=0) == 0)
            remainder = totals[:, -1:] % 1
        values = self.values[codes[:, order.argsort()]]
        return values, self.encode(values)


@savable("continuous_margin")
@attrs.frozen(eq=False)
class ContinuousMargin:
    """A number. Its one term is its normal score, with a mean of about 0 and an SD of about 1.

    Attributes:
        quantiles: The quantiles at the standard normal `knots`.
        knots: Increasing normal scores.
        is_integer: Whether every training value is an integer.
    """

    quantiles: Array
    knots: Array
    is_integer: bool

    @property
    def term_count(self) -> int:
        return 1

    def encode(self, values: Array) -> Array:
        """Return the term, on a new last axis. Tied quantiles share their expected score."""
        distinct, groups = np.unique(self.quantiles, return_inverse=True)
        densities = np.exp(-(self.knots**2) / 2)
        totals = np.bincount(groups, densities)
        scores = np.bincount(groups, densities * self.knots) / totals
        sd = np.sqrt(np.average(scores**2, weights=totals)) if len(distinct) > 1 else 1.0
        return np.asarray(np.interp(values, distinct, scores / sd))[..., None]

    def draw(
        self, means: Array, shares: Array, covariance: Array, uniforms: Array
    ) -> tuple[Array, Array]:
        """Return values and their terms, given the term's conditional `means` and `covariance`."""
        deviates, sd = scipy.special.ndtri(uniforms), np.sqrt(covariance[0, 0])
        scores = means[:, :, 0] + sd * deviates / deviates.std()
        values = np.interp(scores, self.knots, self.quantiles)
        return values.round() if self.is_integer else values, scores[:, :, None]


type _Margin = DiscreteMargin | ContinuousMargin


@savable("gap_filler")
@attrs.frozen(eq=False)
class GapFiller(Imputer):
    """The joint distribution of the predictors, over which a prediction is averaged.

    Attributes:
        margins: The encoding of each predictor.
        mean: The mean of the margins' terms, shape (terms,).
        precision: Their inverse covariance, shape (terms, terms).
        uniforms: A Latin hypercube, shape (predictors, draws). A row's k-th missing value is drawn
            with `uniforms[k]`.
    """

    margins: tuple[_Margin, ...]
    mean: Array
    precision: Array
    uniforms: Array

    @classmethod
    def fit(cls, imputations: Imputations, weights: Array) -> Self:
        """Summarize the completed training tables, whose rows have non-negative `weights`."""
        imputations, weights = imputations.take(weights > 0), weights[weights > 0]
        x, shares = imputations.x, weights / weights.sum()
        margins = tuple(
            _learn_margin(column, x.values[:, j], imputations.get_column(j), shares)
            for j, column in enumerate(x.columns)
        )
        # The complete rows are the same in every table, so they are counted once.
        is_incomplete = np.isnan(x.values).any(axis=1)
        incomplete, count = imputations.take(is_incomplete), len(imputations)
        moments = _sum_moments(margins, x.values[~is_incomplete], shares[~is_incomplete])
        for index in range(count):
            values = incomplete.complete(index).values
            moments += _sum_moments(margins, values, shares[is_incomplete] / count)
        mean = moments[0, 1:]
        covariance = moments[1:, 1:] - np.outer(mean, mean)
        # Correlations are shrunk: negligibly, unless the terms are almost as many as the rows.
        ridge = (len(mean) * (shares @ shares)) ** 2 + 1e-6
        covariance = (covariance + np.diag(ridge * covariance.diagonal() + 1e-9)) / (1 + ridge)
        return cls(margins, mean, np.linalg.inv(covariance), _build_hypercube(len(margins)))

    def transform(self, x: Features) -> Features:
        """Return one draw for each row."""
        values, is_incomplete = x.values.copy(), np.isnan(x.values).any(axis=1)
        values[is_incomplete] = self._draw_copies(values[is_incomplete])[:: self.uniforms.shape[1]]
        return Features(x.columns, values)

    def predict(self, predict: Callable[[Features], Predictive], x: Features) -> Predictive:
        """Apply `predict` to complete rows, and average it over draws for the other rows."""
        is_incomplete = np.isnan(x.values).any(axis=1)
        if not is_incomplete.any():
            return predict(x)
        complete, incomplete = np.flatnonzero(~is_incomplete), np.flatnonzero(is_incomplete)
        parts = [predict(x.take(complete))] if len(complete) else []
        draw_count = self.uniforms.shape[1]
        batch_size = max(_MAX_CELLS_PER_BATCH // (draw_count * len(self.mean)), 1)
        for start in range(0, len(incomplete), batch_size):
            copies = self._draw_copies(x.values[incomplete[start : start + batch_size]])
            predictions = predict(Features(x.columns, copies))
            parts.append(predictions.mix_copies(np.full(draw_count, 1 / draw_count)))
        return parts[0].concatenate(parts).take(np.argsort(np.concatenate([complete, incomplete])))

    def _draw_copies(self, values: Array) -> Array:
        """Return consecutive completed copies of each row, shape (rows * draws, predictors)."""
        copies = values[:, None].repeat(self.uniforms.shape[1], axis=1)
        deviations = _encode_terms(self.margins, values) - self.mean
        patterns, pattern_indices = np.unique(np.isnan(values), axis=0, return_inverse=True)
        for index, is_missing in enumerate(patterns):
            rows = np.flatnonzero(pattern_indices == index)
            drawn = self._draw_missing(deviations[rows], is_missing)
            for j, column in zip(np.flatnonzero(is_missing), drawn, strict=True):
                copies[rows, :, j] = column
        return copies.reshape(-1, values.shape[1])

    def _draw_missing(self, deviations: Array, is_missing: Mask) -> list[Array]:
        """Draw each missing column, shape (rows, draws), given the observed and earlier ones."""
        missing = is_missing.repeat([margin.term_count for margin in self.margins])
        precision = self.precision[missing]
        covariance = np.linalg.inv(precision[:, missing])
        shifts = deviations[:, ~missing] @ (covariance @ precision[:, ~missing]).T
        means, columns = (self.mean[missing] - shifts)[:, None], []
        margins, shares = itertools.compress(self.margins, is_missing), self.mean[missing]
        for margin, uniforms in zip(margins, self.uniforms, strict=False):
            k = margin.term_count
            values, terms = margin.draw(means[:, :, :k], shares[:k], covariance[:k, :k], uniforms)
            slopes = np.linalg.solve(covariance[:k, :k], covariance[:k, k:])
            means = means[:, :, k:] + (terms - means[:, :, :k]) @ slopes
            covariance = covariance[k:, k:] - covariance[k:, :k] @ slopes
            shares = shares[k:]
            columns.append(values)
        return columns


def _learn_margin(column: Column, values: Array, imputed: Array, shares: Array) -> _Margin:
    is_missing = np.isnan(values)
    pooled = np.append(values[~is_missing], imputed)
    distinct = np.unique(pooled)
    if column.levels is not None or len(distinct) <= _MAX_DISCRETE_VALUES:
        observed, counts = np.unique(values[~is_missing], return_counts=True)
        return DiscreteMargin(observed[counts >= min(_MIN_LEVEL_ROW_COUNT, int(counts.max()))])
    imputed_shares = np.tile(shares[is_missing] / len(imputed), len(imputed))
    weights = np.append(shares[~is_missing], imputed_shares) * len(values)
    quantiles = compute_weighted_quantiles(pooled, weights, scipy.special.ndtr(_KNOT_SCORES))[0]
    return ContinuousMargin(quantiles, _KNOT_SCORES, bool((distinct % 1 == 0).all()))


def _encode_terms(margins: Sequence[_Margin], values: Array) -> Array:
    return np.hstack([margin.encode(v) for margin, v in zip(margins, values.T, strict=True)])


def _sum_moments(margins: Sequence[_Margin], values: Array, shares: Array) -> Array:
    """Return the weighted Gram matrix of an intercept and the terms."""
    design = np.column_stack([np.ones(len(values)), _encode_terms(margins, values)])
    return compute_weighted_gram(design, shares)


def _build_hypercube(dimension_count: int) -> Array:
    """Permute evenly spaced probabilities so that nearby dimensions are almost uncorrelated."""
    probabilities = (np.arange(_DRAW_COUNT) + 0.5) / _DRAW_COUNT
    candidates = np.random.default_rng(0).permuted(np.tile(probabilities, (1000, 1)), axis=1)
    deviates, selected = scipy.special.ndtri(candidates), [0]
    while len(selected) < dimension_count:
        products = deviates @ deviates[selected[-_DRAW_COUNT:]].T
        selected.append(int(np.square(products).sum(axis=1).argmin()))
    return candidates[selected]
