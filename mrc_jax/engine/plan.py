"""How work is cut up: the shape of a compiled call, and the samples that each call covers."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax

from mrc_jax.base.memory import require_memory
from mrc_jax.base.streams import EPOCH_BLOCKS
from mrc_jax.engine import devices
from mrc_jax.engine.devices import cores, free_memory
from mrc_jax.kernel.xla import PRODUCT_ROWS


class _Policy(NamedTuple):
    """What suits one kind of device.

    Attributes:
        entries: The responses in a batch that is drawn on the device.
        long_entries: Those in a batch of a long job.
        batches: The batches in a call, which must outlast Python's overhead and yet be short enough
            to report progress and to interrupt.
        uploaded_entries: The responses in a batch of given signals, which is a whole call.
        uploaded_rows: The fewest signals that repay such a call.
        lanes: The supports that fill the vector units when they are drawn together.
    """

    entries: int
    long_entries: int
    batches: int
    uploaded_entries: int
    uploaded_rows: int
    lanes: int


# A CPU's batch stays in its cache. On a GPU such a batch is over before its kernels are launched,
# so a long job hides the launches behind a larger one, which a short job would mostly waste.
_CPU = _Policy(2**17, 2**17, 128, 2**18, 256, 2**8)
_GPU = _Policy(2**25, 2**28, 16, 2**23, 2048, 2**16)

# Counts within a call are float32, which is exact up to here.
_MAX_CALL_SAMPLES, _MAX_BATCHES = 2**24, 1024
_RESPONSES_PER_OUTPUT_BYTE, _SHARED_BATCHES = 16, 8
# A batch has no more rows than the matrix that it is multiplied by, once it is this many times the
# usual size.
_OVERSIZE = 32
_BYTES_PER_RESPONSE, _BYTES_PER_POSITION = 24, 12
# Below this many responses, a sample's own few numbers take the room.
_FEWEST_ENTRIES = 128


class Workload(NamedTuple):
    """What a plan must know of a source.

    Attributes:
        entries: The length of the longest vector that a sample needs.
        product_length: m, if a batch is multiplied by a stored matrix, and else zero.
        support: The positions that a block draws.
        block_size: The samples in a block.
        run: Those in a run, if that is more.
        loops: Whether a call loops over several batches.
        uploaded: How many signals there are, if the host hands them over.
        samples: About how many will be drawn in one run, if that may be very many.
        output_bytes: The size of a call's result, if it is large.
    """

    entries: int
    product_length: int = 0
    support: int = 1
    block_size: int = 1
    run: int = 1
    loops: bool = False
    uploaded: int = 0
    samples: int = 0
    output_bytes: int = 0


@dataclasses.dataclass(frozen=True)
class Plan:
    """The static shape of one call. It serves any number of samples.

    Attributes:
        block_size: Samples in a block.
        run: Samples in a run. A call is a whole number of those.
        batch: Samples whose responses exist at one time: a whole number of blocks.
        batches: The most batches that a call runs.
        drawn: Batches whose short supports are drawn together, to fill the vector units.
        fused: Batches that take the fused test together. It stores none of their responses.
        settles: Whether that test also settles single swaps.
        scatters: Whether a gradient's terms are added to their atoms one by one.
        chunk: Failing samples that go through selection together.
        threads: Calls in flight.
        memory: The bytes that each may use.
    """

    block_size: int
    run: int
    batch: int
    batches: int
    drawn: int
    fused: int
    settles: bool
    scatters: bool
    chunk: int
    threads: int = dataclasses.field(compare=False)
    memory: int = dataclasses.field(compare=False)

    @property
    def samples(self) -> int:
        return self.batch * self.batches


def make_plan(device: jax.Device, work: Workload, batch_size: int | None) -> Plan:
    """Chooses the shape of the calls. `batch_size` is the user's choice of a batch, if any."""
    on_cpu, memory = devices.is_cpu(device), free_memory(device)
    policy = _CPU if on_cpu else _GPU
    entries = max(work.entries, _FEWEST_ENTRIES)
    size = work.block_size
    long_job = work.samples * entries >= 2 * policy.long_entries
    target, rows = policy.long_entries if long_job else policy.entries, PRODUCT_ROWS
    if work.uploaded:
        target, rows = policy.uploaded_entries, policy.uploaded_rows
    rows = min(rows, max(work.product_length, _OVERSIZE * target // entries))
    wanted = max(target // entries, rows if work.product_length else 1)
    # Powers of two, so that few changes in free memory or in the signals change the shape.
    wanted = min(wanted, 1 << (memory // (8 * _BYTES_PER_RESPONSE * entries)).bit_length())
    if work.uploaded:
        every = max(1 << (work.uploaded - 1).bit_length(), PRODUCT_ROWS)
        wanted = min(batch_size or 1 << (wanted.bit_length() - 1), every)
    else:
        wanted = max(batch_size or wanted, size)
    need = _BYTES_PER_RESPONSE * entries * wanted + 4 * work.output_bytes
    can_shrink = (batch_size or 0) > size
    subject = f"batch_size {wanted:,}" if can_shrink else f"a sample of {entries:,} responses"
    require_memory(need, subject, memory)

    blocks = min(wanted, _MAX_CALL_SAMPLES) // size
    if (run := max(work.run, size)) > size:
        blocks = 1 << blocks.bit_length() - 1
    batch, batches = blocks * size, 1
    if work.loops:
        # Each call maps its working memory afresh, so it should use that memory several times.
        batches = max(target * policy.batches // (batch * entries), 8)
        # And it should outlast the clearing and the merging of its result.
        repaid = _RESPONSES_PER_OUTPUT_BYTE * work.output_bytes // (batch * entries)
        batches = max(batches, repaid if on_cpu and not work.product_length else 0)
        # It draws all its supports first, which bounds it too.
        room = (8 * target if on_cpu else target) // (work.support * blocks)
        batches = max(min(batches, _MAX_BATCHES, _MAX_CALL_SAMPLES // batch, room), 1)
        batches -= batches % 8 if batches > 32 else 0  # So that they divide into groups.
    if run > size:
        # A call holds its noise's responses: enough for a product, and not many batches' worth.
        rows = max(PRODUCT_ROWS, _SHARED_BATCHES * batch) if on_cpu else batch
        rows = min(rows, memory // (64 * entries))
        batches = min(batches, max(rows * run // size // batch, 1))
        batches = max(1 << batches.bit_length() - 1, run // batch)
        need += 8 * entries * batches * batch * size // run
    need += _BYTES_PER_POSITION * work.support * blocks * batches
    drawn = math.gcd(batches, 1 << ((policy.lanes - 1) // blocks).bit_length())
    # On a GPU each further chunk waits for the host, and selection skips what only fills one up.
    chunks = 8 if on_cpu else 4 if work.output_bytes else 1
    return Plan(
        block_size=size,
        run=run,
        batch=batch,
        batches=batches,
        drawn=drawn,
        fused=min(drawn, 4) if on_cpu else 1,
        # Settling takes two results a sample, and for a GPU XLA fuses no pass with more than eight.
        settles=on_cpu or size <= 4,
        scatters=on_cpu,
        chunk=min(max(target // chunks // entries, 1), batch),
        # On a GPU the second thread only hides the time between calls.
        threads=max(min(cores() if on_cpu else 2, memory // (2 * need)), 1),
        memory=need,
    )


def spans(start: int, stop: int, plan: Plan, device_count: int = 1) -> Iterator[range]:
    """Divides samples `start` to `stop` among calls, evenly for the threads and the devices."""
    size, batches = plan.run, -(-(stop - start) // plan.batch)
    calls = -(-batches // (plan.batches * plan.threads)) * plan.threads
    length = max(-(-batches // calls), plan.batches // 16) * plan.batch
    length = min(length + -length % size, -(-(stop - start) // (device_count * size)) * size)
    while start < stop:
        # A call begins with a whole run, and stays within one key's blocks.
        epoch = EPOCH_BLOCKS * plan.block_size
        epoch_end = (start // epoch + 1) * epoch
        end = min(start - start % size + length, stop, epoch_end)
        yield range(start, end)
        start = end
