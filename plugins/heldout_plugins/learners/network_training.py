"""Full-batch Adam for a ReLU network, in numpy on the CPU and in torch on any other device.

A layer is a matrix of shape (units, inputs + 1), whose last column is the bias. Activations are
(inputs + 1, rows), with a last row of ones: the fastest layout for narrow layers. Every array has
an explicit dtype and device, so that torch's global defaults and grad mode have no effect.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
lazy import torch

from heldout import Array, SettingsError
from heldout_plugins.learners.output_link import OutputLink

type _Tensor = Any  # a float32 array of numpy or of torch

# The gradient is accumulated over blocks of at most this many rows. They stay in the CPU's cache,
# and OpenBLAS multiplies matrices of their size without copying them.
_BLOCK_ROWS = 1536
_LINE_FLOATS = 16  # in a cache line
_MOMENTUM_DECAY, _SQUARES_DECAY, _EPSILON = 0.9, 0.999, 1e-8


class _Buffers(NamedTuple):
    """Working memory, which all the blocks share."""

    padded: list[_Tensor]  # the hidden activations, with their row of ones
    deltas: list[_Tensor]  # the derivatives of the loss with respect to each layer's outputs
    zeros: list[_Tensor]  # numpy vectorises the maximum of two arrays, but not that with a scalar


class NetworkTrainer:
    """A network whose layers are views of one flat vector, so that Adam updates one array."""

    def __init__(self, widths: Sequence[int], link: OutputLink, device: str, seed: int) -> None:
        self._widths, self._link, self._device = widths, link, device
        self._xp = _select_array_library(device)
        self._parameters = self._copy_to_device(_draw_parameters(widths, seed))
        self._gradient = self._xp.zeros_like(self._parameters)
        self._layers = self._split_layers(self._parameters)
        self._layer_gradients = self._split_layers(self._gradient)

    def train(
        self, design: Array, y: Array, weights: Array, epochs: int, rate: float, weight_decay: float
    ) -> tuple[list[Array], list[float]]:
        """Return the trained layers, and the weighted mean loss before each step."""
        xp, parameters, gradient = self._xp, self._parameters, self._gradient
        blocks = list(self._build_blocks(design, y, weights / weights.sum()))
        buffers = self._allocate_buffers(blocks[0][0].shape[1])
        momentum, squares, losses = xp.zeros_like(parameters), xp.zeros_like(parameters), []
        with np.errstate(all="ignore"):  # the caller reports a loss that is not finite
            for step in range(1, epochs + 1):
                xp.multiply(parameters, weight_decay, out=gradient)
                losses.append(sum(self._accumulate_gradient(block, buffers) for block in blocks))
                momentum += (1 - _MOMENTUM_DECAY) * (gradient - momentum)
                squares += (1 - _SQUARES_DECAY) * (gradient * gradient - squares)
                scales = xp.sqrt(squares / (1 - _SQUARES_DECAY**step)) + _EPSILON
                parameters -= rate / (1 - _MOMENTUM_DECAY**step) * momentum / scales
        layers = self._split_layers(np.array(parameters.tolist()))
        return [layer.copy() for layer in layers], xp.stack(losses).tolist()

    def _copy_to_device(self, array: Array) -> _Tensor:
        """Copy to the start of a cache line, so that no vector load spans two lines."""
        memory = np.empty(array.size + _LINE_FLOATS, np.float32)
        start = -memory.ctypes.data // memory.itemsize % _LINE_FLOATS
        aligned = memory[start : start + array.size].reshape(array.shape)
        aligned[...] = array
        return self._xp.asarray(aligned, device=self._device)

    def _split_layers(self, flat: _Tensor) -> list[_Tensor]:
        """View column-major layers, whose gradients BLAS computes faster."""
        layers, start = [], 0
        for inputs, units in itertools.pairwise(self._widths):
            layers.append(
                flat[start : (start := start + (inputs + 1) * units)].reshape(-1, units).T
            )
        return layers

    def _build_blocks(self, design: Array, y: Array, weights: Array) -> Iterator[list[_Tensor]]:
        """Yield each block's inputs, targets and weights. Rows of weight 0 equalise the sizes."""
        block_count = math.ceil(len(y) / _BLOCK_ROWS) if self._xp is np else 1
        line_count = math.ceil(len(y) / (block_count * _LINE_FLOATS))
        indices = np.arange(block_count * line_count * _LINE_FLOATS)
        for padded_rows in indices.reshape(block_count, -1):
            rows = padded_rows % len(y)
            inputs, targets = np.vstack([design[rows].T, np.ones(len(rows))]), y[None, rows]
            if self._link.labels:
                targets = 1.0 * (targets == np.arange(self._widths[-1])[:, None])
            arrays = inputs, targets, weights[rows] * (padded_rows == rows)
            yield [self._copy_to_device(array) for array in arrays]

    def _allocate_buffers(self, row_count: int) -> _Buffers:
        def allocate(height: int, value: float) -> _Tensor:
            return self._copy_to_device(np.full((height, row_count), value))

        hidden_widths = self._widths[1:-1]
        zeros = allocate(max(hidden_widths, default=0), 0)
        return _Buffers(
            [allocate(units + 1, 1) for units in hidden_widths],
            [allocate(units, 0) for units in self._widths[1:]],
            [zeros[:units] for units in hidden_widths],
        )

    def _accumulate_gradient(self, block: list[_Tensor], buffers: _Buffers) -> _Tensor:
        """Add one block's gradient, and return its loss."""
        inputs, targets, weights = block
        xp, layers, deltas = self._xp, self._layers, buffers.deltas
        activations = [inputs, *buffers.padded]
        for index, zeros in enumerate(buffers.zeros):
            hidden = xp.matmul(layers[index], activations[index], out=activations[index + 1][:-1])
            xp.maximum(hidden, zeros, out=hidden)
        loss, derivatives = self._differentiate_loss(layers[-1] @ activations[-1], targets)
        xp.multiply(derivatives, weights, out=deltas[-1])
        for index in reversed(range(len(layers))):
            self._layer_gradients[index] += (activations[index] @ deltas[index].T).T
            if index:
                # numpy's matmul does not use BLAS for an outer product.
                multiply = xp.multiply if len(deltas[index]) == 1 else xp.matmul
                multiply(layers[index][:, :-1].T, deltas[index], out=deltas[index - 1])
                deltas[index - 1] *= activations[index][:-1] > 0
        return loss @ weights

    def _differentiate_loss(self, scores: _Tensor, targets: _Tensor) -> tuple[_Tensor, _Tensor]:
        """Return each row's loss, and its derivatives with respect to `scores`."""
        xp = self._xp
        if self._link.scaling is not None:
            residuals = scores - targets
            return residuals[0] ** 2, 2 * residuals
        if self._link.labels:
            scores = scores - xp.amax(scores, 0)
            log_totals = xp.log(xp.exp(scores).sum(0))
        else:
            magnitudes = abs(scores[0])
            log_totals = (scores[0] + magnitudes) / 2 + xp.log1p(xp.exp(-magnitudes))
        return log_totals - (scores * targets).sum(0), xp.exp(scores - log_totals) - targets


def _select_array_library(device: str) -> Any:
    if device.partition(":")[0] == "cpu":
        return np
    if find_spec("torch") is None:
        raise SettingsError(f"{device=} needs torch: install heldout's `gpu` extra.")
    return torch


def _draw_parameters(widths: Sequence[int], seed: int) -> Array:
    """Draw each layer's weights and then its biases, as `torch.nn.Linear` does.

    torch makes a uniform float32 from the low 24 bits of a Mersenne Twister's output.
    """
    rng, layers = np.random.RandomState(seed), []
    for inputs, units in itertools.pairwise(widths):
        bits = [rng.randint(2**32, size=(units, n), dtype=np.uint32) for n in (inputs, 1)]
        uniform = np.hstack(bits) % 2**24 / 2**24
        layers.append((2 * uniform.T.ravel() - 1) / math.sqrt(max(inputs, 1)))
    return np.concatenate(layers)
