"""What a thread or a Dask worker does for one point. It writes no file."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

from mrc_jax.base.options import Options
from mrc_jax.base.streams import STREAM_VERSION
from mrc_jax.base.validation import InputError
from mrc_jax.engine.devices import DeviceChoice, resolve_devices
from mrc_jax.engine.statistics import Moments
from mrc_jax.engine.ties import OutcomeMoments
from mrc_jax.engine.weights import WeightedMoments
from mrc_jax.model.laws import Law
from mrc_jax.sweeps.mapped_files import MappedArray
from mrc_jax.sweeps.outdated import METHOD_VERSION
from mrc_jax.sweeps.records import with_result
from mrc_jax.sweeps.store import Record
from mrc_jax.tasks.estimation import State, resume
from mrc_jax.tasks.options import EstimateOptions
from mrc_jax.tasks.registry import TASKS
from mrc_jax.tasks.results import Callback
from mrc_jax.tasks.theory import quick_margins

# An estimate is saved after a quarter of its time so far, kept within these seconds.
SAVE_SECONDS = (2.0, 60.0)
# After sampling one shape for this long, a program of its own is worth compiling.
_PADDED_SECONDS = 30.0

# The seconds for which this process has sampled each shape.
_seconds_by_shape: dict[Hashable, float] = collections.defaultdict(float)


class WorkerUnusableError(Exception):
    """A Dask worker can run no job of this sweep. `args` are its address and the cause."""


@dataclasses.dataclass(frozen=True)
class Job:
    """A point without its dictionaries and signals.

    Attributes:
        record: The point's best record so far, or a blank one.
        inputs: The keywords of the data that comes with it.
        padded: Whether the sweep has so many sparsities that they should share compilations.
    """

    record: Record
    inputs: tuple[str, ...]
    coefficients: np.ndarray | Law | None
    options: Options
    padded: bool
    versions: tuple[int, int] = (STREAM_VERSION, METHOD_VERSION)


def advance(
    job: Job, data: Sequence[Any], device: DeviceChoice, callback: Callback | None = None
) -> tuple[Record, np.ndarray | None]:
    """Runs a point, or the next part of an estimate. Returns its record, and what it learned."""
    point, options = job.record["point"], dataclasses.replace(job.options, device=device)
    task, inputs, learned = TASKS[point["task"]], dict(zip(job.inputs, data, strict=True)), None
    if job.coefficients is not None:
        inputs["coefficients"] = job.coefficients
    if task.resumable:
        record = _continue(job, inputs, options, callback)
    else:
        result = task.function(**inputs, **vars(options), callback=callback)
        record = with_result(job.record, result, "done")
        learned = result.dictionary if task.saves else None
    outcome = record["outcome"]
    if "dictionary" in inputs and "mu" not in outcome and inputs.get("at") is None:
        problem = inputs["dictionary"], inputs.get("coefficients"), point.get("sparsity")
        outcome.update(quick_margins(*problem, device, outcome["samples"]))
    if outcome["status"] == "done":
        record["effort"] = options.reached(outcome)
    return record, learned


def advance_remotely(
    job: Job, device: DeviceChoice, *data: Any
) -> tuple[Record, np.ndarray | None]:
    """Like `advance`, on a Dask worker. A worker's own device is the first that it sees."""
    if job.versions != (versions := (STREAM_VERSION, METHOD_VERSION)):
        raise _create_worker_error(
            f"its (stream_version, method_version) is {versions} but the client's is"
            f" {job.versions}; install the same version of mrc-jax on both"
        )
    worker_device = _get_worker_device(device)
    inputs = [each.open_signals() if isinstance(each, MappedArray) else each for each in data]
    return advance(job, inputs, worker_device)


def build_remotely(build: Callable[[], Any], device: DeviceChoice) -> Any:
    """Builds a family's dictionary on a Dask worker, which may need a JAX back end."""
    _get_worker_device(device)
    return build()


def _get_worker_device(device: DeviceChoice) -> jax.Device:
    try:
        return resolve_devices(device)[0]
    except InputError as error:
        raise _create_worker_error(str(error)) from None


def _create_worker_error(cause: str) -> WorkerUnusableError:
    import distributed  # It is an optional dependency.

    return WorkerUnusableError(distributed.get_worker().address, cause)


def _continue(
    job: Job, inputs: dict[str, Any], options: Options, callback: Callback | None
) -> Record:
    """Draws the next part of an estimate, from the moments in its record."""
    assert isinstance(options, EstimateOptions)
    earlier = job.record["outcome"].get("seconds", 0.0)
    shape = (
        inputs["dictionary"].shape,
        len(inputs["coefficients"]),
        options.sparsity,
        options.noise > 0,
    )
    result, state, finished = resume(
        options,
        callback,
        **inputs,
        state=_stored_state(job.record),
        max_seconds=float(np.clip(earlier / 4, *SAVE_SECONDS)),
        padded=job.padded and _seconds_by_shape[shape] < _PADDED_SECONDS,
    )
    _seconds_by_shape[shape] += result.seconds
    record = with_result(
        job.record,
        result,
        "done" if finished else "partial",
        seconds=earlier + result.seconds,
        stopped_by=result.stopped_by if finished else None,
    )
    return _with_state(record, state, options.first_sample)


def _with_state(record: Record, state: State, first_sample: int) -> Record:
    """Returns the record with what its estimate can be continued from."""
    summary, rung = state
    if summary is None or not summary.samples:
        return record
    record = {**record, "range": [first_sample, first_sample + summary.samples]}
    if isinstance(summary, OutcomeMoments):
        return {**record, "moments": [list(vars(x).values()) for x in summary if x.samples]}
    moments = [list(vars(x).values()) for x in summary.moments]
    return {**record, "tilted": {"rung": rung, "log_unit": summary.log_unit, "moments": moments}}


def _stored_state(record: Record) -> State:
    """Undoes `_with_state`."""
    tilted = record.get("tilted")
    rows: list[list[Any]] = tilted["moments"] if tilted else record.get("moments", [])
    moments = tuple(Moments(*fields) for fields in rows)
    if tilted:
        return State(WeightedMoments(moments, tilted["log_unit"]), tilted["rung"])
    plain = OutcomeMoments(*moments)
    # A record from before ties were counted is current only if it saw no failure.
    untied = plain.miss.samples and not plain.tie.samples
    return State(plain._replace(tie=plain.failure) if untied else plain)
