import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from tests.support import make_bootstrap, run_study, simulate_cohort

DATA = simulate_cohort().assign(points=lambda d: (d.age / 5).round() - 10, time=lambda d: d.sbp)
SURVIVAL = {"time": "time", "horizon": 125}


def evaluate(**settings):
    return heldout.evaluate(DATA, outcome="y", **{"resampler": None} | settings)


def test_markers_get_ranking_metrics_and_curves_on_their_own_scale(tmp_path):
    result = evaluate(markers=["points", "sbp"], resampler=make_bootstrap(50), out=tmp_path)
    actual = result.metrics.query("learner == 'points'").set_index("metric").estimate.to_dict()
    assert actual == pytest.approx(
        {
            "auc": metrics.roc_auc_score(DATA.y, DATA.points),
            "partial_auc": metrics.roc_auc_score(DATA.y, DATA.points, max_fpr=0.1),
            "average_precision": metrics.average_precision_score(DATA.y, DATA.points),
        }
    )
    roc = result.roc.query("learner == 'points'")
    np.testing.assert_allclose(
        roc[["false_positive_rate", "sensitivity", "threshold"]].T,
        metrics.roc_curve(DATA.y, DATA.points, drop_intermediate=False),
    )
    curve = result.precision_recall.query("learner == 'points'")
    area = np.diff(curve.recall, prepend=0) @ curve.precision
    assert area == pytest.approx(actual["average_precision"])
    assert result.predictions.query("learner == 'points'").predicted.tolist() == list(DATA.points)
    assert not result.reports
    assert result.calibration.empty
    assert "calibration was found" not in repr(heldout.load(tmp_path))


@pytest.mark.parametrize("survival", [{}, SURVIVAL])
def test_a_marker_is_compared_with_a_model_as_its_ranks_are(survival):
    data = DATA.assign(risk=(DATA.points + 20) / 50)
    settings = {"outcome": "y", "resampler": None, "metrics": ["auc", "brier"]} | survival
    mixed = heldout.evaluate(data, predictions="p", markers="points", **settings)
    expected = heldout.evaluate(data, predictions=["p", "risk"], **settings)
    columns = ["estimate", "analytic_p"]
    pd.testing.assert_frame_equal(mixed.contrasts[columns][:1], expected.contrasts[columns][:1])
    assert mixed.metrics.note.iloc[-1] == "needs a probability, and not a marker"
    assert list(mixed.reports) == ["p"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"predictions": "points"}, "`markers`"),
        ({"markers": "points", "metrics": "brier"}, "probability is needed by 'brier'"),
        ({"markers": "points", "threshold": 0.2}, "needed by `threshold`"),
        ({"markers": "p", "predictions": "p"}, "cannot be in"),
        ({"markers": "points", "outcome": "sbp"}, "binary or time-to-event"),
        ({"predictions": "p", "threshold": [0.2, 20]}, "got 20"),
        ({"predictions": "p", "threshold": []}, "1 to 100"),
        ({}, "at least one column"),
    ],
)
def test_invalid_settings(settings, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        heldout.evaluate(DATA, **{"outcome": "y"} | settings)


@pytest.mark.parametrize("survival", [{}, SURVIVAL])
def test_each_threshold_of_a_list_matches_that_threshold_alone(survival):
    settings = {"metrics": ["auc", "ppv", "net_benefit"], "resampler": make_bootstrap(40)}
    settings |= {"by": "site", "learners": ["logistic", "tree"]} | survival
    result = run_study(DATA, threshold=[0.2, 0.4], **settings)
    single = run_study(DATA, threshold=0.4, **settings)
    for name in ("metrics", "contrasts", "subgroups", "group_contrasts"):
        actual = result.tables[name].query("threshold != 0.2").drop(columns="threshold")
        keys = [key for key in ("metric", "learner", "group") if key in actual]
        tables = (t.sort_values(keys, ignore_index=True) for t in (actual, single.tables[name]))
        pd.testing.assert_frame_equal(*tables)
    pd.testing.assert_frame_equal(result.roc, single.roc)
    assert len(result.reports["tree"].overall) == 1


def test_command_line_lists(tmp_path):
    data = DATA.assign(**{f"m_{site}": 0.2 + 0.4 * (DATA.site == site) for site in "abc"})
    data.assign(r_120=DATA.p / 2, r_125=DATA.p).to_csv(path := tmp_path / "data.csv")

    def run(options):
        arguments = ["evaluate", str(path), "--resampler", "none", "--out", str(tmp_path / "out")]
        result = CliRunner().invoke(app, [*arguments, *options.split()], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return heldout.load(tmp_path / "out").metrics

    table = run("--outcome site --classes a,b,c --predictions m_{class} --metrics log_loss")
    assert table.estimate.tolist() == pytest.approx([-np.log(0.6)])
    table = run(
        "--outcome y --time time --horizon 120,125 --predictions r_{horizon} --markers points "
        "--threshold 0.1,0.2 --metrics sensitivity"
    )
    assert len(table.query("learner == 'r'").dropna(subset="estimate")) == 4
