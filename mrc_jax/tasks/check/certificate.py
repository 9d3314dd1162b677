"""Bounds the distance to the maximum from tilted samples at D alone, however rarely they fail.

Take the dictionaries whose atoms all lie within an angle ρ of D's. At any of them, the sampled part
of atom i's gradient is within E[‖y‖ Δ_i] of its value g_i at D, where Δ_i is the most that s_i can
change for that sample. Turning an atom inwards from the rim raises the planted part of f at the
rate (C_S / p) sin ρ. If that outweighs ‖g_i‖ + E[‖y‖ Δ_i] for every atom, f is greatest inside, at
a local maximum. There the two parts balance, which bounds each atom's distance on both sides.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from mrc_jax.base.streams import Purpose
from mrc_jax.engine.pair_law import survey
from mrc_jax.engine.pair_source import Changes, PairSource, sum_tilted_gradients
from mrc_jax.engine.programs import program
from mrc_jax.engine.sampling import Costs, can_tilt
from mrc_jax.kernel.gradient import GradientSums
from mrc_jax.kernel.manifold import tangent
from mrc_jax.tasks.check.offsets import Offsets
from mrc_jax.tasks.check.split import ModelSplit
from mrc_jax.tasks.check.verdict import RISK, UNSEEN

_FOLDS, _FIRST_SAMPLES = 4, 1024
# Ascents get the rest of the budget, should no certificate be found.
_BUDGET_SHARE = 0.75
# A certificate has programs of its own, which take about this many nanoseconds to compile.
_COMPILING = 8e9
# The heaviest tilted sample weighs about this many times the failure rate.
_HEAVIEST = 200
# Under this, a distance is as good as zero, and its logarithm must not overflow.
_LEAST_LOG = -600.0


class Certificate(NamedTuple):
    """The full step from D and its possible changes within a radius, in multiples of `unit`."""

    steps: Offsets
    changes: Changes
    unit: float

    @property
    def distances(self) -> np.ndarray:
        return self.unit * self.steps.estimates()

    @property
    def noise_floor(self) -> float:
        return self.unit * float(self.steps.noise.max())

    def upper(self, risk: float) -> float:
        """Bounds the worst atom's distance, if that comes out under the radius."""
        unseen = UNSEEN * self.changes.heaviest
        sine = self.unit * (float(np.max(self.steps.upper(risk) + self._changes(risk))) + unseen)
        return 2 * math.sin(math.asin(sine) / 2) if sine < 1 else math.inf

    def lower(self, risk: float) -> float:
        """Bounds it from below, given that it is under the radius."""
        return self.unit * max(float(np.max(self.steps.lower(risk) - self._changes(risk))), 0)

    @property
    def blur(self) -> float:
        """The most that the possible changes add to a bound."""
        return self.unit * float(self._changes(RISK).max())

    def _changes(self, risk: float) -> np.ndarray:
        return self.changes.total + np.sqrt(-2 * math.log(risk) * self.changes.squares)


def worth_certifying(split: ModelSplit, failure_rate: float, samples: float) -> bool:
    """Whether a certificate may cost less than that many more plain samples."""
    costs = Costs.of(split.problem, split.source.sharing)
    cheaper = costs.plain - _HEAVIEST * failure_rate * costs.tilted
    if cheaper <= 0 or not can_tilt(split.problem):
        return False
    # The survey cannot be interrupted, so it must also fit in the budget.
    survey_cost = costs.compute_survey_cost(split.problem, rung=1)
    is_affordable = survey_cost < _BUDGET_SHARE * split.budget.affordable() * costs.plain
    return is_affordable and samples * cheaper > _COMPILING + survey_cost


def certificates(split: ModelSplit, tolerance: float) -> Iterator[Certificate]:
    """Yields ever sharper certificates under the tolerance, while there is hope of any."""
    engine, budget = split.engine, split.budget
    # No response moves by more than tolerance · ‖y‖, so only samples that nearly fail can flip.
    problem = dataclasses.replace(split.problem, slack=2 * tolerance * split.bounds().signal)
    source = PairSource(problem, survey(engine, problem, rung=1), split.seed, Purpose.CERTIFICATE)
    unit = math.exp(max(source.survey.log_weight, _LEAST_LOG)) / float(problem.planted_weights[0])
    deadline, kept = _BUDGET_SHARE * budget.max_seconds, (1 - _BUDGET_SHARE) * budget.samples_left
    radius, size, pace = tolerance, _FIRST_SAMPLES, 0.0
    folds: list[tuple[GradientSums, Changes] | None] = [None] * _FOLDS
    drawn = 0
    while _FOLDS * size <= budget.samples_left - kept and engine.seconds + pace * size < deadline:
        kernel, began = functools.partial(sum_tilted_gradients, radius=radius), engine.seconds
        for i, total in enumerate(folds):
            stretch = budget.reserve(Purpose.CERTIFICATE, size)
            folds[i] = engine.reduce(
                kernel, source, *stretch, total=total, matrix_sums=True, progress=budget.spend
            )
        pace = (engine.seconds - began) / size if size > _FIRST_SAMPLES else 0.0
        drawn += size
        found = _summary(split.origin, [x for x in folds if x], unit / _FOLDS / drawn)
        size, bound = max(drawn // 2, 2 * _FIRST_SAMPLES), found.upper(RISK)
        if bound < radius:
            yield found
            # Less can change within a smaller radius, which may be worth beginning again for.
            if bound < radius / 4 and found.blur > bound / 8:
                radius, folds, size, drawn = 2 * bound, [None] * _FOLDS, drawn + size, 0
        else:
            by_time = (deadline - engine.seconds) / (pace or 1e-12)
            by_samples = (budget.samples_left - kept) / _FOLDS
            if _hopeless(found, radius, min(by_time, by_samples) / drawn):
                return


def _hopeless(found: Certificate, radius: float, affordable: float) -> bool:
    """Whether the bound would exceed the radius even with `affordable` times more samples."""
    typical = math.sqrt(np.mean(found.steps.estimates() ** 2)) + found.changes.total.mean()
    unseen = UNSEEN * found.changes.heaviest / (1 + max(affordable, 0))
    worst = np.max(found.changes.total - 2 * np.sqrt(found.changes.squares))
    return found.unit * (max(typical, worst, found.steps.lower(RISK).max()) + unseen) > radius


def _summary(
    origin: jax.Array, folds: list[tuple[GradientSums, Changes]], unit: float
) -> Certificate:
    scale = np.float32(len(folds))
    steps = [_across(origin, sums.total, scale) for sums, _ in folds]
    variance = len(folds) * np.sum([sums.power for sums, _ in folds], axis=0, dtype=float)
    changes = functools.reduce(Changes.__add__, (changes for _, changes in folds))
    return Certificate(Offsets.of(steps, 0 * origin, variance), changes, unit)


@program
def _across(origin: jax.Array, total: jax.Array, scale: jax.Array) -> jax.Array:
    return scale * tangent(origin, total.T)
