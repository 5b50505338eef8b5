"""The binary view of a time to event at one horizon, and the model of its censoring."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution, Predictive
from heldout.errors import PluginError, SettingsError, describe_error
from heldout.evaluation.views import View
from heldout.execution.tasks import limit_threads
from heldout.outcomes.survival.adapters import adapt_metric
from heldout.plugins.metric import Metric
from heldout.plugins.resolution import LabelledPlugin, Spec, resolve
from heldout.plugins.scored import Scored
from heldout.stats.censoring import FollowUp
from heldout.training.cross_fitting import out_of_fold
from heldout.training.partition import Repeat
from heldout.training.trained import check_learner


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

    def select_metrics(
        self, metrics: Sequence[LabelledPlugin[Metric]]
    ) -> Sequence[LabelledPlugin[Metric]]:
        return [LabelledPlugin(metric.label, adapt_metric(metric.plugin)) for metric in metrics]


def predict_censoring(sample: Sample, spec: Spec, seed: int) -> Distribution | None:
    """Cross-fit each row's risk of censoring. None if no row is censored before a horizon."""
    assert sample.time is not None
    learner = resolve("learner", spec, sample.outcome)
    if not sample.x.columns:
        raise SettingsError(f"censoring_learner={learner.label!r} needs `predictors`.")
    is_censored = sample.y == 0
    # Events precede censorings at a tied time, so they leave the risk set just before it.
    time = np.where(is_censored, sample.time, np.nextafter(sample.time, 0))
    reversed_sample = attrs.evolve(sample, y=1.0 * is_censored, time=time)
    check_learner(learner, reversed_sample)
    if not (is_censored & (time < max(sample.outcome.horizons))).any():
        return None
    try:
        with limit_threads(learner.plugin.requires):
            curve = out_of_fold(learner.plugin, reversed_sample, seed).curve
    except Exception as error:
        raise PluginError(
            f"censoring_learner={learner.label!r} failed: {describe_error(error)}"
        ) from error
    assert curve is not None
    if not has_curve(curve, sample.outcome.horizons[0]):
        raise SettingsError(
            f"censoring_learner={learner.label!r} predicts a risk only at the horizon. Use a "
            "learner that predicts a curve, such as 'cox' or 'forest'."
        )
    return curve


def has_curve(prediction: Distribution, horizon: float) -> bool:
    """Return whether the risk is predicted at times other than the horizons."""
    return not np.isnan(prediction.take(slice(1)).cdf(np.nextafter(horizon, 0))).any()


def get_follow_up(rows: Scored) -> FollowUp:
    """Narrow the type of the follow-up of a time to event's rows."""
    assert rows.follow_up is not None
    return rows.follow_up


def remove_censoring_weights(rows: Scored) -> Scored:
    """Return the rows with their sampling weights alone, for work that does not need `y`."""
    return attrs.evolve(rows, weights=rows.weights.unadjusted, follow_up=None)
