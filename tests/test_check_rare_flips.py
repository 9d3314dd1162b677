"""Checks in which the samples that decide the verdict are rare, or the budget is very small."""

import itertools
import time

import numpy as np
import pytest
from cases import C, given
from reference import PLANE, assert_agrees, random_dictionary, unit

import mrc_jax as mrc
from mrc_jax.coefficients import flat, geometric, mixture, random_geometric


def make_identity_with_pair(size, overlap):
    matrix = np.eye(size)
    matrix[:2, 1] = overlap, np.sqrt(1 - overlap**2)
    return matrix


def make_lines(count):
    angles = np.pi * np.arange(count) / count
    return np.array([np.cos(angles), np.sin(angles)])


def list_verdicts(dictionary, law, seed_count, **options):
    return [
        mrc.check_local_maximum(
            dictionary, law, radii=[], refine_samples=0, seed=seed, **options
        ).verdict
        for seed in range(seed_count)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("tolerance", "max_samples"), [(1e-3, 2 * 10**7), (1e-2, 3 * 10**6)])
def test_pair_just_past_its_threshold_is_never_a_maximum(tolerance, max_samples):
    # Samples fail if the overlap exceeds their ratio, and each failure increases the overlap.
    law = random_geometric(2, (0.8, 0.9))
    options = {"tolerance": tolerance, "max_samples": max_samples}
    unstable = list_verdicts(make_identity_with_pair(128, 0.80001), law, 8, **options)
    assert "local_maximum" not in unstable
    stable = list_verdicts(make_identity_with_pair(128, 0.7), law, 2, **options)
    assert stable == ["local_maximum"] * 2


@pytest.mark.slow
def test_saddle_without_failures_is_never_a_maximum():
    # With ratios up to one, rotating any two atoms raises f.
    options = {"sparsity": 1, "tolerance": 1e-5, "max_samples": 2 * 10**8}
    assert "local_maximum" not in list_verdicts(np.eye(16), random_geometric(2), 3, **options)
    stable = list_verdicts(np.eye(16), random_geometric(2, (0.8, 0.9)), 1, **options)
    assert stable == ["local_maximum"]


@pytest.mark.slow
def test_unproved_maximum_with_a_narrow_basin_is_never_rejected():
    options = {"sparsity": 1, "max_samples": 5 * 10**6}
    narrow = list_verdicts(np.eye(2), mixture([geometric(2, 0.9999)]), 4, **options)
    assert "not_local_maximum" not in narrow
    assert "not_local_maximum" in list_verdicts(np.eye(2), mixture([flat(2)]), 4, **options)


@pytest.mark.slow
def test_distance_interval_includes_a_maximum_among_many_shallow_ones():
    assert mrc.check_local_maximum(make_lines(23), flat(3), radii=[]).distance_low == 0
    for seed in range(4):
        options = {"radii": [], "max_samples": 2 * 10**7, "seed": seed}
        check = mrc.check_local_maximum(make_lines(23), mixture([flat(3)]), **options)
        assert check.distance_low == 0


@pytest.mark.slow
def test_max_samples_gives_the_same_result_on_a_slow_clock(monkeypatch):
    problem = random_dictionary(8, 12), unit([1, 0.3])
    options = {"sparsity": 1, "noise": 0.1, "tolerance": 0.005, "max_samples": 10**6}
    expected = mrc.check_local_maximum(*problem, **options)
    clock = itertools.count(time.perf_counter(), 30)
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    assert mrc.check_local_maximum(*problem, **options) == expected


@pytest.mark.slow
def test_failure_rate_after_a_timeout_rests_on_enough_samples(monkeypatch):
    dictionary, read_clock, offset = mrc.dictionaries.gaussian(100, 300), time.perf_counter, [0]

    def expire_clock(progress):
        offset[0] = 10**6 * (progress.samples > 10**7)

    monkeypatch.setattr(time, "perf_counter", lambda: read_clock() + offset[0])
    check = mrc.check_local_maximum(dictionary, flat(3), max_seconds=10**5, callback=expire_clock)
    assert check.verdict == "inconclusive"
    expected = mrc.failure_rate(dictionary, flat(3), samples=10**7)
    assert_agrees(check.failure_rate, expected.mean, expected.stderr, max_stderr=1e-4)


def test_given_signals_need_a_stated_minimum_of_samples():
    options = {"signals": given(PLANE, C, 1000), "sparsity": 1}
    with pytest.raises(mrc.InputError, match="max_samples must be at least 12"):
        mrc.check_local_maximum(PLANE, max_samples=11, **options)
    for max_samples, seed in itertools.product(range(12, 20), range(3)):
        groups = np.arange(1000) // 100
        check = mrc.check_local_maximum(
            PLANE, max_samples=max_samples, groups=groups, seed=seed, **options
        )
        assert "inconclusive" in str(check)
        assert "inconclusive" in check.to_json()


@pytest.mark.slow
def test_critical_sparsity_is_described_as_preceding_the_first_rejection():
    result = mrc.critical_sparsity(make_lines(5), criterion="local_maximum")
    assert result.sparsity == 1
    assert mrc.check_local_maximum(make_lines(5), flat(3), radii=[]).verdict == "local_maximum"
    assert "one less than the smallest S found" in " ".join(str(result).split())
