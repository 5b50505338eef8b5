"""Plugin packages installed by pip, outside the tree."""

import os
import runpy
import shutil
import subprocess
import sys

import pytest

import heldout
import heldout.testing
from heldout.cli.new_plugin import new_plugin
from heldout.registry.hooks import KINDS
from tests.support import ROOT, run_command


def install_packages(directory, *packages):
    """Install `packages` under `directory`, and return the environment that imports them."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run(
        [*pip, "--no-build-isolation", "--target", directory / "site", *packages], check=True
    )
    return os.environ | {"PYTHONPATH": str(directory / "site")}


def assert_tests_pass(directory, environment, *packages):
    command = [sys.executable, "-m", "pytest", "-q", *packages]
    process = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout


def test_generated_plugins_install_pass_tests_and_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    packages = [tmp_path / f"my_{kind}" for kind in KINDS]
    for kind in KINDS:
        new_plugin(f"my_{kind}", kind)
    environment = install_packages(tmp_path, *packages)
    assert_tests_pass(tmp_path, environment, *packages)
    heldout.datasets.nhanes().to_csv("nhanes.csv")
    (tmp_path / "study.toml").write_text(
        """
        data = "nhanes.csv"
        outcome = "cvd_indicator"
        predictors = ["smoker_indicator", "age_yr"]
        exposure = "smoker_indicator"
        learners = ["my_learner"]
        metrics = ["my_metric"]
        splitter = "my_splitter"
        resampler = { name = "my_resampler", replicates = 20 }
        refit_resampler = { name = "my_resampler", replicates = 20 }
        estimands = ["my_estimand"]
        analyses = ["my_analysis"]
        """
    )
    process = run_command("run", "study.toml", "--jobs", 1, env=environment)
    assert process.returncode == 0, process.stderr
    result = heldout.load("study-results")
    assert result.metrics.lower.notna().all()
    assert result.effects.estimate.between(20, 60).all()
    assert result.my_analysis["n"].sum() == len(result.predictions)


@pytest.mark.parametrize("outcome", ["survival", "multiclass"])
@pytest.mark.parametrize("kind", KINDS)
def test_generated_plugin_serves_outcome(tmp_path, monkeypatch, kind, outcome):
    monkeypatch.chdir(tmp_path)
    if (kind, outcome) == ("estimand", "multiclass"):
        with pytest.raises(heldout.SettingsError, match="not supported"):
            new_plugin("acme", kind, outcome)
        return
    new_plugin("acme", kind, outcome)
    plugin = runpy.run_path("acme/src/heldout_acme/__init__.py")["Acme"]
    checks = [check for check in heldout.testing.checks(plugin) if outcome in check.name]
    assert checks
    for check in checks:
        check()


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("../up", "metric", "lower-case words"),
        ("forest", "learner", "already has a learner"),
        ("acme", "metrics", "Did you mean 'metric'"),
        ("existing", "metric", "Cannot create the directory"),
    ],
)
def test_new_plugin_rejects_invalid_arguments(tmp_path, monkeypatch, name, kind, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "existing").mkdir()
    with pytest.raises(heldout.HeldoutError, match=message):
        new_plugin(name, kind)


def test_example_studies_run_with_two_workers(tmp_path):
    directory = shutil.copytree(
        ROOT / "docs/examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*-results")
    )
    environment = install_packages(tmp_path, directory / "riverside")
    assert_tests_pass(tmp_path, environment, directory / "riverside")
    heldout.datasets.nhanes().to_csv(directory / "nhanes.csv", index=False)
    for name in ("nhanes", "riverside"):
        process = run_command("run", directory / f"{name}.toml", "--jobs", 2, env=environment)
        assert process.returncode == 0, process.stderr
    result = heldout.load(directory / "riverside-results")
    assert result.study["learners"][0]["distribution"] == "heldout-riverside"
    assert result.metrics.set_index(["learner", "metric"]).lower["points_score", "auc"] > 0.7
    assert result.effects.lower.notna().all()
