"""The exposure, and the checks that its effect is identifiable."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Mask
from heldout.data.cells import ColumnValues, Label, describe_counts
from heldout.data.class_labels import order_binary_labels
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.errors import DataError
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.stats.scaling import Scaling


@attrs.frozen
class Exposure:
    """A predictor with two values. `labels` and `codes` give unexposed first, then exposed."""

    name: str
    labels: tuple[Label, Label]
    codes: tuple[float, float]

    @classmethod
    def from_sample(cls, sample: Sample, name: str, exposed: Label | None) -> Self:
        index = sample.x.names.index(name)
        column = ColumnValues(sample.x.values[:, index], sample.x.columns[index].levels)
        counts = column.count_labels()
        if len(counts) != 2:
            raise DataError(
                f"The exposure {name!r} must have two values among the analysed rows; it has "
                f"{describe_counts(counts)}."
            )
        labels = order_binary_labels(name, counts, exposed, "exposed")
        codes = dict(zip(counts, np.unique(column.values), strict=True))
        exposure = cls(name, labels, (float(codes[labels[0]]), float(codes[labels[1]])))
        exposure._check_not_determined(sample)
        return exposure

    def is_exposed(self, x: Features) -> Mask:
        return np.equal(x.values[:, x.names.index(self.name)], self.codes[1])

    def build_propensity_sample(self, sample: Sample) -> Sample:
        """Return the covariates, with the exposure as their outcome."""
        covariates = sample.x.select([name for name in sample.x.names if name != self.name])
        y = self.is_exposed(sample.x).astype(np.float64)
        return attrs.evolve(
            sample, x=covariates, y=y, time=None, outcome=BinaryOutcome(self.name, self.labels)
        )

    def expand_scenarios(self, x: Features) -> Features:
        """Return every row unexposed, followed by every row exposed."""
        doubled = x.take(np.tile(np.arange(len(x)), 2))
        return doubled.assign(self.name, np.repeat(self.codes, len(x)))

    def _check_not_determined(self, sample: Sample) -> None:
        covariates = self.build_propensity_sample(sample)
        design = covariates.x.design()
        design = Scaling.learn(design, np.ones(len(design))).apply(design)
        centred = covariates.y - covariates.y.mean()
        slopes = np.linalg.lstsq(design.T @ design, design.T @ centred)[0]
        if np.abs(centred - design @ slopes).max() < 1e-6:
            raise DataError(
                f"The exposure {self.name!r} is determined by "
                f"{covariates.x.terms[abs(slopes).argmax()]!r} and the other covariates, so its "
                "effect is not identifiable. Name the covariates in `adjust`, without those that "
                "restate the exposure."
            )
