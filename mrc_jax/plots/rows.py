"""The rows that a figure draws, and the names by which users refer to their columns."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from mrc_jax.base.validation import InputError, suggestion
from mrc_jax.model.recipes import split_decay
from mrc_jax.model.specs import DICTIONARY_FAMILIES
from mrc_jax.plots.frames import SAMPLING_METHODS, is_sweep_row, own_words
from mrc_jax.sweeps.table import Row

#: Settings that are words, and not numbers.
WORDS = (
    "at",
    "signals",
    "groups",
    "start",
    "coefficients",
    "radii",
    "criterion",
    "method",
    "replace",
    "mini_batch",
)

_FILE_NAME = re.compile(r"\.[A-Za-z]{3,}\b")
_ALIASES = {"atoms": "p", "S": "sparsity", "s": "sparsity", "sigma": "noise"}

_NOTHING = "there is nothing to plot: no point has a result yet"

logger = logging.getLogger(__name__)


def column(name: str, rows: Sequence[Row]) -> str:
    """Returns the column that a user's word stands for."""
    if name != "atoms" and name in rows[0]:
        return name
    return _ALIASES.get(name.strip(), name.strip().replace("-", "_"))


def quantity(row: Row, name: str) -> Any:
    """Returns a column of a row, or a ratio of two such as "sparsity/m"."""
    top, _, bottom = name.partition("/")
    if not bottom or row.get(name) is not None:
        return row.get(name)
    return row[top] / row[bottom] if row.get(top) is not None and row.get(bottom) else None


def select(stored: Sequence[Row], where: Mapping[str, Any]) -> list[Row]:
    """Returns the rows of one task that have a result and meet every condition.

    Outdated rows are never drawn beside current ones.
    """
    if not stored:
        raise InputError(_NOTHING)
    rows = _with_names(stored)
    for key, wanted in where.items():
        if key == "p/m":
            rows = [row | {key: quantity(row, key)} for row in rows]
        name, columns = column(key, rows), {name for row in rows for name in row}
        if name not in columns:
            raise InputError(f"where: there is no column {key}{suggestion(name, columns)}")
        allowed = {_comparable(one) for one in (wanted if isinstance(wanted, list) else [wanted])}
        seen = dict.fromkeys(str(row.get(name)) for row in rows)
        if not (rows := [row for row in rows if _matches(row, name, allowed)]):
            raise InputError(f"where: no row has {key} = {wanted}; it has {', '.join([*seen][:8])}")
    if not (rows := [row for row in rows if row.get("samples") is not None]):
        raise InputError(_NOTHING)
    current = [row for row in rows if not row.get("outdated")]
    if 0 < len(current) < len(rows):
        logger.warning("%d outdated rows are left out of the figure", len(rows) - len(current))
    rows = current or rows
    if len(tasks := sorted({row["task"] for row in rows})) > 1:
        raise InputError(f"there are several tasks; choose one with where, as in task={tasks[0]}")
    return rows


def words_of(rows: Sequence[Row]) -> list[str]:
    """Returns the columns that hold settings which are words, with the user's own."""
    texts = {name for row in rows for name, x in row.items() if not isinstance(x, float)}
    return list(dict.fromkeys([word for word in WORDS if word in texts] + own_words(rows)))


def _with_names(rows: Sequence[Row]) -> list[Row]:
    """Takes the sizes out of families' names and the decays out of coefficients'.

    A file that has had several contents gets its digest. Arrays that share a name stay together.
    """
    contents: dict[str | None, set[str]] = {}
    for row in rows:
        for role in ("dictionary", "at", "signals", "groups", "start", "coefficients"):
            contents.setdefault(row.get(role), set()).add(row.get(f"{role}_digest") or "")

    # In an estimate's row, the method is the engine's choice, and no setting that parts curves.
    rows = [
        {**row, "method": None, "tilted": row["method"] == "tilted"}
        if row.get("method") in SAMPLING_METHODS and is_sweep_row(row)
        else row
        for row in rows
    ]
    words = words_of(rows)

    def name(row: Row, key: str) -> str:
        text, digest = str("none" if row.get(key) is None else row[key]), row.get(f"{key}_digest")
        if digest:
            apart = len(contents[text]) > 1 and (key != "dictionary" or _FILE_NAME.search(text))
            return f"{text} ({digest[7:13]})" if apart else text
        if key == "dictionary" and (row.get("atoms") and row.get("mean_distance") is not None):
            return text  # The row's p is the number learned, and only the name has the truth's.
        if key == "coefficients" and (row.get("ratio") or row.get("exponent") is not None):
            return split_decay(text)[0] or text
        return _remove_sizes(text) if key in ("dictionary", "at", "start") else text

    return [
        {"family": name(row, "dictionary"), **row, **{k: name(row, k) for k in words}}
        | {"spelled": (row.get("coefficients"),)}
        for row in rows
    ]


def _remove_sizes(name: str) -> str:
    """Returns "gaussian" for "gaussian:8x16". A name that is not a built-in family stays whole."""
    match = re.fullmatch(r"([a-z-]+):[0-9]+(x[0-9]+)?", name)
    return match[1] if match and match[1] in DICTIONARY_FAMILIES else name


def _matches(row: Row, name: str, allowed: set[Any]) -> bool:
    spellings = row.get(name), *row["spelled"] * (name == "coefficients")
    return not allowed.isdisjoint(map(_comparable, spellings))


def _comparable(value: Any) -> Any:
    try:
        return float(value)
    except (TypeError, ValueError):
        return str(value)
