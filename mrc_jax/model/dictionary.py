"""The interface through which the engine applies a dictionary."""

import abc
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mrc_jax._compilation import BoundedJit
from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import InputError

#: The `rounding` of a dictionary that was computed in float64, or written with 13 digits.
FLOAT64_ROUNDING = 1e-13

_VERIFIED_ATOMS, _LENGTH_TOLERANCE = 8, 1e-4
_MAX_VERIFIED_ENTRIES = 2**24
_HOST_PART_ENTRIES, _HOST_PART_ROWS = 2**15, 64


class Known(NamedTuple):
    """What a dictionary knows of itself in closed form. The engine computes whatever is None.

    Attributes:
        mu: The coherence.
        nu: The average coherence.
        flipped_nu: The smallest ν known over the signs of its atoms.
        norm: The largest singular value, √B.
        rank: The rank.
        step: A number of which every entry of DᵀD is a whole multiple, or zero if there is none.
        pair_orbits: Ordered pairs of atoms, such that a symmetry of the dictionary maps every other
            pair to one of them, up to signs. Each stands for a large fraction of all pairs.
    """

    mu: float | None = None
    nu: float | None = None
    flipped_nu: float | None = None
    norm: float | None = None
    rank: int | None = None
    step: float | None = None
    pair_orbits: tuple[tuple[int, int], ...] = ()


class Dictionary(abc.ABC):
    """A real m x p matrix D with unit columns, known by its action on vectors.

    A subclass is an immutable, hashable JAX pytree whose arrays are leaves and whose sizes are
    static. It supplies `shape`, `analyze` and `synthesize`, and overrides the rest where it
    knows better.
    """

    #: What results call this dictionary.
    name: str = "operator"
    #: Whether it is a matrix in memory, whose entries can be read one by one.
    stored = False
    #: Whether its name, such as "dirac-dct:8x16", is enough to build it again.
    named_family = False
    #: The widest type that its functions can compute in. A user's may hold float32 arrays.
    widest: type[np.floating] = np.float32
    #: How far rounding may have moved a response, as a share of the terms that it sums.
    rounding: float = 8 * float(np.finfo(np.float32).eps)

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """(m, p): the length of an atom and the number of atoms."""

    @property
    def cost(self) -> float:
        """The time of one `analyze`, in a matrix product's multiplications: by default an FFT's."""
        return 10 * self.shape[1] * math.log2(2 * self.shape[1])

    def combine_cost(self, terms: float) -> float:
        """The time of one `combine` of that many atoms, likewise."""
        return self.cost

    @property
    def known(self) -> Known:
        return Known()

    @abc.abstractmethod
    def analyze(self, signals: jax.Array) -> jax.Array:
        """Returns Dᵀy: (..., m) -> (..., p)."""

    @abc.abstractmethod
    def synthesize(self, coefficients: jax.Array) -> jax.Array:
        """Returns Dx: (..., p) -> (..., m)."""

    def combine(self, positions: jax.Array, weights: jax.Array) -> jax.Array:
        """Returns Dx for x given by its non-zeros: (..., k), (..., k) -> (..., m)."""
        return self.synthesize(scatter(positions, weights, self.shape[1]))

    def take(self, indices: jax.Array) -> jax.Array:
        """Returns the atoms with the given indices: (...) -> (..., m)."""
        return self.combine(indices[..., None], jnp.ones((*indices.shape, 1), jnp.float32))

    def gram(self) -> "Dictionary | None":
        """Returns DᵀD, if its `combine` is quicker than this one's followed by `analyze`."""
        return None

    def matrix(self) -> jax.Array:
        """Returns the (m, p) matrix as a JAX array. The dictionary may be traced."""
        return self.take(jnp.arange(self.shape[1], dtype=jnp.int32)).T

    def entries(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """Returns the entries at the given places, which broadcast."""
        return self.matrix()[rows, columns]

    def checked(self, name: str) -> "Dictionary":
        """Returns it ready for a task, whose argument `name` it is."""
        return self

    def verify(self) -> None:
        """Refuses an operator with a wrong atom length, transpose or `mu`.

        Every atom is tested if p · max(m, p) is at most 2²⁴, and otherwise eight of them.
        """
        (m, p), name, mu = self.shape, self.name, self.known.mu
        signal = np.random.default_rng(0).standard_normal((1, m))
        (responses,) = self.analyze_on_host(signal)
        count = p if p * max(m, p) <= _MAX_VERIFIED_ENTRIES else _VERIFIED_ATOMS
        tested = np.unique(np.linspace(0, p - 1, count).round().astype(int))
        tile_size = max(_HOST_PART_ENTRIES // max(m, p), 1)
        for indices in np.split(tested, range(tile_size, len(tested), tile_size)):
            is_own = indices[:, None] == np.arange(p)
            atoms = self.synthesize_on_host(is_own)
            overlaps = np.abs(np.where(is_own, 0, self.analyze_on_host(atoms))).max(axis=1)
            for i, atom, overlap in zip(indices, atoms, overlaps, strict=True):
                # Unlike a matrix's, an operator's atoms cannot be made exactly unit afterwards.
                if not abs((length := np.linalg.norm(atom)) - 1) < _LENGTH_TOLERANCE:
                    raise InputError(f"{name}: atom {i} has length {length:.6g}, and must have 1")
                if not abs(np.vdot(atom, signal) - responses[i]) < 10 * _LENGTH_TOLERANCE:
                    raise InputError(
                        f"{name}: synthesize is not the transpose of analyze, at atom {i}"
                    )
                if mu is not None and overlap > mu + _LENGTH_TOLERANCE / 10:
                    raise InputError(
                        f"{name}: mu is {mu:g}, but atom {i} has an overlap of {overlap:.6g}"
                    )

    def analyze_on_host(self, signals: np.ndarray) -> np.ndarray:
        """Returns Dᵀy for NumPy's (N, m), in float64 and as accurately as it can."""
        return self._on_host(_analyze, signals)

    def synthesize_on_host(self, coefficients: np.ndarray) -> np.ndarray:
        """Returns Dx for NumPy's (N, p), likewise."""
        return self._on_host(_synthesize, coefficients)

    def magnitudes(self) -> "Dictionary | None":
        """Returns the matrix of its entries' magnitudes, if the entries are at hand."""
        return None

    def _on_host(self, function: Callable[..., jax.Array], rows: np.ndarray) -> np.ndarray:
        require_memory(64 * max(self.shape), f"applying {self.name}")
        # Parts of one size share a compilation.
        size = min(max(_HOST_PART_ENTRIES // max(self.shape), 1), _HOST_PART_ROWS)
        padded = np.pad(rows.astype(self.widest), ((0, -len(rows) % size), (0, 0)))
        with jax.enable_x64(self.widest == np.float64 or jax.config.values["jax_enable_x64"]):
            parts = [function(self, part) for part in padded.reshape(-1, size, rows.shape[1])]
        return np.concatenate(parts, dtype=np.float64)[: len(rows)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Returns the (m, p) matrix."""
        require_room(*self.shape, self.name)
        return np.array(self.analyze(jnp.eye(self.shape[0])), dtype)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, m={self.shape[0]}, p={self.shape[1]})"


_analyze = BoundedJit(lambda dictionary, signals: dictionary.analyze(signals))
_synthesize = BoundedJit(lambda dictionary, coefficients: dictionary.synthesize(coefficients))


def welch_bound(m: int, p: int) -> float:
    """Returns the least coherence that p unit vectors in ℝᵐ can have."""
    return math.sqrt((p - m) / (m * (p - 1))) if p > m else 0.0


def require_room(m: int, p: int, name: str) -> None:
    """Refuses a matrix that memory cannot hold in float64, beside working copies."""
    require_memory(20 * m * p, f"{name}: a dense {m} x {p} dictionary")


def add_at(vectors: jax.Array, positions: jax.Array, values: jax.Array) -> jax.Array:
    """Adds `values` at `positions`: (..., n), (..., k), (..., k) -> (..., n)."""

    def one(vector: jax.Array, where: jax.Array, what: jax.Array) -> jax.Array:
        return vector.at[where].add(what, mode="promise_in_bounds")

    return jnp.vectorize(one, signature="(n),(k),(k)->(n)")(vectors, positions, values)


def scatter(positions: jax.Array, values: jax.Array, length: int) -> jax.Array:
    """Returns the sums of `values` at `positions`: (..., k), (..., k) -> (..., length)."""
    return add_at(jnp.zeros((*values.shape[:-1], length), values.dtype), positions, values)
