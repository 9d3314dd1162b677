"""A job sees its own share of the machine, and hears why a backend does not start."""

import os
import subprocess
import sys
import tracemalloc

import jax
import numpy as np
import pytest

import mrc_jax as mrc
from mrc_jax.base import memory
from mrc_jax.dictionaries import dirac_dct, dirac_hadamard, kerdock
from mrc_jax.engine import devices

MB = 10**6
V1_UNLIMITED = 9223372036854771712

#: The lines of /proc/self/cgroup, the files under /sys/fs/cgroup, and the memory and the cores.
JOBS = {
    "SLURM, v2": (
        "0::/slurm/job_7/step_0/task_0",
        {
            "slurm/memory.max": 900 * MB,
            "slurm/job_7/memory.max": 300 * MB,
            "slurm/job_7/cpu.max": "250000 100000",
            "slurm/job_7/step_0/task_0/memory.max": "max",
            "slurm/job_7/step_0/task_0/cpu.max": "max 100000",
            "slurm/job_8/memory.max": MB,
        },
        (300 * MB, 3),
    ),
    "SLURM, v1": (
        "5:memory:/slurm/job_7/step_0\n4:cpuacct,cpu:/slurm/job_7\n3:cpuset:/other\n0::/",
        {
            "memory/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/slurm/job_7/memory.limit_in_bytes": 300 * MB,
            "memory/slurm/job_7/step_0/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/other/memory.limit_in_bytes": MB,
            "cpu/slurm/cpu.cfs_quota_us": 200000,
            "cpu/slurm/cpu.cfs_period_us": 50000,
            "cpu/slurm/job_7/cpu.cfs_quota_us": -1,
            "cpu/slurm/job_7/cpu.cfs_period_us": 100000,
        },
        (300 * MB, 4),
    ),
    "container, v2": (
        "0::/",
        {"memory.max": "max", "memory.high": 200 * MB, "cpu.max": "50000 100000"},
        (200 * MB, 1),
    ),
    "container, v1, whose path is the host's": (
        "4:memory:/docker/a:b",
        {"memory/memory.limit_in_bytes": 200 * MB},
        (200 * MB, 64),
    ),
}


@pytest.mark.parametrize("job", JOBS)
def test_the_tightest_cgroup_binds(job, tmp_path, monkeypatch):
    groups, files, expected = JOBS[job]
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(devices, "cpu_quota", memory.cpu_quota.__wrapped__)
    assert (memory._get_resident_limit.__wrapped__(), devices.cores()) == expected


def test_a_limit_on_resident_memory_binds():
    code = f"""
import resource
from mrc_jax.base import memory
resource.setrlimit(resource.RLIMIT_RSS, ({200 * MB}, {200 * MB}))
print(memory.host_memory())
"""
    assert int(subprocess.check_output([sys.executable, "-c", code])) == 200 * MB


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/statm")
@pytest.mark.parametrize("limit_name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_virtual_limit_excludes_reserved_memory_but_not_own_arrays(limit_name):
    code = f"""
import mmap, resource
from mrc_jax.base import memory
resource.setrlimit(resource.{limit_name}, ({1000 * MB}, {1000 * MB}))
initial = memory.host_memory()
reserved = mmap.mmap(-1, {600 * MB}, mmap.MAP_PRIVATE)
array = b"x" * {100 * MB}
limit = memory.host_memory()
print(initial, limit, end=" ")
mmap.mmap(-1, limit - {200 * MB}, mmap.MAP_PRIVATE)  # A job within the limit does fit.
try:
    memory.require_memory(limit + {50 * MB}, "the job")
except ValueError as error:
    print(error)
"""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # Each thread reserves a buffer.
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    initial, limit, message = output.split(maxsplit=2)
    assert 800 * MB < int(initial) <= 1000 * MB
    assert int(initial) - int(limit) == pytest.approx(600 * MB, abs=10 * MB)
    assert "ulimit -v" in message


OVERSIZED_JOBS = {
    "a report on 16,777,216 atoms": lambda: mrc.atom_report(dirac_hadamard(2**23), [1], samples=10),
    "a report on 8,388,608 atoms": lambda: mrc.atom_report(
        mrc.dictionaries.Dense(np.broadcast_to(1.0, (2**23, 1)), normalized=True),
        signals=[[1.0]],
        sparsity=1,
    ),
    "kerdock:65536x201326592": lambda: mrc.estimate(kerdock(2**16, 3 * 2**26), [1]),
    "measuring nu and the norm of kerdock": lambda: mrc.guarantees(kerdock(2**16, 3 * 2**24), [1]),
    "measuring nu and the norm of dirac-dct": lambda: mrc.guarantees(dirac_dct(2**25), [1]),
    "learning a 65536 x 131072": lambda: mrc.learn(
        truth=dirac_hadamard(2**16), signal_count=10, sparsity=2
    ),
}


@pytest.mark.parametrize("cause", OVERSIZED_JOBS)
def test_oversized_job_is_refused_before_it_allocates(cause, monkeypatch):
    monkeypatch.setattr(memory, "_get_resident_limit", lambda: 2000 * MB)
    tracemalloc.start()
    try:
        with pytest.raises(mrc.InputError, match=f"^{cause}.* needs .* GB"):
            OVERSIZED_JOBS[cause]()
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50 * MB


@pytest.fixture
def failing_plugin(tmp_path):
    """A folder with a JAX plugin whose backend fails to start, as CUDA's does on a bad driver."""
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins/failing.py").write_text("""
def start():
    raise RuntimeError("the driver is too old")

def initialize():
    from jax.extend.backend import register_backend_factory
    register_backend_factory("failing", start, priority=500, fail_quietly=False)
""")
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "estimate dirac-hadamard:4 -S 1",
        "estimate gaussian:4x8 -S 1 --device gpu",
        "check dirac-dct:4 -S 1 --device cpu",
        "tail gaussian:4x8 -S 2 --threshold 0.2 --device cpu",
    ],
)
def test_a_backend_that_fails_gives_its_cause_and_a_remedy(line, failing_plugin):
    environment = {**os.environ, "XDG_CACHE_HOME": str(failing_plugin)}
    environment.pop("JAX_PLATFORMS", None)
    command = [sys.executable, "-m", "mrc_jax", *line.split()]
    done = subprocess.run(
        command, cwd=failing_plugin, env=environment, capture_output=True, text=True
    )
    error = done.stderr.splitlines()[-1]
    assert (done.returncode, "pip install" in error) == (2, False)
    assert "the driver is too old" in error
    assert "JAX_PLATFORMS=cpu" in error


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_an_installed_plugin_is_not_advised_again(failing_plugin, monkeypatch):
    monkeypatch.syspath_prepend(failing_plugin)
    with pytest.raises(mrc.InputError, match="no GPU here: Unknown backend"):
        devices.resolve_devices("gpu")


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_asking_for_cuda_alone_without_a_gpu_names_the_variable(tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path), "JAX_PLATFORMS": "cuda"}
    command = [sys.executable, "-m", "mrc_jax", "estimate", "gaussian:4x8", "-S1"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, "JAX_PLATFORMS" in done.stderr.splitlines()[-1]) == (2, True)
