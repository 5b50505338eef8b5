"""One study of each of several outcomes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from heldout.api.output import create_context
from heldout.api.study import run_study
from heldout.data.table import Table, get_column, read_table
from heldout.errors import HeldoutError
from heldout.messages import Failure, report_failures
from heldout.results.result_set import ResultSet, name_subdirectory

if TYPE_CHECKING:
    from heldout.api.assessment import Assessment


def run_studies(
    studies: Sequence[Assessment],
    frame: pd.DataFrame,
    test: Table | None,
    n_jobs: int,
    out: str | os.PathLike[str] | None,
) -> ResultSet:
    """Run a study of each outcome. One that fails is listed, unless all fail."""
    names = [str(study.outcome) for study in studies]
    for name in names:
        get_column(frame, name)
    test = None if test is None else read_table(test, names[0])
    results, failures = {}, list[Failure]()
    for name, study in zip(names, studies, strict=True):
        directory = None if out is None else Path(out) / name_subdirectory(name)
        context = create_context(study.seed, n_jobs, directory)
        try:
            results[name] = run_study(study, frame, test, context)
        except HeldoutError as error:
            if len(failures) == len(studies) - 1:
                raise
            failures.append(Failure("outcome", name, "its study", str(error)))
    result_set = ResultSet._from_results(results, report_failures(failures))
    if out is not None:
        result_set._save_summary(out)
    return result_set
