"""The analyses whose tables every result has, and whose sections are built from those tables."""

from heldout.analyses.contract import Analysis
from heldout.analyses.curves.analysis import Curves
from heldout.analyses.diagnostics.analysis import Diagnostics
from heldout.analyses.effects.analysis import Effects
from heldout.analyses.groups.analysis import Groups
from heldout.analyses.leakage import Leakage
from heldout.analyses.missing_values.analysis import MissingValues
from heldout.analyses.models.analysis import Models
from heldout.analyses.optimism.analysis import Optimism
from heldout.analyses.participants.analysis import Participants
from heldout.analyses.performance.analysis import Performance
from heldout.registry.registry import load_entry_points

# In the order of the page.
CORE_ANALYSES: tuple[type[Analysis], ...] = (
    *(Leakage, Performance, Optimism, Curves, Groups, Diagnostics, Effects, Participants),
    *(MissingValues, Models),
)


def list_builtin_analyses() -> list[type[Analysis]]:
    """Return the core's analyses, then the optional ones of the same distribution."""
    entries = load_entry_points().list_entries("analysis")
    plugins = (entry.plugin for entry in entries if entry.distribution == "heldout")
    return [*CORE_ANALYSES, *(plugin for plugin in plugins if issubclass(plugin, Analysis))]


def collect_builtin_columns() -> dict[str, str]:
    """Return the columns of each table that every result has."""
    columns = {k: v for analysis in list_builtin_analyses() for k, v in analysis.columns.items()}
    return columns | {"notes": "learner stage note kind", "failures": "kind plugin stage cause"}
