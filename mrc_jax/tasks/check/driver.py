"""`check_local_maximum`: the verdict first, and then the basin."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import optax
from numpy.typing import ArrayLike

from mrc_jax.ascent import DEFAULT_OPTIMIZER
from mrc_jax.base.validation import InputError, require_one_source
from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import start_engine
from mrc_jax.engine.signal_source import Signals
from mrc_jax.model.dense import as_dictionary
from mrc_jax.model.laws import Coefficients
from mrc_jax.tasks import registry
from mrc_jax.tasks.check.ascents import Ascents
from mrc_jax.tasks.check.basin import Basin, measure_basin
from mrc_jax.tasks.check.budget import FINAL_SAMPLES, Budget
from mrc_jax.tasks.check.forecast import sure_growth
from mrc_jax.tasks.check.held_out import compare
from mrc_jax.tasks.check.result import Check
from mrc_jax.tasks.check.search import Findings, search
from mrc_jax.tasks.check.signal_split import SignalSplit
from mrc_jax.tasks.check.split import ModelSplit, Split
from mrc_jax.tasks.check.starts import draw_starts
from mrc_jax.tasks.check.verdict import Verdict
from mrc_jax.tasks.options import SMALLEST_RADIUS, CheckOptions
from mrc_jax.tasks.results import RECOVERED, Callback, common_fields, kept_on_interrupt

# Noise can hide a movement of up to this many times its floor.
_SIGNIFICANCE = 3.0
# A first step has this many samples, unless the dictionary is very large, and this many responses.
_FIRST_SAMPLES, _FIRST_RESPONSES = 4096, 2**20
# A problem whose arrangements have no more responses than this is enumerated from the first step.
_LISTED_RESPONSES = 2**23
# A whole search takes about this many times the samples of the round that decides.
_WHOLE_SEARCH = 2
# The final scoring may take this many multiplications, even if the ascents took far fewer.
_FINAL_WORK = 2**30
# It takes at least this fraction of the samples drawn so far, even after the timeout.
_MIN_FINAL_FRACTION = 1 / 64


@registry.CHECK.implemented_by
def check_local_maximum(
    dictionary: ArrayLike,
    coefficients: Coefficients | None = None,
    *,
    signals: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sparsity: int | None = CheckOptions.sparsity,
    noise: float = CheckOptions.noise,
    tolerance: float = CheckOptions.tolerance,
    radii: Sequence[float] = CheckOptions.radii,
    starts: int = CheckOptions.starts,
    optimizer: optax.GradientTransformation | None = None,
    max_seconds: float | None = CheckOptions.max_seconds,
    max_samples: int | None = CheckOptions.max_samples,
    refine_samples: int | None = CheckOptions.refine_samples,
    relative_error: float | None = CheckOptions.relative_error,
    seed: int = CheckOptions.seed,
    device: DeviceChoice = CheckOptions.device,
    batch_size: int | None = CheckOptions.batch_size,
    callback: Callback | None = None,
) -> Check:
    """Checks by projected gradient ascent whether f has a local maximum at D.

    An optimizer sees a gradient scaled so that the default, `optax.sgd(1.0)`, takes the longest
    step that cannot lower f. Of given signals, a quarter is held out to judge the ascents, which
    share the rest. D should not have been fitted to them.

    Example:
        >>> check = check_local_maximum([[1, 0], [0, 1]], [0.8, 0.6], sparsity=1)
        >>> print(check.verdict, check.basin_radius, check.escape_radius)
        local_maximum 0.1 0.15
    """
    options = CheckOptions.of(locals())
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(f"optimizer must be one of Optax's, such as sgd(0.5), got {optimizer!r}")
    require_one_source(coefficients, signals, groups)
    with start_engine(options.device, options.batch_size) as engine:
        source, budget = as_dictionary(dictionary, "dictionary"), Budget(engine, options, callback)
        split: Split
        if coefficients is not None:
            problem = Problem.checked(
                engine.device, source, coefficients, options.sparsity, options.noise
            )
            options = options.completed(lambda: source.shape, len(problem.coefficients))
            split = ModelSplit(engine, budget, problem, options)
        else:
            assert signals is not None
            options, given = options.completed(lambda: source.shape, None), Signals(signals)
            split = SignalSplit(engine, budget, source, options, given, groups)
        with kept_on_interrupt(lambda: budget.latest() if budget.latest else None):
            found = _check(split, options, optimizer)
    subject = source if coefficients is None else problem
    return Check(**found, **common_fields(engine, options, subject, budget.spent))


def _check(
    split: Split, options: CheckOptions, optimizer: optax.GradientTransformation | None
) -> dict[str, Any]:
    """Finds the verdict and then the basin, and returns the fields of `Check` that are its own."""
    (m, p), budget = split.origin.shape, split.budget

    def launch(split: Split, radius: float, samples: int) -> Ascents:
        points = draw_starts(split, radius, options.starts)
        return Ascents(split, points, optimizer or DEFAULT_OPTIMIZER, samples)

    def search_on(split: Split, give_up_at: float = math.inf) -> Findings | None:
        begin = functools.partial(launch, split, _radii(split, options)[0])
        return search(split, options, begin, samples, give_up_at)

    samples = budget.first_round(m, p, max(_FIRST_SAMPLES, _FIRST_RESPONSES // max(m, p, 32)))
    listed = split.listed(options)
    if listed and listed.fold_size * max(m, p, 16) <= _LISTED_RESPONSES:
        split, listed = listed, None
    found = search_on(split, listed.fold_size if listed else math.inf)
    found = found or search_on(listed or split)
    assert found is not None
    evidence, _, point, attempt = found
    budget.latest = lambda: np.array(point)

    budget.stage = "scoring on fresh samples"
    final = compare(attempt.split, [point], _count_final_samples(budget, m * p, samples))
    statistics = attempt.split.statistics(final.scores)

    is_maximum = evidence.verdict(options.tolerance) is Verdict.LOCAL_MAXIMUM
    # An upper bound holds every start inside the tolerance, wherever noise has thrown its ascent.
    held, radii = is_maximum and evidence.kind != "proof", _radii(attempt.split, options)
    trajectories = attempt.ascents.trajectories(math.inf if held else options.tolerance)
    basin = Basin(0.0, None, [])
    if is_maximum and all(each.returned for each in trajectories):
        begin = functools.partial(launch, split)
        basin = measure_basin(options, budget, radii, begin, min(samples, split.fold_size))
    return dict(
        **_fields(found, options, statistics.get("signals")),
        **statistics,
        gain=final.gains[0].at().scaled(split.unit),
        basin_radius=basin.radius,
        escape_radius=basin.escape_radius,
        trajectories=(*trajectories, *basin.trajectories),
        tolerance=options.tolerance,
        radii=radii,
        starts=options.starts,
        default_optimizer=optimizer is None,
        max_seconds=options.timeout_seconds,
        max_samples=options.max_samples,
        refine_samples=options.refine_samples,
        relative_error=options.relative_error,
    )


def _count_final_samples(budget: Budget, entry_count: int, first_samples: int) -> int:
    """Returns the number of samples on which D and the final point are scored."""
    affordable = min(_FINAL_WORK // entry_count, budget.affordable() // 2)
    count = max(affordable, int(_MIN_FINAL_FRACTION * budget.spent), first_samples)
    return min(count, FINAL_SAMPLES, budget.samples_left // 2)


def _radii(split: Split, options: CheckOptions) -> tuple[float, ...]:
    """Returns the ladder, with a nearer first rung if that may lie inside a narrow basin."""
    radii, safe = options.ladder, split.bounds().safe_radius
    if 0 < safe <= radii[0]:
        return safe / 2, *radii
    if split.exact and not safe and radii[0] > SMALLEST_RADIUS:
        return SMALLEST_RADIUS, *radii
    return radii


def _fields(found: Findings, options: CheckOptions, signals: int | None) -> dict[str, Any]:
    """Returns the fields of `Check` that say what the search found."""
    evidence, distance, point, attempt = found
    verdict, ascents, unused = (
        evidence.verdict(options.tolerance),
        attempt.ascents,
        attempt.split.unused,
    )
    decided = verdict is not Verdict.INCONCLUSIVE
    atoms = np.where(unused, np.nan, np.minimum(distance.atoms, distance.high))
    recovered = float(np.mean(np.abs(1 - atoms[~unused] ** 2 / 2) >= RECOVERED))
    blind = _SIGNIFICANCE * distance.noise_floor > math.sqrt(2 - 2 * RECOVERED)
    ran_out = bool(signals) and verdict is not Verdict.LOCAL_MAXIMUM and ascents.exhausted
    needed = seconds = None
    if not decided and (growth := sure_growth(attempt)):
        had = signals if signals and ran_out else _WHOLE_SEARCH * options.starts * ascents.samples
        spent = 0 if ran_out else attempt.split.budget.spent
        needed = math.ceil(max(growth * had, _WHOLE_SEARCH * spent))
        if not ran_out and ascents.samples >= _FIRST_SAMPLES:  # A smaller step is mostly overhead.
            seconds = needed * attempt.split.budget.seconds_per_sample
    return {
        "verdict": verdict,
        "evidence": evidence.kind if decided else None,
        "distance": distance.estimate,
        "distance_low": distance.low,
        "distance_high": distance.high if distance.high < math.inf else None,
        "distance_bound": float(evidence.upper) if verdict is Verdict.LOCAL_MAXIMUM else None,
        "atom_distances": atoms,
        "unused_atoms": tuple(np.flatnonzero(unused).tolist()),
        "noise_floor": distance.noise_floor,
        "converged": decided and distance.high < math.inf,
        "recovered_fraction": None if blind and not decided else recovered,
        "dictionary": np.asarray(point),
        "signals_ran_out": ran_out,
        "samples_needed": needed,
        "seconds_needed": seconds,
    }
