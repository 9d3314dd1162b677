"""Thresholding of given signals, and the ITKsM and ITKrM steps that follow from it (Schnass).

Signals are (N, m). One that is all zeros adds nothing to any sum, so zeros can fill a batch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from mrc_jax.kernel.gradient import GradientSums, Selection, signed_sums
from mrc_jax.kernel.manifold import normalize_columns
from mrc_jax.kernel.selection import top_indices
from mrc_jax.kernel.xla import take
from mrc_jax.model.dense import Dense, matmul

# In float32, an atom this close to the span of the others, squared, lies in it.
_DEPENDENT = 1e-5


class Fit(NamedTuple):
    """Each signal's projection on its chosen atoms: (N, S) coefficients, and (N, m) residuals."""

    coefficients: jax.Array
    residuals: jax.Array


class LearningSums(NamedTuple):
    """Sums over signals, which add up across batches.

    Attributes:
        step: The new atoms before they are normalised, with the noise of those sums.
        uses: (p,) how many signals chose each atom.
        response: The signals' responses.
        error: The energy that their projections on the chosen atoms leave out.
        energy: Their whole energy.
    """

    step: GradientSums
    uses: jax.Array
    response: jax.Array
    error: jax.Array
    energy: jax.Array


def choose(dictionary: Dense, signals: jax.Array, sparsity: int) -> Selection:
    """Returns each signal's S atoms of largest |response|."""
    responses = dictionary.analyze(signals)
    atoms = top_indices(responses, sparsity)
    chosen = take(responses, atoms)
    return Selection(jnp.sign(chosen), chosen, atoms)


def project(dictionary: Dense, gram: Dense | None, signals: jax.Array, chosen: Selection) -> Fit:
    """Projects each signal on its chosen atoms, reading `gram` if there is one.

    Gauss-Jordan elimination runs on all the signals at once, and skips a dependent atom.
    """
    assert chosen.atoms is not None
    atoms = chosen.atoms.T
    if gram is None:
        taken = dictionary.atoms[chosen.atoms]
        overlaps = matmul(taken, taken.mT).transpose(1, 2, 0)
    else:
        overlaps = gram.entries(atoms[None], atoms[:, None])
    slots = jnp.arange(len(atoms))[:, None, None]

    def eliminate(j: jax.Array, system: jax.Array) -> jax.Array:
        pivot = system[j, j]
        row = system[j] * jnp.where(pivot > _DEPENDENT, 1 / pivot, 0)[None]
        return jnp.where(slots == j, row[None], system - system[:, j, None] * row[None])

    system = jnp.concatenate([overlaps, chosen.responses.T[:, None]], axis=1)
    coefficients = lax.fori_loop(0, len(atoms), eliminate, system)[:, -1].T
    return Fit(coefficients, signals - dictionary.combine(chosen.atoms, coefficients))


def learning_sums(
    dictionary: Dense, signals: jax.Array, chosen: Selection, fit: Fit, method: str
) -> LearningSums:
    """Returns the sums of one step.

    For each signal y that chooses it, with response r, atom ψ gains sign(r) y under ITKsM, and
    sign(r) (y − Py) + |r| ψ under ITKrM.
    """
    p, sizes = dictionary.shape[1], jnp.abs(chosen.responses)
    own, uses = chosen.sum_by_atom(jnp.stack([sizes, jnp.ones_like(sizes)], axis=2), p).T
    if method == "itksm":
        step = signed_sums(chosen, signals, p)
    else:  # A residual is orthogonal to the atoms that its signal chose.
        step = signed_sums(chosen._replace(responses=jnp.zeros_like(sizes)), fit.residuals, p)
        step = step._replace(total=step.total + own[:, None] * dictionary.atoms)
    return LearningSums(step, uses, sizes.sum(), jnp.sum(fit.residuals**2), jnp.sum(signals**2))


def learning_step(dictionary: Dense, sums: LearningSums) -> Dense:
    """Normalises the sums. An atom that no signal chose stays where it is."""
    moved = normalize_columns(sums.step.total.T).T
    return Dense(jnp.where(jnp.sum(moved**2, axis=1, keepdims=True) > 0.5, moved, dictionary.atoms))
