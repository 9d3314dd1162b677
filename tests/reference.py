"""Exact answers by enumerating every signed arrangement, in plain float64 NumPy."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special, stats

PLANE = np.array([[1, 0, 0.6], [0, 1, 0.8]])


def unit(values):
    values = np.asarray(values, float)
    return values / np.linalg.norm(values, axis=0)


def random_dictionary(m, p, seed=0):
    return unit(np.random.default_rng(seed).standard_normal((m, p)))


def paley_etf(q=13):
    """The (q + 1)/2 x (q + 1) equiangular tight frame of Paley's conference matrix."""
    squares = {i * i % q for i in range(1, q)}
    conference = np.ones((q + 1, q + 1)) - np.eye(q + 1)
    for i, j in itertools.permutations(range(q), 2):
        conference[i, j] = 1 if (i - j) % q in squares else -1
    return unit(np.linalg.eigh(conference)[1][:, (q + 1) // 2 :].T)


def arrangements(p, c, sparsity):
    """Returns every x, with its planted positions and signs."""
    size = max(len(c), sparsity)
    orders = np.array(list(itertools.permutations(range(p), size)))
    patterns = np.array(list(itertools.product((1, -1), repeat=size)))
    positions = np.repeat(orders, len(patterns), axis=0)
    signs = np.tile(patterns, (len(orders), 1))
    x = np.zeros((len(positions), p))
    np.put_along_axis(x, positions[:, : len(c)], signs[:, : len(c)] * c, axis=1)
    return x, positions[:, :sparsity], signs[:, :sparsity]


def judge(responses, positions, signs, slack=1e-12):
    """Returns each sample's response, whether it fails, and the share of atoms it misses."""
    sparsity, magnitudes = positions.shape[1], np.abs(responses)
    planted = np.zeros(responses.shape, bool)
    np.put_along_axis(planted, positions, True, axis=1)
    weakest = (signs * np.take_along_axis(responses, positions, axis=1)).min(axis=1)
    failed = weakest <= np.where(planted, 0, magnitudes).max(axis=1) + slack
    winners = np.argsort(slack * planted - magnitudes, axis=1)[:, :sparsity]
    missed = 1 - np.take_along_axis(planted, winners, axis=1).mean(axis=1)
    return np.sort(magnitudes, axis=1)[:, -sparsity:].sum(axis=1), failed, missed


class Exact(NamedTuple):
    objective: float
    failure_rate: float
    atom_miss_rate: float


def exact(dictionary, c, sparsity, at=None, slack=1e-12):
    dictionary = np.asarray(dictionary)
    x, positions, signs = arrangements(dictionary.shape[1], c, sparsity)
    responses = x @ dictionary.T @ (dictionary if at is None else np.asarray(at))
    return Exact(*(v.mean() for v in judge(responses, positions, signs, slack)))


def exact_gradient(dictionary, c, sparsity, at):
    signals = arrangements(dictionary.shape[1], c, sparsity)[0] @ dictionary.T
    responses = signals @ at
    cut = np.sort(np.abs(responses), axis=1)[:, [-sparsity]]
    return signals.T @ (np.sign(responses) * (np.abs(responses) >= cut)) / len(signals)


def exact_ascent(dictionary, c, sparsity, start):
    """Returns the local maximum that exact full steps reach from `start`."""
    point = start
    for _ in range(500):
        point, previous = unit(exact_gradient(dictionary, c, sparsity, point)), point
        if np.abs(point - previous).max() < 1e-12:
            return point
    raise AssertionError("the exact ascent did not converge")


def simulate(dictionary, c, sparsity, noise, samples):
    """The model word for word, for problems too large or too noisy to enumerate."""
    rng, dictionary = np.random.default_rng(0), np.asarray(dictionary)
    m, p = dictionary.shape
    order = rng.permuted(np.tile(np.arange(p), (samples, 1)), axis=1)
    signs, x = rng.choice([-1, 1], (samples, p)), np.zeros((samples, p))
    np.put_along_axis(x, order, signs * np.pad(c, (0, p - len(c))), axis=1)
    signals = x @ dictionary.T + noise * rng.standard_normal((samples, m))
    return judge(signals @ dictionary, order[:, :sparsity], signs[:, :sparsity])


def assert_agrees(statistic, truth, truth_stderr=0.0, max_stderr=None):
    """Asserts agreement within 4.5 standard errors: one false alarm in 150,000 comparisons.

    A wide interval agrees with anything, so the standard error must also be at most `max_stderr`:
    by default a tenth of the truth, or 0.002 if the truth is zero.
    """
    if max_stderr is None:
        max_stderr = abs(truth) / 10 or 0.002
    assert statistic.stderr <= max_stderr, f"{statistic} is too wide to compare with {truth}"
    limit = 4.5 * np.hypot(statistic.stderr, truth_stderr) + 1e-12
    assert abs(statistic.mean - truth) <= limit, f"{statistic} against {truth}"


def draw_signals(dictionary, c, count, noise, seed=0):
    rng, (m, p) = np.random.default_rng(seed), dictionary.shape
    positions = np.argpartition(rng.random((count, p), np.float32), range(len(c)))[:, : len(c)]
    x = np.zeros((count, p), np.float32)
    np.put_along_axis(x, positions, c * rng.choice([-1, 1], positions.shape), axis=1)
    return x @ np.asarray(dictionary, np.float32).T + noise * rng.standard_normal((count, m), "f")


def simplex(m):
    """The regular simplex: m + 1 atoms in m dimensions."""
    centred = np.eye(m + 1) - 1 / (m + 1)
    return unit(np.linalg.eigh(centred)[1][:, 1:].T @ centred)


def simplex_rate(m, k):
    """With flat c, a sample fails when its k signs sum to (m + 1) / 2 or more in size."""
    return sum(math.comb(k, n) for n in range(k + 1) if 2 * abs(2 * n - k) >= m + 1) / 2**k


def enumerate_flat_three_rate(dictionary):
    """Returns the failure rate of three equal coefficients, by listing the supports that fail."""
    gram, failures = dictionary.T @ dictionary, set()
    p = len(gram)
    for i, sign in itertools.product(range(p), (1, -1)):
        # Row j holds each atom's contribution to sign · r_j − r_i.
        terms = sign * gram - gram[i]
        leads = -terms[:, i].copy()
        terms[:, i] = 0
        np.fill_diagonal(terms, 0)
        largest = np.abs(terms).max(axis=1)
        for j in np.flatnonzero((2 * largest >= leads) & (np.arange(p) != i)):
            candidates = np.flatnonzero(np.abs(terms[j]) + largest[j] >= leads[j])
            for first, second in itertools.combinations(candidates, 2):
                if abs(terms[j, first]) + abs(terms[j, second]) >= leads[j]:
                    signs = {i: 1, **{n: np.sign(terms[j, n]) for n in (first, second)}}
                    failures.add(frozenset((n, q * signs[min(signs)]) for n, q in signs.items()))
    return len(failures) / (4 * math.comb(p, 3))


def noisy_identity_log_rate(m, noise):
    """log P(1 + σz₁ ≤ max |σz_j|), by one quadrature over the planted response."""
    response, step = np.linspace(-1, 2, 60_001, retstep=True)
    log_beaten = np.minimum(np.log(2) + special.log_ndtr(-np.abs(response) / noise), -1e-12)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_any = np.log(-np.expm1((m - 1) * np.log1p(-np.exp(log_beaten))))
        log_any = np.where(log_beaten < -40, np.log(m - 1) + log_beaten, log_any * (response > 0))
    return special.logsumexp(stats.norm.logpdf(response, 1, noise) + log_any) + np.log(step)


def every_x(p, sequences, weights):
    """Returns every x of a mixture of sequences, and its chance."""
    parts = [arrangements(p, c, len(c))[0] for c in sequences]
    chances = [
        np.full(len(x), w / sum(weights) / len(x)) for x, w in zip(parts, weights, strict=True)
    ]
    return np.vstack(parts), np.concatenate(chances)


def with_every_sign(codes):
    """Returns each code with every choice of signs, and its chance."""
    signs = np.array(list(itertools.product((1, -1), repeat=codes.shape[1])))
    x = (codes[:, None] * signs[None]).reshape(-1, codes.shape[1])
    return x, np.full(len(x), 1 / len(x))


class Thresholded(NamedTuple):
    """For each x: its response and failure, and (n, p) what was planted and what was chosen."""

    response: np.ndarray
    failed: np.ndarray
    planted: np.ndarray
    chosen: np.ndarray


def threshold(x, responses, sparsity):
    """A signal plants its S largest non-zeros, and fails unless each is chosen with its sign."""
    ranks = np.argsort(np.argsort(-np.abs(x), kind="stable"), kind="stable")
    planted = (ranks < sparsity) & (x != 0)
    chosen = np.argsort(np.argsort(1e-12 * planted - np.abs(responses))) < sparsity
    failed = (planted & ~(chosen & (np.sign(x) * responses > 1e-12))).any(axis=1)
    return Thresholded((np.abs(responses) * chosen).sum(axis=1), failed, planted, chosen)
