"""`heldout calibrate`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from heldout.api import calibrate as calibration
from heldout.api.study_file import read_model_file
from heldout.cli import file_options
from heldout.cli.common import (
    CensoringLearner,
    Cluster,
    IdsRestart,
    Imputer,
    ModelFile,
    Names,
    Strata,
    UnknownLevels,
    Weights,
    make_option,
    split_list,
)
from heldout.errors import SettingsError
from heldout.fitted.saving.archive import check_archive_path


def calibrate(
    model: ModelFile,
    file: file_options.DataFile,
    out: Annotated[Path, make_option("The saved fit to write.")],
    by: Annotated[str | None, make_option("A column whose groups are calibrated apart.")] = None,
    method: Annotated[
        str,
        typer.Option(
            help="logistic, intercept or isotonic; for a time to event, baseline or cox; for a "
            "continuous outcome, intercept or conformal."
        ),
    ] = "logistic",
    add: Annotated[Names, make_option("New predictors, as a,b.")] = None,
    categorical: Annotated[Names, make_option("Those that are factors of numbers.")] = None,
    unknown_levels: UnknownLevels = "error",
    ids_restart: IdsRestart = None,
    weights: Weights = None,
    no_weights: Annotated[
        bool, make_option("The rows have none of the fit's sampling weights.", "--no-weights")
    ] = False,
    cluster: Cluster = None,
    strata: Strata = None,
    censoring_learner: CensoringLearner = None,
    imputer: Imputer = None,
    include_fingerprints: Annotated[
        bool, make_option("Store a hash of each row.", "--include-fingerprints")
    ] = False,
    separator: file_options.Separator = None,
    decimal: file_options.DecimalMark = None,
    encoding: file_options.Encoding = None,
    header_row: file_options.HeaderRow = None,
    sheet: file_options.Sheet = None,
    missing: file_options.MissingCodes = None,
    last_row: file_options.LastRow = None,
    quote: file_options.Quote = None,
) -> None:
    """Calibrate a saved or published model on new rows, or add predictors to it, and save it."""
    data = file_options.build_file(
        file,
        separator,
        missing,
        decimal=decimal,
        encoding=encoding,
        header_row=header_row,
        sheet=sheet,
        last_row=last_row,
        quote=quote,
    )
    if no_weights and weights is not None:
        raise SettingsError("Give either --weights or --no-weights.")
    check_archive_path(out)
    fit = calibration.calibrate(
        read_model_file(model),
        data,
        by,
        cast(Any, method),
        add=split_list(add),
        categorical=split_list(categorical),
        unknown_levels=cast(Any, unknown_levels),
        ids_restart=ids_restart,
        weights=False if no_weights else weights,
        cluster=cluster,
        strata=strata,
        censoring_learner=censoring_learner,
        imputer=imputer,
    )
    fit.save(out, include_fingerprints)
    print(fit, f"\nThe fit is {out}.", sep="\n")
