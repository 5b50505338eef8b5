"""The exposure, and the checks that its effect is identifiable."""

from typing import Self

import attrs
import numpy as np

from heldout.arrays import Array, Index
from heldout.data.cells import ColumnValues, Label, describe_counts
from heldout.data.class_labels import find_label, order_binary_labels
from heldout.data.features import Features
from heldout.data.sample import Sample
from heldout.errors import DataError
from heldout.outcomes.binary.outcome import BinaryOutcome
from heldout.outcomes.multiclass.outcome import MulticlassOutcome
from heldout.stats.scaling import Scaling

MAX_LEVEL_COUNT = 20


@attrs.frozen
class Exposure:
    """A predictor with a few values. In `labels` and `codes`, level 0 is the unexposed one.

    `covariates` names the other predictors, except those that are reserved for a learner's groups.
    """

    name: str
    labels: tuple[Label, ...]
    codes: tuple[float, ...]
    covariates: tuple[str, ...]

    @classmethod
    def from_sample(
        cls, sample: Sample, name: str, exposed: Label | None, unexposed: Label | None
    ) -> Self:
        index = sample.x.names.index(name)
        column = ColumnValues(sample.x.values[:, index], sample.x.columns[index].levels)
        counts = column.count_labels()
        labels = _order_levels(name, counts, exposed, unexposed)
        codes = dict(zip(counts, np.unique(column.values), strict=True))
        covariates = tuple(n for n in sample.x.names if n not in (name, *sample.reserved))
        exposure = cls(name, labels, tuple(float(codes[label]) for label in labels), covariates)
        known_counts = exposure.count_known_outcomes(sample)
        if not known_counts.all():
            raise DataError(
                f"The outcome {sample.outcome.name!r} is missing in every row with {name} = "
                f"{labels[known_counts.argmin()]}, so that level has no effect to estimate. "
                "Remove those rows."
            )
        exposure._check_not_determined(sample)
        return exposure

    def get_levels(self, x: Features) -> Index:
        """Return each row's index in `labels`."""
        values = x.values[:, x.names.index(self.name)]
        return np.asarray((values == np.array(self.codes)[:, None]).argmax(axis=0))

    def count_known_outcomes(self, sample: Sample) -> Index:
        """Return the number of rows with a known outcome at each level."""
        levels = self.get_levels(sample.x)[~np.isnan(sample.y)]
        return np.bincount(levels, minlength=len(self.labels))

    def select_covariates(self, x: Features) -> Features:
        return x.select(self.covariates)

    def build_propensity_sample(self, sample: Sample) -> Sample:
        """Return the covariates, with the exposure as their outcome."""
        outcome = (
            BinaryOutcome(self.name, (self.labels[0], self.labels[1]))
            if len(self.labels) == 2
            else MulticlassOutcome(self.name, self.labels)
        )
        x, y = self.select_covariates(sample.x), self.get_levels(sample.x).astype(np.float64)
        return attrs.evolve(sample, x=x, y=y, time=None, outcome=outcome, reserved=())

    def expand_scenarios(self, x: Features) -> Features:
        """Return every row at level 0, followed by every row at each further level."""
        values: Array = np.tile(x.values.T, len(self.codes)).T
        values[:, x.names.index(self.name)] = np.repeat(self.codes, len(x))
        return attrs.evolve(x, values=values)

    def _check_not_determined(self, sample: Sample) -> None:
        covariates = self.build_propensity_sample(sample)
        design = covariates.x.design()
        design = Scaling.learn(design, np.ones(len(design))).apply(design)
        indicators = covariates.y[:, None] == np.arange(len(self.labels))
        centred = indicators - indicators.mean(axis=0)
        slopes = np.linalg.lstsq(design.T @ design, design.T @ centred)[0]
        if (errors := np.abs(centred - design @ slopes).max(axis=0)).min() < 1e-6:
            term = covariates.x.terms[abs(slopes[:, errors.argmin()]).argmax()]
            raise DataError(
                f"The exposure {self.name!r} is determined by {term!r} and the other covariates, "
                "so its effect is not identifiable. Name the covariates in `adjust`, without those "
                "that restate the exposure."
            )


def _order_levels(
    name: str, counts: dict[Label, int], exposed: Label | None, unexposed: Label | None
) -> tuple[Label, ...]:
    """Return the unexposed label, and then the others in the column's order."""
    contents = f"The exposure {name!r} has {describe_counts(counts)} among the analysed rows."
    if not 2 <= len(counts) <= MAX_LEVEL_COUNT:
        raise DataError(
            f"{contents} It must have from 2 to {MAX_LEVEL_COUNT} values."
            + " Bin a measurement into levels." * (len(counts) > 2)
        )
    if len(counts) > 2 and (unexposed is None or exposed is not None):
        raise DataError(
            f"{contents} With more than two levels, name the reference level in `unexposed`, and "
            "omit `exposed`: every other level is compared with it."
        )
    if unexposed is None:
        return order_binary_labels(name, counts, exposed, "exposed")
    if (reference := find_label(counts, unexposed)) is None:
        raise DataError(f"{contents} unexposed={unexposed!r} is not one of them.")
    others = [label for label in counts if label != reference]
    if exposed is not None and find_label(counts, exposed) != others[0]:
        raise DataError(
            f"{contents} With unexposed={unexposed!r}, `exposed` must be {others[0]!r}; got "
            f"{exposed!r}."
        )
    return reference, *others
