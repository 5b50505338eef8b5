"""Which curves, interactions and sd terms of a wide table have enough evidence to be fitted.

A penalty removes only part of a null term. Hundreds of them would overfit, and would make each
step of the solver slow. So they are tested against a pilot fit, by least squares.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import attrs
import numpy as np
import scipy
lazy from scipy.stats import false_discovery_control

from heldout import Array, OutcomeScale, Sample
from heldout.stats import compute_row_products, compute_weighted_gram
from heldout_plugins.learners.additive.basis import build_term
from heldout_plugins.learners.additive.scales import select_normal_scale

# It is liberal, since the solver penalises a selected term but cannot restore an omitted one.
_FALSE_DISCOVERY_RATE = 0.3
_PILOT_KNOT_COUNT = 5
_MAX_ROUNDS = 8
# A round adds the terms whose log p-value is at least this fraction of the strongest one's.
_LOG_P_RATIO = 0.4


@attrs.frozen
class Selection:
    """The optional terms of a model.

    Attributes:
        curves: The numeric predictors whose effect on the mean may be nonlinear.
        interactions: The (numeric predictor, factor) pairs.
        sd: The predictors of the sd.
    """

    curves: frozenset[str] = frozenset()
    interactions: frozenset[tuple[str, str]] = frozenset()
    sd: frozenset[str] = frozenset()

    def __or__(self, other: Selection) -> Selection:
        return Selection(
            self.curves | other.curves, self.interactions | other.interactions, self.sd | other.sd
        )


def screen_terms(
    sample: Sample, scales: Sequence[OutcomeScale], mean: Sequence[str], candidates: Selection
) -> Selection:
    """Select the `candidates` that are significant on the first of `scales`, or on the best one.

    Args:
        mean: The predictors of the mean. The pilot always has their lines and factors.
    """
    terms = {
        name: term
        for name in dict.fromkeys([*mean, *sorted(candidates.sd)])
        if (term := build_term(sample, name, _PILOT_KNOT_COUNT, shrunk=False))
    }
    blocks = {name: columns for name, (_, columns) in terms.items()}
    linear = {name: blocks[name][:, : terms[name][0].free_count] for name in mean if name in terms}
    pilot = _Pilot(sample.case_weights, linear, blocks)
    best, design = scales[0], pilot.stack_columns(linear.values())
    if len(scales) > 1:
        best = select_normal_scale(scales, sample.y, pilot.weights, [design, design[:, :1]])
    return pilot.select_terms(scales[0].apply(sample.y), candidates) | (
        Selection() if best == scales[0] else pilot.select_terms(best.apply(sample.y), candidates)
    )


@attrs.frozen(eq=False)
class _Pilot:
    """`linear` has the columns that are always in the mean, and `blocks` all of each predictor."""

    weights: Array
    linear: Mapping[str, Array]
    blocks: Mapping[str, Array]

    def stack_columns(self, blocks: Iterable[Array]) -> Array:
        return np.column_stack([np.ones(len(self.weights)), *blocks])

    def select_terms(self, y: Array, candidates: Selection) -> Selection:
        """Each round allows for the terms selected so far, which reveals weaker ones."""
        curves = sorted(
            name
            for name in candidates.curves & self.linear.keys()
            if self.blocks[name].shape[1] > self.linear[name].shape[1]
        )
        pairs = sorted(pair for pair in candidates.interactions if self.linear.keys() >= {*pair})
        sd_names = sorted(candidates.sd & self.blocks.keys())
        selected = Selection()
        for _ in range(_MAX_ROUNDS):
            columns = [
                *(self.blocks[n] if n in selected.curves else v for n, v in self.linear.items()),
                *map(self._build_interaction, sorted(selected.interactions)),
            ]
            mean = _LeastSquares.fit(self.stack_columns(columns), y, self.weights)
            # Absolute residuals are less sensitive to outliers than squared ones.
            spread = np.abs(mean.residuals) / np.sqrt(np.maximum(1 - mean.compute_leverage(), 0.1))
            sd_design = self.stack_columns(self.blocks[name] for name in sorted(selected.sd))
            sd = _LeastSquares.fit(sd_design, spread, self.weights)
            additions = Selection(
                _select_significant(
                    {n: mean.compute_p_value(self.blocks[n][:, 1:]) for n in curves},
                    selected.curves,
                ),
                _select_significant(
                    {pair: mean.compute_p_value(self._build_interaction(pair)) for pair in pairs},
                    selected.interactions,
                ),
                _select_significant(
                    {n: sd.compute_p_value(self.blocks[n]) for n in sd_names}, selected.sd
                ),
            )
            if additions == selected:
                break
            selected = additions
        return selected

    def _build_interaction(self, pair: tuple[str, str]) -> Array:
        return self.linear[pair[0]] * self.linear[pair[1]]


@attrs.frozen(eq=False)
class _LeastSquares:
    """A weighted regression. A unit ridge allows for collinearity, and for more terms than rows."""

    design: Array
    weights: Array
    inverse: Array
    residuals: Array
    variance: float

    @classmethod
    def fit(cls, design: Array, y: Array, weights: Array) -> _LeastSquares:
        gram, y = compute_weighted_gram(design, weights), y - np.average(y, weights=weights)
        inverse = np.linalg.inv(gram + np.eye(len(gram)))
        residuals = y - design @ (inverse @ ((weights * y) @ design))
        df = max(weights.sum() - np.vdot(inverse, gram), 1)
        variance = float(weights @ residuals**2 / df) + 1e-300
        return cls(design, weights, inverse, residuals, variance)

    def compute_leverage(self) -> Array:
        return self.weights * compute_row_products(self.design, self.inverse, self.design)

    def compute_p_value(self, columns: Array) -> float:
        """Return the p-value for adding `columns`: all of them, or the first, with Bonferroni."""
        weighted = columns.T * self.weights
        cross, gram = weighted @ self.design, weighted @ columns
        information = gram - cross @ self.inverse @ cross.T
        information += np.diag(1e-9 * gram.diagonal() + 1e-12)
        scores = np.linalg.solve(np.linalg.cholesky(information), weighted @ self.residuals)
        counts = np.unique([1, len(scores)])
        statistics = np.cumsum(scores**2)[counts - 1] / self.variance
        return min(float(scipy.special.chdtrc(counts, statistics).min()) * len(counts), 1.0)


def _select_significant[T](p_values: Mapping[T, float], selected: frozenset[T]) -> frozenset[T]:
    """Add the strongest discoveries of the Benjamini-Hochberg procedure to `selected`.

    A much weaker one waits for a later round, since it may only be correlated with a strong one.
    """
    values = np.array([0.0 if key in selected else p for key, p in p_values.items()])
    least = min((p for key, p in p_values.items() if key not in selected), default=0.0)
    is_significant = false_discovery_control(values) <= _FALSE_DISCOVERY_RATE
    return frozenset(itertools.compress(p_values, is_significant & (values <= least**_LOG_P_RATIO)))
