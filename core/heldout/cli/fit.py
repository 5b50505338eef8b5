"""`heldout fit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from heldout.api.study_file import read_study, select_learner
from heldout.api.study_fit import fit_study
from heldout.fitted.saving.archive import check_archive_path


def fit(
    study_file: Annotated[Path, typer.Argument(help="A TOML file of the study's settings.")],
    learner: Annotated[
        str | None, typer.Option(help="The label of one of the study's learners, if it has more.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The file to write. By default, STUDY.heldout.")
    ] = None,
    include_fingerprints: Annotated[
        bool, typer.Option("--include-fingerprints", help="Store a hash of each training row.")
    ] = False,
) -> None:
    """Fit one of a study's learners to all the rows of its data, and save the fit."""
    study, data, _ = read_study(study_file)
    sys.path.append(str(study_file.parent.resolve()))  # for estimator modules in that directory
    spec, out = select_learner(study, learner), out or study_file.with_suffix(".heldout")
    check_archive_path(out)
    fitted, notes = fit_study(study, spec, data)
    fitted.save(out, include_fingerprints)
    print(fitted, "", *notes, f"The fit is {out}.", sep="\n")
