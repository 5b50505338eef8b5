"""`heldout assess`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from heldout.api import assess as assessment
from heldout.api.study_file import read_model_file
from heldout.cli import file_options
from heldout.cli.common import (
    AverageOver,
    CensoringLearner,
    Cluster,
    IdsRestart,
    Imputer,
    JobCount,
    ModelFile,
    OutputDirectory,
    Strata,
    UncertaintySetting,
    UnknownLevels,
    Weights,
    WritesDocx,
    check_docx_writable,
    make_option,
    parse_numbers,
    report_result,
    split_list,
)
from heldout.results.container import PAGE_NAME
from heldout.results.storage.directory import check_writable


def assess(
    model: ModelFile,
    file: file_options.DataFile,
    by: Annotated[list[str] | None, make_option("Columns that define subgroups, as a,b.")] = None,
    uncertainty: UncertaintySetting = None,
    average_over: AverageOver = None,
    unknown_levels: UnknownLevels = "error",
    metrics: Annotated[list[str] | None, make_option("Further metrics, as a,b.")] = None,
    threshold: Annotated[list[str] | None, make_option("The least risks called positive.")] = None,
    analyses: Annotated[list[str] | None, make_option("Further analyses, as a,b.")] = None,
    resampler: Annotated[
        str | None, make_option("By default bootstrap; none skips intervals.")
    ] = None,
    replicates: Annotated[int | None, make_option("By default 2,000.")] = None,
    allow_in_sample: Annotated[
        bool, make_option("Accept training rows, and label the report.", "--allow-in-sample")
    ] = False,
    allow_calibration_reuse: Annotated[
        bool, make_option("Accept calibration rows, likewise.", "--allow-calibration-reuse")
    ] = False,
    ids_restart: IdsRestart = None,
    weights: Weights = None,
    cluster: Cluster = None,
    strata: Strata = None,
    imputer: Imputer = None,
    censoring_learner: CensoringLearner = None,
    seed: Annotated[int, typer.Option(help="The random seed.")] = 1,
    separator: file_options.Separator = None,
    decimal: file_options.DecimalMark = None,
    encoding: file_options.Encoding = None,
    header_row: file_options.HeaderRow = None,
    sheet: file_options.Sheet = None,
    missing: file_options.MissingCodes = None,
    last_row: file_options.LastRow = None,
    quote: file_options.Quote = None,
    out: OutputDirectory = Path("heldout-results"),
    docx: WritesDocx = False,
    jobs: JobCount = -1,
) -> None:
    """Validate a saved or published model on new rows, and write a report."""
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
    resampling: dict[str, Any] = {"name": resampler or "heldout:bootstrap"}
    if replicates is not None:
        resampling["replicates"] = replicates
    fit = read_model_file(model)
    check_writable(out, [PAGE_NAME], [data])
    check_docx_writable(out, docx)
    report = assessment.assess(
        fit,
        data,
        by=split_list(by),
        uncertainty=cast(Any, uncertainty),
        average_over=split_list(average_over),
        unknown_levels=cast(Any, unknown_levels),
        metrics=split_list(metrics),
        resampler=None if resampler == "none" else resampling,
        threshold=parse_numbers("--threshold", split_list(threshold)),
        analyses=split_list(analyses),
        allow_in_sample=allow_in_sample,
        allow_calibration_reuse=allow_calibration_reuse,
        ids_restart=ids_restart,
        weights=weights,
        cluster=cluster,
        strata=strata,
        censoring_learner=censoring_learner,
        imputer=imputer,
        seed=seed,
        n_jobs=jobs,
    )
    report.save(out)
    report_result(report, out, docx)
