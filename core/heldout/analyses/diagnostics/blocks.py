"""Blocks for a report's findings, and its overall, marginal, conditional and tail tables."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from heldout.analyses.view import Tables
from heldout.errors import format_list
from heldout.reporting.blocks import Block, Bullets, Details, Heading, truncate_list
from heldout.reporting.grids import (
    build_footnotes,
    build_grid,
    pivot_estimates,
    transpose_grid,
)
from heldout.reporting.titles import Titles

_MAX_ROWS = 40
_MAX_LIST_ITEMS = 12
# With more outcomes, a summary has one row for each in place of the four tables.
_MAX_DETAILED_OUTCOMES = 3
_MAX_RANKING_SCORES = 2
# A summary that has room for fewer rows of each table omits `conditional` and `tail`.
_MIN_FOUR_TABLE_ROWS = 6
_TABLE_NAMES = ("overall", "marginal", "conditional", "tail")
_KEY_COLUMNS = ("outcome", "horizon", "class", "group", "covariate", "level", "side")
_COLUMN_ABBREVIATIONS = {"location_drift": "location", "scale_drift": "scale"}
_TITLES = {
    "location_se": "Location SE",
    "location_p_holm": "Location p (Holm)",
    "scale_se": "Scale SE",
    "scale_p_holm": "Scale p (Holm)",
    "tail_level": "Tail",
}
_CAPTIONS = {
    "conditional": (
        "Location is the mean z-score, or the observed minus the predicted risk. Scale is the "
        "variance of z, or the calibration slope, minus one. Along a number, each is the largest "
        "drift of a smooth, which is tested for flatness. The p-values are Holm-adjusted for this "
        "table's tests. They do not follow from the SE: a slope, for example, has a score test, "
        "and its SE can be far too small if a few predictions are extreme."
    ),
    "tail": "The p-values are not adjusted for the number of tests.",
}
_UNADJUSTED_P_COLUMNS = ["location_p", "scale_p"]


def build_report_summary(tables: Tables, label: str, limit: int) -> Iterator[Block]:
    """Yield a report as it is printed. `limit` bounds the lists and the tables' rows."""
    titles, suffix = Titles.from_plugins("metric"), f" ({label})" if label else ""
    yield _build_heading(tables, label)
    if tables["overall"]["outcome"].nunique() > _MAX_DETAILED_OUTCOMES:
        yield from _build_ranking(tables, titles, 2 * limit)
        yield Heading("Findings")
        yield build_finding_list(tables, limit)
        yield _describe_other_tables(tables)
    elif limit >= _MIN_FOUR_TABLE_ROWS:
        yield build_finding_list(tables, limit)
        yield from build_four_tables(tables, titles, suffix, 1, limit, show_captions=False)
        yield from _build_interval_blocks(tables, titles, 4 * limit)
    else:
        yield build_finding_list(tables, 2 * limit)
        if len(tables["metrics"]):
            yield from _build_interval_blocks(tables, titles, 6 * limit, limit + 1)
        else:
            yield from build_four_tables(
                tables, titles, suffix, 1, 2 * limit, ["overall", "marginal"]
            )
        yield _describe_other_tables(tables)
    yield Heading("Notes")
    yield _build_note_list(tables, min(limit + 2, 5))


def build_report_document(tables: Tables, label: str, figures: list[Block]) -> Iterator[Block]:
    """Yield a report's page. `label` marks reused rows."""
    titles = Titles.from_plugins("metric")
    yield _build_heading(tables, label)
    yield build_finding_list(tables)
    has_many_outcomes = tables["overall"]["outcome"].nunique() > _MAX_DETAILED_OUTCOMES
    if has_many_outcomes:
        yield from _build_ranking(tables, titles, _MAX_ROWS)
    yield from _build_interval_blocks(tables, titles, 10 * _MAX_ROWS)
    if figures:
        yield from (Heading("Figures"), *figures)
    suffix = f" ({label})" if label else ""
    blocks = list(build_four_tables(tables, titles, suffix, 3 if has_many_outcomes else 1))
    yield from [Details("The four tables", blocks)] if has_many_outcomes else blocks
    if (notes := _build_note_list(tables, _MAX_LIST_ITEMS)).items:
        yield from (Heading("Notes"), notes)


def build_finding_list(tables: Tables, limit: int = _MAX_LIST_ITEMS) -> Bullets:
    """List the findings, those of the worst outcome first."""
    findings, show_outcome = _sort_worst_first(tables["findings"], tables), _has_outcomes(tables)
    items = [
        (f"{name}: " if show_outcome and name else "") + text
        for name, text in findings[["outcome", "finding"]].to_numpy()
    ]
    return truncate_list(items, limit, "in `findings`")


def build_four_tables(
    tables: Tables,
    titles: Titles,
    suffix: str,
    level: int,
    max_rows: int = _MAX_ROWS,
    names: Sequence[str] = _TABLE_NAMES,
    *,
    show_captions: bool = True,
) -> Iterator[Block]:
    """Yield the tables, omitting the outcome column if there is one outcome."""
    for name in names:
        if len(table := _sort_worst_first(tables[name], tables)):
            hidden_columns = ["label"] if _has_outcomes(tables) else ["label", "outcome"]
            yield Heading(name.title() + suffix, level)
            if show_captions and name in _CAPTIONS:
                yield _CAPTIONS[name]
            table = table.drop(columns=hidden_columns, errors="ignore")
            yield from _build_table_blocks(name, table, titles, max_rows)


def name_outcomes(names: list[str]) -> str:
    """List a few outcomes, or count many."""
    return (
        format_list(names) if len(names) <= _MAX_DETAILED_OUTCOMES else f"{len(names):,} outcomes"
    )


def rank_outcomes(tables: Tables) -> pd.DataFrame:
    """Return each outcome's count of findings and smallest adjusted p-value, worst first.

    Outcomes without a finding follow, by their smallest p-value in `conditional` or `tail`.
    """
    findings = tables["findings"].query("kind == 'miscalibration'").groupby("outcome")["p_adjusted"]
    tests = [(tables["conditional"], column) for column in _UNADJUSTED_P_COLUMNS]
    minima = [t.groupby("outcome")[c].min() for t, c in [*tests, (tables["tail"], "p_value")]]
    ranking = pd.DataFrame(index=pd.Index(tables["overall"]["outcome"].unique(), name="outcome"))
    ranking["findings"] = findings.size().reindex(ranking.index, fill_value=0)
    ranking["p_adjusted"] = findings.min().astype(float)
    ranking["p_value"] = pd.concat(minima, axis="columns").astype(float).min(axis="columns")
    return ranking.sort_values(["p_adjusted", "p_value"], kind="stable").drop(columns="p_value")


def _describe_other_tables(tables: Tables) -> str:
    metrics = " `metrics`," * (len(tables["metrics"]) > 0)
    return f"The rest is in `findings`,{metrics} `overall`, `marginal`, `conditional` and `tail`."


def _has_outcomes(tables: Tables) -> bool:
    return tables["overall"]["outcome"].nunique() > 1


def _sort_worst_first(table: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    if not _has_outcomes(tables):
        return table
    ranks = {name: rank for rank, name in enumerate(rank_outcomes(tables).index)}
    return table.sort_values("outcome", key=lambda names: names.map(ranks), kind="stable")


def _build_heading(tables: Tables, label: str) -> Heading:
    title = f"Assessment of {name_outcomes(list(tables['overall']['outcome'].unique()))}"
    return Heading(f"{title} ({label}: not a held-out assessment)" if label else title)


def _build_ranking(tables: Tables, titles: Titles, max_rows: int) -> Iterator[Block]:
    ranking = rank_outcomes(tables)
    overall = tables["overall"].drop_duplicates("outcome").set_index("outcome")
    scores = overall.select_dtypes("number").dropna(axis="columns", how="all")
    shown = "" if len(ranking) <= max_rows else f" These are the worst {max_rows}."
    flagged_count = (ranking["findings"] > 0).sum()
    yield f"Miscalibration was found in {flagged_count:,} of {len(ranking):,} outcomes.{shown}"
    rows = ranking.join(scores.iloc[:, :_MAX_RANKING_SCORES]).head(max_rows)
    yield build_grid(rows.reset_index(), titles)


def _build_interval_blocks(
    tables: Tables, titles: Titles, max_rows: int, max_group_count: int | None = None
) -> Iterator[Block]:
    if len(tables["metrics"]):
        subgroups = tables["subgroups"]
        subgroups = subgroups.assign(group=subgroups["by"] + " = " + subgroups["group"])
        groups = subgroups["group"].unique()
        subgroups = subgroups[subgroups["group"].isin(shown := groups[:max_group_count])]
        parts = [t for t in (tables["metrics"].assign(group="all"), subgroups) if len(t)]
        rows = pd.concat(parts, ignore_index=True).dropna(subset="estimate")
        rows = _sort_worst_first(rows.assign(metric=rows["metric"].map(titles.get)), tables)
        if "threshold" in rows:
            rows["metric"] += [f" at {t:g}" if pd.notna(t) else "" for t in rows["threshold"]]
        keys = [key for key in ("outcome", "horizon", "class") if key in rows]
        keys = [*(key for key in keys if rows[key].nunique() > 1), "metric"]
        grid = pivot_estimates(rows, keys, "group", "metric", titles)
        yield Heading("Estimates with 95% intervals")
        yield grid.head(max_rows)
        if len(grid.rows) > max_rows:
            yield f"These are the first {max_rows} of {len(grid.rows):,} rows; see `metrics`."
        if len(shown) < len(groups):
            yield f"These are the first {len(shown)} of {len(groups):,} groups; see `subgroups`."


def _build_table_blocks(
    name: str, table: pd.DataFrame, titles: Titles, max_rows: int
) -> Iterator[Block]:
    row_count = len(table)
    if "covariate" in table:
        table = _drop_repeated_tests(table)
    if "by" in table:
        group = table["group"].where(table["by"] == "", table["by"] + " = " + table["group"])
        hidden_columns = ["by"] if group.any() else ["by", "group"]
        table = table.assign(group=group.replace("", "all")).drop(columns=hidden_columns)
    if "horizon" in table:
        table = table.assign(horizon=table["horizon"].map("{:g}".format))
    rows, criterion = table.head(max_rows), f"first {max_rows}"
    if tested := [column for column in (*_UNADJUSTED_P_COLUMNS, "p_value") if column in table]:
        ranks = table[tested].min(axis="columns").rank(method="first", na_option="bottom")
        rows, criterion = table[ranks <= max_rows], f"{max_rows} most significant"
        rows = rows.drop(columns=_UNADJUSTED_P_COLUMNS, errors="ignore")
    keys = [key for key in _KEY_COLUMNS if key in table]
    columns = [*keys, *rows.columns.drop([*keys, "note"])]
    cells = rows[columns].astype(dict.fromkeys(keys, str)).rename(columns=_COLUMN_ABBREVIATIONS)
    grid = build_grid(cells, titles.extend(_TITLES), len(keys))
    is_transposed = (
        keys == ["group"] and len(rows) <= 6 and (len(rows) > 1 or len(columns) <= max_rows)
    )
    yield transpose_grid(grid) if is_transposed else grid
    if len(rows) < len(table):
        yield f"These are the {criterion} of the {row_count:,} rows of `{name}`."
    if "covariate" in keys:
        keys = [key for key in keys if key not in ("group", "level")]
        rows = rows.assign(covariate=list(map(_format_covariate, rows.to_dict("records"))))
    if {"side", "tail_level"} <= set(rows):  # a note concerns one tail, and not its whole side
        labels = rows["side"] + rows["tail_level"].map(lambda level: f" {100 * level:g}%")
        rows = rows.assign(side=labels)
    for notes in build_footnotes(rows, *keys):
        yield truncate_list(notes.items, max_rows, f"in `{name}`", is_footnote=True)


def _drop_repeated_tests(table: pd.DataFrame) -> pd.DataFrame:
    """Drop a group's row of `conditional` if the group has all the rows of that level."""
    keys = [table[key] for key in _KEY_COLUMNS if key in table and key != "group"]
    is_overall = table["by"] == ""
    overall_counts = table["n"].where(is_overall).groupby(keys, dropna=False).transform("max")
    return table[is_overall | (table["n"] != overall_counts)]


def _format_covariate(row: Mapping[Hashable, Any]) -> str:
    """Name a row of `conditional`, as in "sex = male where site = a"."""
    level, group = row.get("level", ""), row.get("group", "all")
    return (
        f"{row['covariate']}{f' = {level}' * (level != '')}{f' where {group}' * (group != 'all')}"
    )


def _build_note_list(tables: Tables, limit: int) -> Bullets:
    """List the notes that are not findings too. That on `uncertainty` is routine, so it is last."""
    rows = tables["notes"][~tables["notes"]["note"].isin(tables["findings"]["finding"])]
    rows = rows.sort_values("kind", key=lambda kinds: kinds == "uncertainty", kind="stable")
    notes = rows.groupby("note", sort=False)["outcome"].agg(list)
    outcome_count = tables["overall"]["outcome"].nunique()
    items = [
        f"{format_list(names, max_count=3)}: {note}"
        if names[0] and len(names) < outcome_count
        else str(note)
        for note, names in notes.items()
    ]
    return truncate_list(items, limit, "in `notes`", is_footnote=True)
