"""Where jobs run: on this machine's devices, or on a Dask cluster."""

import concurrent.futures
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

from mrc_jax.base import extras
from mrc_jax.engine import devices
from mrc_jax.sweeps.inputs import Data
from mrc_jax.sweeps.work import Job, advance


class Runner(Protocol):
    def has_room(self, running: int) -> bool:
        """Whether another job should be submitted now."""

    def share(self, source: Data) -> Any:
        """Returns a handle by which jobs share a dictionary. It is freed with the handle."""

    def submit(self, job: Job, handles: Sequence[Any], waiting: int) -> Future:
        """Starts a job, which is one of `waiting` that could start."""

    def withdraw_job(self, future: Future) -> bool:
        """Returns whether a job must be submitted again, because of where it was sent.

        Such a job has computed nothing, and is cancelled if it is still pending.
        """

    def lost_workers(self, error: BaseException) -> bool:
        """Whether a job's error only says that workers died, which may be another job's doing."""


@contextlib.contextmanager
def open_runner(scheduler: Any, device: Any) -> Iterator[Runner]:
    """Yields the runner for a Dask client or address, or for None. Leaving it stops its jobs."""
    if scheduler is None:
        with contextlib.closing(_Local(device)) as local:
            yield local
    else:
        extras.require("distributed", "dask")
        from mrc_jax.sweeps.cluster import open_cluster

        with open_cluster(scheduler, device) as cluster:
            yield cluster


class _Local:
    """A job for each device. Once there are fewer jobs, an estimate takes several devices."""

    def __init__(self, device: Any) -> None:
        self._devices = devices.resolve_devices(device)
        self._taken: dict[Future, list[Any]] = {}
        self._pool = concurrent.futures.ThreadPoolExecutor(len(self._devices))
        self._stopped = False

    def has_room(self, running: int) -> bool:
        self._taken = {job: used for job, used in self._taken.items() if not job.done()}
        return bool(self._free())

    def share(self, source: Data) -> Callable[[], Any]:
        build, lock = functools.cache(source.build), threading.Lock()

        def build_once() -> Any:
            with lock:
                return build()

        return build_once

    def submit(self, job: Job, handles: Sequence[Any], waiting: int) -> Future:
        free = self._free()
        used = free[: max(len(free) // waiting, 1)]
        future = self._pool.submit(
            lambda: advance(job, [get and get() for get in handles], used, self._poll)
        )
        self._taken[future] = used
        return future

    def withdraw_job(self, future: Future) -> bool:
        return False

    def lost_workers(self, error: BaseException) -> bool:
        return False

    def close(self) -> None:
        self._stopped = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _free(self) -> list[Any]:
        taken = {device for used in self._taken.values() for device in used}
        return [device for device in self._devices if device not in taken]

    def _poll(self, _: Any) -> None:
        if self._stopped:
            raise concurrent.futures.CancelledError
