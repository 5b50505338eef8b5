"""The stability of predictions, against a bootstrap with scikit-learn."""

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import heldout
from heldout_plugins.analyses import stability
from tests.plugins.analyses.support import COMPETING, MULTICLASS, run_study, simulate_outcomes


@attrs.frozen
class RecordedCounts(heldout.Analysis):
    name = "recorded_counts"

    def plan_refits(self, context, learner):
        return heldout.RefitPlan(lambda refit: refit.counts, len(context.training_sample))

    def run(self, context):
        return heldout.AnalysisOutput(
            tables={"counts": pd.DataFrame(context.refit_values["logistic"])}
        )


def test_table_equals_manual_bootstrap():
    data = simulate_outcomes(150)
    data.loc[[3, 70], "age"] = np.nan
    result = run_study(data, ["stability", RecordedCounts()], 20, threshold=[0.2, 0.4])
    complete = data.dropna()
    x = pd.get_dummies(complete[["exposed", "age", "site"]], drop_first=True)

    def predict_risks(rows):
        model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
        return model.fit(x.iloc[rows], complete["y"].iloc[rows]).predict_proba(x)[:, 1]

    final, indices = predict_risks(slice(None)), np.arange(len(x))
    refitted = np.array([predict_risks(indices.repeat(c)) for c in result.counts.to_numpy(int)])
    assert list(result.stability["threshold"].unique()) == [0.2, 0.4]
    for threshold, rows in result.stability.groupby("threshold"):
        expected = {
            "row": complete.index,
            "predicted": final,
            "lower": np.percentile(refitted, 2.5, axis=0),
            "upper": np.percentile(refitted, 97.5, axis=0),
            "mape": np.abs(refitted - final).mean(axis=0),
            "reclassified": ((refitted >= threshold) != (final >= threshold)).mean(axis=0),
        }
        np.testing.assert_allclose(rows[list(expected)], pd.DataFrame(expected), atol=1e-6)


def test_subset_of_large_table_represents_weighted_rows(monkeypatch):
    data = simulate_outcomes(1500).assign(weight=lambda d: np.where(d["age"] > 55, 5.0, 1.0))
    whole = run_study(data, "stability", weights="weight").stability
    monkeypatch.setattr(stability, "_MAX_ROW_COUNT", 200)
    result = run_study(data, "stability", weights="weight")
    subset = result.stability
    assert len(subset) == 200
    np.testing.assert_allclose(subset["mape"], whole.set_index("row").loc[subset["row"], "mape"])
    for name, tolerance in ("predicted", 0.005), ("mape", 0.05):
        actual, expected = (np.average(t[name], weights=t["weight"]) for t in (subset, whole))
        assert actual == pytest.approx(expected, rel=tolerance)
    assert subset["threshold"][0] == pytest.approx(np.average(data["y"], weights=data["weight"]))
    assert "200 of the 1,500 analysed rows" in stability.Stability.present(result._view).methods[0]


def test_each_horizon_has_its_own_risks_and_threshold():
    data = simulate_outcomes()
    result = run_study(data, "stability", 4, **COMPETING | {"metrics": "brier"})
    curves = result.fits["cox"].predict(data)
    for horizon, rows in result.stability.groupby("horizon"):
        np.testing.assert_allclose(rows["predicted"], curves.cdf(horizon))
        assert rows["threshold"].iloc[0] == pytest.approx(rows["predicted"].mean(), abs=0.03)


def test_each_class_has_its_own_probabilities():
    data = simulate_outcomes()
    result = run_study(data, "stability", 4, metrics="brier", **MULTICLASS)
    actual = result.stability.pivot(index="row", columns="class", values="predicted")
    np.testing.assert_allclose(actual, result.fits["logistic"].predict(data).p)


def test_finding_names_only_an_unstable_learner():
    learners = ["logistic", {"name": "tree", "prune": False}]
    result = run_study(simulate_outcomes(600), "stability", learners=learners)
    (finding,) = stability.Stability.present(result._view).findings
    share = result.stability.query("learner == 'tree'")["reclassified"].mean()
    assert finding.startswith("The predictions of tree are unstable")
    assert f"reclassifies {share:.0%} of people" in finding
