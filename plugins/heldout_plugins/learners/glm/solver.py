"""Maximum likelihood for a generalized linear model.

statsmodels' iteratively reweighted least squares takes full steps, and clips a mean that leaves its
range. Where that fails, Newton's method with step halving maximizes the same likelihood.
"""

import warnings
from typing import Any

import attrs
import numpy as np
import scipy
lazy from statsmodels.genmod import generalized_linear_model

import heldout
from heldout import Array
from heldout.stats import NewtonStep, run_newton
from heldout_plugins.learners.glm.families import LINKS, Specification

_MAX_ITERATIONS = 50
_MAX_ROUNDS = 10
# Moving each outcome these fractions toward the mean gives the likelihood a logarithmic barrier at
# the limits of the mean, whose path leads to a maximum on those limits too.
_BARRIERS = 1e-2, 1e-4, 1e-6, 1e-9
# Near 1 the Tweedie likelihood has spikes, and near 2 it is that of the gamma family.
_POWER_BOUNDS = 1.1, 1.9
_MIN_RELATIVE_DISPERSION = 1e-6


@attrs.frozen(eq=False)
class Problem:
    """Training rows, whose `columns` are orthonormal under `weights`."""

    columns: Array
    offset: Array
    y: Array
    weights: Array

    @property
    def outcome_mean(self) -> float:
        return float(np.average(self.y, weights=self.weights))

    def compute_means(self, specification: Specification, coefficients: Array) -> Array:
        return LINKS[specification.link].invert(self.columns @ coefficients + self.offset)

    def maximize(
        self, start: Specification, *, has_free_power: bool
    ) -> tuple[Specification, Array, bool]:
        """Return the shared parameters, the coefficients, and whether those converged.

        The two sets are orthogonal, so alternating between them takes few rounds.
        """
        has_free_variance = start.family == "negative_binomial" or has_free_power
        specification = start
        for _ in range(_MAX_ROUNDS if has_free_variance else 1):
            coefficients, is_converged = self._fit_coefficients(previous := specification)
            if start.family in ("gamma", "tweedie", "negative_binomial"):
                means = self.compute_means(specification, coefficients)
                specification = self._fit_parameters(specification, means, has_free_power)
            if np.allclose(specification[2:], previous[2:], 1e-5, _MIN_RELATIVE_DISPERSION / 10):
                break
        return specification, coefficients, is_converged

    def _build_model(self, specification: Specification, y: Array) -> Any:
        family = specification.build_statsmodels_family()
        return generalized_linear_model.GLM(
            y, self.columns, family, self.offset, var_weights=self.weights, hasconst=False
        )

    def _is_valid(self, specification: Specification, coefficients: Array) -> bool:
        (low, high), predictors = specification.limits, self.columns @ coefficients + self.offset
        return bool(((low < predictors) & (predictors < high)).all())

    def _fit_coefficients(self, specification: Specification) -> tuple[Array, bool]:
        # Overflow and separation are detected from the result.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            model = self._build_model(specification, self.y)
            origin = abs(float(model.family.link(np.array(self.outcome_mean))))
            scale = origin if specification.link in ("identity", "inverse") else 1
            try:
                result = model.fit(
                    maxiter=_MAX_ITERATIONS, tol_criterion="params", atol=1e-9 * scale, rtol=1e-9
                )
                if result.converged and self._is_valid(specification, result.params):
                    return result.params, True
            except ValueError, np.linalg.LinAlgError:
                pass
            return self._follow_barrier_path(specification, model.family.link)

    def _follow_barrier_path(self, specification: Specification, link: Any) -> tuple[Array, bool]:
        start = link(np.array(self.outcome_mean)) - self.offset
        coefficients, is_converged = self.weights * start @ self.columns / self.weights.sum(), False
        if not self._is_valid(specification, coefficients):
            raise heldout.DataError(
                f"Learner 'glm' finds no valid starting means with link={specification.link!r}. "
                "Give `formula` an intercept, remove its offset, or use the default link."
            )
        for barrier in _BARRIERS:
            model = self._build_model(
                specification, self.y + barrier * (self.outcome_mean - self.y)
            )
            coefficients, is_converged = self._run_newton(specification, model, coefficients)
        return coefficients, is_converged

    def _run_newton(
        self, specification: Specification, model: Any, start: Array
    ) -> tuple[Array, bool]:
        def compute_loss(coefficients: Array) -> float:
            if not self._is_valid(specification, coefficients):
                return np.inf
            means = self.compute_means(specification, coefficients)
            return float(model.family.deviance(model.endog, means, self.weights))

        def compute_step(current: Array) -> NewtonStep[Array] | None:
            curvatures = model.hessian_factor(current, scale=1.0, observed=True)
            information = self.columns.T * curvatures @ self.columns
            if not np.isfinite(information).all():
                return None
            values, vectors = np.linalg.eigh(information)  # some links' likelihoods are not concave
            score = model.score(current, scale=1.0)
            step = vectors @ (score @ vectors / np.abs(values).clip(1e-15 * np.abs(values).max()))
            is_final = score @ step < 1e-13 * max(compute_loss(current), 1e-3)
            return NewtonStep(lambda fraction: current + fraction * step, is_final, compute_loss)

        return run_newton(compute_step, start, 2 * _MAX_ITERATIONS)

    def _fit_parameters(
        self, start: Specification, means: Array, has_free_power: bool
    ) -> Specification:
        """Maximize the likelihood in the dispersion, and in any free power, at fixed `means`."""
        is_tweedie, proportions = start.family == "tweedie", self.weights / self.weights.sum()
        ratios, power = self.y / means, start.power if is_tweedie else 2
        # The dispersion is optimized in units of the mean outcome, so it varies little with power.
        pearson = proportions @ ((ratios - 1) ** 2 * (means / self.outcome_mean) ** (2 - power))

        def build_specification(values: Array) -> Specification:
            power = float(values[1]) if has_free_power else start.power
            unit = self.outcome_mean ** (2 - power) if is_tweedie else 1
            return start._replace(dispersion=float(np.exp(values[0]) * unit), power=power)

        def compute_loss(values: Array) -> float:
            distribution = build_specification(values).build_distribution(means)
            return -float(proportions @ distribution.log_density(self.y))

        first = np.log(max(float(pearson), 1e-12))
        bounds = [(min(first, 0) + np.log(_MIN_RELATIVE_DISPERSION), first + 10), _POWER_BOUNDS]
        size = 1 + has_free_power
        result = scipy.optimize.minimize(
            compute_loss,
            [first, start.power][:size],
            jac="3-point",
            bounds=bounds[:size],
            options={"ftol": 1e-13, "gtol": 1e-8},
        )
        return build_specification(result.x)
