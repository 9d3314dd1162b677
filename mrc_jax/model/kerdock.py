"""Unions of real mutually unbiased bases from Kerdock's code, applied by fast transforms.

For m = 2^(r + 1) with r odd, index a vector by (x, a) in GF(2^r) x GF(2). Each u in GF(2^r) gives

    Q_u(x, a) = a Tr(ux) + Σ Tr((ux)^(1 + 2^j)),   j = 1 … (r − 1)/2,

and the sum of any two of these forms is bent. So Hadamard's basis, with its rows multiplied by
(−1)^Q_u, is unbiased to that of every other u, and to the identity (Calderbank, Cameron, Kantor
and Seidel, 1997).
"""

import dataclasses
import functools
import itertools
import math
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from mrc_jax.model.dictionary import Known, require_room
from mrc_jax.model.hadamard import hadamard, hadamard_matrix
from mrc_jax.model.unions import UnionOfBases


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Kerdock(UnionOfBases):
    """[I, S₁H, S₂H, …] for the diagonals in the rows of `signs`. Build one with `kerdock`."""

    m: int
    p: int
    name: str = ""

    @functools.cached_property
    def signs(self) -> Any:
        """The only leaf. It is computed on first use, after a task has checked its memory."""
        return kerdock_signs(self.m, self.p // self.m - 1)

    def tree_flatten(self) -> tuple[tuple[Any], tuple[int, int]]:
        return (self.signs,), self.shape

    @classmethod
    def tree_unflatten(cls, shape: tuple[int, int], leaves: tuple[Any]) -> Self:
        dictionary = cls(*shape)
        (vars(dictionary)["signs"],) = leaves
        return dictionary

    @property
    def shape(self) -> tuple[int, int]:
        return self.m, self.p

    @property
    def cost(self) -> float:
        return 5 * (self.p - self.m) * math.log2(2 * self.shape[0])

    @property
    def known(self) -> Known:
        m, p = self.shape
        return Known(mu=m**-0.5, norm=math.sqrt(p / m), rank=m, step=m**-0.5)

    def analyze(self, signals: jax.Array) -> jax.Array:
        waves = hadamard(signals[..., None, :] * self._signs(signals))
        return jnp.concatenate([signals, waves.reshape(*signals.shape[:-1], -1)], axis=-1)

    def synthesize(self, coefficients: jax.Array) -> jax.Array:
        parts = coefficients.reshape(*coefficients.shape[:-1], -1, self.shape[0])
        waves = hadamard(parts[..., 1:, :]) * self._signs(coefficients)
        return parts[..., 0, :] + waves.sum(axis=-2)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        require_room(*self.shape, self.name)
        m = self.shape[0]
        waves = hadamard_matrix(m) / np.sqrt(m)
        bases = (row[:, None] * waves for row in np.asarray(self.signs))
        return np.asarray(np.hstack([np.eye(m), *bases]), dtype)

    def _signs(self, like: jax.Array) -> jax.Array:
        return jnp.expand_dims(jnp.asarray(self.signs, like.dtype), range(like.ndim - 1))


def kerdock_signs(m: int, count: int) -> np.ndarray:
    """Returns (−1)^Q_u in rows, for u = 0, 1, α, α², … and a primitive element α."""
    degree = m.bit_length() - 2
    powers = _powers(degree)
    exponents, order = np.arange(len(powers)), len(powers)
    trace = np.bitwise_xor.reduce([powers[(exponents << j) % order] for j in range(degree)])
    form = np.zeros(order, int)
    for j in range(1, (degree + 1) // 2):
        form ^= trace[exponents * (1 + 2**j) % order]
    signs = np.ones((count, 2, m // 2), np.float32)
    for shift, row in enumerate(signs[1:]):
        row[:, powers] = 1 - 2 * np.roll([form, form ^ trace], -shift, axis=1)
    return signs.reshape(count, m)


def _powers(degree: int) -> np.ndarray:
    """Returns 1, α, α², … in GF(2^degree), as bits, for the first polynomial that is primitive."""
    size = 1 << degree
    for polynomial in itertools.count(size + 1, 2):
        powers = [1]
        while (power := min(2 * powers[-1], 2 * powers[-1] ^ polynomial)) != 1:
            powers.append(power)
        if len(powers) == size - 1:
            break
    return np.array(powers)
