"""Monte Carlo estimates of the criterion and of the failure rate."""

import contextlib
import dataclasses
import math
from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from mrc_jax.base.streams import Purpose
from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import start_engine
from mrc_jax.engine.sampling import Plain, Sampling, Summary
from mrc_jax.engine.statistics import Statistic
from mrc_jax.engine.weights import Probability
from mrc_jax.model.laws import Coefficients
from mrc_jax.tasks import registry
from mrc_jax.tasks.options import EstimateOptions, RateOptions
from mrc_jax.tasks.results import Callback, Progress, Result, common_fields

# A target is tested at this many samples, and then each time the count grows by a quarter.
_FIRST_TEST = 4096
# An interval is lopsided, so with a larger relative error it might not count as resolved.
_WIDEST_RESOLVED = 0.25
# Until a relative error is reached, set-up is chosen for this many times the samples in hand.
_FORESIGHT = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampled(Result):
    """How an estimate was sampled.

    Attributes:
        at_name: The name of Ψ, or None if it is D.
        first_sample: The index in the seed's stream at which it began.
        method: "plain", or "tilted" for weighted samples that nearly all fail.
        block_size: How many consecutive samples depend on each other, by what they share.
        relative_error: The failure rate's half-width over its mean, or None if no sample failed.
        target_half_width: The `half_width` that was asked for, if any.
        target_relative_error: Likewise.
        stopped_by: "half_width" or "relative_error" if that was reached, "max_samples" if it was
            not, and "samples" for a fixed count.
    """

    at_name: str | None
    first_sample: int
    method: Literal["plain", "tilted"]
    block_size: int
    relative_error: float | None
    target_half_width: float | None
    target_relative_error: float | None
    stopped_by: Literal["samples", "half_width", "relative_error", "max_samples"]

    def _report(self, rate: Probability, *more: tuple[str, object]) -> list[tuple[str, object]]:
        tilted = self.method == "tilted"
        rows = [("failure rate", rate.describe() if tilted else Probability.__str__(rate)), *more]
        rows += [("proved", "no sample can fail")] if rate.log10_high is None else []
        rows += [("scored at", self.at_name)] if self.at_name else []
        rows += [("method", "tilted towards failures, and weighted")] if tilted else []
        targets = {
            "half-width": self.target_half_width,
            "relative error": self.target_relative_error,
        }
        outcome = "not reached by max_samples" if self.stopped_by == "max_samples" else "reached"
        rows += [(name, f"{value:g} {outcome}") for name, value in targets.items() if value]
        if not rate.resolved and not tilted and not self.target_relative_error:
            advice = "relative_error=0.1 (--relative-error 0.1) measures even the rarest"
            advice = "draw more" if self.law else advice
            rows.append(("note", f"too few samples failed to resolve the rate; {advice}"))
        return rows


@dataclasses.dataclass(frozen=True, kw_only=True)
class Estimate(Sampled):
    """The result of `estimate`.

    Attributes:
        objective: f(Ψ), the mean sum of the S largest |Ψᵀy|.
        failure_rate: The share of samples with a wrong atom, a wrong sign or a tie.
        atom_miss_rate: The share of planted atoms that are not among the S largest responses.
        tie_rate: The share of samples that fail only by a tie.
        excess: The part of f(Ψ) that failures add, which its rounding may hide.
    """

    objective: Statistic
    failure_rate: Probability
    atom_miss_rate: Statistic
    tie_rate: Statistic
    excess: Statistic

    def _rows(self) -> list[tuple[str, object]]:
        return self._report(
            self.failure_rate,
            *([("of which ties", self.tie_rate)] if self.tie_rate.mean else []),
            ("atom miss rate", self.atom_miss_rate),
            ("objective", self.objective),
            *([("mean excess", self.excess)] if self.method == "tilted" else []),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class FailureRate(Sampled, Probability):
    """The result of `failure_rate`: a probability that also records its settings."""

    def _rows(self) -> list[tuple[str, object]]:
        return self._report(self)


@registry.ESTIMATE.implemented_by
def estimate(
    dictionary: ArrayLike,
    coefficients: Coefficients,
    *,
    sparsity: int | None = EstimateOptions.sparsity,
    samples: int | None = EstimateOptions.samples,
    half_width: float | None = EstimateOptions.half_width,
    relative_error: float | None = EstimateOptions.relative_error,
    max_samples: int | None = EstimateOptions.max_samples,
    first_sample: int = EstimateOptions.first_sample,
    noise: float = EstimateOptions.noise,
    at: ArrayLike | None = None,
    seed: int = EstimateOptions.seed,
    device: DeviceChoice = EstimateOptions.device,
    batch_size: int | None = EstimateOptions.batch_size,
    callback: Callback | None = None,
) -> Estimate:
    """Estimates f(Ψ) = E max_{|J| = S} ‖Ψ_Jᵀy‖₁, the failure rate and the miss rate.

    Example:
        >>> e = estimate([[1, 0, 0.6], [0, 1, 0.8]], [0.8, 0.6], sparsity=1, samples=10**6)
        >>> abs(e.objective.mean - 13 / 15) < 4 * e.objective.stderr
        True
    """
    options = EstimateOptions.of(locals())
    result = resume(options, callback, dictionary, coefficients, at).result
    assert isinstance(result, Estimate)
    return result


@registry.FAILURE_RATE.implemented_by
def failure_rate(
    dictionary: ArrayLike,
    coefficients: Coefficients,
    *,
    sparsity: int | None = EstimateOptions.sparsity,
    samples: int | None = EstimateOptions.samples,
    half_width: float | None = EstimateOptions.half_width,
    relative_error: float | None = EstimateOptions.relative_error,
    max_samples: int | None = EstimateOptions.max_samples,
    first_sample: int = EstimateOptions.first_sample,
    noise: float = EstimateOptions.noise,
    at: ArrayLike | None = None,
    seed: int = EstimateOptions.seed,
    device: DeviceChoice = EstimateOptions.device,
    batch_size: int | None = EstimateOptions.batch_size,
    callback: Callback | None = None,
) -> FailureRate:
    """Estimates how often the S largest responses have a wrong atom, a wrong sign or a tie.

    It sees the same samples as `estimate`, but skips their selection.

    Example:
        >>> rate = failure_rate([[1, 0, 0.6], [0, 1, 0.8]], [0.8, 0.6], sparsity=1)
        >>> abs(rate.mean - 0.5) < 4 * rate.stderr
        True
    """
    options = RateOptions.of(locals())
    result = resume(options, callback, dictionary, coefficients, at).result
    assert isinstance(result, FailureRate)
    return result


class State(NamedTuple):
    """What an estimate resumes from: the moments of its whole blocks, and their sampling's rung."""

    summary: Summary | None = None
    rung: int = 0


class Checkpoint(NamedTuple):
    """The result so far, what to resume from, and whether the stopping rule was met."""

    result: Sampled
    state: State
    finished: bool


def resume(
    options: EstimateOptions,
    callback: Callback | None,
    dictionary: ArrayLike,
    coefficients: Coefficients,
    at: ArrayLike | None,
    state: State = State(),
    max_seconds: float = math.inf,
    padded: bool = False,
) -> Checkpoint:
    """Continues an estimate from `state`, until it is finished or `max_seconds` have passed.

    The parts give the result of an unbroken run. `padded` is that of `ModelSource`.
    """
    with start_engine(options.device, options.batch_size) as engine:
        problem = Problem.checked(
            engine.device, dictionary, coefficients, options.sparsity, options.noise, at
        )
        plain = ModelSource(
            problem, options.seed, Purpose.SIGNALS, options.sample_limit, problem.sharing, padded
        )
        sampling = Plain(engine, plain, isinstance(options, RateOptions)).on_rung(state.rung)
        found = _sample(sampling, state.summary, options, callback, max_seconds)
        while isinstance(found, Sampling):
            found = _sample(found, None, options, callback, max_seconds)
        return found


def _sample(
    sampling: Sampling,
    kept: Summary | None,
    options: EstimateOptions,
    callback: Callback | None,
    max_seconds: float,
) -> Checkpoint | Sampling:
    """Samples on one rung, and returns the next one if that turns out to be better."""
    first, limit, total = options.first_sample, options.sample_limit, sampling.total(kept)
    whole_blocks, engine = limit - (first + limit) % sampling.block_size, sampling.engine
    done, goal, tight, earliest = total.samples, limit, False, 0.0
    while not tight:
        test = _next_test(options, max(done, earliest))
        ends = {count for count in (whole_blocks, test) if done < count <= test}
        edges = [first + count for count in (done, *sorted(ends))]
        source = sampling.source(_FORESIGHT * test if options.relative_error else limit)
        totals = engine.running_totals(
            sampling.kernel(test), source, edges, total=total, max_seconds=max_seconds
        )
        with contextlib.closing(totals):
            for _, total in totals:
                if (done := total.samples) == whole_blocks:
                    kept = sampling.summary(total)
                if callback and done < test:
                    callback(Progress("sampling", done, min(done / goal, 1.0)))
        summary = sampling.summary(total)
        if options.target and done >= test:
            ratio = _width_over_target(sampling, summary, options)
            tight, goal = ratio <= 1, max(done, int(min(done * ratio * ratio, limit)))
            if (target := options.relative_error) and not tight:
                # The width of a tilted interval can fall like 1 / N, and not like 1 / √N.
                goal = max(done, int(min(sampling.needed(summary, target), limit)))
                if better := sampling.better(summary, target, limit):
                    return better
                earliest = sampling.earliest(summary, min(target, _WIDEST_RESOLVED))
                if not options.max_samples and done >= sampling.patience(summary, target):
                    limit = done
        if callback and done >= test:
            callback(Progress("sampling", done, min(done / goal, 1.0)))
        if done >= limit or engine.seconds >= max_seconds:
            break
    state = State(summary if done <= whole_blocks else kept, sampling.rung)
    return Checkpoint(_result(sampling, summary, options, tight), state, tight or done >= limit)


def _width_over_target(sampling: Sampling, summary: Summary, options: EstimateOptions) -> float:
    rate = sampling.rate(summary)
    if options.half_width:
        watched = rate if sampling.failures_only else sampling.others(summary)["objective"]
        return watched.half_width / options.half_width
    assert options.relative_error
    reached = rate.relative_half_width
    return math.inf if reached is None else reached / min(options.relative_error, _WIDEST_RESOLVED)


def _result(sampling: Sampling, summary: Summary, options: EstimateOptions, tight: bool) -> Sampled:
    problem, rate = sampling.plain.problem, sampling.rate(summary)
    rule = "half_width" if options.half_width else "relative_error"
    fields: dict[str, Any] = common_fields(sampling.engine, options, problem, summary.samples) | {
        "first_sample": options.first_sample,
        "method": sampling.method,
        "block_size": sampling.block_size,
        "relative_error": rate.relative_half_width,
        "target_half_width": options.half_width,
        "target_relative_error": options.relative_error,
        "stopped_by": rule if tight else "max_samples" if options.target else "samples",
        "at_name": None if problem.alignment is None else problem.scored.name,
    }
    if sampling.failures_only:
        return FailureRate(**fields, **vars(rate))
    fields.update(sampling.others(summary))
    return Estimate(failure_rate=rate, **fields)


def _next_test(options: EstimateOptions, beyond: float) -> int:
    """Returns the next sample count at which sampling may stop. They are the same in every run."""
    count = _FIRST_TEST if options.target else options.sample_limit
    while count <= beyond and count < options.sample_limit:
        count += count // _FIRST_TEST * (_FIRST_TEST // 4)
    return min(count, options.sample_limit)
