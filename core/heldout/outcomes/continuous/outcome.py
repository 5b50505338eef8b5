"""An outcome that is a measurement."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import attrs
import numpy as np
import pandas as pd
import scipy

from heldout.arrays import Array, Index
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.outcome_type import OutcomeType, View
from heldout.contracts.repeat import Repeat
from heldout.contracts.scored import Scored
from heldout.data.class_labels import count_classes, read_numbers
from heldout.data.cohort import Cohort
from heldout.data.roles import Roles
from heldout.data.sample import Sample
from heldout.data.table import get_column
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.discrete import check_counts, randomize_jitter, reset_jitter
from heldout.distributions.normal import Normal
from heldout.distributions.predictive import Distribution, Point, Predictive
from heldout.errors import DataError, PluginError, SettingsError
from heldout.outcomes.continuous.calibrators import ShashCalibrator
from heldout.outcomes.continuous.conformal import ConformalCalibrator
from heldout.outcomes.continuous.diagnostics import ZScoreTests
from heldout.state import savable

# Surveys code answers as 1, 2, 7 and 9, so this few whole numbers are taken for class codes.
_MAX_CLASS_CODES = 4


class _RandomizedView(View):
    """Under a true model its rows' z-scores are standard normal, even if the outcome is a count."""

    def pair(
        self, sample: Sample, prediction: Predictive, repeat: Repeat, threshold: float | None
    ) -> Scored:
        check_counts(prediction, sample.y, sample.outcome.name)
        return super().pair(sample, randomize_jitter(prediction), repeat, threshold)


@savable("continuous_outcome")
@attrs.frozen
class ContinuousOutcome(OutcomeType):
    """Its point prediction is the median, or a learner's own point. Squared errors use the mean."""

    kind = "continuous"
    calibration_tests = ZScoreTests()
    allows_points = has_centiles = True
    has_classes = False
    calibration_methods = (
        "logistic",
        "intercept",
        "conformal",
    )  # the first is `calibrate`'s default
    report_sections: ClassVar = {
        "Calibration": ("centiles", "worm", "coverage"),
        "Outcomes against predictions": ("predictions",),
    }

    @classmethod
    def from_table(cls, frame: pd.DataFrame, roles: Roles) -> Self:
        if roles.event is not None:
            raise SettingsError(f"A continuous outcome has no `event`; got {roles.event!r}.")
        return cls(str(get_column(frame, roles.outcome).name))

    def encode(self, frame: pd.DataFrame) -> Array:
        return read_numbers(get_column(frame, self.name))

    def list_views(self, cohort: Cohort, indices: Index) -> list[View]:
        return [_RandomizedView(self)]

    def fit_baseline(self, sample: Sample) -> Distribution:
        mean = np.average(sample.y, weights=sample.case_weights)
        variance = np.average((sample.y - mean) ** 2, weights=sample.case_weights)
        return Normal([mean], [np.sqrt(variance)])

    def parse_baseline(self, baseline: object) -> Distribution:
        if isinstance(baseline, Mapping) and set(baseline) == {"mean", "sd"}:
            mean, sd = baseline["mean"], baseline["sd"]
            is_numeric = all(isinstance(value, int | float | np.number) for value in (mean, sd))
            if is_numeric and (normal := Normal([mean], [sd])).problem() is None:
                return normal
        raise SettingsError(
            'For a continuous outcome, `baseline` must be {"mean": a number, "sd": a positive '
            f"number}}; got {baseline!r}."
        )

    def convert_prediction(self, prediction: Predictive | Array) -> Predictive:
        if isinstance(prediction, Bernoulli):
            raise PluginError("predict() returned Bernoulli for a continuous outcome.")
        return prediction if isinstance(prediction, Predictive) else Point(prediction)

    def parse_predictions(self, columns: Mapping[str, tuple[str, Array]]) -> Predictive:
        if set(columns) == {""}:
            return Point(columns[""][1])
        if set(columns) != {"mean", "sd"}:
            raise SettingsError(
                'A prediction of a continuous outcome is a column, or {"mean": column, "sd": '
                f"column}}; got {' and '.join(map(repr, columns))}."
            )
        name, sd = columns["sd"]
        if sd.min() <= 0:
            raise DataError(f"Column {name!r} is an sd, but its minimum is {sd.min():g}.")
        return Normal(columns["mean"][1], sd)

    def compute_squared_errors(self, sample: Sample, prediction: Predictive) -> Array:
        return (sample.y - prediction.mean) ** 2

    def describe_predictions(self, rows: Scored) -> dict[str, Any]:
        return super().describe_predictions(rows) | {"mean": rows.prediction.mean}

    def tabulate_prediction(
        self, prediction: Distribution, quantiles: Mapping[str, float]
    ) -> dict[str, Any]:
        return {"mean": prediction.mean} | super().tabulate_prediction(prediction, quantiles)

    def score_rows(self, rows: Scored) -> dict[str, Array]:
        columns = {
            "observed": rows.y,
            "median": rows.prediction.point
            if rows.distribution is None
            else rows.distribution.median,
            "mean": rows.prediction.mean,
            "residual": rows.error,
        }
        if rows.distribution is None:
            return columns
        reported = reset_jitter(rows.distribution)
        z = rows.z if reported is rows.distribution else reported.z(rows.y)
        return columns | {
            "centile": scipy.special.ndtr(z),
            "z": z,
            "tail_prob": 2 * scipy.special.ndtr(-np.abs(z)),
            "log_density": rows.log_density,
            "crps": rows.crps,
        }

    def fit_calibrator(self, rows: Scored, method: str, group: str) -> Calibrator:
        assert rows.distribution is not None
        check_counts(rows.distribution, rows.y, self.name)
        if method == "conformal":
            return ConformalCalibrator.fit(rows, group)
        if method == "intercept":
            return ShashCalibrator.fit_shift(rows, group)
        z = randomize_jitter(rows.distribution).z(rows.y)
        return ShashCalibrator.fit(z, rows.weights.matrix[0], rows.design.cluster)

    @classmethod
    def simulate_columns(cls, signal: Array) -> tuple[dict[str, Any], dict[str, Any]]:
        # Whole numbers also suit a learner of counts.
        return {"y": (120 + 10 * signal).round()}, {"outcome": "y"}

    def simulate_prediction(self, sample: Sample, noise: Array, inverted: bool) -> Distribution:
        mean, sd, sign = sample.y.mean(), sample.y.std(), -1 if inverted else 1
        centre = mean + sign * (sample.y - mean + sd * noise) / 2
        return Normal(centre - inverted * sd * np.exp(noise), np.full(len(sample), sd / 2**0.5))


def is_measurement(series: pd.Series[Any]) -> bool:
    """Return whether a column unambiguously holds measurements, and not class codes."""
    parts = series.iloc[:1000], series  # the first rows usually settle it
    if series.dtype.kind in "biuf" and any(part.nunique() > _MAX_CLASS_CODES for part in parts):
        return True
    counts = count_classes(series)
    numbers = [label for label in counts if not isinstance(label, str)]
    if len(numbers) > _MAX_CLASS_CODES:
        return True
    has_repeats = sum(counts.values()) > len(counts)
    is_coded = has_repeats and all(isinstance(number, int) for number in numbers)
    return len(numbers) == len(counts) > 2 and not is_coded
