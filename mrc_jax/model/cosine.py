"""The orthonormal DCT-II along the last axis, from real FFTs of as many points (Makhoul, 1980).

A vector is dealt into `ways` shorter FFTs, which one small product then joins. On a CPU, a lone
long FFT is not vectorised and is planned afresh each time, so it takes several times as long.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.model.dense import matmul

_WAYS = 16
_SHORTEST_SPLIT = 2**12
# This many rows fill the vector units without being split.
_ENOUGH_ROWS = 4


def _split_on_cpu(transform: Callable[..., jax.Array]) -> Callable[[jax.Array], jax.Array]:
    """Chooses the `ways` of a transform of (N, m) rows, and lets it take any leading axes."""

    def apply(x: jax.Array) -> jax.Array:
        rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])
        lone = len(rows) < _ENOUGH_ROWS and rows.shape[1] >= _SHORTEST_SPLIT
        split, whole = (
            functools.partial(transform, ways=ways) for ways in (math.gcd(rows.shape[1], _WAYS), 1)
        )
        result = lax.platform_dependent(rows, cpu=split, default=whole) if lone else whole(rows)
        return result.reshape(x.shape)

    return apply


@_split_on_cpu
def dct(x: jax.Array, ways: int) -> jax.Array:
    """Frequency k gives coefficient k in its real part, and m − k in its imaginary part."""
    (rows, m), n = x.shape, x.shape[1] // ways
    folded = jnp.hstack([x[:, ::2], x[:, 1::2][:, ::-1]]).reshape(rows, n, ways)
    z = jnp.fft.rfft(folded.mT) * _twiddles(x, ways)
    real, imag = _multiply(_joining(ways), z.real, z.imag)
    mirrored = imag[:, ::-1, 1 : (n + 1) // 2][..., ::-1]
    return jnp.dstack([real, -mirrored]).reshape(rows, m) * _scales(x)


@_split_on_cpu
def inverse_dct(c: jax.Array, ways: int) -> jax.Array:
    """The inverse, and so the transpose, of `dct`."""
    (rows, m), n = c.shape, c.shape[1] // ways
    c = c / _scales(c)
    mirrored = jnp.pad(c[:, 1:][:, ::-1], ((0, 0), (1, 0)))
    real, imag = (x.reshape(rows, ways, n)[..., : n // 2 + 1] for x in (c, -mirrored))
    z = lax.complex(*_multiply(np.linalg.inv(_joining(ways)), real, imag))
    folded, half = jnp.fft.irfft(z * _twiddles(c, ways).conj(), n).mT.reshape(rows, m), (m + 1) // 2
    return jnp.dstack([folded[:, :half], folded[:, ::-1][:, :half]]).reshape(rows, 2 * half)[:, :m]


def _twiddles(x: jax.Array, ways: int) -> jax.Array:
    """Returns exp(−2πi (b + ¼) k / m) for frequency k of FFT b. The quarter makes it a DCT."""
    m = x.shape[1]
    b, k = (jnp.arange(count, dtype=x.dtype) for count in (ways, m // ways // 2 + 1))
    angles = -2 * math.pi / m * jnp.outer(b + 0.25, k)[None]
    return lax.complex(jnp.cos(angles), jnp.sin(angles))


def _joining(ways: int) -> np.ndarray:
    """Returns what those factors gain as k advances by whole multiples of m / ways."""
    return np.exp(-2j * np.pi / ways * np.outer(np.arange(ways), np.arange(ways) + 0.25))


def _multiply(factor: np.ndarray, real: jax.Array, imag: jax.Array) -> Sequence[jax.Array]:
    """Multiplies complex (N, ways, n) by a matrix, as a real product, which is far quicker."""
    if len(factor) == 1:
        return real, imag
    blocks = np.block([[factor.real, -factor.imag], [factor.imag, factor.real]]).astype(real.dtype)
    stacked = jnp.broadcast_to(blocks, (len(real), *blocks.shape))
    return jnp.hsplit(matmul(stacked, jnp.hstack([real, imag])), 2)


def _scales(x: jax.Array) -> jax.Array:
    m = x.shape[1]
    return jnp.where(jnp.arange(m)[None] == 0, x.dtype.type(m**-0.5), math.sqrt(2 / m))
