"""Single records as new rows, and what a fit or a study shows of them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import heldout
from heldout.registry.descriptions import describe_plugin
from heldout.registry.resolution import resolve

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"age": RNG.normal(60, 9, 90), "sex": RNG.choice(["F", "M"], 90), "y": RNG.integers(2, size=90)}
)


def test_one_record():
    fit = heldout.fit("logistic", DATA, outcome="y", imputer="median")
    assert fit.predict(DATA.iloc[3]).mean == pytest.approx(fit.predict(DATA).mean[3:4])
    with pytest.raises(heldout.DataError, match="pass 'age' with the value None"):
        fit.predict_table({"sex": "F"})
    assert fit.predict_table({"sex": "F", "age": None})["predicted"].notna().all()
    with pytest.raises(heldout.DataError, match=r"^[^{]*json.loads\(text\)\.$"):
        fit.predict_table(DATA.to_json(orient="records"))


def test_notebook_view_gives_a_repeated_note_once():
    fit = heldout.fit("logistic", DATA.assign(y=DATA["age"] > 60), outcome="y")
    table, footnotes = fit._repr_html_().split("</table>")
    assert table.count("<td>Note 1</td>") == 3
    assert footnotes.count("Note 1: ") == 1
    assert "Note 1" not in heldout.fit("logistic", DATA, outcome="y")._repr_html_()


def test_title_of_an_estimator_names_its_origin():
    specs = LogisticRegression(), make_pipeline(StandardScaler(), LogisticRegression())
    titles = [describe_plugin(resolve("learner", spec, "binary"))["title"] for spec in specs]
    assert titles == ["scikit-learn LogisticRegression", "Pipeline with LogisticRegression"]


def test_classes_share_one_finding_on_imprecision():
    data = DATA.assign(y=np.repeat([*"abc"], [40, 20, 30]), a=0.4, b=0.3, c=0.3)
    predictions = {"p": {label: label for label in "abc"}}
    result = heldout.evaluate(
        data, outcome="y", outcome_kind="multiclass", predictions=predictions, resampler=None
    )
    (text,) = result.reports["p"].findings.query("kind == 'imprecision'")["finding"]
    assert text.startswith("For class b, with only 20 events")
    assert text.endswith("imprecise too: c, a.")
