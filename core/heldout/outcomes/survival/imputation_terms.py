"""The terms by which a time to event predicts a missing predictor."""

import numpy as np

from heldout.arrays import Array
from heldout.data.sample import Sample
from heldout.stats.linalg import compute_weighted_gram
from heldout.stats.newton import NewtonStep, run_newton

_MIN_EVENTS_PER_TERM, _MAX_ITERATIONS = 5, 25
# The assumed variance that a missing predictor adds to the log hazard.
_FRAILTY_VARIANCE = 0.5


def build_hazard_terms(sample: Sample) -> list[Array]:
    """Return each cause's indicator, Nelson-Aalen cumulative hazard and martingale residual.

    The first two are White and Royston's (2009), which attenuate strong effects. The residual is
    given the complete predictors, and is shrunk as the posterior mean of a log frailty is.
    """
    assert sample.time is not None
    weights, times = sample.case_weights, np.unique(sample.time, return_inverse=True)[1]
    at_risk, terms = np.bincount(times, weights)[::-1].cumsum()[::-1], []
    is_complete = ~np.isnan(sample.x.values).any(axis=0)
    complete = sample.x.select(np.array(sample.x.names)[is_complete].tolist())
    for is_cause in (1.0 * (sample.y == cause) for cause in (1, 2)):
        expected = hazard = (np.bincount(times, weights * is_cause) / at_risk).cumsum()[times]
        if 0 < _MIN_EVENTS_PER_TERM * len(complete.terms) <= is_cause.sum():
            expected = _fit_expected_counts(complete.design(), is_cause, hazard, weights)
        terms += [is_cause, hazard, (is_cause - expected) / (1 + _FRAILTY_VARIANCE * expected)]
    return terms


def _fit_expected_counts(design: Array, events: Array, hazard: Array, weights: Array) -> Array:
    """Return the fitted values of a ridge Poisson regression, with `hazard` as the exposure."""
    centred = design - design.mean(axis=0)
    columns = np.column_stack(
        [np.ones(len(design)), centred / np.maximum(centred.std(axis=0), 1e-9)]
    )

    def compute_loss(coefficients: Array) -> float:
        predictor = (columns @ coefficients).clip(max=50)
        return float(
            weights @ (hazard * np.exp(predictor) - events * predictor)
            + coefficients @ coefficients / 2
        )

    def compute_step(coefficients: Array) -> NewtonStep[Array]:
        expected = hazard * np.exp(columns @ coefficients)
        information = compute_weighted_gram(columns, weights * expected) + np.eye(len(coefficients))
        step = np.linalg.solve(
            information, (weights * (events - expected)) @ columns - coefficients
        )
        return NewtonStep(
            lambda f: coefficients + f * step, np.abs(step).max() < 1e-3, compute_loss
        )

    coefficients = run_newton(compute_step, np.zeros(columns.shape[1]), _MAX_ITERATIONS)[0]
    return np.asarray(hazard * np.exp(columns @ coefficients))
