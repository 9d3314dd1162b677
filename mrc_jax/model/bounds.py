"""Limits that no sample can pass. Intervals rest on them while failures are rare."""

import math
from typing import Any, NamedTuple

import numpy as np

# Rounding moves the difference of two responses by less than this many machine epsilons of c_1
# plus their size. The largest errors seen, from 20,000 terms of one sign, were about half of it.
_ROUNDING_EPSILONS = 40
# Noise exceeds its typical largest value by this many σ with a probability under 1e-20.
_NOISE_SIGMAS = 10
#: Structured dictionaries meet a condition with equality, so a proof needs this relative margin.
PROOF_MARGIN = 1e-12


class Bounds(NamedTuple):
    """Worst cases over all samples.

    Attributes:
        signal: On ‖y‖.
        excess: On the excess.
        certain: Whether it is proved that no sample fails.
        safe_radius: Nor does one, even to float32's eye, for any Ψ' this close to Ψ.
    """

    signal: float
    excess: float
    certain: bool
    safe_radius: float


def rounding_window(largest_coefficient: Any, size: Any, dtype: Any = np.float32) -> Any:
    """Returns how far apart rounding can put two equal responses of about the given size."""
    return _ROUNDING_EPSILONS * float(np.finfo(dtype).eps) * (largest_coefficient + abs(size))


def sample_bounds(
    c: np.ndarray,
    sparsity: int,
    noise: float,
    shape: tuple[int, int],
    coherence: float,
    alignment: np.ndarray | None = None,
) -> Bounds:
    """Bounds every response by its own coefficient's part plus the worst of the others'.

    Args:
        c: The non-zero coefficients.
        sparsity: S.
        noise: σ.
        shape: (m, p).
        coherence: An upper bound on |⟨ψ_j, d_i⟩| for j ≠ i.
        alignment: Each ⟨ψ_i, d_i⟩, or None if Ψ is D.
    """
    m, p = shape
    total = float(c.sum())
    padded = np.pad(c, (0, max(sparsity + 1 - len(c), 0)))
    planted, following = padded[:sparsity], float(padded[sparsity])
    if alignment is None:
        weakest, strongest, clean = 1.0, 1.0, math.sqrt(1 + coherence * (total**2 - 1))
    else:
        weakest, strongest, clean = float(alignment.min()), float(np.abs(alignment).max()), total

    cross_talk = _bound_cross_talk(coherence * total, noise, p)
    floors = (weakest + coherence) * planted - cross_talk
    rival = 0.0 if sparsity == p else max(strongest - coherence, 0) * following + cross_talk
    # Each planted atom keeps its place, perhaps with the wrong sign, or loses it to a rival.
    excess = np.maximum(np.maximum(rival, -floors) - floors, 0).sum()
    margin = -math.inf if noise else float(floors[-1] - rival)
    return Bounds(
        signal=clean + noise * (math.sqrt(m) + _NOISE_SIGMAS),
        excess=float(excess),
        certain=bool(margin > PROOF_MARGIN * (planted[-1] - following) >= 0),
        safe_radius=max(margin - 2 * rounding_window(c[0], c[0]), 0.0) / (2 * clean),
    )


def law_bounds(
    max_l1_norm: float, sparsity: int, noise: float, shape: tuple[int, int], coherence: float | None
) -> Bounds:
    """Returns the bounds for any x with ‖x‖₁ ≤ `max_l1_norm`. They prove no recovery.

    The excess is a sum of 2S responses, and no response exceeds ‖y‖. If Ψ is D, whose `coherence`
    is then given, each of those also lies within the cross-talk of its own coefficient.
    """
    m, p = shape
    signal = deviation = max_l1_norm + noise * (math.sqrt(m) + _NOISE_SIGMAS)
    if coherence is not None:
        deviation = min(signal, _bound_cross_talk(coherence * max_l1_norm, noise, p))
    return Bounds(signal, excess=2 * sparsity * deviation, certain=False, safe_radius=0.0)


def _bound_cross_talk(from_atoms: float, noise: float, atom_count: int) -> float:
    """Adds to the cross-talk `from_atoms` a bound on the noise in all responses."""
    return from_atoms + noise * (math.sqrt(2 * math.log(2 * atom_count)) + _NOISE_SIGMAS)
