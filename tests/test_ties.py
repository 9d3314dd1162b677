"""A tie is what rounding cannot separate: no more, and no less."""

import types

import jax
import numpy as np
import pytest
from reference import arrangements, assert_agrees, exact, random_dictionary, unit

import mrc_jax as mrc
from mrc_jax.coefficients import flat, geometric
from mrc_jax.engine import ties
from mrc_jax.kernel.draws import draw_noise
from mrc_jax.model import geometry

TWO_BASES = np.asarray(mrc.dictionaries.dirac_hadamard(16))
ROTATED = np.linalg.qr(random_dictionary(16, 16))[0] @ TWO_BASES


def turned(angle, size=4):
    """The identity, with its second atom that far from its first."""
    matrix = np.eye(size)
    matrix[:2, 1] = np.cos(angle), np.sin(angle)
    return matrix


def exact_tie_rate(matrix, c, sparsity):
    x, positions, signs = arrangements(matrix.shape[1], c, sparsity)
    responses = x @ matrix.T @ matrix
    weakest = (signs * np.take_along_axis(responses, positions, axis=1)).min(axis=1)
    np.put_along_axis(responses, positions, 0, axis=1)
    return np.mean(np.abs(weakest - np.abs(responses).max(axis=1)) < 1e-12)


@pytest.mark.parametrize(
    ("dictionary", "c", "sparsity"),
    [
        (np.eye(128), geometric(120), 120),
        (np.eye(128), geometric(128), 90),
        (np.linalg.qr(random_dictionary(128, 128))[0].astype(np.float32), geometric(120), 120),
        (np.eye(4), geometric(3, 1e-30), 3),
        (turned(0.004), [1], 1),
        (turned(1e-5), [1], 1),
    ],
)
@pytest.mark.slow_after(1)
def test_where_coherence_proves_recovery_no_sample_fails(dictionary, c, sparsity):
    result = mrc.estimate(dictionary, c, sparsity=sparsity, samples=2000)
    assert result.failure_rate.high == result.atom_miss_rate.high == result.tie_rate.high == 0


@pytest.mark.parametrize("task", [mrc.estimate, mrc.failure_rate])
@pytest.mark.parametrize(
    ("matrix", "c", "sparsity"),
    [
        pytest.param(turned(0.004), unit([3, 2]), 1, id="twins that differ"),
        pytest.param(turned(1e-4, 6), unit([4, 3, 2, 1]), 4, id="and several swaps"),
        pytest.param(turned(1, 6), geometric(3, 1e-9), 3, id="tiny coefficients"),
        pytest.param(turned(1, 6), geometric(3, 1 - 1e-9), 2, id="nearly equal ones"),
        pytest.param(turned(0, 6), unit([np.pi, 2, 1]), 2, id="twins that do not"),
        pytest.param(random_dictionary(4, 6)[:, [0, 0, 1, 2, 3, 4]], flat(3), 3, id="among others"),
    ],
)
@pytest.mark.slow_after(2)
def test_gaps_under_float32s_rounding_match_enumeration(task, matrix, c, sparsity):
    result = task(matrix, c, sparsity=sparsity, samples=20_000)
    truth = exact(matrix, c, sparsity, slack=1e-12 * c[-1] if c[-1] < 1e-9 else 1e-12)
    assert_agrees(getattr(result, "failure_rate", result), truth.failure_rate)
    if task is mrc.estimate:
        assert_agrees(result.atom_miss_rate, truth.atom_miss_rate)
        assert_agrees(result.objective, truth.objective)


@pytest.mark.parametrize("c", [flat(3), unit([4, 3, 2])])
@pytest.mark.parametrize(
    "form",
    [
        mrc.dictionaries.dirac_hadamard(16),
        ROTATED,
        ROTATED.astype(np.float32),
        mrc.dictionaries.normalize(3 * ROTATED.round(7)),
        mrc.dictionaries.from_operator((16, 32), lambda y: y @ ROTATED.astype(np.float32)),
    ],
    ids=["operator", "rotated", "float32", "seven decimals", "a user's operator"],
)
@pytest.mark.slow_after(4)
def test_exact_ties_count_in_every_form(form, c, monkeypatch):
    expected = mrc.estimate(TWO_BASES, c, samples=4000)
    assert_agrees(expected.tie_rate, exact_tie_rate(TWO_BASES, c, 3))
    assert expected.tie_rate.mean > 0.05
    results = [mrc.estimate(form, c, samples=4000)]
    monkeypatch.setattr(geometry, "common_step", lambda *_: 0.0)  # The host then judges them all.
    results.append(mrc.estimate(form, c, samples=4000))
    for name in ("failure_rate", "atom_miss_rate", "tie_rate"):
        for result in results:
            assert vars(getattr(result, name)) == pytest.approx(vars(getattr(expected, name)), 1e-5)


def test_ties_on_a_lattice_need_no_host(monkeypatch):
    monkeypatch.setattr(ties, "judge", None)
    assert mrc.estimate(ROTATED, unit([4, 3, 2]), samples=4000).tie_rate.mean > 0.05


def test_a_random_dictionary_has_no_ties():
    result = mrc.estimate(mrc.dictionaries.gaussian(32, 64), flat(4), samples=10**6)
    assert (result.tie_rate.mean, result.samples) == (0, 10**6)


def test_faint_noise_breaks_ties_as_strong_noise_would():
    # Of two equal coefficients on an identity, noise puts either first.
    faint, strong = (
        mrc.estimate(np.eye(2), flat(2), sparsity=1, noise=noise, samples=4001)
        for noise in (1e-9, 0.01)
    )
    assert_agrees(faint.failure_rate, 0.5)
    assert (faint.failure_rate.mean, faint.tie_rate.mean) == (strong.failure_rate.mean, 0)


@pytest.mark.parametrize("task", [mrc.failure_rate, mrc.estimate])
@pytest.mark.slow_after(1)
def test_margins_at_the_edge_of_the_rounding_window_do_not_fail(task):
    # The margin is 8e-6 ± 1.2e-6, and the window 9.5e-6. The exact rate is 1.3e-11.
    result = task(turned(0.004, 2), [1.0], noise=3e-4, samples=20_000)
    assert getattr(result, "failure_rate", result).mean == 0


def test_the_host_draws_the_devices_noise():
    key, blocks = np.uint32([3, 4]), np.uint32([0, 7, 2**32 - 1])
    expected = draw_noise(key, blocks, size=999)
    np.testing.assert_allclose(ties._normals(key, blocks, 999), expected, atol=1e-5)


def test_a_gpu_would_fetch_the_same_rows():
    arrays, rows = (jax.numpy.arange(6000).reshape(-1, 2),), np.arange(1, 3000, 2)
    (fetched,) = ties._fetch(arrays, rows, types.SimpleNamespace(platform="gpu"))
    np.testing.assert_array_equal(fetched, np.asarray(arrays[0])[rows])


@pytest.mark.slow
def test_other_tasks_follow_the_same_rule():
    assert mrc.critical_sparsity(turned(0.004), level=0.3).sparsity == 4
    check = mrc.check_local_maximum(turned(0.004), [1], radii=[], max_samples=20_000)
    assert check.failure_rate.mean == check.atom_miss_rate.mean == 0
    basis, c = np.eye(4), geometric(4, 0.01)
    _, info = mrc.ascent.step(jax.random.key(0), mrc.ascent.init(basis), basis, c, samples=99)
    assert info.failure_rate == 0
