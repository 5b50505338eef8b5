"""From an evaluation to the `Result` or `Report` that an entry point returns."""

import contextlib
import functools
import os
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
import importlib_metadata
import pandas as pd

from heldout.data.cohort import Cohort, FlowStage
from heldout.errors import format_count
from heldout.evaluation.diagnostics import Diagnostics
from heldout.evaluation.evaluation import Evaluation
from heldout.evaluation.findings import describe_intervals
from heldout.evaluation.pooling import describe_heterogeneity
from heldout.evaluation.record import RunRecord
from heldout.execution.context import RunContext
from heldout.messages import Failure, Note, report_failures
from heldout.outcomes.base import OutcomeType
from heldout.plugins.descriptions import to_json_value
from heldout.results.report import LazyReports, Report, describe_event
from heldout.results.result import RESULT_FILE_NAMES, Result
from heldout.results.storage.directory import check_writable
from heldout.training.fit import Fit

MAX_LOST_PROPORTION = 0.05
_RECORDED_PACKAGES = (
    *("heldout", "numpy", "scipy", "pandas", "scikit-learn", "numba", "formulaic"),
    *("xgboost", "torch"),
)


def create_context(
    seed: int, n_jobs: int, out: str | os.PathLike[str] | None, *inputs: object
) -> RunContext:
    """Validate the run's arguments, including that a result can be saved to `out`."""
    context = RunContext.create(seed, n_jobs, None if out is None else Path(out))
    if out is not None:
        check_writable(Path(out), RESULT_FILE_NAMES, inputs)
    return context


def describe_lost_rows(cohort: Cohort) -> list[Note]:
    """Return a note if missing predictors excluded over 5% of the rows with an outcome."""
    lost = sum(stage.rows for stage in cohort.flow if stage.stage == "missing predictor")
    if (proportion := lost / (lost + len(cohort.sample))) <= MAX_LOST_PROPORTION:
        return []
    text = (
        f"{format_count(lost)} ({proportion:.0%}) were excluded for a missing predictor, so "
        "the results describe complete rows only. Fit with an `imputer` to keep them."
    )
    return [Note("data", "missing", text)]


def score_learners(evaluation: Evaluation) -> RunRecord:
    """Return the performance tables of a result."""
    evaluator = evaluation.evaluator
    record = evaluation.compute_scores(evaluator.metrics)
    if "pooled" in record.tables:
        has_classes = evaluator.sample.classes is not None
        record.notes += describe_heterogeneity(
            record.tables["pooled"], evaluator.metrics, has_classes
        )
    record.merge(evaluation.build_learner_tables())
    for fit in evaluation.learners.values():
        if isinstance(fit, Failure):
            record.failures.insert(0, fit)
        else:
            record.notes += [note for note in fit.notes if note.learner]
    return record


def build_result(
    evaluation: Evaluation,
    record: RunRecord,
    flow: Sequence[FlowStage],
    digests: Mapping[str, str],
    fits: Mapping[str, Fit] | None = None,
) -> Result:
    """Return the result, saved if the run has an output directory. Warns of each failure."""
    outcome, context = evaluation.evaluator.sample.outcome, evaluation.evaluator.context
    context.cluster_store.release()
    notes = [
        (n.learner, n.stage, n.text, n.kind) for n in (*describe_event(outcome), *record.notes)
    ]
    result = Result(
        outcome=outcome,
        study=to_json_value(record.settings | {"seed": context.seed}),
        provenance={"data_sha256": dict(digests), "versions": _get_versions()},
        reports=LazyReports(evaluation, record),
        fits=fits or {},
        flow=_build_table(FlowStage, flow),
        notes=pd.DataFrame(notes, columns=["learner", "stage", "note", "kind"]),
        failures=_build_table(Failure, report_failures(record.failures)),
        **record.tables,
    )
    if context.checkpoints.output_directory is not None:
        result.save(context.checkpoints.output_directory)
        context.checkpoints.discard_unused()
    return result


@attrs.define
class ReportBuilder:
    """Collects one learner's evaluation for each outcome into a `Report`."""

    failures: list[Failure]
    _parts: dict[OutcomeType, Diagnostics] = attrs.field(factory=dict)
    _digests: dict[str, str] = attrs.field(factory=dict)

    def add(self, evaluation: Evaluation, notes: Sequence[Note], digest: str) -> None:
        evaluator = evaluation.evaluator
        (diagnostics,) = evaluation.run_diagnostics().values()
        diagnostics.notes[:0] = notes
        if evaluator.replicates is not None:
            scores = evaluation.compute_scores(evaluator.report_metrics)
            names = "metrics", "subgroups"
            scores.tables = {name: scores.tables[name].drop(columns="learner") for name in names}
            diagnostics.merge(scores)
            diagnostics.claims += describe_intervals(
                scores.tables["metrics"], evaluator.report_metrics
            )
        self._parts[evaluator.sample.outcome] = diagnostics
        self._digests[evaluator.sample.outcome.name] = digest

    def build(self, label: str = "") -> Report:
        """Return the report, after warning of each metric's failure."""
        report_failures(failure for part in self._parts.values() for failure in part.failures)
        settings = {outcome.name: part.settings for outcome, part in self._parts.items()}
        return Report._from_diagnostics(
            self._parts,
            self.failures,
            label,
            study=to_json_value(settings),
            provenance={"data_sha256": self._digests, "versions": _get_versions()},
        )


def _build_table(
    row_type: type[attrs.AttrsInstance], rows: Sequence[attrs.AttrsInstance]
) -> pd.DataFrame:
    return pd.DataFrame(map(attrs.astuple, rows), columns=list(attrs.fields_dict(row_type)))


@functools.cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib_metadata.PackageNotFoundError):
            versions[name] = importlib_metadata.version(name)
    return versions
