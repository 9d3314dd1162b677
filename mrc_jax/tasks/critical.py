"""The critical sparsity: the flat S before the first that is found to fail a criterion."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

from numpy.typing import ArrayLike

from mrc_jax.base.streams import Purpose
from mrc_jax.base.validation import InputError
from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.pair_passes import MANY
from mrc_jax.engine.placement import place
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import Engine, start_engine
from mrc_jax.engine.sampling import Plain, Sampling, can_tilt
from mrc_jax.engine.statistics import Statistic, statistic
from mrc_jax.engine.worst_case import never_fails
from mrc_jax.model.bounds import PROOF_MARGIN
from mrc_jax.model.coefficients import flat
from mrc_jax.model.dense import as_dictionary
from mrc_jax.model.dictionary import Dictionary
from mrc_jax.tasks import registry
from mrc_jax.tasks.check.driver import check_local_maximum
from mrc_jax.tasks.options import CriticalOptions
from mrc_jax.tasks.results import Callback, Progress, Result, common_fields

Side = Literal["below", "above", "unresolved"]

# A search looks about a hundred times at rates near the level, and all must hold together.
_CONFIDENCE = 1 - 4e-4
_FIRST_LOOK = 16
# Under this level the samples are tilted. Their first look is longer, and if a later one is not
# enough, they may move to a rung that would reach this relative error sooner.
_RARE, _FIRST_TILTED_LOOK, _JUDGED_TILTED, _CLEAR = 1e-4, 1024, 4096, 0.25
# The rate need not rise with S. So every S up to the first number is tried, and above it as
# many as the second number just under the bracket, where ties make the rate zigzag.
_EXHAUSTIVE = 64
_NEIGHBOURS = 4
# The search does not split a gap smaller than this share of S.
_RESOLUTION = 0.005
# Where the rate is over half of the level, it leaves no gap wider than this share of S.
_WIDEST_GAP = 0.05
# A check costs far more than a rate. So the first is made where the rate is this many tolerances,
# and until one finds a maximum each is made at this share of the last S.
_RATE_AT_BOUNDARY, _STEP_DOWN = 4.0, 0.8
# Near an S that a check could not decide, it splits no gap under this share of S.
_COARSE = 0.15
_MOST_UNDECIDED = 4
_SIDES: dict[str, Side] = {"local_maximum": "below", "not_local_maximum": "above"}


@dataclasses.dataclass(frozen=True)
class Probe:
    """The failure rate at one sparsity, and on which side of the boundary that was shown to lie.

    If D was checked for a maximum, `distance` and its ends are those of `Check`.
    """

    sparsity: int
    side: Side
    samples: int
    failure_rate: Statistic
    distance: float | None = None
    distance_low: float | None = None
    distance_high: float | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticalSparsity(Result):
    """The result of `critical_sparsity`. Its `sparsity` is the best guess in the bracket.

    Attributes:
        low: The criterion was shown to be met here, and at every smaller S tried.
        high: It was shown not to be met at `high` + 1, or `high` is p.
        criterion: "failure" for a rate under `level`, or "local_maximum" within `tolerance`.
        probes: Every sparsity that was tried, in increasing order.
    """

    low: int
    high: int
    criterion: str
    level: float
    tolerance: float
    probes: tuple[Probe, ...] = dataclasses.field(repr=False)

    def _signals(self) -> str:
        return f"S equal non-zeros, noise {self.noise:g}"

    def _rows(self) -> list[tuple[str, object]]:
        bracket = "" if self.low == self.high else f"  (95% bracket {self.low:,} to {self.high:,})"
        meaning = (
            f"whose failure rate reaches {self.level:g}"
            if self.criterion == "failure"
            else f"that has no local maximum within {self.tolerance:g} of D"
        )
        meaning = f"one less than the smallest S found {meaning}; larger S may meet the criterion"
        if self.low == self.p:
            meaning = "every S that was tried meets the criterion"
        return [("critical S", f"{self.sparsity:,}{bracket}"), ("meaning", meaning)]


@registry.CRITICAL_SPARSITY.implemented_by
def critical_sparsity(
    dictionary: ArrayLike,
    *,
    criterion: str = CriticalOptions.criterion,
    level: float = CriticalOptions.level,
    tolerance: float = CriticalOptions.tolerance,
    samples: int | None = CriticalOptions.samples,
    max_seconds: float | None = CriticalOptions.max_seconds,
    noise: float = CriticalOptions.noise,
    seed: int = CriticalOptions.seed,
    device: DeviceChoice = CriticalOptions.device,
    batch_size: int | None = CriticalOptions.batch_size,
    callback: Callback | None = None,
) -> CriticalSparsity:
    """Finds the last S, with flat coefficients, before the failure rate first reaches `level`.

    With `criterion="local_maximum"` it is the S before the first one found at which
    `check_local_maximum` rejects D. Neither criterion is monotone in S, so a larger S may meet it
    again. Each S is sampled only until its side is clear, so the samples go to those near the
    boundary. The answer is zero if S = 1 is already beyond it.

    Example:
        >>> from mrc_jax import dictionaries
        >>> critical_sparsity(dictionaries.dirac_hadamard(256)).sparsity
        19
    """
    options = CriticalOptions.of(locals())
    source = as_dictionary(dictionary, "dictionary")
    with start_engine(options.device, options.batch_size) as engine:
        place(source, engine.device)
        search = _by_rate if options.criterion == "failure" else _by_checks
        probes, low, guess, high = search(engine, source, options, callback)
    fields = common_fields(engine, options, source, sum(x.samples for x in probes.values()))
    fields.update(sparsity=guess, noise=options.noise)
    return CriticalSparsity(
        low=low,
        high=high,
        criterion=options.criterion,
        level=options.level,
        tolerance=options.tolerance,
        probes=tuple(probes[size] for size in sorted(probes)),
        **fields,
    )


class _Found(NamedTuple):
    probes: dict[int, Probe]
    low: int
    guess: int
    high: int


def _by_rate(
    engine: Engine, source: Dictionary, options: CriticalOptions, callback: Callback | None
) -> _Found:
    probes, p = dict[int, Probe](), source.shape[1]
    limit = _sample_limit(options, p)
    while True:
        size, low, high = _next_sparsity(_sides(source, options, probes), p)
        if (size := size or _possible_hump(probes, low, options.level)) is None:
            return _Found(probes, low, _best_guess(probes, low, high, options.level), high)
        problem = Problem(source, source, flat(size), size, options.noise, engine.device)
        spent = sum(probe.samples for probe in probes.values())
        probes[size] = _probe(engine, problem, options, limit, spent)
        _report(callback, probes, low, high)


def _by_checks(
    engine: Engine, source: Dictionary, options: CriticalOptions, callback: Callback | None
) -> _Found:
    level, probes = min(_RATE_AT_BOUNDARY * options.tolerance, 0.25), dict[int, Probe]()
    by_rate = dataclasses.replace(options, level=level, samples=None)
    size: int | None = max(_by_rate(engine, source, by_rate, None).guess, 1)
    while size:
        check = check_local_maximum(
            source,
            flat(size),
            noise=options.noise,
            tolerance=options.tolerance,
            radii=[],
            max_seconds=options.timeout_seconds,
            max_samples=options.samples,
            refine_samples=0,
            seed=options.seed,
            device=options.device,
            batch_size=options.batch_size,
        )
        assert check.failure_rate is not None
        ends = check.distance, check.distance_low, check.distance_high
        side = _SIDES.get(check.verdict, "unresolved")
        probes[size] = Probe(size, side, check.samples, check.failure_rate, *ends)
        # Ties make the distance zigzag, so the S just under the bracket is checked too.
        sides = _sides(source, options, probes)
        resolution = _COARSE if "unresolved" in sides.values() else _RESOLUTION
        size, low, high = _next_sparsity(sides, source.shape[1], 0, 1, resolution)
        if size and low < min(probes):
            size = max(size, min(round(_STEP_DOWN * min(probes)), min(probes) - 1))
        # Failures only add noise, so beyond a few undecided S the checks would decide still less.
        undecided = [s for s in probes if probes[s].side == "unresolved"]
        if size and len(undecided) >= _MOST_UNDECIDED and size > max(probes):
            size = None
        _report(callback, probes, low, high)
    # Where no check could decide, the guess goes by the distances that they measured.
    beyond = (s - 1 for s in probes if s > low and (probes[s].distance or 0) >= options.tolerance)
    reached = min([high, *beyond])
    within = max([low, *(s for s in probes if s <= reached and probes[s].distance)])
    narrow = reached - within <= max(1, 2 * _COARSE * within)
    return _Found(probes, low, (within + reached) // 2 if narrow else within, high)


def _sides(
    source: Dictionary, options: CriticalOptions, probes: Mapping[int, Probe]
) -> dict[int, Side]:
    """Returns what is known. Below Schnass's limit, S < 1 / 2μ, no sample fails."""
    mu, p = source.known.mu, source.shape[1]
    proved = 0 if options.noise or not mu else min(int((0.5 - PROOF_MARGIN) / mu), p)
    return {proved: "below", **{size: probe.side for size, probe in probes.items()}}


def _report(callback: Callback | None, probes: Mapping[int, Probe], low: int, high: int) -> None:
    if callback:
        spent = sum(probe.samples for probe in probes.values())
        callback(Progress(f"between {low:,} and {high:,}", spent, low / max(high, 1)))


def _sample_limit(options: CriticalOptions, atoms: int) -> int:
    """Returns the most samples for any one S."""
    usual, level = min(max(2**31 // atoms, 256), 2**18), options.level
    if level < _RARE:
        return options.samples or max(usual, 4 * _FIRST_TILTED_LOOK)
    # With fewer samples than this, not even a rate of 0 or of 1 could be told from the level.
    least = math.ceil(math.log((1 - _CONFIDENCE) / 2) / math.log(max(level, 1 - level)))
    limit = options.samples or max(usual, 16 * least)
    if limit < least:
        raise InputError(f"samples must be at least {least} for level {level}, got {limit}")
    return limit


def _next_sparsity(
    sides: Mapping[int, Side],
    atoms: int,
    exhaustive: int = _EXHAUSTIVE,
    neighbours: int = _NEIGHBOURS,
    resolution: float = _RESOLUTION,
) -> tuple[int | None, int, int]:
    """Returns the S to try next, or None if none is needed, and the bracket so far.

    Under the bracket it tries every S up to `exhaustive`, and that many `neighbours`. It splits no
    gap that is under the share `resolution` of S.
    """

    def edge(*among: Side) -> tuple[int, int, int | None]:
        """Returns the first S on the given sides, the S before it, and one to try between."""
        first = min((size for size, side in sides.items() if side in among), default=atoms + 1)
        before = max(size for size in sides if size < first)
        if first - before <= max(1, resolution * before):
            return first, before, None
        return first, before, min((first + before) // 2, before + max(before // 2, 1))

    _, low, lower_gap = edge("above", "unresolved")
    over, _, upper_gap = edge("above")
    near = range(low - neighbours, low) if _RESOLUTION * low < 2 else ()
    checks = (s for s in (*range(min(low, exhaustive)), *near) if s > min(sides) and s not in sides)
    return lower_gap or next(checks, None) or upper_gap, low, over - 1


def _possible_hump(probes: Mapping[int, Probe], low: int, level: float) -> int | None:
    """Returns an S to try in a gap under the bracket where the rate might rise and fall again."""
    for a, b in itertools.pairwise(sorted(size for size in probes if size <= low)):
        close = min(probes[a].failure_rate.mean, probes[b].failure_rate.mean) > level / 2
        if close and b - a > max(1, _WIDEST_GAP * a):
            return (a + b) // 2
    return None


def _best_guess(probes: Mapping[int, Probe], low: int, high: int, level: float) -> int:
    """Returns the middle of a narrow bracket, and in a wide one where the rates seen cross."""
    if high - low > max(1, _WIDEST_GAP * low):
        reached = (s - 1 for s in probes if s > low and probes[s].failure_rate.mean >= level)
        high = min([high, *reached])
        low = max([low, *(size for size in probes if size <= high)])
    return (low + high) // 2


def _probe(
    engine: Engine, problem: Problem, options: CriticalOptions, limit: int, first: int
) -> Probe:
    """Finds the side of one sparsity, by samples from `first` on."""
    source = ModelSource(problem, options.seed, Purpose.CRITICAL, limit, padded=True)
    plain, level = Plain(engine, source, failures_only=True), options.level
    if level >= _RARE:
        return _look(plain, level, first, _FIRST_LOOK, limit)
    # Tilting needs a survey. Frequent failures need none, and nor do impossible ones.
    count = min(_FIRST_TILTED_LOOK, limit)
    probe = _look(plain, level, first, count, count)
    if probe.side != "unresolved":
        return probe
    if never_fails(problem, MANY):
        return Probe(problem.sparsity, "below", count, statistic(0.0, (0.0, 0.0)))
    return _look(plain.on_rung(1), level, first, count, limit) if can_tilt(problem) else probe


def _look(sampling: Sampling, level: float, first: int, fewest: int, limit: int) -> Probe:
    """Doubles the samples until the rate's side of the level is clear."""
    total = sampling.total()
    while True:
        stop = first + min(max(2 * total.samples, fewest), limit)
        total += sampling.engine.reduce(
            sampling.kernel(limit), sampling.source(limit), first + total.samples, stop
        )
        summary = sampling.summary(total)
        low, high = sampling.ends(summary, _CONFIDENCE)
        side: Side = "below" if high < level else "above" if low > level else "unresolved"
        if side != "unresolved" or total.samples >= limit:
            rate = statistic(sampling.rate(summary).mean, sampling.ends(summary, 0.95))
            return Probe(sampling.plain.problem.sparsity, side, total.samples, rate)
        if (
            sampling.rung
            and total.samples >= _JUDGED_TILTED
            and (better := sampling.better(summary, _CLEAR, limit))
        ):
            sampling, total = better, better.total()
