"""The identity beside a second orthonormal basis, applied by fast transforms."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from mrc_jax.model.cosine import dct, inverse_dct
from mrc_jax.model.dictionary import FLOAT64_ROUNDING, Dictionary, Known, add_at, require_room
from mrc_jax.model.hadamard import hadamard, hadamard_matrix, sparse_hadamard


class UnionOfBases(Dictionary):
    """An operator of this module: it needs no testing, and works in any precision."""

    named_family = True
    widest = np.float64
    rounding = FLOAT64_ROUNDING

    def verify(self) -> None:
        pass


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class DiracHadamard(UnionOfBases):
    """[I, H]. Build one with `dirac_hadamard`."""

    m: int
    name: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return self.m, 2 * self.m

    @property
    def cost(self) -> float:
        return 5 * self.m * math.log2(2 * self.m)

    @property
    def known(self) -> Known:
        m, others = self.m, 2 * self.m - 1
        # Signs from a bent function make every |Hs| equal to one. If m is not a power of four,
        # such a function repeated twice leaves them at 0 and √2.
        flipped = 1 if m.bit_length() % 2 else math.sqrt(2)
        mu, step = m**-0.5, m**-0.5 if m.bit_length() % 2 else 0.0
        # Two atoms lie in the same basis or in different ones, and H exchanges the bases.
        orbits = (0, 1), (0, m)
        return Known(mu, math.sqrt(m) / others, flipped / others, math.sqrt(2), m, step, orbits)

    def analyze(self, signals: jax.Array) -> jax.Array:
        return jnp.concatenate([signals, hadamard(signals)], axis=-1)

    def synthesize(self, coefficients: jax.Array) -> jax.Array:
        return coefficients[..., : self.m] + hadamard(coefficients[..., self.m :])

    def combine(self, positions: jax.Array, weights: jax.Array) -> jax.Array:
        spike, index = positions < self.m, positions % self.m
        waves = sparse_hadamard(index, jnp.where(spike, 0, weights), self.m)
        return add_at(waves, index, jnp.where(spike, weights, 0))

    def gram(self) -> Dictionary:
        return _HadamardGram(self.m)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        require_room(*self.shape, self.name)
        waves = hadamard_matrix(self.m) / np.sqrt(self.m)
        return np.asarray(np.hstack([np.eye(self.m), waves]), dtype)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class _HadamardGram(Dictionary):
    """[[I, H], [H, I]]. Both of its transforms start from a sparse vector."""

    m: int

    @property
    def shape(self) -> tuple[int, int]:
        return 2 * self.m, 2 * self.m

    def synthesize(self, coefficients: jax.Array) -> jax.Array:
        dictionary = DiracHadamard(self.m)
        return dictionary.analyze(dictionary.synthesize(coefficients))

    def analyze(self, signals: jax.Array) -> jax.Array:
        return self.synthesize(signals)

    def combine(self, positions: jax.Array, weights: jax.Array) -> jax.Array:
        return add_at(sparse_hadamard(positions ^ self.m, weights, self.m, 2), positions, weights)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class DiracDCT(UnionOfBases):
    """[I, C]. Build one with `dirac_dct`."""

    m: int
    p: int
    name: str = ""

    @property
    def shape(self) -> tuple[int, int]:
        return self.m, self.p

    @property
    def known(self) -> Known:
        m, waves = self.m, self.p - self.m
        # Wave j reaches its full height at a sample only if j has more factors of two than m.
        peak = 1.0 if waves > 2 * (m & -m) else math.cos(math.pi / (2 * m))
        mu = m**-0.5 if waves == 1 else math.sqrt(2 / m) * peak
        return Known(mu=mu, norm=math.sqrt(2), rank=m, step=0.0)

    def analyze(self, signals: jax.Array) -> jax.Array:
        return jnp.concatenate([signals, dct(signals)[..., : self.p - self.m]], axis=-1)

    def synthesize(self, coefficients: jax.Array) -> jax.Array:
        missing = [(0, 0)] * (coefficients.ndim - 1) + [(0, 2 * self.m - self.p)]
        waves = inverse_dct(jnp.pad(coefficients[..., self.m :], missing))
        return coefficients[..., : self.m] + waves

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        require_room(*self.shape, self.name)
        m = self.m
        waves = np.cos(np.pi / m * np.outer(np.arange(m) + 0.5, np.arange(self.p - m)))
        return np.asarray(np.hstack([np.eye(m), waves / np.linalg.norm(waves, axis=0)]), dtype)
