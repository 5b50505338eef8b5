"""The interface of an outcome type: everything that differs by the outcome's kind."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.data.cells import Label
from heldout.data.cohort import Cohort
from heldout.data.roles import OutcomeKind, Roles
from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import SettingsError
from heldout.evaluation.calibration_tests import CalibrationTests
from heldout.evaluation.record import RunRecord
from heldout.evaluation.views import View
from heldout.execution.context import RunContext
from heldout.plugins.base import Plugin
from heldout.plugins.scored import Scored
from heldout.stats.censoring import FollowUp
from heldout.training.calibrators import Calibrator


@attrs.frozen
class OutcomeType(abc.ABC):
    """An outcome column, with the behaviour of its kind. Only its subclasses know the kinds.

    Attributes:
        name: The column's name.
        labels: The class labels in the order of their codes, or None if it has no classes.
        horizons: The times by which a risk is predicted, if the outcome is a time to event.
        kind: The name by which plugins declare it in `outcomes`.
    """

    name: str
    labels: tuple[Label, ...] | None = None
    horizons: tuple[float, ...] = attrs.field(default=(), kw_only=True)

    kind: ClassVar[OutcomeKind]
    calibration_tests: ClassVar[CalibrationTests]
    # Whether a model may predict a bare point in place of a distribution.
    allows_points: ClassVar[bool] = False
    # Whether an observed outcome has a z-score and a centile.
    has_centiles: ClassVar[bool] = False
    # The values of `calibrate`'s `method`.
    calibration_methods: ClassVar[tuple[str, ...]]
    # The title and plots of each section of a page that shows the predictions.
    report_sections: ClassVar[Mapping[str, tuple[str, ...]]]

    @property
    def event(self) -> Label | None:
        """The label whose risk is predicted, if there is one."""
        return None

    # Encoding and stratification

    @classmethod
    @abc.abstractmethod
    def from_table(cls, frame: pd.DataFrame, roles: Roles) -> Self:
        """Describe the outcome of a table. Raises `DataError` if it is not of this kind."""

    @abc.abstractmethod
    def encode(self, frame: pd.DataFrame) -> Array:
        """Return each row's outcome as a number, NaN where it is missing."""

    def encode_time(self, frame: pd.DataFrame) -> Array | None:
        """Return each row's follow-up time, if the kind has one."""
        return None

    def prepare_sample(self, sample: Sample, roles: Roles) -> Sample:
        """Validate a table's analysed rows, and add what the kind needs from `roles`."""
        return sample

    def build_follow_up(self, sample: Sample, horizon: float | None = None) -> FollowUp | None:
        """Return the follow-up to `horizon`, by default the first, if the kind has one."""
        return None

    def describe_cohort(self, cohort: Cohort) -> RunRecord:
        """Return the notes and settings that say how the outcomes of `cohort` are scored."""
        return RunRecord()

    def is_constant(self, sample: Sample) -> bool:
        """Return whether the outcomes are all the same, so that nothing can be learned."""
        return bool(np.ptp(sample.y) == 0)

    def count_events(self, y: Array) -> float:
        """Return the number of events, or NaN if the kind has none."""
        return np.nan

    def get_classes(self, y: Array) -> Index | None:
        """Return the codes by which splits are stratified, or None if they are not."""
        return None if self.labels is None else y.astype(np.intp)

    # Plugins and views

    def adapt_plugin[T: Plugin](self, kind: str, plugin: T, is_default: bool) -> T | None:
        """Return the plugin, or a wrapper of it, that serves this outcome; None if it cannot.

        A splitter or resampler that suits both a binary and a continuous outcome suits any.
        """
        is_general = kind in ("splitter", "resampler") and set(Plugin.outcomes) <= set(
            plugin.outcomes
        )
        return plugin if is_general or self.kind in plugin.outcomes else None

    def list_views(self, cohort: Cohort, indices: Index, context: RunContext) -> list[View]:
        """Return the ways in which predictions of the rows `indices` of `cohort` are scored."""
        return [View(self)]

    # The baseline and the threshold

    @abc.abstractmethod
    def fit_baseline(self, sample: Sample) -> Distribution:
        """Return the prediction from the outcomes alone, as one row."""

    @abc.abstractmethod
    def parse_baseline(self, baseline: object) -> Distribution:
        """Return the prediction that `evaluate`'s `baseline` describes, as one row."""

    def check_threshold(self, threshold: object) -> None:
        """Raise `SettingsError` unless `threshold` is valid for this outcome."""
        raise SettingsError(
            f"`threshold` is for a predicted risk, and {self.name!r} is {self.kind}."
        )

    def get_default_threshold(self, baseline: Predictive) -> Array | None:
        """Return each row's threshold when the user gives none."""
        return None

    # Predictions

    @abc.abstractmethod
    def convert_prediction(self, prediction: Predictive | Array) -> Predictive:
        """Interpret a model's output. Raises `PluginError` if it is of another kind."""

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

    def compute_squared_errors(self, sample: Sample, prediction: Predictive) -> Array:
        """Return each row's loss for permutation importance."""
        return (sample.y - prediction.point) ** 2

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
