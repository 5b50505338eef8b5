"""The score test of proportional hazards, as in survival::cox.zph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heldout import Array, Mask, Sample
from heldout.stats import pool_covariances
from heldout_plugins.analyses.equations import Design
from heldout_plugins.analyses.term_tests.wald import TermTest, run_wald_test, skip_test
from heldout_plugins.learners.cox_likelihood import (
    CoxLikelihood,
    Stratum,
    build_strata,
    maximize_likelihood,
)
from heldout_plugins.learners.regression import get_design_df
from heldout_plugins.learners.risk_sets import RiskSets


class TrendScores(NamedTuple):
    """The scores for each term's product with time, adjusted for the terms' own coefficients."""

    scores: Array
    information: Array
    covariance: Array  # the information, unless there is a sampling design


def compute_trend_scores(sample: Sample, design: Design, cause: int) -> TrendScores:
    """Fit a Cox model of `design`, and score a trend of each coefficient in Kaplan-Meier time."""
    columns = (design.values - design.values.mean(axis=0)) / (sds := design.values.std(axis=0))
    strata = build_strata(sample, cause, columns, design.offset, design.strata)
    coefficients, all_rows = maximize_likelihood(strata).coefficients, RiskSets(sample, cause)
    # The Kaplan-Meier estimate of all strata, just before each event time.
    survival = np.cumulative_prod((all_rows.starts / all_rows.stops)[::-1], include_initial=True)

    def weight_events(stratum: Stratum, power: int) -> Stratum:
        times = 1 - survival[np.searchsorted(all_rows.times[::-1], stratum.risk_sets.times)]
        return stratum._replace(risk_sets=stratum.risk_sets.scale_events(times**power))

    fits = [
        CoxLikelihood.from_strata([weight_events(s, power) for s in strata], coefficients)
        for power in range(3)
    ]
    main, mixed, trend = (fit.compute_information() for fit in fits)
    projection = np.linalg.solve(main, mixed)
    residuals = fits[1].compute_score_residuals() - fits[0].compute_score_residuals() @ projection
    covariance = information = trend - mixed @ projection
    if not sample.independent:
        covariance = sample.sandwich(np.eye(len(main)), residuals, np.ones(len(sample)))
    # Imputations are pooled on the scale of the raw terms, which they share.
    scale = np.outer(sds, sds)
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
