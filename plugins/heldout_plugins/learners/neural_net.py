"""A small neural network."""

from collections.abc import Sequence

import attrs
import numpy as np
from attrs.validators import deep_iterable, ge, gt

import heldout
from heldout import Array, Categorical, Features, Sample, Scaling
from heldout_plugins.learners.output_link import OutputLink
lazy from heldout_plugins.learners.network_training import NetworkTrainer


@heldout.savable("network")
@attrs.frozen(eq=False)
class _Network(heldout.Model):
    """It predicts with numpy alone. The last column of each layer is its bias."""

    layers: list[Array]
    scaling: Scaling
    link: OutputLink
    losses: list[float]

    def predict(self, x: Features) -> Categorical | Array:
        values = self.scaling.apply(x.design()).T
        for index, layer in enumerate(self.layers):
            values = layer[:, :-1] @ (np.maximum(values, 0, out=values) if index else values)
            values += layer[:, -1:]
        return self.link.apply(values.T)

    def history(self) -> Sequence[float]:
        return self.losses


@attrs.frozen
class NeuralNet(heldout.Learner):
    """ReLU layers on the scaled design, trained by full-batch Adam in torch.

    The initial weights are those of `torch.nn.Linear` layers made after `torch.manual_seed(seed)`.

    Attributes:
        hidden: The number of units in each hidden layer.
        epochs: The number of full-batch gradient steps.
        rate: Adam's learning rate.
        weight_decay: Adam's weight decay.
        device: The torch device for training: "cpu", "cuda", "mps".
    """

    name = "neural_net"
    title = "Neural network"
    outcomes = ("binary", "continuous", "multiclass")
    requires = ("torch",)
    takes_counts = takes_weights = default = True

    hidden: Sequence[int] = attrs.field(default=(32, 16), validator=deep_iterable(ge(1)))
    epochs: int = attrs.field(default=140, validator=ge(1))
    rate: float = attrs.field(default=0.01, validator=gt(0))
    weight_decay: float = attrs.field(default=1e-4, validator=ge(0))
    device: str = "cpu"

    def fit(self, sample: Sample, seed: int) -> heldout.Model:
        design, weights = sample.x.design(), sample.case_weights
        scaling = Scaling.learn(design, weights)
        link, y = OutputLink.learn(sample)
        widths = [design.shape[1], *self.hidden, len(link.labels) or 1]
        layers, losses = NetworkTrainer(widths, link, self.device, seed).train(
            scaling.apply(design), y, weights, self.epochs, self.rate, self.weight_decay
        )
        if not np.isfinite(losses).all():
            raise heldout.PluginError(
                "The training loss of learner 'neural_net' is not finite at epoch "
                f"{np.isfinite(losses).argmin() + 1} with rate={self.rate}. Lower `rate`."
            )
        return _Network(layers, scaling, link, losses)
