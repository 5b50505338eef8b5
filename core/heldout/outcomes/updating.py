"""The link and the regression by which `calibrate` updates a model of each kind of outcome."""

from typing import Any, NamedTuple

import attrs
import numpy as np
import scipy

from heldout.arrays import Array
from heldout.contracts.calibrator import Link
from heldout.contracts.outcome_type import OutcomeType
from heldout.distributions.discrete import Discrete
from heldout.distributions.incidence import Incidence
from heldout.distributions.normal import Normal
from heldout.distributions.predictive import Distribution
from heldout.distributions.spread import PointWithSpread
from heldout.errors import SettingsError
from heldout.fitted.updated_model import LINEAR_PREDICTOR
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.continuous.outcome import ContinuousOutcome
from heldout.outcomes.survival.outcome import SurvivalOutcome
from heldout.state import savable

# A forest's risk of 0 or 1 has no finite link. It gets that of this risk, or of its complement.
_ZERO_RISK = 1e-7
# Between this risk and its complement, the log cumulative hazard has nine correct digits.
_MIN_PRECISE_RISK = 1e-6


@savable("logit_link")
@attrs.frozen
class LogitLink(Link):
    def compute(self, prediction: Distribution) -> Array:
        return np.asarray(scipy.special.logit(_replace_certain_risks(prediction.mean)))

    def format_expression(self) -> str:
        return "logit(risk)"


@savable("mean_link")
@attrs.frozen
class MeanLink(Link):
    is_log: bool

    def compute(self, prediction: Distribution) -> Array:
        return np.log(prediction.mean) if self.is_log else prediction.mean

    def format_expression(self) -> str:
        return "log(mean)" if self.is_log else "mean"


@savable("hazard_link")
@attrs.frozen
class HazardLink(Link):
    """The log cumulative hazard at `horizon`: a Cox model's linear predictor plus a constant.

    Attributes:
        log_baseline: That constant, if the curves' one input is the linear predictor. The link is
            then exact where a risk rounds to 1.
    """

    horizon: float
    log_baseline: float | None = None

    @classmethod
    def from_prediction(cls, prediction: Distribution, horizon: float) -> HazardLink:
        risks = prediction.cdf(horizon)
        is_precise = np.abs(risks - 0.5) < 0.5 - _MIN_PRECISE_RISK
        inputs = _get_single_input(prediction)
        if inputs is None or len(np.unique(inputs[is_precise])) < 2:
            return cls(horizon)
        differences = (cls(horizon).compute(prediction) - inputs)[is_precise]
        return cls(horizon, float(np.median(differences)) if np.ptp(differences) < 1e-7 else None)

    def compute(self, prediction: Distribution) -> Array:
        inputs = _get_single_input(prediction)
        if self.log_baseline is not None and inputs is not None:
            return inputs + self.log_baseline
        return np.log(-np.log1p(-_replace_certain_risks(prediction.cdf(self.horizon))))

    def format_expression(self) -> str:
        return f"log(-log(1 - risk({self.horizon:g})))"


def _get_single_input(prediction: Distribution) -> Array | None:
    if isinstance(prediction, Incidence) and prediction.inputs.shape[1] == 1:
        return prediction.inputs[:, 0]
    return None


def _replace_certain_risks(risks: Array) -> Array:
    return np.select([risks == 0, risks == 1], [_ZERO_RISK, 1 - _ZERO_RISK], risks)


class Update(NamedTuple):
    """The link, the specification of the learner that is fitted to it, and what that estimates."""

    link: Link
    regression: Any
    description: str


def list_update_methods(outcome: OutcomeType) -> tuple[str, ...]:
    """Return the values of `method` that fit a new regression even without `add`."""
    return ("baseline", "cox") if isinstance(outcome, SurvivalOutcome) else ()


def plan_update(outcome: OutcomeType, prediction: Distribution, method: str) -> Update:
    """Choose the update of a model that makes `prediction` for complete rows."""
    if isinstance(outcome, BinaryOutcome):
        return Update(LogitLink(), "heldout:logistic", "the intercept and the slope")
    if isinstance(outcome, ContinuousOutcome):
        if isinstance(prediction, Discrete):
            return Update(MeanLink(is_log=True), "heldout:poisson", "the intercept and the slope")
        if isinstance(prediction, Normal | PointWithSpread):
            description = "the intercept, the slope and one residual sd"
            return Update(MeanLink(is_log=False), "heldout:linear", description)
        raise SettingsError(
            f"`add` fits a linear regression, which would discard the shape of the fit's "
            f"{type(prediction).__name__} predictions. Use `add` before calibrating, or fit the "
            "model again with those predictors."
        )
    if not isinstance(outcome, SurvivalOutcome):
        raise SettingsError(
            f"`add` needs one linear predictor, and {outcome.name!r} is {outcome.kind}. Fit the "
            "model again with those predictors."
        )
    # A saved baseline hazard is exact at the earliest horizon.
    link = HazardLink.from_prediction(prediction, min(outcome.horizons))
    if method != "baseline":
        return Update(link, "heldout:cox", "the baseline hazard and the slope")
    if link.log_baseline is None:
        raise SettingsError(
            "method='baseline' keeps the hazard ratios of a Cox model of one cause, and the fit's "
            "predictions for these rows are not those of such a model. Use method='cox', which "
            "also estimates a slope."
        )
    options = {"coefficients": {LINEAR_PREDICTOR: 1}, "estimate_baseline": True}
    return Update(link, {"name": "heldout:published", **options}, "the baseline hazard")
