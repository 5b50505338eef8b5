"""Loading a saved result or report."""

import os
from pathlib import Path
from typing import Any

from heldout.errors import HeldoutError
from heldout.outcomes import deserialize_outcome
from heldout.results.container import TableFiles
from heldout.results.report import Report
from heldout.results.result import REPORT_FILE_STEMS, Result
from heldout.results.result_set import ResultSet
from heldout.results.storage.csv_tables import read_csv_table
from heldout.results.storage.directory import (
    MANIFEST,
    get_verified_path,
    name_subdirectory,
    read_manifest,
)
from heldout.results.storage.migrations import migrate_tables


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
    try:
        return _build_container(directory, read_manifest(directory))
    except KeyError as error:
        raise HeldoutError(
            f"{str(directory / MANIFEST)!r} has no entry {error}. Restore it, or run the study "
            "again."
        ) from error


def _build_container(directory: Path, manifest: dict[str, Any]) -> Any:
    files: TableFiles = {}
    for stem, parts in manifest["tables"].items():
        name = f"{stem}.csv"
        is_written = any(part["rows"] for part in parts.values())
        path = get_verified_path(directory, name, manifest) if is_written else directory / name
        is_by_learner = "reports" in manifest and stem not in Result._list_table_names()
        files[stem] = read_csv_table(path, parts, is_by_learner)
    migrate_tables(files, manifest)
    provenance = {key: manifest[key] for key in ("data_sha256", "versions") if key in manifest}
    fields = {"study": manifest["study"], "provenance": provenance}
    if "results" in manifest:
        for name in manifest["files"]:
            if name.endswith(f"/{MANIFEST}"):
                get_verified_path(directory, name, manifest)
        results = {name: load(directory / name_subdirectory(name)) for name in manifest["results"]}
        return ResultSet(
            results=results, summary=files["summary"][""], failures=files["failures"][""]
        )
    if "reports" not in manifest:
        outcomes = list(map(deserialize_outcome, manifest["outcomes"]))
        fields |= {name: parts[""] for name, parts in files.items()}
        return Report(outcomes=outcomes, label=manifest["label"], **fields)
    outcome, reports = deserialize_outcome(manifest["outcome"]), {}
    for label in manifest["reports"]:
        tables: dict[str, Any] = {
            name: files[stem][label] for name, stem in REPORT_FILE_STEMS.items() if stem in files
        }
        reports[label] = Report(outcomes=[outcome], **tables)
    fields |= {name: files[name][""] for name in Result._list_table_names() if name in files}
    return Result(outcome=outcome, reports=reports, **fields)
