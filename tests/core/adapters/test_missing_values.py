"""imputer="native" with estimators that handle missing values themselves."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import heldout

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "age": np.where(np.arange(100) % 10, RNG.normal(size=100), np.nan),
        "site": RNG.choice(["a", "b"], 100),
        "died": RNG.integers(2, size=100),
    }
)


def build_pipeline(numeric_step, final_step):
    columns = make_column_transformer((numeric_step, ["age"]), (OneHotEncoder(), ["site"]))
    return make_pipeline(columns, final_step)


IMPUTING = build_pipeline(make_pipeline(SimpleImputer(), StandardScaler()), LogisticRegression())


@pytest.mark.parametrize(
    "estimator",
    [
        IMPUTING,
        GridSearchCV(IMPUTING, {"logisticregression__max_iter": [200]}, cv=2),
        build_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=2, random_state=0)),
    ],
)
def test_column_transformer_receives_missing_values(estimator):
    fit = heldout.fit(estimator, DATA, outcome="died", imputer="native", n_jobs=1)
    x = DATA[["age", "site"]]
    expected = clone(estimator).fit(x, DATA["died"]).predict_proba(x)[:, 1]
    np.testing.assert_allclose(fit.predict(x).mean, expected, atol=1e-6)


def test_column_transformer_without_imputer_is_rejected():
    estimator = build_pipeline(StandardScaler(), LogisticRegression())
    with pytest.raises(heldout.SettingsError, match="takes_missing=False"):
        heldout.fit(estimator, DATA, outcome="died", imputer="native", n_jobs=1)
