"""Multiple imputation of a sample's predictors, from its own rows, outcomes and design."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.arrays import Index, LazySequence
from heldout.data.cohort import Cohort
from heldout.data.features import Column, Features
from heldout.data.groups import Group, read_groups
from heldout.data.imputer_spec import MultipleImputer
from heldout.data.sample import Sample
from heldout.data.validation import check_observed
from heldout.errors import DataError
from heldout.execution.seeds import Stream, make_generator
from heldout.execution.tasks import limit_threads
from heldout.imputation.chained_equations import MAX_FIXED_LEVELS, draw_imputations
from heldout.imputation.imputations import Imputations
from heldout.progress import show_progress


def impute_sample(
    sample: Sample,
    seed: int,
    index: int = 0,
    groups: Sequence[Group] = (),
    subject: str = "the training rows",
) -> Imputations | None:
    """Return the imputations that `sample.imputer` asks for: one, if nothing is missing.

    Args:
        index: Gives each set of rows its own random numbers.
        groups: The subgroups that will be compared. They are among the predictors of the
            imputation model, which would otherwise make them alike.
        subject: What an error calls the rows.
    """
    if not isinstance(sample.imputer, MultipleImputer):
        return None
    check_observed(sample.x, subject)
    count = sample.imputer.count if np.isnan(sample.x.values).any() else 1
    rng = make_generator(seed, Stream.IMPUTATION, index)
    with show_progress(f"Imputing {subject}"), limit_threads():
        auxiliary = _build_auxiliary(sample, groups)
        return draw_imputations(sample.x, auxiliary, sample.counts, count, rng)


def impute_cohort(cohort: Cohort, by: Sequence[str], seed: int) -> Imputations | None:
    """As `impute_sample`, for a table of new rows that are all scored."""
    if not isinstance(cohort.sample.imputer, MultipleImputer):
        return None
    groups = read_groups(cohort, by, np.arange(len(cohort.sample)))
    return impute_sample(cohort.sample, seed, 1, groups, "the test rows")


def list_tables(x: Features, imputations: Imputations | None) -> Sequence[Features]:
    """Return each completion of `x` or, if there are no `imputations`, `x` alone."""
    return [x] if imputations is None else LazySequence(imputations.complete, len(imputations))


def reduce_imputations(sample: Sample) -> Sample:
    """Return the sample as a refit imputes it."""
    if not isinstance(sample.imputer, MultipleImputer):
        return sample
    return attrs.evolve(sample, imputer=sample.imputer.reduce_for_refits())


def complete_groups(groups: Sequence[Group], imputations: Imputations, index: int) -> list[Group]:
    """Move each row that lacks a `by` value to the group of its imputed value."""
    x, completed = imputations.x, []
    table = imputations.complete(index) if groups else x
    for group in groups:
        if group.by not in x.names:
            completed.append(group)
            continue
        before, after = (features.select([group.by]).values[:, 0] for features in (x, table))
        is_missing, observed = np.isnan(before), before[group.members]
        if not (np.isin(after[is_missing], before) | np.isnan(after[is_missing])).all():
            raise DataError(
                f"The `by` column {group.by!r} has imputed values that no row was observed to have."
            )
        members = group.members & ~is_missing | is_missing & np.isin(after, observed)
        if np.isnan(observed).all():
            members = np.isnan(after)
        if members.any():
            completed.append(Group(group.by, group.label, members, bool(is_missing.any())))
    return completed


def _build_auxiliary(sample: Sample, groups: Sequence[Group]) -> Features:
    numbers = sample.outcome.build_imputation_terms(sample)
    if sample.weights is not None:
        numbers.append(sample.weights)
    # A cluster that is one row says nothing. Many clusters are a random intercept, which needs no
    # donor in each.
    factors = [
        codes
        for codes in (sample.strata, sample.cluster)
        if codes is not None
        and (count := len(np.unique(codes))) < len(sample)
        and (count > MAX_FIXED_LEVELS or _has_donors(sample.x, codes))
    ]
    for by in dict.fromkeys(g.by for g in groups if g.by not in sample.x.names):
        codes = np.argmax([g.members for g in groups if g.by == by], axis=0)
        factors += [codes] * _has_donors(sample.x, codes)
    columns = [Column("")] * len(numbers) + [Column("", ())] * len(factors)
    return Features(tuple(columns), np.column_stack([*numbers, *factors]))


def _has_donors(x: Features, codes: Index) -> bool:
    """Return whether each group has a value of every predictor, which identifies its effects."""
    observed = (np.unique(codes[~np.isnan(values)]) for values in x.values.T)
    return min(map(len, observed)) == len(np.unique(codes))
