"""Planted learning, and grids of numbers."""

import numpy as np
import pytest
from reference import draw_signals, unit

import mrc_jax as mrc

TRUTH = mrc.dictionaries.gaussian(32, 48)


@pytest.mark.slow
def test_each_step_records_its_recovery():
    signals, seen = draw_signals(np.asarray(TRUTH), mrc.coefficients.flat(2), 8000, 0.01), []
    options = {"sparsity": 2, "callback": lambda progress: seen.append(progress.dictionary)}
    learned = mrc.learn(signals, truth=TRUTH, **options)
    for step, dictionary in zip(learned.history, seen, strict=True):
        overlaps = np.abs(np.asarray(TRUTH).T @ unit(dictionary.astype(float))).max(axis=1)
        distances = np.sqrt(2 - 2 * overlaps)
        assert step.recovered_fraction == mrc.recovery(dictionary, TRUTH).recovered_fraction
        assert (step.distance, step.mean_distance) == pytest.approx(
            (distances.max(), distances.mean())
        )
    assert learned.history[0].recovered_fraction < 0.5 < learned.recovered_fraction
    np.testing.assert_array_equal(
        mrc.learn(signals, atoms=48, sparsity=2).dictionary, learned.dictionary
    )


@pytest.mark.slow
def test_a_sweep_draws_its_signals_from_the_truth(tmp_path):
    keys = {"task": "learn", "truth": "gaussian", "m": 32, "p": 48, "sparsity": 2, "noise": 0.05}
    grid = {"signal_count": [1024, 16_384], "start": ["truth", "near", "random"]}
    keys |= {"coefficients": "random-geometric", "max_iterations": 3, "grid": grid, "out": tmp_path}
    rows = {(row["start"], row["signal_count"]): row for row in mrc.sweep(**keys).rows}
    few, many = (rows["truth", count]["mean_distance"] for count in grid["signal_count"])
    assert many < few < 0.2
    assert (
        rows["near", 16_384]["recovered_fraction"] == 1 > rows["random", 1024]["recovered_fraction"]
    )
    law = mrc.coefficients.random_geometric(2)
    alone = mrc.learn(
        truth=TRUTH,
        coefficients=law,
        noise=0.05,
        signal_count=1024,
        sparsity=2,
        start="near",
        max_iterations=3,
    )
    assert rows["near", 1024]["distance"] == pytest.approx(alone.distance)
    assert mrc.sweep(**keys).reused == 6
    (axes,) = mrc.plot(tmp_path).axes
    assert (axes.get_xlabel(), len(axes.containers)) == ("signals $N$", 3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "give signals, or else truth"),
        ({"truth": TRUTH}, "signal_count"),
        ({"signals": np.eye(32), "truth": TRUTH, "noise": 0.1}, "signals replace the model"),
        ({"signals": np.eye(32), "start": "near"}, "give truth too"),
        ({"signals": np.eye(32), "truth": TRUTH, "atoms": 40}, "^atoms must be at least 48"),
        ({"signal_count": 10**12, "truth": TRUTH, "atoms": 40}, "^atoms must be at least 48"),
        ({"signals": np.eye(5), "truth": TRUTH}, "length 5, and the atoms of truth 32"),
        ({"signals": np.eye(32), "truth": TRUTH, "start": np.eye(32)}, "^start has shape"),
        ({"signal_count": 9, "truth": [[1.0]]}, "^sparsity must be at most p = 1"),
    ],
)
def test_incomplete_experiments_are_refused(keys, message):
    with pytest.raises(mrc.InputError, match=message):
        mrc.learn(sparsity=2, **keys)


def listing(**keys):
    return list(mrc.sweep(task="estimate", sparsity=2, dry_run=True, **keys).listing())


def test_numbers_are_another_spelling():
    names = [f"{name}:{m}x{2 * m}" for name in ("gaussian", "harmonic") for m in (8, 16)]
    names[2:] = "harmonic:4x8", "harmonic:8x16"
    grid = {"dictionary": ["gaussian", "harmonic"], "m": [8, 16], "p/m": [2]}
    assert listing(grid=grid) == listing(grid={"dictionary": names})
    spelled = {"coefficients": ["geometric:6,ratio=0.5", "geometric:6,ratio=1"]}
    assert listing(
        dictionary="dirac-hadamard", m=8, coefficients="geometric:6", grid={"ratio": [0.5, 1]}
    ) == listing(dictionary="dirac-hadamard:8", grid=spelled)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"dictionary": "gaussian:8x16", "m": 4}, "family without sizes"),
        ({"dictionary": "gaussian", "m": 4}, "needs p or p/m"),
        ({"dictionary": "gaussian", "m": 3, "p/m": 1.5}, "p = 4.5, which is not whole"),
        ({"dictionary": "gaussian", "p": 4}, "give m too"),
        ({"dictionary": "gaussian", "m": 4, "p": 8, "p/m": 2}, "not all three"),
        ({"dictionary": "dirac-hadamard", "m": 8, "p": 20}, "the nearest is 8 x 16"),
        ({"dictionary": "kerdock", "m": 16, "p": 70}, "such as 64"),
        ({"dictionary": "harmonic", "m": 9, "p": 20}, "the nearest is 8 x 20"),
        ({"dictionary": "harmonic", "m": 16, "p": 8}, "p = 8; the nearest is 16 x 16"),
        ({"dictionary": "alltop", "m": 12}, "m = 12; the nearest is 10 x 50"),
        ({"dictionary": "alltop", "m": 13}, "m = 13; the nearest is 14 x 98"),
        ({"dictionary": "alltop", "m": 2}, "m = 2; the nearest is 10 x 50"),
        (
            {"dictionary": "gaussian:8x16", "coefficients": "flat", "ratio": 0.5},
            "such as geometric",
        ),
        ({"dictionary": "gaussian:8x16", "ratio": 2}, "at most 1"),
    ],
)
def test_impossible_numbers_are_refused(keys, message):
    with pytest.raises(mrc.InputError, match=message):
        listing(**keys)
