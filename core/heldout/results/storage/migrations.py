"""Upgrades of the tables of earlier result formats."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from heldout.outcomes import deserialize_outcome

type _Files = Mapping[str, Mapping[str, pd.DataFrame]]

# Format 1 had no `kind` column, so its notes are classified once, by their fixed openings.
_FORMAT_1_NOTE_KINDS = {
    "The event is ": "event",
    "The threshold is ": "threshold",
    "Uncertainty is ": "uncertainty",
}


def migrate_tables(files: _Files, manifest: Mapping[str, Any]) -> None:
    """Upgrade the tables in place from the manifest's format to the current format."""
    for migrate in _MIGRATIONS[manifest["format_version"] - 1 :]:
        migrate(files, manifest)


def _upgrade_format_1(files: _Files, manifest: Mapping[str, Any]) -> None:
    wording = deserialize_outcome(manifest["outcome"]).calibration_tests.wording
    for drift in files.get("drift", {}).values():
        drift["measure"] = drift["part"].map(lambda part: wording[part].axis_label).astype(str)
        drift["by"] = drift["group"] = ""
    for conditional in files["conditional"].values():
        conditional["by"] = conditional["group"] = ""
    for findings in files["findings"].values():
        findings["kind"] = (
            findings["p_adjusted"].isna().map({True: "none", False: "miscalibration"}).astype(str)
        )
    for notes in (*files["notes"].values(), *files["report_notes"].values()):
        notes["kind"] = "caveat"
        for opening, kind in _FORMAT_1_NOTE_KINDS.items():
            notes.loc[notes["note"].astype(str).str.startswith(opening), "kind"] = kind
        if "learner" in notes:
            notes.loc[notes["learner"] != "", "kind"] = "fit"


# Entry i upgrades format i + 1.
_MIGRATIONS = (_upgrade_format_1,)
FORMAT_VERSION = len(_MIGRATIONS) + 1
