"""The learner behind `heldout.define_fit`."""

from collections.abc import Mapping, Sequence

import heldout
from heldout import Sample
from heldout_plugins.learners.hazards import ProportionalHazards
from heldout_plugins.learners.published.linear_predictor import LinearPredictor, read_number
from heldout_plugins.learners.published.models import (
    PublishedCoxModel,
    PublishedLinearModel,
    PublishedLogisticModel,
    TabulatedBaseline,
)
from heldout_plugins.learners.published.term_names import INTERCEPT
from heldout_plugins.learners.risk_sets import RiskSets


class Published(heldout.Learner):
    """A logistic, linear or Cox model with given coefficients. `define_fit` makes it a `Fit`.

    Attributes:
        coefficients: As in `define_fit`.
        levels: As in `define_fit`. Among a study's `learners`, every factor needs them.
        sd: For a continuous outcome, the residual sd. Without it, a point is predicted.
        baseline_survival: For a time to event, the baseline survival by time.
        centre: As in `define_fit`.
        estimate_baseline: For a time to event, estimate the baseline hazard from the training rows.
    """

    name = "published"
    title = "Published model"
    outcomes = ("binary", "continuous", "survival")
    takes_counts = takes_weights = takes_new_levels = preserves_inputs = is_fixed = True

    def __init__(
        self,
        coefficients: Mapping[str, float],
        levels: Mapping[str, Sequence[str | int | float]] | None = None,
        sd: float | None = None,
        baseline_survival: Mapping[float, float] | None = None,
        centre: float | Mapping[str, float] | None = None,
        estimate_baseline: bool = False,
    ) -> None:
        self.coefficients, self.levels, self.sd, self.centre = coefficients, levels, sd, centre
        self.baseline_survival, self.estimate_baseline = baseline_survival, estimate_baseline
        self._linear_predictor = LinearPredictor.from_coefficients(coefficients, levels or {})
        self._baseline = None if baseline_survival is None else _parse_baseline(baseline_survival)
        self._centre = _compute_centre(centre, self._linear_predictor.coefficients)
        is_cox = estimate_baseline or baseline_survival is not None
        if (sd is not None) + estimate_baseline + (baseline_survival is not None) > 1:
            raise heldout.SettingsError(
                "Give at most one of `sd`, `baseline_survival` and `estimate_baseline`."
            )
        if centre is not None and baseline_survival is None:
            raise heldout.SettingsError(
                "`centre` says where `baseline_survival` applies, so it needs that. Centre another "
                "model's term as in I(age - 50)."
            )
        if centre is None and baseline_survival is not None:
            raise heldout.SettingsError(
                "`baseline_survival` needs `centre`, the linear predictor at which it applies. If "
                "the paper centres its terms, give that value, or a mapping from each term to its "
                "mean. If the baseline is for a linear predictor of 0, pass centre=0."
            )
        if sd is not None and read_number(sd, "sd") <= 0:
            raise heldout.SettingsError(f"`sd` must be positive; got {sd!r}.")
        if not is_cox and INTERCEPT not in self._linear_predictor.coefficients:
            raise heldout.SettingsError(
                f"`coefficients` needs the term {INTERCEPT!r}, which is 0 if the model has none. "
                "A Cox model needs `time` and `baseline_survival` instead."
            )
        outcomes = ("binary", "continuous") if sd is None else ("continuous",)
        vars(self).update(
            outcomes=("survival",) if is_cox else outcomes, is_fixed=not estimate_baseline
        )

    @property
    def columns(self) -> tuple[heldout.Column, ...]:
        """The predictors. A factor without `levels` has only those that the terms name."""
        return self._linear_predictor.columns

    def uses(self, sample: Sample) -> Sequence[str]:
        names = [column.name for column in self.columns]
        if absent := [name for name in names if name not in sample.x.names]:
            raise heldout.SettingsError(
                f"`coefficients` reads {absent}, which must be among the predictors."
            )
        if undeclared := self._linear_predictor.undeclared_factors:
            raise heldout.SettingsError(
                f"`levels` must list the levels of {list(undeclared)}, including the reference."
            )
        self._linear_predictor.encode_columns(sample.x)
        return names

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        if sample.kind == "binary":
            return PublishedLogisticModel(self._linear_predictor)
        if sample.kind == "continuous":
            return PublishedLinearModel(self._linear_predictor, self.sd and float(self.sd))
        if self._baseline is None:
            return self._fit_baseline(sample)
        horizons = sample.outcome.horizons
        if absent := [horizon for horizon in horizons if horizon not in self._baseline.times]:
            raise heldout.SettingsError(
                f"`baseline_survival` is given at {list(self._baseline.times)}, so the risk by "
                f"horizon={absent[0]:g} is unknown."
            )
        return PublishedCoxModel(self._linear_predictor, self._centre, self._baseline, horizons)

    def _fit_baseline(self, sample: Sample) -> heldout.Model:
        """Estimate the baseline hazard with the linear predictor as an offset."""
        if competing_count := int((sample.y == 2).sum()):
            raise heldout.DataError(
                f"{competing_count} rows have a competing event, whose hazard one linear predictor "
                "does not give. Estimate a slope for each cause, with calibrate(method='cox'), or "
                "list that status in `censored` for the risk without competing events."
            )
        offset, risk_sets = self._linear_predictor.evaluate(sample.x), RiskSets(sample, 1)
        centre = float(sample.case_weights @ offset / sample.case_weights.sum())
        likelihood = risk_sets.evaluate_likelihood(offset[risk_sets.order] - centre)
        baseline = ProportionalHazards.from_baselines([risk_sets.compute_baseline(likelihood)])
        return PublishedCoxModel(self._linear_predictor, centre, baseline, sample.outcome.horizons)


def _parse_baseline(survival: Mapping[float, float]) -> TabulatedBaseline:
    pairs = sorted((float(time), read_number(value, time)) for time, value in survival.items())
    values = [value for _, value in pairs]
    if not values or not all(0 < v < 1 for v in values) or values != sorted(values, reverse=True):
        raise heldout.SettingsError(
            "`baseline_survival` must map times to probabilities between 0 and 1 that do not rise "
            f"with time, as in {{1826: 0.91}}; got {dict(survival)}. For a cumulative hazard H, "
            "give exp(-H)."
        )
    return TabulatedBaseline(tuple(time for time, _ in pairs), tuple(values))


def _compute_centre(
    centre: float | Mapping[str, float] | None, coefficients: Mapping[str, float]
) -> float:
    """Return the linear predictor at which the baseline survival applies."""
    if not isinstance(centre, Mapping):
        return 0.0 if centre is None else read_number(centre, "centre")
    if centre.keys() != coefficients.keys() - {INTERCEPT} or INTERCEPT in coefficients:
        raise heldout.SettingsError(
            f"`centre` must map each term of `coefficients` to its mean, with no {INTERCEPT!r} in "
            f"either; they differ in {sorted(centre.keys() ^ coefficients.keys())}. Give 0 for a "
            "term that is not centred."
        )
    return sum(read_number(mean, term) * coefficients[term] for term, mean in centre.items())
