"""Weighted samples that nearly all fail, however rarely the model's do.

A failure is a union of events, one for each pair of a planted atom and a signed rival. A sample
draws a pair and its two coefficients, and tilts the rest of x and the noise until the rival wins.
It then shares its weight among all the pairs that win in it, so that none is counted twice.

Placing the coefficients costs less than the p responses do. So a sample makes several tilted
draws, keeps one in proportion to its weight, and takes their mean weight.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mrc_jax.kernel.draws import Supports, draw_noise, normals, threefry
from mrc_jax.kernel.outcomes import Screened, screen_responses
from mrc_jax.kernel.pairs import Duel, PairModel, Slots
from mrc_jax.kernel.signal_model import SignalModel
from mrc_jax.kernel.tilting import in_class_order, tilted_classes, tilted_signs, uniforms
from mrc_jax.kernel.xla import add_up, count, materialize, reduce_rows, take

#: The tilted draws that a sample chooses among.
DRAWS = 16
# A sample's slots in its stream: its own choices, its draws' noise, and then their coefficients.
_CHOICE_SLOTS = 3
_FIRST_COEFFICIENT_SLOT = _CHOICE_SLOTS + DRAWS
# A row of rivals is cut into this many parts to be searched.
_PARTS = 32


class Discrete(NamedTuple):
    """A law on 0 … n − 1, whose chances are whole multiples of 2⁻³¹.

    Attributes:
        ends: (n,) their running sums, in those multiples.
        log_ratios: (n,) the logarithm of each outcome's weight: its chance under the model, or
            one if the outcomes are to be summed, over its chance here.
    """

    ends: jax.Array
    log_ratios: jax.Array

    def draw(self, word: jax.Array) -> tuple[jax.Array, jax.Array]:
        found = jnp.searchsorted(self.ends, word >> 1, side="right").astype(jnp.uint32)
        return found, self.log_ratios[found]


class PairLaw(NamedTuple):
    """The proposal distribution over pairs.

    Attributes:
        atoms: The distribution of the planted atom.
        masses: (p, 2p) the relative probability of each signed rival, given the planted atom. None
            stands for the uniform distribution over the other atoms and both signs.
    """

    atoms: Discrete
    masses: jax.Array | None


class SlotLaw(NamedTuple):
    """Which coefficients a pair has.

    Attributes:
        planted: The planted atom's place in c.
        rival: The rival's, of which the last stands for none.
        groups: (k,) which of the `PairModel`'s values stands for each coefficient.
    """

    planted: Discrete
    rival: Discrete
    groups: jax.Array


class Weighted(NamedTuple):
    """N samples.

    Attributes:
        log_weight: Under these weights, means of what only failures have are the model's.
        screened: Their responses, and the failure test.
        supports: Their positions and signs.
        normals: (N, m) their noise over σ, or (N, 0).
    """

    log_weight: jax.Array
    screened: Screened
    supports: Supports
    normals: jax.Array


class FailureModel(NamedTuple):
    """All that a device needs to draw a problem's failures."""

    model: SignalModel
    pairs: PairModel
    law: PairLaw
    slots: SlotLaw


class _Draws(NamedTuple):
    """Each of N pairs' tilted draws.

    Attributes:
        positions: (k, DRAWS, N) their atoms.
        signs: Their signs, likewise.
        along: (DRAWS, N) their noise along the duel's direction, in standard deviations.
        log_weights: (DRAWS, N) their weights, which are zero unless the rival wins.
    """

    positions: jax.Array
    signs: jax.Array
    along: jax.Array
    log_weights: jax.Array


def draw_failures(failures: FailureModel, key: jax.Array, samples: jax.Array) -> Weighted:
    """Draws the samples of the given indices."""
    model, pairs, law, slots = failures
    choices = jnp.arange(_CHOICE_SLOTS, dtype=jnp.uint32)[:, None]
    words, _ = materialize(threefry(key, samples[None], choices))
    _, fractions = materialize(uniforms(key, samples[None], choices, jnp.float32))
    atoms, for_atom = law.atoms.draw(words[0])
    planted_slot, for_planted = slots.planted.draw(words[1])
    rival_slot, for_slot = slots.rival.draw(words[2])
    signed_rivals, for_rival = _draw_rivals(pairs, law, atoms, fractions[0], fractions[1])

    c, places = model.coefficients, jnp.arange(len(model.coefficients), dtype=jnp.uint32)[:, None]
    is_planted, is_rival = places == planted_slot[None], places == rival_slot[None]
    is_other = ~is_planted & ~is_rival & (c > 0)[:, None]
    repeats = jax.ops.segment_sum(is_other.astype(c.dtype), slots.groups, len(pairs.values))
    own = Slots(c[planted_slot], jnp.append(c, jnp.zeros_like(c[0]))[rival_slot], repeats)
    duel = pairs.duel(atoms, signed_rivals, own)
    fixed = jnp.where(is_rival, pairs.split(signed_rivals)[0][None], atoms[None])
    draws = _tilted_draws(failures, duel, key, samples, fixed, is_planted, is_other)

    heaviest = jnp.maximum(draws.log_weights.max(axis=0), jnp.finfo(c.dtype).min)
    weights = jnp.exp(draws.log_weights - heaviest[None])
    kept, _ = _pick(weights.T, fractions[2])
    positions, signs = (take(x, kept[None, None], axis=1)[:, 0].T for x in draws[:2])
    supports = Supports(samples, positions, signs)
    responses, noise = _respond(model, key, supports, duel, take(draws.along, kept[None], 0)[0])
    screened = screen_responses(model, supports, responses[:, None], settle=True)
    weight = add_up(weights) / DRAWS * _share(model, pairs, supports, screened, planted_slot)
    log_weight = for_atom + for_rival + for_planted + for_slot + heaviest + jnp.log(weight)
    return Weighted(log_weight, screened, supports, noise)


def _tilted_draws(
    failures: FailureModel,
    duel: Duel,
    key: jax.Array,
    samples: jax.Array,
    fixed: jax.Array,
    is_planted: jax.Array,
    is_other: jax.Array,
) -> _Draws:
    """Places the other coefficients. The last three arguments are (k, N), the first of atoms."""
    c = failures.model.coefficients
    draws = jnp.arange(DRAWS, dtype=jnp.uint32)[:, None]
    places = jnp.arange(len(c), dtype=jnp.uint32)[:, None, None]
    first = _FIRST_COEFFICIENT_SLOT + 2 * (DRAWS * places + draws[None])
    chosen, ranks, log_ratios = tilted_classes(
        _table(duel, failures.slots.groups, is_other)[:, :, None],
        duel.classes.sizes[:, None],
        *materialize(uniforms(key, samples[None, None], first, c.dtype)),
    )
    atoms = duel.classes.atoms(chosen, jnp.where(is_other[:, None], in_class_order(ranks), 0))
    positions = materialize(jnp.where(is_other[:, None], atoms, fixed[:, None]))
    rows = lax.broadcasted_iota(jnp.uint32, positions.shape, 2)
    overlaps = duel.overlaps.at[rows, positions].get(mode="promise_in_bounds")
    # The planted atom's own term is in the lead, and its sign is positive.
    terms = materialize(jnp.where(is_planted, 0, c[:, None])[:, None] * overlaps)
    for_sign = materialize(uniforms(key, samples[None, None], first + 1, c.dtype)[0])
    signs, log_means = tilted_signs(duel.tilt[None, None] * terms, for_sign)
    signs = jnp.where(is_planted[:, None], 1, signs)

    tilt, spread = duel.tilt[None], duel.spread[None]
    along = tilt * spread + normals(*threefry(key, samples[None], _CHOICE_SLOTS + draws))[0]
    total = _total(spread * along, signs * terms)
    log_weights = _total((tilt * spread) ** 2 / 2 - tilt * total, log_ratios + log_means)
    return _Draws(
        positions, signs, along, jnp.where(total >= duel.lead[None], log_weights, -jnp.inf)
    )


def _draw_rivals(
    pairs: PairModel, law: PairLaw, atoms: jax.Array, for_part: jax.Array, for_rival: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns a signed rival for each atom, and minus the logarithm of its probability."""
    if law.masses is None:
        p = len(pairs.alignment)
        rivals = jnp.arange(2 * p, dtype=jnp.uint32)[None] % p
        masses = (rivals != atoms[:, None]).astype(for_part.dtype)
    else:
        masses = law.masses.at[atoms].get(mode="promise_in_bounds")
    masses = jnp.pad(masses, ((0, 0), (0, -masses.shape[1] % _PARTS)))
    parts = masses.reshape(len(atoms), _PARTS, -1)
    column, of_column = _pick(add_up(parts, 1), for_part)
    part, of_part = _pick(take(parts, column[:, None, None])[..., 0], for_rival)
    return part * parts.shape[2] + column, -jnp.log(of_column * of_part)


def _pick(masses: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Chooses one entry of each row in proportion to its mass. Returns it, and its chance."""
    running = jnp.cumsum(masses, axis=1)
    # Rounding may make the running sums uneven, and must not choose an entry that has no mass.
    total = jnp.where(masses > 0, running, 0).max(axis=1)
    chosen = jnp.argmax((running >= (uniform * total)[:, None]) & (masses > 0), axis=1)
    return chosen.astype(jnp.uint32), take(masses, chosen[:, None])[:, 0] / total


def _table(duel: Duel, groups: jax.Array, is_other: jax.Array) -> jax.Array:
    """Returns (k, L, N) affinities: each coefficient's odds, shared with the later ones.

    An atom that they all want then goes to each equally often, and not always to the first.
    """
    odds = duel.others.odds(duel.tilt)[groups] * is_other[:, None]
    return lax.scan(lambda later, x: (later + x, x / (1 + later)), 0 * odds[0], odds, reverse=True)[
        1
    ]


def _respond(
    model: SignalModel, key: jax.Array, supports: Supports, duel: Duel, along: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns the responses and the normals, whose part along the duel's direction is given."""
    if duel.direction is None or model.noise is None:
        return model.responses(key, supports)[:, 0], jnp.zeros((len(along), 0), along.dtype)
    unit = duel.direction * (model.noise / jnp.maximum(duel.spread, 1e-30))[:, None]
    noise = draw_noise(key, supports.blocks, size=unit.shape[1])
    noise += unit * (along - jnp.sum(noise * unit, axis=1))[:, None]
    return model.scored.analyze(model.clean_signals(supports)[:, 0] + model.noise * noise), noise


def _share(
    model: SignalModel, pairs: PairModel, supports: Supports, screened: Screened, slot: jax.Array
) -> jax.Array:
    """Returns the share of each sample that belongs to the pair which it was drawn for.

    The planted atoms that lose share it equally, and so do the rivals that beat each of those.
    """
    level = take(screened.planted, slot[:, None]) - pairs.slack
    responses = screened.responses
    own = take(responses, supports.positions[:, : model.sparsity])
    own = jnp.where(model.planted_slots(supports), own, jnp.nan)
    every, planted = (
        sum(reduce_rows(count(r >= level), count(-r >= level))) for r in (responses, own)
    )
    losers = jnp.sum(screened.planted - pairs.slack <= screened.test.rival[:, None], axis=1)
    return 1 / (jnp.maximum(every - planted, 1) * jnp.maximum(losers, 1)).astype(level.dtype)


def _total(start: jax.Array, terms: jax.Array) -> jax.Array:
    """Sums in a loop of two turns at least, whose result XLA must store.

    That keeps Threefry out of later maxima, which JAX 0.10 would never finish compiling.
    """
    terms = jnp.concatenate([start[None], terms])
    return lax.scan(lambda total, term: (total + term, None), jnp.zeros_like(start), terms)[0]
