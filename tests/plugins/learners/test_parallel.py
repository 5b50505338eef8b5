import threading

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.threads import allow_threads
from heldout_plugins.learners.parallel import map_batches


def test_batches_cover_rows_in_order_and_run_concurrently():
    barrier = threading.Barrier(3, timeout=30)

    def list_rows(rows):
        barrier.wait()
        return list(range(rows.start, rows.stop))

    with allow_threads(3):
        batches = map_batches(list_rows, 5003, max_size=1000)
    assert max(map(len, batches)) <= 1000
    assert np.concatenate(batches).tolist() == list(range(5003))


@pytest.mark.parametrize(
    "learner", [{"name": "forest", "trees": 6}, {"name": "boosting", "rounds": 3}]
)
@pytest.mark.parametrize(
    "roles",
    [
        {"outcome": "event"},
        {"outcome": "days", "weights": "weight"},
        {"outcome": "stage", "outcome_kind": "multiclass"},
        {"outcome": "event", "time": "days", "horizon": 1},
    ],
)
def test_predictions_do_not_depend_on_n_jobs(learner, roles):
    rng, row_count = np.random.default_rng(0), 7000
    x = pd.DataFrame(rng.normal(size=(row_count, 20))).add_prefix("x")  # two xgboost threads
    data = x.assign(
        event=1 * (x.x0 > rng.normal(size=row_count)),
        days=rng.exponential(np.exp(x.x1)),
        stage=rng.choice(list("abc"), row_count),
        weight=rng.uniform(1, 2, row_count),
    )
    serial, threaded = (
        heldout.fit(learner, data, predictors=list(x), n_jobs=n_jobs, **roles).predict(data)
        for n_jobs in (1, 2)
    )
    field = "p" if roles["outcome"] == "stage" else "mean"
    np.testing.assert_array_equal(getattr(serial, field), getattr(threaded, field))
