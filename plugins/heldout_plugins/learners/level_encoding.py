"""Factors of many levels as numbers, for learners that would otherwise memorize their levels.

A level becomes the mean residual of its rows, shrunk by empirical Bayes. The training rows are
encoded from other rows' outcomes only, so a learner cannot find a row's own outcome in its code.
"""

import abc
from collections.abc import Sequence

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Column, Features, Index, Predictive, Sample
from heldout_plugins.learners.adaptive.likelihoods import create_likelihood
from heldout_plugins.learners.trees.ensemble import MIN_SHAREABLE_LEAF

MAX_PLAIN_LEVELS = 20
_FOLD_COUNT = 10
_SIGNIFICANCE = 0.01


class FlexibleLearner(heldout.Learner):
    """A learner that receives each factor of over `MAX_PLAIN_LEVELS` levels as numbers."""

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        widths = (len(column.levels or ()) for column in sample.x.columns)
        if not (indices := [j for j, width in enumerate(widths) if width > MAX_PLAIN_LEVELS]):
            return self.fit_encoded(sample, seed)
        tables, encoded = _encode_training_rows(sample, indices, seed)
        x = _replace_factors(sample.x, encoded)
        return _EncodedModel(self.fit_encoded(attrs.evolve(sample, x=x), seed), tables)

    @abc.abstractmethod
    def fit_encoded(self, sample: Sample, seed: int) -> heldout.Model:
        """As `fit`, on a sample whose factors have few levels."""


@heldout.savable("level_encoded_model")
@attrs.frozen(eq=False)
class _EncodedModel(heldout.Model):
    """`tables` maps a factor's index to its codes, shape (levels + 1, codes). NaN is the last."""

    model: heldout.Model
    tables: dict[int, Array]

    def predict(self, x: Features) -> Predictive | Array:
        encoded = {j: table[_get_level_indices(x, j)] for j, table in self.tables.items()}
        return self.model.predict(_replace_factors(x, encoded))

    def notes(self) -> Sequence[str]:
        return self.model.notes()

    def history(self) -> Sequence[float]:
        return self.model.history()

    def predict_held_out(self) -> Array | None:
        return self.model.predict_held_out()


def _encode_training_rows(
    sample: Sample, indices: Sequence[int], seed: int
) -> tuple[dict[int, Array], dict[int, Array]]:
    """Return each factor's table for new rows, and its cross-fitted codes of the sample's rows."""
    likelihood, weights = create_likelihood(sample), sample.case_weights
    null_scores = np.tile(likelihood.null_scores, (1, 1, len(sample)))
    gradient = likelihood.differentiate(null_scores, weights[None, None])[0]
    residuals = -(gradient[0] / weights).T
    # The stream differs from that of a learner's own inner folds, which these must not match.
    folds = heldout.draw_inner_folds(sample, _FOLD_COUNT, np.random.default_rng([seed, 1]))
    tables, encoded = {}, {}
    for j in indices:
        levels = _get_level_indices(sample.x, j)
        level_count = len(sample.x.columns[j].levels or ()) + 1
        ratios = np.array(
            [_estimate_variance_ratio(levels, column, weights) for column in residuals.T]
        )
        is_informative = ratios > 0
        is_informative[0] |= len(indices) == len(sample.x.columns)  # a learner needs a column
        # The mean of fewer rows would reveal a person's outcome in a saved fit.
        is_common = np.bincount(levels)[levels, None] >= MIN_SHAREABLE_LEAF
        values, ratios = is_common * residuals[:, is_informative], ratios[is_informative]
        tables[j] = _shrink_means(levels, values, weights, ratios, level_count)
        encoded[j] = np.empty_like(values)
        for fold in folds:
            rows = fold.train
            table = _shrink_means(levels[rows], values[rows], weights[rows], ratios, level_count)
            encoded[j][fold.test] = table[levels[fold.test]]
    return tables, encoded


def _estimate_variance_ratio(levels: Index, residuals: Array, weights: Array) -> float:
    """Return the variance between levels over that within, or 0 if chance can explain it."""
    levels = np.unique(levels, return_inverse=True)[1]
    totals = np.bincount(levels, weights)
    sizes = totals**2 / np.bincount(levels, weights**2)  # Kish's effective sample sizes
    means = np.bincount(levels, weights * residuals) / totals
    between_df, variance = len(totals) - 1, float(np.average(residuals**2, weights=weights))
    within_df = (size := float(sizes.sum())) - len(totals)
    if between_df < 1 or within_df < 1 or variance <= 0:
        return 0.0
    between = float(sizes @ means**2) / between_df
    if scipy.special.chdtrc(between_df, between_df * between / variance) > _SIGNIFICANCE:
        return 0.0
    within = max((variance * size - between * between_df) / within_df, 1e-6 * variance)
    return float((between / within - 1) / sizes.mean())


def _shrink_means(
    levels: Index, residuals: Array, weights: Array, ratios: Array, level_count: int
) -> Array:
    sums = np.zeros((level_count, len(ratios)))
    np.add.at(sums, levels, weights[:, None] * residuals)
    totals = np.bincount(levels, weights, level_count)[:, None]
    return np.asarray(ratios * sums / (1 + ratios * totals))


def _get_level_indices(x: Features, j: int) -> Index:
    return np.nan_to_num(x.values[:, j], nan=len(x.columns[j].levels or ())).astype(np.intp)


def _replace_factors(x: Features, encoded: dict[int, Array]) -> Features:
    kept = [j for j in range(len(x.columns)) if j not in encoded]
    columns = [x.columns[j] for j in kept]
    for j, codes in encoded.items():
        columns += [Column(f"{x.columns[j].name}[{k}]") for k in range(codes.shape[1])]
    return Features(tuple(columns), np.hstack([x.values[:, kept], *encoded.values()]))
