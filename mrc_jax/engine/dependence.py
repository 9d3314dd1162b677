"""Intervals for a mean over given signals, which may repeat and may resemble their neighbours."""

import math

import numpy as np
from scipy import fft, special

# A value that occurs this often, and more often than √n, is a point mass of the signals' law.
_POINT_MASS = 32
# Each test below rejects chance at this level.
_LEVEL = 1e-3
# The fewest slow waves that an error is estimated from. They stand for five long stretches.
_FEWEST_WAVES = 4
_FURTHER_DOUBLINGS = 5
# Fewer values than this say nothing of their skew.
_SKEWED_VALUES = 8


def first_copies(fingerprints: np.ndarray) -> np.ndarray:
    """Returns for each signal the first one that it is a copy of, up to sign, or else itself.

    Independent draws from a discrete law repeat too, and are no copies.

    Args:
        fingerprints: (n,) each signal's inner product with one random vector.
    """
    own = np.arange(len(fingerprints))
    sizes, first, kind, counts = np.unique(
        np.abs(fingerprints), return_index=True, return_inverse=True, return_counts=True
    )
    point_mass = (counts > max(math.sqrt(len(own)), _POINT_MASS)) | (sizes == 0)
    if counts.max() == 1 or _repeat_by_chance(counts, np.bincount(kind, np.sign(fingerprints))):
        return own
    return np.where(point_mass[kind], own, first[kind])


def mean_interval(
    values: np.ndarray, groups: np.ndarray | None = None, confidence: float = 0.95
) -> tuple[float, float]:
    """Returns a confidence interval for the mean of values that may depend on each other.

    Each group counts once. If groups with neighbouring numbers vary together, the error comes from
    the slowest variations along them. The skew moves one end outwards (Hall, 1992).

    Args:
        values: (n,) one for each signal.
        groups: (n,) whole numbers, which rise in the order that the groups were stored in. Without
            them the values are independent.
        confidence: The two-sided level.
    """
    mean = float(values.mean())
    totals = values - mean
    if groups is not None:
        totals = np.bincount(np.unique(groups, return_inverse=True)[1], totals)
    if len(totals) < 2:
        return -math.inf, math.inf
    if not (power := float(totals @ totals)):
        return mean, mean
    variances, waves = _variances(totals)
    if groups is None:
        variances, waves = variances[:1], waves[:1]
    quantiles = special.stdtrit(waves, (1 + confidence) / 2)
    widest = np.argmax(quantiles**2 * variances)
    error, quantile = math.sqrt(variances[widest] * len(totals)) / len(values), quantiles[widest]
    skew = float(np.sum(totals**3)) / power**1.5 if len(totals) >= _SKEWED_VALUES else 0.0

    def reach(skew: float) -> float:
        """Returns how many standard errors the mean may fall short by, given its own skew."""
        if skew < 1e-6:
            return quantile
        return max(quantile, 3 / skew * (1 - np.cbrt(1 - skew * (quantile + skew / 6))))

    return mean - error * reach(-skew), mean + error * reach(skew)


def _variances(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns estimates of a centred series' long-run variance, and their degrees of freedom.

    The mean square of its ν slowest cosine waves is one, as that of ν + 1 blocks' sums would be,
    but no correlation is lost at the blocks' edges. For an independent series all waves are alike,
    and give one estimate. Otherwise the blocks are lengthened until the estimate stops growing,
    and then further: that of patches stops within an image's row, and grows again across rows.
    """
    every = len(series) - 1
    doublings = max((every // _FEWEST_WAVES).bit_length() - 1, 0)
    waves = np.append(every, _FEWEST_WAVES * 2 ** np.arange(doublings)[::-1])
    variances = np.cumsum(fft.dct(series, norm="ortho")[1:] ** 2)[waves - 1] / waves

    def grows_after(i: int, level: float) -> bool:
        limits = variances[i] * special.chdtri(waves, level) / waves
        return bool(np.any((variances > limits)[i + 1 :]))

    used = 1
    if grows_after(0, _LEVEL):
        plateau = next(i for i in range(1, len(waves)) if not grows_after(i, 10 * _LEVEL))
        used += plateau + _FURTHER_DOUBLINGS
    return variances[:used], waves[:used]


def _repeat_by_chance(counts: np.ndarray, balances: np.ndarray) -> bool:
    """Whether repeats look as the model's own do without noise.

    Then each value takes either sign at random, and their counts vary at least as Poisson's do.

    Args:
        counts: How often each distinct signal occurs, up to sign.
        balances: How much more often with one sign than with the other.
    """
    repeated = counts > 1
    imbalance = np.sum(balances[repeated] ** 2 / counts[repeated])
    dispersion = np.sum((counts - counts.mean()) ** 2) / (counts.mean() - 1)
    return bool(
        _LEVEL < special.chdtr(repeated.sum(), imbalance) < 1 - _LEVEL
        and special.chdtr(len(counts) - 1, dispersion) > _LEVEL
    )
