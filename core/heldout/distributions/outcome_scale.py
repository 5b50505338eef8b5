"""The map between a bounded outcome and an unbounded latent variable."""

from typing import Literal

import attrs
import numpy as np
import scipy

from heldout.arrays import Array, Mask
from heldout.state import savable


@savable("outcome_scale")
@attrs.frozen
class OutcomeScale:
    """An outcome's bounds, and an increasing transform of it.

    Outside `start` to `end` the transform continues linearly. So it is finite at the bounds and
    beyond them, and its inverse does not overflow.

    Attributes:
        transform: With d = y - `lower`: y, sqrt(d), log(d), or log(d / (`upper` - y)).
        lower: The least possible outcome, or -inf.
        upper: The greatest possible outcome, or inf.
        start: The least outcome at which the transform is exact. It is above `lower`.
        end: The greatest such outcome. It is below `upper`.
        is_rounded: Whether an outcome stands for the unit interval around it.
        mass_width: The density of a point mass is its probability divided by this width.
    """

    transform: Literal["identity", "sqrt", "log", "logit"]
    lower: float
    upper: float
    start: float = -np.inf
    end: float = np.inf
    is_rounded: bool = False
    mass_width: float = 1.0

    @property
    def limits(self) -> Array:
        """The outcomes, before rounding, beyond which all probability goes to the bounds."""
        return np.array([self.lower + self.is_rounded / 2, self.upper - self.is_rounded / 2])

    def apply(self, y: Array) -> Array:
        """Transform outcomes.

        Args:
            y: Outcome values, of any shape.

        Returns:
            The latent values.
        """
        if self.transform == "identity":
            return y
        inner = np.clip(y, self.start, self.end)
        distance = inner - self.lower
        if self.transform == "logit":
            distance = distance / (self.upper - inner)
        exact = np.sqrt(distance) if self.transform == "sqrt" else np.log(distance)
        return np.asarray(exact + (y - inner) * self.compute_slope(inner))

    def invert(self, latent: Array) -> Array:
        """Invert `apply`.

        Args:
            latent: Latent values, of any shape.

        Returns:
            Outcome values, which are neither rounded nor clipped to the bounds.
        """
        if self.transform == "identity":
            return latent
        inner = np.clip(latent, *self.apply(np.array([self.start, self.end])))
        if self.transform == "logit":
            y = self.lower + (self.upper - self.lower) * scipy.special.expit(inner)
        else:
            y = self.lower + (inner**2 if self.transform == "sqrt" else np.exp(inner))
        return np.asarray(y + (latent - inner) / self.compute_slope(y))

    def compute_slope(self, y: Array) -> Array:
        """Differentiate `apply`.

        Args:
            y: Outcome values, of any shape.

        Returns:
            The Jacobian, by which a latent density is multiplied.
        """
        if self.transform == "identity":
            return np.ones(np.shape(y))
        inner = np.clip(y, self.start, self.end)
        if self.transform == "sqrt":
            return np.asarray(0.5 / np.sqrt(inner - self.lower))
        slope = 1 / (inner - self.lower)
        return np.asarray(slope + 1 / (self.upper - inner) if self.transform == "logit" else slope)

    def find_intervals(self, y: Array) -> tuple[Mask, Array]:
        """Find the outcomes that stand for an interval: those that are rounded or at a bound.

        Args:
            y: Outcome values, shape (rows,).

        Returns:
            Their mask, and the latent ends of their intervals, shape (2, intervals). The outer end
                at a bound is infinite.
        """
        is_interval = (y == self.lower) | (y == self.upper) | self.is_rounded
        y = y[is_interval]
        ends = self.apply(y + self.is_rounded * np.array([[-0.5], [0.5]]))
        ends[0, y == self.lower], ends[1, y == self.upper] = -np.inf, np.inf
        return is_interval, ends
