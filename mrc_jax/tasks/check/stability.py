"""How much further the ascents would go, from how quickly full steps pull points together.

Ascents can linger at a saddle point for as long as noise hides their drift. Two nearby points
that step on the same samples share nearly all of that noise, so their difference shows it.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from mrc_jax.base.streams import Purpose, host_generator
from mrc_jax.engine.programs import program
from mrc_jax.kernel.gradient import GradientSums, full_step
from mrc_jax.kernel.manifold import normalize_columns, tangent
from mrc_jax.tasks.check.ascents import Ascents
from mrc_jax.tasks.check.offsets import Offsets
from mrc_jax.tasks.check.position import Position
from mrc_jax.tasks.check.split import Split
from mrc_jax.tasks.check.verdict import RISK

#: In float32, f's curvature can be seen over this distance.
SHORTEST_PROBE = 4e-4

_ITERATIONS = 12
# A pair of points steps on this share of an ascent's samples, and this many at least.
_SHARE, _FEWEST = 1 / 8, 4096
_ERRORS = 4.0
# Over a longer distance the steps are no longer nearly linear.
_MAX_RADIUS = 0.03
# The iteration ends once the difference has shrunk by this factor in total.
_VANISHED = 1e-3
# One flip moves an atom by up to influence / samples. A probe takes at least this multiple of
# influence / radius samples, so that it sees flips wherever they would increase the difference.
_MIN_EXPECTED_FLIPS = 2.0
# A random displacement changes a margin √m times less than the worst one does. So the search for
# a direction displaces by min(_SEARCH_RADIUS_FACTOR · √m · radius, _MAX_SEARCH_RADIUS).
_SEARCH_RADIUS_FACTOR = 4.0
_MAX_SEARCH_RADIUS = 0.25


def remaining_travel(ascents: Ascents, position: Position, tolerance: float) -> float:
    """Bounds how far the maximum is from settled ascents, by summing their ever shorter steps."""
    split, room = position.split, tolerance - position.upper(RISK)
    if split.exact:
        return 0.0 if ascents.settled else math.inf
    if not ascents.trust or ascents.noisy or not ascents.settled or room == -math.inf:
        return math.inf
    steps = Offsets.of(ascents.full_steps, 0 * split.origin, ascents.step_variance)
    step, scale = float(steps.upper(RISK).max()), max(tolerance, position.upper(RISK))

    def count_samples(radius: float) -> int:
        by_flips = _MIN_EXPECTED_FLIPS * split.influence() / radius
        return int(max(_SHARE * ascents.samples, _FEWEST, by_flips))

    # A short probe sees a narrow basin. But across kinks only a long one sees points converge, and
    # then says nothing of what happens within its length. A long one may also need fewer samples.
    short = min(max(4 * math.sqrt(ascents.variance.max()), SHORTEST_PROBE), scale, _MAX_RADIUS)
    long, longest = min(room, _MAX_RADIUS), min(scale, _MAX_RADIUS)
    radii = {short}
    if long >= 2 * short:
        radii.add(long)
    if 2 * count_samples(longest) <= count_samples(short):
        radii.add(longest)
    travel = math.inf
    for radius in sorted(radii, key=lambda radius: (count_samples(radius), radius)):
        ratio = contraction(split, position.guess[0], radius, count_samples(radius))
        if ratio < 1:
            unresolved = 0.0 if radius == short else ratio * radius
            travel = min(travel, max(step * (1 / (1 - ratio) - ascents.trust), unresolved))
        if travel < room:
            break
    return travel


def contraction(split: Split, point: jax.Array, radius: float, samples: int) -> float:
    """Bounds the factor by which a step shrinks the most stubborn difference, by power iteration.

    The factor is under one at a maximum. The bound is infinite if the budget ends.

    If flips are rare, a short random difference meets none, even beside an unstable direction. So
    the iteration starts from the difference that a step leaves of a long one, which consists of the
    flips of the samples that are nearest to a tie. A kink can be unstable on one side only, so the
    opposite side is tried too if the difference vanishes.
    """
    budget, samples = split.budget, min(samples, split.fold_size)
    rng = host_generator(split.seed, Purpose.STARTS, budget.spent)
    random_direction = rng.standard_normal(point.shape).astype(np.float32)
    search_radius = min(_SEARCH_RADIUS_FACTOR * math.sqrt(len(point)) * radius, _MAX_SEARCH_RADIUS)
    ratios: list[float] = []

    def step_pair(direction: ArrayLike, distance: float, count: int) -> tuple[jax.Array, float]:
        points = point, _displace(point, direction, np.float32(distance))
        sums = split.gradients(points, count, fold=len(ratios))
        difference, ratio = _step_both(points, sums, split.planted, np.float32(count))
        return difference, float(ratio)

    for sign in (1, -1):
        if budget.affordable_round(2) < samples:
            return math.inf
        search_samples = math.ceil(samples / _SEARCH_RADIUS_FACTOR)
        difference, _ = step_pair(sign * random_direction, search_radius, search_samples)
        remaining = 1.0
        while remaining >= _VANISHED:
            if budget.affordable_round(2) < samples:
                return math.inf
            difference, ratio = step_pair(difference, radius, samples)
            ratios.append(ratio)
            remaining *= ratio
            if len(ratios) >= _ITERATIONS:
                recent = ratios[len(ratios) // 3 :]
                return float(np.mean(recent) + _ERRORS * np.std(recent) / math.sqrt(len(recent)))
    return max(ratios)


@program
def _displace(point: jax.Array, direction: jax.Array, radius: jax.Array) -> jax.Array:
    direction = tangent(point, direction)
    longest = jnp.linalg.norm(direction, axis=0).max()
    return normalize_columns(point + radius * direction / jnp.where(longest > 0, longest, 1))


@program
def _step_both(
    points: tuple[jax.Array, jax.Array],
    sums: list[GradientSums],
    planted: jax.Array,
    samples: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Returns the points' difference after a full step each, and the factor by which it grew."""
    first, second = (
        normalize_columns(x + full_step(x, planted, own, samples)[0])
        for x, own in zip(points, sums, strict=True)
    )
    before = jnp.linalg.norm(points[1] - points[0])
    return second - first, jnp.linalg.norm(second - first) / jnp.where(before > 0, before, jnp.inf)
