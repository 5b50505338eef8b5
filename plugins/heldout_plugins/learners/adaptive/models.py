"""A fitted adaptive learner: a weighted sum of scores, and a link."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import heldout
from heldout import Array, Features, Predictive
from heldout_plugins.learners.hazards import ProportionalHazards
from heldout_plugins.learners.output_link import OutputLink


class Scorer(abc.ABC):
    """One additive part of a model."""

    @abc.abstractmethod
    def compute_scores(self, x: Features) -> Array:
        """Return the mean score of the inner folds' fits, shape (rows, outputs)."""


@heldout.savable("hazard_link")
@attrs.frozen(eq=False)
class HazardLink:
    """The map from log hazard ratios to cumulative incidence curves."""

    baseline: ProportionalHazards
    horizon: float
    messages: Sequence[str]

    def apply(self, scores: Array) -> heldout.Incidence:
        return heldout.Incidence.from_function(self.baseline, scores, self.horizon)


type Link = OutputLink | HazardLink


@heldout.savable("blended_model")
@attrs.frozen(eq=False)
class BlendedModel(heldout.Model):
    """It predicts `link` of `intercept` plus the sum of `scorers` times `weights`.

    `held_out_scores` has one row for each training row, and is therefore not saved.
    """

    scorers: Sequence[Scorer]
    weights: Array
    intercept: Array
    link: Link
    losses: Sequence[float] = ()
    held_out_scores: Array | None = None

    def predict(self, x: Features) -> Predictive | Array:
        scores = np.tile(self.intercept, (len(x), 1))
        for scorer, weight in zip(self.scorers, self.weights, strict=True):
            scores += weight * scorer.compute_scores(x)
        return self.link.apply(scores)

    def notes(self) -> Sequence[str]:
        return self.link.messages if isinstance(self.link, HazardLink) else ()

    def history(self) -> Sequence[float]:
        return self.losses

    def predict_held_out(self) -> Array | None:
        if self.held_out_scores is None or isinstance(self.link, HazardLink):
            return None
        scaling = self.link.scaling
        return None if scaling is None else scaling.invert(self.held_out_scores[:, 0])

    def get_state(self) -> Mapping[str, Any]:
        return {**super().get_state(), "held_out_scores": None}
