"""Each task's options. The command line, sweeps and the reference are all derived from these."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

from mrc_jax.base.options import REQUIRED, UNLIMITED, Effort, Options, Role, Shape, option
from mrc_jax.base.streams import MAX_SEED
from mrc_jax.base.validation import InputError, integer, one_of, real

DEFAULT_SAMPLES = 100_000
DEFAULT_MAX_SAMPLES = 10**9
#: The effort measure that holds the `relative_error` which an estimate abandoned. An estimate gives
#: up sooner on a tighter target, so the effort covers tighter targets but no looser one.
ABANDONED_ERROR = "abandoned_relative_error"
#: float32 cannot tell a smaller perturbation of an atom from rounding.
SMALLEST_RADIUS = 1e-5
NOT_BOTH = "signals replace the model, so they take no coefficients and no noise"

_DEFAULT_CHECK_SECONDS = 120.0
_DEFAULT_PROBE_SECONDS = 60.0

_budget = functools.partial(option, role=Role.BUDGET)
_noise = functools.partial(
    option, 0.0, "The noise's standard deviation, in each entry of a signal.", real, 0, 1e6
)
_seed = functools.partial(option, 0, "Chooses whatever is drawn at random.", integer, 0, MAX_SEED)
_tolerance = functools.partial(
    option,
    1e-3,
    "How far from D, in the worst atom, a maximum still counts as being at D.",
    real,
    SMALLEST_RADIUS,
    0.5,
)


def _radii(name: str, values: Any) -> tuple[float, ...]:
    try:
        return tuple(sorted({real(name, value, SMALLEST_RADIUS, 2**0.5) for value in values}))
    except TypeError:
        raise InputError(f"{name} must be a sequence of numbers, got {values!r}") from None


@dataclasses.dataclass(frozen=True, kw_only=True)
class SparsityOptions(Options):
    """The options of a task whose S defaults to the length of c."""

    sparsity: int | None = option(
        None, "S, how many responses are summed. By default, the non-zeros in c.", integer, 1
    )

    def completed(self, shape: Shape, nonzeros: int | None) -> Self:
        if self.sparsity is None and nonzeros is None:
            raise InputError("give sparsity: given signals do not say how many responses to sum")
        return self if self.sparsity else dataclasses.replace(self, sparsity=nonzeros)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions(SparsityOptions):
    """The options of `guarantees`, which other tasks on the model add to."""

    noise: float = _noise()

    def completed(self, shape: Shape, nonzeros: int | None) -> Self:
        if nonzeros is None and self.noise:
            raise InputError(NOT_BOTH)
        return super().completed(shape, nonzeros)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtomOptions(ModelOptions):
    """The options of `atom_report`."""

    seed: int = _seed()
    samples: int | None = _budget(None, "How many signals to draw: 100,000 by default.", integer, 1)

    @property
    def sample_limit(self) -> int:
        return self.samples or DEFAULT_SAMPLES

    def completed(self, shape: Shape, nonzeros: int | None) -> Self:
        if nonzeros is None and self.samples:
            raise InputError("every given signal is used, so leave out samples")
        return super().completed(shape, nonzeros)

    def wanted(self) -> list[Effort]:
        return [{"samples": self.sample_limit}]


@dataclasses.dataclass(frozen=True, kw_only=True)
class EstimateOptions(ModelOptions):
    """The options of `estimate`."""

    #: The statistic that `half_width` applies to.
    watched: ClassVar[str] = "objective"

    seed: int = _seed()
    first_sample: int = option(
        0, "Where to begin in the seed's stream, to continue a run.", integer, 0
    )
    samples: int | None = _budget(None, "How many signals to draw: 100,000 by default.", integer, 1)
    half_width: float | None = _budget(
        None,
        "Instead, draw until the 95% interval is this tight: the objective's, or a lone rate's.",
        real,
        0,
        strict=True,
    )
    relative_error: float | None = _budget(
        None,
        "Instead, draw until the failure rate's half-width is this share of it, however rare.",
        real,
        1e-9,
        1,
    )
    max_samples: int | None = _budget(
        None,
        "The most for the result. A target is otherwise given up at 1e9, or sooner if tilted.",
        integer,
        1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        rules = [x for x in ("samples", "half_width", "relative_error") if getattr(self, x)]
        if len(rules) > 1:
            raise InputError(
                f"give {rules[0]} or {rules[1]}, not both; max_samples limits {rules[1]}"
            )
        if self.max_samples is not None and self.max_samples < (self.samples or 0):
            raise InputError(f"samples is {self.samples}, above max_samples = {self.max_samples}")

    @property
    def sample_limit(self) -> int:
        """The most samples that the task will draw."""
        if self.half_width or self.relative_error:
            return self.max_samples or DEFAULT_MAX_SAMPLES
        return self.samples or min(DEFAULT_SAMPLES, self.max_samples or DEFAULT_SAMPLES)

    @property
    def target(self) -> Effort:
        """The precision that is asked for, if any, as the reciprocal of a half-width."""
        asked = {"precision": self.half_width, "relative_precision": self.relative_error}
        return {name: min(1 / width, UNLIMITED) for name, width in asked.items() if width}

    def samples_left(self, row: Mapping[str, Any]) -> int:
        done, goal = row.get("samples", 0), self.sample_limit
        for name, wanted in self.target.items() if f"{self.watched}_high" in row else ():
            share = min(self.reached(row)[name] / wanted, 0.9)
            goal = int(min(goal, done / share**2)) if share**2 else goal
        return max(goal - done, 0)

    def wanted(self) -> list[Effort]:
        budget: Effort = {"samples": self.sample_limit}
        if self.relative_error and not self.max_samples:
            return [self.target, budget, {ABANDONED_ERROR: self.relative_error}]
        return [self.target, budget] if self.target else [budget]

    def reached(self, row: Mapping[str, Any]) -> Effort:
        half_width = (row[f"{self.watched}_high"] - row[f"{self.watched}_low"]) / 2
        relative = row.get("relative_error")
        return {
            "precision": 1 / max(half_width, 1 / UNLIMITED),
            "relative_precision": 0 if relative is None else 1 / max(relative, 1 / UNLIMITED),
            "samples": row["samples"],
            **(self.wanted()[-1] if row["stopped_by"] == "max_samples" else {}),
        }


class RateOptions(EstimateOptions):
    """The options of `failure_rate`."""

    watched = "failure_rate"


@dataclasses.dataclass(frozen=True, kw_only=True)
class CheckOptions(ModelOptions):
    """The options of `check_local_maximum`."""

    tolerance: float = _tolerance()
    radii: Sequence[float] = option(
        (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1.0),
        "How far from D the ascents start. The smallest decides the verdict; if none is within the"
        " tolerance, a tenth of it is added. The rest measure the basin; give none to skip that.",
        _radii,
    )
    starts: int = option(4, "Ascents at each radius.", integer, 3, 1024)
    seed: int = _seed()
    max_seconds: float | None = _budget(
        None,
        "Give up after this long: by default 120, unless max_samples is given. The first round"
        " always runs.",
        real,
        0,
        strict=True,
    )
    max_samples: int | None = _budget(
        None,
        "Give up after this many samples. Without max_seconds, every run gives the same result.",
        integer,
        1,
    )
    refine_samples: int | None = _budget(
        None,
        "Samples spent, once D is beaten, on finding where the maximum went. By default 2^30 / p,"
        " and at most 2^26.",
        integer,
        0,
    )
    relative_error: float | None = _budget(
        None,
        "Instead, go on after either verdict until the distance's half-width is this share of it,"
        " however small it is.",
        real,
        1e-3,
        1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_samples is not None:  # One for each start, and two for the final comparison.
            integer("max_samples", self.max_samples, self.starts + 2)

    @property
    def timeout_seconds(self) -> float | None:
        """`max_seconds` with its default, or None if only `max_samples` limits the check."""
        return self.max_seconds or (None if self.max_samples else _DEFAULT_CHECK_SECONDS)

    @property
    def ladder(self) -> tuple[float, ...]:
        """The radii in increasing order, the first of them within the tolerance."""
        if self.radii and self.radii[0] <= self.tolerance:
            return tuple(self.radii)
        return (max(self.tolerance / 10, SMALLEST_RADIUS), *self.radii)

    def completed(self, shape: Shape, nonzeros: int | None) -> Self:
        default = 2**30 // max(shape()[1], 16)
        refine = default if self.refine_samples is None else self.refine_samples
        return dataclasses.replace(super().completed(shape, nonzeros), refine_samples=refine)

    def wanted(self) -> list[Effort]:
        samples, refine = self.max_samples or UNLIMITED, self.refine_samples or 0
        effort = {
            "seconds": self.timeout_seconds or UNLIMITED,
            "samples": samples,
            "refine": refine,
        }
        if self.relative_error:
            effort["relative_precision"] = 1 / self.relative_error
        return [effort]

    def reached(self, row: Mapping[str, Any]) -> Effort:
        """A check that came to its natural end would not change with a larger budget."""
        effort, beaten = self.wanted()[0], row["verdict"] == "not_local_maximum"
        if not beaten:
            effort["refine"] = UNLIMITED
        whole_basin = row["escape_radius"] is not None or row["basin_radius"] >= self.ladder[-1]
        ended = whole_basin or row["signals_ran_out"] or (beaten and row["converged"])
        if ended and not self.relative_error:
            effort.update(seconds=UNLIMITED, samples=UNLIMITED)
        return effort


@dataclasses.dataclass(frozen=True, kw_only=True)
class TailOptions(SparsityOptions):
    """The options of `tail_probability`."""

    sparsity: int | None = option(None, "The number of non-zeros in c.", integer, 1)
    atom: int = option(0, "The atom i that receives the cross-talk, from 0.", integer, 0)
    threshold: float = option(REQUIRED, "The size that the cross-talk must exceed.", real, 0)
    seed: int = _seed()
    samples: int = _budget(DEFAULT_SAMPLES, "How many weighted samples to draw.", integer, 1)

    def completed(self, shape: Shape, nonzeros: int | None) -> Self:
        if self.sparsity not in (None, nonzeros):  # It would be ignored.
            raise InputError(
                f"sparsity is {self.sparsity}, but there are {nonzeros} coefficients; give one"
            )
        return super().completed(shape, nonzeros)

    def require_fit(self, shape: tuple[int, int], nonzeros: int | None) -> None:
        super().require_fit(shape, nonzeros)
        integer("atom", self.atom, 0, shape[1] - 1)

    def wanted(self) -> list[Effort]:
        return [{"samples": self.samples}]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticalOptions(Options):
    """The options of `critical_sparsity`."""

    noise: float = _noise()
    level: float = option(0.5, "The failure rate in question.", real, 0, strict=True)
    seed: int = _seed()
    criterion: str = option(
        "failure",
        "What ends at the critical S: a failure rate under level, or D being a local_maximum.",
        one_of,
        "failure",
        "local_maximum",
        added=True,
    )
    tolerance: float = _tolerance(added=True)
    samples: int | None = _budget(
        None,
        "The most for any one S, which sets how narrow the bracket can be. For a rate it is by"
        " default 2^31 / p, kept between 256 and 2^18, or more if the level is near 0 or 1.",
        integer,
        1,
    )
    max_seconds: float | None = _budget(
        None,
        "The longest for any one S, if it is checked for a maximum: by default 60, unless samples"
        " is given.",
        real,
        0,
        strict=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.level >= 1:
            raise InputError(f"level must be less than 1, got {self.level}")
        if self.criterion == "local_maximum" and self.samples is not None:
            integer("samples", self.samples, CheckOptions.starts + 2)

    @property
    def timeout_seconds(self) -> float | None:
        """`max_seconds` with its default, or None if only `samples` limits each check."""
        return self.max_seconds or (None if self.samples else _DEFAULT_PROBE_SECONDS)

    def wanted(self) -> list[Effort]:
        if self.criterion == "local_maximum":
            seconds = self.timeout_seconds or UNLIMITED
            return [{"samples": self.samples or UNLIMITED, "seconds": seconds}]
        return [{"samples": self.samples} if self.samples else {"default": 1}]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriterionOptions(Options):
    """The options of `sample_criterion`."""

    sparsity: int = option(REQUIRED, "S, how many responses are summed.", integer, 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnOptions(Options):
    """The options of `learn`."""

    atoms: int | None = option(
        None, "p, how many to learn. By default, as many as start or truth has.", integer, 1
    )
    sparsity: int = option(REQUIRED, "S, the number of atoms that each signal chooses.", integer, 1)
    method: str = option(
        "itkrm",
        "itkrm, which converges from far away, or itksm, which ascends the criterion.",
        one_of,
        "itkrm",
        "itksm",
    )
    replace: bool = option(
        True,
        "Move atoms that are unused, or repeat another, to where they help.",
        one_of,
        False,
        True,
    )
    mini_batch: int | None = option(
        None,
        "Signals in each step. By default they double whenever noise outweighs progress.",
        integer,
        1,
    )
    tolerance: float = option(1e-3, "Stop once a step moves no atom this far.", real, 0)
    seed: int = _seed()
    signal_count: int | None = option(
        None, "In place of signals, how many to draw from truth.", integer, 1, added=True
    )
    noise: float = _noise(added=True)
    start_distance: float = option(
        0.5, "How far each atom of a near start is from truth's.", real, 0, 2**0.5, added=True
    )
    max_iterations: int = _budget(200, "The most steps.", integer, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sparsity > (self.atoms or self.sparsity):
            raise InputError(f"sparsity must be at most atoms = {self.atoms}, got {self.sparsity}")

    def require_signals(self, given: bool, truth: bool, coefficients: bool) -> None:
        """Refuses anything but given signals, or all that it takes to draw some."""
        if given and (coefficients or self.noise or self.signal_count):
            raise InputError(f"{NOT_BOTH}, and no signal_count")
        if not given and not (truth and self.signal_count):
            raise InputError("give signals, or else truth and the signal_count to draw from it")

    def atoms_to_draw(self) -> int:
        """Returns p for a start that is drawn at random."""
        if self.atoms is None:
            raise InputError("give atoms, the number to learn, or a dictionary as start")
        return self.atoms

    def require_fit(self, shape: tuple[int, int], nonzeros: int | None) -> None:
        super().require_fit(shape, nonzeros)
        if self.atoms not in (None, shape[1]):
            raise InputError(f"atoms is {self.atoms}, but start has {shape[1]}")

    def wanted(self) -> list[Effort]:
        return [{"iterations": self.max_iterations}]

    def reached(self, row: Mapping[str, Any]) -> Effort:
        return (
            self.wanted()[0] if row["stopped_by"] == "max_iterations" else {"iterations": UNLIMITED}
        )
