"""The curves of a time to event. An observed risk is the Aalen-Johansen estimate in its group."""

import attrs
import numpy as np
import pandas as pd

from heldout.arrays import Array
from heldout.contracts.scored import Scored
from heldout.distributions.incidence import has_curve
from heldout.outcomes.binary.curves import RiskDistribution, build_roc_over_folds
from heldout.outcomes.survival.views import get_follow_up, remove_censoring_weights
from heldout.registry.resolution import resolve
from heldout.scoring.scores import score_block
from heldout.stats.censoring import FollowUp

_TIME_COUNT = 40
_QUARTILES = np.array([0.25, 0.5, 0.75])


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
        "incidence": _build_incidence_curves(rows, times),
    }
    assert rows.curve is not None
    if has_curve(rows.curve, follow_up.horizon):
        tables["over_time"] = _build_scores_over_time(rows, times[1:])
    return tables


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


def _build_incidence_curves(rows: Scored, times: Array) -> pd.DataFrame:
    """Return the risk over time in each quartile of the risk by the horizon. Ties stay together."""
    p, records = rows.prediction.mean, []
    cuts = rows.weights.unadjusted.quantiles(p, _QUARTILES)[0]
    quartile = np.searchsorted(cuts, p)
    for number, code in enumerate(np.unique(quartile), start=1):
        group = rows.take(np.flatnonzero(quartile == code))
        for time in times:
            view = group.move_horizon(time)
            follow_up = get_follow_up(view)
            predicted = follow_up.observed.mean(view.prediction.mean)[0]
            at_risk = int((follow_up.time >= time).sum())
            records.append((number, time, _estimate_risk(follow_up), predicted, at_risk))
    return pd.DataFrame(records, columns=["group", "time", "observed", "predicted", "at_risk"])


def _build_scores_over_time(rows: Scored, times: Array) -> pd.DataFrame:
    metrics = [resolve("metric", f"heldout:{name}", "binary").plugin for name in ("auc", "brier")]
    records = []
    for time in times:
        view = rows.move_horizon(time)
        records.append((time, *(score_block(m, view, view.weights)[0] for m in metrics)))
        view.clear_cache()
    return pd.DataFrame(records, columns=["time", "auc", "brier"])
