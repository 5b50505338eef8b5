"""Distributional regression learners, for growth charts and normative models."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import ClassVar, Literal

import attrs
import numpy as np
from attrs.validators import ge, optional

import heldout
from heldout import Array, Features, OutcomeScale, Sample
from heldout_plugins.learners.additive import likelihood
from heldout_plugins.learners.additive.basis import Basis
from heldout_plugins.learners.additive.clusters import Clusters
from heldout_plugins.learners.additive.model import AdditiveModel
from heldout_plugins.learners.additive.response import Response
from heldout_plugins.learners.additive.scales import (
    MIN_TRANSFORM_GAIN,
    describe_point_mass,
    list_scales,
    parse_bounds,
    select_normal_scale,
)
from heldout_plugins.learners.additive.screening import Pilot, Selection
from heldout_plugins.learners.additive.solver import Solution, Solver

_MAX_UNSHRUNK_LEVELS = 4
_MAX_UNSCREENED_PREDICTORS = 5
# The rows that a knot needs in one spline, and in each further spline.
_ROWS_PER_KNOT, _ROWS_PER_FURTHER_KNOT = 7, 15


@attrs.frozen(eq=False)
class _Design:
    """The basis of each parameter, and its columns for the training rows."""

    bases: tuple[Basis, ...]
    blocks: tuple[Array, ...]


def _fit_best_scale(
    sample: Sample, scales: Sequence[OutcomeScale], build_design: Callable[[OutcomeScale], _Design]
) -> tuple[Response, Solution, _Design]:
    """Fit each scale that may be the best, and return the fit that is."""
    y, weights = sample.y, sample.case_weights
    if len(scales) > 1 and not np.isin(y, (scales[0].lower, scales[0].upper)).any():
        blocks = build_design(scales[0]).blocks
        best = select_normal_scale(scales, y, weights, blocks)
        # The skew of a SHASH may do better than a transform.
        scales = [scales[0], best] if len(blocks) > 2 and best != scales[0] else [best]
    clusters = Clusters(sample) if sample.units.max() + 1 < sample.counts.sum() else None
    fits = []
    for scale in scales:
        response, design = Response.from_outcome(y, weights, scale), build_design(scale)
        penalties = [basis.get_penalty_groups() for basis in design.bases]
        with np.errstate(all="ignore"):  # the line search handles overflow
            solution = Solver(response, weights, design.blocks, penalties, clusters).solve()
        if not _is_degenerate(sample, response, solution):
            fits.append((response, solution, design))
    if fits:
        return max(
            fits,
            key=lambda fit: fit[1].criterion + MIN_TRANSFORM_GAIN * (fit[0].scale == scales[0]),
        )
    name, point_mass = sample.outcome.name, _find_point_mass(sample, response)
    raise heldout.DataError(
        describe_point_mass(sample, *point_mass)
        if point_mass
        else f"The fit to {name!r} diverged. Correct its extreme values, or set `transform`."
    )


def _is_degenerate(sample: Sample, response: Response, solution: Solution) -> bool:
    """Return whether the fit diverged, as the likelihood of a point mass allows."""
    scaled = likelihood.build_distribution(solution.parameters)
    widths = scaled.at(2.0) - scaled.at(-2.0)
    may_have_collapsed = widths.min() < 0.01 or not solution.converged
    if may_have_collapsed and _find_point_mass(sample, response):
        return True
    return not widths.max() <= 100 * max(np.ptp(response.y), 1)


def _find_point_mass(sample: Sample, response: Response) -> tuple[float, float] | None:
    """Return a frequent value that is neither rounded nor a bound, and its proportion."""
    is_exact = ~response.is_interval
    values, codes = np.unique(sample.y[is_exact], return_inverse=True)
    proportions = np.bincount(codes, sample.counts[is_exact], 1) / sample.counts.sum()
    if proportions.max() < 0.1 or np.bincount(codes).max() < 5:
        return None
    return float(values[proportions.argmax()]), float(proportions.max())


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

    With more than 5 predictors, the defaults of `sd`, `knots` and `interactions` keep only the sd
    terms, curves and interactions that pass a screening test. The mean keeps every predictor.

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
        transform: The scale on which the outcome is fitted: "identity", "sqrt" or "log" of its
            distance from the lower bound, or "logit" between two `bounds`. By default, the one
            that fits best among those that the bounds allow. Predictions keep the outcome's units.
        bounds: The least and greatest possible outcomes, such as [0, 30], with None for no bound.
            Values at a bound are censored, as at a test's ceiling, and whole numbers are fitted as
            rounded values. By default an outcome with no negative value has a lower bound of 0,
            unless `transform` is "identity".
    """

    name = "gaussian"
    title = "Gaussian additive model"
    outcomes: ClassVar = ("continuous",)
    requires = ("scipy.interpolate", "scipy.sparse")
    takes_counts = takes_weights = True

    mean: Sequence[str] | None = None
    sd: Sequence[str] | None = None
    shrink: Sequence[str] | None = None
    knots: int | None = attrs.field(default=None, validator=optional(ge(2)))
    interactions: Sequence[Sequence[str]] | None = None
    transform: Literal["identity", "sqrt", "log", "logit"] | None = attrs.field(
        default=None, kw_only=True
    )
    bounds: Sequence[float | None] | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        parse_bounds(self.bounds, self.transform)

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
        scales = list_scales(sample, self.bounds, self.transform)
        # Each scale has its own terms: a log scale does not need those of an sd that grows with
        # the mean. Scales that omit the same terms share a design.
        screen, build = (
            cache(self._build_screen(sample)),
            cache(partial(self._build_design, sample)),
        )
        response, solution, design = _fit_best_scale(sample, scales, lambda s: build(screen(s)))
        covariance = solution.inverse
        if not sample.independent:
            by_parameter = zip(design.blocks, solution.scores, strict=True)
            scores = np.hstack([block * score[:, None] for block, score in by_parameter])
            covariance = sample.sandwich(covariance, scores, np.ones(len(sample)))
            covariance += solution.inverse * solution.prior_variance @ solution.inverse
        messages = [] if solution.converged else ["the fit did not converge"]
        if self.transform is None and (selected := response.scale.transform) != "identity":
            messages.append(f"the outcome is fitted with transform={selected!r}, which fits best")
        fields = design.bases, solution.coefficients, covariance, response.scaling, tuple(messages)
        return AdditiveModel(*fields, scale=response.scale)

    def _build_screen(self, sample: Sample) -> Callable[[OutcomeScale], Selection]:
        """Return a function that finds the default terms to omit on a scale."""
        x = sample.x
        if len(x.names) <= _MAX_UNSCREENED_PREDICTORS:
            return lambda _: Selection()
        mean_terms, pairs = (
            self._get_terms(x.names)[0],
            self._list_interactions(x, _count_levels(x)),
        )
        candidates = Selection(
            frozenset(mean_terms if self.knots is None else ()),
            frozenset(pairs if self.interactions is None else ()),
            frozenset(x.names if self.sd is None else ()),
        )
        pilot = Pilot.from_sample(sample, mean_terms)
        return lambda scale: candidates - pilot.select_terms(scale.apply(sample.y), candidates)

    def _build_design(self, sample: Sample, omitted: Selection) -> _Design:
        x, level_counts = sample.x, _count_levels(sample.x)
        mean_terms, *other_terms = self._get_terms(x.names)
        other_terms[0] = [name for name in other_terms[0] if name not in omitted.sd]
        curves = set(mean_terms) - omitted.curves
        pairs = [
            p for p in self._list_interactions(x, level_counts) if p not in omitted.interactions
        ]
        spline_count = max(len(curves.union(*other_terms) - level_counts.keys()), 1)
        # Copies of a row do not count: a spline that interpolates them would collapse the sd.
        max_knots = _count_distinct_rows(sample) / (
            _ROWS_PER_KNOT + _ROWS_PER_FURTHER_KNOT * (spline_count - 1)
        )
        knots = self.knots or int(np.clip(max_knots, 3, 15))
        shrink = self.shrink
        if shrink is None:
            shrink = [c.name for c in x.columns if len(c.levels or ()) > _MAX_UNSHRUNK_LEVELS]
        mean_knots = {name: knots if name in curves else 2 for name in mean_terms}
        built = [Basis.from_sample(sample, mean_knots, pairs, shrink, is_mean=True)]
        for names in other_terms:
            other_knots = dict.fromkeys(names, max(2 * knots // 3, 2))
            built.append(Basis.from_sample(sample, other_knots, pairs, x.names, is_mean=False))
        bases, blocks = zip(*built, strict=True)
        return _Design(bases, blocks)

    def _list_interactions(
        self, x: Features, level_counts: Mapping[str, int]
    ) -> list[tuple[str, str]]:
        """Return each interaction as (numeric predictor, factor)."""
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
