"""Removal of very small groups from what is published, since their scores reveal outcomes."""

import pandas as pd

from heldout.analyses.view import Tables

MIN_GROUP_SIZE = 5
SUPPRESSION_TEXT = (
    f"Groups of under {MIN_GROUP_SIZE} rows are not shown, because they could reveal a person's "
    "outcome. The CSV tables have them."
)


def suppress_small_groups(tables: Tables) -> tuple[Tables, bool]:
    """Return the tables without the rows of small groups, and whether there were any."""
    shown = dict(tables)
    for name, table in tables.items():
        if name == "characteristics":
            shown[name] = table[~_is_small(table["n"] + table["missing"])]
        elif name == "missing_patterns":
            shown[name] = table[~_is_small(table["rows"])]
        elif "n" in table and ("by" in table or name in ("centiles", "tail", "imputed_values")):
            shown[name] = table[~_is_small(table["n"])]
    if "group_contrasts" in tables:
        table, kept = tables["group_contrasts"], shown["subgroups"].query("n > 0")
        is_kept = pd.MultiIndex.from_frame(table[["by", "group"]]).isin(
            list(zip(kept["by"], kept["group"], strict=True))
        )
        shown["group_contrasts"] = table[is_kept]
    is_suppressed = any(len(shown[name]) < len(tables[name]) for name in tables)
    # These rows stay, so that the figure still has its smooth curve if every group is small.
    if "calibration" in tables and (is_small := _is_small(tables["calibration"]["n"])).any():
        masked = tables["calibration"][["events", "observed", "se"]].mask(is_small, axis="index")
        shown["calibration"], is_suppressed = tables["calibration"].assign(**masked), True
    if (flow := tables.get("flow")) is not None:
        shown["flow"] = flow.assign(events=flow["events"].mask(_is_small(flow["rows"])))
    return shown, is_suppressed


def _is_small(sizes: pd.Series[int]) -> pd.Series[bool]:
    return sizes.between(1, MIN_GROUP_SIZE - 1)
