"""What a third party's metric, learner and imputer can ask for."""

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.impute import KNNImputer

import heldout
from heldout.testing import conformance
from tests.support import PREDICTORS, make_bootstrap, run_study, simulate_cohort


@attrs.frozen
class CostOfErrors(heldout.Metric):
    """The mean of each person's cost times the squared error."""

    name = "cost_of_errors"
    column: str = "cost"

    def list_columns(self):
        return [self.column]

    def score(self, rows, weights):
        return weights.mean(rows.columns[self.column] * rows.error**2)


@attrs.frozen
class SiteIsNew(heldout.Learner, heldout.Model):
    """Predicts 0.9 at a site that it was not trained on."""

    name = "site_is_new"
    takes_new_levels = True
    sites: tuple[str, ...] = ()

    def fit(self, sample, seed):
        return SiteIsNew(tuple(sample.x.frame().site.unique()))

    def predict(self, x):
        return np.where(x.frame().site.isin(self.sites), 0.1, 0.9)


def test_metric_reads_a_cost_for_each_person():
    data = simulate_cohort().assign(cost=np.arange(400.0))
    result = run_study(
        data,
        metrics=CostOfErrors(),
        by="site",
        splitter="kfold",
        resampler=make_bootstrap(20),
        optimism_resampler=make_bootstrap(3),
    )
    rows = result.predictions.set_index("row")
    losses = data.cost * (rows.observed - rows.predicted) ** 2
    assert result.metrics.estimate.item() == pytest.approx(losses.mean())
    assert result.subgroups.estimate.tolist() == pytest.approx(
        losses.groupby(data.site).mean().tolist()
    )
    assert result.optimism.estimate.item() == pytest.approx(losses.mean(), rel=0.15)
    with pytest.raises(heldout.DataError, match="reads column 'cost', which is missing in 400"):
        run_study(data.assign(cost=np.nan), metrics=CostOfErrors(), splitter="kfold")


@conformance(CostOfErrors)
def test_metric_with_a_column_passes_the_kit(check):
    check()


@attrs.frozen
class Careless(heldout.Analysis):
    """Writes to its inputs, and returns plain text and a table with an unnamed index."""

    name = "careless"
    column: str = "age"

    def run(self, context):
        context.get_scored("logistic").prediction.mean[:] = 0
        context.sample.y[:] = 0
        table = context.get_predictions(self.column)[[self.column]].describe()
        return heldout.AnalysisOutput(tables={"summary": table}, notes=["Handle with care."])


def test_careless_analysis_changes_no_other_result():
    expected, result = run_study(), run_study(analyses=[Careless()])
    pd.testing.assert_frame_equal(result.predictions, expected.predictions)
    pd.testing.assert_frame_equal(
        result.reports["logistic"].tail, expected.reports["logistic"].tail
    )
    assert result.summary["index"].tolist()[:2] == ["count", "mean"]
    assert "Handle with care." in set(result.notes.note)
    with pytest.warns(heldout.PluginWarning, match="their own column 'fold'"):
        run_study(simulate_cohort().assign(fold=1), analyses=[Careless("fold")])


def test_model_sees_a_level_that_its_fold_lacked():
    result = run_study(learners=SiteIsNew(), splitter={"name": "leave_group_out", "column": "site"})
    assert (result.predictions.predicted == 0.9).all()


def test_imputer_is_named_by_import_path(tmp_path):
    data = simulate_cohort().assign(age=lambda table: table.age.mask(table.index % 4 == 0))
    named = {"name": "sklearn.impute:KNNImputer", "n_neighbors": 3}
    expected = run_study(data, imputer=KNNImputer(n_neighbors=3)).predictions
    pd.testing.assert_frame_equal(run_study(data, imputer=named).predictions, expected)
    fit = heldout.fit(
        "logistic", data, outcome="y", predictors=PREDICTORS, imputer="sklearn.impute.SimpleImputer"
    )
    fit.save(tmp_path / "fit")
    np.testing.assert_array_equal(
        heldout.load_fit(tmp_path / "fit").predict(data).mean, fit.predict(data).mean
    )
    with pytest.raises(heldout.SettingsError, match="imputer 'KNNImputer' has no option 'k'"):
        run_study(data, imputer={"name": "sklearn.impute:KNNImputer", "k": 3})
    with pytest.raises(heldout.SettingsError, match="is not a scikit-learn transformer"):
        run_study(data, imputer="os.getcwd")
