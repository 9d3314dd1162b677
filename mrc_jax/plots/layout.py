"""Which of a sweep's varying options become axes, and which tell curves or panels apart."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mrc_jax.base.options import Role
from mrc_jax.base.validation import InputError, suggestion
from mrc_jax.plots.averages import average, cell, dictionary_of, group, is_unknown
from mrc_jax.plots.frames import task_of
from mrc_jax.plots.rows import WORDS, column, quantity, select, words_of
from mrc_jax.sweeps.numbers import DECAY_KEYS
from mrc_jax.sweeps.table import Row

# Rows that differ only in these repeat one another.
_SEEDS = ("dictionary_seed", "seed", "first_sample")
# The name in the table of an array that the user did not name.
_UNNAMED_ARRAY = "array"
_SHARES = ("_rate", "_fraction", "probability", "verdict")


class Layout(NamedTuple):
    """What to draw.

    Attributes:
        axes: One quantity for curves, or two for a phase diagram.
        value: The result that is shown.
        parts: The rows of each curve or panel, by the settings that tell it from the others.
        shared: The settings that all have in common.
        log: Which of "x", "y" and "value" have logarithmic scales.
    """

    axes: tuple[str, ...]
    value: str
    parts: dict[tuple[tuple[str, Any], ...], list[Row]]
    shared: dict[str, Any]
    log: set[str]

    @property
    def rows(self) -> list[Row]:
        return [row for part in self.parts.values() for row in part]

    @property
    def is_share(self) -> bool:
        """Whether the value lies between zero and one."""
        return self.value.endswith(_SHARES)

    @property
    def draws(self) -> list[int]:
        """The distinct numbers of dictionaries that a mark averages."""
        marks = (group(part, self.place).values() for part in self.parts.values())
        found = (average(rows, self.value) for part in marks for rows in part)
        return sorted({mark.draws for mark in found if mark})

    def place(self, row: Row) -> tuple[Any, ...]:
        return tuple(quantity(row, axis) for axis in self.axes)


def lay_out(
    rows: Sequence[Row],
    x: str | None,
    y: str | None,
    value: str | None,
    where: Mapping[str, Any],
    log: str | None,
    by: str | None = None,
) -> Layout:
    """Chooses whatever the caller has left open."""
    rows = select(rows, where)
    task = task_of(rows[0])
    settings = "m", "p", "sparsity", *task.options.names(Role.IDENTITY), *DECAY_KEYS
    options = [name for name in dict.fromkeys(settings) if any(name in row for row in rows)]
    if task.value in options:
        options.remove(task.value)
    if y is not None and value is None and "/" not in y and column(y, rows) not in options:
        y, value = None, y  # The vertical axis of curves is their value.
    planted = rows[0].get("mean_distance") is not None
    if not (value := value or ("distance" if planted else task.value)):
        raise InputError("the table names no task, so give value: the column to show")
    value = column(value, rows)
    value = value.removesuffix("_mean")
    shown = [row for row in rows if cell(row, value) or is_unknown(row, value)]
    if not shown:
        known = {name.removesuffix("_mean") for row in rows for name in row if cell(row, name)}
        raise InputError(f"value: no row has a number for {value}{suggestion(value, known)}")

    names = ["family", *words_of(shown)]
    numbers = [name for name in options if name not in (*_SEEDS, *WORDS, "atoms")]
    axes = tuple(_axis(name, names, shown) for name in (x, y) if name is not None)
    if x is None:
        axes = _default_axes(shown, names, numbers, axes)
    if len(axes) == 2 and (axes[0] == axes[1] or {*axes} & {"dictionary", *names}):
        raise InputError(f"a phase diagram needs two different numbers, got {' and '.join(axes)}")
    keys = [] if by is None else [_axis(by, names, shown)]
    keys = _separators(shown, axes, keys, [*names, "p/m", *numbers], names)
    keys = _separate_dictionaries(shown, axes, keys)
    shared = {name: shown[0].get(name) for name in (*names, *numbers) if _count(shown, name) == 1}
    scales = _scales(shown, axes, value) if log is None else _parse_scales(log)
    layout = Layout(axes, value, _split(shown, keys), shared, scales)
    _require_distinct(layout)
    return layout


def _require_distinct(layout: Layout) -> None:
    """Refuses rows that only a column of the user's tells apart, since one would hide the other."""

    def point(row: Row) -> tuple[Any, ...]:
        repeat = map(row.get, (*_SEEDS, "stream_version", "outdated"))
        return layout.place(row), dictionary_of(row), *repeat

    for part in layout.parts.values():
        for same in group(part, point).values():
            if len({cell(row, layout.value) for row in same}) > 1:
                raise InputError(
                    "some rows have the same settings and different results; name the column that"
                    " tells them apart with by, or choose among them with where"
                )


def _count(rows: Sequence[Row], name: str) -> int:
    return len({quantity(row, name) for row in rows})


def _axis(name: str, names: list[str], rows: Sequence[Row]) -> str:
    """Returns the column, or the ratio of two, that a user's word stands for."""
    numbers = {key for row in rows for key, x in row.items() if isinstance(x, int | float)}
    parts = [column(part, rows) for part in ([name] if name in rows[0] else name.split("/"))]
    parts = [f"{x}_mean" if x not in numbers and f"{x}_mean" in numbers else x for x in parts]
    known = sorted(numbers if len(parts) > 1 else {*numbers, "dictionary", *names})
    for part in parts:
        if part not in known or len(parts) > 2:
            raise InputError(
                f"{name}: an axis is one of {', '.join(['dictionary', *names])}, any column of"
                f" numbers, or a ratio such as S/m{suggestion(part, known)}"
            )
    if any(quantity(row, "/".join(parts)) is None for row in rows):
        raise InputError(f"{name} is undefined for some rows; leave them out with where")
    return "/".join(parts)


def _default_axes(
    rows: Sequence[Row], names: list[str], numbers: list[str], given: tuple[str, ...]
) -> tuple[str, ...]:
    """Returns the first two numbers that vary independently within a curve's name."""
    axes = list(given)
    order = sorted(numbers, key=lambda name: (name in ("m", "p"), name != "sparsity", name == "m"))
    for name in order:
        size = "p/m" if name == "p" and _count(rows, "p/m") <= _count(rows, "p") else name
        known = all(quantity(row, size) is not None for row in rows)
        if known and len(axes) < 2 and _collides(rows, [*names, *axes], size):
            axes.append(size)
    if not axes:  # Sizes that come with their families, or else the names themselves.
        return (next((name for name in (*names, *order) if _count(rows, name) > 1), "family"),)
    if given:
        return (*axes[1:], *given)
    if len(axes) == 2 and min(_count(rows, axis) for axis in axes) < 3:  # Two curves say more.
        return (max(axes, key=lambda axis: _count(rows, axis)),)
    if axes == ["sparsity", "p/m"]:
        return "p/m", "sparsity/m"
    if axes == ["sparsity"] and not _collides(rows, [*names, "m"], "sparsity"):
        return ("m",)  # Each size has a sparsity of its own.
    return tuple(reversed(axes))


def _collides(rows: Sequence[Row], keys: Sequence[str], name: str) -> bool:
    """Whether rows that agree in all the keys can still differ in `name`."""
    return any(_count(same, name) > 1 for same in _split(rows, keys).values())


def _split(rows: Sequence[Row], keys: Sequence[str]) -> dict[Any, list[Row]]:
    return group(rows, lambda row: tuple((key, quantity(row, key)) for key in keys))


def _separators(
    rows: Sequence[Row],
    axes: Sequence[str],
    keys: list[str],
    candidates: Sequence[str],
    names: Sequence[str],
) -> list[str]:
    """Adds to `keys` the settings that must, or can usefully, be drawn apart."""
    on_axes = {*axes, *(axis.partition("/")[0] for axis in axes)}
    numeric = not isinstance(quantity(rows[0], axes[0]), str)
    if _count(rows, "m") == 1 or "p" in axes:
        candidates = [name for name in candidates if name != "p/m"]
    for name in candidates:
        if name in on_axes or not _collides(rows, keys, name):
            continue
        parts = _split(rows, [*keys, name]).values()
        whole = all(_count(part, axis) > 1 for part in parts for axis in axes)
        if whole or _collides(rows, [*keys, *axes], name) or (name in names and numeric):
            keys.append(name)
    return keys


def _separate_dictionaries(rows: Sequence[Row], axes: Sequence[str], keys: list[str]) -> list[str]:
    """Returns `keys` with the columns that prevent a mark from averaging unrelated dictionaries.

    Dictionaries count as draws of one distribution only if the user gave them the same name.
    """
    if _collides(rows, [*keys, *axes], "dictionary"):
        keys = [*keys, "dictionary"]
    unnamed_rows = [row for row in rows if row["dictionary"] == _UNNAMED_ARRAY]
    if _collides(unnamed_rows, [*keys, *axes], "dictionary_digest"):
        keys = [*keys, "dictionary_digest"]
    return keys


def _scales(rows: Sequence[Row], axes: Sequence[str], value: str) -> set[str]:
    """An axis is logarithmic if its values are spaced far more evenly that way."""
    positive = [found.mean > 0 for row in rows if (found := cell(row, value))]
    tilted = value.endswith("_rate") and any(row.get("tilted") for row in rows)
    scales = {"value"} if (value == "probability" or tilted) and any(positive) else set()
    for scale, axis in zip("xy", axes, strict=False):
        values = np.unique([quantity(row, axis) for row in rows])
        if values.dtype.kind in "if" and len(values) > 2 and values[0] > 0:
            linear, logarithmic = (np.diff(x) for x in (values, np.log(values)))
            if 2 * logarithmic.std() / logarithmic.mean() < linear.std() / linear.mean():
                scales.add(scale)
    if value == "sparsity" and "x" in scales and all(positive):
        scales.add("value")
    return scales


def _parse_scales(log: str) -> set[str]:
    scales = set(log.replace(",", " ").split()) - {"none"}
    if not scales <= {"x", "y", "value"}:
        raise InputError(f"log must list some of x, y and value, or be none, got {log!r}")
    return scales
