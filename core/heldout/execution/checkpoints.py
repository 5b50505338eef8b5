"""Finished replicates, cached on disk under a digest of their inputs."""

import hashlib
import pickle
import re
import shutil
import sys
import zipfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import attrs
import importlib_metadata
import numpy as np
from numpy.typing import NDArray
lazy import cloudpickle
lazy import joblib

from heldout.errors import HeldoutError
from heldout.execution.replicates import Replicates
from heldout.output_files import replace_file
from heldout.registry import options, registry

CACHE_DIRECTORY = ".heldout-replicates"


class CheckpointError(HeldoutError):
    """Replicates cannot be written. It stops the run, and is no failure of an analysis."""


@attrs.frozen
class ReplicateCache:
    """Blocks of replicates of one computation. With no directory, it stores nothing."""

    directory: Path | None = None

    def list_blocks(self) -> list[range]:
        """Return the finished blocks by start index, and of two with one start the longer first."""
        paths = () if self.directory is None else self.directory.glob("*.npz")
        matches = filter(None, (re.fullmatch(r"(\d+)-(\d+)\.npz", path.name) for path in paths))
        blocks = [range(int(match[1]), int(match[2])) for match in matches]
        return sorted(blocks, key=lambda block: (block.start, -block.stop))

    def read_block(self, block: range) -> dict[str, NDArray[Any]] | None:
        """Return the block's arrays, or None if its file is absent or corrupt."""
        if self.directory is None:
            return None
        try:
            with _get_block_path(self.directory, block).open("rb") as file:
                return dict(np.load(file, allow_pickle=False))
        except OSError, ValueError, EOFError, zipfile.BadZipFile:
            return None

    def write_block(self, block: range, arrays: Mapping[str, Any]) -> None:
        if self.directory is None:
            return
        try:
            with replace_file(_get_block_path(self.directory, block)) as staging:
                np.savez(staging, **arrays)
        except HeldoutError as error:
            raise CheckpointError(
                f"Cannot write replicates to {str(self.directory.parent)!r}: {error.__cause__}. "
                "Those already written are kept, and a new run continues from them."
            ) from error

    def verify(self, is_current: Callable[[range, dict[str, NDArray[Any]]], bool]) -> None:
        """Empty the cache unless `is_current` confirms its first block by recomputation."""
        for block in self.list_blocks():
            if self.directory is not None and (arrays := self.read_block(block)) is not None:
                if not is_current(block, arrays):
                    shutil.rmtree(self.directory, ignore_errors=True)
                return


@attrs.frozen(eq=False, slots=False)
class Checkpoints:
    """The replicate caches of a run.

    Attributes:
        output_directory: Where the run saves its result, if it does.
        cache_root: The directory whose `CACHE_DIRECTORY` holds the caches. With None, no cache
            stores anything.
    """

    output_directory: Path | None = None
    cache_root: Path | None = attrs.Factory(lambda self: self.output_directory, takes_self=True)
    _used_keys: set[str] = attrs.field(factory=set)

    def open_cache(self, replicates: Replicates, plugins: object, data: object) -> ReplicateCache:
        """Return the cache for work by `plugins` under `replicates`.

        `data` must include the work's result on the observed rows, which reflects any input that
        the plugins read from elsewhere.
        """
        if self.cache_root is None:
            return ReplicateCache()
        resampler = replicates.resampler.plugin
        resampling = type(resampler), options.get_option_values(resampler) | {"replicates": None}
        rows = replicates.sample, len(replicates.cohort), replicates.draw(range(1))
        try:
            code = cloudpickle.dumps((plugins, resampling, registry.list_registered()))
            key = _hash_value([self._versions, code, data, rows, replicates.seed])
        except Exception:  # an unpicklable plugin cannot be identified in a later run
            return ReplicateCache()
        self._used_keys.add(key)
        return ReplicateCache(self.cache_root / CACHE_DIRECTORY / key)

    def discard_unused(self) -> None:
        """Delete the caches of earlier runs that this run did not open."""
        if self.cache_root is not None:
            for directory in (self.cache_root / CACHE_DIRECTORY).glob("[0-9a-f]" * 40):
                if directory.name not in self._used_keys:
                    shutil.rmtree(directory, ignore_errors=True)

    @cached_property
    def _versions(self) -> str:
        """A hash of Python's version and of every package's metadata, which is slow to parse."""
        packages = importlib_metadata.distributions()
        texts = {p.read_text("METADATA") or p.read_text("PKG-INFO") or "" for p in packages}
        return hashlib.sha256("".join([sys.version, *sorted(texts)]).encode()).hexdigest()


def _hash_value(value: object) -> str:
    """joblib's hash is the more repeatable, but only cloudpickle takes a nested function."""
    try:
        return str(joblib.hash(value, hash_name="sha1"))
    except pickle.PicklingError:
        return hashlib.sha1(cloudpickle.dumps(value)).hexdigest()


def _get_block_path(directory: Path, block: range) -> Path:
    return directory / f"{block.start}-{block.stop}.npz"
