"""The uncertainty of a Cox model's baseline hazard at the horizons, as in survival::survfit.

The log of the cumulative baseline hazard by a horizon is one further parameter, after the k
coefficients. A model keeps only that parameter's row of the joint covariance matrix, for each cause
and horizon. A row sums over the risk sets of five events or more, so it can be saved.
"""

from collections.abc import Sequence

import numpy as np

from heldout import Array, IncidenceFunction, Sample
from heldout_plugins.learners.baseline_pooling import MIN_EVENT_COUNT
from heldout_plugins.learners.hazards import ProportionalHazards
from heldout_plugins.learners.risk_sets import Likelihood, RiskSets

SPARSE_REASON = (
    f"fewer than {MIN_EVENT_COUNT} training events lie before a horizon, or since the one before"
)
_LOG_RATIO_STEP = 1e-7


def estimate_baseline_rows(
    sample: Sample,
    risk_sets: RiskSets,
    columns: Array,
    likelihood: Likelihood,
    covariance: Array,
    influences: Array | None,
) -> Array:
    """Return one cause's rows, shape (horizons, k + 1).

    `covariance` is that of the coefficients. Under a sampling design, `influences` holds each row's
    influence on them, in the order of `risk_sets`.
    """
    horizons, previous_count = sample.outcome.horizons, 0
    rows = np.zeros((len(horizons), len(covariance) + 1))
    for index in np.argsort(horizons):
        count = risk_sets.count_events(horizons[index])
        if count < MIN_EVENT_COUNT or 0 < count - previous_count < MIN_EVENT_COUNT:
            # The difference between two such rows could give a person's predictors. The risk
            # depends little on so few competing events, for which a Poisson variance suffices.
            rows[index, -1] = np.nan if risk_sets.cause == 1 else (count > 0) / max(count, 1)
            continue
        previous_count = count
        variance, gradient, residuals = risk_sets.linearize_log_hazard(
            columns, likelihood, horizons[index]
        )
        if influences is None:
            rows[index] = *(products := covariance @ gradient), variance + gradient @ products
        else:
            scores = np.empty((len(sample), rows.shape[1]))
            scores[risk_sets.order] = np.column_stack(
                [influences, residuals + influences @ gradient]
            )
            rows[index] = sample.sandwich(np.eye(rows.shape[1]), scores, np.ones(len(sample)))[-1]
    return rows


def join_covariances(covariances: Array, rows: Array) -> Array:
    """Return the joint matrices, shape (causes, horizons, k + 1, k + 1)."""
    joint = np.empty((*rows.shape, rows.shape[-1]))
    joint[..., :-1, :-1] = covariances[:, None]
    joint[..., -1, :] = joint[..., -1] = rows
    return joint


def compute_log_hazards(baseline: ProportionalHazards, horizons: Sequence[float]) -> Array:
    """Return the further parameters, shape (causes, horizons); 0 before a cause's first event."""
    totals = baseline.hazards @ np.less_equal.outer(baseline.times, horizons)
    return np.log(np.where(totals > 0, totals, 1))


def compute_risks(baseline: IncidenceFunction, horizons: Sequence[float], inputs: Array) -> Array:
    """Return the risks for log hazard ratios `inputs`, shape (rows, horizons)."""
    times = (np.full(len(inputs), float(horizon)) for horizon in horizons)
    return np.column_stack([baseline.compute_risks(inputs, time) for time in times])


def differentiate_risks(
    baseline: ProportionalHazards, horizons: Sequence[float], inputs: Array
) -> tuple[Array, Array]:
    """Return the risks, and their derivatives in `inputs`, shape (rows, horizons, causes)."""
    risks = compute_risks(baseline, horizons, inputs)
    if inputs.shape[1] == 1:
        clipped = risks.clip(max=1 - np.finfo(np.float64).epsneg)
        return risks, ((clipped - 1) * np.log1p(-clipped))[..., None]
    steps = _LOG_RATIO_STEP * np.eye(inputs.shape[1])
    changes = [compute_risks(baseline, horizons, inputs + step) - risks for step in steps]
    return risks, np.stack(changes, axis=2) / _LOG_RATIO_STEP
