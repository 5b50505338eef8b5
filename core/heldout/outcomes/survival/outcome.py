"""A time to an event, with censoring and competing events."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self, cast

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.learner import Learner
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import OutcomeType, View
from heldout.contracts.plugin import Plugin
from heldout.contracts.scored import Scored
from heldout.data.cells import Label, describe_counts, read_labels, to_label
from heldout.data.class_labels import count_classes
from heldout.data.cohort import Cohort
from heldout.data.roles import Roles
from heldout.data.sample import Sample
from heldout.data.table import get_column
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.incidence import Incidence, IncidenceFunction
from heldout.distributions.predictive import Concatenation, Distribution, Predictive, to_float_array
from heldout.errors import DataError, PluginError, SettingsError, format_count, format_list
from heldout.messages import Note
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.survival import times
from heldout.outcomes.survival.adapters import HorizonLearner, build_binary_sample
from heldout.outcomes.survival.calibrators import fit_curve_calibrator
from heldout.outcomes.survival.censoring import (
    describe_censoring,
    fit_censoring_model,
)
from heldout.outcomes.survival.curves import build_curves
from heldout.outcomes.survival.diagnostics import HorizonTests
from heldout.outcomes.survival.statuses import StatusLabels, select_status_labels
from heldout.outcomes.survival.views import HorizonView
from heldout.state import savable
from heldout.stats.aalen_johansen import estimate_cumulative_hazard, estimate_incidence
from heldout.stats.censoring import FollowUp
from heldout.stats.weights import Weights

# These defaults of a binary outcome are scored only when they are named.
_NON_DEFAULT_METRICS = {
    *("mae", "rmse", "mean_error", "error_variance", "prediction_variance", "e50", "e90"),
    *("mean_log_score", "standardized_log_score"),
    *("false_positive_rate", "false_negative_rate", "accuracy", "balanced_accuracy", "f1"),
}


@savable("survival_outcome")
@attrs.frozen(kw_only=True)
class SurvivalOutcome(OutcomeType):
    """A status column, encoded as 0 for censored, 1 for the event and 2 for a competing event.

    Attributes:
        time: The name of the column of follow-up times.
        censored_label: The status that means censored.
        event_label: The status whose risk is predicted.
        competing_labels: The statuses that are competing events.
        other_censored_labels: Further statuses that mean censored.
        other_event_labels: Further statuses that count as the event.
        is_duration: Whether the times are durations. They and `horizons` are then in days.
    """

    time: str
    censored_label: Label = 0
    event_label: Label = 1
    competing_labels: tuple[Label, ...] = ()
    other_censored_labels: tuple[Label, ...] = ()
    other_event_labels: tuple[Label, ...] = ()
    is_duration: bool = False

    kind = "survival"
    has_follow_up = True
    calibration_tests = HorizonTests()
    calibration_methods = BinaryOutcome.calibration_methods
    report_sections: ClassVar = {
        "Discrimination": ("roc", "precision_recall", "over_time"),
        "Calibration": ("calibration", "incidence"),
        "Net benefit": ("decision_curve",),
    }

    @property
    def event(self) -> Label:
        labels = self._status_labels.event
        return labels[0] if len(labels) == 1 else " or ".join(map(str, labels))

    @property
    def _status_labels(self) -> StatusLabels:
        return StatusLabels(
            (self.censored_label, *self.other_censored_labels),
            (self.event_label, *self.other_event_labels),
            self.competing_labels,
        )

    @property
    def binary(self) -> BinaryOutcome:
        """The outcome of the event by a horizon."""
        return BinaryOutcome(self.name, (0, 1))

    @classmethod
    def from_table(cls, frame: pd.DataFrame, roles: Roles) -> Self:
        if roles.time is None:
            raise SettingsError(
                "outcome_kind='survival' needs `time`, the column of follow-up times."
            )
        horizons, is_duration = times.parse_horizons(roles.horizon)
        series = get_column(frame, roles.outcome)
        name, counts = str(series.name), count_classes(series)
        if not counts:
            raise DataError(f"The outcome {name!r} is missing in every row.")
        censored, event, competing = select_status_labels(name, counts, roles)
        outcome = cls(
            name=name,
            horizons=horizons,
            time=roles.time,
            censored_label=censored[0],
            event_label=event[0],
            competing_labels=competing,
            other_censored_labels=censored[1:],
            other_event_labels=event[1:],
            is_duration=is_duration,
        )
        times.check_follow_up(roles.time, outcome.encode_time(frame), horizons)
        return outcome

    def encode(self, frame: pd.DataFrame) -> Array:
        column, labels = read_labels(get_column(frame, self.name)), self._status_labels
        codes = {level: labels.find_code(level) for level in column.levels or ()}
        if unknown := {k: n for k, n in column.count_labels().items() if codes[k] is None}:
            known = ", ".join(f"{k}={list(v)}" for k, v in labels._asdict().items() if v)
            raise DataError(
                f"The status {self.name!r} should be coded as in the training rows ({known}), but "
                f"it holds {describe_counts(unknown)}. Recode it, or also name those values in "
                "`event`, `censored` or `competing` when fitting."
            )
        lookup = np.array([*codes.values(), np.nan], np.float64)
        return lookup[np.nan_to_num(column.values, nan=-1).astype(np.intp)]

    def encode_time(self, frame: pd.DataFrame) -> Array:
        series = get_column(frame, self.time)
        return times.read_follow_up_times(series, self.horizons, self.is_duration)

    def prepare_sample(self, sample: Sample, roles: Roles) -> Sample:
        is_declared = roles.censored is not None or roles.competing is not None
        if not is_declared and sample.y.all() and (sample.y == 2).any():
            raise DataError(
                f"The status {self.name!r} is never {self.censored_label!r} (censored), so it may "
                "be coded differently, as 1 and 2 often are. Say which value means censored with "
                "`censored`, and which is the event with `event`, or recode it. If no row is "
                f"censored, pass censored={self.censored_label!r}."
            )
        return sample.attach_censoring(roles.censoring_learner, sample.x)

    def describe_cohort(self, cohort: Cohort) -> tuple[list[Note], dict[str, Any]]:
        assert cohort.sample.censoring_table is not None
        model = cohort.sample.censoring_table.compute_once(fit_censoring_model)
        notes = model.build_notes()
        if counts := self._describe_statuses(cohort, 2):
            text = f"The competing events are {self.name} = {counts}"
            scope = f"at any time, among {len(cohort.sample):,} analysed rows"
            notes.append(Note("data", "event", f"{text}, {scope}."))
        return notes, {"censoring": model.describe_settings()}

    def describe_coding(self, cohort: Cohort) -> str:
        horizons = format_list((f"{horizon:g}" for horizon in self.horizons), max_count=40)
        clauses = [f"predicts the risk by {self.time} = {horizons}{' days' * self.is_duration}"]
        for code, meaning in (1, "event"), (0, "censored"), (2, "competing"):
            if counts := self._describe_statuses(cohort, code):
                clauses.append(f"{meaning}: {counts}")
        return "; ".join(clauses)

    def _describe_statuses(self, cohort: Cohort, code: int) -> str:
        """Count the labels that are encoded as `code`. Returns "" if there are none."""
        if len(rows := cohort.rows[cohort.sample.y == code]) == 0:
            return ""
        return describe_counts(count_classes(get_column(cohort.frame, self.name).iloc[rows]))

    def describe_methods(self, study: Mapping[str, Any]) -> Iterator[str]:
        yield from super().describe_methods(study)
        if self.competing_labels:
            yield (
                f"{self.name} = {format_list(self.competing_labels)} was a competing event, so "
                "risks are cumulative incidences."
            )
        horizons = format_list((f"{horizon:g}" for horizon in self.horizons), max_count=40)
        yield (
            f"Risks were scored at {horizons} {'days' if self.is_duration else 'units'} of "
            "follow-up, with inverse probability of censoring weights from "
            f"{describe_censoring(study['censoring'])}."
        )

    def is_constant(self, sample: Sample) -> bool:
        """If every row has the event, the times still differ."""
        assert sample.time is not None
        return super().is_constant(sample) and bool(sample.y[0] != 1 or np.ptp(sample.time) == 0)

    def count_events(self, y: Array) -> float:
        return float((y == 1).sum())

    def get_classes(self, y: Array) -> Index:
        return y.astype(np.intp)

    def build_imputation_terms(self, sample: Sample) -> list[Array]:
        """Each cause's indicator and Nelson-Aalen cumulative hazard (White and Royston, 2009)."""
        assert sample.time is not None
        terms = []
        for is_cause in (1.0 * (sample.y == cause) for cause in (1, 2)):
            hazard = estimate_cumulative_hazard(sample.time, is_cause, sample.case_weights)
            terms += [is_cause, hazard]
        return terms

    def adapt_plugin[T: Plugin](self, kind: str, plugin: T, is_default: bool) -> T | None:
        if self.kind in plugin.outcomes or "binary" not in plugin.outcomes:
            return super().adapt_plugin(kind, plugin, is_default)
        if is_default and (isinstance(plugin, Learner) or plugin.name in _NON_DEFAULT_METRICS):
            return None
        if isinstance(plugin, Learner | Metric) and not plugin.takes_weights:
            if is_default:
                return None
            raise SettingsError(
                f"The {kind} {plugin.name!r} has takes_weights=False, so it cannot use the "
                "censoring weights of a time-to-event outcome."
            )
        if isinstance(plugin, Learner):
            if len(self.horizons) > 1:
                raise SettingsError(
                    f"The learner {plugin.name!r} predicts the risk by one horizon; got "
                    f"horizon={list(self.horizons)}. Give one horizon, or use a survival learner."
                )
            return cast(T, HorizonLearner(plugin))
        if kind in ("metric", "estimand"):
            return plugin
        return super().adapt_plugin(kind, plugin, is_default)

    def list_views(self, cohort: Cohort, indices: Index) -> list[View]:
        sample = cohort.sample
        assert sample.time is not None
        times.check_follow_up(self.time, sample.time, self.horizons)
        sample = sample.take(indices) if len(indices) < len(sample) else sample
        return [
            HorizonView(
                self,
                {"horizon": horizon},
                f"At horizon {horizon:g}, " if len(self.horizons) > 1 else "",
                follow_up=self.build_follow_up(sample, horizon),
            )
            for horizon in self.horizons
        ]

    def build_follow_up(self, sample: Sample, horizon: float | None = None) -> FollowUp:
        assert sample.time is not None
        horizon = self.horizons[0] if horizon is None else horizon
        weights = Weights(sample.counts[None], sample.weights)
        follow_up = FollowUp(sample.time, sample.y, horizon, weights)
        if sample.censoring_table is None or sample.censoring_indices is None:
            return follow_up
        model = sample.censoring_table.compute_once(fit_censoring_model)
        curve = None if model.curve is None else model.curve.take(sample.censoring_indices)
        return attrs.evolve(follow_up, censoring=curve, is_proportional=model.is_proportional)

    def fit_baseline(self, sample: Sample) -> Distribution:
        assert sample.time is not None
        horizons = to_float_array(self.horizons)
        risks = estimate_incidence(sample.time, sample.y, sample.case_weights, horizons)
        return Incidence.from_risks(risks[None], self.horizons)

    def parse_baseline(self, baseline: object) -> Distribution:
        by_horizon = baseline if isinstance(baseline, Mapping) else {"": baseline}
        values = self._order_by_horizon(by_horizon, "`baseline`", "risk")
        risks = [self.binary.parse_baseline(value).mean for value in values]
        return Incidence.from_risks(np.transpose(risks), self.horizons)

    def check_threshold(self, threshold: object) -> None:
        self.binary.check_threshold(threshold)

    def get_default_threshold(self, baseline: Predictive) -> Array:
        return baseline.mean

    def convert_prediction(self, prediction: Predictive | Array) -> Predictive:
        if isinstance(prediction, Concatenation):
            parts = tuple(map(self.convert_prediction, prediction.parts))
            return attrs.evolve(prediction, parts=cast(tuple[Distribution, ...], parts))
        if isinstance(prediction, Incidence):
            return self._move_to_horizons(prediction)
        if isinstance(prediction, Predictive) and not isinstance(prediction, Bernoulli):
            raise PluginError(
                f"predict() returned {type(prediction).__name__} for a survival outcome."
            )
        risks = prediction.p if isinstance(prediction, Bernoulli) else to_float_array(prediction)
        risks = risks[:, None] if risks.ndim == 1 else risks
        if risks.shape[1:] != (len(self.horizons),):
            raise PluginError(
                f"predict() must return a heldout.Incidence, or a column of risks for each of "
                f"horizon={list(self.horizons)}; got shape {risks.shape}."
            )
        if ((risks < 0) | (risks > 1)).any():
            raise PluginError(
                f"predict() returned risks from {risks.min():.6g} to {risks.max():.6g}, "
                "outside [0, 1]."
            )
        return Incidence.from_risks(risks, self.horizons)

    def parse_predictions(self, columns: Mapping[str, tuple[str, Array]]) -> Predictive:
        ordered = self._order_by_horizon(columns, "A prediction", "column")
        risks = np.column_stack([self.binary.parse_predictions({"": c}).mean for c in ordered])
        falls = (np.diff(risks[:, np.argsort(self.horizons)]) < -1e-9).any(axis=1)
        if falls.sum() > len(falls) / 2:
            raise DataError(
                f"The columns {[name for name, _ in ordered]} decrease with the horizon in "
                f"{format_count(int(falls.sum()))}. If they are survival probabilities, subtract "
                "them from 1."
            )
        return Incidence.from_risks(risks, self.horizons)

    def convert_marker(self, risks: Array) -> Predictive:
        return Incidence.from_risks(np.tile(risks[:, None], len(self.horizons)), self.horizons)

    def compute_squared_errors(self, sample: Sample, prediction: Predictive) -> Array:
        follow_up = self.build_follow_up(sample)
        weights: Array = follow_up.weights.counts[0] / sample.counts
        return weights * (follow_up.y - prediction.point) ** 2

    def describe_predictions(self, rows: Scored) -> dict[str, Any]:
        follow_up = rows.follow_up
        assert follow_up is not None
        weights = follow_up.weights.counts[0] / follow_up.observed.counts[0]
        return {
            "observed": np.where(follow_up.is_censored, np.nan, rows.y),
            "predicted": rows.prediction.point,
            "time": follow_up.time,
            "status": follow_up.status.astype(np.int64),
            "censoring_weight": weights,
        }

    def score_rows(self, rows: Scored) -> dict[str, Any]:
        table = self.describe_predictions(rows)
        return table | {
            "residual": table["observed"] - table["predicted"],
            "log_density": np.where(np.isnan(table["observed"]), np.nan, rows.log_density),
        }

    def tabulate_prediction(
        self, prediction: Distribution, quantiles: Mapping[str, float]
    ) -> dict[str, Any]:
        horizons = self.horizons if len(self.horizons) > 1 else ()
        risks = {f"risk_{horizon}": prediction.cdf(horizon) for horizon in horizons}
        return super().tabulate_prediction(prediction, quantiles) | risks

    def build_curves(self, rows: Scored) -> dict[str, pd.DataFrame]:
        return build_curves(rows)

    def fit_calibrator(self, rows: Scored, method: str, group: str) -> Calibrator:
        return fit_curve_calibrator(rows, self.horizons, self.binary, method, group)

    @classmethod
    def simulate_columns(cls, signal: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        rng = np.random.default_rng(0)
        event_time = np.ceil(100 * np.exp(-signal) * rng.exponential(size=len(signal)))
        censoring_time = np.ceil(rng.uniform(0, 200, len(signal)))
        return (
            {
                "y": 1.0 * (event_time <= censoring_time),
                "time": np.minimum(event_time, censoring_time),
            },
            {"outcome": "y", "time": "time", "horizon": 50},
        )

    def simulate_prediction(self, sample: Sample, noise: Array, inverted: bool) -> Distribution:
        binary = build_binary_sample(sample)
        risks = self.binary.simulate_prediction(binary, noise, inverted).mean
        horizon = self.horizons[0]
        return Incidence.from_function(_ConstantHazard(horizon), risks[:, None], horizon)

    def _move_to_horizons(self, prediction: Incidence) -> Incidence:
        """Return curves whose `mean` is for this outcome. A `Fit` may have had other horizons."""
        for horizon in set(self.horizons) - {prediction.horizon}:
            first = prediction.take(slice(1))
            if (np.isnan(first.cdf(horizon)) & ~np.isnan(first.risk)).any():
                raise SettingsError(
                    f"The model predicts the risk by horizon={prediction.horizon:g} and no curve, "
                    f"so it cannot be scored at horizon={horizon:g}. Fit it with that `horizon`, "
                    "or use a learner that predicts a curve, such as 'cox'."
                )
        if prediction.horizon == self.horizons[0]:
            return prediction
        return Incidence.from_function(prediction.function, prediction.inputs, self.horizons[0])

    def _order_by_horizon[T](self, values: Mapping[Any, T], subject: str, noun: str) -> list[T]:
        """Return the value of each horizon. With one horizon, its key may be ""."""
        by_horizon = {
            times.convert_to_days(key) or to_label(key): value for key, value in values.items()
        }
        if set(by_horizon) == {""} and len(self.horizons) == 1:
            return [by_horizon[""]]
        if set(by_horizon) != set(self.horizons):
            actual = f"one {noun}" if "" in by_horizon else f"the keys {list(by_horizon)}"
            raise SettingsError(
                f"{subject} must map each of horizon={list(self.horizons)} to its {noun}; "
                f"got {actual}."
            )
        return [by_horizon[horizon] for horizon in self.horizons]


@attrs.frozen
class _ConstantHazard(IncidenceFunction):
    """Exponential curves, whose one input is the risk by `horizon`."""

    horizon: float

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        return np.asarray(1 - (1 - inputs[:, 0]) ** (times.clip(0) / self.horizon))

    def list_times(self) -> Array:
        return np.linspace(0, self.horizon, 51)
