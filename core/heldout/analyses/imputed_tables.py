"""Pooling the tables of several imputations, cell by cell."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
import scipy

from heldout.analyses.output import concatenate_tables
from heldout.arrays import Array
from heldout.outcomes.binary.curves import average_roc_curves
from heldout.stats.rubin import compute_added_variance, pool_p_values

type _Tables = Sequence[pd.DataFrame]

_MIN_ROC_POINTS = 2000


def pool_tables(parts: Sequence[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Return one table of each name, from the tables of each imputation."""
    if len(parts) == 1:
        return dict(parts[0])
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: _pool_table(name, [p[name] for p in parts if name in p]) for name in names}


def stack_imputations(parts: Sequence[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Return tables of single rows in long form, numbered by `imputation` if there are several."""
    if len(parts) == 1:
        return dict(parts[0])
    return concatenate_tables(
        {name: table.assign(imputation=number) for name, table in part.items()}
        for number, part in enumerate(parts, start=1)
    )


def _pool_table(name: str, tables: _Tables) -> pd.DataFrame:
    if name == "centiles" or not all(map(len, tables)):  # a chart's points are single rows
        return tables[0]
    if name == "roc":
        return average_roc_curves(tables, max_count=max(len(tables[0]), _MIN_ROC_POINTS))
    # Tied predictions can merge groups in some imputations, whose rows then do not correspond.
    lengths = [len(table) for table in tables]
    tables = [table for table in tables if len(table) == max(lengths, key=lengths.count)]
    pooled = tables[0].copy()
    for column in map(str, pooled.select_dtypes(["number", "bool"])):
        values, dtype = _stack(tables, column), pooled[column].dtype
        with np.errstate(invalid="ignore"):
            mean = np.where((values == values[0]).all(axis=0), values[0], values.mean(axis=0))
        pooled[column] = mean if dtype.kind == "f" else mean.round().astype(str(dtype))
    if name in _ERROR_RULES and len(tables) > 1:
        return pooled.assign(**_ERROR_RULES[name](pooled, tables))
    return pooled


def _stack(tables: _Tables, column: str) -> Array:
    return np.array([table[column].to_numpy(np.float64) for table in tables])


def _pool_errors(estimates: Array, errors: Array) -> Array:
    return np.asarray(np.sqrt((errors**2).mean(axis=0) + compute_added_variance(estimates)))


def _pool_columns(**errors: str) -> Callable[[pd.DataFrame, _Tables], dict[str, Array]]:
    """Make the rule for standard errors. `errors` maps each to the column of its estimate."""
    return lambda _, tables: {
        error: _pool_errors(_stack(tables, estimate), _stack(tables, error))
        for error, estimate in errors.items()
    }


def _pool_decision_limits(pooled: pd.DataFrame, tables: _Tables) -> dict[str, Array]:
    se = _pool_errors(_stack(tables, "net_benefit"), _stack(tables, "se"))
    margin = se * ((pooled["upper"] - pooled["lower"]) / (2 * pooled["se"])).fillna(0).to_numpy()
    estimate = pooled["net_benefit"].to_numpy()
    return {"se": se, "lower": estimate - margin, "upper": estimate + margin}


def _pool_calibration_limits(pooled: pd.DataFrame, tables: _Tables) -> dict[str, Array]:
    """The curve is pooled as a shift in log odds, since each imputation has its own grid."""
    predicted, observed, lower, upper = (
        scipy.special.logit(_stack(tables, column).clip(1e-15, 1 - 1e-15))
        for column in ("predicted", "observed", "lower", "upper")
    )
    margin = 1.96 * _pool_errors(observed - predicted, (upper - lower) / (2 * 1.96))
    centre = scipy.special.logit(pooled["predicted"].to_numpy()) + (observed - predicted).mean(0)
    curves = scipy.special.expit([centre, centre - margin, centre + margin])
    return dict(zip(("observed", "lower", "upper"), curves, strict=True))


def _pool_tail_tests(pooled: pd.DataFrame, tables: _Tables) -> dict[str, Array]:
    excess = _stack(tables, "observed") - _stack(tables, "expected")
    return {"se": _pool_errors(excess, _stack(tables, "se"))} | {
        column: pool_p_values(_stack(tables, column), df=1)
        for column in pooled.columns.intersection(["p_value", "lower_p", "upper_p"])
    }


_ERROR_RULES = {
    "calibration": _pool_columns(se="observed"),
    "quantiles": _pool_columns(worm_se="worm", coverage_se="coverage"),
    "decision_curve": _pool_decision_limits,
    "calibration_curve": _pool_calibration_limits,
    "tail": _pool_tail_tests,
}
