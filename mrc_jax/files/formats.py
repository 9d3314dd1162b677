"""The arrays in a file of each format. Only the one that is selected is read."""

import contextlib
import functools
import json
import math
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from mrc_jax.base import extras
from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import InputError, checked_path
from mrc_jax.files.contents import (
    QUANTIZATION_PARAMETER,
    TEXT,
    UNNAMED,
    Contents,
    Items,
    NonArray,
    Stored,
    collect_items,
    in_memory,
    select_array,
    unreadable,
)
from mrc_jax.files.matlab import open_mat
from mrc_jax.files.sparse import is_sparse_archive, read_sparse_archive
from mrc_jax.files.text import read_table

_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
_SAVE_AGAIN = "save it as float32"
# The names of safetensors' types in NumPy, once ml_dtypes has been imported.
_TENSOR_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class LoadedArray(NamedTuple):
    """A file's array, notes on what was left out, and whether it was stored as top-k codes."""

    array: Any
    notes: list[str]
    is_top_k: bool = False


def read_array(
    path: Path,
    variable: str | None,
    read_text: Callable[[Path], tuple[np.ndarray, list[str]]] = read_table,
    keep_sparse: bool = False,
    merge_items: Callable[[Items], Items] = dict,
) -> LoadedArray:
    """Reads the file's one matrix, or the array called `variable`.

    `.npy` and `.safetensors` files are memory-mapped. A sparse matrix is made dense, unless
    `keep_sparse`. `merge_items` combines a binary file's items before one is selected.
    """
    suffix, suffixes = checked_path(path).suffix.lower(), (*_READERS, *_TEXT_SUFFIXES)
    if suffix not in suffixes:
        raise InputError(f"{path}: the formats that can be read are {', '.join(suffixes)}")
    try:
        if not path.stat().st_size:
            raise InputError("the file is empty")
        if suffix in _TEXT_SUFFIXES:
            table, left_out = read_text(path)
            _, notes = select_array({UNNAMED: in_memory(table)}, variable)
            return LoadedArray(table, notes + [f"left out {'; '.join(left_out)}"] * bool(left_out))
        with contextlib.contextmanager(_READERS[suffix])(path) as items:
            # MATLAB's indices start at 1, so its arrays are not merged.
            selected, notes = select_array(
                items if suffix == ".mat" else merge_items(items), variable
            )
            if selected.is_dense_copy:
                _require_dense_memory(selected.shape or (), selected.dtype)
            array = _checked(selected.read())
            if not (keep_sparse or isinstance(array, np.ndarray)):
                _require_dense_memory(array.shape, array.dtype)
                array = array.toarray()
            return LoadedArray(array, notes, selected.is_top_k)
    except (extras.MissingExtraError, MemoryError):
        raise
    except InputError as error:
        cause = str(error)
    except Exception as error:  # A damaged file fails in many ways.
        if suffix in _TEXT_SUFFIXES and isinstance(error, UnicodeDecodeError):
            cause = "it is not UTF-8 text; save it as CSV UTF-8"
        else:
            damaged = f"not a whole {suffix} file of numbers ({error})"
            cause = getattr(error, "strerror", None) or damaged
    raise InputError(f"{path}: {cause}")


def _require_dense_memory(shape: tuple[int, ...], dtype: np.dtype) -> None:
    """Refuses an array that does not fit in memory beside the reader's buffer of the same size."""
    require_memory(2 * dtype.itemsize * math.prod(shape), f"an array of shape {shape}")


def _checked(array: Any) -> Any:
    # SciPy follows a compressed matrix's indices unchecked, even out of its memory.
    if hasattr(array, "check_format"):
        array.check_format(full_check=True)
        if (np.diff(array.indptr) < 0).any():  # That check skips this where the last one is 0.
            raise ValueError("indptr must be a non-decreasing sequence")
    return array


def _read_npy_header(
    file: IO[bytes], file_size: int, name: str, read: Callable[[], np.ndarray], is_dense_copy: bool
) -> Stored | NonArray:
    """Returns the item that the header of a `.npy` file of `file_size` bytes announces."""
    formats = np.lib.format
    if file.read(len(formats.MAGIC_PREFIX)) != formats.MAGIC_PREFIX:
        return unreadable(None, f"{name} is not in NumPy's format")
    major, _ = file.read(2)
    read_header = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
    try:
        shape, _, dtype = read_header(file)
    except ValueError as error:
        return unreadable(None, f"NumPy cannot read the header of {name} ({error}); {_SAVE_AGAIN}")
    if dtype.kind in "biufc":
        if (unread_bytes := file_size - file.tell() - dtype.itemsize * math.prod(shape)) > 0:
            return unreadable(
                None,
                f"{name} of shape {shape} is followed by {unread_bytes:,} unread bytes, as after a"
                " second np.save to one file; save one array in each file",
            )
        return Stored(shape, dtype, read, is_dense_copy)
    if dtype.kind == "V" and not dtype.names:
        lost = "lost its type when it was saved, as bfloat16 and float8 do in NumPy's formats"
        return unreadable(shape, f"{name} {lost}; {_SAVE_AGAIN}")
    if dtype.kind in "SU":
        return TEXT
    return NonArray("a pickle, which is never loaded" if dtype.hasobject else f"of type {dtype}")


def _open_npy(path: Path) -> Contents:
    read = functools.partial(np.lib.format.open_memmap, path, mode="r")
    with path.open("rb") as file:
        file_size = path.stat().st_size
        yield {UNNAMED: _read_npy_header(file, file_size, "the array", read, is_dense_copy=False)}


def _open_npz(path: Path) -> Contents:
    with zipfile.ZipFile(path) as archive:

        def read_member(name: str) -> np.ndarray:
            with archive.open(f"{name}.npy") as file:
                return np.lib.format.read_array(file, allow_pickle=False)

        def describe_member(member: zipfile.ZipInfo) -> tuple[str, Stored | NonArray]:
            if (name := member.filename.removesuffix(".npy")) == member.filename:
                return name, NonArray("another kind of file")
            read = functools.partial(read_member, name)
            with archive.open(member) as file:
                return name, _read_npy_header(file, member.file_size, name, read, True)

        # A zip file is read from its end, so an earlier archive in the same file is invisible.
        if unread_bytes := min((member.header_offset for member in archive.infolist()), default=0):
            raise InputError(
                f"the archive is preceded by {unread_bytes:,} unread bytes, as after a second"
                " np.savez to one file; save one archive in each file"
            )
        items = collect_items(map(describe_member, archive.infolist()))
        if is_sparse_archive(items):
            yield {UNNAMED: in_memory(read_sparse_archive(items, read_member))}
        else:
            yield items


def _open_safetensors(path: Path) -> Contents:
    import ml_dtypes  # noqa: F401  It comes with JAX, and registers bfloat16 and float8 in NumPy.

    # The library validates the header and the offsets, but returns only copies of the tensors.
    with extras.require("safetensors", "files").safe_open(path, framework="numpy") as tensors:
        names = tensors.keys()
    with path.open("rb") as file:  # The header's length, the header, and then the tensors.
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data_offset = file.tell()
    has_scales = any(map(QUANTIZATION_PARAMETER.search, names))

    def describe_tensor(name: str) -> Stored:
        shape, code = tuple(header[name]["shape"]), header[name]["dtype"]
        if code not in _TENSOR_DTYPES:
            return unreadable(shape, f"{name} is of type {code}, which NumPy lacks; {_SAVE_AGAIN}")
        dtype = np.dtype(_TENSOR_DTYPES[code])
        if has_scales and dtype.itemsize == 1:
            return unreadable(
                shape, f"{name} is {dtype} beside scales; apply them, and save the result"
            )
        offset = data_offset + header[name]["data_offsets"][0]
        return Stored(
            shape, dtype, lambda: np.memmap(path, dtype, "r", offset, shape), is_dense_copy=False
        )

    yield {name: describe_tensor(name) for name in names}


_READERS: dict[str, Callable[[Path], Contents]] = {
    ".npy": _open_npy,
    ".npz": _open_npz,
    ".mat": open_mat,
    ".safetensors": _open_safetensors,
}
