"""Conformance checks for analyses."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import pandas as pd

from heldout.api.assessment import Assessment
from heldout.errors import PluginWarning
from heldout.results.loading import load
from heldout.results.result import Result
from heldout.testing.case import Case, require

_FOLDS = {"name": "heldout:kfold", "folds": 2}


def select_checks(case: Case) -> Iterator[Callable[[Case], None]]:
    yield from (check_declared_tables, check_repeatable, check_saving)


def check_declared_tables(case: Case) -> None:
    tables = _run_study(case).tables
    for name, columns in case.original.columns.items():
        absent = [column for column in columns.split() if column not in tables[name]]
        require(not absent, f"`columns` declares {absent} in the table {name!r}, which lacks them.")


def check_repeatable(case: Case) -> None:
    """The rest of the result must also be what it is without the analysis."""
    result = _run_study(case)
    remedy = 'Seed its random numbers with context.settings["seed"].'
    _require_same_tables(result, _run_study(case), f"differs between two runs. {remedy}")
    _require_same_tables(
        result,
        _run_study(case, analyses=None),
        "is changed by the analysis. Copy what it modifies.",
    )


def check_saving(case: Case) -> None:
    result = _run_study(case)
    with tempfile.TemporaryDirectory() as directory:
        result.save(directory)
        _require_same_tables(load(directory), result, "changes when it is saved and loaded.")


def _run_study(case: Case, **overrides: Any) -> Result:
    settings: dict[str, Any] = attrs.asdict(case.cohort.roles, recurse=False) | {
        "learners": [{"name": "heldout:tree", "depth": 2, "prune": False}],
        "splitter": _FOLDS,
        "resampler": None,
        "analyses": [case.plugin],
    }
    with warnings.catch_warnings(action="ignore", category=PluginWarning):
        result: Result = Assessment(**settings | overrides).run(case.cohort.frame, n_jobs=1)
    for _, _, stage, cause in result.failures.to_numpy():
        require(False, f"The analysis failed in {stage}: {cause}")
    return result


def _require_same_tables(actual: Result, expected: Result, problem: str) -> None:
    for name, table in expected.tables.items():
        if len(table) and name != "notes":
            try:
                pd.testing.assert_frame_equal(actual.tables[name], table, check_exact=True)
            except AssertionError:
                require(False, f"The table {name!r} {problem}")
