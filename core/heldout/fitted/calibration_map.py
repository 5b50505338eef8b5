"""The calibrators of each group of rows."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.data.features import Column
from heldout.data.table import get_column
from heldout.distributions.predictive import Distribution
from heldout.state import savable
from heldout.training.trained import Uncertainty


@savable("calibration_map")
@attrs.frozen(eq=False)
class CalibrationMap:
    """For each uncertainty setting, a calibrator for each level of `by`, or a single one."""

    by: Column | None
    calibrators: Mapping[Uncertainty, Sequence[Calibrator]]

    def encode_groups(self, frame: pd.DataFrame) -> Array:
        """Return each row's group code, NaN where it has none."""
        if self.by is None:
            return np.zeros(len(frame))
        return self.by.encode(get_column(frame, self.by.name))

    def apply(
        self, prediction: Distribution, groups: Index, uncertainty: Uncertainty
    ) -> Distribution:
        """Correct each row's prediction with the calibrator of its group."""
        parts: list[Distribution] = [
            self.calibrators[uncertainty][code].apply(prediction.take(groups == code))
            for code in np.unique(groups)
        ]
        return parts[0].concatenate(parts).take(np.argsort(np.argsort(groups, kind="stable")))

    def list_notes(self, uncertainty: Uncertainty) -> list[str]:
        """Return what each calibrator changes."""
        groups = describe_groups(self.by)
        texts = (calibrator.describe() for calibrator in self.calibrators[uncertainty])
        return [f"calibration{g} {text}" for g, text in zip(groups, texts, strict=True) if text]


def describe_groups(by: Column | None) -> list[str]:
    """Return the clause that names each group."""
    return [""] if by is None else [f" where {by.name} is {label}" for label in by.levels or ()]
