"""Signals that are stored in one or more arrays, and are never concatenated."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.validation import InputError, signal_matrix

Scan = TypeVar("Scan")


class SignalShards:
    """The rows of several (n_i, m) arrays, in order. Every task takes it as `signals`.

    Tasks that are given the same instance share one scan, so the arrays must not be modified.

    Attributes:
        arrays: The shards, which may be memory-mapped and may differ in dtype.
        names: The name of each shard in error messages.
        shape: (n, m), where n is the total row count.
    """

    def __init__(self, arrays: Sequence[ArrayLike], names: Sequence[str] = ("signals",)) -> None:
        self.names = tuple(names)
        self.arrays = tuple(
            signal_matrix(array, name) for array, name in zip(arrays, names, strict=True)
        )
        signal_length = self.arrays[0].shape[1]
        for array, name in zip(self.arrays, names, strict=True):
            if array.shape[1] != signal_length:
                raise InputError(
                    f"{name} has signals of length {array.shape[1]}, but {names[0]} has signals of"
                    f" length {signal_length}"
                )
        self._first_rows = np.cumsum([0, *map(len, self.arrays)])
        self.shape = int(self._first_rows[-1]), signal_length
        self._scan: Any = None
        self._scan_lock = threading.Lock()

    def read_rows(self, indices: np.ndarray) -> np.ndarray:
        """Returns a copy of the rows at `indices`, which count across all shards."""
        if len(self.arrays) == 1:
            return self.arrays[0][indices]
        rows = np.empty((len(indices), self.shape[1]), np.float64)
        shard_indices = np.searchsorted(self._first_rows, indices, side="right") - 1
        for shard_index in np.unique(shard_indices):
            mask = shard_indices == shard_index
            rows[mask] = self.arrays[shard_index][indices[mask] - self._first_rows[shard_index]]
        return rows

    def scan_once(self, scan_function: Callable[["SignalShards"], Scan]) -> Scan:
        """Returns `scan_function(self)`, which is evaluated on the first call only."""
        with self._scan_lock:
            if self._scan is None:
                self._scan = scan_function(self)
            return self._scan

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the arrays and their names, without the lock or the scan."""
        return SignalShards, (self.arrays, self.names)

    def __sizeof__(self) -> int:
        """Returns the arrays' size in bytes, from which Dask estimates the cost of a transfer."""
        return sum(array.nbytes for array in self.arrays)
