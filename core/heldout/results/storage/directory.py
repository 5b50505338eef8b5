"""A result directory: replaced atomically, without overwriting files that heldout did not write.

New files are written to a hidden directory, and renaming it commits them. They are then moved
into place, the manifest last. If that is interrupted, reading finds the files that are left in
the hidden directory, and the next write completes the move. The results of several outcomes are
subdirectories, which the same rename commits.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from heldout.data.formats.file import File
from heldout.errors import HeldoutError
from heldout.execution.checkpoints import CACHE_DIRECTORY
from heldout.output_files import STAGING_PREFIX, move_file, sync_file
from heldout.results.storage.migrations import FORMAT_VERSION

MANIFEST = "manifest.json"
_COMMITTED_NAME = ".heldout-ready"


def name_subdirectory(outcome: str) -> str:
    """Return a name that any file system accepts, and that no other outcome has in any case."""
    readable = re.sub(r"[^\w-]+", "_", outcome, flags=re.ASCII)[:60]
    return f"{readable}-{hashlib.sha256(outcome.encode()).hexdigest()[:8]}"


def check_writable(directory: Path, names: Iterable[str], inputs: Iterable[object] = ()) -> None:
    """Create the directory, and raise if the files `names` could not be written to it.

    `inputs` are the run's tables. Writing must not replace or remove one that is a file.
    """
    with _translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        _finish_commit(directory)
        _check_replaceable(directory, names)
        for table in inputs:
            if isinstance(
                path := table.path if isinstance(table, File) else table, str | os.PathLike
            ):
                _check_input(directory, Path(path).expanduser().resolve())


@contextlib.contextmanager
def replace_contents(directory: Path, manifest: dict[str, Any]) -> Iterator[Path]:
    """Yield a staging directory, whose files replace the earlier result's when the block ends."""
    check_writable(directory, [])
    with _translate_os_errors(directory):
        for abandoned in directory.glob(f"{STAGING_PREFIX}*"):
            shutil.rmtree(abandoned)
        staging = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=directory))
        try:
            yield staging
            files = {name: _compute_sha256(staging / name) for name in _list_files(staging)}
            header = {"format": "heldout result", "format_version": FORMAT_VERSION, **manifest}
            text = json.dumps(header | {"files": files}, indent=1, allow_nan=False)
            (staging / MANIFEST).write_text(text + "\n", encoding="utf-8")
            _check_replaceable(directory, files)
            for name in (*files, MANIFEST):
                sync_file(staging / name)
            staging.rename(directory / _COMMITTED_NAME)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        _finish_commit(directory)


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the manifest of the latest complete result."""
    manifest = _parse_manifest(_locate_file(directory, MANIFEST))
    if manifest is None:
        raise HeldoutError(
            f"{str(directory)!r} holds no result: it has no {MANIFEST} of heldout's."
        )
    return manifest


def get_verified_path(directory: Path, name: str, manifest: dict[str, Any]) -> Path:
    """Return the path of one of the result's files, after verifying its checksum."""
    path = _locate_file(directory, name)
    if not _has_checksum(path, manifest["files"].get(name)):
        raise HeldoutError(
            f"{str(path)!r} is missing, or was changed after heldout wrote it. Restore it, or run "
            "the study again."
        )
    return path


def _locate_file(directory: Path, name: str) -> Path:
    paths = directory / _COMMITTED_NAME, directory.parent / _COMMITTED_NAME / directory.name
    return next((path / name for path in paths if (path / name).exists()), directory / name)


def _list_files(directory: Path) -> list[str]:
    """Return the relative paths of all files, the manifests last and the top one last of all."""
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    paths.sort(key=lambda path: (path.name == MANIFEST, -len(path.parts), path))
    return [path.as_posix() for path in paths]


def _list_outcome_directories(directory: Path) -> Iterator[Path]:
    """Yield the subdirectories that hold the result of the outcome that they are named for."""
    for path in sorted(directory.glob("*-" + "[0-9a-f]" * 8)):
        manifest = None if path.is_symlink() else _parse_manifest(path / MANIFEST)
        if manifest and path.name == name_subdirectory(str(manifest["study"].get("outcome"))):
            yield path


def _finish_commit(directory: Path) -> None:
    ready = directory / _COMMITTED_NAME
    if (manifest := _parse_manifest(ready / MANIFEST)) is not None:
        names = _list_files(ready)
        _check_replaceable(directory, names)
        _remove_stale_outputs(
            directory, {directory / name for name in (*manifest["files"], MANIFEST)}
        )
        for name in names:
            (directory / name).parent.mkdir(exist_ok=True)
            move_file(ready / name, directory / name)
    if ready.exists():
        shutil.rmtree(ready)


def _remove_stale_outputs(directory: Path, current: set[Path]) -> None:
    """Remove the earlier result's unmodified files that are not in `current`."""
    for parent in (*_list_outcome_directories(directory), directory):
        for path in sorted(parent.iterdir(), key=lambda path: path.name == MANIFEST):
            if path not in current and _is_unmodified_output(path):
                path.unlink()
        if parent / MANIFEST not in current:
            shutil.rmtree(parent / CACHE_DIRECTORY, ignore_errors=True)
            if not any(parent.iterdir()):
                parent.rmdir()


def _check_replaceable(directory: Path, names: Iterable[str]) -> None:
    for path in (directory / name for name in (MANIFEST, *names)):
        target = path if path.parent.is_dir() else path.parent
        if os.path.lexists(target) and not _is_unmodified_output(target):
            raise HeldoutError(
                f"{str(target)!r} would be overwritten, and heldout did not write it as it stands. "
                "Move it, or choose another directory."
            )


def _check_input(directory: Path, path: Path) -> None:
    parents = directory, *_list_outcome_directories(directory)
    if path.is_file() and any(map(path.parent.samefile, parents)) and _is_unmodified_output(path):
        raise HeldoutError(
            f"The input {str(path)!r} belongs to the result in {str(directory)!r}, which this run "
            "would replace. Choose another directory for `out`."
        )


def _parse_manifest(path: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads(path.read_bytes())
    except OSError, ValueError:
        return None
    if not isinstance(manifest, dict) or manifest.get("format") != "heldout result":
        return None
    if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise HeldoutError(
            f"{str(path)!r} has format version {manifest.get('format_version')}, and this heldout "
            f"reads versions up to {FORMAT_VERSION}. Upgrade heldout."
        )
    for key in ("files", "tables", "study"):
        if not isinstance(manifest.get(key), dict):
            raise HeldoutError(
                f"{str(path)!r} has no entry {key!r}. Restore it, or run the study again with "
                "another directory."
            )
    return manifest


def _is_unmodified_output(path: Path) -> bool:
    """Return whether `path` is a manifest, or has the checksum in the manifest beside it."""
    if (manifest := _parse_manifest(path.parent / MANIFEST)) is None:
        return False
    return path.name == MANIFEST or _has_checksum(path, manifest["files"].get(path.name))


def _has_checksum(path: Path, digest: str | None) -> bool:
    return digest is not None and path.is_file() and _compute_sha256(path) == digest


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HeldoutError(f"Cannot write to the directory {str(directory)!r}: {error}.") from error
