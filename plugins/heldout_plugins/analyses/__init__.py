"""The optional analyses."""

import heldout
from heldout_plugins.analyses.importance import Importance


@heldout.hookimpl
def heldout_analyses() -> list[type[heldout.Analysis]]:
    return [Importance]
