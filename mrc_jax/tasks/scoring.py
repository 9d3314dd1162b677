"""What given signals say of a dictionary, and how near it is to another."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import InputError, require_length
from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.reduction import start_engine
from mrc_jax.engine.signal_source import SignalBatch, Signals
from mrc_jax.engine.statistics import Statistic
from mrc_jax.kernel.itkm import choose, project
from mrc_jax.model.dense import Dense, as_dictionary
from mrc_jax.tasks import registry
from mrc_jax.tasks.options import CriterionOptions
from mrc_jax.tasks.results import RECOVERED, Callback, Progress, Result, common_fields


@dataclasses.dataclass(frozen=True, kw_only=True)
class SampleCriterion(Result, Statistic):
    """The result of `sample_criterion`: a statistic that also records its settings."""

    def _rows(self) -> list[tuple[str, object]]:
        return [("criterion", Statistic.__str__(self))]


@dataclasses.dataclass(frozen=True)
class Recovery:
    """The result of `recovery`.

    Attributes:
        recovered_fraction: The share of true atoms d with some |⟨ψ, d⟩| ≥ 0.99.
        distance: The largest ‖ψ − d‖ when each true atom has an atom of its own, up to sign.
        atom_distances: (p,) that of each true atom.
        order: (p,) the atom that each is matched with, so that their overlaps sum to the most.
        signs: (p,) `np.asarray(dictionary)[:, order] * signs` lines up with the truth.
    """

    recovered_fraction: float
    distance: float
    atom_distances: np.ndarray = dataclasses.field(repr=False, compare=False)
    order: np.ndarray = dataclasses.field(repr=False, compare=False)
    signs: np.ndarray = dataclasses.field(repr=False, compare=False)


class Codes(NamedTuple):
    """(n, S) each signal's chosen atoms, and the coefficients of its projection on them."""

    atoms: np.ndarray
    coefficients: np.ndarray


@registry.SAMPLE_CRITERION.implemented_by
def sample_criterion(
    dictionary: ArrayLike,
    signals: ArrayLike,
    *,
    sparsity: int,
    groups: ArrayLike | None = None,
    device: DeviceChoice = CriterionOptions.device,
    batch_size: int | None = CriterionOptions.batch_size,
    callback: Callback | None = None,
) -> SampleCriterion:
    """Returns the criterion (4) on given signals: the mean sum of their S largest |Ψᵀy|.

    The interval allows for copies, for neighbours that resemble each other, and for heavy tails.

    Example:
        >>> round(sample_criterion([[1, 0], [0, 1]], [[4, -3], [0, 2]], sparsity=1).mean, 5)
        3.0
    """
    options, parts = CriterionOptions.of(locals()), list[np.ndarray]()
    source, given = as_dictionary(dictionary, "dictionary"), Signals(signals)
    require_length((given.count, given.length), source.shape[0])
    if np.ptp(labels := given.groups(groups)) == 0:
        raise InputError(
            "signals: an interval needs two at least, that are neither copies nor in one group;"
            " response scores a single one"
        )
    with start_engine(options.device, options.batch_size) as engine:
        every = given.source(given.fit(source, options.sparsity, engine.device), options.sparsity)
        given.note_offset()
        for done, parts in engine.running_totals(list_responses, every, [0, given.count]):  # noqa: B007
            if callback:
                callback(Progress("scoring", done, done / given.count))
    found = given.mean_response(np.concatenate(parts), labels)
    return SampleCriterion(**vars(found), **common_fields(engine, options, source, given.count))


def list_responses(batch: SignalBatch[Dense]) -> list[np.ndarray]:
    """The kernel of scoring: each scaled signal's response, in a list."""
    return [np.asarray(_responses(batch.state, batch.signals, batch.sparsity))[: len(batch.span)]]


def encode(dictionary: ArrayLike, signals: ArrayLike, sparsity: int, device: DeviceChoice) -> Codes:
    """Thresholds each signal, and projects it on the atoms that it chose."""

    def list_codes(batch: SignalBatch[Dense]) -> list[list[np.ndarray]]:
        return [
            [np.asarray(x)[: len(batch.span)] for x in _codes(batch.state, batch.signals, sparsity)]
        ]

    given = Signals(signals)
    with start_engine(device, None) as engine:
        placed = given.fit(as_dictionary(dictionary, "dictionary"), sparsity, engine.device)
        parts = engine.reduce(list_codes, given.source(placed, sparsity), 0, given.count)
    atoms, coefficients = map(np.concatenate, zip(*parts, strict=True))
    return Codes(atoms, given.scale * coefficients.astype(np.float64))


def recovery(dictionary: ArrayLike, truth: ArrayLike) -> Recovery:
    """Compares a dictionary with the true one, up to the order and the signs of its atoms.

    Example:
        >>> recovery([[0, -1], [1, 0]], [[1, 0], [0, 1]])
        Recovery(recovered_fraction=1.0, distance=0.0)
    """
    found = np.asarray(as_dictionary(dictionary, "dictionary"))
    true = np.asarray(as_dictionary(truth, "truth"))
    require_comparable(found.shape, true.shape, "dictionary")
    overlaps = true.T @ found
    sizes = np.abs(overlaps)
    atoms, order = np.arange(len(sizes)), sizes.argmax(axis=1)
    if len(np.unique(order)) < len(order):
        atoms, order = optimize.linear_sum_assignment(sizes, maximize=True)
    signs = np.where(overlaps[atoms, order] < 0, -1, 1)
    distances = np.linalg.norm(found[:, order] * signs - true, axis=0)
    share = float(np.mean(sizes.max(axis=1) >= RECOVERED))
    return Recovery(share, float(distances.max()), distances, order, signs)


def require_comparable(shape: tuple[int, ...], true_shape: tuple[int, ...], name: str) -> None:
    """Refuses a dictionary in which not every true atom can have an atom of its own."""
    if shape[0] != true_shape[0] or shape[1] < true_shape[1]:
        raise InputError(
            f"{name} has shape {shape}, and must have the length of truth, {true_shape},"
            " and as many atoms or more"
        )
    require_memory(24 * shape[1] * true_shape[1], "matching the atoms")


@kernel_program("sparsity")
def _responses(dictionary: Dense, signals: jax.Array, sparsity: int) -> jax.Array:
    return jnp.abs(choose(dictionary, signals, sparsity).responses).sum(axis=1)


@kernel_program("sparsity")
def _codes(dictionary: Dense, signals: jax.Array, sparsity: int) -> tuple[jax.Array, jax.Array]:
    chosen = choose(dictionary, signals, sparsity)
    assert chosen.atoms is not None
    return chosen.atoms, project(dictionary, None, signals, chosen).coefficients
