"""The strongest peer on a CPU: a hand-written Numba loop, for flat coefficients and no noise."""

import numba
import numpy as np
from peers import CORES, Peer

RESPONSE, EXCESS, FAILURE, FIRST_FAILURE = range(4)


def numba_loop(gram: np.ndarray, sparsity: int, value: int = RESPONSE) -> Peer:
    """A hand-written loop. `value` chooses the response, the excess or a failure test."""
    return lambda samples, seed: _numba_samples(gram, sparsity, value, samples, seed)


@numba.njit(parallel=True, fastmath=True, boundscheck=False)
def _numba_samples(gram: np.ndarray, k: int, value: int, samples: int, seed: int) -> np.ndarray:
    p, c = len(gram), np.float32(k**-0.5)
    values = np.zeros(samples, np.float32)
    for core in numba.prange(CORES):
        state = np.uint64(seed * CORES + core + 1) * np.uint64(0xD1342543DE82EF95)
        order = np.arange(p).astype(np.uint32)
        r, weights, top = np.empty(p, np.float32), np.empty(k, np.float32), np.empty(k, np.float32)
        for n in range(core * samples // CORES, (core + 1) * samples // CORES):
            for j in range(k):  # Partial Fisher-Yates, on SplitMix64.
                state += np.uint64(0x9E3779B97F4A7C15)
                z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                other = j + np.int64((z >> np.uint64(32)) * np.uint64(p - j) >> np.uint64(32))
                order[j], order[other] = order[other], order[j]
                weights[j] = c * np.float32(1 - np.int64(z >> np.uint64(30) & np.uint64(2)))
            if value == FIRST_FAILURE:
                values[n] = _fails_early(r, gram, order, weights)
                continue
            _add_rows(r, gram, order, weights, 0, p)

            planted, weakest = np.float32(0), np.float32(np.inf)
            for j in range(k):
                signed = r[order[j]] * weights[j] / c
                planted, weakest = planted + signed, min(weakest, signed)
                top[j], r[order[j]] = abs(signed), 0
            failed = _count_above(r, weakest - np.float32(1e-5) * c, 0, p) > 0
            if value == FAILURE:
                values[n] = failed
            elif failed:
                values[n] = _swap_in(top, r) - (planted if value == EXCESS else 0)
            elif value == RESPONSE:
                values[n] = planted
    return values


@numba.njit(fastmath=True, inline="always")
def _fails_early(r: np.ndarray, gram: np.ndarray, order: np.ndarray, weights: np.ndarray) -> bool:
    """Finds the planted responses first, and then stops at the first stretch with a rival."""
    k, p, c = len(weights), len(r), abs(weights[0])
    weakest = np.float32(np.inf)
    for i in range(k):
        response = np.float32(0)
        for j in range(k):
            response += weights[j] * gram[order[j], order[i]]
        weakest = min(weakest, response * weights[i] / c)
    level, stride = weakest - np.float32(1e-5) * c, max(p // 8, 128)
    for start in range(0, p if level > 0 else 0, stride):
        stop = min(start + stride, p)
        _add_rows(r, gram, order, weights, start, stop)
        for j in range(k):
            r[order[j]] = 0
        if _count_above(r, level, start, stop):
            return True
    return level <= 0


@numba.njit(fastmath=True, inline="always")
def _add_rows(
    r: np.ndarray, gram: np.ndarray, order: np.ndarray, weights: np.ndarray, start: int, stop: int
) -> None:
    """Sets a stretch of r to the weighted sum of rows of G, four at a time."""
    k, start, stop = len(weights), np.uint64(start), np.uint64(stop)
    for i in range(start, stop):
        r[i] = 0
    for j in range(0, k - 3, 4):
        a, b, c, d = order[j], order[j + 1], order[j + 2], order[j + 3]
        wa, wb, wc, wd = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        for i in range(start, stop):
            r[i] += wa * gram[a, i] + wb * gram[b, i] + wc * gram[c, i] + wd * gram[d, i]
    for j in range(k - k % 4, k):
        a, wa = order[j], weights[j]
        for i in range(start, stop):
            r[i] += wa * gram[a, i]


@numba.njit(fastmath=True, inline="always")
def _count_above(r: np.ndarray, level: float, start: int, stop: int) -> int:
    count = np.int32(0)
    for i in range(np.uint64(start), np.uint64(stop)):
        count = np.int32(count + (abs(r[i]) > level))
    return count


@numba.njit(fastmath=True, inline="always")
def _swap_in(top: np.ndarray, r: np.ndarray) -> float:
    """Starts from the planted atoms, swaps in anything larger, and skips quiet stretches."""
    last = np.argmin(top)
    for start in range(0, len(r), 64):
        stop = min(start + 64, len(r))
        if _count_above(r, top[last], start, stop):
            for i in range(np.uint64(start), np.uint64(stop)):
                if abs(r[i]) > top[last]:
                    top[last] = abs(r[i])
                    least = np.float32(np.inf)
                    for j in range(len(top)):
                        if top[j] < least:
                            least, last = top[j], j
    return top.sum()
