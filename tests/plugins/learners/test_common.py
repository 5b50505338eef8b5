import numpy as np
import pytest
import torch

import heldout
from heldout.registry.resolution import resolve
from tests.plugins.learners.support import fit_predict
from tests.support import get_estimates, make_sample, run_study, simulate_cohort


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_unavailable_device_is_reported():
    with pytest.warns(heldout.PluginWarning, match="neural_net"):
        result = run_study(
            learners=[{"name": n, "device": "cuda"} for n in ("boosting", "neural_net")]
        )
    assert "GPU" in " ".join(result.notes.query("learner == 'boosting'").note)


@pytest.mark.parametrize("outcome", ["y", "sbp"])
@pytest.mark.parametrize(
    "spec",
    [
        "regression",
        {"name": "regression", "formula": "bs(age, df=5, extrapolation='clip') + site"},
        "rff",
        {"name": "tree", "prune": True},
        {"name": "forest", "trees": 20, "node_size": 40},
        {"name": "boosting", "subsample": 1.0, "rounds": 20},
        {"name": "neural_net", "epochs": 20},
    ],
)
def test_counts_are_equivalent_to_repeated_rows(spec, outcome):
    sample = make_sample(simulate_cohort().round(), outcome)
    spec = {"name": spec} if isinstance(spec, str) else dict(spec)
    if spec["name"] == "regression":
        spec["name"] = "logistic" if outcome == "y" else "linear"
    learner = resolve("learner", spec, sample.kind).plugin
    resampled = sample.resample(np.random.default_rng(0).poisson(1, len(sample)) * 1.0)
    counted, repeated = (
        fit_predict(learner, resampled),
        fit_predict(learner, resampled.repeated(), resampled.x),
    )
    np.testing.assert_allclose(counted, repeated, atol=2e-3 * sample.y.std())


def test_default_learners_are_invariant_to_outcome_units():
    data = simulate_cohort(1200)
    original, rescaled = (
        get_estimates(run_study(frame, outcome="sbp", learners=None, metrics="r2").metrics)
        for frame in (data, data.assign(sbp=data.sbp * 1e-6 + 5))
    )
    assert len(original) == 6
    assert (original > 0.62).all()
    np.testing.assert_allclose(original, rescaled, atol=0.01)
