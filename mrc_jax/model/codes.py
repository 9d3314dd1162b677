"""The law of a user's own codes."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from mrc_jax.base.validation import InputError, one_of
from mrc_jax.model.laws import Law
from mrc_jax.model.sparse_codes import CHUNK_ENTRIES, convert_to_csr

# The largest coefficient of given codes must lie within this factor of one, for float32's sake.
_CODE_RANGE = 1e6
# S defaults to the largest number of non-zeros only if that is at most this multiple of the median.
_MAX_COUNT_RATIO = 2
# An entry under this fraction of its code's largest is a residue, which these counts leave out.
_RESIDUE = 1e-4
# The cost of a multiplication in SciPy's sparse matrix product, relative to one in BLAS.
_SPARSE_PRODUCT_COST = 256


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Codes(Law):
    """Each signal is one of n given rows, all equally likely.

    Attributes:
        shape: (n, p).
        starts: (n + 1,) where each row begins in the next two.
        atoms: Those of each row's non-zeros, largest first.
        values: The non-zeros.
        in_order: Whether sample i is row i, in place of one at random.
        allows_more_atoms: Whether `shape[1]` is only a lower bound on p, as for top-k codes.
    """

    name: str
    shape: tuple[int, int]
    starts: np.ndarray
    atoms: np.ndarray
    values: np.ndarray
    random_signs: bool = False
    in_order: bool = False
    _weights: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)
    allows_more_atoms: bool = False

    @functools.cached_property
    def envelope(self) -> np.ndarray:
        largest = np.zeros(len(self.counts) - 1)
        np.maximum.at(largest, self._ranks(), np.abs(self.values))
        return largest

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(np.diff(self.starts)) / self.shape[0]

    @functools.cached_property
    def longest(self) -> float:
        return float(np.sqrt(self._matrix(self.values**2).sum(axis=1).max()))

    @functools.cached_property
    def max_l1_norm(self) -> float:
        return float(self._matrix(np.abs(self.values)).sum(axis=1).max())

    @property
    def min_probability(self) -> float:
        return 1 / self.shape[0]

    def get_default_sparsity(self) -> int:
        """Returns k, unless a few long codes or a rounding residue decide it."""
        median_count, max_count = self._significant_counts
        if len(self) > min(_MAX_COUNT_RATIO * median_count, max_count):
            raise InputError(
                f"{self.name}: the longest code has {len(self):,} non-zeros, but a typical one has"
                f" {median_count:g} above {_RESIDUE:g} of its largest; give sparsity"
            )
        return len(self)

    @functools.cached_property
    def _significant_counts(self) -> tuple[float, int]:
        """The median and the maximum of the entries that are no residue, in the non-zero codes."""
        lengths, magnitudes = np.diff(self.starts), np.abs(self.values)
        starts, lengths = self.starts[:-1][lengths > 0], lengths[lengths > 0]
        is_significant = magnitudes > np.repeat(_RESIDUE * magnitudes[starts], lengths)
        counts = np.add.reduceat(is_significant, starts, dtype=np.int64)
        return float(np.median(counts)), int(counts.max())

    @functools.cached_property
    def typical(self) -> float:
        """The root mean square of ‖x‖."""
        return float(np.linalg.norm(self.values)) / self.shape[0] ** 0.5

    @functools.cached_property
    def sequences(self) -> list[np.ndarray]:
        sizes = np.abs(self.values)
        return [sizes[:1]] if np.all(sizes == sizes[0]) else []

    def planted_weights(self, sparsity: int, atoms: int) -> np.ndarray:
        if sparsity not in self._weights:
            planted = np.abs(self.values) * (self._ranks() < sparsity)
            self._weights[sparsity] = np.bincount(self.atoms, planted, atoms) / self.shape[0]
        return self._weights[sparsity]

    def planted_columns(
        self, sparsity: int, rows: int, atom_count: int | None = None
    ) -> Iterator[np.ndarray]:
        p = atom_count or self.shape[1]
        signs = self._matrix(np.sign(self.values) * (self._ranks() < sparsity), p).tocsc()
        signs.eliminate_zeros()
        codes = self._matrix(self.values / self.shape[0], p)
        row_lengths = np.diff(self.starts).astype(np.float64)
        sparse_cost = _SPARSE_PRODUCT_COST * (row_lengths @ np.minimum(row_lengths, sparsity))
        use_blas = self.shape[0] * p**2 < sparse_cost
        for start in range(0, p, rows):
            tile = signs[:, start : start + rows].T
            yield _multiply_as_dense(tile, codes) if use_blas else (tile @ codes).toarray()

    def require_fit(self, shape: tuple[int, int]) -> None:
        if self.allows_more_atoms:
            if self.shape[1] > shape[1]:
                raise InputError(
                    f"{self.name}: the largest atom index is {self.shape[1] - 1}, and must be less"
                    f" than p = {shape[1]}, the number of atoms"
                )
        elif self.shape[1] != shape[1]:
            hint = "; codes go in rows, so transpose them" * (self.shape[0] == shape[1])
            raise InputError(
                f"{self.name}: each row has {self.shape[1]} entries, and must have one for each of"
                f" the p = {shape[1]} atoms{hint}"
            )

    def _ranks(self) -> np.ndarray:
        ranks = np.arange(len(self.values), dtype=self.starts.dtype)
        ranks -= np.repeat(self.starts[:-1], np.diff(self.starts))
        return ranks

    def _matrix(self, values: np.ndarray, atom_count: int | None = None) -> Any:
        """Returns the CSR matrix of the codes' pattern with `values`, which are not copied."""
        from scipy import sparse

        shape = self.shape[0], atom_count or self.shape[1]
        return sparse.csr_array((values, self.atoms, self.starts), shape)

    @property
    def _arrays(self) -> Iterable[np.ndarray]:
        return self.starts, self.atoms, self.values


def from_codes(
    codes: Any, signs: str = "kept", *, name: str = "codes", allows_more_atoms: bool = False
) -> Law:
    """Returns the law of the rows of an (n, p) array or sparse matrix. Errors use `name`."""
    random_signs = one_of("signs", signs, "kept", "random") == "random"
    matrix = convert_to_csr(codes, name)
    _require_valid_range(matrix, name)
    _sort_rows_by_magnitude(matrix)
    return Codes(
        name + " (random signs)" * random_signs,
        matrix.shape,
        matrix.indptr.astype(np.uint32),
        matrix.indices.astype(np.uint32),
        np.abs(matrix.data) if random_signs else matrix.data,
        random_signs,
        allows_more_atoms=allows_more_atoms,
    )


def _require_valid_range(matrix: Any, name: str) -> None:
    """Refuses a CSR `matrix` whose largest magnitude is 0, not finite or out of range."""
    if not matrix.nnz:
        raise InputError(f"{name}: every code is zero; give one with a non-zero at least")
    if matrix.indices.max() >= 2**32:
        raise InputError(f"{name}: the atom index {matrix.indices.max()} exceeds 2**32 - 1")
    largest_index = np.argmax(np.abs(matrix.data))  # NaN counts as the largest.
    if not np.isfinite(largest := matrix.data[largest_index]):
        row = np.searchsorted(matrix.indptr, largest_index, side="right") - 1
        position = f"row {row}, column {matrix.indices[largest_index]}"
        raise InputError(f"{name}: the entry at {position} is {largest}, not finite")
    if not 1 / _CODE_RANGE <= abs(largest) <= _CODE_RANGE:
        raise InputError(
            f"{name}: the largest entry has size {abs(largest):.3g}; scale the codes, and any"
            f" noise, so that it lies between {1 / _CODE_RANGE:g} and {_CODE_RANGE:g}"
        )


def _sort_rows_by_magnitude(matrix: Any) -> None:
    """Sorts each row of a CSR `matrix` in place by decreasing magnitude. The sort is stable.

    Rows of equal length are sorted together as a dense array, which takes O(nnz log k) time.
    """
    row_lengths = np.diff(matrix.indptr)
    rows_by_length = np.argsort(row_lengths, kind="stable")
    for rows in np.split(rows_by_length, np.flatnonzero(np.diff(row_lengths[rows_by_length])) + 1):
        length = int(row_lengths[rows[0]])
        chunk_rows = max(CHUNK_ENTRIES // max(length, 1), 1)
        for start in range(0, len(rows), chunk_rows):
            row_starts = matrix.indptr[rows[start : start + chunk_rows], None]
            targets = row_starts + np.arange(length)
            sources = row_starts + np.argsort(-np.abs(matrix.data[targets]), kind="stable")
            matrix.data[targets] = matrix.data[sources]
            matrix.indices[targets] = matrix.indices[sources]


def _multiply_as_dense(left: Any, right: Any) -> np.ndarray:
    """Returns the dense product of two sparse matrices, by BLAS on chunks of the inner axis."""
    left, product = left.tocsc(), np.zeros((left.shape[0], right.shape[1]))
    chunk_rows = max(CHUNK_ENTRIES // right.shape[1], 1)
    for start in range(0, right.shape[0], chunk_rows):
        inner = slice(start, start + chunk_rows)
        product += left[:, inner].toarray() @ right[inner].toarray()
    return product
