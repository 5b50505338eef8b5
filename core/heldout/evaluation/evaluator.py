"""The settings for scoring a test set, resolved before any fit."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from heldout.arrays import Index
from heldout.data.groups import Group, read_groups
from heldout.data.sample import Sample
from heldout.errors import SettingsError
from heldout.evaluation.markers import Marker
from heldout.evaluation.pooling import MIN_POOLED_GROUP_COUNT
from heldout.evaluation.record import RunRecord
from heldout.evaluation.views import View, split_by_threshold
from heldout.execution.context import RunContext
from heldout.execution.replicates import Replicates, bind_resampler
from heldout.execution.seeds import Stream
from heldout.plugins.metric import Metric
from heldout.plugins.resolution import LabelledPlugin, Spec, resolve_all, resolve_matching
from heldout.training.partition import Repeat, TestSet
from heldout.training.prediction_table import read_identifiers

type Thresholds = float | Sequence[float] | None

_MAX_THRESHOLD_COUNT = 100


@attrs.frozen(eq=False, kw_only=True)
class Evaluator:
    """Validated settings for scoring one test set. It is created before any fit.

    Attributes:
        rows: The indices of `sample` in the user's table.
        identifiers: Their values of the `id` column, by its name. Empty without one.
        metrics: The metrics of the `metrics` table.
        report_metrics: The metrics of the `overall` and `marginal` tables.
        pooled_columns: The columns over whose groups the scores are pooled.
        outcome_record: The outcome type's notes and settings, such as its censoring model.
        markers: The predictions that are scores and not probabilities, by label.
    """

    sample: Sample
    rows: Index
    identifiers: Mapping[str, Any]
    repeats: Sequence[Repeat]
    views: Sequence[View]
    groups: Sequence[Group]
    thresholds: tuple[float, ...]
    metrics: Sequence[LabelledPlugin[Metric]]
    report_metrics: Sequence[LabelledPlugin[Metric]]
    replicates: Replicates | None
    context: RunContext
    pooled_columns: Sequence[str]
    outcome_record: RunRecord
    markers: Mapping[str, Marker] = attrs.field(factory=dict)

    @property
    def threshold(self) -> float | None:
        """The user's one threshold. Several are applied by their own views."""
        return self.thresholds[0] if len(self.thresholds) == 1 else None

    @classmethod
    def create(
        cls,
        test_set: TestSet,
        context: RunContext,
        *,
        by: Sequence[str],
        metrics: Spec | Sequence[Spec] | None,
        resampler: Spec | None,
        threshold: Thresholds = None,
    ) -> Self:
        """Resolve the user's settings. Raises `SettingsError` if they do not suit the rows."""
        cohort, indices = test_set.cohort, test_set.indices
        sample = (
            cohort.sample if len(indices) == len(cohort.sample) else cohort.sample.take(indices)
        )
        thresholds = _parse_thresholds(threshold, sample)
        resolved = resolve_all("metric", metrics, sample.outcome)
        named = [] if metrics is None else resolved
        for metric in named:
            if sample.weights is not None and not metric.plugin.takes_weights:
                raise SettingsError(
                    f"The metric {metric.label!r} cannot use sampling weights "
                    "(takes_weights=False). Remove it from `metrics`, or remove `weights`."
                )
        tabled = resolve_matching("metric", sample.outcome, lambda plugin: plugin.table is not None)
        population = cohort.sample if test_set.stratified else sample
        views = sample.outcome.list_views(cohort, indices, context)
        if len(thresholds) > 1:
            views = [part for view in views for part in split_by_threshold(view, thresholds)]
        groups = {(g.by, g.label): g for g in (*read_groups(cohort, by, indices), *test_set.groups)}
        group_counts = Counter(column for column, _ in groups)
        return cls(
            sample=sample,
            rows=cohort.rows[indices],
            identifiers=read_identifiers(cohort.frame, cohort.roles.id, cohort.rows[indices]),
            repeats=test_set.repeats,
            views=views,
            groups=list(groups.values()),
            pooled_columns=[
                column
                for column, count in group_counts.items()
                if count >= MIN_POOLED_GROUP_COUNT or column in {g.by for g in test_set.groups}
            ],
            thresholds=thresholds,
            metrics=resolved,
            report_metrics=list({metric.label: metric for metric in (*tabled, *named)}.values()),
            replicates=bind_resampler(resampler, sample, population, context.seed, Stream.SCORING),
            context=context,
            outcome_record=sample.outcome.describe_cohort(cohort),
        )


def _parse_thresholds(threshold: Thresholds, sample: Sample) -> tuple[float, ...]:
    values = list(threshold) if np.ndim(threshold) == 1 else [threshold]  # type: ignore[arg-type]
    if len(values) not in range(1, _MAX_THRESHOLD_COUNT + 1):
        raise SettingsError(
            f"`threshold` must list 1 to {_MAX_THRESHOLD_COUNT} values; got {len(values):,}."
        )
    if threshold is None:
        return ()
    for value in values:
        sample.outcome.check_threshold(value)
    return tuple(dict.fromkeys(np.array(values, np.float64).tolist()))
