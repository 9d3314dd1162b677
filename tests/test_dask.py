"""Sweeps on Dask clusters whose workers die, leave or never come, or whose scheduler is lost."""

import os
import subprocess
import sys
import time

import cloudpickle
import dask
import distributed
import numpy as np
import pytest

import mrc_jax as mrc

pytestmark = pytest.mark.slow

POINTS = 12
GRID = {"task": "failure_rate", "sparsity": 1, "samples": 100, "grid": {"seed": range(POINTS)}}


@pytest.fixture(autouse=True)
def patient_clusters():
    """By default a cluster closes a nanny whose worker is down 15 s after an earlier death."""
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}):
        yield


def sweep(out, cluster, callback=lambda progress: None, **keys):
    """Runs the grid on a cluster, and fails rather than wait for ever."""
    deadline = time.monotonic() + 300

    def watch(progress):
        assert time.monotonic() < deadline
        callback(progress)

    return mrc.sweep(GRID, out, scheduler=cluster.scheduler_address, callback=watch, **keys)


def local_cluster(**options):
    return distributed.LocalCluster(
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        **{"n_workers": 1, "threads_per_worker": 1, **options},
    )


def dying_in(function, condition, deaths):
    """Returns a preload by which a worker exits in a function, and counts that in a file."""
    return f"""
import os, pathlib, {function.rpartition(".")[0]}

def dying(first, *others, original={function}, **keywords):
    deaths = pathlib.Path({str(deaths)!r})
    if {condition}:
        deaths.write_text(deaths.read_text() + "x")
        os._exit(1)
    return original(first, *others, **keywords)

{function} = dying
"""


@pytest.fixture
def deaths(tmp_path):
    (tmp_path / "deaths").touch()
    return tmp_path / "deaths"


def test_only_the_point_that_kills_workers_fails(tmp_path, deaths):
    np.save(tmp_path / "atoms.npy", np.eye(4))
    preload = dying_in("mrc_jax.sweeps.work.advance", "first.options.seed == 0", deaths)
    two_deaths = dask.config.set({"distributed.scheduler.allowed-failures": 1})  # Four is slower.
    with two_deaths, local_cluster(preload=[preload]) as cluster:
        done = sweep(tmp_path, cluster, dictionary=tmp_path / "atoms.npy")
    assert [row["status"] for row in done.rows] == ["failed"] + ["done"] * (POINTS - 1)
    assert "KilledWorker" in done.rows[0]["error"]


def test_four_deaths_while_a_dictionary_is_built_fail_no_point(tmp_path, deaths):
    function = "mrc_jax.model.families.gaussian"
    preload = dying_in(function, "len(deaths.read_text()) < 4", deaths)
    with local_cluster(preload=[preload]) as cluster:
        done = sweep(tmp_path, cluster, dictionary="gaussian:4x8")
    assert (done.computed, deaths.read_text()) == (POINTS, "xxxx")


def test_a_sweep_says_when_it_has_no_workers_and_when_they_have_gone(tmp_path, caplog):
    class Noticed(Exception):
        pass

    def come_and_go(progress):
        notes = sum("has no workers" in message for message in caplog.messages)
        if notes == 2:
            raise Noticed
        cluster.scale(1 if notes and not progress.samples else 0)

    with local_cluster(n_workers=0) as cluster, pytest.raises(Noticed):
        sweep(tmp_path, cluster, come_and_go, dictionary="dirac-hadamard:4", samples=10**15)
    assert any(row["samples"] for row in mrc.load_results(tmp_path))


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_lost_scheduler_gives_one_line(tmp_path, ending):
    (tmp_path / "grid.toml").write_text(
        'task = "estimate"\ndictionary = "gaussian:4x8"\nsparsity = 1'
    )
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    options = {"cwd": tmp_path, "env": environment, "stderr": subprocess.PIPE, "text": True}
    line = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0"
    arguments = [sys.executable, "-m", "distributed.cli.dask_scheduler", *line.split()]
    with subprocess.Popen(arguments, **options) as scheduler:
        try:
            address = next(line for line in scheduler.stderr if "Scheduler at" in line).split()[-1]
            line = f"sweep grid.toml --out out --scheduler {address}"
            with subprocess.Popen(
                [sys.executable, "-m", "mrc_jax", *line.split()], **options
            ) as command:
                try:
                    assert any("has no workers" in line for line in command.stderr)
                    getattr(scheduler, ending)()
                    status, errors = command.wait(120), command.stderr.read()
                finally:
                    command.kill()
        finally:
            scheduler.kill()
    assert errors == "error: lost the Dask scheduler; run the sweep again to resume it\n"
    assert status == 1


# The worker named 0 starts as on a node where JAX_PLATFORMS names a back end that it lacks.
MISSING_BACKEND_PRELOAD = """
def dask_setup(worker):
    import jax
    jax.config.update("jax_platforms", "cuda_missing" if worker.name == 0 else "cpu")
"""


def test_worker_without_backend_is_excluded_and_all_points_run(tmp_path, caplog):
    grid = {"dictionary_seed": range(4), "seed": range(50)}
    with local_cluster(n_workers=2, preload=[MISSING_BACKEND_PRELOAD]) as cluster:
        result = sweep(tmp_path, cluster, dictionary="gaussian:4x8", grid=grid)
        address = cluster.workers[0].worker_address
    assert (result.computed, result.failed) == (200, {})
    (message,) = (message for message in caplog.messages if "is excluded" in message)
    assert address in message
    assert "cuda_missing" in message


def test_restricted_jobs_move_to_the_replacement_of_their_worker(tmp_path, deaths):
    condition = "first.options.seed == 99 and not deaths.read_text()"
    preload = [MISSING_BACKEND_PRELOAD, dying_in("mrc_jax.sweeps.work.advance", condition, deaths)]
    with local_cluster(n_workers=2, preload=preload) as cluster:
        result = sweep(tmp_path, cluster, dictionary="gaussian:4x8", grid={"seed": range(110)})
    assert (result.computed, deaths.read_text()) == (110, "x")


def test_sweep_raises_when_every_worker_is_excluded(tmp_path, monkeypatch):
    monkeypatch.setattr("mrc_jax.sweeps.cluster._USABLE_WORKER_TIMEOUT_SECONDS", 0)
    with (
        local_cluster(preload=[MISSING_BACKEND_PRELOAD]) as cluster,
        pytest.raises(mrc.InputError, match=r"no Dask worker can run.*cuda_missing"),
    ):
        sweep(tmp_path, cluster, dictionary="gaussian:4x8")


@pytest.mark.parametrize(
    ("source_kind", "is_transferred"),
    [("file", False), ("view", False), ("replaced file", True), ("hidden file", True)],
)
def test_mapped_signals_are_transferred_only_if_workers_cannot_map_them(
    tmp_path, source_kind, is_transferred
):
    path, signals = tmp_path / "signals.npy", np.random.default_rng(0).standard_normal((2**16, 4))
    np.save(path, signals)
    source, preload = path, []
    if source_kind == "view":
        source, signals = mrc.load_signals(path)[:2:-1], signals[:2:-1]
    elif source_kind == "replaced file":
        source = mrc.load_signals(path)
        path.unlink()
        np.save(path, 2 * signals)
    elif source_kind == "hidden file":
        preload = ["import mrc_jax.sweeps.mapped_files as m; m.get_file_version = lambda _: None"]
    graph_sizes = []

    class GraphSizePlugin(distributed.SchedulerPlugin):
        def update_graph(self, scheduler, *, tasks, **_):
            graph_sizes.extend(len(cloudpickle.dumps(scheduler.tasks[x].run_spec)) for x in tasks)

    with local_cluster(preload=preload) as cluster:
        cluster.scheduler.add_plugin(GraphSizePlugin())
        keys = {"task": "sample_criterion", "dictionary": np.eye(4), "grid": {"sparsity": [1, 2]}}
        rows = mrc.sweep(keys, tmp_path, signals=source, scheduler=cluster.scheduler_address).rows
    assert (max(graph_sizes) > signals.nbytes) == is_transferred
    expected = [np.sort(np.abs(signals))[:, -size:].sum(axis=1).mean() for size in (1, 2)]
    assert [row["criterion_mean"] for row in rows] == pytest.approx(expected, rel=1e-6)
