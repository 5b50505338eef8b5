"""The views that score predictions at each of several thresholds."""

from collections.abc import Sequence

import attrs

from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import View
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.repeat import Repeat
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive


@attrs.frozen(eq=False, kw_only=True)
class _ThresholdView(View):
    """The metrics of `base` that need a threshold, at one of several; with None, all the rest."""

    base: View
    threshold: float | None

    def pair(
        self, sample: Sample, prediction: Predictive, repeat: Repeat, threshold: float | None
    ) -> Scored:
        return self.base.pair(sample, prediction, repeat, self.threshold)

    def count_events(self, sample: Sample) -> float:
        return self.base.count_events(sample)

    def select_metrics(
        self, metrics: Sequence[LabelledPlugin[Metric]]
    ) -> Sequence[LabelledPlugin[Metric]]:
        return [
            metric
            for metric in self.base.select_metrics(metrics)
            if ("threshold" in metric.plugin.needs) == (self.threshold is not None)
        ]


def split_by_threshold(view: View, thresholds: Sequence[float]) -> list[View]:
    """Return `view` without its threshold metrics, then a view of those at each threshold."""
    return [
        _ThresholdView(
            view.outcome,
            view.keys if threshold is None else {**view.keys, "threshold": threshold},
            view.prefix,
            view.is_primary,
            view.is_tested,
            has_rows=threshold is None,
            base=view,
            threshold=threshold,
        )
        for threshold in (None, *thresholds)
    ]
