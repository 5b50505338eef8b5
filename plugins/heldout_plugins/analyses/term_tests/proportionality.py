"""The score test of proportional hazards, as in survival::cox.zph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout import Array, Mask, Sample
from heldout.stats import pool_covariances
from heldout_plugins.analyses.term_tests.wald import TermTest, run_wald_test, skip_test
from heldout_plugins.learners.adjustment.likelihoods import PartialLikelihood
from heldout_plugins.learners.adjustment.solver import BatchSolver
from heldout_plugins.learners.regression import get_design_df
from heldout_plugins.learners.risk_sets import RiskSets


class TrendScores(NamedTuple):
    """The scores for each term's product with time, adjusted for the terms' own coefficients."""

    scores: Array
    information: Array
    covariance: Array  # the information, unless there is a sampling design


def compute_trend_scores(sample: Sample, design: Array, cause: int) -> TrendScores:
    """Fit a Cox model of `design`, and score a trend of each coefficient in Kaplan-Meier time."""
    risk_sets = RiskSets(sample, cause)
    columns = ((design - design.mean(axis=0)) / design.std(axis=0))[risk_sets.order]
    solver = BatchSolver.from_rows(PartialLikelihood(sample, cause), [columns.T[None]])
    predictor = columns @ solver.maximize(np.zeros(1), np.array(True)).coefficients[0]
    # The Kaplan-Meier estimate just before each event time. The times decrease.
    survival = np.cumulative_prod((risk_sets.starts / risk_sets.stops)[::-1], include_initial=True)
    times = 1 - survival[-2::-1]
    weighted = [risk_sets.scale_events(times**power) for power in range(3)]
    fits = [(sets, sets.evaluate_likelihood(predictor)) for sets in weighted]
    main, mixed, trend = (sets.compute_information(columns, fit) for sets, fit in fits)
    projection = np.linalg.solve(main, mixed)
    first, second = (sets.compute_score_residuals(columns, fit) for sets, fit in fits[:2])
    residuals = np.empty_like(columns)
    residuals[risk_sets.order] = second - first @ projection
    covariance = information = trend - mixed @ projection
    if not sample.independent:
        covariance = sample.sandwich(np.eye(len(main)), residuals, np.ones(len(sample)))
    # Imputations are pooled on the scale of the raw terms, which they share.
    scale = np.outer(sds := design.std(axis=0), sds)
    return TrendScores(residuals.sum(axis=0) * sds, information * scale, covariance * scale)


def run_trend_test(sample: Sample, imputations: Sequence[TrendScores], terms: Mask) -> TermTest:
    """Test the trends of `terms`. The score test is the Wald test of their one-step estimates."""
    cells, estimates, covariances = np.ix_(terms, terms), [], []
    for scores, information, covariance in imputations:
        scale = np.sqrt(information.diagonal()[terms].clip(1e-300))
        if np.linalg.eigvalsh(information[cells] / scale / scale[:, None])[0] < 1e-12:
            return skip_test(int(terms.sum()), "there are too few distinct event times")
        inverse = np.linalg.inv(information[cells])
        estimates.append(inverse @ scores[terms])
        covariances.append(inverse @ covariance[cells] @ inverse)
    total, added = pool_covariances(np.array(estimates), np.array(covariances))
    mean = np.mean(estimates, axis=0)
    return run_wald_test(mean, total, added, len(imputations), get_design_df(sample))
