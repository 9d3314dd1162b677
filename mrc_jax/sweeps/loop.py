"""Hands a sweep's remaining points to a runner, and stores whatever comes back."""

import collections
import concurrent.futures
import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from mrc_jax.base.options import Options
from mrc_jax.base.validation import InputError
from mrc_jax.files.writing import save_dictionary
from mrc_jax.sweeps.inputs import Data
from mrc_jax.sweeps.points import Point
from mrc_jax.sweeps.records import blank_record, with_error
from mrc_jax.sweeps.runners import Runner
from mrc_jax.sweeps.store import Log, Record, Store
from mrc_jax.sweeps.survey import Survey
from mrc_jax.sweeps.work import Job
from mrc_jax.tasks.results import Callback, Progress

# Up to this many sparsities each get a program of their own, which is quicker.
_FEW_SHAPES = 6
_POLL_SECONDS = 0.2

logger = logging.getLogger(__name__)


class _Started(NamedTuple):
    point: Point
    job: Job
    handles: list[Any]
    later_budgets: list[Options]  # The options to continue with once `job` is done.


def run_points(
    survey: Survey, store: Store, log: Log, runner: Runner, callback: Callback | None
) -> dict[str, str]:
    """Runs the points that remain. Returns the error of each that failed, by its description."""
    errors: dict[str, str] = {}
    meter = _Meter(survey.remaining)

    def keep(point: Point, before: Record, record: Record, is_final: bool = True) -> None:
        log.append(record)
        meter.add(point, before, record, is_final)
        if record["outcome"]["status"] == "failed":
            errors[str(point)] = record["outcome"]["error"]
            logger.warning("%s failed: %s", point, errors[str(point)])

    def start_each() -> Iterator[_Started]:
        handles: dict[Data, Any] = {}
        for point in survey.points(survey.remaining):
            record = blank_record(point.key, point.columns())
            if point.key in store.entries:
                record = {**next(store.records([point.key])), "point": record["point"]}
            try:
                needed = filter(None, point.data.values())
                handles = {data: handles.get(data) or runner.share(data) for data in needed}
            except InputError as error:
                keep(point, record, with_error(record, "failed", error))
                continue
            c = point.coefficients.values if point.coefficients else None
            options, *later_budgets = survey.list_pending_budgets(point, store)
            job = Job(record, tuple(point.data), c, options, len(survey.shapes) > _FEW_SHAPES)
            job_handles = [data and handles[data] for data in point.data.values()]
            yield _Started(point, job, job_handles, later_budgets)

    fresh = start_each()
    unfinished: collections.deque[_Started] = collections.deque()
    # Dask blames the deaths of a worker on all the jobs that were queued on it, and on all that
    # need a dictionary which was. Each of them runs again alone, and fails only if it kills then.
    suspects: collections.deque[_Started] = collections.deque()
    alone = False
    running: dict[concurrent.futures.Future, _Started] = {}
    while meter.points_left:
        while runner.has_room(len(running)) and not (running and (suspects or alone)):
            alone, again = bool(suspects), suspects or unfinished
            if not (started := again.popleft() if again else next(fresh, None)):
                break
            if file_error := _detect_changed_file(started.point):
                record = started.job.record
                keep(started.point, record, with_error(record, "failed", file_error))
                continue
            waiting = meter.points_left - len(running)
            running[runner.submit(started.job, started.handles, waiting)] = started
        if meter.points_left and not running:  # No worker is usable, and `wait` would not block.
            time.sleep(_POLL_SECONDS)
        finished, _ = concurrent.futures.wait(running, _POLL_SECONDS, "FIRST_COMPLETED")
        for future in list(filter(runner.withdraw_job, running)):
            (suspects if alone else unfinished).append(running.pop(future))
        for future in finished & running.keys():
            point, job, _, _ = started = running.pop(future)
            if future.cancelled():
                raise ConnectionError("the cluster dropped a job; run the sweep again to resume it")
            if failure := _detect_changed_file(point) or future.exception():
                if runner.lost_workers(failure) and not alone:
                    if not suspects:
                        logger.warning("workers keep dying; their points will run one at a time")
                    suspects.append(started)
                    continue
                record = with_error(job.record, "failed", failure)
            else:
                record = _with_file(store, *future.result())
            continuation = _get_continuation(started, record)
            keep(point, job.record, record, is_final=continuation is None)
            if continuation:
                unfinished.append(continuation)
        if callback:
            callback(meter.progress())
    return errors


def _detect_changed_file(point: Point) -> InputError | None:
    """Returns the error for a point whose memory-mapped input no longer has its digest."""
    try:
        for data in point.data.values():
            if data and data.watched_file:
                data.watched_file.require_unchanged()
    except InputError as error:
        return error
    return None


def _get_continuation(started: _Started, record: Record) -> _Started | None:
    """Returns the job that continues from `record`, or None if the point needs no further job."""
    status = record["outcome"]["status"]
    if status == "failed":
        return None
    budgets = [started.job.options, *started.later_budgets]
    if status == "done":
        budgets = [each for each in budgets[1:] if not each.satisfied_by([record["effort"]])]
    if not budgets:
        return None
    job = dataclasses.replace(started.job, record=record, options=budgets[0])
    return started._replace(job=job, later_budgets=budgets[1:])


def _with_file(store: Store, record: Record, learned: Any) -> Record:
    """Saves a learned dictionary before the record that names it."""
    if learned is not None:
        name = f"dictionaries/{record['key']}-{record['outcome']['max_iterations']}.npy"
        (store.folder / name).parent.mkdir(exist_ok=True)
        save_dictionary(store.folder / name, learned)
        record["outcome"]["file"] = name
    return record


class _Meter:
    """The share of the work that is done, with each point weighted by a guess at its cost."""

    def __init__(self, weights: dict[str, float]) -> None:
        self._left, self._points = dict(weights), len(weights)
        self._total, self._done, self._samples = sum(weights.values()), 0.0, 0

    @property
    def points_left(self) -> int:
        return len(self._left)

    def add(self, point: Point, before: Record, after: Record, is_final: bool) -> None:
        old, new = (record["outcome"].get("samples", 0) for record in (before, after))
        self._samples += max(new - old, 0)
        if is_final:
            self._done += self._left.pop(point.key)
            return
        more = max(new - old, 0)
        left = point.options.samples_left(after["outcome"]) or 0
        part = self._left[point.key] * more / max(more + left, 1)
        self._left[point.key] -= part
        self._done += part

    def progress(self) -> Progress:
        stage = f"{self._points - self.points_left:,} of {self._points:,} points"
        return Progress(stage, self._samples, min(self._done / self._total, 1) if self._left else 1)
