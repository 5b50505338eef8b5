import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.execution import replicates
from heldout.scoring import scores
from heldout.stats import buckets
from heldout.stats.buckets import BucketWeights
from tests.support import make_bootstrap, simulate_cohort

DATA = (
    simulate_cohort(600)
    .assign(w=lambda d: d.age, mean=lambda d: 100 + d.age / 2, sd=8.0, a=0.3, b=lambda d: 0.7 * d.p)
    .assign(ward=np.arange(600) % 20, person=np.arange(600) // 2)
)
CASES = {
    "binary": {"outcome": "y", "predictions": "p", "baseline": 0.3, "by": "site"},
    "weighted": {"outcome": "y", "predictions": "p", "baseline": 0.3, "weights": "w"},
    "clusters": {"outcome": "y", "predictions": "p", "cluster": "ward", "strata": "site"},
    "merged clusters": {"outcome": "y", "predictions": "p", "cluster": "person"},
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
    monkeypatch.setattr(buckets, "_MAX_DENSE_CELLS", 1000)  # so that both projections run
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


@pytest.mark.parametrize("design", [{}, {"strata": "site"}, {"strata": "y", "weights": "w"}])
def test_cluster_totals_give_the_results_of_their_rows(design, monkeypatch):
    data = DATA.assign(w=4.0 - 3 * DATA.y)
    settings = {"outcome": "y", "predictions": "p", "cluster": "ward", "by": "exposed"} | design
    expected = heldout.evaluate(data, resampler=make_bootstrap(20), **settings)
    monkeypatch.setattr(replicates, "_MIN_BUCKETED_ROWS", 100)
    actual = heldout.evaluate(data, resampler=make_bootstrap(20), **settings)
    for name in ("metrics", "subgroups"):
        pd.testing.assert_frame_equal(actual.tables[name], expected.tables[name], rtol=1e-6)


def test_standard_error_of_merged_clusters_matches_the_closed_form(monkeypatch):
    monkeypatch.setattr(replicates, "_MIN_BUCKETED_ROWS", 3000)
    rng = np.random.default_rng(0)
    person = np.arange(5000).repeat(rng.integers(1, 5, 5000))
    data = pd.DataFrame({"person": person, "y": rng.normal(size=5000)[person], "mean": person % 2})
    settings = {"outcome": "y", "predictions": "mean", "cluster": "person", "metrics": "mean_error"}
    errors = data.y - data["mean"]
    expected = np.linalg.norm(np.bincount(person, errors - errors.mean())) / len(data)
    assert heldout.evaluate(data, **settings).metrics.se[0] == pytest.approx(expected, rel=0.06)
