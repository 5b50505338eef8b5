"""The six hook specifications. All plugins, built-in ones included, register through them."""

from collections.abc import Sequence

import pluggy

from heldout.contracts.estimand import Estimand
from heldout.contracts.learner import Learner
from heldout.contracts.metric import Metric
from heldout.contracts.plugin import Plugin
from heldout.contracts.resampler import Resampler
from heldout.contracts.splitter import Splitter

ENTRY_POINT_GROUP = "heldout"
# Each plugin kind, with its plural.
KINDS = {
    "learner": "learners",
    "metric": "metrics",
    "splitter": "splitters",
    "resampler": "resamplers",
    "estimand": "estimands",
    "analysis": "analyses",
}

hookimpl = pluggy.HookimplMarker(ENTRY_POINT_GROUP)
hookspec = pluggy.HookspecMarker(ENTRY_POINT_GROUP)


@hookspec
def heldout_learners() -> Sequence[type[Learner]]:  # type: ignore[empty-body]
    """Return the learner classes that the module provides."""


@hookspec
def heldout_metrics() -> Sequence[type[Metric]]:  # type: ignore[empty-body]
    """Return the metric classes that the module provides."""


@hookspec
def heldout_splitters() -> Sequence[type[Splitter]]:  # type: ignore[empty-body]
    """Return the splitter classes that the module provides."""


@hookspec
def heldout_resamplers() -> Sequence[type[Resampler]]:  # type: ignore[empty-body]
    """Return the resampler classes that the module provides."""


@hookspec
def heldout_estimands() -> Sequence[type[Estimand]]:  # type: ignore[empty-body]
    """Return the estimand classes that the module provides."""


@hookspec
def heldout_analyses() -> Sequence[type[Plugin]]:  # type: ignore[empty-body]
    """Return the `Analysis` classes that the module provides."""
