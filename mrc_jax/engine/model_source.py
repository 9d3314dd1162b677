"""Samples of the paper's model as a source, and the statistics that their moments give."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from mrc_jax.base.streams import Counters, Purpose
from mrc_jax.engine.placement import Placement, place_both, place_law
from mrc_jax.engine.plan import Plan, Workload
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import Source
from mrc_jax.engine.statistics import Moments, Statistic, interval, statistic
from mrc_jax.engine.worst_case import never_fails
from mrc_jax.kernel.draws import padded_size
from mrc_jax.kernel.laws import LawSignalModel
from mrc_jax.kernel.sharing import Sharing
from mrc_jax.kernel.signal_model import PaddedSignalModel, SignalModel
from mrc_jax.model.dense import Dense

# Sparsities up to this share one padded program.
_SMALLEST_PADDING = 4


class ModelBatch(NamedTuple):
    """The samples of one call. They are drawn inside the kernel, and never stored whole."""

    problem: Problem
    model: SignalModel
    counters: Counters
    plan: Plan


@dataclasses.dataclass(frozen=True)
class ModelSource(Source[SignalModel, ModelBatch]):
    """One stream of a problem's samples.

    Attributes:
        problem: What they are samples of.
        seed: Chooses the stream, together with `purpose`.
        expected: About how many will be drawn, which decides what set-up pays.
        sharing: What consecutive samples share. Only `tally` knows of runs.
        padded: Whether to share a compilation with other sparsities, at some cost in speed.
        point: An (m, p) matrix on a device, to be scored in place of the problem's Ψ.
    """

    problem: Problem
    seed: int
    purpose: Purpose
    expected: int
    sharing: Sharing = Sharing()  # noqa: RUF009  It is immutable.
    padded: bool = False
    point: jax.Array | None = None

    @property
    def block_size(self) -> int:
        return self.sharing.block_size

    def place(self, device: jax.Device) -> SignalModel:
        problem, spacing = self.problem, 0.0
        placement = place_both(problem.dictionary, problem.scored, device)
        if self.point is None:
            spacing = problem.spacing(self.expected)
        else:
            scored = Dense(jax.device_put(self.point, device).T)
            placement = Placement(placement.dictionary, scored, device)
        c, sparsity, p = problem.coefficients, problem.sparsity, problem.dictionary.shape[1]
        gram, run_blocks = None, self.sharing.run_blocks
        if run_blocks > 1 or not problem.noise:
            gram = placement.gram(self.expected, len(c) / self.block_size)
        counts = None
        if self.padded and problem.law is None:
            counts = np.array([sparsity, problem.support_size], np.int32)
            least = max(_SMALLEST_PADDING, 2 * self.block_size)
            length, sparsity = (padded_size(max(size, least), p) for size in (len(c), sparsity))
            c = np.pad(c, (0, length - len(c)))
        noise = np.float32(problem.noise) if problem.noise else None
        c, noise, spacing, counts = jax.device_put(
            (c.astype(np.float32), noise, np.float32(spacing), counts), device
        )
        parts = placement.dictionary, placement.scored, c, noise, gram, sparsity, self.block_size
        rounded = None
        if gram is None and self.point is None:
            rounded = placement.rounded(self.expected, sparsity)
        model, law = SignalModel(*parts, spacing, run_blocks, rounded=rounded), problem.law
        if counts is not None:
            return PaddedSignalModel(**vars(model), counts=counts)
        return model if law is None else LawSignalModel.of(model, law, place_law(law, device))

    def workload(self, placed: SignalModel, matrix_sums: bool) -> Workload:
        (m, p), makes_signals = placed.dictionary.shape, placed.gram is None
        return Workload(
            entries=max(m, p) if makes_signals or matrix_sums else p,
            product_length=m if makes_signals and placed.scored.stored else 0,
            support=placed.support_size,
            block_size=self.block_size,
            run=self.sharing.run,
            loops=True,
            # Other streams are drawn in short runs, between which their task decides something.
            samples=self.expected if self.purpose is Purpose.SIGNALS else 0,
            output_bytes=4 * m * p * matrix_sums,
        )

    def batch(self, placed: SignalModel, span: range, plan: Plan) -> ModelBatch:
        counters = Counters.of(self.seed, self.purpose, span, self.block_size, plan.run)
        return ModelBatch(self.problem, placed, counters, plan)

    def interval(
        self, moments: Moments, limits: tuple[float, float], **options: Any
    ) -> tuple[float, float]:
        """Returns that of `statistics.interval`, over the runs."""
        run, spoiled = self.sharing.run, self.sharing.spoiled
        return interval(moments, limits, block_size=run, spoiled=spoiled, **options)

    def rate(self, moments: Moments, failures: Moments | None = None, of: int = 1) -> Statistic:
        """Returns the rate of failures or, given those, of ties or of misses among `of` atoms."""
        certain = (failures or moments).total == 0 and never_fails(self.problem, moments.samples)
        # A rare support may spoil every sample of its block.
        limits = 0.0, 0.0 if certain else 1.0
        reach = 1 / of if self.problem.draws_every_code(moments.samples / self.block_size) else 1.0
        rate = statistic(moments.mean, self.interval(moments, limits, reach=reach))
        return dataclasses.replace(rate, low=max(0.0, rate.low), high=min(1.0, rate.high))

    def miss_rate(self, misses: Moments, failures: Moments) -> Statistic:
        """Returns the share of planted atoms that are missed, from the misses over S."""
        problem = self.problem
        rate = self.rate(misses, failures, of=problem.sparsity)
        rate = rate.scaled(problem.sparsity / problem.planted_count)
        return dataclasses.replace(rate, mean=min(rate.mean, 1.0), high=min(rate.high, 1.0))

    def excess(self, excess: Moments, failures: Moments) -> Statistic:
        """Returns the mean excess."""
        problem, size = self.problem, self.block_size
        if failures.total == 0 and never_fails(problem, failures.samples):
            return statistic(0.0, (0.0, 0.0))
        # One sample may lose its largest atom, or a coherent pair may move a whole block.
        scale = float(problem.coefficients[0]) / size
        reach = scale * max(1, size * problem.coherence(excess.samples))
        limits = 0.0, problem.bounds(excess.samples).excess
        if not problem.draws_every_code(excess.samples / size):
            reach = limits[1]
        ends = self.interval(excess, limits, scale=scale * size / self.sharing.run, reach=reach)
        return statistic(excess.mean, ends, margin=problem.rounding(failures.mean, excess.mean))
