"""A fitted additive model, and the uncertainty in its predictions."""

import itertools
from collections.abc import Sequence

import attrs
import numpy as np

import heldout
from heldout import Array, Features, OutcomeScale, Predictive, Scaling
from heldout.stats import compute_normal_nodes, compute_row_products
from heldout_plugins.learners.additive import likelihood
from heldout_plugins.learners.additive.basis import Basis
from heldout_plugins.learners.additive.solver import get_block_slices

_DRAW_COUNT = 32
_INTERVAL_Z = 1.96

type _Component = heldout.Normal | heldout.Shash


@heldout.savable("additive_model")
@attrs.frozen(eq=False)
class AdditiveModel(heldout.Model):
    """`outcome` standardizes the outcome after `scale`. Earlier releases saved no `scale`."""

    bases: tuple[Basis, ...]
    coefficients: Array
    covariance: Array
    outcome: Scaling
    messages: tuple[str, ...]
    total_uncertainty: bool = False
    scale: OutcomeScale | None = None

    def predict(self, x: Features) -> heldout.Distribution:
        latent = self._predict_latent(x)
        if self.scale is None or np.isinf(self.scale.limits).all():
            return latent
        return heldout.Bounded(latent, self.scale)

    def predict_new_level(self, copies: Predictive, proportions: Array) -> Predictive:
        if self.scale is None:
            return super().predict_new_level(copies, proportions)
        return _merge_levels(copies, proportions)

    def with_uncertainty(self) -> heldout.Model:
        return attrs.evolve(self, total_uncertainty=True)

    def notes(self) -> Sequence[str]:
        return self.messages

    def _predict_latent(self, x: Features) -> heldout.Distribution:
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


def _merge_levels(copies: Predictive, proportions: Array) -> heldout.Distribution:
    """Average the levels' parameters, and widen the result by the variance of their medians."""
    merged = copies.average_copies(proportions)
    if isinstance(copies, heldout.Bounded):
        assert isinstance(merged, heldout.Bounded)
        return attrs.evolve(merged, latent=_merge_levels(copies.latent, proportions))
    if isinstance(copies, heldout.Mixture):
        assert isinstance(merged, heldout.Mixture)
        return attrs.evolve(merged, components=_merge_levels(copies.components, proportions))
    assert isinstance(copies, heldout.Normal | heldout.Shash)
    assert isinstance(merged, heldout.Normal | heldout.Shash)

    def average(values: Array) -> Array:
        by_level = values.reshape(-1, len(proportions), *values.shape[1:])
        return np.asarray(np.average(by_level, axis=1, weights=proportions))

    def compute_variance(rows: _Component) -> Array:
        """Return the variance of the normal that has the same 95% interval."""
        return ((rows.at(_INTERVAL_Z) - rows.at(-_INTERVAL_Z)) / (2 * _INTERVAL_Z)) ** 2

    medians = copies.point
    between = average((medians - average(medians).repeat(len(proportions), axis=0)) ** 2)
    if len(proportions) > 2:  # two levels, such as the sexes, are not a sample of levels
        # The levels vary less around their own mean than a new level does.
        concentration = proportions @ proportions
        between *= (1 + concentration) / (1 - concentration)
    ratio = np.sqrt((average(compute_variance(copies)) + between) / compute_variance(merged))
    mu = merged.point + ratio * (merged.mu - merged.point)
    return attrs.evolve(merged, mu=mu, sigma=ratio * merged.sigma)
