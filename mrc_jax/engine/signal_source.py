"""A user's signals: checked, grouped, and handed to the devices as a source."""

import dataclasses
import logging
import math
from typing import Generic, NamedTuple, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.shards import SignalShards
from mrc_jax.base.streams import Purpose, host_generator
from mrc_jax.base.validation import InputError, group_labels, require_fit, require_length
from mrc_jax.engine import devices
from mrc_jax.engine.dependence import first_copies, mean_interval
from mrc_jax.engine.plan import Plan, Workload
from mrc_jax.engine.programs import program
from mrc_jax.engine.reduction import Source
from mrc_jax.engine.statistics import ROUNDING, Statistic, statistic
from mrc_jax.model.dense import Dense
from mrc_jax.model.dictionary import Dictionary

State = TypeVar("State")

_SCAN_ENTRIES = 2**20
# Signals are not centred if their mean holds this share of their energy, and this many times the
# share that chance would give it.
_OFFSET_SHARE, _OFFSET_CHANCE = 0.1, 20

logger = logging.getLogger(__name__)


class _Scan(NamedTuple):
    """The result of one pass over all signals.

    Attributes:
        max_norm: The largest Euclidean norm of a signal.
        offset_share: The fraction of the signals' energy that their mean holds.
        fingerprints: (n,) a random projection of each signal, equal for duplicates.
    """

    max_norm: float
    offset_share: float
    fingerprints: np.ndarray


class Signals:
    """(n, m) signals of any size and numeric type. They may be a memory-mapped file.

    The entries are scanned on first use, so that errors in shapes and options are raised first.
    """

    def __init__(self, values: ArrayLike | SignalShards) -> None:
        self._shards = values if isinstance(values, SignalShards) else SignalShards([values])
        self.count, self.length = self._shards.shape
        self._copies: dict[jax.Device, jax.Array | None] = {}

    @property
    def scale(self) -> float:
        """The kernel sees the signals divided by this, so that the longest has length one."""
        return self._get_scan().max_norm

    def note_offset(self) -> None:
        """Says so if the signals share an offset, to which every atom would respond."""
        offset_share = self._get_scan().offset_share
        if offset_share > max(_OFFSET_SHARE, _OFFSET_CHANCE / self.count):
            logger.warning(
                "the signals are not centred: their mean holds %.0f%% of their energy, and draws"
                " every atom towards it; subtract it, or an autoencoder's bias, first",
                100 * offset_share,
            )

    def groups(self, given: ArrayLike | None) -> np.ndarray:
        """Returns a number for each signal, shared by its copies and by the user's group.

        The numbers follow the signals' order, unless the user has said which belong together.
        """
        labels = None if given is None else group_labels(given, self.count)
        copies = first_copies(self._get_scan().fingerprints)
        if labels is None:
            return copies
        return host_generator(0, Purpose.SPLIT).permutation(labels.max() + 1)[labels[copies]]

    def fit(self, dictionary: Dictionary, sparsity: int, device: jax.Device) -> Dense:
        """Returns a dictionary as a float32 matrix on the device, if it and S fit the signals."""
        require_length(self._shards.shape, dictionary.shape[0])
        require_fit(dictionary.shape, None, 1, sparsity)
        self._get_scan()  # Invalid entries are reported here, and not from a device's thread.
        atoms = np.ascontiguousarray(np.asarray(dictionary).T, np.float32)
        return Dense(jax.device_put(atoms, device))

    def source(
        self, dictionary: Dense, sparsity: int, indices: np.ndarray | None = None
    ) -> "SignalSource[Dense]":
        """Returns those at `indices`, or all, as a source to be scored on a fitted dictionary."""
        indices = np.arange(self.count) if indices is None else indices
        return SignalSource(self, indices, dictionary, dictionary.shape[1], sparsity)

    def take(self, indices: np.ndarray, rows: int) -> np.ndarray:
        """Returns the scaled signals at `indices`, followed by zeros to make `rows` in all."""
        batch = np.zeros((rows, self.length), np.float32)
        chosen, divisor = self._shards.read_rows(indices), np.float64(self.scale)
        np.divide(chosen, divisor, out=batch[: len(indices)], casting="unsafe")
        return batch

    def copy_on(self, device: jax.Device) -> jax.Array | None:
        """Returns them all and a row of zeros, on a GPU that has room: it outruns the bus."""
        if device not in self._copies:
            self._copies[device] = None
            if (
                not devices.is_cpu(device)
                and 4 * self.count * self.length < devices.free_memory(device) // 4
            ):
                every = self.take(np.arange(self.count), self.count + 1)
                self._copies[device] = jax.device_put(every, device)
        return self._copies[device]

    def mean_response(self, responses: np.ndarray, groups: np.ndarray) -> Statistic:
        """Returns the criterion (4), from the responses of some scaled signals and their groups."""
        values = responses.astype(np.float64)
        (low, high), mean = mean_interval(values, groups), float(values.mean())
        return statistic(mean, (max(low, 0), high), margin=2 * ROUNDING * mean).scaled(self.scale)

    def _get_scan(self) -> _Scan:
        return self._shards.scan_once(_scan_signals)


def _scan_signals(shards: SignalShards) -> _Scan:
    """Reads every signal once. Raises InputError if an entry is not finite, or if all are zero."""
    signal_count, signal_length = shards.shape
    block_rows, total = max(_SCAN_ENTRIES // signal_length, 1), np.zeros(signal_length)
    norms, fingerprints = np.zeros(signal_count), np.zeros(signal_count)
    direction = host_generator(0, Purpose.SPLIT).standard_normal(signal_length) / signal_length
    rows = slice(0, 0)
    for array, name in zip(shards.arrays, shards.names, strict=True):
        for first_row in range(0, len(array), block_rows):
            block = np.array(array[first_row : first_row + block_rows], np.float64, order="C")
            rows = slice(rows.stop, rows.stop + len(block))
            if not math.isfinite(peak := max(block.max(), -block.min())):
                row, column = np.argwhere(~np.isfinite(block))[0]
                raise InputError(
                    f"{name}: the entry at row {first_row + row}, column {column} is"
                    f" {block[row, column]}, not finite"
                )
            # Unlike BLAS, `einsum` rounds equal rows alike wherever they stand.
            fingerprints[rows] = np.einsum("ij,j->i", block, direction)
            total += block.sum(axis=0)
            block /= peak or 1  # Squares must neither overflow nor vanish.
            norms[rows] = peak * np.sqrt(np.einsum("ij,ij->i", block, block))
    if not (max_norm := float(norms.max())):
        raise InputError("signals: every one is zero")
    offset_share = np.sum((total / max_norm) ** 2) / np.sum((norms / max_norm) ** 2) / signal_count
    return _Scan(max_norm, float(offset_share), fingerprints)


class SignalBatch(NamedTuple, Generic[State]):
    """The signals of one call, followed by zeros, and the state that they are to be scored on."""

    state: State
    signals: jax.Array | np.ndarray
    sparsity: int
    span: range


@dataclasses.dataclass(frozen=True)
class SignalSource(Source[tuple[State, jax.Array | None], SignalBatch[State]]):
    """Some of the signals, in a given order.

    Attributes:
        signals: All of them.
        indices: Which one each sample is.
        state: What every device needs to score them: a pytree that holds a dictionary.
        atoms: That dictionary's p.
        sparsity: S.
    """

    signals: Signals
    indices: np.ndarray
    state: State
    atoms: int
    sparsity: int

    def place(self, device: jax.Device) -> tuple[State, jax.Array | None]:
        return jax.device_put(self.state, device), self.signals.copy_on(device)

    def workload(self, placed: object, matrix_sums: bool) -> Workload:
        m, p, size = self.signals.length, self.atoms, self.sparsity
        # A signal also gathers its S atoms, and their overlaps.
        entries = max(p, m * size // 4, size**2)
        return Workload(
            entries, m, uploaded=self.signals.count, output_bytes=4 * m * p * matrix_sums
        )

    def batch(
        self, placed: tuple[State, jax.Array | None], span: range, plan: Plan
    ) -> SignalBatch[State]:
        (state, copy), indices = placed, self.indices[span.start : span.stop]
        if copy is None:
            return SignalBatch(state, self.signals.take(indices, plan.batch), self.sparsity, span)
        padded = np.pad(indices, (0, plan.batch - len(span)), constant_values=self.signals.count)
        return SignalBatch(state, _take(copy, padded.astype(np.uint32)), self.sparsity, span)


_take = program(lambda signals, indices: signals.at[indices].get(mode="promise_in_bounds"))
