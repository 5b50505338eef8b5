"""Rows that belong to the population although a covariate, or their outcome `y`, is NaN."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.analyses.effects.exposure import MAX_LEVEL_COUNT
from heldout.data.groups import Group
from heldout.data.sample import Sample
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import impute_sample
from heldout.outcomes.binary.outcome import BinaryOutcome

_MIN_DONOR_COUNT, _DONORS_PER_TERM = 50, 5


def select_known_outcomes(sample: Sample) -> Sample:
    is_known = ~np.isnan(sample.y)
    return sample if is_known.all() else sample.take(is_known)


def build_response_sample(sample: Sample) -> Sample:
    """Return the rows with a binary outcome: whether their own outcome is known."""
    outcome = BinaryOutcome(sample.outcome.name, ("missing", "known"))
    return attrs.evolve(sample, y=1.0 * ~np.isnan(sample.y), time=None, outcome=outcome)


def impute_covariates(
    sample: Sample, exposure: str, groups: Sequence[Group], seed: int
) -> Imputations | None:
    """Impute each row from the narrowest set of comparable rows that is large enough.

    A row without an outcome is imputed given that it has none. The others are imputed given their
    outcome, and within their exposure level: one model for all levels would assume that the effect
    is the same for everyone.
    """
    is_known, is_missing = ~np.isnan(sample.y), np.isnan(sample.x.values)
    subject = "the analysed rows"
    source = sample if is_known.all() else build_response_sample(sample)
    if (imputations := impute_sample(source, seed, 0, groups, subject)) is None:
        return None
    codes = sample.x.select([exposure]).values[:, 0]
    levels = (is_known & (codes == code) for code in np.unique(codes)[:MAX_LEVEL_COUNT])
    min_count = max(_MIN_DONOR_COUNT, _DONORS_PER_TERM * len(sample.x.terms))
    subsets = [] if is_known.all() else [is_known]
    subsets += [rows for rows in levels if (~is_missing[rows]).sum(axis=0).min() >= min_count]
    for index, rows in enumerate(subsets, start=1):
        selected = [attrs.evolve(group, members=group.members[rows]) for group in groups]
        part = impute_sample(sample.take(rows), seed, index, selected, subject)
        assert part is not None
        imputations.values[:, rows[np.nonzero(is_missing)[0]]] = part.values
    return imputations
