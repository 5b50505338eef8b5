"""Finite mixtures of distributions."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.distributions.continuous import Continuous, compute_normal_log_density
from heldout.distributions.discrete import Jittered
from heldout.distributions.predictive import Distribution, to_float_array
from heldout.errors import PluginError

_BLOCK_CELL_COUNT = 2**16
_MAX_ITERATIONS = 100


@attrs.frozen(eq=False)
class Mixture(Continuous):
    """A finite mixture for each row.

    Attributes:
        components: A distribution whose fields have shape (rows, components).
        shares: Mixing weights that sum to one in each row, shape (rows, components).
    """

    components: Distribution
    shares: Array

    def __attrs_post_init__(self) -> None:
        if isinstance(self.components, Jittered):
            raise PluginError(
                "The `components` of a Mixture must be continuous. Derive a mixture of counts from "
                "heldout.Discrete."
            )

    @cached_property
    def mean(self) -> Array:
        """The weighted mean of the components' means, shape (rows,)."""
        return self._map_blocks(lambda block, _: block._average(block.components.mean), 0.0)

    def cdf(self, y: float | Array) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y <= y), shape (rows,).
        """
        return self._map_blocks(lambda block, y: block._average(block.components.cdf(y)), y)

    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log density.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,).
        """
        return self._map_blocks(
            lambda rows, y: rows._average_logs(rows.components.log_density(y)), y
        )

    def z(self, y: float | Array) -> Array:
        """Convert outcomes to z-scores.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            The standard normal quantiles of `cdf(y)`, shape (rows,).
        """
        return self._map_blocks(Mixture._compute_z, y)

    def at(self, z: float | Array) -> Array:
        """Convert z-scores to outcomes: the inverse of `z`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        return self._map_blocks(Mixture._invert_z, z)

    def landmarks(self, z: float | Array) -> Array:
        """Approximate `at` without root finding, for the integration range of `crps`.

        Args:
            z: Standard normal quantiles, scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """

        def approximate_quantile(block: Mixture, z: Array) -> Array:
            values = block.components.at(z)
            centre = block._average(values)
            sd = block._average((values.T - centre).T ** 2) ** 0.5
            return to_float_array(centre + z[:, 0] / 2 * sd)

        return self._map_blocks(approximate_quantile, z)

    def mix_copies(self, proportions: Array) -> Self:
        combine, count = self.components.combine, self.shares.shape[1]
        mixed = combine([self.components], lambda f: f[0].T.ravel()).mix_copies(proportions)
        components = combine([mixed], lambda fields: fields[0].reshape(count, -1).T)
        return attrs.evolve(self.average_copies(proportions), components=components)

    def _map_blocks(
        self, function: Callable[[Mixture, Array], Array], values: float | Array
    ) -> Array:
        """Apply `function` to blocks of rows, to bound the size of temporary arrays."""
        column = np.broadcast_to(to_float_array(values), len(self))[:, None]
        block_size = max(_BLOCK_CELL_COUNT // self.shares.shape[1], 1)
        blocks = [
            slice(start, start + block_size) for start in range(0, max(len(self), 1), block_size)
        ]
        return np.concatenate([function(self.take(block), column[block]) for block in blocks])

    def _average(self, values: Array) -> Array:
        return to_float_array(np.einsum("rc,rc->r", values, self.shares))

    def _average_logs(self, logs: Array) -> Array:
        maximum = np.maximum(logs.max(axis=1), -1e308)
        with np.errstate(divide="ignore"):
            return to_float_array(maximum + np.log(self._average(np.exp(logs - maximum[:, None]))))

    def _compute_z(self, y: Array) -> Array:
        component_z = self.components.z(y)
        sign = np.where(self._average(component_z) > 0, -1.0, 1.0)  # use the smaller tail
        log_tail = self._average_logs(scipy.special.log_ndtr(component_z * sign[:, None]))
        return to_float_array(sign * scipy.special.ndtri_exp(np.minimum(log_tail, 0)))

    def _invert_z(self, target: Array) -> Array:
        """Solve z(y) = target by Newton's method, bracketed by the components' solutions."""
        component_y = self.components.at(target)
        low, high, y = component_y.min(axis=1), component_y.max(axis=1), self._average(component_y)
        with np.errstate(all="ignore"):
            for _ in range(_MAX_ITERATIONS):
                z = self._compute_z(y[:, None])
                residual = z - target[:, 0]
                low, high = np.where(residual < 0, y, low), np.where(residual > 0, y, high)
                dy_dz = np.exp(compute_normal_log_density(z) - self.log_density(y))
                proposal = y - residual * dy_dz
                y = np.where((low <= proposal) & (proposal <= high), proposal, (low + high) / 2)
                if not (np.abs(residual) > 1e-5).any():  # the last step squares the residual
                    break
        return y
