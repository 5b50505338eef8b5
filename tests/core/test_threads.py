import attrs
import numpy as np
import pytest

import heldout
from tests.support import run_study, simulate_cohort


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


def test_fits_in_worker_pool_use_one_thread():
    notes = run_study(learners=ThreadCounter(), splitter="kfold", n_jobs=2).notes.note
    assert set(notes.str.extract(r"(\d+) threads")[0].dropna()) == {"1"}


def test_nested_fit_cannot_exceed_thread_count_of_run():
    class Wrapper(ThreadCounter):
        def fit(self, sample, seed):
            return fit_counter(n_jobs=4).fitted["y"].model.model

    fit = heldout.fit(Wrapper(), simulate_cohort(), outcome="y", predictors="age", n_jobs=2)
    assert fit.notes["y"] == ("2 threads",)
