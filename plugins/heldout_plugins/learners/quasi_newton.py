"""Limited-memory BFGS steps, with a preconditioner that may change between them."""

from collections import deque
from collections.abc import Callable

import numpy as np

from heldout import Array

_MAX_PAIR_COUNT = 20


class SecantHistory:
    """The latest changes in the coefficients and in the score of a concave log likelihood."""

    def __init__(self) -> None:
        self._pairs = deque[tuple[Array, Array, float]](maxlen=_MAX_PAIR_COUNT)
        self._last: tuple[Array, Array] | None = None

    def record(self, coefficients: Array, score: Array) -> None:
        """Add an iterate."""
        if self._last is not None:
            step, score_decrease = coefficients - self._last[0], self._last[1] - score
            if (curvature := float(np.vdot(step, score_decrease))) > 0:
                self._pairs.append((step, score_decrease, curvature))
        self._last = coefficients, score

    def compute_step(self, precondition: Callable[[Array], Array]) -> Array:
        """Return the step from the last iterate. `precondition` applies an inverse information."""
        assert self._last is not None
        residual, multiples = self._last[1].copy(), []
        for step, score_decrease, curvature in reversed(self._pairs):
            multiples.append(np.vdot(step, residual) / curvature)
            residual -= multiples[-1] * score_decrease
        direction = precondition(residual)
        if self._pairs:  # the latest curvature corrects the preconditioner's scale
            _, score_decrease, curvature = self._pairs[-1]
            direction *= curvature / np.vdot(score_decrease, precondition(score_decrease))
        for step, score_decrease, curvature in self._pairs:
            direction += (multiples.pop() - np.vdot(score_decrease, direction) / curvature) * step
        return direction
