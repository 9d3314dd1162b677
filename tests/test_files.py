"""Binary files as people save them give the clean matrix, or an error that names the cause."""

import json
import struct
import zipfile
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from reference import PLANE, random_dictionary, unit

import mrc_jax as mrc
from mrc_jax.files.reading import read_dictionary, read_input, read_signals

ATOMS = random_dictionary(4, 6)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_v73(path, **arrays):
    """Writes MATLAB's HDF5 layout: a header block, reversed axes, and sparse columns."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            if scipy.sparse.issparse(array):
                item = file.create_group(name)
                item.attrs["MATLAB_sparse"] = np.uint64(array.shape[0])
                item["jc"] = np.uint64(array.indptr)
                if array.data.size:
                    item.update(data=array.data, ir=np.uint64(array.indices))
            else:
                item = file.create_dataset(name, data=array.T)
            item.attrs["MATLAB_class"] = np.bytes_("char" if array.dtype == np.uint16 else "double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


WRITERS = {
    "fortran.npy": lambda f: np.save(f, np.asfortranarray(ATOMS)),
    "settings.npz": lambda f: np.savez_compressed(f, D=ATOMS, S=3, c=[1, 2], notes="K-SVD"),
    "sparse.npz": lambda f: scipy.sparse.save_npz(f, scipy.sparse.csr_array(ATOMS)),
    "v5.mat": lambda f: scipy.io.savemat(f, {"D": ATOMS, "S": 3, "name": ["ab", "cd"]}),
    "sparse.mat": lambda f: scipy.io.savemat(f, {"D": scipy.sparse.csc_array(ATOMS)}),
    "struct.mat": lambda f: scipy.io.savemat(f, {"out": {"D": ATOMS, "error": 0.1}}),
    "v73.mat": lambda f: save_v73(f, D=ATOMS, name=np.ones((2, 2), np.uint16)),
    "sparse73.mat": lambda f: save_v73(f, D=scipy.sparse.csc_array(ATOMS)),
    "a.safetensors": lambda f: safetensors.numpy.save_file({"W": ATOMS, "b": ATOMS[0]}, f),
}
NOTES = {
    "settings.npz": "read D (4 x 6), and left out S (a scalar), c (2), notes (text)",
    "v5.mat": "read D (4 x 6), and left out S (1 x 1), name (text)",
    "struct.mat": "read out.D (4 x 6), and left out out.error (1 x 1)",
    "v73.mat": "read D (4 x 6), and left out name (text)",
    "a.safetensors": "read W (4 x 6), and left out b (6)",
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_matrix(name, caplog):
    WRITERS[name](name)
    path = Path(name).rename(name.upper())
    np.testing.assert_allclose(mrc.load_dictionary(path), ATOMS, atol=1e-15)
    np.testing.assert_allclose(mrc.load_signals(path, layout="columns"), ATOMS.T, atol=1e-15)
    assert caplog.messages == [f"{path}: {NOTES[name]}"] * 2 if name in NOTES else not caplog.text


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short(run, name):
    WRITERS[name](name)
    Path(name).write_bytes(Path(name).read_bytes()[:-150])
    status, _, errors = run(f"guarantees {name} -S 1")
    assert (status, errors.count("\n")) == (2, 1)
    assert name in errors


def test_several_matrices_and_atoms_in_rows(run):
    weights = {"W_enc": 2 * ATOMS, "W_dec": np.ascontiguousarray(ATOMS.T, ml_dtypes.bfloat16)}
    safetensors.numpy.save_file(weights, "sae.safetensors")
    assert "W_dec (6 x 4), W_enc (4 x 6)" in run("guarantees sae.safetensors -S 1")[2]
    assert "did you mean W_dec" in run("guarantees sae.safetensors -S 1 --variable wdec")[2]
    assert "--layout" in run("guarantees sae.safetensors -S 1 --variable W_dec")[2]
    output = run("guarantees sae.safetensors -S 1 --variable W_dec --layout rows --json")[1]
    mu = np.abs(ATOMS.T @ ATOMS - np.eye(6)).max()
    assert json.loads(output)["mu"] == pytest.approx(mu, abs=0.01)
    points = [{"variable": "W_dec", "layout": "rows"}, {"variable": "W_enc"}]
    keys = {"task": "guarantees", "dictionary": "sae.safetensors", "sparsity": 1, "out": "out"}
    assert [row["mu"] for row in mrc.sweep(points=points, **keys).rows] == pytest.approx(
        [mu] * 2, abs=0.01
    )


def test_what_is_done_to_a_file_is_said(caplog):
    bank = np.random.default_rng(0).integers(1, 256, (3, 3, 5), np.uint8)
    np.save("bank.npy", bank)
    np.testing.assert_allclose(mrc.load_dictionary("bank.npy"), unit(bank.reshape(9, 5)))
    assert all(word in caplog.text for word in ("flattened", "uint8", "scaled"))
    np.save("filters.npy", bank.transpose(2, 0, 1))
    with pytest.raises(mrc.InputError, match="layout"):
        mrc.load_dictionary("filters.npy")
    filters = mrc.load_dictionary("filters.npy", layout="rows")
    np.testing.assert_allclose(filters, unit(bank.reshape(9, 5)))


@pytest.mark.parametrize("name", ["a.npy", "a.MAT", "a.csv"])
def test_a_saved_dictionary_reads_back(name, monkeypatch):
    mrc.save_dictionary(name, np.asfortranarray(ATOMS))
    np.testing.assert_array_equal(mrc.load_signals(name, layout="rows"), ATOMS)

    def fail(_):
        raise OSError("the disk is full")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="full"):
        mrc.save_dictionary(name, PLANE)
    np.testing.assert_allclose(mrc.load_dictionary(name), ATOMS, atol=1e-15)
    assert [path.name for path in Path().iterdir()] == [name]


def test_signals_are_mapped_and_their_layout_is_never_guessed():
    np.save("tall.npy", ATOMS.T)
    assert not mrc.load_signals("tall.npy").flags.owndata
    np.save("wide.npy", ATOMS)
    with pytest.raises(mrc.InputError, match="layout"):
        mrc.load_signals("wide.npy")
    np.save("patches.npy", np.ones((8, 8, 3, 100)))
    with pytest.raises(mrc.InputError, match=r"\(n, m\) matrix, one a row"):
        mrc.load_signals("patches.npy")


def test_notes_are_returned_to_a_caller_that_logs_them_itself(caplog):
    np.savez("a.npz", D=ATOMS, S=3)
    notes = ["a.npz: read D (4 x 6), and left out S (a scalar)"]
    assert read_dictionary("a.npz", None, None)[1] == notes
    assert read_signals("a.npz", None, "rows")[1] == notes
    assert read_signals("a.npz", "D", "rows")[1] == []
    assert not caplog.text


@pytest.mark.parametrize("name", ["a.npy", "a.csv"])
def test_a_variable_that_the_format_cannot_use_is_noted(name, caplog):
    mrc.save_dictionary(name, ATOMS)
    mrc.load_dictionary(name, variable="D")
    assert "variable (--variable) was not used" in caplog.text


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_matrix_of_a_type_that_numpy_cannot_store_is_never_passed_over(dtype):
    decoder = ATOMS.T.astype(getattr(ml_dtypes, dtype))
    np.savez("sae.npz", W_dec=decoder, W_enc=np.float32(ATOMS))
    with pytest.raises(mrc.InputError, match=r"several.* W_dec \(.*\), W_enc \(4 x 6\)"):
        mrc.load_dictionary("sae.npz")
    np.save("decoder.npy", decoder)
    for name in ("sae.npz", "decoder.npy"):
        with pytest.raises(mrc.InputError, match="save it as float32"):
            mrc.load_dictionary(name, variable="W_dec")


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_safetensors(dtype):
    weights = ATOMS.astype(getattr(ml_dtypes, dtype), order="C")
    safetensors.numpy.save_file({"b": ATOMS[0], "W": weights}, "a.safetensors")
    signals = mrc.load_signals("a.safetensors", layout="rows")
    np.testing.assert_array_equal(signals, weights.astype(float))


def test_an_archive_with_a_member_that_is_no_array():
    np.savez("a.npz", D=ATOMS)
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("config.json", "{}")
    np.testing.assert_allclose(mrc.load_dictionary("a.npz", variable="D"), ATOMS)
    with pytest.raises(mrc.InputError, match=r"D \(4 x 6\), config.json"):
        mrc.load_dictionary("a.npz")
    with zipfile.ZipFile("a.npz", "a") as archive:
        archive.writestr("E.npy", "damaged")
    with pytest.raises(mrc.InputError, match=r"D \(4 x 6\), E \(unreadable\)"):
        mrc.load_dictionary("a.npz")


def test_arrays_named_like_a_sparse_matrix_s_parts():
    np.savez("a.npz", data=ATOMS, shape=ATOMS.shape, format="columns")
    np.testing.assert_allclose(mrc.load_dictionary("a.npz"), ATOMS)


def test_a_pickle_is_named():
    np.save("a.npy", np.array([{}]))
    with pytest.raises(mrc.InputError, match="a pickle, which is never loaded"):
        mrc.load_dictionary("a.npy")


@pytest.mark.parametrize("prefix", ["", "out."])
def test_a_cell_beside_a_matrix(prefix):
    variables = {"D": np.array([ATOMS, "ksvd"], object), "curves": PLANE}
    scipy.io.savemat("a.mat", {"out": variables} if prefix else variables)
    np.testing.assert_allclose(mrc.load_dictionary("a.mat", variable=f"{prefix}curves"), PLANE)
    with pytest.raises(mrc.InputError, match=rf"curves \(2 x 3\), {prefix}D \(a cell\)"):
        mrc.load_dictionary("a.mat")
    with pytest.raises(mrc.InputError, match="D is a cell"):
        mrc.load_dictionary("a.mat", variable=f"{prefix}D")


def mat_element(kind, payload):
    """Returns a data element of a version 5 MAT-file: type, size, and bytes padded to eight."""
    return struct.pack("=II", kind, len(payload)) + payload + bytes(-len(payload) % 8)


def test_a_mat_file_that_also_holds_objects():
    int8, int32, uint32, matrix, uint32_class, opaque_class = 1, 5, 6, 14, 13, 17
    reference = [
        mat_element(uint32, struct.pack("=II", uint32_class, 0)),
        mat_element(int32, struct.pack("=ii", 6, 1)),
        mat_element(int8, b""),
        mat_element(uint32, struct.pack("=6I", 0xDD000000, 2, 1, 1, 1, 1)),
    ]
    table = [
        mat_element(uint32, struct.pack("=II", opaque_class, 0)),
        *(mat_element(int8, text) for text in (b"results", b"MCOS", b"table")),
        mat_element(matrix, b"".join(reference)),
    ]
    scipy.io.savemat("a.mat", {"D": ATOMS}, do_compression=True)
    plain = Path("a.mat").read_bytes()
    Path("a.mat").write_bytes(plain[:128] + mat_element(matrix, b"".join(table)) + plain[128:])
    np.testing.assert_allclose(mrc.load_dictionary("a.mat", variable="D"), ATOMS)
    with pytest.raises(mrc.InputError, match=r"\(an object\)"):
        mrc.load_dictionary("a.mat")


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"# Created by Octave\n# name: D\n# type: matrix\n" + b" 1 0 0.6\n" * 20, "text"),
        (b" 1.0e+00 0.0e+00\n", "text"),
        (b"Octave-1-L\0\1\0\0\0D", "in another binary format"),
    ],
)
def test_a_mat_file_in_another_format(content, kind):
    Path("a.mat").write_bytes(content)
    with pytest.raises(mrc.InputError, match=f"it is {kind}.* -v7"):
        mrc.load_dictionary("a.mat")


def test_a_sparse_matrix_of_zeros_in_version_73():
    save_v73("a.mat", D=scipy.sparse.csc_array((3, 2)))
    np.testing.assert_array_equal(mrc.load_signals("a.mat"), np.zeros((3, 2)))


def test_a_version_73_file_that_another_program_has_locked():
    fcntl = pytest.importorskip("fcntl")
    save_v73("a.mat", D=ATOMS)
    with open("a.mat", "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        np.testing.assert_allclose(mrc.load_dictionary("a.mat"), ATOMS)


@pytest.mark.parametrize(("part", "place", "value"), [("indices", 3, 10**9), ("indptr", -1, 0)])
@pytest.mark.parametrize("name", ["v5.mat", "v73.mat", "a.npz"])
def test_a_sparse_matrix_with_one_index_changed(name, part, place, value):
    matrix = scipy.sparse.csc_array(ATOMS)
    scipy.io.savemat("v5.mat", {"D": matrix})
    whole = getattr(matrix, part).tobytes()
    getattr(matrix, part)[place] = value
    damaged = Path("v5.mat").read_bytes().replace(whole, getattr(matrix, part).tobytes())
    Path("v5.mat").write_bytes(damaged)
    save_v73("v73.mat", D=matrix)
    scipy.sparse.save_npz("a.npz", matrix)
    with pytest.raises(mrc.InputError, match=r"not a whole .* must be"):
        mrc.load_dictionary(name)


@pytest.mark.parametrize("load", [mrc.load_dictionary, mrc.load_signals])
def test_a_nul_in_a_name(load):
    with pytest.raises(mrc.InputError, match=r"^'a\\x00\.csv': .* NUL character$"):
        load("a\0.csv")


def test_float8_whose_scales_lie_beside_it_is_refused():
    tensors = {"W": ATOMS.astype(ml_dtypes.float8_e4m3fn), "W_scale": np.arange(1.0, 5)}
    safetensors.numpy.save_file(tensors, "a.safetensors")
    with pytest.raises(mrc.InputError, match="apply them"):
        mrc.load_dictionary("a.safetensors")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_file_saved_twice_is_refused_with_unread_byte_count(name, save):
    with open(name, "wb") as file:
        save(file, ATOMS)
        byte_count = file.tell()
        save(file, 2 * ATOMS)
    with pytest.raises(mrc.InputError, match=f"by {byte_count} unread bytes"):
        mrc.load_dictionary(name)


def test_mat_variable_saved_twice_is_refused():
    with open("a.mat", "wb") as file:
        scipy.io.savemat(file, {"D": ATOMS})
        scipy.io.savemat(file, {"D": PLANE})
    with pytest.raises(mrc.InputError, match="several items named 'D'"):
        mrc.load_dictionary("a.mat", variable="D")


def test_matrix_beside_pickled_matrix_requires_variable():
    np.savez("a.npz", D=np.array(scipy.sparse.csr_array(ATOMS), object), curves=PLANE)
    with pytest.raises(mrc.InputError, match=r"curves \(2 x 3\), D \(a pickle"):
        mrc.load_dictionary("a.npz")


def test_pydata_sparse_archive_is_read_as_its_matrix():
    entries = scipy.sparse.coo_array(ATOMS)
    members = {"coords": entries.coords, "data": entries.data, "shape": entries.shape}
    for metadata in ({}, {"fill_value": 0.0}):
        np.savez("a.npz", **members, **metadata)
        np.testing.assert_allclose(mrc.load_dictionary("a.npz"), ATOMS)
    np.savez("a.npz", **members, fill_value=0.5)
    with pytest.raises(mrc.InputError, match=r"fill_value 0\.5"):
        mrc.load_dictionary("a.npz")


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_sparse_archive_with_float16_data_is_read(sparse_format):
    matrix = scipy.sparse.csr_array(ATOMS).asformat(sparse_format)
    matrix.data = matrix.data.astype(np.float16)
    scipy.sparse.save_npz("a.npz", matrix)
    np.testing.assert_array_equal(mrc.load_signals("a.npz", layout="rows"), np.float16(ATOMS))


@pytest.mark.parametrize(
    "others", [{"values": np.ones(3)}, {"step": np.ones(2)}, {"zero_point": 3, "scale": 0.1}]
)
def test_integer_matrix_beside_its_possible_encoding_requires_variable(others):
    integers = np.int8([[5, 0, 3], [0, 5, 4]])
    np.savez("a.npz", W=integers, **others)
    with pytest.raises(mrc.InputError, match="sparse indices or quantised values"):
        mrc.load_dictionary("a.npz")
    np.testing.assert_allclose(mrc.load_dictionary("a.npz", variable="W"), PLANE)
    np.savez("a.npz", W=integers, S=2, errors=np.ones(7))
    np.testing.assert_allclose(mrc.load_dictionary("a.npz"), PLANE)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_safetensors_signals_are_memory_mapped(dtype, monkeypatch):
    signals = ATOMS.T.astype(dtype, order="C")
    safetensors.numpy.save_file({"bias": np.ones(3), "signals": signals}, "a.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr("mrc_jax.base.memory.host_memory", lambda: 1)
        loaded = mrc.load_signals("a.safetensors")
    assert isinstance(loaded.base, np.memmap)
    assert loaded.dtype == dtype
    actual, expected = (
        mrc.sample_criterion(ATOMS, x, sparsity=1) for x in (loaded, signals.astype(float))
    )
    assert actual.mean == expected.mean


def test_memory_estimate_uses_the_stored_dtype(monkeypatch):
    signals = np.ones((100, 4), np.float16)
    np.savez("a.npz", signals)
    monkeypatch.setattr("mrc_jax.base.memory.host_memory", lambda: 2 * signals.nbytes)
    assert mrc.load_signals("a.npz").shape == signals.shape
    monkeypatch.setattr("mrc_jax.base.memory.host_memory", lambda: signals.nbytes)
    with pytest.raises(mrc.InputError, match="GB of memory"):
        mrc.load_signals("a.npz")


@pytest.mark.parametrize(
    "command",
    [
        "estimate plane.npy --signals complex.npy -S 1",
        "estimate plane.npy --coefficients complex.npy -S 1",
    ],
)
def test_complex_input_error_names_no_unavailable_option(run, command):
    np.save("complex.npy", np.eye(3) * 1j)
    status, _, errors = run(command)
    assert status == 2
    assert "complex" in errors.split("complex.npy:")[1]
    assert "real-form" not in errors


def test_groups_error_names_no_unavailable_option():
    np.savez("groups.npz", subject=[1, 2], day=[1, 1])
    with pytest.raises(mrc.InputError, match=r"save the labels in a file of their own: subject"):
        read_input("groups", "groups.npz", "", {})
