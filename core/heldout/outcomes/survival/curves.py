"""The curves of a time to event. An observed risk is the Aalen-Johansen estimate in its group."""

from itertools import chain

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.contracts.scored import Scored
from heldout.distributions.incidence import has_curve
from heldout.distributions.predictive import Distribution
from heldout.outcomes.binary.curves import RiskDistribution, build_roc_over_folds
from heldout.outcomes.survival.views import get_follow_up, remove_censoring_weights
from heldout.registry.resolution import resolve
from heldout.scoring.scores import score_block
from heldout.stats.censoring import FollowUp
from heldout.threads import map_in_threads

type _Record = tuple[float, ...]

_TIME_COUNT = 40
_QUARTILES = np.array([0.25, 0.5, 0.75])
_MAX_BLOCK_CELLS = 2**20
_MAX_CALL_CELLS = 2**15


def build_curves(rows: Scored) -> dict[str, pd.DataFrame]:
    """Return a result's tables of curves for one learner at one horizon."""
    follow_up = get_follow_up(rows)
    if follow_up.undefined_reason:
        return {}
    # Each estimate of the censoring weights searches the times, which is faster in their order.
    rows = rows.take(np.argsort(follow_up.time))
    times = follow_up.horizon * (np.arange(_TIME_COUNT + 1) / _TIME_COUNT)
    tables = {
        "calibration": build_calibration_groups(rows),
        "roc": build_roc_over_folds(rows),
        "decision_curve": RiskDistribution(rows).build_decision_curve(),
    }
    return tables | _build_time_curves(rows, times)


def build_calibration_groups(rows: Scored) -> pd.DataFrame:
    """Return the groups of a binary outcome, with each group's own observed risk and its se.

    A group whose follow-up ends before the horizon has its last estimate. `is_final` is false if
    one of its last rows is censored, so that the risk by the horizon may be higher.
    """
    table = RiskDistribution(remove_censoring_weights(rows)).build_calibration_groups()
    order, estimates = np.argsort(rows.prediction.mean), []
    for indices in np.split(order, table["n"].cumsum().to_numpy()[:-1]):
        group = get_follow_up(rows).take(np.sort(indices))
        last_time = group.time.max()
        is_final = last_time >= group.horizon or group.status[group.time == last_time].all()
        group = attrs.evolve(group, horizon=min(group.horizon, last_time))
        proportions = group.observed.matrix[0] / group.observed.total
        observed = _estimate_risk(group)
        residuals = proportions * (group.compute_pseudo_values(group.y) - observed)
        design = rows.design.take(np.sort(indices))
        is_clustered = design.cluster is not None
        variance = design.estimate_variance(residuals) if is_clustered else residuals @ residuals
        estimates.append((observed, variance**0.5, bool(is_final)))
    return table.assign(**pd.DataFrame(estimates, columns=["observed", "se", "is_final"]))


def _estimate_risk(follow_up: FollowUp) -> float:
    with np.errstate(invalid="ignore"):
        return float(follow_up.weights.mean(follow_up.y)[0])


def _estimate_incidence(follow_up: FollowUp, times: Array) -> dict[float, float]:
    """Return the risk by each of `times`, with NaN beyond the follow-up if a row is censored.

    All the times share one vector of weights. A model's weights have another total at each
    horizon, and dividing by that would let the curve decrease.
    """
    last = attrs.evolve(follow_up, horizon=min(follow_up.horizon, follow_up.time.max()))
    risks = [last.weights.mean(last.y * (last.time <= time))[0] for time in times]
    is_undefined = (times > last.horizon) & follow_up.is_censored.any()
    return dict(zip(times, np.where(is_undefined, np.nan, risks), strict=True))


def _build_time_curves(rows: Scored, times: Array) -> dict[str, pd.DataFrame]:
    """Return the scores by each time, and the risk in each quartile of the risk by the horizon.

    Tied risks are in one quartile.
    """
    curve, follow_up, p = rows.curve, get_follow_up(rows), rows.prediction.mean
    assert curve is not None
    quartile = np.searchsorted(rows.weights.unadjusted.quantiles(p, _QUARTILES)[0], p)
    members = [np.flatnonzero(quartile == code) for code in np.unique(quartile)]
    groups = [follow_up.take(indices) for indices in members]
    observed_risks = [_estimate_incidence(group, times) for group in groups]
    metrics = [resolve("metric", f"heldout:{name}", "binary").plugin for name in ("auc", "brier")]
    is_scored = has_curve(curve, follow_up.horizon)

    def build_records(block: Array) -> tuple[list[_Record], list[_Record]]:
        incidence, scores = list[_Record](), list[_Record]()
        for time, risks in zip(block, _predict_risks(curve, block, is_scored), strict=True):
            for number, (indices, group) in enumerate(zip(members, groups, strict=True), start=1):
                observed = observed_risks[number - 1][time]
                predicted = group.observed.mean(risks[indices])[0]
                incidence.append((number, time, observed, predicted, (group.time >= time).sum()))
            if is_scored and time > 0:
                view = rows.move_horizon(time, risks)
                scores.append((time, *(score_block(m, view, view.weights)[0] for m in metrics)))
                view.clear_cache()
        return incidence, scores

    blocks = np.array_split(times, min(len(times) * len(rows) // _MAX_BLOCK_CELLS + 1, len(times)))
    incidence, scores = zip(*map_in_threads(build_records, blocks, len(blocks)), strict=True)
    columns = ["group", "time", "observed", "predicted", "at_risk"]
    tables = {"incidence": pd.DataFrame(sorted(chain(*incidence)), columns=columns)}
    if is_scored:
        tables["over_time"] = pd.DataFrame(chain(*scores), columns=["time", "auc", "brier"])
    return tables


def _predict_risks(curve: Distribution, times: Array, is_whole: bool) -> Array:
    """Return the risks, shape (times, rows). `is_whole` is false if most of them are NaN."""
    if not is_whole:
        return np.array([curve.cdf(time) for time in times])
    # A row's times are consecutive in one call, so that a forest estimates its curve only once.
    risks, size = np.empty((len(times), len(curve))), _MAX_CALL_CELLS // len(times)
    for start in range(0, len(curve), size):
        indices = np.arange(start, min(start + size, len(curve)))
        values = curve.take(indices.repeat(len(times))).cdf(np.tile(times, len(indices)))
        risks[:, indices] = values.reshape(len(indices), -1).T
    return risks
