"""The cohort table: each column's summary in the training, test and excluded rows."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from heldout.arrays import Array, Index
from heldout.data.cells import ColumnValues, read_distinct_labels, read_labels
from heldout.data.cohort import Cohort
from heldout.data.imputer_spec import is_multiple
from heldout.data.table import ColumnNames, get_column, has_column
from heldout.errors import format_count, format_list
from heldout.messages import Note
from heldout.scoring.validation_plan import ValidationPlan

CHARACTERISTIC_COLUMNS = [
    *("sample", "variable", "level", "n", "missing", "count", "proportion", "mean", "sd"),
    *("median", "q25", "q75"),
]


def build_characteristics_table(
    samples: Mapping[str, tuple[Cohort, Index]], by: Sequence[str]
) -> pd.DataFrame:
    """Summarize the outcome, the predictors and `by`, without weights.

    `samples` maps a name to a cohort and to indices of the rows of its frame.
    """
    cohorts = dict.fromkeys(cohort for cohort, _ in samples.values())
    columns = {cohort: _read_columns(cohort, by) for cohort in cohorts}
    rows = [
        {"sample": name, "variable": variable} | row
        for name, (cohort, indices) in samples.items()
        if len(indices)
        for variable, cells in columns[cohort].items()
        for row in summarize_column(cells.values[indices], cells.levels)
    ]
    return pd.DataFrame(rows, columns=CHARACTERISTIC_COLUMNS)


def list_samples(cohort: Cohort, plan: ValidationPlan) -> dict[str, tuple[Cohort, Index]]:
    """Name the sets of rows that `characteristics` describes."""
    folds, testing = plan.partition.folds, plan.testing
    trained = np.flatnonzero(np.bincount(np.concatenate([fold.train for fold in folds])))
    tested = np.flatnonzero(np.bincount(np.concatenate([fold.test for fold in folds])))
    samples = {"training": (cohort, cohort.rows[trained]), "test": (testing, testing.rows[tested])}
    if not plan.is_split:
        samples = {"analysed": samples["test"]}
    elif plan.splitter is not None and np.array_equal(trained, tested):
        samples = {"training and test": samples["training"]}
    samples["excluded"] = cohort, find_excluded_rows(cohort)
    if plan.splitter is None and plan.is_split:
        samples["excluded from test"] = testing, find_excluded_rows(testing)
    return samples


def list_test_samples(cohort: Cohort) -> dict[str, tuple[Cohort, Index]]:
    """As `list_samples`, for a table whose analysed rows are all scored."""
    return {"test": (cohort, cohort.rows), "excluded": (cohort, find_excluded_rows(cohort))}


def find_excluded_rows(cohort: Cohort) -> Index:
    """Return the indices of the rows of the frame that are not analysed."""
    return np.delete(np.arange(len(cohort.frame)), cohort.rows)


def describe_missing_predictors(cohort: Cohort, max_proportion: float) -> list[Note]:
    """Return a note naming each predictor missing in over `max_proportion` of the analysed rows."""
    x = cohort.sample.x
    counts = [int(np.isnan(values).sum()) for values in x.values.T]
    items = [
        f"{name} in {count:,} ({count / len(x):.0%})"
        for name, count in sorted(zip(x.names, counts, strict=True), key=lambda item: -item[1])
        if count > max_proportion * len(x)
    ]
    text = (
        f"Predictors are missing in over {max_proportion:.0%} of the {format_count(len(x))} "
        f"analysed: {format_list(items)}."
    )
    if not is_multiple(cohort.roles.imputer):
        text += " The model may perform differently where they are recorded."
    return [Note("data", "missing", text)] if items else []


def _read_columns(cohort: Cohort, by: Sequence[str]) -> dict[str, ColumnValues]:
    frame, outcome = cohort.frame, cohort.sample.outcome
    columns = {outcome.name: ColumnValues(outcome.encode(frame), outcome.labels)}
    if (time := outcome.encode_time(frame)) is not None:
        columns[str(cohort.roles.time)] = ColumnValues(time, None)
        columns[outcome.name] = read_labels(get_column(frame, outcome.name))
    x = cohort.sample.x if len(cohort.rows) == len(frame) else cohort.schema.encode_features(frame)
    for column, values in zip(x.columns, x.values.T, strict=True):
        is_indicator = column.levels is None and _is_indicator(values)
        columns[column.name] = ColumnValues(values, (0, 1) if is_indicator else column.levels)
    for name in ColumnNames(frame).resolve_all([name for name in by if has_column(frame, name)]):
        if name not in columns or columns[name].levels is None:
            columns[name] = read_distinct_labels(get_column(frame, name, allow_ambiguous=True))
    return columns


def _is_indicator(values: Array) -> bool:
    return bool(((values == 0) | (values == 1) | np.isnan(values)).all())


def summarize_column(values: Array, levels: Sequence[object] | None) -> Iterator[dict[str, object]]:
    present = values[~np.isnan(values)]
    row: dict[str, object] = {"n": len(present), "missing": len(values) - len(present), "level": ""}
    if len(present) == 0:
        yield row
    elif levels is None:
        quartiles = zip(("q25", "median", "q75"), np.quantile(present, [0.25, 0.5, 0.75]))  # noqa: B905
        sd = present.std(ddof=1) if len(present) > 1 else np.nan
        yield row | {"mean": present.mean(), "sd": sd} | dict(quartiles)
    else:
        counts = np.bincount(present.astype(np.intp), minlength=len(levels))
        for level, count in zip(levels, counts, strict=True):
            yield row | {"level": str(level), "count": count, "proportion": count / len(present)}
