"""A dictionary's geometry, measured on the host in float64: μ, ν, √B, its rank and its lattice."""

from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.memory import require_memory
from mrc_jax.base.streams import Purpose, host_generator
from mrc_jax.model.bounds import rounding_window
from mrc_jax.model.dictionary import Dictionary

_RANDOM_FLIPS = 4
_TILE_ENTRIES = 2**22
# An operator with up to this many entries is simply written out.
_SMALL_MATRIX = 2**24
# A lattice of more parts than this is lost in float32's rounding.
_MAX_PARTS = 10_000
# Peak memory of `gram_times` and its argument, per entry of the longer of an atom and a code.
_GRAM_PRODUCT_BYTES_PER_ENTRY = 64
# ARPACK's 20 Lanczos vectors and its work arrays, in float64.
_LANCZOS_BYTES_PER_ATOM = 8 * 25


def require_geometry_memory(dictionary: Dictionary) -> None:
    """Raises if `average_coherences` or `norm_and_rank` would exceed the host's memory."""
    known, required_bytes = dictionary.known, 0
    if None in (known.nu, known.flipped_nu, known.norm, known.rank):
        required_bytes += _GRAM_PRODUCT_BYTES_PER_ENTRY * max(dictionary.shape)
    if None in (known.norm, known.rank) and not dictionary.stored:
        required_bytes += _LANCZOS_BYTES_PER_ATOM * dictionary.shape[1]
    require_memory(required_bytes, f"measuring nu and the norm of {dictionary.name}")


def largest_overlap(scored: Dictionary, dictionary: Dictionary, nearest: ArrayLike) -> float:
    """Returns the largest |⟨ψ_j, d_i⟩| for j ≠ i, given each atom's largest in float32."""
    sizes = np.abs(np.asarray(nearest))
    if rounded := [x.rounding for x in (scored, dictionary) if x.widest != np.float64]:
        return float(sizes.max()) + max(rounded) / 2  # The host would do no better.
    found = 0.0
    candidates = np.flatnonzero(sizes >= sizes.max() - rounding_window(1, 0))
    for atoms, rows in _rows(scored, dictionary, candidates):
        rows[np.arange(len(atoms)), atoms] = 0
        found = max(found, float(np.abs(rows).max()))
    return found


def lattice_step(scored: Dictionary, dictionary: Dictionary) -> float:
    """Returns a number of which every ⟨ψ_j, d_i⟩ is a whole multiple, or else zero."""
    if scored.widest != np.float64 or dictionary.widest != np.float64:
        return 0.0
    tolerance, step = 2 * max(scored.rounding, dictionary.rounding), 1.0
    # One row is enough to refuse a random dictionary.
    for atoms in np.split(np.arange(dictionary.shape[1]), [1]):
        for _, rows in _rows(scored, dictionary, atoms):
            if not (step := common_step(np.append(step, rows), tolerance)):
                return 0.0
    return step


def common_step(values: np.ndarray, tolerance: float) -> float:
    """Returns the largest whole fraction of the first value that divides all, or else zero."""
    parts = 1
    while parts <= _MAX_PARTS:
        multiples = values * (parts / values[0])
        worst = float(np.abs(multiples - np.round(multiples)).max())
        if worst * values[0] / parts <= tolerance:
            return float(values[0]) / parts
        parts *= max(Fraction(worst).limit_denominator(_MAX_PARTS).denominator, 2)
    return 0.0


def average_coherences(dictionary: Dictionary) -> tuple[float, float]:
    """Returns ν as stored, and the smallest found by flipping atoms' signs, which f ignores."""
    known, p = dictionary.known, dictionary.shape[1]

    def nu(signs: np.ndarray) -> float:
        return float(np.abs(gram_times(dictionary, signs) - signs).max()) / max(p - 1, 1)

    stored = nu(np.ones(p)) if known.nu is None else known.nu
    if known.flipped_nu is not None:
        return stored, known.flipped_nu
    rng = host_generator(0, Purpose.FLIPS)
    found = [stored, *(nu(rng.choice([-1.0, 1.0], p)) for _ in range(_RANDOM_FLIPS))]
    if (atoms := _atoms(dictionary)) is not None:
        found.append(nu(_greedy_signs(atoms)))
    return stored, min(found)


def norm_and_rank(dictionary: Dictionary) -> tuple[float, int | None]:
    """Returns √B and the rank. A large operator's rank is None unless it declares one."""
    known, (m, p) = dictionary.known, dictionary.shape
    if known.norm is not None and known.rank is not None:
        return known.norm, known.rank
    if (atoms := _atoms(dictionary)) is not None:
        squares = np.linalg.eigvalsh(atoms.T @ atoms if m <= p else atoms @ atoms.T)
        # The cut lies above what storing a deficient matrix in float32 leaves behind.
        return float(np.sqrt(squares[-1])), int(np.sum(squares > 1e-12 * squares[-1]))
    from scipy.sparse import linalg  # Importing it takes longer than a small estimate does.

    gram = linalg.LinearOperator((p, p), lambda x: gram_times(dictionary, x), dtype=float)
    start = host_generator(0, Purpose.FLIPS).standard_normal(p)
    largest = linalg.eigsh(gram, 1, v0=start, tol=1e-6, return_eigenvectors=False)
    return float(np.sqrt(largest[0])), known.rank


def gram_times(dictionary: Dictionary, x: np.ndarray) -> np.ndarray:
    """Returns DᵀDx."""
    return dictionary.analyze_on_host(dictionary.synthesize_on_host(x.reshape(1, -1)))[0]


def _atoms(dictionary: Dictionary) -> np.ndarray | None:
    """Returns Dᵀ, unless it is a large operator."""
    small = dictionary.shape[0] * dictionary.shape[1] <= _SMALL_MATRIX
    return np.asarray(dictionary, np.float64).T if dictionary.stored or small else None


def _rows(
    scored: Dictionary, dictionary: Dictionary, atoms: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the given atoms d_i, a tile at a time, with Ψᵀd_i in rows."""
    p, size = dictionary.shape[1], max(_TILE_ENTRIES // max(dictionary.shape), 1)
    for first in range(0, len(atoms), size):
        tile = atoms[first : first + size]
        units = (tile[:, None] == np.arange(p)).astype(np.float64)
        yield tile, scored.analyze_on_host(dictionary.synthesize_on_host(units))


def _greedy_signs(atoms: np.ndarray) -> np.ndarray:
    """Keeps each atom or its negative, whichever leaves the running sum shorter.

    This is the procedure of Bajwa, Calderbank and Mixon (2012).
    """
    signs, total = np.ones(len(atoms)), np.zeros(atoms.shape[1])
    for i, atom in enumerate(atoms):
        signs[i] = -1 if atom @ total > 1e-12 else 1
        total += signs[i] * atom
    return signs
