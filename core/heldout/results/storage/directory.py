"""A result directory: replaced atomically, without overwriting files that heldout did not write.

New files are written to a hidden directory, and renaming it commits them. They are then moved
into place, the manifest last. Reading, or the next write, completes a move that was interrupted.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from heldout.errors import HeldoutError
from heldout.results.storage.migrations import FORMAT_VERSION

MANIFEST = "manifest.json"
_STAGING_PREFIX, _COMMITTED_NAME = ".heldout-writing-", ".heldout-ready"


def check_writable(directory: Path, names: Iterable[str]) -> None:
    """Create the directory, and raise if the files `names` could not be written to it."""
    with _translate_os_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
        _finish_commit(directory)
        _check_replaceable(directory, names)


@contextlib.contextmanager
def replace_contents(directory: Path, manifest: dict[str, Any]) -> Iterator[Path]:
    """Yield a staging directory, whose files replace the earlier result's when the block ends."""
    check_writable(directory, [])
    with _translate_os_errors(directory):
        for abandoned in directory.glob(f"{_STAGING_PREFIX}*"):
            shutil.rmtree(abandoned)
        staging = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=directory))
        try:
            yield staging
            files = {path.name: _compute_sha256(path) for path in sorted(staging.iterdir())}
            header = {"format": "heldout result", "format_version": FORMAT_VERSION, **manifest}
            text = json.dumps(header | {"files": files}, indent=1, allow_nan=False)
            (staging / MANIFEST).write_text(text + "\n", encoding="utf-8")
            _check_replaceable(directory, files)
            for path in staging.iterdir():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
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
    if not _is_unmodified_output(path, manifest):
        raise HeldoutError(
            f"{str(path)!r} is missing, or was changed after heldout wrote it. Restore it, or run "
            "the study again."
        )
    return path


def _locate_file(directory: Path, name: str) -> Path:
    committed = directory / _COMMITTED_NAME / name
    return committed if committed.exists() else directory / name


def _finish_commit(directory: Path) -> None:
    ready = directory / _COMMITTED_NAME
    if (new := _parse_manifest(ready / MANIFEST)) is not None:
        names = [path.name for path in ready.iterdir() if path.name != MANIFEST]
        _check_replaceable(directory, names)
        old = _parse_manifest(directory / MANIFEST)
        for path in directory.iterdir():
            if path.name not in new["files"] and _is_unmodified_output(path, old):
                path.unlink()
        for name in [*names, MANIFEST]:
            (ready / name).replace(directory / name)
    if ready.exists():
        ready.rmdir()


def _check_replaceable(directory: Path, names: Iterable[str]) -> None:
    manifest = _parse_manifest(directory / MANIFEST)
    for path in (directory / name for name in (MANIFEST, *names)):
        is_output = (
            manifest is not None if path.name == MANIFEST else _is_unmodified_output(path, manifest)
        )
        if os.path.lexists(path) and not is_output:
            raise HeldoutError(
                f"{str(path)!r} would be overwritten, and heldout did not write it as it stands. "
                "Move it, or choose another directory."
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
    return manifest


def _is_unmodified_output(path: Path, manifest: dict[str, Any] | None) -> bool:
    digest = manifest is not None and manifest["files"].get(path.name)
    return bool(digest) and path.is_file() and _compute_sha256(path) == digest


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _translate_os_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HeldoutError(f"Cannot write to the directory {str(directory)!r}: {error}.") from error
