"""Collects the samples that float32 left in doubt, and has the host judge them again."""

import dataclasses
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mrc_jax.base.streams import Counters
from mrc_jax.engine import devices
from mrc_jax.engine.judging import Samples, judge
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.programs import program
from mrc_jax.engine.statistics import Moments
from mrc_jax.kernel.draws import noise_words
from mrc_jax.kernel.failure import DOUBTFUL, FAILED, TIED
from mrc_jax.kernel.laws import table_of
from mrc_jax.kernel.xla import take_rows

_TILE_ENTRIES = 2**20
_FETCHED_ROWS = 1024
# Doubtful blocks wait until they hold this many numbers, or come from this many calls. They then
# share their matrix products, after each of which NumPy's threads keep the cores busy.
_WAITING_ENTRIES, _WAITING_CALLS = 2**17, 256

Arrays = tuple[jax.Array, ...]

_take_rows = program(take_rows)


class Doubtful(NamedTuple):
    """B blocks of R samples, of which one at least is in doubt, or was not asked for.

    Attributes:
        positions: (B, n) the atoms of each block's support.
        signs: (B, n) their signs in its first sample.
        sizes: (B, k) their coefficients.
        noise: (N, m) or (N, 0) the standard normals of the samples in doubt, in order.
        counted: (B, R) whether each sample was asked for.
        outcomes: (B, R) each sample's status, and its excess and misses if they are wanted.
    """

    positions: np.ndarray
    signs: np.ndarray
    sizes: np.ndarray
    noise: np.ndarray
    counted: np.ndarray
    outcomes: tuple[np.ndarray, ...]


class OutcomeMoments(NamedTuple):
    """The moments of each kind of outcome. A failure rate needs only the first."""

    failure: Moments = Moments()
    excess: Moments = Moments()
    miss: Moments = Moments()
    tie: Moments = Moments()

    @property
    def samples(self) -> int:
        return self.failure.samples


@dataclasses.dataclass
class Tally:
    """The outcomes of `samples` samples: the moments of most blocks, and the doubtful ones.

    The moments are over runs of `run` samples, or over blocks if those are longer.
    """

    problem: Problem
    samples: int
    certain: OutcomeMoments
    waiting: list[Doubtful]
    run: int = 1

    def __add__(self, other: "Tally") -> "Tally":
        certain = OutcomeMoments(*map(operator.add, self.certain, other.certain))
        waiting = self.waiting + other.waiting
        both = Tally(self.problem, self.samples + other.samples, certain, waiting, other.run)
        entries = sum(x.positions.size + x.noise.size for x in both.waiting)
        if entries >= _WAITING_ENTRIES or len(both.waiting) >= _WAITING_CALLS:
            both.moments()
        return both

    def moments(self) -> OutcomeMoments:
        """Returns the moments of all the samples, after settling any that are in doubt."""
        if self.waiting:
            status, *others = settle(self.problem, self.waiting, self.samples)
            counted = np.concatenate([blocks.counted for blocks in self.waiting])
            more = outcome_moments(self.problem, counted, status, *others, run=self.run)
            self.certain, self.waiting = OutcomeMoments(*map(operator.add, self.certain, more)), []
        return self.certain


def outcome_moments(
    problem: Problem, counted: np.ndarray, status: np.ndarray, *others: np.ndarray, run: int = 1
) -> OutcomeMoments:
    """Summarises the `counted` samples of (B, R) outcomes. The `others` are excess and misses."""
    sizes, status = counted.sum(axis=1), status.astype(np.uint8)

    def of(values: np.ndarray, resolution: float = 0.0) -> Moments:
        sums = (values * counted).sum(axis=1, dtype=float)
        blocks = Moments.of(sums[sizes > 0] / sizes[sizes > 0], resolution, sizes[sizes > 0])
        if run <= counted.shape[1]:
            return blocks
        sums, lengths = (x.reshape(-1, run // counted.shape[1]).sum(axis=1) for x in (sums, sizes))
        runs = Moments.of(sums / lengths, sizes=lengths)
        return dataclasses.replace(runs, nonzero=blocks.nonzero, not_one=blocks.not_one)

    if not others:
        return OutcomeMoments(of(status & FAILED))
    excess, missed = of(others[0], problem.resolution), of(others[1] / problem.sparsity)
    return OutcomeMoments(of(status & FAILED), excess, missed, of(status & TIED != 0))


def doubtful_blocks(
    problem: Problem,
    counters: Counters,
    doubtful: jax.Array | np.ndarray,
    supports: Arrays,
    outcomes: Sequence[jax.Array | np.ndarray],
    run_blocks: int = 1,
) -> Doubtful:
    """Fetches the doubtful blocks of one call: their positions and signs, and outcomes."""
    rows = np.flatnonzero(np.asarray(doubtful))
    (positions, signs), found = _fetch((supports, tuple(outcomes)), rows, problem.device)
    size, m = found[0].shape[1], problem.dictionary.shape[0] * bool(problem.noise)
    samples = size * rows[:, None] + np.arange(size)
    blocks = counters.first_block + rows.astype(np.uint32)
    counted = (counters.start <= samples) & (samples < counters.stop)
    asked = (found[0] >= DOUBTFUL) & counted
    noisy = asked.any(axis=1)
    normals = _normals(counters.key, blocks[noisy] // run_blocks, size * m)
    noise = normals.reshape(noisy.sum(), size, m)[asked[noisy]]
    sizes = np.broadcast_to(problem.coefficients, (len(rows), len(problem.coefficients)))
    if problem.law is not None:
        sizes = table_of(problem.law).sizes(counters.key, blocks, np)
    return Doubtful(positions, signs, sizes, noise, counted, found)


def doubtful_samples(
    problem: Problem, waiting: Doubtful
) -> Iterator[tuple[tuple[np.ndarray, np.ndarray], Samples]]:
    """Yields the doubtful samples a tile at a time, after their blocks and their places there."""
    places = np.argwhere((waiting.outcomes[0] >= DOUBTFUL) & waiting.counted)
    used = problem.support_size
    tiles = -(-len(places) * max(problem.dictionary.shape) // _TILE_ENTRIES)
    for tile in np.array_split(np.arange(len(places)), min(tiles, len(places))) if tiles else ():
        block, sample = places[tile].T
        # Sample r of a block multiplies its signs by row r of Sylvester's Hadamard matrix.
        flips = np.bitwise_count(sample[:, None] & np.arange(used)) % 2
        signs = np.where(flips, -1.0, 1.0) * waiting.signs[block, :used]
        positions, noise = waiting.positions[block, :used], waiting.noise[tile]
        yield (block, sample), Samples(positions, signs, waiting.sizes[block], noise)


def settle(problem: Problem, parts: Sequence[Doubtful], drawn: int) -> list[np.ndarray]:
    """Returns the blocks' outcomes with no doubt left, after `drawn` samples in all."""
    waiting: Doubtful = jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)
    outcomes = list(waiting.outcomes)
    if problem.bounds(drawn).certain:
        return [np.zeros_like(values) for values in outcomes]
    for places, samples in doubtful_samples(problem, waiting):
        for values, new in zip(outcomes, judge(problem, samples), strict=False):
            values[places] = new
    return outcomes


def _normals(key: np.ndarray, blocks: np.ndarray, size: int) -> np.ndarray:
    """Returns what `draw_noise` does, in float64."""
    if not size:
        return np.zeros((len(blocks), 0))
    u, v = ((w.astype(np.float32) + 0.5) * 2.0**-32 for w in noise_words(key, blocks, size, np))
    radius, angle = np.sqrt(-2 * np.log(u, dtype=float)), 2 * np.pi * v.astype(float)
    return np.hstack([radius * np.cos(angle), radius * np.sin(angle)])[:, :size]


def _fetch(arrays: Any, rows: np.ndarray, device: jax.Device) -> Any:
    """Returns the given rows of each array. A CPU shares its memory, and a GPU sends only those."""
    if devices.is_cpu(device):
        return jax.tree.map(lambda x: np.asarray(x)[rows], arrays)
    padded = np.resize(rows.astype(np.uint32), (-(-len(rows) // _FETCHED_ROWS), _FETCHED_ROWS))
    parts = jax.device_get([_take_rows(arrays, part) for part in padded])
    return jax.tree.map(lambda *pieces: np.concatenate(pieces)[: len(rows)], *parts)
