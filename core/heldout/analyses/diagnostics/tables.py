"""From held-out predictions of one outcome to the tables of a report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.diagnostics.conditional import (
    ConditionalTest,
    build_conditional_table,
    build_drift_table,
    iterate_covariates,
)
from heldout.analyses.diagnostics.findings import (
    describe_drifts,
    describe_reversal,
    select_findings,
)
from heldout.analyses.output import concatenate_tables, stack_by_key
from heldout.analyses.suppression import MIN_GROUP_SIZE
from heldout.contracts.calibration_tests import Claim, add_prefix
from heldout.contracts.outcome_type import OutcomeType, View
from heldout.contracts.scored import Scored
from heldout.execution.tasks import limit_threads
from heldout.messages import Failure, Note, join_notes
from heldout.scoring.evaluation import Evaluation
from heldout.scoring.evaluator import Evaluator
from heldout.scoring.scores import Score
from heldout.stats.multiplicity import adjust_holm

_POINT_PREDICTION_NOTE = "A bare point prediction has no centiles to check. Give its sd too."
_SMALL_TAIL_FINDING = "Predictions are miscalibrated in a tail with too few rows to show."


@attrs.define(eq=False)
class LearnerDiagnostics:
    """One learner's report tables for one outcome, with a claim for each test."""

    tables: dict[str, pd.DataFrame] = attrs.field(factory=dict)
    notes: list[Note] = attrs.field(factory=list)
    failures: list[Failure] = attrs.field(factory=list)
    claims: list[Claim] = attrs.field(factory=list)
    imprecision: list[str] = attrs.field(factory=list)


def diagnose_learners(evaluation: Evaluation) -> dict[str, LearnerDiagnostics]:
    """Return each surviving learner's four tables, from the first repeat."""
    first_repeats = {
        (view, label): repeats[0]
        for view, scored in evaluation.scored.items()
        for label, repeats in scored.items()
        if view.has_rows and label in evaluation.diagnosed_labels
    }
    with limit_threads():
        results = _run_diagnostics(evaluation.evaluator, first_repeats)
    for label, diagnostics in results.items():
        diagnostics.notes += evaluation.successes[label].notes
    return results


def build_report_tables(
    parts: Mapping[OutcomeType, LearnerDiagnostics], failures: Sequence[Failure] = ()
) -> dict[str, pd.DataFrame]:
    """Combine the diagnostics of each outcome, and select the findings."""
    notes = [("", str(failure), "failure") for failure in failures]
    for outcome, part in parts.items():
        notes += [(outcome.name, note.text, note.kind) for note in part.notes]
        notes += [(outcome.name, str(f), "failure") for f in dict.fromkeys(part.failures)]
    # Missing data come first, because they qualify every other finding.
    findings = [(name, text, np.nan, kind) for name, text, kind in notes if kind == "missing"]
    findings += select_findings(
        {outcome.name: part.claims for outcome, part in parts.items()},
        {outcome.name: part.imprecision for outcome, part in parts.items()},
    )
    return stack_by_key("outcome", {outcome.name: p.tables for outcome, p in parts.items()}) | {
        "notes": pd.DataFrame(notes, columns=["outcome", "note", "kind"]),
        "findings": pd.DataFrame(findings, columns=["outcome", "finding", "p_adjusted", "kind"]),
    }


def _run_diagnostics(
    evaluator: Evaluator, scored: Mapping[tuple[View, str], Scored]
) -> dict[str, LearnerDiagnostics]:
    """The smoothers are computed once for all learners."""
    sample, outside = evaluator.sample, evaluator.repeats[0].outside
    tests: dict[tuple[View, str], list[ConditionalTest]] = {
        key: []
        for key, rows in scored.items()
        if key[0].is_tested and rows.distribution is not None
    }
    for covariate in (
        iterate_covariates(sample.x, evaluator.groups, sample.case_weights) if tests else ()
    ):
        for (view, label), results in tests.items():
            results.append(covariate.run_test(scored[view, label], view.outcome.calibration_tests))
    outputs = {label: LearnerDiagnostics() for _, label in scored}
    for (view, label), rows in scored.items():
        runner = _DiagnosticsRunner(evaluator, view, rows, outputs[label])
        tables = runner.build_summary_tables() if view.is_primary else {}
        if view.is_tested:
            tables |= runner.build_calibration_tables(tests.get((view, label)))
        outputs[label].tables = concatenate_tables(
            [outputs[label].tables, view.label_tables(tables)]
        )
        rows.clear_cache()
    if outside is not None and outside.any():
        text = (
            f"{outside.sum():,} of the {len(sample):,} rows have a predictor outside the training "
            "range. They are scored like the rest, and flagged in `support`."
        )
        for output in outputs.values():
            output.notes.append(Note("scoring", "support", text))
    return outputs


@attrs.frozen(eq=False)
class _DiagnosticsRunner:
    """Builds the tables of one learner in one view, and adds its claims and notes to `output`."""

    evaluator: Evaluator
    view: View
    rows: Scored
    output: LearnerDiagnostics

    def build_summary_tables(self) -> dict[str, pd.DataFrame]:
        """Return `overall` and `scores`."""
        rows, outside = self.rows, self.evaluator.repeats[0].outside
        codes = np.full(len(rows), 2, np.int8) if outside is None else outside.view(np.int8)
        support = pd.Categorical.from_codes(codes, pd.Index(["inside", "outside", "unknown"]))
        scores = self.view.outcome.score_rows(rows)
        return {
            "overall": pd.DataFrame([self._score_table_row("overall", rows)]),
            "scores": pd.DataFrame(
                {
                    "row": self.evaluator.rows,
                    **self.evaluator.identifiers,
                    **scores,
                    "support": support,
                },
                copy=False,
            ),
        }

    def build_calibration_tables(
        self, tests: list[ConditionalTest] | None
    ) -> dict[str, pd.DataFrame]:
        """Return `marginal`, `conditional`, `tail` and the plots. A bare point has no `tests`."""
        rows, calibration_tests = self.rows, self.view.outcome.calibration_tests
        marginal = [
            {"by": group.by, "group": group.label}
            | self._score_table_row("marginal", rows.take(np.flatnonzero(group.members)))
            for group in self.evaluator.groups
        ] or [{"by": "", "group": "all"} | self._score_table_row("marginal", rows)]
        tables = {
            "marginal": pd.DataFrame(marginal),
            "conditional": build_conditional_table(tests or []),
            "drift": build_drift_table(tests or [], calibration_tests.wording),
        }
        if tests is None:
            self.output.notes.append(Note("scoring", "caveat", _POINT_PREDICTION_NOTE))
            return tables
        tail = [
            {"note": "too few clusters for a test" if np.isnan(row["p_value"]) else ""} | row
            for row in calibration_tests.test_tails(rows)
        ]
        tables["tail"] = pd.DataFrame(tail).pipe(lambda table: table[[*table.columns[1:], "note"]])
        claims = [
            claim._replace(finding=_SMALL_TAIL_FINDING)
            if row["n"] < MIN_GROUP_SIZE and not claim.is_overall
            else claim
            for row in tail
            for claim in calibration_tests.describe_tail(row)
        ]
        table_p = adjust_holm(np.array([claim.p_value for claim in claims]))
        claims = [claim._replace(table_p=p) for claim, p in zip(claims, table_p, strict=True)]
        claims += describe_drifts(
            calibration_tests.wording, calibration_tests.test_level(rows), tests
        )
        claims = describe_reversal(rows, self.view.outcome.has_classes, claims)
        if text := calibration_tests.describe_precision(rows):
            self.output.imprecision.append(add_prefix(self.view.prefix, text))
        self.output.claims += [claim.add_prefix(self.view.prefix) for claim in claims]
        return tables | calibration_tests.build_plot_tables(
            rows, self.evaluator.sample.x, self.evaluator.groups
        )

    def _score_table_row(self, table: str, rows: Scored) -> dict[str, Any]:
        scores = [
            Score.compute(metric, [rows])
            for metric in self.view.select_metrics(self.evaluator.report_metrics)
            if (metric.plugin.table or "overall") == table
            # A class has no row in `overall`, so a named binary metric goes in `marginal`.
            or (not self.view.is_primary and metric in self.evaluator.report_metrics)
        ]
        labels_by_note = defaultdict(list)
        for score in scores:
            labels_by_note[score.note].append(score.metric.label)
        self.output.failures += [score.failure for score in scores if score.failure]
        notes = (f"{', '.join(labels)}: {note}" for note, labels in labels_by_note.items() if note)
        return {score.metric.label: score.estimate for score in scores} | {
            "note": join_notes(*notes)
        }
