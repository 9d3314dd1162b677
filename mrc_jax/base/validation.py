"""Checks on what users pass in, and the error that they raise."""

import contextlib
import difflib
import math
import numbers
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

#: How far from one a length may be and still count as a rounded unit length.
UNIT_TOLERANCE = 0.01
#: The remedy for complex signals or codes.
STACK_COMPLEX_PARTS = "for a dictionary in real form, store each row z as [Re z, Im z]"

# How NumPy, pandas, R, MATLAB, databases and spreadsheets write a missing value, in lower case.
_MISSING_LABELS = frozenset(
    ["", "nan", "-nan", "nat", "na", "n/a", "#n/a", "<na>", "<missing>", "null", "none"]
)


class InputError(ValueError):
    """The input cannot be used. The message names the cause."""


def integer(name: str, value: Any, minimum: int, maximum: int = 2**63 - 1) -> int:
    """Returns `value` as a Python integer. Whole floats such as 1e6 are accepted."""
    number = _scalar(value)
    if number is None or number % 1 != 0:
        raise InputError(f"{name} must be a whole number, got {value!r}")
    if number < minimum:
        raise InputError(f"{name} must be at least {minimum}, got {value}")
    if number > maximum:
        raise InputError(f"{name} must be at most {maximum}, got {value}")
    return int(number)


def real(
    name: str, value: Any, minimum: float, maximum: float = math.inf, *, strict: bool = False
) -> float:
    """Returns `value` as a finite Python float. `strict` excludes `minimum` itself."""
    number = _scalar(value)
    if number is None or not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, got {value!r}")
    if number < minimum or (strict and number == minimum):
        relation = "greater than" if strict else "at least"
        raise InputError(f"{name} must be {relation} {minimum:g}, got {value}")
    if number > maximum:
        raise InputError(f"{name} must be at most {maximum:g}, got {value}")
    return float(number) + 0.0  # Minus zero becomes zero.


def one_of(name: str, value: Any, *choices: Any) -> Any:
    """Returns the choice that `value` equals, in any letter case."""
    word = value.lower() if isinstance(value, str) else value
    if word not in choices:
        raise InputError(f"{name} must be {' or '.join(map(str, choices))}, got {value!r}")
    return choices[choices.index(word)]


def device_name(device: Any) -> tuple[str, int | None]:
    """Returns the platform and any index in a name such as "gpu:1"."""
    match = re.fullmatch(r"(cpu|gpu|cuda|rocm|tpu)(?::([0-9]+))?", str(device).lower())
    if not match:
        raise InputError(f"device must be cpu, gpu or one such as gpu:1, got {device!r}")
    return match[1], int(match[2]) if match[2] else None


def checked_path(name: str | os.PathLike[str]) -> Path:
    """Returns the path, unless it is one that no file can have."""
    if "\0" in os.fspath(name):
        raise InputError(f"{os.fspath(name)!r}: a file's name cannot hold a NUL character")
    return Path(name)


def real_array(values: Any, name: str, complex_remedy: str = "") -> np.ndarray:
    """Returns `values` as an array of real numbers, without a copy where none is needed.

    `complex_remedy` ends the error message for complex values. Only the caller knows which applies.
    """
    if isinstance(values, str | os.PathLike):
        raise InputError(
            f"{name}: expected an array of numbers, got {values!r}; mrc_jax.load_dictionary and"
            " load_signals read files, and mrc_jax.dictionaries and coefficients have the families"
        )
    if hasattr(values, "todense"):  # NumPy would index a JAX sparse array one entry at a time.
        raise InputError(
            f"{name}: expected a dense array of numbers, got a {type(values).__name__}; convert it"
            " with todense()"
        )
    require_unmasked(values, name)
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: expected a rectangular array of numbers ({error})") from None
    if array.dtype.kind == "c":
        if array.imag.any():
            raise InputError(
                f"{name}: the entries are complex, and the criterion is defined for real ones only"
                + f"; {complex_remedy}" * bool(complex_remedy)
            )
        return array.real
    if not np.can_cast(array.dtype, np.longdouble):
        raise InputError(
            f"{name}: expected an array of numbers, got a {type(values).__name__} ({array.dtype})"
        )
    return array


def real_blocks(values: Any, name: str) -> np.ndarray:
    """Returns [[Re, −Im], [Im, Re]] for a matrix that may be complex."""
    if np.iscomplexobj(values):
        require_unmasked(values, name)
        array = np.asarray(values)
    else:
        array = real_array(values, name).astype(float)
    if array.ndim != 2:
        raise InputError(f"{name}: a dictionary is an (m, p) matrix, got shape {array.shape}")
    return np.block([[array.real, -array.imag], [array.imag, array.real]])


def require_unmasked(values: Any, name: str) -> None:
    """Refuses a masked array, or a list of them, whose hidden values NumPy would use."""
    rows = values if isinstance(values, list | tuple) else [values]
    if any(map(np.ma.is_masked, rows)):
        raise InputError(f"{name}: some entries are masked; fill them in first")


def signal_matrix(values: Any, name: str) -> np.ndarray:
    """Returns `values` as (n, m) signals, without a copy where none is needed."""
    array = real_array(values, name, STACK_COMPLEX_PARTS)
    if array.ndim != 2 or not array.size:
        hint = "; reshape patches so that each is a row" * (array.ndim > 2)
        raise InputError(
            f"{name}: signals are an (n, m) matrix, one a row, got shape {array.shape}{hint}"
        )
    return array


def group_labels(values: Any, signals: int) -> np.ndarray:
    """Returns one label for each signal as whole numbers from zero."""
    labels = np.asarray(values).squeeze()
    if labels.shape != (signals,):
        raise InputError(
            f"groups must label each of the {signals:,} signals, got shape {labels.shape}"
        )
    if np.ma.is_masked(values) or any(map(is_missing_label, set(labels.tolist()))):
        raise InputError("groups: some labels are missing; give each such signal one of its own")
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise InputError("groups: the labels must be all numbers or all text") from None


def is_missing_label(label: Any) -> bool:
    """Whether `label` is None, NaN, or text for a missing value, such as "", "NaN" or "n/a"."""
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    return text.strip(' \t"').lower() in _MISSING_LABELS


def require_fit(
    shape: tuple[int, ...], at_shape: tuple[int, ...] | None, nonzeros: int, sparsity: int | None
) -> None:
    """Refuses a Ψ, a c or an S that does not fit a dictionary of the given shape."""
    p = shape[1]
    if at_shape not in (None, shape):
        raise InputError(f"at has shape {at_shape}, but dictionary has {shape}")
    if (sparsity or 0) > p:
        raise InputError(f"sparsity must be at most p = {p}, the number of atoms, got {sparsity}")
    if nonzeros > p:
        raise InputError(f"coefficients has {nonzeros} non-zeros, more than the p = {p} atoms")


def require_one_source(coefficients: Any, signals: Any, groups: Any) -> None:
    """Refuses both a model and given signals, or neither."""
    if (coefficients is None) == (signals is None):
        raise InputError("give either coefficients and any noise, or else signals")
    if groups is not None and signals is None:
        raise InputError("groups label given signals; give signals too")


def require_length(signals_shape: tuple[int, ...], m: int) -> None:
    """Refuses signals that do not fit atoms of length m."""
    if signals_shape[1] != m:
        hint = "; signals go in rows, so transpose them" * (signals_shape[0] == m)
        raise InputError(f"the signals have length {signals_shape[1]}, and the atoms {m}{hint}")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns the end of a message that names the nearest choice, if one is near."""
    spellings = {choice.lower(): choice for choice in choices}
    guesses = difflib.get_close_matches(word.lower(), spellings, n=1)
    return f"; did you mean {spellings[guesses[0]]}?" if guesses else ""


def _scalar(value: Any) -> Any:
    """Returns a Python, NumPy or JAX scalar as a Python number, and anything else as None."""
    if type(value) in (int, float):
        return value
    with contextlib.suppress(AttributeError, TypeError, ValueError, NotImplementedError):
        value = value.item() if value.shape == () else None  # Keys and tracers have no item.
    return value if isinstance(value, numbers.Real) and not isinstance(value, bool) else None
