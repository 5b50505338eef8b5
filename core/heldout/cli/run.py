"""`heldout run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from heldout.api.study_file import read_study
from heldout.cli.common import JobCount, WritesDocx, check_docx_writable, report_result
from heldout.execution.cluster import connect_scheduler


def run(
    study_file: Annotated[Path, typer.Argument(help="A TOML file of the study's settings.")],
    out: Annotated[
        Path | None, typer.Option(help="The output directory. By default, STUDY-results.")
    ] = None,
    docx: WritesDocx = False,
    jobs: JobCount = -1,
    scheduler: Annotated[
        str | None, typer.Option(help="The address of a Dask scheduler, for the folds and refits.")
    ] = None,
) -> None:
    """Run a study file. After an interruption, only the missing replicates are computed."""
    study, data, test = read_study(study_file)
    sys.path.append(str(study_file.parent.resolve()))  # for estimator modules in that directory
    out = out or study_file.with_name(f"{study_file.stem}-results")
    check_docx_writable(out, docx)
    with connect_scheduler(scheduler):
        result = study.run(data, test, jobs, out)
    report_result(result, out, docx)
