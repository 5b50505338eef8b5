"""The optional analyses."""

import heldout
from heldout_plugins.analyses.importance import Importance
from heldout_plugins.analyses.learning_curve import LearningCurve
from heldout_plugins.analyses.stability import Stability


@heldout.hookimpl
def heldout_analyses() -> list[type[heldout.Analysis]]:
    return [Importance, Stability, LearningCurve]
