"""The kernel against plain NumPy, sample by sample."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import judge, random_dictionary, unit

import mrc_jax as mrc
from mrc_jax.dictionaries import Dense
from mrc_jax.kernel.coherence import gram_matrix, nearest_atoms
from mrc_jax.kernel.failure import FAILED, can_fuse, fused_failure_test
from mrc_jax.kernel.outcomes import outcomes, screen
from mrc_jax.kernel.selection import Bracket, narrow, top_signs
from mrc_jax.kernel.signal_model import SignalModel

KEY = np.uint32([1, 2])
select = jax.jit(top_signs, static_argnums=1)


def test_tied_entries_share_the_last_place():
    np.testing.assert_allclose(select(jnp.array([[3.0, -1, 1, 0.5]]), 2), [[1, -0.5, 0.5, 0]])


@pytest.mark.parametrize("high", [np.nan, np.inf, -np.inf, 1.2e-38, 1e-33])
@pytest.mark.timeout(60)
def test_narrowing_ends_whatever_the_bracket(high):
    # A maximum that drops NaN gives −∞, and cuts through a tiny bracket are flushed to zero.
    responses = np.float32([[np.nan] * 3, [high] * 3, [high, 0, 0]])
    bracket = Bracket(jnp.zeros(3), jnp.full(3, high, jnp.float32))
    low, found = narrow(jnp.asarray(responses), jnp.arange(3, dtype=jnp.uint32), 2, bracket)
    assert high == np.inf or not np.any(found - low > 1e-36)


def test_selection_in_a_large_batch_finishes_its_slowest_rows():
    responses = np.random.default_rng(0).standard_normal((2**16, 64), np.float32)
    responses[::97, :40] = 9  # Ties take the most passes.
    expected = np.sort(np.abs(responses), axis=1)[:, -7:].sum(axis=1)
    np.testing.assert_allclose((select(responses, 7) * responses).sum(axis=1), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("dictionary", "c", "sparsity", "block", "gram", "noise"),
    [
        (random_dictionary(24, 50), [1, 1, 1], 3, 1, True, None),
        (random_dictionary(6, 50), [3, 2], 1, 1, True, None),
        (np.repeat(np.eye(9), 2, axis=1), [1] * 4, 4, 4, True, None),
        (random_dictionary(40, 50), [6, 5, 4, 3, 2, 1], 3, 4, True, None),
        (random_dictionary(40, 50), [1] * 5, 7, 4, True, None),
        (random_dictionary(90, 99), [1] * 11, 11, 8, True, None),
        (random_dictionary(50, 77), 0.8 ** np.arange(77), 4, 16, True, None),
        (random_dictionary(40, 50), [1] * 21, 21, 1, False, None),
        (random_dictionary(40, 50), [1] * 4, 4, 4, False, 0.05),
        (random_dictionary(9, 5), [1] * 5, 5, 4, True, None),
        (mrc.dictionaries.dirac_hadamard(64), [1] * 8, 8, 8, True, None),
    ],
)
@pytest.mark.slow_after(4)
def test_outcomes_match_numpy(dictionary, c, sparsity, block, gram, noise):
    matrix, c = np.asarray(dictionary), unit(c)
    dense = Dense(jnp.asarray(matrix.T, jnp.float32))
    stored = gram_matrix(dense, dense) if gram else None
    model = SignalModel(dense, dense, jnp.asarray(c, jnp.float32), noise, stored, sparsity, block)
    supports = jax.jit(model.draw)(KEY, jnp.arange(200, dtype=jnp.uint32))
    found = jax.jit(lambda m, s: outcomes(m, screen(m, KEY, s, settle=True), chunk=7))(
        model, supports
    )

    signals = np.asarray(jax.jit(model.signals)(KEY, supports), float).reshape(200 * block, -1)
    positions = np.repeat(np.asarray(supports.positions, int)[:, :sparsity], block, axis=0)
    signs = np.asarray(model.planted_signs(supports)).reshape(-1, sparsity)
    responses = signals @ matrix
    response, failed, missed = judge(responses, positions, signs, 1e-5 * c[0])  # In float32.
    planted = signs * np.take_along_axis(responses, positions, axis=1)
    assert failed.any()
    np.testing.assert_array_equal(found.status & FAILED, failed)
    np.testing.assert_allclose(found.excess, response - planted.sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(found.missed / sparsity, missed, atol=1e-6)
    if can_fuse(model):
        np.testing.assert_array_equal(
            jax.jit(fused_failure_test)(model, supports).status.ravel() & FAILED, failed
        )
        found_fused = jax.jit(functools.partial(fused_failure_test, settle=True))(model, supports)
        final = ~np.ravel(found_fused.unsettled)
        for fused, stored in zip(found_fused.outcomes, found, strict=True):
            np.testing.assert_allclose(np.ravel(fused)[final], np.asarray(stored)[final], atol=1e-5)
        # Only several swaps, or a wrong sign, are left for selection.
        assert final[(missed * sparsity < 1.5) & (planted.min(axis=1) > 1e-4)].all()


def test_nearest_atoms_match_numpy():
    matrix, other = random_dictionary(10, 37), random_dictionary(10, 37, seed=1)
    dictionary, scored = (Dense(jnp.asarray(x.T, jnp.float32)) for x in (matrix, other))
    gram = (other.T @ matrix) * (1 - np.eye(37))
    for stored in (None, gram_matrix(scored, dictionary)):
        atom, overlap = nearest_atoms(scored, dictionary, stored)
        np.testing.assert_array_equal(atom, np.abs(gram).argmax(axis=0))
        np.testing.assert_allclose(overlap, gram[np.asarray(atom), np.arange(37)], atol=1e-6)
