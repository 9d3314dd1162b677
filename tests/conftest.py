import collections
import math
import os
import signal

import jax
import numpy as np
import pytest
from gpu_paths import select_gpu_paths
from reference import PLANE

from mrc_jax import _compilation
from mrc_jax.cli.app import main
from mrc_jax.tasks.check import split

jax.config.update("jax_numpy_rank_promotion", "raise")
# The tests mostly compile, on every core at once. Splitting a program among cores then only costs.
os.environ["XLA_FLAGS"] = os.getenv("XLA_FLAGS", "") + " --xla_cpu_parallel_codegen_split_count=1"


def pytest_addoption(parser):
    parser.addoption("--gpu-paths", action="store_true", help="run a GPU's code paths on the CPU")


def pytest_configure(config):
    # A background job ignores SIGINT, and so would the commands that tests start and interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--gpu-paths"):
        select_gpu_paths()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = collections.Counter()
    for item in items:
        if mark := item.get_closest_marker("slow_after"):
            seen[item.function] += 1
            if seen[item.function] > mark.args[0]:
                item.add_marker(pytest.mark.slow)


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever XLA compiles a program."""
    monkeypatch.setattr(_compilation, "MAX_PROGRAMS", math.inf)
    seen = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command line in a folder that holds plane.npy: (status, output, errors)."""
    monkeypatch.chdir(tmp_path)
    np.save("plane.npy", PLANE)
    return lambda line: (main(line.split()), *capsys.readouterr())


@pytest.fixture
def sampled(monkeypatch):
    """Keeps small problems from being enumerated."""
    monkeypatch.setattr(split, "_MOST_LISTED", 0)
