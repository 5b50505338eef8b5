import numpy as np
import pytest

import heldout
from tests.support import make_bootstrap, run_study, simulate_cohort

ONE_OUTLIER = simulate_cohort(40).assign(y=[5.0] + [0.0] * 39)
ROLES = {"outcome": "y", "predictors": ["age"], "outcome_kind": "continuous"}


def test_point_learner_gets_the_outcome_sd_if_an_inner_fold_is_constant():
    prediction = heldout.fit("tree", ONE_OUTLIER, **ROLES).predict(ONE_OUTLIER)
    np.testing.assert_allclose(prediction.sigma, ONE_OUTLIER.y.std(ddof=0))


def test_constant_inner_fold_is_not_attributed_to_the_splitter():
    with pytest.raises(heldout.HeldoutError, match="In inner cross-validation, the outcome 'y'"):
        heldout.fit({"name": "best_of", "learners": ["linear", "tree"]}, ONE_OUTLIER, **ROLES)


def test_empty_resample_is_an_undefined_replicate():
    """Each of two strata has one cluster, so a quarter of the resamples drop both."""
    data = simulate_cohort(80).assign(psu=[0, 1] * 40)
    design = {"cluster": "psu", "strata": "psu", "splitter": "holdout"}
    result = run_study(data, metrics="brier", optimism_resampler=make_bootstrap(12), **design)
    assert result.failures.empty
    assert np.isfinite(result.optimism.estimate).all()
