"""Loading a saved result or report."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from heldout.analyses.catalog import collect_builtin_columns
from heldout.analyses.diagnostics.analysis import REPORT_COLUMNS
from heldout.analyses.output import complete_tables
from heldout.analyses.view import ResultView
from heldout.errors import HeldoutError
from heldout.outcomes import deserialize_outcome
from heldout.reporting.section import StoredSection
from heldout.results.container import TableFiles
from heldout.results.deferred import Deferred
from heldout.results.report import Report, get_view_stem
from heldout.results.result import REPORT_FILE_STEMS, Result
from heldout.results.result_set import ResultSet
from heldout.results.storage.csv_tables import read_csv_table
from heldout.results.storage.directory import (
    MANIFEST,
    get_verified_path,
    name_subdirectory,
    read_manifest,
)
from heldout.results.storage.migrations import migrate_result


def load(folder: str | os.PathLike[str]) -> Any:
    """Load what `Result.save` or `Report.save` wrote. It uses no pickle.

    Args:
        folder: The directory. Tables that did not exist when it was written are empty.

    Returns:
        The `Result`, the `ResultSet` or the `Report`.

    Raises:
        HeldoutError: If the directory holds no result, a file was changed after it was written,
            or the format is that of a later release.
    """
    directory = Path(folder)
    if directory.is_file():
        raise HeldoutError(
            f"{str(directory)!r} is a file, and `load` reads the directory of a result. For a "
            "saved fit, use heldout.load_fit."
        )
    try:
        return _build_container(directory, read_manifest(directory))
    except KeyError as error:
        raise HeldoutError(
            f"{str(directory / MANIFEST)!r} has no entry {error}. Restore it, or run the study "
            "again."
        ) from error


def _build_container(directory: Path, manifest: dict[str, Any]) -> Any:
    def locate_file(name: str) -> Path:
        return get_verified_path(directory, name, manifest)

    files: TableFiles = {}
    for stem, parts in manifest["tables"].items():
        is_written = any(part["rows"] for part in parts.values())
        is_by_learner = "reports" in manifest and stem in REPORT_FILE_STEMS.values()
        path = locate_file(f"{stem}.csv") if is_written else directory
        files[stem] = read_csv_table(path, parts, is_by_learner)
    migrate_result(files, manifest)
    tables = {stem: parts[""] for stem, parts in files.items() if "" in parts}
    if "results" in manifest:
        for name in manifest["files"]:
            if name.endswith(f"/{MANIFEST}"):
                locate_file(name)
        results = {name: load(directory / name_subdirectory(name)) for name in manifest["results"]}
        return ResultSet._from_tables(results, tables)
    provenance = {key: manifest[key] for key in ("data_sha256", "versions")}
    sections = {
        label: StoredSection.from_files(contents, lambda name: locate_file(name).read_bytes())
        for label, contents in manifest["sections"].items()
    }
    if "reports" in manifest:
        stems = {name: stem for name, stem in REPORT_FILE_STEMS.items() if stem in files}
        reports = {
            label: complete_tables({k: files[v][label] for k, v in stems.items()}, REPORT_COLUMNS)
            for label in manifest["reports"]
        }
        tables = complete_tables(tables, collect_builtin_columns())
        outcome = deserialize_outcome(manifest["outcome"])
        return Result._from_view(
            ResultView(outcome, manifest["study"], provenance, tables, reports, sections)
        )
    outcomes, label = list(map(deserialize_outcome, manifest["outcomes"])), manifest["label"]
    report_tables, view = {name: tables[name] for name in REPORT_COLUMNS}, None
    if validation := manifest.get("validation"):
        tables = {name: tables[get_view_stem(name)] for name in validation["tables"]}
        tables = complete_tables(tables, collect_builtin_columns())
        reports = {validation["learner"]: report_tables}
        view = Deferred(
            partial(
                ResultView,
                outcomes[0],
                validation["study"],
                provenance,
                tables,
                reports,
                sections,
                label,
            )
        )
    fields = {"study": manifest["study"], "provenance": provenance}
    return Report(outcomes=outcomes, label=label, tables=report_tables, view=view, **fields)
