"""The binary view of a time to event at one horizon."""

from collections.abc import Sequence

import attrs

from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import View
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.repeat import Repeat
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample
from heldout.distributions.predictive import Predictive
from heldout.outcomes.survival.adapters import adapt_metric
from heldout.stats.censoring import FollowUp


@attrs.frozen(eq=False)
class HorizonView(View):
    """The event by one horizon. All learners share `follow_up`, and so the censoring weights."""

    follow_up: FollowUp = attrs.field(kw_only=True)

    def pair(
        self, sample: Sample, prediction: Predictive, repeat: Repeat, threshold: float | None
    ) -> Scored:
        return Scored.from_sample(
            sample, prediction, repeat.fold, repeat.baseline, threshold, self.follow_up
        )

    def count_events(self, sample: Sample) -> float:
        return float(self.follow_up.y.sum())

    def select_metrics(
        self, metrics: Sequence[LabelledPlugin[Metric]]
    ) -> Sequence[LabelledPlugin[Metric]]:
        return [LabelledPlugin(metric.label, adapt_metric(metric.plugin)) for metric in metrics]


def get_follow_up(rows: Scored) -> FollowUp:
    """Narrow the type of the follow-up of a time to event's rows."""
    assert rows.follow_up is not None
    return rows.follow_up


def remove_censoring_weights(rows: Scored) -> Scored:
    """Return the rows with their sampling weights alone, for work that does not need `y`."""
    return attrs.evolve(rows, weights=rows.weights.unadjusted, follow_up=None)
