"""A source of weighted samples, from the tilted law under which a tail event is typical.

The ideal law weighs an arrangement by Π cosh(θ c_t |G_ij|), and normalising that is a permanent.
Sinkhorn's scaling approximates it well enough to choose θ, and to tell each coefficient how
much the later ones will want the same atoms.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import optimize

from mrc_jax.base.streams import Counters, Purpose
from mrc_jax.engine.plan import Plan, Workload
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.reduction import Source
from mrc_jax.kernel.tilting import Proposal, draw_cross_talk

_CLASSES = 64
# The largest θ c_1 μ, and the range of a table row in log space. Both keep float64 in range.
_MAX_PUSH = 250.0
_SINKHORN_ROUNDS = 300
# With fewer samples in a batch, the scan over the coefficients leaves the vector units idle.
_FEWEST_ROWS = 256


class WeightedBatch(NamedTuple):
    """Tilted samples of the cross-talk Z. One's weight is exp(`log_normalisers` − θZ)."""

    values: np.ndarray
    log_normalisers: np.ndarray
    tilt: float


@dataclasses.dataclass(frozen=True)
class TailSource(Source[Proposal, WeightedBatch]):
    """One seed's draws from a proposal, in float64."""

    proposal: Proposal
    seed: int

    def place(self, device: jax.Device) -> Proposal:
        with jax.enable_x64():
            return jax.device_put(self.proposal, device)

    def workload(self, placed: Proposal, matrix_sums: bool) -> Workload:
        k = len(placed.coefficients)
        return Workload(entries=4 * k, product_length=_FEWEST_ROWS, support=k)

    def batch(self, placed: Proposal, span: range, plan: Plan) -> WeightedBatch:
        with jax.enable_x64():
            drawn = _draw(placed, Counters.of(self.seed, Purpose.TAIL, span), plan.batch)
            values, log_normalisers = (np.asarray(x)[: len(span)] for x in drawn)
        return WeightedBatch(values, log_normalisers, float(np.asarray(self.proposal.tilt)))


@kernel_program("batch")
def _draw(proposal: Proposal, counters: Counters, batch: int) -> tuple[jax.Array, ...]:
    samples = counters.first_block + np.arange(batch, dtype=np.uint32)
    return draw_cross_talk(counters.key, samples, proposal)


def make_proposal(overlaps: np.ndarray, c: np.ndarray, threshold: float) -> Proposal:
    """Returns the law whose mean Z is about `threshold`. `overlaps` is |G_i·|, decreasing."""
    edges, exact = _class_edges(overlaps)
    sizes = np.diff(edges, append=len(overlaps)).astype(float)
    levels = np.add.reduceat(overlaps, edges) / sizes
    values, group, repeats = np.unique(c, return_inverse=True, return_counts=True)
    terms = np.outer(values, levels)

    def demand(tilt: float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the odds that a coefficient wants an atom, and the chance that it is free."""
        log_cosh = np.logaddexp(tilt * terms, -tilt * terms)
        affinity = np.exp(log_cosh - log_cosh.max(axis=1, keepdims=True))
        free = np.ones_like(sizes)
        for _ in range(_SINKHORN_ROUNDS):
            scale = 1 / (affinity @ (sizes * free))
            free = 1 / (1 + (repeats * scale) @ affinity)
        return affinity / (affinity @ (sizes * free))[:, None], free

    def overshoot(tilt: float) -> float:
        odds, free = demand(tilt)
        return repeats @ (odds * terms * np.tanh(tilt * terms)) @ (sizes * free) - threshold

    tilt, limit = 1 / terms.max(), _MAX_PUSH / terms.max()
    while (short := overshoot(tilt) < 0) and tilt < limit:
        tilt = min(2 * tilt, limit)
    if not short:
        tilt = optimize.brentq(overshoot, 0, tilt, rtol=1e-4)

    odds = demand(tilt)[0][group]
    later = np.vstack([np.cumsum(odds[:0:-1], axis=0)[::-1], np.zeros_like(sizes)])
    table = odds / (1 + later)
    table /= table.max(axis=1, keepdims=True)

    def padded(array: np.ndarray) -> Any:  # Empty classes let more problems share a compilation.
        extra = (1 << (len(sizes) - 1).bit_length()) - len(sizes)
        return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, extra)])

    arrays: Any = c, padded(table), padded(sizes), padded(levels), None if exact else overlaps
    return Proposal(np.float64(tilt), *arrays)


def _class_edges(overlaps: np.ndarray) -> tuple[np.ndarray, bool]:
    """Returns where each class begins, and whether a class's overlaps are all equal."""
    steps = np.flatnonzero(overlaps[:-1] - overlaps[1:] > 1e-13) + 1
    if len(steps) < _CLASSES:
        return np.concatenate([[0], steps]), True
    # Even steps in value serve the bulk, and steps that double in rank serve the few largest.
    by_rank = np.geomspace(1, len(overlaps) - 1, _CLASSES // 2).astype(int)
    by_value = np.searchsorted(-overlaps, np.linspace(-overlaps[0], 0, _CLASSES // 2, False))
    edges = np.union1d(by_rank, by_value)
    return edges[edges < len(overlaps)], False
