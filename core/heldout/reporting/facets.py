"""Splitting of tables into panels, by horizon and by class."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from heldout.reporting import canvas

_MAX_PANELS = 24


def split_facets(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Return the rows of each horizon or class by their title, or all the rows under ''."""
    if "horizon" in table:
        return {f"Horizon {key:g}": rows for key, rows in table.groupby("horizon", sort=False)}
    if "class" in table:
        return {f"Class {key}": rows for key, rows in table.groupby("class", sort=False)}
    return {"": table}


def select_facet(table: pd.DataFrame, title: str) -> pd.DataFrame:
    """Return the rows of the facet `title`."""
    return split_facets(table).get(title, table.head(0))


def split_by_learner(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in table.groupby("learner", sort=False)}


def split_by_facet_and_learner(table: pd.DataFrame) -> dict[tuple[str, ...], pd.DataFrame]:
    """Split a table into the rows of each learner at each horizon or class.

    Args:
        table: A table with the column `learner`.

    Returns:
        The rows, by learner and title. The title is "" without a `horizon` or `class` column.
    """
    return {
        (learner, facet): rows
        for facet, part in split_facets(table).items()
        for learner, rows in split_by_learner(part).items()
    }


def create_facets[K: str | tuple[str, ...], T](
    parts: Mapping[K, T], column_count: int = 3, **layout: Any
) -> tuple[Figure, list[tuple[Axes, K, T]]]:
    """Create a panel for each of the first 24 parts. A note says if some are left out.

    Args:
        parts: What each panel shows, by its title.
        column_count: The largest number of panels in a row.
        **layout: Further arguments of `create_panels`.

    Returns:
        The figure, and each panel with its title and part.
    """
    keys = list(parts)[:_MAX_PANELS]
    figure, axes = canvas.create_panels(keys, column_count, **layout)
    if len(parts) > len(keys):
        canvas.add_note(figure, f"The first {len(keys)} of {len(parts):,} panels.")
    return figure, [(panel, key, parts[key]) for panel, key in zip(axes, keys, strict=True)]


def count_columns(learner_count: int, panel_count: int) -> int:
    """Return a column count under which each learner keeps to one column, where that fits."""
    if learner_count == 2 and panel_count > 6:
        return 4
    return learner_count if 1 < learner_count <= 4 and panel_count > learner_count else 3
