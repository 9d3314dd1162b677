"""Converts codes in any dense or sparse format to a float64 CSR matrix, within a memory budget."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import STACK_COMPLEX_PARTS, InputError, integer, real_array

if TYPE_CHECKING:
    import scipy.sparse

#: The number of entries that are processed at a time, which bounds temporary arrays.
CHUNK_ENTRIES = 2**20
# The peak memory of building a law and its derived arrays, apart from the caller's own array.
_BYTES_PER_NONZERO = 64
_BYTES_PER_ROW = 48


def convert_to_csr(codes: Any, name: str) -> "scipy.sparse.csr_array":
    """Returns a copy of (n, p) `codes` with sorted indices, and without duplicates or zeros."""
    from scipy import sparse

    is_jax_sparse = type(codes).__module__.startswith("jax.experimental.sparse")
    if not (is_jax_sparse or sparse.issparse(codes)):
        codes = real_array(codes, name, STACK_COMPLEX_PARTS)
    if len(codes.shape) != 2 or 0 in codes.shape:
        raise InputError(f"{name}: codes are an (n, p) matrix, one a row, got shape {codes.shape}")
    if isinstance(codes, np.ndarray):
        return _convert_dense(codes, name)
    _require_capacity(codes.data.size if is_jax_sparse else codes.nnz, codes.shape[0], name)
    matrix = _convert_jax(codes, name) if is_jax_sparse else _convert_scipy(codes, name)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _require_capacity(nonzero_count: int, row_count: int, name: str) -> None:
    integer(f"{name}: the number of non-zeros", nonzero_count, 0, 2**31 - 1)
    require_memory(
        _BYTES_PER_NONZERO * nonzero_count + _BYTES_PER_ROW * row_count,
        f"{name}: {nonzero_count:,} non-zeros in {row_count:,} rows",
    )


def _convert_values(values: Any, name: str) -> np.ndarray:
    """Returns a float64 copy. SciPy's sparse routines support neither float16 nor bfloat16."""
    return real_array(values, name, STACK_COMPLEX_PARTS).astype(np.float64)


def _convert_dense(codes: np.ndarray, name: str) -> "scipy.sparse.csr_array":
    """Converts a chunk of rows at a time, since `codes` may be a memory map of mostly zeros."""
    from scipy import sparse

    chunk_rows = max(CHUNK_ENTRIES // codes.shape[1], 1)
    chunks, nonzero_count = [], 0
    for start in range(0, len(codes), chunk_rows):
        chunks.append(sparse.csr_array(codes[start : start + chunk_rows].astype(np.float64)))
        nonzero_count += chunks[-1].nnz
        _require_capacity(nonzero_count, len(codes), name)
    return sparse.vstack(chunks, format="csr")


def _convert_scipy(codes: Any, name: str) -> "scipy.sparse.csr_array":
    from scipy import sparse

    if codes.format in ("csr", "csc"):
        parts = _convert_values(codes.data, name), codes.indices.copy(), codes.indptr.copy()
        return sparse.csr_array(type(codes)(parts, shape=codes.shape))
    entries = codes.tocoo(copy=False)
    return sparse.csr_array((_convert_values(entries.data, name), entries.coords), codes.shape)


def _convert_jax(codes: Any, name: str) -> "scipy.sparse.csr_array":
    from jax.experimental.sparse import BCOO, BCSR
    from scipy import sparse

    if not isinstance(codes, BCOO | BCSR):
        raise InputError(f"{name}: convert the {type(codes).__name__} to JAX's BCOO or BCSR")
    entries = codes.to_bcoo() if isinstance(codes, BCSR) else codes
    entries = entries.update_layout(n_batch=0, n_dense=0)
    indices = np.asarray(entries.indices)
    in_bounds = (indices < np.array(codes.shape)).all(axis=1)  # JAX pads with larger indices.
    values = _convert_values(np.asarray(entries.data)[in_bounds], name)
    return sparse.csr_array((values, tuple(indices[in_bounds].T)), codes.shape)
