"""Comparisons of other dictionaries with D, paired on samples that no ascent has seen."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from mrc_jax.base.streams import Purpose
from mrc_jax.engine.dependence import mean_interval
from mrc_jax.engine.statistics import ROUNDING, Moments, Statistic, interval, statistic
from mrc_jax.tasks.check.budget import FINAL_SAMPLES
from mrc_jax.tasks.check.split import UNLIMITED, Scores, Split


class Gain(NamedTuple):
    """f(Ψ) − f(D), or the mean of that over several Ψ.

    Attributes:
        planted: The change in the planted response's mean, which is exact.
        excess: The sampled change in the excess.
        limit: No sample's change can be larger.
        reach: A sample that was not drawn may lie this far from the mean, whatever the others show.
        rounding: A bound on what float32 does to the mean.
        series: Each sample's change and its group, if the samples may depend on each other.
        exact: Whether the samples were every arrangement once.
    """

    planted: float
    excess: Moments
    limit: float
    reach: float
    rounding: float
    series: tuple[np.ndarray, np.ndarray] | None
    exact: bool

    def at(self, confidence: float = 0.95) -> Statistic:
        low = high = self.excess.mean
        if not self.exact:
            limits = -self.limit, self.limit
            low, high = interval(self.excess, limits, reach=self.reach, confidence=confidence)
        if self.series is not None:
            ends = np.clip(mean_interval(*self.series, confidence), -self.limit, self.limit)
            low, high = min(low, float(ends[0])), max(high, float(ends[1]))
        return statistic(self.excess.mean, (low, high), offset=self.planted, margin=self.rounding)


class Comparison(NamedTuple):
    """Each contrast's gain; D's mean excess; and D's scores on the last `FINAL_SAMPLES` or so."""

    gains: list[Gain]
    mean_excess: float
    scores: Scores


def compare(split: Split, points: Sequence[jax.Array], samples: int) -> Comparison:
    """Scores D and each point on the same fresh signals.

    Gain i is that of the first i + 1 points, averaged. It spends `samples` for each dictionary.
    """
    own, changes = Moments(), [Moments()] * len(points)
    start, stop = split.reserve(Purpose.HELD_OUT, min(samples, split.held_out_size))
    # Given signals are one stretch, since their dependence is judged over all of them.
    stretch = split.held_out_size if split.held_out_size < UNLIMITED else FINAL_SAMPLES
    for first in range(start, stop, stretch):
        ends = first, min(first + stretch, stop)
        scores = split.score(None, *ends)
        own += Moments.of(scores.excess)
        differences = list(
            _running_means([split.score(x, *ends).excess - scores.excess for x in points])
        )
        for i, change in enumerate(differences):
            changes[i] += Moments.of(change, ROUNDING * split.planted_sum)

    origin = np.asarray(split.origin)
    squares = [np.sum((np.asarray(x) - origin) ** 2, axis=0, dtype=np.float64) for x in points]
    # S chosen and S planted responses each move by at most distance · ‖y‖.
    limit = 2 * split.sparsity * split.bounds().signal * np.sqrt(np.max(squares))
    has_unseen_codes = split.problem and not split.problem.draws_every_code(own.samples)
    reach, rounding = 2 * limit if has_unseen_codes else 0.0, ROUNDING / 4 * own.mean
    gains = []
    exact_parts = _running_means([split.planted_gain(x) for x in points])
    for planted, moments, each in zip(map(float, exact_parts), changes, differences, strict=True):
        series = None if scores.groups is None else (each.astype(np.float64), scores.groups)
        gains.append(Gain(planted, moments, limit, reach, rounding, series, split.exact))
    return Comparison(gains, own.mean, scores)


def _running_means(arrays: Sequence[Any]) -> Iterator[np.ndarray]:
    return (np.mean(arrays[: i + 1], axis=0) for i in range(len(arrays)))
