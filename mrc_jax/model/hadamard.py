"""Fast Hadamard transforms along the last axis."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.model.dense import matmul

# Larger factors spend arithmetic, and smaller ones passes over memory.
_MAX_FACTOR_BITS = 3


def hadamard_matrix(order: int) -> np.ndarray:
    """Returns Sylvester's matrix of ±1, for an order that is a power of two."""
    index = np.arange(order, dtype=np.uint32)
    return 1 - 2 * (np.bitwise_count(index[:, None] & index) % 2).astype(np.float32)


def butterfly(values: Sequence[jax.Array]) -> Sequence[jax.Array]:
    """Multiplies by Sylvester's matrix, with an array for each entry of the vector."""
    if len(values) == 1:
        return values
    half = len(values) // 2
    pairs = list(zip(butterfly(values[:half]), butterfly(values[half:]), strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


@jax.jit
def mix(x: jax.Array) -> jax.Array:
    """Multiplies each matrix of (groups, n, w) by Sylvester's, for a small n."""
    groups, order, _ = x.shape
    if order == 1:
        return x
    factor = hadamard_matrix(order).astype(x.dtype)
    return lax.platform_dependent(
        x,
        cpu=lambda x: matmul(jnp.broadcast_to(factor, (groups, order, order)), x),
        # So small a product leaves a GPU idle, and a butterfly fuses with its neighbours there.
        default=lambda x: jnp.hstack(butterfly(jnp.unstack(x, axis=1))).reshape(x.shape),
    )


def hadamard(x: jax.Array) -> jax.Array:
    """Multiplies by Sylvester's matrix over √m, which is its own inverse."""
    m = x.shape[-1]
    width = min(m, 32)
    rows = matmul(x.reshape(*x.shape[:-1], -1, width), hadamard_matrix(width).astype(x.dtype))
    return _mix_rows(rows / math.sqrt(m))


def sparse_hadamard(positions: jax.Array, weights: jax.Array, m: int, copies: int = 1) -> jax.Array:
    """Returns `hadamard` of each stretch of m in x, from its non-zeros: -> (..., copies · m).

    A non-zero's first log w stages give a row of the w x w Hadamard matrix. Writing those rows
    directly, with w about m/k, leaves log k stages in place of log m.
    """
    k, lead = positions.shape[-1], positions.shape[:-1]
    width = min(1 << max(copies * m // k, 1).bit_length() - 1, m)
    positions = positions.astype(jnp.uint32).reshape(-1, k)
    columns = jnp.arange(width, dtype=jnp.uint32)[None, None]
    odd = lax.population_count(positions[..., None] & columns) & 1
    scaled = weights.reshape(-1, k, 1) / math.sqrt(m)
    samples = jnp.arange(len(positions), dtype=jnp.uint32)[:, None]
    rows = jnp.zeros((len(positions), copies * m // width, width), scaled.dtype)
    rows = rows.at[samples, positions // width].add(
        jnp.where(odd == 1, -scaled, scaled), mode="promise_in_bounds"
    )
    return _mix_rows(rows.reshape(-1, m // width, width)).reshape(*lead, copies * m)


def _mix_rows(x: jax.Array) -> jax.Array:
    """Multiplies (..., n, w) by Sylvester's n x n matrix, a Kronecker factor at a time."""
    *lead, n, width = x.shape
    bits, groups = n.bit_length() - 1, math.prod(lead)
    for stages in range(-(-bits // _MAX_FACTOR_BITS), 0, -1):
        order = 1 << bits // stages
        x = mix(x.reshape(groups, order, -1))
        bits, groups = bits - bits // stages, groups * order
    return x.reshape(*lead, n * width)
