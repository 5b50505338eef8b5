import numpy as np
import pytest
import scipy

from heldout.analyses.effects.estimator import ScenarioMeans
from heldout.analyses.effects.limits import estimate_effect
from heldout.stats.survey import SurveyDesign
from heldout_plugins.estimands import MeanExposed, MeanUnexposed, RiskDifference, RiskRatio


def estimate_from_risks(estimand, risks):
    means = ScenarioMeans(np.array(risks), covariance=np.diag([0.03, 0.04]) ** 2)
    return estimate_effect(estimand, means, SurveyDesign.from_codes(100), is_risk=True)


def test_risk_out_of_range_is_set_to_its_bound():
    quantile = scipy.stats.t.ppf(0.975, 99)
    risk = estimate_from_risks(MeanUnexposed(), [-0.009, 0.3])
    assert (risk.estimate, risk.lower, risk.upper) == pytest.approx((0, 0, 0.03 * quantile))
    assert "outside 0 to 1" in risk.note
    difference = estimate_from_risks(RiskDifference(), [-0.009, 0.3])
    assert (difference.estimate, difference.upper) == pytest.approx((0.3, 0.3 + 0.05 * quantile))
    assert estimate_from_risks(MeanExposed(), [0.3, 1.02]).estimate == 1


@pytest.mark.parametrize("risks", [[-0.009, 0.31868], [0.31868, -0.009], [-0.01, -0.02]])
def test_ratio_with_a_negative_risk_is_undefined(risks):
    ratio = estimate_from_risks(RiskRatio(), risks)
    assert np.isnan(ratio.estimate)
    assert ratio.note.startswith("undefined at means of 0")
    assert "0.31868" not in ratio.note
