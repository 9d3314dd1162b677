"""The two ways to sample a problem's outcomes, and when to give one up for a better one.

They form a ladder. Rung 0 is plain sampling. The others tilt, each after a more thorough survey of
the pairs than the last. Samples of different rungs are never pooled.

Choices compare costs in nanoseconds, as measured on two cores. Only their ratios matter, and no
clock is read, so a seed always makes the same choice.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

from mrc_jax.base.streams import Purpose
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.pair_law import (
    Survey,
    can_bound_pairs,
    count_refined_pairs,
    needs_screening,
    survey,
)
from mrc_jax.engine.pair_passes import MANY
from mrc_jax.engine.pair_source import PairSource, weigh
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.recall import recalling, repeats_codes
from mrc_jax.engine.reduction import Engine, Source
from mrc_jax.engine.statistics import Statistic, statistic
from mrc_jax.engine.tally import tally
from mrc_jax.engine.ties import OutcomeMoments, Tally
from mrc_jax.engine.weights import Probability, WeightedMoments
from mrc_jax.engine.worst_case import never_fails
from mrc_jax.kernel.sharing import Sharing

Summary = OutcomeMoments | WeightedMoments

_MULTIPLICATIONS_A_NANOSECOND = 100
# Tilting must save this much more than its survey costs, which allows a little for compiling it.
_WORTH_TILTING = 3e8
# Plain sampling is judged once it has cost this share of a switch.
_PLAIN_PILOT_SHARE = 1 / 16
_PILOT_SAMPLES = 1024
# A forecast of the samples needed, from n failures, is off by less than this over √n.
_FORECAST_ERRORS = 4.0
# Unless the user says otherwise, tilting spends no more than this on samples, or on a survey.
_PATIENCE = 2e11
# If the target is forecast to need this many times that, it gives up as many times sooner.
_HOPELESS = 16


def can_tilt(problem: Problem) -> bool:
    """With no gap under the last planted coefficient, failures are not rare."""
    return problem.gap > problem.resolution and can_bound_pairs(problem)


class Costs(NamedTuple):
    """Nanoseconds for a plain sample, a tilted sample, a refined bound, and the screening pass."""

    plain: float
    tilted: float
    bound: float
    screening: float

    @classmethod
    def of(cls, problem: Problem, sharing: Sharing) -> "Costs":
        p, k = problem.dictionary.shape[1], len(problem.coefficients)

        def responses(terms: float, noise: float = 0.0) -> float:
            return problem.placement.cost(terms, use_gram=not noise) / _MULTIPLICATIONS_A_NANOSECOND

        rows, terms = 2 * responses(1), k / sharing.block_size
        plain = responses(terms, problem.noise)
        if sharing.run_blocks > 1:
            plain = responses(terms) + responses(0, problem.noise) / sharing.run_blocks
        return cls(
            plain=10 + 0.05 * p + plain,
            tilted=2000 + 8 * p + 250 * k + k * k + 1.5 * rows + responses(k, problem.noise),
            bound=1200 + 1.2 * p + rows,
            screening=p * p * (100 + 10 * p * (k > 1) / _MULTIPLICATIONS_A_NANOSECOND),
        )

    def compute_survey_cost(self, problem: Problem, rung: int) -> float:
        """Returns the nanoseconds that it takes to bound every pair on a rung."""
        screening = self.screening if needs_screening(problem, rung) else 0.0
        return screening + count_refined_pairs(problem, rung) * self.bound


@dataclasses.dataclass(frozen=True)
class Sampling(abc.ABC):
    """One rung of the ladder.

    Attributes:
        engine: What runs it.
        plain: The problem's plain samples.
        failures_only: Whether nothing but the failure rate is wanted.
        rung: Its number.
    """

    method: ClassVar[Literal["plain", "tilted"]]

    engine: Engine
    plain: ModelSource
    failures_only: bool
    rung: int = 0

    @functools.cached_property
    def costs(self) -> Costs:
        return Costs.of(self.plain.problem, self.plain.sharing)

    @abc.abstractmethod
    def source(self, expected: int) -> Source:
        """Returns its samples, with the set-up that pays for that many."""

    @abc.abstractmethod
    def kernel(self, samples: int) -> Callable[[Any], Any]:
        """Returns the kernel that is quickest for that many."""

    @property
    @abc.abstractmethod
    def block_size(self) -> int: ...

    @abc.abstractmethod
    def total(self, summary: Any = None) -> Any:
        """Returns the kernel's sums that a summary stands for, or else those of no samples."""

    @abc.abstractmethod
    def summary(self, total: Any) -> Any:
        """Returns the moments of the kernel's sums."""

    @abc.abstractmethod
    def rate(self, summary: Any) -> Probability:
        """Returns the failure rate."""

    @abc.abstractmethod
    def ends(self, summary: Any, confidence: float) -> tuple[float, float]:
        """Returns its interval at another confidence."""

    @abc.abstractmethod
    def others(self, summary: Any) -> dict[str, Statistic]:
        """Returns the other statistics of an `Estimate`."""

    @abc.abstractmethod
    def needed(self, summary: Any, relative_error: float) -> float:
        """Returns about how many samples in all would give the rate to that relative error."""

    @abc.abstractmethod
    def better(self, summary: Any, relative_error: float, limit: int) -> "Sampling | None":
        """Returns the next rung, if that would get there sooner, or nearer in `limit` samples."""

    def earliest(self, summary: Any, relative_error: float) -> float:
        """Returns a number of samples that will surely not reach that relative error."""
        return 0.0

    def patience(self, summary: Any, relative_error: float) -> float:
        """Returns the number of samples at which to give up, unless the user has set one."""
        return math.inf

    def on_rung(self, rung: int) -> "Sampling":
        return (Tilted if rung else Plain)(self.engine, self.plain, self.failures_only, rung)

    def survey_cost(self, rung: int) -> float:
        """Returns what it costs to begin on a rung, which is infinite if it cannot help."""
        problem = self.plain.problem
        if not can_tilt(problem):
            return math.inf
        refined_count = count_refined_pairs(problem, rung)
        if rung > 1 and refined_count == count_refined_pairs(problem, rung - 1):
            return math.inf
        cost = self.costs.compute_survey_cost(problem, rung)
        return cost if cost < _PATIENCE or rung == 1 else math.inf


class Plain(Sampling):
    method = "plain"

    def source(self, expected: int) -> ModelSource:
        return dataclasses.replace(self.plain, expected=expected)

    def kernel(self, samples: int) -> Callable[[Any], Tally]:
        if repeats_codes(self.plain.problem, samples):
            return recalling(self.engine, self.plain, self.failures_only)
        return functools.partial(tally, failures_only=self.failures_only)

    @property
    def block_size(self) -> int:
        return self.plain.sharing.run

    def total(self, summary: OutcomeMoments | None = None) -> Tally:
        summary = summary or OutcomeMoments()
        return Tally(self.plain.problem, summary.samples, summary, [])

    def summary(self, total: Tally) -> OutcomeMoments:
        return total.moments()

    def rate(self, summary: OutcomeMoments) -> Probability:
        return Probability.of(self.plain.rate(summary.failure))

    def ends(self, summary: OutcomeMoments, confidence: float) -> tuple[float, float]:
        limits = 0.0, 1.0
        return self.plain.interval(summary.failure, limits, confidence=confidence)

    def others(self, summary: OutcomeMoments) -> dict[str, Statistic]:
        problem, excess = self.plain.problem, self.plain.excess(summary.excess, summary.failure)
        return {
            "objective": problem.objective(excess),
            "excess": dataclasses.replace(excess, low=max(0.0, excess.low)),
            "atom_miss_rate": self.plain.miss_rate(summary.miss, summary.failure),
            "tie_rate": self.plain.rate(summary.tie, summary.failure),
        }

    def needed(self, summary: OutcomeMoments, relative_error: float) -> float:
        reached = self.rate(summary).relative_half_width
        return math.inf if reached is None else summary.samples * (reached / relative_error) ** 2

    def earliest(self, summary: OutcomeMoments, relative_error: float) -> float:
        events = min(summary.failure.nonzero, summary.failure.not_one)
        doubt = _FORECAST_ERRORS / math.sqrt(max(events, 1))
        return (1 - doubt) * self.needed(summary, relative_error) if doubt < 1 / 2 else 0.0

    def better(self, summary: OutcomeMoments, relative_error: float, limit: int) -> Sampling | None:
        costs, drawn = self.costs, summary.samples
        switch = _WORTH_TILTING + self.survey_cost(1) + 4 * _PILOT_SAMPLES * costs.tilted
        needed = self.needed(summary, relative_error)
        cost = (needed - drawn) * costs.plain if needed <= limit else math.inf
        too_soon = drawn < limit and drawn * costs.plain < _PLAIN_PILOT_SHARE * switch
        if too_soon or cost <= switch or never_fails(self.plain.problem, MANY):
            return None
        tilted = Tilted(self.engine, self.plain, self.failures_only, rung=1)
        if not summary.failure.total:
            return tilted
        tilted_need = tilted.needed(tilted.pilot, relative_error)
        quicker = tilted_need * costs.tilted < cost if needed <= limit else tilted_need < needed
        return tilted if quicker else None


class Tilted(Sampling):
    method, block_size = "tilted", 1

    @functools.cached_property
    def _survey(self) -> Survey:
        return survey(self.engine, self.plain.problem, self.rung)

    def source(self, expected: int) -> PairSource:
        plain = self.plain
        return PairSource(plain.problem, self._survey, plain.seed, Purpose.TILTED, plain.padded)

    def kernel(self, samples: int) -> Callable[[Any], WeightedMoments]:
        return weigh

    @property
    def pilot(self) -> WeightedMoments:
        """A few samples of another stream."""
        source = dataclasses.replace(self.source(_PILOT_SAMPLES), purpose=Purpose.PILOT)
        return self.engine.reduce(weigh, source, 0, _PILOT_SAMPLES)

    def total(self, summary: WeightedMoments | None = None) -> WeightedMoments:
        return summary or WeightedMoments()

    def summary(self, total: WeightedMoments) -> WeightedMoments:
        return total

    def rate(self, summary: WeightedMoments, confidence: float = 0.95) -> Probability:
        return summary.probability(None, confidence)

    def ends(self, summary: WeightedMoments, confidence: float) -> tuple[float, float]:
        rate = self.rate(summary, confidence)
        return rate.low, rate.high

    def others(self, summary: WeightedMoments) -> dict[str, Statistic]:
        problem = self.plain.problem
        found = summary.mean(1, problem.bounds(0).excess)
        # A float32 excess is off by a few roundings of the planted response.
        margin = problem.rounding(self.rate(summary).mean, found.mean)
        excess = statistic(found.mean, (found.low, found.high), margin=margin)
        return {
            "objective": problem.objective(excess),
            "excess": dataclasses.replace(excess, low=max(0.0, excess.low)),
            "atom_miss_rate": summary.mean(2, 1.0),
            "tie_rate": summary.mean(3, 1.0),
        }

    def needed(self, summary: WeightedMoments, relative_error: float) -> float:
        return summary.samples_for(relative_error)

    def better(
        self, summary: WeightedMoments, relative_error: float, limit: int
    ) -> Sampling | None:
        left = min(self.needed(summary, relative_error), limit) - summary.samples
        worth_it = left * self.costs.tilted > 2 * self.survey_cost(self.rung + 1)
        return self.on_rung(self.rung + 1) if worth_it else None

    def patience(self, summary: WeightedMoments, relative_error: float) -> float:
        most = _PATIENCE / self.costs.tilted
        return most / _HOPELESS if self.needed(summary, relative_error) > _HOPELESS * most else most
