"""First-order replicates of a time to event, against exact ones from the same draws."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import heldout
from heldout.contracts import scored
from heldout.execution import replicates
from heldout.stats import censoring
from tests.support import make_bootstrap

METRICS = [
    *("auc", "uno_c", "harrell_c", "cox_slope", "brier", "log_loss", "event_rate", "oe_ratio"),
    *("citl", "calibration_slope", "ici", "sensitivity", "ppv", "net_benefit"),
]
CASES = {
    "plain": ({}, {}),
    "heavy ties": ({"resolution": 0.25}, {}),
    "few events": ({"event_count": 350}, {}),
    "late censoring": ({"followed_count": 400}, {}),
    "competing events": ({"competing_rate": 0.3}, {"weights": "weight"}),
    "dependent censoring": ({"dependence": 0.5}, {"censoring_learner": "cox", "predictors": "x"}),
    "unequal clusters": ({}, {"cluster": "site", "by": "half"}),
}


def simulate_follow_up(
    row_count,
    resolution=1e-9,
    event_count=None,
    followed_count=None,
    competing_rate=1e-9,
    dependence=0.0,
):
    """Simulate a time to event with horizon 1, and 2,000 clusters of lognormal sizes."""
    rng = np.random.default_rng(3)
    sizes = rng.lognormal(0, 0.8, 2000)
    site, x = rng.choice(2000, row_count, p=sizes / sizes.sum()), rng.normal(size=row_count)
    scale = 0.4 if event_count is None else event_count / row_count
    rate = scale * np.exp(0.8 * x + rng.normal(0, 0.3, 2000)[site])
    censored = rng.exponential(2 / np.exp(dependence * x))
    if followed_count is not None:
        is_closed = rng.random(row_count) > 2.6 * followed_count / row_count
        censored = np.where(is_closed, censored.clip(max=rng.uniform(0.8, 1, row_count)), censored)
    times = [censored, rng.exponential(1 / rate), rng.exponential(1 / competing_rate, row_count)]
    return pd.DataFrame(
        {
            "time": np.ceil(np.min(times, axis=0) / resolution) * resolution,
            "status": np.argmin(times, axis=0),
            "risk": expit(np.log(scale) + (x if resolution < 0.1 else x.round())),
            "weight": rng.uniform(0.5, 2, row_count),
            "half": site % 2,
            "site": site,
            "x": x,
        }
    )


def compare_with_exact(case, row_count, replicate_count, monkeypatch):
    """Return the tables of scores with first-order replicates, and with exact ones."""
    options, settings = CASES[case]
    data, tables = simulate_follow_up(row_count, **options), []
    for minimum in (censoring.MIN_LINEAR_UNIT_COUNT, np.inf):
        with monkeypatch.context() as patch:
            for module in (censoring, scored):
                patch.setattr(module, "MIN_LINEAR_UNIT_COUNT", minimum)
            result = heldout.evaluate(
                data,
                outcome="status",
                time="time",
                horizon=1,
                predictions="risk",
                threshold=float(data.risk.mean()),
                metrics=METRICS,
                resampler=make_bootstrap(replicate_count),
                n_jobs=1,
                **settings,
            )
        table = pd.concat(
            [result.metrics, result.subgroups] if "by" in settings else [result.metrics]
        )
        tables.append(table.dropna(subset="estimate"))
    return tables


@pytest.mark.parametrize("case", CASES)
def test_first_order_limits_match_exact_limits(case, monkeypatch):
    monkeypatch.setattr(replicates, "_MIN_BUCKETED_ROWS", 2500)
    actual, expected = compare_with_exact(case, 4000, 64, monkeypatch)
    np.testing.assert_array_equal(actual.estimate, expected.estimate)
    is_approximate = ~np.isclose(actual.se, expected.se, rtol=1e-9, atol=0)
    assert {"auc", "uno_c", "brier", "citl"} <= set(actual.metric[is_approximate])
    np.testing.assert_allclose(actual.se, expected.se, rtol=0.03)
    for limit in ("lower", "upper"):
        assert (abs(actual[limit] - expected[limit]) < 0.2 * expected.se).all()


@pytest.mark.parametrize("options", [{"event_count": 100}, {"followed_count": 100}])
def test_replicates_are_exact_with_few_events_or_few_followed_rows(options, monkeypatch):
    monkeypatch.setitem(CASES, "small", (options, {}))
    pd.testing.assert_frame_equal(*compare_with_exact("small", 2000, 8, monkeypatch))


def test_results_of_many_rows_do_not_depend_on_the_thread_count():
    data = simulate_follow_up(26_000)
    settings = {"outcome": "status", "time": "time", "horizon": 1, "predictions": "risk"}
    serial, threaded = (
        heldout.evaluate(data, resampler=make_bootstrap(8), n_jobs=n_jobs, **settings)
        for n_jobs in (1, 2)
    )
    for name in ("metrics", "decision_curve", "incidence"):
        pd.testing.assert_frame_equal(serial.tables[name], threaded.tables[name], check_exact=True)
