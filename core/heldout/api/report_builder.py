"""From one learner's run for each outcome to the `Report` that `assess` and `crossfit` return."""

from collections.abc import Sequence
from functools import partial

import attrs

from heldout.analyses.diagnostics.analysis import REPORT_COLUMNS
from heldout.analyses.diagnostics.findings import describe_intervals
from heldout.analyses.diagnostics.tables import (
    LearnerDiagnostics,
    build_report_tables,
    diagnose_learners,
)
from heldout.analyses.leakage import Leakage
from heldout.analyses.missing_values.analysis import describe_pooling
from heldout.analyses.output import complete_tables, concatenate_tables
from heldout.analyses.performance.analysis import describe_scoring
from heldout.analyses.performance.sentences import list_caveats
from heldout.analyses.run import Run
from heldout.analyses.runner import AnalysisRunner
from heldout.api.output import build_view, create_runner, describe_outcome, describe_provenance
from heldout.contracts.outcome_type import OutcomeType
from heldout.errors import SettingsError
from heldout.messages import Failure, Note, report_failures
from heldout.registry.descriptions import to_json_value
from heldout.registry.resolution import Spec, resolve_all
from heldout.results.deferred import Deferred
from heldout.results.report import Report
from heldout.scoring.evaluation import Evaluation
from heldout.scoring.tables import build_metrics_table, build_subgroups_table, compute_influences
from heldout.training.held_out import HeldOut


@attrs.define
class ReportBuilder:
    """Collects each outcome's diagnostics. With one outcome, its run's analyses make the page."""

    failures: list[Failure]
    by: Sequence[str]
    outcome_count: int
    analyses: Spec | Sequence[Spec] | None = None
    parts: dict[OutcomeType, LearnerDiagnostics] = attrs.field(factory=dict)
    _settings: dict[str, object] = attrs.field(factory=dict)
    _digests: dict[str, str] = attrs.field(factory=dict)
    _runner: AnalysisRunner | None = None

    def __attrs_post_init__(self) -> None:
        if self.analyses and self.outcome_count > 1:
            raise SettingsError(
                f"`analyses` needs a fit of one outcome; this one has {self.outcome_count:,}."
            )

    def add(self, run: Run, held_out: HeldOut) -> None:
        evaluator, outcome = run.evaluator, run.evaluator.outcome
        evaluation = Evaluation(evaluator, {run.labels[0]: held_out})
        (diagnostics,) = diagnose_learners(evaluation).values()
        notes, settings = describe_outcome(run.testing)
        if (count := len(evaluator.imputations or ())) > 1:
            notes.append(Note("data", "missing", describe_pooling(count)))
        diagnostics.notes[:0] = [*notes, *run.output.notes]
        settings |= {
            k: v for k, v in run.output.settings.items() if k in ("predictors", "left_out")
        }
        self.parts[outcome], self._settings[outcome.name] = (
            diagnostics,
            settings | _score(evaluation, diagnostics),
        )
        self._digests[outcome.name] = run.testing.compute_digest()
        if self.outcome_count == 1:
            # In these entry points, `metrics` adds to the defaults and does not replace them.
            metrics = {
                m.label: m for m in (*resolve_all("metric", None, outcome), *evaluator.metrics)
            }
            run.evaluator = attrs.evolve(evaluator, metrics=list(metrics.values()))
            self._runner = create_runner(
                run, self.analyses, self.by, bool(run.given_fits), [Leakage()]
            )
            run.held_out = evaluation.learners

    def build(self, label: str = "") -> Report:
        """Return the report, after warning of each metric's failure."""
        report_failures(failure for part in self.parts.values() for failure in part.failures)
        tables = complete_tables(build_report_tables(self.parts, self.failures), REPORT_COLUMNS)
        if label:
            tables = {name: table.assign(label=label) for name, table in tables.items()}
        view = None
        if (runner := self._runner) is not None:
            reports = {runner.run.labels[0]: tables}
            view = Deferred(partial(build_view, runner, self._digests, reports, label))
            if self.analyses:
                view.get_value()
        return Report(
            outcomes=list(self.parts),
            label=label,
            tables=tables,
            view=view,
            study=to_json_value(self._settings),
            provenance=describe_provenance(self._digests),
        )


def _score(evaluation: Evaluation, diagnostics: LearnerDiagnostics) -> dict[str, object]:
    """With a resampler, add `metrics` and `subgroups`, and return the settings behind them."""
    evaluator, parts = evaluation.evaluator, []
    if evaluator.replicates is None:
        return {}
    scores = evaluation.compute_scores(evaluator.report_metrics)
    for view, overall in scores.overall.items():
        if view.is_primary:
            metrics = build_metrics_table(evaluation, overall, compute_influences(overall))
            subgroups = build_subgroups_table(evaluation, scores, view)
            parts.append(view.label_tables({"metrics": metrics, "subgroups": subgroups}))
    tables = {
        name: table.drop(columns="learner") for name, table in concatenate_tables(parts).items()
    }
    diagnostics.tables |= tables
    diagnostics.notes += list_caveats(evaluation)
    diagnostics.failures += scores.list_failures()
    diagnostics.claims += describe_intervals(tables["metrics"], evaluator.report_metrics)
    return describe_scoring(evaluator, evaluator.report_metrics) | {
        "by": list(dict.fromkeys(g.by for g in evaluator.groups))
    }
