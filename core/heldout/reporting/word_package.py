"""The checksum that distinguishes an unedited Word report from every other file.

A document's `identifier` property is the SHA-256 of all its parts, so any edit invalidates it.
"""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from heldout.output_files import check_replaceable

IDENTIFIER_PREFIX = "heldout-report-sha256:"
_IDENTIFIER = re.compile(IDENTIFIER_PREFIX.encode() + rb"([0-9a-f]*)")
_PROPERTIES_PART = "docProps/core.xml"
_NO_SIGNATURE = re.compile(rb"(?!)")


def add_checksum(package: bytes) -> bytes:
    """Complete the identifier, which must be `IDENTIFIER_PREFIX`, and reset the zip timestamps."""
    with zipfile.ZipFile(io.BytesIO(package)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in _set_checksum(parts, _compute_checksum(parts)).items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def check_document_replaceable(path: Path) -> None:
    """Raise `HeldoutError` unless `path` is absent, empty, or a Word report that is unedited."""
    if not _is_unedited_report(path):
        check_replaceable(path, _NO_SIGNATURE, "an unedited Word report of heldout's")


def _is_unedited_report(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            if (match := _IDENTIFIER.search(archive.read(_PROPERTIES_PART))) is None:
                return False
            parts = {name: archive.read(name) for name in archive.namelist()}
    except OSError, EOFError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error:
        return False
    return match[1] == _compute_checksum(parts)


def _compute_checksum(parts: Mapping[str, bytes]) -> bytes:
    digest = hashlib.sha256()
    for name, content in sorted(_set_checksum(parts, b"").items()):
        digest.update(name.encode() + hashlib.sha256(content).digest())
    return digest.hexdigest().encode()


def _set_checksum(parts: Mapping[str, bytes], checksum: bytes) -> dict[str, bytes]:
    properties = _IDENTIFIER.sub(IDENTIFIER_PREFIX.encode() + checksum, parts[_PROPERTIES_PART])
    return {**parts, _PROPERTIES_PART: properties}
