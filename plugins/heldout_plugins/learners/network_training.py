"""Full-batch Adam for a ReLU network, with a backward pass that does not use autograd.

A layer is a matrix of shape (units, inputs + 1), whose last column is the bias. Activations are
(inputs + 1, rows), with a last row of ones: the fastest layout for narrow layers. Every tensor has
an explicit dtype and device, so that torch's global defaults and grad mode have no effect.
"""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.adam import adam

from heldout import Array
from heldout_plugins.learners.output_link import OutputLink

# The full-batch gradient is accumulated over blocks of this many rows, for cache locality.
_BLOCK_ROWS = 8192
_differentiate_relu = torch.ops.aten.threshold_backward.grad_input


class NetworkTrainer:
    """A network whose layers are views of one flat vector, so that Adam updates one tensor."""

    def __init__(self, widths: Sequence[int], link: OutputLink, device: str, seed: int) -> None:
        self._widths, self._link, self._device = widths, link, device
        self._shapes = [(units, inputs + 1) for inputs, units in itertools.pairwise(widths)]
        self._parameters = self._draw_parameters(seed).to(device)
        self._gradient = torch.zeros_like(self._parameters)
        self._layers = self._split_layers(self._parameters)
        self._layer_gradients = self._split_layers(self._gradient)
        self._transposed_weights = [layer[:, :-1].T for layer in self._layers]

    def train(
        self, design: Array, y: Array, weights: Array, epochs: int, rate: float, weight_decay: float
    ) -> tuple[list[Array], list[float]]:
        """Return the trained layers, and the weighted mean loss before each step."""
        with _use_single_thread():
            blocks = list(self._build_blocks(design, y, weights / weights.sum()))
            moments = [[torch.zeros_like(self._parameters)] for _ in range(2)]
            steps, losses = [self._parameters.new_zeros(())], []
            for _ in range(epochs):
                self._gradient.zero_()
                losses += [self._accumulate_gradient(*block) for block in blocks]
                # Functional Adam: the optimizer class adds 10% to the training time at this size.
                adam(
                    [self._parameters],
                    [self._gradient],
                    moments[0],
                    moments[1],
                    [],
                    steps,
                    fused=True,
                    amsgrad=False,
                    beta1=0.9,
                    beta2=0.999,
                    eps=1e-8,
                    maximize=False,
                    lr=rate,
                    weight_decay=weight_decay,
                )
            history = torch.stack(losses).view(epochs, -1).sum(dim=1).tolist()
            return [layer.cpu().numpy().astype(np.float64, "C") for layer in self._layers], history

    def _draw_parameters(self, seed: int) -> torch.Tensor:
        """Draw each layer's weights and then its biases, as `torch.nn.Linear` does."""
        generator, layers = torch.Generator("cpu").manual_seed(seed), []
        for inputs, units in itertools.pairwise(self._widths):
            bound = max(inputs, 1) ** -0.5
            parts = [
                torch.empty((units, n), dtype=torch.float32, device="cpu") for n in (inputs, 1)
            ]
            drawn = [part.uniform_(-bound, bound, generator=generator) for part in parts]
            layers.append(torch.cat(drawn, dim=1).T.ravel())
        return torch.cat(layers)

    def _split_layers(self, flat: torch.Tensor) -> list[torch.Tensor]:
        """View column-major layers. MKL computes their gradients up to three times as fast."""
        parts = flat.split_with_sizes([units * inputs for units, inputs in self._shapes])
        return [part.view(shape[::-1]).T for part, shape in zip(parts, self._shapes, strict=True)]

    def _build_blocks(
        self, design: Array, y: Array, weights: Array
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor, _Buffers]]:
        """Yield each block's inputs, targets, weights and buffers. Equal sizes share buffers."""
        block_size = _BLOCK_ROWS if self._device == "cpu" else len(y)
        buffers: dict[int, _Buffers] = {}
        for start in range(0, len(y), block_size):
            rows = slice(start, start + block_size)
            row_count, target = len(y[rows]), y[None, rows]
            if self._link.labels:
                target = 1.0 * (target == np.arange(self._widths[-1])[:, None])
            if row_count not in buffers:
                buffers[row_count] = _Buffers(self._parameters, self._widths[1:], row_count)
            inputs, targets, row_weights = (
                self._parameters.new_tensor(np.ascontiguousarray(array))
                for array in (
                    np.vstack([design[rows].T, np.ones(row_count)]),
                    target,
                    weights[rows],
                )
            )
            yield inputs, targets, row_weights, buffers[row_count]

    def _accumulate_gradient(
        self, inputs: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor, buffers: _Buffers
    ) -> torch.Tensor:
        """Add one block's gradient, and return its loss."""
        activations, deltas = [inputs, *buffers.padded], buffers.deltas
        for index, hidden in enumerate(buffers.hidden):
            torch.mm(self._layers[index], activations[index], out=hidden).relu_()
        scores = torch.mm(self._layers[-1], activations[-1], out=deltas[-1])
        loss = self._differentiate_loss(scores, targets, weights)
        for index in reversed(range(len(self._layers))):
            self._layer_gradients[index].addmm_(deltas[index], activations[index].T)
            if index:
                delta = torch.mm(
                    self._transposed_weights[index], deltas[index], out=deltas[index - 1]
                )
                _differentiate_relu(delta, buffers.hidden[index - 1], 0, grad_input=delta)
        return loss

    def _differentiate_loss(
        self, scores: torch.Tensor, targets: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        """Return the loss, and overwrite `scores` with its derivative with respect to them."""
        if self._link.scaling is not None:
            loss = (scores.sub_(targets).square() * weights).sum()
            scores.mul_(2 * weights)
            return loss
        if self._link.labels:
            log_p = scores.log_softmax(dim=0)
            loss = -(log_p * targets * weights).sum()
            torch.exp(log_p, out=scores)
        else:
            loss = binary_cross_entropy_with_logits(scores, targets, weights, reduction="sum")
            scores.sigmoid_()
        scores.sub_(targets).mul_(weights)
        return loss


class _Buffers:
    """The hidden activations, with and without their row of ones, and each layer's deltas."""

    def __init__(self, like: torch.Tensor, widths: Sequence[int], row_count: int) -> None:
        self.padded = [like.new_ones((units + 1, row_count)) for units in widths[:-1]]
        self.hidden = [padded[:-1] for padded in self.padded]
        self.deltas = [like.new_empty((units, row_count)) for units in widths]


@contextlib.contextmanager
def _use_single_thread() -> Iterator[None]:
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
