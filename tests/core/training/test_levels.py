import numpy as np
import pytest

import heldout
from tests.support import PREDICTORS, run_study, simulate_cohort


@pytest.mark.parametrize("is_rule", [True, False])
def test_fixed_model_predicts_a_level_absent_from_the_training_fold(is_rule):
    data = simulate_cohort()
    fit = heldout.fit("logistic", simulate_cohort(seed=1), outcome="y", predictors=PREDICTORS)
    learner = heldout.fixed_rule(lambda frame: fit.predict(frame, "conditional").mean, name="rule")
    splitter = {"name": "leave_group_out", "column": "site"}
    result = run_study(data, learners=[learner if is_rule else fit], splitter=splitter)
    actual = result.predictions.sort_values("row")["predicted"]
    np.testing.assert_allclose(actual, fit.predict(data, "conditional").mean)
