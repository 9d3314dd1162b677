"""The variables in a MATLAB file. A struct's fields count as variables, called `name.field`."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mrc_jax.base import extras
from mrc_jax.base.validation import InputError
from mrc_jax.files.contents import TEXT, Contents, NonArray, Stored, collect_items, in_memory

if TYPE_CHECKING:
    import h5py  # type: ignore[import-untyped]
    import scipy.sparse

Variables = Iterator[tuple[str, Stored | NonArray]]

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMERIC_CLASSES = {"double", "single", "logical", "sparse", *_INTEGERS}
_DESCRIPTIONS = {"cell": NonArray("a cell"), "char": TEXT, "struct": NonArray("a struct array")}
_OBJECT = NonArray("an object")
_HEADER_BYTES = 128
_HDF5_VERSION = 2  # What `matfile_version` calls version 7.3.


def open_mat(path: Path) -> Contents:
    from scipy.io import matlab

    with path.open("rb") as file:
        _require_mat_header(file.read(_HEADER_BYTES))
        if matlab.matfile_version(file)[0] != _HDF5_VERSION:
            yield collect_items(_variables(path))
            return
        # Given an open file, HDF5 takes no lock, and so does not collide with MATLAB's.
        with extras.require("h5py", "files").File(file, "r") as root:
            yield dict(_hdf5_variables(root, ""))


def _require_mat_header(header: bytes) -> None:
    """Version 4 has a zero among its first four bytes. Later headers end with the byte order."""
    if not (0 in header[:4] or header.startswith(b"MATLAB") or header.endswith((b"IM", b"MI"))):
        kind = "in another binary format" if 0 in header else "text"
        raise InputError(f"it is {kind}, not a MAT-file; in MATLAB or Octave, save it with -v7")


def _variables(path: Path) -> Variables:
    from scipy.io import matlab

    def read(name: str) -> "np.ndarray | scipy.sparse.sparray":
        return matlab.loadmat(path, variable_names=[name], spmatrix=False)[name]

    for name, shape, kind in _whos(path):
        if kind == "struct":
            yield from _fields(name, read(name))
        elif kind not in _NUMERIC_CLASSES:
            yield name, _DESCRIPTIONS.get(kind, _OBJECT)
        elif not name.startswith("__"):  # MATLAB's own record of the objects.
            # `whosmat` reports a logical matrix as "logical" whether it is sparse or dense.
            may_be_sparse = kind in ("sparse", "logical")
            dtype = np.dtype(float if may_be_sparse else kind)
            yield name, Stored(shape, dtype, functools.partial(read, name), not may_be_sparse)


def _whos(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    """Returns each variable's name, shape and class.

    `whosmat` raises TypeError at an object, such as a table or a date, which has no shape. The file
    is then taken apart in memory, so that the other variables can be asked one by one.
    """
    from scipy.io import matlab

    try:
        return matlab.whosmat(path)
    except TypeError:
        with path.open("rb") as file:
            parts = matlab.varmats_from_mat(file)
    variables = []
    for name, part in parts:
        try:
            variables += matlab.whosmat(part)
        except TypeError:
            variables.append((name, (), "object"))
    return variables


def _fields(name: str, value: "np.ndarray | scipy.sparse.sparray") -> Variables:
    from scipy.io import matlab

    if isinstance(value, matlab.MatlabOpaque | matlab.MatlabFunction | matlab.MatlabObject):
        yield name, _OBJECT
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}.{field}", value[field].item())
    elif value.dtype.kind in "biufc":
        yield name, in_memory(value)
    else:
        yield name, _DESCRIPTIONS[{"O": "cell", "U": "char"}.get(value.dtype.kind, "struct")]


def _hdf5_variables(group: "h5py.Group", prefix: str) -> Variables:
    """Version 7.3 is HDF5, with each array's axes reversed."""
    for key, item in group.items():
        if key.startswith("#"):  # The contents of cells and objects.
            continue
        name, is_group = prefix + key, hasattr(item, "items")
        default = "struct" if is_group or item.dtype.kind == "O" else "double"
        kind = np.asarray(item.attrs.get("MATLAB_class", default)).astype(str).item()
        if "MATLAB_sparse" in item.attrs:
            shape = int(item.attrs["MATLAB_sparse"]), len(item["jc"]) - 1
            read = functools.partial(_hdf5_sparse, item, shape)
            yield name, Stored(shape, np.dtype(float), read, is_dense_copy=False)
        elif kind == "struct" and is_group:
            yield from _hdf5_variables(item, f"{name}.")
        elif kind not in _NUMERIC_CLASSES:
            yield name, _DESCRIPTIONS.get(kind, _OBJECT)
        elif "MATLAB_empty" in item.attrs:  # The dataset holds the shape.
            yield name, NonArray("empty", may_contain_matrix=False)
        else:
            yield name, Stored(item.shape[::-1], item.dtype, functools.partial(_hdf5_dense, item))


def _hdf5_dense(dataset: "h5py.Dataset") -> np.ndarray:
    values = dataset[()].T
    return values["real"] + 1j * values["imag"] if values.dtype.names else values


def _hdf5_sparse(group: "h5py.Group", shape: tuple[int, int]) -> "scipy.sparse.sparray":
    import scipy.sparse

    starts = group["jc"][()].astype(int)
    if not starts.any():  # A matrix of zeros stores no values and no rows.
        return scipy.sparse.csc_array(shape)
    rows = group["ir"][()].astype(int)
    return scipy.sparse.csc_array((_hdf5_dense(group["data"]), rows, starts), shape)
