"""The interface of an outcome type: everything that differs by the outcome's kind."""

import abc
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import attrs
import pandas as pd

from heldout.arrays import Array, Index
from heldout.contracts.calibration_tests import CalibrationTests
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.metric import Metric
from heldout.contracts.plugin import LabelledPlugin, Plugin
from heldout.contracts.repeat import Repeat
from heldout.contracts.scored import Scored
from heldout.data.cells import Label
from heldout.data.cohort import Cohort
from heldout.data.outcome_encoding import OutcomeEncoding
from heldout.data.roles import match_kind
from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import SettingsError
from heldout.messages import Note


@attrs.frozen
class OutcomeType(OutcomeEncoding[Sample]):
    """An outcome column, with all the behaviour of its kind. Only its subclasses know the kinds."""

    calibration_tests: ClassVar[CalibrationTests]
    # The values of `calibrate`'s `method`.
    calibration_methods: ClassVar[tuple[str, ...]]
    # The title and plots of each section of a page that shows the predictions.
    report_sections: ClassVar[Mapping[str, tuple[str, ...]]]
    # What a page says above the scores of the views that are not primary.
    class_caption: ClassVar[str] = ""

    def describe_methods(self, study: Mapping[str, Any]) -> Iterator[str]:
        """Yield the sentences of a report's Methods that define the outcome."""
        event = "" if self.event is None else f", with {self.event} as the event"
        yield f"The outcome was {self.name} ({self.kind}{event})."

    def describe_cohort(self, cohort: Cohort) -> tuple[list[Note], dict[str, Any]]:
        """Return the notes and settings that say how the outcomes of `cohort` are scored."""
        return [], {}

    def describe_coding(self, cohort: Cohort) -> str:
        """Return how the outcomes of `cohort` were interpreted, for a printed fit; or ""."""
        return ""

    # Plugins and views

    def adapt_plugin[T: Plugin](self, kind: str, plugin: T, is_default: bool) -> T | None:
        """Return the plugin, or a wrapper of it, that serves this outcome; None if it cannot.

        A splitter or resampler that suits both a binary and a continuous outcome suits any.
        """
        is_general = kind in ("splitter", "resampler") and set(Plugin.outcomes) <= set(
            plugin.outcomes
        )
        return plugin if is_general or match_kind(self.kind, plugin.outcomes) else None

    def list_views(self, cohort: Cohort, indices: Index) -> list[View]:
        """Return the ways in which predictions of the rows `indices` of `cohort` are scored."""
        return [View(self)]

    # The baseline and the threshold

    @abc.abstractmethod
    def parse_baseline(self, baseline: object) -> Distribution:
        """Return the prediction that `evaluate`'s `baseline` describes, as one row."""

    def check_threshold(self, threshold: object) -> None:
        """Raise `SettingsError` unless `threshold` is valid for this outcome."""
        raise SettingsError(
            f"`threshold` is for a predicted risk, and {self.name!r} is {self.kind}."
        )

    # Predictions

    @abc.abstractmethod
    def parse_predictions(self, columns: Mapping[str, tuple[str, Array]]) -> Predictive:
        """Interpret stored predictions.

        Args:
            columns: Maps each parameter to its column's name and values. A prediction that is a
                single column has the parameter "".
        """

    def convert_marker(self, risks: Array) -> Predictive:
        """Return the prediction that ranks rows as `risks` does."""
        raise SettingsError(
            f"`markers` is for a binary or time-to-event outcome, and {self.name!r} is "
            f"{self.kind}. Name its predictions in `predictions`."
        )

    @abc.abstractmethod
    def score_rows(self, rows: Scored) -> dict[str, Any]:
        """Return the kind's columns of a report's `scores` table."""

    def describe_predictions(self, rows: Scored) -> dict[str, Any]:
        """Return the kind's columns of a result's `predictions` table."""
        return {"observed": rows.y, "predicted": rows.prediction.point}

    def tabulate_prediction(
        self, prediction: Distribution, quantiles: Mapping[str, float]
    ) -> dict[str, Any]:
        """Return `predicted`, each of `quantiles`, and the kind's other `predict_table` columns."""
        columns = {name: prediction.quantile(q) for name, q in quantiles.items()}
        return {"predicted": prediction.point} | columns

    def build_curves(self, rows: Scored) -> dict[str, pd.DataFrame]:
        """Return a result's tables of curves for one learner."""
        return {}

    @abc.abstractmethod
    def fit_calibrator(self, rows: Scored, method: str, group: str) -> Calibrator:
        """Learn a correction from held-out rows. `group` describes them in an error."""

    # Examples for the conformance kit

    @classmethod
    @abc.abstractmethod
    def simulate_columns(cls, signal: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return outcome columns that increase with `signal`, and the roles that name them."""

    @abc.abstractmethod
    def simulate_prediction(self, sample: Sample, noise: Array, inverted: bool) -> Distribution:
        """Return calibrated predictions with ties or, if `inverted`, anticorrelated ones."""


@attrs.frozen(eq=False)
class View:
    """The rows as they are. A subclass derives others, such as one cause by a horizon.

    Attributes:
        outcome: Supplies the calibration tests and the curves of the view's rows.
        keys: The columns that identify the view in every table, such as its horizon.
        prefix: What a finding about the view starts with.
        is_primary: Its scores go in `metrics`, `subgroups`, `contrasts` and `overall`, and its
            rows in `predictions` and `scores`. Otherwise its scores go in `classes`.
        is_tested: It has rows in `marginal`, `conditional` and `tail`.
        has_rows: It has curves and diagnostics. Otherwise it has only scores.
    """

    outcome: OutcomeType
    keys: Mapping[str, Label] = attrs.field(factory=dict)
    prefix: str = ""
    is_primary: bool = True
    is_tested: bool = True
    has_rows: bool = True

    def pair(
        self, sample: Sample, prediction: Predictive, repeat: Repeat, threshold: float | None
    ) -> Scored:
        """Return the rows with their predictions, as this view's metrics receive them."""
        return Scored.from_sample(sample, prediction, repeat.fold, repeat.baseline, threshold)

    def select_metrics(
        self, metrics: Sequence[LabelledPlugin[Metric]]
    ) -> Sequence[LabelledPlugin[Metric]]:
        """Return the view's share, or version, of the metrics that serve the outcome."""
        return metrics

    def count_events(self, sample: Sample) -> float:
        """Return the number of events that the view scores, or NaN if the outcome has none."""
        return sample.outcome.count_events(sample.y)

    def label_tables(self, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        return {name: self.label_table(table) for name, table in tables.items()}

    def label_table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with `keys` as its first columns."""
        return table.assign(**self.keys)[[*self.keys, *table.columns]] if self.keys else table


def get_outcome_type(encoding: OutcomeEncoding[Sample]) -> OutcomeType:
    """Narrow the type of `sample.outcome`."""
    assert isinstance(encoding, OutcomeType)
    return encoding
