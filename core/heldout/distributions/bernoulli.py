"""The prediction of a binary outcome."""

import attrs
import numpy as np

from heldout.arrays import Array, Mask
from heldout.distributions.predictive import Distribution, to_float_array
from heldout.state import savable

CLIP_EPSILON = 1e-7


@savable("bernoulli")
@attrs.frozen(eq=False)
class Bernoulli(Distribution):
    """The distribution of a binary outcome.

    Attributes:
        p: The event probability, shape (rows,). In logarithms it is clipped to [1e-7, 1 - 1e-7].
    """

    p: Array = attrs.field(converter=to_float_array)

    @property
    def mean(self) -> Array:
        """`p`, shape (rows,)."""
        return self.p

    @property
    def point(self) -> Array:
        """`p`, shape (rows,)."""
        return self.p

    @property
    def logit(self) -> Array:
        """The log odds of the clipped probability, shape (rows,)."""
        return self.log_density(1) - self.log_density(0)

    @property
    def clipped(self) -> Mask:
        """A mask of the rows whose probability is changed by clipping, shape (rows,)."""
        return (self.p < CLIP_EPSILON) | (self.p > 1 - CLIP_EPSILON)

    def quantile(self, q: float | Array) -> Array:
        """Evaluate the quantile function: 1 where `q` exceeds 1 - p, and otherwise 0.

        Args:
            q: Probabilities in [0, 1], scalar or shape (rows,).

        Returns:
            Outcome values, shape (rows,).
        """
        return np.heaviside(q - (1 - self.p), 0.0)

    def cdf(self, y: float | Array) -> Array:
        """Evaluate the cumulative distribution function.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            P(Y <= y), shape (rows,).
        """
        return np.where(np.less(y, 0), 0.0, np.where(np.less(y, 1), 1 - self.p, 1.0))

    def log_density(self, y: float | Array) -> Array:
        """Evaluate the log of the clipped probability of `y`.

        Args:
            y: Outcome values, scalar or shape (rows,).

        Returns:
            Natural logarithms, shape (rows,).
        """
        probability: Array = np.where(np.equal(y, 1), self.p, 1 - self.p)
        return to_float_array(np.log(probability.clip(CLIP_EPSILON, 1 - CLIP_EPSILON)))

    def crps(self, y: Array) -> Array:
        """Compute the continuous ranked probability score, which equals the Brier score.

        Args:
            y: Observed outcomes, shape (rows,).

        Returns:
            Scores in the outcome's units, shape (rows,). Lower is better.
        """
        return (y - self.p) ** 2

    def problem(self) -> str | None:
        """Check that `p` is finite and within [0, 1].

        Returns:
            A description of the first violation, or None if there is none.
        """
        if problem := super().problem():
            return problem
        if ((self.p < 0) | (self.p > 1)).any():
            return f"`p` ranges from {self.p.min():.6g} to {self.p.max():.6g}, outside [0, 1]"
        return None
