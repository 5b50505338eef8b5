"""The view of all classes together, and that of one class against the rest."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import View
from heldout.contracts.plugin import LabelledPlugin
from heldout.contracts.repeat import Repeat
from heldout.contracts.scored import Scored
from heldout.data.roles import match_kind
from heldout.data.sample import Sample
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.categorical import Categorical
from heldout.distributions.predictive import Predictive
from heldout.registry.registry import get_registry
from heldout.registry.resolution import resolve


@attrs.frozen(eq=False)
class JointView(View):
    """All classes, coded as in the prediction, which may have classes that no row has."""

    def pair(
        self, sample: Sample, prediction: Predictive, repeat: Repeat, threshold: float | None
    ) -> Scored:
        rows, labels = (
            super().pair(sample, prediction, repeat, None),
            as_categorical(prediction).labels,
        )
        codes = np.array([labels.index(label) for label in self.outcome.labels or ()], np.float64)
        baseline = None if rows.baseline is None else as_categorical(rows.baseline).reindex(labels)
        return attrs.evolve(rows, y=codes[rows.y.astype(np.intp)], baseline=baseline)

    def select_metrics(
        self, metrics: Sequence[LabelledPlugin[Metric]]
    ) -> Sequence[LabelledPlugin[Metric]]:
        return [
            metric for metric in metrics if match_kind(self.outcome.kind, metric.plugin.outcomes)
        ]


@attrs.frozen(eq=False)
class BinaryView(View):
    """A binary outcome derived from the classes, which gets the binary version of each metric."""

    def select_metrics(
        self, metrics: Sequence[LabelledPlugin[Metric]]
    ) -> Sequence[LabelledPlugin[Metric]]:
        versions = ((metric.label, _find_binary_version(metric.plugin)) for metric in metrics)
        return [LabelledPlugin(label, plugin) for label, plugin in versions if plugin is not None]


@attrs.frozen(eq=False)
class ClassView(BinaryView):
    """The class `keys["class"]` as the event of a binary outcome."""

    def pair(
        self, sample: Sample, prediction: Predictive, repeat: Repeat, threshold: float | None
    ) -> Scored:
        rows, label = super().pair(sample, prediction, repeat, None), self.keys["class"]
        categorical = as_categorical(prediction)
        index, baseline = categorical.labels.index(label), None
        if rows.baseline is not None:
            baseline = Bernoulli(as_categorical(rows.baseline).reindex([label]).p[:, 0])
        return attrs.evolve(
            rows,
            y=1.0 * (rows.y == (sample.outcome.labels or ()).index(label)),
            prediction=Bernoulli(categorical.p[:, index].copy()),
            # A row is positive where the class is the most probable. The thresholds are infinite
            # so that a metric that uses their values is NaN, and not wrong.
            threshold=np.where(categorical.point == index, -np.inf, np.inf),
            baseline=baseline,
        )


def as_categorical(prediction: Predictive) -> Categorical:
    """Narrow the type of a multiclass outcome's prediction."""
    assert isinstance(prediction, Categorical)
    return prediction


def _find_binary_version(metric: Metric) -> Metric | None:
    """Return the metric, or the binary metric of the same name and distribution, if any."""
    if "binary" in metric.outcomes:
        return metric
    entries = get_registry().list_entries("metric")
    names = {entry.full_name for entry in entries if entry.plugin is type(metric)}
    for entry in entries:
        if entry.full_name in names and "binary" in entry.plugin.outcomes:
            version: Metric = resolve("metric", entry.plugin, "binary").plugin
            return version
    return None
