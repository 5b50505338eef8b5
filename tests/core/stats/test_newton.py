import numpy as np

from heldout.stats import NewtonStep, run_newton


def compute_step(x):
    """Minimize sqrt(1 + x^2), for which an unhalved step diverges if abs(x) > 1."""
    step = -x * (1 + x**2)
    is_final = np.abs(step).max() < 1e-6
    return NewtonStep(lambda fraction: x + fraction * step, is_final, lambda x: np.hypot(1, x))


def test_each_problem_halves_its_own_step():
    first, is_converged = run_newton(compute_step, np.array([0.5, 2.0]), 1)
    np.testing.assert_allclose(first, [0.5 - 0.625, 2 - 10 / 4])
    assert not is_converged


def test_halving_converges_from_a_distant_start():
    minimum, is_converged = run_newton(compute_step, np.array([0.5, 300.0]), 50)
    np.testing.assert_allclose(minimum, 0, atol=1e-12)
    assert is_converged


def test_absent_step_ends_the_fit_at_the_last_iterate():
    def count_to_three(x):
        return NewtonStep(lambda _: x + 1, False) if x < 3 else None

    assert run_newton(count_to_three, 0, 50) == (3, False)
