"""Coefficient sequences c: non-negative, non-increasing and of unit length.

They are plain float64 arrays. Trailing zeros are optional, and a sequence with as many
entries as there are atoms is dense.
"""

from typing import Any

import numpy as np

from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import UNIT_TOLERANCE, InputError, integer, real, real_array


def flat(count: int) -> np.ndarray:
    """Returns `count` equal coefficients.

    Example:
        >>> flat(4)
        array([0.5, 0.5, 0.5, 0.5])
    """
    return normalize(np.ones_like(_ranks(count)))


def geometric(count: int, ratio: float = 0.9) -> np.ndarray:
    """Returns c_i ∝ ratioⁱ for i = 1, ..., count.

    Example:
        >>> geometric(2, ratio=0.75)
        array([0.8, 0.6])
    """
    return normalize(real("ratio", ratio, 0, 1, strict=True) ** (_ranks(count) - 1))


def power_law(count: int, exponent: float = 1.0) -> np.ndarray:
    """Returns c_i ∝ 1 / i^exponent for i = 1, ..., count."""
    return normalize(_ranks(count) ** -real("exponent", exponent, 0))


def normalize(values: Any) -> np.ndarray:
    """Returns the magnitudes of `values`, largest first, scaled to unit length.

    Example:
        >>> normalize([3, -4])
        array([0.8, 0.6])
    """
    magnitudes = np.sort(np.abs(_vector(values)))[::-1]
    magnitudes = magnitudes / magnitudes[0]  # Squares must neither overflow nor vanish.
    return magnitudes / np.linalg.norm(magnitudes)


def checked(values: Any) -> np.ndarray:
    """Returns the non-zeros of a sequence that already follows the rules, to rounding."""
    c = _vector(values)
    if (c < 0).any():
        rule = f"be non-negative, but entry {np.argmax(c < 0)} is {c[c < 0][0]:g}"
    elif (rises := np.diff(c) > 0).any():
        rule = f"be sorted in decreasing order, but entry {np.argmax(rises) + 1} rises"
    elif abs(np.linalg.norm(c) - 1) > UNIT_TOLERANCE:
        rule = f"have unit length, but their norm is {np.linalg.norm(c):.6g}"
    else:
        return c[c > 0] / np.linalg.norm(c)
    raise InputError(f"coefficients must {rule}; mrc_jax.coefficients.normalize mends that")


def _ranks(count: int) -> np.ndarray:
    count = integer("count", count, 1)
    require_memory(48 * count, f"a sequence of {count} coefficients")
    return np.arange(1.0, count + 1)


def _vector(values: Any) -> np.ndarray:
    c = real_array(values, "coefficients").astype(np.float64)
    if c.ndim != 1:
        raise InputError(f"coefficients must be one-dimensional, got shape {c.shape}")
    if not (finite := np.isfinite(c)).all():
        raise InputError(f"coefficients: entry {np.argmin(finite)} is {c[~finite][0]}, not finite")
    if not c.any():
        raise InputError("coefficients must include one that is not zero")
    return c
