import numpy as np
import pandas as pd
import pytest

import heldout


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 300)
    y = age / 10 + rng.normal(size=300)
    columns = {"age": age, "sex": rng.choice(["F", "M"], 300), "y": y, "case": 1 * (y > 5)}
    return pd.DataFrame(columns).assign(
        person=[f"p{index}" for index in range(300)],
        stage=np.digitize(y, [4, 6]),
        days=rng.exponential(500 / age),
    )


@pytest.fixture(scope="module")
def fit(data):
    return heldout.fit("gaussian", data, outcome="y", predictors=["age", "sex"], id="person")


def test_columns_agree_with_predict(fit, data):
    table, expected = fit.predict_table(data, quantiles=[0.03, 0.97]), fit.predict(data)
    assert " ".join(table) == "row person outcome predicted support note mean q0.03 q0.97 z centile"
    assert table["person"].tolist() == data["person"].tolist()
    np.testing.assert_allclose(table["predicted"], expected.point)
    np.testing.assert_allclose(table["q0.97"], expected.quantile(0.97))
    np.testing.assert_allclose(table["centile"], expected.cdf(data["y"].to_numpy()))
    assert "z" not in fit.predict_table(data[["age", "sex"]])


@pytest.mark.parametrize("is_file", [False, True])
def test_invalid_rows_get_nan_and_a_note(fit, data, tmp_path, is_file):
    new = data[:10].astype(object)
    cells = [("age", "4o"), ("sex", "X"), ("age", None), ("age", "inf"), ("age", "1,2")]
    for row, (name, cell) in enumerate([*cells, ("y", "n.d."), ("age", 200)]):
        new.loc[row, name] = cell
    new.to_csv(tmp_path / "new.csv", index=False)
    table = fit.predict_table(tmp_path / "new.csv" if is_file else new)
    assert table["predicted"].isna().tolist() == [True] * 5 + [False] * 5
    assert table["note"][:3].tolist() == [
        "age is '4o', which is not a finite number",
        "sex is 'X', which is not a level of the fit",
        "age is missing",
    ]
    assert np.isnan(table["z"][5])
    assert "'n.d.'" in table["note"][5]
    assert table["support"][4:8].tolist() == ["unknown", "inside", "outside", "inside"]
    np.testing.assert_allclose(table["predicted"][7:], fit.predict(data[7:10]).point)


def test_miscoded_column_and_invalid_quantiles_raise(fit, data):
    with pytest.raises(heldout.DataError, match="'sex' has a level"):
        fit.predict_table(data.assign(sex=1))
    with pytest.raises(heldout.SettingsError, match="97th"):
        fit.predict_table(data, quantiles=[97])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_model_failure_is_confined_to_its_row(data):
    learner = {"name": "logistic", "formula": "log(age)"}
    fit = heldout.fit(learner, data, outcome="case", predictors="age")
    table = fit.predict_table(pd.DataFrame({"age": [30, -1, 50]}))
    assert table["predicted"].isna().tolist() == (table["note"] != "").tolist() == [0, 1, 0]


def test_imputed_row_is_predicted_with_a_note(data):
    fit = heldout.fit("logistic", data, outcome="case", predictors=["age", "sex"], imputer="median")
    table = fit.predict_table(pd.DataFrame({"age": [None, 40, 50], "sex": ["F", "X", "M"]}))
    assert table["predicted"].isna().tolist() == [False, True, False]
    assert table["note"][0] == "age is missing"


@pytest.mark.parametrize(
    ("learner", "roles", "column", "get_expected"),
    [
        ("logistic", {"outcome": "case"}, "predicted", lambda p: p.mean),
        ("shash", {"outcome": "y"}, "predicted", lambda p: p.point),
        (
            "logistic",
            {"outcome": "stage", "outcome_kind": "multiclass"},
            "p_2",
            lambda p: p.p[:, 2],
        ),
        (
            "cox",
            {"outcome": "case", "time": "days", "horizon": [3, 8]},
            "risk_8",
            lambda p: p.cdf(8),
        ),
    ],
)
def test_each_outcome_kind(data, learner, roles, column, get_expected):
    fit = heldout.fit(learner, data, predictors="age", **roles)
    new = data[:3].assign(age=[30, None, 60])
    np.testing.assert_allclose(fit.predict_table(new)[column], get_expected(fit.predict(new)))
    assert fit.predict_table(new[1:2])["predicted"].isna().all()


def test_scores_carry_the_id_column(data, tmp_path):
    fit = heldout.fit("linear", data[:200], outcome="y", predictors="age", id="person")
    report = heldout.assess(fit, data[200:].assign(y=data.y.mask(data.index == 200)))
    assert report.scores["person"].tolist() == data["person"][201:].tolist()
    report.save(tmp_path / "report")
    pd.testing.assert_frame_equal(heldout.load(tmp_path / "report").scores, report.scores)
