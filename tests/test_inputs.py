"""Dictionaries and coefficients: the families, and whatever users pass in."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.linalg
from reference import PLANE, assert_agrees, random_dictionary

import mrc_jax as mrc
from mrc_jax import coefficients, dictionaries

C = [0.8, 0.6]


class ArrayLike:
    def __array__(self, dtype=None, copy=None):
        return PLANE


def spoiled(value):
    matrix = PLANE.astype(type(value))
    matrix[1, 2] = value
    return matrix


def test_unions_of_bases():
    hadamard = np.hstack([np.eye(8), scipy.linalg.hadamard(8) / np.sqrt(8)])
    np.testing.assert_allclose(dictionaries.dirac_hadamard(8), hadamard, atol=1e-15)
    dct = np.hstack([np.eye(7), scipy.fft.idct(np.eye(7), norm="ortho", axis=0)])
    np.testing.assert_allclose(dictionaries.dirac_dct(7), dct, atol=1e-15)
    np.testing.assert_allclose(dictionaries.dirac_dct(7, 10), dct[:, :10], atol=1e-15)


@pytest.mark.parametrize("points", [4, 7, 8, 15, 16])
def test_steiner_frames_meet_the_welch_bound(points):
    frame = np.asarray(dictionaries.steiner_etf(points))
    m, p = frame.shape
    welch = np.sqrt((p - m) / (m * (p - 1)))
    np.testing.assert_allclose(np.abs(frame.T @ frame), welch + (1 - welch) * np.eye(p))


def test_gaussian_dictionaries_follow_their_seed():
    first, again, other = (np.asarray(dictionaries.gaussian(50, 400, s)) for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    np.testing.assert_allclose(np.linalg.norm(first, axis=0), 1)
    assert abs(np.mean(np.sum(first * other, axis=0))) < 5 / np.sqrt(50 * 400)
    np.testing.assert_allclose(jnp.asarray(dictionaries.gaussian(50, 400, 1)), first, rtol=1e-6)


def test_coefficient_families():
    np.testing.assert_allclose(coefficients.power_law(3, 1), np.array([6, 3, 2]) / 7)
    np.testing.assert_allclose(coefficients.normalize([0, 3e200, -4e200]), [0.8, 0.6, 0])
    assert mrc.estimate(PLANE, [0.8, 0.6, 0, 0], samples=9) == mrc.estimate(PLANE, C, samples=9)


@pytest.mark.parametrize(
    "matrix",
    [
        np.asfortranarray(PLANE),
        np.repeat(PLANE, 2, axis=1)[:, ::2],
        np.broadcast_to(PLANE, PLANE.shape),
        PLANE.astype(">f4"),
        PLANE.astype(complex),
        PLANE.tolist(),
        jnp.asarray(PLANE),
        ArrayLike(),
        PLANE * [1.004, 0.997, 1],
    ],
)
def test_every_form_of_a_matrix(matrix):
    before = copy.deepcopy(np.asarray(matrix))
    assert_agrees(mrc.estimate(matrix, C, sparsity=1).objective, 13 / 15)
    np.testing.assert_array_equal(matrix, before)


@pytest.mark.parametrize("rounded", [lambda x: x.round(4), lambda x: jnp.asarray(x, jnp.bfloat16)])
def test_rounded_atoms_are_made_exactly_unit(rounded):
    dictionary = dictionaries.from_array(rounded(random_dictionary(100, 30)))
    np.testing.assert_allclose(np.linalg.norm(dictionary, axis=0), 1, rtol=1e-14)


def test_a_later_change_to_the_callers_array_is_seen_only_by_later_calls():
    matrix = PLANE.copy()
    wrapped = dictionaries.from_array(matrix)
    first = mrc.estimate(matrix, C, sparsity=1).objective
    matrix[:, 2] = [0.8, -0.6]
    assert mrc.estimate(wrapped, C, sparsity=1).objective == first
    assert mrc.estimate(matrix, C, sparsity=1).objective != first


@pytest.mark.parametrize("task", [mrc.estimate, mrc.failure_rate, mrc.check_local_maximum])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dictionary": np.diag([1, 2, 3])}, "column 2 has length 3.*dictionaries.normalize"),
        ({"dictionary": spoiled(np.nan)}, "row 1, column 2 is nan"),
        ({"dictionary": spoiled(-np.inf)}, "row 1, column 2 is -inf"),
        ({"dictionary": PLANE * [1, 0, 1]}, "column 1 is zero"),
        ({"dictionary": spoiled(0.8j)}, "complex.*real"),
        ({"dictionary": np.ma.masked_equal(PLANE, 0.6)}, "masked"),
        ({"dictionary": [[1, 0], [0]]}, "rectangular"),
        ({"dictionary": "atoms.npy"}, "load_dictionary"),
        ({"dictionary": jax.tree.map(lambda x: 2 * x, dictionaries.from_array(PLANE))}, "length 2"),
        ({"dictionary": PLANE.T}, "transpose"),
        ({"dictionary": np.ones(3)}, r"shape \(3,\)"),
        ({"dictionary": np.ones((3, 0))}, r"shape \(3, 0\)"),
        ({"coefficients": [0.6, 0.8]}, "sorted.*coefficients.normalize"),
        ({"coefficients": [0.8, -0.6]}, "non-negative.*coefficients.normalize"),
        ({"coefficients": [4, 3]}, "unit length.*coefficients.normalize"),
        ({"coefficients": [1, np.nan]}, "entry 1 is nan"),
        ({"coefficients": []}, "coefficients"),
        ({"coefficients": [0.5] * 4}, "coefficients has 4.*p = 3"),
        ({"sparsity": 0}, "sparsity must be at least 1"),
        ({"sparsity": 4}, "sparsity must be at most p = 3"),
        ({"sparsity": 1.5}, "sparsity must be a whole number"),
        ({"sparsity": True}, "sparsity must be a whole number"),
        ({"noise": -0.1}, "noise"),
        ({"noise": np.nan}, "noise"),
        ({"seed": -1}, "seed"),
        ({"seed": jax.random.key(0)}, "seed"),
        ({"seed": None}, "seed"),
        ({"max_samples": 0}, "max_samples"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 10**13}, "batch_size.*GB.*limit"),
        ({"device": "abacus"}, "device"),
        ({"device": "cpu:99"}, "device"),
    ],
)
def test_bad_arguments_are_named(task, arguments, message):
    with pytest.raises(mrc.InputError, match=message):
        task(**{"dictionary": PLANE, "coefficients": C, **arguments})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mrc.estimate(PLANE, C, samples=0), "samples"),
        (lambda: mrc.estimate(PLANE, C, samples=9, max_samples=8), "max_samples"),
        (lambda: mrc.estimate(PLANE, C, half_width=0), "half_width"),
        (lambda: mrc.estimate(PLANE, C, samples=9, half_width=0.1), "not both"),
        (lambda: mrc.estimate(PLANE, C, at=np.eye(2)), "at has shape"),
        (lambda: mrc.estimate(PLANE, C, at=2 * PLANE), "at: column"),
        (lambda: mrc.check_local_maximum(PLANE, C, tolerance=1e-9), "tolerance"),
        (lambda: mrc.check_local_maximum(PLANE, C, radii=0.1), "radii"),
        (lambda: mrc.check_local_maximum(PLANE, C, radii=[3]), "radii"),
        (lambda: mrc.check_local_maximum(PLANE, C, optimizer="adam"), "optimizer"),
        (lambda: dictionaries.gaussian(10**5, 10**6), "needs 2,000.0 GB.*limit is"),
        (lambda: dictionaries.dirac_hadamard(12), "power of two"),
        (lambda: dictionaries.steiner_etf(6), "power of two"),
        (lambda: coefficients.geometric(3, 1.1), "ratio"),
        (lambda: coefficients.flat(10**13), "GB"),
    ],
)
def test_other_bad_arguments_are_named(call, message):
    with pytest.raises(mrc.InputError, match=message):
        call()


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_a_missing_gpu_gives_the_remedy(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)  # No plugin is installed.
    with pytest.raises(mrc.InputError, match=r"no GPU.*pip install"):
        mrc.estimate(PLANE, C, device="gpu")
