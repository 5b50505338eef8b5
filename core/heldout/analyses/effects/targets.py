"""The populations and horizons for which the two scenario means are estimated."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.analyses.effects.exposure import Exposure
from heldout.arrays import Array, Index
from heldout.data.groups import Group
from heldout.data.sample import Sample
from heldout.distributions.predictive import Distribution, Predictive


@attrs.frozen(eq=False)
class Target:
    """The mean outcome, or the risk by one horizon, of all rows or of one subgroup.

    Attributes:
        indices: The rows, as indices in the sample.
        group: The subgroup, or None for all rows.
        horizon: None unless the outcome is a time to event.
        horizon_index: The index of `horizon` in the result of `compute_expected_outcomes`.
    """

    indices: Index
    group: Group | None = None
    horizon: float | None = None
    horizon_index: int = 0

    @property
    def keys(self) -> dict[str, object]:
        """The columns that identify the target in a table."""
        group = {} if self.group is None else {"by": self.group.by, "group": self.group.label}
        return {**group, **({} if self.horizon is None else {"horizon": self.horizon})}

    def describe_undefined(self, sample: Sample, exposure: Exposure) -> str:
        """Return why the rows do not identify the effect, or "" if they do."""
        is_exposed = exposure.is_exposed(sample.x)[self.indices]
        for name, is_member in {"exposed": is_exposed, "unexposed": ~is_exposed}.items():
            if not is_member.any():
                return f"the group has no {name} rows"
        return ""


def list_targets(sample: Sample, groups: Sequence[Group]) -> list[Target]:
    """Return a target for each horizon of all rows, and then of each group."""
    populations: list[tuple[Index, Group | None]] = [(np.arange(len(sample)), None)]
    populations += [(np.flatnonzero(group.members), group) for group in groups]
    return [
        Target(indices, group, horizon, horizon_index)
        for indices, group in populations
        for horizon_index, horizon in enumerate(sample.outcome.horizons or (None,))
    ]


def compute_expected_outcomes(prediction: Predictive, horizons: Sequence[float]) -> Array:
    """Return the risks, shape (horizons, rows), or with no `horizons` the means, (1, rows)."""
    if not horizons:
        return prediction.mean[None]
    assert isinstance(prediction, Distribution)
    return np.array([prediction.cdf(horizon) for horizon in horizons])
