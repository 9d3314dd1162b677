"""Codes in every supported format give the same law as the dense array."""

import tracemalloc

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
from jax.experimental.sparse import BCOO, BCSR
from reference import PLANE, random_dictionary
from scipy import sparse

import mrc_jax as mrc
from mrc_jax.coefficients import from_codes

# Every value is exact in bfloat16. No code uses the last two atoms.
CODES = np.array([[0, 2, -0.5, 0, 0], [1, 0, 0, 0, 0], [0, 0, 0, 0, 0], [-1, 0, 1, 0, 0]])
TOP_INDICES = np.array([[2, 1], [0, -1], [0, 0], [2, 0]], np.int32)
TOP_ACTS = np.array([[-0.5, 2], [1, 0], [0, 0], [1, -1]])


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_law_of_codes(law):
    assert law.shape[0] == len(CODES)
    assert law.digest == from_codes(CODES).digest


def test_law_orders_each_row_by_magnitude_and_then_by_atom(monkeypatch):
    monkeypatch.setattr("mrc_jax.model.codes.CHUNK_ENTRIES", 64)
    generator = np.random.default_rng(0)
    codes = generator.integers(-2, 3, (300, 40)) * (generator.random((300, 40)) < 0.6)
    rows, atoms = np.nonzero(codes)
    order = np.lexsort((-np.abs(codes[rows, atoms]), rows))
    law = from_codes(codes)
    np.testing.assert_array_equal(law.atoms, atoms[order])
    np.testing.assert_array_equal(law.values, codes[rows, atoms][order])


def test_digest_matches_stored_sweeps():
    assert from_codes(CODES).digest == "712627ef87639d44c912f137d21abed4"


@pytest.mark.parametrize("atom_count", [4, 100], ids=["dense product", "sparse product"])
def test_planted_columns_equal_the_mean_outer_product(atom_count, monkeypatch):
    monkeypatch.setattr("mrc_jax.model.codes.CHUNK_ENTRIES", 64)
    codes = np.zeros((50, atom_count))
    codes[:, :4] = np.random.default_rng(0).standard_normal((50, 4))
    planted_signs = np.sign(codes) * (np.abs(codes) >= np.sort(np.abs(codes))[:, [-2]])
    actual = np.vstack(list(from_codes(codes).planted_columns(2, 3)))
    np.testing.assert_allclose(actual, planted_signs.T @ codes / 50, atol=1e-14)


def test_float16_csr_is_read_from_memory_and_file():
    matrix = sparse.csr_array(CODES)
    matrix.data = matrix.data.astype(np.float16)
    sparse.save_npz("codes.npz", matrix)
    assert_law_of_codes(from_codes(matrix))
    assert_law_of_codes(from_codes("codes.npz"))
    np.testing.assert_array_equal(matrix.data, CODES[CODES != 0])


@pytest.mark.parametrize(
    "build",
    [
        lambda: BCOO((jnp.float32([2, -0.5, 1, -1, 1, 9]), make_padded_indices()), shape=(4, 5)),
        lambda: BCOO((jnp.bfloat16(TOP_ACTS), TOP_INDICES[..., None] % 5), shape=(4, 5)),
        lambda: BCSR.from_scipy_sparse(sparse.csr_array(CODES)),
    ],
    ids=["padded BCOO", "batched BCOO", "BCSR"],
)
def test_jax_sparse_codes_are_read(build):
    assert_law_of_codes(from_codes(build()))


def make_padded_indices():
    return jnp.array([*np.argwhere(CODES).tolist(), CODES.shape])


def test_jax_sparse_signals_are_refused_with_the_remedy():
    signals = BCOO.from_scipy_sparse(sparse.coo_array(PLANE.T))
    with pytest.raises(mrc.InputError, match=r"got a BCOO; convert it with todense\(\)"):
        mrc.sample_criterion(PLANE, signals, sparsity=1)


def test_logical_sparse_mat_stays_sparse():
    entries = np.ones(3, bool), ([0, 5, 10**6 - 1], [1, 7, 16_383])
    scipy.io.savemat("codes.mat", {"X": sparse.csc_array(entries, (10**6, 16_384))})
    law = from_codes("codes.mat")
    assert (law.shape, law.atoms.tolist()) == ((10**6, 16_384), [1, 7, 16_383])


def test_top_k_pair_is_read_as_one_matrix():
    np.savez("codes.npz", top_indices=TOP_INDICES, top_acts=np.float16(TOP_ACTS))
    assert_law_of_codes(from_codes("codes.npz"))
    np.savez("columns.npz", top_indices=TOP_INDICES.T, top_acts=TOP_ACTS.T)
    assert_law_of_codes(from_codes("columns.npz", layout="columns"))
    tensors = {
        "layer.top_indices": TOP_INDICES.reshape(2, 2, 2),
        "layer.top_acts": TOP_ACTS.reshape(2, 2, 2).astype(ml_dtypes.bfloat16),
        "W_dec": np.eye(5),
    }
    safetensors.numpy.save_file(tensors, "codes.safetensors")
    assert_law_of_codes(from_codes("codes.safetensors", variable="layer.top_acts"))


def test_top_k_law_fits_any_dictionary_that_has_its_atoms():
    np.savez("codes.npz", top_indices=TOP_INDICES, top_acts=TOP_ACTS)
    law = from_codes("codes.npz")
    law.require_fit((2, 5))
    np.testing.assert_array_equal(law.planted_weights(1, 5), [0.5, 0.5, 0, 0, 0])
    np.testing.assert_array_equal(
        next(law.planted_columns(1, 5, atom_count=5)), next(from_codes(CODES).planted_columns(1, 5))
    )
    with pytest.raises(mrc.InputError, match=r"largest atom index is 2.*p = 2"):
        law.require_fit((2, 2))


@pytest.mark.parametrize(
    ("indices", "message"),
    [(TOP_INDICES - 1, "holds -1"), (TOP_INDICES + 0.5, "integers"), (TOP_INDICES.T, "shape")],
)
def test_invalid_top_k_indices_are_refused(indices, message):
    np.savez("codes.npz", top_indices=indices, top_acts=TOP_ACTS)
    with pytest.raises(mrc.InputError, match=f"top_indices .*{message}"):
        from_codes("codes.npz")


def test_oversized_dense_codes_are_refused_before_they_are_converted(monkeypatch):
    memory_limit = 2**20
    monkeypatch.setattr("mrc_jax.base.memory.host_memory", lambda: memory_limit)
    monkeypatch.setattr("mrc_jax.model.sparse_codes.CHUNK_ENTRIES", 2**12)
    codes = np.broadcast_to(1.0, (1000, 1000))
    tracemalloc.start()
    try:
        with pytest.raises(mrc.InputError, match="GB of memory"):
            from_codes(codes)
        assert tracemalloc.get_traced_memory()[1] < memory_limit
    finally:
        tracemalloc.stop()


def test_layout_is_not_ignored_for_an_array():
    with pytest.raises(mrc.InputError, match="apply only to a file"):
        from_codes(np.tri(3), layout="columns")


def test_command_refuses_to_scale_atoms_that_come_with_codes(run):
    np.save("decoder.npy", PLANE * [1, 2, 3])
    np.save("codes.npy", np.eye(3))
    status, _, errors = run("estimate decoder.npy --coefficients codes.npy")
    assert status == 2
    assert "atoms have length 1 to 3" in errors


def test_top_k_law_gives_the_dense_results_when_the_last_atoms_are_unused():
    np.savez("codes.npz", top_indices=TOP_INDICES, top_acts=TOP_ACTS)
    dictionary, key = random_dictionary(3, 5), jax.random.key(0)
    actual, expected = (
        (
            mrc.estimate(dictionary, law, sparsity=2, samples=256).objective.mean,
            float(mrc.objective(key, dictionary, dictionary, law, sparsity=2, samples=256)),
        )
        for law in (from_codes("codes.npz"), from_codes(CODES))
    )
    assert actual == expected


def test_sweep_refuses_non_unit_atoms_beside_a_file_of_codes(tmp_path):
    np.save(tmp_path / "decoder.npy", 2 * np.eye(3))
    np.save(tmp_path / "codes.npy", np.eye(3))
    spec = {"task": "estimate", "dictionary": tmp_path / "decoder.npy", "sparsity": 1}
    assert mrc.sweep(spec, dry_run=True).remaining == 1
    with pytest.raises(mrc.InputError, match="length"):
        mrc.sweep(spec, coefficients=tmp_path / "codes.npy", dry_run=True)
