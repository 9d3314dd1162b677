"""The lengths of p vectors, such as the atoms' movements, from a few noisy estimates of each.

Noise adds its squared length to a vector's. In many dimensions that sum is nearly constant, so a
length can be measured that is far under the noise. Only the noise along the vector blurs it.
"""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from mrc_jax.engine.programs import program

# A standard error from so few estimates is itself uncertain. Bounds allow this much more.
_FEW_ESTIMATES = 1.25
# The noisiest atom often has this many times the mean variance.
_UNEVEN = 3.0
_TINY = 1e-300


@dataclasses.dataclass(frozen=True)
class Offsets:
    """A summary of K independent estimates. Each field but the first has an entry for each atom.

    Attributes:
        mean: (m, p) their mean.
        lengths: Its lengths, noise included.
        scatter: The squared length of its noise, going by how the estimates differ.
        variance: The same, going by the samples' own variance.
        errors: The standard errors of the lengths.
        each: (K, p) the estimates' own lengths.
    """

    mean: jax.Array
    lengths: np.ndarray
    scatter: np.ndarray
    variance: np.ndarray
    errors: np.ndarray
    each: np.ndarray

    @classmethod
    def of(cls, ends: Sequence[jax.Array], origin: jax.Array, variance: np.ndarray) -> "Offsets":
        """Summarises the vectors from `origin` to each end, whose noise has that `variance`."""
        count, (m, _) = len(ends), origin.shape
        # One at a time, so that their number changes no program.
        share = np.float32(1 / count)
        mean = functools.reduce(lambda x, end: _add(x, end, origin, share), ends, 0 * origin)
        found = np.array([_compare(end, origin, mean) for end in ends], np.float64)
        own, squares, deviations, along = found.swapaxes(0, 1)
        lengths, scatter = np.sqrt(squares[0]), deviations.sum(axis=0) / count / (count - 1)
        # lengths² − scatter is the mean inner product of two estimates. This is its jackknife.
        shares = along - deviations / (count - 2)
        jackknife = shares.var(axis=0) / (count - 1) / np.maximum(squares[0], _TINY)
        jackknife = np.minimum(jackknife, scatter)
        # One atom's may be low by chance, so none gets less than the atoms' usual share of noise.
        # Noise that accumulates over steps raises every atom's scatter above one step's variance.
        accumulation = max(scatter.sum() / variance.sum() * count, 1) if variance.any() else 1
        noise = np.maximum(scatter, accumulation * variance / count)
        usual = np.clip(jackknife.sum() / (noise.sum() + _TINY), 1 / max(m - 1, 1), 1)
        errors = np.sqrt(np.maximum(jackknife, usual * noise))
        return cls(mean, lengths, scatter, variance / count, errors, np.sqrt(own))

    @property
    def noise(self) -> np.ndarray:
        """The lengths that noise alone would give the mean."""
        return np.sqrt(np.maximum(self.scatter, self.variance))

    def upper(self, risk: float) -> np.ndarray:
        """Bounds each length. The largest bound fails only if the longest vector's own does."""
        return self._shifted(_FEW_ESTIMATES * -special.ndtri(risk))

    def lower(self, risk: float) -> np.ndarray:
        """Bounds all the lengths at once."""
        return self._shifted(_FEW_ESTIMATES * special.ndtri(risk / len(self.lengths)))

    def longest_lower(self, risk: float, order: np.ndarray) -> float:
        """Bounds the longest, also by the root mean square of the first 1, 2, 4… in an order.

        The order must not depend on these estimates' noise.
        """
        counts = np.unique(np.minimum(2 ** np.arange(len(order).bit_length() + 1), len(order)))
        squares, blur = (np.cumsum(x[order])[counts - 1] for x in self._squares)
        # A flip moves two atoms, so their errors are not independent.
        errors = _FEW_ESTIMATES * special.ndtri(risk / 2 / len(counts)) * np.sqrt(2 * blur)
        pooled = np.max((squares + errors) / counts, initial=0)
        return max(float(self.lower(risk / 2).max()), float(np.sqrt(pooled)))

    def estimates(self) -> np.ndarray:
        """Returns the lengths without noise, shrunk towards those of atoms with as much noise.

        The largest of many unbiased estimates would be too large.
        """
        squares, blur = self._squares
        prior = self.noise**2 * max(squares.sum(), 0) / (np.sum(self.noise**2) + _TINY)
        spread = max(np.sum((squares - prior) ** 2 - blur), 0) / (np.sum(prior**2) + _TINY)
        unexplained = spread * prior**2
        shrunk = squares - (squares - prior) * blur / (unexplained + blur + _TINY)
        return np.maximum(np.sqrt(np.maximum(shrunk, 0)), self.lower(0.5))

    def with_more_samples(self, factor: float, lengths: np.ndarray, terms: float) -> "Offsets":
        """Returns what to expect from `factor` times the samples, if those are the true lengths.

        While an atom's mean has few `terms`, its noise says less than the other atoms' does.
        """
        scatter, variance, blur = (
            (x + (_UNEVEN * x.mean() - x) / (1 + terms)) / factor
            for x in (self.scatter, self.variance, self.errors**2)
        )
        lengths = np.sqrt(lengths**2 + scatter)
        return Offsets(self.mean, lengths, scatter, variance, np.sqrt(blur), self.each)

    @property
    def _squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Unbiased estimates of the squared lengths, and their variances."""
        return self.lengths**2 - self.scatter, (2 * self.lengths * self.errors) ** 2

    def _shifted(self, errors: float) -> np.ndarray:
        squares = np.maximum(self.lengths + errors * self.errors, 0) ** 2 - self.scatter
        return np.sqrt(np.maximum(squares, 0))


@program
def _add(total: jax.Array, end: jax.Array, origin: jax.Array, share: jax.Array) -> jax.Array:
    return total + share * (end - origin)


@program
def _compare(end: jax.Array, origin: jax.Array, mean: jax.Array) -> jax.Array:
    own, deviation = end - origin, end - origin - mean
    products = own * own, mean * mean, deviation * deviation, deviation * mean
    return jnp.stack([x.sum(axis=0) for x in products])
