"""Sweeps in several processes, and in processes that die, give the undisturbed table."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import distributed
import jax
import numpy as np
import pytest
from sweeping import assert_same_tables, read_table

import mrc_jax as mrc
from mrc_jax.cli.app import main
from mrc_jax.cli.interrupts import stop_at_once
from mrc_jax.sweeps import work

GRID = """
task = "failure_rate"
sparsity = 3
samples = 2_000_000
[grid]
dictionary = ["gaussian:32x64", "atoms.npy"]
seed = { from = 1, to = 12 }
"""

# Children of this server start in a moment, with JAX imported but not yet running.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["mrc_jax.sweeps.loop", "distributed", "pytest"])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with grid.toml, its dictionary, and the undisturbed run in `expected`."""
    folder = tmp_path_factory.mktemp("sweeps")
    (folder / "grid.toml").write_text(GRID)
    np.save(folder / "atoms.npy", np.asarray(mrc.dictionaries.gaussian(32, 64, seed=7)))
    mrc.sweep(folder / "grid.toml", folder / "expected")
    return folder


def command(home, line, file_size=None, devices=1):
    """Runs `mrc-jax` in this process, saving after every call."""
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    if file_size:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_size, file_size))
    else:
        jax.config.update("jax_compilation_cache_dir", str(home / "cache"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    work.SAVE_SECONDS = (0, 0) if devices == 1 else work.SAVE_SECONDS
    os.chdir(home)
    stop_at_once()
    sys.exit(main(line.split()))


@pytest.fixture
def start(home):
    children = []

    def start(line, **options):
        children.append(processes.Process(target=command, args=(home, line), kwargs=options))
        children[-1].start()
        return children[-1]

    yield start
    for child in children:
        child.kill()


def finish(child):
    child.join(120)
    return child.exitcode


def stored_bytes(folder):
    return sum(log.stat().st_size for log in Path(folder).glob("store/*.jsonl"))


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.slow
def test_three_shards_and_two_runs_at_once(home, start):
    shards = [start(f"sweep grid.toml -o shards --shard {i}/3") for i in range(3)]
    rivals = [start("sweep grid.toml -o rivals") for _ in range(2)]
    assert [finish(child) for child in shards + rivals] == [0] * 5
    assert_same_tables(home / "shards", home / "expected")
    assert_same_tables(home / "rivals", home / "expected")
    logs = (home / "shards/store").glob("*.jsonl")
    assert [log.read_text().count('"done"') for log in logs] == [8, 8, 8]


@pytest.mark.slow
def test_four_devices(home, start):
    (home / "one.toml").write_text(GRID.replace("to = 12", "to = 1").replace(', "atoms.npy"', ""))
    assert finish(start("sweep one.toml -o devices", devices=4)) == 0
    assert read_table(home / "devices")[0]["device"] == "cpu:0,1,2,3"
    assert finish(start("sweep grid.toml -o devices", devices=4)) == 0
    assert {f"cpu:{i}" for i in range(4)} <= {row["device"] for row in read_table(home / "devices")}
    assert_same_tables(home / "devices", home / "expected")


@pytest.mark.slow
def test_killed_twenty_times(home, start):
    rng, folder = random.Random(0), home / "killed"
    for _ in range(20):
        before, child = stored_bytes(folder), start("sweep grid.toml -o killed")
        if early := rng.random() < 0.5:  # Otherwise, once it has begun to write.
            time.sleep(rng.uniform(0, 0.3))
        wait_until(lambda before=before, early=early: early or stored_bytes(folder) > before)
        time.sleep(rng.uniform(0, 0.02))
        child.kill()
        assert finish(child) == -signal.SIGKILL
    assert finish(start("sweep grid.toml -o killed")) == 0
    assert_same_tables(folder, home / "expected")


@pytest.mark.slow
def test_a_write_that_fails_half_way(home, start):
    assert finish(start("sweep grid.toml -o full", file_size=9000)) == 1
    assert stored_bytes(home / "full") == 9000
    assert finish(start("sweep grid.toml -o full")) == 0
    assert_same_tables(home / "full", home / "expected")


def test_a_damaged_line_costs_only_its_own_point(home, caplog):
    (log,) = shutil.copytree(home / "expected", home / "damaged").glob("store/*.jsonl")
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join([*lines[:-2], b"\0" * 99 + lines[-2][99:], lines[-1]]))
    assert mrc.sweep(home / "grid.toml", home / "damaged").computed == 1
    assert "damaged" in caplog.text
    assert_same_tables(home / "damaged", home / "expected")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_and_keeps_what_is_finished(home, start, number):
    lines = 'task = "failure_rate"\ndictionary = "atoms.npy"\nsparsity = 3\n'
    points = "[[points]]\nsamples = 10\n[[points]]\nseed = 1\nsamples = 1e15"
    (home / "long.toml").write_text(lines + points)
    child, folder = start(f"sweep long.toml -o {number.name}"), home / number.name
    wait_until(lambda: stored_bytes(folder) > 4000)
    os.kill(child.pid, number)
    assert finish(child) == -number
    assert [row["status"] for row in read_table(folder)] == ["done", "partial"]


@pytest.mark.slow
def test_two_dask_workers_of_which_one_is_killed(home, tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    cluster = distributed.LocalCluster(
        n_workers=0, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, **options
    )
    line = f"{cluster.scheduler_address} --host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard"
    line += " --dashboard-address 127.0.0.1:0"
    arguments = [sys.executable, "-m", "distributed.cli.dask_worker", *line.split()]
    # Started elsewhere, the workers cannot find the dictionary's file by its name.
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    workers = [subprocess.Popen(arguments, cwd=tmp_path, env=environment) for _ in range(2)]
    try:
        with cluster, distributed.Client(cluster) as client, pytest.MonkeyPatch.context() as patch:
            patch.chdir(home)
            client.wait_for_workers(2, timeout=120)
            assert (
                main(f"sweep grid.toml -o dask --scheduler {cluster.scheduler_address}".split())
                == 0
            )
            assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

            def kill_one(progress):
                if progress.samples:
                    workers[0].kill()

            result = mrc.sweep("grid.toml", "dask-killed", scheduler=client, callback=kill_one)
            assert (result.computed, len(client.nthreads())) == (24, 1)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    assert_same_tables(home / "dask", home / "expected")
    assert_same_tables(home / "dask-killed", home / "expected")
