"""Rows that belong to the population although their outcome is missing: `y` is NaN in them."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.data.groups import Group
from heldout.data.sample import Sample
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import impute_sample
from heldout.outcomes.binary.outcome import BinaryOutcome


def select_known_outcomes(sample: Sample) -> Sample:
    is_known = ~np.isnan(sample.y)
    return sample if is_known.all() else sample.take(is_known)


def build_response_sample(sample: Sample) -> Sample:
    """Return the rows with a binary outcome: whether their own outcome is known."""
    outcome = BinaryOutcome(sample.outcome.name, ("missing", "known"))
    return attrs.evolve(sample, y=1.0 * ~np.isnan(sample.y), time=None, outcome=outcome)


def impute_covariates(sample: Sample, groups: Sequence[Group], seed: int) -> Imputations | None:
    """Impute a row given its outcome if that is known, and otherwise given that it is missing."""
    is_known = ~np.isnan(sample.y)
    known_groups = [attrs.evolve(group, members=group.members[is_known]) for group in groups]
    subject = "the analysed rows"
    known = impute_sample(select_known_outcomes(sample), seed, 0, known_groups, subject)
    if known is None or is_known.all():
        return known
    imputations = impute_sample(build_response_sample(sample), seed, 1, groups, subject)
    assert imputations is not None
    imputations.values[:, is_known[np.nonzero(np.isnan(sample.x.values))[0]]] = known.values
    return imputations
