"""The `missing_patterns` and `imputed_values` tables."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from heldout.analyses.participants.characteristics import summarize_column
from heldout.arrays import Array
from heldout.data.features import Features

PATTERN_COLUMNS = ["pattern", "rows", "proportion", "variable"]
VALUE_COLUMNS = [
    *("variable", "source", "level", "n", "proportion", "mean", "sd", "median", "q25", "q75")
]
_MAX_PATTERN_COUNT = 20


def build_pattern_table(x: Features) -> pd.DataFrame:
    """Return the most frequent patterns, with a row for each predictor that they lack."""
    patterns, counts = np.unique(np.isnan(x.values), axis=0, return_counts=True)
    rows = [
        (number, counts[index], counts[index] / len(x), name)
        for number, index in enumerate(np.argsort(-counts, kind="stable")[:_MAX_PATTERN_COUNT], 1)
        for name in list(itertools.compress(x.names, patterns[index])) or [""]
    ]
    return pd.DataFrame(rows, columns=PATTERN_COLUMNS)


def build_value_table(x: Features, imputed: Mapping[str, Array]) -> pd.DataFrame:
    """`imputed` maps a predictor to its imputed values, shape (imputations, its missing rows)."""
    return pd.DataFrame(_summarize_values(x, imputed), columns=VALUE_COLUMNS)


def _summarize_values(x: Features, imputed: Mapping[str, Array]) -> Iterator[dict[str, object]]:
    for column, values in zip(x.columns, x.values.T, strict=True):
        draws, observed = imputed.get(column.name, np.empty(0)), values[~np.isnan(values)]
        if not np.isnan(draws).all():
            is_indicator = (
                column.levels is None and np.isin(np.append(observed, draws), (0, 1)).all()
            )
            levels = (0, 1) if is_indicator else column.levels
            for source, cells in {"observed": observed, "imputed": draws}.items():
                keys = {"variable": column.name, "source": source, "n": cells.shape[-1]}
                yield from (row | keys for row in summarize_column(cells.ravel(), levels))
