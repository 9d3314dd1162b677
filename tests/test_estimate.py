"""`estimate` and `failure_rate` against exact values, and their reproducibility."""

import dataclasses
import json

import jax
import numpy as np
import pytest
from cases import CASES
from reference import PLANE, assert_agrees, exact, random_dictionary, simulate, unit

import mrc_jax as mrc
from mrc_jax.engine import placement, plan, tally

C = [0.8, 0.6]
GAUSSIAN, FLAT = mrc.dictionaries.gaussian(32, 64), mrc.coefficients.flat(4)


def statistics(result):
    return result.objective, result.failure_rate, result.atom_miss_rate


def assert_same(first, second):
    for a, b in zip(statistics(first), statistics(second), strict=True):
        np.testing.assert_allclose(dataclasses.astuple(a), dataclasses.astuple(b), rtol=2e-5)
    assert first.failure_rate.mean == second.failure_rate.mean


def test_the_enumeration_gives_the_closed_forms():
    assert exact(PLANE, np.array(C), 1)[:2] == pytest.approx((13 / 15, 0.5))
    assert exact(np.eye(3), np.array(C), 1) == pytest.approx((0.8, 0, 0))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow_after(4)
def test_known_cases(case):
    truth = exact(case.dictionary, case.c, case.sparsity)
    for seed in range(3):
        result = mrc.estimate(case.dictionary, case.c, sparsity=case.sparsity, seed=seed)
        for statistic, value in zip(statistics(result), truth, strict=True):
            assert_agrees(statistic, value)


@pytest.mark.parametrize(
    ("dictionary", "c", "sparsity"),
    [
        pytest.param(random_dictionary(3, 4), [3, 2], 4, id="S = p"),
        pytest.param([[0.6], [0.8]], [1], 1, id="p = 1"),
        pytest.param(random_dictionary(7, 5), [5, 4, 3, 2, 1], 2, id="m > p, dense c"),
        pytest.param(np.vstack([PLANE, [0, 0, 0]]), [4, 3], 1, id="rank under m"),
        pytest.param([[1, 1, 0], [0, 0, 1]], [4, 3], 1, id="duplicate atoms"),
    ],
)
@pytest.mark.slow_after(1)
def test_awkward_shapes(dictionary, c, sparsity):
    result = mrc.estimate(dictionary, unit(c), sparsity=sparsity)
    for statistic, value in zip(
        statistics(result), exact(dictionary, unit(c), sparsity), strict=True
    ):
        assert_agrees(statistic, value)


def test_another_dictionary_is_scored_on_the_same_signals():
    dictionary, c = random_dictionary(6, 8), unit([4, 3, 2, 1])
    at = unit(dictionary + 0.3 * random_dictionary(6, 8, seed=1))
    result = mrc.estimate(dictionary, c, sparsity=2, at=at, samples=10**6)
    for statistic, value in zip(statistics(result), exact(dictionary, c, 2, at), strict=True):
        assert_agrees(statistic, value)


@pytest.mark.parametrize(
    ("c", "sparsity", "noise"), [(FLAT, 4, 0.1), (mrc.coefficients.power_law(64), 3, 0)]
)
@pytest.mark.slow_after(1)
def test_noise_and_dense_coefficients_match_the_literal_model(c, sparsity, noise):
    result = mrc.estimate(GAUSSIAN, c, sparsity=sparsity, noise=noise)
    literal = simulate(GAUSSIAN, c, sparsity, noise, 200_000)
    for statistic, values in zip(statistics(result), literal, strict=True):
        assert_agrees(statistic, values.mean(), values.std() / np.sqrt(len(values)))


def test_failure_rate_sees_the_samples_of_estimate():
    rate = mrc.failure_rate(GAUSSIAN, FLAT, samples=12_345, seed=3)
    full = mrc.estimate(GAUSSIAN, FLAT, samples=12_345, seed=3).failure_rate
    assert (rate.mean, rate.low, rate.high) == pytest.approx((full.mean, full.low, full.high))
    assert (rate.samples, rate.seed, rate.sparsity) == (12_345, 3, 4)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_batch_size_changes_nothing(noise):
    run = [mrc.estimate(GAUSSIAN, FLAT, samples=9999, noise=noise, batch_size=b) for b in (None, 7)]
    assert_same(*run)


@pytest.mark.parametrize("options", [{"samples": 300_001}, {"half_width": 5e-4}])
def test_the_thread_count_changes_nothing(monkeypatch, options):
    results = []
    for cores in (1, 5):
        monkeypatch.setattr(plan, "cores", lambda cores=cores: cores)
        results.append(mrc.estimate(GAUSSIAN, FLAT, **options))
    assert_same(*results)
    assert results[0].samples == results[1].samples


@pytest.mark.parametrize("c", [FLAT, mrc.coefficients.flat(12)], ids=["one swap", "several"])
@pytest.mark.slow_after(1)
def test_the_gram_matrix_changes_nothing(monkeypatch, c):
    with_gram = mrc.estimate(GAUSSIAN, c, samples=29_999)
    monkeypatch.setattr(placement.Placement, "_stores_gram", lambda *_, **__: False)
    assert_same(with_gram, mrc.estimate(GAUSSIAN, c, samples=29_999))


@pytest.mark.slow
def test_the_hosts_settings_change_nothing():
    expected = mrc.estimate(GAUSSIAN, FLAT, samples=9999, noise=0.1)
    changes = {"jax_enable_x64": True, "jax_threefry_partitionable": False}
    changes["jax_default_prng_impl"] = "rbg"
    before = {name: getattr(jax.config, name) for name in changes}
    try:
        for name, value in changes.items():
            jax.config.update(name, value)
        assert_same(expected, mrc.estimate(GAUSSIAN, FLAT, samples=9999, noise=0.1))
        assert mrc.check_local_maximum(PLANE, C, sparsity=1).verdict == "not_local_maximum"
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


@pytest.mark.parametrize("start", [0, 2**32 - 501, 4 * 2**32 - 501])
def test_stretches_of_the_stream_add_up(start):
    def failures(first, samples):
        rate = mrc.failure_rate(GAUSSIAN, FLAT, first_sample=first, samples=samples)
        return round(rate.mean * samples)

    assert failures(start, 2000) == failures(start, 333) + failures(start + 333, 1667)


def test_no_seed_or_epoch_repeats_the_draws():
    options = [{}, {"seed": 2**32}, {"first_sample": 2**32}, {"first_sample": 4 * 2**32}]
    means = {mrc.estimate(GAUSSIAN, FLAT, samples=999, **o).objective.mean for o in options}
    assert len(means) == len(options)


@pytest.mark.slow
def test_a_long_run_loses_no_precision():
    # Whichever two of these atoms are planted, the third responds with 0.7 or 0.1 in size and the
    # planted ones with 0.5 and 0.2 or with 1.1 and 1: half of each block has an excess of 0.5.
    angles = 2 * np.pi * np.arange(3) / 3
    frame = np.array([np.cos(angles), np.sin(angles)])
    result = mrc.estimate(frame, C, samples=5 * 10**7)
    assert result.samples == 5 * 10**7
    assert result.objective.mean == pytest.approx(1.4 + 0.5 / 2, abs=1e-6)
    tied = mrc.estimate(np.eye(2), unit([1, 1]), sparsity=1, samples=2**24 + 12_345)
    assert tied.failure_rate.mean == 1


def test_half_width_says_why_it_stopped():
    reached = mrc.estimate(PLANE, C, sparsity=1, half_width=1e-3)
    assert reached.stopped_by == "half_width"
    assert 0.8e-3 < reached.objective.half_width <= 1e-3
    spent = mrc.estimate(PLANE, C, sparsity=1, half_width=1e-9, max_samples=5000)
    assert (spent.stopped_by, spent.samples) == ("max_samples", 5000)
    assert "not reached" in str(spent)


def test_values_seeds_and_sample_counts_share_one_compilation(compilations):
    def call(i):
        dictionary = mrc.dictionaries.gaussian(7, 19, seed=i)  # No other test compiles this shape.
        c = mrc.coefficients.geometric(2, 0.5 + i / 1000)
        mrc.estimate(dictionary, c, samples=1 + 37 * i, seed=i, noise=0.01 * (i + 1))

    call(0)
    assert compilations
    compilations.clear()
    for i in range(1, 200):
        call(i)
    assert not compilations


def test_progress_ends_at_the_total():
    seen = []
    mrc.estimate(PLANE, C, sparsity=1, samples=10**6, batch_size=99, callback=seen.append)
    assert len(seen) > 2
    assert (seen[-1].samples, seen[-1].fraction) == (10**6, 1)


def test_results_are_frozen_and_plain():
    result = mrc.estimate(PLANE, C, sparsity=np.int64(1), seed=np.uint8(2), samples=np.int32(99))
    assert result == mrc.estimate(PLANE, C, sparsity=1, seed=2, samples=99)
    record = json.loads(result.to_json())
    assert record["objective"] == dataclasses.asdict(result.objective)
    assert (record["m"], record["p"], record["coefficients"], record["seed"]) == (2, 3, C, 2)
    assert record["device"].startswith(jax.default_backend())
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.seed = 0


def test_running_out_of_memory_names_the_batch_size(monkeypatch):
    def exhausted(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(tally, "_tally", exhausted)
    with pytest.raises(MemoryError, match="batch_size"):
        mrc.estimate(PLANE, C)


def test_a_wide_dictionary_needs_no_gram_matrix():
    # Its Gram matrix would take 160 GB.
    result = mrc.estimate(mrc.dictionaries.gaussian(48, 200_000), [1.0], samples=300)
    assert (result.objective.mean, result.failure_rate.mean) == (1, 0)
