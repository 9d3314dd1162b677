"""A sweep never loses what a user put in results.csv, and refuses files that it cannot read."""

import errno
import multiprocessing
import os
import shutil
import signal
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from sweeping import read_table

import mrc_jax as mrc
from mrc_jax.cli.app import main
from mrc_jax.sweeps import ownership
from mrc_jax.sweeps.store import Log, open_store
from mrc_jax.sweeps.table import write_table

TABLE = Path("out/results.csv")
THEIRS = b"sample,weight\n\xff1,2\n"

processes = multiprocessing.get_context("forkserver")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """`out` holds a store of one point, and no table."""
    monkeypatch.chdir(tmp_path)
    Path("out/store").mkdir(parents=True)
    *_, line = Path(__file__).with_name("store_format_1.jsonl").read_bytes().splitlines(True)
    Path("out/store/old.jsonl").write_bytes(line)


def finish_point(number):
    """Does what a shard does at its end: stores a newer point, and writes the table."""
    store, log = open_store("out"), Log(Path("out"))
    record = next(store.records())
    record["key"], record["point"]["seed"] = f"key{number}", number
    record["outcome"]["time"] = f"2099-01-01T00:00:00.{number:03}+00:00"
    log.append(record)
    log.close()
    write_table(store)


def kept():
    return sorted(path.read_bytes() for path in Path("out").glob("results-kept-*"))


def test_a_users_own_file_is_kept_and_named(caplog):
    TABLE.write_bytes(THEIRS)
    TABLE.chmod(0o600)
    for sparsity in (1, 2):
        mrc.sweep(task="guarantees", dictionary="dirac-hadamard:4", sparsity=sparsity, out="out")
    (copy,) = Path("out").glob("results-kept-*.csv")
    assert (copy.read_bytes(), stat.S_IMODE(copy.stat().st_mode)) == (THEIRS, 0o600)
    assert [str(copy) in line for line in caplog.messages] == [True]
    assert len(read_table("out")) == 3


@pytest.mark.parametrize(
    "edit",
    [
        lambda lines: [*lines, b"a remark\r\n"],
        lambda lines: lines[:-1],
        lambda lines: [lines[0], *lines[:0:-1]],
        lambda lines: [line.replace(b",1000,", b",1001,") for line in lines],
    ],
)
def test_any_edit_is_kept(edit):
    finish_point(1)
    edited = b"".join(edit(TABLE.read_bytes().splitlines(keepends=True)))
    TABLE.write_bytes(edited)
    assert main(["table", "out"]) == main(["table", "out"]) == 0
    assert kept() == [edited]


def test_a_copy_never_replaces_an_earlier_one():
    TABLE.write_bytes(THEIRS)
    finish_point(1)
    next(Path("out").glob("results-kept-*")).write_bytes(b"edited since")
    TABLE.write_bytes(THEIRS)
    finish_point(2)
    assert kept() == [b"edited since", THEIRS]


def test_a_table_that_nfs_replaces_under_its_reader_is_read_again(monkeypatch):
    def go_stale(file):
        monkeypatch.setattr(ownership, "_digest", digest)
        raise OSError(errno.ESTALE, "Stale file handle")

    digest = ownership._digest
    monkeypatch.setattr(ownership, "_digest", go_stale)
    TABLE.write_bytes(THEIRS)
    finish_point(1)
    assert (kept(), len(read_table("out"))) == ([THEIRS], 2)


@pytest.mark.parametrize("mode", [0o640, 0o444])
def test_a_link_and_a_mode_survive(mode):
    for link, target in ((TABLE, Path("table")), (Path("atoms.npy"), Path("atoms"))):
        target.write_bytes(THEIRS)
        target.chmod(mode)
        link.symlink_to(target.absolute())
    finish_point(1)
    mrc.save_dictionary("atoms.npy", np.eye(2))
    for link in (TABLE, Path("atoms.npy")):
        assert (link.is_symlink(), stat.S_IMODE(link.stat().st_mode)) == (True, mode)
    assert (kept(), len(read_table("out")), np.load("atoms").shape) == ([THEIRS], 2, (2, 2))


def finish_together(home, barrier, shard):
    os.chdir(home)
    barrier.wait(120)
    for turn in range(10):
        finish_point(10 * shard + turn)


@pytest.mark.slow
def test_shards_that_finish_at_once_keep_one_copy_of_theirs_and_none_of_ours():
    TABLE.write_bytes(THEIRS)
    barrier = processes.Barrier(4)
    shards = [
        processes.Process(target=finish_together, args=(Path.cwd(), barrier, i)) for i in range(4)
    ]
    for shard in shards:
        shard.start()
    for shard in shards:
        shard.join(120)
    assert [shard.exitcode for shard in shards] == [0] * 4
    assert kept() == [THEIRS]


def die_at_step(home, step):
    """Writes the table, and is killed just before its `step`-th change to a file or a folder."""

    def count(event, arguments):
        nonlocal step
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.mkdir", "os.rename", "os.chmod", "os.rmdir"):
            step -= 1
            if step == 0:
                os.kill(os.getpid(), signal.SIGKILL)

    os.chdir(home)
    sys.addaudithook(count)
    write_table(open_store("out"))


@pytest.mark.slow
def test_a_kill_at_any_step_loses_nothing_and_leaves_nothing():
    for step in range(1, 100):
        shutil.rmtree("out/.tables", ignore_errors=True)
        for copy in Path("out").glob("results-kept-*"):
            copy.unlink()
        TABLE.write_bytes(THEIRS)
        child = processes.Process(target=die_at_step, args=(Path.cwd(), step))
        child.start()
        child.join(120)
        assert THEIRS in [TABLE.read_bytes(), *kept()]
        for draft in Path("out").glob(".*"):
            os.utime(draft, (0, 0))  # A recent draft could be a living process's.
        finish_point(step)
        assert (kept(), len(os.listdir("out"))) == ([THEIRS], 4)
        if child.exitcode != -signal.SIGKILL:
            break
    assert (child.exitcode, step > 10) == (0, True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("noise = " + "[" * 5000 + "]" * 5000, "nested"),
        ("noise = " + "{a = " * 5000 + "1" + "}" * 5000, "nested"),
        ("[grid.noise" + ".a" * 900 + "]", "nested"),
        ('dictionary = "a\\u0000.npy"', "NUL"),
        ('dictionary = "gaussian:4x8"\nat = "a\\u0000.npy"', "NUL"),
        ('dictionary = "~no such user/a.npy"', "No such file"),
    ],
    ids=["lists", "tables", "dotted keys", "dictionary", "at", "home"],
)
def test_a_sweep_file_past_the_limits_gets_one_line(run, text, message):
    Path("grid.toml").write_text(f'task = "estimate"\nsparsity = 1\n{text}')
    status, _, errors = run("sweep grid.toml --out new")
    assert (status, errors.count("\n")) == (2, 1)
    assert message in errors


@pytest.mark.parametrize(("file", "out"), [("a\0.toml", "new"), ("grid.toml", "a\0")])
def test_a_nul_in_an_argument_is_refused(file, out):
    Path("grid.toml").write_text('task = "estimate"\nsparsity = 1\ndictionary = "gaussian:4x8"')
    with pytest.raises(mrc.InputError, match="NUL"):
        mrc.sweep(file, out)
