import pytest

import heldout.testing
from heldout.registry import registry
from heldout_plugins.learners import Boosting, NeuralNet

OPTIONS = {
    "forest": {"trees": 30},
    "boosting": {"rounds": 30},
    "neural_net": {"epochs": 20},
    "best_of": {"learners": ["tree", {"name": "rff", "features": 16}], "folds": 3},
    "stack": {"learners": ["tree", {"name": "rff", "features": 16}], "folds": 3},
    "published": {
        "coefficients": {"Intercept": -4, "log(age)": 1, "site[b]": 0.5},
        "levels": {"site": ["a", "b", "c"]},
    },
    "mixed": {"group": "site"},
    "leave_group_out": {"column": "hospital"},
    "temporal": {"column": "year"},
    "rolling_origin": {"column": "year", "windows": 2},
    "learning_curve": {"sizes": 2, "repeats": 2},
}
BUILT_IN = [
    entry.plugin(**OPTIONS.get(entry.plugin.name, {}))
    for entry in registry.get_registry().entries
    if entry.distribution == "heldout"
]
BUILT_IN += [Boosting(), NeuralNet()]  # without options they fit by another method


@heldout.testing.conformance(*BUILT_IN)
@pytest.mark.usefixtures("stub_html")
def test_built_in_plugin_passes_conformance_check(check):
    check()
