"""An outcome with several unordered classes."""

import numbers
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import OutcomeType, View
from heldout.contracts.plugin import Plugin
from heldout.contracts.scored import Scored
from heldout.data.cells import Label, describe_counts, is_ordered, read_labels
from heldout.data.class_labels import count_classes, find_label
from heldout.data.cohort import Cohort
from heldout.data.roles import OutcomeKind, Roles, match_kind
from heldout.data.sample import Sample
from heldout.data.table import get_column
from heldout.distributions.categorical import Categorical
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import DataError, PluginError, SettingsError, format_list
from heldout.outcomes.binary.diagnostics import RiskTests
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.multiclass.calibrators import ClasswiseIsotonicCalibrator, SoftmaxCalibrator
from heldout.outcomes.multiclass.probabilities import read_probabilities, sort_labels
from heldout.outcomes.multiclass.views import ClassView, JointView, as_categorical
from heldout.state import savable

MAX_CLASS_COUNT = 50
# With the metrics of the `marginal` table, the default binary metrics of each class.
_DEFAULT_CLASS_METRICS = ("sensitivity", "specificity")


@savable("multiclass_outcome")
@attrs.frozen
class MulticlassOutcome(OutcomeType):
    """`labels` holds the classes, sorted unless the column is ordered. `y` indexes into it."""

    labels: tuple[Label, ...]

    kind: ClassVar[OutcomeKind] = "multiclass"
    is_categorical = True
    calibration_tests = RiskTests()
    calibration_methods = ("logistic", "intercept", "isotonic")
    report_sections: ClassVar = {
        "Discrimination": ("roc", "precision_recall"),
        "Calibration": ("calibration",),
        "Net benefit": ("decision_curve",),
        "Classification": ("confusion",),
    }
    class_caption = (
        "Each class against the rest. A row is called positive for its most probable class."
    )
    # These weigh errors by the odds of a risk threshold, which the most probable class lacks.
    unsupported_metrics: ClassVar[tuple[str, ...]] = ("net_benefit", "standardized_net_benefit")

    @classmethod
    def from_table(cls, frame: pd.DataFrame, roles: Roles) -> Self:
        series = get_column(frame, roles.outcome)
        name, counts = str(series.name), count_classes(series)
        if roles.event is not None:
            raise SettingsError(
                f"`event` is not supported for the {cls.kind} outcome {name!r}; got "
                f"event={roles.event!r}. The table `classes` has the scores of every class."
            )
        if not counts:
            raise DataError(f"The outcome {name!r} is missing in every row.")
        if len(counts) > MAX_CLASS_COUNT:
            raise DataError(
                f"The outcome {name!r} has {len(counts):,} classes; the limit is "
                f"{MAX_CLASS_COUNT}. Merge rare classes or, if it is a measurement, pass "
                "outcome_kind='continuous'."
            )
        return cls(name, tuple(counts) if is_ordered(series) else sort_labels(counts))

    def encode(self, frame: pd.DataFrame) -> Array:
        column = read_labels(get_column(frame, self.name))
        matches = {level: find_label(self.labels, level) for level in column.levels or ()}
        unknown = {k: n for k, n in column.count_labels().items() if matches[k] is None}
        if unknown:
            raise DataError(
                f"The outcome {self.name!r} has the classes {format_list(map(repr, self.labels))}, "
                f"but these rows hold {describe_counts(unknown)}. Correct the labels, or fit on "
                "rows that have every class."
            )
        lookup = [
            np.nan if label is None else self.labels.index(label) for label in matches.values()
        ]
        return np.array([*lookup, np.nan])[np.nan_to_num(column.values, nan=-1).astype(np.intp)]

    def adapt_plugin[T: Plugin](self, kind: str, plugin: T, is_default: bool) -> T | None:
        """A binary metric is accepted too: it scores each class against the rest."""
        if kind == "estimand":
            raise SettingsError(
                f"Effects are not supported for the {self.kind} outcome {self.name!r}. Remove "
                "`exposure`, or recode the outcome to two classes."
            )
        if not isinstance(plugin, Metric) or match_kind(self.kind, plugin.outcomes):
            return super().adapt_plugin(kind, plugin, is_default)
        if is_default and plugin.table != "marginal" and plugin.name not in _DEFAULT_CLASS_METRICS:
            return None
        if plugin.name in self.unsupported_metrics:
            raise SettingsError(
                f"The metric {plugin.name!r} needs a `threshold`, which is not supported for the "
                f"multiclass outcome {self.name!r}. `decision_curve` has each class's net benefit."
            )
        return plugin if "binary" in plugin.outcomes else None

    def list_views(self, cohort: Cohort, indices: Index) -> list[View]:
        class_views = (
            ClassView(
                BinaryOutcome(self.name, (f"not {label}", label)),
                keys={"class": label},
                prefix=f"For class {label}, ",
                is_primary=False,
            )
            for label in self.labels
        )
        return [JointView(self, is_tested=False), *class_views]

    def fit_baseline(self, sample: Sample) -> Distribution:
        totals = np.bincount(sample.y.astype(np.intp), sample.case_weights, len(self.labels))
        return Categorical([totals / totals.sum()], self.labels)

    def parse_baseline(self, baseline: object) -> Distribution:
        if not (
            isinstance(baseline, Mapping)
            and all(isinstance(value, numbers.Real) for value in baseline.values())
        ):
            raise SettingsError(
                f"For the {self.kind} outcome {self.name!r}, `baseline` must map each class to "
                f"its proportion in the training data; got {baseline!r}."
            )
        values = {key: np.array([float(value)]) for key, value in baseline.items()}
        return self._read_probabilities(values, "`baseline`")

    def check_threshold(self, threshold: object) -> None:
        raise SettingsError(
            f"`threshold` is not supported for the multiclass outcome {self.name!r}; got "
            f"{threshold!r}. Rows are classified by their most probable class."
        )

    def convert_prediction(self, prediction: Predictive | Array) -> Predictive:
        """An array has a column for each of `labels`. A `Categorical` is matched by label."""
        if not isinstance(prediction, Predictive):
            p = np.asarray(prediction, np.float64)
            if p.ndim == 1 and len(self.labels) == 2:  # the second's, as for a binary outcome
                p = np.column_stack([1 - p, p])
            prediction = Categorical(p, self.labels)
        if not isinstance(prediction, Categorical):
            raise PluginError(
                f"predict() returned {type(prediction).__name__} for the {self.kind} outcome "
                f"{self.name!r}."
            )
        if prediction.p.shape[1:] != (len(prediction.labels),):
            raise PluginError(
                f"predict() must return a probability for each of the {len(prediction.labels)} "
                f"classes, shape (rows, classes); got {prediction.p.shape}."
            )
        labels = tuple(find_label(self.labels, label) for label in prediction.labels)
        if None in labels or len(set(labels)) < len(labels):
            raise PluginError(
                f"predict() returned the classes {list(prediction.labels)}, but the outcome's are "
                f"{list(self.labels)}."
            )
        matched = tuple(label for label in labels if label is not None)
        return Categorical(prediction.p, matched).reindex(self.labels)

    def parse_predictions(self, columns: Mapping[str, tuple[str, Array]]) -> Predictive:
        names = format_list(repr(name) for name, _ in columns.values())
        if "" in columns:
            example = ", ".join(f"{label!r}: column" for label in self.labels[:2])
            raise SettingsError(
                f"A prediction of the {self.kind} outcome maps each class to its column of "
                f"probabilities, as in predictions={{'model': {{{example}, ...}}}}; got {names}."
            )
        values = {key: column for key, (_, column) in columns.items()}
        return self._read_probabilities(values, f"The prediction in the columns {names}")

    def _read_probabilities(self, values: Mapping[str, Array], source: str) -> Categorical:
        return read_probabilities(values, self.labels, source)

    def compute_squared_errors(self, sample: Sample, prediction: Predictive) -> Array:
        return as_categorical(prediction).compute_squared_errors(sample.y)

    def describe_predictions(self, rows: Scored) -> dict[str, Any]:
        prediction = as_categorical(rows.prediction)
        observed = to_label_array(prediction.labels)[rows.y.astype(np.intp)]
        return {"observed": observed} | self.tabulate_prediction(prediction, {})

    def tabulate_prediction(
        self, prediction: Distribution, quantiles: Mapping[str, float]
    ) -> dict[str, Any]:
        if quantiles:
            raise SettingsError(
                f"`quantiles` is not supported for the multiclass outcome {self.name!r}, whose "
                "classes have no order. If they have one, fit with outcome_kind='ordinal'."
            )
        classes = as_categorical(prediction)
        return {"predicted": to_label_array(classes.labels)[classes.point.astype(np.intp)]} | {
            f"p_{label}": p for label, p in zip(classes.labels, classes.p.T, strict=True)
        }

    def score_rows(self, rows: Scored) -> dict[str, Any]:
        return self.describe_predictions(rows) | {"log_density": rows.log_density}

    def build_curves(self, rows: Scored) -> dict[str, pd.DataFrame]:
        """`proportion` is weighted, and sums to 1 within each observed class."""
        labels = to_label_array(as_categorical(rows.prediction).labels)
        class_count = len(labels)
        cells = (rows.y * class_count + rows.prediction.point).astype(np.intp)
        observed, predicted = np.divmod(np.arange(class_count**2), class_count)
        weights = np.bincount(cells, rows.weights.matrix[0], class_count**2)
        with np.errstate(invalid="ignore"):
            proportions = weights / np.bincount(observed, weights)[observed]
        confusion = {
            "observed": labels[observed],
            "predicted": labels[predicted],
            "n": np.bincount(cells, minlength=class_count**2),
            "proportion": proportions,
        }
        return {"confusion": pd.DataFrame(confusion)}

    def fit_calibrator(self, rows: Scored, method: str, group: str) -> Calibrator:
        counts = np.bincount(rows.y.astype(np.intp), minlength=len(self.labels))
        if absent := [repr(self.labels[index]) for index in np.flatnonzero(counts == 0)]:
            raise DataError(
                f"The calibration rows{group} need every class, but none has the class "
                f"{format_list(absent)}."
            )
        if (calibrator := self._estimate_calibrator(rows, method)) is None:
            raise DataError(
                f"The calibration rows{group} give no slope: the predictions are constant, or "
                "separate the classes. Use method='intercept', or more rows."
            )
        return calibrator

    def _estimate_calibrator(self, rows: Scored, method: str) -> Calibrator | None:
        """Return None if the slope has no finite estimate."""
        if method == "isotonic":
            return ClasswiseIsotonicCalibrator.fit(rows)
        calibrator = SoftmaxCalibrator.fit(rows, fit_slope=method == "logistic")
        return None if np.isnan(calibrator.slope) else calibrator

    @classmethod
    def simulate_columns(cls, signal: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        y = pd.Categorical.from_codes(np.digitize(signal, [-0.4, 0.7]), pd.Index([*"abc"]), True)
        return {"y": y}, {"outcome": "y", "outcome_kind": cls.kind}

    def simulate_prediction(self, sample: Sample, noise: Array, inverted: bool) -> Distribution:
        """Apply Bayes' rule to a measurement: the class's index plus standard normal noise."""
        distances = (sample.y + noise).round(1)[:, None] - np.arange(len(self.labels))
        log_prior = as_categorical(self.fit_baseline(sample)).log_p
        logits = log_prior + (1 if inverted else -1) * distances**2 / 2
        return Categorical(scipy.special.softmax(logits, axis=1), self.labels)


def to_label_array(labels: tuple[Label, ...]) -> Any:
    """Return a pandas array of the labels, with the dtype that a column of them would have."""
    return pd.Series(labels).array
