"""An outcome with two classes."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self, cast

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.outcome_type import OutcomeType
from heldout.contracts.scored import Scored
from heldout.data.cells import Label, describe_counts, is_ordered, read_labels
from heldout.data.class_labels import count_classes, find_label, normalize_case, order_binary_labels
from heldout.data.roles import Roles
from heldout.data.sample import Sample
from heldout.data.table import get_column, get_source
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import DataError, PluginError, SettingsError
from heldout.outcomes.binary.calibrators import IsotonicCalibrator, LogisticCalibrator
from heldout.outcomes.binary.curves import RiskDistribution, build_roc_over_folds
from heldout.outcomes.binary.diagnostics import RiskTests
from heldout.state import savable

# If the values beyond the commonest two are rarer than this, they are probably not classes.
_MAX_STRAY_PROPORTION = 0.05


@savable("binary_outcome")
@attrs.frozen
class BinaryOutcome(OutcomeType):
    """`labels` holds what counts as 0, then the event."""

    labels: tuple[Label, Label]

    kind = "binary"
    is_categorical = True
    calibration_tests = RiskTests()
    calibration_methods = ("logistic", "intercept", "isotonic")
    report_sections: ClassVar = {
        "Discrimination": ("roc", "precision_recall", "risks"),
        "Calibration": ("calibration",),
        "Net benefit": ("decision_curve",),
    }

    @property
    def event(self) -> Label:
        return self.labels[1]

    @classmethod
    def from_table(cls, frame: pd.DataFrame, roles: Roles) -> Self:
        series = get_column(frame, roles.outcome)
        name, counts = str(series.name), count_classes(series)
        if not counts:
            raise DataError(f"The outcome {name!r} is missing in every row.")
        if len(counts) > 2:
            raise DataError(
                f"The outcome {name!r} has {len(counts)} values, not two: "
                f"{describe_counts(counts)}. {_suggest_remedies(frame, series, counts, roles)}"
            )
        event = cast(Label | None, roles.event)  # `Roles` accepts a list only with `time`
        return cls(name, order_binary_labels(name, counts, event, "event"))

    def encode(self, frame: pd.DataFrame) -> Array:
        column = read_labels(get_column(frame, self.name))
        classes = {label: find_label(self.labels, label) for label in column.levels or ()}
        if unknown := {k: n for k, n in column.count_labels().items() if classes[k] is None}:
            raise DataError(
                f"The outcome {self.name!r} should be {self.labels[0]!r} or {self.labels[1]!r}, "
                f"but it holds {describe_counts(unknown)}."
            )
        is_event = np.array([label == self.event for label in classes.values()])
        y = column.values.copy()
        present = ~np.isnan(y)
        y[present] = is_event[y[present].astype(np.intp)]
        return y

    def count_events(self, y: Array) -> float:
        return float(np.nansum(y))

    def fit_baseline(self, sample: Sample) -> Distribution:
        return Bernoulli([np.average(sample.y, weights=sample.case_weights)])

    def parse_baseline(self, baseline: object) -> Distribution:
        _check_probability("baseline", baseline)
        return Bernoulli([cast(float, baseline)])

    def check_threshold(self, threshold: object) -> None:
        _check_probability("threshold", threshold)

    def get_default_threshold(self, baseline: Predictive) -> Array:
        return baseline.mean

    def convert_prediction(self, prediction: Predictive | Array) -> Predictive:
        if not isinstance(prediction, Predictive):
            return Bernoulli(prediction)
        if not isinstance(prediction, Bernoulli):
            raise PluginError(
                f"predict() returned {type(prediction).__name__} for a binary outcome."
            )
        return prediction

    def parse_predictions(self, columns: Mapping[str, tuple[str, Array]]) -> Predictive:
        if set(columns) != {""}:
            raise SettingsError(
                "A prediction of a binary outcome is one column of probabilities; got "
                f"{' and '.join(map(repr, columns))}."
            )
        name, values = columns[""]
        if values.min() < 0 or values.max() > 1:
            remedy = "log odds, convert them" if values.min() < 0 else "percentages, divide by 100"
            raise DataError(
                f"Column {name!r} ranges from {values.min():.6g} to {values.max():.6g}, but "
                f"probabilities lie in [0, 1]. If these are {remedy}. Name a biomarker or a "
                "points score in `markers`."
            )
        return Bernoulli(values)

    def convert_marker(self, risks: Array) -> Predictive:
        return Bernoulli(risks)

    def build_curves(self, rows: Scored) -> dict[str, pd.DataFrame]:
        risks = RiskDistribution(rows)
        return {
            "calibration": risks.build_calibration_groups(),
            "roc": build_roc_over_folds(rows),
            "decision_curve": risks.build_decision_curve(),
        }

    def score_rows(self, rows: Scored) -> dict[str, Array]:
        return {
            "observed": rows.y,
            "predicted": rows.prediction.point,
            "residual": rows.error,
            "log_density": rows.log_density,
        }

    def fit_calibrator(self, rows: Scored, method: str, group: str) -> Calibrator:
        if np.ptp(rows.y) == 0:
            raise DataError(f"The calibration rows{group} need both events and non-events.")
        if method == "isotonic":
            return IsotonicCalibrator.fit(rows)
        calibrator = LogisticCalibrator.fit(rows, fit_slope=method == "logistic")
        if np.isnan(calibrator.intercept):
            raise DataError(
                f"The calibration rows{group} give no slope: the predictions are constant, or "
                "separate the classes. Use method='intercept', or more rows."
            )
        return calibrator

    @classmethod
    def simulate_columns(cls, signal: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"y": 1.0 * (signal > 0.7)}, {"outcome": "y"}

    def simulate_prediction(self, sample: Sample, noise: Array, inverted: bool) -> Distribution:
        prevalence, sign = sample.y.mean(), -1 if inverted else 1
        odds = prevalence / (1 - prevalence) * np.exp(sign * (sample.y - 0.5 + noise).round(1))
        return Bernoulli(odds / (1 + odds))


def _suggest_remedies(
    frame: pd.DataFrame, series: pd.Series[Any], counts: Mapping[Label, int], roles: Roles
) -> str:
    """Return the remedies for an outcome of over two values, with the likelier one first."""
    is_numeric = not any(isinstance(label, str) for label in counts)
    classes = (
        "For these ordered classes, pass outcome_kind='ordinal'"
        if is_ordered(series)
        else "For several classes, pass outcome_kind='multiclass', or 'ordinal' if they have an "
        "order"
    ) + f"{"; for a measurement, outcome_kind='continuous'" * is_numeric}."
    strays = "If some values are errors or mean an unknown outcome, " + (
        "correct them or set them to None."
        if get_source(frame) is None
        else "correct them, name them in `missing`, or end the file at `last_row`."
    )
    is_binary = (
        roles.event is not None
        or roles.outcome_kind == "binary"
        or {"no", "yes"} <= set(map(normalize_case, counts))
        or sum(sorted(counts.values())[:-2]) < _MAX_STRAY_PROPORTION * sum(counts.values())
    )
    return f"{strays} {classes}" if is_binary else f"{classes} {strays}"


def _check_probability(keyword: str, value: object) -> None:
    if not (isinstance(value, float | np.floating) and 0 < value < 1):
        raise SettingsError(f"`{keyword}` must be a probability between 0 and 1; got {value!r}.")
