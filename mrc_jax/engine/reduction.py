"""The engine: it reduces a kernel over a range of a source's samples, on every core and device.

A *kernel* is a function from one batch to a pytree of sums. Their leaves are merged with `+`: JAX
and NumPy arrays add up, lists are joined, and `Moments` pool.
"""

import abc
import collections
import concurrent.futures
import contextlib
import dataclasses
import itertools
import math
import operator
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import jax

from mrc_jax._compilation import use_standard_promotion
from mrc_jax.engine import devices
from mrc_jax.engine.plan import Plan, Workload, make_plan, spans
from mrc_jax.engine.programs import program

Placed = TypeVar("Placed")
Batch = TypeVar("Batch")
Sums = TypeVar("Sums")


class Source(abc.ABC, Generic[Placed, Batch]):
    """Samples that are numbered from zero, and that any device can produce in any order."""

    @abc.abstractmethod
    def place(self, device: jax.Device) -> Placed:
        """Returns what a device must hold to produce them."""

    @abc.abstractmethod
    def workload(self, placed: Placed, matrix_sums: bool) -> Workload:
        """Describes the work, for a kernel whose sums do or do not include an (m, p) matrix."""

    @abc.abstractmethod
    def batch(self, placed: Placed, span: range, plan: Plan) -> Batch:
        """Returns what a kernel is given for the samples of one call."""


@dataclasses.dataclass
class Engine:
    """The devices of one task, and its clock. Get one from `start_engine`.

    Attributes:
        devices: Those that it may use. Results are gathered on the first.
        batch_size: The user's choice of samples in a batch, if any.
        used: How many of them have had work.
    """

    devices: Sequence[jax.Device]
    batch_size: int | None
    used: int = 1
    began: float = dataclasses.field(default_factory=time.perf_counter)

    @property
    def device(self) -> jax.Device:
        return self.devices[0]

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    def reduce(
        self,
        kernel: Callable[[Batch], Sums],
        source: Source[Placed, Batch],
        start: int,
        stop: int,
        *,
        total: Sums | None = None,
        matrix_sums: bool = False,
        progress: Callable[[int], object] = lambda _: None,
    ) -> Sums:
        """Returns the kernel's sums over samples `start` to `stop`, added to any earlier `total`.

        `progress` is told the number of samples in each call, as it ends.
        """
        totals = self.running_totals(
            kernel, source, [start, stop], total=total, matrix_sums=matrix_sums
        )
        with contextlib.closing(totals):
            for reached, sums in totals:
                progress(reached - start)
                start, result = reached, sums
        return result

    def running_totals(
        self,
        kernel: Callable[[Batch], Sums],
        source: Source[Placed, Batch],
        edges: Sequence[int],
        *,
        total: Sums | None = None,
        max_seconds: float = math.inf,
        matrix_sums: bool = False,
    ) -> Generator[tuple[int, Sums], None, None]:
        """Yields, after each call, the sample that has been reached and the sums up to it.

        Args:
            kernel: What to sum.
            source: Over what.
            edges: The first sample, any at which a call must end, and the one to stop at.
            total: The sums of an earlier run that this one resumes.
            max_seconds: No call begins once the engine has run this long, except the first.
            matrix_sums: Whether the sums include an (m, p) matrix.
        """
        placed = [source.place(self.device)]
        plan = make_plan(self.device, source.workload(placed[0], matrix_sums), self.batch_size)
        # A further GPU must compile its own program, so it needs a whole call to be worth that.
        # CPU devices exist only if they were asked for, and share the same cores.
        on_cpu = devices.is_cpu(self.device)
        share = plan.run if on_cpu else plan.samples
        used = self.devices[: max((edges[-1] - edges[0]) // share, 1)]
        placed += [source.place(device) for device in used[1:]]
        threads = max(plan.threads, len(used)) if on_cpu else plan.threads * len(used)
        plan, self.used = dataclasses.replace(plan, threads=threads), max(self.used, len(used))

        def call(turn: int, span: range) -> tuple[int, Sums]:
            with jax.default_device(used[turn % len(used)]):  # Threads do not inherit it.
                sums = kernel(source.batch(placed[turn % len(used)], span, plan))
            return span.stop, jax.block_until_ready(sums)

        work = (
            span for ends in itertools.pairwise(edges) for span in spans(*ends, plan, len(used))
        )
        timely = itertools.takewhile(
            lambda x: not x[0] or self.seconds < max_seconds, enumerate(work)
        )
        with contextlib.closing(_in_order(call, timely, threads)) as results:
            for reached, sums in results:
                total = sums if total is None else self._merge(total, sums)
                yield reached, total

    def _merge(self, total: Sums, more: Sums) -> Sums:
        (old, structure), (new, _) = (
            jax.tree.flatten(sums, lambda x: isinstance(x, list)) for sums in (total, more)
        )
        pairs = list(zip(old, new, strict=True))
        # What is on a device is added there, in one call.
        arrays = [pair for pair in pairs if isinstance(pair[0], jax.Array)]
        if arrays and self.used > 1:
            arrays = jax.device_put(arrays, self.device)
        added = iter(_add_pairs(arrays) if arrays else ())
        leaves = [next(added) if isinstance(a, jax.Array) else a + b for a, b in pairs]
        return jax.tree.unflatten(structure, leaves)


@contextlib.contextmanager
def start_engine(device: devices.DeviceChoice, batch_size: int | None) -> Iterator[Engine]:
    """Yields a task's engine. Meanwhile nothing touches a device that the user did not choose."""
    engine = Engine(devices.resolve_devices(device), batch_size)
    try:
        with jax.default_device(engine.device), use_standard_promotion():
            yield engine
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise MemoryError("the device ran out of memory; pass a smaller batch_size") from error


_add_pairs = program(lambda pairs: list(itertools.starmap(operator.add, pairs)))


def _in_order(
    call: Callable[[int, range], Sums], jobs: Iterable[tuple[int, range]], threads: int
) -> Generator[Sums, None, None]:
    """Yields each job's result in order, with only a few in flight or waiting."""
    jobs = iter(jobs)
    head = list(itertools.islice(jobs, 2))
    if len(head) < 2:  # Starting a thread would take longer than a small call.
        yield from itertools.starmap(call, head)
        return
    pool = concurrent.futures.ThreadPoolExecutor(threads)
    pending: collections.deque[concurrent.futures.Future[Sums]] = collections.deque()
    try:
        for job in itertools.chain(head, jobs):
            pending.append(pool.submit(call, *job))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
