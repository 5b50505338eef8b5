"""The classes of a multiclass outcome that occur in the training rows."""

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Index, Mask, Sample


def encode_present_classes(sample: Sample) -> tuple[Mask, Index]:
    """Return whether each class occurs in `sample`, and each row's index among those that do."""
    present, codes = np.unique(sample.y, return_inverse=True)
    return np.isin(np.arange(len(sample.outcome.labels or ())), present), codes


@heldout.savable("single_class_model")
@attrs.frozen(eq=False)
class SingleClassModel(heldout.Model):
    """Predicts the only class of the training rows."""

    is_present: Mask

    def predict(self, x: Features) -> Array:
        return np.tile(self.is_present.astype(np.float64), (len(x), 1))
