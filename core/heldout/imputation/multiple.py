"""Multiple imputation of a sample's predictors, from its own rows, outcomes and design."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.data.features import Column, Features
from heldout.data.groups import Group
from heldout.data.imputer_spec import MultipleImputer
from heldout.data.sample import Sample
from heldout.data.validation import check_observed
from heldout.execution.seeds import Stream, make_generator
from heldout.execution.tasks import limit_threads
from heldout.imputation.chained_equations import draw_imputations
from heldout.imputation.imputations import Imputations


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
    with limit_threads():
        auxiliary = _build_auxiliary(sample, groups)
        return draw_imputations(sample.x, auxiliary, sample.counts, count, rng)


def reduce_imputations(sample: Sample) -> Sample:
    """Return the sample as a refit imputes it."""
    if not isinstance(sample.imputer, MultipleImputer):
        return sample
    return attrs.evolve(sample, imputer=sample.imputer.reduce_for_refits())


def complete_groups(groups: Sequence[Group], imputations: Imputations, index: int) -> list[Group]:
    """Assign each row that lacks a `by` value to the group of its imputed value."""
    x, completed = imputations.x, []
    values = imputations.complete(index).values if groups else x.values
    for group in groups:
        if group.by not in x.names or not np.isnan(x.select([group.by]).values).any():
            completed.append(group)
            continue
        j = x.names.index(group.by)
        observed = x.values[group.members, j]
        if not np.isnan(observed).all():
            is_imputed = np.isnan(x.values[:, j]) & np.isin(values[:, j], observed)
            completed.append(Group(group.by, group.label, group.members | is_imputed, True))
    return completed


def _build_auxiliary(sample: Sample, groups: Sequence[Group]) -> Features:
    numbers = sample.outcome.build_imputation_terms(sample)
    if sample.weights is not None:
        numbers.append(sample.weights)
    factors: list[Array] = [c * 1.0 for c in (sample.strata, sample.cluster) if c is not None]
    for by in dict.fromkeys(g.by for g in groups if g.by not in sample.x.names):
        factors.append(np.argmax([g.members for g in groups if g.by == by], axis=0) * 1.0)
    # A cluster that is one row says nothing, and its intercept would absorb that row's residual.
    factors = [codes for codes in factors if len(np.unique(codes)) < len(sample)]
    columns = [Column("")] * len(numbers) + [Column("", ())] * len(factors)
    return Features(tuple(columns), np.column_stack([*numbers, *factors]))
