import attrs
import numpy as np
import pytest

import heldout
from tests.support import PREDICTORS, simulate_cohort


@attrs.frozen
class MissingTolerant(heldout.Learner, heldout.Model):
    name, takes_missing = "tolerant", True

    def fit(self, sample, seed):
        return self

    def predict(self, x):
        return np.full(len(x), 0.298)


def fit(learner, outcome):
    return heldout.fit(learner, simulate_cohort(), outcome=outcome, predictors=PREDICTORS)


@pytest.mark.parametrize(
    ("learner", "outcome"),
    [("logistic", "y"), (MissingTolerant(), "y"), ("shash", "sbp"), ("linear", "sbp")],
)
def test_incomplete_row_is_nan_unless_training_had_missing_values(learner, outcome):
    model, new = fit(learner, outcome), simulate_cohort(2, seed=1).assign(age=[np.nan, 50])
    assert np.isnan(model.predict(new).mean).tolist() == [True, False]
    assert np.isnan(model.predict(new[:1]).quantile(0.5)).tolist() == [True]


@pytest.mark.parametrize(("learner", "outcome"), [("logistic", "y"), ("shash", "sbp")])
def test_quantile_refuses_a_list_and_a_percentage(learner, outcome):
    prediction, q = fit(learner, outcome).predict(simulate_cohort(3, seed=1)), [0.03, 0.5, 0.97]
    with pytest.raises(heldout.SettingsError, match="predict_table"):
        prediction.quantile(q)
    with pytest.raises(heldout.SettingsError, match="got 97"):
        prediction.quantile(97)
    assert prediction.quantile(np.array(q))[2] == pytest.approx(prediction.quantile(0.97)[2])


def test_calibration_on_the_training_table_allows_a_missing_group():
    data = simulate_cohort().assign(g=lambda d: d.site.mask(d.index == 3))
    calibrated = heldout.calibrate(fit("logistic", "y"), data, by="g")
    assert np.flatnonzero(np.isnan(calibrated.predict(data).mean)).tolist() == [3]
