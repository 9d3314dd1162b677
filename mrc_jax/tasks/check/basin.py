"""The basin of a local maximum, from ascents that start further and further out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mrc_jax.tasks.check.ascents import Ascents
from mrc_jax.tasks.check.budget import Budget
from mrc_jax.tasks.check.result import Trajectory
from mrc_jax.tasks.options import CheckOptions

_MAX_ROUNDS = 200
_NOISE_MULTIPLE = 4.0
# An ascent has escaped only if noise could not hide steps home of this share of its distance,
_SLOWEST_RETURN = 0.015
# or if it has moved outwards by this multiple of a step's noise.
_OUTWARD_MULTIPLE = 6.0


class Basin(NamedTuple):
    """The last radius from which all came back, the one escaped from, and the ascents."""

    radius: float
    escape_radius: float | None
    trajectories: list[Trajectory]


def measure_basin(
    options: CheckOptions,
    budget: Budget,
    radii: Sequence[float],
    launch: Callable[[float, int], Ascents],
    samples: int,
) -> Basin:
    """Climbs the ladder above `radii[0]`, which is known to be inside, until a start escapes."""
    basin = Basin(radii[0], None, [])
    for radius in radii[1:]:
        if budget.affordable_round(options.starts) < samples:
            break
        budget.stage = f"starting from radius {radius:g}"
        ascents = launch(radius, samples)
        # However large the noise, an ascent has not come back until it is this close.
        near = max(options.tolerance, min(radius / 2, 10 * options.tolerance))
        returned = _follow(ascents, radius, options.tolerance, near)
        basin.trajectories.extend(ascents.trajectories(near))
        if not returned:
            return basin._replace(escape_radius=None if returned is None else radius)
        basin = basin._replace(radius=radius)
    return basin


def _follow(ascents: Ascents, radius: float, tolerance: float, near: float) -> bool | None:
    """Returns whether the ascents came back, or None if they neither did nor came to rest."""
    rests = 0
    while ascents.rounds < _MAX_ROUNDS and ascents.advance(
        2 if ascents.rounds and ascents.settled else 1
    ):
        noise = float(np.sqrt(ascents.variance.max()))
        if ascents.farthest <= min(tolerance + _NOISE_MULTIPLE * noise, near):
            return True
        stalled = max(near + _NOISE_MULTIPLE * noise, noise / _SLOWEST_RETURN)
        elsewhere = ascents.farthest > min(stalled, radius + _OUTWARD_MULTIPLE * noise)
        rests += ascents.settled and elsewhere
        if rests == 2:
            return False
    return None
