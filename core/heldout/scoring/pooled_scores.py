"""A score over multiple imputations, by Rubin's rules."""

from collections.abc import Sequence

import attrs
import numpy as np

from heldout.arrays import Array
from heldout.scoring.scores import Score
from heldout.stats.rubin import pool_estimates, pool_influences, pool_replicates


@attrs.define(eq=False)
class PooledScore(Score):
    """Its replicates, and so its intervals, vary within and between the imputations.

    Its rows, size and fold changes are those of the first imputation.
    """

    parts: Sequence[Score] = ()

    @classmethod
    def from_parts(cls, parts: Sequence[Score]) -> PooledScore:
        first, estimates = parts[0], np.array([part.estimate for part in parts])
        score = cls(first.metric, first.repeats, note=first.note, size=first.size, parts=parts)
        score.failure = next((part.failure for part in parts if part.failure), None)
        if undefined := [part for part in parts if np.isnan(part.estimate)]:
            count = f"in {len(undefined)} of {len(parts)} imputations, "
            score.note = count * (len(undefined) < len(parts)) + undefined[0].note
            return score
        score.estimate = float(pool_estimates(estimates, first.metric.plugin.bounds))
        if np.isfinite(score.estimate):
            replicates = pool_replicates(estimates, [part.replicates for part in parts])
            score.replicates = replicates + (score.estimate - estimates.mean())
            score.fold_changes = first.fold_changes
        return score

    @property
    def imputed_estimates(self) -> Array:
        return np.array([part.estimate for part in self.parts])

    @property
    def row_count(self) -> int:
        """A subgroup's size varies if its column is imputed."""
        return round(np.mean([part.row_count for part in self.parts]))

    def compute_influence(self) -> Array | None:
        if (first := super().compute_influence()) is None:
            return None
        influences = [first]
        for part in self.parts[1:]:
            if (influence := part.compute_influence()) is None:
                return None
            influences.append(influence)
        return pool_influences(self.imputed_estimates, np.array(influences))
