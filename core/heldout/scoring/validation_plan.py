"""How rows are held out: by a splitter, or in a second table."""

from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Mask
from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.repeat import Repeat
from heldout.contracts.splitter import Fold, Splitter
from heldout.data.cohort import Cohort, FlowStage, adapt_roles
from heldout.data.features import Features
from heldout.data.groups import Group, read_groups
from heldout.data.imputer_spec import MultipleImputer
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.fitted.fit_learner import find_fitted_models
from heldout.fitted.open_schema import OpenSchema
from heldout.fitted.outcome_model import OutcomeModel
from heldout.fitted.unknown_levels import UnknownLevels, describe_unknown_levels
from heldout.guard.copies import group_copies
from heldout.guard.reuse import ReuseGuard
from heldout.messages import Note
from heldout.splitting.folds import attach_keys, get_key_column, make_folds
from heldout.splitting.partition import Partition, TestSet
from heldout.training.levels import TrainingLevels
from heldout.training.trained import check_learner


@attrs.define(eq=False)
class ValidationPlan:
    """A partition that has passed the checks for leaks, with what the reader must know of it.

    Attributes:
        testing: The table that holds the test rows.
        splitter: None if they are in a second table, or if all the rows are scored.
        is_split: Whether `flow` ends with training and test stages.
        baseline: The prediction from a fit's own training outcomes, if that fit alone is validated.
    """

    partition: Partition
    testing: Cohort
    flow: Sequence[FlowStage]
    notes: Sequence[Note]
    splitter: LabelledPlugin[Splitter] | None = None
    is_split: bool = True
    baseline: Predictive | None = None

    @classmethod
    def from_splitter(cls, cohort: Cohort, splitter: LabelledPlugin[Splitter], seed: int) -> Self:
        cohort, notes = group_copies(cohort)
        folds = make_folds(splitter, attach_keys(cohort, splitter.plugin), seed)
        partition = Partition(cohort.sample, cohort.sample, folds)
        if splitter.plugin.caveat:
            notes.append(Note("scoring", "caveat", splitter.plugin.caveat))
        return cls(partition, cohort, [*cohort.flow, *partition.count_flow()], notes, splitter)

    @classmethod
    def from_all_rows(cls, cohort: Cohort, baseline: Predictive | None = None) -> Self:
        """Score the rows without a split: for models that learn nothing, or to be corrected."""
        cohort, notes = group_copies(cohort)
        rows = np.arange(len(cohort.sample))
        partition = Partition(cohort.sample, cohort.sample, [Fold(rows, rows)])
        return cls(partition, cohort, cohort.flow, notes, is_split=False, baseline=baseline)

    @classmethod
    def from_test_table(
        cls,
        cohort: Cohort,
        frame: pd.DataFrame,
        learners: Sequence[Learner],
        unknown_levels: UnknownLevels,
    ) -> Self:
        """A factor may have levels that only `frame` has, if every learner accepts them.

        With unknown_levels="average", a learner that does not is averaged over the other levels.
        """
        remedy = (
            "Remove them, or leave `test` out to split `data`. To test later visits, put them in "
            "`data`, and use the splitter 'temporal' with `keep_returning`."
        )
        sample, x = cohort.sample, cohort.sample.x
        factors = tuple(
            column.name
            for column in x.columns
            if column.levels is not None
            and (unknown_levels == "average" or _is_open(column.name, sample, learners))
        )
        if factors:
            columns = OpenSchema(sample.outcome, x.columns, factors).add_levels(frame).columns
            cohort = attrs.evolve(
                cohort, sample=attrs.evolve(sample, x=Features(columns, x.values))
            )
        testing = cohort.schema.read_cohort(frame, cohort.roles)
        check = ReuseGuard.from_cohort(cohort, "fit").check(testing, "test", remedy)
        testing, notes = group_copies(check.cohort)
        trained = [learner for learner in learners if not learner.is_fixed]
        levels = TrainingLevels.learn(cohort.sample.x, sample.case_weights)
        restricted = levels.list_restricted_columns()
        known = [c for c in restricted if not _is_open(c.name, sample, trained)]
        for text in describe_unknown_levels(known, testing.sample.x):
            notes.append(Note("data", "caveat", f"Test table: {text}"))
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
        """Validate the learners, and guard the test rows against those that hold a `Fit`.

        The rows that a guard excludes are removed from `partition`, so call this before reading it.
        """
        notes, argument = [], "test" if self.splitter is None and self.is_split else "data"
        for learner in learners:
            check_learner(learner, self.partition.training)
            remedy = f"The learner {learner.label!r} holds that fit: validate it on other rows."
            for fitted in find_fitted_models(learner.plugin):
                cohort = self._read_for_model(fitted)
                for text in describe_unknown_levels(fitted.averaged_columns, cohort.sample.x):
                    notes.append(Note("data", "caveat", f"{learner.label}: {text}"))
                for guard in fitted.select_guards():
                    check = guard.check(cohort, argument, remedy)
                    text = f"{learner.label}: {check.note.text}"
                    notes.append(attrs.evolve(check.note, text=text))
                    excluded_rows = np.setdiff1d(cohort.rows, check.cohort.rows)
                    stage = f"{learner.label}: {guard.exclusion_stage}"
                    self._exclude_from_test(np.isin(self.testing.rows, excluded_rows), stage)
        return notes

    def _read_for_model(self, fitted: OutcomeModel) -> Cohort:
        """Read the test rows' table with a fit's encoding, and the study's settings for ids."""
        frame, study_roles = self.testing.frame, self.testing.roles
        roles = adapt_roles(frame, fitted.roles)[0]
        keeps_returning = self.splitter is not None and self.splitter.plugin.keep_returning
        roles = attrs.evolve(
            roles,
            id=roles.id or study_roles.id,
            ids_restart=roles.ids_restart or study_roles.ids_restart or keeps_returning,
        )
        return fitted.schema.read_cohort(frame, roles)

    def _exclude_from_test(self, is_excluded: Mask, stage: str) -> None:
        """Remove rows from every fold's test set, and count them in `flow`."""
        old, sample = self.partition, self.testing.sample
        tested = np.unique(np.concatenate([fold.test for fold in old.folds]))
        if len(rows := tested[is_excluded[tested]]) == 0:
            return
        folds = (attrs.evolve(fold, test=fold.test[~is_excluded[fold.test]]) for fold in old.folds)
        self.partition = new = attrs.evolve(old, folds=[fold for fold in folds if len(fold.test)])
        # The flow ends with a training and a test stage for each fold of the first repeat.
        old_count, new_count = (2 * len(p.group_by_repeat()[0]) for p in (old, new))
        excluded = FlowStage.from_outcomes(stage, sample.y[rows], sample.outcome, "split")
        if self.is_split:
            self.flow = [*self.flow[:-old_count], excluded, *new.count_flow()[-new_count:]]
        else:
            self.flow = [*self.flow, excluded]

    def impute_test_rows(self, by: Sequence[str], seed: int) -> None:
        """Under multiple imputation, add the completed test rows to `partition`."""
        if isinstance(self.testing.sample.imputer, MultipleImputer):
            groups = read_groups(self.testing, by, np.arange(len(self.testing.sample)))
            self.partition = self.partition.impute_test_rows(groups, seed)

    def build_test_set(self) -> TestSet:
        """Describe the tested rows, with the held-out groups or windows as subgroups."""
        test_set = self.partition.build_test_set(self.testing)
        if self.splitter is None and not self.is_split:  # no training range applies
            baseline = test_set.repeats[0].baseline if self.baseline is None else self.baseline
            repeat = Repeat.from_single_model(len(test_set.indices), baseline)
            return attrs.evolve(test_set, repeats=[repeat])
        splitter = None if self.splitter is None else self.splitter.plugin
        if splitter is None or not (splitter.scores_folds or splitter.reads == "groups"):
            return test_set
        if not splitter.scores_folds:
            groups = read_groups(self.testing, [get_key_column(splitter)], test_set.indices)
            return attrs.evolve(test_set, groups=groups)
        name = get_key_column(splitter) if splitter.reads == "times" else "fold"
        fold = test_set.repeats[0].fold
        labels = (self.partition.folds[i].label for i in self.partition.group_by_repeat()[0])
        groups = [Group(name, label or str(k + 1), fold == k) for k, label in enumerate(labels)]
        return attrs.evolve(test_set, groups=groups)


def _is_open(factor: str, sample: Sample, learners: Sequence[Learner]) -> bool:
    """Return whether every learner that is given the factor predicts any level of it."""
    return factor in sample.reserved or all(
        learner.takes_new_levels or factor in learner.list_groups() for learner in learners
    )
