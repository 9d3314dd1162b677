"""The model's failures as a source of weighted samples, and the kernel that sums their outcomes."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.base.streams import Counters, Purpose
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.pair_law import Survey, slot_law
from mrc_jax.engine.pair_passes import MANY, pair_model, pair_workload
from mrc_jax.engine.plan import Plan, Workload
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.reduction import Source
from mrc_jax.engine.ties import Doubtful, settle
from mrc_jax.engine.weights import WeightedMoments
from mrc_jax.kernel.failure import DOUBTFUL, FAILED, TIED
from mrc_jax.kernel.gradient import (
    GradientSums,
    Selection,
    accumulate,
    planted_pattern,
    possible_changes,
)
from mrc_jax.kernel.outcomes import outcomes
from mrc_jax.kernel.rare import DRAWS, FailureModel, draw_failures
from mrc_jax.kernel.selection import top_signs
from mrc_jax.kernel.xla import map_until
from mrc_jax.model.bounds import rounding_window
from mrc_jax.model.dense import matmul

# The draws within one pair only approximate the ideal tilted distribution, so a weight can exceed
# the survey's. A sample that was never drawn is also allowed this multiple of the largest seen.
_UNSEEN_WEIGHT = 4.0


class PairBatch(NamedTuple):
    problem: Problem
    survey: Survey
    failures: FailureModel
    counters: Counters
    plan: Plan


@dataclasses.dataclass(frozen=True)
class PairSource(Source[FailureModel, PairBatch]):
    """One stream of a problem's tilted samples. `padded` is that of `ModelSource`."""

    problem: Problem
    survey: Survey
    seed: int
    purpose: Purpose
    padded: bool = False

    def place(self, device: jax.Device) -> FailureModel:
        plain = ModelSource(self.problem, self.seed, self.purpose, MANY, padded=self.padded)
        model = plain.place(device)
        slots, _ = slot_law(self.problem, self.survey.decay, len(model.coefficients))
        laws = jax.device_put((self.survey.law, slots), device)
        return FailureModel(model, pair_model(self.problem, device), *laws)

    def workload(self, placed: FailureModel, matrix_sums: bool) -> Workload:
        k, (m, p) = placed.model.support_size, placed.model.dictionary.shape
        work = pair_workload(placed.pairs, 2 * DRAWS * k)
        return work._replace(support=k, output_bytes=4 * m * p * matrix_sums)

    def batch(self, placed: FailureModel, span: range, plan: Plan) -> PairBatch:
        counters = Counters.of(self.seed, self.purpose, span)
        return PairBatch(self.problem, self.survey, placed, counters, plan)


def weigh(batch: PairBatch) -> WeightedMoments:
    """The kernel: the weighted moments of failure, excess, misses and ties."""
    problem, survey, failures, counters, plan = batch
    drawn = _draw_failures(failures, counters, plan)
    weights, found, supports, normals = jax.tree.map(
        lambda x: np.asarray(x)[: counters.stop], drawn
    )
    status, excess, missed = found = [x.copy() for x in found]
    if (close := (status >= DOUBTFUL) & (weights > -np.inf)).any():
        sizes = np.tile(problem.coefficients, (close.sum(), 1))
        noise = normals[close].astype(float)
        asked = supports.positions[close], supports.signs[close], sizes, noise
        doubtful = Doubtful(*asked, close[close, None], tuple(x[close, None] for x in found))
        for values, settled in zip(found, settle(problem, [doubtful], 0), strict=True):
            values[close] = settled[:, 0]
    unit = max(survey.log_weight, float(weights.max()) + math.log(_UNSEEN_WEIGHT))
    values = status & FAILED, excess, missed / problem.sparsity, status & TIED != 0
    return WeightedMoments.of(weights, unit, *values)


@kernel_program("plan")
def _draw_failures(failures: FailureModel, counters: Counters, plan: Plan) -> Any:
    def draw(samples: jax.Array) -> Any:
        log_weight, screened, *others = draw_failures(failures, counters.key, samples)
        return log_weight, outcomes(failures.model, screened, chunk=plan.chunk), *others

    samples = counters.first_block + jnp.arange(plan.samples, dtype=jnp.uint32)
    return map_until(draw, samples, counters.stop, plan.batch, plan.samples)


@dataclasses.dataclass(frozen=True)
class Changes:
    """Weighted sums of ‖y‖ times each atom's `possible_changes`, and of their squares.

    Attributes:
        heaviest: The most that a sample's weight times its length may be.
    """

    total: np.ndarray
    squares: np.ndarray
    heaviest: float

    def __add__(self, other: "Changes") -> "Changes":
        sums = self.total + other.total, self.squares + other.squares
        return Changes(*sums, max(self.heaviest, other.heaviest))


def sum_tilted_gradients(batch: PairBatch, radius: float) -> tuple[GradientSums, Changes]:
    """The kernel of certificates: the gradient's sums at Ψ, and what can change within `radius`.

    Weights are in units of exp(`log_weight`) of the survey. The problem's `slack` must cover twice
    `radius` times ‖y‖.
    """
    _, survey, failures, counters, plan = batch
    radius_and_unit = np.array([radius, survey.log_weight], np.float32)
    sums, *found = _sum_tilted_gradients(failures, counters, radius_and_unit, plan)
    (total, squares), heaviest, longest = (np.asarray(x, np.float64) for x in found)
    return sums, Changes(total, squares, float(max(longest, _UNSEEN_WEIGHT * heaviest)))


@kernel_program("plan")
def _sum_tilted_gradients(
    failures: FailureModel, counters: Counters, radius_and_unit: jax.Array, plan: Plan
) -> Any:
    model, (radius, log_unit) = failures.model, radius_and_unit
    m, p = model.dictionary.shape
    rounding = rounding_window(model.coefficients[0], model.coefficients[0]) / 2

    def add(batch: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        indices = batch * plan.batch + jnp.arange(plan.batch, dtype=jnp.int32)
        samples = counters.first_block + indices.astype(jnp.uint32)
        log_weight, screened, supports, normals = draw_failures(failures, counters.key, samples)
        weights = jnp.where(indices < counters.stop, jnp.exp(log_weight - log_unit), 0)
        signals = model.clean_signals(supports)[:, 0]
        signals += 0 if model.noise is None else model.noise * normals
        lengths = jnp.linalg.norm(signals, axis=1)
        chosen = top_signs(screened.responses, model.planted_count, screened.bracket)
        surplus = weights[:, None] * (chosen - planted_pattern(model, supports))
        selection = Selection(surplus, screened.responses, None)
        sums = accumulate(state[0], selection, signals, scatters=plan.scatters)
        reach = radius * lengths[:, None] + rounding
        changes, sizes = possible_changes(chosen, screened.responses, reach), weights * lengths
        changed = jnp.stack([matmul(sizes, changes), matmul(sizes**2, changes**2)])
        ends = sizes.max(), lengths.max()
        return sums, state[1] + changed, *map(jnp.maximum, state[2:], ends)

    zeros = (jnp.zeros(shape, jnp.float32) for shape in ((2, p), (), ()))
    batches = -(-counters.stop // plan.batch)
    return lax.fori_loop(0, batches, add, (GradientSums.zeros(m, p), *zeros))
