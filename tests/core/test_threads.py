import threading
import time

import attrs
import numpy as np
import pytest

import heldout
from heldout.threads import allow_threads
from tests.support import run_study, simulate_cohort, wait_until


@attrs.frozen
class ThreadCounter(heldout.Learner, heldout.Model):
    """Notes the thread count of its fit, and predicts a tenth of that of its prediction."""

    name = "thread_counter"
    fit_thread_count: int = 0

    def fit(self, sample, seed):
        return ThreadCounter(heldout.get_thread_count())

    def predict(self, x):
        return np.full(len(x), heldout.get_thread_count() / 10)

    def notes(self):
        return [f"{self.fit_thread_count} threads"]


def fit_counter(n_jobs):
    return heldout.fit(
        ThreadCounter(), simulate_cohort(), outcome="y", predictors="age", n_jobs=n_jobs
    )


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_single_fit_and_its_predictions_may_use_n_jobs_threads(n_jobs):
    fit = fit_counter(n_jobs)
    assert fit.notes["y"] == (f"{n_jobs} threads",)
    assert fit.predict(simulate_cohort()).mean[0] == n_jobs / 10
    assert heldout.get_thread_count() == 1


def test_fit_in_worker_pool_gains_the_cores_of_finished_fits(tmp_path):
    started = tmp_path / "started"

    class FirstLearner(ThreadCounter):
        name = "first"

        def fit(self, sample, seed):
            wait_until(started.exists, timeout=300)
            return super().fit(sample, seed)

    class LastLearner(ThreadCounter):
        name = "last"

        def fit(self, sample, seed):
            assert heldout.get_thread_count() == 1
            started.touch()
            wait_until(lambda: heldout.get_thread_count() == 2, timeout=60)
            return super().fit(sample, seed)

    notes = run_study(learners=[FirstLearner(), LastLearner()], n_jobs=2).notes
    actual = notes[notes.note.str.endswith(" threads")].set_index("learner").note
    assert actual.to_dict() == {"first": "1 threads", "last": "2 threads"}


def test_map_adds_threads_as_the_budget_grows():
    budget, barrier = [1], threading.Barrier(3, timeout=30)

    def run_item(index):
        budget[0] = 3
        if index:
            barrier.wait()  # passes only if three items run at once
        return index, heldout.get_thread_count()

    with allow_threads(lambda: budget[0]):
        assert heldout.map_in_threads(run_item, range(7), 8) == [(k, 1) for k in range(7)]


@pytest.mark.parametrize("failing_index", range(3))
def test_map_raises_the_error_of_any_thread_and_stops(failing_index):
    barrier, indices = threading.Barrier(3, timeout=30), []

    def run_item(index):
        indices.append(index)
        if index < 3:
            barrier.wait()
        if index == failing_index:
            raise KeyError(index)
        time.sleep(0.01)

    with allow_threads(3), pytest.raises(KeyError):
        heldout.map_in_threads(run_item, range(1000), 3)
    assert len(indices) < 1000


def test_nested_fit_cannot_exceed_thread_count_of_run():
    class Wrapper(ThreadCounter):
        def fit(self, sample, seed):
            return fit_counter(n_jobs=4).fitted["y"].model.model

    fit = heldout.fit(Wrapper(), simulate_cohort(), outcome="y", predictors="age", n_jobs=2)
    assert fit.notes["y"] == ("2 threads",)
