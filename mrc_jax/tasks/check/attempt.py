"""One launch of ascents, and the evidence that their rounds give."""

import math

import numpy as np

from mrc_jax.tasks.check.ascents import Ascents
from mrc_jax.tasks.check.beating import distance_by_gain, rises_from_origin
from mrc_jax.tasks.check.distance import TAIL, Distance, drift
from mrc_jax.tasks.check.position import Position, locate
from mrc_jax.tasks.check.split import Split
from mrc_jax.tasks.check.stability import remaining_travel
from mrc_jax.tasks.check.verdict import RISK, Evidence, Kind, Verdict

# Exact ascents that are this many tolerances out will not come back.
_FAR = 10
# Noise can carry ascents over a shallow maximum, to one that is this many of its jolts further.
_JOLTS = 8
# A bound that lets an atom turn by a right angle says nothing.
_ORTHOGONAL = math.sqrt(2)


class Attempt:
    """Call `look` after each round of the ascents.

    Attributes:
        position: Where they are.
        evidence: The best so far.
        doubted: Whether noise may have thrown them out of a nearer maximum's basin.
    """

    position: Position

    def __init__(self, split: Split, ascents: Ascents, tolerance: float) -> None:
        self.split, self.ascents, self.tolerance = split, ascents, tolerance
        self.evidence, self.doubted = Evidence(), False
        # After each round: how many full steps the shrunk ones amount to, and the distance.
        self._steps, self._distances = [0.0], [0.0]
        self._travel, self._by_gain, self._halted_inside = math.inf, 0.0, False
        # The most that noise has moved an atom in one step, when more samples could lessen that.
        self._jolt = 0.0

    @property
    def verdict(self) -> Verdict:
        return self.evidence.verdict(self.tolerance)

    @property
    def distance(self) -> Distance:
        position, ascents, travel = self.position, self.ascents, self._travel
        beaten = self.verdict is Verdict.NOT_LOCAL_MAXIMUM
        low, high = position.ends(TAIL, self._by_gain if beaten else 0.0)
        if beaten and ascents.settled and not ascents.noisy:
            travel = min(travel, 0.0 if self.split.exact else drift(self._steps, self._distances))
        if beaten and not position.parted:
            low = max(low, self.tolerance)
        # Noise can carry ascents past the nearest maximum. So unless they beat D, they give no
        # lower bound if there is a sign of that, or if the bound would decide the verdict.
        may_have_jumped = self.doubted or position.parted or not ascents.plain
        if not beaten and (may_have_jumped or low > self.tolerance):
            low = 0.0
        high = min(max(high + travel, low), self.evidence.upper)
        high = high if high < _ORTHOGONAL else math.inf
        resolved = beaten or low > 0 or (self.split.exact and high < math.inf)
        ends = float(min(low, high)), float(high)
        return Distance(position.distances, *ends, position.noise_floor, bool(resolved))

    def look(self) -> None:
        """Gathers whatever evidence the latest round may give."""
        ascents, position = self.ascents, locate(self.ascents, self.split, self.tolerance)
        self.position, self._travel = position, math.inf
        if ascents.samples < self.split.fold_size:
            self._jolt = max(self._jolt, math.sqrt(ascents.variance.max()))
        self._steps.append(self._steps[-1] + ascents.trust)
        self._distances.append(float(position.distances.max()))
        if self.verdict is Verdict.NOT_LOCAL_MAXIMUM:
            return
        if position.upper(RISK) < self.tolerance:
            self._halted_inside |= ascents.settled and ascents.samples < self.split.fold_size
            self.bound_travel()
            upper = min(position.upper(RISK) + self._travel, self.evidence.upper)
            self.evidence = Evidence(self._kind(), upper=upper)
        paused = ascents.settled or ascents.exhausted or ascents.noisy
        if self.verdict is Verdict.INCONCLUSIVE and (paused or ascents.rounds.bit_count() == 1):
            found = self._against()
            if found and found.verdict(self.tolerance) is Verdict.NOT_LOCAL_MAXIMUM:
                self.evidence, self.doubted = found, False

    def bound_travel(self) -> None:
        """Measures how much further the ascents would go, which may take further samples."""
        self._travel = remaining_travel(self.ascents, self.position, self.tolerance)

    def _against(self) -> Evidence | None:
        """Returns evidence that D is beaten, unless the position leaves no hope of enough."""
        split, position, tolerance = self.split, self.position, self.tolerance
        lower, samples = position.lower(RISK), 2 * self.ascents.samples
        if split.exact and self.ascents.plain:  # No step has lowered f, or jumped over a maximum.
            sure = self.ascents.settled or lower > _FAR * tolerance
            return Evidence("enumeration", lower, rises=True) if sure else None
        if lower <= tolerance and not (position.pulled or position.parted):
            return None
        point, distances = position.guess
        if max(lower, position.for_every_start(math.sqrt(np.mean(distances**2)))) <= tolerance:
            self.doubted = position.straddles(tolerance) and self.ascents.settled
            return None
        narrowly = self._jolt < tolerance and distances.max() - tolerance < _JOLTS * self._jolt
        if self._halted_inside or narrowly:
            self.doubted = True
            return None
        wanted = 0 if lower > tolerance else tolerance
        self._by_gain = position.for_every_start(distance_by_gain(split, point, samples, wanted))
        if self._by_gain <= wanted:
            return None
        rises = rises_from_origin(split, point, float(distances.max()), samples, tolerance)
        self.doubted = rises is False
        kind = self._kind(pooled=position.pooled and lower <= tolerance)
        return Evidence(kind, max(lower, self._by_gain), rises=bool(rises))

    def _kind(self, pooled: bool = False) -> Kind:
        return "enumeration" if self.split.exact else "pooled step" if pooled else "ascents"
