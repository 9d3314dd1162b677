"""Runs a sweep's jobs on a Dask cluster."""

import contextlib
import dataclasses
import functools
import logging
import math
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import distributed
from distributed.cfexecutor import ClientExecutor

from mrc_jax.base.shards import SignalShards
from mrc_jax.base.validation import InputError
from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.sweeps.inputs import Data
from mrc_jax.sweeps.mapped_files import FileUnavailableError, MappedArray
from mrc_jax.sweeps.work import Job, WorkerUnusableError, advance_remotely, build_remotely

# How often the scheduler is asked for its workers.
_CENSUS_SECONDS = 2.0
# More jobs are submitted than can run, so that an adaptive cluster sees that workers would help.
_BACKLOG = 64
_JOBS_PER_THREAD = 4
# The sweep stops if the cluster has only excluded workers for this long.
_USABLE_WORKER_TIMEOUT_SECONDS = 30.0
_LOST = "lost the Dask scheduler; run the sweep again to resume it"

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class _Shared:
    """An input that several jobs use, such as a dictionary or signals.

    Attributes:
        build: The function that returns the input on a worker.
        location: For memory-mapped signals, the location that workers map in place of `build`.
        task: The Dask task that runs `build`, once a job has needed it.
    """

    build: Callable[[], Any]
    location: MappedArray | None = None
    task: distributed.Future | None = None


class Cluster:
    """Dask places the jobs, and runs one again if its worker dies.

    While an excluded worker is connected, each job is restricted to the other workers.
    """

    def __init__(self, client: distributed.Client, device: DeviceChoice) -> None:
        self._client, self._device = client, device
        self._thread_counts: dict[str, int] | None = None  # By the worker's address.
        self._census_time = -math.inf
        self._usable_worker_deadline = math.inf
        self._exclusion_causes: dict[str, str] = {}  # By the worker's address.
        self._unavailable_paths: set[Path] = set()
        self._executors: dict[tuple[str, ...] | None, ClientExecutor] = {}
        self._job_restrictions = weakref.WeakKeyDictionary[Future, tuple[str, ...]]()

    def has_room(self, running: int) -> bool:
        if self._client.status != "running":
            raise ConnectionError(_LOST)
        if time.monotonic() > self._census_time + _CENSUS_SECONDS:
            self._update_census()
        thread_counts, allowed_workers = self._thread_counts or {}, self._get_allowed_workers()
        if allowed_workers is None:
            return running < _BACKLOG + _JOBS_PER_THREAD * sum(thread_counts.values())
        # Restricted jobs cannot move to a worker that joins later, so there is no backlog.
        return running < _JOBS_PER_THREAD * sum(thread_counts[x] for x in allowed_workers)

    def share(self, source: Data) -> _Shared:
        if source.digest is None:
            return _Shared(functools.partial(build_remotely, source.build, self._device))
        value = source.build()
        location = source.locate(value.arrays[0]) if isinstance(value, SignalShards) else None
        return _Shared(functools.partial(_itself, value), location)

    def submit(self, job: Job, handles: Sequence[_Shared | None], waiting: int) -> Future:
        allowed_workers = self._get_allowed_workers()
        if allowed_workers not in self._executors:
            executor = self._client.get_executor(pure=False, workers=allowed_workers)
            self._executors[allowed_workers] = executor
        future = self._executors[allowed_workers].submit(
            functools.partial(advance_remotely, job, self._device),
            *(shared and self._get_argument(shared) for shared in handles),
        )
        if allowed_workers:
            self._job_restrictions[future] = allowed_workers
        return future

    def withdraw_job(self, future: Future) -> bool:
        if not future.done():
            allowed_workers = self._job_restrictions.get(future)
            if allowed_workers and set(allowed_workers).isdisjoint(self._thread_counts or ()):
                future.cancel()
                return True
            return False
        error = None if future.cancelled() else future.exception()
        if isinstance(error, WorkerUnusableError):
            address, cause = error.args
            if address not in self._exclusion_causes:
                logger.warning("Dask worker %s is excluded from the sweep: %s", address, cause)
                self._exclusion_causes[address] = cause
                self._update_census()
            return True
        if isinstance(error, FileUnavailableError):
            if (path := error.args[0]) not in self._unavailable_paths:
                logger.warning("a Dask worker cannot map %s; sending it by the scheduler", path)
                self._unavailable_paths.add(path)
            return True
        return False

    def lost_workers(self, error: BaseException) -> bool:
        return isinstance(error, distributed.KilledWorker)

    def close(self) -> None:
        if self._client.status == "running":
            for executor in self._executors.values():
                executor.shutdown(wait=False)

    def _update_census(self) -> None:
        """Asks the scheduler for its workers. Raises if all stay unusable past the timeout."""
        thread_counts, now = self._client.nthreads(), time.monotonic()
        if not thread_counts and self._thread_counts != {}:
            logger.warning("the Dask cluster has no workers; the sweep waits until one joins")
        self._thread_counts, self._census_time = thread_counts, now
        if self._get_allowed_workers() != ():
            self._usable_worker_deadline = math.inf
            return
        deadline = min(self._usable_worker_deadline, now + _USABLE_WORKER_TIMEOUT_SECONDS)
        self._usable_worker_deadline = deadline
        if now > deadline:
            address = min(thread_counts)
            raise InputError(
                f"no Dask worker can run the sweep; {address}: {self._exclusion_causes[address]}"
            )

    def _get_allowed_workers(self) -> tuple[str, ...] | None:
        """Returns the usable workers' addresses, or None if no connected worker is excluded."""
        addresses = set(self._thread_counts or ())
        if addresses.isdisjoint(self._exclusion_causes):
            return None
        return tuple(sorted(addresses - self._exclusion_causes.keys()))

    def _get_argument(self, shared: _Shared) -> MappedArray | distributed.Future:
        """Returns what a job is given for a shared input, and submits its task if necessary."""
        if shared.location and shared.location.path not in self._unavailable_paths:
            return shared.location
        if shared.task is None or shared.task.status == "error":
            # Scattered data is lost with its worker. A task's arguments stay with the scheduler.
            allowed_workers = self._get_allowed_workers()
            shared.task = self._client.submit(
                shared.build,
                pure=False,
                workers=allowed_workers,
                allow_other_workers=bool(allowed_workers),
            )
        return shared.task


@contextlib.contextmanager
def open_cluster(scheduler: distributed.Client | str, device: DeviceChoice) -> Iterator[Cluster]:
    """Yields the runner for a client or a scheduler's address. Leaving it stops its jobs."""
    with contextlib.ExitStack() as stack:
        if isinstance(scheduler, distributed.Client):
            client = scheduler
        else:
            client = stack.enter_context(_connect(scheduler))
        try:
            with contextlib.closing(Cluster(client, device)) as cluster:
                yield cluster
        except Exception as error:
            if client.status == "running":
                raise
            raise ConnectionError(_LOST) from error  # Each of Dask's calls fails in its own way.


@contextlib.contextmanager
def _connect(address: str) -> Iterator[distributed.Client]:
    """Yields a client that logs nothing of a lost connection, which our own error reports."""
    try:
        client = distributed.Client(address, set_as_default=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"scheduler: {address!r} is no Dask address ({error})") from None

    def is_news(record: logging.LogRecord) -> bool:
        broken = record.exc_info and isinstance(record.exc_info[1], OSError)
        return client.status == "running" and not broken

    with contextlib.ExitStack() as stack:
        for log in map(logging.getLogger, ("distributed.batched", "distributed.client")):
            log.addFilter(is_news)
            stack.callback(log.removeFilter, is_news)
        yield stack.enter_context(client)


def _itself(dictionary: object) -> object:
    return dictionary
