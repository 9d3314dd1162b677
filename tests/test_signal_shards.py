"""Signals in several files, and the single scan of their entries."""

import json
import tracemalloc

import numpy as np
import pytest
from reference import PLANE

import mrc_jax as mrc
from mrc_jax.base.shards import SignalShards
from mrc_jax.engine.signal_source import Signals


@pytest.mark.parametrize(
    ("sharded_line", "single_line"),
    [
        (
            "estimate plane.npy --signals first.npy --signals second.npy",
            "estimate plane.npy --signals all.npy",
        ),
        ("learn first.npy second.npy --atoms 3", "learn all.npy --atoms 3"),
    ],
)
def test_shards_give_the_result_of_their_concatenation(run, sharded_line, single_line):
    generator = np.random.default_rng(0)
    first = generator.standard_normal((70, 2)).astype(np.float16)
    second = np.vstack([3 * generator.standard_normal((25, 2)), first[:4]])
    np.save("first.npy", first)
    np.save("second.npy", second)
    np.save("all.npy", np.vstack([first, second]))
    actual, expected = (
        json.loads(run(f"{line} -S 1 --json")[1]) | {"seconds": None}
        for line in (sharded_line, single_line)
    )
    assert actual == expected


def test_memory_mapped_shards_are_not_copied(tmp_path):
    shard = np.lib.format.open_memmap(tmp_path / "shard.npy", "w+", np.float32, (2**12, 2**11))
    shard[:, 0] = 1
    tracemalloc.start()
    try:
        signals = Signals(SignalShards([shard] * 3, ["a", "b", "c"]))
        batch = signals.take(np.array([signals.count - 1, 0]), 2)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert batch[:, 0].tolist() == [1, 1]
    assert peak_bytes < shard.nbytes


def test_non_finite_entry_is_reported_with_its_file_and_row(run):
    np.save("first.npy", np.ones((5, 2)))
    np.save("second.npy", [[1, 2], [3, 4], [5, np.nan]])
    errors = run("learn first.npy second.npy --atoms 2 -S 1")[2]
    assert "second.npy: the entry at row 2, column 1 is nan" in errors


@pytest.mark.parametrize(
    "line",
    [
        "estimate plane.npy --signals long.npy",
        "check plane.npy --signals long.npy",
        "atoms plane.npy --signals long.npy",
        "learn long.npy --start plane.npy",
        "learn long.npy --truth plane.npy",
    ],
)
def test_command_rejects_wrong_signal_length_before_the_scan(run, line):
    np.save("long.npy", np.full((9, 5), np.nan))  # The scan would report these entries.
    assert "the signals have length 5, and the atoms 2" in run(f"{line} -S 1")[2]


@pytest.mark.parametrize(
    ("task", "keyword"),
    [
        (mrc.sample_criterion, "dictionary"),
        (mrc.check_local_maximum, "dictionary"),
        (mrc.atom_report, "dictionary"),
        (mrc.learn, "start"),
        (mrc.learn, "truth"),
    ],
)
def test_task_rejects_wrong_signal_length_before_the_scan(task, keyword):
    with pytest.raises(mrc.InputError, match="the signals have length 5"):
        task(signals=np.full((9, 5), np.nan), sparsity=1, **{keyword: PLANE})


def test_array_modified_between_calls_is_scanned_again():
    signals = np.array([[4.0, -3], [0, 2]])
    mrc.sample_criterion(np.eye(2), signals, sparsity=1)
    signals[0, 0] = np.nan
    with pytest.raises(mrc.InputError, match="not finite"):
        mrc.sample_criterion(np.eye(2), signals, sparsity=1)
