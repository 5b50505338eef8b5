import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

from heldout.threads import allow_threads
from heldout_plugins.learners import logistic_likelihood, logistic_solver
from heldout_plugins.learners.linear_models import average_risks
from heldout_plugins.learners.regression import Logistic
from heldout_plugins.learners.terms import Terms
from tests.support import make_sample


def fit_two_by_two(counts):
    cells = pd.DataFrame({"x": [0, 0, 1, 1], "y": [0, 1, 0, 1]})
    return Logistic().fit(make_sample(cells, "y", ["x"]).resample(np.array(counts, float)), 0)


@pytest.mark.parametrize("counts", [(50, 50, 40, 60), (10**5, 10, 1, 19), (1, 10**6, 10**6, 1)])
def test_odds_ratio_matches_the_closed_form_when_newton_overshoots(counts):
    a, b, c, d = counts
    equation = fit_two_by_two(counts).build_equation()
    assert equation.estimates[0, 1] == pytest.approx(np.log(a * d / (b * c)))
    assert equation.se[0, 1] == pytest.approx(np.sqrt(1 / a + 1 / b + 1 / c + 1 / d))


@pytest.mark.parametrize("counts", [(5, 5, 0, 1), (10**6, 10**5, 0, 1), (10**6, 10**5, 10**6, 0)])
def test_empty_cell_is_separation_at_any_sample_size(counts):
    (note,) = fit_two_by_two(counts).notes()
    assert note.startswith("separation")


@pytest.mark.parametrize("variance", [1e-6, 0.0099, 0.0101, 4])
def test_average_risk_matches_quadrature(variance):
    log_odds = np.linspace(-6, 6, 25)
    nodes, weights = scipy.special.roots_hermitenorm(100)
    expected = (
        scipy.special.expit(log_odds[:, None] + variance**0.5 * nodes) @ weights / weights.sum()
    )
    np.testing.assert_allclose(average_risks(log_odds, np.full(25, variance)), expected, atol=1e-8)


def solve_classes(row_count, predictor_count, class_count):
    """Return the solution for simulated classes, and the predictors, classes and weights."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, predictor_count))
    utilities = x[:, :1] * rng.normal(size=class_count) + rng.gumbel(size=(row_count, class_count))
    y, weights = utilities.argmax(axis=1), rng.integers(1, 4, row_count).astype(float)
    frame = pd.DataFrame(x).add_prefix("x")
    sample = make_sample(frame.assign(y=y % 2), "y", list(frame)).resample(weights)
    indicators = 1.0 * (y == np.arange(1, class_count)[:, None])
    terms, design = Terms.from_sample(sample, None)
    return logistic_solver.maximize_likelihood(terms, design, indicators, weights), x, y, weights


def test_fit_without_information_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(logistic_solver, "MAX_DENSE_COEFFICIENTS", 0)
    solution, x, y, weights = solve_classes(500, 8, 5)
    reference = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-10).fit(x, y, weights)
    assert solution.is_converged
    np.testing.assert_allclose(solution.p.T, reference.predict_proba(x)[:, 1:], atol=1e-6)


def test_50_classes_and_300_predictors_fit_in_bounded_memory():
    tracemalloc.start()
    try:
        solution, _, y, _ = solve_classes(400, 300, 50)
        assert tracemalloc.get_traced_memory()[1] < 50e6  # the information would take 1.7e9
    finally:
        tracemalloc.stop()
    assert not solution.is_converged  # so few rows are separable
    np.testing.assert_allclose(solution.p, y == np.arange(1, 50)[:, None], atol=1e-6)


def simulate_predictors(case):
    """Return a frame whose fit takes quasi-Newton steps, in several blocks of rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(6000, 24))).add_prefix("x")
    y = 1 * (rng.logistic(size=len(frame)) < 2 * frame.x0 - frame.x1 - 1)
    if case == "collinear":
        frame["x2"] = frame.x0 + 1e-3 * frame.x2
    elif case == "scaled":
        frame["x0"], frame["x1"], frame["x2"] = 1e4 * frame.x0, 1e-4 * frame.x1, frame.x2 + 1e3
    elif case == "skewed":
        frame["x0"] = np.exp(2 * frame.x0)
    elif case in ("rare", "separated"):
        frame["x2"], y[:4] = 1.0 * (frame.index < 4), [0, 0, 0, int(case == "rare")]
    counts = rng.geometric(0.2 if case == "weighted" else 1, len(frame)).astype(float)
    return frame, y, counts


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(logistic_likelihood, "_CELLS_PER_BLOCK", 2**15)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:statsmodels")
@pytest.mark.parametrize("case", ["collinear", "scaled", "skewed", "rare", "weighted"])
def test_quasi_newton_fit_matches_statsmodels(case):
    x, y, counts = simulate_predictors(case)
    sample = make_sample(x.assign(y=y), "y", list(x)).resample(counts)
    equation = Logistic().fit(sample, 0).build_equation()
    model = sm.GLM(y, sm.add_constant(x), sm.families.Binomial(), freq_weights=counts)
    reference = model.fit(tol=1e-11)
    np.testing.assert_allclose(equation.estimates[0], reference.params, rtol=1e-6)
    np.testing.assert_allclose(equation.se[0], reference.bse, rtol=1e-6)


def test_quasi_newton_fit_names_a_separated_term_and_estimates_the_others():
    x, y, _ = simulate_predictors("separated")
    equation = Logistic().fit(make_sample(x.assign(y=y), "y", list(x)), 0).build_equation()
    reference = sm.Logit(y[4:], sm.add_constant(x[4:].drop(columns="x2"))).fit(disp=False)
    assert list(equation.separated) == ["x2"]
    np.testing.assert_allclose(np.delete(equation.estimates[0], 3), reference.params, atol=1e-6)


@pytest.mark.usefixtures("small_blocks")
def test_solution_does_not_depend_on_the_thread_count():
    serial = solve_classes(3000, 8, 6)[0]
    with allow_threads(3):
        threaded = solve_classes(3000, 8, 6)[0]
    np.testing.assert_array_equal(threaded.coefficients, serial.coefficients)
    np.testing.assert_array_equal(threaded.inverse_information, serial.inverse_information)


def test_multinomial_fit_with_many_classes_matches_statsmodels():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(1500, 2))).add_prefix("x")
    y = (x.to_numpy() @ rng.normal(0, 0.5, (2, 27)) + rng.gumbel(size=(1500, 27))).argmax(axis=1)
    sample = make_sample(
        x.assign(y=[f"c{code:02}" for code in y]), "y", list(x), outcome_kind="multiclass"
    )
    equation = Logistic().fit(sample, 0).build_equation()
    reference = sm.MNLogit(y, sm.add_constant(x.to_numpy())).fit(disp=False)
    np.testing.assert_allclose(equation.estimates.T, reference.params, rtol=1e-6)
    np.testing.assert_allclose(equation.se.T, reference.bse, rtol=1e-6)


def test_fit_without_information_detects_a_level_that_lacks_classes(monkeypatch):
    monkeypatch.setattr(logistic_solver, "MAX_DENSE_COEFFICIENTS", 0)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=2000), "y": rng.choice(list("abcdefgh"), 2000)})
    frame["is_rare"] = 1 * (frame.index < 5)
    sample = make_sample(frame, "y", ["x", "is_rare"], outcome_kind="multiclass")
    (note,) = Logistic().fit(sample, 0).notes()
    assert note.startswith("separation")
