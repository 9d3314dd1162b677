"""A dictionary that is being learned: its steps, and the replacement of its wasted atoms."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mrc_jax.base.memory import require_memory
from mrc_jax.engine import devices
from mrc_jax.engine.programs import kernel_program, program
from mrc_jax.engine.reduction import Engine
from mrc_jax.engine.signal_source import SignalBatch, Signals, SignalSource
from mrc_jax.kernel.coherence import Neighbours, gram_matrix, nearest_atoms
from mrc_jax.kernel.itkm import LearningSums, choose, learning_step, learning_sums, project
from mrc_jax.kernel.manifold import normalize_columns
from mrc_jax.kernel.replacement import NEAR, Evidence, gather_evidence, propose, repeats
from mrc_jax.model.dense import Dense
from mrc_jax.model.dictionary import Dictionary
from mrc_jax.tasks.options import LearnOptions

_BYTES_PER_ENTRY = 40  # Device memory per entry of the dictionary.
_MAX_GRAM_ATOMS = 8192
# One more batch proposes new atoms for every so many atoms.
_ATOMS_PER_PROPOSAL = 128
# An atom is unused after this many signals an atom, or all of them, have passed it over.
_PATIENCE = 64
# An atom that has moved this often is one too many for the signals, and stays.
_MAX_MOVES = 6
# Learning cannot count as stalled in the first steps, which are slow to leave a random start,
# nor in those that follow a replacement.
_FIRST_STEPS, _QUIET_STEPS = 10, 4
# At rest, a step is √2 times its noise: it undoes the last one's, and adds its own.
_NOISE_MULTIPLE = 2.5


@dataclasses.dataclass(frozen=True)
class Iteration:
    """One step of `learn`.

    Attributes:
        signals: How many it used.
        criterion: The criterion (4) on them, before the step.
        residual: The share of their energy that their S atoms left out, before the step.
        movement: The length of the step, in the atom that it moves most.
        replaced: How many atoms were replaced after it.
        recovered_fraction: That of `recovery` after the step, if the truth was given.
        distance: The largest distance from a true atom to its nearest learned atom, up to sign.
            It equals that of `recovery` once no two true atoms share a nearest atom.
        mean_distance: The mean of those distances over the true atoms.
    """

    signals: int
    criterion: float
    residual: float
    movement: float
    replaced: int
    recovered_fraction: float | None = None
    distance: float | None = None
    mean_distance: float | None = None


class _State(NamedTuple):
    dictionary: Dense
    gram: Dense | None
    neighbours: Neighbours


class _StepSums(NamedTuple):
    """What a step learns from its signals. Only the first few batches propose new atoms."""

    learning: LearningSums
    evidence: Evidence
    proposals: list[tuple[jax.Array, jax.Array]]


def require_learning_memory(m: int, p: int, device: jax.Device) -> None:
    """Raises if the device cannot hold the state and the sums of an m x p `Learner`."""
    description = f"learning a {m} x {p} dictionary"
    require_memory(_BYTES_PER_ENTRY * m * p, description, devices.device_memory(device))


class Learner:
    """Takes steps on whichever signals it is told to."""

    def __init__(
        self, engine: Engine, signals: Signals, start: Dictionary, options: LearnOptions
    ) -> None:
        p = start.shape[1]
        self._engine, self.signals, self._options = engine, signals, options
        self._state = _prepare(signals.fit(start, options.sparsity, engine.device))
        self._direction, self._drift = 0 * self._state.dictionary.atoms, math.inf
        self._patience = min(_PATIENCE * p, signals.count)
        self._idle, self._moves = np.zeros(p, int), np.zeros(p, int)
        self._quiet = -_FIRST_STEPS

    @property
    def dictionary(self) -> Dense:
        return self._state.dictionary

    @property
    def unused(self) -> np.ndarray:
        return np.flatnonzero(self._idle >= self._patience)

    @property
    def informed(self) -> bool:
        """Whether each atom was either just used, or is known to be unused."""
        return np.count_nonzero(self._idle) == len(self.unused)

    @property
    def stalled(self) -> bool:
        """Whether no atom's last step stood out from its sampling noise."""
        return self._quiet >= _QUIET_STEPS and self._drift < _NOISE_MULTIPLE

    def score(self, indices: np.ndarray) -> Iteration:
        """Measures the fit, without taking a step."""
        return self._iteration(self._sum(indices).learning, len(indices), 0.0, 0)

    def step(self, indices: np.ndarray, may_replace: bool) -> Iteration:
        state, options, sums = self._state, self._options, self._sum(indices)
        self._state, self._direction, measures = _advance(
            state, sums.learning, self._direction, options.method
        )
        movement, self._drift = np.asarray(measures).tolist()
        uses = np.asarray(sums.learning.uses)
        self._idle = np.where(uses > 0, 0, self._idle + len(indices))
        replaced = (
            self._replace(state.neighbours, sums.evidence, sums.proposals) if may_replace else 0
        )
        self._quiet = min(self._quiet + 1, 0) if replaced else self._quiet + 1
        return self._iteration(sums.learning, len(indices), movement, replaced)

    def _iteration(self, sums: LearningSums, count: int, movement: float, moved: int) -> Iteration:
        criterion, error, energy = (float(x) for x in (sums.response, sums.error, sums.energy))
        criterion *= self.signals.scale / count
        return Iteration(count, criterion, error / (energy or 1), movement, moved)

    def _sum(self, indices: np.ndarray) -> _StepSums:
        p, method = len(self._idle), self._options.method

        def kernel(batch: SignalBatch[_State]) -> _StepSums:
            learning, evidence, proposal = _sums(batch.state, batch.signals, batch.sparsity, method)
            early = batch.span.start // len(batch.signals) <= p // _ATOMS_PER_PROPOSAL
            return _StepSums(learning, evidence, [proposal] * early)

        source = SignalSource(self.signals, indices, self._state, p, self._options.sparsity)
        return self._engine.reduce(kernel, source, 0, len(indices), matrix_sums=True)

    def _replace(
        self,
        neighbours: Neighbours,
        evidence: Evidence,
        proposals: list[tuple[jax.Array, jax.Array]],
    ) -> int:
        spare = np.asarray(_repeats(evidence, neighbours)) | (self._idle >= self._patience)
        wasted = np.flatnonzero(spare & (self._moves < _MAX_MOVES))
        if not len(wasted):
            return 0
        candidates, gains = map(np.concatenate, zip(*jax.device_get(proposals), strict=True))
        best = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > 0)]
        # Residuals that want the same atom get one.
        alike = np.abs(candidates[best] @ candidates[best].T) > NEAR
        best = best[~np.tril(alike, -1).any(axis=1)][: len(wasted)]
        wasted = wasted[np.argsort(np.asarray(evidence.power)[wasted], kind="stable")][: len(best)]

        matrix = np.array(self._state.dictionary.atoms)
        matrix[wasted] = candidates[best]
        self._state = _prepare(Dense(jax.device_put(matrix, self._engine.device)))
        self._moves[wasted] += 1
        self._idle[wasted] = 0
        return len(wasted)


def _state_of(dictionary: Dense) -> _State:
    gram = gram_matrix(dictionary, dictionary) if dictionary.shape[1] <= _MAX_GRAM_ATOMS else None
    return _State(dictionary, gram, nearest_atoms(dictionary, dictionary, gram))


_prepare = program(_state_of)
_repeats = program(repeats)


@kernel_program("sparsity", "method")
def _sums(
    state: _State, signals: jax.Array, sparsity: int, method: str
) -> tuple[LearningSums, Evidence, tuple[jax.Array, jax.Array]]:
    chosen = choose(state.dictionary, signals, sparsity)
    fit = project(state.dictionary, state.gram, signals, chosen)
    sums = learning_sums(state.dictionary, signals, chosen, fit, method)
    evidence = gather_evidence(chosen, fit, state.neighbours)
    return sums, evidence, propose(state.dictionary, signals, fit)


def _step(
    state: _State, sums: LearningSums, previous: jax.Array, method: str
) -> tuple[_State, jax.Array, jax.Array]:
    moved = learning_step(state.dictionary, sums)
    direction = moved.atoms - state.dictionary.atoms
    if method == "itkrm":
        # Coherent atoms each take a residual in full, and would swing to and fro for ever.
        turned = jnp.sum(direction * previous, axis=1, keepdims=True) < 0
        moved = Dense(normalize_columns((moved.atoms - 0.5 * turned * direction).T).T)
    squares = jnp.sum(direction**2, axis=1)
    drift = (
        squares
        * jnp.sum(sums.step.total**2, axis=1)
        / jnp.where(sums.step.power > 0, sums.step.power, jnp.inf)
    )
    return _state_of(moved), direction, jnp.sqrt(jnp.stack([squares.max(), drift.max()]))


_advance = program(_step, "method")
