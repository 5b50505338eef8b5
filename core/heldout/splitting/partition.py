"""The assignment of rows to training and test, by a splitter or by a second table."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Index, Mask
from heldout.contracts.repeat import Repeat
from heldout.contracts.splitter import Fold
from heldout.data.cohort import Cohort, FlowStage
from heldout.data.groups import Group
from heldout.data.sample import Sample
from heldout.data.training_range import TrainingRange
from heldout.distributions.predictive import Predictive
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import impute_sample


@attrs.frozen(eq=False)
class TestSet:
    """The rows to be scored.

    Attributes:
        cohort: The table that holds them.
        indices: Their indices in `cohort.sample`, in increasing order.
        repeats: One entry for each pass over them.
        stratified: Whether the split fixed their class proportions to those of `cohort`.
        groups: Sets of them that the splitter asks to have scored separately.
        imputations: Under multiple imputation, their completed predictors in the first repeat.
    """

    cohort: Cohort
    indices: Index
    repeats: Sequence[Repeat]
    stratified: bool = False
    groups: Sequence[Group] = ()
    imputations: Imputations | None = None

    @classmethod
    def from_single_model(
        cls, cohort: Cohort, baseline: Predictive | None, outside: Mask | None = None
    ) -> Self:
        """Describe a whole cohort that one model predicted. `baseline` has one row."""
        row_count = len(cohort.sample)
        repeat = Repeat.from_single_model(row_count, baseline, outside)
        return cls(cohort, np.arange(row_count), [repeat])


@attrs.frozen(eq=False)
class Partition:
    """Folds whose `train` indexes `training`, and whose `test` indexes `testing`.

    Under multiple imputation, `imputations` has the completed test rows of each fold.
    """

    training: Sample
    testing: Sample
    folds: list[Fold]
    imputations: Sequence[Imputations] = ()

    def impute_test_rows(self, groups: Sequence[Group], seed: int) -> Partition:
        """Impute each fold's test rows from themselves: the training outcomes would leak in."""
        parts = []
        for number, fold in enumerate(self.folds, start=1):
            selected = [attrs.evolve(g, members=g.members[fold.test]) for g in groups]
            subject = (
                "the test rows" if len(self.folds) == 1 else f"test fold {fold.label or number}"
            )
            part = impute_sample(self.testing.take(fold.test), seed, number, selected, subject)
            if part is None:
                return self
            parts.append(part)
        count = max(map(len, parts))  # a fold without a gap has only one imputation
        parts = [attrs.evolve(p, values=p.values.repeat(count // len(p), axis=0)) for p in parts]
        return attrs.evolve(self, imputations=parts)

    def join_imputations(self) -> Imputations | None:
        """Return the imputations of the first repeat's test rows, in row order."""
        if not self.imputations:
            return None
        indices = self.group_by_repeat()[0]
        joined = Imputations.concatenate([self.imputations[index] for index in indices])
        return joined.take(self.get_row_order(indices))

    def group_by_repeat(self) -> list[list[int]]:
        """Return the indices in `folds` of each repeat's folds."""
        groups = defaultdict(list)
        for index, fold in enumerate(self.folds):
            groups[fold.repeat].append(index)
        return list(groups.values())

    def get_row_order(self, fold_indices: Sequence[int]) -> Index:
        """Return the permutation that sorts these folds' concatenated test rows."""
        return np.argsort(np.concatenate([self.folds[index].test for index in fold_indices]))

    def describe_repeat(self, fold_indices: Sequence[int]) -> Repeat:
        folds, order = [self.folds[i] for i in fold_indices], self.get_row_order(fold_indices)
        baselines, outside = [], []
        for fold in folds:
            training = self.training.take(fold.train)
            baselines.append(training.outcome.fit_baseline(training))
            training_range = TrainingRange.from_features(training.x)
            outside.append(training_range.find_outside(self.testing.x.take(fold.test)))
        fold_of_row = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])[order]
        baseline = Predictive.concatenate(baselines).take(fold_of_row)
        return Repeat(fold_of_row, baseline, np.concatenate(outside)[order])

    def build_test_set(self, cohort: Cohort) -> TestSet:
        """Describe the tested rows. `cohort` is the table of `testing`."""
        groups = self.group_by_repeat()
        indices = np.sort(np.concatenate([self.folds[index].test for index in groups[0]]))
        stratified = all(fold.stratified for fold in self.folds)
        repeats = list(map(self.describe_repeat, groups))
        return TestSet(cohort, indices, repeats, stratified, imputations=self.join_imputations())

    def count_flow(self) -> list[FlowStage]:
        """Return the flow stages of the first repeat."""
        outcome, flow = self.training.outcome, []
        folds = [self.folds[index] for index in self.group_by_repeat()[0]]
        if self.training is self.testing:
            used = np.concatenate([rows for fold in folds for rows in (fold.train, fold.test)])
            if len(unused := np.delete(self.training.y, used)):
                flow.append(
                    FlowStage.from_outcomes("left out by the splitter", unused, outcome, "split")
                )
        for number, fold in enumerate(folds, start=1):
            prefix = f"fold {number} " if len(self.folds) > 1 else ""
            sides = {"training": self.training.y[fold.train], "test": self.testing.y[fold.test]}
            flow += [
                FlowStage.from_outcomes(prefix + k, y, outcome, "split") for k, y in sides.items()
            ]
        return flow
