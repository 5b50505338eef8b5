"""Standardisation of a continuous outcome, for learners that also fit binary outcomes."""

import scipy

from heldout import Array, Sample, Scaling


def scale_outcome(sample: Sample) -> tuple[Scaling | None, Array]:
    """Return the outcome's scaling (None for a binary outcome) and the training target."""
    scaling = None if sample.kind == "binary" else Scaling.learn(sample.y, sample.case_weights)
    return scaling, sample.y if scaling is None else scaling.apply(sample.y)


def invert_link(score: Array, scaling: Scaling | None) -> Array:
    """Convert `score` to the outcome's units, or from log odds if `scaling` is None."""
    return scipy.special.expit(score) if scaling is None else scaling.invert(score)
