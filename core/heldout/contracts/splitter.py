"""The splitter contract."""

import abc
from collections.abc import Iterable
from typing import ClassVar, Literal

import attrs
import numpy as np

from heldout.arrays import Index
from heldout.contracts.plugin import Plugin
from heldout.data.sample import Sample


@attrs.frozen(eq=False)
class Fold:
    """The row indices of one training set and its test set.

    Attributes:
        train: Indices of the rows to fit on.
        test: Indices of the rows to predict.
        stratified: Whether the test rows' event rate was fixed to the whole sample's. That rate
            then varies less than in an independent sample, which intervals account for.
        repeat: The index of the repetition that the fold belongs to. Every repetition must test the
            same rows, and scores are averaged over repetitions.
        label: A description of the test rows, for a splitter that declares `scores_folds`.
    """

    train: Index = attrs.field(converter=np.asarray)
    test: Index = attrs.field(converter=np.asarray)
    stratified: bool = False
    repeat: int = 0
    label: str = ""


class Splitter(Plugin):
    """A method of partitioning rows into training and test sets.

    Attributes:
        reads: How the column named by the option `column` is parsed into `Sample.keys`. With
            "groups", performance is also reported for each group. With "times", the values are
            the column's numbers, or its dates as days since 1970-01-01, parsed by the option
            `date_format` if there is one.
        scores_folds: Whether performance is also reported for each fold, under its `label`.
        keep_returning: Whether a person or cluster in a fold's training set may be in its test
            set. It needs reads="times", and test rows that are later than every training row.
        caveat: A description of what its scores and intervals estimate.
    """

    _plugin_kind = "splitter"
    reads: ClassVar[Literal["groups", "times"] | None] = None
    scores_folds: ClassVar[bool] = False
    keep_returning: bool = False
    caveat: ClassVar[str] = ""

    @abc.abstractmethod
    def split(self, sample: Sample, rng: np.random.Generator) -> Iterable[Fold]:
        """Generate the folds.

        Args:
            sample: The rows to split. Must not be mutated.
            rng: The source of all random numbers.

        Returns:
            The folds. No repetition may test a row twice, and no cluster may be in both the
                training and the test set of a fold, except with `keep_returning`.
        """
