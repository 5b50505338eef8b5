"""One study of each of several outcomes."""

import os
from collections.abc import Sequence
from pathlib import Path

import attrs
import pandas as pd

from heldout.api.predictor_selection import PredictorSelection
from heldout.api.study import run_study
from heldout.api.study_settings import StudySettings
from heldout.data.table import get_column
from heldout.errors import HeldoutError
from heldout.execution.checkpoints import Checkpoints
from heldout.execution.context import RunContext
from heldout.messages import Failure, report_failures
from heldout.results.result import list_result_files
from heldout.results.result_set import ResultSet
from heldout.results.storage.directory import MANIFEST, check_writable, name_subdirectory


def run_studies(
    studies: Sequence[StudySettings],
    frame: pd.DataFrame,
    test: pd.DataFrame | None,
    n_jobs: int,
    out: str | os.PathLike[str] | None,
    selection: PredictorSelection | None,
) -> ResultSet:
    """Run a study of each outcome. One that fails is listed, unless all fail.

    The results are saved together at the end, so that `out` never mixes two runs.
    """
    names = [str(study.outcome) for study in studies]
    for name in names:
        get_column(frame, name)
    if out is not None:
        files = [MANIFEST, *list_result_files()]
        paths = [f"{name_subdirectory(name)}/{file}" for name in names for file in files]
        check_writable(Path(out), ["summary.csv", *paths])
    checkpoints = Checkpoints(cache_root=None if out is None else Path(out))
    results, failures = {}, list[Failure]()
    for name, study in zip(names, studies, strict=True):
        context = attrs.evolve(RunContext.create(study.seed, n_jobs), checkpoints=checkpoints)
        try:
            results[name] = run_study(study, frame, test, context, selection)
        except HeldoutError as error:
            if len(failures) == len(studies) - 1:
                raise
            failures.append(Failure("outcome", name, "its study", str(error)))
    result_set = ResultSet._from_results(results, report_failures(failures))
    if out is not None:
        result_set.save(out)
        checkpoints.discard_unused()
    return result_set
