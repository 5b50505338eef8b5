"""Proper scoring rules for predictive distributions."""

import attrs
import numpy as np

import heldout
from heldout import Array, Distribution, Scored, Weights
from heldout_plugins.metrics.probability import describe_clipping


@attrs.frozen
class MeanLogScore(heldout.Metric):
    """The mean natural log of the density, or of the probability, of the observed outcome."""

    name = "mean_log_score"
    title = "Mean log score"
    table = "overall"
    better = "higher"
    needs = ("distribution",)

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.log_density)

    def linearize(self, rows: Scored) -> Array:
        return rows.log_density

    def note(self, rows: Scored) -> str:
        return describe_clipping(rows)


@attrs.frozen
class StandardizedLogScore(heldout.Metric):
    """The mean log score, less that of predicting from the training outcomes alone."""

    name = "standardized_log_score"
    title = "Standardized log score"
    table = "overall"
    better = "higher"
    needs = ("distribution", "baseline")

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.compute_once(_compute_log_score_gains))

    def linearize(self, rows: Scored) -> Array:
        return rows.compute_once(_compute_log_score_gains)


@attrs.frozen
class Crps(heldout.Metric):
    """The continuous ranked probability score, in the outcome's units."""

    name = "crps"
    title = "CRPS"
    outcomes = ("continuous",)
    table = "overall"
    better = "lower"
    bounds = (0, np.inf)
    needs = ("distribution",)
    headline = True

    def score(self, rows: Scored, weights: Weights) -> Array:
        return weights.mean(rows.crps)

    def linearize(self, rows: Scored) -> Array:
        return rows.crps


def _compute_log_score_gains(rows: Scored) -> Array:
    assert isinstance(rows.baseline, Distribution)
    return rows.log_density - rows.baseline.log_density(rows.y)
