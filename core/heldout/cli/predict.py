"""`heldout predict`."""

import re
import warnings
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from heldout.api.study_file import read_model_file
from heldout.cli import file_options
from heldout.cli.common import (
    AverageOver,
    ModelFile,
    UncertaintySetting,
    UnknownLevels,
    parse_numbers,
    split_list,
)
from heldout.data.table import read_table
from heldout.errors import DataWarning, SettingsError, format_count
from heldout.output_files import check_replaceable, replace_file
from heldout.results.storage.csv_tables import write_csv_table

_CSV_SUFFIXES = (".csv", ".txt", "")
# The header as `write_csv_table` quotes it. The optional column is the fit's `id`.
_SIGNATURE = re.compile(rb'"row",(".*",)?"outcome","predicted","support","note"')


def predict(
    model: ModelFile,
    file: file_options.DataFile,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("predictions.csv"),
    quantiles: Annotated[
        list[str] | None, typer.Option(help="Probabilities, as 0.03,0.5,0.97.", show_default=False)
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(
            help="A confidence level, as 0.95, for limits of a regression's risk or mean."
        ),
    ] = None,
    uncertainty: UncertaintySetting = None,
    average_over: AverageOver = None,
    unknown_levels: UnknownLevels = "error",
    separator: file_options.Separator = None,
    decimal: file_options.DecimalMark = None,
    encoding: file_options.Encoding = None,
    header_row: file_options.HeaderRow = None,
    sheet: file_options.Sheet = None,
    missing: file_options.MissingCodes = None,
    last_row: file_options.LastRow = None,
    quote: file_options.Quote = None,
) -> None:
    """Predict each row of a table with a saved or published model. An invalid row gets a note."""
    _check_output_path(out, file)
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
    probabilities = parse_numbers("--quantiles", split_list(quantiles)) or ()
    fit = read_model_file(model)
    frame = read_table(data, fit._required_column)
    with warnings.catch_warnings(record=True, action="always", category=DataWarning) as caught:
        table = fit.predict_table(
            frame,
            probabilities,
            cast(Any, uncertainty),
            average_over=split_list(average_over),
            unknown_levels=cast(Any, unknown_levels),
            interval=interval,
        )
    with replace_file(out) as staging:
        write_csv_table(staging, {"": table}, by_learner=False)
    print(f"Wrote {format_count(len(table))} to {out}.")
    for text in (*fit._describe_missing_codes(frame), *(w.message for w in caught)):
        print(text)
    if count := int(table["predicted"].isna().sum()):
        print(f"Not predicted: {format_count(count)}. The column 'note' gives each reason.")
    if count := int(((table["support"] != "unknown") & (table["note"] != "")).sum()):
        print(
            f"Predicted despite a missing or invalid value: {format_count(count)}. The column "
            "'note' names each."
        )
    if count := int((table["support"] == "outside").sum()):
        print(f"Outside the training range: {format_count(count)}. See the column 'support'.")


def _check_output_path(out: Path, file: Path) -> None:
    if out.exists() and file.expanduser().exists() and out.samefile(file.expanduser()):
        raise SettingsError(f"--out is the input file {str(file)!r}. Choose another path.")
    check_replaceable(out, _SIGNATURE, "an earlier file of predictions")
    if out.suffix.lower() not in _CSV_SUFFIXES:
        raise SettingsError(f"Predictions are CSV, so --out must end in .csv; got {out.name!r}.")
