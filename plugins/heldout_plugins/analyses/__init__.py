"""The optional analyses."""

import heldout
from heldout_plugins.analyses.importance import Importance
from heldout_plugins.analyses.learning_curve import LearningCurve
from heldout_plugins.analyses.nomogram.analysis import Nomogram
from heldout_plugins.analyses.partial_effects.analysis import PartialEffects
from heldout_plugins.analyses.selection import Selection
from heldout_plugins.analyses.stability import Stability
from heldout_plugins.analyses.term_tests.analysis import TermTests


@heldout.hookimpl
def heldout_analyses() -> list[type[heldout.Analysis]]:
    return [Selection, TermTests, PartialEffects, Nomogram, Importance, Stability, LearningCurve]
