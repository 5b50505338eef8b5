"""Blocks for the scores within groups, and their pooled estimates."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.groups.pooling import select_sites
from heldout.analyses.performance.blocks import build_difference_blocks, build_keyed_blocks
from heldout.analyses.view import ResultView
from heldout.reporting.blocks import Block, Details, Heading
from heldout.reporting.grids import build_footnotes, pivot_estimates

_MAX_SUBGROUP_METRICS = 4
_MAX_UNFOLDED_ROWS = 12


def build_subgroup_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the leading metrics in each group, and the differences between groups."""
    table = view.select_metrics("subgroups", view.headline[:_MAX_SUBGROUP_METRICS])
    for by, rows in table.groupby("by", sort=False):
        blocks = list(build_keyed_blocks(view, rows.assign(n=_format_sizes(rows)), "group", "n"))
        if rows["group"].nunique() * len(view.learners) > _MAX_UNFOLDED_ROWS:
            yield Details(f"By {by}", blocks)
        else:
            yield from (Heading(f"By {by}", 3), *blocks)
    if len(view.tables["group_contrasts"]):
        rows = view.select_metrics("group_contrasts", view.headline[:_MAX_SUBGROUP_METRICS])
        rows = rows.assign(pair=rows["by"] + ": " + rows["group"] + " \u2212 " + rows["reference"])
        rows = rows.sort_values("pair", kind="stable")
        keys = ["pair", "learner"] if len(view.learners) > 1 else ["pair"]
        blocks = list(build_difference_blocks(view, rows, keys))
        yield Details("Differences between groups, with Holm-adjusted p-values", blocks)


def build_pooled_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the random-effects estimates and prediction intervals of the headline metrics."""
    table = view.tables["pooled"]
    rows = view.select_metrics("pooled", view.headline).dropna(subset="estimate")
    rows = rows if len(rows) else table
    keys = ["by", "metric", "learner"]
    sites = select_sites(rows, view.study["sites"])
    sites = sites.assign(
        estimate=np.nan, lower=sites["prediction_lower"], upper=sites["prediction_upper"]
    )
    parts = [rows.assign(column="Pooled estimate"), sites.assign(column="In a new site")]
    grid = pivot_estimates(
        pd.concat(parts, ignore_index=True), keys, "column", "metric", view.titles
    )
    extra = [
        ["\u2013" if pd.isna(i2) else f"{i2:.0%}", f"{count:,.0f}"]
        for i2, count in rows[["i2", "group_count"]].to_numpy()
    ]
    yield attrs.evolve(
        grid,
        header=[*grid.header, "I\u00b2", "Groups"],
        rows=[[*row, *cells] for row, cells in zip(grid.rows, extra, strict=True)],
    )
    yield from build_footnotes(rows, *keys)


def _format_sizes(rows: pd.DataFrame) -> pd.Series[str]:
    return rows.groupby("group")["n"].transform("max").map("{:,}".format)
