"""Blocks for the effects of an exposure."""

from collections.abc import Iterator

import numpy as np

from heldout.analyses.view import ResultView
from heldout.reporting.blocks import Block, Details, Heading
from heldout.reporting.grids import (
    build_footnotes,
    build_grid,
    format_interval_suffix,
    pivot_estimates,
)

_SD_COLUMNS = ("sd_unexposed", "sd_exposed", "sd_difference", "instability")


def build_effect_blocks(view: ResultView) -> Iterator[Block]:
    """Yield a table for each estimator, with subgroups and test scores folded."""
    for estimator, rows in view.tables["effects"].groupby("estimator", sort=False):
        title = view.titles.get(str(estimator)) + view.suffix + format_interval_suffix(rows)
        yield Heading(title, 2)
        yield pivot_estimates(rows, ["learner"], "estimand", "estimand", view.titles)
        yield from build_footnotes(rows, "learner", "estimand")
    for by, rows in view.tables["subgroup_effects"].groupby("by", sort=False):
        blocks: list[Block] = []
        for estimator, part in rows.groupby("estimator", sort=False):
            blocks += [
                Heading(view.titles.get(str(estimator)) + format_interval_suffix(part), 3),
                pivot_estimates(part, ["group", "learner"], "estimand", "estimand", view.titles),
                *build_footnotes(part, "group", "learner", "estimand"),
            ]
        yield Details(f"Effects by {by}{view.suffix}", blocks)
    if len(view.tables["joined"]):
        yield Details("Test scores beside the effects" + view.suffix, list(_build_joined(view)))


def _build_joined(view: ResultView) -> Iterator[Block]:
    table = view.tables["joined"]
    table = table[[name for name in table if not str(name).endswith(("_lower", "_upper"))]]
    rows = table[table["estimator"] == table["estimator"].iloc[0]].dropna(axis="columns", how="all")
    if len(instability := view.tables["instability"]):
        sd_by_learner = np.sqrt(instability.groupby("learner")["variance"].mean())
        rows = rows.assign(instability=rows["learner"].map(sd_by_learner))
    sd_columns = [name for name in rows if name in _SD_COLUMNS]
    yield build_grid(rows.drop(columns=["estimator", *sd_columns]), view.titles)
    if sd_columns:
        yield build_grid(rows[["learner", *sd_columns]], view.titles)
    text = f"Estimator: {view.titles.get(rows['estimator'].iloc[0])}."
    if "sd_difference" in rows:
        text += (
            " The SD columns show how predictions vary across people; they are not standard errors."
        )
    if len(instability):
        text += " Instability is the typical SD of one person's fitted value from refit to refit."
    yield text
