"""Atomic replacement of a file, and the check that only heldout's own output is replaced."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from heldout.errors import HeldoutError

STAGING_PREFIX = ".heldout-writing-"
_SIGNATURE_SEARCH_LENGTH = 2**16


def check_replaceable(path: Path, signature: re.Pattern[bytes], description: str) -> None:
    """Raise `HeldoutError` unless `path` is absent, empty, or a file that starts with `signature`.

    `description` names the kind of output that has this signature.
    """
    with _translate_os_errors(path):
        if not path.exists():
            return
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_SIGNATURE_SEARCH_LENGTH)
            if not start or signature.match(start):
                return
    raise HeldoutError(f"{str(path)!r} exists and is not {description}. Choose another path.")


@contextlib.contextmanager
def replace_file(path: Path) -> Iterator[Path]:
    """Yield a staging path, whose file replaces `path` atomically when the block ends."""
    with _translate_os_errors(path):
        target = path.resolve()  # a symbolic link keeps pointing to the new contents
        target.parent.mkdir(parents=True, exist_ok=True)
        # The directory is private, so the new contents are never more readable than the old.
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=target.parent) as directory:
            staging = Path(directory, target.name)
            yield staging
            sync_file(staging)
            move_file(staging, target)


def sync_file(path: Path) -> None:
    """Flush a file to disk, so that a crash after its rename cannot leave it truncated."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def move_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`. If `target` exists, its mode is kept."""
    with contextlib.suppress(FileNotFoundError):
        shutil.copymode(target, source)
    source.replace(target)


@contextlib.contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HeldoutError(f"Cannot write the file {str(path)!r}: {error}.") from error
