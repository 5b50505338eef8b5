"""The repeated folds on which the nuisance models are cross-fitted."""

import contextlib
from collections.abc import Sequence

import attrs
import numpy as np

from heldout.analyses.effects.estimator import EffectProblem
from heldout.arrays import Index
from heldout.contracts.splitter import Fold
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.errors import DataError, format_count
from heldout.splitting.folds import make_inner_folds

NO_FOLDS_NOTE = "too few exposed, unexposed or events for cross-fitting"
# The folds' share of an estimate's variance falls as rows are added, while their cost rises.
_MAX_REPEATS, _MIN_REPEATS, _REPEATED_ROW_BUDGET = 10, 2, 100_000
_MAX_NOTE_COUNT = 3


def make_repeated_folds(problem: EffectProblem) -> list[list[Fold]]:
    """Return the folds of each repeat in which every training set is usable."""
    sample, seed = problem.cohort.sample, problem.context.learner_seed
    if _has_nested_factor(problem.exposure.select_covariates(sample.x), sample.cluster):
        # With whole clusters held out, no model could adjust for that factor.
        sample = attrs.evolve(sample, cluster=None)
    row_budget = 0 if problem.is_bias_only else _REPEATED_ROW_BUDGET // problem.imputation_count
    repeat_count = min(max(row_budget // len(sample), _MIN_REPEATS), _MAX_REPEATS)
    repeats = []
    for repeat in range(repeat_count):
        with contextlib.suppress(DataError):
            folds = make_balanced_folds(sample, problem.levels, seed + repeat)
            repeats.append([attrs.evolve(fold, repeat=repeat) for fold in folds])
    return repeats


def _has_nested_factor(x: Features, cluster: Index | None) -> bool:
    """Return whether `x` has a factor each of whose levels occurs in only one cluster."""
    return cluster is not None and any(
        len(np.unique(codes * (cluster.max() + 1) + cluster)) == len(np.unique(codes))
        for column, codes in zip(x.columns, x.values.T, strict=True)
        if column.levels is not None
    )


def summarize_fold_notes(notes: Sequence[str]) -> list[str]:
    """Return the first notes and a count of the rest, since each fold may add its own."""
    if (omitted_count := len(notes) - _MAX_NOTE_COUNT) <= 0:
        return list(notes)
    return [*notes[:_MAX_NOTE_COUNT], f"the fits have {format_count(omitted_count, 'more note')}"]


def make_balanced_folds(sample: Sample, levels: Index, seed: int) -> list[Fold]:
    """Return inner folds that are also balanced by exposure level and by missing outcomes."""
    is_missing, level_count = np.isnan(sample.y), int(levels.max()) + 1
    if is_missing.any():  # the splitter needs every row's class
        median = np.nanquantile(sample.y, 0.5, method="lower")
        sample = attrs.evolve(sample, y=np.where(is_missing, median, sample.y))
    if sample.cluster is None:
        strata = 0 if sample.strata is None else sample.strata
        codes = levels + level_count * (is_missing + 2 * strata)
        sample = attrs.evolve(sample, strata=codes.astype(np.intp))
    folds = make_inner_folds(sample, seed)
    for fold in folds:
        if not np.bincount(levels[fold.train], ~is_missing[fold.train], level_count).all():
            raise DataError("The training rows of a fold have no outcome at some exposure level.")
    return folds


def index_folds(folds: Sequence[Fold]) -> Index:
    """Return the index of the fold that tests each row."""
    indices = np.empty(sum(len(fold.test) for fold in folds), np.intp)
    for index, fold in enumerate(folds):
        indices[fold.test] = index
    return indices
