"""The uncertainty of a Cox model's baseline hazards at the horizons, as in survival::survfit.

The log of each of the s strata's cumulative baseline hazards by a horizon is one further parameter,
after the k coefficients. A model keeps only those parameters' rows of the joint covariance matrix,
for each cause and horizon, one after another in a flat array of s (k + s) values. A row sums over
the risk sets of five events or more, so it can be saved.
"""

from collections.abc import Sequence

import numpy as np

from heldout import Array, IncidenceFunction, Mask, Sample
from heldout_plugins.learners.baseline_pooling import MIN_EVENT_COUNT
from heldout_plugins.learners.cox_likelihood import CoxLikelihood
from heldout_plugins.learners.hazards import ProportionalHazards

SPARSE_REASON = (
    f"fewer than {MIN_EVENT_COUNT} training events lie before a horizon, or since the one before"
)
_LOG_RATIO_STEP = 1e-7


def estimate_baseline_rows(
    sample: Sample, likelihood: CoxLikelihood, covariance: Array, influences: Array | None
) -> Array:
    """Return one cause's rows, shape (horizons, s, k + s). An unknown variance is NaN.

    `covariance` is that of the coefficients. Under a sampling design, `influences` holds each row's
    influence on them.
    """
    horizons, size, stratum_count = sample.outcome.horizons, len(covariance), len(likelihood.strata)
    rows = np.zeros((len(horizons), stratum_count, size + stratum_count))
    previous_counts = np.zeros(stratum_count)
    for index in np.argsort(horizons):
        variances, sparse_variances = np.zeros((2, stratum_count))
        gradients = np.zeros((stratum_count, size))
        residuals = np.zeros((0 if influences is None else len(sample), stratum_count))
        for s, (risk_sets, columns, part) in enumerate(likelihood):
            count = risk_sets.count_events(horizons[index])
            if count < MIN_EVENT_COUNT or 0 < count - previous_counts[s] < MIN_EVENT_COUNT:
                # The difference between two such rows could give a person's predictors. The risk
                # depends little on so few competing events, for which a Poisson variance suffices.
                sparse_variances[s] = (
                    np.nan if risk_sets.cause == 1 else (count > 0) / max(count, 1)
                )
                continue
            previous_counts[s] = count
            variances[s], gradients[s], own_residuals = risk_sets.linearize_log_hazard(
                columns, part, horizons[index]
            )
            if influences is not None:
                residuals[risk_sets.order, s] = own_residuals
        if influences is None:
            products = gradients @ covariance
            rows[index] = np.hstack([products, np.diag(variances) + products @ gradients.T])
        else:
            scores = np.hstack([influences, residuals + influences @ gradients.T])
            joint = sample.sandwich(np.eye(rows.shape[2]), scores, np.ones(len(sample)))
            rows[index] = joint[size:]
        rows[index, :, size:] += np.diag(sparse_variances)
    return rows


def find_unknown_variances(rows: Array) -> Mask:
    """Return the strata whose baseline has no variance, shape (causes, horizons, s)."""
    return np.asarray(np.isnan(rows).any(axis=-1))


def join_covariances(covariances: Array, rows: Array) -> Array:
    """Return the joint matrices, shape (causes, horizons, k + s, k + s)."""
    joint, size = np.empty((*rows.shape[:2], *2 * rows.shape[-1:])), covariances.shape[-1]
    joint[..., :size, :size] = covariances[:, None]
    joint[..., size:, :], joint[..., size:] = rows, rows.mT
    return joint


def compute_log_hazards(
    baselines: Sequence[ProportionalHazards], horizons: Sequence[float]
) -> Array:
    """Return the further parameters, shape (causes, horizons, s); 0 before a first event."""
    totals = np.dstack([b.hazards @ np.less_equal.outer(b.times, horizons) for b in baselines])
    return np.log(np.where(totals > 0, totals, 1))


def compute_risks(baseline: IncidenceFunction, horizons: Sequence[float], inputs: Array) -> Array:
    """Return the risks for log hazard ratios `inputs`, shape (rows, horizons)."""
    times = (np.full(len(inputs), float(horizon)) for horizon in horizons)
    return np.column_stack([baseline.compute_risks(inputs, time) for time in times])


def differentiate_risks(
    baseline: IncidenceFunction, horizons: Sequence[float], inputs: Array, cause_count: int
) -> tuple[Array, Array]:
    """Return the risks, and their derivatives in the log ratios, shape (rows, horizons, causes)."""
    risks = compute_risks(baseline, horizons, inputs)
    if cause_count == 1:
        clipped = risks.clip(max=1 - np.finfo(np.float64).epsneg)
        return risks, ((clipped - 1) * np.log1p(-clipped))[..., None]
    steps = _LOG_RATIO_STEP * np.eye(cause_count, inputs.shape[1])
    changes = [compute_risks(baseline, horizons, inputs + step) - risks for step in steps]
    return risks, np.stack(changes, axis=2) / _LOG_RATIO_STEP
