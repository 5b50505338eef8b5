"""The subgroups, levels and horizons for which the two scenario means are estimated."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from heldout.analyses.effects.exposure import Exposure
from heldout.arrays import Array, Index
from heldout.data.groups import Group
from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution, Predictive

type _OptionalTarget = Target | None


@attrs.frozen(eq=False)
class Target:
    """One level against the unexposed one, in all rows or in one subgroup, at one horizon.

    Attributes:
        indices: The rows, as indices in the sample.
        level: The index of the compared level in `Exposure.labels`.
        group: The subgroup, or None for all rows.
        horizon: None unless the outcome is a time to event.
        horizon_index: The index of `horizon` in the result of `compute_expected_outcomes`.
        reference: The same target in the subgroup with which this one is contrasted, if any.
    """

    indices: Index
    level: int
    group: Group | None = None
    horizon: float | None = None
    horizon_index: int = 0
    reference: _OptionalTarget = None

    @property
    def scenarios(self) -> list[int]:
        """The indices of the two levels: unexposed, then exposed."""
        return [0, self.level]

    @property
    def keys(self) -> dict[str, object]:
        """The columns that identify its rows and horizon in a table."""
        group = {} if self.group is None else {"by": self.group.by, "group": self.group.label}
        return {**group, **({} if self.horizon is None else {"horizon": self.horizon})}

    def describe_undefined(self, sample: Sample, exposure: Exposure) -> str:
        """Return why the rows do not identify the effect, or "" if they do."""
        levels = exposure.get_levels(sample.x)[self.indices]
        is_known = ~np.isnan(sample.y[self.indices])
        for name, level in {"exposed": self.level, "unexposed": 0}.items():
            if not (is_member := levels == level)[is_known].any():
                return (
                    f"the group has no {name} rows{' with a known outcome' * bool(is_member.any())}"
                )
        rows = self.indices[is_known & np.isin(levels, self.scenarios)]
        if self.group is not None and np.ptp(self._observe_outcomes(sample.take(rows))) == 0:
            return "the outcome does not vary in the group"
        return ""

    def _observe_outcomes(self, sample: Sample) -> Array:
        """Return the outcomes or, with a horizon, whether the event occurred by then."""
        if self.horizon is None:
            return sample.y
        follow_up = sample.outcome.build_follow_up(sample, self.horizon)
        assert follow_up is not None
        return follow_up.y


def list_targets(
    sample: Sample, exposure: Exposure, groups: Sequence[Group], references: Mapping[str, str]
) -> list[Target]:
    """Return a target for each horizon and level of all rows, and then of each group.

    Args:
        references: The label of the reference group of each `by` column.
    """
    overall = [
        Target(np.arange(len(sample)), level, None, horizon, horizon_index)
        for horizon_index, horizon in enumerate(sample.outcome.horizons or (None,))
        for level in range(1, len(exposure.labels))
    ]
    by_group = {
        (group.by, group.label): [
            attrs.evolve(target, indices=np.flatnonzero(group.members), group=group)
            for target in overall
        ]
        for group in groups
    }
    return overall + [
        target if target is reference else attrs.evolve(target, reference=reference)
        for (by, _), targets in by_group.items()
        for target, reference in zip(targets, by_group[by, references[by]], strict=True)
    ]


def compute_expected_outcomes(prediction: Predictive, horizons: Sequence[float]) -> Array:
    """Return the risks, shape (horizons, rows), or with no `horizons` the means, (1, rows)."""
    if not horizons:
        return prediction.mean[None]
    assert isinstance(prediction, Distribution)
    return np.array([prediction.cdf(horizon) for horizon in horizons])
