"""Bounds the failure rate of every pair of a planted atom and a rival, and samples in proportion.

Matrix products give each pair an upper bound, and the largest bounds are then refined one pair at a
time. A pair's probability is proportional to its bound, so no sample weighs more than their sum,
whether or not its pair was ever drawn.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from mrc_jax.base.memory import host_memory
from mrc_jax.engine.pair_passes import grouped, refine_bounds, screen_pairs
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import Engine
from mrc_jax.kernel.rare import Discrete, PairLaw, SlotLaw

# Fraction of the samples that is spread evenly, so that no pair's probability underflows to zero.
_UNIFORM_FRACTION = 0.05
# A fifth of the samples draw the pair's two coefficients without favouring the closest.
_EVEN_SLOTS = 0.2
# Rung 1 refines max(_MIN_REFINED_OVERLAPS / p, _REFINED_FRACTION · 2p²) pairs.
_MIN_REFINED_OVERLAPS = 2**25
_REFINED_FRACTION = 1 / 64
# Each further rung multiplies the number of refined pairs by this factor.
_REFINEMENT_GROWTH = 8
# Above this p, a dictionary with known `pair_orbits` draws its pairs uniformly.
_MAX_TABULATED_SYMMETRIC_ATOMS = 2**10
# Limits on the (p, 2p) table: its p, and the host memory for each of its entries with copies.
_MAX_TABULATED_ATOMS = 2**15
_BYTES_PER_PAIR = 16
# Counts in a class of atoms are float32.
_MAX_TILTED_ATOMS = 2**24


class Survey(NamedTuple):
    """What was learned of a problem's pairs.

    Attributes:
        law: Where the samples go.
        log_weight: The logarithm of the largest weight that a sample can have.
        decay: How fast the logarithm of a pair's chance falls as its coefficients' gap widens.
    """

    law: PairLaw
    log_weight: float
    decay: float


def slot_law(problem: Problem, decay: float, length: int) -> tuple[SlotLaw, float]:
    """Returns the law of a pair's places in c, padded to `length`, and the most that they weigh."""
    c, size, p = problem.coefficients, problem.sparsity, problem.dictionary.shape[1]
    planted, of_planted = _by_risk(np.ones(size), -decay * (c[:size] - c[size - 1]))
    # Each place but the last is the rival's one time in p − 1. The last stands for none.
    counts = np.append(np.ones(len(c) - size), p - len(c)) / (p - 1) if size < p else np.ones(1)
    push = decay * np.pad(c[size:], (0, 1))
    rival, of_rival = _by_risk(counts, np.logaddexp(push, -push) - np.logaddexp(push[0], -push[0]))
    if size < len(c):  # A pair may fail only when its rival has a lesser coefficient, or none.
        rival[0, -1 - (len(c) == p)] += _EVEN_SLOTS
        # The last place now has that share, and the lesser ones have a third of it at least.
        share = _EVEN_SLOTS / 3 if size + 1 < len(c) else _EVEN_SLOTS
        of_rival = max(of_rival, -math.log(share * (p - 1))) + math.log(1 + _EVEN_SLOTS)
    spare = length - len(c)
    groups: Any = np.pad(grouped(c)[1], (0, spare))
    law = SlotLaw(
        _discrete(*np.pad(planted, ((0, 0), (0, length - size)))),
        _discrete(*np.insert(rival, [0] * size + [-1] * spare, 0, axis=1)),
        groups,
    )
    return law, of_planted + of_rival


def can_bound_pairs(problem: Problem) -> bool:
    """Returns whether every pair can be given a bound, by symmetry or in a table that fits."""
    p = problem.dictionary.shape[1]
    if uses_symmetry(problem):
        return p <= _MAX_TILTED_ATOMS
    return 1 < p <= _MAX_TABULATED_ATOMS and _BYTES_PER_PAIR * 2 * p * p <= host_memory()


def uses_symmetry(problem: Problem) -> bool:
    """Returns whether the bounds of the dictionary's `pair_orbits` stand for those of all pairs."""
    p, has_orbits = problem.dictionary.shape[1], bool(problem.dictionary.known.pair_orbits)
    is_symmetric = has_orbits and problem.scored is problem.dictionary
    return is_symmetric and problem.sparsity < p and p > _MAX_TABULATED_SYMMETRIC_ATOMS


def count_refined_pairs(problem: Problem, rung: int) -> int:
    """Returns how many of the largest bounds a rung refines. The maximum is 2p²."""
    p = problem.dictionary.shape[1]
    if uses_symmetry(problem):
        return 2 * len(problem.dictionary.known.pair_orbits)
    if problem.sparsity == p:
        return p
    first_count = max(_MIN_REFINED_OVERLAPS // p, int(_REFINED_FRACTION * 2 * p * p))
    return min(first_count * _REFINEMENT_GROWTH ** (rung - 1), 2 * p * p)


def needs_screening(problem: Problem, rung: int) -> bool:
    """Returns whether some pairs of a rung have no refined bound, and so need `screen_pairs`."""
    p = problem.dictionary.shape[1]
    has_table = not uses_symmetry(problem) and problem.sparsity < p
    return has_table and count_refined_pairs(problem, rung) < 2 * p * p


def survey(engine: Engine, problem: Problem, rung: int) -> Survey:
    """Returns the survey of a problem's pairs. The latest is kept with its dictionaries."""
    key = problem.coefficients.tobytes(), problem.sparsity, problem.noise, problem.slack, rung
    if (cached := problem.placement.survey) is None or cached[0] != key:
        cached = problem.placement.survey = key, _run_survey(engine, problem, rung)
    return cached[1]


def _run_survey(engine: Engine, problem: Problem, rung: int) -> Survey:
    p = problem.dictionary.shape[1]
    if uses_symmetry(problem):
        orbits = np.array(problem.dictionary.known.pair_orbits)
        signed_pairs = np.vstack([orbits, orbits + np.array([0, p])])
        log_max_bound = float(refine_bounds(engine, problem, signed_pairs).max())
        masses, row_masses = None, np.full(p, 2.0 * (p - 1))
    else:
        masses = bound_all_pairs(engine, problem, rung)
        log_max_bound = float(masses.max())
        masses -= log_max_bound
        np.exp(masses, out=masses)
        is_pair = _mask_pairs(problem)
        floor = _UNIFORM_FRACTION * masses.sum(dtype=float) / np.count_nonzero(is_pair)
        np.add(masses, np.float32(floor), out=masses, where=is_pair)
        row_masses = masses.sum(axis=1, dtype=float)

    law = PairLaw(_discrete(row_masses, np.full(p, 1 / p)), masses)  # type: ignore[arg-type]
    # Chernoff's exponent is convex in the gap, so it grows at least in proportion.
    decay = max(-log_max_bound, 0.0) / problem.gap
    _, log_slot_weight = slot_law(problem, decay, len(problem.coefficients))
    return Survey(law, log_max_bound + math.log(row_masses.mean()) + log_slot_weight, decay)


def bound_all_pairs(engine: Engine, problem: Problem, rung: int) -> np.ndarray:
    """Returns (p, 2p) log bounds by planted atom and signed rival, and −∞ for what is no pair."""
    p, is_pair = problem.dictionary.shape[1], _mask_pairs(problem)
    if needs_screening(problem, rung):
        log_bounds, count = screen_pairs(engine, problem), count_refined_pairs(problem, rung)
        log_bounds[~is_pair] = -np.inf
        selected = np.argwhere(log_bounds > np.partition(log_bounds, -count, axis=None)[-count])
    else:
        log_bounds, selected = np.full((p, 2 * p), -np.inf, np.float32), np.argwhere(is_pair)
        log_bounds[is_pair] = np.inf
    if len(selected):
        indices = tuple(selected.T)
        refined = refine_bounds(engine, problem, selected)
        log_bounds[indices] = np.minimum(log_bounds[indices], refined)
    return log_bounds


def _mask_pairs(problem: Problem) -> np.ndarray:
    """Returns (p, 2p) which signed rivals each atom has. If S = p, it has only itself."""
    p = problem.dictionary.shape[1]
    if problem.sparsity == p:
        return np.eye(p, 2 * p, dtype=bool)
    return np.tile(~np.eye(p, dtype=bool), 2)


def _by_risk(counts: np.ndarray, log_risks: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns the masses and `counts` of some places in c, and the most that one's risk weighs."""
    risks = counts * np.exp(log_risks)
    masses = (1 - _EVEN_SLOTS) * risks / risks.sum() + _EVEN_SLOTS * (counts > 0) / np.sum(
        counts > 0
    )
    return np.stack([masses, counts]), math.log(np.max(risks[counts > 0] / masses[counts > 0]))


def _discrete(masses: np.ndarray, counts: np.ndarray) -> Discrete:
    """Returns the law in proportion to `masses`, of outcomes that count for `counts`."""
    parts = np.ceil(masses / masses.sum() * (2**31 - len(masses)))
    parts[np.argmax(parts)] += 2**31 - parts.sum()
    ratios = np.log(np.where(parts > 0, counts * 2**31 / np.maximum(parts, 1), 1))
    ends: Any = np.cumsum(parts).astype(np.uint32)
    return Discrete(ends, _single(ratios))


def _single(values: Any) -> Any:
    return np.asarray(values, np.float32)
