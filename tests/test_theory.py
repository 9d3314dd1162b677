"""`guarantees` and `critical_sparsity`."""

import itertools
import math
import types

import numpy as np
import pytest
from reference import PLANE, exact, paley_etf, random_dictionary, simulate, unit
from scipy import linalg

import mrc_jax as mrc
from mrc_jax.coefficients import flat
from mrc_jax.dictionaries import dirac_dct, dirac_hadamard, from_array, steiner_etf
from mrc_jax.model import geometry

NEARLY_ORTHONORMAL = unit([[1, 0.01, 0], [0, 1, 0], [0, 0, 1]])


def nu_of(matrix):
    p = matrix.shape[1]
    return np.abs((matrix.T @ matrix - np.eye(p)).sum(axis=1)).max() / (p - 1)


@pytest.mark.parametrize(
    "dictionary",
    [PLANE, random_dictionary(20, 50), random_dictionary(9, 4), steiner_etf(7), dirac_dct(12)],
)
def test_coherences_match_their_definitions(dictionary):
    matrix, g = np.asarray(dictionary), mrc.guarantees(dictionary, [1])
    assert g.mu == pytest.approx(np.abs(matrix.T @ matrix - np.eye(g.p)).max(), abs=1e-12)
    assert g.nu == pytest.approx(nu_of(matrix), abs=1e-12)
    assert g.norm == pytest.approx(np.linalg.norm(matrix, 2))
    assert g.rank == min(matrix.shape)
    assert g.welch_bound <= g.mu + 1e-12


@pytest.mark.parametrize("seed", range(4))
def test_flipped_nu_is_that_of_some_signs_and_beats_most(seed):
    matrix = random_dictionary(4, 10, seed)
    every = np.array([nu_of(matrix * s) for s in itertools.product((1, -1), repeat=10)])
    found = mrc.guarantees(matrix, [1]).flipped_nu
    assert np.abs(every - found).min() < 1e-12
    assert found < np.quantile(every, 0.25)


def test_coherence_under_float32s_rounding_is_found():
    basis = np.linalg.qr(random_dictionary(50, 50))[0]
    basis[:, 7] += 1e-9 * basis[:, 30]
    assert mrc.guarantees(basis, [1]).mu == pytest.approx(1e-9, rel=1e-5)


def test_flipping_rescues_the_nu_condition():
    g = mrc.guarantees(paley_etf() * np.sign(paley_etf()[:, 0] @ paley_etf()), [1])
    assert g.nu == pytest.approx(g.mu) == g.welch_bound
    assert g.flipped_nu < g.nu_condition.bound < g.nu


@pytest.mark.parametrize("m", [16, 32])
def test_bent_signs_reach_the_closed_form(m):
    index = np.arange(m)
    signs = (-1.0) ** np.bitwise_count(index & (index >> 2) & 3)
    matrix, g = np.asarray(dirac_hadamard(m)), mrc.guarantees(dirac_hadamard(m), [1])
    assert g.nu == pytest.approx(nu_of(matrix))
    assert g.flipped_nu == pytest.approx(nu_of(matrix * np.tile(signs, 2)))


def test_radii_are_equation_nine():
    c, mu = unit([1, 1]), 0.01 / np.sqrt(1.0001)
    g = mrc.guarantees(NEARLY_ORTHONORMAL, c)
    for condition, needed in (
        (g.theorem, 26 * mu * np.sqrt(np.log(3))),
        (g.schnass, 2 * mu * c.sum()),
    ):
        margin = c[1] - needed
        inside = 25 * 3**2 * 2 * np.linalg.norm(NEARLY_ORTHONORMAL, 2) / (margin * c.sum())
        assert condition.holds
        assert condition.margin == pytest.approx(margin)
        assert condition.radius == pytest.approx(margin / (1 + 3 * np.sqrt(np.log(inside))))


@pytest.mark.parametrize("power", [4, 6, 12, 13, 20, 26])
def test_the_largest_flat_sparsity_is_the_last_that_holds(power):
    dictionary = dirac_hadamard(2**power)
    for name in ("theorem", "schnass"):
        largest = getattr(mrc.guarantees(dictionary, [1]), name).max_flat_sparsity
        for size in filter(None, (largest, largest + 1)):
            assert getattr(mrc.guarantees(dictionary, flat(size)), name).holds == (size == largest)
        assert (largest == 0) == (name == "theorem" and power < 13)


@pytest.mark.parametrize(
    ("dictionary", "options", "named"),
    [
        (np.eye(3), {"noise": 0.1}, "noise"),
        (np.eye(3)[:, :2], {}, "rank is 2 and must be m = 3"),
        (unit(np.eye(2) + 0.001), {}, "nu is"),
        (PLANE, {}, "gap"),
    ],
)
def test_an_unmet_hypothesis_is_named(dictionary, options, named):
    theorem = mrc.guarantees(dictionary, [1], **options).theorem
    assert (theorem.holds, theorem.radius, theorem.max_flat_sparsity) == (False, 0, 0)
    assert any(named in reason for reason in theorem.unmet)


def test_a_rank_lost_before_rounding_to_float32_is_seen():
    matrix = random_dictionary(30, 60)
    assert mrc.guarantees(unit(matrix - matrix.mean(axis=0)).astype(np.float32), [1]).rank == 29


def test_a_large_operator_is_measured_without_its_matrix(monkeypatch):
    basis = dirac_dct(40)
    expected = mrc.guarantees(from_array(basis), [1])
    monkeypatch.setattr(geometry, "_SMALL_MATRIX", 0)
    g = mrc.guarantees(mrc.dictionaries.from_operator((40, 80), basis.analyze), [1])
    assert (g.mu, g.nu, g.norm) == pytest.approx((expected.mu, expected.nu, expected.norm), 1e-5)
    assert "rank is not declared" in str(g.theorem)


def test_the_critical_sparsity_is_where_the_literal_model_crosses():
    dictionary = mrc.dictionaries.gaussian(64, 128)
    result = mrc.critical_sparsity(dictionary, level=0.3)
    below, above = (
        simulate(dictionary, flat(size), size, 0, 20_000)[1].mean()
        for size in (result.sparsity, result.sparsity + 1)
    )
    assert result.low == result.high
    assert below < 0.3 < above
    assert [probe.sparsity for probe in result.probes][: result.low] == list(
        range(1, result.low + 1)
    )


@pytest.mark.slow
def test_a_rate_that_crosses_the_level_and_falls_back():
    # With one atom twice, a sample fails if it holds one copy, or both with opposite signs.
    size, p = np.arange(257), 256
    rate = (2 * size * (p - size) + size * (size - 1) / 2) / (p * (p - 1))
    result = mrc.critical_sparsity(np.eye(255)[:, [0, *range(255)]], level=0.655, samples=2**16)
    assert rate[-1] < 0.655
    assert result.low <= np.argmax(rate >= 0.655) - 1 <= result.high < 170


@pytest.mark.slow
def test_few_samples_still_give_a_sensible_guess():
    result = mrc.critical_sparsity(dirac_hadamard(64), level=0.99, samples=900)
    assert result.low <= result.sparsity <= result.high < 40
    with pytest.raises(mrc.InputError, match="samples must be at least 848"):
        mrc.critical_sparsity(dirac_hadamard(64), level=0.99, samples=256)


def test_a_rate_of_exactly_one_half_gives_a_bracket():
    assert exact(steiner_etf(4), flat(2), 2).failure_rate == 0.5
    result = mrc.critical_sparsity(steiner_etf(4))
    assert (result.sparsity, result.low, result.high) == (1, 1, 2)


@pytest.mark.parametrize(("dictionary", "expected"), [(np.eye(5), 5), ([[1, 1]], 0)])
def test_the_ends_of_the_range(dictionary, expected):
    result = mrc.critical_sparsity(dictionary)
    assert (result.low, result.sparsity, result.high) == (expected,) * 3


@pytest.mark.slow
def test_padding_leaves_the_rate_alone():
    dictionary = dirac_hadamard(4096)
    result = mrc.critical_sparsity(dictionary, samples=2**13)
    assert result.low <= 183 <= result.high < 1.05 * result.low
    probe = max(result.probes, key=lambda probe: probe.samples)
    plain = mrc.failure_rate(dictionary, flat(probe.sparsity), samples=2**14)
    difference = abs(plain.mean - probe.failure_rate.mean)
    assert difference < 4.5 * np.hypot(plain.stderr, probe.failure_rate.stderr)


@pytest.mark.parametrize("dictionary", [PLANE, np.eye(3), dirac_dct(12)])
def test_the_named_pair_attains_the_coherence(dictionary):
    found, matrix = mrc.guarantees(dictionary, [1]), np.asarray(dictionary)
    i, j = found.coherent_pair
    assert i < j
    assert abs(matrix[:, i] @ matrix[:, j]) == pytest.approx(found.mu)
    shown = []
    found._repr_pretty_(types.SimpleNamespace(text=shown.append), False)  # As a notebook does.
    assert f"for atoms {i} and {j}" in shown[0]


@pytest.mark.parametrize("m", [16, 64, 256, 1024])
def test_dirac_hadamard_has_exact_ties_for_every_sparsity_above_half_of_root_m(m):
    """A tie for the S-th largest response is a convex kink of f, so D is then no maximum."""
    root, rng, hadamard = math.isqrt(m), np.random.default_rng(0), linalg.hadamard(m)
    gram = np.block([[root * np.eye(m), hadamard], [hadamard, root * np.eye(m)]])  # √m · DᵀD

    def has_tie(sparsity):
        # Even waves agree on spikes 0 and 1. If their signs sum to −√m / 2, those two spikes tie.
        spike_count = 1 + (sparsity - 1 - root // 2) % 2
        wave_count = sparsity - spike_count
        waves = m + 2 * rng.permutation(m // 2)[:wave_count]
        signs = np.where(np.arange(wave_count) < (wave_count + root // 2) // 2, -1, 1)
        responses = signs @ gram[waves] + gram[[0, 2][:spike_count]].sum(axis=0)
        magnitudes = np.sort(np.abs(responses))[::-1]
        return magnitudes[sparsity - 1] == magnitudes[sparsity]

    for sparsity in range(root // 2 + 1, int(m / math.log(2 * m)) + 1):
        assert any(has_tie(sparsity) for _ in range(200)), sparsity
    dictionary = mrc.dictionaries.dirac_hadamard(m)
    assert mrc.guarantees(dictionary, [1]).certain_flat_sparsity == root // 2
