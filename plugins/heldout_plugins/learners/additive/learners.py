"""Distributional regression learners, for growth charts and normative models."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np
from attrs.validators import ge, optional

import heldout
from heldout import Array, Features, Sample, Scaling
from heldout.stats import compute_normal_nodes, compute_row_products
from heldout_plugins.learners.additive import likelihood
from heldout_plugins.learners.additive.basis import Basis
from heldout_plugins.learners.additive.solver import Solution, Solver, get_block_slices

_MAX_UNSHRUNK_LEVELS = 4
_ROWS_PER_KNOT = 15
_DRAW_COUNT = 32

type _Component = heldout.Normal | heldout.Shash


@heldout.savable("additive_model")
@attrs.frozen(eq=False)
class _AdditiveModel(heldout.Model):
    bases: tuple[Basis, ...]
    coefficients: Array
    covariance: Array
    outcome: Scaling
    messages: tuple[str, ...]
    total_uncertainty: bool = False

    def predict(self, x: Features) -> heldout.Distribution:
        blocks = [basis.build_columns(x) for basis in self.bases]
        slices = get_block_slices(blocks)
        centre = np.array([b @ self.coefficients[s] for b, s in zip(blocks, slices, strict=True)])
        if not self.total_uncertainty:
            return self._unscale(likelihood.build_distribution(centre))
        covariance = np.empty((len(x), len(blocks), len(blocks)))
        for a, b in itertools.combinations_with_replacement(range(len(blocks)), 2):
            cross_covariance = self.covariance[slices[a], slices[b]]
            products = compute_row_products(blocks[a], cross_covariance, blocks[b])
            covariance[:, a, b] = covariance[:, b, a] = products
        integrate = _integrate_normal if len(blocks) == 2 else _integrate_by_draws
        components, weights = integrate(centre, covariance)
        weights = np.broadcast_to(weights, components.mu.shape)
        return heldout.Mixture(self._unscale(components), weights)

    def with_uncertainty(self) -> heldout.Model:
        return attrs.evolve(self, total_uncertainty=True)

    def notes(self) -> Sequence[str]:
        return self.messages

    def _unscale(self, scaled: _Component) -> heldout.Distribution:
        mu, sigma = self.outcome.invert(scaled.mu), scaled.sigma * self.outcome.sd
        return attrs.evolve(scaled, mu=mu, sigma=sigma)


def _integrate_normal(centre: Array, covariance: Array) -> tuple[_Component, Array]:
    """Integrate over the mean analytically, given the sd, and over the sd by quadrature."""
    nodes, weights = compute_normal_nodes(9)
    log_sd_error = np.sqrt(covariance[:, 1, 1])
    slope = covariance[:, 0, 1] / log_sd_error
    offsets = np.array([slope, log_sd_error])[..., None] * nodes
    conditional = likelihood.build_distribution(centre[..., None] + offsets)
    variance = np.maximum(covariance[:, 0, 0] - slope**2, 0)[:, None]
    return heldout.Normal(conditional.mu, np.sqrt(conditional.sigma**2 + variance)), weights


def _integrate_by_draws(centre: Array, covariance: Array) -> tuple[_Component, Array]:
    """Integrate over fixed antithetic draws whose sample covariance equals `covariance`."""
    half = np.linalg.qr(np.random.default_rng(0).normal(size=(_DRAW_COUNT // 2, len(centre))))[0].T
    draws = np.hstack([half, -half]) * np.sqrt(_DRAW_COUNT / 2)
    cholesky = np.linalg.cholesky(covariance + 1e-12 * np.eye(len(centre)))
    parameters = cholesky.transpose(1, 0, 2) @ draws
    parameters += centre[..., None]
    return likelihood.build_distribution(parameters), np.full(_DRAW_COUNT, 1 / _DRAW_COUNT)


def _reject_degenerate_fit(name: str, sample: Sample, solution: Solution, sd: float) -> None:
    """Raise `DataError` if the fit diverged, as the likelihood of a point mass allows."""
    scaled = likelihood.build_distribution(solution.parameters)
    widths = scaled.at(2.0) - scaled.at(-2.0)
    values, codes = np.unique(sample.y, return_inverse=True)
    proportions = np.bincount(codes, sample.counts) / sample.counts.sum()
    has_point_mass = proportions.max() >= 0.1 and np.bincount(codes).max() >= 5
    has_collapsed = has_point_mass and (widths.min() < 0.01 or not solution.converged)
    if has_collapsed or not widths.max() <= 100 * max(np.ptp(values) / sd, 1):
        cause = (
            f": {proportions.max():.0%} of its values are {values[proportions.argmax()]:g}, which "
            "no continuous distribution describes. Model that value as a binary outcome, and the "
            "other rows separately"
            if has_point_mass
            else ". Transform the outcome, or correct its extreme values"
        )
        raise heldout.DataError(f"Learner {name!r} diverged on {sample.outcome.name!r}{cause}.")


def _count_distinct_rows(sample: Sample) -> int:
    """Compare rows by a wrapping integer hash of their values' bits."""
    hashes = np.zeros(len(sample), np.uint64)
    for values in (sample.y, *sample.x.values.T):
        bits = values.astype(np.float64).view(np.uint64)
        hashes = (hashes ^ bits ^ (bits >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return len(np.unique(hashes))


def _count_levels(x: Features) -> dict[str, int]:
    """Return the level count of each factor. A number with two values, such as 0/1, is one."""
    return {
        column.name: len(column.levels) if column.levels else 2
        for column, values in zip(x.columns, x.values.T, strict=True)
        if column.levels or len(np.unique(values[~np.isnan(values)])) <= 2
    }


@attrs.frozen
class Gaussian(heldout.Learner):
    """A normal outcome whose mean and log sd are additive in penalised splines and factors.

    Attributes:
        mean: The predictors of the mean. By default, all.
        sd: The predictors of the sd. By default, all.
        shrink: The factors whose levels' means are shrunk, as random effects. By default,
            those with five levels or more. In the other parameters, every factor is.
        knots: The maximum number of knots in a spline of the mean; the other parameters use two
            thirds as many. By default 3 to 15, depending on the number of rows.
        interactions: Pairs such as [["age", "sex"]]: each level of the factor gets a shrunk
            deviation from the number's spline. By default, every number with every factor of up
            to four levels. [] gives an additive model.
    """

    name = "gaussian"
    title = "Gaussian additive model"
    outcomes: ClassVar = ("continuous",)
    requires = ("scipy.interpolate",)
    takes_counts = takes_weights = True

    mean: Sequence[str] | None = None
    sd: Sequence[str] | None = None
    shrink: Sequence[str] | None = None
    knots: int | None = attrs.field(default=None, validator=optional(ge(2)))
    interactions: Sequence[Sequence[str]] | None = None

    def uses(self, sample: Sample) -> Sequence[str]:
        terms = self._get_terms(sample.x.names)
        named = itertools.chain(*terms, self.shrink or (), *self.interactions or ())
        if unknown := set(named) - set(sample.x.names):
            raise heldout.SettingsError(
                f"Learner {self.name!r}: the term {min(unknown)!r} is not among the predictors."
            )
        level_counts = _count_levels(sample.x)
        for pair in self.interactions or ():
            is_mixed = len(pair) == 2 and sum(name in level_counts for name in pair) == 1
            if not is_mixed or not any(set(pair) <= set(names) for names in terms):
                raise heldout.SettingsError(
                    f"Learner {self.name!r}: an interaction must pair a number with a factor, "
                    f"both in the terms of one parameter; got {list(pair)}."
                )
        return [name for name in sample.x.names if any(name in names for names in terms)]

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        x, weights = sample.x, sample.case_weights
        spline_count = max(sum(column.levels is None for column in x.columns), 1)
        # Copies of a row do not count: a spline that interpolates them would collapse the sd.
        max_knots = _count_distinct_rows(sample) / (_ROWS_PER_KNOT * spline_count)
        knots = self.knots or int(np.clip(max_knots, 3, 15))
        shrink = self.shrink
        if shrink is None:
            shrink = [c.name for c in x.columns if len(c.levels or ()) > _MAX_UNSHRUNK_LEVELS]
        mean_terms, *other_terms = self._get_terms(x.names)
        pairs, other_knots = self._list_interactions(x), max(2 * knots // 3, 2)
        bases, blocks = zip(
            Basis.from_sample(sample, mean_terms, pairs, knots, shrink, is_mean=True),
            *(
                Basis.from_sample(sample, names, pairs, other_knots, x.names, is_mean=False)
                for names in other_terms
            ),
            strict=True,
        )
        outcome = Scaling.learn(sample.y, weights)
        penalties = [basis.get_penalty_groups() for basis in bases]
        with np.errstate(over="ignore", invalid="ignore"):  # the line search handles overflow
            solution = Solver(outcome.apply(sample.y), weights, blocks, penalties).solve()
        _reject_degenerate_fit(self.name, sample, solution, float(outcome.sd))
        covariance = solution.inverse
        if not sample.independent:
            by_parameter = zip(blocks, solution.scores, strict=True)
            scores = np.hstack([block * score[:, None] for block, score in by_parameter])
            covariance = sample.sandwich(covariance, scores, np.ones(len(sample)))
            covariance += solution.inverse * solution.precision @ solution.inverse
        messages = () if solution.converged else ("the fit did not converge",)
        return _AdditiveModel(bases, solution.coefficients, covariance, outcome, messages)

    def _list_interactions(self, x: Features) -> list[tuple[str, str]]:
        """Return each interaction as (numeric predictor, factor)."""
        level_counts = _count_levels(x)
        if self.interactions is not None:
            pairs = ((b, a) if a in level_counts else (a, b) for a, b in self.interactions)
            return list(dict.fromkeys(pairs))
        factors = [name for name, count in level_counts.items() if count <= _MAX_UNSHRUNK_LEVELS]
        numbers = [name for name in x.names if name not in level_counts]
        return list(itertools.product(numbers, factors))

    def _get_terms(self, predictors: Sequence[str]) -> list[Sequence[str]]:
        return [predictors if names is None else names for names in (self.mean, self.sd)]


@attrs.frozen
class SinhArcsinh(Gaussian):
    """As `gaussian`, with skew and tail weight too: the sinh-arcsinh (SHASH) distribution.

    Attributes:
        skew: The predictors of the skew. By default none, so the skew is constant.
        tail: The predictors of the tail weight. By default none.
    """

    name = "shash"
    title = "SHASH additive model"

    skew: Sequence[str] = ()
    tail: Sequence[str] = ()

    def _get_terms(self, predictors: Sequence[str]) -> list[Sequence[str]]:
        return [*super()._get_terms(predictors), self.skew, self.tail]
