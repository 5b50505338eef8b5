"""Upgrades of the tables and manifests of earlier result formats."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from heldout.outcomes import deserialize_outcome
from heldout.registry.descriptions import get_title
from heldout.registry.registry import get_registry

type _Files = Mapping[str, dict[str, pd.DataFrame]]

# Format 1 had no `kind` column, so its notes are classified once, by their fixed openings.
_FORMAT_1_NOTE_KINDS = {
    "The event is ": "event",
    "The threshold is ": "threshold",
    "Uncertainty is ": "uncertainty",
}


# Format 2 had no `kind` column in `flow`. A later pattern takes precedence.
_FORMAT_2_FLOW_KINDS = {
    "missing .*|zero weight": "excluded",
    "missing in .*": "missing",
    "skipped .*": "skipped",
    "read": "read",
    "analysed": "analysed",
}


def migrate_result(files: _Files, manifest: dict[str, Any]) -> None:
    """Upgrade the tables and the manifest in place, from its format to the current one."""
    for migrate in _MIGRATIONS[manifest["format_version"] - 1 :]:
        migrate(files, manifest)


def _upgrade_format_1(files: _Files, manifest: dict[str, Any]) -> None:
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
    _add_columns(files, "centiles", group="", adjusted_for="any other predictors", n=len)
    _add_columns(files, "calibration_curve", share=np.nan)
    _add_columns(files, "decision_curve", se=np.nan, lower=np.nan, upper=np.nan)
    study = manifest["study"]
    study["imputer"] = None
    installed = {(entry.kind, entry.plugin.name): entry.plugin for entry in get_registry().entries}
    for key, value in study.items():
        for entry in value if isinstance(value, list) else [value]:
            if isinstance(entry, dict) and "declares" in entry:
                plugin = installed.get((key.rpartition("_")[2].removesuffix("s"), entry["name"]))
                entry["title"] = get_title(plugin) if plugin else ""
                entry["declares"]["ranking"] = getattr(plugin, "ranking", False)


def _upgrade_format_2(files: _Files, manifest: dict[str, Any]) -> None:
    """Store the facts that the page of format 2 derived from names and from notes."""
    manifest["sections"] = {}
    for stem in ("calibration", "report_calibration"):
        _add_columns(files, stem, is_final=True)
    if "reports" not in manifest:
        return
    tables, study = (
        {stem: parts[""] for stem, parts in files.items() if "" in parts},
        manifest["study"],
    )
    flow, notes, outcome = tables["flow"], tables["notes"], deserialize_outcome(manifest["outcome"])
    flow["kind"] = "split"
    for pattern, kind in _FORMAT_2_FLOW_KINDS.items():
        flow.loc[flow["stage"].str.fullmatch(f"(test table: )?({pattern})"), "kind"] = kind
    text = " ".join(notes.loc[notes["kind"] == "threshold", "note"])
    limits = [] if study["threshold"] else list(map(float, re.findall(r"\d[\d.e-]*\d", text)))
    study["default_thresholds"] = limits and [min(limits), max(limits)]
    held_out = study.get("splitter") and study["splitter"]["options"].get("column")
    study["sites"] = [name for name in (study["cluster"], held_out) if name]
    if outcome.horizons:
        spec = study["censoring_learner"] or "kaplan_meier"
        model = spec["name"] if isinstance(spec, dict) else spec
        study["censoring"] = {
            "model": model,
            "covariates": study["predictors"],
            "is_default": False,
        }
    rows = tables["predictions"]
    rows = rows[rows["learner"] == rows["learner"].iloc[0]]
    rows = rows.drop_duplicates([key for key in ("horizon", "row") if key in rows])
    study["scored_rows"] = rows["row"].nunique()
    parts = [rows[rows["horizon"] == horizon] for horizon in outcome.horizons] or [rows]
    has_events = outcome.event is not None
    study["scored_events"] = [float(p["observed"].sum()) if has_events else None for p in parts]
    if "precision_recall" in tables:
        files["precision_recall"][""] = _add_event_rates(
            tables["precision_recall"], tables["decision_curve"]
        )
    if "subgroup_effects" in tables:
        tables["subgroup_effects"]["n"] = np.nan
    if study.get("exposure") is not None:
        _add_effect_keys(tables, study)


def _add_effect_keys(tables: Mapping[str, pd.DataFrame], study: dict[str, Any]) -> None:
    """Before format 3, an effect compared two levels in all the complete rows."""
    study |= {"unexposed": None, "population": "all", "effect_rows": None}
    for name in ("effects", "subgroup_effects", "joined", "overlap", "propensities", "balance"):
        if (table := tables.get(name)) is not None:
            index = list(table).index("estimator") + 1 if "estimator" in table else 0
            table.insert(index, "level", str(study["exposed"]))
            if "estimand" in table:
                table.insert(index + 1, "population", "all")
                table["unrepresented"] = np.nan
    if (overlap := tables.get("overlap")) is not None:
        for population in ("all", "exposed", "unexposed", "overlap"):
            overlap[f"unrepresented_{population}"] = np.nan


def _add_columns(files: _Files, stem: str, **columns: Any) -> None:
    parts = files.get(stem, {})
    parts |= {key: table.assign(**columns) for key, table in parts.items()}


def _add_event_rates(curve: pd.DataFrame, decisions: pd.DataFrame) -> pd.DataFrame:
    """The net benefit of treating all is (rate - threshold) / (1 - threshold)."""
    keys = [key for key in ("learner", "horizon", "class") if key in curve]
    first = decisions.reindex(columns=[*keys, "threshold", "treat_all"]).drop_duplicates(keys)
    rates = first["treat_all"] * (1 - first["threshold"]) + first["threshold"]
    return curve.merge(first[keys].assign(event_rate=rates.astype(float)), "left", keys)


# Entry i upgrades format i + 1.
_MIGRATIONS = (_upgrade_format_1, _upgrade_format_2)
FORMAT_VERSION = len(_MIGRATIONS) + 1
