"""Pools the atoms' steps along a few directions that are made from D alone.

In a large dictionary each atom's own step is buried in noise. But most of the gradient lies along
the tangent parts of D·G, D·G∘³ and D·G∘⁵ (entrywise powers), and the step along each of those is
one number, which every sample and every atom helps to measure. Much of the rest draws coherent
pairs together or apart, which is one number for each atom.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.engine.programs import program
from mrc_jax.kernel.manifold import normalize_columns, project, tangent
from mrc_jax.model.dense import matmul
from mrc_jax.tasks.check.offsets import Offsets

_POWERS = (3, 5)
_TILE_ENTRIES = 2**22
# A direction whose new part is under this share of it is rounding, as D·G is for a tight frame.
_NEGLIGIBLE = 1e-4


def pooled_directions(origin: jax.Array, *, powers: bool) -> jax.Array:
    """Returns (n, m, p) orthonormal directions, or zeros. The powers need a pass over all of G."""
    return _directions(origin, _POWERS if powers else ())


def shrink(
    offsets: Offsets, origin: jax.Array, directions: jax.Array | None, neighbours: np.ndarray | None
) -> tuple[jax.Array, np.ndarray]:
    """Returns the best guess at the point that noisy offsets lead to, and its atoms' distances.

    It keeps their pooled part, and of each other part only the share that is not noise.
    """
    # Among p atoms, noise reaches about √(2 log p) standard errors.
    chance = 2 * np.log(len(offsets.errors)) * offsets.errors**2
    own_share = offsets.lower(0.5) ** 2 / (offsets.lengths**2 + 1e-300)
    noise = np.array([offsets.scatter, chance, own_share], np.float32)
    point, distances = _shrink(offsets.mean, origin, directions, neighbours, noise)
    return point, np.asarray(distances, np.float64)


@program
def _shrink(
    mean: jax.Array,
    origin: jax.Array,
    directions: jax.Array | None,
    neighbours: jax.Array | None,
    noise: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    def signal_share(square: jax.Array, noise: jax.Array) -> jax.Array:
        return jnp.where(square > noise, 1 - noise / square, 0)

    scatter, chance, own_share = noise
    kept = jnp.zeros_like(mean) if directions is None else project(mean, directions)
    if neighbours is not None:
        towards = normalize_columns(tangent(origin, neighbours))
        pull = jnp.sum((mean - kept) * towards, axis=0)
        kept += (signal_share(pull**2, chance) * pull)[None] * towards
    share = signal_share(jnp.sum((mean - kept) ** 2), scatter.sum())
    point = normalize_columns(origin + kept + jnp.maximum(share, own_share)[None] * (mean - kept))
    return point, jnp.linalg.norm(point - origin, axis=0)


def _orthonormal(origin: jax.Array, powers: tuple[int, ...]) -> jax.Array:
    p = origin.shape[1]

    def powered(i: jax.Array) -> list[jax.Array]:
        overlaps = jnp.where(jnp.arange(p) == i, 0, matmul(origin[:, i], origin))
        return [matmul(origin, overlaps**power) for power in powers]

    raw = [matmul(matmul(origin, origin.T), origin)]
    if powers:
        tile = min(max(_TILE_ENTRIES // p, 1), p)
        raw += [x.T for x in lax.map(powered, jnp.arange(p), batch_size=tile)]
    found: list[jax.Array] = []
    for direction in raw:
        direction /= jnp.maximum(jnp.abs(direction).max(), jnp.finfo(origin.dtype).tiny)
        new = tangent(origin, direction)
        for earlier in found:
            new -= earlier * jnp.sum(earlier * new)
        length = jnp.linalg.norm(new)
        found.append(jnp.where(length > _NEGLIGIBLE * jnp.linalg.norm(direction), new / length, 0))
    return jnp.stack(found)


_directions = program(_orthonormal, "powers")
