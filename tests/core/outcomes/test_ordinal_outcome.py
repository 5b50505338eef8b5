"""Ordinal outcomes: their order, views, learners, calibrators and entry points."""

import attrs
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from heldout.data.roles import Roles
from heldout.labels import LabelledCode
from heldout.outcomes import detect_outcome
from heldout.outcomes.ordinal.outcome import OrdinalOutcome
from tests.core.fitted.test_coefficients import evaluate_rows
from tests.ordinal_support import (
    CLASSES,
    COLUMNS,
    OUTCOME,
    ROLES,
    compute_probabilities,
    evaluate_grades,
    simulate_grades,
)

DATA = simulate_grades()
CUTS = [">= mild", ">= moderate", ">= severe"]


def detect_labels(values, classes=None):
    roles = Roles(outcome="y", outcome_kind="ordinal", classes=classes)
    return list(detect_outcome(pd.DataFrame({"y": values}), roles).labels)


@pytest.mark.parametrize(
    ("values", "classes", "expected"),
    [
        (pd.Categorical(["mild", "severe", "none"], CLASSES, True), None, np.delete(CLASSES, 2)),
        (["1", "3+", "2"], [1, 2, "3+"], ["1", "2", "3+"]),
        (["10", "9", "-1"], None, [-1, 9, 10]),
        (pd.Categorical([10, 9, 0.5], [9, 10, 0.5]), None, [0.5, 9, 10]),
        (["Mild", "severe", "none"], CLASSES, ["none", "Mild", "severe"]),
        ([1, 2, 3], ["3", "2", "1"], [3, 2, 1]),
    ],
)
def test_order_is_declared_or_numeric(values, classes, expected):
    assert detect_labels(values, classes) == list(expected)


def test_value_labels_are_ordered_by_their_codes():
    labels = LabelledCode.from_value_labels({3: "high", 1: "low", 2: "mid"}).values()
    assert OrdinalOutcome("y", ())._sort_classes(labels, "") == ("low", "mid", "high")


@pytest.mark.parametrize(
    ("values", "classes", "message"),
    [
        (CLASSES, None, "order is not known. List every class in `classes`"),
        (pd.Categorical(CLASSES, CLASSES), None, "order is not known"),
        (["1", "2", "3+"], None, r"'3\+', whose order is not known"),
        (CLASSES, CLASSES[:3], "'severe', which is not in the declared order"),
        (CLASSES, [*CLASSES, "Mild"], "'mild' twice"),
        (CLASSES, set(CLASSES), "must be a list"),
        (CLASSES, "none,mild", "must be a list"),
        (CLASSES, [], "must be a list"),
        ([2, 2], None, "two classes or more"),
    ],
)
def test_unknown_order_is_refused(values, classes, message):
    with pytest.raises(heldout.HeldoutError, match=message):
        detect_labels(values, classes)


def test_classes_need_the_kind():
    with pytest.raises(heldout.SettingsError, match="needs outcome_kind='ordinal'"):
        Roles(outcome="y", classes=CLASSES)


@pytest.mark.parametrize("threshold", [None, 0.3, [0.2, 0.4]])
def test_each_cut_is_scored_as_a_binary_outcome(threshold):
    settings = {"metrics": ["auc", "brier", "calibration_slope", "net_benefit"], "n_jobs": 1}
    settings |= {"threshold": threshold, "resampler": None, "predictors": ["a", "site"]}
    result = evaluate_grades(DATA, baseline=dict.fromkeys(CLASSES, 0.25), **settings)
    data = DATA.assign(y=DATA["rank"] >= 2, p=DATA.p_moderate + DATA.p_severe)
    expected = heldout.evaluate(data, outcome="y", predictions="p", baseline=0.5, **settings)
    assert list(result.classes["class"].unique()) == CUTS
    pairs = [(result.classes, expected.metrics), (result.decision_curve, expected.decision_curve)]
    for name in ("conditional", "tail"):
        pairs.append((result.reports["model"].tables[name], expected.reports["p"].tables[name]))
    for actual, table in pairs:
        table, rows = table.select_dtypes("float"), actual[actual["class"] == CUTS[1]]
        np.testing.assert_allclose(rows[table.columns], table, rtol=1e-6, atol=1e-12)


def test_prediction_of_a_class_without_a_position_is_refused():
    frame = DATA[DATA.y != "severe"]
    with pytest.raises(heldout.DataError, match="'severe', which is not in the declared order"):
        evaluate_grades(frame, classes=CLASSES[:3])


@attrs.frozen
class Proportions(heldout.Learner, heldout.Model):
    """A plugin that knows only the multiclass kind."""

    name, outcomes = "proportions", ("multiclass",)
    counts: object = None

    def uses(self, sample):
        assert sample.kind == "multiclass"
        return ["a"]

    def fit(self, sample, seed):
        assert (sample.kind, list(sample.outcome.labels)) == ("multiclass", CLASSES)
        return Proportions(np.bincount(sample.y.astype(int)))

    def predict(self, x):
        return np.tile(self.counts / self.counts.sum(), (len(x), 1))


@pytest.mark.parametrize("learner", [Proportions(), LogisticRegression()])
def test_multiclass_learner_predicts_as_for_unordered_classes(learner):
    ordered = DATA.assign(y=pd.Categorical(DATA.y, CLASSES, True))
    unordered = ROLES | {"outcome_kind": "multiclass", "classes": None}
    expected = heldout.fit(learner, ordered, **unordered).predict(DATA).probabilities
    actual = heldout.fit(learner, DATA, **ROLES).predict(DATA).probabilities
    pd.testing.assert_frame_equal(actual, expected)


def test_classifier_serves_two_classes():
    data = DATA[DATA["rank"] < 2]
    p = heldout.fit(LogisticRegression(), data, **ROLES).predict(data).probabilities
    assert p["mild"].mean() == pytest.approx(data["rank"].mean(), abs=1e-3)


def test_selection_among_learners_keeps_the_order():
    learner = {"name": "best_of", "learners": ["logistic", Proportions()], "metric": "rps"}
    assert "none|mild" in set(heldout.fit(learner, DATA, **ROLES).coefficients.term)


def test_quantiles_are_classes():
    fit = heldout.fit("logistic", DATA, **ROLES)
    table = fit.predict_table(DATA[:20], quantiles=[0.5])
    is_reached = table[list(COLUMNS.values())].cumsum(axis=1).to_numpy() >= 0.5
    assert list(table["q0.5"]) == [CLASSES[index] for index in is_reached.argmax(axis=1)]


def fit_distorted_rule(**distortion):
    def predict(x):
        return compute_probabilities(x, **distortion)

    return heldout.fit(heldout.fixed_rule(predict), DATA, **ROLES)


@pytest.mark.parametrize(
    ("method", "scale", "tolerance"),
    [("intercept", 1, 0.01), ("logistic", 2, 0.01), ("logistic", -1, 0.01), ("isotonic", 2, 0.03)],
)
def test_calibration_recovers_the_true_probabilities(method, scale, tolerance):
    fit = fit_distorted_rule(scale=scale, shift=np.array([2.5, 2, 2.4]))
    rows = simulate_grades(8000, 1)
    p = heldout.calibrate(fit, rows, method=method).predict(rows).p
    assert np.abs(p - compute_probabilities(rows)).mean() < tolerance
    if method != "isotonic":
        np.testing.assert_allclose(p.mean(axis=0), np.bincount(rows["rank"]) / len(rows), 1e-5)


def test_calibration_refuses_an_infinite_slope():
    rows = simulate_grades(200, 1)
    separated = rows.assign(a=rows["rank"] + rows.a / 100, b=0)
    for fit in (fit_distorted_rule(), fit_distorted_rule(scale=0)):
        with pytest.raises(heldout.DataError, match="give no slope"):
            heldout.calibrate(fit, separated)


@pytest.mark.parametrize("method", [None, "logistic", "isotonic"])
def test_printed_equation_reproduces_predictions(method):
    fit = heldout.fit({"name": "logistic", "formula": "rcs(a, 3) + site * b"}, DATA, **ROLES)
    fit = heldout.calibrate(fit, simulate_grades(seed=1), method=method) if method else fit
    for label, p in fit.predict(DATA[:4], uncertainty="conditional").probabilities.items():
        np.testing.assert_allclose(evaluate_rows(repr(fit), DATA[:4], f"P({label})"), p, rtol=1e-5)


def test_assess_reports_miscalibration_at_the_cut_that_has_it():
    report = heldout.assess(
        fit_distorted_rule(shift=np.array([0, 0, -1.0])), simulate_grades(1000, 1), n_jobs=1
    )
    assert list(report.marginal["class"]) == CUTS
    assert {"rps", "ordinal_c"} <= set(report.overall)
    assert len(report.findings)
    assert report.findings.finding.str.startswith("For y >= severe, ").all()


def test_study_file_and_command_take_the_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("grades.csv", index=False)
    (tmp_path / "study.toml").write_text(
        f'data = "grades.csv"\noutcome = "y"\noutcome_kind = "ordinal"\nclasses = {CLASSES}\n'
        'predictors = ["a"]\nlearners = ["logistic"]\nresampler = "none"\nthreshold = [0.2, 0.4]\n'
    )
    commands = [
        "run study.toml",
        "evaluate grades.csv --outcome y --outcome-kind ordinal --predictions p_{class} "
        f"--classes {','.join(CLASSES)} --resampler none",
    ]
    for command in commands:
        output = CliRunner().invoke(app, [*command.split(), "--out", "out", "--jobs", "1"]).output
        assert "none < mild < moderate < severe" in " ".join(output.split())
        assert list(heldout.load("out").classes["class"].unique()) == CUTS


def test_development_analyses_follow_the_cuts():
    result = heldout.Assessment(
        **OUTCOME,
        predictors=["a", "site"],
        learners="logistic",
        metrics="rps",
        threshold=0.3,
        resampler=None,
        optimism_resampler={"name": "bootstrap", "replicates": 10},
    ).run(DATA, n_jobs=1)
    assert result.failures.empty
    fit, effects = result.fits["logistic"], result.partial_effects.query("value == 'v'")
    assert list(effects["class"]) == CUTS
    expected = fit.predict(DATA.assign(site="v")).exceedance.mean(axis=0)
    np.testing.assert_allclose(effects.estimate, expected)
    assert ((effects.lower < expected) & (expected < effects.upper)).all()
    stability = result.stability[result.stability["class"] == CUTS[1]]
    np.testing.assert_allclose(stability.predicted, fit.predict(DATA).exceedance[:, 1])
    assert set(stability.threshold) == {0.3}
    proportions = DATA.y.value_counts(normalize=True)
    assert result.model_size.events.item() == round(len(DATA) * (1 - (proportions**3).sum()))
