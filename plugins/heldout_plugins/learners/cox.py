"""Cox's proportional hazards regression."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

import heldout
from heldout import Array, Sample
from heldout_plugins.learners import baseline_covariance
from heldout_plugins.learners.adjustment.learner import AdjustableRegression
from heldout_plugins.learners.adjustment.likelihoods import (
    BatchLikelihood,
    build_partial_likelihood,
)
from heldout_plugins.learners.cox_likelihood import Stratum, build_strata, maximize_likelihood
from heldout_plugins.learners.cox_model import (
    MIN_VARIANCE,
    CoxModel,
    combine_strata,
    describe_sparse_strata,
    list_absorbed_terms,
    merge_causes,
)
from heldout_plugins.learners.hazards import describe_absent_events, list_causes
from heldout_plugins.learners.pooling import merge_messages
from heldout_plugins.learners.regression import get_design_df
from heldout_plugins.learners.risk_sets import Baseline, split_strata
from heldout_plugins.learners.separation import (
    format_separators,
    format_terms,
    list_separated_terms,
)
from heldout_plugins.learners.terms import Terms

# The covariance of the baselines grows with the square of their number.
_MAX_STRATA_WITH_LIMITS = 200
# The range of log hazard ratios that indicates divergence, unless outliers alone cause it.
_MIN_MONOTONE_SPREAD = 12


@attrs.frozen
class Cox(AdjustableRegression):
    """Cox regression with Efron's ties. Competing events get a cause-specific model of their own.

    Attributes:
        formula: The terms, as in "age + I(age**2) + smoker * sex". By default, main effects.
            "strata(centre)" gives each centre a baseline hazard of its own.
        shrinkage: Multiplies the slopes: "bootstrap", "heuristic", or a number up to 1.
        selection: "backward" drops whole predictors by AIC, before any shrinkage.
    """

    name = "cox"
    title = "Cox regression"
    outcomes = offset_outcomes = ("survival",)
    takes_strata = True

    def describe_method(self, sample: Sample) -> str:
        if len(list_causes(sample)) == 1:
            return ""
        return (
            "had two cause-specific Cox models, for the event and for the competing events, whose "
            "hazards were combined into a cumulative incidence"
        )

    def list_likelihoods(self, sample: Sample, terms: Terms) -> list[BatchLikelihood]:
        offset, codes = terms.build_offset(sample.x), terms.assign_strata(sample.x)
        return [build_partial_likelihood(sample, offset, c, codes) for c in list_causes(sample)]

    def build_model(
        self, samples: Sequence[Sample], terms: Terms, designs: Array, coefficients: Array
    ) -> CoxModel:
        tables = [sample.x for sample in samples]
        return CoxModel.from_coefficients(samples[0], terms, designs, coefficients, tables)

    def fit_design(self, sample: Sample, terms: Terms, design: Array, seed: int) -> heldout.Model:
        columns, proportions = terms.rotate(design), sample.case_weights / sample.case_weights.sum()
        offset, codes = terms.build_offset(sample.x), terms.assign_strata(sample.x)
        sums = np.array([proportions[rows] @ columns[rows] for rows in split_strata(codes)])
        centre, means = sums.sum(axis=0), sums / np.bincount(codes, proportions)[:, None]
        # Each baseline absorbs its stratum's means. The columns are orthonormal, so this is their
        # covariance within strata, one of whose null directions is the intercept.
        variances, directions = np.linalg.eigh(np.eye(len(centre)) - means.T @ sums)
        retained = variances > MIN_VARIANCE
        basis = directions[:, retained] / np.sqrt(variances[retained])
        columns = (columns - centre) @ basis

        def list_terms(slopes: Array, information: Array) -> tuple[str, ...]:
            weights = sample.case_weights
            return list_separated_terms(terms, design, weights, slopes, information, basis)

        fits = [
            _fit_cause(
                sample, terms, build_strata(sample, cause, columns, offset, codes), list_terms
            )
            for cause in list_causes(sample)
        ]
        notes = [
            *(note for fit in fits for note in fit.notes),
            *describe_sparse_strata(sample, terms),
        ]
        absorbed = list_absorbed_terms(terms, directions[:, ~retained]) * terms.is_stratified
        if absorbed:
            notes.append(f"the strata's baseline hazards absorb {format_terms(absorbed)}")
        return CoxModel(
            terms,
            centre,
            np.array([basis @ fit.coefficients for fit in fits]),
            np.array([basis @ fit.covariance @ basis.T for fit in fits]),
            combine_strata(merge_causes([fit.baselines for fit in fits]), sample, terms),
            sample.outcome.horizons,
            notes,
            get_design_df(sample),
            separated=merge_messages([fit.separated for fit in fits]),
            baseline_rows=_flatten_rows([f.rows for f in fits if f.rows is not None], basis),
            absorbed=absorbed,
        )


def _flatten_rows(causes: Sequence[Array], basis: Array) -> Array | None:
    """Return `CoxModel.baseline_rows`, given each cause's rows for the coefficients of `basis`."""
    if not causes:
        return None
    slopes, baselines = np.split(np.array(causes), basis.shape[1:], axis=-1)
    return np.concatenate([slopes @ basis.T, baselines], axis=-1).reshape(*slopes.shape[:2], -1)


class _CauseFit(NamedTuple):
    coefficients: Array
    covariance: Array
    baselines: list[Baseline]
    notes: list[str]
    rows: Array | None  # of the baselines' covariance
    separated: tuple[str, ...] = ()


def _fit_cause(
    sample: Sample,
    terms: Terms,
    strata: Sequence[Stratum],
    list_terms: Callable[[Array, Array], tuple[str, ...]],
) -> _CauseFit:
    """`list_terms` names the diverging terms, given the coefficients and their information."""
    likelihood, has_rows = maximize_likelihood(strata), len(strata) <= _MAX_STRATA_WITH_LIMITS
    coefficients, baselines = likelihood.coefficients, likelihood.compute_baselines()
    # At a finite maximum the next Newton step is zero; under a monotone likelihood it is not.
    step, inverse, rank = likelihood.compute_newton_step()
    if rank == len(step) and all(np.abs(s.columns @ step).max() <= 1e-3 for s in strata):
        influences, rows = None, None
        if not sample.independent:
            scores = likelihood.compute_score_residuals()
            influences = scores @ inverse
            inverse = sample.sandwich(inverse, scores, np.ones(len(sample)))
        if has_rows:
            rows = baseline_covariance.estimate_baseline_rows(
                sample, likelihood, inverse, influences
            )
        return _CauseFit(coefficients, inverse, baselines, [], rows)
    events = "event of interest" if strata[0].risk_sets.cause == 1 else "competing events"
    log_ratios = np.concatenate([stratum.columns @ coefficients for stratum in strata])
    separated: tuple[str, ...] = ()
    if np.ptp(log_ratios) > _MIN_MONOTONE_SPREAD:
        separated = list_terms(coefficients, likelihood.compute_information())
    if not any(len(baseline.times) for baseline in baselines):
        notes = describe_absent_events(sample)
    elif separated or np.ptp(np.quantile(log_ratios, [0.05, 0.95])) > _MIN_MONOTONE_SPREAD:
        is_event_free = sample.y != strata[0].risk_sets.cause
        separators = format_separators(separated, terms, sample, [is_event_free])
        notes = [
            f"monotone likelihood for the {events}: the events are ordered perfectly by "
            f"{separators} in some rows, whose hazard ratios go to 0 or infinity"
        ]
    elif rank < len(coefficients):
        notes = [f"some terms are constant among the rows at risk of the {events}"]
    else:
        notes = [f"the fit for the {events} did not converge"]
    shape = (len(sample.outcome.horizons), len(strata), len(coefficients) + len(strata))
    rows = np.full(shape, np.nan) if has_rows else None
    return _CauseFit(coefficients, np.full_like(inverse, np.nan), baselines, notes, rows, separated)
