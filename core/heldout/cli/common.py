"""Options and output shared by the commands."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from rich.console import Console

from heldout.errors import SettingsError
from heldout.results.report import Report
from heldout.results.result import Result
lazy from heldout.reporting.terminal import get_terminal_width, print_blocks
lazy from heldout.reporting.word_package import check_document_replaceable

_DOCUMENT_NAME = "report.docx"


def make_option(help: str, *flags: str) -> Any:
    return typer.Option(*flags, help=help, show_default=False)


# These are not `type` statements, through which typer does not read the annotations.
Names = list[str] | None
OutputDirectory = Annotated[Path, typer.Option(help="The output directory.")]
WritesDocx = Annotated[
    bool, make_option("Also write report.docx, an editable Word document.", "--docx")
]
JobCount = Annotated[int, typer.Option(help="The number of cores to use; -1 for all.")]
ModelFile = Annotated[
    Path, typer.Argument(help="A saved fit, or a TOML file of a published model's coefficients.")
]
IdsRestart = Annotated[
    bool | None,
    make_option(
        "The file numbers its people anew. By default as in the fit.",
        "--ids-restart/--no-ids-restart",
    ),
]
Weights = Annotated[str | None, make_option("Sampling weights. By default the fit's.")]
Cluster = Annotated[str | None, make_option("Sampling clusters, likewise.")]
Strata = Annotated[str | None, make_option("Sampling strata, likewise.")]
AverageOver = Annotated[
    list[str] | None, make_option("Factors, such as a site, that get the population's curve.")
]
UnknownLevels = Annotated[
    str, typer.Option(help="error, or average: predict a new factor level at the levels' average.")
]
Imputer = Annotated[str | None, make_option('"multiple" imputes the table for any fit.')]
CensoringLearner = Annotated[
    str | None, make_option("The censoring model: kaplan_meier, or a learner such as cox.")
]
UncertaintySetting = Annotated[
    str | None,
    typer.Option(
        help="total averages over coefficient uncertainty; conditional does not. By default the "
        "fit's setting.",
        show_default=False,
    ),
]


def check_docx_writable(output_directory: Path, docx: bool) -> None:
    """With `docx`, raise before the run if its document would overwrite an edited one."""
    if docx:
        check_document_replaceable(output_directory / _DOCUMENT_NAME)


def report_result(result: Result | Report, output_directory: Path, docx: bool = False) -> None:
    """Print the summary of a saved result.

    Args:
        result: The result.
        output_directory: The directory that `result` was saved to.
        docx: Whether to write the Word document there too.

    Raises:
        typer.Exit: With status 1, if a plugin failed.
    """
    print_blocks(result._build_summary(), Console(width=get_terminal_width()))
    print(f"\nThe report is {output_directory / 'report.html'}, next to the tables and figures.")
    document_path = output_directory / _DOCUMENT_NAME
    if docx:
        result.to_docx(document_path)
        print(f"The Word document is {document_path}.")
    elif document_path.exists():
        print(f"{document_path} is not from this run, which had no --docx.")
    tables = result.tables
    if len(tables.get("failures", ())) or (
        "notes" in tables and "failure" in {*tables["notes"]["kind"]}
    ):
        raise typer.Exit(1)


def split_list(arguments: Names) -> Names:
    """Split each argument at its unescaped commas."""
    if arguments is None:
        return None
    return [
        name.replace("\\,", ",").strip()
        for text in arguments
        for name in re.split(r"(?<!\\),", text)
    ]


def parse_numbers(flag: str, texts: Sequence[str] | None) -> list[float] | None:
    try:
        return None if texts is None else [float(text) for text in texts]
    except ValueError as error:
        raise SettingsError(f"{flag} must be numbers separated by commas; got {texts}.") from error
