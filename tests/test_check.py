"""Verdicts and basins."""

import json

import numpy as np
import optax
import pytest
from cases import CASES, TWO_BASES, C, covers, exact_distances
from reference import (
    PLANE,
    assert_agrees,
    draw_signals,
    exact,
    exact_ascent,
    random_dictionary,
    unit,
)

import mrc_jax as mrc
from mrc_jax.tasks.check import driver
from mrc_jax.tasks.check.starts import Start
from mrc_jax.tasks.check.verdict import Evidence


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        (Evidence(), "inconclusive"),
        (Evidence(upper=0.9), "local_maximum"),
        (Evidence(lower=0.5, upper=0.9, rises=True), "local_maximum"),
        (Evidence(upper=1.0), "inconclusive"),
        (Evidence(lower=1.1, rises=True), "not_local_maximum"),
        (Evidence(lower=1.0, rises=True), "inconclusive"),
        (Evidence(lower=9.0), "inconclusive"),
        (Evidence(lower=1.1, upper=0.9, rises=True), "inconclusive"),
        (Evidence(lower=np.nan, upper=np.nan, rises=True), "inconclusive"),
    ],
)
def test_a_verdict_needs_positive_evidence(evidence, verdict):
    assert evidence.verdict(tolerance=1.0) == verdict


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow_after(2)
def test_small_problems_have_exact_answers(case):
    at_origin = exact(case.dictionary, case.c, case.sparsity)
    check = mrc.check_local_maximum(case.dictionary, case.c, sparsity=case.sparsity, radii=[])
    assert check.verdict == ("local_maximum" if case.is_maximum else "not_local_maximum")
    assert check.evidence == ("proof" if case.is_maximum else "enumeration")
    assert (
        check.failure_rate.low == check.failure_rate.high == pytest.approx(at_origin.failure_rate)
    )
    end = unit(check.dictionary)
    gain = exact(case.dictionary, case.c, case.sparsity, end).objective - at_origin.objective
    assert check.gain.mean == pytest.approx(gain, abs=1e-6)
    if check.converged:
        distance = exact_distances(case.dictionary, case.c, case.sparsity, end).max()
        assert check.distance == pytest.approx(distance, abs=1e-4)


def test_enumerated_ascents_do_not_rest_on_a_kink(monkeypatch):
    """By symmetry, tied atoms that shared their places would hold these ascents at D."""

    def at_origin(split, radius, count):
        return [Start("random", radius, split.origin)] * count

    monkeypatch.setattr(driver, "draw_starts", at_origin)
    dictionary, c = mrc.dictionaries.dirac_hadamard(4), mrc.coefficients.flat(2)
    check = mrc.check_local_maximum(dictionary, c, radii=[])
    assert (check.verdict, check.evidence) == ("not_local_maximum", "enumeration")
    end = unit(check.dictionary)
    nearby = unit(end + 1e-6 * np.random.default_rng(0).standard_normal(end.shape))
    assert exact_ascent(np.asarray(dictionary), c, 2, nearby) == pytest.approx(end, abs=1e-5)


def random_problem(seed):
    """A small problem, which may have near-duplicate atoms or ties, and its exact ascents."""
    rng = np.random.default_rng(seed)
    m, p = [(4, 6), (12, 8), (24, 6), (40, 12)][seed % 4]
    matrix, kind, k = rng.standard_normal((m, p)), rng.integers(4), rng.integers(1, 4)
    if kind == 0:
        matrix[:, 1] = matrix[:, 0] + 10 ** rng.uniform(-3, -0.5) * rng.standard_normal(m)
    matrix = [matrix, np.sign(matrix), np.eye(m, p) + 0.3 * matrix / m**0.5, matrix][kind]
    c = np.ones(k) if rng.random() < 0.5 else np.sort(rng.uniform(0.2, 1, k))[::-1]
    problem = unit(matrix), unit(c), int(np.clip(k + rng.choice([0, 0, 0, -1, 1]), 1, 3))
    starts = (unit(problem[0] + 1e-5 * unit(rng.standard_normal((m, p)))) for _ in range(4))
    try:
        with np.errstate(invalid="raise"):
            return *problem, [exact_distances(*problem, start).max() for start in starts]
    except (AssertionError, FloatingPointError):  # The reference cannot handle equal or idle atoms.
        return random_problem(seed + 1000)


@pytest.mark.slow
@pytest.mark.parametrize("shape", range(4))
def test_random_problems_get_no_wrong_verdict_and_honest_intervals(sampled, shape):
    covered, decided = [], []
    for seed in range(shape, 200, 4):
        dictionary, c, sparsity, distances = random_problem(seed)
        near = np.clip(distances[0] * [0.5, 2][seed // 4 % 2], 1e-3, 0.5)
        tolerance = near if seed // 8 % 2 else 1e-3
        budget = {"radii": [], "max_samples": 10**7, "refine_samples": 2**22, "seed": seed}
        check = mrc.check_local_maximum(
            dictionary, c, sparsity=sparsity, tolerance=tolerance, **budget
        )
        assert check.verdict != "local_maximum" or min(distances) < tolerance, seed
        assert check.verdict != "not_local_maximum" or max(distances) > tolerance, seed
        covered.append(covers(check, distances[0]))
        decided.append(check.verdict != "inconclusive")
    # Two standard errors under 90%, for 50 problems.
    assert np.mean(covered) >= 0.82
    assert np.mean(decided) >= 0.82


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow_after(1)
def test_known_verdicts_by_sampling(sampled, case):
    at_origin = exact(case.dictionary, case.c, case.sparsity)
    options = {"sparsity": case.sparsity, "radii": [0.01], "refine_samples": 2**17}
    for seed in range(3):
        check = mrc.check_local_maximum(case.dictionary, case.c, seed=seed, **options)
        assert check.verdict == ("local_maximum" if case.is_maximum else "not_local_maximum")
        assert_agrees(check.failure_rate, at_origin.failure_rate)
        if case.is_maximum:
            assert (check.distance, check.distance_high, check.recovered_fraction) == (0, 0, 1)
            assert check.distance_bound < 1e-3 < check.basin_radius
        else:
            end = exact(case.dictionary, case.c, case.sparsity, unit(check.dictionary))
            assert_agrees(check.gain, end.objective - at_origin.objective)
            assert check.gain.low > 0
            assert check.distance > 1e-3
            assert check.basin_radius == 0


@pytest.mark.parametrize(("share", "verdict"), [(0.5, "not_local_maximum"), (2, "local_maximum")])
@pytest.mark.slow
def test_the_tolerance_decides_for_a_maximum_nearby(sampled, share, verdict):
    dictionary, c = random_dictionary(24, 6), unit([3, 2])
    distance = np.linalg.norm(exact_ascent(dictionary, c, 2, dictionary) - dictionary, axis=0).max()
    for seed in range(5):
        check = mrc.check_local_maximum(
            dictionary, c, tolerance=share * distance, radii=[], seed=seed, refine_samples=0
        )
        assert check.verdict == verdict
        assert check.distance_bound is None or check.distance_bound > distance


def test_the_basin_is_bracketed():
    # Turning both atoms by more than arctan(1/7) = 0.142 makes half of the samples fail.
    check = mrc.check_local_maximum(np.eye(2), C, sparsity=1, radii=[0.13, 0.14, 0.145, 0.2])
    assert (check.basin_radius, check.escape_radius) == (0.14, 0.145)
    assert {t.radius for t in check.trajectories if not t.returned} == {0.145}


@pytest.mark.slow
def test_aimed_starts_find_the_narrow_side_of_a_basin():
    dictionary = np.eye(40)
    dictionary[:, 1] = np.cos(0.2) * dictionary[:, 0] + np.sin(0.2) * dictionary[:, 1]
    check = mrc.check_local_maximum(dictionary, [1], radii=[0.08, 0.12])
    assert (check.basin_radius, check.escape_radius) == (0.08, 0.12)
    assert all(t.returned for t in check.trajectories if t.start == "random")


def test_a_basin_narrower_than_every_radius():
    c = mrc.coefficients.geometric(2, 0.9999)
    assert mrc.check_local_maximum(np.eye(2), c, sparsity=1).verdict == "local_maximum"


@pytest.mark.parametrize(
    ("noise", "verdict"), [(0.05, "local_maximum"), (0.1, "not_local_maximum")]
)
@pytest.mark.slow
def test_noise_turns_a_maximum_into_a_saddle(noise, verdict):
    # The gradient is zero by symmetry. Turning both atoms by θ changes f by θ² (1.96 ρ − 0.8) / 2,
    # where ρ is the density of r_1 − r_2 at zero: 0.10 and 1.04 at these noise levels.
    options = {"sparsity": 1, "noise": noise, "radii": [], "refine_samples": 0}
    for seed in range(5):
        check = mrc.check_local_maximum(np.eye(2), C, seed=seed, **options)
        assert check.verdict == verdict


@pytest.mark.parametrize(("ratio", "noise"), [(0.7, 0.5), (0.45, 0.5), (1, 1)])
@pytest.mark.slow
def test_a_gentle_saddle_is_not_certified_at_a_loose_tolerance(ratio, noise):
    # f rises along the rotation, but by so little that ascents linger for dozens of steps.
    options = {"tolerance": 0.1, "radii": [], "max_samples": 10**6}
    for seed in range(6):
        check = mrc.check_local_maximum(
            np.eye(2), unit([1, ratio]), sparsity=1, noise=noise, seed=seed, **options
        )
        assert check.verdict != "local_maximum"
    # The same budget decides a true maximum at which samples fail.
    control = mrc.check_local_maximum(np.eye(2), [1], noise=0.25, **options)
    assert control.verdict == "local_maximum"


@pytest.mark.slow
def test_a_slow_return_is_no_escape():
    for seed in range(2):
        check = mrc.check_local_maximum(
            np.eye(2),
            unit([1, 0.3]),
            sparsity=1,
            noise=0.5,
            tolerance=0.03,
            radii=[0.05],
            seed=seed,
        )
        assert (check.verdict, check.basin_radius) == ("local_maximum", 0.05)


@pytest.mark.slow
def test_a_maximum_whose_basin_ends_near_the_tolerance_is_not_rejected(sampled):
    angles = np.pi * np.arange(4) / 4
    frame, c = np.array([np.cos(angles), np.sin(angles)]), unit([0.855, 0.393, 0.322, 0.108])
    np.testing.assert_allclose(exact_ascent(frame, c, 1, unit(frame + 0.001)), frame, atol=1e-9)
    options = {"sparsity": 1, "tolerance": 0.02, "radii": [], "max_samples": 5 * 10**6}
    verdicts = [mrc.check_local_maximum(frame, c, seed=s, **options).verdict for s in range(6)]
    assert "not_local_maximum" not in verdicts
    # The same budget rejects a frame whose maximum lies beyond the tolerance.
    moved = unit(frame + np.array([[0, 0, 0, 0], [0.2, 0, 0, 0]]))
    assert exact_distances(moved, c, 1).max() > 2 * options["tolerance"]
    assert mrc.check_local_maximum(moved, c, **options).verdict == "not_local_maximum"


@pytest.mark.slow
def test_noise_that_throws_an_ascent_out_of_the_basin_proves_nothing():
    # This optimizer stands in for noise: it jumps from a true maximum to the better one at 45°.
    def jump(updates, state, point):
        return 0.5 * np.float32([[0, -1], [1, 0]]) @ point * (state == 0), state + 1

    optimizer = optax.GradientTransformation(lambda _: np.int32(0), jump)
    options = {"sparsity": 1, "noise": 1e-4, "max_samples": 10**6}  # Noise rules out a proof.
    check = mrc.check_local_maximum(np.eye(2), C, optimizer=optimizer, **options)
    assert check.verdict == "inconclusive"


@pytest.mark.slow
def test_unseen_failures_withhold_a_certificate():
    dictionary, c = mrc.dictionaries.gaussian(128, 256), mrc.coefficients.flat(3)
    short = mrc.check_local_maximum(dictionary, c, max_samples=50_000)
    assert short.verdict == "inconclusive"
    enough = mrc.check_local_maximum(dictionary, c, radii=[], max_samples=4 * short.samples_needed)
    assert (enough.verdict, enough.distance) == ("local_maximum", None)
    assert short.samples_needed / 4 < enough.samples
    assert "would settle it" in " ".join(str(short).split())


def test_an_expired_clock_still_gives_a_result(sampled):
    check = mrc.check_local_maximum(PLANE, C, sparsity=1, max_seconds=1e-6)
    assert check.verdict == "inconclusive"
    assert [len(t.distances) for t in check.trajectories] == [1] * 4
    assert check.failure_rate.half_width < 0.02


@pytest.mark.parametrize("optimizer", [optax.adam(0.01), optax.sgd(1e-9), optax.lbfgs()])
@pytest.mark.slow
def test_the_users_optimizer_changes_the_path_but_not_the_verdict(optimizer):
    options = {"optimizer": optimizer, "radii": [], "refine_samples": 0}
    assert mrc.check_local_maximum(TWO_BASES, unit([1, 1]), **options).verdict == "local_maximum"
    check = mrc.check_local_maximum(TWO_BASES, unit([1, 1, 1]), **options)
    assert check.verdict == "not_local_maximum"
    assert not check.default_optimizer


def test_the_users_optimizer_takes_the_steps():
    check = mrc.check_local_maximum(np.eye(2), C, sparsity=1, radii=[0.1], optimizer=optax.sgd(0.5))
    np.testing.assert_allclose(check.trajectories[-1].distances[:3], [0.05, 0.025, 0.0125], 0.01)


def test_a_check_reproduces_and_converts_to_json():
    seen = []
    check = mrc.check_local_maximum(PLANE, C, sparsity=1, seed=4, callback=seen.append)
    assert check == mrc.check_local_maximum(PLANE, C, sparsity=1, seed=4)
    assert seen[-1].samples == check.samples
    record = json.loads(check.to_json())
    assert record["verdict"] == "not_local_maximum"
    assert "dictionary" not in record
    assert len(record["atom_distances"]) == 3
    assert record["trajectories"][0]["distances"] == list(check.trajectories[0].distances)


@pytest.mark.parametrize(("sparsity", "verdict"), [(4, "local_maximum"), (16, "not_local_maximum")])
@pytest.mark.slow
def test_a_gaussian_dictionary(sparsity, verdict):
    dictionary, c = mrc.dictionaries.gaussian(256, 512), mrc.coefficients.flat(sparsity)
    assert mrc.check_local_maximum(dictionary, c, radii=[], refine_samples=0).verdict == verdict


@pytest.mark.parametrize("margin", [1e-4, 1e-5])
@pytest.mark.slow_after(1)
def test_a_maximum_is_proved_however_narrow_its_basin(margin):
    # The two leaning atoms' responses differ by 0.7 (c₁ − c₂) at worst, which is the margin.
    dictionary = np.eye(4)
    dictionary[:, 1] = [0.3, np.sqrt(1 - 0.3**2), 0, 0]
    c = unit([1, 1 - margin / 0.7 / 0.5**0.5])
    assert exact(dictionary, c, 1).failure_rate == 0
    check = mrc.check_local_maximum(dictionary, c, sparsity=1, radii=[])
    assert (check.verdict, check.evidence, check.distance_bound) == ("local_maximum", "proof", 0)


@pytest.mark.slow
def test_failures_too_rare_for_ascents_give_a_certificate():
    dictionary, c = mrc.dictionaries.gaussian(256, 512), mrc.coefficients.flat(3)
    check = mrc.check_local_maximum(dictionary, c, noise=0.01, tolerance=1e-5, radii=[])
    assert (check.verdict, check.evidence) == ("local_maximum", "certificate")
    assert 0 < check.distance_high <= check.distance_bound < 1e-5


@pytest.mark.slow
def test_ties_end_the_local_maximum_before_half_of_the_samples_fail():
    found = mrc.critical_sparsity(TWO_BASES, criterion="local_maximum")
    assert (found.low, found.sparsity, found.high) == (2, 2, 2)
    assert 1e-3 < found.probes[-1].distance_low < 0.055
    loose = mrc.critical_sparsity(TWO_BASES, criterion="local_maximum", tolerance=0.08)
    assert loose.sparsity == 3
    assert "no local maximum within 0.08" in str(loose)


@pytest.mark.slow
def test_a_pooled_step_beats_a_dictionary_whose_atoms_steps_are_noise():
    dictionary, c = mrc.dictionaries.gaussian(128, 4096), mrc.coefficients.flat(8)
    check = mrc.check_local_maximum(dictionary, c, radii=[], refine_samples=0, max_seconds=600)
    assert (check.verdict, check.evidence) == ("not_local_maximum", "pooled step")
    # The gain is confirmed in NumPy, on signals of its own.
    signals = draw_signals(dictionary, c, 20_000, 0)
    before, after = (
        np.sort(np.abs(signals @ np.asarray(x, np.float32)), axis=1)[:, -8:].sum(axis=1)
        for x in (dictionary, check.dictionary)
    )
    assert_agrees(check.gain, np.mean(after - before), np.std(after - before) / 20_000**0.5)
    assert check.gain.low > 0


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "tolerance"), [(21, 0.19), (15, 0.153)])
def test_a_shallow_maximum_within_the_tolerance_is_not_jumped_over(seed, tolerance):
    dictionary, c = random_dictionary(16, 12, seed), unit([1, 0.8])
    assert exact_distances(dictionary, c, 2).max() < tolerance
    options = {"noise": 1e-6, "radii": [], "max_samples": 4 * 10**7, "refine_samples": 0, "seed": 1}
    check = mrc.check_local_maximum(dictionary, c, tolerance=tolerance, **options)
    assert check.verdict != "not_local_maximum"
    control = mrc.check_local_maximum(dictionary, c, tolerance=tolerance / 10, **options)
    assert control.verdict == "not_local_maximum"


@pytest.mark.slow
def test_more_starts_compile_nothing_more(compilations):
    mrc.check_local_maximum(np.eye(4), C, sparsity=1, radii=[])
    compilations.clear()
    assert mrc.check_local_maximum(np.eye(4), C, sparsity=1, radii=[], starts=256).starts == 256
    assert not compilations


@pytest.mark.slow
def test_a_search_that_no_check_decides_stops_and_claims_nothing():
    options = {"criterion": "local_maximum", "noise": 0.3, "samples": 6}
    found = mrc.critical_sparsity(np.eye(12), **options)
    assert (found.low, found.sparsity, found.high) == (0, 0, 12)
    assert len(found.probes) == 4
