"""The file of a saved fit: an uncompressed zip archive with checksums, replaced atomically."""

import hashlib
import json
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from heldout.errors import DataError
from heldout.output_files import check_replaceable, replace_file

FORMAT_VERSION = 2
_FORMAT_NAME = "heldout fit"
_SIGNATURE = re.compile(rb'PK.{28}header\.json\{\s*"format": "heldout fit"', re.DOTALL)
_HEADER, _STATE, _ARRAYS = "header.json", "state.json", "arrays.bin"
_MAX_MEMBER_SIZES = {_HEADER: 2**20, _STATE: 2**26, _ARRAYS: 2**31}
_ZIP_OVERHEAD = 2**12


class Archive(NamedTuple):
    """The contents of a file. `header` has `heldout_version`, and `distributions` by package."""

    header: dict[str, Any]
    state: bytes
    arrays: bytes | bytearray


def write_archive(path: Path, archive: Archive) -> None:
    """Write the file, so that `path` holds either its earlier contents or all the new ones."""
    members = {_STATE: archive.state, _ARRAYS: archive.arrays}
    header = {"format": _FORMAT_NAME, "format_version": FORMAT_VERSION, **archive.header}
    header["sha256"] = {name: hashlib.sha256(data).hexdigest() for name, data in members.items()}
    members = {_HEADER: json.dumps(header, indent=1).encode(), **members}
    for name, data in members.items():
        _check_size(f"The fit's {name}", len(data), _MAX_MEMBER_SIZES[name])
    check_archive_path(path)
    with replace_file(path) as staging, zipfile.ZipFile(staging, "x") as output:
        for name, data in members.items():
            output.writestr(zipfile.ZipInfo(name), data)  # with a fixed timestamp


def check_archive_path(path: Path) -> None:
    """Raise unless `path` is absent, empty or a saved fit, so that no data file is overwritten."""
    check_replaceable(path, _SIGNATURE, "a saved fit")


def read_archive(path: Path) -> Archive:
    """Read and verify the file. Raises `DataError` if it is damaged, oversized or too new."""
    subject = repr(str(path))
    if not path.is_file():
        raise DataError(f"There is no file {subject}.")
    try:
        _check_size(subject, path.stat().st_size, sum(_MAX_MEMBER_SIZES.values()) + _ZIP_OVERHEAD)
        with zipfile.ZipFile(path) as source:
            header = json.loads(_read_member(source, _HEADER))
            if header["format"] != _FORMAT_NAME:
                raise ValueError(f"its format is {header['format']!r}")
            if header["format_version"] not in range(1, FORMAT_VERSION + 1):
                raise DataError(
                    f"{subject} has format version {header['format_version']} (from heldout "
                    f"{header['heldout_version']}), and this heldout reads versions up to "
                    f"{FORMAT_VERSION}. Upgrade heldout."
                )
            members = {name: _read_member(source, name) for name in (_STATE, _ARRAYS)}
        for name, data in members.items():
            if hashlib.sha256(data).hexdigest() != header["sha256"][name]:
                raise ValueError(f"the checksum of {name} does not match")
    except DataError:
        raise
    except PermissionError as error:
        raise DataError(f"Cannot read {subject}: {error}.") from error
    except Exception as error:  # zipfile reports damage with many exception types
        raise DataError(
            f"{subject} is not a saved fit, or is damaged: {error}. Get a new copy."
        ) from error
    return Archive(header, members[_STATE], members[_ARRAYS])


def check_uncompressed(source: zipfile.ZipFile) -> None:
    """Raise `ValueError` if reading the members could take more memory than the file's size."""
    members = source.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has a compressed member")
    if sum(member.compress_size for member in members) > source.start_dir:
        raise ValueError("its members are larger than the file")


def _read_member(source: zipfile.ZipFile, name: str) -> bytes:
    check_uncompressed(source)
    size = source.getinfo(name).compress_size
    _check_size(f"{name} in {source.filename!r}", size, _MAX_MEMBER_SIZES[name])
    return source.read(name)


def _check_size(subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise DataError(f"{subject} has {size:,} bytes, and the limit of a saved fit is {limit:,}.")
