"""The failure test: the weakest planted response against the strongest of the others.

Most failures only swap those two. The test then gives the excess as well, without any selection.

A signal with fewer than S planted atoms has *spare places*, which other atoms may take. It fails
if more others than that reach its weakest. The test can only show that it succeeds, and leaves its
failure to selection.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.kernel.draws import Supports
from mrc_jax.kernel.signal_model import SignalModel
from mrc_jax.kernel.xla import Reduction, count, materialize, reduce_rows, two_smallest
from mrc_jax.model.bounds import rounding_window
from mrc_jax.model.hadamard import butterfly, hadamard_matrix, mix

# XLA does not fuse a longer sum into the pass.
_MAX_FUSED_SUPPORT = 16
# The weakest planted response of a signal that has none. Unlike infinity, it has a finite window.
_UNREACHABLE = 1e30

#: The bits of a sample's status. It failed; it did so only by a tie; and rounding may have decided
#: that or its misses, so that the host must judge it again.
FAILED, TIED, DOUBTFUL = (np.uint8(bit) for bit in (1, 2, 4))


class Outcomes(NamedTuple):
    """Per sample: its status bits, its excess, and how many planted atoms it missed."""

    status: jax.Array
    excess: jax.Array
    missed: jax.Array


class FailureTest(NamedTuple):
    """Per sample, the result of the failure test.

    Attributes:
        weakest: The smallest planted response, times its planted sign.
        rival: The largest magnitude among the other atoms.
        status: Its bits. Whatever rounding cannot separate counts as a tie, and so as a failure.
        unsettled: Whether it may have lost more than that one atom, or has a wrong sign.
        largest: Its c_1, which sets the scale of rounding.
        spare: Its spare places, if any signal can have some.
    """

    weakest: jax.Array
    rival: jax.Array
    status: jax.Array
    unsettled: jax.Array
    largest: jax.Array
    spare: jax.Array | None

    @property
    def has_spare_places(self) -> jax.Array | bool:
        return self.spare is not None and self.spare > 0

    @property
    def may_have_excess(self) -> jax.Array:
        """Whether it may have failed, or has spare places."""
        return (self.status != 0) | self.has_spare_places

    def for_status(self) -> "FailureTest":
        """Returns the test with nothing `unsettled` but what may change a status."""
        return self._replace(unsettled=(self.status != 0) & self.has_spare_places)

    @property
    def outcomes(self) -> Outcomes:
        """The outcomes, which are final unless `unsettled`."""
        excess = jnp.maximum(self.rival - self.weakest, 0)
        if self.spare is not None:
            excess = jnp.where(self.spare > 0, self.rival, excess)
        return Outcomes(self.status, excess, (self.status & FAILED).astype(jnp.int32))


def doubt(model: SignalModel, close: jax.Array, window: jax.Array) -> jax.Array:
    """Returns the status bit for responses that are `close`: within `window` of each other.

    On a lattice that is coarser than the window they can only be equal, and leave no doubt.
    """
    return jnp.where(close & (2 * window >= model.spacing), DOUBTFUL, np.uint8(0))


def failure_test(
    model: SignalModel,
    supports: Supports,
    responses: Sequence[jax.Array],
    weakest: jax.Array,
    second: jax.Array | None,
) -> FailureTest:
    """Tests samples in one pass over their responses.

    Args:
        model: The model that they were drawn from.
        supports: Those of B blocks.
        responses: n arrays, each of shape (B, ..., p).
        weakest: (n, B, ...) each sample's smallest planted response, times its sign.
        second: The next smallest. Without it the pass is quicker, and settles no failure.
    """
    dtype = responses[0].dtype

    def by_sample(of_blocks: jax.Array) -> jax.Array:
        return lax.broadcast_in_dim(of_blocks, weakest.shape, (1,))

    largest, spare = jax.tree.map(
        by_sample, (model.largest(supports), model.spare_places(supports))
    )
    if spare is not None:
        weakest = jnp.minimum(weakest, _UNREACHABLE)
        second = None if second is None else jnp.where(spare > 0, weakest, second)
    window = rounding_window(largest, weakest, dtype)
    planted = planted_mask(model, supports, responses[0].shape)
    # Integer maxima vectorise, and float maxima do not because of NaN. Without its sign, a float
    # is ordered as its bits are.
    signed, unsigned = (jnp.dtype(f"{kind}{dtype.itemsize}") for kind in "iu")
    sizes = [r.view(signed) & jnp.where(planted, 0, jnp.iinfo(signed).max) for r in responses]
    reductions: list[Reduction] = [(lax.max, x) for x in sizes]
    if second is not None:
        lowered = second - rounding_window(largest, second, dtype)
        levels = jnp.where(jnp.isinf(second), second, lowered).view(signed)[..., None]
        reductions += [count(x >= level) for x, level in zip(sizes, levels, strict=True)]
    if len(reductions) > 1:
        found = reduce_rows(*reductions)
    else:  # A reduction needs two results to be quick: here the most positive and most negative.
        bits = jnp.where(planted, 0, responses[0].view(signed))
        positive, negative = reduce_rows((lax.max, bits), (lax.max, bits.view(unsigned)))
        found = (jnp.maximum(positive, negative.view(signed) & jnp.iinfo(signed).max),)
    rival = jnp.stack(found[: len(sizes)]).view(dtype)
    # `tied` is derived from `failed`, so that every failure is either clear or evaluated again. Two
    # separate comparisons with the window could round differently at its edge.
    margin = weakest - rival
    failed = margin <= window
    tied = failed & (margin >= -window)
    unsettled, others = failed, None if second is None else jnp.stack(found[len(sizes) :])
    if others is not None:
        unsettled = failed & ((others > 1) | (weakest <= window))
    if spare is not None:
        if others is not None:
            failed &= (spare == 0) | (others > spare) | (weakest <= window)
        tied &= spare == 0
        unsettled = jnp.where(spare > 0, failed | (spare > 1), unsettled)
    status = failed * FAILED | tied * TIED | doubt(model, tied, window)
    return FailureTest(weakest, rival, status, unsettled, largest, spare)


def can_fuse(model: SignalModel) -> bool:
    """Whether `fused_failure_test` applies."""
    return model.gram is not None and model.gram.stored and model.support_size <= _MAX_FUSED_SUPPORT


def fused_failure_test(
    model: SignalModel, supports: Supports, *, settle: bool = False
) -> FailureTest:
    """Tests short supports without storing a response. The result has shape (B, R).

    One pass reads a block's k columns of the Gram matrix, mixes them into its R responses in
    registers, and finds their rivals. With `settle`, it also finds the single swaps.
    """
    assert model.gram is not None
    k, size = len(model.coefficients), model.block_size
    weights = model.weights(supports)
    weakest, second = _weakest_planted(model, supports, weights)
    groups = [
        model.gram.combine(supports.positions[:, g:k:size], weights[:, g::size])
        for g in range(size)
    ]
    if model.shared is not None:
        rows = size * model.shared.runs(supports, model.run_blocks)
        noise = lax.collapse(model.shared.groups, 0, 2)
        groups = [
            x + noise.at[rows + g].get(mode="promise_in_bounds") for g, x in enumerate(groups)
        ]
    responses = butterfly(groups)
    found = failure_test(model, supports, responses, weakest, second if settle else None)
    return jax.tree.map(jnp.transpose, materialize(found))


def _weakest_planted(
    model: SignalModel, supports: Supports, weights: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Returns each sample's two smallest q_i r_i, as (R, B), from a k x S corner of ΨᵀD."""
    assert model.gram is not None
    k, sparsity, size = len(model.coefficients), model.sparsity, model.block_size
    positions, signs, weights = materialize(
        (supports.positions.T, supports.signs.T[:sparsity], weights.T)
    )
    corner = model.gram.entries(positions[None, :sparsity], positions[:k, None])
    terms = jnp.pad(corner * weights[:, None], ((0, -k % size), (0, 0), (0, 0)))
    groups = functools.reduce(jnp.add, jnp.split(terms, len(terms) // size))
    if model.shared is not None:
        runs, each = (
            model.shared.runs(supports, model.run_blocks),
            jnp.arange(size, dtype=jnp.uint32),
        )
        places = runs[None, None], each[:, None, None], positions[None, :sparsity]
        groups += model.shared.groups.at[places].get(mode="promise_in_bounds")
    responses = mix(groups.reshape(1, size, -1)).reshape(groups.shape)
    patterns = hadamard_matrix(size)[:, np.arange(sparsity) % size, None]
    slots = model.planted_slots(supports).T[None]
    planted = jnp.where(slots, responses * signs[None] * patterns, jnp.inf)
    return materialize(two_smallest(planted, axis=1))


def planted_mask(model: SignalModel, supports: Supports, shape: tuple[int, ...]) -> jax.Array:
    """Returns which atoms are planted, as (B, 1, ..., p), for responses of shape (B, ..., p)."""
    positions = supports.positions[:, : model.sparsity]
    slots = jnp.broadcast_to(model.planted_slots(supports), positions.shape)
    blocks = jnp.arange(len(positions), dtype=jnp.uint32)[:, None]
    planted = jnp.zeros((len(positions), shape[-1]), bool)
    planted = planted.at[blocks, positions].max(slots, mode="promise_in_bounds")
    return jnp.expand_dims(planted, range(1, len(shape) - 1))
