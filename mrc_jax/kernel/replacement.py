"""Evidence on which atoms are wasted, and on what could take their place.

From a random start, thresholding tends to stall with one atom learned twice and two others merged
into one. Moving the spare atom to the residuals that the merged one leaves cures both.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from mrc_jax.kernel.coherence import Neighbours
from mrc_jax.kernel.gradient import Selection
from mrc_jax.kernel.itkm import Fit
from mrc_jax.kernel.manifold import normalize_columns
from mrc_jax.model.dense import Dense

#: Atoms that overlap by more than this may be doing the same work.
NEAR = 0.5
# They are if they overlap by this much, or their coefficients correlate by this much, or one adds
# under this multiple of the energy that any direction would.
_TWINS, _CORRELATED, _BACKGROUND = 0.98, 0.2, 8.0
_CANDIDATES = 32
# A merged atom and its residual tie on the signal itself. This much of the signal breaks the tie.
_NUDGE = 0.1


class Evidence(NamedTuple):
    """Sums over signals, (p,) each, of an atom's coefficient x and its nearest atom's x'.

    Attributes:
        power: Σ x².
        shared: Σ x x', with the nearest atom's sign made to agree. Two copies of one true atom
            split its coefficient, and make this large. Two true atoms do not, however coherent.
        leftover: The sum of the residuals' energy for each dimension, over the signals that chose
            the atom. An atom that only shadows its neighbour explains little more than that.
    """

    power: jax.Array
    shared: jax.Array
    leftover: jax.Array


def gather_evidence(chosen: Selection, fit: Fit, neighbours: Neighbours) -> Evidence:
    assert chosen.atoms is not None
    p, x, atoms = len(neighbours.atom), fit.coefficients, chosen.atoms.astype(jnp.int32)
    is_nearest = neighbours.atom[chosen.atoms][:, :, None] == atoms[:, None]
    nearest = jnp.sum(jnp.where(is_nearest, x[:, None], 0), axis=2)
    left = jnp.broadcast_to(jnp.mean(fit.residuals**2, axis=1, keepdims=True), x.shape)
    power, shared, leftover = chosen.sum_by_atom(jnp.stack([x * x, x * nearest, left], axis=2), p).T
    return Evidence(power, shared * jnp.sign(neighbours.overlap), leftover)


def repeats(evidence: Evidence, neighbours: Neighbours) -> jax.Array:
    """Returns which atoms are the weaker of a pair that does the work of one."""
    (power, shared, leftover), overlap = evidence, jnp.abs(neighbours.overlap)
    other, later = power[neighbours.atom], jnp.arange(len(power)) > neighbours.atom
    splits = 2 * shared > _CORRELATED * (power + other)
    shadows = (2 * power < other) & (power * (1 - overlap**2) < _BACKGROUND * leftover)
    weaker = (power < other) | ((power == other) & later)
    return weaker & ((overlap > _TWINS) | ((overlap > NEAR) & (splits | shadows)))


def propose(dictionary: Dense, signals: jax.Array, fit: Fit) -> tuple[jax.Array, jax.Array]:
    """Returns unit candidates from the largest residuals, and the energy that each would explain.

    Energy that an atom could have explained, had thresholding not missed it, does not count.
    """
    count, energies = min(_CANDIDATES, len(signals)), jnp.sum(fit.residuals**2, axis=1)
    groups = energies[: len(signals) // count * count].reshape(-1, count)
    rows = groups.argmax(axis=0) * count + jnp.arange(count)
    missed = jnp.max(dictionary.analyze(fit.residuals[rows]) ** 2, axis=1)
    candidates = fit.residuals[rows] + _NUDGE * signals[rows]
    rounding = 1e-6 * jnp.sum(signals[rows] ** 2, axis=1)
    return normalize_columns(candidates.T).T, energies[rows] - missed - rounding
