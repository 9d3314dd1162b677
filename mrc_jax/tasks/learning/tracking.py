"""The distance of each step's dictionary from the true one, at the cost of one matrix product.

`recovery` solves an assignment problem, whose time is cubic in p, so `learn` calls it only once.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from mrc_jax.engine.programs import program
from mrc_jax.model.dense import Dense, normalize
from mrc_jax.model.dictionary import Dictionary
from mrc_jax.tasks.learning.iteration import Iteration
from mrc_jax.tasks.results import RECOVERED

_TILE_ENTRIES = 2**20  # Overlaps that are stored at one time.


class RecoveryTracker:
    """Measures each true atom's distance to its nearest learned atom."""

    def __init__(self, truth: Dictionary, device: jax.Device) -> None:
        self._true_atoms = np.asarray(truth, np.float64).T
        self._device_atoms = jax.device_put(self._true_atoms.astype(np.float32), device)

    def add_distances(self, step: Iteration, dictionary: Dense) -> Iteration:
        """Returns `step` with the `recovered_fraction` and the distances of `dictionary`."""
        indices = np.asarray(_find_nearest_indices(dictionary, self._device_atoms))
        # In float64, because 2 − 2|⟨ψ, d⟩| in float32 cannot resolve distances under 1e-3.
        nearest = normalize(np.asarray(dictionary.atoms)[indices].T).atoms
        overlaps = np.einsum("ij,ij->i", nearest, self._true_atoms)
        signs = np.where(overlaps < 0, -1, 1)[:, None]
        distances = np.linalg.norm(signs * nearest - self._true_atoms, axis=1)
        return dataclasses.replace(
            step,
            recovered_fraction=float(np.mean(np.abs(overlaps) >= RECOVERED)),
            distance=float(distances.max()),
            mean_distance=float(distances.mean()),
        )


@program
def _find_nearest_indices(dictionary: Dense, true_atoms: jax.Array) -> jax.Array:
    """Returns, for each row of `true_atoms`, the index of the atom with the largest |overlap|."""
    tile_rows = min(max(_TILE_ENTRIES // dictionary.shape[1], 1), len(true_atoms))
    return lax.map(
        lambda atom: jnp.argmax(jnp.abs(dictionary.analyze(atom))), true_atoms, batch_size=tile_rows
    )
