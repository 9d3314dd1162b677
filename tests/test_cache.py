"""The command line's compilation cache mends itself, and is bounded."""

import os
import subprocess
import sys

import pytest

from mrc_jax.cli.cache import MAX_BYTES


@pytest.fixture
def command(tmp_path):
    """Runs `mrc-jax` with its cache under tmp_path, and returns its standard error."""
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)

    def command(line, **settings):
        arguments = [sys.executable, "-m", "mrc_jax", *line.split()]
        options = {"capture_output": True, "text": True, "check": True}
        return subprocess.run(arguments, env=environment | settings, **options).stderr

    return command


@pytest.mark.slow
def test_entries_that_are_cut_short_are_written_again(command, tmp_path):
    line = "estimate dirac-hadamard:4 -S 1 --samples 100"
    command(line)
    entries = list((tmp_path / "mrc-jax").glob("*-cache"))
    assert entries
    for entry in entries:
        os.truncate(entry, entry.stat().st_size // 2)
    assert "compilation cache" not in command(line)
    assert "COMPILATION CACHE MISS" not in command(line, JAX_EXPLAIN_CACHE_MISSES="1")


def test_the_least_recently_used_entries_go(command, tmp_path):
    folder = tmp_path / "mrc-jax"
    (folder / "tuning").mkdir(parents=True)
    read_and_written = {"old": (1, 1), "tuning/old": (2, 2), "new": (3, 3), "read": (4, 0)}
    for name, times in read_and_written.items():
        (folder / name).touch()
        os.truncate(folder / name, MAX_BYTES // 2)
        os.utime(folder / name, times)
    command("--version")
    assert [name for name in read_and_written if (folder / name).exists()] == ["new", "read"]


@pytest.mark.slow
def test_failed_cache_writes_print_nothing_and_leave_no_entry(tmp_path):
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (16, 16));"
        "from mrc_jax.__main__ import run; run()"
    )
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    arguments = [sys.executable, "-B", "-c", script, "estimate", "gaussian:4x8", "-S", "1"]
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert not list((tmp_path / "mrc-jax").glob("*-cache"))


ABORTING_SCRIPT = """
import os, resource, sys, jaxlib.version
import mrc_jax.cli.app
from mrc_jax.__main__ import run

def log_and_abort():
    print("from Python", file=sys.stderr)
    for feature in "prefer-no-gather", "avx512f", "prefer-no-scatter":
        os.write(2, f"Target machine feature +{feature} is not  supported\\n".encode())
    os.write(2, b"Check failed")
    os.abort()

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
jaxlib.version.__version__ = "0.10.1"
mrc_jax.cli.app.main = log_and_abort
run()
"""


def test_xla_log_loses_only_the_false_errors_even_on_abort(tmp_path):
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    arguments = [sys.executable, "-c", ABORTING_SCRIPT]
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert process.stderr.splitlines() == [
        "from Python",
        "Target machine feature +avx512f is not  supported",
        "Check failed",
    ]


@pytest.mark.slow
def test_run_from_a_warm_cache_has_empty_stderr(command):
    line = "estimate dirac-hadamard:4 -S 1 --samples 100"
    assert [command(line), command(line)] == ["", ""]
