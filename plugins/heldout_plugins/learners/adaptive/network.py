"""ReLU networks, one for each inner fold, trained together by AdamW with early stopping.

A layer has shape (fits, units, inputs + 1), and its last column is the bias. The inputs are the
terms of a `SmoothBasis`. Each term's weights are drawn and updated on the scale of its contribution
to an additive regression, so that a network attends first to the predictors that matter.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

import heldout
from heldout import Array, Features
from heldout_plugins.learners.adaptive.basis import SmoothBasis
from heldout_plugins.learners.adaptive.models import Scorer
from heldout_plugins.learners.adaptive.smooth import SmoothDesign, estimate_coefficients
from heldout_plugins.learners.adaptive.validation import Candidate, EarlyStopping, InnerValidation

_HIDDEN = 48, 24
_RATE, _DECAY = 0.004, 0.1
_INITIAL_GAIN = 2.0
_CURVE_GAIN = 2.0  # the cosines' amplitudes are those of a prior, and small for a network's inputs
_MIN_RELEVANCE = 0.1  # as a share of the mean
_BATCH_COUNT, _MIN_BATCH_ROWS, _MAX_BATCH_ROWS = 8, 32, 512
_MAX_EPOCHS, _MAX_STALLED_STEPS, _MIN_STALLED_EPOCHS = 300, 80, 4
_AVERAGED_EPOCHS = 4  # the time constant of the moving average of the weights
_BLOCK_ROWS = 2**11  # for cache locality


@heldout.savable("network_scorer")
@attrs.frozen(eq=False)
class _NetworkScorer(Scorer):
    basis: SmoothBasis
    means: Array
    layers: Sequence[Array]

    def compute_scores(self, x: Features) -> Array:
        inputs = (self.basis.expand(x)[0] - self.means).T
        return np.asarray(_compute_outputs(self.layers, inputs).mean(axis=0).T)


def fit_network(validation: InnerValidation, seed: int) -> tuple[Candidate, list[float]]:
    """Return the networks at their best epoch, and their mean training loss up to it."""
    rng, design = np.random.default_rng(seed), validation.build_once(SmoothDesign.build)
    null, likelihood = validation.null.scores, validation.likelihood
    inputs: NDArray[Any] = np.ascontiguousarray(design.columns.T, np.float32)
    network = _Trainer(_compute_input_scales(validation, design), null.shape[1], rng)
    row_count = inputs.shape[1]
    count = max(min(_BATCH_COUNT, row_count // _MIN_BATCH_ROWS), row_count // _MAX_BATCH_ROWS, 1)
    weights = validation.training_weights / validation.training_weights.sum(axis=2, keepdims=True)
    batches = [
        (inputs.take(rows, 1), likelihood.take(rows), count * weights.take(rows, 2))
        for rows in np.array_split(rng.permutation(row_count), count)
    ]
    stopping = EarlyStopping(max(_MAX_STALLED_STEPS // count, _MIN_STALLED_EPOCHS))
    losses: list[float] = []
    while len(losses) < _MAX_EPOCHS and not stopping.is_stalled:
        for index in rng.permutation(count):
            batch, batch_likelihood, batch_weights = batches[index]
            activations = _propagate(network.layers, batch)
            scores = activations.pop() + likelihood.null_scores
            gradient = batch_likelihood.differentiate(scores, batch_weights)[0]
            network.update(activations, gradient.astype(np.float32), _AVERAGED_EPOCHS * count)
        scores = null + _compute_outputs(network.averages, inputs)
        losses.append(float(likelihood.compute_loss(scores, weights).mean()))
        if stopping.update(validation.compute_loss(scores)):
            layers = [layer.astype(np.float64) for layer in network.averages]
            best = Candidate([_NetworkScorer(design.basis, design.means, layers)], scores)
    return best, losses[: stopping.best_count]


def _compute_input_scales(validation: InnerValidation, design: SmoothDesign) -> Array:
    """Return shape (fits, terms): the sd of each block's contribution, normalized."""
    slopes = estimate_coefficients(validation, design, iteration_count=4)[1]
    rows = slice(None, None, len(design.columns) // _BLOCK_ROWS + 1)
    sds = np.zeros((len(slopes), len(design.blocks)))
    for block in np.unique(design.blocks):
        terms = design.blocks == block
        contributions = slopes[..., terms] @ design.columns[rows, terms].T
        sds[:, terms] = np.sqrt(contributions.var(axis=2).sum(axis=1, keepdims=True))
    term_count = max(len(design.blocks), 1)
    sds += _MIN_RELEVANCE * sds.sum(axis=1, keepdims=True) / term_count + 1e-9
    sds /= np.sqrt((sds**2).sum(axis=1, keepdims=True) / term_count)
    return sds * np.where(design.blocks % 2, _CURVE_GAIN, 1)


def _propagate(layers: Sequence[Array], inputs: Array) -> list[Array]:
    """Return the input of each layer, and then the outputs."""
    activations = [inputs]
    for layer in layers:
        values = layer[..., :-1] @ activations[-1]
        values += layer[..., -1:]
        activations.append(values if layer is layers[-1] else np.maximum(values, 0, out=values))
    return activations


def _compute_outputs(layers: Sequence[Array], inputs: Array) -> Array:
    blocks = np.array_split(inputs, inputs.shape[1] // _BLOCK_ROWS + 1, axis=1)
    return np.concatenate([_propagate(layers, block)[-1] for block in blocks], axis=2)


class _Trainer:
    """The layers are views of one float32 vector, so that a step is a few array operations.

    Attributes:
        layers: The current weights.
        averages: Their moving average, which is what predicts.
    """

    def __init__(self, input_scales: Array, output_count: int, rng: np.random.Generator) -> None:
        widths = itertools.pairwise([input_scales.shape[1], *_HIDDEN, output_count])
        shapes = [(len(input_scales), units, inputs + 1) for inputs, units in widths]
        ends = np.cumsum([math.prod(shape) for shape in shapes])

        def allocate() -> tuple[Array, list[Array]]:
            flat: Array = np.zeros(ends[-1], np.float32)
            return flat, list(map(np.reshape, np.split(flat, ends[:-1]), shapes, strict=True))

        self._parameters, self.layers = allocate()
        self._average, self.averages = allocate()
        self._gradient, self._layer_gradients = allocate()
        self._scales, layer_scales = allocate()
        self._momentum, self._squares = allocate()[0], allocate()[0]
        self._scales += 1
        layer_scales[0][..., :-1] = input_scales[:, None]
        for layer in self.layers:
            layer += rng.uniform(-1, 1, layer.shape) * _INITIAL_GAIN / layer.shape[2] ** 0.5
        self._parameters *= self._scales
        self._step_count = 0

    def update(self, activations: Sequence[Array], deltas: Array, averaged_steps: int) -> None:
        """Take one step, given the derivatives of the loss with respect to the outputs."""
        for index in reversed(range(len(self.layers))):
            self._layer_gradients[index][..., :-1] = deltas @ activations[index].mT
            self._layer_gradients[index][..., -1] = deltas.sum(axis=2)
            if index:
                deltas = self.layers[index][..., :-1].mT @ deltas
                deltas *= activations[index] > 0
        self._step_count = step = self._step_count + 1
        # The constants keep an inactive unit's moments from becoming subnormal, which is slow.
        self._momentum += 0.1 * (self._gradient + 1e-15 - self._momentum)
        self._squares += 0.01 * (self._gradient**2 + 1e-16 - self._squares)
        rate = _RATE * math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        self._parameters *= 1 - _RATE * _DECAY
        self._parameters -= rate * self._scales * self._momentum / np.sqrt(self._squares)
        self._average += max(4 / (step + 3), 1 / averaged_steps) * (
            self._parameters - self._average
        )
