"""Blocks for a result's tables of scores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from heldout.analyses.view import ResultView
from heldout.errors import format_list
from heldout.messages import join_notes
from heldout.reporting.blocks import Block, Details, Grid, format_p_value
from heldout.reporting.grids import build_footnotes, pivot_estimates


def build_headline_blocks(view: ResultView, learners: Sequence[str]) -> Iterator[Block]:
    """Yield the estimates of the headline metrics for these learners."""
    rows = mark_best(view.select_metrics("metrics", view.headline), view.declarations)
    rows = rows[rows["learner"].isin(learners)]
    row_key, column_key = ("learner", "metric") if len(learners) > 3 else ("metric", "learner")
    yield pivot_estimates(rows, [row_key], column_key, "metric", view.titles)
    if rows["best"].any():
        yield "* marks the best value of each measure. That is descriptive, and not a test."


def build_performance_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the headline table and its footnotes."""
    yield from build_headline_blocks(view, view.learners)
    rows = view.select_metrics("metrics", view.headline)
    yield from _build_score_footnotes(view, rows, "learner", "metric")


def list_fit_notes(view: ResultView) -> list[str]:
    """Return each note of the fits once, after the learners that have it."""
    learners = view.select_notes("training", "fit").groupby("note", sort=False)["learner"].unique()
    return [f"{format_list(names, max_count=6)}: {note}" for note, names in learners.items()]


def build_further_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the other metrics, collapsed."""
    metrics = view.tables["metrics"]
    rows = metrics[~metrics["metric"].isin([*view.headline, *view.threshold_metrics])]
    if rows["estimate"].notna().any():
        yield Details("Other scores" + view.suffix, list(_build_metric_blocks(view, rows)))
    rows = view.select_metrics("metrics", view.threshold_metrics)
    if rows["estimate"].notna().any():
        notes = view.get_notes("scoring", "threshold")
        yield Details("At the threshold" + view.suffix, [*notes, *_build_metric_blocks(view, rows)])


def build_class_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the scores of each class against the rest."""
    table = view.tables["classes"]
    leading = [name for name in view.headline if name in set(table["metric"])]
    calibration = [
        name
        for name in table["metric"].unique()
        if view.declarations.get(name, {}).get("headline") and name not in leading
    ]
    is_leading = table["metric"].isin([*leading[:1], *calibration])
    yield from build_keyed_blocks(view, table[is_leading], "class")
    if (~is_leading).any():
        rows = table[~is_leading]
        grid = pivot_estimates(rows, ["metric", "class"], "learner", "metric", view.titles)
        yield Details(
            "Further measures", [grid, *_build_score_footnotes(view, rows, "class", "metric")]
        )


def build_contrast_blocks(view: ResultView) -> Iterator[Block]:
    """Yield the differences from the first learner, with the other pairs folded."""
    rows = view.select_metrics("contrasts", view.compared_metrics or view.headline[:3])
    rows = rows.assign(pair=rows["learner"] + " \u2212 " + rows["reference"])
    is_first = rows["reference"].isin(rows["reference"].head(1))
    yield from build_difference_blocks(view, rows[is_first], ["pair"])
    if other_count := rows.loc[~is_first, "pair"].nunique():
        blocks = build_difference_blocks(view, rows[~is_first], ["pair"])
        yield Details(f"Other pairs ({other_count})", list(blocks))


def _build_metric_blocks(view: ResultView, rows: pd.DataFrame) -> Iterator[Block]:
    defined = rows[rows.groupby("metric")["estimate"].transform("count") > 0]
    defined = mark_best(defined, view.declarations)
    yield pivot_estimates(defined, ["metric"], "learner", "metric", view.titles)
    yield from _build_score_footnotes(view, rows, "learner", "metric")


def _build_score_footnotes(view: ResultView, rows: pd.DataFrame, *keys: str) -> Iterator[Block]:
    """Omit the notes of the fits, which every score repeats and `list_fit_notes` gives once."""
    fit_notes = set(view.select_notes("training", "fit")["note"].str.split("; ").explode())
    notes = [
        join_notes(*(n for n in cell.split("; ") if n not in fit_notes))
        for cell in rows["note"].fillna("")
    ]
    return build_footnotes(rows.assign(note=notes), *keys)


def build_keyed_blocks(view: ResultView, rows: pd.DataFrame, *keys: str) -> Iterator[Block]:
    row_keys = [*keys, "learner"] if len(view.learners) > 1 else list(keys)
    yield pivot_estimates(rows, row_keys, "metric", "metric", view.titles)
    yield from _build_score_footnotes(view, rows, keys[0], "learner", "metric")


def build_difference_blocks(
    view: ResultView, rows: pd.DataFrame, keys: list[str]
) -> Iterator[Block]:
    """Yield a grid with each metric's differences, followed by their adjusted p-values."""
    if rows.empty:
        return
    grid = pivot_estimates(rows, keys, "metric", "metric", view.titles)
    if rows["p_adjusted"].notna().any():
        p_values = {
            tuple(row[:-1]): row[-1] for row in rows[[*keys, "metric", "p_adjusted"]].values
        }
        header, body = grid.header[: len(keys)], [row[: len(keys)] for row in grid.rows]
        for index, metric in enumerate(grid.header[len(keys) :], start=len(keys)):
            header += [metric, "p"]
            for cells, row in zip(body, grid.rows, strict=True):
                p_value = p_values.get((*row[: len(keys)], metric), float("nan"))
                cells += [row[index], format_p_value(p_value)]
        grid = Grid(header, body, len(keys))
    yield grid
    yield from build_footnotes(rows, *keys, "metric")


def mark_best(metrics: pd.DataFrame, declarations: Mapping[str, Any]) -> pd.DataFrame:
    """Add a boolean `best` column that flags each metric's best estimate, including ties."""

    def flag_best(values: pd.Series[float]) -> pd.Series[bool]:
        better = declarations[str(values.name)]["better"]
        if better is None or values.count() < 2:
            return pd.Series(False, values.index)
        sign = {"lower": 1, "higher": -1}.get(better)
        loss = (values - better).abs() if sign is None else sign * values
        return pd.Series(np.isclose(loss, loss.min(), rtol=1e-12, atol=1e-14), values.index)

    return metrics.assign(best=metrics.groupby("metric")["estimate"].transform(flag_best))
