"""The prediction of an outcome with several classes."""

from collections.abc import Sequence

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.distributions.bernoulli import CLIP_EPSILON
from heldout.distributions.predictive import Distribution, declare_shared, to_float_array
from heldout.labels import Label
from heldout.state import savable


@savable("categorical")
@attrs.frozen(eq=False)
class Categorical(Distribution):
    """A probability for each class. An outcome value is a class's index in `labels`.

    Attributes:
        p: The probabilities, shape (rows, classes). Inside logarithms they are at least 1e-7.
        labels: The class labels.
    """

    p: Array = attrs.field(converter=to_float_array)
    labels: tuple[Label, ...] = declare_shared()

    @classmethod
    def from_exceedance(cls, exceedance: Array, labels: Sequence[Label]) -> Categorical:
        """Build the prediction of ordered classes from the risk at each cut.

        Args:
            exceedance: P(y >= k) of each class k but the first, shape (rows, classes - 1). A risk
                above that of an earlier cut is lowered to it.
            labels: The classes, from the lowest to the highest.

        Returns:
            The prediction whose probabilities are the differences of those risks.
        """
        bounds = np.pad(exceedance, ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
        bounds = np.minimum.accumulate(bounds, axis=1)
        return cls(bounds[:, :-1] - bounds[:, 1:], tuple(labels))

    @property
    def probabilities(self) -> pd.DataFrame:
        """A frame with a column for each class."""
        return pd.DataFrame(self.p, columns=list(self.labels))

    @property
    def mean(self) -> Array:
        """The expected class indicators, which are `p`."""
        return self.p

    @property
    def point(self) -> Array:
        """The index of the most probable class. The first wins a tie."""
        return np.where(np.isnan(self.p[:, 0]), np.nan, self.p.argmax(axis=1))

    @property
    def log_p(self) -> Array:
        """The natural logarithms of `p`, after clipping. Shape (rows, classes)."""
        return np.log(self.p.clip(CLIP_EPSILON))

    @property
    def exceedance(self) -> Array:
        """For ordered classes, P(y >= k) of each class k but the first: (rows, classes - 1).

        The sums are rounded to 14 decimals, so that floating-point error breaks no tie.
        """
        return self.p[:, :0:-1].cumsum(axis=1)[:, ::-1].round(14).clip(0, 1)

    def reindex(self, labels: Sequence[Label]) -> Categorical:
        """Select and order the classes by label.

        Args:
            labels: The classes of the result. One that `self.labels` lacks has probability 0.

        Returns:
            A prediction with a column for each of `labels`. It is not rescaled.
        """
        if tuple(labels) == self.labels:
            return self
        p = np.zeros((len(self), len(labels)))
        for index, label in enumerate(labels):
            if label in self.labels:
                p[:, index] = self.p[:, self.labels.index(label)]
        return Categorical(p, tuple(labels))

    def compute_squared_errors(self, y: Array) -> Array:
        """Compute each row's Brier score.

        Args:
            y: The index of each row's class, shape (rows,).

        Returns:
            The sum over classes of (p - indicator)^2, from 0 to 2. Shape (rows,).
        """
        errors = self.p - (y[:, None] == np.arange(len(self.labels)))
        return to_float_array(np.einsum("rc,rc->r", errors, errors))

    def compute_ranked_scores(self, y: Array) -> Array:
        """Compute each row's ranked probability score, for ordered classes.

        Args:
            y: The index of each row's class, shape (rows,).

        Returns:
            The mean over the cuts of (P(y >= k) - indicator)^2, from 0 to 1. Shape (rows,).
        """
        errors = self.exceedance - (y[:, None] >= np.arange(1, len(self.labels)))
        return to_float_array(np.mean(errors**2, axis=1))

    def quantile(self, q: float | Array) -> Array:
        below = self.p.cumsum(axis=1)[:, :-1] < np.reshape(q, (-1, 1))
        return to_float_array(below.sum(axis=1) + 0 * self.p[:, 0])

    def cdf(self, y: float | Array) -> Array:
        return to_float_array(
            (self.p * (np.arange(len(self.labels)) <= np.reshape(y, (-1, 1)))).sum(axis=1)
        )

    def log_density(self, y: float | Array) -> Array:
        observed = np.broadcast_to(y, len(self))
        p = self.p[np.arange(len(self)), np.nan_to_num(observed).astype(np.intp)]
        return np.where(np.isnan(observed), np.nan, np.log(p.clip(CLIP_EPSILON)))

    def problem(self) -> str | None:
        if self.p.shape[1:] != (len(self.labels),):
            return f"`p` needs {len(self.labels)} columns, one for each class; got {self.p.shape}"
        if problem := super().problem():
            return problem
        if self.p.min() < 0 or np.abs(self.p.sum(axis=1) - 1).max() > 1e-5:
            return "a row's class probabilities are negative, or do not sum to 1"
        return None
