"""The scores within groups, and how much they differ."""

from collections.abc import Iterator
from typing import Any, ClassVar

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.groups.blocks import build_pooled_blocks, build_subgroup_blocks
from heldout.analyses.groups.pooling import MIN_POOLED_GROUP_COUNT, POOLED_COLUMNS
from heldout.analyses.groups.tables import (
    GROUP_CONTRAST_COLUMNS,
    build_group_contrasts_table,
    build_pooled_table,
    select_pooled_groups,
)
from heldout.analyses.output import AnalysisOutput, concatenate_tables
from heldout.analyses.view import ResultView
from heldout.errors import format_list
from heldout.reporting.blocks import (
    Block,
    FigureBlock,
    Heading,
    join_findings,
)
from heldout.reporting.section import Plot, Section
from heldout.scoring.tables import METRIC_COLUMNS, build_subgroups_table
lazy from heldout.analyses.groups.plots import plot_pooled

_CAPTION = (
    "Each group's estimate with its 95% interval, and the random-effects estimate (diamond). For "
    "five or more sites, the bar is the 95% prediction interval for a new one."
)


class Groups(Analysis):
    """The scores within each group of each `by` column, and within each held-out group.

    Tables:
        subgroups: As `metrics`, within each group.
        group_contrasts: Each group's scores minus those of the column's largest group.
        pooled: Random-effects means over held-out groups, or over five or more `by` groups, with
            the prediction interval for a new group. `p_value` tests homogeneity.
    """

    name = "groups"
    columns: ClassVar = {
        "subgroups": " ".join(["by", "group", *METRIC_COLUMNS]),
        "group_contrasts": " ".join(GROUP_CONTRAST_COLUMNS),
        "pooled": " ".join(POOLED_COLUMNS),
    }

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        run, parts = context._run, []
        by, scores = list(dict.fromkeys(group.by for group in run.evaluator.groups)), run.scores
        pooled = select_pooled_groups(run.evaluator.groups, run.evaluator.held_out_columns)
        for view in (view for view in scores.overall if view.is_primary):
            tables = {"subgroups": build_subgroups_table(run.evaluation, scores, view)}
            if by:
                by_group = {group: by_view[view] for group, by_view in scores.by_group.items()}
                tables["group_contrasts"] = build_group_contrasts_table(by_group)
                tables["pooled"] = build_pooled_table(
                    tables["subgroups"], {group: by_group[group] for group in pooled}, view.outcome
                )
            parts.append(view.label_tables(tables))
        settings: dict[str, Any] = {"by": by, "sites": list(run.evaluator.site_columns)}
        if run.evaluator.cluster_column is not None and not run.is_development:
            settings["within_clusters"] = run.evaluator.cluster_column
        return AnalysisOutput(
            tables=concatenate_tables(parts), failures=scores.list_failures(), settings=settings
        )

    @classmethod
    def present(cls, view: ResultView) -> Section | None:
        if view.tables["subgroups"].empty:
            return None
        is_pooled = len(view.tables["pooled"]) > 0
        methods = [f"Scores were also computed by {format_list(view.study['by'], max_count=40)}."]
        has_estimates = bool(view.tables["pooled"]["estimate"].notna().any())
        if has_estimates:
            methods.append(
                "They were pooled over the groups by a random-effects model (REML), with "
                "Hartung-Knapp limits."
            )
        if (column := view.study.get("within_clusters")) and view.study["resampler"] is not None:
            methods.append(f"The intervals for each {column} are from resamples within it.")
        return Section(
            figures={"pooled": Plot(_CAPTION, lambda: plot_pooled(view))} if is_pooled else {},
            findings=_describe_heterogeneity(view),
            blocks=_build_blocks(view),
            methods=methods,
            checklist=["23a (subgroups)", *["12d, 23b"] * has_estimates],
        )


def _describe_heterogeneity(view: ResultView) -> Iterator[str]:
    """With classes, a loss does not count, since it varies with the event rate."""
    labels = [
        label
        for label, declared in view.declarations.items()
        if declared["headline"]
        and not (
            view.outcome.has_classes
            and isinstance(declared["better"], str)
            and not declared["ranking"]
        )
    ]
    pooled = view.tables["pooled"]
    flagged = pooled[pooled["metric"].isin(labels) & (pooled["p_value"] < 0.05)]
    for learner, rows in flagged.groupby("learner", sort=False):
        findings = []
        for row in rows.to_dict("records"):
            horizon = f" at horizon {row['horizon']:g}" if "horizon" in row else ""
            text = f"{row['metric']}{horizon} varies by {row['by']} (I\u00b2 {row['i2']:.0%})."
            if row["by"] in view.study["sites"]:
                limits = f"{row['prediction_lower']:.3g} to {row['prediction_upper']:.3g}"
                text += (
                    f" In a new group, expect {limits}."
                    if row["group_count"] >= MIN_POOLED_GROUP_COUNT
                    else " The groups are too few to predict its range in a new one."
                )
            findings.append(text)
        yield join_findings(str(learner), findings, "The pooled estimates show")


def _build_blocks(view: ResultView) -> Iterator[Block]:
    yield Heading("Subgroups")
    yield from view.build_by_horizon(build_subgroup_blocks)
    if len(view.tables["pooled"]):
        yield Heading("Heterogeneity")
        yield (
            "Random-effects estimates across the groups. I\u00b2 is the share of their variation "
            "that is beyond chance."
        )
        yield FigureBlock("pooled")
        yield from view.build_by_horizon(build_pooled_blocks)
