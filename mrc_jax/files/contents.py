"""The items in a file, and the selection of the array that is read."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mrc_jax.base.validation import InputError, suggestion

if TYPE_CHECKING:
    import scipy.sparse

_MAX_LISTED_ITEMS = 16


class Stored(NamedTuple):
    """An array of numbers in a file that is open.

    Attributes:
        shape: Its shape, or None if that cannot be read.
        dtype: The type of its entries.
        read: Returns the array.
        is_dense_copy: Whether `read` allocates every entry, unlike a memory map or a sparse matrix.
        is_top_k: Whether `read` returns top-k codes, whose number of columns is a lower bound.
    """

    shape: tuple[int, ...] | None
    dtype: np.dtype
    read: Callable[[], "np.ndarray | scipy.sparse.sparray"]
    is_dense_copy: bool = True
    is_top_k: bool = False


class NonArray(NamedTuple):
    """An item that is not an array of numbers. Unless it is text or empty, it may contain one."""

    description: str
    may_contain_matrix: bool = True


# A file's items by name.
Items = Mapping[str, Stored | NonArray]
# A format's reader yields its items once, and keeps the file open until it is resumed.
Contents = Iterator[Items]
# The name of the one array in a format that has no names.
UNNAMED = ""
TEXT = NonArray("text", may_contain_matrix=False)
# The names under which quantisation libraries store the parameters of an integer or float8 matrix.
QUANTIZATION_PARAMETER = re.compile(r"(?i)scale|zero_?point|absmax|\bscb\b")


def in_memory(array: "np.ndarray | scipy.sparse.sparray") -> Stored:
    return Stored(array.shape, array.dtype, lambda: array, is_dense_copy=False)


def unreadable(shape: tuple[int, ...] | None, cause: str) -> Stored:
    """Returns an array that cannot be read, but may be the one that is meant."""

    def refuse() -> np.ndarray:
        raise InputError(cause)

    return Stored(shape, np.dtype(float), refuse, is_dense_copy=False)


def collect_items(named_items: Iterable[tuple[str, Stored | NonArray]]) -> Items:
    """Returns the items by name. Raises if a name repeats, as it does after appending to a file."""
    items: dict[str, Stored | NonArray] = {}
    for name, item in named_items:
        if name in items:
            raise InputError(f"it holds several items named {name!r}; save them under unique names")
        items[name] = item
    return items


def select_array(items: Items, variable: str | None) -> tuple[Stored, list[str]]:
    """Returns the array called `variable`, or else the one matrix, and notes on the selection."""
    notes = []
    if list(items) == [UNNAMED]:
        if variable is not None:
            notes.append("its one array has no name, so variable (--variable) was not used")
        variable = UNNAMED
    elif variable is None:
        variable = _find_only_matrix(items)
        if others := {name: item for name, item in items.items() if name != variable}:
            selected = _format_items({variable: items[variable]})
            notes.append(f"read {selected}, and left out {_format_items(others)}")
    elif variable not in items:
        hint = suggestion(variable, items)
        raise InputError(f"it has no array {variable!r}; it holds {_format_items(items)}{hint}")
    if isinstance(item := items[variable], NonArray):
        raise InputError(f"{variable or 'it'} is {item.description}, not an array of numbers")
    return item, notes


def _find_only_matrix(items: Items) -> str:
    """Returns the name of the one matrix, if no other item can be a matrix or a part of it."""
    arrays = {name: item for name, item in items.items() if isinstance(item, Stored)}
    if not arrays:
        raise InputError(f"it has no array of numbers; it holds {_format_items(items)}")
    # Scalars and vectors, such as settings and biases, yield to a matrix.
    matrices = {
        name: array
        for name, array in arrays.items()
        if array.shape is None or sum(n > 1 for n in array.shape) > 1
    } or arrays
    containers = {
        name: item
        for name, item in items.items()
        if isinstance(item, NonArray) and item.may_contain_matrix
    }
    if len(matrices) + len(containers) > 1:
        raise InputError(
            "it holds several items that may be the matrix; choose one with variable (--variable):"
            f" {_format_items({**matrices, **containers})}"
        )
    ((name, matrix),) = matrices.items()
    others = {other: array for other, array in arrays.items() if other != name}
    if parts := _find_encoding_parts(matrix, others):
        raise InputError(
            f"the integers in {_format_items(matrices)} may be sparse indices or quantised values"
            f" that belong with {_format_items(parts)}; save the decoded matrix, or to read them as"
            f" they are, choose {name} with variable (--variable)"
        )
    return name


def _find_encoding_parts(matrix: Stored, others: Mapping[str, Stored]) -> Items:
    """Returns the vectors and scalars that an integer `matrix` may need for decoding."""
    if matrix.dtype.kind not in "iu":
        return {}
    axis_lengths = set(matrix.shape or ()) - {1}
    return {
        name: array
        for name, array in others.items()
        if axis_lengths.intersection(array.shape or ()) or QUANTIZATION_PARAMETER.search(name)
    }


def _format_items(items: Items) -> str:
    names = [f"{name} ({_describe_item(item)})" for name, item in items.items()]
    more = f" and {len(names) - _MAX_LISTED_ITEMS} more" if len(names) > _MAX_LISTED_ITEMS else ""
    return ", ".join(names[:_MAX_LISTED_ITEMS]) + more or "nothing"


def _describe_item(item: Stored | NonArray) -> str:
    if isinstance(item, NonArray):
        return item.description
    return "unreadable" if item.shape is None else " x ".join(map(str, item.shape)) or "a scalar"
