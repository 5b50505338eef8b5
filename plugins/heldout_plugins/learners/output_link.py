"""The map from a model's linear outputs to a binary, continuous or multiclass prediction."""

from typing import Self

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Categorical, Sample, Scaling
from heldout_plugins.learners.outcome_scaling import invert_link, scale_outcome


@heldout.savable("output_link")
@attrs.frozen(eq=False)
class OutputLink:
    """A logistic link unless one of the attributes is set.

    Attributes:
        scaling: The scaling of a continuous outcome.
        labels: The classes in the training rows of a multiclass outcome. Others have probability 0.
    """

    scaling: Scaling | None = None
    labels: tuple[str | int | float, ...] = ()

    @classmethod
    def learn(cls, sample: Sample) -> tuple[Self, Array]:
        """Return the link and the training target, which for classes is an index into `labels`."""
        if sample.kind != "multiclass":
            scaling, target = scale_outcome(sample)
            return cls(scaling), target
        classes, indices = np.unique(sample.y.astype(np.intp), return_inverse=True)
        labels = sample.outcome.labels or ()
        return cls(labels=tuple(labels[index] for index in classes)), indices.astype(np.float64)

    def apply(self, scores: Array) -> Categorical | Array:
        """Convert `scores`, shape (rows, outputs). There is one output, or one for each label."""
        if self.labels:
            return Categorical(scipy.special.softmax(scores, axis=1), self.labels)
        return invert_link(scores[:, 0], self.scaling)
