"""Perturbed copies of D to start from."""

from typing import NamedTuple

import jax
import numpy as np

from mrc_jax.base.streams import Purpose, host_generator
from mrc_jax.engine.programs import program
from mrc_jax.kernel.manifold import move
from mrc_jax.tasks.check.split import Split

# Aimed starts keep this much randomness, for atoms with nothing to aim at.
_JITTER = 1e-3

_move = program(move)


class Start(NamedTuple):
    """Where an ascent begins: every atom lies `radius` from its place in D."""

    kind: str
    radius: float
    point: jax.Array


def draw_starts(split: Split, radius: float, count: int) -> list[Start]:
    """Returns `count` starts, two of them aimed if the atoms' neighbours are cheap to find.

    Random directions flatter a basin, since in many dimensions they miss the few that matter.
    A "merge" start turns each atom towards its most coherent neighbour. A "rotate" start turns
    one of each pair towards the other, and the other away.
    """
    (m, p), aims = split.origin.shape, {}
    if (towards := split.towards_neighbours()) is not None:
        turns = np.sign(split.placement.neighbours().atom - np.arange(p))
        aims = {"merge": towards, "rotate": towards * turns}

    def start(index: int, kind: str) -> Start:
        rng = host_generator(split.seed, Purpose.STARTS, index, round(radius * 2**32))
        direction = rng.uniform(-1, 1, (m, p))
        if kind in aims:
            direction = aims[kind] + _JITTER / np.sqrt(m) * direction
        point = _move(split.origin, direction.astype(np.float32), np.float32(radius))
        return Start(kind, radius, point)

    kinds = ["random"] * (count - len(aims)) + list(aims)
    return [start(index, kind) for index, kind in enumerate(kinds)]
