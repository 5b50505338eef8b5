import pandas as pd
import pytest

import heldout
from tests.support import PREDICTORS, run_study, simulate_cohort

DATA = simulate_cohort(800).assign(**{"a/b": lambda d: d.sbp + (d.age - 50) ** 2 / 10, "flat": 1.0})
SETTINGS = {"predictors": PREDICTORS, "learners": "linear", "resampler": None}


def test_each_outcome_has_the_result_of_its_own_study(tmp_path):
    study = heldout.Assessment(outcome=["sbp", "a/b", "flat"], **SETTINGS)
    with pytest.warns(heldout.PluginWarning, match="flat"):
        results = study.run(DATA, n_jobs=1, out=tmp_path)
    expected = run_study(DATA, outcome="a/b", **SETTINGS).metrics
    for actual in (results, heldout.load(tmp_path)):
        assert list(actual) == ["sbp", "a/b"]
        pd.testing.assert_frame_equal(actual["a/b"].metrics, expected)
        assert actual.metrics.outcome.tolist() == ["sbp"] * len(expected) + ["a/b"] * len(expected)
        assert actual.summary.outcome.tolist() == ["a/b", "sbp"]
        assert actual.failures.outcome.tolist() == ["flat"]
        assert len(repr(actual).splitlines()) < 60


@pytest.mark.parametrize(
    ("outcome", "message"),
    [([], "at least one"), (["sbp", "age"], "also be a predictor"), (["sbp", "spb"], "spb")],
)
def test_outcomes_are_validated_before_any_study(outcome, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        run_study(DATA, outcome=outcome, **SETTINGS)
