import importlib.util
import os
import subprocess
import sys
import textwrap

import attrs
import joblib
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import heldout
from heldout.execution.workers import resolve_worker_count
from tests.support import (
    QUICK_LEARNERS,
    assert_same_tables,
    make_bootstrap,
    run_study,
    simulate_cohort,
)

LEARNERS = ["logistic", *QUICK_LEARNERS]
STUDY_SETTINGS = {
    "exposure": "exposed",
    "by": "site",
    "estimators": ["standardization", "aipw"],
    "splitter": {"name": "kfold", "folds": 2},
    "resampler": make_bootstrap(30),
    "refit_resampler": make_bootstrap(3),
}


@attrs.frozen
class FaultyLearner(heldout.Learner, heldout.Model):
    name = "faulty"
    fault: str

    def fit(self, sample, seed):
        if self.fault == "raises" or (self.fault == "in refits" and sample.cluster is not None):
            raise RuntimeError("injected failure")
        if self.fault == "crashes":
            os._exit(1)
        if self.fault == "mutates input":
            sample.y[:], sample.x.values[:] = 0, 0
        if self.fault == "threads":
            threads = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
            raise RuntimeError(f"threads: {threads}")
        return self

    def predict(self, x):
        value = {"above one": 1.2, "nan": np.nan}.get(self.fault, 0.3)
        return np.full(len(x) - (self.fault == "short"), value)


@pytest.fixture(scope="module")
def serial_result():
    return run_study(learners=LEARNERS, **STUDY_SETTINGS)


def test_results_are_independent_of_worker_count(serial_result):
    assert_same_tables(run_study(learners=LEARNERS, n_jobs=2, **STUDY_SETTINGS), serial_result)


def test_learner_results_are_independent_of_other_learners(serial_result):
    reordered_result = run_study(
        learners=[FaultyLearner("mutates input"), *LEARNERS[::-1]], **STUDY_SETTINGS
    )
    for name in ("metrics", "effects", "predictions"):
        for learner, expected in serial_result.tables[name].groupby("learner"):
            actual = reordered_result.tables[name].query("learner == @learner")
            assert actual.reset_index(drop=True).equals(expected.reset_index(drop=True)), learner


def test_different_seeds_give_different_results():
    assert not run_study(seed=1).metrics.estimate.equals(run_study(seed=2).metrics.estimate)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raises", "RuntimeError: injected failure"),
        ("short", "one prediction a row"),
        ("above one", "outside [0, 1]"),
        ("nan", "not finite"),
        ("crashes", "worker process was lost"),
    ],
)
def test_learner_failure_is_reported_and_isolated(fault, cause):
    with pytest.warns(heldout.PluginWarning, match="'faulty'"):
        result = run_study(
            learners=[FaultyLearner(fault), "logistic"], n_jobs=2 if fault == "crashes" else 1
        )
    assert result.failures.plugin.tolist() == ["faulty"]
    assert cause in result.failures.cause[0]
    assert result.metrics.query("learner == 'faulty'").note.str.contains(cause, regex=False).all()
    actual = result.metrics.query("learner == 'logistic'").estimate
    assert actual.tolist() == run_study().metrics.estimate.tolist()


def test_failed_refits_are_counted():
    with pytest.warns(heldout.PluginWarning, match="in 5 of 5 refits"):
        result = run_study(
            learners=FaultyLearner("in refits"),
            exposure="exposed",
            refit_resampler=make_bootstrap(5),
        )
    assert result.effects.estimate[0] == pytest.approx(0.3)
    assert result.effects.lower.isna().all()


def test_metric_and_estimand_failures_are_reported_and_isolated():
    class WrongLengthMetric(heldout.MeanLoss):
        name = "short"

        def loss(self, y, prediction):
            return y[1:]

    class RaisingEstimand(heldout.Estimand):
        name = "broken"

        def value(self, unexposed, exposed):
            raise KeyError("oops")

    with pytest.warns(heldout.PluginWarning):
        result = run_study(
            metrics=[WrongLengthMetric(), "auc"],
            exposure="exposed",
            estimands=[RaisingEstimand(), "risk_ratio"],
        )
    assert result.failures.plugin.tolist() == ["short", "broken"]
    assert result.metrics.estimate.notna().tolist() == [False, True]
    assert result.effects.estimate.notna().tolist() == [False, True]


def test_overlapping_train_and_test_rows_raise_plugin_error():
    class OverlappingSplitter(heldout.Splitter):
        name = "leaky"

        def split(self, sample, rng):
            yield heldout.Fold(np.arange(300), np.arange(299, 400))

    with pytest.raises(heldout.PluginError, match=r"'leaky'.*same row in training and in test"):
        run_study(splitter=OverlappingSplitter())


def test_weights_are_rejected_for_unweighted_plugins():
    class UnweightedMetric(heldout.MeanLoss):
        name, takes_weights = "unweighted", False

        def loss(self, y, prediction):
            return y

    for settings in ({"learners": FaultyLearner("none")}, {"metrics": UnweightedMetric()}):
        with pytest.raises(heldout.SettingsError, match="cannot use sampling weights"):
            run_study(weights="p", **settings)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_workers_use_one_native_thread(n_jobs):
    with pytest.raises(heldout.PluginError, match=r"threads: \{1\}"):
        run_study(learners=FaultyLearner("threads"), splitter="kfold", n_jobs=n_jobs)


def test_worker_count_respects_cpu_quota(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    assert resolve_worker_count(-1) == joblib.cpu_count() == 1


def test_unseen_level_is_predicted_as_weighted_mean_of_training_levels():
    train, levels = simulate_cohort(), ["a", "b", "c"]
    test = simulate_cohort(1).loc[[0] * 4].assign(site=[*levels, "0 first"])
    categorical_train = train.assign(site=pd.Categorical(train.site, [*levels, "0 first"]))
    result = run_study(categorical_train, test, learners=LEARNERS)
    proportions = train.site.value_counts(normalize=True)[levels].to_numpy()
    for _, learner_rows in result.predictions.groupby("learner"):
        *seen_predictions, unseen_prediction = learner_rows.predicted
        assert unseen_prediction == pytest.approx(proportions @ seen_predictions, abs=1e-6)
    assert result.metrics.note.str.contains("'0 first' of 'site' was absent").all()
    with pytest.raises(heldout.DataError, match=r"'site' has a level.*'0 first' \(1 row\)"):
        run_study(train, test)


def test_rare_levels_in_multiple_factors_drop_no_rows():
    rare = np.where(np.arange(400) == 5, "rare", "usual")
    data = simulate_cohort().assign(first=rare, site=lambda d: d.site.mask(d.index == 5, "z"))
    result = run_study(
        data, predictors=["age", "site", "first"], learners=LEARNERS, splitter="kfold"
    )
    assert result.predictions.predicted.notna().sum() == 6 * 400


def test_plugin_defined_in_main_module_runs_in_workers():
    script = """
        import heldout, numpy as np

        class Mean(heldout.Learner, heldout.Model):
            name = "mean"
            def fit(self, sample, seed): return self
            def predict(self, x): return np.full(len(x), 0.25)

        study = heldout.Assessment(outcome="cvd_indicator", predictors="bmi", learners=Mean(),
                                   metrics="mean_prediction", splitter="kfold", resampler=None)
        print(study.run(heldout.datasets.nhanes(), n_jobs=2).metrics.estimate[0])
    """
    stdout = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)
    assert float(stdout) == 0.25


WORKER_PLUGIN = """
    lazy import numpy as np
    import heldout

    class Constant(heldout.Learner, heldout.Model):
        name = "constant"
        def fit(self, sample, seed): return self
        def predict(self, x): return np.full(len(x), 0.25)
"""


@pytest.mark.parametrize("importable", [True, False])
def test_plugin_module_created_after_worker_start_is_usable(tmp_path, monkeypatch, importable):
    run_study(splitter="kfold", n_jobs=2)  # the reusable workers start before the module exists
    path = tmp_path / f"late_plugin_{importable}.py"
    path.write_text(textwrap.dedent(WORKER_PLUGIN))
    if importable:
        monkeypatch.syspath_prepend(tmp_path)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, path.stem, module)
    spec.loader.exec_module(module)
    result = run_study(
        learners=module.Constant(), metrics="mean_prediction", splitter="kfold", n_jobs=2
    )
    assert result.metrics.estimate[0] == 0.25


def test_unpickling_failure_is_reported():
    class UnpicklableLearner(FaultyLearner):
        def __reduce__(self):
            return int, ("not a number",)

    with pytest.warns(heldout.PluginWarning, match="cannot be unpickled in a worker.*ValueError"):
        result = run_study(learners=[UnpicklableLearner("none"), "logistic"], n_jobs=2)
    assert result.failures.plugin.tolist() == ["faulty"]


def test_evaluate_runs_without_writable_kernel_cache():
    script = """
        import heldout, pandas as pd
        data = pd.DataFrame({"y": [0, 1, 1], "p": [0.5, 0.9, 0.5]})
        print(heldout.evaluate(data, outcome="y", predictions="p").metrics.estimate[0])
    """
    # This locator is notebook-only, so numba has no cache directory, as in a read-only container.
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert float(subprocess.check_output(command, env=environment)) == 0.75
