import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import heldout
from heldout import HeldoutClassifier, HeldoutRegressor
from tests.support import PREDICTORS, simulate_cohort

DATA = simulate_cohort()
X = DATA[PREDICTORS]
DUMMIES = pd.get_dummies(X, drop_first=True, dtype=float)


def list_expected_failures(estimator):
    reason = "`linear` refuses the check's 30 columns for 15 rows, which weights do not repeat"
    failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    return failures if isinstance(estimator, HeldoutRegressor) else {}


@parametrize_with_checks(
    [HeldoutClassifier(), HeldoutRegressor()], expected_failed_checks=list_expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_text_columns_cross_validate_as_dummies_do():
    y = DATA.y.map({0: "alive", 1: "dead"})
    reference = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)
    np.testing.assert_allclose(
        cross_val_score(HeldoutClassifier(), X, y, scoring="neg_log_loss"),
        cross_val_score(reference, DUMMIES, y, scoring="neg_log_loss"),
    )


@pytest.mark.parametrize("multiplier", [1, 0.37, 10**9])
def test_pipeline_passes_sample_weight(multiplier):
    weights = multiplier * (np.arange(400) % 4)
    pipeline = make_pipeline(StandardScaler(), HeldoutRegressor())
    pipeline.fit(DUMMIES, DATA.sbp, heldoutregressor__sample_weight=weights)
    expected = LinearRegression().fit(DUMMIES, DATA.sbp, weights).predict(DUMMIES)
    np.testing.assert_allclose(pipeline.predict(DUMMIES), expected)


@pytest.mark.parametrize("multiplier", [1, 2, 10, 11, 0.3])
def test_only_the_ratios_of_sample_weight_matter(multiplier):
    learner = {"name": "boosting", "rounds": 5}
    for weights in (np.ones(400), np.arange(400) % 2 + 1):
        estimator = HeldoutClassifier(learner).fit(X, DATA.y, multiplier * weights)
        data = DATA.assign(w=weights)
        fit = heldout.fit(learner, data, outcome="y", predictors=PREDICTORS, weights="w")
        np.testing.assert_allclose(estimator.predict_proba(X)[:, 1], fit.predict(DATA).mean)


def test_search_selects_among_learner_options():
    learners = [{"name": "linear", "formula": formula} for formula in ("site", "age + site")]
    search = GridSearchCV(HeldoutRegressor(), {"learner": learners}).fit(X, DATA.sbp)
    assert search.best_params_ == {"learner": learners[1]}


def test_predictions_match_fit_with_the_same_seed():
    learner = {"name": "boosting", "rounds": 5}
    estimator = HeldoutClassifier(learner, random_state=3).fit(X, DATA.y)
    fit = heldout.fit(learner, DATA, outcome="y", predictors=PREDICTORS, seed=3)
    np.testing.assert_array_equal(estimator.predict_proba(X)[:, 1], fit.predict(DATA).mean)


def test_missing_values_require_an_imputer():
    incomplete = X.assign(age=X.age.mask(X.index < 20))
    with pytest.raises(ValueError, match=r"NaN in \['age'\]. Set `imputer`"):
        HeldoutRegressor().fit(incomplete, DATA.sbp)
    estimator = HeldoutRegressor(imputer="median").fit(incomplete, DATA.sbp)
    assert np.isfinite(estimator.predict(incomplete)).all()


def test_predictor_may_be_named_y():
    estimator = HeldoutRegressor({"name": "linear", "formula": "y"}).fit(DATA[["y"]], DATA.sbp)
    np.testing.assert_allclose(
        estimator.predict(DATA[["y"]]), DATA.groupby("y").sbp.transform("mean")
    )
