"""A small neural network."""

from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from attrs.validators import deep_iterable, ge, gt, optional

import heldout
from heldout import Array, Categorical, Features, Sample, Scaling
from heldout_plugins.learners.adaptive.network import fit_network
from heldout_plugins.learners.adaptive.validation import InnerValidation
from heldout_plugins.learners.level_encoding import FlexibleLearner
from heldout_plugins.learners.network_training import NetworkTrainer
from heldout_plugins.learners.output_link import OutputLink

_MAX_FITTED_ROWS = 100_000
_are_widths: Any = deep_iterable(ge(1))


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
class NeuralNet(FlexibleLearner):
    """A network of ReLU layers.

    Without options, one network is trained in each of five inner folds, on smooth terms of the
    predictors, until the held-out loss stops falling. They are averaged.

    With any option, one network is trained on the scaled design by full-batch Adam. Its
    initial weights are those of `torch.nn.Linear` layers made after `torch.manual_seed(seed)`.

    Attributes:
        hidden: The number of units in each hidden layer; (32, 16) if another option is given.
        epochs: The number of full-batch gradient steps; likewise 140.
        rate: Adam's learning rate; likewise 0.01.
        weight_decay: Adam's weight decay; likewise 0.0001.
        device: A torch device for training, such as "cuda" or "mps"; likewise "cpu", which uses
            numpy. Any other needs heldout's `gpu` extra.
    """

    name = "neural_net"
    title = "Neural network"
    outcomes = ("binary", "continuous", "multiclass")
    takes_counts = takes_weights = default = True

    hidden: Sequence[int] | None = attrs.field(default=None, validator=optional(_are_widths))
    epochs: int | None = attrs.field(default=None, validator=optional(ge(1)))
    rate: float | None = attrs.field(default=None, validator=optional(gt(0)))
    weight_decay: float | None = attrs.field(default=None, validator=optional(ge(0)))
    device: str | None = None

    def fit_encoded(self, sample: Sample, seed: int) -> heldout.Model:
        if options := attrs.asdict(self, filter=lambda _, value: value is not None):
            return _FixedNetwork(**options).fit(sample, seed)
        validation = InnerValidation(sample, seed, _MAX_FITTED_ROWS)
        networks, losses = fit_network(validation, seed)
        return attrs.evolve(validation.blend([networks]), losses=losses)


@attrs.frozen
class _FixedNetwork:
    hidden: Sequence[int] = (32, 16)
    epochs: int = 140
    rate: float = 0.01
    weight_decay: float = 1e-4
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
