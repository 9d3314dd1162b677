"""The table of a sweep, which is derived from its store: a row for each point."""

import csv
import errno
import itertools
import os
from pathlib import Path
from typing import Any

from mrc_jax.base.atomic import remove_abandoned_drafts, replacing
from mrc_jax.model.recipes import remove_stray_commas, split_decay
from mrc_jax.sweeps.outdated import get_outdated_reason
from mrc_jax.sweeps.ownership import keep_unless_ours, mark_as_ours
from mrc_jax.sweeps.store import Record, Store, open_store
from mrc_jax.tasks.registry import TASKS

Row = dict[str, Any]

_LAST = ("outdated", "error", "device", "host", "time", "version", "jax_version", "stream_version")
# A spreadsheet would run a cell that begins with one of these as a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def load_results(folder: str | os.PathLike[str]) -> list[Row]:
    """Returns every row of a sweep's folder, from its store. `pandas.DataFrame` takes them."""
    return [as_row(record) for record in open_store(folder).records()]


def as_row(record: Record) -> Row:
    row = {**record["point"], **record["outcome"], "outdated": get_outdated_reason(record)}
    if task := TASKS.get(record["point"]["task"]):  # A later release may have stored another task.
        row = row | task.options.added_defaults() | row
    if isinstance(name := row.get("coefficients"), str) and not row.get("coefficients_digest"):
        row["coefficients"] = remove_stray_commas(name)
        row |= split_decay(row["coefficients"])[1]
    if row.get("signals") and "noise" in row:  # Nobody knows theirs.
        row["noise"] = None
    # Without an interval beside it, such a distance would hide how far the ascents may have to go.
    if row.get("verdict") == "inconclusive" and "distance_low" not in row:
        row["distance"] = None
    return row


def write_table(store: Store) -> Path:
    """Writes results.csv, whole or not at all. A user's contents there are kept in a copy."""
    path = store.folder / "results.csv"
    remove_abandoned_drafts(path)
    store.refresh()
    # Another run may finish meanwhile, and this table must not replace its newer one for good.
    for _ in range(3):
        try:
            with replacing(path) as draft:
                _write(store, draft)
                keep_unless_ours(path)
                mark_as_ours(store.folder, draft)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
            continue  # NFS says so when another run replaces the table while this one reads it.
        if not store.refresh():
            break
    return path


def _write(store: Store, path: Path) -> None:
    # The fullest layouts come first, so that the order does not depend on what finished first.
    layouts = sorted(store.columns, key=lambda parts: (-len(parts[0]) - len(parts[1]), parts))
    names = dict.fromkeys(itertools.chain(*(parts[i] for i in (0, 1) for parts in layouts)))
    header = [*(name for name in names if name not in _LAST), *_LAST]
    encoding = "utf-8" if store.ascii else "utf-8-sig"  # Excel needs the mark to read UTF-8.
    with path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for row in map(as_row, store.records()):
            writer.writerow(
                [
                    f"'{cell}" if type(cell) is str and cell.startswith(_FORMULA) else cell
                    for cell in map(row.get, header)
                ]
            )
