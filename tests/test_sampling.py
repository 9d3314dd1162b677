"""The law of the random stream, and its independence of everything but the seed."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import mrc_jax as mrc
from mrc_jax.base.streams import Purpose, stream_key
from mrc_jax.dictionaries import Dense
from mrc_jax.kernel import draws
from mrc_jax.kernel.sharing import block_size, run_blocks
from mrc_jax.kernel.signal_model import SignalModel

KEY = np.array(stream_key(0, Purpose.SIGNALS, 0))
SIGNIFICANCE = 1e-5


def draw(blocks, atoms, size):
    function = jax.jit(functools.partial(draws.draw_supports, atoms=atoms, size=size))
    supports = function(KEY, np.arange(blocks, dtype=np.uint32))
    return np.asarray(supports.positions, np.int64), np.asarray(supports.signs, np.int64)


def assert_uniform(outcomes, possibilities):
    counts = np.unique(outcomes, axis=0, return_counts=True)[1]
    assert len(counts) == possibilities
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE


@pytest.mark.parametrize(("atoms", "size"), [(5, 1), (6, 3), (4, 4)])
def test_every_signed_arrangement_is_equally_likely(atoms, size):
    positions, signs = draw(100_000, atoms, size)
    assert_uniform((positions + 1) * signs, math.perm(atoms, size) * 2**size)


@pytest.mark.parametrize(("atoms", "size"), [(1000, 200), (96, 96), (1200, 300), (2100, 2050)])
def test_long_supports_are_distinct_and_uniform_in_pairs(atoms, size):
    positions, signs = draw(4000, atoms, size)
    assert (np.diff(np.sort(positions, axis=1), axis=1) > 0).all()
    assert positions.max() == atoms - 1
    for first, second in [(0, 1), (0, size - 1), (size // 2, size - 1)]:
        a, b = positions[:, first], positions[:, second]
        assert_uniform(np.column_stack([4 * a // atoms, signs[:, first]]), 8)
        assert_uniform(np.column_stack([a < b, signs[:, first], signs[:, second]]), 8)


@pytest.mark.parametrize(("atoms", "size"), [(7, 7), (3 * 2**28, 40), (600, 501), (384, 384)])
def test_positions_are_drawn_one_by_one_from_the_atoms_left(atoms, size):
    positions, signs = draw(3, atoms, size)
    blocks, slots = np.indices((3, size), np.uint32)
    high, low = (np.asarray(w).tolist() for w in draws.threefry(KEY, blocks, slots))
    for block in range(3):
        taken = []
        for slot in range(size):
            atom = ((high[block][slot] << 32) + low[block][slot]) * (atoms - slot) >> 64
            for earlier in sorted(taken):
                atom += atom >= earlier
            taken.append(atom)
        assert positions[block].tolist() == taken
        assert signs[block].tolist() == [1 - 2 * (word & 1) for word in low[block]]


@pytest.mark.parametrize(
    "method", [functools.partial(draws._by_redrawing, used=3), draws._by_sorting]
)
def test_the_methods_for_long_supports_are_exactly_uniform(method):
    signed = method(KEY, jnp.arange(100_000, dtype=jnp.uint32), 5, 3)
    assert_uniform(np.asarray(signed), math.perm(5, 3) * 2**3)


def test_a_huge_span_has_no_modulo_bias():
    positions, _ = draw(300_000, 3 * 2**28 + 6, 1)
    assert_uniform(6 * positions // (3 * 2**28 + 6), 6)
    assert_uniform(positions % 3, 3)


def test_each_sample_of_a_block_has_the_models_law():
    c = np.float32([4, 3, 2, 1, 0.5])
    identity = Dense(jnp.eye(5))
    model = SignalModel(identity, identity, c, None, None, 5, block_size=4)
    supports = model.draw(KEY, jnp.arange(100_000, dtype=jnp.uint32))
    x = np.asarray(model.signals(KEY, supports))
    for sample in range(4):
        assert_uniform(x[:, sample], math.factorial(5) * 2**5)
    planted = np.take_along_axis(x, np.asarray(supports.positions)[:, None], axis=2)
    np.testing.assert_array_equal(planted, np.asarray(model.planted_signs(supports)) * c)


def test_noise_is_standard_normal_and_uncorrelated():
    noise = np.asarray(draws.draw_noise(KEY, jnp.arange(200_000, dtype=jnp.uint32), size=5))
    assert stats.kstest(noise.ravel(), "norm").pvalue > SIGNIFICANCE
    positions, _ = draw(len(noise), 100, 2)
    for values in (noise, noise**2):
        correlation = np.corrcoef(np.hstack([values, positions]).T)[:5] - np.eye(5, 7)
        assert np.abs(correlation).max() < 5 / np.sqrt(len(noise))


def test_the_noises_sine_is_right_to_rounding():
    turns = np.linspace(0, 1.25, 10_001, dtype=np.float32)
    expected = np.sin(2 * np.pi * turns.astype(float))
    np.testing.assert_allclose(draws._sine(turns), expected, atol=6e-7)


def test_the_stream_is_pinned_to_its_version():
    """If this fails, stored results no longer reproduce: restore it, or raise the version."""
    assert mrc.STREAM_VERSION == 4
    positions, signs = draw(2, 1000, 4)
    assert (positions * signs).tolist() == [[690, 798, -997, -681], [-448, -994, 178, 132]]
    noise = draws.draw_noise(KEY, jnp.zeros(1, jnp.uint32), size=2)
    np.testing.assert_allclose(noise[0], [0.581477, -1.570458], rtol=1e-4)
    np.testing.assert_allclose(
        np.asarray(mrc.dictionaries.gaussian(2, 2))[0], [-0.38302537, -0.85980996], 1e-6
    )
    assert [block_size(512, k) for k in (1, 2, 3, 4, 7, 8, 63, 64)] == [1, 2, 2, 4, 4, 8, 8, 16]
    assert [block_size(p, 64) for p in (2**16, 2**16 + 1)] == [16, 1]
    sizes = (255, 8, 8), (256, 8, 8), (256, 16, 8), (256, 17, 8), (256, 1, 1)
    runs = [[run_blocks(*size, x / 16) for x in (0, 0.6, 3, 3.1)] for size in sizes]
    assert runs == [[1, 1, 1, 1], [1, 16, 4, 1], [1, 16, 1, 1], [1, 1, 1, 1], [1, 2, 2, 1]]


def test_streams_differ_by_seed_purpose_and_epoch():
    keys = [stream_key(s, p, e) for s in (0, 1, 2**32, 2**63) for p in Purpose for e in (0, 1)]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(("atoms", "size"), [(40, 5), (1500, 300), (1500, 380), (5000, 2100)])
@pytest.mark.slow_after(1)
def test_padding_leaves_a_support_as_it_was(atoms, size):
    room = draws.padded_size(size, atoms)
    assert room > size
    blocks = np.arange(3, dtype=np.uint32)
    padded = draws.draw_supports(KEY, blocks, atoms=atoms, size=room, used=size)
    np.testing.assert_array_equal(np.stack(padded[1:3])[..., :size], draw(3, atoms, size))
