"""Cox's proportional hazards regression."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import attrs
import numpy as np
import scipy

import heldout
from heldout import Array, Features, Sample
from heldout.stats import NewtonStep, run_newton
from heldout_plugins.learners import baseline_covariance
from heldout_plugins.learners.adjustment.learner import AdjustableRegression
from heldout_plugins.learners.adjustment.likelihoods import PartialLikelihood
from heldout_plugins.learners.hazards import (
    ProportionalHazards,
    describe_absent_events,
    list_causes,
)
from heldout_plugins.learners.linear_models import apply_chain_rule, describe_absent_errors
from heldout_plugins.learners.pooling import RegressionModel, merge_messages, pool_coefficients
from heldout_plugins.learners.regression import get_design_df
from heldout_plugins.learners.risk_sets import Baseline, Likelihood, RiskSets
from heldout_plugins.learners.separation import (
    format_terms,
    list_separated_terms,
    project_divergence,
)
from heldout_plugins.learners.terms import Terms

_MAX_ITERATIONS = 50
# Newton's method stops after a step that was to raise the log likelihood by less than this.
_TOLERANCE = 1e-9
# On unit-variance terms, less information than this per event is rounding error.
_MIN_INFORMATION = 1e-13
_MIN_VARIANCE = 1e-12


@heldout.savable("cox_model")
@attrs.frozen(eq=False)
class CoxModel(RegressionModel):
    """One Cox model for each cause, the event of interest first.

    Attributes:
        terms: The map from predictors to k columns.
        centre: The columns' training means, at which the baseline hazards apply. Shape (k,).
        coefficients: The log hazard ratios of the columns, shape (causes, k).
        covariances: Their covariances, shape (causes, k, k). NaN without a finite maximum, and
            None for a penalised fit.
        baseline: The baseline hazards.
        horizons: The outcome's horizons.
        messages: The notes of the fit.
        design_df: The degrees of freedom of design-based covariances.
        penalties: Each cause's penalty, in a penalised fit.
        baseline_rows: As `baseline_covariance` describes them, shape (causes, horizons, k + 1).
            None if they were not recorded.
    """

    centre: Array
    coefficients: Array
    covariances: Array | None
    baseline: ProportionalHazards
    horizons: tuple[float, ...]
    messages: Sequence[str]
    design_df: int | None = None
    penalties: tuple[float, ...] = ()
    baseline_rows: Array | None = attrs.field(default=None, kw_only=True)

    @classmethod
    def from_coefficients(
        cls, sample: Sample, terms: Terms, designs: Array, coefficients: Array
    ) -> Self:
        """Estimate the baselines at given `coefficients`, as their mean over `designs`."""
        centre, baselines = np.average(designs[0], axis=0, weights=sample.case_weights), []
        for cause, slopes in zip(list_causes(sample), coefficients, strict=True):
            risk_sets = RiskSets(sample, cause)
            parts = [
                risk_sets.compute_baseline(risk_sets.evaluate_likelihood(ratios[risk_sets.order]))
                for ratios in designs @ slopes - centre @ slopes
            ]
            increments = np.mean([part.increments for part in parts], axis=0)
            baselines.append(parts[0]._replace(increments=increments))
        baseline, notes = (
            ProportionalHazards.from_baselines(baselines),
            describe_absent_events(sample),
        )
        return cls(terms, centre, coefficients, None, baseline, sample.outcome.horizons, notes)

    @classmethod
    def pool(cls, models: Sequence[Self], transforms: Array) -> Self | None:
        first = models[0]
        matrices = [model.covariances for model in models if model.covariances is not None]
        is_infinite = np.array([np.isnan(stack).any(axis=(1, 2)) for stack in matrices])
        if (is_infinite != is_infinite[:1]).any():
            return None
        coefficients, totals, added = zip(
            *(
                pool_coefficients(
                    [model.coefficients[cause] for model in models],
                    [stack[cause] for stack in matrices] or [None] * len(models),
                    transforms,
                )
                for cause in range(len(first.coefficients))
            ),
            strict=True,
        )
        # Each baseline is moved from its own sample's means to those of the first.
        hazards = [
            m.baseline.hazards * np.exp(m.coefficients @ (first.centre @ t - m.centre))[:, None]
            for m, t in zip(models, transforms, strict=True)
        ]
        return attrs.evolve(
            first,
            coefficients=np.array(coefficients),
            covariances=np.array(totals) if matrices else None,
            baseline=attrs.evolve(first.baseline, hazards=np.mean(hazards, axis=0)),
            messages=merge_messages([model.messages for model in models]),
            penalties=tuple(np.mean([model.penalties for model in models], axis=0).tolist()),
            imputation_count=len(models),
            imputation_covariance=np.array(added) if matrices else None,
            baseline_rows=_pool_baseline_rows(models, transforms),
        )

    def predict(self, x: Features) -> heldout.Incidence:
        log_ratios = self.terms.build_design(x) @ self.terms.unrotate(self.coefficients).T
        log_ratios -= self.coefficients @ self.centre
        return heldout.Incidence.from_function(self.baseline, log_ratios, self.horizons[0])

    def build_equation(self) -> heldout.Equation:
        terms, is_slope = self.terms, self.terms.intercept == 0
        slopes = terms.compute_raw_coefficients(self.coefficients)
        constants = slopes[:, ~is_slope] @ (1 / terms.intercept[~is_slope])
        means = self.coefficients @ self.centre - constants
        return self._describe_terms(
            self.coefficients,
            self.covariances,
            is_slope,
            steps=_describe_risks(self.baseline.anonymize(self.horizons), means, self.horizons),
            df=self.design_df,
            reason=describe_absent_errors(self.messages, self.penalties),
            ratio="hazard_ratio",
            link="cloglog",
            invert_link=lambda linear_predictors: baseline_covariance.compute_risks(
                self.baseline, self.horizons, linear_predictors - means
            ),
            linearization=self._linearize(),
            labels=("event", "competing") if len(slopes) == 2 else (),
            aliased=[*terms.aliased, *self._list_absorbed_terms()],
        )

    def _linearize(self) -> heldout.Linearization | None:
        """Each cause has k + 1 parameters, which are independent of the other cause's."""
        if self.covariances is None:
            return None
        shape = (len(self.coefficients), len(self.horizons), len(self.centre) + 1)
        rows, reason = self.baseline_rows, baseline_covariance.SPARSE_REASON
        if np.isnan(self.covariances).any():
            reason = "; ".join(self.messages)
        elif rows is None:
            reason = "the saved fit lacks the variance of its baseline hazard, so fit it again"

        def join_causes(covariances: Array, rows: Array) -> Array:
            joint = baseline_covariance.join_covariances(covariances, rows).swapaxes(0, 1)
            return np.array([scipy.linalg.block_diag(*blocks) for blocks in joint])

        added = self.imputation_covariance
        return heldout.Linearization(
            self._differentiate,
            join_causes(self.covariances, np.full(shape, np.nan) if rows is None else rows),
            "cloglog",
            self.design_df,
            None if added is None else join_causes(added, np.zeros(shape)),
            self.imputation_count,
            reason,
        )

    def _differentiate(self, x: Features) -> Array:
        columns = self.terms.rotate(self.terms.build_design(x)) - self.centre
        risks, slopes = baseline_covariance.differentiate_risks(
            self.baseline, self.horizons, columns @ self.coefficients.T
        )
        return apply_chain_rule(risks, slopes, np.column_stack([columns, np.ones(len(x))]))

    def _list_absorbed_terms(self) -> list[str]:
        """List the terms that add up to a constant, such as those of `0 + C(site)`."""
        rotation = self.terms.rotation
        if rotation is None or 1 - self.centre @ self.centre > _MIN_VARIANCE:
            return []
        is_absorbed = np.abs(rotation @ self.centre) > 1e-5 * np.linalg.norm(rotation, axis=1)
        return [self.terms.names[j] for j in np.flatnonzero(is_absorbed)]

    def notes(self) -> Sequence[str]:
        return [*self.messages, *self.terms.get_notes()]


def _pool_baseline_rows(models: Sequence[CoxModel], transforms: Array) -> Array | None:
    """Apply Rubin's rules to the coefficients together with each log baseline hazard."""
    estimates, covariances, extended = [], [], []
    for model, transform in zip(models, transforms, strict=True):
        if model.covariances is None or (rows := model.baseline_rows) is None:
            return None
        estimates.append(np.empty_like(rows))
        estimates[-1][..., :-1] = model.coefficients[:, None]
        estimates[-1][..., -1] = baseline_covariance.compute_log_hazards(
            model.baseline, model.horizons
        )
        covariances.append(baseline_covariance.join_covariances(model.covariances, rows))
        extended.append(scipy.linalg.block_diag(transform, np.ones((1, 1))))
        extended[-1][-1, :-1] = models[0].centre @ transform - model.centre
    pooled = np.empty((*estimates[0].shape[:2], len(extended[0])))
    for index in np.ndindex(pooled.shape[:2]):
        parts = [e[index] for e in estimates], [c[index] for c in covariances]
        total = pool_coefficients(*parts, np.array(extended))[1]
        assert total is not None
        pooled[index] = total[-1]
    return pooled


def _describe_risks(
    baseline: ProportionalHazards, means: Array, horizons: Sequence[float]
) -> list[str]:
    """Return the steps from the linear predictors, whose training `means` the baseline has."""
    is_single = len(means) == 1
    suffixes = [""] if is_single else ["1", "2"]
    lines = [f"hr{s} = exp(lp{s} {-mean:+.8g})" for s, mean in zip(suffixes, means, strict=True)]
    step_counts = np.searchsorted(baseline.times, horizons, side="right")
    if is_single:
        for horizon, count in zip(horizons, step_counts, strict=True):
            hazard = baseline.hazards[0, :count].sum()
            lines.append(f"H0({horizon:g}) = {hazard:.8g}  # the baseline cumulative hazard")
            lines.append(f"risk({horizon:g}) = 1 - exp(-H0({horizon:g}) * hr)")
        return lines
    lines.append("# The increments of the baseline cumulative hazards, pooled as when saved:")
    for suffix, increments in zip(suffixes, baseline.hazards[:, : step_counts.max()], strict=True):
        lines.append(f"dH{suffix} = [{', '.join(f'{value:.6g}' for value in increments)}]")
    lines.append("dH = [hr1 * first + hr2 * second for first, second in zip(dH1, dH2)]")
    return lines + [
        f"risk({horizon:g}) = sum(hr1 * dH1[i] / max(dH[i], 1) * "
        f"prod(max(1 - d, 0) for d in dH[:i]) for i in range({count}))"
        for horizon, count in zip(horizons, step_counts, strict=True)
    ]


@attrs.frozen
class Cox(AdjustableRegression):
    """Cox regression with Efron's ties. Competing events get a cause-specific model of their own.

    Attributes:
        formula: The terms, as in "age + I(age**2) + smoker * sex". By default, main effects.
        shrinkage: Multiplies the slopes: "bootstrap", "heuristic", or a number up to 1.
        selection: "backward" drops whole predictors by AIC, before any shrinkage.
    """

    name = "cox"
    title = "Cox regression"
    outcomes = ("survival",)

    def list_likelihoods(self, sample: Sample) -> list[PartialLikelihood]:
        return [PartialLikelihood(sample, cause) for cause in list_causes(sample)]

    def build_model(
        self, sample: Sample, terms: Terms, designs: Array, coefficients: Array
    ) -> CoxModel:
        return CoxModel.from_coefficients(sample, terms, designs, coefficients)

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        columns = terms.rotate(design)
        centre = sample.case_weights @ columns / sample.case_weights.sum()
        # The baseline absorbs the intercept. The columns are orthonormal, so the covariance of
        # the centred ones is I - cc', whose null direction is the intercept.
        variances, directions = np.linalg.eigh(np.eye(len(centre)) - np.outer(centre, centre))
        retained = variances > _MIN_VARIANCE
        basis = directions[:, retained] / np.sqrt(variances[retained])
        columns = (columns - centre) @ basis

        def list_terms(divergence: Array) -> tuple[str, ...]:
            return list_separated_terms(terms, design, basis @ divergence)

        fits = [_fit_cause(sample, columns, cause, list_terms) for cause in list_causes(sample)]
        return CoxModel(
            terms,
            centre,
            np.array([basis @ fit.coefficients for fit in fits]),
            np.array([basis @ fit.covariance @ basis.T for fit in fits]),
            ProportionalHazards.from_baselines([fit.baseline for fit in fits]),
            sample.outcome.horizons,
            [note for fit in fits for note in fit.notes],
            get_design_df(sample),
            separated=merge_messages([fit.separated for fit in fits]),
            baseline_rows=np.array(
                [np.hstack([f.rows[:, :-1] @ basis.T, f.rows[:, -1:]]) for f in fits]
            ),
        )


class _CauseFit(NamedTuple):
    coefficients: Array
    covariance: Array
    baseline: Baseline
    notes: list[str]
    rows: Array  # of the baseline's covariance
    separated: tuple[str, ...] = ()


def _fit_cause(
    sample: Sample, columns: Array, cause: int, list_terms: Callable[[Array], tuple[str, ...]]
) -> _CauseFit:
    """`list_terms` names the terms that make up a direction in the coefficients of `columns`."""
    risk_sets = RiskSets(sample, cause)
    columns = np.asfortranarray(columns[risk_sets.order])
    coefficients, likelihood = _maximize_likelihood(risk_sets, columns)
    baseline = risk_sets.compute_baseline(likelihood)
    # At a finite maximum the next Newton step is zero; under a monotone likelihood it is not.
    step, inverse, rank = _compute_newton_step(risk_sets, columns, likelihood)
    if rank == len(coefficients) and np.abs(columns @ step).max() <= 1e-3:
        influences = None
        if not sample.independent:
            scores = np.empty_like(columns)
            scores[risk_sets.order] = risk_sets.compute_score_residuals(columns, likelihood)
            influences = scores[risk_sets.order] @ inverse
            inverse = sample.sandwich(inverse, scores, np.ones(len(sample)))
        rows = baseline_covariance.estimate_baseline_rows(
            sample, risk_sets, columns, likelihood, inverse, influences
        )
        return _CauseFit(coefficients, inverse, baseline, [], rows)
    events = "event of interest" if cause == 1 else "competing events"
    separated: tuple[str, ...] = ()
    if not len(risk_sets.times):
        notes = describe_absent_events(sample)
    elif np.ptp(columns @ coefficients) > 12:
        information, total = (
            risk_sets.compute_information(columns, likelihood),
            sample.case_weights.sum(),
        )
        separated = list_terms(project_divergence(coefficients, information, total))
        notes = [
            f"monotone likelihood for the {events}: the events are ordered perfectly by "
            f"{format_terms(separated)} in some rows, whose hazard ratios go to 0 or infinity"
        ]
    elif rank < len(coefficients):
        notes = [f"some terms are constant among the rows at risk of the {events}"]
    else:
        notes = [f"the fit for the {events} did not converge"]
    rows = np.full((len(sample.outcome.horizons), len(coefficients) + 1), np.nan)
    return _CauseFit(coefficients, np.full_like(inverse, np.nan), baseline, notes, rows, separated)


type _Iterate = tuple[Array, Likelihood]  # the coefficients, and the likelihood there


def _maximize_likelihood(risk_sets: RiskSets, columns: Array) -> _Iterate:
    def evaluate(coefficients: Array) -> _Iterate:
        return coefficients, risk_sets.evaluate_likelihood(columns @ coefficients)

    def compute_step(current: _Iterate) -> NewtonStep[_Iterate]:
        coefficients, likelihood = current
        step = _compute_newton_step(risk_sets, columns, likelihood)[0]
        expected_gain = (risk_sets.observed - likelihood.expected) @ columns @ step / 2
        return NewtonStep(
            lambda fraction: evaluate(coefficients + fraction * step),
            expected_gain < _TOLERANCE,
            lambda iterate: -iterate[1].log_value,
        )

    return run_newton(compute_step, evaluate(np.zeros(columns.shape[1])), _MAX_ITERATIONS)[0]


def _compute_newton_step(
    risk_sets: RiskSets, columns: Array, likelihood: Likelihood
) -> tuple[Array, Array, int]:
    """Return the step, the pseudo-inverse of the information, and its rank."""
    values, vectors = np.linalg.eigh(risk_sets.compute_information(columns, likelihood))
    retained = values > _MIN_INFORMATION * risk_sets.observed.sum()
    inverse = vectors[:, retained] / values[retained] @ vectors[:, retained].T
    score = (risk_sets.observed - likelihood.expected) @ columns
    return inverse @ score, inverse, int(retained.sum())
