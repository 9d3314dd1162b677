"""The user's own signals, split for a check."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.streams import Purpose, host_generator
from mrc_jax.base.validation import InputError
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.reduction import Engine
from mrc_jax.engine.signal_source import SignalBatch, Signals
from mrc_jax.engine.statistics import statistic
from mrc_jax.kernel.gradient import GradientSums, signed_sums
from mrc_jax.kernel.itkm import choose
from mrc_jax.model.bounds import Bounds
from mrc_jax.model.dense import Dense
from mrc_jax.model.dictionary import Dictionary
from mrc_jax.tasks.check.budget import Budget
from mrc_jax.tasks.check.split import Scores, Split
from mrc_jax.tasks.options import CheckOptions
from mrc_jax.tasks.scoring import list_responses

_HELD_OUT = 0.25
# The first look at the signals takes this many for each atom, from every fold.
_SURVEY_SIGNALS = 64


class SignalSplit(Split):
    """The user's signals, cut into a stretch for each start and a held-out quarter.

    Stretches keep neighbours, which may resemble each other, on one side of every cut, and no cut
    parts a group. Nothing is planted, so a signal's whole response counts as its excess. A fold is
    used round and round, and its noise then adds up in one direction.
    """

    noise_growth = 100.0

    def __init__(
        self,
        engine: Engine,
        budget: Budget,
        dictionary: Dictionary,
        options: CheckOptions,
        signals: Signals,
        groups: ArrayLike | None,
    ) -> None:
        super().__init__(engine, budget, dictionary, options)
        # Each start takes one sample to survey its fold and one to step. Two dictionaries are then
        # scored on two samples.
        if budget.samples_left < (minimum := 2 * options.starts + 4):
            raise InputError(
                f"max_samples must be at least {minimum} for given signals and starts ="
                f" {options.starts}, got {options.max_samples}"
            )
        self._dictionary = signals.fit(dictionary, self.sparsity, engine.device)
        self._signals, self._groups = signals, signals.groups(groups)
        rng = host_generator(self.seed, Purpose.SPLIT)
        *self._folds, self._held_out = map(rng.permutation, _split(self._groups, options.starts))
        signals.note_offset()
        self.unit, self.fold_size = signals.scale, min(map(len, self._folds))
        self.held_out_size, self._next = len(self._held_out), [0] * options.starts
        self.unused[:], self._design_effect = True, 1.0
        self._weakest, self._design_effect = self._survey()

    def gradients(
        self, points: Sequence[jax.Array], samples: int, fold: int, *, screened: bool = True
    ) -> list[GradientSums]:
        fold %= len(self._folds)
        self._next[fold] += samples
        indices = _stretch(self._folds[fold], self._next[fold] - samples, self._next[fold])
        # The more of a fold a step takes, the more often it takes signals that belong together.
        inflation = np.float32(1 + (self._design_effect - 1) * samples / self.fold_size)

        def at(point: jax.Array) -> GradientSums:
            source = self._signals.source(Dense(point.T), self.sparsity, indices)
            total, power, _ = self.engine.reduce(
                _sum_gradients, source, 0, samples, matrix_sums=True, progress=self.budget.spend
            )
            self.unused &= ~np.asarray(total.any(axis=1))
            return GradientSums(total, inflation * power)

        return [at(point) for point in points]

    def score(self, point: jax.Array | None, start: int, stop: int) -> Scores:
        scored = self._dictionary if point is None else Dense(point.T)
        indices = _stretch(self._held_out, start, stop)
        source = self._signals.source(scored, self.sparsity, indices)
        parts = self.engine.reduce(
            list_responses, source, 0, len(indices), progress=self.budget.spend
        )
        return Scores(np.concatenate(parts), self._groups[indices])

    def bounds(self) -> Bounds:
        return Bounds(signal=1.0, excess=self.sparsity, certain=False, safe_radius=0.0)

    def influence(self) -> float:
        return 2 * self._design_effect / self._weakest if self._weakest > 0 else math.inf

    def statistics(self, scores: Scores) -> dict[str, Any]:
        assert scores.groups is not None
        objective = self._signals.mean_response(scores.excess, scores.groups)
        if objective.high == math.inf:  # All scored signals were in one group.
            objective = statistic(objective.mean, (0.0, self.bounds().excess * self.unit))
        return {"objective": objective, "signals": self._signals.count}

    def _survey(self) -> tuple[float, float]:
        """Returns the least that any atom of D adds to f, and the signals' design effect.

        That is how many times more the folds' gradients vary than independent signals' would.
        """
        (m, p), folds = self.origin.shape, range(len(self._folds))
        samples = self.budget.first_round(m, p, _SURVEY_SIGNALS * (p + 64))
        samples = max(min(samples, self.fold_size, self.budget.samples_left // (4 * len(folds))), 1)
        atoms = np.asarray(self._dictionary.atoms)
        total = np.zeros((p, m))
        squares = 0.0
        expected = 0.0
        for fold in folds:
            (sums,) = self.gradients([self.origin], samples, fold)
            gradient = np.asarray(sums.total, np.float64)
            total, squares = total + gradient, squares + np.sum(_across(gradient, atoms) ** 2)
            expected += float(sums.power.sum()) / len(folds)
        drift = np.sum(_across(total, atoms) ** 2) / len(folds)
        expected -= drift / len(folds) / samples
        ratio = (squares - drift) / (len(folds) - 1) / expected if expected > 0 else 1.0
        chance = 1 + 2 * math.sqrt(2 / ((len(folds) - 1) * max(m - 1, 1) * p))
        weakest = float(np.sum(total * atoms, axis=1).min()) / samples / len(folds)
        return weakest, 1 + (ratio > chance) * (ratio - 1) * self.fold_size / samples


def _across(vectors: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    return vectors - atoms * np.sum(vectors * atoms, axis=1, keepdims=True)


def _split(groups: np.ndarray, folds: int) -> list[np.ndarray]:
    """Returns the signals of each fold, and then those that are held out."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    if len(starts) < 2 * folds:
        raise InputError(
            f"signals: a check needs {2 * folds} at least that are neither copies nor in one group,"
            f" got {len(starts)}"
        )
    cuts = np.searchsorted(starts, (1 - _HELD_OUT) * len(groups) * np.arange(1, folds + 1) / folds)
    # However uneven the groups are, each fold gets one and two are held out.
    spare = np.clip(cuts - np.arange(1, folds + 1), 0, len(starts) - folds - 2)
    return np.split(order, starts[np.maximum.accumulate(spare) + np.arange(1, folds + 1)])


def _stretch(indices: np.ndarray, start: int, stop: int) -> np.ndarray:
    return np.sort(indices[np.arange(start, stop) % len(indices)])


def _sum_gradients(batch: SignalBatch[Dense]) -> GradientSums:
    return _signed_sums(batch.state, batch.signals, batch.sparsity)


@kernel_program("sparsity")
def _signed_sums(dictionary: Dense, signals: jax.Array, sparsity: int) -> GradientSums:
    return signed_sums(choose(dictionary, signals, sparsity), signals, dictionary.shape[1])
