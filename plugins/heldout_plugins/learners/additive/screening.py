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

from heldout import Array, Sample
from heldout.stats import compute_row_products, compute_weighted_gram
from heldout_plugins.learners.additive.basis import build_term

# False discovery rates. The solver penalises a selected term but cannot restore an omitted one.
# A false sd term does more harm: it gives rows with small residuals more weight in the mean.
_MEAN_RATE, _SD_RATE = 0.1, 0.05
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

    def __sub__(self, other: Selection) -> Selection:
        return Selection(
            self.curves - other.curves, self.interactions - other.interactions, self.sd - other.sd
        )


@attrs.frozen(eq=False)
class Pilot:
    """`linear` has the columns that are always in the mean, and `blocks` all of each predictor."""

    weights: Array
    linear: Mapping[str, Array]
    blocks: Mapping[str, Array]

    @classmethod
    def from_sample(cls, sample: Sample, mean: Sequence[str]) -> Pilot:
        """`mean` names the predictors of the mean."""
        linear, blocks = {}, {}
        for name in sample.x.names:
            if built := build_term(sample, name, _PILOT_KNOT_COUNT, shrunk=False):
                term, blocks[name] = built
                if name in mean:
                    linear[name] = blocks[name][:, : term.free_count]
        return cls(sample.case_weights, linear, blocks)

    def _stack_columns(self, blocks: Iterable[Array]) -> Array:
        return np.column_stack([np.ones(len(self.weights)), *blocks])

    def select_terms(self, y: Array, candidates: Selection) -> Selection:
        """Each round allows for the terms selected so far, which reveals weaker ones."""
        curves = {
            name: self.blocks[name][:, 1:]
            for name in sorted(candidates.curves & self.linear.keys())
            if self.blocks[name].shape[1] > self.linear[name].shape[1]
        }
        pairs = {
            (number, factor): self.linear[number] * self.linear[factor]
            for number, factor in sorted(candidates.interactions)
            if number in self.linear and factor in self.linear
        }
        sd_terms = {name: self.blocks[name] for name in sorted(candidates.sd & self.blocks.keys())}
        selected = Selection()
        for _ in range(_MAX_ROUNDS):
            columns = [
                *(self.blocks[n] if n in selected.curves else v for n, v in self.linear.items()),
                *(pairs[pair] for pair in sorted(selected.interactions)),
            ]
            mean = _LeastSquares.fit(self._stack_columns(columns), y, self.weights)
            # Absolute residuals are less sensitive to outliers than squared ones.
            spread = np.abs(mean.residuals) / np.sqrt(np.maximum(1 - mean.compute_leverage(), 0.1))
            sd_design = self._stack_columns(self.blocks[name] for name in sorted(selected.sd))
            sd = _LeastSquares.fit(sd_design, spread, self.weights)
            additions = Selection(
                _select_significant(mean.compute_p_values(curves), selected.curves, _MEAN_RATE),
                _select_significant(
                    mean.compute_p_values(pairs), selected.interactions, _MEAN_RATE
                ),
                _select_significant(sd.compute_p_values(sd_terms), selected.sd, _SD_RATE),
            )
            if additions == selected:
                break
            selected = additions
        return selected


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
        """Return that of one copy of each row, so that counts act as repeated rows."""
        return compute_row_products(self.design, self.inverse, self.design)

    def compute_p_values[T](self, terms: Mapping[T, Array]) -> dict[T, float]:
        """Return the p-value for adding each term: all its columns, or the first, with Bonferroni.

        Terms with the same number of columns are tested in one batch.
        """
        p_values: dict[T, float] = {}
        for width in sorted({columns.shape[1] for columns in terms.values()}):
            batch = {key: block.T for key, block in terms.items() if block.shape[1] == width}
            columns = np.array(list(batch.values()))
            weighted = columns * self.weights
            cross = weighted.reshape(-1, len(self.weights)) @ self.design
            shape = len(batch), width, -1
            gram = weighted @ columns.mT
            information = gram - (cross @ self.inverse).reshape(shape) @ cross.reshape(shape).mT
            information += np.eye(width) * (1e-9 * gram + 1e-12)
            cholesky = np.linalg.cholesky(information)
            scores = np.linalg.solve(cholesky, weighted @ self.residuals[:, None])[..., 0]
            counts = np.unique([1, width])
            statistics = np.cumsum(scores**2, axis=1)[:, counts - 1] / self.variance
            values = scipy.special.chdtrc(counts, statistics).min(axis=1) * len(counts)
            p_values.update(zip(batch, values.clip(max=1).tolist(), strict=True))
        return p_values


def _select_significant[T](
    p_values: Mapping[T, float], selected: frozenset[T], false_discovery_rate: float
) -> frozenset[T]:
    """Add the strongest discoveries of the Benjamini-Hochberg procedure to `selected`.

    A much weaker one waits for a later round, since it may only be correlated with a strong one.
    """
    values = np.array([0.0 if key in selected else p for key, p in p_values.items()])
    least = min((p for key, p in p_values.items() if key not in selected), default=0.0)
    is_significant = false_discovery_control(values) <= false_discovery_rate
    return frozenset(itertools.compress(p_values, is_significant & (values <= least**_LOG_P_RATIO)))
