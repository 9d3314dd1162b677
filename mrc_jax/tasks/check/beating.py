"""Evidence against D: a point beyond the tolerance that beats it, and no valley in between."""

import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from mrc_jax.engine.programs import program
from mrc_jax.kernel.manifold import normalize_columns
from mrc_jax.tasks.check.held_out import Comparison, compare
from mrc_jax.tasks.check.split import Split
from mrc_jax.tasks.check.stability import SHORTEST_PROBE
from mrc_jax.tasks.check.verdict import RISK
from mrc_jax.tasks.options import SMALLEST_RADIUS

# In float32, f's curvature can be proved over this distance.
_PROVING_PROBE = 2e-3
# A comparison begins with this many samples, and takes this many times more while it is unclear.
_FIRST_SAMPLES, _GROWTH = 2**13, 8


def distance_by_gain(split: Split, point: jax.Array, samples: int, wanted: float) -> float:
    """Bounds the distance of any maximum that is as high as `point`. It is zero unless D is beaten.

    By convexity, a critical point at distance d beats D by at most f · d² / 2. It takes up to
    `samples` samples to show more than `wanted`.
    """
    bound = 0.0
    for comparison in _ever_larger(split, [point], samples):
        gain = comparison.gains[0].at(1 - RISK)
        height = split.planted_sum + comparison.mean_excess
        bound, most = (
            math.sqrt(2 * x / (height + x)) if x > 0 else 0 for x in (gain.low, gain.high)
        )
        if bound > wanted or most <= wanted:
            break
    return bound


def rises_from_origin(
    split: Split, point: jax.Array, distance: float, samples: int, tolerance: float
) -> bool | None:
    """Tests whether f rises all the way from D to beyond the tolerance, towards `point`.

    If it does not, D may be a maximum whose basin is narrower than the ascents' noise. The mean
    of two opposite points cancels the first-order noise that would hide a saddle or a valley.
    Returns None if the samples cannot tell.
    """

    def above(probe: float, most: int, both_sides: bool) -> bool | None:
        points = _either_side(split.origin, point, np.float32(probe / distance))
        for comparison in _ever_larger(split, points, most):
            ahead, both = (gain.at(1 - RISK) for gain in comparison.gains)
            if max(ahead.low, both.low) > 0:
                return True
            if both.high < 0 and (ahead.high < 0 or both_sides):
                return False
        return None

    probe = min(max(2 * tolerance, _PROVING_PROBE), distance)
    rises = above(probe, samples, both_sides=False)
    while rises and (probe := probe / 4) >= SHORTEST_PROBE:
        rises = above(probe, samples, both_sides=True) is not False
    if rises and _may_be_strict_maximum(split, point, distance, samples):
        return None
    return rises


def _may_be_strict_maximum(split: Split, point: jax.Array, distance: float, samples: int) -> bool:
    """Returns whether no sample has an excess at D, or at `SMALLEST_RADIUS` towards `point`.

    There f is its planted part alone. Unless that rises, D may be a maximum with a narrow basin.
    """
    nearest, _ = _either_side(split.origin, point, np.float32(SMALLEST_RADIUS / distance))
    for comparison in _ever_larger(split, [nearest], samples):
        gain = comparison.gains[0]
        if max(comparison.mean_excess, gain.excess.largest, gain.planted) > 0:
            return False
    return True


def _ever_larger(split: Split, points: Sequence[jax.Array], most: int) -> Iterator[Comparison]:
    most = min(most, split.held_out_size, split.budget.affordable() // (2 * len(points) + 4))
    sizes = [most]
    while sizes[-1] >= _GROWTH * _FIRST_SAMPLES and not split.exact:
        sizes.append(sizes[-1] // _GROWTH)
    return (compare(split, points, size) for size in reversed(sizes) if size)


@program
def _either_side(origin: jax.Array, point: jax.Array, share: jax.Array) -> list[jax.Array]:
    return [normalize_columns(origin + sign * share * (point - origin)) for sign in (1, -1)]
