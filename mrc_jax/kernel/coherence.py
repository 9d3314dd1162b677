"""The Gram matrix ΨᵀD, and its largest entries found without storing it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mrc_jax.model.dense import Dense
from mrc_jax.model.dictionary import Dictionary

_TILE_ENTRIES = 2**23


class Neighbours(NamedTuple):
    """For each atom d_i: the j ≠ i with the largest |⟨ψ_j, d_i⟩|, and that inner product."""

    atom: jax.Array
    overlap: jax.Array


def gram_matrix(scored: Dictionary, dictionary: Dictionary) -> Dense:
    """Returns ΨᵀD."""
    return Dense(scored.analyze(dictionary.take(jnp.arange(dictionary.shape[1], dtype=jnp.int32))))


def gram_columns(
    scored: Dictionary, dictionary: Dictionary, gram: Dictionary | None, atoms: jax.Array
) -> jax.Array:
    """Returns Ψᵀd_i for the given atoms, reading `gram` if there is one: (...) -> (..., p)."""
    return scored.analyze(dictionary.take(atoms)) if gram is None else gram.take(atoms)


def nearest_atoms(scored: Dictionary, dictionary: Dictionary, gram: Dense | None) -> Neighbours:
    """Finds each atom's neighbour, a tile at a time."""
    m, p = dictionary.shape
    atoms = jnp.arange(p, dtype=jnp.int32)

    def nearest(i: jax.Array) -> Neighbours:
        column = jnp.where(atoms == i, 0, gram_columns(scored, dictionary, gram, i))
        j = jnp.argmax(jnp.abs(column))
        return Neighbours(j, column[j])

    return lax.map(nearest, atoms, batch_size=min(max(_TILE_ENTRIES // max(m, p), 1), p))
