"""The prediction of a time to event: a cumulative incidence curve for each row."""

import abc
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.distributions.bernoulli import CLIP_EPSILON
from heldout.distributions.predictive import Distribution, declare_shared, to_float_array
from heldout.state import savable


class IncidenceFunction(abc.ABC):
    """A fitted model's map from a row and a time to the risk of the event by that time."""

    @abc.abstractmethod
    def compute_risks(self, inputs: Array, times: Array) -> Array:
        """Evaluate each row's curve at one time, without building a rows-by-times matrix.

        Args:
            inputs: What determines each row's curve, shape (rows, k), all finite.
            times: One time a row, shape (rows,).

        Returns:
            P(the event of interest occurs at T <= time), shape (rows,).
        """

    @abc.abstractmethod
    def list_times(self) -> Array:
        """List where the curves can rise.

        Returns:
            The times, in increasing order.
        """

    def anonymize(self, horizons: Sequence[float]) -> Self:
        """Remove the detail from which a training row could be computed, for `Fit.save`.

        Args:
            horizons: The times at which the risks should change least.

        Returns:
            The function that is saved without `include_fingerprints`. By default, this one.
        """
        return self


@savable("incidence")
@attrs.frozen(eq=False)
class Incidence(Distribution):
    """A cumulative incidence curve for each row, evaluated on demand by `cdf`.

    Attributes:
        risk: The risk by `horizon`, which is `mean` and `point`.
        inputs: What determines each row's curve, such as a linear predictor. Shape (rows, k).
        function: The fitted model's `IncidenceFunction`.
        horizon: The outcome's first horizon.
    """

    risk: Array
    inputs: Array
    function: IncidenceFunction = declare_shared()
    horizon: float = declare_shared()

    @classmethod
    def from_function(cls, function: IncidenceFunction, inputs: Array, horizon: float) -> Self:
        """Create the predictions of some rows.

        Args:
            function: The fitted model's function.
            inputs: What determines each row's curve, shape (rows, k).
            horizon: The outcome's first horizon, `sample.outcome.horizons[0]`.

        Returns:
            The predictions.
        """
        risk = function.compute_risks(inputs, np.full(len(inputs), float(horizon)))
        return cls(to_float_array(risk), inputs, function, horizon)

    @classmethod
    def from_risks(cls, risks: Array, horizons: Sequence[float]) -> Self:
        """Create predictions that are known only at the horizons. Elsewhere `cdf` is NaN.

        Args:
            risks: The risk by each horizon, shape (rows, horizons).
            horizons: The outcome's horizons.

        Returns:
            The predictions.
        """
        return cls.from_function(_HorizonTable(tuple(horizons)), to_float_array(risks), horizons[0])

    @property
    def mean(self) -> Array:
        """The risk by the first horizon."""
        return self.risk

    @property
    def point(self) -> Array:
        """The risk by the first horizon."""
        return self.risk

    def cdf(self, y: float | Array) -> Array:
        if np.ndim(y) == 0 and y == self.horizon:
            return self.risk
        risks, present = np.full(len(self), np.nan), ~np.isnan(self.risk)
        if present.any():
            times = np.broadcast_to(to_float_array(y), len(self))[present]
            risks[present] = self.function.compute_risks(self.inputs[present], times)
        return risks

    def quantile(self, q: float | Array) -> Array:
        """Return the first time by which the risk reaches `q`, or infinity if it never does.

        It is NaN if the risk is known only at the horizons.
        """
        times = np.append(self.function.list_times(), np.inf)
        low, high = np.zeros(len(self), np.intp), np.full(len(self), len(times) - 1)
        while (searching := low < high).any():
            middle = np.minimum((low + high) // 2, len(times) - 2)
            is_reached = self.cdf(times[middle]) >= q
            low = np.where(searching & ~is_reached, middle + 1, low)
            high = np.where(searching & is_reached, middle, high)
        return np.where(np.isnan(self.cdf(np.nextafter(self.horizon, 0))), np.nan, times[low])

    def log_density(self, y: float | Array) -> Array:
        """Return the log of the curve's rise at `y`, which is at least 1e-7."""
        return np.log((self.cdf(y) - self.cdf(np.nextafter(y, -np.inf))).clip(CLIP_EPSILON))

    def problem(self) -> str | None:
        is_valid = ((self.risk >= 0) & (self.risk <= 1)).all()
        return super().problem() or (None if is_valid else "some risks are outside [0, 1]")

    def average_copies(self, proportions: Array) -> Self:
        inputs = self.inputs.reshape(len(self) // len(proportions), -1)
        return self.from_function(
            _AverageFunction(self.function, proportions), inputs, self.horizon
        )


def has_curve(prediction: Distribution, horizon: float) -> bool:
    """Return whether the risk is predicted at times other than the horizons."""
    return not np.isnan(prediction.take(slice(1)).cdf(np.nextafter(horizon, 0))).any()


@savable("horizon_table")
@attrs.frozen
class _HorizonTable(IncidenceFunction):
    """Looks up the risk in the inputs, which have one column for each horizon."""

    horizons: tuple[float, ...]

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        risks = np.full(len(inputs), np.nan)
        for horizon, column in zip(self.horizons, inputs.T, strict=True):
            np.copyto(risks, column, where=times == horizon)
        return risks

    def list_times(self) -> Array:
        return np.sort(self.horizons)


@attrs.frozen(eq=False)
class _AverageFunction(IncidenceFunction):
    """The weighted average of several curves, whose inputs lie side by side."""

    function: IncidenceFunction
    proportions: Array

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        count = len(self.proportions)
        risks = self.function.compute_risks(
            inputs.reshape(len(inputs) * count, -1), times.repeat(count)
        )
        return to_float_array(risks.reshape(-1, count) @ self.proportions).clip(0, 1)

    def list_times(self) -> Array:
        return self.function.list_times()
