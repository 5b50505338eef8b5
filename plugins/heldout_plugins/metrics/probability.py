"""Log loss, and the average level of a predicted probability."""

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Bernoulli, Scored, Weights
from heldout_plugins.metrics.errors import divide_or_nan, linearize_ratio


@attrs.frozen
class LogLoss(heldout.Metric):
    """Minus the mean natural log of the probability of the observed outcome."""

    name = "log_loss"
    title = "Log loss"
    table = "overall"
    outcomes = ("binary",)
    better = "lower"
    bounds = (0, np.inf)
    headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        return -weights.mean(rows.log_density)

    def linearize(self, rows: Scored) -> Array:
        return -rows.log_density

    def note(self, rows: Scored) -> str:
        return describe_clipping(rows)


@attrs.frozen
class NagelkerkeRSquared(heldout.Metric):
    """Cox and Snell's R² over its maximum, against predicting the scored rows' event rate."""

    name = "nagelkerke_r2"
    title = "Nagelkerke's R²"
    outcomes = ("binary",)
    better = "higher"
    bounds = (-np.inf, 1)
    default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        rates = np.array([weights.sum(rows.y), weights.sum(1 - rows.y)])
        null_loss = scipy.special.entr(rates / rates.sum(axis=0)).sum(axis=0)
        loss = LogLoss().score(rows, weights)
        return divide_or_nan(-np.expm1(2 * (loss - null_loss)), -np.expm1(-2 * null_loss))

    def why_undefined(self, rows: Scored) -> str:
        return describe_missing_class(rows)

    def note(self, rows: Scored) -> str:
        return describe_clipping(rows)


@attrs.frozen
class DiscriminationSlope(heldout.Metric):
    """The mean prediction of the events minus that of the non-events."""

    name = "discrimination_slope"
    title = "Discrimination slope"
    outcomes = ("binary",)
    better = "higher"
    bounds = (-1, 1)
    default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        p = rows.within_folds(rows.prediction.mean)
        events, non_events = (
            divide_or_nan(weights.sum(y * p), weights.sum(y)) for y in (rows.y, 1 - rows.y)
        )
        return events - non_events

    def why_undefined(self, rows: Scored) -> str:
        return describe_missing_class(rows)


@attrs.frozen
class RowCount(heldout.Metric):
    """The number of rows."""

    name = "n"
    title = "Rows"
    table = "marginal"
    bounds = (0, np.inf)
    resampled = default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.n


@attrs.frozen
class EventCount(heldout.Metric):
    """The number of rows with the event."""

    name = "events"
    title = "Events"
    outcomes = ("binary",)
    table = "marginal"
    bounds = (0, np.inf)
    resampled = default = False

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.counts @ rows.y


@attrs.frozen
class EventRate(heldout.Metric):
    """The share of rows with the event."""

    name = "event_rate"
    title = "Event rate"
    table = "marginal"
    outcomes = ("binary",)
    bounds = (0, 1)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.y)

    def count_trials(self, rows: Scored) -> Array:
        return np.ones(len(rows))


@attrs.frozen
class MeanPrediction(heldout.Metric):
    """The mean predicted probability."""

    name = "mean_prediction"
    title = "Mean prediction"
    table = "marginal"
    outcomes = ("binary",)
    bounds = (0, 1)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.prediction.mean)

    def linearize(self, rows: Scored) -> Array:
        return rows.prediction.mean


@attrs.frozen
class ObservedOverExpected(heldout.Metric):
    """The event rate over the mean predicted probability."""

    name = "oe_ratio"
    title = "O:E ratio"
    table = "marginal"
    outcomes = ("binary",)
    better = 1.0
    bounds = (0, np.inf)
    headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        return divide_or_nan(weights.sum(rows.y), weights.sum(rows.prediction.mean))

    def linearize(self, rows: Scored) -> Array | None:
        # Where events are oversampled, a mean's limits are far wider than those on the log scale.
        if rows.weights.sampling is not None:
            return None
        return linearize_ratio(rows, rows.y, rows.prediction.mean)

    def why_undefined(self, rows: Scored) -> str:
        return "every prediction is 0"


def describe_clipping(rows: Scored) -> str:
    """Return a note with the number of probabilities clipped before taking logarithms, if any."""
    clipped = int(rows.prediction.clipped.sum()) if isinstance(rows.prediction, Bernoulli) else 0
    return (
        f"{clipped:,} of {len(rows):,} predictions clipped to [1e-7, 1 - 1e-7]" if clipped else ""
    )


def describe_missing_class(rows: Scored) -> str:
    """Return a note that names the outcome class with no rows, or an empty string."""
    if rows.y.all():
        return "there are no non-events"
    return "" if rows.y.any() else "there are no events"
