"""Candidates from an 8-bit copy of the atoms, against NumPy and against the float32 kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import random_dictionary

import mrc_jax as mrc
from mrc_jax.dictionaries import Dense
from mrc_jax.engine import placement
from mrc_jax.kernel import coarse
from mrc_jax.kernel.coarse import candidates, round_atoms
from mrc_jax.kernel.outcomes import screen_candidates
from mrc_jax.kernel.signal_model import SignalModel

M, P = 64, 1300


def normalized(matrix):
    return matrix / np.linalg.norm(matrix, axis=0)


GAUSSIAN = random_dictionary(M, P)
SPIKY = normalized(np.random.default_rng(0).standard_cauchy((M, P)))
# Every entry but the first is rounded towards zero by nearly half a step, and signs mostly agree.
WORST_ENTRIES = np.random.default_rng(1).choice([0.49, 1.49, 20.49], (M - 1, P))
WORST = normalized(np.vstack([np.full(P, 127), WORST_ENTRIES]))
# A third of the atoms are so alike that no short list holds all their rivals.
CROWDED = normalized(np.where(np.arange(P) % 3, GAUSSIAN, GAUSSIAN[:, :1] + 0.02 * GAUSSIAN))
REPEATED = np.eye(M)[:, np.arange(P) % M]


def placed(matrix):
    return Dense(jnp.asarray(matrix.T, jnp.float32))


@pytest.mark.parametrize("matrix", [GAUSSIAN, SPIKY, WORST, CROWDED, REPEATED])
def test_bounds_hold_for_the_candidates_and_the_least_for_all_others(matrix):
    rng = np.random.default_rng(2)
    sparse = matrix[:, rng.integers(P, size=(40, 2))].sum(axis=-1).T
    signals = np.vstack([sparse, WORST[:, :20].T, rng.standard_cauchy((20, M))])
    signals *= 10.0 ** rng.integers(-25, 3, (80, 1))
    signals[0] = 0
    atoms, bounds = jax.jit(candidates, static_argnums=(2, 3))(
        round_atoms(placed(matrix)), jnp.float32(signals).reshape(20, 4, M), P, 2
    )
    atoms, bounds = np.asarray(atoms).reshape(80, -1), np.asarray(bounds).reshape(80, -1)
    sizes = np.abs(signals @ matrix)
    assert all(len(set(row)) == len(row) for row in atoms)
    assert np.all(np.take_along_axis(sizes, atoms, 1) <= bounds)
    np.put_along_axis(sizes, atoms, 0, 1)
    assert np.all(sizes.max(axis=1) <= bounds.min(axis=1))


@pytest.mark.parametrize(("matrix", "least", "most"), [(GAUSSIAN, 0.99, 1), (CROWDED, 0.1, 0.9)])
def test_candidates_suffice_unless_atoms_crowd(matrix, least, most):
    dense, key = placed(matrix), np.uint32([1, 2])
    model = SignalModel(
        dense, dense, jnp.full(3, 3**-0.5), None, None, 3, 2, rounded=round_atoms(dense)
    )
    supports = model.draw(key, jnp.arange(200, dtype=jnp.uint32))
    assert least <= jax.jit(screen_candidates)(model, key, supports)[1].mean() <= most


@pytest.mark.parametrize(
    ("matrix", "c", "options"),
    [
        (CROWDED, mrc.coefficients.flat(3), {}),
        (SPIKY, mrc.coefficients.mixture([mrc.coefficients.flat(k) for k in (1, 2, 4)]), {}),
        (GAUSSIAN, mrc.coefficients.flat(5), {"noise": 0.05, "sparsity": 4}),
        (GAUSSIAN, mrc.coefficients.flat(2), {"sparsity": 3}),
        (GAUSSIAN, mrc.coefficients.flat(3), {"at": normalized(GAUSSIAN + 0.3 * SPIKY)}),
        (REPEATED, mrc.coefficients.flat(3), {}),
    ],
)
@pytest.mark.slow_after(1)
def test_estimates_are_those_of_float32(monkeypatch, matrix, c, options):
    monkeypatch.setattr(placement, "_MAX_HOST_GRAM_BYTES", 0)
    options = {"samples": 3001, "seed": 1, **options}
    exact = mrc.estimate(matrix, c, **options)

    copies = []
    monkeypatch.setattr(placement, "_round_atoms", lambda x: copies.append(x) or round_atoms(x))
    monkeypatch.setattr(placement, "_WORTH_ROUNDING", 0)
    monkeypatch.setattr(placement.devices, "multiplies_bytes", lambda _: True)
    monkeypatch.setattr(coarse, "_SHORTEST_ATOMS", 0)
    monkeypatch.setattr(coarse, "_ATOMS_PER_CANDIDATE", 0)
    found, rate = mrc.estimate(matrix, c, **options), mrc.failure_rate(matrix, c, **options)
    assert len(copies) == 2
    assert exact.failure_rate.mean > 0.01
    assert rate.mean == found.failure_rate.mean == exact.failure_rate.mean
    assert found.atom_miss_rate.mean == pytest.approx(exact.atom_miss_rate.mean, rel=1e-6)
    assert found.objective.mean == pytest.approx(exact.objective.mean, rel=1e-6)


@pytest.mark.parametrize("heading", ["found", "not found"])
def test_only_a_processor_that_multiplies_bytes_gets_the_copy(monkeypatch, heading):
    placed = placement.place(mrc.dictionaries.gaussian(128, 4096), jax.devices("cpu")[0])
    monkeypatch.setattr(
        np, "show_config", lambda mode: {"SIMD Extensions": {heading: ["AVX512_ICL"]}}
    )
    assert (placed.rounded(10**9, 1) is not None) == (heading == "found")


def test_only_bounds_wait_for_more_samples_of_a_very_wide_matrix():
    """An atom's neighbour, and a GPU's Gram matrix, come with as many samples as atoms."""
    p = 40_000
    placed = placement.place(mrc.dictionaries.gaussian(16, p), jax.devices("cpu")[0])
    assert [placed.pays(n) for n in (p - 1, p)] == [False, True]
    assert [placed.pays_for_bounds(n) for n in (4 * p - 1, 4 * p)] == [False, True]
