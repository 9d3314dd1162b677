"""The tilt θ under which a sum Z = Σ_t ±c_t a_(atom t) typically reaches a level, for N rows a.

The ideal tilted law weighs an arrangement by Π cosh(θ c_t a_(atom t)), and normalising that is a
permanent. Sinkhorn's scaling approximates it. No estimate rests on this: it only decides where the
samples go, and their weights are exact.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mrc_jax.kernel.classes import Classes
from mrc_jax.kernel.tilting import log_cosh
from mrc_jax.kernel.xla import add_up

_SINKHORN_ROUNDS = 3
# After θ = 0, the search begins at a Gaussian sum's θ. It ends within 4% of the best one, if that
# is up to 50 times more or less.
_FACTORS = [0, 1, *(8 ** (sign / 2**n) for n in range(6) for sign in (1, -1))]
# Affinities are kept within this many e-folds of one, and so within float32's range.
_LOG_RANGE = 30.0
_SMALLEST_VARIANCE = 1e-12


class Sum(NamedTuple):
    """Z, for N rows.

    Attributes:
        values: (U,) the coefficients, with those of about one size taken together.
        repeats: (U, N) how many there are of each.
        levels: (L, N) the sizes of a.
        sizes: (L, N) how many atoms have each.
        last: (N,) the level of the n-th largest atom, for n coefficients.
    """

    values: jax.Array
    repeats: jax.Array
    levels: jax.Array
    sizes: jax.Array
    last: jax.Array

    @classmethod
    def of(cls, values: jax.Array, repeats: jax.Array, classes: Classes) -> "Sum":
        levels, sizes = classes.levels, classes.sizes
        enough = lax.cumsum(sizes, reverse=True) >= jnp.maximum(repeats.sum(axis=0), 1)[None]
        return cls(values, repeats, levels, sizes, jnp.where(enough, levels, 0).max(axis=0))

    def odds(self, tilt: jax.Array) -> jax.Array:
        """Returns (U, L, N) the odds that a coefficient wants an atom of each class."""
        return self._balance(tilt)[0]

    def chernoff(
        self, level: jax.Array, own: jax.Array, noise: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Returns the best θ, and the logarithm of its bound on P(Z ± `own` + noise ≥ `level`).

        `noise` is the variance of a Gaussian term.
        """
        square = jnp.sum(self.sizes * self.levels**2, axis=0) / jnp.maximum(self.sizes.sum(0), 1)
        variance = noise + square * jnp.sum(self.repeats * self.values[:, None] ** 2, axis=0)
        guess = jnp.maximum(level - jnp.abs(own), 0) / jnp.maximum(variance, _SMALLEST_VARIANCE)

        # The bound is convex in θ. Each round tries a factor to either side of the best so far.
        def attempt(state: tuple[jax.Array, ...], factor: jax.Array) -> tuple[Any, jax.Array]:
            best, least = state
            tilt = jnp.where(factor > 0, best * factor, 0)
            bound = (
                self._balance(tilt)[1] + log_cosh(tilt * own) + tilt * (tilt * noise / 2 - level)
            )
            better = (bound < least) & (factor > 0)
            return (jnp.where(better, tilt, best), jnp.where(better, bound, least)), bound

        (tilt, least), (untilted, *_) = lax.scan(
            attempt, (guess, guess + jnp.inf), jnp.float32(_FACTORS)
        )
        return jnp.where(least < untilted, tilt, 0), jnp.minimum(least - untilted, 0)

    def _balance(self, tilt: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Returns the odds, and log E exp(θZ) up to a constant."""
        # Under a strong tilt, the n coefficients take the n largest atoms. Measured from the last
        # of those, the affinities are nearly scaled already.
        push = self.values[:, None] * tilt[None]
        base = log_cosh(push * self.last[None])
        logs = log_cosh(push[:, None] * self.levels[None]) - base[:, None]
        # Below the top level, which is exact, a term may lie half a step to either side.
        inner = self.levels < self.levels[-1:]
        logs += jnp.where(inner[None], log_cosh(push * self.levels[None, 1] / 2)[:, None], 0)
        affinity = jnp.exp(jnp.clip(logs, -_LOG_RANGE, _LOG_RANGE))

        def improve(_: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            supply = affinity * (self.sizes / (1 + state[1]))[None]
            scale = 1 / jnp.maximum(add_up(supply, axis=1), 1e-20)
            return scale, add_up((self.repeats * scale)[:, None] * affinity)

        scale, demand = lax.fori_loop(0, _SINKHORN_ROUNDS, improve, (base, affinity.max(axis=0)))
        clipped = jnp.where(self.repeats[:, None] > 0, logs - _LOG_RANGE, 0).max(axis=0, initial=0)
        by_atom = add_up(self.sizes * (jnp.log1p(demand) + clipped))
        return affinity * scale[:, None], by_atom + add_up(self.repeats * (base - jnp.log(scale)))
