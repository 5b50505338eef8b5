"""What an analysis is given, and what becomes of its output."""

import pickle
import sys
from typing import ClassVar

import attrs
import numpy as np
import pandas as pd
import pytest

import heldout
from heldout.registry import registry
from tests.support import PREDICTORS, make_bootstrap, run_study, simulate_cohort

COST_BY_WARD = '''
import attrs
import heldout

@attrs.frozen
class CostByWard(heldout.Analysis):
    """The cost of the events that each learner misses."""

    name = "cost_by_ward"
    threshold: float = 0.5

    def validate(self, context):
        context.get_column("cost")

    def run(self, context):
        rows = context.get_predictions("site", "cost")
        missed = rows[(rows["observed"] == 1) & (rows["predicted"] < self.threshold)]
        table = missed.groupby(["learner", "site"])["cost"].sum().reset_index()

        def draw_costs():
            figure, (axes,) = heldout.reporting.create_panels(["Cost"])
            axes.bar(table["site"], table["cost"])
            return figure

        return heldout.AnalysisOutput(
            tables={"cost_by_ward": table},
            figures={"cost_by_ward": heldout.Plot("Cost of <missed> events.", draw_costs)},
            findings=[f"Missed events cost {table['cost'].sum():.0f}."],
            methods=["Costs were summed by ward."],
        )

@heldout.hookimpl
def heldout_analyses():
    return [CostByWard]
'''


def make_analysis(run=lambda context: heldout.AnalysisOutput(), name="custom", **members):
    members |= {"name": name, "run": lambda self, context: run(context)}
    return type(heldout.Analysis)("Custom", (heldout.Analysis,), members)()


@pytest.mark.parametrize("entry_point", ["study", "evaluate", "assess"])
def test_installed_analysis_survives_saving_and_uninstalling(entry_point, install, tmp_path):
    install("ward_costs", COST_BY_WARD)
    data = simulate_cohort().assign(cost=np.arange(400.0))
    analyses = [{"name": "cost_by_ward", "threshold": 0.4}]
    if entry_point == "study":
        result = run_study(data, analyses=analyses)
        rows = result.predictions
    elif entry_point == "evaluate":
        result = heldout.evaluate(
            data, outcome="y", predictions="p", resampler=None, analyses=analyses
        )
        rows = result.predictions
    else:
        fit = heldout.fit("logistic", simulate_cohort(seed=1), outcome="y", predictors=PREDICTORS)
        result = heldout.assess(fit, data, analyses=analyses)
        rows = result.scores
    expected = rows.query("observed == 1 and predicted < 0.4")["row"].sum()
    assert result.cost_by_ward["cost"].sum() == expected
    assert len(result.plot("cost_by_ward").axes[0].patches) == 3
    result.save(tmp_path / "first")

    (tmp_path / "site").rename(tmp_path / "uninstalled")
    del sys.modules["ward_costs"]
    registry.load_entry_points.cache_clear()
    loaded = heldout.load(tmp_path / "first")
    pd.testing.assert_frame_equal(loaded.tables["cost_by_ward"], result.tables["cost_by_ward"])
    assert loaded.plot("cost_by_ward").axes[0].images
    loaded.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page == (tmp_path / "first/report.html").read_text()
    for text in (f"cost {expected}.", "summed by ward", "Cost of &lt;missed&gt;", "ward_costs 1.0"):
        assert text in page
    assert "ward_costs" not in sys.modules


def raise_error(*arguments):
    raise ZeroDivisionError("no rows")


def return_output(**fields):
    return make_analysis(lambda context: heldout.AnalysisOutput(**fields))


@pytest.mark.parametrize(
    ("analysis", "cause"),
    [
        (make_analysis(raise_error), "no rows"),
        (make_analysis(measure_fold=raise_error), "no rows"),
        (make_analysis(measure_fold=lambda *_: [1.0]), "must return 121 rows"),
        (make_analysis(plan_refits=raise_error), "no rows"),
        (
            make_analysis(
                plan_refits=lambda *_: heldout.RefitPlan(raise_error, 1, make_bootstrap(2))
            ),
            "no rows",
        ),
        (make_analysis(lambda context: pd.DataFrame()), "AnalysisOutput"),
        (return_output(tables={"metrics": pd.DataFrame()}), "already has a table"),
        (return_output(tables={"effects": pd.DataFrame()}), "already has a table"),
        (return_output(tables={"save": pd.DataFrame()}), "already has a table"),
        (return_output(tables={"../table": pd.DataFrame()}), "lower-case words"),
        (return_output(figures={"roc": heldout.Plot("", raise_error)}), "already has a figure"),
        (return_output(figures={"new": heldout.Plot("", raise_error)}), "no rows"),
        (return_output(blocks=[3]), "a block must be"),
    ],
)
def test_failing_analysis_does_not_stop_the_others(analysis, cause):
    with pytest.warns(heldout.PluginWarning, match=cause):
        result = run_study(analyses=[analysis, "importance"], metrics="auc")
    assert result.failures[["kind", "plugin"]].to_numpy().tolist() == [["analysis", "custom"]]
    assert len(result.importance) == 3
    pd.testing.assert_frame_equal(result.metrics, run_study(metrics="auc").metrics)


@attrs.frozen
class CountingLearner(heldout.Learner):
    name = "counting"
    fit_count: ClassVar = [0]

    def fit(self, sample, seed):
        self.fit_count[0] += 1
        return heldout.train(heldout.resolve("learner", "logistic", "binary").plugin, sample, seed)


def test_validation_precedes_every_fit():
    CountingLearner.fit_count[0] = 0
    analysis = make_analysis(validate=lambda self, context: context.get_column("ward"))
    with pytest.raises(heldout.DataError, match="no column 'ward'"):
        run_study(learners=[CountingLearner()], analyses=analysis)
    assert CountingLearner.fit_count == [0]


def test_analyses_share_their_refits():
    def plan_refits(self, context, learner):
        return heldout.RefitPlan(lambda refit: [refit.counts.sum(), refit.resample.y.max()], 2)

    def run(context):
        return heldout.AnalysisOutput(
            tables={"sizes": pd.DataFrame(context.refit_values["counting"])}
        )

    settings = {"learners": [CountingLearner()], "optimism_resampler": make_bootstrap(6)}
    CountingLearner.fit_count[0] = 0
    expected = run_study(**settings)
    fit_count, CountingLearner.fit_count[0] = CountingLearner.fit_count[0], 0
    result = run_study(**settings, analyses=make_analysis(run, plan_refits=plan_refits))
    assert CountingLearner.fit_count[0] == fit_count >= 8
    assert result.sizes.to_numpy().tolist() == [[400, 1]] * 6
    pd.testing.assert_frame_equal(result.optimism, expected.optimism)


def test_context_counts_events_by_the_horizon_and_fits_on_demand():
    data, seen = simulate_cohort().assign(time=np.resize([1, 2, 9, 9], 400)), {}

    def run(context):
        seen.update(counts=(context.row_count, context.event_count), fits=dict(context.fits))
        return heldout.AnalysisOutput()

    settings = {"time": "time", "horizon": 5, "splitter": "kfold", "analyses": make_analysis(run)}
    result = run_study(data, learners="cox", **settings)
    assert seen["counts"] == (400, data.query("time < 5")["y"].sum())
    assert len(seen["fits"]["cox"].coefficients) == 4
    assert result.fits == {}


def test_any_dtype_and_index_are_restored(tmp_path, stub_html):
    table = pd.DataFrame(
        {
            "flag": [True, False],
            "count": pd.array([1, None], "Int64"),
            "small": np.float32([0.5, 2]),
            "date": pd.to_datetime(["2020-01-02", None]),
            "mixed": ["=1+1", 2],
            "level": pd.Categorical([1, 2]),
        },
        pd.Index(["a", "b"], name="ward"),
    )
    result = run_study(analyses=return_output(tables={"types": table}))
    result.save(tmp_path)
    assert result.types["ward"].tolist() == ["a", "b"]
    pd.testing.assert_frame_equal(heldout.load(tmp_path).types, result.types)


def test_analysis_of_models_is_refused_for_stored_predictions():
    with pytest.raises(heldout.SettingsError, match="needs a study's learners"):
        heldout.evaluate(simulate_cohort(), outcome="y", predictions="p", analyses="importance")


def test_results_and_reports_can_be_pickled():
    fit = heldout.fit("logistic", simulate_cohort(seed=1), outcome="y", predictors=PREDICTORS)
    for container in (run_study(), heldout.assess(fit, simulate_cohort())):
        copy = pickle.loads(pickle.dumps(container))
        assert str(copy) == str(container)
        pd.testing.assert_frame_equal(copy.roc, container.roc)
