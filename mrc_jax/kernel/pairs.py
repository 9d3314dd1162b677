"""Pairs of a planted atom i and a rival j with a sign s, and bounds on how often j beats i.

With i's sign taken as positive, j beats it when s r_j − r_i = Σ_l x_l a_l + noise reaches zero,
where a_l = s ⟨ψ_j, d_l⟩ − ⟨ψ_i, d_l⟩. A *signed rival* is j for s = 1, and p + j for s = −1. If
S = p there are none, and a planted atom is its own, with s = 0: it must only keep its sign.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from mrc_jax.kernel.classes import Classes, classify
from mrc_jax.kernel.coherence import gram_columns
from mrc_jax.kernel.saddle import Sum
from mrc_jax.kernel.xla import take
from mrc_jax.model.dictionary import Dictionary


class Slots(NamedTuple):
    """The coefficients of N pairs, or of all alike.

    Attributes:
        planted: The planted atom's.
        rival: The rival's, or zero.
        repeats: (U, N) how many others there are of each of the `PairModel`'s `values`.
        log_count: The logarithm of how many times more often they occur than a rival with c_{S+1}.
    """

    planted: jax.Array
    rival: jax.Array
    repeats: jax.Array
    log_count: jax.typing.ArrayLike = 0.0


class Duel(NamedTuple):
    """N pairs, each with the tilt under which its rival wins about half of the time.

    Attributes:
        overlaps: (N, p) a.
        classes: Those of a, without the pair's own atoms.
        others: The other coefficients' sum.
        lead: How far the planted atom's own term puts it ahead, less the slack.
        direction: (N, m) sψ_j − ψ_i, if there is noise.
        spread: The standard deviation of the noise along it.
        tilt: θ.
        log_bound: Chernoff's bound on the chance that the rival wins.
    """

    overlaps: jax.Array
    classes: Classes
    others: Sum
    lead: jax.Array
    direction: jax.Array | None
    spread: jax.Array
    tilt: jax.Array
    log_bound: jax.Array


class PairModel(NamedTuple):
    """What the pairs of a problem are made from.

    Attributes:
        dictionary: D.
        scored: Ψ.
        transposed: DᵀΨ, if that is the cheaper way to its columns.
        noise: σ, or None for none.
        alignment: (p,) each ⟨ψ_i, d_i⟩.
        values: (U,) the coefficients, with those of about one size taken together.
        extremes: The coefficients with which a pair fails most. The planted atom has c_S. The
            rival has c_{S+1}; or less or none, which leaves c_{S+1} to push it from elsewhere.
        rivals: Whether S < p.
        slack: A rival wins if it comes this close, so that rounding hides no failure.
    """

    dictionary: Dictionary
    scored: Dictionary
    transposed: Dictionary | None
    noise: jax.Array | None
    alignment: jax.Array
    values: jax.Array
    extremes: tuple[Slots, ...]
    rivals: jax.Array
    slack: jax.Array

    def rows(self, atoms: jax.Array) -> jax.Array:
        """Returns Dᵀψ_i for N atoms."""
        return gram_columns(self.dictionary, self.scored, self.transposed, atoms)

    def split(self, signed_rivals: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns j and s."""
        p = len(self.alignment)
        signs = jnp.where(signed_rivals < p, 1, -1) * self.rivals
        return signed_rivals % p, signs.astype(self.alignment.dtype)

    def duel(self, atoms: jax.Array, signed_rivals: jax.Array, slots: Slots) -> Duel:
        rivals, signs = self.split(signed_rivals)
        overlaps = signs[:, None] * self.rows(rivals) - self.rows(atoms)
        classes = classify(overlaps, atoms, rivals)
        lead = -slots.planted * take(overlaps, atoms[:, None])[:, 0] - self.slack
        rival_term = slots.rival * take(overlaps, rivals[:, None])[:, 0]
        direction, spread = None, jnp.zeros_like(lead)
        if self.noise is not None:
            direction = signs[:, None] * self.scored.take(rivals) - self.scored.take(atoms)
            spread = self.noise * jnp.linalg.norm(direction, axis=1)
        others = Sum.of(self.values, slots.repeats, classes)
        best = others.chernoff(lead, rival_term, spread**2)
        return Duel(overlaps, classes, others, lead, direction, spread, *best)

    def log_bounds(self, atoms: jax.Array, signed_rivals: jax.Array) -> jax.Array:
        """Returns N pairs' bounds, summed over the extremes."""
        each = (self.duel(atoms, signed_rivals, x).log_bound + x.log_count for x in self.extremes)
        return functools.reduce(jnp.logaddexp, each)
