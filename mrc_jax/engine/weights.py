"""Moments of weighted samples, and probabilities that may be far too small for float64."""

import dataclasses
import math
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.engine.statistics import ROUNDING, Moments, Statistic, interval, statistic

#: With fewer effective samples than this, the weights that were seen say little of the rest.
EFFECTIVE_SAMPLES = 100


@dataclasses.dataclass(frozen=True)
class Probability(Statistic):
    """A statistic that may lie below 10⁻³⁰⁸, where its `mean` is zero.

    Attributes:
        resolved: Whether the interval is within half of the estimate on each side.
        log10_mean: The estimate's logarithm. None for zero.
        log10_low: Likewise for the interval's lower end.
        log10_high: And for its upper end.
    """

    resolved: bool
    log10_mean: float | None
    log10_low: float | None
    log10_high: float | None

    @staticmethod
    def of(plain: Statistic, logs: Sequence[float] | None = None) -> "Probability":
        """Completes a statistic. `logs` are those of its mean and its ends, if they are known."""
        mean, low, high = logs or map(_log, (plain.mean, plain.low, plain.high))
        resolved = high == -math.inf or low + math.log(2) > mean > high - math.log(1.5)
        log10 = (x / math.log(10) if x > -math.inf else None for x in (mean, low, high))
        return Probability(plain.mean, plain.stderr, plain.low, plain.high, resolved, *log10)

    @property
    def relative_half_width(self) -> float | None:
        """The half-width over the estimate: zero for a proved zero, and None for any other."""
        if self.log10_mean is None or self.log10_high is None:
            return 0.0 if self.resolved else None
        low = 0 if self.log10_low is None else 10 ** (self.log10_low - self.log10_mean)
        return (10 ** min(self.log10_high - self.log10_mean, 300) - low) / 2

    def __str__(self) -> str:
        if self.log10_low is None or self.mean >= sys.float_info.min:
            return super().__str__()
        ends = f"10^{self.log10_low:.2f} to 10^{self.log10_high:.2f}"
        return f"10^{self.log10_mean:.2f}  (95% interval {ends})"

    def describe(self) -> str:
        """Like `str`, for weighted samples, whose mean says nothing until it is resolved."""
        if self.resolved:
            return Probability.__str__(self)
        if self.high <= sys.float_info.min:
            return f"not resolved: under 10^{self.log10_high:.1f}"
        return f"not resolved: between {self.low:.2g} and {self.high:.2g}; try more samples"


@dataclasses.dataclass(frozen=True)
class WeightedMoments:
    """The moments of weights times values, in units of the most that a sample could weigh.

    Attributes:
        moments: Those of each kind of value. The first is whether the event occurred.
        log_unit: The logarithm of that unit.
    """

    moments: tuple[Moments, ...] = ()
    log_unit: float = -math.inf

    @classmethod
    def of(cls, log_weights: np.ndarray, log_unit: float, *values: ArrayLike) -> "WeightedMoments":
        weights = np.exp(log_weights.astype(np.float64) - log_unit)
        return cls(tuple(Moments.of(weights * x) for x in values), log_unit)

    @property
    def samples(self) -> int:
        return self.moments[0].samples if self.moments else 0

    @property
    def effective_samples(self) -> float:
        """(Σ w)² / Σ w² over the samples in the event."""
        event = self.moments[0] if self.moments else Moments()
        power = event.deviation + event.total * event.mean if event.total else 0.0
        return event.total**2 / power if power else 0.0

    def __add__(self, other: "WeightedMoments") -> "WeightedMoments":
        if not self.moments:
            return other
        unit = max(self.log_unit, other.log_unit)
        first, second = (
            [x.scaled(math.exp(y.log_unit - unit)) for x in y.moments] for y in (self, other)
        )
        return WeightedMoments(tuple(a + b for a, b in zip(first, second, strict=True)), unit)

    def samples_for(self, relative_error: float) -> float:
        """Returns about how many samples would give the event's chance to that relative error."""
        if not (effective := self.effective_samples):
            return math.inf
        by_spread = 1.96**2 * (self.samples / effective - 1) / relative_error**2
        # The unseen sample raises the upper end by −log 0.025 units over the count.
        by_unseen = -math.log(0.025) / 2 / self.moments[0].mean / relative_error
        return max(by_spread + by_unseen, self.samples * EFFECTIVE_SAMPLES / effective)

    def probability(self, log_bound: float | None, confidence: float = 0.95) -> Probability:
        """Returns the event's chance. Too few effective samples give zero to any `log_bound`."""
        mean, low, high = self._logs(0, 1.0, confidence)
        if self.effective_samples < EFFECTIVE_SAMPLES:
            low, high = -math.inf, high if log_bound is None else log_bound
        # An estimate above one is cut back, and takes the interval's lower end with it.
        logs = min(mean, 0), low - max(mean, 0), min(high, 0)
        return Probability.of(_statistic(*logs), logs)

    def mean(self, kind: int, greatest: float) -> Statistic:
        """Returns the mean of a kind of value: zero outside the event, and `greatest` at most."""
        if self.effective_samples < EFFECTIVE_SAMPLES:
            return _statistic(
                self._logs(kind, greatest)[0], -math.inf, self.log_unit + _log(greatest)
            )
        # A sample that was never drawn may weigh a whole unit, and is taken to be like the others.
        event, values = self.moments[0], self.moments[kind]
        usual = max(values.total / event.total, values.largest / event.largest)
        return _statistic(*self._logs(kind, usual or greatest))

    def _logs(self, kind: int, unseen: float, confidence: float = 0.95) -> list[float]:
        moments = self.moments[kind]
        # The full range always counts, however many samples were seen.
        ends = interval(
            dataclasses.replace(moments, nonzero=0), (0.0, unseen), confidence=confidence
        )
        # The weights' logarithms may have been summed in float32.
        margins = np.array([0, -1, 1]) * ROUNDING * abs(self.log_unit)
        return [
            _log(x) + self.log_unit + float(y)
            for x, y in zip((moments.mean, *ends), margins, strict=True)
        ]


def _statistic(log_mean: float, log_low: float, log_high: float) -> Statistic:
    high = max(math.exp(log_high), sys.float_info.min)
    return statistic(math.exp(log_mean), (math.exp(log_low), high))


def _log(x: float) -> float:
    return math.log(x) if x > 0 else -math.inf
