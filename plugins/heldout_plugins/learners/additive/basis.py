"""Design columns and penalties of the additive terms of one distribution parameter."""

from collections.abc import Mapping, Sequence
from typing import Self

import attrs
import numpy as np

from heldout import Array, Features, Sample, savable
from heldout.stats import build_curvature_penalty, build_natural_spline

# The prior sd of a linear deviation, relative to that of the smoothest curved one.
_LINEAR_DEVIATION_RATIO = 2.0


@savable("term")
@attrs.frozen(eq=False)
class Term:
    """One predictor's centred columns, rotated so that the penalty matrix is the identity.

    The first `free_count` columns (a linear trend or a fixed-effect factor) are unpenalised.
    """

    index: int
    knots: Array | None  # None for a factor
    centre: Array
    rotation: Array
    free_count: int

    def build_columns(self, x: Features, extrapolate: bool) -> Array:
        values = x.values[:, self.index]
        if self.knots is None:
            return np.asarray(self.rotation[values.astype(np.intp)] - self.centre)
        if not extrapolate:
            values = values.clip(self.knots[0], self.knots[-1])
        return build_natural_spline(values, self.knots) @ self.rotation - self.centre


@savable("interaction")
@attrs.frozen(eq=False)
class Interaction:
    """Each level's penalised deviation from a spline, in that spline's smoothest columns.

    `spline` and `factor` are indices into the basis's terms. `scale` has one entry a column.
    """

    spline: int
    factor: int
    scale: Array

    def build_columns(self, blocks: Sequence[Array]) -> Array:
        smooth = blocks[self.spline][:, : len(self.scale)] * self.scale
        return np.hstack([smooth * contrast[:, None] for contrast in blocks[self.factor].T])


@savable("basis")
@attrs.frozen(eq=False)
class Basis:
    """An intercept, additive terms and interactions. Only the mean extrapolates linearly."""

    terms: tuple[Term, ...]
    interactions: tuple[Interaction, ...]
    is_mean: bool

    @classmethod
    def from_sample(
        cls,
        sample: Sample,
        max_knots: Mapping[str, int],
        pairs: Sequence[tuple[str, str]],
        shrink: Sequence[str],
        is_mean: bool,
    ) -> tuple[Self, Array]:
        """Return the basis and its columns for `sample`.

        `max_knots` has a key for each predictor, and `pairs` holds (numeric, factor) names.
        """
        terms: dict[str, Term] = {}
        blocks = []
        for name, knot_count in max_knots.items():
            if built := build_term(sample, name, knot_count, shrunk=name in shrink):
                terms[name] = built[0]
                blocks.append(built[1])
        order = list(terms)
        indices = [(order.index(a), order.index(b)) for a, b in pairs if a in terms and b in terms]
        interactions = _build_interactions(indices, blocks, sample.case_weights, is_mean)
        basis = cls(tuple(terms.values()), interactions, is_mean)
        return basis, basis._stack_blocks(blocks, len(sample))

    def build_columns(self, x: Features) -> Array:
        blocks = [term.build_columns(x, self.is_mean) for term in self.terms]
        return self._stack_blocks(blocks, len(x))

    def get_penalty_groups(self) -> list[int]:
        """Return each column's smoothing parameter index, or -1 for an unpenalised column."""
        groups = [-1]
        for group, term in enumerate(self.terms):
            groups += [-1] * term.free_count + [group] * (term.rotation.shape[1] - term.free_count)
        for group, interaction in enumerate(self.interactions, len(self.terms)):
            contrast_count = self.terms[interaction.factor].rotation.shape[1]
            groups += [group] * (contrast_count * len(interaction.scale))
        return groups

    def _stack_blocks(self, blocks: Sequence[Array], row_count: int) -> Array:
        deviations = [interaction.build_columns(blocks) for interaction in self.interactions]
        return np.column_stack([np.ones(row_count), *blocks, *deviations])


def build_term(
    sample: Sample, name: str, max_knots: int, shrunk: bool
) -> tuple[Term, Array] | None:
    """Return a predictor's term and its columns for `sample`, or None if it is constant."""
    index = sample.x.names.index(name)
    values = sample.x.values[:, index]
    if np.ptp(values) == 0:
        return None
    if levels := sample.x.columns[index].levels:
        term = _build_factor_term(index, len(levels), shrunk)
    else:
        term = _build_spline_term(index, values.repeat(sample.counts), max_knots)
    columns = term.build_columns(sample.x, extrapolate=False)
    centre = sample.case_weights @ columns / sample.case_weights.sum()
    return attrs.evolve(term, centre=centre), columns - centre


def _build_interactions(
    pairs: Sequence[tuple[int, int]], blocks: Sequence[Array], weights: Array, is_mean: bool
) -> tuple[Interaction, ...]:
    """Many interactions share a column budget, down to a linear deviation each."""
    max_width, budget = (8, 48) if is_mean else (3, 12)
    contrast_count = sum(blocks[factor].shape[1] for _, factor in pairs)
    width = min(max(budget // max(contrast_count, 1), 1), max_width)
    interactions = []
    for spline, factor in pairs:
        sd = np.sqrt(weights @ blocks[spline][:, :width] ** 2 / weights.sum())
        # One penalty covers the deviation, so the linear column needs a scale among the others.
        scale = np.full(len(sd), 1 / (_LINEAR_DEVIATION_RATIO * sd[:2][-1]))
        scale[0] = 1 / sd[0]
        interactions.append(Interaction(spline, factor, scale))
    return tuple(interactions)


def _build_factor_term(index: int, level_count: int, shrunk: bool) -> Term:
    # Orthonormal contrasts make the penalty invariant to the order of the levels.
    contrasts = np.linalg.eigh(np.eye(level_count) - 1 / level_count)[1][:, 1:]
    return Term(index, None, np.zeros(1), contrasts, 0 if shrunk else level_count - 1)


def _build_spline_term(index: int, values: Array, max_knots: int) -> Term:
    """Build a natural spline term with at most `max_knots` knots, at quantiles of `values`."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, max_knots), method="nearest"))
    if len(distinct := np.unique(values)) <= max_knots:
        knots = distinct
    # Nearly coincident knots would make the spline basis ill-conditioned.
    knots = knots[np.diff(knots, append=np.inf) > 1e-6 * np.ptp(knots)]
    eigenvalues, eigenvectors = np.linalg.eigh(build_curvature_penalty(knots))
    line = (knots - values.mean()) / values.std()
    rotation = np.column_stack([line, eigenvectors[:, 2:] / np.sqrt(eigenvalues[2:])])
    return Term(index, knots, np.zeros(1), rotation, 1)
