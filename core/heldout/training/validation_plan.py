"""How rows are held out: by a splitter, or in a second table."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import pandas as pd

from heldout.data.cohort import Cohort, FlowStage, adapt_roles
from heldout.data.groups import Group, read_groups
from heldout.messages import Note
from heldout.plugins.learner import Learner
from heldout.plugins.resolution import LabelledPlugin
from heldout.plugins.splitter import Fold, Splitter
from heldout.training.copies import group_copies
from heldout.training.fit_learner import find_fitted_models
from heldout.training.folds import attach_keys, get_key_column, make_folds
from heldout.training.partition import Partition, TestSet
from heldout.training.reuse import ReuseGuard
from heldout.training.trained import check_learner


@attrs.frozen(eq=False)
class ValidationPlan:
    """A partition that has passed the checks for leaks, with what the reader must know of it.

    Attributes:
        testing: The table that holds the test rows.
        splitter: None if they are in a second table.
    """

    partition: Partition
    testing: Cohort
    flow: Sequence[FlowStage]
    notes: Sequence[Note]
    splitter: LabelledPlugin[Splitter] | None = None

    @classmethod
    def from_splitter(cls, cohort: Cohort, splitter: LabelledPlugin[Splitter], seed: int) -> Self:
        cohort, notes = group_copies(cohort)
        folds = make_folds(splitter, attach_keys(cohort, splitter.plugin), seed)
        partition = Partition(cohort.sample, cohort.sample, folds)
        if splitter.plugin.caveat:
            notes.append(Note("scoring", "caveat", splitter.plugin.caveat))
        return cls(partition, cohort, [*cohort.flow, *partition.count_flow()], notes, splitter)

    @classmethod
    def from_test_table(cls, cohort: Cohort, frame: pd.DataFrame) -> Self:
        testing, notes = group_copies(cohort.schema.read_cohort(frame, cohort.roles))
        remedy = "They are also in `data`: remove them, or leave `test` out to split `data`."
        check = ReuseGuard.from_cohort(cohort, "fit").check(testing, "test", remedy)
        fold = Fold(np.arange(len(cohort.sample)), np.arange(len(testing.sample)))
        partition = Partition(group_copies(cohort)[0].sample, testing.sample, [fold])
        test_flow = [attrs.evolve(row, stage=f"test table: {row.stage}") for row in testing.flow]
        return cls(
            partition,
            testing,
            [*cohort.flow, *test_flow, *partition.count_flow()],
            [check.note, *notes],
        )

    def check_learners(self, learners: Sequence[LabelledPlugin[Learner]]) -> list[Note]:
        """Validate the learners, and guard the test rows against those that hold a `Fit`."""
        notes = []
        for learner in learners:
            check_learner(learner, self.partition.training)
            for fitted in find_fitted_models(learner.plugin):
                frame = self.testing.frame
                cohort = fitted.schema.read_cohort(frame, adapt_roles(frame, fitted.roles)[0])
                remedy = f"The learner {learner.label!r} holds that fit: validate it on other rows."
                argument = "test" if self.splitter is None else "data"
                checks = (guard.check(cohort, argument, remedy) for guard in fitted.guards)
                notes += [
                    attrs.evolve(c.note, text=f"{learner.label}: {c.note.text}") for c in checks
                ]
        return notes

    def build_test_set(self) -> TestSet:
        """Describe the tested rows, with the held-out groups or windows as subgroups."""
        test_set = self.partition.build_test_set(self.testing)
        splitter = None if self.splitter is None else self.splitter.plugin
        if splitter is None or not (splitter.scores_folds or splitter.reads == "groups"):
            return test_set
        if not splitter.scores_folds:
            groups = read_groups(self.testing, [get_key_column(splitter)], test_set.indices)
            return attrs.evolve(test_set, groups=groups)
        name, fold = getattr(splitter, "column", "fold"), test_set.repeats[0].fold
        labels = (self.partition.folds[i].label for i in self.partition.group_by_repeat()[0])
        groups = [Group(name, label or str(k + 1), fold == k) for k, label in enumerate(labels)]
        return attrs.evolve(test_set, groups=groups)
