"""`heldout fit`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import attrs
import typer

from heldout.api import fit as fitting
from heldout.api.output import describe_missing_data
from heldout.api.study_file import read_study, select_learner
from heldout.data.roles import Roles
from heldout.data.table import read_table
from heldout.errors import format_count
from heldout.fitted.saving.archive import check_archive_path
from heldout.training.trained import describe_uncertainty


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
    roles: Any = {field.name: getattr(study, field.name) for field in attrs.fields(Roles)}
    outcome = roles.pop("outcome")
    frame = read_table(data, outcome)
    ((_, cohort),) = fitting.prepare_jobs(spec, frame, outcome, roles)[0].values()
    fitted = fitting.fit(spec, frame, outcome=outcome, seed=study.seed, **roles)
    fitted = attrs.evolve(fitted, uncertainty=study.uncertainty)
    fitted.save(out, include_fingerprints)
    print(fitted, f"\nIt was fitted to {format_count(len(cohort.rows))}.", sep="\n")
    for note in (*cohort.describe_exclusions(), *describe_missing_data(cohort)):
        print(note.text)
    print(describe_uncertainty(fitted.uncertainty).text, f"The fit is {out}.", sep="\n")
