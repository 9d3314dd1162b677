"""The distance to the maximum as a check reports it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: The chance that the distance lies beyond one given end of its interval.
TAIL = 0.025

# The first full step is a leap, which says nothing of how later ones slow down.
_FEWEST_STEPS = 4
# Ascents that cover only this share of their distance in half of their steps have ended.
_STANDSTILL = 0.02


class Distance(NamedTuple):
    """The worst atom's distance from D.

    Attributes:
        atoms: (p,) each atom's own.
        low: The lower end of its 95% interval.
        high: The upper end, which is infinite while the ascents may have any distance to go.
        noise_floor: What sampling alone would produce.
        resolved: Whether it was told from zero, or shown to be zero.
    """

    atoms: np.ndarray
    low: float
    high: float
    noise_floor: float
    resolved: bool

    @property
    def estimate(self) -> float | None:
        return float(np.clip(self.atoms.max(), self.low, self.high)) if self.resolved else None

    def within(self, relative_error: float) -> bool:
        return self.high - self.low <= 2 * relative_error * (self.estimate or 0)


def drift(steps: Sequence[float], distances: Sequence[float]) -> float:
    """Bounds how much further settled ascents would go, from their distances after so many steps.

    Each doubling of the steps covers some way. If the last covered two thirds of the one before at
    most, and later ones shrink likewise, twice as much remains at most. A steady creep fails that.
    """
    if steps[-1] < _FEWEST_STEPS:
        return math.inf
    marks = np.interp(steps[-1] * np.array([1 / 4, 1 / 2, 1]), steps, distances)
    earlier, later = np.abs(np.diff(marks))
    slowing = later <= max(2 / 3 * earlier, _STANDSTILL * distances[-1])
    return 2 * float(later) if slowing else math.inf
