"""The result store: an append-only log of JSON lines for each writer.

No file has two writers and nothing is ever rewritten, so it needs no lock. Every line is a whole
account of its point, so a line that a crash cut short loses nothing but itself.
"""

import dataclasses
import datetime
import functools
import json
import logging
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NotRequired, TypedDict

from mrc_jax.base.options import Effort
from mrc_jax.base.validation import InputError, checked_path
from mrc_jax.sweeps.outdated import get_outdated_reason

FORMAT = 1

_STATUSES = ("impossible", "partial", "failed", "done")
_SYNC_SECONDS = 1.0
_Cell = str | int | float | None

logger = logging.getLogger(__name__)


class Record(TypedDict):
    """A line of a log.

    Attributes:
        format: The version of this layout.
        key: The point's identity.
        point: The cells that say which point it is.
        outcome: The other cells: its status, its results, and where and when they were made.
        effort: If it is done, the budgets that it satisfies.
        range: For an estimate, the sample indices that can be continued from: [first, stop).
        moments: Their moments.
        tilted: In place of those, the `rung`, `log_unit` and `moments` of tilted samples.
    """

    format: int
    key: str
    point: dict[str, Any]
    outcome: dict[str, Any]
    effort: NotRequired[Effort]
    range: NotRequired[list[int]]
    moments: NotRequired[list[list[float]]]
    tilted: NotRequired[dict[str, Any]]


class Entry(NamedTuple):
    """Where a point's best record lies, and what is known of the point without reading it."""

    rank: tuple[Any, ...]
    log: Path
    offset: int
    order: tuple[Any, ...]
    efforts: tuple[Effort, ...]

    @property
    def samples(self) -> int:
        return self.rank[1]


@dataclasses.dataclass
class Store:
    """An index of the logs in a folder.

    Attributes:
        entries: By key.
        columns: The names of the records' cells: those of points, and those of outcomes.
        digests: The name and the digest of each file or array.
        ascii: Whether all their text is ASCII.
        outdated: The reason why each record is outdated, if it is, by its key in `entries`.
    """

    folder: Path
    entries: dict[str, Entry] = dataclasses.field(default_factory=dict)
    columns: set[tuple[tuple[str, ...], ...]] = dataclasses.field(default_factory=set)
    digests: set[tuple[str, str]] = dataclasses.field(default_factory=set)
    ascii: bool = True
    outdated: dict[str, str] = dataclasses.field(default_factory=dict)
    _read: dict[Path, int] = dataclasses.field(default_factory=dict)

    def refresh(self) -> bool:
        """Reads what has been appended since the last call. Returns whether there was any."""
        before = dict(self._read)
        for log in sorted(self.folder.glob("store/*.jsonl")):
            offset = self._read.get(log, 0)
            with log.open("rb") as lines:
                lines.seek(offset)
                for line in lines:
                    if not line.endswith(b"\n"):  # Its writer is at work, or was killed.
                        break
                    self._index(line, log, offset)
                    offset = self._read[log] = offset + len(line)
        return self._read != before

    def records(self, keys: Iterable[str] | None = None) -> Iterator[Record]:
        """Yields the best record of each key, or of every point in the table's order."""
        if keys is None:
            keys = sorted(self.entries, key=lambda key: (self.entries[key].order, key))
        files: dict[Path, BinaryIO] = {}
        try:
            for key in keys:
                entry = self.entries[key]
                if entry.log not in files:
                    if len(files) == 128:
                        files.popitem()[1].close()
                    files[entry.log] = entry.log.open("rb")
                files[entry.log].seek(entry.offset)
                yield json.loads(files[entry.log].readline())
        finally:
            for file in files.values():
                file.close()

    def _index(self, line: bytes, log: Path, offset: int) -> None:
        try:
            record = json.loads(line)
            is_newer = (version := record["format"]) > FORMAT
            if not is_newer:
                _validate_record(record)
                self._add(record, log, offset)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            logger.warning("%s: the line at byte %d is damaged, and is left out", log, offset)
            return
        if is_newer:
            raise InputError(
                f"{log} is in format {version}, and this version reads {FORMAT}; upgrade mrc-jax"
            )
        self.ascii &= b"\\u" not in line

    def _add(self, record: Record, log: Path, offset: int) -> None:
        point, outcome = record["point"], record["outcome"]
        answered = "samples" in outcome and outcome.get("verdict") != "inconclusive"
        status = _STATUSES.index(outcome["status"])
        # An estimate begins again on a higher rung only if that is the better way.
        rung = record.get("tilted", {}).get("rung", 0)
        rank = answered + rung, outcome.get("samples", 0), status, outcome["time"]
        efforts: tuple[Effort, ...] = (record["effort"],) if "effort" in record else ()
        key = record["key"]
        if reason := get_outdated_reason(record):
            # With this key it stands for no point of a grid, and hides no other release's record.
            key = f"{key} {outcome['stream_version']} {outcome.get('method_version', 1)}"
            self.outdated[key] = reason
        old = self.entries.get(key)
        if old and old.rank >= rank:
            self.entries[key] = old._replace(efforts=old.efforts + efforts)
            return
        # Samples that were drawn later can widen an estimate's interval, so its past is no guide.
        if old and "range" not in record:
            efforts += old.efforts
        self.entries[key] = Entry(rank, log, offset, _order(point), efforts)
        for role in ("dictionary", "at", "signals", "groups", "coefficients"):
            if digest := point.get(f"{role}_digest"):
                self.digests.add((point[role], digest))
        self.columns.add((tuple(point), tuple(outcome)))


class Log:
    """A new log that this process alone appends to. It is created by the first record."""

    def __init__(self, folder: Path) -> None:
        stamp = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%S")
        self._path = folder / "store" / f"{stamp}-{secrets.token_hex(8)}.jsonl"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._file: BinaryIO | None = None
        self._synced = -_SYNC_SECONDS

    def append(self, record: Record) -> None:
        """Hands a record to the operating system, so that it outlives this process."""
        self._file = self._file or self._path.open("xb")
        self._file.write(json.dumps(record, separators=(",", ":")).encode() + b"\n")
        self._file.flush()
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def close(self) -> None:
        if self._file:
            with self._file:
                os.fsync(self._file.fileno())


def open_store(folder: str | os.PathLike[str], *, existing: bool = True) -> Store:
    """Reads the index of a sweep's folder, which need not exist unless `existing`."""
    store = Store(checked_path(folder))
    if store.folder.exists() and not store.folder.is_dir():
        raise InputError(f"{folder} is a file, and a sweep's results are a folder")
    if existing and not (store.folder / "store").is_dir():
        raise InputError(f"{folder} holds no results: it is not the folder of a sweep")
    store.refresh()
    return store


def _validate_record(record: Record) -> None:
    """Raises unless the fields that are sorted, compared or tabulated have their expected types."""
    point, outcome = record["point"], record["outcome"]
    texts = record["key"], point["task"], outcome["time"]
    numbers = (
        point["m"],
        point["p"],
        outcome.get("samples", 0),
        record.get("tilted", {}).get("rung", 0),
        *record.get("effort", {}).values(),
    )
    if not (
        record["format"] == FORMAT
        and all(isinstance(text, str) for text in texts)
        and all(isinstance(number, int | float) for number in numbers)
        and all(isinstance(cell, _Cell) for cell in point.values())
    ):
        raise TypeError("a field of the record has an unexpected type")


def _order(point: dict[str, Any]) -> tuple[Any, ...]:
    """Returns a row's sort key: its task, m and p, and then all cells of its point."""
    return tuple(map(_get_cell_order, (point["task"], point["m"], point["p"], *point.values())))


@functools.lru_cache(4096)  # Rows share the returned tuples, which saves memory in a large store.
def _get_cell_order(cell: _Cell) -> tuple[Any, ...]:
    """Returns a sort key by which blanks precede numbers, and numbers precede text."""
    return () if cell is None else (isinstance(cell, str), cell)
