"""Interrupted, resumed and distributed runs."""

import errno
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import attrs
import joblib
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import heldout
import heldout_plugins.analyses
from heldout.analyses.catalog import list_builtin_analyses
from heldout.execution.checkpoints import CACHE_DIRECTORY, ReplicateCache
from heldout_plugins.learners.additive.learners import Gaussian
from heldout_plugins.learners.regression import Logistic
from heldout_plugins.metrics.scores import Crps
from tests.support import (
    PREDICTORS,
    assert_same_tables,
    make_bootstrap,
    run_command,
    simulate_cohort,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("stub_html")

CALLS = []
REFIT_COUNT = 90
STUDY_TEMPLATE = """
data = "people.csv"
outcome = "sbp"
predictors = ["exposed", "age", "site"]
learners = ["gaussian"]
metrics = ["crps"]
exposure = "exposed"
estimators = "standardization"
resampler = {{ name = "bootstrap", replicates = 30 }}
refit_resampler = {{ name = "bootstrap", replicates = {refits} }}
"""
BLOCKING_SCRIPT = """
import threading
import time
from types import SimpleNamespace
from heldout.execution.tasks import Task
from heldout.execution.workers import run_in_processes

learner = SimpleNamespace(label="sleep", plugin=SimpleNamespace(requires=()))
works = [lambda shared: None, lambda shared: (print("started", flush=True), time.sleep(600))]
run_in_processes([Task(learner, "fit", work) for work in works], None, 2, "Fitting")
"""


@attrs.frozen
class CountingLearner(Gaussian):
    def fit(self, sample, seed):
        CALLS.extend(["refit"] * int(sample.counts.max() > 1))
        return super().fit(sample, seed)


class CountingMetric(Crps):
    def score(self, rows, weights):
        CALLS.extend(["score"] * (len(weights) > 1 and len(rows) == 120))
        return super().score(rows, weights)


def make_study(refit_count, **settings):
    defaults = {
        "outcome": "sbp",
        "predictors": PREDICTORS,
        "learners": "gaussian",
        "metrics": "crps",
        "estimators": "standardization",
    }
    defaults |= {"exposure": "exposed", "resampler": make_bootstrap(30)}
    return heldout.Assessment(**defaults | settings, refit_resampler=make_bootstrap(refit_count))


@pytest.fixture
def run_with_call_counts(tmp_path, monkeypatch):
    """Run a study in `tmp_path`; return the result and its (refit, scoring block) counts."""
    monkeypatch.setattr(heldout.Result, "save", lambda self, directory: None)

    def run(refit_count, data=None, **settings):
        CALLS.clear()
        settings = {"learners": CountingLearner(), "metrics": CountingMetric()} | settings
        result = make_study(refit_count, **settings).run(
            simulate_cohort() if data is None else data, n_jobs=1, out=tmp_path
        )
        return result, (CALLS.count("refit"), CALLS.count("score"))

    return run


def test_changed_replicate_count_computes_only_missing_replicates(run_with_call_counts):
    """A rerun also recomputes one refit and one scoring block, to verify the cache."""
    resampler = make_bootstrap(600)
    assert run_with_call_counts(13, resampler=resampler)[1] == (13, 3)
    for refit_count, calls in ((13, (1, 1)), (18, (6, 1)), (12, (1, 1))):
        result, actual = run_with_call_counts(refit_count, resampler=resampler)
        assert actual == calls
        expected = make_study(refit_count, resampler=resampler).run(simulate_cohort(), n_jobs=1)
        assert_same_tables(result, expected)


@pytest.mark.parametrize(
    "overrides",
    [
        {"data": simulate_cohort().assign(sbp=lambda d: d.sbp + (d.index == 7))},
        {"seed": 2},
        {"learners": CountingLearner(knots=4)},
        {"weights": "p"},
        {"adjust": ["age"]},
    ],
)
def test_changed_data_or_settings_invalidate_refit_cache(run_with_call_counts, overrides):
    run_with_call_counts(4)
    assert run_with_call_counts(4, **overrides)[1][0] == 4


def test_changed_package_version_invalidates_cache(run_with_call_counts, install, tmp_path):
    install("extra", "import heldout\n@heldout.hookimpl\ndef heldout_metrics(): return []\n")
    run_with_call_counts(4)
    (tmp_path / "site/interrupted-1.0.dist-info").mkdir()
    importlib.invalidate_caches()
    assert run_with_call_counts(4)[1] == (1, 1)
    path = tmp_path / "site/extra-1.0.dist-info/METADATA"
    path.write_text(path.read_text().replace("1.0", "1.1"))
    assert run_with_call_counts(4)[1] == (4, 1)


@attrs.frozen
class FileCostMetric(heldout.MeanLoss):
    name = "cost"
    path: str

    def loss(self, y, prediction):
        return float(Path(self.path).read_text()) * np.abs(y - prediction.point)


@attrs.frozen
class FileOffsetLearner(Gaussian):
    path: str = ""
    refits_only: bool = False

    def fit(self, sample, seed):
        is_offset = sample.counts.max() > 1 or not self.refits_only
        offset = float(Path(self.path).read_text()) * is_offset
        return super().fit(attrs.evolve(sample, y=sample.y + offset), seed)


@pytest.mark.parametrize(
    "make_settings",
    [
        lambda path: {"metrics": FileCostMetric(path)},
        lambda path: {"learners": FileOffsetLearner(path=path)},
        lambda path: {"learners": FileOffsetLearner(path=path, refits_only=True)},
    ],
    ids=["metric", "learner", "refits"],
)
def test_rerun_after_external_input_changes_matches_fresh_run(
    run_with_call_counts, tmp_path, make_settings
):
    path = tmp_path / "input.txt"
    settings = make_settings(str(path))
    for value in ("1", "5"):
        path.write_text(value)
        actual, _ = run_with_call_counts(4, **settings)
    assert_same_tables(actual, make_study(4, **settings).run(simulate_cohort(), n_jobs=1))


@pytest.mark.parametrize("resampler", [make_bootstrap(600), None], ids=["threads", "processes"])
def test_full_disk_gives_one_message(tmp_path, monkeypatch, capfd, recwarn, resampler):
    def fail_write(file, **arrays):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "savez", fail_write)
    with pytest.raises(heldout.HeldoutError, match=r"Cannot write replicates.*No space left"):
        make_study(100, resampler=resampler).run(simulate_cohort(), n_jobs=2, out=tmp_path)
    gc.collect()
    assert (capfd.readouterr().err, recwarn.list) == ("", [])
    assert not list(tmp_path.rglob(".heldout-writing-*"))


def test_corrupt_checkpoint_is_recomputed(run_with_call_counts, tmp_path):
    expected, _ = run_with_call_counts(4)
    for path in (tmp_path / CACHE_DIRECTORY).glob("*/0-*.npz"):
        path.write_bytes(path.read_bytes()[:100])
    result, calls = run_with_call_counts(4)
    assert calls == (2, 1)
    assert_same_tables(result, expected)


@pytest.mark.parametrize(("is_picklable", "expected"), [(True, [6, 1]), (False, [6, 6])])
def test_nested_measure_is_cached_if_it_can_be_pickled(tmp_path, is_picklable, expected):
    state = None if is_picklable else threading.Lock()

    class MeanRisk(heldout.Analysis):
        name = "mean_risk"

        def plan_refits(self, context, learner):
            def measure(refit):
                return [refit.predict().mean.mean() + (state is None)]

            return heldout.RefitPlan(measure, 1, make_bootstrap(6))

        def run(self, context):
            return heldout.AnalysisOutput()

    study, counts = (
        make_study(2, learners=CountingLearner(), analyses=MeanRisk(), exposure=None),
        [],
    )
    for _ in expected:
        CALLS.clear()
        assert study.run(simulate_cohort(), n_jobs=1, out=tmp_path).failures.empty
        counts.append(CALLS.count("refit"))
    assert counts == expected


def start_cli_run(tmp_path, refit_count, *flags):
    """Start `heldout run` and return the process once it has written three checkpoints."""
    simulate_cohort().to_csv(tmp_path / "people.csv")
    (tmp_path / "study.toml").write_text(STUDY_TEMPLATE.format(refits=refit_count))
    command = [sys.executable, "-m", "heldout", "run", tmp_path / "study.toml", *flags]
    process = subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(list(tmp_path.glob(f"*/{CACHE_DIRECTORY}/*/*.npz"))) < 3:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)
    return process


@pytest.fixture(scope="module")
def uninterrupted_result():
    return make_study(REFIT_COUNT).run(simulate_cohort(), n_jobs=1)


def test_killed_run_resumes_with_identical_results(tmp_path, uninterrupted_result):
    with start_cli_run(tmp_path, REFIT_COUNT, "--jobs", "1") as process:
        process.kill()
    modification_times = {
        path: path.stat().st_mtime_ns for path in tmp_path.glob(f"*/{CACHE_DIRECTORY}/*/*.npz")
    }
    assert not (tmp_path / "study-results/manifest.json").exists()
    assert run_command("run", tmp_path / "study.toml", "--jobs", 1).returncode == 0
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    assert_same_tables(heldout.load(tmp_path / "study-results"), uninterrupted_result)


def test_sigint_stops_workers_without_traceback(tmp_path):
    with start_cli_run(tmp_path, 5_000, "--jobs", "2") as process:
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert len(workers) >= 2
    wait_until(lambda: not any(map(is_running, workers)))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_busy_and_idle_workers_exit_when_parent_is_killed(signal_number):
    command = [sys.executable, "-c", BLOCKING_SCRIPT]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout.readline() == b"started\n"
        workers = psutil.Process(process.pid).children()
        process.send_signal(signal_number)
    try:
        assert len(workers) >= 2
        wait_until(lambda: not any(map(is_running, workers)))
    finally:
        for worker in filter(is_running, workers):
            worker.kill()


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def client():
    dashboard_options = {
        "dashboard_address": None,
        "worker_dashboard_address": None,
        "silence_logs": 50,
    }
    loopback_options = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, **dashboard_options, **loopback_options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_dask_matches_serial_results_and_sends_data_once_per_run(client, monkeypatch):
    messages, submit = [], client.submit

    def record_submit(function, *arguments, **settings):
        messages.append(pickle.dumps(arguments))
        return submit(function, *arguments, **settings)

    monkeypatch.setattr(client, "submit", record_submit)
    data, study = simulate_cohort(2000), make_study(6, splitter={"name": "kfold", "folds": 3})
    with joblib.parallel_config(backend="dask"):
        actual = study.run(data)
    assert_same_tables(actual, study.run(data, n_jobs=1))
    for name in ("age", "sbp"):
        assert sum(data[name][7].tobytes() in message for message in messages) == 1, name
    wait_until(lambda: not client.cluster.scheduler.tasks)  # the second run released the data


@pytest.mark.usefixtures("two_cross_fittings")
def test_dask_matches_serial_effects_with_missing_outcomes_and_three_levels(client):
    data = simulate_cohort(300)
    study = heldout.Assessment(
        outcome="y",
        predictors=["site", "age"],
        learners="logistic",
        resampler=None,
        exposure="site",
        unexposed="a",
        population="overlap",
        estimators=["standardization", "ipw", "aipw"],
        by="exposed",
        refit_resampler=make_bootstrap(4),
    )
    data["y"] = data.y.mask(np.arange(300) % 5 == 0)
    with joblib.parallel_config(backend="dask"):
        actual = study.run(data)
    assert_same_tables(actual, study.run(data, n_jobs=1))


def test_dask_worker_failure_preserves_results(client, tmp_path, uninterrupted_result):
    worker_pid = next(iter(client.run(os.getpid).values()))
    with start_cli_run(tmp_path, REFIT_COUNT, "--scheduler", client.scheduler.address) as process:
        os.kill(worker_pid, signal.SIGKILL)
        assert process.poll() is None
        assert process.wait(120) == 0
    assert_same_tables(heldout.load(tmp_path / "study-results"), uninterrupted_result)


@attrs.frozen
class LoggingLogistic(Logistic):
    """Appends its process ID to the file `path` in each fit, on whichever worker that runs."""

    path: str = ""

    def fit(self, sample, seed):
        with Path(self.path).open("a") as file:
            print(os.getpid(), file=file)
        return super().fit(sample, seed)


REFIT_ANALYSES = {
    "optimism": {"analyses": []},
    "stability": {"analyses": "stability"},
    "partial_effects": {"analyses": "partial_effects"},
    "selection": {"analyses": "selection"},
    "learning_curve": {"analyses": {"name": "learning_curve", "sizes": 2, "repeats": 6}},
    "effects": {
        "exposure": "exposed",
        "estimators": "standardization",
        "refit_resampler": make_bootstrap(6),
        "optimism_resampler": None,
    },
}


def test_every_analysis_that_plans_refits_is_tested_on_dask():
    analyses = [*list_builtin_analyses(), *heldout_plugins.analyses.heldout_analyses()]
    expected = {a.name for a in analyses if a.plan_refits is not heldout.Analysis.plan_refits}
    assert expected | {"effects"} == REFIT_ANALYSES.keys()


@pytest.mark.parametrize("name", REFIT_ANALYSES)
def test_analysis_runs_and_resumes_on_dask(client, tmp_path, monkeypatch, name):
    log, output_directory = tmp_path / "fits.log", tmp_path / "results"
    settings = {"optimism_resampler": make_bootstrap(6)} | REFIT_ANALYSES[name]
    study = heldout.Assessment(
        outcome="y",
        predictors=PREDICTORS,
        learners=LoggingLogistic(path=str(log), selection="backward"),
        metrics=["auc", "brier"],
        resampler=None,
        **settings,
    )

    def run_on_dask():
        log.write_text("")
        with joblib.parallel_config(backend="dask"):
            result = study.run(simulate_cohort(), out=output_directory)
        return result, [int(pid) for pid in log.read_text().split()]

    def interrupt_third_write(cache, block, arrays):
        if len(written) == 2:
            raise KeyboardInterrupt
        written.append(write_block(cache, block, arrays))

    written, write_block = [], ReplicateCache.write_block
    with monkeypatch.context() as patch:
        patch.setattr(ReplicateCache, "write_block", interrupt_third_write)
        with pytest.raises(KeyboardInterrupt):
            run_on_dask()
    wait_until(lambda: not any(client.run(count_executing_tasks).values()))
    actual, resumed_pids = run_on_dask()
    log.write_text("")
    assert_same_tables(actual, study.run(simulate_cohort(), n_jobs=1))
    assert actual.failures.empty
    assert len(actual.tables[name])
    assert len(resumed_pids) < len(log.read_text().split())
    worker_pids = set(client.run(os.getpid).values())
    assert sum(pid in worker_pids for pid in resumed_pids) >= 4


def count_executing_tasks(dask_worker):
    return dask_worker.state.executing_count
