import numpy as np
import xgboost

from heldout_plugins.learners.boosting import Boosting
from tests.plugins.learners.support import fit_predict
from tests.support import make_sample, simulate_cohort


def test_boosting_matches_xgboost_with_documented_parameters():
    sample = make_sample(simulate_cohort().round())
    reference = xgboost.XGBClassifier(
        n_estimators=140,
        max_depth=3,
        learning_rate=0.05,
        subsample=0.8,
        colsample_bytree=0.8,
        min_child_weight=5,
        random_state=3,
        n_jobs=1,
    ).fit(sample.x.design(), sample.y)
    expected = reference.predict_proba(sample.x.design())[:, 1]
    np.testing.assert_allclose(fit_predict(Boosting(), sample), expected, atol=1e-5)
