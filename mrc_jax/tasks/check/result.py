"""The result of a check, and its account in plain words."""

import dataclasses
import textwrap
from collections.abc import Iterator

import numpy as np

from mrc_jax.engine.statistics import Statistic
from mrc_jax.tasks.check.verdict import Kind, Verdict
from mrc_jax.tasks.results import Result, listing


@dataclasses.dataclass(frozen=True)
class Trajectory:
    """One ascent, with an entry in each tuple for every step.

    Attributes:
        start: "random", "merge" or "rotate".
        radius: How far every atom began from D.
        returned: Whether it ended at D.
        distances: The worst atom's distance from D after the step, noise included.
        samples: How many samples the step drew.
        failure_rates: The share of them that failed, or None for given signals.
    """

    start: str
    radius: float
    returned: bool
    distances: tuple[float, ...]
    samples: tuple[int, ...]
    failure_rates: tuple[float | None, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check(Result):
    """The result of `check_local_maximum`.

    Attributes:
        verdict: The answer.
        evidence: What decided it: "proof", "enumeration", "certificate", "ascents" or "pooled
            step". None if nothing did.
        distance: How far the maximum's worst atom is from D's, with sampling noise taken out. It
            is None if the samples cannot tell it from zero.
        distance_low: The lower end of its 95% interval.
        distance_high: The upper end, or None if the ascents may have any distance to go.
        distance_bound: For a local maximum, the stricter upper bound that the verdict rests on.
        atom_distances: (p,) the distance of each atom, or NaN for an unused one.
        unused_atoms: Those that no signal chose. They count as neither moved nor recovered.
        noise_floor: The distance that sampling alone would produce.
        converged: Whether there is a verdict, and an upper end.
        recovered_fraction: The share of used atoms still within |⟨ψ, d⟩| ≥ 0.99. It is None if
            the check is inconclusive, and noise could hide such a movement.
        gain: f(`dictionary`) − f(D), on fresh samples.
        dictionary: (m, p) where the ascents ended.
        basin_radius: The largest radius from which every start, and every nearer one, came
            back; zero unless D is a local maximum. It is an upper estimate.
        escape_radius: The next radius, if a start there was seen to settle elsewhere.
        objective: f(D).
        failure_rate: The failure rate at D. Given signals have none.
        atom_miss_rate: The miss rate at D, likewise.
        samples_needed: If inconclusive, roughly the `max_samples` that would settle it, or
            the number of given signals if they ran out. None if that cannot be foreseen.
        seconds_needed: Likewise for `max_seconds`, if the check ran long enough to be timed.
        trajectories: Every ascent, by increasing radius.
        signals: How many signals were given, if any.
        signals_ran_out: Whether they, and not the budget, ended the ascents.
    """

    verdict: Verdict
    evidence: Kind | None
    distance: float | None
    distance_low: float
    distance_high: float | None
    distance_bound: float | None
    atom_distances: np.ndarray = dataclasses.field(repr=False, compare=False)
    unused_atoms: tuple[int, ...]
    noise_floor: float
    converged: bool
    recovered_fraction: float | None
    gain: Statistic
    dictionary: np.ndarray = dataclasses.field(repr=False, compare=False)
    basin_radius: float
    escape_radius: float | None
    objective: Statistic
    failure_rate: Statistic | None = None
    atom_miss_rate: Statistic | None = None
    samples_needed: int | None
    seconds_needed: float | None = dataclasses.field(compare=False)
    trajectories: tuple[Trajectory, ...] = dataclasses.field(repr=False)
    tolerance: float
    radii: tuple[float, ...]
    starts: int
    default_optimizer: bool
    max_seconds: float | None
    max_samples: int | None
    refine_samples: int | None
    relative_error: float | None
    signals: int | None = None
    signals_ran_out: bool = False

    def __str__(self) -> str:
        return f"{self.verdict}\n{textwrap.fill(self._account(), 80)}\n\n{super().__str__()}"

    def _rows(self) -> list[tuple[str, object]]:
        share = self.recovered_fraction
        rates = ("failure rate", self.failure_rate), ("atom miss rate", self.atom_miss_rate)
        among = f"{self.p - len(self.unused_atoms)} used atoms" if self.unused_atoms else "atoms"
        rows: list[tuple[str, object]] = [
            *([("criterion", self.objective)] if self.signals else rates),
            ("distance", self._distance()),
            ("recovered", "not resolved" if share is None else f"{share:.1%} of the {among}"),
            *([("unused atoms", listing(self.unused_atoms))] if self.unused_atoms else []),
        ]
        if self.verdict is Verdict.LOCAL_MAXIMUM:
            came_back = "every start came back" if self.basin_radius else "narrower than any tried"
            escape = f"; one escaped from {self.escape_radius:g}" if self.escape_radius else ""
            rows.append(("basin radius", f"{self.basin_radius:g}  ({came_back}{escape})"))
        else:
            rows.append(("gain", self.gain))
        return rows

    def _distance(self) -> str:
        estimate, low, high = self.distance, self.distance_low, self.distance_high
        if high is None:
            return (
                "not resolved"
                if estimate is None
                else f"{estimate:.2g} so far  (at least {low:.2g})"
            )
        if estimate is None:
            return f"under {high:.2g}  (at 95%)"
        digits = 2 if high > 1.2 * low else 3
        ends = [f"{x:.{digits}g}" for x in (estimate, low, high)]
        return ends[0] if ends[1] == ends[2] else "{}  (95% interval {} to {})".format(*ends)

    def _account(self) -> str:
        if self.evidence == "proof":
            return "No sample can fail, so this very dictionary is a local maximum."
        ascents = (
            "Ascents on every possible signal" if self.evidence == "enumeration" else "Ascents"
        )
        unseen = "held-out signals" if self.signals else "fresh samples"
        if self.verdict is Verdict.LOCAL_MAXIMUM:
            reason = (
                "Failures are too rare to move any atom far."
                if self.evidence == "certificate"
                else f"{ascents} came back from perturbed starts."
            )
            return (
                f"{reason} The criterion has a local maximum"
                f" within {self.distance_bound:.2g} of this dictionary, and the tolerance is"
                f" {self.tolerance:g}."
            )
        if self.verdict is Verdict.INCONCLUSIVE:
            return " ".join(self._shortfall(unseen))
        pooled = ", with their atoms' steps pooled," * (self.evidence == "pooled step")
        judged = f" on {unseen}" * (self.evidence != "enumeration")
        account = (
            f"{ascents} from beside this dictionary{pooled} left the tolerance of"
            f" {self.tolerance:g} for one that scores higher{judged}."
        )
        if not self.converged:
            account += (
                " They were stopped before they came to rest, so the maximum may lie further out."
            )
        if not self.converged and not self.signals_ran_out:
            account += " Raise refine_samples, or max_seconds if that was spent, to follow them."
        return account

    def _shortfall(self, unseen: str) -> Iterator[str]:
        """Yields the sentences on why there is no verdict, and on what would give one."""
        if self.unused_atoms and self.law:
            yield (
                "Some atoms are never planted or chosen, so f does not change as they move, and has"
                " no strict maximum. Leave them out of the dictionary and the codes."
            )
            return
        yield f"The {'signals' if self.signals_ran_out else 'budget'} ran out before a verdict."
        yield f"The noise floor is {self.noise_floor:.2g} and the tolerance is {self.tolerance:g}."
        if self.gain.low > 0:
            yield (
                f"Where the ascents ended does score higher on {unseen}: either the maximum is not"
                " exactly here, or noise carried them out of its basin."
            )
        elif self.noise_floor < self.tolerance / 10 and not self.signals:
            yield "Failures too rare to have been seen could still move an atom."
        if self.unused_atoms:
            yield "Hardly any signal chooses one of the atoms."
        more = "Give more signals" if self.signals_ran_out else "Raise max_seconds or max_samples"
        if self.samples_needed is None:
            yield f"{more}, or loosen the tolerance. How many it takes cannot be foreseen yet."
        else:
            time = f" ({self.seconds_needed:.1g} s on this device)" if self.seconds_needed else ""
            what = "signals" if self.signals_ran_out else "samples"
            yield f"Roughly {self.samples_needed:.0e} {what}{time} would settle it. {more}."
        if not self.default_optimizer:
            yield "The default optimizer may need far fewer."
