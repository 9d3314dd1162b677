"""Cuts each of N rows of overlaps into classes by size, without sorting them.

A class is a set of bits. Atom b·W + w is bit b of word w, so that packing them vectorises.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.kernel.xla import materialize, nth_bit, reduce_rows

_LABEL_BITS, _WORD = 4, 32
#: Their levels are evenly spaced, from zero to the largest overlap.
CLASSES = 2**_LABEL_BITS


class Classes(NamedTuple):
    """Each atom belongs to the class whose level is nearest to the size of its overlap.

    Attributes:
        step: (N,) the distance between levels.
        sizes: (L, N) how many atoms each class has.
        members: (N, L, W) which they are.
    """

    step: jax.Array
    sizes: jax.Array
    members: jax.Array

    @property
    def levels(self) -> jax.Array:
        """(L, N)."""
        return jnp.arange(CLASSES, dtype=self.step.dtype)[:, None] * self.step[None]

    def atoms(self, chosen: jax.Array, ranks: jax.Array) -> jax.Array:
        """Returns the atoms of (..., N) ranks in class order, which lie in the `chosen` classes."""
        rows, _, words = self.members.shape
        row = lax.broadcasted_iota(jnp.uint32, ranks.shape, ranks.ndim - 1)
        counts = lax.population_count(self.members).reshape(rows, -1)
        before = materialize(jnp.cumsum(counts, axis=1) - counts).ravel()
        first = (row * CLASSES + chosen) * words

        def halve(i: jax.Array, word: jax.Array) -> jax.Array:
            later = jnp.minimum(
                word + (np.uint32(1) << (steps - 1 - i).astype(np.uint32)), words - 1
            )
            return jnp.where(_read(before, first + later) <= ranks, later, word)

        steps = (words - 1).bit_length()
        word = lax.fori_loop(0, steps, halve, jnp.zeros_like(ranks))
        found = _read(self.members.ravel(), first + word), ranks - _read(before, first + word)
        return nth_bit(*materialize(found)) * words + word


def classify(overlaps: jax.Array, *excluded: jax.Array) -> Classes:
    """Classifies (N, p) overlaps, leaving out of each row its atom of each `excluded` (N,)."""
    atoms = jnp.arange(overlaps.shape[1], dtype=jnp.uint32)[None]
    kept = functools.reduce(jnp.logical_and, (atoms != atom[:, None] for atom in excluded))
    sizes = jnp.where(kept, jnp.abs(overlaps), 0)
    # Sizes are ordered as their bits are, and XLA vectorises only reductions with two results.
    largest, _ = reduce_rows((lax.max, sizes.view(jnp.int32)), (lax.max, sizes.view(jnp.uint32)))
    step = largest.view(sizes.dtype) / (CLASSES - 1)
    nearest = (sizes * (1 / jnp.maximum(step, 1e-30))[:, None] + 0.5).astype(jnp.int32)
    labels = jnp.where(kept, nearest, CLASSES).astype(jnp.uint32)
    labels = jnp.pad(labels, ((0, 0), (0, -labels.shape[1] % _WORD)), constant_values=CLASSES)
    labels = materialize(labels.reshape(len(labels), _WORD, -1))

    # Plane n holds bit n of every label. The last marks the atoms that are left out.
    bits = jnp.arange(_LABEL_BITS + 1, dtype=jnp.uint32)[None, :, None]
    parts = ((labels[:, b, None] >> bits & 1) << b for b in range(_WORD))
    *planes, absent = jnp.split(materialize(functools.reduce(jnp.bitwise_or, parts)), bits.size, 1)
    every = jnp.arange(CLASSES, dtype=jnp.uint32)[None, :, None]
    matches = (jnp.where(every >> n & 1 == 1, x, ~x) for n, x in enumerate(planes))
    members = materialize(functools.reduce(jnp.bitwise_and, matches, ~absent))
    counts = lax.population_count(members)
    return Classes(
        step, reduce_rows((lax.add, counts), (lax.max, counts))[0].T.astype(step.dtype), members
    )


def _read(values: jax.Array, places: jax.Array) -> jax.Array:
    return values.at[places].get(mode="promise_in_bounds")
