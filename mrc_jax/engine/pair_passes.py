"""Puts a problem's pairs on a device, and runs the two passes that bound their failure rates."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import jax
import numpy as np

from mrc_jax.engine.placement import place_both
from mrc_jax.engine.plan import Plan, Workload
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.reduction import Engine, Source
from mrc_jax.kernel.classes import CLASSES
from mrc_jax.kernel.pair_screening import bound_pair_tile, make_interpolation
from mrc_jax.kernel.pairs import PairModel, Slots
from mrc_jax.kernel.xla import map_until

#: Stands for a number of samples that repays any set-up.
MANY = 2**30
_COEFFICIENT_GROUPS = 16
#: Atoms along each side of a tile of the screening pass.
TILE_ATOMS = 512

_bound_pair_tile = kernel_program("has_cross_talk")(bound_pair_tile)


class _Extreme(NamedTuple):
    """One entry of `PairModel.extremes`, on the host.

    Attributes:
        rival: The rival's coefficient.
        others: The indices in c of the coefficients on neither atom of the pair.
        frequency: How many times more often it occurs than a rival with c_{S+1}.
    """

    rival: float
    others: np.ndarray
    frequency: int


def _list_extremes(problem: Problem) -> list[_Extreme]:
    c, size, p = problem.coefficients, problem.sparsity, problem.dictionary.shape[1]
    others = np.delete(np.arange(len(c)), size - 1)
    if size >= len(c):
        return [_Extreme(0.0, others, 1)]
    extremes = [_Extreme(c[size], others[others != size], 1), _Extreme(0.0, others, p - 1)]
    if smaller_count := len(c) - size - 1:
        # c_{S+2} stays among the others too, so that it stands for every smaller coefficient.
        extremes.append(_Extreme(c[size + 1], others, smaller_count))
    return extremes


def pair_model(problem: Problem, device: jax.Device) -> PairModel:
    """Puts on a device what a problem's pairs are made from."""
    c, size, p = problem.coefficients, problem.sparsity, problem.dictionary.shape[1]
    placement = place_both(problem.scored, problem.dictionary, device)
    values, groups = grouped(c)

    def make_slots(extreme: _Extreme) -> Any:
        repeats: Any = np.bincount(groups[extreme.others], minlength=len(values))[:, None]
        return Slots(c[size - 1], extreme.rival, repeats, np.log(extreme.frequency))  # type: ignore[arg-type]

    extremes = tuple(map(make_slots, _list_extremes(problem)))
    alignment = np.ones(p) if problem.alignment is None else problem.alignment
    numbers: Any = jax.tree.map(np.float32, (problem.noise or None, alignment, values, extremes))
    noise, *numbers = jax.device_put(
        (*numbers, size < p, np.float32(problem.resolution + problem.slack)), device
    )
    # This placement holds DᵀΨ, so the roles of its two dictionaries are exchanged.
    dictionaries = placement.scored, placement.dictionary, placement.gram(MANY, 1)
    return PairModel(*dictionaries, noise, *numbers)


def pair_workload(pairs: PairModel, entries: int = 0) -> Workload:
    """Describes work that takes a row of signed rivals, or that many `entries`, for each item."""
    (m, p), multiplies = pairs.dictionary.shape, pairs.transposed is None or pairs.noise is not None
    longest = max(2 * p, m, len(pairs.values) * CLASSES, entries)
    return Workload(longest, m if multiplies and pairs.scored.stored else 1, loops=True)


def grouped(c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the root mean square of each group of like coefficients, and each one's group."""
    if c[0] == c[-1]:
        return c[:1], np.zeros(len(c), np.uint32)
    groups = np.minimum((c / c[0] * _COEFFICIENT_GROUPS).astype(np.uint32), _COEFFICIENT_GROUPS - 1)
    squares, counts = (np.bincount(groups, x, _COEFFICIENT_GROUPS) for x in (c**2, None))
    return np.sqrt(squares / np.maximum(counts, 1)), groups


def screen_pairs(engine: Engine, problem: Problem) -> np.ndarray:
    """Returns (p, 2p) the log bounds of `bound_pair_tile`, by planted atom and signed rival."""
    c, p = problem.coefficients, problem.dictionary.shape[1]
    interpolations = tuple(make_interpolation(c[x.others]) for x in _list_extremes(problem))
    tile_count = -(-p // TILE_ATOMS)
    # The last tile is filled up by repeating the last atom.
    tiles = np.minimum(np.arange(p + -p % tile_count), p - 1).reshape(tile_count, -1)
    log_bounds = np.empty((p, 2, p), np.float32)

    def screen_tiles(batch: _ItemBatch) -> int:
        for atoms in batch.items:
            result = np.asarray(_bound_pair_tile(batch.pairs, interpolations, atoms, len(c) > 1))
            first, second = (slice(tile[0], tile[-1] + 1) for tile in atoms)
            result = result[..., : first.stop - first.start, : second.stop - second.start]
            log_bounds[first, :, second] = result[0].transpose(1, 0, 2)
            log_bounds[second, :, first] = result[1].transpose(2, 0, 1)
        return len(batch.items)

    tile_pairs = np.array(list(itertools.combinations_with_replacement(tiles, 2)), np.uint32)
    # The user's batch_size counts samples, which are far smaller than tiles.
    dataclasses.replace(engine, batch_size=1).reduce(
        screen_tiles, _TileSource(problem, tile_pairs), 0, len(tile_pairs)
    )
    return log_bounds.reshape(p, 2 * p)


def refine_bounds(engine: Engine, problem: Problem, pairs: np.ndarray) -> np.ndarray:
    """Returns `PairModel.log_bounds` for (N, 2) planted atoms and signed rivals."""

    def refine_batch(batch: _ItemBatch) -> list[np.ndarray]:
        model, items, plan = batch
        padded = np.resize(items, (plan.samples, 2))
        return [np.asarray(_bound_pairs(model, padded, np.int32(len(items)), plan))[: len(items)]]

    source = _ItemSource(problem, pairs.astype(np.uint32))
    return np.concatenate(engine.reduce(refine_batch, source, 0, len(pairs)))


class _ItemBatch(NamedTuple):
    pairs: PairModel
    items: np.ndarray
    plan: Plan


@dataclasses.dataclass(frozen=True)
class _ItemSource(Source[PairModel, _ItemBatch]):
    """A list of pairs of atoms."""

    problem: Problem
    items: np.ndarray

    def place(self, device: jax.Device) -> PairModel:
        return pair_model(self.problem, device)

    def workload(self, placed: PairModel, matrix_sums: bool) -> Workload:
        return pair_workload(placed)

    def batch(self, placed: PairModel, span: range, plan: Plan) -> _ItemBatch:
        return _ItemBatch(placed, self.items[span.start : span.stop], plan)


class _TileSource(_ItemSource):
    """A list of pairs of tiles."""

    def workload(self, placed: PairModel, matrix_sums: bool) -> Workload:
        return Workload(entries=2 * TILE_ATOMS * (max(placed.dictionary.shape) + 8 * TILE_ATOMS))


@kernel_program("plan")
def _bound_pairs(pairs: PairModel, items: jax.Array, stop: jax.Array, plan: Plan) -> jax.Array:
    def bound_batch(items: jax.Array) -> jax.Array:
        return pairs.log_bounds(items[:, 0], items[:, 1])

    return map_until(bound_batch, items, stop, plan.batch, plan.samples)
