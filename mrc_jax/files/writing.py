"""Saving a dictionary."""

import itertools
import os
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.atomic import replacing
from mrc_jax.base.validation import InputError, checked_path, real_array

DICTIONARY_FORMATS = (".npy", ".mat", ".csv")
# MATLAB reads variables under 2 GiB from a version 5 file. The variable's header counts too.
_MAX_MAT_DATA_BYTES = 2**31 - 64


def save_dictionary(path: str | os.PathLike[str], dictionary: ArrayLike) -> None:
    """Writes the (m, p) matrix as `.npy`, `.csv`, or `.mat` under the name D.

    Any earlier file stays whole until the new one is.
    """
    require_destination(path)
    matrix = real_array(dictionary, "dictionary")
    if matrix.ndim != 2:
        raise InputError(f"a dictionary is an (m, p) matrix, got shape {matrix.shape}")
    require_format_capacity(path, matrix.shape)
    matrix = matrix if matrix.dtype == np.float32 else matrix.astype(np.float64, copy=False)
    with replacing(path) as draft:
        if draft.suffix == ".npy":
            np.save(draft, matrix)
        elif draft.suffix == ".csv":
            np.savetxt(draft, matrix, fmt="%.16e", delimiter=",")
        else:
            import scipy.io

            scipy.io.savemat(draft, {"D": matrix.astype(np.float64)})


def save_unfinished(path: Path, dictionary: ArrayLike) -> Path:
    """Saves a dictionary under a new name beside `path`, which marks it as unfinished."""
    names = (
        f"{path.stem}.unfinished" + f"-{n}" * (n > 1) + path.suffix for n in itertools.count(1)
    )
    free = next(name for name in map(path.with_name, names) if not os.path.lexists(name))
    save_dictionary(free, dictionary)
    return free


def require_format_capacity(path: str | os.PathLike[str], shape: tuple[int, ...]) -> None:
    """Raises InputError if the format of `path` cannot hold a dictionary of shape (m, p)."""
    m, p = shape
    byte_count = 8 * m * p
    if Path(path).suffix.lower() == ".mat" and byte_count > _MAX_MAT_DATA_BYTES:
        raise InputError(
            f"{path}: a {m} x {p} dictionary takes {byte_count / 2**30:.1f} GiB as float64, and a"
            " variable in a .mat file must be under 2 GiB; save it as .npy"
        )


def require_writable_directory(path: Path) -> None:
    """Raises InputError unless a file can be created at `path`, or at the target of that link."""
    directory = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"{path}: {directory} is not a writable directory")


def require_destination(
    path: str | os.PathLike[str], *inputs: str | None, formats: tuple[str, ...] = DICTIONARY_FORMATS
) -> None:
    """Refuses now what would otherwise fail, or lose an input, after the work is done."""
    path = checked_path(path)
    if path.suffix.lower() not in formats or path.is_dir():
        what = "a dictionary" if formats == DICTIONARY_FORMATS else "a table"
        raise InputError(f"{path}: {what} is saved in a {', '.join(formats)} file")
    require_writable_directory(path)
    if any(name and path.resolve() == Path(name).resolve() for name in inputs):
        raise InputError(f"{path} is the input; choose another name")
