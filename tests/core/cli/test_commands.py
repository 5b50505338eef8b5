import inspect
import json
import os

import pandas as pd
import pytest
from typer.testing import CliRunner

import heldout
from heldout.cli import app
from heldout.cli.evaluate import evaluate as cli_evaluate
from tests.support import assert_same_tables, make_bootstrap, run_command, simulate_cohort

FAILING_METRIC = """
    import heldout

    class Failing(heldout.MeanLoss):
        name = "failing"
        def loss(self, y, prediction):
            raise RuntimeError("loss failed")

    @heldout.hookimpl
    def heldout_metrics():
        return [Failing]
"""


@pytest.mark.usefixtures("two_cross_fittings")
def test_demo_runs_six_learners(tmp_path):
    result = CliRunner().invoke(app, ["demo", "--refits=2", "--jobs=1", f"--out={tmp_path}"])
    assert result.exit_code == 0, result.output
    assert "Risk difference" in result.output
    assert "These are the first" not in result.output
    assert len(result.output.splitlines()) <= 60
    effects = pd.read_csv(tmp_path / "effects.csv").set_index(["estimator", "learner", "estimand"])
    assert effects.index.levshape == (2, 6, 5)
    assert 0.02 < effects.estimate["standardization", "logistic", "risk_difference"] < 0.045


def test_plugin_failure_is_reported_with_exit_status_1(tmp_path, install):
    install("failing", FAILING_METRIC)
    simulate_cohort().to_csv(tmp_path / "in.csv")
    process = run_command(
        "evaluate", "in.csv", "--outcome", "y", "--predictions", "p", "--out", "out", cwd=tmp_path
    )
    assert process.returncode == 1
    assert "The metric 'failing' failed in scoring: RuntimeError: loss failed" in " ".join(
        process.stdout.split()
    )
    assert pd.read_csv(tmp_path / "out/metrics.csv").query("metric == 'auc'").lower.count() == 1


def test_unwritable_output_directory_prints_no_traceback(tmp_path):
    (tmp_path / "file").touch()
    process = run_command("demo", "--out", tmp_path / "file/out")
    assert process.returncode == 1
    assert process.stderr.startswith("Error: Cannot write")
    assert "Traceback" not in process.stderr


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_evaluate_command_matches_python_api(tmp_path):
    data = simulate_cohort().assign(
        y=lambda d: d.y + 1, w=lambda d: d.age, psu=lambda d: d.index % 9
    )
    data.rename(columns={"p": "p, old"}).to_csv(tmp_path / "in.csv", sep=";", decimal=",")
    flags = (
        "--outcome y --event 2 --threshold 0.2 --baseline 0.3 --by site --weights w --cluster psu"
    )
    flags += " --replicates 40 --seed 3 --predictors age,exposed --metrics auc,brier_skill,ppv"
    invoke_cli(
        "evaluate",
        tmp_path / "in.csv",
        "--predictions",
        r"p\, old",
        *flags.split(),
        "--out",
        tmp_path / "out",
    )
    expected = heldout.evaluate(
        data,
        outcome="y",
        predictions={"p, old": "p"},
        event=2,
        threshold=0.2,
        baseline=0.3,
        by="site",
        weights="w",
        cluster="psu",
        resampler=make_bootstrap(40),
        seed=3,
        predictors=["age", "exposed"],
        metrics=["auc", "brier_skill", "ppv"],
    )
    assert_same_tables(heldout.load(tmp_path / "out"), expected)


def test_every_evaluate_parameter_has_a_flag():
    flags = set(inspect.signature(cli_evaluate).parameters) | {"data", "n_jobs"}
    assert set(inspect.signature(heldout.evaluate).parameters) <= flags


def test_plugins_command_lists_options_and_failures_without_heavy_imports(install):
    install("failing", FAILING_METRIC)
    install("unimportable", "import no_such_package")
    process = run_command("plugins", "--json", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    listing = json.loads(process.stdout)
    by_name = {plugin["name"]: plugin for plugin in listing["plugins"]}
    assert by_name["forest"]["options"]["trees"] == 400
    assert (by_name["failing"]["distribution"], by_name["failing"]["version"]) == ("failing", "1.0")
    assert "no_such_package" in listing["broken"][0]["cause"]
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "xgboost", "sklearn", "numba", "matplotlib"}
    assert "unimportable (unimportable): ModuleNotFoundError" in invoke_cli("plugins").output


STUDY = """
data = "../people.csv"
outcome = "y"
predictors = ["exposed", "age", "site"]
learners = ["logistic", { name = "sklearn.tree:DecisionTreeClassifier", max_depth = 2 }]
resampler = false
"""


def run_study_file(tmp_path, text):
    simulate_cohort().to_csv(tmp_path / "people.csv")
    (tmp_path / "studies").mkdir()
    (tmp_path / "studies/study.toml").write_text(text)
    return invoke_cli("run", tmp_path / "studies/study.toml", "--jobs", 1)


def test_study_paths_are_relative_to_study_file(tmp_path):
    run_study_file(tmp_path, STUDY)
    result = heldout.load(tmp_path / "studies/study-results")
    assert list(result.reports) == ["logistic", "DecisionTreeClassifier"]
    assert result.predictions.groupby("learner").predicted.nunique().min() == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("outcome", "outcom", "unknown key 'outcom'. Did you mean 'outcome'"),
        ('"age"', '"agee"', "no column 'agee'. Did you mean 'age'"),
        ('"logistic"', '"logistc"', "Did you mean 'logistic'"),
        ('"logistic"', '"shash"', "is for a continuous outcome"),
        ("max_depth = 2", "max_dept = 2", "Did you mean 'max_depth'"),
        ("max_depth = 2", "max_depth = -2", "'max_depth' parameter"),
        ("sklearn.tree:DecisionTreeClassifier", "os.system", "not a scikit-learn estimator"),
        ("sklearn.tree:", "sklearn.tre:", "Importing .* also failed"),
        ("resampler = false", 'seed = "one"', "'seed' of the study must be int; got 'one'"),
        ("resampler = false", "threshold = 10", "between 0 and 1"),
        ("resampler = false", "resampler = 2000", "must be a name"),
        ("resampler = false", 'splitter = "temporal"', "needs the option 'column'"),
        ("people.csv", "peple.csv", "no file .* Did you mean 'people.csv'"),
        ('"../people.csv"', '{ path = "../people.csv", sep = ";" }', "no option 'sep'"),
        ('outcome = "y"', "outcome = y", "Cannot read the study file.*line 3"),
        ('outcome = "y"', "", "needs the option 'outcome'"),
    ],
)
def test_study_file_is_validated_before_fitting(tmp_path, monkeypatch, old, new, message):
    monkeypatch.delattr(heldout.api.study, "predict_held_out")
    with pytest.raises(heldout.HeldoutError, match=message):
        run_study_file(tmp_path, STUDY.replace(old, new))
