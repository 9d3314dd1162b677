"""Draws of a sum Z = Σ_t ±c_t a_(atom t), tilted by exp(θZ) in its atoms and in its signs.

The atoms are cut into L classes by |a|. Coefficient t picks a class in proportion to its table
entry and to the atoms that the class has left, then one of those uniformly, and then a sign in
proportion to exp(±θ c_t a). A draw's weight is M exp(−θZ), where log M sums what each step returns.
Whatever the table, that weight is exact.

Arrays have the coefficients and the classes first, and the draws last, where they broadcast.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.kernel.draws import decode, threefry
from mrc_jax.kernel.xla import materialize


class Proposal(NamedTuple):
    """The tilted law of one atom's cross-talk, whose a is a row of G. It is in float64.

    Attributes:
        tilt: θ.
        coefficients: (k,) c.
        table: (k, L) each coefficient's relative affinity for an atom of each class.
        sizes: (L,) the atoms in each class.
        levels: (L,) the mean |G_ij| of each class.
        overlaps: (p,) every |G_ij| in class order, or None if each equals its class's level.
    """

    tilt: jax.typing.ArrayLike
    coefficients: jax.Array
    table: jax.Array
    sizes: jax.Array
    levels: jax.Array
    overlaps: jax.Array | None


def draw_cross_talk(
    key: jax.Array, samples: jax.Array, proposal: Proposal
) -> tuple[jax.Array, ...]:
    """Returns Z and log M for the given sample indices."""
    k = len(proposal.coefficients)
    slots = jnp.arange(k, dtype=jnp.uint32)[:, None]
    chosen, ranks, log_ratios = tilted_classes(
        proposal.table[..., None],
        proposal.sizes[:, None],
        *uniforms(key, samples[None], slots, jnp.float64),
    )
    if proposal.overlaps is None:
        overlaps = proposal.levels[chosen]
    else:
        overlaps = proposal.overlaps[in_class_order(ranks)]
    terms = proposal.coefficients[:, None] * overlaps
    for_sign, _ = uniforms(key, samples[None], k + slots, jnp.float64)
    signs, log_means = tilted_signs(terms * proposal.tilt, for_sign)
    return jnp.sum(signs * terms, axis=0), jnp.sum(log_ratios + log_means, axis=0)


def uniforms(key: jax.Array, samples: jax.Array, slots: Any, dtype: Any) -> list[jax.Array]:
    """Returns two uniform numbers in (0, 1] for each sample and slot."""
    return [(word.astype(dtype) + 0.5) * 2.0**-32 for word in threefry(key, samples, slots)]


def tilted_classes(
    table: jax.Array, sizes: jax.Array, for_class: jax.Array, for_atom: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Places each coefficient in turn. One whose affinities are all zero is passed over.

    Args:
        table: (k, L, ...) each coefficient's affinity for an atom of each class.
        sizes: (L, ...) the atoms in each class.
        for_class: (k, ...) uniform numbers.
        for_atom: As many more.

    Returns:
        For each coefficient: its class, its atom's rank in class order among those left, and the
        logarithm of that atom's chance under the model over its chance here.
    """
    classes = lax.broadcasted_iota(jnp.uint32, sizes.shape, 0)

    def place(state: tuple[jax.Array, jax.Array], inputs: Any) -> tuple[Any, Any]:
        (left, atoms), (affinity, for_class, for_atom) = state, inputs
        # Written class by class, each result is one loop over the draws, which XLA vectorises.
        counts, likings = jnp.unstack(left), jnp.unstack(affinity)
        running = list(itertools.accumulate(map(jnp.multiply, counts, likings)))
        mass = materialize(running[-1])
        passed = sum((x < for_class * mass).astype(jnp.uint32) for x in running[:-1])
        chosen = materialize(jnp.where(mass > 0, passed, np.uint32(len(left))))
        before = sum(jnp.where(chosen > i, x, 0) for i, x in enumerate(counts))
        count, liking = (
            sum(jnp.where(chosen == i, x, 0) for i, x in enumerate(each))
            for each in (counts, likings)
        )
        rank = before + jnp.maximum(jnp.ceil(for_atom * count) - 1, 0)
        ratio = jnp.where(mass > 0, mass / (atoms * liking), 1)
        state = left - (classes == chosen[None]), atoms - (mass > 0)
        return state, materialize((jnp.minimum(chosen, len(left) - 1), rank, ratio))

    left = jnp.broadcast_to(sizes, (len(sizes), *for_class.shape[1:]))
    chosen, ranks, ratios = lax.scan(place, (left, left.sum(axis=0)), (table, for_class, for_atom))[
        1
    ]
    return chosen, ranks, jnp.log(ratios)


def in_class_order(ranks: jax.Array) -> jax.Array:
    """Turns (k, ...) ranks among the atoms that were left into ranks among them all."""
    return (decode(2 * lax.collapse(ranks, 1).astype(jnp.uint32)) >> 1).reshape(ranks.shape)


def tilted_signs(push: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Draws signs in proportion to exp(±push). Returns them, and log cosh(push)."""
    agrees = uniform * (1 + jnp.exp(-2 * jnp.abs(push))) <= 1
    return jnp.where(agrees == (push >= 0), 1, -1).astype(push.dtype), log_cosh(push)


def log_cosh(x: jax.Array) -> jax.Array:
    return jnp.abs(x) + jnp.log((1 + jnp.exp(-2 * jnp.abs(x))) / 2)
