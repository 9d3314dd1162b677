"""Dictionaries stored as a matrix."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import ArrayLike

from mrc_jax.base.validation import UNIT_TOLERANCE, InputError, real_array
from mrc_jax.model.dictionary import FLOAT64_ROUNDING, Dictionary, require_room

# A GPU's default float32 product is TF32, whose error of 5e-4 would decide ties.
matmul = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)

#: A multiplication in a sum of stored atoms costs about this many in a matrix product.
GATHER_COST = 3
# XLA fuses this many gathers and their sum into one pass over the output.
_FUSED_TERMS = 8
# Copying more than this share of the atoms takes longer than multiplying by the rest.
_WORTH_GATHERING = 0.2
# Atoms whose lengths agree this well were meant to be equally long, and then rounded: to float32,
# or to six decimals.
_ROUNDED_LENGTHS = 2e-6


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dense(Dictionary):
    """A stored matrix. The class checks nothing: build one with `from_array`.

    Attributes:
        atoms: Dᵀ, of shape (p, m), so that each atom is contiguous.
        name: What results call this dictionary.
        normalized: Whether the atoms are known to be finite and of unit length.
        rounding: How far rounding of the entries may have moved a response, relatively.
    """

    atoms: Any
    name: str = "array"
    normalized: bool = False
    rounding: float = FLOAT64_ROUNDING
    stored = True
    widest = np.float64

    @property
    def shape(self) -> tuple[int, int]:
        p, m = self.atoms.shape
        return m, p

    @property
    def cost(self) -> float:
        return self.atoms.size

    def combine_cost(self, terms: float) -> float:
        return GATHER_COST * terms * self.shape[0]

    def analyze(self, signals: jax.Array) -> jax.Array:
        return matmul(signals, self.atoms.T)

    def synthesize(self, coefficients: jax.Array) -> jax.Array:
        return matmul(coefficients, self.atoms)

    def combine(self, positions: jax.Array, weights: jax.Array) -> jax.Array:
        atoms = jnp.asarray(self.atoms)

        def term(j: jax.Array | int) -> jax.Array:
            return weights[..., j, None] * atoms.at[positions[..., j]].get(mode="promise_in_bounds")

        def add_terms(first: jax.Array | int, count: int, total: jax.Array) -> jax.Array:
            return sum((term(first + j) for j in range(count)), total)

        passes, rest = divmod(positions.shape[-1] - 1, _FUSED_TERMS)
        return lax.fori_loop(
            0,
            passes,
            lambda i, total: add_terms(1 + rest + i * _FUSED_TERMS, _FUSED_TERMS, total),
            add_terms(1, rest, term(0)),
        )

    def matrix(self) -> jax.Array:
        return jnp.asarray(self.atoms).T

    def entries(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        return self.atoms.at[columns, rows].get(mode="promise_in_bounds")

    def checked(self, name: str) -> Dictionary:
        return self if self.normalized else as_dictionary(np.asarray(self), name)

    def verify(self) -> None:
        pass

    def analyze_on_host(self, signals: np.ndarray) -> np.ndarray:
        return signals @ self.atoms.T

    def synthesize_on_host(self, coefficients: np.ndarray) -> np.ndarray:
        used = coefficients.any(axis=0)
        if used.mean() > _WORTH_GATHERING:
            return coefficients @ self.atoms
        return coefficients[:, used] @ self.atoms[used]

    def magnitudes(self) -> "Dense":
        return Dense(np.abs(self.atoms))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.atoms.T, dtype=dtype, copy=copy)


# A new name must not compile again, and a transformed copy must not count as normalized.
jax.tree_util.register_dataclass(
    Dense, ["atoms"], [], drop_fields=["name", "normalized", "rounding"]
)


def from_array(matrix: ArrayLike, *, name: str = "array") -> Dense:
    """Checks and copies an (m, p) array whose columns have unit length.

    Tasks do this to any array they are given. Do it once yourself, and later calls reuse the
    dictionary's set-up: its copy on the device, its Gram matrix and its coherence.

    Lengths may be off by 1%, as after rounding to bfloat16, and are then made exactly one.

    Example:
        >>> from_array([[1, 0, 0.6], [0, 1, 0.8]])
        Dense(name='array', m=2, p=3)
    """
    atoms, lengths = _unit_atoms(matrix, name)
    worst = int(np.argmax(np.abs(lengths - 1)))
    if abs(lengths[worst] - 1) > UNIT_TOLERANCE:
        rows = np.linalg.norm(atoms * lengths[:, None], axis=0)
        hint = "its rows do, so perhaps transpose it; " * bool(np.allclose(rows, 1, UNIT_TOLERANCE))
        raise InputError(
            f"{name}: column {worst} has length {lengths[worst]:.6g}, but atoms must have length 1;"
            f" {hint}mrc_jax.dictionaries.normalize scales the columns"
        )
    return Dense(atoms, name, normalized=True, rounding=_rounding(lengths))


def normalize(matrix: ArrayLike, *, name: str = "array") -> Dense:
    """Returns the dictionary of an (m, p) array's columns, each scaled to unit length."""
    atoms, lengths = _unit_atoms(matrix, name)
    return Dense(atoms, name, normalized=True, rounding=_rounding(lengths))


def as_dictionary(value: ArrayLike | Dictionary, name: str) -> Dictionary:
    """Returns a task's argument as a dictionary. Errors call it by `name`."""
    if isinstance(value, Dictionary):
        return value.checked(name)
    return dataclasses.replace(from_array(value, name=name), name=Dense.name)


def _rounding(lengths: np.ndarray) -> float:
    """Reads from the lengths of the given atoms how coarsely their entries were rounded.

    Rounding changes a length about as much as it changes an inner product, so a frame that was
    stored in float32 keeps its ties. Lengths that differ widely say nothing of it.
    """
    meant = 1.0 if abs(lengths[0] - 1) < _ROUNDED_LENGTHS else np.median(lengths)
    error = float(np.abs(lengths / meant - 1).max())
    if FLOAT64_ROUNDING < error < _ROUNDED_LENGTHS:
        return max(2 * error, float(np.finfo(np.float32).eps))
    return FLOAT64_ROUNDING


def _unit_atoms(matrix: ArrayLike, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns a read-only float64 copy of the normalised atoms, in rows, and their lengths."""
    array = real_array(matrix, name, "mrc_jax.dictionaries.real_form converts a dictionary")
    if array.ndim != 2 or array.size == 0:
        raise InputError(f"{name}: a dictionary is an (m, p) matrix, got shape {array.shape}")
    require_room(array.shape[0], array.shape[1], name)
    atoms = np.array(array.T, dtype=np.float64, order="C")
    peaks = np.maximum(atoms.max(axis=1), -atoms.min(axis=1))
    if not np.isfinite(peaks).all():
        column = np.argmin(np.isfinite(peaks))
        row = np.argmin(np.isfinite(atoms[column]))
        raise InputError(
            f"{name}: the entry at row {row}, column {column} is {atoms[column, row]}, not finite"
        )
    if not peaks.all():
        raise InputError(f"{name}: column {np.argmin(peaks)} is zero, so it cannot be an atom")
    atoms /= peaks[:, None]  # Squares must neither overflow nor vanish.
    lengths = np.sqrt(np.einsum("ij,ij->i", atoms, atoms))
    atoms /= lengths[:, None]
    atoms.flags.writeable = False
    return atoms, lengths * peaks
