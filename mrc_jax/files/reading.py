"""From an array in a file to a dictionary, or to signals."""

import functools
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from mrc_jax.base.validation import (
    UNIT_TOLERANCE,
    InputError,
    one_of,
    real_array,
    real_blocks,
    signal_matrix,
)
from mrc_jax.files.formats import read_array
from mrc_jax.files.sparse import merge_top_k
from mrc_jax.files.text import read_lines
from mrc_jax.model.codes import from_codes
from mrc_jax.model.laws import Law
from mrc_jax.model.recipes import names_codes

if TYPE_CHECKING:
    from mrc_jax.model.dictionary import Dictionary

Layout = Literal["columns", "rows"]

logger = logging.getLogger(__name__)


def load_dictionary(
    path: str | os.PathLike[str],
    *,
    variable: str | None = None,
    layout: Layout | None = None,
    real_form: bool = False,
) -> "Dictionary":
    """Reads a dictionary, scaling its atoms to unit length.

    The `mrc_jax` logger says whatever was left out of the file or done to the atoms. Pickles are
    never loaded.

    Args:
        path: A .npy, .npz, .mat, .csv, .tsv, .txt or .safetensors file.
        variable: Which array, if the file holds several matrices.
        layout: Whether atoms are the "columns" or the "rows": the last axis of a bank of patches,
            or its first. By default they are columns, and an array that looks otherwise is
            an error.
        real_form: Whether to convert a complex dictionary, as `dictionaries.real_form` does.
    """
    remedy = "mrc_jax.load_dictionary(path, real_form=True) converts a dictionary"
    dictionary, notes = read_dictionary(path, variable, layout, real_form, complex_remedy=remedy)
    for note in notes:
        logger.warning("%s", note)
    return dictionary


def load_signals(
    path: str | os.PathLike[str], *, variable: str | None = None, layout: Layout | None = None
) -> np.ndarray:
    """Reads (n, m) signals from any file that `load_dictionary` takes. A `.npy` file is mapped.

    The `mrc_jax` logger says whatever was left out of the file.

    Args:
        path: The file.
        variable: Which array, if the file holds several matrices.
        layout: Whether signals are the "rows" or the "columns". By default they are rows, and a
            matrix with fewer rows than columns is an error.
    """
    signals, notes = read_signals(path, variable, layout)
    for note in notes:
        logger.warning("%s", note)
    return signals


def load_codes(
    path: str | os.PathLike[str], variable: str | None, layout: str | None, signs: str | None
) -> Law:
    """Reads (n, p) codes as a law. A sparse matrix stays sparse."""
    _require_layout(layout)
    transpose, name = layout == "columns", os.fspath(path)
    merge_items = functools.partial(merge_top_k, transpose=transpose)
    stored, notes, is_top_k = read_array(
        Path(path), variable, keep_sparse=True, merge_items=merge_items
    )
    for note in notes:
        logger.warning("%s: %s", name, note)
    codes = stored.T if transpose and not is_top_k else stored
    return from_codes(
        codes, "kept" if signs is None else signs, name=name, allows_more_atoms=is_top_k
    )


def read_signals(
    path: str | os.PathLike[str], variable: str | None, layout: str | None
) -> tuple[np.ndarray, list[str]]:
    """Returns the signals, and notes on what was left out of the file."""
    name = os.fspath(path)
    _require_layout(layout)
    stored, notes, _ = read_array(Path(path), variable)
    signals = signal_matrix(stored, name)
    if layout is None and len(signals) < signals.shape[1]:
        raise InputError(
            f"{name}: this {len(signals)} x {signals.shape[1]} matrix is wide, so its columns may"
            " be the signals; set layout (--layout) to columns or to rows"
        )
    return signals.T if layout == "columns" else signals, [f"{name}: {note}" for note in notes]


def read_dictionary(
    path: str | os.PathLike[str],
    variable: str | None,
    layout: str | None,
    real_form: bool = False,
    *,
    complex_remedy: str = "real_form (--real-form) converts a dictionary",
    require_unit_atoms: bool = False,
) -> tuple["Dictionary", list[str]]:
    """Returns the dictionary, and notes on what was left out of the file or done to it.

    `require_unit_atoms` is for a dictionary that comes with codes, which scaling would invalidate.
    """
    name = os.fspath(path) if variable is None else f"{os.fspath(path)} ({variable})"
    _require_layout(layout)
    stored, notes, _ = read_array(Path(path), variable)

    from mrc_jax.model.dense import normalize  # A file that is refused costs no import of JAX.
    from mrc_jax.model.dictionary import require_room

    if stored.ndim < 2 or not stored.size:
        raise InputError(f"{name}: a dictionary is an (m, p) matrix, got shape {stored.shape}")
    scale = 2 if one_of("real_form", real_form, False, True) else 1
    require_room(scale * stored.size // stored.shape[-1], scale * stored.shape[-1], name)
    array, size = (
        stored if real_form else real_array(stored, name, complex_remedy),
        " x ".join(map(str, stored.shape)),
    )
    columns, rows = array.reshape(-1, array.shape[-1]), array.reshape(len(array), -1).T
    if real_form:
        columns, rows = real_blocks(columns, name), real_blocks(rows, name)
    matrix = rows if layout == "rows" else columns
    dictionary = normalize(matrix, name=name)
    if array.ndim > 2:
        notes.append(f"the {size} bank was flattened to {matrix.shape[1]} columns of {len(matrix)}")
    if not _is_unit(lengths := _lengths(matrix)):
        if layout is None and (_looks_like_rows(array.shape) or _is_unit(_lengths(rows))):
            raise InputError(
                f"{name}: the columns of this {size} array are not of unit length, and its rows may"
                " be the atoms; set layout (--layout) to rows or to columns"
            )
        converted = f"converted from {array.dtype} and " * (array.dtype.kind in "biu")
        extent = f"{lengths.min():.4g} to {lengths.max():.4g}"
        if require_unit_atoms:
            raise InputError(
                f"{name}: the atoms have length {extent}, so scaling them to 1 would change the"
                " signals that the codes describe; save unit atoms, and codes multiplied by the"
                " original lengths"
            )
        notes.append(f"atoms of length {extent} were {converted}scaled to 1")
    return dictionary, [f"{name}: {note}" for note in notes]


def read_input(
    kind: str,
    path: str | os.PathLike[str],
    prefix: str,
    settings: Mapping[str, Any],
    require_unit_atoms: bool = False,
) -> tuple[Any, list[str]]:
    """Reads a "dictionary", "signals", "coefficients" or "groups", as the settings say."""
    if kind == "groups":
        return _read_groups(path)
    how = path, settings.get(f"{prefix}variable"), settings.get(f"{prefix}layout")
    try:
        if kind == "coefficients":
            return load_codes(*how, settings.get("signs")), []
        if kind == "signals":
            return read_signals(*how)
        real_form = settings.get(f"{prefix}real_form") or False
        return read_dictionary(*how, real_form, require_unit_atoms=require_unit_atoms)
    except InputError as error:
        key = rf"{prefix}\1 (--{prefix.replace('_', '-')}\2)"
        message = re.sub(r"(variable|layout|real_form) \(--([\w-]+)\)", key, str(error))
        raise InputError(message) from None


def is_decoder_of_codes(input_name: str, settings: Mapping[str, Any]) -> bool:
    """Returns whether the input is the dictionary that a file of codes in `settings` refers to."""
    return input_name in ("dictionary", "truth") and names_codes(str(settings.get("coefficients")))


def _read_groups(path: str | os.PathLike[str]) -> tuple[np.ndarray, list[str]]:
    """Returns the labels in a file, and notes. No option selects an array for groups."""
    try:
        labels, notes, _ = read_array(Path(path), None, read_lines)
    except InputError as error:
        remedy = "save the labels in a file of their own"
        raise InputError(
            re.sub(r"choose \S+ with variable \(--variable\)", remedy, str(error))
        ) from None
    return labels, [f"{os.fspath(path)}: {note}" for note in notes]


def _require_layout(layout: str | None) -> None:
    if layout not in ("columns", "rows", None):
        raise InputError(f"layout must be columns or rows, got {layout!r}")


def _looks_like_rows(shape: tuple[int, ...]) -> bool:
    """A tall matrix does, and so does a bank whose patches are square only at its end."""
    if len(shape) == 2:
        return shape[0] > shape[1]
    return shape[0] != shape[1] and shape[-1] in (shape[-2], 1, 3)


def _lengths(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix, dtype=np.float64, casting="unsafe"))


def _is_unit(lengths: np.ndarray) -> bool:
    return bool(np.all(np.abs(lengths - 1) <= UNIT_TOLERANCE))
