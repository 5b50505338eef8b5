import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from heldout import Fold
from heldout.splitting.fold_pairs import FoldPairs
from heldout.splitting.partition import Partition
from heldout_plugins.splitters import KFold
from tests.support import make_bootstrap, make_sample, run_study, simulate_cohort


def test_added_variance_matches_explicit_refits():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 7)), columns=list("abcdefy"))
    data["y"] += 0.5 * data.b
    x, y = data[list("abcdef")].to_numpy(), data.y.to_numpy()
    result = run_study(
        data,
        predictors=list("abcdef"),
        learners=[{"name": "linear", "label": "all"}, {"name": "linear", "formula": "a"}],
        splitter="kfold",
        metrics="mse",
        resampler=make_bootstrap(4000),
    )
    fold = result.predictions.query("learner == 'all'").fold.to_numpy()

    def compute_differences(tested, omitted):
        train, test = (fold != tested) & (fold != omitted), fold == tested
        small, large = (
            (y[test] - LinearRegression().fit(x[train, :d], y[train]).predict(x[test, :d])) ** 2
            for d in (1, 6)
        )
        return small - large

    changes = {
        (k, m): compute_differences(k, k).mean() - compute_differences(k, m).mean()
        for k, m in itertools.permutations(range(1, 6), 2)
    }
    covariance = 4 / 5 * np.mean([changes[k, m] * changes[m, k] for k, m in changes])
    variance = np.concatenate([compute_differences(k, k) for k in range(1, 6)]).var() / 200
    assert 0.15 * variance < covariance < variance
    assert result.contrasts.se[0] ** 2 == pytest.approx(variance + covariance, rel=0.04)


def test_many_folds_are_sampled_without_leaks():
    sample = make_sample(simulate_cohort())
    folds = list(KFold(folds=40, repeats=2).split(sample, np.random.default_rng(0)))
    pairs = FoldPairs.select(Partition(sample, sample, folds), seed=0)
    assert (len(pairs.partition.folds), pairs.total_count) == (20, 40 * 39)
    for fold in pairs.partition.folds:
        assert len(fold.test) == 20
        assert sorted([*fold.train, *fold.test]) == list(range(400))


def test_forward_chained_folds_have_no_pairs():
    sample = make_sample(simulate_cohort())
    folds = [Fold(np.arange(start), np.arange(start, start + 100)) for start in (100, 200, 300)]
    assert FoldPairs.select(Partition(sample, sample, folds), seed=0) is None


def test_two_folds_double_the_variance_in_every_table():
    result = run_study(
        learners=["logistic", {"name": "logistic", "formula": "age", "label": "age"}],
        splitter={"name": "kfold", "folds": 2},
        metrics="brier",
        by="site",
        resampler=make_bootstrap(2000),
    )
    rows = result.predictions.query("learner == 'logistic'")
    se = ((rows.observed - rows.predicted) ** 2).sem()
    assert result.metrics.se[0] == pytest.approx(2**0.5 * se, rel=0.05)
    for table in (result.metrics, result.subgroups, result.contrasts):
        assert table.note.str.contains("variance doubled").all()
