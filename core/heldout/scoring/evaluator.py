"""The settings for scoring a test set, resolved before any fit."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import attrs
import numpy as np

from heldout.arrays import Index
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import OutcomeType, View, get_outcome_type
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.repeat import Repeat
from heldout.data.cohort import Cohort
from heldout.data.groups import Group, read_groups
from heldout.data.roles import to_names
from heldout.data.sample import Sample
from heldout.errors import DataError, SettingsError, format_count
from heldout.execution.context import RunContext
from heldout.execution.replicates import Replicates, bind_resampler
from heldout.execution.seeds import Stream
from heldout.fitted.prediction_table import read_identifiers
from heldout.guard.copies import find_units_within_clusters
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import complete_groups
from heldout.registry.resolution import Spec, resolve_all, resolve_matching
from heldout.scoring.markers import Marker
from heldout.scoring.thresholds import split_by_threshold
from heldout.splitting.partition import TestSet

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
        site_columns: The columns whose groups are a sample of sites: held out, or the clusters.
        held_out_columns: Those of them whose groups the splitter held out.
        cluster_column: The `cluster` column, if it also defines groups.
        within_cluster_units: The sampling units of those groups, or None if they are the rows.
        markers: The predictions that are scores and not probabilities, by label.
        imputations: Under multiple imputation, the completed predictors and `by` columns.
        observed_groups: The groups before that. `groups` are those of the first imputation.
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
    site_columns: Sequence[str]
    held_out_columns: Collection[str]
    cluster_column: str | None = None
    within_cluster_units: Index | None = None
    markers: Mapping[str, Marker] = attrs.field(factory=dict)
    imputations: Imputations | None = None
    observed_groups: Sequence[Group] = ()

    @property
    def outcome(self) -> OutcomeType:
        return get_outcome_type(self.sample.outcome)

    @property
    def threshold(self) -> float | None:
        """The user's one threshold. Several are applied by their own views."""
        return self.thresholds[0] if len(self.thresholds) == 1 else None

    def condition_on_clusters(self) -> Evaluator:
        """Return the evaluator that holds the clusters fixed, and resamples the units in them."""
        sample = attrs.evolve(self.sample, cluster=self.within_cluster_units)
        replicates = self.replicates and attrs.evolve(self.replicates, sample=sample, cohort=sample)
        return attrs.evolve(self, sample=sample, replicates=replicates)

    def select_imputation(self, index: int) -> Evaluator:
        """Return the evaluator of one completed table, with its share of the replicates."""
        imputations = self.imputations
        assert imputations is not None
        sample = attrs.evolve(
            self.sample, x=imputations.complete(index).select(self.sample.x.names)
        )
        replicates = self.replicates and self.replicates.select_part(
            index, len(imputations), sample
        )
        groups = complete_groups(self.observed_groups, imputations, index)
        return attrs.evolve(
            self, sample=sample, groups=groups, replicates=replicates, imputations=None
        )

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
        tabulated = resolve_matching(
            "metric", sample.outcome, lambda plugin: plugin.table is not None
        )
        columns = read_metric_columns([*resolved, *tabulated], cohort, cohort.rows[indices])
        sample = attrs.evolve(sample, columns=columns) if columns else sample
        population = cohort.sample if test_set.stratified else sample
        views = get_outcome_type(sample.outcome).list_views(cohort, indices)
        if len(thresholds) > 1:
            views = [part for view in views for part in split_by_threshold(view, thresholds)]
        groups = {(g.by, g.label): g for g in (*read_groups(cohort, by, indices), *test_set.groups)}
        observed, imputations = list(groups.values()), test_set.imputations
        sites = {group.by for group in test_set.groups} | {cohort.roles.cluster}
        has_cluster_groups = any(column == cohort.roles.cluster for column, _ in groups)
        units = find_units_within_clusters(cohort) if has_cluster_groups else None
        return cls(
            sample=sample,
            rows=cohort.rows[indices],
            identifiers=read_identifiers(cohort.frame, cohort.roles.id, cohort.rows[indices]),
            repeats=test_set.repeats,
            views=views,
            groups=observed if imputations is None else complete_groups(observed, imputations, 0),
            imputations=imputations,
            observed_groups=observed,
            site_columns=list(dict.fromkeys(column for column, _ in groups if column in sites)),
            held_out_columns={group.by for group in test_set.groups},
            cluster_column=cohort.roles.cluster if has_cluster_groups else None,
            within_cluster_units=None if units is None else units[indices],
            thresholds=thresholds,
            metrics=resolved,
            report_metrics=list({metric.label: metric for metric in (*tabulated, *named)}.values()),
            replicates=bind_resampler(resampler, sample, population, context.seed, Stream.SCORING),
            context=context,
        )


def read_metric_columns(
    metrics: Sequence[LabelledPlugin[Metric]], cohort: Cohort, rows: Index
) -> dict[str, Any]:
    """Return the columns that the metrics name, in these rows of the cohort's frame."""
    columns = {}
    for metric in metrics:
        for name in to_names(metric.plugin.list_columns()):
            series = cohort.read_series(name, rows)
            if missing_count := int(series.isna().sum()):
                raise DataError(
                    f"The metric {metric.label!r} reads column {name!r}, which is missing in "
                    f"{format_count(missing_count)}. Fill it in."
                )
            columns[name] = series.to_numpy()
    return columns


def _parse_thresholds(threshold: Thresholds, sample: Sample) -> tuple[float, ...]:
    values = list(threshold) if np.ndim(threshold) == 1 else [threshold]  # type: ignore[arg-type]
    if len(values) not in range(1, _MAX_THRESHOLD_COUNT + 1):
        raise SettingsError(
            f"`threshold` must list 1 to {_MAX_THRESHOLD_COUNT} values; got {len(values):,}."
        )
    if threshold is None:
        return ()
    for value in values:
        get_outcome_type(sample.outcome).check_threshold(value)
    return tuple(dict.fromkeys(np.array(values, np.float64).tolist()))
