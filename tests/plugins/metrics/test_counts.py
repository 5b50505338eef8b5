"""A block of counts must give the same scores as the explicitly repeated rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import heldout
from heldout.registry.registry import get_registry
from heldout.stats import Recalibration
from tests.plugins.support import QUICK_SETTINGS

METRICS = [
    entry.plugin()
    for entry in get_registry().entries
    if entry.distribution == "heldout"
    and issubclass(entry.plugin, heldout.Metric)
    and entry.plugin.resampled
]


def make_rows(kind, y, mean, sampling):
    def make_prediction(mean):
        if kind == "binary":
            return heldout.Bernoulli(expit(mean))
        return heldout.Normal(mean, np.full(len(y), 1.3))

    return heldout.Scored(
        y,
        make_prediction(mean),
        heldout.Weights(np.ones((1, len(y))), sampling),
        threshold=np.full(len(y), 0.5),
        baseline=make_prediction(np.full(len(y), -0.4)),
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["binary", "continuous"])
@QUICK_SETTINGS
@given(seed=st.integers(0, 2**16), row_count=st.integers(60, 120), decimals=st.integers(0, 3))
def test_counts_score_as_repeated_rows(kind, weighted, seed, row_count, decimals):
    metrics = [metric for metric in METRICS if kind in metric.outcomes]
    assert len(metrics) > 20
    rng = np.random.default_rng(seed)
    mean = rng.normal(size=row_count).round(decimals)  # rounding creates ties
    if kind == "binary":
        y = rng.binomial(1, expit(mean / 2)).astype(float)
    else:
        y = rng.normal(mean).round(decimals)
    sampling = rng.gamma(4, 1 / 4, row_count)
    rows = make_rows(kind, y, mean, sampling / sampling.mean() if weighted else None)
    counts = rng.poisson(1.5, (3, row_count))
    block = heldout.Weights(counts, rows.weights.sampling)
    repeated = [rows.take(np.arange(row_count).repeat(vector)) for vector in counts]
    if kind == "binary":  # replicates of ici, e50 and e90 reuse the observed spline knots
        for sample in repeated:
            copy_knots(sample, rows)
    for metric in metrics:
        with np.errstate(divide="ignore", invalid="ignore"):
            expected = [metric.score(sample, sample.weights)[0] for sample in repeated]
            actual = metric.score(rows, block)
        np.testing.assert_allclose(actual, expected, atol=1e-6, err_msg=metric.name)


def copy_knots(sample, observed):
    """Set the knots of the cached calibration model of `sample` to those of `observed`."""
    model = sample.compute_once(Recalibration.from_rows)
    source = observed.compute_once(Recalibration.from_rows)
    # Knots are relative to the mean log odds, which differs between the samples.
    knots = None if source.knots is None else source.knots + source.centre - model.centre
    object.__setattr__(model, "knots", knots)
