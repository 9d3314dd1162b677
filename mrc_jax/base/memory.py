"""The memory and CPU time that this job may use, and the refusal of work that needs more."""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from mrc_jax.base.validation import InputError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_MEMORY_USAGE = Path("/proc/self/statm")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# Cgroup v2's hard limit and the one at which it throttles, and v1's limit.
_MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")
# A quota and its period are in one file in v2, and in two in v1.
_CPU_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")


def host_memory() -> int:
    """Returns the bytes of host memory that this process may use, under all of its limits."""
    return int(min(_get_resident_limit(), _get_virtual_limit()))


@functools.cache
def _get_resident_limit() -> int:
    """Returns the bytes of physical memory, or the job's or container's limit if that is lower."""
    if sys.platform == "win32":  # No portable way to ask; an allocation that is too large raises.
        return 2**40
    import resource

    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_RSS)[0],  # SLURM sets it, with or without cgroups.
    ]
    for words in _cgroup_settings("memory", _MEMORY_FILES):
        limits += [int(word) for word in words if word.isdigit()]
    return min(limit for limit in limits if limit > 0)


def _get_virtual_limit() -> float:
    """Returns the resident bytes that RLIMIT_AS and RLIMIT_DATA allow, or infinity.

    Both limits also count mappings that hold none of the process's own data: libraries, mapped
    files, thread stacks and allocator arenas. JAX reserves over 1 GB of them as it starts and
    compiles, so their current size is subtracted on every call.
    """
    if sys.platform == "win32":
        return math.inf
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if all(limit == resource.RLIM_INFINITY for limit in limits):
        return math.inf
    page_counts = _read(_MEMORY_USAGE).split() or ["0"] * 6  # Only Linux has this file.
    mapped, resident, file_backed, _, _, data = (
        int(count) * resource.getpagesize() for count in page_counts[:6]
    )
    return min(
        max(limit - (charged - (resident - file_backed)), 0)
        for limit, charged in zip(limits, (mapped, data), strict=True)
        if limit != resource.RLIM_INFINITY
    )


@functools.cache
def cpu_quota() -> float:
    """Returns how many cores' worth of time the job or container is allowed, or infinity."""
    quotas = (
        int(words[0]) / int(words[1])
        for words in _cgroup_settings("cpu", _CPU_FILES)
        if len(words) == 2 and words[0].isdigit()  # No quota is "max" in v2, and -1 in v1.
    )
    return min(quotas, default=math.inf)


def _cgroup_settings(controller: str, files: tuple[str, ...]) -> Iterator[list[str]]:
    """Yields the words in the files, for this process's cgroup and for each of its ancestors.

    All of them bind. SLURM limits the job's cgroup and runs each task some levels below it, and a
    container may see its own cgroup as the root.
    """
    for line in _read(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            # V2 has one tree, whose line names no controller. V1 has a tree for each.
            root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                yield [word for name in files for word in _read(root / group / name).split()]


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def require_memory(need: int, what: str, limit: int | None = None) -> None:
    """Raises if `need` bytes exceed `limit`, which defaults to the host's memory."""
    limit = host_memory() if limit is None else limit
    if need > limit:
        message = (
            f"{what} needs {need / 1e9:,.1f} GB of memory, and the limit is {limit / 1e9:,.1f} GB"
        )
        if _get_virtual_limit() < min(need, _get_resident_limit()):
            message += " (ulimit -v or -d, less the address space that is already reserved)"
        raise InputError(message)
