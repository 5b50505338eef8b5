"""The calibrators of each group of rows."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator, IdentityCalibrator
from heldout.data.features import Column
from heldout.data.table import get_column
from heldout.distributions.predictive import Distribution
from heldout.fitted.open_schema import list_new_labels
from heldout.state import savable
from heldout.training.trained import Uncertainty


@savable("calibration_map")
@attrs.frozen(eq=False)
class CalibrationMap:
    """For each uncertainty setting, a calibrator for each level of `by`, or a single one.

    Attributes:
        unit_counts: The number of people or clusters behind each level's calibrator: 0 for a level
            that is left as it was. Empty if that was not recorded.
    """

    by: Column | None
    calibrators: Mapping[Uncertainty, Sequence[Calibrator]]
    unit_counts: tuple[int, ...] = ()

    def add_levels(self, frame: pd.DataFrame) -> CalibrationMap:
        """Return a map that leaves the new levels of `frame` unchanged."""
        assert self.by is not None
        new = list_new_labels(self.by, get_column(frame, self.by.name))
        return CalibrationMap(
            Column(self.by.name, (*(self.by.levels or ()), *new)),
            {k: (*c, *[IdentityCalibrator()] * len(new)) for k, c in self.calibrators.items()},
            self.unit_counts and (*self.unit_counts, *[0] * len(new)),
        )

    def compose(self, later: CalibrationMap) -> tuple[CalibrationMap, ...]:
        """Return maps that apply this one and then `later`: one, if no level has rows in both."""
        if self.by != later.by or not self.unit_counts:
            return self, later
        counts = np.array([self.unit_counts, later.unit_counts])
        is_unused = [isinstance(c, IdentityCalibrator) for c in later.calibrators["total"]]
        if counts[0][np.logical_not(is_unused)].any():
            return self, later
        calibrators = {
            setting: tuple(
                (self if keeps_earlier else later).calibrators[setting][code]
                for code, keeps_earlier in enumerate(is_unused)
            )
            for setting in self.calibrators
        }
        return (CalibrationMap(self.by, calibrators, tuple(counts.sum(axis=0).tolist())),)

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
        notes = []
        for code, group in enumerate(describe_groups(self.by)):
            calibrator = self.calibrators[uncertainty][code]
            text = calibrator.describe()
            if calibrator.min_unit_count and self.unit_counts:
                count = self.unit_counts[code]
                units = "person or cluster" if count == 1 else "people or clusters"
                text += f", from {count:,} {units}"
                if count < calibrator.min_unit_count:
                    text += f". That is too few: use {calibrator.min_unit_count} or more"
            notes += [f"calibration{group} {text}"] * bool(text)
        return notes


def describe_groups(by: Column | None) -> list[str]:
    """Return the clause that names each group."""
    return [""] if by is None else [f" where {by.name} is {label}" for label in by.levels or ()]
