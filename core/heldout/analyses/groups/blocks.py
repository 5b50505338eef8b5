"""Blocks for the scores within groups, and their pooled estimates."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.groups.pooling import select_sites
from heldout.analyses.performance.blocks import build_difference_blocks, build_keyed_blocks
from heldout.analyses.view import ResultView
from heldout.errors import format_list
from heldout.reporting.blocks import Block, Details, Heading, format_p_value
from heldout.reporting.grids import build_footnotes, pivot_estimates

_MAX_SUBGROUP_METRICS = 4
_MAX_UNFOLDED_ROWS = 12
_RATE_METRICS = ("sensitivity", "specificity")


def describe_group_contrasts(view: ResultView) -> Iterator[str]:
    """Yield a summary of the contrasts that `build_subgroup_blocks` shows, if there are any."""
    if view.tables["group_contrasts"].empty:
        return
    names = [name for labels in _list_metric_sets(view) for name in labels]
    rows = view.select_metrics("group_contrasts", names).dropna(subset="p_adjusted")
    columns = format_list(view.tables["group_contrasts"]["by"].unique())
    text = f"Scores were compared by {columns}"
    if rows.empty:
        yield f"{text}, without p-values."
        return
    count = int((rows["p_adjusted"] < 0.05).sum())
    text += f": adjusted p < 0.05 in {count:,} of {len(rows):,} contrasts."
    if count:
        row = rows.sort_values("p_adjusted", kind="stable").to_dict("records")[0]
        horizon = f" at horizon {row['horizon']:g}" if "horizon" in row else ""
        text += (
            f" The smallest p ({format_p_value(row['p_adjusted'])}) is for {row['metric']}"
            f"{horizon} of {row['learner']}: {row['estimate']:+.3g} in {row['by']} "
            f"{row['group']} against {row['reference']}."
        )
    yield text


def build_subgroup_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the leading metrics and error rates in each group, and the differences."""
    yield from describe_group_contrasts(view)
    metric_sets = _list_metric_sets(view)
    table = view.select_metrics("subgroups", [name for names in metric_sets for name in names])
    for by, rows in table.groupby("by", sort=False):
        rows, blocks = rows.assign(n=_format_sizes(rows)), list[Block]()
        for names in metric_sets:
            if len(selected := rows[rows["metric"].isin(names)]):
                blocks += build_keyed_blocks(view, selected, "group", "n")
        if rows["group"].nunique() * len(view.learners) > _MAX_UNFOLDED_ROWS:
            yield Details(f"By {by}", blocks)
        else:
            yield from (Heading(f"By {by}", 3), *blocks)
    if len(view.tables["group_contrasts"]):
        keys, blocks = ["pair", "learner"] if len(view.learners) > 1 else ["pair"], []
        for names in metric_sets:
            rows = view.select_metrics("group_contrasts", names)
            pairs = rows["by"] + ": " + rows["group"] + " \u2212 " + rows["reference"]
            rows = rows.assign(pair=pairs).sort_values("pair", kind="stable")
            blocks += build_difference_blocks(view, rows, keys)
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


def _list_metric_sets(view: ResultView) -> list[list[str]]:
    """Return the metric labels of each grid: the leading metrics, then the defined rates."""
    leading = view.headline[:_MAX_SUBGROUP_METRICS]
    remaining = set(view.tables["subgroups"].dropna(subset="estimate")["metric"]) - set(leading)
    rates = [k for name in _RATE_METRICS for k in view.find_metrics(name) if k in remaining]
    return [leading, rates] if rates else [leading]


def _format_sizes(rows: pd.DataFrame) -> pd.Series[str]:
    return rows.groupby("group")["n"].transform("max").map("{:,}".format)
