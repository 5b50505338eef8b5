"""Calibrators of cumulative incidence curves."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.calibrator import Calibrator
from heldout.contracts.scored import Scored
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.incidence import Incidence, IncidenceFunction
from heldout.distributions.predictive import Concatenation, Distribution
from heldout.errors import DataError
from heldout.outcomes.binary.calibrators import IsotonicCalibrator, LogisticCalibrator
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.state import savable
from heldout.stats.censoring import CensoringWeights
from heldout.stats.recalibration import Recalibration
from heldout.stats.weights import Weights


@savable("curve_calibrator")
@attrs.frozen(eq=False)
class CurveCalibrator(Calibrator):
    """One non-decreasing map of the risk at every time, so that a curve stays non-decreasing."""

    risk_map: Calibrator

    def format_equation(self, outputs: Sequence[str]) -> list[str]:
        return ["# A risk of 0 stays 0.", *self.risk_map.format_equation(outputs)]

    def describe(self) -> str:
        return self.risk_map.describe()

    def apply(self, prediction: Distribution) -> Distribution:
        if isinstance(prediction, Concatenation):
            return attrs.evolve(prediction, parts=tuple(map(self.apply, prediction.parts)))
        assert isinstance(prediction, Incidence)
        function = _CalibratedFunction(prediction.function, self.risk_map)
        return Incidence.from_function(function, prediction.inputs, prediction.horizon)


@attrs.frozen(eq=False)
class _CalibratedFunction(IncidenceFunction):
    function: IncidenceFunction
    risk_map: Calibrator

    def compute_risks(self, inputs: Array, times: Array) -> Array:
        risks = self.function.compute_risks(inputs, times)
        return np.where(risks > 0, self.risk_map.apply(Bernoulli(risks)).mean, risks)

    def list_times(self) -> Array:
        return self.function.list_times()


def fit_curve_calibrator(
    rows: Scored, horizons: tuple[float, ...], binary: BinaryOutcome, method: str, group: str
) -> CurveCalibrator:
    """Fit a binary calibrator to the censoring-weighted rows of all the horizons together."""
    parts = []
    for view in map(rows.move_horizon, horizons):
        assert view.follow_up is not None
        if reason := view.follow_up.undefined_reason:
            raise DataError(f"Among the calibration rows{group}, {reason}.")
        weights = view.weights.matrix[0], view.weights.unadjusted.matrix[0]
        parts.append([view.y, view.prediction.mean, view.fold, *weights])
    y, risks, fold, adjusted, unadjusted = np.concatenate(parts, axis=1)
    pooled = Scored(y, Bernoulli(risks), Weights(adjusted[None]), fold.astype(np.intp))
    known = pooled.take(np.flatnonzero(adjusted))
    risk_map = binary.fit_calibrator(known, method, group)
    if isinstance(risk_map, LogisticCalibrator) and risk_map.slope <= 0:
        raise DataError(
            f"The calibration rows{group} give a slope of {risk_map.slope:.3g}, with which the "
            "risk would fall over time. Use method='intercept', or more rows."
        )
    if isinstance(risk_map, LogisticCalibrator):
        # The weighted fit matches the mean risk of the uncensored rows, and O:E uses all the rows.
        mapped = attrs.evolve(pooled, prediction=risk_map.apply(Bernoulli(risks)))
        source = Weights(unadjusted[None])
        (shift,) = Recalibration.from_rows(mapped).match_event_rate(
            CensoringWeights(adjusted[None], source=source)
        )
        risk_map = attrs.evolve(risk_map, intercept=risk_map.intercept + float(shift))
    if isinstance(risk_map, IsotonicCalibrator):
        risk_map = IsotonicCalibrator.fit(known, rows_per_person=len(horizons))
        # Other times have risks outside the fitted range, where the map would be flat.
        risk_map = IsotonicCalibrator(np.r_[0, risk_map.centres, 1], np.r_[0, risk_map.risks, 1])
    return CurveCalibrator(risk_map)
