"""From a task's result, or its error, to a record of the store."""

import dataclasses
import datetime
import functools
import importlib.metadata
import socket
from collections.abc import Iterator
from typing import Any

import numpy as np

from mrc_jax._version import __version__
from mrc_jax.base.streams import STREAM_VERSION
from mrc_jax.base.validation import InputError
from mrc_jax.model.recipes import split_decay
from mrc_jax.sweeps.outdated import METHOD_VERSION
from mrc_jax.sweeps.store import FORMAT, Record
from mrc_jax.tasks.registry import TASKS

_STATISTIC = ("mean", "stderr", "low", "high")
# The cells of the point say these already.
_REPEATED = ("dictionary_name", "at_name", "law")


def blank_record(key: str, point: dict[str, Any]) -> Record:
    return {"format": FORMAT, "key": key, "point": point, "outcome": {}}


def with_result(record: Record, result: Any, status: str, **cells: Any) -> Record:
    """Returns a record of the same point for a result. Its seconds are the task's own."""
    statistic = TASKS[record["point"]["task"]].statistic
    outcome = {**split_decay(record["point"].get("coefficients"))[1], "status": status}
    for name, value in _flatten(result):
        if name not in record["point"] and name not in _REPEATED:
            outcome[f"{statistic}_{name}" if statistic and name in _STATISTIC else name] = value
    outcome.update(cells, **_provenance())
    return {**blank_record(record["key"], record["point"]), "outcome": outcome}


def with_error(record: Record, status: str, error: BaseException | str) -> Record:
    """Returns the record with an error, and with whatever had been learned before it."""
    expected = isinstance(error, str | InputError | MemoryError) and str(error)
    message = " ".join((expected or f"{type(error).__name__}: {error}").split())
    outcome = {**record["outcome"], "status": status, "error": message[:2000], **_provenance()}
    failed: Record = {**record, "outcome": outcome}
    failed.pop("effort", None)
    return failed


def _flatten(result: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields the name and the value of every scalar in a result."""
    for field in dataclasses.fields(result):
        value = getattr(result, field.name)
        if dataclasses.is_dataclass(value):
            yield from _flatten(value, f"{prefix}{field.name}_")
        elif isinstance(value, str):  # A verdict is one, of a class of its own.
            yield prefix + field.name, str(value)
        elif not isinstance(value, tuple | np.ndarray):
            yield prefix + field.name, value.item() if isinstance(value, np.generic) else value


def _provenance() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
        "version": __version__,
        "jax_version": _jax_version(),
        "stream_version": STREAM_VERSION,
        "method_version": METHOD_VERSION,
    }


@functools.cache
def _jax_version() -> str:
    return importlib.metadata.version("jax")
