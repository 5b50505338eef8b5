import contextlib
import pickle
import sys

import numpy as np
import pytest
import torch

import heldout
from heldout_plugins.learners import network_training
from heldout_plugins.learners.neural_net import NeuralNet
from tests.multiclass_support import ROLES, simulate_classes
from tests.plugins.learners.support import fit_predict, standardize_design
from tests.support import make_sample, run_study, simulate_cohort


@pytest.fixture
def torch_device(monkeypatch):
    """A device that trains in torch, even without a GPU."""
    if torch.cuda.is_available():
        return "cuda"
    monkeypatch.setattr(network_training, "_select_array_library", {"cpu": np, "cpu:0": torch}.get)
    return "cpu:0"


def make_outcome_sample(kind, row_count=400):
    if kind == "multiclass":
        return make_sample(simulate_classes(row_count), **ROLES)
    return make_sample(simulate_cohort(row_count), "y" if kind == "binary" else "sbp")


def fit_reference_network(sample, seed):
    torch.manual_seed(seed)
    x, y = torch.tensor(standardize_design(sample)).float(), torch.tensor(sample.y).float()[:, None]
    compute_loss, target, invert_link = {
        "binary": (torch.nn.BCEWithLogitsLoss(), y, torch.sigmoid),
        "continuous": (
            torch.nn.MSELoss(),
            (y - y.mean()) / y.std(),
            lambda z: z * y.std() + y.mean(),
        ),
        "multiclass": (torch.nn.CrossEntropyLoss(), y[:, 0].long(), torch.nn.Softmax(1)),
    }[sample.kind]
    linear, relu, width = torch.nn.Linear, torch.nn.ReLU, 3 if sample.kind == "multiclass" else 1
    net = torch.nn.Sequential(
        linear(x.shape[1], 32), relu(), linear(32, 16), relu(), linear(16, width)
    )
    adam, losses = torch.optim.Adam(net.parameters(), lr=0.01, weight_decay=1e-4), []
    for _ in range(140):
        adam.zero_grad()
        loss = compute_loss(net(x), target)
        loss.backward()
        adam.step()
        losses.append(loss.item())
    return invert_link(net(x)).squeeze(1).detach().numpy(), losses


@pytest.mark.parametrize(
    ("kind", "row_count"),
    [("binary", 400), ("binary", 3101), ("continuous", 400), ("multiclass", 400)],
)
def test_neural_net_matches_torch_reference(kind, row_count):
    sample = make_outcome_sample(kind, row_count)
    expected, losses = fit_reference_network(sample, 3)
    model = heldout.train(NeuralNet(epochs=140), sample, 3)
    np.testing.assert_allclose(model.history()[:30], losses[:30], atol=1e-5)
    # Rounding can later flip a ReLU activation in one network only, so the tolerance is wider.
    np.testing.assert_allclose(model.history(), losses, atol=1e-3)
    unit = sample.y.std() if kind == "continuous" else 1
    assert np.abs(model.predict(sample.x).mean - expected).mean() < 5e-3 * unit


@pytest.mark.parametrize("hidden", [(), (1,), (32, 16)])
@pytest.mark.parametrize("kind", ["binary", "continuous", "multiclass"])
def test_torch_device_matches_numpy(kind, hidden, torch_device):
    sample = make_outcome_sample(kind)
    actual, expected = (
        fit_predict(NeuralNet(hidden=hidden, epochs=10, device=device), sample)
        for device in (torch_device, "cpu")
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@contextlib.contextmanager
def use_float64_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, use_float64_default])
@pytest.mark.parametrize("kind", ["binary", "continuous", "multiclass"])
def test_global_torch_state_does_not_change_predictions(context, kind, torch_device):
    sample, learner = make_outcome_sample(kind), NeuralNet(epochs=5, device=torch_device)
    with context():
        actual = fit_predict(learner, sample)
    np.testing.assert_array_equal(actual, fit_predict(learner, sample))


def test_fitted_model_holds_no_torch_object(torch_device):
    model = NeuralNet(epochs=1, device=torch_device).fit(make_outcome_sample("binary"), 3)
    assert b"torch" not in pickle.dumps(model)


def test_non_finite_loss_raises_plugin_error():
    with pytest.raises(heldout.PluginError, match="not finite at epoch"):
        run_study(outcome="sbp", learners=[{"name": "neural_net", "rate": 1e30}])


def test_only_another_device_needs_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    sample = make_outcome_sample("binary")
    assert len(NeuralNet(epochs=2).fit(sample, 1).history()) == 2
    with pytest.raises(heldout.SettingsError, match="device='cuda' needs torch"):
        NeuralNet(epochs=2, device="cuda").fit(sample, 1)
