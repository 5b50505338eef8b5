"""The scales on which an additive model may fit its outcome."""

from collections.abc import Sequence
from typing import Literal

import attrs
import numpy as np

import heldout
from heldout import Array, OutcomeScale, Sample, Scaling
from heldout.stats import compute_weighted_gram

type Transform = Literal["identity", "sqrt", "log", "logit"]
type Bounds = Sequence[float | None]

# The gain in log likelihood for which a transform is preferred to the outcome's own scale.
MIN_TRANSFORM_GAIN = 2.0
_MAX_BOUND_PROPORTION = 0.9
_MAX_EXTRAPOLATION = 16.0  # a transform is exact to about this multiple of the greatest outcome
_PILOT_PRECISIONS = 1.0, 30.0  # of the mean's and of the log sd's coefficients
_PILOT_STEP_COUNT = 3
# Beside a point mass, the proportions of the other rows over which a log or logit is linear.
_LINEAR_PROPORTIONS = 0.1, 0.4


def parse_bounds(bounds: Bounds | None, transform: Transform | None) -> tuple[float, float]:
    """Return the lower and upper bounds that the options imply, infinite where there is none."""
    if bounds is None:
        bounds = 0 if transform in ("sqrt", "log") else None, None
    if len(bounds) != 2:
        raise heldout.SettingsError(
            f"`bounds` must be [lower, upper], with None for no bound; got {list(bounds)}."
        )
    lower = -np.inf if bounds[0] is None else float(bounds[0])
    upper = np.inf if bounds[1] is None else float(bounds[1])
    if not lower < upper:
        raise heldout.SettingsError(f"`bounds` must be in increasing order; got {list(bounds)}.")
    if transform == "logit" and np.isinf([lower, upper]).any():
        raise heldout.SettingsError("transform='logit' needs two finite `bounds`, such as [0, 1].")
    if transform in ("sqrt", "log") and np.isinf(lower):
        raise heldout.SettingsError(
            f"transform={transform!r} needs a finite lower bound; got bounds={list(bounds)}."
        )
    return lower, upper


def list_scales(
    sample: Sample, bounds: Bounds | None, transform: Transform | None
) -> list[OutcomeScale]:
    """List the scales that the options allow. If there are several, the identity is first."""
    y = sample.y
    lower, upper = parse_bounds(bounds, transform)
    if bounds is None and transform is None and y.min() >= 0:
        lower = 0.0
    if np.isinf([lower, upper]).all():
        return [OutcomeScale("identity", lower, upper)]
    _check_support(sample, lower, upper)
    is_whole = not (y % 1).any() and all(np.isinf(b) or b % 1 == 0 for b in (lower, upper))
    is_rounded = is_whole and (bounds is not None or bool(y.min() == lower))
    width = 1.0 if is_whole else float(Scaling.learn(y, sample.case_weights).sd) / 10
    identity = OutcomeScale("identity", lower, upper, is_rounded=is_rounded, mass_width=width)
    names: Sequence[Transform] = ("identity",)
    if transform is not None:
        names = (transform,)
    elif np.isfinite(lower):
        names = ("identity", "logit") if np.isfinite(upper) else ("identity", "sqrt", "log")
    # A logarithm puts its bound so far from the other rows that it would get almost no probability.
    scales = (
        _build_scale(identity, name, y, proportion)
        for name in names
        for proportion in (_LINEAR_PROPORTIONS if name in ("log", "logit") else (0.0,))
    )
    return list(dict.fromkeys(scales))


def select_normal_scale(
    scales: Sequence[OutcomeScale], y: Array, weights: Array, blocks: Sequence[Array]
) -> OutcomeScale:
    """Select the scale on which a normal model fits best, from pilot fits at fixed smoothness.

    All scales share two matrix inverses, so this costs about one step of the full fit.
    """
    latent = np.column_stack([scale.apply(y) for scale in scales])
    scaling = Scaling.learn(latent, weights)
    latent, (mean, sd) = scaling.apply(latent), blocks[:2]
    mean_ridge, sd_ridge = (
        precision * np.diag(np.arange(block.shape[1]) > 0)
        for precision, block in zip(_PILOT_PRECISIONS, (mean, sd), strict=True)
    )
    information = compute_weighted_gram(mean, weights) + mean_ridge
    residuals = latent - mean @ np.linalg.solve(information, mean.T @ (weights[:, None] * latent))
    squares = residuals**2 + 1e-24
    inverse = np.linalg.inv(compute_weighted_gram(sd, 2 * weights) + sd_ridge)
    coefficients = np.zeros((sd.shape[1], len(scales)))
    for _ in range(_PILOT_STEP_COUNT):
        ratios = squares * np.exp(-2 * sd @ coefficients)
        scores = weights[:, None] * (ratios / np.average(ratios, 0, weights) - 1)
        step = inverse @ (sd.T @ scores - sd_ridge @ coefficients)
        coefficients += step / np.maximum(np.abs(sd @ step).max(axis=0), 1)
    log_sd = sd @ coefficients
    log_sd += np.log(np.average(squares * np.exp(-2 * log_sd), 0, weights) * scaling.sd**2) / 2
    log_slopes = np.log(np.column_stack([scale.compute_slope(y) for scale in scales]))
    log_likelihoods = weights @ (log_slopes - log_sd)
    log_likelihoods[0] += MIN_TRANSFORM_GAIN
    return scales[int(log_likelihoods.argmax())]


def _build_scale(
    identity: OutcomeScale, transform: Transform, y: Array, linear_proportion: float
) -> OutcomeScale:
    """The transform is linear over up to `linear_proportion` of the rows beside a point mass."""
    if transform == "identity":
        return identity
    lower, upper = identity.lower, identity.upper
    if len(interior := y[(lower < y) & (y < upper)]) == 0:
        interior = np.array([(lower + upper) / 2])

    def round_down(distance: float) -> float:
        """Round to a power of two of a width, so that the model stores no person's outcome."""
        return float(identity.mass_width * 2 ** np.floor(np.log2(distance / identity.mass_width)))

    def compute_margin(bound: float) -> float:
        distances = np.abs(interior - bound)
        if linear_proportion and (y == bound).any():
            return round_down(min(np.quantile(distances, linear_proportion), (upper - lower) / 2))
        return round_down(distances.min() / 2)

    start = lower + compute_margin(lower)
    if transform == "logit":
        end = upper - compute_margin(upper)
    else:
        end = lower + round_down(_MAX_EXTRAPOLATION * (interior.max() - lower))
    return attrs.evolve(identity, transform=transform, start=start, end=end)


def _check_support(sample: Sample, lower: float, upper: float) -> None:
    y, name = sample.y, sample.outcome.name
    if y.min() < lower or y.max() > upper:
        raise heldout.DataError(
            f"{name!r} must lie from {lower:g} to {upper:g}, but ranges from {y.min():g} to "
            f"{y.max():g}. Correct the values, or change the learner's `bounds` or `transform`."
        )
    for bound in (lower, upper):
        if (proportion := np.average(y == bound, weights=sample.counts)) > _MAX_BOUND_PROPORTION:
            raise heldout.DataError(describe_point_mass(sample, bound, float(proportion)))


def describe_point_mass(sample: Sample, value: float, proportion: float) -> str:
    """Return the error message for an outcome that has too many rows at one value."""
    name, is_extreme = sample.outcome.name, value in (sample.y.min(), sample.y.max())
    remedy = "Model that value as a binary outcome, and the other rows separately."
    if is_extreme and proportion <= _MAX_BOUND_PROPORTION:
        remedy = (
            "If that is the least or greatest possible value, put it in the learner's `bounds`."
        )
    return (
        f"{name!r} cannot be fitted: {proportion:.0%} of its values are {value:g}, which no "
        f"continuous distribution describes. {remedy}"
    )
