"""Ascents from several starts, in step with each other and on independent samples."""

import dataclasses
import functools
import math
import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from mrc_jax import ascent
from mrc_jax.base.validation import InputError
from mrc_jax.engine.programs import program
from mrc_jax.tasks.check.result import Trajectory
from mrc_jax.tasks.check.split import Split
from mrc_jax.tasks.check.starts import Start

#: A step this short is float32 rounding.
AT_REST = 2e-6
# The most steps that the user's optimizer takes before full steps finish the ascent.
_OPTIMIZER_STEPS = 64
# Ascents that still drift after this many steps get more samples all the same.
_PATIENCE = 32
# Steps that all see the same signals creep on long after they are this share of their noise.
_NEGLIGIBLE = 0.05
# Such ascents end after resting this often, or after this many steps.
_LAST_RESTS = 3
_LAST_STEPS = 200
# If the budget is under this many times a larger round, nothing larger could follow that round, and
# it takes all.
_LAST_ROUND = 2.5
# Testing for failure first saves time while under this share of the samples fail.
_WORTH_SCREENING = 0.3
# A step that is shrunk to less than this share is limited by its noise.
_TRUSTED = 0.8


class Step(NamedTuple):
    """One step of one ascent.

    Attributes:
        distance: The worst atom's distance from D afterwards.
        samples: How many it drew.
        failure_rate: The share of them that failed, unless the signals were given.
        trust: The share of the full step that the optimizer was given.
        agreement: The full step's inner product with the one before.
        length: The full step's length, for the atom that it moves most.
    """

    distance: float
    samples: int
    failure_rate: float | None
    trust: float
    agreement: float
    length: float


@dataclasses.dataclass
class _Ascent:
    kind: str
    radius: float
    state: ascent.AscentState
    direction: jax.Array
    variance: np.ndarray
    step_variance: np.ndarray
    steps: list[Step] = dataclasses.field(default_factory=list)


class Ascents:
    """Runs ascents a step at a time.

    Only full steps can show that an ascent has settled: timid ones would also rest at a saddle
    point, and adaptive ones never rest. So they take over from any other optimizer.

    Attributes:
        samples: How many each start will draw for its next step.
        rounds: How many steps each has taken.
        earlier_noise: Per atom, the squared lengths of its terms in all steps but the latest.
        plain: Whether they are all to be full steps.
    """

    def __init__(
        self,
        split: Split,
        starts: list[Start],
        optimizer: optax.GradientTransformation,
        samples: int,
    ) -> None:
        self.samples, self.rounds, self._full_steps = min(samples, split.fold_size), 0, 0
        self._split, self._budget, self._optimizer = split, split.budget, optimizer
        self._rests = self._whole_steps = 0
        self.earlier_noise = np.zeros(split.origin.shape[1])
        self.plain = optimizer is ascent.DEFAULT_OPTIMIZER
        self._pooled: jax.Array | None = None
        self.samples = split.fold_size if split.exact else self.samples
        self._ascents = [
            _Ascent(
                kind,
                radius,
                _state(point, optimizer),
                direction=point,  # Normal to the sphere, so it agrees with no step.
                variance=np.zeros(point.shape[1]),
                step_variance=np.zeros(point.shape[1]),
            )
            for kind, radius, point in starts
        ]

    @property
    def points(self) -> list[jax.Array]:
        return [each.state.dictionary for each in self._ascents]

    @property
    def full_steps(self) -> list[jax.Array]:
        """Each ascent's latest step, as it was before it was shrunk or given to an optimizer."""
        return [each.direction for each in self._ascents]

    @property
    def step_variance(self) -> np.ndarray:
        """Per atom, the squared length of the noise in one of those."""
        return np.mean([each.step_variance for each in self._ascents], axis=0)

    @property
    def trust(self) -> float:
        """The least share of its full step that an ascent took last, or zero if that is unknown."""
        return min(step.trust for step in self.latest) if self._full_steps else 0.0

    @property
    def noisy(self) -> bool:
        """Whether noise is what keeps the steps short."""
        return min(step.trust for step in self.latest) < _TRUSTED

    @property
    def latest(self) -> list[Step]:
        return [each.steps[-1] for each in self._ascents]

    @property
    def farthest(self) -> float:
        return max(step.distance for step in self.latest)

    @property
    def variance(self) -> np.ndarray:
        """Per atom, the squared distance that the latest steps' noise has moved an ascent."""
        return np.mean([each.variance for each in self._ascents], axis=0)

    @property
    def progress(self) -> float:
        """The share of the way to a maximum that steps shrunk like these can have covered."""
        return 1 - max(math.prod(1 - step.trust for step in c.steps) for c in self._ascents)

    @property
    def settled(self) -> bool:
        """Whether full steps have ceased, or undo each other as they do around a maximum."""
        if self._full_steps < 2:
            return False
        undone = not self._split.exact and sum(step.agreement for step in self.latest) <= 0
        return undone or self._at_rest

    @property
    def _at_rest(self) -> bool:
        noise = math.sqrt(self.variance.max()) if self.samples == self._split.fold_size else 0.0
        longest = max(step.length for step in self.latest) if self.rounds else math.inf
        return longest < max(AT_REST, _NEGLIGIBLE * noise)

    @property
    def exhausted(self) -> bool:
        """Whether given or listed signals have no more to tell them."""
        crept = self._whole_steps >= _LAST_STEPS and not self._split.exact
        return self._rests >= _LAST_RESTS or crept

    def advance(self, growth: float) -> bool:
        """Takes a step from every start, or returns False if the budget or the signals end.

        Args:
            growth: The factor by which the samples grow.
        """
        overdue = self._full_steps > 0 and self._full_steps % _PATIENCE == 0
        wanted = int(self.samples * max(growth, 2 if overdue else 1))
        affordable = self._budget.affordable_round(len(self._ascents))
        if (affordable < self.samples and self.rounds) or self.exhausted:
            return False
        self.earlier_noise += self.step_variance * float(self.samples) ** 2
        if wanted > self.samples and affordable < _LAST_ROUND * wanted:
            wanted = affordable
        if not self._split.exact:
            self.samples = max(min(wanted, affordable, self._split.fold_size), 1)
        if not self._full_steps and (self._at_rest or self.rounds == _OPTIMIZER_STEPS):
            self._optimizer = ascent.DEFAULT_OPTIMIZER
            for each in self._ascents:
                each.state = _state(each.state.dictionary, self._optimizer)
        times = [time.perf_counter()]
        for fold, each in enumerate(self._ascents):
            self._step(each, fold)
            times.append(time.perf_counter())
        self.rounds += 1
        self._full_steps += self._optimizer is ascent.DEFAULT_OPTIMIZER
        if self.samples == self._split.fold_size:
            self._whole_steps, self._rests = self._whole_steps + 1, self._rests + self.settled
        # The median leaves out the step that paid for compilation.
        self._budget.time_step(self.samples, float(np.median(np.diff(times))))
        return True

    def trajectories(self, returned_within: float) -> list[Trajectory]:
        return [
            Trajectory(
                start=each.kind,
                radius=each.radius,
                returned=each.steps[-1].distance <= returned_within,
                distances=tuple(step.distance for step in each.steps),
                samples=tuple(step.samples for step in each.steps),
                failure_rates=tuple(step.failure_rate for step in each.steps),
            )
            for each in self._ascents
        ]

    def _step(self, each: _Ascent, fold: int) -> None:
        split, origin = self._split, self._split.origin
        screened = not each.steps or (each.steps[-1].failure_rate or 0) < _WORTH_SCREENING
        (sums,) = split.gradients([each.state.dictionary], self.samples, fold, screened=screened)
        count = np.float32(self.samples)
        update = functools.partial(_update, each.state, split.planted, sums, count, self._optimizer)
        each.state, info = update(self._pooled)
        if self._pooled is None and info.trust < _TRUSTED and split.worth_pooling:
            self._pooled = split.directions
            each.state, info = update(self._pooled)
        measures = _measure(each.state.dictionary, origin, info.direction, each.direction)
        distance, agreement, length, trust = map(float, (*measures, info.trust))
        rate = None if info.failure_rate is None else float(info.failure_rate)
        if not distance <= 2.001:
            raise InputError("optimizer: its updates are not finite; lower its learning rate")
        each.direction = info.direction
        each.step_variance = np.asarray(info.variance)
        each.variance = (1 - trust) ** 2 * each.variance + trust**2 * each.step_variance
        each.steps.append(Step(distance, self.samples, rate, trust, agreement, length))


_update = program(ascent.update, "optimizer")


def _state(point: jax.Array, optimizer: optax.GradientTransformation) -> ascent.AscentState:
    return ascent.AscentState(point, optimizer.init(point))


@program
def _measure(
    point: jax.Array, origin: jax.Array, direction: jax.Array, previous: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    def longest(columns: jax.Array) -> jax.Array:
        return jnp.sqrt(jnp.sum(columns**2, axis=0).max())

    return longest(point - origin), jnp.sum(direction * previous), longest(direction)
