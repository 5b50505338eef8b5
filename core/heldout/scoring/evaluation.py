"""The one evaluation: from held-out predictions to scores, wherever they came from."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import attrs
import numpy as np

from heldout.arrays import Index
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import View
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.scored import Scored
from heldout.data.groups import Group
from heldout.distributions.predictive import Predictive
from heldout.execution.tasks import limit_threads
from heldout.messages import Failure
from heldout.scoring.evaluator import Evaluator
from heldout.scoring.pooled_scores import PooledScore
from heldout.scoring.scores import (
    MIN_ROWS_PER_THREAD,
    EffectiveSize,
    Score,
    measure_fold_changes,
    resample_scores,
)
from heldout.splitting.fold_pairs import FoldPairs
from heldout.threads import allow_threads, map_in_threads
from heldout.training.held_out import HeldOut

type ViewScores = Mapping[View, Mapping[str, list[Score]]]


@attrs.frozen(eq=False)
class ScoreSet:
    """Each learner's scores in each view, resampled together: of all rows, and of each group."""

    overall: ViewScores
    by_group: Mapping[Group, ViewScores]

    def iterate_scores(self) -> Iterator[Score]:
        groups = self.overall, *self.by_group.values()
        rows = (row for group in groups for scores in group.values() for row in scores.values())
        return itertools.chain.from_iterable(rows)

    def list_failures(self) -> list[Failure]:
        """Return the metrics' failures so far. Computing an interval can add one."""
        return [score.failure for score in self.iterate_scores() if score.failure]


@attrs.frozen(eq=False, slots=False)
class Evaluation:
    """An evaluator applied to each learner's predictions. A failed learner has a `Failure`."""

    evaluator: Evaluator
    learners: Mapping[str, HeldOut | Failure]

    def iterate_imputations(self) -> Iterator[Evaluation]:
        """Yield the evaluation of each completed table; without multiple imputation, this one."""
        if (imputations := self.evaluator.imputations) is None:
            yield self
            return
        for index in range(len(imputations)):
            successes = {k: v.select_imputation(index) for k, v in self.successes.items()}
            yield Evaluation(
                self.evaluator.select_imputation(index), {**self.learners, **successes}
            )

    @cached_property
    def scored(self) -> dict[View, dict[str, list[Scored]]]:
        """For each view and surviving learner, the rows of each repeat with their predictions.

        Under multiple imputation, the predictions are those of the first imputation.
        """
        evaluator = self.evaluator
        return {
            view: {
                label: [
                    view.pair(evaluator.sample, prediction, repeat, evaluator.threshold)
                    for prediction, repeat in zip(fit.predictions, evaluator.repeats, strict=True)
                ]
                for label, fit in self.successes.items()
            }
            for view in evaluator.views
        }

    def compute_scores(self, metrics: Sequence[LabelledPlugin[Metric]]) -> ScoreSet:
        """Score every learner in every group, as observed and in each replicate."""
        if self.evaluator.imputations is None:
            return self._score_table(metrics)
        parts = []
        for evaluation in self.iterate_imputations():
            parts.append(evaluation._score_table(metrics))
            for score in parts[-1].iterate_scores():
                for rows in score.repeats:
                    rows.clear_cache()
        by_group = zip(*(part.by_group.values() for part in parts), strict=True)
        return ScoreSet(
            _pool_views([part.overall for part in parts]),
            dict(zip(self.evaluator.groups, map(_pool_views, by_group), strict=True)),
        )

    def _score_table(self, metrics: Sequence[LabelledPlugin[Metric]]) -> ScoreSet:
        evaluator = self.evaluator
        # A group that is one cluster does not vary when whole clusters are resampled.
        clusters = [group for group in evaluator.groups if group.by == evaluator.cluster_column]
        others = [group for group in evaluator.groups if group.by != evaluator.cluster_column]
        scores = self._score_groups(metrics, [None, *others])
        if clusters:
            within = Evaluation(evaluator.condition_on_clusters(), self.learners)
            scores |= within._score_groups(metrics, clusters)
        return ScoreSet(scores[None], {group: scores[group] for group in evaluator.groups})

    def _score_groups(
        self, metrics: Sequence[LabelledPlugin[Metric]], groups: Sequence[Group | None]
    ) -> dict[Group | None, ViewScores]:
        """Score `groups` under one set of replicates. None stands for all the rows."""
        evaluator, replicates, by_group = self.evaluator, self.evaluator.replicates, []
        indices = [None if group is None else np.flatnonzero(group.members) for group in groups]
        with limit_threads(), allow_threads(evaluator.context.worker_count):
            for group, rows in zip(groups, indices, strict=True):
                # Each repeat has its own imputations, and the groups are those of the first.
                repeat_count = 1 if group and group.is_imputed else len(evaluator.repeats)
                by_group.append(self._score_group(metrics, rows, repeat_count))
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
            with limit_threads(), allow_threads(evaluator.context.worker_count):
                self._measure_fold_changes(indices, by_group)
        return dict(zip(groups, by_group, strict=True))

    @property
    def successes(self) -> dict[str, HeldOut]:
        return {label: fit for label, fit in self.learners.items() if isinstance(fit, HeldOut)}

    @property
    def diagnosed_labels(self) -> list[str]:
        """The learners whose calibration can be checked."""
        return [label for label in self.successes if label not in self.evaluator.markers]

    def _score_group(
        self, metrics: Sequence[LabelledPlugin[Metric]], indices: Index | None, repeat_count: int
    ) -> dict[View, dict[str, list[Score]]]:
        return {
            view: self._score_view(view, view.select_metrics(metrics), indices, repeat_count)
            for view, scored in self.scored.items()
            if scored and (view.is_primary or indices is None)
        }

    def _score_view(
        self,
        view: View,
        metrics: Sequence[LabelledPlugin[Metric]],
        indices: Index | None,
        repeat_count: int,
    ) -> dict[str, list[Score]]:
        selected = {
            label: [r if indices is None else r.take(indices) for r in repeats[:repeat_count]]
            for label, repeats in self.scored[view].items()
        }
        first = next(iter(selected.values()))[0]
        size = EffectiveSize.from_rows(first, view.outcome.get_classes(first.y))

        def score_learner(label: str) -> list[Score]:
            repeats = selected[label]
            return [
                Score.compute(m, repeats, size)
                if m.plugin.ranking or label not in self.evaluator.markers
                else Score(m, repeats, size=size, note="needs a probability, and not a marker")
                for m in metrics
            ]

        scores = map_in_threads(score_learner, selected, len(first) // MIN_ROWS_PER_THREAD)
        return dict(zip(selected, scores, strict=True))

    def _measure_fold_changes(
        self,
        indices: Sequence[Index | None],
        by_group: Sequence[Mapping[View, Mapping[str, list[Score]]]],
    ) -> None:
        for view, (label, fit) in itertools.product(self.evaluator.views, self.successes.items()):
            if (pairs := fit.fold_pairs) is not None:
                groups = [
                    (rows, group[view][label])
                    for rows, group in zip(indices, by_group, strict=True)
                    if view in group
                ]
                substitutions = [
                    self._substitute_folds(view, fit.predictions[0], pairs, index)
                    for index in range(len(pairs.predictions))
                ]
                measure_fold_changes(groups, substitutions, pairs.total_count)

    def _substitute_folds(
        self, view: View, prediction: Predictive, pairs: FoldPairs, pair_index: int
    ) -> Iterator[Scored]:
        evaluator = self.evaluator
        for substituted in pairs.substitute_folds(prediction, evaluator.repeats[0], pair_index):
            yield view.pair(evaluator.sample, *substituted, evaluator.threshold)


def _pool_views(parts: Sequence[ViewScores]) -> ViewScores:
    return {
        view: {
            label: [
                PooledScore.from_parts(scores)
                for scores in zip(*(part[view][label] for part in parts), strict=True)
            ]
            for label in by_learner
        }
        for view, by_learner in parts[0].items()
    }
