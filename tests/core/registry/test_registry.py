import importlib
import re
import subprocess
import sys

import pytest

import heldout
from heldout.cli.plugins import plugins
from heldout.registry import registry
from heldout.registry.resolution import resolve_all
from tests.support import make_bootstrap, run_study

METRIC = """
    import attrs, heldout, numpy as np

    @attrs.frozen
    class Cost(heldout.MeanLoss):
        name = "{name}"
        bounds = (0, np.inf)
        cost: float = 5.0

        def loss(self, y, prediction):
            return np.where(y == 1, self.cost, 1.0) * np.abs(y - prediction.mean)

    @heldout.hookimpl
    def {hook}():
        return [Cost]
"""


def make_metric_source(name="cost", hook="heldout_metrics"):
    return METRIC.format(name=name, hook=hook)


def test_third_party_metric_has_intervals_contrasts_and_subgroups(install):
    install("acme", make_metric_source())
    result = run_study(
        learners=["logistic", "tree"],
        metrics=[{"name": "cost", "cost": 1}, "mae"],
        by="site",
        resampler=make_bootstrap(50),
    )
    for table in (result.metrics, result.contrasts, result.subgroups):
        actual, expected = (
            table[table.metric == name][["estimate", "lower"]] for name in ("cost", "mae")
        )
        assert actual.notna().all(axis=None)
        assert actual.to_numpy().tolist() == expected.to_numpy().tolist()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "SyntaxError"),
        ("import no_such_package", "No module named 'no_such_package'"),
        ("raise SystemExit(3)", "SystemExit"),
        (make_metric_source(hook="heldout_metric"), "Did you mean 'heldout_metrics'"),
        (make_metric_source(hook="heldout_learners"), "not a subclass of heldout.Learner"),
        (make_metric_source().replace("@heldout.hookimpl", ""), "no function marked"),
        (make_metric_source().replace("def loss", "def los"), "must define: loss"),
    ],
)
def test_entry_point_failure_is_recorded_and_isolated(install, source, cause):
    install("aaa_broken", source)
    install("valid", make_metric_source("valid_cost"))
    (broken,) = registry.get_registry().broken
    assert broken.plugin == "aaa_broken"
    assert cause in broken.cause
    assert {"auc", "valid_cost"} <= set(run_study().metrics.metric)
    with pytest.raises(heldout.SettingsError, match=r"aaa_broken.*failed to load"):
        run_study(metrics="cost")


def test_ambiguous_name_requires_distribution_prefix(install):
    install("acme", make_metric_source("mae"))
    with pytest.raises(heldout.SettingsError, match="'heldout:mae', 'acme:mae'"):
        run_study(metrics="mae")
    built_in, third_party = run_study(metrics=["heldout:mae", "acme:mae"]).metrics.estimate
    defaults = run_study().metrics.set_index("metric").estimate
    assert (defaults["mae"], defaults["acme:mae"]) == (built_in, third_party)
    assert built_in < third_party


@pytest.mark.parametrize(
    ("learners", "message"),
    [
        ("forrest", "Unknown learner 'forrest'. Did you mean 'forest'"),
        ({"name": "forest", "tree": 3}, "no option 'tree'. Did you mean 'trees'"),
        ({"name": "forest", "trees": "many"}, "'trees' of the learner 'forest' must be int"),
        ({"name": "forest", "trees": 0}, "'trees' must be >= 1"),
        (
            {"name": "neural_net", "hidden": [8, 1.5]},
            r"must be Sequence\[int\] \| None; got \[8, 1.5\]",
        ),
        ({"trees": 3}, "needs a 'name'"),
        (["tree", "tree"], "distinct 'label'"),
        ([], "at least one learner"),
        (3, "must be a name"),
    ],
)
def test_invalid_specification_is_rejected(learners, message):
    with pytest.raises(heldout.SettingsError, match=message):
        run_study(learners=learners)


def test_labels_distinguish_variants():
    result = run_study(learners=["tree", {"name": "tree", "depth": 1, "label": "stump"}])
    assert result.predictions.groupby("learner").predicted.nunique()["stump"] == 2


def test_registry_loads_without_heavy_imports():
    script = (
        "import sys, heldout; from heldout.registry import descriptions, registry;"
        "list(map(descriptions.describe_entry, registry.get_registry().entries));"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "heldout_plugins" in loaded
    assert not loaded & {
        "torch",
        "xgboost",
        "sklearn",
        "numba",
        "statsmodels",
        "matplotlib",
        "pydantic",
    }


TYPE_CHECKING_ONLY = """
    {future}
    from typing import TYPE_CHECKING
    import attrs, heldout, numpy as np
    if TYPE_CHECKING:
        from absent_package import Grid, Vector

    @attrs.frozen
    class WithAttrs(heldout.Learner, heldout.Model):
        name, default = "with_attrs", True
        grid: Grid | None = None
        risk: float = 0.25
        def fit(self, sample, seed): return self
        def predict(self, x): return np.full(len(x), self.risk)

    class WithInit(WithAttrs):
        name = "with_init"
        def __init__(self, grid: Grid | None = None, risk: float = 0.25):
            super().__init__(grid, risk)

    def largest_error(y: Vector, predicted: Vector) -> float:
        return np.abs(y - predicted).max()

    @heldout.hookimpl
    def heldout_learners() -> Vector:
        return [WithAttrs, WithInit]
"""


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_annotations_imported_only_for_type_checking_are_accepted(install, future):
    install("typed", TYPE_CHECKING_ONLY.format(future=future))
    defaults = [learner.label for learner in resolve_all("learner", None, "binary")]
    assert defaults[-2:] == ["with_attrs", "with_init"]
    learners = [{"name": name, "grid": [1], "risk": 0.1} for name in defaults[-2:]]
    result = run_study(learners=learners, metrics=sys.modules["typed"].largest_error)
    assert result.metrics.estimate.tolist() == [0.9, 0.9]


@pytest.mark.parametrize("name", ["interrupted", "heldout"])
def test_empty_metadata_directory_is_ignored(install, tmp_path, name):
    expected = registry.load_entry_points()
    (tmp_path / f"site/{name}-0.1.dist-info").mkdir()
    importlib.invalidate_caches()
    registry.load_entry_points.cache_clear()
    assert registry.load_entry_points() == expected


def test_register_replaces_only_the_class_for_the_same_outcome(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED", {})
    classes = [
        type("Cost", (heldout.MeanLoss,), {"name": "cost", "outcomes": outcomes, "loss": max})
        for outcomes in (("binary", "continuous"), ("multiclass",), ("binary",))
    ]
    for plugin in classes:
        heldout.register(plugin)
    assert registry.list_registered() == classes[1:]
    assert registry.get_registry().find("metric", "cost", "multiclass").plugin is classes[1]


def test_listing_prefixes_only_names_that_distributions_share(install, capsys):
    install("acme", make_metric_source("mae"))
    plugins()
    assert re.findall(r"^  (\w+:\w+)", capsys.readouterr().out, re.MULTILINE) == [
        "heldout:mae",
        "acme:mae",
    ]
