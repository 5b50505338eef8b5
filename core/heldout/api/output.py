"""From an evaluation to the `Result` or `Report` that an entry point returns."""

import contextlib
import functools
import os
import platform
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import importlib_metadata
import pandas as pd

from heldout.analyses.catalog import collect_builtin_columns
from heldout.analyses.contract import Analysis
from heldout.analyses.curves.analysis import Curves
from heldout.analyses.diagnostics.analysis import REPORT_COLUMNS, build_learner_reports
from heldout.analyses.groups.analysis import Groups
from heldout.analyses.missing_values.analysis import MissingValues
from heldout.analyses.models.analysis import Models
from heldout.analyses.optimism.analysis import Optimism
from heldout.analyses.output import complete_tables
from heldout.analyses.participants.analysis import Participants
from heldout.analyses.participants.characteristics import describe_missing_predictors
from heldout.analyses.performance.analysis import Performance
from heldout.analyses.run import Run
from heldout.analyses.runner import AnalysisRunner
from heldout.analyses.scopes import label_tables
from heldout.analyses.view import ResultView, Tables
from heldout.contracts.outcome_type import get_outcome_type
from heldout.data.cohort import Cohort
from heldout.errors import format_count
from heldout.execution.context import RunContext
from heldout.messages import Note, report_failures
from heldout.registry.descriptions import to_json_value
from heldout.registry.resolution import Spec, resolve_all, resolve_matching
from heldout.results.deferred import DeferredMapping
from heldout.results.report import Report
from heldout.results.result import Result, list_result_files
from heldout.results.storage.directory import check_writable
from heldout.results.stored_sections import store_sections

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
        check_writable(Path(out), list_result_files(), inputs)
    return context


def describe_missing_data(cohort: Cohort, has_effects: bool = False) -> list[Note]:
    """Return notes if over 5% of the rows were excluded for, or kept with, a missing predictor."""
    lost = cohort.incomplete_row_count
    notes = [Note("data", "class_gaps", cohort.class_gaps)] * bool(cohort.class_gaps)
    notes += describe_missing_predictors(cohort, MAX_LOST_PROPORTION)
    if (proportion := lost / (lost + len(cohort.sample))) > MAX_LOST_PROPORTION:
        text = (
            f"{format_count(lost)} ({proportion:.0%}) were excluded for a missing predictor, so "
            "the results describe complete rows only. Fit with an `imputer` to keep them."
        )
        if has_effects:
            text += (
                ' That count is for the scores. Only imputer="multiple" keeps a row with a missing '
                "covariate in effects."
            )
        notes.append(Note("data", "missing", text))
    return notes


def create_runner(
    run: Run,
    analyses: Spec | Sequence[Spec] | None,
    by: Sequence[str],
    final_fit: bool = False,
    selected: Sequence[Analysis] = (),
    adds_defaults: bool = False,
) -> AnalysisRunner:
    """Validate every run's analyses, those that keywords have `selected`, and the named ones."""
    outcome = run.evaluator.outcome
    notes, settings = describe_outcome(run.testing)
    run.output.notes[:0] = notes
    run.output.settings |= settings | {"seed": run.evaluator.context.seed}
    core = [
        Performance(),
        Curves(),
        Groups(),
        Participants(by),
        MissingValues(),
        Models(final_fit),
        *selected,
    ]
    if run.is_development:  # the corrected scores come first, since every other analysis reads them
        core.sort(key=lambda analysis: not isinstance(analysis, Optimism))
    named = resolve_all("analysis", analyses, outcome) if analyses else []
    defaults = resolve_matching("analysis", outcome, lambda a: a.default) if adds_defaults else []
    return AnalysisRunner.create(run, core, named, defaults)


def build_view(
    runner: AnalysisRunner,
    digests: Mapping[str, str],
    reports: Mapping[str, Tables] | None = None,
    label: str = "",
) -> ResultView:
    """Run the analyses, and warn of each failure. By default, `reports` are deferred."""
    run, output, columns = runner.run, runner.run.output, collect_builtin_columns()
    runner.execute(
        reserved_names=frozenset([*columns, *REPORT_COLUMNS, *dir(Result), *dir(Report)])
    )
    run.evaluator.context.cluster_store.release()
    if reports is None:
        compute = partial(build_learner_reports, run.evaluation, output)
        reports = DeferredMapping(run.evaluation.diagnosed_labels, compute)
    notes = [(note.learner, note.stage, note.text, note.kind) for note in output.notes]
    output.tables["notes"] = pd.DataFrame(notes, columns=columns["notes"].split())
    columns = {
        k: v for analysis in runner.analyses.values() for k, v in analysis.columns.items()
    } | columns
    tables = complete_tables(
        label_tables(output.tables, output.settings), collect_builtin_columns() | columns
    )
    provenance = describe_provenance(digests)
    outcome, study = run.evaluator.outcome, to_json_value(output.settings)
    view = ResultView(outcome, study, provenance, tables, reports, label=label)
    sections = store_sections(runner, view)
    failures = map(attrs.astuple, report_failures(output.failures))
    tables["failures"] = pd.DataFrame(failures, columns=columns["failures"].split())
    return attrs.evolve(view, sections=sections)


def build_result(
    runner: AnalysisRunner, digests: Mapping[str, str], final_fit: bool = False
) -> Result:
    """Return the result, saved if the run has an output directory."""
    view, context = build_view(runner, digests), runner.run.evaluator.context
    result = Result._from_view(view, runner.run.fits if final_fit else {}, context.worker_count)
    checkpoints = context.checkpoints
    if checkpoints.output_directory is not None:
        result.save(checkpoints.output_directory)
        checkpoints.discard_unused()
    return result


def describe_outcome(cohort: Cohort) -> tuple[list[Note], dict[str, Any]]:
    """Return the note that names any event, then the outcome type's own notes; and its settings."""
    outcome = get_outcome_type(cohort.sample.outcome)
    notes, settings = outcome.describe_cohort(cohort)
    event = Note("data", "event", f"The event is {outcome.name} = {outcome.event}.")
    return notes if outcome.event is None else [event, *notes], settings


def describe_provenance(digests: Mapping[str, str]) -> dict[str, Any]:
    return {"data_sha256": dict(digests), "versions": _get_versions()}


@functools.cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib_metadata.PackageNotFoundError):
            versions[name] = importlib_metadata.version(name)
    return versions
