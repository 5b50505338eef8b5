import attrs
import numpy as np
import pytest

import heldout
from tests.support import PREDICTORS, run_study, simulate_cohort


@pytest.mark.parametrize("is_rule", [True, False])
def test_fixed_model_predicts_a_level_absent_from_the_training_fold(is_rule):
    data = simulate_cohort()
    fit = heldout.fit("logistic", simulate_cohort(seed=1), outcome="y", predictors=PREDICTORS)
    learner = heldout.fixed_rule(lambda frame: fit.predict(frame, "conditional").mean, name="rule")
    splitter = {"name": "leave_group_out", "column": "site"}
    result = run_study(data, learners=[learner if is_rule else fit], splitter=splitter)
    actual = result.predictions.sort_values("row")["predicted"]
    np.testing.assert_allclose(actual, fit.predict(data, "conditional").mean)


@heldout.savable("site_intercepts")
@attrs.frozen
class SiteIntercepts(heldout.Model):
    """Predicts a site's mean. A new site gets a wider distribution, located by its label."""

    means: dict[str, float]

    def predict(self, x):
        site = x.select(["site"])
        labels = [site.columns[0].get_label(code) for code in site.values[:, 0]]
        mean = [self.means.get(label, 100.0 + ord(label[0])) for label in labels]
        return heldout.Normal(mean, [1.0 if label in self.means else 9.0 for label in labels])


class RandomIntercept(heldout.Learner):
    name = "random_intercept"
    takes_new_levels = True

    def fit(self, sample, seed):
        groups = sample.x.frame().assign(y=sample.y).groupby("site", observed=True)
        return SiteIntercepts(groups.y.mean().to_dict())


@pytest.mark.parametrize("imputer", [None, "median", "iterative", "multiple"])
def test_model_that_takes_new_levels_sees_their_labels(imputer, tmp_path):
    training, new = simulate_cohort(100), simulate_cohort(100, seed=1).replace({"a": "x", "b": "d"})
    roles = {"outcome": "sbp", "predictors": PREDICTORS, "imputer": imputer}
    original = heldout.fit(RandomIntercept(), training, n_jobs=1, **roles)
    original.save(tmp_path / "model.heldout")
    means = training.groupby("site").sbp.mean()
    expected = new.site.map({"x": 220, "d": 200, "c": means["c"]})
    for fit in original, heldout.load_fit(tmp_path / "model.heldout"):
        np.testing.assert_allclose(fit.predict(new).mean, expected)
        np.testing.assert_allclose(fit.predict_table(new).predicted, expected)
    np.testing.assert_allclose(heldout.assess(fit, new, n_jobs=1).scores["mean"], expected)
    np.testing.assert_allclose(fit.predict(new, average_over="site").mean, means.mean())
    predictions = run_study(new, outcome="sbp", learners=[fit]).predictions
    np.testing.assert_allclose(predictions.predicted, expected[predictions.row])


def test_calibration_of_a_new_level_starts_from_the_models_own_prediction():
    training, new = simulate_cohort(100), simulate_cohort(100, seed=1).assign(site="d")
    fit = heldout.fit(RandomIntercept(), training, outcome="sbp", predictors="site", n_jobs=1)
    calibrated = heldout.calibrate(fit, new.assign(sbp=200 + 9 * (new.age - 50) / 10), by="site")
    np.testing.assert_allclose(calibrated.predict(new).mean, 200, atol=2)
    np.testing.assert_allclose(calibrated.predict(training).mean, fit.predict(training).mean)


@pytest.mark.parametrize("imputer", [None, "median", "iterative", "multiple"])
def test_test_table_may_have_new_level_if_every_learner_takes_it(imputer):
    training, test = simulate_cohort(100), simulate_cohort(100, seed=1).replace({"a": "x"})
    settings = {"outcome": "sbp", "imputer": imputer, "metrics": "rmse"}
    result = run_study(training, test, learners=[RandomIntercept()], **settings)
    expected = test.site.map({"x": 220, **training.groupby("site").sbp.mean()})
    np.testing.assert_allclose(result.predictions.predicted, expected)
    assert result.failures.empty
    with pytest.raises(heldout.DataError, match="not fitted on"):
        run_study(training, test, learners=[RandomIntercept(), "linear"], **settings)
