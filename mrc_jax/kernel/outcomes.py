"""Each sample's outcome from its stored responses: the failure test, and then selection.

Only the failures that the test leaves unsettled are gathered for selection.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mrc_jax.kernel.coarse import candidates, responses_of
from mrc_jax.kernel.draws import Supports
from mrc_jax.kernel.failure import FAILED, TIED, FailureTest, Outcomes, doubt, failure_test
from mrc_jax.kernel.selection import Bracket, narrow
from mrc_jax.kernel.signal_model import SignalModel
from mrc_jax.kernel.xla import (
    count,
    fold_selected,
    materialize,
    reduce_rows,
    take,
    take_rows,
    two_smallest,
)
from mrc_jax.model.bounds import rounding_window
from mrc_jax.model.dense import Dense, matmul


class Screened(NamedTuple):
    """N samples after the failure test.

    Attributes:
        responses: (N, p) Ψᵀy.
        planted: (N, S) the planted atoms' responses times their planted signs. Padding is +∞.
        test: (N,) the result of the test.
    """

    responses: jax.Array
    planted: jax.Array
    test: FailureTest

    @property
    def bracket(self) -> Bracket:
        """The S-th largest magnitude lies between the weakest planted atom and the rival."""
        low, spare = jnp.abs(self.planted).min(axis=-1), self.test.spare
        return Bracket(low if spare is None else jnp.where(spare > 0, 0, low), self.test.rival)


def screen(
    model: SignalModel, key: jax.Array, supports: Supports, *, settle: bool = False
) -> Screened:
    """Computes the responses of B blocks, and tests their N = BR samples for failure.

    With `settle`, the test also finds the failures that are a single swap.
    """
    return screen_responses(model, supports, model.responses(key, supports), settle=settle)


def screen_candidates(
    model: SignalModel, key: jax.Array, supports: Supports
) -> tuple[Screened, jax.Array]:
    """Does what `screen` does with `settle`, but only for the planted atoms and the candidates.

    The second result is (B, R) whether each sample's S largest responses are surely among those.
    """
    assert model.rounded is not None
    assert isinstance(model.scored, Dense)
    positions, slots = supports.positions[:, : model.sparsity], model.planted_slots(supports)
    signals = materialize(model.signals(key, supports))
    planted = jnp.where(slots[:, None], matmul(signals, model.scored.take(positions).mT), 0)
    atoms, bounds = candidates(model.rounded, signals, model.scored.shape[1], model.sparsity)
    # Whatever rounding could bring into a tie counts too.
    bounds += 2 * rounding_window(model.largest(supports)[:, None, None], bounds)
    is_planted = (atoms[..., None] == positions[:, None, None]) & slots[:, None, None]
    may_rival = bounds >= jnp.abs(planted).min(axis=-1, keepdims=True)
    wanted = materialize(may_rival & ~is_planted.any(axis=-1))
    # The rest read atom 0, which stays in the cache.
    others = responses_of(model.scored, signals, jnp.where(wanted, atoms, 0))
    responses = jnp.dstack([planted, jnp.where(wanted, others, 0)])
    above_unlisted = jnp.abs(responses) > bounds.min(axis=-1, keepdims=True)
    first = jnp.broadcast_to(jnp.arange(model.sparsity, dtype=jnp.uint32), positions.shape)
    screened = screen_responses(model, supports._replace(positions=first), responses, settle=True)
    return screened, above_unlisted.sum(axis=-1) >= model.planted_count


def screen_responses(
    model: SignalModel, supports: Supports, responses: jax.Array, *, settle: bool
) -> Screened:
    """Does what `screen` does, for (B, R, p) responses that are at hand."""
    positions = supports.positions[:, : model.sparsity]
    planted = model.planted_signs(supports) * take(responses, positions[:, None])
    planted = jnp.where(model.planted_slots(supports)[:, None], planted, jnp.inf)
    weakest, second = materialize(two_smallest(planted))
    found = failure_test(
        model, supports, [responses], weakest[None], second[None] if settle else None
    )
    by_block = Screened(responses, planted, jax.tree.map(lambda x: x[0], found))
    return jax.tree.map(lambda x: lax.collapse(x, 0, 2), by_block)


def outcomes(model: SignalModel, screened: Screened, *, chunk: int) -> Outcomes:
    """Returns the outcomes of samples screened with `settle`, selecting `chunk` at a time."""

    def settle(rows: jax.Array, found: Outcomes) -> Outcomes:
        selected = _select(model, screened, rows)
        return jax.tree.map(lambda old, new: old.at[rows].set(new, mode="drop"), found, selected)

    return fold_selected(settle, screened.test.outcomes, screened.test.unsettled, chunk)


def _select(model: SignalModel, screened: Screened, rows: jax.Array) -> Outcomes:
    """Returns the outcomes of the given rows, from their S largest responses."""
    every = jnp.arange(len(screened.planted), dtype=jnp.uint32)
    filler = rows >= len(every)
    taken, rows = take_rows((screened, every), rows)
    bracket = Bracket(*(jnp.where(filler, 0, end) for end in taken.bracket))
    threshold = narrow(screened.responses, rows, model.planted_count, bracket).high[:, None]
    magnitudes, planted = jnp.abs(taken.responses), taken.planted
    window = rounding_window(taken.test.largest[:, None], threshold, planted.dtype)
    # Two reductions compare with these limits, and XLA must not round them differently for each.
    low, high = materialize((threshold - window, threshold + window))
    # The S largest magnitudes sum to S · threshold, plus whatever stands above the threshold.
    overhang, reaching, above = reduce_rows(
        (lax.add, jnp.maximum(magnitudes - threshold, 0)),
        count(magnitudes >= low),
        count(magnitudes > high),
    )
    real, test = planted < jnp.inf, taken.test
    shortfall, planted_reaching, planted_above = reduce_rows(
        (lax.add, jnp.where(real, threshold - planted, 0)),
        count(real & (jnp.abs(planted) >= low)),
        count(real & (jnp.abs(planted) > high)),
    )
    spare = 0 if test.spare is None else test.spare
    # As in the failure test, a tie goes against the planted atom.
    missed = jnp.minimum(reaching - planted_reaching, model.planted_count - planted_above) - spare
    fewest = jnp.maximum(above - planted_above, model.planted_count - planted_reaching) - spare
    missed, status = jnp.maximum(missed, 0), test.status
    if test.spare is not None:
        # A planted atom that is chosen with no response has an unknown sign.
        zero = rounding_window(test.largest, 0, planted.dtype)
        failed = (missed > 0) | (test.weakest <= zero)
        tied = failed & (fewest <= 0) & (test.weakest >= -zero)
        own = failed * FAILED | tied * TIED | doubt(model, tied, window[:, 0])
        status = jnp.where(spare > 0, own, status)
    status |= doubt(model, missed > jnp.maximum(fewest, 0), window[:, 0])
    return Outcomes(status, jnp.maximum(overhang + shortfall + spare * threshold[:, 0], 0), missed)
