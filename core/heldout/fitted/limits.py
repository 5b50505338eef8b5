"""Confidence limits of a regression's predictions, for rows with gaps or new levels too."""

import numbers
from collections.abc import Callable
from functools import partial

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.linearization import Linearization
from heldout.data.features import Features
from heldout.distributions.predictive import Point, Predictive
from heldout.errors import SettingsError
from heldout.execution.tasks import limit_threads
from heldout.fitted.outcome_model import OutcomeModel
from heldout.training.trained import Trained

_MAX_CELLS_PER_BATCH = 2**19


def linearize_model(model: Trained) -> Linearization | None:
    """Return the model's linearization, for predictors as `Trained.predict` takes them."""
    equation = model.build_equation()
    if equation is None or (linearization := equation.linearization) is None:
        return None
    predict = partial(model.levels.predict, partial(_wrap_values, linearization.differentiate))
    if model.imputer is not None:
        predict = partial(model.imputer.predict, predict)
    return attrs.evolve(linearization, differentiate=lambda x: predict(model.select_inputs(x)).mean)


def _wrap_values(differentiate: Callable[[Features], Array], x: Features) -> Predictive:
    """A `Point` is averaged over a row's copies, and so are the derivatives that it holds."""
    return Point(differentiate(x))


def compute_row_limits(fitted: OutcomeModel, x: Features, level: object) -> tuple[Array, str]:
    """Return the limits, shape (2, rows, targets), and the reason for any that are NaN."""
    linearization = _require_linearization(fitted)
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise SettingsError(f"`interval` must be between 0 and 1, as 0.95 is; got {level!r}.")
    predict = partial(_wrap_values, linearization.differentiate)
    levels = fitted.build_averaged_levels(x)
    target_count = max(len(fitted.schema.outcome.horizons), 1)
    batch_size = max(_MAX_CELLS_PER_BATCH // (target_count * linearization.covariance.shape[1]), 1)
    limits = np.empty((2, len(x), target_count))
    with limit_threads():
        for start in range(0, len(x), batch_size):
            values = levels.predict(predict, x.take(rows := slice(start, start + batch_size))).mean
            limits[:, rows] = linearization.compute_limits(values, float(level))
    return limits, linearization.describe_absent_limits()


def _require_linearization(fitted: OutcomeModel) -> Linearization:
    outcome, equation = fitted.schema.outcome, fitted.model.build_equation()
    if outcome.is_categorical and outcome.event is None:
        cause = "its prediction is one of several classes"
    elif equation is None:
        cause = fitted.model.pooling_note or (
            "it is not a regression, such as 'logistic', 'linear', 'poisson' or 'cox'"
        )
    elif fitted.calibrations:
        cause = "it is calibrated, and the calibration's uncertainty is not recorded"
    elif (linearization := linearize_model(fitted.model)) is not None:
        return linearization
    elif equation.se is None:
        cause = equation.reason
    else:
        cause = "its coefficients' errors are only a part of its uncertainty, as after an update"
    remedy = " For a prediction interval, give `quantiles`, such as [0.05, 0.95]."
    raise SettingsError(
        f"The {fitted.learner.label!r} model of {outcome.name!r} has no limits for `interval`: "
        f"{cause}. Remove `interval`.{remedy * outcome.allows_points}"
    )
