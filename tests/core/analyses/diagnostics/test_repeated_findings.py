import numpy as np
import pandas as pd

import heldout
from heldout.analyses.diagnostics.findings import select_findings
from heldout.contracts.calibration_tests import Claim


def list_findings(data, prediction, **settings):
    settings |= {"resampler": None, "metrics": "rmse", "n_jobs": 1}
    result = heldout.evaluate(data, outcome="y", predictions={"p": prediction}, **settings)
    return result.reports["p"].findings.finding.tolist()


def test_claims_with_one_text_are_one_finding():
    claims = [Claim("location", "Too few rows.", 1e-6), Claim("scale", "Too few rows.", 1e-9)]
    assert select_findings({"y": claims}, {}) == [("y", "Too few rows.", 2e-9, "miscalibration")]


def test_cell_of_two_by_columns_is_reported_once():
    rows = np.arange(800)
    data = pd.DataFrame(
        {"sex": np.where(rows % 2, "f", "m"), "site": np.where(rows < 400, "a", "b")}
    )
    shift = np.where((data.sex == "f") == (data.site == "a"), 0.5, -0.5)
    data = data.assign(y=np.random.default_rng(0).normal(shift), mean=0.0, sd=1.0)
    names = ["sex", "site"]
    findings = list_findings(data, {"mean": "mean", "sd": "sd"}, predictors=names, by=names)
    assert len([text for text in findings if "(mean z" in text and " and " in text]) == 4


def test_tails_of_a_constant_risk_do_not_repeat_the_overall_finding():
    data = pd.DataFrame({"y": np.arange(400) % 2, "p": 0.3})
    assert list_findings(data, "p") == ["Risks are too low overall (observed minus predicted 0.2)."]
