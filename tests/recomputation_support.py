"""Scores from raw rows and held-out predictions, computed without heldout.

Each function takes `rows`, a frame with the outcome `y`, the prediction `p`, the sampling weight
`w` and the `fold`. For a time to event, `y` is the event by `horizon`, and there are also `time`
and `status`. For a continuous outcome there is `z`, and for a multiclass one a `p_` column for
each class.
"""

import numpy as np
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn import metrics


def compute_weights(rows):
    """Return `w`, divided for a time to event by these rows' Kaplan-Meier estimate of censoring."""
    weights = rows["w"].to_numpy(float)
    if "horizon" not in rows:
        return weights
    time, is_censored = rows["time"].to_numpy(), rows["status"].to_numpy() == 0
    order, horizon = time.argsort(), rows["horizon"].iloc[0]  # no times are tied
    is_censored &= time < horizon
    hazards = (weights * is_censored)[order] / weights[order][::-1].cumsum()[::-1]
    survival = np.cumprod(1 - hazards)[order.argsort()]
    return np.divide(weights, survival, out=np.zeros(len(rows)), where=~is_censored)


def compute_mean(rows, values):
    return np.average(values, weights=compute_weights(rows))


def compute_event_rate(rows):
    return compute_mean(rows, rows["y"])


def compute_mean_prediction(rows):
    return np.average(rows["p"], weights=rows["w"])


def compute_quantiles(values, weights, levels):
    """Return NumPy's default quantiles of a resample of equal size in proportion to `weights`."""
    order = np.argsort(values := np.asarray(values))
    cumulative = np.asarray(weights)[order].cumsum() / np.mean(weights)
    return np.quantile(values[order][cumulative.searchsorted(np.arange(len(order)) + 1e-7)], levels)


def compute_auc(rows):
    """Average the folds' AUCs over their pairs, and then over any classes."""
    if classes := list_classes(rows):
        return np.mean([compute_auc(select_class(rows, label)) for label in classes])
    y, p, weights = rows["y"].to_numpy(), rows["p"].to_numpy(), compute_weights(rows)
    pairs = np.outer(weights * y, weights * (1 - y)) * _match_folds(rows)
    return np.average((1 + np.sign(p[:, None] - p)) / 2, weights=pairs)


def compute_uno_c(rows):
    time, p, w, y = (rows[name].to_numpy(float) for name in ("time", "p", "w", "y"))
    weights, is_later = compute_weights(rows), time > time[:, None]
    event_free = np.outer(y * weights**2 / w, w) * is_later
    competing = np.outer(y * weights, weights * (rows["status"] == 2)) * ~is_later
    pairs = (event_free + competing) * _match_folds(rows)
    return np.average((1 + np.sign(p[:, None] - p)) / 2, weights=pairs)


def compute_slope(rows):
    return 1 + _fit_recalibration(rows, [_centre_log_odds(rows)]).params[1]


def compute_citl(rows):
    """Solve for the shift in log odds that makes the mean risk the event rate."""
    rates = np.full(len(rows), compute_event_rate(rows))
    settings = {"offset": logit(rows["p"].to_numpy()), "var_weights": rows["w"].to_numpy()}
    return sm.GLM(rates, np.ones(len(rows)), sm.families.Binomial(), **settings).fit().params[0]


def compute_ici(rows):
    """Use Harrell's restricted cubic spline. This holds for one fold only."""
    x, weights = _centre_log_odds(rows), compute_weights(rows)
    knots = compute_quantiles(x, weights, [0.05, 0.35, 0.65, 0.95])
    if len(np.unique(knots)) < 4:
        knots = compute_quantiles(x, weights, [0.1, 0.5, 0.9])
    ratios = [
        ((x - k).clip(0) ** 3 - (x - knots[-1]).clip(0) ** 3) / (knots[-1] - k) for k in knots[:-1]
    ]
    terms = [x, *(ratio - ratios[-1] for ratio in ratios[:-1])]
    params = _fit_recalibration(rows, terms).params
    return compute_mean(
        rows, abs(expit(logit(rows["p"]) + params[0] + params[1:] @ terms) - rows["p"])
    )


def compute_net_benefit(rows):
    """Use each row's `threshold`. The positives' risk has their own censoring weights."""
    if (positives := rows[rows["p"] >= rows["threshold"]]).empty:
        return 0
    risk = compute_event_rate(positives) if "horizon" in rows else positives["y"]
    odds = positives["threshold"] / (1 - positives["threshold"])
    return positives["w"] @ (risk - (1 - risk) * odds) / rows["w"].sum()


def compute_brier(rows):
    if classes := list_classes(rows):
        return sum(compute_brier(select_class(rows, label)) for label in classes)
    return compute_mean(rows, (rows["y"] - rows["p"]) ** 2)


def compute_log_loss(rows):
    p = rows[[f"p_{label}" for label in list_classes(rows)] or "p"]
    return metrics.log_loss(rows["y"], p, sample_weight=compute_weights(rows))


def compute_crps(rows):
    """Use the closed form for a normal prediction."""
    z = rows["z"]
    standardized = z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5
    return compute_mean(rows, (rows["y"] - rows["p"]) / z * standardized)


def compute_z_variance(rows):
    return np.cov(rows["z"], aweights=rows["w"], ddof=0) * len(rows) / (len(rows) - 1)


def list_classes(rows):
    return [name.removeprefix("p_") for name in rows if name.startswith("p_")]


def select_class(rows, label):
    """Return the binary rows of one class against the rest."""
    binary = rows.assign(y=1.0 * (rows["y"] == label), p=rows[f"p_{label}"])
    return binary.drop(columns=[f"p_{name}" for name in list_classes(rows)])


def predict_classes(rows):
    return rows.filter(regex="^p_").idxmax(axis="columns").str.removeprefix("p_")


def _match_folds(rows):
    return np.equal.outer(*[rows["fold"].to_numpy()] * 2)


def _centre_log_odds(rows):
    values, weights = logit(rows["p"].to_numpy()), compute_weights(rows)
    fold = np.unique(rows["fold"], return_inverse=True)[1]
    return values - (np.bincount(fold, weights * values) / np.bincount(fold, weights))[fold]


def _fit_recalibration(rows, terms):
    weights, design = compute_weights(rows), np.column_stack([np.ones(len(rows)), *terms])
    y, p, is_known = rows["y"].to_numpy(), rows["p"].to_numpy(), weights > 0
    settings = {"offset": logit(p[is_known]), "var_weights": weights[is_known]}
    return sm.GLM(y[is_known], design[is_known], sm.families.Binomial(), **settings).fit()


METRICS = {
    "auc": compute_auc,
    "uno_c": compute_uno_c,
    "oe_ratio": lambda rows: compute_event_rate(rows) / compute_mean_prediction(rows),
    "citl": compute_citl,
    "calibration_slope": compute_slope,
    "ici": compute_ici,
    "net_benefit": compute_net_benefit,
    "brier": compute_brier,
    "log_loss": compute_log_loss,
    "accuracy": lambda rows: compute_mean(rows, predict_classes(rows) == rows["y"]),
    "r2": lambda rows: metrics.r2_score(rows["y"], rows["p"], sample_weight=rows["w"]),
    "rmse": lambda rows: compute_brier(rows) ** 0.5,
    "crps": compute_crps,
    "cover_95": lambda rows: compute_mean(rows, rows["z"].abs() <= norm.isf(0.025)),
    "n": len,
}
# The measures that a finding of drift quotes.
DRIFTS = {
    "observed minus predicted": lambda rows: (
        compute_event_rate(rows) - compute_mean_prediction(rows)
    ),
    "calibration slope": compute_slope,
    "mean z": lambda rows: compute_mean(rows, rows["z"]),
    "variance of z": compute_z_variance,
}
