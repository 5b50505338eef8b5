"""Random-effects pooling over groups.

heldout's errors in the groups are from the bootstrap, and R's are DeLong's. Each variance has a
Monte Carlo error of 2%, which sets the tolerances.
"""

import scipy

import heldout
from tests.parity.comparison import compare


def pool_aucs(data):
    return heldout.evaluate(
        data,
        outcome="death",
        predictions="risk",
        metrics="auc",
        by="sample.yr",
        resampler={"name": "bootstrap", "replicates": 5000},
    ).pooled.iloc[0]


@compare("Pooled AUC, its limits and prediction limits", "metafor::rma", "survival::flchain", 3e-3)
def estimate_limits(data):
    return pool_aucs(data)[["estimate", "lower", "upper", "prediction_lower", "prediction_upper"]]


@compare("Cochran's Q", "metafor::rma", "survival::flchain", 0.05)
def compute_q(data):
    pooled = pool_aucs(data)
    return scipy.stats.chi2.isf(pooled.p_value, pooled.group_count - 1)
