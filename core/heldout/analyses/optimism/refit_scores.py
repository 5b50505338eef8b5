"""What is measured on each refit: on its resample, on all the rows, and out of bag."""

import contextlib
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from heldout.analyses.optimism.calibration import BinnedCurve
from heldout.analyses.refits import Refit
from heldout.arrays import Array
from heldout.contracts.metric import Metric
from heldout.contracts.outcome_type import View
from heldout.contracts.repeat import Repeat
from heldout.data.features import Features
from heldout.data.groups import Group
from heldout.data.imputer_spec import MultipleImputer
from heldout.errors import DataError
from heldout.imputation.imputations import Imputations
from heldout.imputation.multiple import complete_groups, impute_sample, list_tables
from heldout.scoring.scores import score_block
from heldout.stats.weights import Weights


class ViewPlan(NamedTuple):
    """The metrics of all the rows and then of each group, and the calibration curve, if any."""

    view: View
    metrics: Sequence[Sequence[Metric]]
    curve: BinnedCurve | None


@attrs.frozen(eq=False)
class RefitScores:
    """Returns three values for each quantity, in the order of `plans`.

    The first two quantities are the proportion of the rows that is scored, and the squared error.
    """

    plans: Sequence[ViewPlan]
    groups: Sequence[Group]
    threshold: float | None
    columns: Mapping[str, Any]
    imputations: Imputations | None

    @property
    def value_count(self) -> int:
        metric_count = sum(len(metrics) for plan in self.plans for metrics in plan.metrics)
        return 3 * (2 + metric_count + sum(p.curve.value_count for p in self.plans if p.curve))

    def __call__(self, refit: Refit) -> Array:
        if self.imputations is None:
            return self._score_table(refit, refit.sample.x)
        seed = zlib.crc32(refit.counts.tobytes())
        values = self._score_table(refit, _impute_apart(refit, seed))
        original = self.imputations.complete(seed % len(self.imputations))
        values[:, 1] = self._score_table(refit, original)[:, 1]
        return values

    def _score_table(self, refit: Refit, x: Features) -> Array:
        sample = attrs.evolve(refit.sample, columns=self.columns) if self.columns else refit.sample
        counts, prediction, groups = refit.counts, refit.predict(x), self.groups
        if self.imputations is not None:
            table = Imputations(sample.x, x.values[np.isnan(sample.x.values)][None])
            groups = complete_groups(groups, table, 0)
        repeat = Repeat.from_single_model(len(sample), sample.outcome.fit_baseline(refit.resample))
        share = np.count_nonzero(counts == 0) / len(sample)
        # Scaled to the full size, so that a count out of bag estimates the count in all the rows.
        vectors = np.array([counts, sample.counts, (counts == 0) / (share or 1)])
        weights = Weights(vectors, sample.weights)
        with np.errstate(invalid="ignore"):
            errors = weights.mean(sample.outcome.compute_squared_errors(sample, prediction))
        values = [np.array([1 - share, 1, share]), errors]
        for view, by_group, curve in self.plans:
            rows = view.pair(sample, prediction, repeat, self.threshold)
            values += [score_block(m, rows, rows.adjust_weights(weights)) for m in by_group[0]]
            for group, metrics in zip(groups, by_group[1:], strict=False):
                part = rows.take(indices := np.flatnonzero(group.members))
                part_weights = part.adjust_weights(weights.take(indices))
                values += [score_block(metric, part, part_weights) for metric in metrics]
            if curve is not None:
                values.append(curve.sum_bins(rows, rows.adjust_weights(weights)))
        return np.vstack(values)


def _impute_apart(refit: Refit, seed: int) -> Features:
    """Impute the resample, and the rows that it left out, each from its own rows."""
    values, is_drawn = refit.sample.x.values.copy(), refit.counts > 0
    for mask, rows in ((is_drawn, refit.resample), (~is_drawn, refit.sample.take(~is_drawn))):
        # If the rows have no value of a predictor, the model fills the gaps.
        with contextlib.suppress(DataError):
            imputations = impute_sample(attrs.evolve(rows, imputer=MultipleImputer(1)), seed)
            values[mask] = list_tables(rows.x, imputations)[0].values
    return attrs.evolve(refit.sample.x, values=values)
