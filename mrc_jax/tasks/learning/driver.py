"""`learn`: a dictionary from signals, by ITKrM or ITKsM."""

import dataclasses
import functools
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.streams import Purpose, host_generator
from mrc_jax.base.validation import InputError
from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import start_engine
from mrc_jax.engine.signal_source import Signals
from mrc_jax.model.coefficients import flat
from mrc_jax.model.dense import as_dictionary, normalize
from mrc_jax.model.dictionary import Dictionary, require_room
from mrc_jax.model.laws import Coefficients
from mrc_jax.tasks import registry
from mrc_jax.tasks.learning.iteration import Iteration, Learner, require_learning_memory
from mrc_jax.tasks.learning.planted import draw_signals, near
from mrc_jax.tasks.learning.tracking import RecoveryTracker
from mrc_jax.tasks.options import LearnOptions
from mrc_jax.tasks.results import (
    Callback,
    Progress,
    Result,
    common_fields,
    kept_on_interrupt,
    listing,
)
from mrc_jax.tasks.scoring import recovery, require_comparable

Ending = Literal["tolerance", "plateau", "max_iterations"]

# The first steps only need a rough direction, from about this many signals an atom, or in all.
_FIRST_SIGNALS, _FEWEST_SIGNALS = 8, 2048
# They double after this many steps, even if some atom still drifts.
_PATIENCE = 30
# A plateau is this many steps that improve on those before by less than this share.
_WINDOW, _PROGRESS = 6, 1e-3
# The last share of the iterations replaces nothing, so that every atom has time to settle.
_SETTLING = 0.2
_SCORED_SIGNALS = 2**14
# A random start is this far from its signals, so that repeated and zero ones give distinct atoms.
_JITTER = 0.1
_RANDOM = "random"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned(Result):
    """The result of `learn`. Its `samples` counts each use of a signal.

    Attributes:
        dictionary: (m, p), with unit columns.
        criterion: The criterion (4), on the signals that were learned from.
        residual: The share of the signals' energy that their S atoms left out.
        scored_signals: How many those two come from: the last step's, or a larger sample.
        unused_atoms: Those that the last steps' signals never chose.
        stopped_by: "tolerance" if the atoms came to rest, "plateau" if the fit stopped
            improving, or "max_iterations".
        history: Every step.
        signals: How many were given, or drawn.
        recovered_fraction: That of `recovery` for the final dictionary, if truth was given.
        distance: That of `recovery`: the largest distance in the one-to-one matching with truth.
        mean_distance: The mean distance in that matching.
    """

    dictionary: np.ndarray = dataclasses.field(repr=False, compare=False)
    criterion: float
    residual: float
    scored_signals: int
    unused_atoms: tuple[int, ...]
    stopped_by: Ending
    history: tuple[Iteration, ...] = dataclasses.field(repr=False)
    signals: int
    method: str
    replace: bool
    mini_batch: int | None
    max_iterations: int
    tolerance: float
    recovered_fraction: float | None
    distance: float | None
    mean_distance: float | None

    def _rows(self) -> list[tuple[str, object]]:
        ending = {
            "tolerance": "the atoms came to rest",
            "plateau": "the fit stopped improving",
            "max_iterations": "max_iterations",
        }[self.stopped_by]
        recovered = self.recovered_fraction is not None and (
            f"{self.recovered_fraction:.1%} of the true atoms; they lie {self.mean_distance:.2g}"
            f" away on average, and {self.distance:.2g} at worst"
        )
        return [
            *([("recovered", recovered)] if recovered else []),
            ("steps", f"{len(self.history)} of {self.method}, until {ending}"),
            ("last step", f"moved the worst atom {self.history[-1].movement:.2g}"),
            ("criterion", f"{self.criterion:.6g}"),
            ("residual", f"{self.residual:.2%} of the energy of {self.scored_signals:,} signals"),
            ("replacements", sum(step.replaced for step in self.history)),
            ("unused atoms", listing(self.unused_atoms)),
        ]


@registry.LEARN.implemented_by
def learn(
    signals: ArrayLike | None = None,
    *,
    sparsity: int,
    atoms: int | None = LearnOptions.atoms,
    start: ArrayLike | str | None = None,
    start_distance: float = LearnOptions.start_distance,
    truth: ArrayLike | None = None,
    signal_count: int | None = LearnOptions.signal_count,
    coefficients: Coefficients | None = None,
    noise: float = LearnOptions.noise,
    method: str = LearnOptions.method,
    replace: bool = LearnOptions.replace,
    mini_batch: int | None = LearnOptions.mini_batch,
    max_iterations: int = LearnOptions.max_iterations,
    tolerance: float = LearnOptions.tolerance,
    seed: int = LearnOptions.seed,
    device: DeviceChoice = LearnOptions.device,
    batch_size: int | None = LearnOptions.batch_size,
    callback: Callback | None = None,
) -> Learned:
    """Learns a dictionary by iterative thresholding and K means (Schnass).

    Given no signals, it draws `signal_count` of them from `truth`, by default with flat c.

    Example:
        >>> learned = learn([[2, 0], [0, -1], [-3, 0]], sparsity=1, start=[[0.8, 0], [0.6, 1]])
        >>> learned.dictionary.round(6).tolist()
        [[1.0, 0.0], [0.0, 1.0]]
    """
    options = LearnOptions.of(locals())
    options.require_signals(signals is not None, truth is not None, coefficients is not None)
    true = None if truth is None else as_dictionary(truth, "truth")
    rng = host_generator(options.seed, Purpose.LEARNING)
    with start_engine(options.device, options.batch_size) as engine:
        problem, given = None, None if signals is None else Signals(signals)
        start = _parse_start(start, true)
        shape = _get_learned_shape(start, true, given, options)
        options.require_fit(shape, None)
        require_learning_memory(*shape, engine.device)
        if true is not None:
            require_comparable(shape, true.shape, "start")
        if given is None:
            assert true is not None
            assert options.signal_count
            c = flat(options.sparsity) if coefficients is None else coefficients
            # Any S up to k draws the same signals.
            problem = Problem.checked(engine.device, true, c, sparsity=1, noise=options.noise)
            given = Signals(draw_signals(engine, problem, options.signal_count, options.seed))
        if isinstance(start, Dictionary):
            first = start
        elif start == _RANDOM:
            first = _draw_random_start(given, shape[1], rng)
        else:
            assert true is not None
            first = near(true, options.start_distance, rng)
        learner = Learner(engine, given, first, options)
        tracker = None if true is None else RecoveryTracker(true, engine.device)
        given.note_offset()
        with kept_on_interrupt(lambda: np.array(learner.dictionary)):
            history, stopped_by = _iterate(learner, tracker, options, rng, callback)
        # A small mini-batch says too little of the fit.
        scored = min(max(_SCORED_SIGNALS, 2 * _FIRST_SIGNALS * first.shape[1]), given.count)
        fit = history[-1]
        if fit.signals < scored:
            fit = learner.score(np.sort(rng.permutation(given.count)[:scored]))

    matching = None if true is None else recovery(np.asarray(learner.dictionary), true)
    fields = common_fields(engine, options, problem or first, sum(x.signals for x in history))
    name = "learned" if first.name == _RANDOM else f"learned from {first.name}"
    fields.update(dictionary_name=name, p=first.shape[1], sparsity=options.sparsity)
    return Learned(
        dictionary=np.array(learner.dictionary),
        criterion=fit.criterion,
        residual=fit.residual,
        scored_signals=fit.signals,
        unused_atoms=tuple(learner.unused.tolist()),
        stopped_by=stopped_by,
        history=tuple(history),
        signals=given.count,
        method=options.method,
        replace=options.replace,
        mini_batch=options.mini_batch,
        max_iterations=options.max_iterations,
        tolerance=options.tolerance,
        recovered_fraction=None if matching is None else matching.recovered_fraction,
        distance=None if matching is None else matching.distance,
        mean_distance=None if matching is None else float(matching.atom_distances.mean()),
        **fields,
    )


def _iterate(
    learner: Learner,
    tracker: RecoveryTracker | None,
    options: LearnOptions,
    rng: np.random.RandomState,
    callback: Callback | None,
) -> tuple[list[Iteration], Ending]:
    """Takes steps on ever larger mini-batches, until there is a reason to stop."""
    n, p, history = learner.signals.count, learner.dictionary.shape[1], list[Iteration]()
    size = min(options.mini_batch or max(_FIRST_SIGNALS * p, _FEWEST_SIGNALS), n)
    order = np.arange(0)
    while True:
        if len(order) < size:
            order = rng.permutation(n) if size < n else np.arange(n)
        indices, order = np.sort(order[:size]), order[size:]
        left = options.max_iterations - len(history) - 1
        may_replace = options.replace and left > _SETTLING * options.max_iterations
        step = learner.step(indices, may_replace)
        if tracker is not None:
            step = tracker.add_distances(step, learner.dictionary)
        history.append(step)
        if callback:
            used = sum(each.signals for each in history)
            stage = f"step {len(history)}, residual {step.residual:.2%}"
            progress = Progress(stage, used, len(history) / options.max_iterations)
            callback(progress.having(functools.partial(np.array, learner.dictionary)))

        growing = size < n and options.mini_batch is None
        overdue = len(history) >= _PATIENCE and history[-_PATIENCE].signals == size
        if learner.informed and not step.replaced and step.movement < options.tolerance:
            return history, "tolerance"
        if size == n and options.tolerance and _on_a_plateau(history, options.method):
            return history, "plateau"
        if not left:
            return history, "max_iterations"
        if growing and (learner.stalled or overdue):
            size = min(2 * size, n)


def _on_a_plateau(history: list[Iteration], method: str) -> bool:
    recent = history[-2 * _WINDOW :]
    if len(recent) < 2 * _WINDOW or any(
        s.replaced or s.signals != recent[0].signals for s in recent
    ):
        return False
    # Each method is judged by what it improves.
    fits = [step.criterion if method == "itksm" else -step.residual for step in recent]
    before, after = sum(fits[:_WINDOW]), sum(fits[_WINDOW:])
    return after - before <= _PROGRESS * abs(before) / (100 if method == "itksm" else 1)


def _parse_start(start: ArrayLike | str | None, truth: Dictionary | None) -> Dictionary | str:
    """Returns the start dictionary, or "random" or "near" if it has yet to be drawn."""
    start = _RANDOM if start is None else start
    if not isinstance(start, str) or start not in (_RANDOM, "truth", "near"):
        return as_dictionary(start, "start")
    if start == _RANDOM:
        return start
    if truth is None:
        raise InputError(f"start is {start}, so give truth too")
    return truth if start == "truth" else start


def _get_learned_shape(
    start: Dictionary | str, truth: Dictionary | None, given: Signals | None, options: LearnOptions
) -> tuple[int, int]:
    """Returns (m, p) of the result. An error names the argument that conflicts with `truth`."""
    if truth is not None and given is not None and given.length != truth.shape[0]:
        hint = "; signals go in rows, so transpose them" * (given.count == truth.shape[0])
        raise InputError(
            f"the signals have length {given.length}, and the atoms of truth {truth.shape[0]}{hint}"
        )
    if isinstance(start, Dictionary):
        return start.shape
    if truth is None:
        assert given is not None
        return given.length, options.atoms_to_draw()
    m, p = truth.shape
    if start != _RANDOM or options.atoms is None:
        return m, p
    if options.atoms < p:
        raise InputError(
            f"atoms must be at least {p}, the number of atoms of truth, got {options.atoms}"
        )
    return m, options.atoms


def _draw_random_start(given: Signals, p: int, rng: np.random.RandomState) -> Dictionary:
    m = given.length
    require_room(m, p, "atoms")
    picked = np.asarray(given.take(np.resize(rng.permutation(given.count)[:p], p), p), np.float64)
    picked /= np.maximum(np.linalg.norm(picked, axis=1, keepdims=True), 1e-300)
    return normalize((picked + _JITTER / np.sqrt(m) * rng.standard_normal((p, m))).T, name=_RANDOM)
