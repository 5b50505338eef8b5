"""Calibrators: corrections to a model's predictions, learned from other rows."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import attrs

from heldout.arrays import Array
from heldout.distributions.predictive import Distribution
from heldout.state import savable


class Calibrator(abc.ABC):
    """A correction of predictions. Each outcome type supplies its own.

    Attributes:
        min_unit_count: The fewest people that it should learn from. If positive, its note gives
            their number.
    """

    min_unit_count: ClassVar[int] = 0

    @abc.abstractmethod
    def apply(self, prediction: Distribution) -> Distribution:
        """Return the corrected predictions."""

    @abc.abstractmethod
    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        """Return the lines that apply it to `outputs`: the names of the risks or probabilities."""

    def describe(self) -> str:
        """Return what it changes, as the predicate of a sentence, or "" for no note."""
        return ""


class Link(abc.ABC):
    """The map from a model's prediction to its linear predictor, on which an update regresses."""

    @abc.abstractmethod
    def compute(self, prediction: Distribution) -> Array:
        """Return each row's linear predictor."""

    @abc.abstractmethod
    def format_expression(self) -> str:
        """Return it in terms of the results of the model's equation, such as `risk`."""


@savable("identity_calibrator")
@attrs.frozen
class IdentityCalibrator(Calibrator):
    """For a level that the model was trained on, and that the calibration rows lack."""

    def apply(self, prediction: Distribution) -> Distribution:
        return prediction

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        return []
