"""The four tables of each learner. They are computed when they are first needed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from heldout.analyses.context import AnalysisContext
from heldout.analyses.contract import Analysis
from heldout.analyses.diagnostics.blocks import build_finding_list, build_four_tables
from heldout.analyses.diagnostics.findings import describe_excluded_ideal, describe_intervals
from heldout.analyses.diagnostics.tables import build_report_tables, diagnose_learners
from heldout.analyses.output import (
    AnalysisOutput,
    complete_tables,
)
from heldout.analyses.scopes import describe_scope, get_prediction_scope
from heldout.analyses.view import ResultView, Tables
from heldout.errors import format_list
from heldout.messages import Note
from heldout.reporting.blocks import (
    Block,
    Details,
    FigureBlock,
    Heading,
    join_findings,
)
from heldout.reporting.section import Plot, Section
from heldout.scoring.evaluation import Evaluation
lazy from heldout.analyses.diagnostics import calibration_plot, centile_chart, plots

REPORT_COLUMNS = {
    "findings": "outcome finding p_adjusted kind",
    "overall": "outcome note",
    "marginal": "outcome by group note",
    "conditional": "outcome covariate level n",
    "tail": "outcome tail_level expected observed n se p_value",
    "metrics": "outcome metric estimate se lower upper n note",
    "subgroups": "outcome by group metric estimate se lower upper n note",
    "scores": "outcome row",
    "notes": "outcome note kind",
    "drift": "outcome covariate part value drift se measure by group",
    "calibration": "outcome group n events predicted observed se is_final",
    "calibration_curve": "outcome predicted observed lower upper share",
    "quantiles": "outcome level z worm worm_se coverage coverage_se",
    "centiles": "outcome covariate value observed",
}
# Each figure's table, function and caption.
_FIGURES: dict[str, tuple[str, Callable[..., Any], str]] = {
    "calibration": (
        "calibration",
        lambda *arguments: calibration_plot.plot_calibration(*arguments),
        "Observed against predicted risk; a calibrated model follows the diagonal. Points are up "
        "to ten groups and the line is a smooth curve, both with 95% limits. The grey bars show "
        "how the predicted risks are distributed. Curve and bars stop at the 1st and 99th "
        "percentiles of risk.",
    ),
    "centiles": (
        "centiles",
        lambda *arguments, **options: centile_chart.plot_centiles(*arguments, **options),
        "Predicted centiles, with the observed outcomes. Under a right model, 3% of the points lie "
        "below P3 all along the curve.",
    ),
    "worm": (
        "quantiles",
        lambda *arguments: plots.plot_worm(*arguments),
        "Worm plot. Under a right model the points stay near zero, mostly within the band. A "
        "rising worm means predictions that are too narrow, and a bowl means skew.",
    ),
    "coverage": (
        "quantiles",
        lambda *arguments: plots.plot_coverage(*arguments),
        "How far the coverage of each prediction interval is from its nominal level. Below zero, "
        "the intervals are too narrow.",
    ),
    "drift": (
        "drift",
        lambda *arguments: plots.plot_drift(*arguments),
        "Drift in location (left) and scale (right) along the numeric predictors, with pointwise "
        "95% bands.",
    ),
}


class Diagnostics(Analysis):
    """Calibration overall, by group, along covariates and in the tails, as `Result.reports`."""

    name = "diagnostics"

    def run(self, context: AnalysisContext) -> AnalysisOutput:
        """Nothing is computed yet, since the tables cost as much as a small study does."""
        return AnalysisOutput()

    @classmethod
    def present(cls, view: ResultView) -> Section:
        return Section(
            figures=collect_figures(_attach_metrics(view), view.learners),
            findings=_describe_calibration(view),
            blocks=_build_blocks(view),
        )


def build_learner_reports(evaluation: Evaluation, output: AnalysisOutput) -> Mapping[str, Tables]:
    """Return the tables of each learner's report, given the other analyses' `output`."""
    evaluator, metrics, reports = evaluation.evaluator, output.tables["metrics"], {}
    for label, diagnostics in diagnose_learners(evaluation).items():
        diagnostics.notes[:0] = [
            n for n in output.notes if n.stage == "data" or n.kind in ("censoring", "missing")
        ]
        if scope := get_prediction_scope(output.settings):
            diagnostics.notes.insert(0, Note("scoring", "caveat", describe_scope(scope)))
        else:  # a development study's `metrics` are corrected, unlike these predictions
            scores = metrics[metrics["learner"] == label]
            diagnostics.claims += describe_intervals(scores, evaluator.metrics)
        tables = build_report_tables({evaluator.outcome: diagnostics})
        reports[label] = complete_tables(tables, REPORT_COLUMNS)
    return reports


def collect_figures(
    reports: Mapping[str, Tables], labels: Sequence[str], **options: Any
) -> dict[str, Plot]:
    """Return the figures that apply, each with a panel for every report that has its table."""
    return {
        name: Plot(caption, partial(draw, panels, labels, **options))
        for name, (table, draw, caption) in _FIGURES.items()
        if (panels := {key: tables for key, tables in reports.items() if len(tables[table])})
    }


def _attach_metrics(view: ResultView) -> dict[str, Tables]:
    """Return each report with its learner's scores as `metrics`, labelled by metric name."""
    names = {metric["label"]: metric["name"] for metric in view.study["metrics"]}
    scores = view.tables["classes" if len(view.tables["classes"]) else "metrics"]
    scores = scores.assign(metric=scores["metric"].map(names))
    if get_prediction_scope(view.study):  # corrected scores do not describe these predictions
        scores = scores.head(0)
    return {
        label: {**tables, "metrics": scores[scores["learner"] == label]}
        for label, tables in view.reports.items()
    }


def _describe_corrected_scores(view: ResultView) -> Iterator[str]:
    """Yield a finding for each learner with a corrected score whose interval excludes its ideal."""
    for label, scores in view.tables["metrics"].groupby("learner", sort=False):
        texts = []
        for metric in view.study["metrics"]:
            ideal, title = metric["declares"]["better"], metric["label"]
            if isinstance(ideal, float) and metric["declares"]["headline"]:
                rows = scores[scores["metric"] == title]
                texts += [text for _, text in describe_excluded_ideal(rows, title, ideal)]
        if texts:
            yield f"{label} (corrected for optimism): {' '.join(texts)}"


def _describe_calibration(view: ResultView) -> Iterator[str]:
    unflagged, imprecision, scope = [], dict[str, None](), get_prediction_scope(view.study)
    suffix = f" ({scope} predictions, not the corrected scores)" if scope else ""
    if scope:
        yield from _describe_corrected_scores(view)
    for label, tables in view.reports.items():
        table = tables["findings"]
        findings = table.loc[table["kind"].isin(["miscalibration", "possible"]), "finding"]
        imprecision |= dict.fromkeys(table.loc[table["kind"] == "imprecision", "finding"])
        if len(findings):
            yield join_findings(label + suffix, findings.tolist(), "Its diagnostics show")
        elif (table["kind"] == "none").any():
            unflagged.append(label)
    if scope:  # there are no test rows, and intervals give the precision
        return
    yield from imprecision
    if unflagged:
        names = format_list(unflagged)
        names = f"any of {names}" if len(unflagged) > 1 else names
        yield f"No miscalibration was found in {names}. That is not proof of none."


def _build_blocks(view: ResultView) -> Iterator[Block]:
    if view.reports:
        yield Heading("Diagnostics")
        yield (
            "Each model's findings and four tables: overall scores; calibration of everyone or of "
            "each group; drift in location and scale within levels and along numbers, with "
            "Holm-adjusted p-values; and the tails."
        )
        yield FigureBlock("drift")
    for label, tables in view.reports.items():
        yield Details(
            label, [build_finding_list(tables), *build_four_tables(tables, view.titles, "", 3)]
        )
