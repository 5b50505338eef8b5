"""Overlap and covariate balance between the exposed and the unexposed."""

import numpy as np
import pandas as pd

from heldout.analyses.effects.nuisance import Propensity
from heldout.arrays import Array
from heldout.data.sample import Sample
from heldout.stats.significance import compute_effective_size
from heldout.stats.weights import Weights

_GROUPS = ("unexposed", "exposed")
_QUANTILES = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}
_EDGES = np.arange(41) / 40


def build_overlap_tables(covariates: Sample, propensity: Propensity) -> dict[str, pd.DataFrame]:
    """Return the `overlap`, `propensities` and `balance` tables."""
    membership = np.array([1 - propensity.exposed, propensity.exposed])
    before, after = (
        membership * covariates.case_weights,
        propensity.inverse_weights * covariates.case_weights,
    )
    quantiles = Weights(membership, covariates.weights).quantiles(
        propensity.raw, np.array(list(_QUANTILES.values()))
    )
    overlap = {
        "group": _GROUPS,
        "n": membership.sum(axis=1).astype(np.int64),
        "effective_n": [compute_effective_size(weights) for weights in after],
        "bounded": (membership @ (propensity.raw != propensity.bounded)).astype(np.int64),
    }
    histograms = [
        pd.DataFrame({"group": group, "lower": _EDGES[:-1], "upper": _EDGES[1:]}).assign(
            share=np.histogram(propensity.raw, _EDGES, weights=weights / weights.sum())[0]
        )
        for group, weights in zip(_GROUPS, before, strict=True)
    ]
    return {
        "overlap": pd.DataFrame(overlap | dict(zip(_QUANTILES, quantiles.T, strict=True))),
        "propensities": pd.concat(histograms, ignore_index=True),
        "balance": _build_balance_table(covariates, before, after),
    }


def _build_balance_table(covariates: Sample, before: Array, after: Array) -> pd.DataFrame:
    """Return differences in means over the unweighted pooled sd, for each number and level."""
    before, after = (w / w.sum(axis=1, keepdims=True) for w in (before, after))
    rows = []
    for column, values in zip(covariates.x.columns, covariates.x.values.T, strict=True):
        terms = {column.name: values}
        if column.levels is not None:
            terms = {
                f"{column.name}[{column.get_label(v)}]": values == v for v in np.unique(values)
            }
        for term, x in terms.items():
            means = before @ x
            sd = np.sqrt(np.sum(before * (x - means[:, None]) ** 2) / 2) if np.ptp(x * 1) else 1.0
            rows.append((term, np.diff(means)[0] / sd, np.diff(after @ x)[0] / sd))
    return pd.DataFrame(rows, columns=["term", "unweighted", "weighted"])
