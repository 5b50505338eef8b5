"""Predictions for synthetic rows, by which a loaded model is compared with the saved one."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.data.features import Features
from heldout.data.training_range import TrainingRange
from heldout.distributions.predictive import Distribution, Predictive
from heldout.execution.tasks import limit_threads
from heldout.fitted.outcome_model import OutcomeModel
from heldout.state import savable
from heldout.training.trained import UNCERTAINTY_SETTINGS

_ROW_COUNT = 8
# Allows for single precision sums, whose order depends on the processor.
_TOLERANCE = 1e-4


@savable("probe")
@attrs.frozen(eq=False)
class Probe:
    """Encoded predictors drawn from the training ranges, and summaries of their predictions."""

    values: Array
    expected: Array

    @classmethod
    def from_model(cls, fitted: OutcomeModel) -> Self:
        """Rows that the model rejects, such as those outside a formula's domain, are omitted."""
        values = _draw_rows(fitted)
        try:
            return cls(values, _summarize_predictions(fitted, values))
        except Exception:
            values = values[[_is_predictable(fitted, row[None]) for row in values]]
            return cls(values, _summarize_predictions(fitted, values))

    def check_model(self, fitted: OutcomeModel) -> None:
        """Raise `ValueError` unless `fitted` reproduces the predictions."""
        actual = _summarize_predictions(fitted, self.values)
        is_finite = np.isfinite(self.expected)  # a later release may compute what overflowed
        scale = np.abs(self.expected).max(axis=0, initial=0, where=is_finite)
        if actual.shape != self.expected.shape or not np.all(
            np.isclose(actual, self.expected, rtol=0, atol=_TOLERANCE * scale), where=is_finite
        ):
            raise ValueError(
                f"the restored model of {fitted.roles.outcome!r} does not reproduce the original's "
                "predictions"
            )


def _draw_rows(fitted: OutcomeModel) -> Array:
    columns, limits = fitted.model_columns, fitted.training_range
    if not fitted.has_training_range:  # these are within the domain of most terms
        limits = TrainingRange(np.ones(len(columns)), np.full(len(columns), 2.0))
    values = np.random.default_rng(0).uniform(size=(_ROW_COUNT, len(columns)))
    for j, column in enumerate(columns):
        if column.levels is None:
            values[:, j] = limits.low[j] + values[:, j] * (limits.high[j] - limits.low[j])
        else:
            values[:, j] = np.floor(values[:, j] * len(column.levels))
    if fitted.model.imputer is not None:
        values[1::4, ::2] = values[3::4, 1::2] = np.nan
    return values


def _is_predictable(fitted: OutcomeModel, values: Array) -> bool:
    try:
        _summarize_predictions(fitted, values)
    except Exception:
        return False
    return True


def _summarize_predictions(fitted: OutcomeModel, values: Array) -> Array:
    """Summarize the calibrated predictions under each uncertainty setting."""
    if len(values) == 0:
        return np.empty((0, 0))
    horizons = fitted.schema.outcome.horizons
    typical = 0.0 if fitted.baseline is None else float(fitted.baseline.point[0])
    summaries, cdf_argument = [], horizons[-1] if horizons else typical
    for setting in UNCERTAINTY_SETTINGS:
        with limit_threads():
            model = fitted.model.select_uncertainty(setting)
            prediction = model.predict(Features(fitted.model_columns, values.copy()))
        assert isinstance(prediction, Distribution)
        for step in fitted.calibrations:
            groups = np.arange(len(values)) % len(step.calibrators[setting])
            prediction = step.apply(prediction, groups, setting)
        summaries.append(summarize_prediction(prediction, cdf_argument))
    return np.hstack(summaries)


def summarize_prediction(prediction: Predictive, cdf_argument: float) -> Array:
    """Return each row's mean and, for a distribution, one value of its cdf."""
    cdf = [prediction.cdf(cdf_argument)] if isinstance(prediction, Distribution) else []
    return np.column_stack([prediction.mean, *cdf]).astype(np.float64)
