"""Memory-mapped inputs: detecting that a file has changed, and mapping it in another process."""

import dataclasses
import functools
import mmap
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from mrc_jax.base.shards import SignalShards
from mrc_jax.base.validation import InputError

#: A file's inode, size, modification time and status change time, or None if `stat` fails.
FileVersion = tuple[int, int, int, int] | None

_COMPARED_ROW_COUNT = 1024


class FileUnavailableError(Exception):
    """This process does not see the expected version of a file. `args[0]` is the path."""


def get_file_version(path: Path) -> FileVersion:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class WatchedFile:
    """A file's digest, which is computed again only when the file's version changes."""

    def __init__(self, path: Path, compute_digest: Callable[[], str]) -> None:
        self._path, self._compute_digest = path, compute_digest
        self._version = get_file_version(path)
        self.digest = self._latest_digest = compute_digest()

    def require_unchanged(self) -> None:
        """Raises InputError if the contents no longer have `digest`."""
        if (version := get_file_version(self._path)) != self._version:
            self._latest_digest, self._version = self._compute_digest(), version
        if self._latest_digest != self.digest:
            raise InputError(f"{self._path} has changed since the sweep began")


@dataclasses.dataclass(frozen=True)
class MappedArray:
    """The location of an array in a file. `offset` and `strides` are in bytes."""

    path: Path
    version: FileVersion
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    def open_signals(self) -> SignalShards:
        """Returns the array as signals. A process's jobs share the mapping and its scan."""
        if get_file_version(self.path) != self.version or not os.access(self.path, os.R_OK):
            raise FileUnavailableError(self.path)
        return _map_signals(self)

    def map_array(self) -> np.ndarray:
        file_bytes = np.memmap(self.path, np.uint8, "r")
        return np.ndarray(self.shape, self.dtype, file_bytes, self.offset, self.strides)


def locate_array(array: np.ndarray) -> MappedArray | None:
    """Returns the location of a `numpy.memmap` or of a view of one, and None for other arrays."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not (isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and root.filename):
        return None
    path, offset = Path(root.filename), root.offset + array.ctypes.data - root.ctypes.data
    version = get_file_version(path)
    return MappedArray(path, version, offset, array.shape, array.strides, array.dtype)


def locate_verified_array(array: np.ndarray) -> MappedArray | None:
    """Like `locate_array`, but returns None unless the file at that path holds the same bytes.

    A caller's mapping may be copy-on-write, or its file may have been replaced or deleted.
    """
    if (location := locate_array(array)) is None:
        return None
    try:
        stored = location.map_array()
    except (OSError, ValueError):  # The file is missing, or is too short.
        return None
    for first_row in range(0, len(array), _COMPARED_ROW_COUNT):
        rows = slice(first_row, first_row + _COMPARED_ROW_COUNT)
        if stored[rows].tobytes() != array[rows].tobytes():
            return None
    return location


@functools.lru_cache(2)  # A worker alternates between two files while a sweep moves to the next.
def _map_signals(location: MappedArray) -> SignalShards:
    return SignalShards([location.map_array()])
