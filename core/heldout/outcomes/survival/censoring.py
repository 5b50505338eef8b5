"""The selection and the fit of the model from which the censoring weights come."""

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import scipy

from heldout.contracts.learner import Learner
from heldout.contracts.plugin import LabelledPlugin
from heldout.data.features import Features
from heldout.data.roles import KAPLAN_MEIER
from heldout.data.sample import CensoringTable, Sample
from heldout.distributions.incidence import has_curve
from heldout.distributions.predictive import Distribution
from heldout.errors import PluginError, SettingsError, describe_error, format_list
from heldout.execution.tasks import limit_threads
from heldout.messages import Note
from heldout.outcomes.survival.adapters import HorizonLearner
from heldout.progress import show_progress
from heldout.registry.resolution import resolve
from heldout.stats.censoring import FollowUp
from heldout.stats.significance import compute_effective_size
from heldout.stats.weights import Weights
from heldout.training.cross_fitting import out_of_fold
from heldout.training.trained import check_learner, train

_DEFAULT_LEARNER = {"name": "heldout:cox", "label": "cox"}
_SIGNIFICANCE_LEVEL = 0.001
# A constant, so that the same rows get the same weights from every entry point.
_SEED = 0
# The weights may misrepresent this proportion of the rows without a finding.
_MAX_UNREPRESENTED_PROPORTION = 0.05
# Positivity fails for a row whose chance of staying uncensored is under this times the mean chance.
_MIN_RELATIVE_CHANCE = 0.05


@attrs.frozen(eq=False)
class CensoringModel:
    """The censoring model of a table.

    Attributes:
        label: The learner's label, or "kaplan_meier".
        is_default: Whether `p_value` selected it, and not `censoring_learner`.
        covariates: The columns on which censoring may depend.
        p_value: Of the test that it does not. NaN if there are too few censored rows.
        curve: Each row's risk of censoring. None for Kaplan-Meier.
        is_proportional: Whether `curve` is treated as proportional hazards.
        failed_checks: Why the modelled weights do not represent the sample, for each horizon at
            which they do not.
        is_fallback: Whether Kaplan-Meier weights replaced them.
    """

    label: str
    is_default: bool
    covariates: tuple[str, ...]
    p_value: float
    curve: Distribution | None = None
    is_proportional: bool = False
    failed_checks: tuple[str, ...] = ()
    is_fallback: bool = False

    def describe_settings(self) -> dict[str, Any]:
        return {
            "model": self.label,
            "is_default": self.is_default,
            "covariates": list(self.covariates),
            "p_value": None if np.isnan(self.p_value) else self.p_value,
        } | ({"is_fallback": True} if self.is_fallback else {})

    def build_notes(self) -> list[Note]:
        """Name the model, and state each failed check of the weights."""
        source = "the Kaplan-Meier estimate" if self.curve is None else f"a {self.label} model"
        text = f"The censoring weights come from {source}."
        covariates = format_list(self.covariates)
        if not np.isnan(self.p_value):
            p = "< 0.001" if self.p_value < 0.001 else f"= {self.p_value:.2g}"
            text += f" The test that censoring depends on {covariates} gives p {p}."
        remedy = "Use an earlier `horizon`, or keep only the rows that could be followed to it."
        findings = [
            f"Censoring depends on {covariates}, but a Cox model's weights do not represent the "
            f"sample {failure}. Kaplan-Meier weights are used instead. They ignore that "
            f"dependence, so every score and finding may be biased. {remedy}"
            if self.is_fallback
            else f"The censoring weights do not represent the sample {failure}. So every score and "
            f"finding there may be badly biased. {remedy} Or compare with "
            f"censoring_learner={KAPLAN_MEIER!r}."
            for failure in self.failed_checks
        ]
        # A censored outcome is a missing one, and a note of that kind is shown as a finding.
        return [
            Note("scoring", "censoring", text),
            *(Note("scoring", "missing", finding) for finding in findings),
        ]


def describe_censoring(settings: Mapping[str, Any]) -> str:
    """Return the name of the model that `CensoringModel.describe_settings` describes."""
    if settings["model"] == KAPLAN_MEIER:
        is_fallback = settings.get("is_fallback", False)
        reason = ", because those of a Cox model of censoring did not represent the sample"
        return f"the Kaplan-Meier estimate{reason * is_fallback}"
    name = "Cox" if settings["model"] == "cox" else settings["model"]
    reason = f", chosen because censoring depended on them (p < {_SIGNIFICANCE_LEVEL})"
    covariates = format_list(settings["covariates"], max_count=40)
    return f"a {name} model of censoring on {covariates}{reason * settings['is_default']}"


def _check_mean_weight(follow_up: FollowUp) -> str:
    """Return a clause if a model's weights do not average 1, as Kaplan-Meier's do, or else ""."""
    observed = follow_up.observed
    weights = follow_up.weights.counts[0] / observed.counts[0]
    mean = observed.mean(weights)[0]
    se = np.sqrt(observed.variance(weights)[0] / compute_effective_size(observed.matrix[0]))
    chance_limit = -scipy.special.ndtri(_SIGNIFICANCE_LEVEL / 2) * se
    is_failed = abs(mean - 1) > max(chance_limit, _MAX_UNREPRESENTED_PROPORTION)
    return f"they average {mean:.2f}, not 1" if is_failed else ""


def _check_positivity(follow_up: FollowUp) -> str:
    """Return a clause if many rows could hardly be followed to the horizon, or else ""."""
    assert follow_up.censoring is not None
    observed = follow_up.observed
    chances = 1 - follow_up.censoring.cdf(np.nextafter(follow_up.horizon, 0))
    is_unrepresented = chances < _MIN_RELATIVE_CHANCE * observed.mean(chances)[0]
    proportion = observed.mean(1.0 * (is_unrepresented & follow_up.is_censored))[0]
    if proportion <= _MAX_UNREPRESENTED_PROPORTION:
        return ""
    return (
        f"{proportion:.0%} of the rows are censored and had almost no chance of being followed "
        "that long"
    )


def fit_censoring_model(table: CensoringTable) -> CensoringModel:
    """Select and fit the model of the censoring before the last horizon.

    The default model is used only if its weights average 1 at every horizon. A failure of
    positivity alone does not reject it, since Kaplan-Meier weights are then more biased still.
    """
    sample, spec = table.sample, table.learner
    assert sample.time is not None
    x, weights = _fill_missing_values(sample.x), Weights(sample.counts[None], sample.weights)
    follow_up = FollowUp(sample.time, sample.y, max(sample.outcome.horizons), weights)
    # With as many terms as censored rows, neither the test nor the Cox model is estimable.
    is_testable = 0 < len(x.terms) < follow_up.is_censored.sum()
    p_value = follow_up.test_censoring(x.design()) if is_testable else np.nan
    model = CensoringModel(KAPLAN_MEIER, spec is None, tuple(x.names), p_value)
    if spec == KAPLAN_MEIER or (spec is None and not p_value < _SIGNIFICANCE_LEVEL):
        return model
    learner = resolve("learner", _DEFAULT_LEARNER if spec is None else spec, sample.outcome)
    if isinstance(learner.plugin, HorizonLearner):
        raise _make_curve_error(learner.label)
    # Events precede censorings at a tied time, so they leave the risk set just before it.
    time = np.where(sample.y == 0, sample.time, np.nextafter(sample.time, 0))
    reversed_sample = attrs.evolve(
        sample, x=x, y=follow_up.is_censored.astype(np.float64), time=time, imputer=None
    )
    check_learner(learner, reversed_sample)
    if not follow_up.is_censored.any():
        return model
    curve = _predict_censoring(learner, reversed_sample)
    is_proportional = learner.plugin.parametric
    modelled = attrs.evolve(follow_up, censoring=curve, is_proportional=is_proportional)
    failures, is_fallback = [], False
    for horizon in sample.outcome.horizons:
        if (part := attrs.evolve(modelled, horizon=horizon)).undefined_reason:
            continue
        mean_failure = _check_mean_weight(part)
        if reasons := ", and ".join(filter(None, [mean_failure, _check_positivity(part)])):
            failures.append(f"at horizon {horizon:g}: {reasons}")
        if is_fallback := bool(model.is_default and mean_failure):
            failures = failures[-1:]
            break
    model = attrs.evolve(model, failed_checks=tuple(failures), is_fallback=is_fallback)
    if is_fallback:
        return model
    return attrs.evolve(model, label=learner.label, curve=curve, is_proportional=is_proportional)


def _predict_censoring(learner: LabelledPlugin[Learner], sample: Sample) -> Distribution:
    """A flexible learner is cross-fitted, since it would memorise which rows are censored."""
    plugin = learner.plugin
    try:
        with show_progress("Modelling censoring"), limit_threads(plugin.requires):
            curve = (
                train(plugin, sample, _SEED).predict(sample.x)
                if plugin.parametric
                else out_of_fold(plugin, sample, _SEED).curve
            )
    except Exception as error:
        raise PluginError(
            f"The censoring model {learner.label!r} failed: {describe_error(error)} Set "
            f"`censoring_learner` to another learner, or to {KAPLAN_MEIER!r}."
        ) from error
    assert isinstance(curve, Distribution)
    if not has_curve(curve, sample.outcome.horizons[0]):
        raise _make_curve_error(learner.label)
    return curve


def _make_curve_error(label: str) -> SettingsError:
    return SettingsError(
        f"censoring_learner={label!r} predicts a risk only at the horizon. Use a learner that "
        "predicts a curve, such as 'cox' or 'forest'."
    )


def _fill_missing_values(x: Features) -> Features:
    """Replace a missing number by the median, and a missing level by the most frequent one."""
    if not (is_missing := np.isnan(x.values)).any():
        return x
    values = x.values.copy(order="F")
    for column, cells, mask in zip(x.columns, values.T, is_missing.T, strict=True):
        present = cells[~mask] if not mask.all() else np.zeros(1)
        is_factor = column.levels is not None
        cells[mask] = np.bincount(present.astype(int)).argmax() if is_factor else np.median(present)
    return attrs.evolve(x, values=values)
