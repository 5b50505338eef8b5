import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.execution import replicates
from heldout.scoring import scores
from heldout.stats.buckets import BucketWeights
from tests.support import make_bootstrap, simulate_cohort

DATA = simulate_cohort(600).assign(
    w=lambda d: d.age, mean=lambda d: 100 + d.age / 2, sd=8.0, a=0.3, b=lambda d: 0.7 * d.p
)
CASES = {
    "binary": {"outcome": "y", "predictions": "p", "baseline": 0.3, "by": "site"},
    "weighted": {"outcome": "y", "predictions": "p", "baseline": 0.3, "weights": "w"},
    "continuous": {"outcome": "sbp", "predictions": {"m": {"mean": "mean", "sd": "sd"}}},
    "survival": {"outcome": "y", "predictions": "p", "time": "sbp", "horizon": 125},
    "multiclass": {
        "outcome": "site",
        "outcome_kind": "multiclass",
        "predictions": {"m": {"a": "a", "b": "b", "c": "c"}},
    },
}


@pytest.mark.parametrize("case", CASES)
def test_buckets_are_scored_as_their_rows_would_be(case, monkeypatch):
    monkeypatch.setattr(replicates, "_MIN_BUCKETED_ROWS", 100)
    monkeypatch.setattr(replicates, "_BUCKET_COUNT", 64)
    data, settings = DATA.assign(c=0.7 - DATA.b), CASES[case] | {"resampler": make_bootstrap(20)}
    actual, score_group, blocks = heldout.evaluate(data, **settings), scores._score_group, []

    def score_expanded(group, weights, *arguments):
        blocks.append(weights)
        score_group(group, weights.expand(slice(None)), *arguments)

    monkeypatch.setattr(scores, "_score_group", score_expanded)
    expected = heldout.evaluate(data, **settings)
    assert isinstance(blocks[0], BucketWeights)
    for name in ("metrics", "subgroups", "classes"):
        pd.testing.assert_frame_equal(actual.tables[name], expected.tables[name], rtol=1e-6)


def test_standard_errors_of_sorted_rows_match_closed_forms():
    data = simulate_cohort(20_000).sort_values(["y", "p"])
    metrics = ["auc", "brier", "event_rate"]
    table = heldout.evaluate(data, outcome="y", predictions="p", metrics=metrics).metrics
    expected = [table.analytic_se[0], ((data.y - data.p) ** 2).sem(), data.y.sem()]
    np.testing.assert_allclose(table.se, expected, rtol=0.06)
