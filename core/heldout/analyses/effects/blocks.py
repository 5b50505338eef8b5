"""Blocks for the effects of an exposure."""

from collections.abc import Iterator

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.effects.outcome_regression import ESTIMATORS
from heldout.analyses.effects.sentences import (
    describe_comparison,
    describe_omitted_covariates,
    describe_population,
    get_population_title,
    select_main_estimand,
)
from heldout.analyses.effects.tables import UNREPRESENTED_COLUMNS
from heldout.analyses.view import ResultView
from heldout.reporting.blocks import (
    Block,
    Details,
    FigureBlock,
    Heading,
    format_p_value,
    truncate_list,
)
from heldout.reporting.grids import (
    build_footnotes,
    build_grid,
    format_interval_suffix,
    pivot_estimates,
)

_SD_COLUMNS = ("sd_unexposed", "sd_exposed", "sd_difference", "instability")
# With more, one learner's other tables would displace the comparison of them all.
_MAX_DETAILED_LEARNERS = 2
# A table of up to this many rows is printed whole, since the user asked for each of them.
_MIN_SUMMARY_ROWS = 8


def build_blocks(view: ResultView) -> Iterator[Block]:
    yield Heading(f"Effect of {view.study['exposure']}")
    study = view.study
    level = None if study["exposed"] is None else str(study["exposed"])
    yield f"The means and effects describe {describe_population(study, level)}."
    yield from view.get_notes("effects")
    yield from describe_omitted_covariates(study)
    yield FigureBlock("effects")
    for part in view.split_by_horizon():
        yield from _build_estimates(part)
    if len(overlap := view.tables["overlap"]):
        yield Heading("Overlap", 2)
        yield (
            "Each group's size, its effective size after weighting, how many of its weights "
            "reached their bound, and the quantiles of its propensities."
        )
        keys = _list_keys(view, "group")
        table = overlap[[*keys, *overlap.columns.drop(["level", "group", *UNREPRESENTED_COLUMNS])]]
        yield build_grid(table, view.titles, len(keys))
        yield FigureBlock("overlap")


def build_summary_tables(view: ResultView, max_row_count: int) -> Iterator[Block]:
    """Yield the main estimand and then, for the first learner, the others and the subgroups'."""
    study, learner = view.study, view.learners[0]
    label, effects = select_main_estimand(study)["label"], view.tables["effects"]
    rows = effects[effects["estimand"] == label]
    if rows["estimate"].isna().all():
        return
    level = None if study["exposed"] is None else rows["level"].iloc[0]
    exposure = study["exposure"] if level is None else describe_comparison(study, level)
    yield Heading(
        f"{label} for {exposure} in {get_population_title(study)}" + format_interval_suffix(rows)
    )
    rows = rows.sort_values(
        "learner", key=lambda s: pd.Index(s.unique()).get_indexer(s), kind="stable"
    )
    keys = ["learner"] * (len(view.learners) > 1 or level is not None)
    level_count = min(rows["level"].nunique(), _MIN_SUMMARY_ROWS)
    yield from _pivot_estimators(view, rows, keys, max(max_row_count, level_count))
    yield f"The effects describe {describe_population(study, level)}."
    for footnotes in build_footnotes(rows.assign(estimator=_get_titles(view, rows)), "estimator"):
        yield truncate_list(footnotes.items, max(max_row_count // 4, 1), "in `effects`")
    if len(view.learners) > _MAX_DETAILED_LEARNERS:
        return
    subgroups = view.tables["subgroup_effects"]
    groups = list(map("{} = {}".format, subgroups["by"], subgroups["group"], strict=True))
    subgroups = subgroups.assign(group=groups)
    for title, key, table in (
        ("Other estimands", "estimand", effects[effects["estimand"] != label]),
        (f"{label} by group", "group", subgroups[subgroups["estimand"] == label]),
    ):
        if len(rows := table[table["learner"] == learner]):
            suffix = f", with {learner}" * (len(view.learners) > 1) + format_interval_suffix(rows)
            yield Heading(title + suffix)
            yield from _pivot_estimators(view, rows, [key], max(max_row_count, _MIN_SUMMARY_ROWS))


def _get_titles(view: ResultView, rows: pd.DataFrame) -> pd.Series:
    return rows["estimator"].map(view.titles.get)


def _pivot_estimators(
    view: ResultView, rows: pd.DataFrame, keys: list[str], max_row_count: int
) -> Iterator[Block]:
    """Yield a table with a column for each estimator, by `keys` and any level and horizon."""
    keys = [*keys, *_list_keys(view)]
    if "horizon" in rows:
        keys, rows = [*keys, "horizon"], rows.assign(horizon=rows["horizon"].map("{:g}".format))
    rows = rows.assign(estimator=_get_titles(view, rows))
    grid = pivot_estimates(rows, keys, "estimator", "estimand", view.titles)
    yield grid.head(max_row_count)
    if len(grid.rows) > max_row_count:
        yield f"These are the first {max_row_count} of {len(grid.rows)} rows."


def _drop_repeated_learners(rows: pd.DataFrame) -> pd.DataFrame:
    """Return one estimator's rows, without the outcome models' names if they make no difference."""
    if ESTIMATORS[rows["estimator"].iloc[0]].uses_learners:
        return rows
    unique = rows.assign(learner="Propensity only").drop_duplicates()
    return unique if len(unique) * rows["learner"].nunique() == len(rows) else rows


def _list_keys(view: ResultView, *keys: str) -> list[str]:
    """Return `keys`, after `level` if the exposure has more than two."""
    return ["level", *keys] if view.study["exposed"] is None else list(keys)


def _build_estimates(view: ResultView) -> Iterator[Block]:
    """Yield a table for each estimator, with subgroups and test scores folded."""
    keys = _list_keys(view, "learner")
    population = f", in {get_population_title(view.study)}" * (view.study["population"] != "all")
    for estimator, rows in view.tables["effects"].groupby("estimator", sort=False):
        rows = _drop_repeated_learners(rows)
        title = view.titles.get(str(estimator)) + view.suffix + population
        title += format_interval_suffix(rows)
        yield Heading(title, 2)
        yield pivot_estimates(rows, keys, "estimand", "estimand", view.titles)
        yield from build_footnotes(rows, *keys, "estimand")
    keys, contrasts = _list_keys(view, "group", "learner"), view.tables["effect_contrasts"]
    for by, rows in view.tables["subgroup_effects"].groupby("by", sort=False):
        blocks: list[Block] = []
        for estimator, part in rows.groupby("estimator", sort=False):
            part = _drop_repeated_learners(part)
            blocks += [
                Heading(view.titles.get(str(estimator)) + format_interval_suffix(part), 3),
                pivot_estimates(part, keys, "estimand", "estimand", view.titles),
                *build_footnotes(part, *keys, "estimand"),
            ]
            selected = contrasts[(contrasts["by"] == by) & (contrasts["estimator"] == estimator)]
            blocks += _build_contrasts(selected, keys, view) if len(selected) else ()
        yield Details(f"Effects by {by}{view.suffix}{population}", blocks)
    if len(view.tables["joined"]):
        yield Details("Test scores beside the effects" + view.suffix, list(_build_joined(view)))


def _build_contrasts(rows: pd.DataFrame, keys: list[str], view: ResultView) -> Iterator[Block]:
    yield (
        f"Against {rows['by'].iloc[0]} = {rows['reference'].iloc[0]}: the difference of the "
        "effects or, for a ratio, their ratio. The p-values have Holm's adjustment for the "
        "number of groups."
    )
    if ESTIMATORS[rows["estimator"].iloc[0]].needs_refits:
        yield (
            "A model without an interaction cannot show a difference, so each p-value is the "
            "larger of the refits' and that of AIPW, or 1 if their estimates disagree in direction."
        )
    rows = _drop_repeated_learners(rows)
    grid = pivot_estimates(rows, keys, "estimand", "estimand", view.titles)
    p_values = rows["p_adjusted"].to_numpy().reshape(len(grid.rows), -1)
    cells = [
        [
            *row[: len(keys)],
            *(
                cell if np.isnan(p) else f"{cell}, p {format_p_value(p)}"
                for cell, p in zip(row[len(keys) :], row_p_values, strict=True)
            ),
        ]
        for row, row_p_values in zip(grid.rows, p_values, strict=True)
    ]
    yield attrs.evolve(grid, rows=cells)
    yield from build_footnotes(rows, *keys, "estimand")


def _build_joined(view: ResultView) -> Iterator[Block]:
    table = view.tables["joined"]
    table = table[[name for name in table if not str(name).endswith(("_lower", "_upper"))]]
    rows = table[table["estimator"] == table["estimator"].iloc[0]].dropna(axis="columns", how="all")
    if len(instability := view.tables["instability"]):
        sd_by_learner = np.sqrt(instability.groupby("learner")["variance"].mean())
        rows = rows.assign(instability=rows["learner"].map(sd_by_learner))
    sd_columns = [name for name in rows if name in _SD_COLUMNS]
    keys = _list_keys(view, "learner")
    values = rows.columns.drop(["learner", "estimator", "level", *sd_columns])
    yield build_grid(rows[[*keys, *values]], view.titles, len(keys))
    if sd_columns:
        yield build_grid(rows[[*keys, *sd_columns]], view.titles, len(keys))
    text = f"Estimator: {view.titles.get(rows['estimator'].iloc[0])}."
    if "sd_difference" in rows:
        text += (
            " The SD columns show how predictions vary across people; they are not standard errors."
        )
    if len(instability):
        text += " Instability is the typical SD of one person's fitted value from refit to refit."
    yield text
