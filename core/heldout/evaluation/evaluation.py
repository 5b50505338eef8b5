"""The one evaluation: from held-out predictions to tables, wherever they came from."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Index
from heldout.errors import format_list
from heldout.evaluation.diagnostics import Diagnostics, run_diagnostics
from heldout.evaluation.evaluator import Evaluator
from heldout.evaluation.group_tables import build_group_contrasts_table, build_pooled_table
from heldout.evaluation.learner_tables import (
    build_history_table,
    build_importance_table,
    build_predictions_table,
)
from heldout.evaluation.precision_recall import build_precision_recall_curve
from heldout.evaluation.record import RunRecord
from heldout.evaluation.scores import EffectiveSize, Score, measure_fold_changes, resample_scores
from heldout.evaluation.tables import (
    METRIC_COLUMNS,
    Influences,
    build_contrasts_table,
    build_metric_row,
)
from heldout.evaluation.views import View
from heldout.execution.tasks import limit_threads
from heldout.messages import Failure, Note, join_notes
from heldout.plugins.descriptions import describe_plugin
from heldout.plugins.metric import Metric
from heldout.plugins.resolution import LabelledPlugin
from heldout.plugins.scored import Scored
from heldout.training.held_out import HeldOut


@attrs.frozen(eq=False, slots=False)
class Evaluation:
    """An evaluator applied to each learner's predictions. A failed learner has a `Failure`."""

    evaluator: Evaluator
    learners: Mapping[str, HeldOut | Failure]

    @cached_property
    def scored(self) -> dict[View, dict[str, list[Scored]]]:
        """For each view and surviving learner, the rows of each repeat with their predictions."""
        evaluator = self.evaluator
        return {
            view: {
                label: [
                    view.pair(evaluator.sample, prediction, repeat, evaluator.threshold)
                    for prediction, repeat in zip(fit.predictions, evaluator.repeats, strict=True)
                ]
                for label, fit in self.survivors.items()
            }
            for view in evaluator.views
        }

    def compute_scores(self, metrics: Sequence[LabelledPlugin[Metric]]) -> RunRecord:
        """Return the tables of scores and of their differences, with their caveats."""
        evaluator, replicates = self.evaluator, self.evaluator.replicates
        indices = [None, *(np.flatnonzero(group.members) for group in evaluator.groups)]
        with limit_threads():
            by_group = [self._score_group(metrics, rows) for rows in indices]
        flattened = [
            [
                score
                for by_learner in by_view.values()
                for row in by_learner.values()
                for score in row
            ]
            for by_view in by_group
        ]
        if replicates is not None:
            resample_scores(
                list(zip(indices, flattened, strict=True)), replicates, evaluator.context
            )
            with limit_threads():
                self._measure_fold_changes(indices, by_group)
        record = RunRecord(notes=list(self._describe_scoring()))
        for view in evaluator.views:
            tables = self._build_score_tables(
                [group[view] for group in by_group if view in group], view
            )
            record.append_rows({name: view.label_table(table) for name, table in tables.items()})
        record.failures += [
            score.failure for scores in flattened for score in scores if score.failure
        ]
        record.settings = {
            "metrics": list(map(describe_plugin, metrics)),
            "resampler": describe_plugin(replicates.resampler if replicates else None),
            "threshold": evaluator.threshold or list(evaluator.thresholds) or None,
            "clustered": evaluator.sample.cluster is not None,
            "by": list(dict.fromkeys(group.by for group in evaluator.groups)),
        }
        for rows in {rows for score in flattened[0] for rows in score.repeats}:
            rows.clear_cache()
        return record

    def build_learner_tables(self) -> RunRecord:
        """Return the predictions, the curves, and any training histories and importances."""
        by_learner, evaluator = {}, self.evaluator
        for label, fit in self.survivors.items():
            output = RunRecord()
            for view, scored in self.scored.items():
                if not view.has_rows:
                    continue
                tables = view.outcome.build_curves(scored[label][0])
                if "roc" in tables:
                    curve = build_precision_recall_curve(tables["roc"], scored[label][0])
                    tables["precision_recall"] = curve
                if view.is_primary:
                    tables["predictions"] = build_predictions_table(evaluator, view, scored[label])
                if label in evaluator.markers:
                    tables = evaluator.markers[label].restore_tables(tables)
                output.append_rows(
                    {name: view.label_table(table) for name, table in tables.items()}
                )
            if any(fit.histories):
                output.tables["history"] = build_history_table(fit.histories)
            if fit.loss_increases is not None:
                output.tables["importance"] = build_importance_table(
                    evaluator.sample, fit.loss_increases
                )
            by_learner[label] = output.tables
        record = RunRecord()
        record.add_stacked("learner", by_learner)
        record.merge(evaluator.outcome_record)
        return record

    def run_diagnostics(self) -> dict[str, Diagnostics]:
        """Return each surviving learner's four tables, from the first repeat."""
        first_repeats = {
            (view, label): repeats[0]
            for view, scored in self.scored.items()
            for label, repeats in scored.items()
            if view.has_rows and label in self.diagnosed_labels
        }
        with limit_threads():
            results = run_diagnostics(self.evaluator, first_repeats)
        for label, diagnostics in results.items():
            diagnostics.merge(self.evaluator.outcome_record)
            diagnostics.notes += self.survivors[label].notes
        return results

    @property
    def survivors(self) -> dict[str, HeldOut]:
        return {label: fit for label, fit in self.learners.items() if isinstance(fit, HeldOut)}

    @property
    def diagnosed_labels(self) -> list[str]:
        """The learners whose calibration can be checked."""
        return [label for label in self.survivors if label not in self.evaluator.markers]

    def _score_group(
        self, metrics: Sequence[LabelledPlugin[Metric]], indices: Index | None
    ) -> dict[View, dict[str, list[Score]]]:
        scores: dict[View, dict[str, list[Score]]] = {}
        for view, scored in self.scored.items():
            if view.is_primary or indices is None:
                accepted, size = view.select_metrics(metrics), None
                for label, repeats in scored.items():
                    selected = [rows if indices is None else rows.take(indices) for rows in repeats]
                    size = size or EffectiveSize.from_rows(
                        selected[0], view.outcome.get_classes(selected[0].y)
                    )
                    scores.setdefault(view, {})[label] = [
                        Score.compute(m, selected, size)
                        if m.plugin.ranking or label not in self.evaluator.markers
                        else Score(
                            m, selected, size=size, note="needs a probability, and not a marker"
                        )
                        for m in accepted
                    ]
        return scores

    def _measure_fold_changes(
        self,
        indices: Sequence[Index | None],
        by_group: Sequence[Mapping[View, Mapping[str, list[Score]]]],
    ) -> None:
        evaluator = self.evaluator
        for view, (label, fit) in itertools.product(evaluator.views, self.survivors.items()):
            if (pairs := fit.fold_pairs) is not None:
                groups = [
                    (rows, group[view][label])
                    for rows, group in zip(indices, by_group, strict=True)
                    if view in group
                ]
                substitutions = (
                    view.pair(evaluator.sample, *pair, evaluator.threshold)
                    for pair in pairs.substitute_folds(fit.predictions[0], evaluator.repeats[0])
                )
                measure_fold_changes(groups, substitutions, pairs.total_count)

    def _build_score_tables(
        self, by_group: Sequence[Mapping[str, list[Score]]], view: View
    ) -> dict[str, pd.DataFrame]:
        overall = by_group[0]
        influences = {score: score.compute_influence() for row in overall.values() for score in row}
        rows = self._build_rows(overall, influences)
        metrics = pd.DataFrame(rows, columns=[*METRIC_COLUMNS, "analytic_se"])
        if not view.is_primary:
            return {"classes": metrics}
        subgroup_rows = [
            {"by": group.by, "group": group.label} | row
            for group, scores in zip(self.evaluator.groups, by_group[1:], strict=True)
            for row in self._build_rows(scores, {})
        ]
        subgroups = pd.DataFrame(subgroup_rows, columns=["by", "group", *METRIC_COLUMNS])
        tables = {
            "metrics": metrics,
            "subgroups": subgroups,
            "contrasts": build_contrasts_table(overall, influences),
        }
        if not self.evaluator.groups:
            return tables
        group_scores = dict(zip(self.evaluator.groups, by_group[1:], strict=True))
        first_scores = next(iter(overall.values()))
        return tables | {
            "group_contrasts": build_group_contrasts_table(group_scores),
            "pooled": build_pooled_table(subgroups, first_scores, self.evaluator.pooled_columns),
        }

    def _build_rows(
        self, scores: Mapping[str, list[Score]], influences: Influences
    ) -> list[dict[str, object]]:
        rows: list[dict[str, object]] = []
        names = [score.metric.label for score in next(iter(scores.values()))]
        for label, fit in self.learners.items():
            if isinstance(fit, Failure):
                note = f"the learner failed: {fit.cause}"
                rows += [{"learner": label, "metric": name, "n": 0, "note": note} for name in names]
            else:
                note = join_notes(*(note.text for note in fit.notes if note.kind == "fit"))
                rows += [build_metric_row(label, s, note, influences.get(s)) for s in scores[label]]
        return rows

    def _describe_scoring(self) -> Iterator[Note]:
        evaluator = self.evaluator
        rows = (next(iter(v.values()))[0] for view, v in self.scored.items() if view.is_primary)
        thresholds = [
            t(r.threshold) for r in rows if r.threshold is not None for t in (np.min, np.max)
        ]
        if given := format_list(f"{value:.4g}" for value in evaluator.thresholds):
            subject = "threshold is" if evaluator.threshold else "thresholds are"
            yield Note("scoring", "threshold", f"The {subject} {given}, as given.")
        elif thresholds:
            span = " to ".join(
                dict.fromkeys(f"{p:.4g}" for p in (min(thresholds), max(thresholds)))
            )
            yield Note("scoring", "threshold", f"The threshold is the training prevalence, {span}.")
        caveats = []
        if len(self.survivors) > 1:
            caveats.append(
                "The best of several test scores is optimistic: the winner will tend to do worse "
                "on new data."
            )
        if len(evaluator.repeats) > 1:
            caveats.append(
                f"Scores are averaged over {len(evaluator.repeats)} repeats. The curves and the "
                "four tables show the first."
            )
        if evaluator.replicates is not None:
            caveats.append(evaluator.replicates.resampler.plugin.caveat)
        if evaluator.sample.cluster is not None and (evaluator.sample.design.sizes == 1).any():
            caveats.append(
                "Some strata have a single cluster among the test rows. Each is measured against "
                "the overall mean, which makes the intervals wider than they need be."
            )
        if evaluator.sample.design.cohort_sizes is not None:
            caveats.append(
                "The strata fix the outcome, so the rows are taken for a two-phase sample of a "
                "cohort. Intervals include the variance of that cohort."
            )
        yield from (Note("scoring", "caveat", text) for text in caveats if text)
