"""The binary view of an ordinal outcome at one cut."""

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.contracts.repeat import Repeat
from heldout.contracts.scored import Scored
from heldout.data.sample import Sample
from heldout.distributions.bernoulli import Bernoulli
from heldout.distributions.predictive import Predictive
from heldout.labels import Label
from heldout.outcomes.multiclass.views import BinaryView, as_categorical


@attrs.frozen(eq=False)
class CutView(BinaryView):
    """The class `label` or a higher one as the event."""

    label: Label = attrs.field(kw_only=True)

    def pair(
        self, sample: Sample, prediction: Predictive, repeat: Repeat, threshold: float | None
    ) -> Scored:
        y = (sample.y >= (sample.outcome.labels or ()).index(self.label)).astype(np.float64)
        baseline = None if repeat.baseline is None else Bernoulli(self._sum_risks(repeat.baseline))
        binary = attrs.evolve(sample, y=y, outcome=self.outcome)
        risks = Bernoulli(self._sum_risks(prediction))
        return Scored.from_sample(binary, risks, repeat.fold, baseline, threshold)

    def _sum_risks(self, prediction: Predictive) -> Array:
        """A stored prediction may have classes that no row has, so the cut is found by label."""
        classes = as_categorical(prediction)
        return np.ascontiguousarray(classes.exceedance[:, classes.labels.index(self.label) - 1])
