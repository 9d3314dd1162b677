"""The samples and the time that a check may spend."""

import collections
import math
from collections.abc import Callable

import numpy as np

from mrc_jax.base.streams import Purpose
from mrc_jax.engine.reduction import Engine
from mrc_jax.tasks.options import CheckOptions
from mrc_jax.tasks.results import Callback, Progress

# Work is planned to end by this share of `max_seconds`, since its duration is a forecast.
_PLANNED_SHARE = 0.95
# The first round cannot be timed beforehand. It takes this many multiplications, a fraction of a
# second on two cores, for each second of the budget within the range.
_FIRST_ROUND_WORK, _FIRST_ROUND_SECONDS = 2**34, (1, 64)
# Selecting among a sample's responses costs about this many multiplications for each.
_SELECTION_COST = 1024

#: The most samples for the final comparison with D, which scores two dictionaries on them.
FINAL_SAMPLES = 2**20


class Budget:
    """Hands out stretches of the seed's streams, so that no sample serves twice."""

    def __init__(self, engine: Engine, options: CheckOptions, callback: Callback | None) -> None:
        self.stage = "ascending"
        self.spent = 0
        #: The cost of a sample in the latest round of ascent, the dearest kind of work.
        self.seconds_per_sample = 0.0
        self._latest_step, self._seconds_per_step = (0, 0.0), 0.0
        #: Returns the best guess so far at the maximum.
        self.latest: Callable[[], np.ndarray] | None = None
        self._options, self._callback = options, callback
        self._engine = engine
        self._next: collections.Counter[Purpose] = collections.Counter()

    @property
    def seconds(self) -> float:
        return self._engine.seconds

    @property
    def max_seconds(self) -> float:
        """The timeout. If it is infinite, no decision depends on the clock."""
        return self._options.timeout_seconds or math.inf

    @property
    def samples_left(self) -> int:
        return (self._options.max_samples or 2**62) - self.spent

    def time_step(self, samples: int, seconds: float) -> None:
        """Learns from a step's time. Beside a far smaller step, it shows what any step costs."""
        fewer, sooner = self._latest_step
        if 4 * fewer <= samples and sooner <= seconds:
            self._seconds_per_step = max(sooner - fewer * (seconds - sooner) / (samples - fewer), 0)
        self._latest_step = samples, seconds
        self.seconds_per_sample = max(seconds - self._seconds_per_step, seconds / 2) / samples

    def affordable(self) -> int:
        """Returns how many more samples fit in both limits."""
        overhead = (self._options.starts + 2) * self._seconds_per_step
        left = max(_PLANNED_SHARE * self.max_seconds - self.seconds - overhead, 0)
        by_time = left / self.seconds_per_sample if self.seconds_per_sample else math.inf
        return int(min(by_time, self.samples_left))

    def affordable_round(self, starts: int) -> int:
        """Returns how many samples each start can draw, and still leave the final comparison."""
        total = self.affordable()
        return max(total // (starts + 2), (total - 2 * FINAL_SAMPLES) // starts)

    def first_round(self, m: int, p: int, most: int) -> int:
        """Returns how many samples each start can draw before anything has been timed."""
        work = _FIRST_ROUND_WORK * np.clip(self.max_seconds, *_FIRST_ROUND_SECONDS)
        return max(min(int(work / (self._options.starts * (m + _SELECTION_COST) * p)), most), 16)

    def reserve(self, purpose: Purpose, samples: int) -> tuple[int, int]:
        """Returns the start and the stop of the next unused samples."""
        self._next[purpose] += samples
        return self._next[purpose] - samples, self._next[purpose]

    def spend(self, samples: int) -> None:
        self.spent += samples
        if self._callback:
            by_count = self.spent / (self._options.max_samples or math.inf)
            share = max(self.seconds / self.max_seconds, by_count)
            self._callback(Progress(self.stage, self.spent, min(share, 1.0)).having(self.latest))
