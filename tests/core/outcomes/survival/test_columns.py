import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from tests.simulations.survival import simulate_table
from tests.support import make_sample, run_study

ROLES = {"outcome": "status", "time": "time", "horizon": 1, "predictors": ["a", "b"]}


def read_statuses(status, time=(1, 2, 3, 4), **roles):
    frame = pd.DataFrame({"status": status, "time": time})
    return make_sample(frame, "status", [], **{"time": "time", "horizon": 2} | roles)


@pytest.mark.parametrize(
    ("status", "roles", "expected"),
    [
        ([0, 1, 2, 3], {}, [0, 1, 2, 2]),
        ([0, 1, 2, 2], {"event": 2}, [0, 2, 1, 1]),
        ([1, 1, 1, 1], {}, [1, 1, 1, 1]),
        ([True, False, True, None], {}, [1, 0, 1]),
        (["Yes", "no", "yes ", "NO"], {}, [1, 0, 1, 0]),
        ([1, 2, 2, 1], {"event": 2, "censored": 1}, [0, 1, 1, 0]),
        ([1, 2, 2, 1], {"event": 1, "censored": 0}, [1, 2, 2, 1]),
        (
            ["alive", "dead", "Relapse", "alive"],
            {"event": "relapse", "censored": "alive", "competing": "dead"},
            [0, 2, 1, 0],
        ),
        (
            ["alive", "dead", "lost", "Relapse"],
            {"event": ["dead", "relapse"], "censored": ["alive", "lost", "withdrew"]},
            [0, 1, 0, 1],
        ),
        ([0, 1, -2, 11], {"competing": np.array([-2, 11])}, [0, 1, 2, 2]),
        ([1, 2, 2, 1], {"censored": 0}, [1, 2, 2, 1]),
        ([1, 2, 2, 1], {"competing": 2}, [1, 2, 2, 1]),
    ],
)
def test_status_is_encoded(status, roles, expected):
    assert read_statuses(status, **roles).y.tolist() == expected


@pytest.mark.parametrize(
    ("status", "roles", "message"),
    [
        ([1, 2, 2, 1], {}, r"never 0 .*`censored`.*`event`"),
        ([0, 1, -99, 1], {}, r"holds -99 \(1 row\), whose meaning.*`competing`.*`missing`"),
        ([0, 1, 1.5, 1], {}, "holds 1.5"),
        (["0", "1", "unknown", "2"], {}, r"holds 'unknown' \(1 row\), whose"),
        (["alive", "dead", "lost", "dead"], {"event": "dead", "censored": "alive"}, "'lost'"),
        ([0, 1, 2, 3], {"competing": 2}, "holds 3"),
        ([0, 1, 2, 1], {"censored": [0, 9]}, "censored=9 is not one of them, and 2"),
        ([0, 1, 2, 1], {"competing": [1, 2]}, "both `event` and `competing`"),
        ([0, 1, 2, 1], {"censored": []}, "at least one status"),
        ([0, 1, 0, 1], {"horizon": "2 days"}, "has no unit"),
        ([1, 2, 2, 1], {"event": 2}, "which value means censored"),
        ([0, 1, 0, 1], {"event": 0}, "both `censored` and `event`"),
        ([0, 1, 0, 1], {"event": 3}, "event=3 is not one of them"),
        (["a", "b", "a", "b"], {"event": "a", "censored": "c"}, "censored='c' is not one"),
        ([0, 1, 0, 1], {"horizon": [2, 9]}, "horizon=9 is beyond all follow-up.* is 4"),
        ([0, 1, 0, 1], {"horizon": None}, "needs `horizon`"),
        ([0, 1, 0, 1], {"horizon": "2"}, "positive number"),
        ([0, 1, 0, 1], {"horizon": np.nan}, "positive number"),
        ([0, 1, 0, 1], {"horizon": [2, 2.0]}, "twice"),
    ],
)
def test_invalid_roles_are_rejected(status, roles, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        read_statuses(status, **roles)


def test_list_of_events_needs_time():
    with pytest.raises(heldout.SettingsError, match="list only with `time`"):
        run_study(event=[0, 1])


def test_negative_time_is_rejected():
    with pytest.raises(heldout.DataError, match="negative in 1 row, down to -3"):
        read_statuses([0, 1, 0, 1], [1, -3, 2, 4])


@pytest.mark.parametrize(
    ("status", "message"),
    [([1, 2, 3], "but it holds 3"), (["a", "b", "c"], "holds 'a'"), ([1, 2, 2], "never 0")],
)
def test_other_coding_in_new_rows_is_rejected(status, message):
    training, test = (simulate_table(150, seed, competing=True) for seed in (1, 2))
    test["status"] = np.array(status)[test.status]
    fit = heldout.fit("cox", training, **ROLES)
    for function in (heldout.assess, heldout.calibrate):
        with pytest.raises(heldout.DataError, match=message):
            function(fit, test)
    with pytest.raises(heldout.DataError, match=message):
        run_study(training, test, learners="cox", **ROLES)


def test_competing_statuses_are_named_and_counted(tmp_path):
    data = simulate_table(200, competing=True)
    count = (data.status == 2).sum()
    data["status"] = np.array(["alive", "dead", "transplant"])[data.status]
    data.loc[data.index[data.status == "alive"][:20], "status"] = "lost"
    data.to_csv(tmp_path / "rows.csv", index=False)
    flags = "--event dead --censored alive,lost --competing transplant --resampler none --jobs 1"
    command = f"--outcome status --time time --horizon 1 --predictions p --metrics auc {flags}"
    arguments = ["evaluate", str(tmp_path / "rows.csv"), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(app, [*arguments, *command.split()], catch_exceptions=False)
    expected = f"competing events are status = 'transplant' ({count} rows)"
    assert expected in " ".join(result.output.split())
    assert heldout.load(tmp_path / "out").outcome.other_censored_labels == ("lost",)


@pytest.mark.parametrize("censored", [None, 0])
def test_study_without_censored_rows_runs(censored):
    data = simulate_table(400).query("status == 1")
    result = run_study(data, learners=["cox", "logistic"], censored=censored, **ROLES)
    assert result.failures.empty
    rows = result.predictions.query("learner == 'cox'")
    actual = result.metrics.query("learner == 'cox' and metric == 'brier'").estimate.item()
    assert actual == pytest.approx(np.mean(((rows.time <= 1) - rows.predicted) ** 2))


def test_times_tie_within_rounding_error():
    entry = np.random.default_rng(0).uniform(40, 80, 400).round(2)
    expected = np.tile([0.1, 0.3, 5, 5], 100)
    time = (entry + expected) - entry
    assert time.max() > 5 > time[2::4].min()
    actual = read_statuses([0, 1, 0, 1] * 100, time, horizon=5).time
    assert len(np.unique(actual)) == 3
    assert (actual[2::4] == 5).all()


@pytest.mark.parametrize("horizon", [pd.Timedelta(weeks=2), "2 weeks", np.timedelta64(14, "D")])
@pytest.mark.parametrize("dtype", ["timedelta64[s]", object, str])
def test_durations_are_read_as_days(horizon, dtype):
    time = pd.Series(pd.to_timedelta([1.5, None, 14, 30], unit="D")).astype(dtype)
    sample = read_statuses([0, 1, 0, 1], time, horizon=horizon)
    assert (sample.time.tolist(), sample.outcome.horizons) == ([1.5, 14, 30], (14,))
    with pytest.raises(heldout.DataError, match="`horizon` needs a unit"):
        read_statuses([0, 1, 0, 1], time, horizon=14)


def test_fit_on_durations_is_savable(tmp_path):
    data = simulate_table(300).assign(time=lambda d: pd.to_timedelta(100 * d.time, unit="D"))
    roles = ROLES | {"horizon": pd.Timedelta(days=100), "censored": [0], "event": [1, 3]}
    roles["censoring_learner"] = "kaplan_meier"
    heldout.fit("cox", data[:150], **roles).save(tmp_path / "fit.heldout")
    report = heldout.assess(heldout.load_fit(tmp_path / "fit.heldout"), data[150:])
    assert report.overall.horizon.tolist() == [100]
