"""Tilted samples give the model's rates, however rare, with intervals that cover them."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import (
    arrangements,
    assert_agrees,
    enumerate_flat_three_rate,
    exact,
    noisy_identity_log_rate,
    random_dictionary,
    simplex,
    simplex_rate,
    unit,
)
from scipy import special

import mrc_jax as mrc
from mrc_jax._compilation import use_standard_promotion
from mrc_jax.engine import pair_law, pair_passes, placement
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import start_engine
from mrc_jax.engine.worst_case import never_fails
from mrc_jax.kernel.classes import classify
from mrc_jax.tasks.estimation import State, resume
from mrc_jax.tasks.options import EstimateOptions

flat, from_array = mrc.coefficients.flat, mrc.dictionaries.from_array


def tilted(dictionary, c, at=None, rung=1, padded=False, **options):
    """Estimates by tilting, even where the engine would not choose to."""
    options = EstimateOptions(
        **({} if "relative_error" in options else {"samples": 20_000}) | options
    )
    return resume(options, None, dictionary, c, at, State(None, rung), padded=padded).result


def with_coherent_pair(m, p, overlap):
    matrix = random_dictionary(m, p)
    away = unit(matrix[:, 7] - matrix[:, 3] * (matrix[:, 3] @ matrix[:, 7]))
    matrix[:, 7] = overlap * matrix[:, 3] + math.sqrt(1 - overlap**2) * away
    return matrix


SMALL = random_dictionary(14, 9)
NEAR = unit(SMALL + 0.3 * random_dictionary(14, 9, seed=1))


@pytest.mark.parametrize(
    ("dictionary", "c", "sparsity", "at", "padded"),
    [
        pytest.param(SMALL, unit([5, 4, 2, 1]), 2, NEAR, True, id="S < k, another dictionary"),
        pytest.param(SMALL, flat(4), 4, None, False, id="flat"),
        pytest.param(SMALL, unit([4, 3, 2]), 3, None, True, id="decaying"),
        pytest.param(SMALL[:, :5], unit([6, 4, 3, 2, 1]), 1, None, False, id="k = p"),
        pytest.param(unit(SMALL[:6, :5]), flat(5), 5, None, False, id="S = p"),
        pytest.param(SMALL, flat(1), 1, unit(NEAR + 2 * NEAR[:, ::-1]), False, id="k = 1"),
        pytest.param(mrc.dictionaries.steiner_etf(4), flat(2), 2, None, False, id="only ties"),
    ],
)
@pytest.mark.slow_after(1)
def test_tilting_matches_enumeration(dictionary, c, sparsity, at, padded):
    truth = exact(dictionary, c, sparsity, at)
    found = tilted(dictionary, c, at, padded=padded, sparsity=sparsity)
    assert 0 < found.failure_rate.stderr < 0.02 * truth.failure_rate
    for name, value in truth._asdict().items():
        assert_agrees(getattr(found, name), value)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dictionary", "c", "options", "samples"),
    [
        (mrc.dictionaries.gaussian(64, 128), flat(4), {}, 10**6),
        (mrc.dictionaries.gaussian(256, 512), flat(5), {}, 10**8),
        (mrc.dictionaries.gaussian(100, 120), flat(3), {}, 10**8),
        (mrc.dictionaries.gaussian(100, 200), flat(2), {"noise": 0.06}, 10**7),
        (
            mrc.dictionaries.gaussian(200, 300),
            mrc.coefficients.geometric(30, 0.4),
            {"sparsity": 1},
            10**7,
        ),
        (mrc.dictionaries.dirac_hadamard(256), flat(9), {}, 10**7),
        (mrc.dictionaries.dirac_dct(200), flat(7), {"noise": 0.01}, 10**7),
    ],
)
def test_tilting_matches_plain_sampling(dictionary, c, options, samples):
    plain = mrc.estimate(dictionary, c, samples=samples, **options)
    found = tilted(dictionary, c, relative_error=0.05, **options)
    assert plain.failure_rate.resolved
    for name in ("failure_rate", "atom_miss_rate", "excess"):
        assert_agrees(getattr(found, name), getattr(plain, name).mean, getattr(plain, name).stderr)


@pytest.mark.slow
@pytest.mark.parametrize("disguised", [False, True])
def test_the_simplex_has_its_exact_rate(disguised):
    matrix, rng = simplex(99), np.random.default_rng(0)
    if disguised:
        matrix = np.linalg.qr(rng.standard_normal((99, 99)))[0] @ matrix * rng.choice([-1, 1], 100)
    found = mrc.estimate(matrix, flat(60), relative_error=0.2)
    assert (found.method, found.stopped_by) == ("tilted", "relative_error")
    assert_agrees(found.failure_rate, simplex_rate(99, 60))
    assert found.failure_rate.mean == pytest.approx(1.0383e-11, rel=0.02)
    assert found.tie_rate.mean == pytest.approx(2 * math.comb(60, 5) / 2**60, rel=0.02)


@pytest.mark.parametrize("noise", [0.08, 0.05, 0.01])
def test_the_noisy_identity_has_its_exact_rate(noise):
    rate = mrc.failure_rate(np.eye(64), [1], noise=noise, relative_error=0.05)
    truth = noisy_identity_log_rate(64, noise) / math.log(10)
    assert (rate.method, rate.resolved, rate.stopped_by) == ("tilted", True, "relative_error")
    assert rate.relative_error <= 0.05
    assert abs(10 ** (truth - rate.log10_mean) - 1) < 4.5 / 1.96 * rate.relative_error
    assert ("10^-10" in str(rate)) == (noise == 0.01)  # That one is beyond float64.


@pytest.mark.slow
@pytest.mark.parametrize(("m", "p"), [(64, 128), (128, 600)])
def test_intervals_cover_with_one_hidden_coherent_pair(m, p):
    """With k = 1 and this little noise, hardly any sample loses to two rivals."""
    matrix, noise = with_coherent_pair(m, p, 0.7), 0.06
    overlaps = np.abs(matrix.T @ matrix)[~np.eye(p, dtype=bool)]
    truth = special.ndtr(-np.sqrt((1 - overlaps) / 2) / noise).sum() / p
    dictionary = from_array(matrix)
    rates = [
        tilted(dictionary, [1], noise=noise, relative_error=0.1, seed=seed).failure_rate
        for seed in range(500)
    ]
    assert np.mean([rate.low <= truth <= rate.high for rate in rates]) >= 0.93


@pytest.mark.slow
def test_intervals_cover_when_a_few_arrangements_are_all_the_failures():
    dictionary, c = from_array(with_coherent_pair(150, 60, 0.92)), unit([1, 1])
    truth = exact(dictionary, c, 2)
    assert 0 < truth.failure_rate < 0.01
    found = [tilted(dictionary, c, relative_error=0.1, seed=seed) for seed in range(500)]
    for name, value in truth._asdict().items():
        statistics = [getattr(result, name) for result in found]
        assert np.mean([s.low <= value <= s.high for s in statistics]) >= 0.93, name


@pytest.mark.slow
def test_a_pair_that_fails_only_if_its_rival_has_no_coefficient():
    gram = np.eye(200)
    for i, j, overlap in (0, 1, 0.9), (0, 2, -0.15), (1, 2, 0.15), (3, 4, 0.95):
        gram[i, j] = gram[j, i] = overlap
    matrix, c = np.linalg.cholesky(gram).T, unit([2, 1])
    # Atom 0 or 1 has c₁, and atom 2 has c₂ with the sign that hurts. Noise changes too little.
    rate = tilted(matrix, c, sparsity=1, noise=0.002, relative_error=0.1).failure_rate
    assert rate.resolved
    assert_agrees(rate, 1 / (200 * 199))


@pytest.mark.slow
def test_screening_finds_a_cycle_of_four_atoms():
    """Its opposite atoms are orthogonal, and share both of their neighbours."""
    gram = np.eye(600)
    for cycle in np.split(np.random.default_rng(1).permutation(600), [4]):
        gram[cycle, np.roll(cycle, 1)] = gram[np.roll(cycle, 1), cycle] = 0.27
    dictionary = from_array(np.linalg.cholesky(gram).T)
    options = {"noise": 0.015, "relative_error": 0.1}
    all_refined = tilted(dictionary, flat(3), rung=3, **options).failure_rate
    screened = tilted(dictionary, flat(3), **options).failure_rate
    assert_agrees(screened, all_refined.mean, all_refined.stderr)


@pytest.mark.slow
def test_screening_finds_atoms_with_correlated_cross_talk():
    """In Dirac + DCT, a spike and its mirror image agree on half of the waves."""
    dictionary, c = mrc.dictionaries.dirac_dct(512), flat(10)
    screened = tilted(dictionary, c, relative_error=0.1).failure_rate
    all_refined = tilted(dictionary, c, rung=4, relative_error=0.1).failure_rate
    assert_agrees(screened, all_refined.mean, all_refined.stderr)


@pytest.mark.slow
def test_intervals_cover_when_atoms_share_a_few_dominant_directions():
    matrix = np.random.default_rng(1).standard_normal((256, 1024))
    matrix[:4] *= 2.5
    expected, dictionary = enumerate_flat_three_rate(unit(matrix)), from_array(unit(matrix))
    rates = [
        tilted(dictionary, flat(3), relative_error=0.1, seed=seed).failure_rate
        for seed in range(200)
    ]
    assert all(rate.resolved for rate in rates)
    assert np.mean([rate.low <= expected <= rate.high for rate in rates]) >= 0.93


@pytest.mark.slow
def test_symmetric_dictionary_matches_its_matrix_without_symmetry():
    operator, c = mrc.dictionaries.dirac_hadamard(1024), flat(20)
    by_symmetry = tilted(operator, c, relative_error=0.05).failure_rate
    by_table = tilted(np.asarray(operator), c, relative_error=0.05, seed=1).failure_rate
    assert_agrees(by_symmetry, by_table.mean, by_table.stderr)


def test_rate_stays_unresolved_when_pair_bounds_do_not_fit_in_memory(monkeypatch):
    monkeypatch.setattr(pair_law, "host_memory", lambda: 0)
    rate = mrc.failure_rate(np.eye(64), [1], noise=0.08, relative_error=0.1, max_samples=10_000)
    assert (rate.method, rate.resolved, rate.low) == ("plain", False, 0)


def enumerate_pair_probabilities(matrix, at, c, sparsity, noise):
    """Returns (p, 2p) P(j is not planted, and s r_j ≥ r_i | atom i has +c_S), by i and (s, j)."""
    p = matrix.shape[1]
    x, positions, signs = arrangements(p, c, sparsity)
    responses = x @ matrix.T @ at
    signed_atoms, probabilities = np.hstack([at, -at]), np.zeros((p, 2 * p))
    for i in range(p):
        rows = (positions[:, -1] == i) & (signs[:, -1] == 1)
        margins = np.hstack([responses[rows], -responses[rows]]) - responses[rows, i, None]
        spread = noise * np.linalg.norm(signed_atoms - at[:, [i]], axis=0)
        wins = special.ndtr(margins / np.maximum(spread, 1e-300))
        is_planted = (positions[rows, :, None] == np.arange(2 * p) % p).any(axis=1)
        probabilities[i] = np.mean(wins * ~is_planted, axis=0)
    return probabilities


@pytest.mark.parametrize(
    ("c", "sparsity", "noise"),
    [
        (unit([5, 4, 2, 1]), 2, 0.05),
        (flat(4), 4, 0),
        (unit([9, 8.7, 1, 0.3]), 4, 0),
        (flat(1), 1, 0.1),
    ],
)
@pytest.mark.slow_after(1)
def test_pair_bounds_are_at_least_the_enumerated_probabilities(c, sparsity, noise, monkeypatch):
    monkeypatch.setattr(pair_passes, "TILE_ATOMS", 4)
    is_pair = np.tile(~np.eye(7, dtype=bool), 2)
    # If S < k, a bound is relative to the probability 1 / (p − 1) that the rival has c_{S+1}.
    scale = 6 if sparsity < len(c) else 1
    ratios = []
    for seed in range(10):
        matrix = random_dictionary(14, 7, seed)
        at = unit(matrix + 0.2 * random_dictionary(14, 7, seed + 100))
        expected = scale * enumerate_pair_probabilities(matrix, at, c, sparsity, noise)[is_pair]
        with start_engine(None, None) as engine:
            problem = Problem.checked(engine.device, matrix, c, sparsity, noise, at)
            screened = pair_passes.screen_pairs(engine, problem)[is_pair]
            refined = pair_passes.refine_bounds(engine, problem, np.argwhere(is_pair))
        bounds = np.exp(np.array([screened, refined], float))
        assert np.all(bounds >= expected)
        ratios.append(bounds.sum(axis=1) / max(expected.sum(), 1e-300))
    assert np.all(np.median(ratios, axis=0) < 200)


@pytest.mark.slow
def test_a_dictionary_without_room_for_its_gram_matrix(monkeypatch):
    matrix = random_dictionary(100, 150)
    stored = tilted(matrix, flat(3), samples=4096).failure_rate
    monkeypatch.setattr(placement.Placement, "_stores_gram", lambda *_, **__: False)
    assert_agrees(
        tilted(matrix, flat(3), samples=4096, seed=1).failure_rate, stored.mean, stored.stderr
    )


def test_frequent_failures_are_sampled_plainly_on_the_seeds_own_stream():
    dictionary = mrc.dictionaries.gaussian(64, 128)
    rate = mrc.failure_rate(dictionary, flat(4), relative_error=0.01)
    assert (rate.method, rate.stopped_by) == ("plain", "relative_error")
    assert 0.008 < rate.half_width / rate.mean <= 0.01
    assert rate.mean == mrc.failure_rate(dictionary, flat(4), samples=rate.samples).mean


def test_an_unresolved_rate_says_so_and_keeps_an_upper_bound():
    rate = mrc.failure_rate(np.eye(64), [1], noise=0.08, relative_error=0.1, max_samples=8)
    assert (rate.method, rate.resolved, rate.stopped_by) == ("tilted", False, "max_samples")
    assert rate.low < 6.0934e-17 < rate.high < 1e-14
    assert "not resolved" in str(rate)


def test_a_plain_run_that_saw_no_failure_mentions_the_option():
    assert "relative_error" in str(mrc.failure_rate(np.eye(64), [1], noise=0.08, samples=100))
    assert "relative_error" not in str(mrc.failure_rate(np.eye(64), [1], samples=100))


@pytest.mark.parametrize("rules", [{"samples": 10}, {"half_width": 0.1}, {"relative_error": 0}])
def test_stopping_rules_are_checked(rules):
    with pytest.raises(mrc.InputError, match="relative_error"):
        mrc.failure_rate(np.eye(2), [1], **{"relative_error": 0.1} | rules)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(0, 2), st.booleans(), st.booleans())
def test_the_proof_holds_exactly_when_no_arrangement_fails(seed, sparsity, tail, even, moved):
    rng = np.random.default_rng(seed)
    matrix = unit(np.eye(12, 5) + rng.uniform(0.02, 0.3) * rng.standard_normal((12, 5)))
    at = unit(matrix + 0.05 * rng.standard_normal((12, 5))) if moved else None
    c = unit([*(np.ones(sparsity) if even else np.linspace(1, 0.7, sparsity)), *[0.1] * tail])
    proved = never_fails(Problem.checked(jax.devices()[0], matrix, c, sparsity, at=at), 10**6)
    safe = exact(matrix, c, sparsity, at).failure_rate == 0
    assert proved == safe


def test_zero_is_zero_beyond_what_mu_proves():
    matrix = random_dictionary(200, 16)
    gram, promise = matrix.T @ matrix, mrc.guarantees(matrix, [1])

    def can_fail(size):
        for (i, j), sign in itertools.product(itertools.permutations(range(16), 2), (1, -1)):
            others = np.sort(np.abs(np.delete(sign * gram[j] - gram[i], [i, j])))[::-1]
            if others[: size - 1].sum() >= 1 - sign * gram[i, j]:
                return True
        return False

    safe = next(size for size in itertools.count(1) if can_fail(size)) - 1
    assert promise.certain_flat_sparsity == safe > (1 / promise.mu + 1) / 2
    rate = mrc.failure_rate(matrix, flat(safe), relative_error=0.1)
    assert (rate.high, rate.log10_mean, rate.resolved, rate.stopped_by) == (
        0,
        None,
        True,
        "relative_error",
    )
    assert mrc.guarantees(simplex(19), [1]).certain_flat_sparsity == 9  # At 10 it ties.


@pytest.mark.slow
def test_the_critical_sparsity_at_a_tiny_level():
    found = mrc.critical_sparsity(simplex(63), level=1e-9, samples=2**20)
    truth = next(size for size in itertools.count(1) if simplex_rate(63, size) >= 1e-9) - 1
    assert (found.low, found.sparsity, found.high) == (truth,) * 3


@pytest.mark.slow
def test_a_sweep_resumes_tilted_samples_and_keeps_one_row(tmp_path):
    np.save(tmp_path / "identity.npy", np.eye(64))
    point = {"dictionary": tmp_path / "identity.npy", "sparsity": 1, "noise": 0.08}

    def sweep(**budget):
        done = mrc.sweep(point | budget, tmp_path / "out", task="failure_rate")
        (row,) = done.rows
        return done.computed, row

    assert sweep(samples=100_000)[1]["method"] == "plain"
    assert sweep(relative_error=0.1)[1]["method"] == "tilted"
    assert sweep(relative_error=0.1)[0] == 0
    _, row = sweep(relative_error=0.01)
    whole = mrc.failure_rate(np.eye(64), [1], noise=0.08, relative_error=0.01)
    assert row["samples"] == whole.samples > 4096
    assert row["failure_rate_mean"] == pytest.approx(whole.mean, rel=1e-9)
    assert row["failure_rate_high"] == pytest.approx(whole.high, rel=1e-9)


@pytest.mark.parametrize("atoms", [5, 100])
@use_standard_promotion()  # It calls an internal kernel directly.
def test_classes_list_every_atom_once_from_small_to_large(atoms):
    overlaps = np.random.default_rng(0).standard_normal((3, atoms)).astype(np.float32)

    @jax.jit
    def in_order(overlaps):
        classes = classify(overlaps, jnp.arange(3, dtype=jnp.uint32))
        ranks = jnp.tile(jnp.arange(atoms - 1, dtype=jnp.uint32)[:, None], 3)
        chosen = jnp.sum(jnp.cumsum(classes.sizes, axis=0)[None] <= ranks[:, None], axis=1)
        return classes.atoms(chosen.astype(jnp.uint32), ranks).T, chosen.T, classes.step

    for row, (found, chosen, step) in enumerate(zip(*in_order(overlaps), strict=True)):
        assert sorted(found.tolist()) == [atom for atom in range(atoms) if atom != row]
        assert np.all(np.abs(np.abs(overlaps[row, found]) / step - chosen) <= 0.501)
