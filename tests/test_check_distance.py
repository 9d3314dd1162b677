"""The distance to the maximum, and forecasts of what would decide it."""

import numpy as np
import optax
import pytest
from cases import covers, exact_distances
from reference import (
    draw_signals,
    exact_ascent,
    random_dictionary,
    unit,
)

import mrc_jax as mrc
from mrc_jax.tasks.check import search
from mrc_jax.tasks.check.offsets import Offsets


@pytest.mark.parametrize(("m", "p", "length"), [(2, 3, 1.0), (16, 20, 0.5), (400, 50, 0.3)])
def test_lengths_are_bounded_even_far_under_their_noise(m, p, length):
    rng, missed, highs = np.random.default_rng(0), np.zeros(2), []
    truth = length * random_dictionary(m, p) * np.linspace(0, 1, p)[None]
    for _ in range(200):
        ends = np.float32(truth[None] + rng.standard_normal((4, m, p)) / m**0.5)
        offsets = Offsets.of(list(ends), np.zeros((m, p), np.float32), np.ones(p))
        low, high = offsets.lower(0.025).max(), offsets.upper(0.025).max()
        missed += low > length, high < length
        highs.append(high)
    assert missed.max() <= 10
    # In many dimensions the upper bound is under the length of the noisy mean itself.
    assert (np.median(highs) < np.hypot(length, 0.5)) == (m == 400)


@pytest.mark.slow
def test_the_interval_spans_starts_that_reach_different_maxima():
    dictionary, c = mrc.dictionaries.gaussian(8, 16), unit([1, 1])
    checks = [mrc.check_local_maximum(dictionary, c, seed=seed) for seed in range(5)]
    assert np.ptp([check.distance for check in checks]) > 0.01
    assert np.mean([covers(a, b.distance) for a in checks for b in checks]) >= 0.9


@pytest.mark.slow
def test_each_atoms_distance_is_the_exact_ascents(sampled):
    dictionary, c = random_dictionary(12, 6), unit([3, 2])
    distances = np.linalg.norm(exact_ascent(dictionary, c, 2, dictionary) - dictionary, axis=0)
    check = mrc.check_local_maximum(dictionary, c)
    assert check.converged
    assert check.noise_floor < 0.05 * distances.max()
    np.testing.assert_allclose(check.atom_distances, distances, atol=4 * check.noise_floor)
    assert check.distance == check.atom_distances.max()
    assert covers(check, distances.max())
    assert check.recovered_fraction == np.mean(1 - check.atom_distances**2 / 2 >= 0.99)


@pytest.mark.slow
def test_noise_is_not_passed_off_as_distance():
    # By symmetry the maximum is exactly at D.
    for seed in range(5):
        check = mrc.check_local_maximum(np.eye(8), [1], noise=0.4, max_samples=10**5, seed=seed)
        assert check.verdict == "inconclusive"
        assert (check.distance, check.distance_low) == (None, 0)
        assert check.noise_floor > check.tolerance
        assert check.samples <= 10**5
        assert "cannot be foreseen" in " ".join(str(check).split())


@pytest.mark.slow
def test_a_certificate_brackets_the_exact_distance(sampled, monkeypatch):
    monkeypatch.setattr(search, "_may_be_quicker", lambda *_: True)
    dictionary, c = random_dictionary(82, 30, 1), unit([1, 1, 1])
    distance = exact_distances(dictionary, c, 3).max()
    check = mrc.check_local_maximum(dictionary, c, tolerance=0.003, radii=[], relative_error=0.2)
    assert (check.verdict, check.evidence) == ("local_maximum", "certificate")
    assert 0 < check.distance_low <= distance <= check.distance_high < 1.5 * distance


@pytest.mark.slow
def test_ascents_that_are_thrown_about_give_no_lower_bound():
    dictionary, c = random_dictionary(8, 12), unit([1, 0.3])
    for seed in range(4):
        few = draw_signals(dictionary, c, 12, 0, seed)
        check = mrc.check_local_maximum(dictionary, signals=few, sparsity=1, tolerance=0.05)
        assert (check.distance, check.distance_low) == (None, 0)
    options = {"noise": 0.01, "optimizer": optax.sgd(20.0), "max_samples": 10**6}
    assert mrc.check_local_maximum(dictionary, [1], **options).distance_low == 0


@pytest.mark.slow
def test_a_forecast_of_the_samples_is_enough_or_is_withheld():
    problem = random_dictionary(8, 12), unit([1, 0.3])
    options = {"sparsity": 1, "noise": 0.1, "tolerance": 0.005, "radii": []}
    forecasts = []
    for budget in (100, 5000, 10**5, 10**6, 4 * 10**6):
        short = mrc.check_local_maximum(*problem, max_samples=budget, **options)
        assert short.verdict == "inconclusive"
        forecasts += [short.samples_needed] if short.samples_needed else []
    assert forecasts
    for forecast in forecasts:
        enough = mrc.check_local_maximum(*problem, max_samples=4 * forecast, **options)
        assert enough.verdict == "local_maximum"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "k", "noise", "tolerance", "budget"),
    [(1, 2, 0.02, 0.002, 330_000), (2, 3, 0, 0.03, 79_000)],
)
def test_forecast_is_withheld_for_a_maximum_just_inside_the_tolerance(
    seed, k, noise, tolerance, budget
):
    """A verdict takes over 50 times the budget, which a short run cannot show."""
    problem = mrc.dictionaries.gaussian(64, 128, seed), mrc.coefficients.flat(k)
    short = mrc.check_local_maximum(*problem, noise=noise, tolerance=tolerance, max_samples=budget)
    assert (short.verdict, short.samples_needed) == ("inconclusive", None)
