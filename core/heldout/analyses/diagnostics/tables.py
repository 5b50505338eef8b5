"""From held-out predictions of one outcome to the tables of a report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.diagnostics.conditional import (
    ConditionalTest,
    Region,
    build_conditional_table,
    build_drift_table,
    locate_drift,
    run_conditional_tests,
)
from heldout.analyses.diagnostics.findings import (
    describe_drifts,
    describe_reversal,
    describe_saturation,
    select_findings,
)
from heldout.analyses.diagnostics.pooled_tests import pool_conditional_tests, pool_level_tests
from heldout.analyses.imputed_tables import pool_tables, stack_imputations
from heldout.analyses.output import concatenate_tables, stack_by_key
from heldout.analyses.suppression import MIN_GROUP_SIZE
from heldout.arrays import Mask
from heldout.contracts.calibration_tests import Claim, LevelTest, add_prefix
from heldout.contracts.outcome_type import OutcomeType, View
from heldout.contracts.scored import Scored
from heldout.data.groups import Group
from heldout.errors import format_list
from heldout.execution.tasks import limit_threads
from heldout.messages import Failure, Note, join_notes
from heldout.progress import show_progress
from heldout.scoring.evaluation import Evaluation
from heldout.scoring.evaluator import Evaluator
from heldout.scoring.pooled_scores import PooledScore
from heldout.scoring.scores import Score
from heldout.stats.batches import split_batches
from heldout.stats.multiplicity import adjust_holm

_MIN_TAIL_GROUP_SIZE = 20
_POINT_PREDICTION_NOTE = "A bare point prediction has no centiles to check. Give its sd too."
_SMALL_TAIL_FINDING = "Predictions are miscalibrated in a tail with too few rows to show."


@attrs.define(eq=False)
class LearnerDiagnostics:
    """One learner's report tables for one outcome, with a claim for each test."""

    tables: dict[str, pd.DataFrame] = attrs.field(factory=dict)
    notes: list[Note] = attrs.field(factory=list)
    failures: list[Failure] = attrs.field(factory=list)
    claims: list[Claim] = attrs.field(factory=list)
    # For each view with too few rows: the size of its smaller class, and its finding.
    imprecise_views: dict[View, tuple[int, str]] = attrs.field(factory=dict)

    def describe_imprecision(self) -> list[str]:
        """Return the findings. Classes share that of the rarest, followed by the others' labels."""
        views = self.imprecise_views
        texts = [text for view, (_, text) in views.items() if view.is_primary]
        if classes := sorted((v for v in views if not v.is_primary), key=lambda v: views[v][0]):
            texts.append(views[classes[0]][1])
            if others := format_list((view.keys["class"] for view in classes[1:]), len(classes)):
                texts[-1] += f" The validation of these classes is imprecise too: {others}."
        return texts


def diagnose_learners(evaluation: Evaluation) -> dict[str, LearnerDiagnostics]:
    """Return each surviving learner's four tables, from the first repeat."""
    evaluations = list(evaluation.iterate_imputations())
    first_repeats = {
        (view, label): [part.scored[view][label][0] for part in evaluations]
        for view in evaluation.evaluator.views
        for label in evaluation.diagnosed_labels
        if view.has_rows
    }
    with show_progress("Checking calibration"), limit_threads():
        results = _run_diagnostics([part.evaluator for part in evaluations], first_repeats)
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
    findings = [
        (name, text, np.nan, "missing")
        for name, text, kind in notes
        if kind in ("class_gaps", "missing")
    ]
    findings += select_findings(
        {outcome.name: part.claims for outcome, part in parts.items()},
        {outcome.name: part.describe_imprecision() for outcome, part in parts.items()},
    )
    return stack_by_key("outcome", {outcome.name: p.tables for outcome, p in parts.items()}) | {
        "notes": pd.DataFrame(notes, columns=["outcome", "note", "kind"]),
        "findings": pd.DataFrame(findings, columns=["outcome", "finding", "p_adjusted", "kind"]),
    }


def _run_diagnostics(
    evaluators: Sequence[Evaluator], scored: Mapping[tuple[View, str], Sequence[Scored]]
) -> dict[str, LearnerDiagnostics]:
    """The sequences have one entry for each imputation."""
    sample, outside = evaluators[0].sample, evaluators[0].repeats[0].outside
    tested = {k: v for k, v in scored.items() if k[0].is_tested and v[0].distribution is not None}
    by_imputation = [
        _test_covariates(evaluator, {key: parts[index] for key, parts in tested.items()})
        for index, evaluator in enumerate(evaluators)
    ]
    tests = {key: pool_conditional_tests([part[key] for part in by_imputation]) for key in tested}
    outputs = {label: LearnerDiagnostics() for _, label in scored}
    for (view, label), parts in scored.items():
        runner = _DiagnosticsRunner(evaluators, view, parts, outputs[label])
        tables = runner.build_summary_tables() if view.is_primary else {}
        if view.is_tested:
            tables |= runner.build_calibration_tables(tests.get((view, label)))
        outputs[label].tables = concatenate_tables(
            [outputs[label].tables, view.label_tables(tables)]
        )
        for rows in parts:
            rows.clear_cache()
    if outside is not None and outside.any():
        text = (
            f"{outside.sum():,} of the {len(sample):,} rows have a predictor outside the training "
            "range. They are scored like the rest, and flagged in `support`."
        )
        for output in outputs.values():
            output.notes.append(Note("scoring", "support", text))
    return outputs


def _test_covariates(
    evaluator: Evaluator, scored: Mapping[tuple[View, str], Scored]
) -> dict[tuple[View, str], list[ConditionalTest]]:
    subjects = [(rows, view.outcome.calibration_tests) for (view, _), rows in scored.items()]
    sample = evaluator.sample
    tests = run_conditional_tests(sample.x, evaluator.groups, sample.case_weights, subjects)
    return dict(zip(scored, tests, strict=True))


def _convert_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Make counts integers, unless they are fractional means over imputations."""
    counts = table.filter(["n", "events"])
    return table.astype({name: np.int64 for name in counts if (counts[name] % 1 == 0).all()})


def _add_group_columns(columns: dict[str, Any], groups: Sequence[Group]) -> pd.DataFrame:
    """Return the table with each row's label in each `by` column whose name it does not use."""
    for name in dict.fromkeys(group.by for group in groups if group.by not in columns):
        labels = np.empty(len(groups[0].members), object)
        for group in groups:
            if group.by == name:
                labels[group.members] = group.label
        columns[name] = labels
    return pd.DataFrame(columns, copy=False)


@attrs.frozen(eq=False)
class _DiagnosticsRunner:
    """Builds the tables of one learner in one view, and adds its claims and notes to `output`.

    `evaluators` and `parts` have one entry for each imputation.
    """

    evaluators: Sequence[Evaluator]
    view: View
    parts: Sequence[Scored]
    output: LearnerDiagnostics

    def build_summary_tables(self) -> dict[str, pd.DataFrame]:
        """Return `overall` and `scores`."""
        evaluator = self.evaluators[0]
        rows, outside = evaluator.rows, evaluator.repeats[0].outside
        codes = np.full(len(rows), 2, np.int8) if outside is None else outside.view(np.int8)
        support = pd.Categorical.from_codes(codes, pd.Index(["inside", "outside", "unknown"]))
        keys = {"row": rows, **evaluator.identifiers}
        scores = [
            {"scores": _add_group_columns(keys | columns | {"support": support}, part.groups)}
            for part, columns in zip(
                self.evaluators, map(self.view.outcome.score_rows, self.parts), strict=True
            )
        ]
        overall = pd.DataFrame([self._score_table_row("overall", self.parts)])
        return {"overall": overall} | stack_imputations(scores)

    def build_calibration_tables(
        self, tests: list[ConditionalTest] | None
    ) -> dict[str, pd.DataFrame]:
        """Return `marginal`, `conditional`, `tail` and the plots. A bare point has no `tests`."""
        rows, calibration_tests = self.parts[0], self.view.outcome.calibration_tests
        marginal = [
            {"by": groups[0].by, "group": groups[0].label}
            | self._score_table_row("marginal", self._take([group.members for group in groups]))
            for groups in zip(*(evaluator.groups for evaluator in self.evaluators), strict=True)
        ] or [{"by": "", "group": "all"} | self._score_table_row("marginal", self.parts)]
        tables = {
            "marginal": _convert_counts(pd.DataFrame(marginal)),
            "conditional": build_conditional_table(tests or []),
            "drift": build_drift_table(tests or [], calibration_tests.wording),
        }
        if tests is None:
            self.output.notes.append(Note("scoring", "caveat", _POINT_PREDICTION_NOTE))
            return tables
        tail, claims = self._test_tails(self.parts, None)
        for groups in zip(*(evaluator.groups for evaluator in self.evaluators), strict=True):
            if min(group.members.sum() for group in groups) >= _MIN_TAIL_GROUP_SIZE:
                parts = self._take([group.members for group in groups])
                group_tail, group_claims = self._test_tails(parts, groups[0])
                tail, claims = tail + group_tail, claims + group_claims
        tables["tail"] = pd.DataFrame(tail).pipe(lambda table: table[[*table.columns[1:], "note"]])
        table_p = adjust_holm(np.array([claim.p_value for claim in claims]))
        claims = [claim._replace(table_p=p) for claim, p in zip(claims, table_p, strict=True)]
        (overall,) = self._test_levels([self.parts])
        claims += describe_drifts(calibration_tests.wording, overall, self._add_regions(tests))
        if self.view.outcome.has_classes:
            claims = describe_saturation(rows, claims)
        claims = describe_reversal(rows, self.view.outcome.has_classes, claims)
        if text := calibration_tests.describe_precision(rows):
            count = min(np.count_nonzero(rows.y), np.count_nonzero(rows.y == 0))
            self.output.imprecise_views[self.view] = int(count), add_prefix(self.view.prefix, text)
        self.output.claims += [claim.add_prefix(self.view.prefix) for claim in claims]
        return tables | pool_tables(
            [
                calibration_tests.build_plot_tables(part, evaluator.sample.x, evaluator.groups)
                for part, evaluator in zip(self.parts, self.evaluators, strict=True)
            ]
        )

    def _test_tails(
        self, parts: Sequence[Scored], group: Group | None
    ) -> tuple[list[dict[Any, Any]], list[Claim]]:
        """Return the rows of `tail`, and their claims, for one group or for everyone."""
        tests = self.view.outcome.calibration_tests
        pooled = pool_tables([{"tail": pd.DataFrame(tests.test_tails(p))} for p in parts])["tail"]
        keys = {"by": group.by if group else "", "group": group.label if group else ""}
        tail: list[dict[Any, Any]] = [
            {"note": "too few clusters for a test" if np.isnan(row["p_value"]) else ""} | row | keys
            for row in pooled.to_dict("records")
        ]
        claims = [
            claim._replace(finding=_SMALL_TAIL_FINDING)
            if row["n"] < MIN_GROUP_SIZE and not claim.is_overall
            else claim
            for row in tail
            for claim in tests.describe_tail(row)
        ]
        if group is None:
            return tail, claims
        prefix = f"Where {group.by} is {group.label}, "
        return tail, [
            claim._replace(
                topic=prefix + claim.topic,
                finding=prefix + claim.finding[0].lower() + claim.finding[1:],
                implied_by=(claim.topic,),
            )
            for claim in claims
            if not claim.is_overall
        ]

    def _take(self, masks: Sequence[Mask]) -> list[Scored]:
        return [p.take(np.flatnonzero(mask)) for p, mask in zip(self.parts, masks, strict=True)]

    def _test_levels(self, subsets: Sequence[Sequence[Scored]]) -> list[LevelTest]:
        """Test each subset of rows, which has a part for each imputation."""
        test_levels = self.view.outcome.calibration_tests.test_levels
        by_imputation = map(test_levels, zip(*subsets, strict=True))
        return list(map(pool_level_tests, zip(*by_imputation, strict=True)))

    def _add_regions(self, tests: Sequence[ConditionalTest]) -> list[ConditionalTest]:
        """Find where each significant smooth drifts most, and the drift of that region's own rows.

        A region is omitted if that differs in sign from the smooth's, if the usual wording would
        misstate it, or if it has too few rows.
        """
        located = (
            (test, part, *found)
            for test in tests
            for part, curve in test.curves.items()
            if test.grid is not None and curve.p < 0.05
            if (found := self._take_region(test, locate_drift(test.grid, curve)))
        )
        regions = defaultdict[ConditionalTest, dict[str, Region]](dict)
        for batch in split_batches(located, lambda item: len(item[-1][0])):
            results = self._test_levels([subset for *_, subset in batch])
            for (test, part, region, _), result in zip(batch, results, strict=True):
                drift = getattr(result, part).drift
                if drift * region.drift > 0 and result.get_wording(part) is None:
                    regions[test][part] = region._replace(drift=drift)
        return [attrs.evolve(t, regions=regions[t]) if t in regions else t for t in tests]

    def _take_region(
        self, test: ConditionalTest, region: Region
    ) -> tuple[Region, list[Scored]] | None:
        """Return the region, as one value if its rows have only one, and those rows if enough."""
        values = np.array(
            [e.sample.x.select([test.covariate]).values[:, 0] for e in self.evaluators]
        )
        masks = (values >= region.low) & (values <= region.high)
        if test.group is not None:
            index = [(g.by, g.label) for g in self.evaluators[0].groups].index(
                (test.group.by, test.group.label)
            )
            masks &= [evaluator.groups[index].members for evaluator in self.evaluators]
        if masks.sum(axis=1).min() < MIN_GROUP_SIZE:
            return None
        if np.ptp(inside := values[masks]) == 0:
            region = region._replace(low=inside[0] + 0.0, high=inside[0] + 0.0)
        return region, self._take(list(masks))

    def _score_table_row(self, table: str, parts: Sequence[Scored]) -> dict[str, Any]:
        report_metrics = self.evaluators[0].report_metrics
        scores = [
            PooledScore.from_parts([Score.compute(metric, [rows]) for rows in parts])
            for metric in self.view.select_metrics(report_metrics)
            if (metric.plugin.table or "overall") == table
            # A class has no row in `overall`, so a named binary metric goes in `marginal`.
            or (not self.view.is_primary and metric in report_metrics)
        ]
        labels_by_note = defaultdict(list)
        for score in scores:
            labels_by_note[score.note].append(score.metric.label)
        self.output.failures += [score.failure for score in scores if score.failure]
        notes = (f"{', '.join(labels)}: {note}" for note, labels in labels_by_note.items() if note)
        return {score.metric.label: score.estimate for score in scores} | {
            "note": join_notes(*notes)
        }
