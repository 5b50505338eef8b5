"""The part of the four tables that depends on the outcome's kind."""

import abc
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from heldout.contracts.scored import Scored
from heldout.data.features import Features
from heldout.data.groups import Group
from heldout.stats.significance import TestResult
from heldout.stats.smoother import DriftCurve, Smoother


class DriftWording(NamedTuple):
    """How a drift in location, or in scale, is described.

    Attributes:
        negative: What a negative drift says of the predictions.
        positive: What a positive drift says of them.
        measure: The name of the measure in a finding.
        ideal: Its value under a correct model.
        axis_label: The name of the drift in a plot.
        below_zero: What a negative value of the measure says, if that is not `negative`.
    """

    negative: str
    positive: str
    measure: str
    ideal: float
    axis_label: str
    below_zero: str = ""

    def describe_direction(self, drift: float) -> str:
        """Return what `drift` says of the predictions."""
        if self.below_zero and self.ideal + drift < 0:
            return self.below_zero
        return self.positive if drift > 0 else self.negative


class LevelTest(NamedTuple):
    """Tests of location and scale in some rows.

    Attributes:
        note: The reason if a test is undefined.
        location_wording: Replaces the outcome type's wording, where that would misstate the drift.
    """

    location: TestResult = TestResult()
    scale: TestResult = TestResult()
    note: str = ""
    location_wording: DriftWording | None = None

    def get_wording(self, part: str) -> DriftWording | None:
        """Return the wording that replaces the outcome type's for "location" or "scale"."""
        return self.location_wording if part == "location" else None


class Claim(NamedTuple):
    """What a test would mean if it is significant after adjustment.

    Attributes:
        topic: Of the claims with one topic, only the strongest is reported.
        implied_by: Topics that make this claim redundant if one of them is significant.
        is_overall: It concerns all the rows, and is reported first.
        table_p: The p-value as a reader sees it: adjusted only for the tests of its own table.
    """

    topic: str
    finding: str
    p_value: float
    implied_by: tuple[str, ...] = ()
    is_overall: bool = False
    table_p: float = math.nan

    def add_prefix(self, prefix: str) -> Claim:
        """Return the claim about the view that `prefix` describes."""
        if not prefix:
            return self
        implied_by = tuple(prefix + topic for topic in self.implied_by)
        finding = add_prefix(prefix, self.finding)
        return self._replace(topic=prefix + self.topic, finding=finding, implied_by=implied_by)


def add_prefix(prefix: str, sentence: str) -> str:
    """Return the sentence as the continuation of `prefix`, if there is one."""
    return prefix + sentence[0].lower() + sentence[1:] if prefix else sentence


class CalibrationTests(abc.ABC):
    """An outcome type's tests of predicted distributions."""

    wording: ClassVar[Mapping[str, DriftWording]]

    @abc.abstractmethod
    def test_levels(self, parts: Sequence[Scored]) -> list[LevelTest]:
        """Test location and scale in each set of rows."""

    @abc.abstractmethod
    def fit_drift(
        self, rows: Scored, smoother: Smoother
    ) -> tuple[dict[str, list[DriftCurve]], str]:
        """Return each covariate's smooths of "location" and "scale", and why one is absent."""

    @abc.abstractmethod
    def test_tails(self, rows: Scored) -> Iterator[dict[str, Any]]:
        """Yield the rows of the `tail` table."""

    @abc.abstractmethod
    def describe_tail(self, row: Mapping[str, Any]) -> Iterator[Claim]:
        """Yield a claim for each test in a row of the `tail` table."""

    def describe_precision(self, rows: Scored) -> str:
        """Return a finding if there are too few rows to judge calibration, and otherwise ""."""
        return ""

    @abc.abstractmethod
    def build_plot_tables(
        self, rows: Scored, x: Features, groups: Sequence[Group]
    ) -> dict[str, pd.DataFrame]:
        """Return the tables that the report's plots draw."""
