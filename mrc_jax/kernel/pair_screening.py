"""Upper bounds on the failure probability of every pair, from matrix products.

With the notation of `pairs`, competitor j beats planted atom i if Σ_l x_l a_l + noise ≥ 0. The
other coefficients land on distinct atoms. Drawing those atoms with replacement can only raise the
moment-generating function, because every cosh(θ c_t a_l) increases with |a_l|. So

    log P(j beats i) ≤ Σ_t K(θ c_t) + θ² v / 2 − θ · lead    for every θ ≥ 0,

where v is the variance of the noise, and K(u) = log mean_l cosh(u a_l). With g = Dᵀψ,

    cosh(u a_l) = cosh(u g_il) cosh(u g_jl) − s sinh(u g_il) sinh(u g_jl),

so two matrix products give K(u) for a whole tile of pairs. K is evaluated on a grid of u. It is
convex, so linear interpolation between the grid points keeps the inequality.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.kernel.pairs import PairModel, Slots
from mrc_jax.kernel.xla import materialize
from mrc_jax.model.dense import matmul

# The grid of u = θ · max c_t, in multiples of the u that is optimal for a Gaussian sum.
_GRID = 2 ** (np.arange(-4, 4) / 2)
# Upper bound on the float32 error of a difference of two products, relative to the larger one.
_PRODUCT_ERROR = 1e-4


class Interpolation(NamedTuple):
    """Weights that bound Σ_t K(θ_n c_t) by the J grid values of K, for one entry of `extremes`.

    Attributes:
        largest: The largest c_t, so that θ_n = u_n / `largest`.
        energy: Σ c_t².
        chords: (J, J) the weight of each grid value, for the terms with θ_n c_t ≥ u_0.
        small_sums: (J,) Σ θ_n c_t / u_0 over the other terms.
        small_squares: (J,) Σ (θ_n c_t / u_0)² over the same terms.
    """

    largest: Any
    energy: Any
    chords: Any
    small_sums: Any
    small_squares: Any


def make_interpolation(coefficients: np.ndarray) -> Interpolation:
    """Returns the weights for the `coefficients` c_t that lie on neither atom of a pair."""
    largest = coefficients.max() if len(coefficients) else 1.0
    arguments = np.outer(_GRID, coefficients / largest)
    is_small = arguments < _GRID[0]
    hat_functions = [np.interp(arguments, _GRID, column) for column in np.eye(len(_GRID))]
    chords = np.sum(np.array(hat_functions) * ~is_small, axis=2).T
    fractions = arguments / _GRID[0] * is_small
    weights = chords, fractions.sum(axis=1), np.sum(fractions**2, axis=1)
    return Interpolation(*map(np.float32, (largest, np.sum(coefficients**2), *weights)))


def bound_pair_tile(
    pairs: PairModel,
    interpolations: tuple[Interpolation, ...],
    atoms: jax.Array,
    has_cross_talk: bool,
) -> jax.Array:
    """Returns the log bounds of all pairs between two sets of N atoms.

    Args:
        pairs: The problem.
        interpolations: One for each of `pairs.extremes`.
        atoms: (2, N) the two sets.
        has_cross_talk: Whether k > 1. Otherwise K has no weight, and is not computed.

    Returns:
        (2, 2, N, N), indexed by the set of the planted atom, the competitor's sign (+, −), the atom
        of the first set, and the atom of the second set.
    """
    rows, count = pairs.rows(atoms), atoms.shape[1]
    is_other = jnp.arange(rows.shape[2], dtype=jnp.uint32)[None, None] != atoms[:, :, None]
    signs = jnp.array([1, -1], rows.dtype)[:, None, None]
    noise_variance = 0.0 if pairs.noise is None else pairs.noise**2

    # Any grid gives valid bounds. This one is centred on the optimum for the tile's typical pair.
    typical, extreme = interpolations[0], pairs.extremes[0]
    variance = typical.energy * jnp.mean(jnp.where(is_other, rows, 0) ** 2) + noise_variance
    tilt = (extreme.planted - extreme.rival) / (2 * jnp.maximum(variance, pairs.slack**2))
    grid = tilt * typical.largest * _GRID.astype(rows.dtype)
    log_means = jnp.zeros((len(_GRID), 2, count, count), rows.dtype)
    if has_cross_talk:
        log_means = lax.map(functools.partial(_compute_log_means, rows, is_other, signs), grid)

    pair_variance = jnp.zeros_like(log_means[0])
    if pairs.noise is not None:
        first, second = pairs.scored.take(atoms)
        distances = 2 - 2 * signs * matmul(first, second.T)[None]
        pair_variance = noise_variance * (distances + _PRODUCT_ERROR / 100)

    # For planted atom i and competitor j: ⟨ψ_i, d_j⟩, ⟨ψ_j, d_i⟩, ⟨ψ_i, d_i⟩ and ⟨ψ_j, d_j⟩.
    forward = jnp.stack([rows[0][:, atoms[1]], rows[1][:, atoms[0]].T])[:, None]
    alignments = pairs.alignment[atoms]
    own = jnp.stack(jnp.broadcast_arrays(alignments[0, :, None], alignments[1, None]))[:, None]
    planted_term = own - signs[None] * forward[::-1]
    competitor_term = jnp.abs(signs[None] * own[::-1] - forward)

    def bound_extreme(slots: Slots, interpolation: Interpolation) -> jax.Array:
        lead = slots.planted * planted_term - slots.rival * competitor_term - pairs.slack
        cumulants = _interpolate_cumulants(log_means, interpolation)
        tilts = grid / interpolation.largest
        return _minimize_exponent(tilts, cumulants, pair_variance, lead) + slots.log_count

    return functools.reduce(jnp.logaddexp, map(bound_extreme, pairs.extremes, interpolations))


def _compute_log_means(
    rows: jax.Array, is_other: jax.Array, signs: jax.Array, argument: jax.Array
) -> jax.Array:
    """Returns (2, N, N) K(`argument`) for each sign, without the entries of a pair's own atoms."""
    growth = materialize(jnp.exp(argument * rows))
    cosh, sinh = (jnp.where(is_other, growth + sign / growth, 0) / 2 for sign in (1, -1))
    even, odd = matmul(cosh[0], cosh[1].T)[None], matmul(sinh[0], sinh[1].T)[None]
    log_means = jnp.log(((1 + _PRODUCT_ERROR) * even - signs * odd) / max(rows.shape[2] - 2, 1))
    # After an overflow, |a_l| ≤ 2 still bounds K.
    return jnp.where(jnp.isfinite(log_means), log_means, 2 * argument)


def _interpolate_cumulants(log_means: jax.Array, weights: Interpolation) -> list[jax.Array]:
    """Returns an upper bound on Σ_t K(θ_n c_t) for each θ_n of the grid."""
    cumulants = []
    for n in range(len(_GRID)):
        # Below the grid, K is convex in u, and exp K is convex in u².
        total = jnp.fmin(
            weights.small_sums[n] * log_means[0], weights.small_squares[n] * jnp.expm1(log_means[0])
        )
        cumulants.append(sum((weights.chords[n, i] * log_means[i] for i in range(n + 1)), total))
    return cumulants


def _minimize_exponent(
    tilts: jax.Array, cumulants: list[jax.Array], variance: jax.Array, lead: jax.Array
) -> jax.Array:
    """Minimises cumulant(θ) + θ² · variance / 2 − θ · lead, for a piecewise linear cumulant."""
    minimum = jnp.zeros_like(lead)
    start: Any = 0.0
    previous = jnp.zeros_like(variance)
    for stop, cumulant in zip(jnp.unstack(tilts), cumulants, strict=True):
        slope = ((cumulant - previous) / (stop - start))[None]
        tilt = jnp.clip((lead - slope) / jnp.maximum(variance, 1e-30)[None], start, stop)
        exponent = (
            previous[None] + slope * (tilt - start) + tilt * (tilt * variance[None] / 2 - lead)
        )
        minimum = jnp.minimum(minimum, exponent)
        start, previous = stop, cumulant
    return minimum
