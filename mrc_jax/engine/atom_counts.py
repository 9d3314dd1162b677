"""The kernel that counts, for each atom, how often it is planted, missed and wrongly chosen."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mrc_jax.base.streams import Counters
from mrc_jax.engine.judging import Responses, Samples
from mrc_jax.engine.model_source import ModelBatch
from mrc_jax.engine.plan import Plan
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.tally import counted, draw_call, may_choose_others
from mrc_jax.engine.ties import doubtful_blocks, doubtful_samples
from mrc_jax.kernel.confusion import confusions, lots
from mrc_jax.kernel.failure import DOUBTFUL
from mrc_jax.kernel.signal_model import SignalModel
from mrc_jax.kernel.xla import add_up, fold_selected, take_rows

# Pairs are counted exactly while they are no more than this many, or this many for each atom.
_EXACT_PAIRS, _RIVALS_AN_ATOM = 2**22, 64
# Testing for failure first saves time while a block misses fewer atoms than this.
_WORTH_SCREENING = 1.0


@dataclasses.dataclass
class Displacements:
    """How often each atom lost its place to each rival, in memory that grows only like p.

    If the pairs become too many, each atom keeps its K most frequent rivals, by Misra and Gries's
    rule. No count is then short by more than 1 / K of that atom's misses.

    Attributes:
        atoms: p.
        parts: Pairs, as atom · p + rival, and their counts.
    """

    atoms: int
    parts: list[tuple[np.ndarray, np.ndarray]]

    def __add__(self, other: "Displacements") -> "Displacements":
        both = Displacements(self.atoms, self.parts + other.parts)
        if sum(len(pairs) for pairs, _ in both.parts) > 2 * self._kept * self.atoms:
            pairs, counts, ranks = both._ranked()
            floors = np.zeros(self.atoms)
            floors[pairs[ranks == self._kept] // self.atoms] = counts[ranks == self._kept]
            counts -= floors[pairs // self.atoms]
            both.parts = [(pairs[counts > 0], counts[counts > 0])]
        return both

    def most_frequent(self) -> np.ndarray:
        """Returns each atom's most frequent rival, or −1 if it has none."""
        (pairs, _, ranks), rivals = self._ranked(), np.full(self.atoms, -1)
        atoms, rivals[atoms] = np.divmod(pairs[ranks == 0], self.atoms)
        return rivals

    @property
    def _kept(self) -> int:
        return max(_EXACT_PAIRS // self.atoms, _RIVALS_AN_ATOM)

    def _ranked(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the distinct pairs, their counts, and each one's rank among its atom's."""
        listed, counts = map(np.concatenate, zip(*self.parts, strict=True))
        pairs, kinds = np.unique(listed, return_inverse=True)
        counts, atoms = np.bincount(kinds, counts).astype(float), pairs // self.atoms
        order = np.argsort(atoms * (counts.max(initial=0) + 1) - counts, kind="stable")
        return pairs[order], counts[order], np.arange(len(pairs)) - np.searchsorted(atoms, atoms)


class AtomCounts(NamedTuple):
    """Per-atom sums over blocks. A block has r samples, where r < R only in the last block.

    Attributes:
        planted: (p,) the number of samples that plant the atom.
        missed: (2, p) the sums of n and n² / r, where n samples of a block miss the atom.
        chosen: (2, p) the sums of n and n² / r, where n samples of a block choose the atom
            although it is not planted.
        displacements: To whom it lost its place.
    """

    planted: np.ndarray
    missed: np.ndarray
    chosen: np.ndarray
    displacements: Displacements


class AtomCounter:
    """The kernel. A call starts at a block boundary, and may end inside a block."""

    def __init__(self) -> None:
        # Whether to test for failure first. That follows the latest call, and changes no result.
        self._screened = True

    def __call__(self, batch: ModelBatch) -> AtomCounts:
        problem, model, counters, plan = batch
        p, size = problem.dictionary.shape[1], plan.block_size
        supports, *found = _confusions(model, counters, plan, self._screened)
        planted, chosen, missed, rival, doubtful = map(np.array, found)
        chosen = chosen / np.array([[1], [size]])
        block_sizes = np.minimum(counters.stop - size * np.arange(len(doubtful)), size)
        if doubtful.any():
            chosen += _settle(batch, supports, doubtful, missed, rival, block_sizes)
        # Each miss is a slot of a block, and a sample.
        samples, slots = np.divmod(
            np.flatnonzero(missed.reshape(-1, problem.sparsity)[: counters.stop]), problem.sparsity
        )
        places = samples // size * problem.sparsity + slots
        atoms = np.asarray(supports[0])[:, : problem.sparsity].ravel()[places].astype(np.int64)
        in_block = np.bincount(places)[places]
        fractions = in_block / block_sizes[samples // size]
        misses = np.array([np.bincount(atoms, weights, p) for weights in (None, fractions)], float)
        self._screened = np.sum(1 / in_block) * size < _WORTH_SCREENING * counters.stop
        pairs = np.unique(atoms * p + rival.ravel()[samples], return_counts=True)
        return AtomCounts(planted.astype(np.int64), misses, chosen, Displacements(p, [pairs]))


@kernel_program("plan")
def _confusions(model: SignalModel, counters: Counters, plan: Plan, screened: bool) -> Any:
    """Returns the supports, each atom's plantings and false alarms, and the rest of `Confusions`.

    The false alarms leave out the doubtful blocks. `confusions` sums them over whole blocks, so a
    partial last block is marked doubtful: the host then evaluates only its requested samples.
    """
    supports, p, size = draw_call(model, counters, plan), model.dictionary.shape[1], model.sparsity
    block_sizes = add_up(counted(counters, plan).astype(jnp.int32), 1)
    slots = jnp.where(model.planted_slots(supports), block_sizes[:, None], 0)
    planted = jnp.zeros(p, jnp.int32).at[supports.positions[:, :size]].add(slots, mode="drop")
    wanted = may_choose_others(model, supports, counters, plan, screened)

    def add(rows: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        missed, rival, chosen, doubtful = confusions(
            model, counters.key, take_rows(supports, rows), chunk=plan.chunk
        )
        doubtful |= take_rows(block_sizes, rows) < plan.block_size
        chosen = jnp.where(((rows < len(wanted)) & ~doubtful)[:, None], chosen, 0)
        lists = zip(state[2:], (missed, rival, doubtful), strict=True)
        return (
            state[0] + chosen,
            state[1] + chosen**2,
            *(old.at[rows].set(new, mode="drop") for old, new in lists),
        )

    blocks = plan.batch // plan.block_size
    empty: tuple[jax.Array, ...] = (
        *[jnp.zeros((blocks, p), jnp.int32)] * 2,
        jnp.zeros((*wanted.shape, size), bool),
        jnp.zeros(wanted.shape, jnp.int32),
        jnp.zeros(len(wanted), bool),
    )
    counts, squares, *lists = fold_selected(add, empty, add_up(wanted, 1), blocks)
    return supports[1:3], planted, jnp.stack([counts.sum(axis=0), squares.sum(axis=0)]), *lists


def _settle(
    batch: ModelBatch,
    supports: tuple[jax.Array, ...],
    doubtful: np.ndarray,
    missed: np.ndarray,
    rival: np.ndarray,
    block_sizes: np.ndarray,
) -> np.ndarray:
    """Redoes the doubtful blocks in float64. Mends their lists, and returns their false alarms."""
    problem, model, counters, plan = batch
    # A partial block breaks lattice ties as the device will once more samples complete the block.
    spacings = np.where(block_sizes < plan.block_size, np.asarray(model.spacing), 0)
    blocks, p = np.flatnonzero(doubtful), problem.dictionary.shape[1]
    status = np.broadcast_to(DOUBTFUL, rival.shape)
    waiting, alarms = doubtful_blocks(problem, counters, doubtful, supports, (status,)), []
    for (block, sample), samples in doubtful_samples(problem, waiting):
        drawn = lots(counters.key, counters.first_block + blocks[block].astype(np.uint32), p, np)
        places = blocks[block], sample
        missed[places], rival[places], chosen = _threshold(
            problem, samples, drawn, spacings[blocks[block]]
        )
        rows, atoms = np.nonzero(chosen)
        alarms.append(block[rows] * p + atoms)
    keys, counts = np.unique(np.concatenate(alarms), return_counts=True)
    squares = counts**2 / block_sizes[blocks[keys // p]]
    return np.array([np.bincount(keys % p, weights, p) for weights in (counts, squares)])


def _threshold(
    problem: Problem, samples: Samples, drawn: np.ndarray, spacings: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Returns each sample's misses, rival and false alarms, with `drawn` lots to break ties.

    A sample whose entry in `spacings` is positive uses the tie-breaking offsets of `confusions`.
    """
    responses, size = Responses(problem, samples), problem.sparsity
    others = np.ones(drawn.shape, bool)
    others[responses.places] = False
    errors, largest = responses.worst_errors(), -np.sort(-responses.sizes)[:, size - 1 : size + 1]
    if np.any(np.ptp(largest, axis=1) <= 4 * errors[:, 0]):
        errors = responses.errors()
    nudge = np.where(others, 1, -1) * (1 + drawn / 2) * np.maximum(errors, np.finfo(float).tiny)
    nudge += spacings[:, None] / 4 * (drawn + 2 * others)
    sizes, chosen = responses.sizes + nudge, np.zeros(drawn.shape, bool)
    np.put_along_axis(chosen, np.argpartition(-sizes, size - 1)[:, :size], True, axis=1)
    missed = responses.real & ~np.take_along_axis(chosen, responses.planted, axis=1)
    return (
        missed,
        np.where(others, sizes, -1).argmax(axis=1),
        chosen & others & (responses.sizes > errors),
    )
