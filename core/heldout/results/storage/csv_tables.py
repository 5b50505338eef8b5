"""Lossless CSV serialization of tables, with escaping against spreadsheet formula injection."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute
lazy import pyarrow.csv

# Spreadsheets evaluate non-numeric cells with these prefixes as formulas, so an apostrophe is
# prepended. A leading apostrophe is escaped too, which makes the escaping reversible.
_ESCAPE_PATTERN = re.compile(r"(?![+-]?\d+\.?\d*\Z)(\s*[=+\-@]|['\t\r])")
_WRITE_BATCH_ROWS = 250_000


def write_csv_table(path: Path, parts: Mapping[str, pd.DataFrame], by_learner: bool) -> None:
    """Write the concatenated `parts`. With `by_learner`, a `learner` column holds their keys."""
    descriptions = {key: describe_table(part) for key, part in parts.items()}
    types = _resolve_arrow_types(descriptions, by_learner)
    schema = pa.schema({_escape_formula(name): arrow_type for name, arrow_type in types.items()})
    with pyarrow.csv.CSVWriter(str(path), schema) as writer:
        for key, part in parts.items():
            for start in range(0, len(part), _WRITE_BATCH_ROWS):
                rows = part.iloc[start : start + _WRITE_BATCH_ROWS]
                rows = rows.assign(learner=key) if by_learner else rows
                columns = [
                    pa.array(rows[name], from_pandas=True).cast(arrow_type)
                    if name in rows
                    else pa.nulls(len(rows), arrow_type)
                    for name, arrow_type in types.items()
                ]
                columns = [_map_strings(column, _escape_formula) for column in columns]
                writer.write(pa.table(columns, schema=schema))


def read_csv_table(
    path: Path, parts: Mapping[str, Any], by_learner: bool
) -> dict[str, pd.DataFrame]:
    """Read a file from `write_csv_table`. `parts` maps each key to its `describe_table` output."""
    types, combined = _resolve_arrow_types(parts, by_learner), None
    if any(part["rows"] for part in parts.values()):
        combined = pyarrow.csv.read_csv(
            str(path),
            pyarrow.csv.ReadOptions(column_names=list(types), skip_rows_after_names=1),
            # In a one-column table, a missing value is an empty line.
            pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
    combined = pa.schema(types).empty_table() if combined is None else combined
    tables, start = {}, 0
    for key, part in parts.items():
        rows, start = combined.slice(start, part["rows"]), start + part["rows"]
        columns = {
            name: _map_strings(rows[name], lambda text: text.removeprefix("'"))
            .to_pandas()
            .astype(pd.CategoricalDtype(dtype) if isinstance(dtype, list) else dtype)
            for name, dtype in part["columns"].items()
        }
        tables[key] = pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))
    return tables


def describe_table(table: pd.DataFrame) -> dict[str, Any]:
    """Return the row count and each column's dtype (for a categorical, its categories)."""
    columns = {
        name: dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else str(dtype)
        for name, dtype in table.dtypes.items()
    }
    return {"rows": len(table), "columns": columns}


def _resolve_arrow_types(parts: Mapping[str, Any], by_learner: bool) -> dict[str, Any]:
    numeric_types = {"float64": pa.float64(), "int64": pa.int64(), "bool": pa.bool_()}
    types = {"learner": pa.large_string()} if by_learner else {}
    for part in sorted(parts.values(), key=lambda part: part["rows"] == 0):
        for name, dtype in part["columns"].items():
            types.setdefault(name, numeric_types.get(str(dtype), pa.large_string()))
    return types


def _escape_formula(text: str) -> str:
    return f"'{text}" if _ESCAPE_PATTERN.match(text) else text


def _map_strings(values: Any, transform: Callable[[str], str]) -> Any:
    if values.type != pa.large_string():
        return values
    labels = values.unique().drop_null()
    transformed = pa.array(map(transform, labels.to_pylist()), values.type)
    return transformed.take(pyarrow.compute.index_in(values, labels))
