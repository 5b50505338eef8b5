"""`heldout evaluate`."""

from pathlib import Path
from typing import Annotated, Any, cast

import typer

from heldout.api import evaluate as evaluation
from heldout.cli import file_options
from heldout.cli.common import (
    JobCount,
    Names,
    OutputDirectory,
    WritesDocx,
    check_docx_writable,
    parse_numbers,
    report_result,
    split_list,
)
from heldout.errors import SettingsError
from heldout.labels import to_label


def _make_option(help: str, panel: str) -> Any:
    return typer.Option(help=help, rich_help_panel=panel, show_default=False)


_REPORT, _ROLES = "What to report", "Roles of columns"


def evaluate(
    file: file_options.DataFile,
    outcome: Annotated[str, typer.Option(help="The column that was predicted.")],
    predictions: Annotated[
        Names,
        typer.Option(help="The columns of predictions, as a,b; or a_{class}, or a_{horizon}."),
    ] = None,
    markers: Annotated[Names, _make_option("Scores that are not probabilities.", _ROLES)] = None,
    classes: Annotated[
        Names, _make_option("The labels that replace {class}; if ordinal, lowest first.", _ROLES)
    ] = None,
    sd: Annotated[Names, _make_option("The sd column of each prediction.", _ROLES)] = None,
    event: Annotated[
        str | None, _make_option("The outcome label coded as 1; with --time, a list.", _ROLES)
    ] = None,
    outcome_kind: Annotated[
        str | None, _make_option("binary, continuous, multiclass or ordinal.", _ROLES)
    ] = None,
    time: Annotated[
        str | None, _make_option("Follow-up times, if the outcome is a status.", _ROLES)
    ] = None,
    horizon: Annotated[Names, _make_option("The time by which risk is predicted.", _ROLES)] = None,
    censored: Annotated[Names, _make_option("The statuses that mean censored.", _ROLES)] = None,
    competing: Annotated[Names, _make_option("The statuses that compete.", _ROLES)] = None,
    censoring_learner: Annotated[
        str | None, _make_option("The model of censoring: a learner, or kaplan_meier.", _ROLES)
    ] = None,
    predictors: Annotated[Names, _make_option("Covariates to check calibration.", _ROLES)] = None,
    categorical: Annotated[Names, _make_option("Factors coded as numbers.", _ROLES)] = None,
    id: Annotated[str | None, _make_option("Person ID, for repeated rows.", _ROLES)] = None,
    weights: Annotated[str | None, _make_option("Sampling weights.", _ROLES)] = None,
    cluster: Annotated[str | None, _make_option("Sampling clusters.", _ROLES)] = None,
    strata: Annotated[str | None, _make_option("Sampling strata.", _ROLES)] = None,
    imputation: Annotated[
        str | None, _make_option("The column that numbers stacked imputations.", _ROLES)
    ] = None,
    by: Annotated[Names, _make_option("Columns that define subgroups to score.", _REPORT)] = None,
    threshold: Annotated[Names, _make_option("Risk cutoffs for a positive.", _REPORT)] = None,
    baseline: Annotated[
        str | None,
        _make_option("The training prevalence (by class or horizon), or MEAN,SD.", _REPORT),
    ] = None,
    analyses: Annotated[Names, _make_option("Further analyses, as a,b.", _REPORT)] = None,
    metrics: Annotated[Names, _make_option("By default, all applicable.", _REPORT)] = None,
    resampler: Annotated[
        str | None, _make_option("By default bootstrap; none skips intervals.", _REPORT)
    ] = None,
    replicates: Annotated[int | None, _make_option("By default 2,000.", _REPORT)] = None,
    seed: Annotated[int, _make_option("The random seed. By default 1.", _REPORT)] = 1,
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
    """Validate stored predictions against their outcomes, and write a report.

    A list is separated by commas. Write a comma within a name as \\, instead.
    """
    check_docx_writable(out, docx)
    resampling: dict[str, Any] = {"name": resampler or "heldout:bootstrap"}
    if replicates is not None:
        resampling["replicates"] = replicates
    placeholder, keys = (
        ("{class}", split_list(classes)) if classes else ("{horizon}", split_list(horizon))
    )
    result = evaluation.evaluate(
        file_options.build_file(
            file,
            separator,
            missing,
            decimal=decimal,
            encoding=encoding,
            header_row=header_row,
            sheet=sheet,
            last_row=last_row,
            quote=quote,
        ),
        outcome=outcome,
        predictions=_expand_predictions(split_list(predictions) or [], placeholder, keys or [])
        | _pair_predictions(split_list(predictions) or [], split_list(sd)),
        markers=split_list(markers),
        threshold=parse_numbers("--threshold", split_list(threshold)),
        baseline=_parse_baseline(baseline, keys or ["mean", "sd"]),
        metrics=split_list(metrics),
        analyses=split_list(analyses),
        resampler=None if resampler == "none" else resampling,
        by=split_list(by),
        predictors=split_list(predictors),
        event=split_list([event]) if time and event else event,
        outcome_kind=cast(Any, outcome_kind or ("multiclass" if classes else None)),
        classes=split_list(classes) if outcome_kind == "ordinal" else None,
        time=time,
        horizon=horizon and [to_label(text) for text in split_list(horizon) or []],
        censored=split_list(censored),
        competing=split_list(competing),
        censoring_learner=censoring_learner,
        categorical=split_list(categorical),
        id=id,
        weights=weights,
        cluster=cluster,
        strata=strata,
        imputation=imputation,
        seed=seed,
        n_jobs=jobs,
        out=out,
    )
    report_result(result, out, docx)


def _expand_predictions(names: list[str], placeholder: str, keys: list[str]) -> dict[str, Any]:
    """Map each name to its column or, if it holds `placeholder`, to a column for each key."""
    sources: dict[str, Any] = {}
    for name in names:
        if keys and placeholder in name:
            label = name.replace(placeholder, "").strip("_-. ") or "model"
            sources[label] = {key: name.replace(placeholder, key) for key in keys}
        else:
            sources[name] = name
    return sources


def _pair_predictions(means: list[str], sds: Names) -> dict[str, Any]:
    if sds is None:
        return {}
    if len(sds) != len(means):
        raise SettingsError(f"--sd needs one column for each of --predictions {means}; got {sds}.")
    return {mean: {"mean": mean, "sd": sd} for mean, sd in zip(means, sds, strict=True)}


def _parse_baseline(text: str | None, keys: list[str]) -> float | dict[str, float] | None:
    if text is None:
        return None
    try:
        numbers = [float(field) for field in text.split(",")]
        return numbers[0] if len(numbers) == 1 else dict(zip(keys, numbers, strict=True))
    except ValueError as error:
        raise SettingsError(
            f"--baseline must be a number, or one for each of {','.join(keys)}; got {text!r}."
        ) from error
