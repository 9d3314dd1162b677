"""Sparse matrices that are stored as several named arrays."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np

from mrc_jax.base.validation import InputError
from mrc_jax.files.contents import Items, Stored

if TYPE_CHECKING:
    import scipy.sparse

#: The names of top-k codes' two arrays. The matrix that they form has the name of the values.
TOP_INDICES = "top_indices"
TOP_VALUES = "top_acts"

# The members that `save_npz` writes in SciPy and in pydata/sparse, besides `data` and `shape`.
_INDEX_MEMBERS = {"indices", "indptr", "offsets", "row", "col", "coords"}
_METADATA_MEMBERS = {"format", "_is_array", "fill_value"}


def is_sparse_archive(names: Collection[str]) -> bool:
    """Whether an `.npz` file with these member `names` is one sparse matrix and nothing else."""
    members = set(names) - _METADATA_MEMBERS
    has_format = "format" in names or "coords" in names
    return has_format and {"data", "shape"} < members <= {"data", "shape"} | _INDEX_MEMBERS


def read_sparse_archive(
    names: Collection[str], read_member: Callable[[str], np.ndarray]
) -> "scipy.sparse.sparray":
    """Returns the matrix in a sparse archive. `scipy.sparse.load_npz` fails on float16 data."""
    import scipy.sparse

    if "fill_value" in names and (fill_value := read_member("fill_value")) != 0:
        raise InputError(f"the sparse matrix has fill_value {fill_value}; save it as a dense array")
    sparse_format = read_member("format").astype(str).item() if "format" in names else "coo"
    data, shape = _widen_values(read_member("data")), tuple(read_member("shape").tolist())
    indices = {name: read_member(name) for name in _INDEX_MEMBERS if name in names}
    if any(array.dtype.kind not in "iu" for array in indices.values()):
        raise InputError("the sparse matrix has indices that are not integers")
    if sparse_format == "coo":
        coordinates = indices["coords"] if "coords" in names else (indices["row"], indices["col"])
        return scipy.sparse.coo_array((data, tuple(coordinates)), shape)
    if sparse_format == "dia":
        return scipy.sparse.dia_array((data, indices["offsets"]), shape)
    compressed_array = getattr(scipy.sparse, f"{sparse_format}_array")
    return compressed_array((data, indices["indices"], indices["indptr"]), shape)


def merge_top_k(items: Items, transpose: bool) -> Items:
    """Returns `items` with any pair `PREFIXtop_indices`, `PREFIXtop_acts` as one sparse matrix.

    The last axis of the pair holds a code's k entries, or the first if `transpose`.
    """
    merged = dict(items)
    for name, values in items.items():
        indices_name = name.removesuffix(TOP_VALUES) + TOP_INDICES
        indices = items.get(indices_name)
        if name.endswith(TOP_VALUES) and isinstance(values, Stored) and isinstance(indices, Stored):
            merged[name] = _pair_top_k(indices, values, transpose)
            del merged[indices_name]
    return merged


def _pair_top_k(indices: Stored, values: Stored, transpose: bool) -> Stored:
    def read_matrix() -> "scipy.sparse.sparray":
        arrays = np.asarray(indices.read()), np.asarray(values.read())
        return _build_top_k_matrix(*(array.T if transpose else array for array in arrays))

    return values._replace(read=read_matrix, is_top_k=True)


def _build_top_k_matrix(indices: np.ndarray, values: np.ndarray) -> "scipy.sparse.sparray":
    """Returns a CSR matrix with as many columns as the largest index of a non-zero requires."""
    import scipy.sparse

    if indices.shape != values.shape or values.ndim < 2 or not values.size:
        raise InputError(
            f"{TOP_INDICES} and {TOP_VALUES} must both have shape (..., k), got {indices.shape} and"
            f" {values.shape}"
        )
    if indices.dtype.kind not in "iu":
        raise InputError(f"{TOP_INDICES} must hold integers, got {indices.dtype}")
    is_nonzero = values.astype(bool)  # Padding has the value 0, at any index.
    columns, data = indices[is_nonzero], _widen_values(values[is_nonzero])
    if columns.min(initial=0) < 0:
        raise InputError(f"{TOP_INDICES} holds {columns.min()}, but an index must be at least 0")
    row_starts = np.concatenate([[0], np.cumsum(is_nonzero.sum(axis=-1))])
    shape = len(row_starts) - 1, int(columns.max(initial=0)) + 1
    return scipy.sparse.csr_array((data, columns, row_starts), shape)


def _widen_values(values: np.ndarray) -> np.ndarray:
    """Returns `values` in a native type that SciPy's sparse routines support, without rounding."""
    dtype = np.float32 if np.can_cast(values.dtype, np.float32) else values.dtype.newbyteorder("=")
    return values.astype(dtype, copy=False)
