"""One pass of a splitter over the test rows."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Index, Mask
from heldout.distributions.predictive import Predictive


@attrs.frozen(eq=False)
class Repeat:
    """The fold, baseline and support of each test row, in one pass over them.

    Attributes:
        fold: The index of the fold that tested it.
        baseline: The prediction from that fold's training outcomes alone, if known.
        outside: Whether it lies outside that fold's training range, if known.
    """

    fold: Index
    baseline: Predictive | None
    outside: Mask | None

    @classmethod
    def from_single_model(
        cls, row_count: int, baseline: Predictive | None, outside: Mask | None = None
    ) -> Self:
        """Describe rows that one model predicted. `baseline` has one row."""
        fold = np.zeros(row_count, dtype=np.intp)
        return cls(fold, None if baseline is None else baseline.take(fold), outside)
