"""Overlap and covariate balance between the exposed and the unexposed."""

import attrs
import numpy as np
import pandas as pd

from heldout.analyses.effects.estimator import EffectProblem
from heldout.analyses.effects.populations import TILT_GRADIENTS
from heldout.analyses.effects.propensity import PropensityFit
from heldout.analyses.effects.weighting import build_weighting
from heldout.analyses.output import stack_by_key
from heldout.arrays import Array
from heldout.data.sample import Sample
from heldout.stats.significance import compute_effective_size
from heldout.stats.weights import Weights

_GROUPS = ("unexposed", "exposed")
_QUANTILES = {"min": 0, "q25": 0.25, "median": 0.5, "q75": 0.75, "max": 1}
_EDGES = np.arange(41) / 40


def build_overlap_tables(problem: EffectProblem, fit: PropensityFit) -> dict[str, pd.DataFrame]:
    """Return the `overlap`, `propensities` and `balance` tables."""
    covariates = problem.exposure.build_propensity_sample(problem.cohort.sample)
    parts = {
        str(label): _compare_level(problem, fit, covariates, level)
        for level, label in enumerate(problem.exposure.labels[1:], start=1)
    }
    return stack_by_key("level", parts)


def _compare_level(
    problem: EffectProblem, fit: PropensityFit, covariates: Sample, level: int
) -> dict[str, pd.DataFrame]:
    weighting, pair = problem.compute_once(build_weighting, fit, level), [0, level]
    # The probability of `level` given one of the two levels, which does not depend on the others.
    propensities = fit.repeats[0].exposure[level] / fit.repeats[0].exposure[pair].sum(axis=0)
    membership = 1.0 * (problem.levels == np.array(pair)[:, None])
    before, after = membership * weighting.row_weights, weighting.weights * weighting.row_weights
    quantiles = Weights(membership, covariates.weights).quantiles(
        propensities, np.array(list(_QUANTILES.values()))
    )
    overlap = {
        "group": _GROUPS,
        "n": membership.sum(axis=1).astype(np.int64),
        "effective_n": [compute_effective_size(weights) for weights in after],
        "bounded": weighting.is_bounded.sum(axis=1),
    }
    overlap |= dict(zip(_QUANTILES, quantiles.T, strict=True))
    rows = np.arange(len(covariates))
    unrepresented = {
        f"unrepresented_{name}": build_weighting(
            attrs.evolve(problem, population=name), fit, level
        ).compute_unrepresented(rows)
        for name in TILT_GRADIENTS
    }
    histograms = [
        pd.DataFrame({"group": group, "lower": _EDGES[:-1], "upper": _EDGES[1:]}).assign(
            share=np.histogram(propensities, _EDGES, weights=weights / weights.sum())[0]
        )
        for group, weights in zip(_GROUPS, before, strict=True)
    ]
    return {
        "overlap": pd.DataFrame(overlap | unrepresented),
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
            codes = np.unique(values)
            codes = codes[1:] if len(codes) == 2 else codes  # two levels differ only in sign
            terms = {f"{column.name}[{column.get_label(code)}]": values == code for code in codes}
        for term, x in terms.items():
            means = before @ x
            # A term may be constant within the two groups, and vary only at other levels.
            sd = np.sqrt(np.sum(before * (x - means[:, None]) ** 2) / 2)
            sd = sd if sd > 1e-12 * np.abs(means).max() else np.std(x) or 1.0
            rows.append((term, np.diff(means)[0] / sd, np.diff(after @ x)[0] / sd))
    return pd.DataFrame(rows, columns=["term", "unweighted", "weighted"])
