"""Properties that hold for any input. Only this file needs Hypothesis."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from jax.extend.random import threefry2x32_p
from reference import arrangements, exact, judge, random_dictionary, unit
from scipy import stats

from mrc_jax.engine.statistics import Moments, interval
from mrc_jax.kernel import draws
from mrc_jax.kernel.selection import top_indices, top_signs
from mrc_jax.model.bounds import sample_bounds
from mrc_jax.tasks import critical

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

select = jax.jit(top_signs, static_argnums=1)
locate = jax.jit(top_indices, static_argnums=1)
words = st.integers(0, 2**32 - 1)
entries = st.one_of(st.sampled_from([0.0, 1.0, -1.0, 0.5]), st.floats(-1e6, 1e6, width=32))


@given(st.tuples(words, words, words, words))
def test_threefry_is_the_standard_one(values):
    a, b, x, y = (jnp.array([value], jnp.uint32) for value in values)
    ours = draws.threefry(jnp.concatenate([a, b]), x, y)
    np.testing.assert_array_equal(ours, threefry2x32_p.bind(a, b, x, y))


@given(arrays(np.float32, (3, 13), elements=entries), st.sampled_from([1, 5, 13]))
def test_selection_sums_the_largest_magnitudes(responses, sparsity):
    signs = np.asarray(select(responses, sparsity))
    expected = np.sort(np.abs(responses), axis=1)[:, -sparsity:].sum(axis=1, dtype=float)
    np.testing.assert_allclose((signs * responses).sum(axis=1), expected, rtol=1e-5, atol=1e-30)
    assert (np.abs(signs) <= 1).all()
    assert (np.abs(signs).sum(axis=1) <= sparsity + 1e-5).all()


@given(st.integers(1, 300), st.floats(0, 1))
def test_zeros_and_ones_get_clopper_pearson(samples, share):
    ones = round(share * samples)
    ends = interval(Moments.of(np.arange(samples) < ones), (0, 1))
    np.testing.assert_allclose(ends, stats.binomtest(ones, samples).proportion_ci(), atol=1e-9)


@given(st.lists(st.floats(-9, 9), min_size=2, max_size=30), st.integers(1, 29))
def test_moments_merge(values, cut):
    cut = min(cut, len(values) - 1)
    merged = Moments() + Moments.of(values[:cut]) + Moments.of(values[cut:])
    whole = Moments.of(values)
    np.testing.assert_allclose(dataclasses.astuple(merged), dataclasses.astuple(whole), atol=1e-9)


@settings(max_examples=200)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 4), st.sampled_from([0, 0.1, 3]))
def test_no_sample_exceeds_the_bounds(seed, k, sparsity, distance):
    rng = np.random.default_rng(seed)
    dictionary = unit(np.eye(4) + rng.exponential(0.2) * rng.standard_normal((4, 4)))
    at = unit(dictionary + distance * random_dictionary(4, 4, seed))
    c, gram = unit(np.sort(rng.random(k))[::-1]), at.T @ dictionary
    coherence = np.abs(gram - np.diag(np.diag(gram))).max()
    bounds = sample_bounds(c, sparsity, 0, (4, 4), coherence, np.diag(gram) if distance else None)

    x, positions, signs = arrangements(4, c, sparsity)
    response, failed, _ = judge(x @ gram.T, positions, signs)
    planted = (signs * np.take_along_axis(x @ gram.T, positions, axis=1)).sum(axis=1)
    assert (response - planted).max() <= bounds.excess + 1e-12
    assert np.linalg.norm(x @ dictionary.T, axis=1).max() <= bounds.signal + 1e-12
    if bounds.certain:
        assert not failed.any()
        moved = at + bounds.safe_radius * random_dictionary(4, 4, seed + 1)
        assert exact(dictionary, c, sparsity, moved).failure_rate == 0


@given(st.lists(st.sampled_from(["below"] * 8 + ["above", "unresolved"]), min_size=1, max_size=60))
def test_the_search_finds_the_first_crossing_of_any_short_curve(curve):
    sides = {0: "below"}
    while (found := critical._next_sparsity(sides, len(curve)))[0]:
        assert found[0] not in sides
        sides[found[0]] = curve[found[0] - 1]
    first = next((i for i, side in enumerate(curve) if side != "below"), len(curve))
    assert found[1] == first
    assert [*curve, "above"][found[2]] == "above"


@given(arrays(np.float32, (3, 70), elements=entries), st.sampled_from([1, 3, 33, 70]))
def test_selection_finds_distinct_places_of_the_largest_magnitudes(responses, sparsity):
    places = np.asarray(locate(responses, sparsity), int)
    assert all(len(set(row)) == sparsity for row in places)
    found = np.sort(np.abs(np.take_along_axis(responses, places, axis=1)))
    expected = np.sort(np.abs(responses))[:, -sparsity:]
    np.testing.assert_allclose(found, expected, atol=1e-6 * np.abs(responses).max() + 1e-30)
