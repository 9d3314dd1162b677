"""From a DataFrame, which may have the user's own columns, to rows like a sweep's."""

import math
from collections.abc import Sequence
from typing import Any

from mrc_jax.base.options import Options
from mrc_jax.base.validation import InputError
from mrc_jax.sweeps.table import Row
from mrc_jax.tasks.registry import TASKS, Task

#: What stands for the task of a table that names none.
NO_TASK = Task("", "", "", Options, (), value="")

# The text in a sweep's rows, other than its tasks' keys.
_OUR_TEXT = {
    *("task", "dictionary", "family", "status", "error", "outdated"),
    *("verdict", "evidence", "stopped_by"),
}
# In a sweep's rows, these say how a row was made. In any other table, they are the user's settings.
_PROVENANCE_TEXT = {"dictionary_name", "file", "device", "host", "time", "version", "jax_version"}
#: What the column `method` says of an estimate.
SAMPLING_METHODS = "plain", "tilted"


def rows_of(frame: Any) -> list[Row]:
    """Returns its rows, with None where a cell is blank, and with what every figure asks of one."""
    records = frame.reset_index(drop=not any(frame.index.names)).to_dict("records")
    if not records:
        raise InputError("there is nothing to plot: the table has no rows")
    rows = [{str(name): _plain(cell) for name, cell in record.items()} for record in records]
    return [{"task": "", "dictionary": "", "dictionary_seed": None, "samples": 1} | x for x in rows]


def task_of(row: Row) -> Task:
    return TASKS.get(row["task"], NO_TASK)


def is_sweep_row(row: Row) -> bool:
    return row["task"] in TASKS or "stream_version" in row


def own_words(rows: Sequence[Row]) -> list[str]:
    """Returns the columns of text that the user has added."""
    texts = dict.fromkeys(name for row in rows for name, x in row.items() if isinstance(x, str))
    ours = set(_OUR_TEXT)
    if any(map(is_sweep_row, rows)):
        ours.update(_PROVENANCE_TEXT, *{task_of(row).keys for row in rows})
    return [name for name in texts if name not in ours and not name.endswith("_digest")]


def _plain(cell: Any) -> Any:
    """A column of whole numbers with a blank in it has become one of floats."""
    if isinstance(cell, float):
        return None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    return cell if isinstance(cell, str | int | None) else str(cell)
