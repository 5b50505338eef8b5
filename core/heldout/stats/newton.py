"""Newton's method with step halving."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_MAX_HALVINGS = 60


class NewtonStep[T](NamedTuple):
    """A step from an iterate: the coefficients, with anything that is worth computing only once.

    Attributes:
        move: Returns the iterate after a fraction of the step.
        is_final: Whether the fit has converged once the step is taken.
        compute_loss: Returns an iterate's loss, or None if the step cannot raise it. The loss may
            be an array over separate problems, each of which then gets its own fraction.
    """

    move: Callable[[Any], T]
    is_final: bool
    compute_loss: Callable[[T], Any] | None = None


def run_newton[T](
    compute_step: Callable[[T], NewtonStep[T] | None], start: T, max_iterations: int
) -> tuple[T, bool]:
    """Take steps until one is final, halving each until it does not raise the loss.

    Args:
        compute_step: Returns the step from an iterate, or None if there is no finite minimum.
        start: The first iterate.
        max_iterations: The limit on the number of steps.

    Returns:
        The last iterate, and whether it converged.
    """
    current = start
    for _ in range(max_iterations):
        if (step := compute_step(current)) is None:
            break
        trial = step.move(1.0)
        if step.compute_loss is not None:
            fraction, loss = np.asarray(1.0), step.compute_loss(current)
            for _ in range(_MAX_HALVINGS):
                if np.all(is_accepted := step.compute_loss(trial) <= loss + 1e-12 * abs(loss)):
                    break
                trial = step.move(fraction := np.where(is_accepted, fraction, fraction / 2))
        current = trial
        if step.is_final:
            return current, True
    return current, False
