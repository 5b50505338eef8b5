"""Conversion of a view from the labels of the tables to those of a printed report."""

from collections.abc import Mapping
from typing import Any

import attrs
import pandas as pd

from heldout.analyses.view import ResultView
from heldout.reporting.blocks import format_threshold
from heldout.reporting.titles import Titles


def relabel_view(view: ResultView, include_learners: bool = True) -> ResultView:
    """Replace labels with display names, in the tables and in the study alike.

    A metric at each of several thresholds becomes a metric of its own.
    """
    titles = Titles.from_plugins("metric", view.study["metrics"])
    learner_titles = _get_learner_titles(view) if include_learners else {}
    by_column = {"metric": titles.overrides, "learner": learner_titles, "reference": learner_titles}
    tables = {}
    for name, table in view.tables.items():
        # In `group_contrasts`, the reference is a group.
        columns = [c for c in by_column if c in table and (c != "reference" or "by" not in table)]
        tables[name] = table.assign(**{c: map_values(table[c], by_column[c]) for c in columns})
    study = dict(view.study)
    for key, mapping in {"metrics": titles.overrides, "learners": learner_titles}.items():
        if key in study:
            study[key] = [e | {"label": mapping.get(e["label"], e["label"])} for e in study[key]]
    reports = {learner_titles.get(label, label): part for label, part in view.reports.items()}
    view = attrs.evolve(view, study=study, tables=tables, reports=reports, titles=titles)
    return _expand_thresholds(view) if isinstance(study.get("threshold"), list) else view


def _get_learner_titles(view: ResultView) -> dict[str, str]:
    if "fit" in view.study:  # `assess` records only the label, which by default is the name
        installed = Titles.from_plugins("learner").overrides
        return {label: installed.get(label, label) for label in view.learners}
    learners = view.study.get("learners", [])
    titles = Titles.from_plugins("learner", learners) if learners else Titles({})
    return {entry["label"]: titles.get(entry["label"]) for entry in learners}


def map_values(values: pd.Series[Any], mapping: Mapping[str, str]) -> pd.Series[Any]:
    return values.map({value: mapping.get(value, value) for value in values.unique()})


def _expand_thresholds(view: ResultView) -> ResultView:
    tables, names = dict(view.tables), view.threshold_metrics
    for name, table in view.tables.items():
        if {"metric", "threshold"} <= set(table.columns):
            has_threshold = table["metric"].isin(names) & table["threshold"].notna()
            suffixes = table["threshold"].map(lambda t: f" at {format_threshold(t)}").astype(str)
            labels = table["metric"].astype(str) + suffixes.where(has_threshold, "")
            tables[name] = table.assign(metric=labels).drop(columns="threshold").drop_duplicates()
    suffix_list = [f" at {format_threshold(threshold)}" for threshold in view.study["threshold"]]
    metrics = [
        entry | {"label": entry["label"] + suffix, "base_label": entry["label"]}
        for entry in view.study["metrics"]
        for suffix in (suffix_list if entry["label"] in names else [""])
    ]
    return attrs.evolve(view, tables=tables, study={**view.study, "metrics": metrics})
