"""Operators against their own dense matrices."""

import dataclasses
import gc
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
from reference import PLANE, assert_agrees

import mrc_jax as mrc
from mrc_jax.base.streams import Purpose
from mrc_jax.dictionaries import dirac_dct, dirac_hadamard, from_array, from_operator, kerdock
from mrc_jax.engine import placement
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.problem import Problem


def spikes_and_pairs(y):
    return jnp.concatenate([y, (y + jnp.roll(y, 1)) / np.sqrt(2)])


def placed(dictionary, c, noise, samples):
    problem = Problem.checked(jax.devices()[0], dictionary, c, noise=noise)
    return ModelSource(problem, 0, Purpose.SIGNALS, samples).place(problem.device)


OPERATORS = [
    *(dirac_hadamard(m) for m in (1, 2, 128, 1024)),
    *(dirac_dct(m, p) for m, p in [(1, 2), (2, 4), (7, 14), (12, 13), (12, 20), (12, 22)]),
    kerdock(4, 12),
    kerdock(64, 320),
    from_operator((9, 18), spikes_and_pairs),
]


@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.name)
def test_an_operator_acts_as_its_matrix(operator):
    matrix, rng = np.asarray(operator), np.random.default_rng(0)
    m, p = matrix.shape
    y, x = rng.standard_normal((2, 3, m), np.float32), np.zeros((2, 3, p), np.float32)
    positions = rng.permuted(np.broadcast_to(np.arange(p), x.shape), axis=2)[..., :5]
    weights = rng.standard_normal(positions.shape, np.float32)
    np.put_along_axis(x, positions, weights, axis=2)

    @jax.jit
    def act():
        sparse = jnp.asarray(positions), jnp.asarray(weights)
        combined, gram = operator.combine(*sparse), operator.gram()
        responses = operator.analyze(combined) if gram is None else gram.combine(*sparse)
        return operator.analyze(y), operator.synthesize(x), combined, responses

    signals = x @ matrix.T
    for found, expected in zip(
        act(), (y @ matrix, signals, signals, signals @ matrix), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(2**15,), (2, 16 * 257), (1, 2 * 2049), (4099,)])
def test_a_long_dct_is_scipys(shape):
    x, m = np.random.default_rng(0).standard_normal(shape, np.float32), shape[-1]
    waves = jax.jit(dirac_dct(m).analyze)(x)[..., m:]
    np.testing.assert_allclose(waves, scipy.fft.dct(x, norm="ortho"), atol=3e-6)
    signals = jax.jit(dirac_dct(m).synthesize)(np.concatenate([0 * x, x], axis=-1))
    np.testing.assert_allclose(signals, scipy.fft.idct(x, norm="ortho"), atol=3e-6)


@pytest.mark.parametrize("operator", OPERATORS[:3] + OPERATORS[4:-1], ids=lambda x: x.name)
def test_closed_forms_are_the_matrixs_values(operator):
    matrix, known = np.asarray(operator), operator.known
    assert known.mu == pytest.approx(np.abs(matrix.T @ matrix - np.eye(matrix.shape[1])).max())
    assert known.norm == pytest.approx(np.linalg.norm(matrix, 2))
    assert known.rank == np.linalg.matrix_rank(matrix)


@pytest.mark.parametrize(
    ("operator", "sparsity", "noise"),
    [
        (dirac_hadamard(4096), 300, 0),
        (dirac_hadamard(256), 16, 0.02),
        (dirac_dct(300, 500), 12, 0.01),
        (from_operator((300, 600), spikes_and_pairs), 5, 0.01),
    ],
)
@pytest.mark.slow
def test_both_forms_give_the_same_results_on_one_seed(operator, sparsity, noise):
    c = mrc.coefficients.flat(sparsity)
    model = placed(operator, c, noise, 500)
    assert not jax.tree.leaves((model.dictionary, model.gram)), "a matrix was stored"
    free, dense = (
        mrc.estimate(form, c, samples=500, noise=noise) for form in (operator, from_array(operator))
    )
    assert free.failure_rate.mean == dense.failure_rate.mean > 0
    # So few samples do not pay for a large matrix's coherence, and its interval then assumes one.
    known = operator.shape[1] < 8192
    for name, fields in (("objective", 4 if known else 1), ("atom_miss_rate", 4)):
        a, b = (dataclasses.astuple(getattr(result, name))[:fields] for result in (free, dense))
        np.testing.assert_allclose(a, b, rtol=1e-4)
    assert (
        known
        or dense.objective.low < free.objective.low < free.objective.high < dense.objective.high
    )


def test_a_small_operator_is_stored_because_that_is_cheaper():
    model = placed(dirac_dct(64), [1.0], 0, 1000)
    assert isinstance(model.gram, mrc.dictionaries.Dense)


def test_a_million_dimensions_and_thousands_of_coefficients():
    result = mrc.estimate(dirac_hadamard(2**20), mrc.coefficients.flat(10_000), samples=4)
    assert (result.objective.mean, result.failure_rate.mean) == (pytest.approx(100), 0)
    with pytest.raises(mrc.InputError, match=r"dense 1048576 x 2097152.*GB"):
        mrc.check_local_maximum(dirac_hadamard(2**20), [1.0])


@pytest.mark.slow
def test_a_users_operator_runs_every_task():
    operator = from_operator((2, 3), lambda y: y @ PLANE)
    assert_agrees(mrc.estimate(operator, [0.8, 0.6], sparsity=1).objective, 13 / 15)
    assert mrc.guarantees(operator, [1]).mu == pytest.approx(0.8)
    assert mrc.check_local_maximum(operator, [0.8, 0.6], sparsity=1).verdict == "not_local_maximum"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"analyze": lambda y: 2 * y @ PLANE}, "length 2"),
        ({"analyze": lambda y: y}, r"shape \(3,\)"),
        ({"synthesize": lambda x: -PLANE @ x}, "transpose"),
        ({"mu": 0.55}, "overlap of 0.6"),
        ({"mu": 0.1}, "mu must be at least"),
        ({"analyze": lambda y: np.asarray(y) @ PLANE}, "jax.numpy"),
    ],
)
@pytest.mark.parametrize("task", [mrc.estimate, mrc.guarantees])
def test_a_wrong_operator_is_refused(task, arguments, message):
    with pytest.raises(mrc.InputError, match=message):
        task(from_operator((2, 3), **{"analyze": lambda y: y @ PLANE, **arguments}), [1])


def test_set_up_goes_with_its_dictionary():
    gc.collect()
    before = len(placement._placed)
    dictionaries = [dirac_dct(250, 251), from_array(PLANE)]
    for dictionary in dictionaries:
        placement.place(dictionary, jax.devices()[0])
    assert len(placement._placed) == before + 2
    del dictionaries, dictionary
    assert len(placement._placed) == before


def test_scoring_another_huge_operator_is_refused_before_any_sampling():
    with pytest.raises(mrc.InputError, match=r"at: a dense.*GB"):
        mrc.estimate(dirac_hadamard(2**20), [1.0], at=dirac_dct(2**20), callback=pytest.fail)


def test_documented_check_memory_equals_the_enforced_requirement():
    page = (Path(__file__).parents[1] / "docs/matrix-free.md").read_text(encoding="utf-8")
    bytes_per_entry, m = int(re.search(r"(\d+)·m·p bytes", page)[1]), 2**20
    with pytest.raises(mrc.InputError, match=f"needs {bytes_per_entry * m * 2 * m / 1e9:,.1f} GB"):
        mrc.check_local_maximum(dirac_hadamard(m), [1.0])


def test_operator_with_one_long_atom_is_refused():
    lengths = np.where(np.arange(100) == 5, 2, 1).astype(np.float32)
    operator = mrc.dictionaries.from_operator((100, 100), lambda y: lengths * y)
    with pytest.raises(mrc.InputError, match="atom 5 has length 2"):
        mrc.estimate(operator, [1])
