"""Blocks that describe the cohort."""

import math
from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.view import ResultView
from heldout.errors import format_count
from heldout.reporting.blocks import (
    UNDEFINED,
    Block,
    Details,
    Grid,
    Heading,
    format_estimate,
)
from heldout.reporting.grids import build_grid
from heldout.reporting.titles import humanize_name

_MISSING_LABEL = "Missing, n"
_MAX_UNFOLDED_ROWS = 40


def build_participant_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the flow of rows, the missing counts, and the characteristics."""
    yield Heading("Participants")
    table = view.tables["flow"]
    table = table[table["rows"] > 0]
    stages = table["stage"].map(lambda stage: stage[:1].upper() + stage[1:])
    is_by_column = table["kind"] == "missing"
    flow = table.assign(stage=stages)[["stage", "rows", "events"]]
    grid = build_grid(flow[~is_by_column].dropna(axis="columns", how="all"), view.titles)
    yield attrs.evolve(grid, header=["", *grid.header[1:]])
    yield from describe_effect_rows(view)
    if view.outcome.has_follow_up:
        yield "Events are counted over all follow-up, and not only by a horizon."
    if is_by_column.any():
        grid = build_grid(flow.loc[is_by_column, ["stage", "rows"]], view.titles)
        grid = attrs.evolve(grid, header=["", "Rows"])
        yield Details("Missing values by column", [grid, "A row may count under several columns."])
    if len(characteristics := view.tables["characteristics"]):
        yield Heading("Characteristics", 2)
        grid = _build_characteristics_grid(characteristics)
        blocks: list[Block] = [grid, "Percentages are of the values that are present, unweighted."]
        is_long = len(grid.rows) > _MAX_UNFOLDED_ROWS
        yield from [Details("All variables", blocks)] if is_long else blocks


def describe_effect_rows(view: ResultView) -> Iterator[str]:
    """Yield a sentence if the effects have other rows than the scores."""
    flow, rows = view.tables["flow"], view.study.get("effect_rows")
    if rows and rows["count"] != flow.loc[flow["kind"] == "analysed", "rows"].iloc[0]:
        yield f"These counts are for the scores. The effects use {format_count(rows['count'])}."


def _build_characteristics_grid(table: pd.DataFrame) -> Grid:
    """Tabulate the variables, with a column for each sample."""
    columns: dict[str, dict[tuple[str, str], str]] = {}
    for sample, rows in table.groupby("sample", sort=False):
        row_count = rows["n"].iloc[0] + rows["missing"].iloc[0]
        columns[f"{humanize_name(str(sample))} (n = {row_count:,})"] = {
            (str(variable), statistic): cell
            for variable, summaries in rows.groupby("variable", sort=False)
            for statistic, cell in _format_summaries(
                summaries, table[table["variable"] == variable]
            )
        }
    variables = list(table["variable"].unique())
    keys = sorted(
        dict.fromkeys(key for cells in columns.values() for key in cells),
        key=lambda key: (variables.index(key[0]), key[1] == _MISSING_LABEL),
    )
    body = [[*key, *(cells.get(key, UNDEFINED) for cells in columns.values())] for key in keys]
    return Grid(["Variable", "", *columns], body, key_count=2)


def _format_summaries(rows: pd.DataFrame, all_samples: pd.DataFrame) -> Iterator[tuple[str, str]]:
    """Yield the label and cell of each line of one variable in one sample."""
    magnitude = float(np.nanmax(np.abs(all_samples[["mean", "sd"]].to_numpy(float)), initial=0))
    decimals = max(2 - math.floor(math.log10(magnitude)), 0) if 0 < magnitude < math.inf else 0
    for row in rows[rows["n"] > 0].to_dict("records"):
        if pd.notna(row["count"]):
            yield f"{row['level']}, n (%)", f"{row['count']:,.0f} ({100 * row['proportion']:.1f})"
        else:
            sd = f" ({row['sd']:,.{decimals}f})" if pd.notna(row["sd"]) else ""
            yield "Mean (SD)", f"{row['mean']:z,.{decimals}f}{sd}"
            quartiles = format_estimate(row["median"], row["q25"], row["q75"], decimals=decimals)
            yield "Median (quartiles)", quartiles
    if all_samples["missing"].any():
        yield _MISSING_LABEL, f"{rows['missing'].iloc[0]:,}"
