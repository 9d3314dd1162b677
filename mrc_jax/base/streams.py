"""From a seed to independent random streams, one for each purpose."""

import enum
import functools
from typing import Any, NamedTuple

import numpy as np

#: Changes whenever a seed would give other samples.
STREAM_VERSION = 4

MAX_SEED = 2**64 - 1
#: A key serves this many consecutive blocks of samples: one epoch of its stream.
EPOCH_BLOCKS = 2**32


class Purpose(enum.IntEnum):
    """What a stream is for. The numbers are part of the stream's version."""

    DICTIONARY = 0
    SIGNALS = 1
    STARTS = 2
    ASCENT = 3
    HELD_OUT = 4
    TAIL = 5
    CRITICAL = 6
    FLIPS = 7
    SPLIT = 8
    LEARNING = 9
    TILTED = 10
    PILOT = 11
    CERTIFICATE = 12
    PLANTED = 13
    NUDGE = 14


class Counters(NamedTuple):
    """Where one call's samples lie in a stream, as five words that reach a device in one transfer.

    The samples are `start` to `stop`, counted from the beginning of `first_block`.
    """

    words: Any  # NumPy's uint32 on the host, and JAX's inside the call.

    @classmethod
    def of(
        cls, seed: int, purpose: Purpose, span: range, block_size: int = 1, run: int = 1
    ) -> "Counters":
        """Returns those of a call that begins with a whole block, and a whole `run` of samples."""
        start = span.start % max(block_size, run)
        epoch, first = divmod((span.start - start) // block_size, EPOCH_BLOCKS)
        key = stream_key(seed, purpose, epoch)
        return cls(np.array([*key, first, start, start + len(span)], np.uint32))

    @property
    def key(self) -> Any:
        return self.words[:2]

    @property
    def first_block(self) -> Any:
        return self.words[2]

    @property
    def start(self) -> Any:
        return self.words[3].astype(np.int32)

    @property
    def stop(self) -> Any:
        return self.words[4].astype(np.int32)


@functools.lru_cache(64)
def stream_key(seed: int, purpose: Purpose, epoch: int) -> tuple[int, ...]:
    """Returns the Threefry key for one epoch of a stream."""
    return tuple(np.random.SeedSequence(seed, spawn_key=(purpose, epoch)).generate_state(2))


def host_generator(seed: int, purpose: Purpose, *indices: int) -> np.random.RandomState:
    """Returns a NumPy generator of the one kind whose draws no NumPy release will change."""
    sequence = np.random.SeedSequence(seed, spawn_key=(purpose, *indices))
    return np.random.RandomState(np.random.PCG64(sequence))
