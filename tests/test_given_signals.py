"""Signals as people store them: repeated, in runs, overlapping, heavy-tailed or off centre."""

import json

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from reference import draw_signals, unit
from scipy import ndimage, stats

import mrc_jax as mrc
from mrc_jax.engine.dependence import first_copies

BASIS, C = np.eye(16), np.array([0.8, 0.6])
# BASIS with each pair of atoms rotated by 0.28 rad: not a maximum for signals drawn from BASIS.
ROTATED_BASIS = np.kron(np.eye(8), [[0.96, -0.28], [0.28, 0.96]])


def independent(count, seed, noise=0.05):
    return draw_signals(BASIS, C, count, noise, seed)


def in_runs(runs, length, seed):
    jitter = np.random.default_rng([seed, 1]).standard_normal((runs * length, 16))
    return np.repeat(independent(runs, seed), length, axis=0) + 0.01 * jitter


def shuffled(signals, seed):
    return np.random.default_rng(seed).permutation(signals)


def patches(seed):
    noise = np.random.default_rng(seed).standard_normal((64, 64))
    return sliding_window_view(ndimage.gaussian_filter(noise, 2, mode="wrap"), (4, 4)).reshape(
        -1, 16
    )


def heavy_tailed(seed):
    return independent(1000, seed) * np.random.default_rng([seed, 1]).lognormal(0, 2, (1000, 1))


def plain_responses(signals):
    return np.sort(np.abs(signals), axis=1)[:, -2:].sum(axis=1, dtype=float)


def criterion(signals, **options):
    return mrc.sample_criterion(BASIS, signals, sparsity=2, **options)


def check(signals, dictionary=BASIS, **options):
    return mrc.check_local_maximum(dictionary, signals=signals, sparsity=2, radii=[], **options)


STORED = {
    "ten times": lambda seed: np.repeat(independent(2000, seed), 10, axis=0),
    "twice, shuffled": lambda seed: shuffled(np.tile(independent(2000, seed), (2, 1)), seed),
    "negated": lambda seed: np.vstack([independent(2000, seed), -independent(2000, seed)]),
    "resampled": lambda seed: np.random.default_rng(seed).choice(independent(500, seed), 10_000),
    "runs": lambda seed: in_runs(200, 100, seed),
}


@pytest.mark.parametrize("tolerance", [1e-3, 0.05])
@pytest.mark.parametrize("name", STORED)
@pytest.mark.slow
def test_dependent_signals_refute_rotated_basis_but_not_true_maximum(name, tolerance):
    """The signals are too few to certify BASIS, so ROTATED_BASIS is the positive control."""
    for seed in range(2):
        result = check(STORED[name](seed), tolerance=tolerance, seed=seed)
        assert result.verdict != "not_local_maximum"
        assert result.gain.low < 0
    # 200 runs are too few for a verdict on ROTATED_BASIS as well.
    signals = in_runs(1000, 100, 0) if name == "runs" else STORED[name](0)
    assert check(signals, ROTATED_BASIS, tolerance=tolerance).verdict == "not_local_maximum"


def test_groups_serve_runs_that_were_shuffled():
    order = np.random.default_rng(0).permutation(20_000)
    signals, labels = in_runs(200, 100, 0)[order], np.array([f"text {i // 100}" for i in order])
    assert check(signals, groups=labels, tolerance=0.05).verdict != "not_local_maximum"
    means = plain_responses(in_runs(200, 100, 0)).reshape(200, 100).mean(axis=1)
    assert criterion(signals, groups=labels).stderr == pytest.approx(stats.sem(means), rel=0.05)


@pytest.mark.slow
def test_grouped_runs_refute_rotated_basis():
    order = np.random.default_rng(0).permutation(20_000)
    result = check(in_runs(1000, 20, 0)[order], ROTATED_BASIS, groups=order // 20, tolerance=0.05)
    assert result.verdict == "not_local_maximum"


def test_copies_count_once():
    once = criterion(independent(2000, 0))
    for name in ("ten times", "twice, shuffled", "negated"):
        found = criterion(STORED[name](0))
        assert (found.low, found.high) == pytest.approx((once.low, once.high))


@pytest.mark.parametrize(
    ("draw", "truth"),
    [
        (patches, np.mean([plain_responses(patches(10_000 + i)).mean() for i in range(300)])),
        (heavy_tailed, plain_responses(independent(10**5, 999)).mean() * np.exp(2)),
        (lambda seed: in_runs(20, 50, seed), plain_responses(in_runs(10**5, 1, 999)).mean()),
    ],
    ids=["overlapping patches", "log-normal lengths", "runs"],
)
def test_the_criterions_interval_covers(draw, truth):
    found = [criterion(draw(seed)) for seed in range(400)]
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.9


@pytest.mark.parametrize("count", [30, 1000])
def test_independent_signals_lose_little(count):
    draws = [independent(count, seed) for seed in range(100)]
    students = [stats.t.ppf(0.975, count - 1) * stats.sem(plain_responses(y)) for y in draws]
    ratios = np.array([criterion(y).half_width for y in draws]) / students
    assert 1 <= ratios.min() <= np.quantile(ratios, 0.97) < 1.3


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.slow
def test_independent_signals_still_certify_a_maximum(noise):
    assert check(independent(200_000, 0, noise), tolerance=0.15).verdict == "local_maximum"


def test_only_repeats_that_chance_cannot_explain_are_copies():
    rng = np.random.default_rng(0)
    values, signs = rng.random(500), rng.choice([-1, 1], 5000)
    assert len(set(first_copies(signs * rng.choice(values, 5000)))) == 5000
    assert len(set(first_copies(signs * np.tile(values, 10)))) == 500
    assert len(set(first_copies(np.r_[values, values[:9], np.zeros(9), np.ones(99)]))) == 608


@pytest.mark.slow
def test_atoms_that_no_signal_chooses_are_named_and_count_as_neither():
    signals = draw_signals(np.eye(64)[:, :56], C, 100_000, 0.01)
    result = mrc.check_local_maximum(np.eye(64), signals=signals, sparsity=2, tolerance=0.1)
    assert result.unused_atoms == tuple(range(56, 64))
    assert result.distance_low == 0
    assert np.isnan(result.atom_distances).tolist() == [False] * 56 + [True] * 8
    assert "of the 56 used atoms\nunused atoms    8: 56, 57" in str(result)
    assert json.loads(result.to_json())["atom_distances"][56:] == [None] * 8


@pytest.mark.parametrize(
    "task", [criterion, check, lambda y: mrc.learn(y, atoms=16, sparsity=2, max_iterations=1)]
)
def test_an_offset_is_noted(task, caplog):
    assert task(independent(1000, 0)).noise is None
    assert not caplog.text
    task(independent(1000, 0) + unit(np.ones(16)))
    assert caplog.text.count("not centred") == 1


@pytest.mark.parametrize(
    ("groups", "named"),
    [
        (np.arange(99), "each of the 100 signals"),
        ([np.nan, *range(99)], "missing"),
        (np.array(["a", *range(99)], object), "all numbers or all text"),
        (np.zeros(100), "in one group"),
    ],
)
@pytest.mark.parametrize("task", [criterion, check])
def test_bad_groups_are_named(task, groups, named):
    with pytest.raises(mrc.InputError, match=named):
        task(independent(100, 0), groups=groups)
