import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import heldout
from heldout.imputation.single import fit_imputer
from tests.support import PREDICTORS, make_bootstrap, make_sample, run_study, simulate_cohort

NUMBERS = ["age", "exposed", "sbp"]


def simulate_incomplete(seed=0, columns=("age", "sbp", "site")):
    data, rng = simulate_cohort(seed=seed), np.random.default_rng(seed + 10)
    return data.assign(**{name: data[name].mask(rng.random(400) < 0.15) for name in columns})


def make_logistic():
    return LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10)


def make_column_imputer():
    encode = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(drop="first"))
    return make_column_transformer((encode, ["site"]), (SimpleImputer(), ["age", "exposed"]))


@pytest.mark.parametrize(
    ("imputer", "transformer", "predictors"),
    [
        ("median", SimpleImputer(strategy="median", add_indicator=True), NUMBERS),
        ("iterative", make_pipeline(StandardScaler(), IterativeImputer()), NUMBERS),
        (KNNImputer(add_indicator=True), KNNImputer(add_indicator=True), NUMBERS),
        (make_column_imputer(), make_column_imputer(), PREDICTORS),
    ],
)
def test_predictions_match_a_pipeline_on_the_same_folds(imputer, transformer, predictors):
    data = simulate_incomplete()
    actual = run_study(data, predictors=predictors, imputer=imputer, splitter="kfold").predictions
    assert actual.row.tolist() == list(range(400))
    for fold, rows in actual.groupby("fold"):
        training = data[actual.fold != fold]
        pipeline = make_pipeline(transformer, make_logistic()).fit(training[predictors], training.y)
        expected = pipeline.predict_proba(data.loc[rows.row, predictors])[:, 1]
        np.testing.assert_allclose(rows.predicted, expected, atol=1e-6)


@pytest.mark.parametrize("imputer", ["median", "iterative", "native"])
def test_test_rows_and_outcomes_change_no_imputed_training_value(imputer):
    samples = []

    @attrs.frozen
    class Spy(heldout.Learner, heldout.Model):
        name, takes_missing = "spy", True

        def fit(self, sample, seed):
            samples.append(sample.x.frame())
            return self

        def predict(self, x):
            return np.full(len(x), 0.3)

    training = simulate_incomplete()
    run_study(training, simulate_incomplete(1), learners=Spy(), imputer=imputer)
    changed = simulate_incomplete(2).assign(age=lambda d: 3 * d.age)
    run_study(training.assign(y=1 - training.y), changed, learners=Spy(), imputer=imputer)
    pd.testing.assert_frame_equal(*samples)
    assert samples[0].isna().any(axis=None) == (imputer == "native")


@pytest.mark.parametrize(
    ("imputer", "learner"), [("median", "forest"), ("iterative", "rff"), ("native", "boosting")]
)
@pytest.mark.parametrize(
    "roles",
    [
        {"outcome": "y"},
        {"outcome": "sbp"},
        {"outcome": "stage", "outcome_kind": "multiclass"},
        {"outcome": "y", "time": "days", "horizon": 50},
    ],
)
def test_incomplete_rows_are_trained_on_predicted_and_checked(imputer, learner, roles):
    def prepare(seed, columns):
        data = simulate_incomplete(seed, columns).assign(
            days=np.arange(1, 401) % 97 + 1, empty=np.nan
        )
        return data.assign(stage=pd.cut(data.sbp, [0, 118, 130, 999], labels=list("abc")))

    # `age` is complete in training, and `empty` has no value there.
    training, new = prepare(0, ["site"]), prepare(1, ["age", "site"]).assign(empty=1.5)
    fit = heldout.fit(
        learner, training, predictors=[*PREDICTORS, "empty"], imputer=imputer, **roles
    )
    assert np.isfinite(fit.predict(new).mean).all()
    report = heldout.assess(fit, new)
    assert report.scores.row.tolist() == list(range(400))
    missing = report.conditional.query("level == '(missing)'").set_index("covariate").n
    assert missing.to_dict() == new[["age", "site"]].isna().sum().to_dict()


def test_lost_rows_are_a_finding_that_names_the_imputer():
    data = simulate_incomplete()
    assert "Fit with an `imputer`" in " ".join(repr(run_study(data)).split())
    report = heldout.crossfit("logistic", data, outcome="y", predictors=PREDICTORS, n_jobs=1)
    assert "imputer" in report.findings.query("kind == 'missing'").finding.item()
    assert "excluded for" not in run_study(data, imputer="median").notes.note.sum()


def test_effects_use_complete_rows_and_say_so():
    data, settings = (
        simulate_incomplete(),
        {"exposure": "exposed", "refit_resampler": make_bootstrap(5)},
    )
    result = run_study(data, imputer="median", **settings)
    pd.testing.assert_frame_equal(result.effects, run_study(data, **settings).effects)
    assert (
        f"Effects use the {len(data[PREDICTORS].dropna())} complete rows"
        in result.notes.note.str.cat()
    )


@pytest.mark.parametrize(
    ("imputer", "message"), [("mean", "`imputer` must be"), ("native", "takes_missing=False")]
)
def test_unsuitable_imputer_is_refused(imputer, message):
    with pytest.raises(heldout.SettingsError, match=message):
        run_study(imputer=imputer)


def test_iterative_imputer_stays_within_the_observed_range():
    data = simulate_cohort().assign(crp=lambda d: np.exp((d.age - 50) / 10))
    data["crp"] = data.crp.mask(data.age < 38)
    sample = make_sample(data, predictors=["age", "crp"], imputer="iterative")
    scaled = (scaler := StandardScaler()).fit_transform(sample.x.values)
    imputer = IterativeImputer(min_value=np.nanmin(scaled, axis=0))
    expected = scaler.inverse_transform(imputer.fit_transform(scaled))
    actual = fit_imputer(sample, 0).transform(sample.x).values
    np.testing.assert_allclose(actual, expected)
    assert actual[:, 1].min() == data.crp.min()


def test_iterative_imputer_predicts_a_factor_from_the_other_predictors():
    data = simulate_cohort().assign(group=lambda d: np.where(d.age > 53, "old", "young"))
    is_missing = data.index % 5 == 0
    incomplete = data.assign(group=data.group.mask(is_missing))
    sample = make_sample(incomplete, predictors=["age", "site", "group"], imputer="iterative")
    imputed = fit_imputer(sample, 0).transform(sample.x).frame().group
    assert (imputed == data.group)[is_missing].mean() > 0.9


def test_iterative_imputer_does_not_depend_on_units():
    def impute_sbp(data):
        sample = make_sample(data, predictors=NUMBERS, imputer="iterative")
        return fit_imputer(sample, 0).transform(sample.x).frame().sbp

    data = simulate_incomplete()
    np.testing.assert_allclose(impute_sbp(data.assign(age=data.age / 1000)), impute_sbp(data))
