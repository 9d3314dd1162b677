"""Where a sweep's time and memory go: python benchmarks/sweep.py

Each run is a fresh process with no compilation cache, timed from its start. On Linux.
"""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from typing import Any

from timing import print_machine, print_table

import mrc_jax as mrc

DRAWS = list(range(20))
LONG = {
    "dictionary": "gaussian:256x512",
    "samples": 2_500_000,
    "grid": {"dictionary_seed": DRAWS, "sparsity": list(range(10, 40, 3))},
}
PHASE = {
    "grid": {
        "dictionary": ["gaussian:256x512", "gaussian:256x1024"],
        "dictionary_seed": DRAWS,
        "sparsity": list(range(1, 31)),
    }
}


LAWS = {
    "dictionary": "gaussian:150x700",
    "samples": 10**6,
    "grid": {"coefficients": ["flat", "random-geometric"], "sparsity": [3, 5, 7, 9, 11]},
}
RARE = {"dictionary": "gaussian:400x900", "relative_error": 0.1, "grid": {"sparsity": [5, 6, 7, 8]}}


def many_points(count: int) -> dict[str, Any]:
    grid = {"sparsity": [1, 2, 3, 4], "seed": list(range(count // 4))}
    return {"dictionary": "gaussian:8x16", "samples": 64, "batch_size": 64, "grid": grid}


def many_shapes(count: int) -> dict[str, Any]:
    names = [f"gaussian:32x{64 + i}" for i in range(count)]
    return {"sparsity": 8, "samples": 1000, "grid": {"dictionary": names}}


def as_sweep(spec: dict[str, Any], folder: str) -> Callable[[], float]:
    result = mrc.sweep(spec, folder, task="estimate")
    return lambda: sum(row["seconds"] for row in result.rows) if result.computed else 0.0


def as_loop(spec: dict[str, Any], _: str) -> Callable[[], float]:
    """The peer of the phase diagram: a plain loop over `estimate`."""
    grid, seconds = spec["grid"], 0.0
    for name, seed in itertools.product(grid["dictionary"], grid["dictionary_seed"]):
        dictionary = mrc.dictionaries.gaussian(*map(int, name.split(":")[1].split("x")), seed)
        for sparsity in grid["sparsity"]:
            seconds += mrc.estimate(dictionary, mrc.coefficients.flat(sparsity)).seconds
    return lambda: seconds


def watched(run: Callable[..., Any], spec: dict[str, Any], folder: str, began: float) -> list[Any]:
    """Returns wall seconds, the shares spent sampling and compiling, and peak megabytes."""
    import jax

    spans: list[tuple[float, float]] = []
    jax.monitoring.register_event_time_span_listener(lambda _, *ends, **__: spans.append(ends))
    in_tasks = run(spec, folder)
    wall = time.time() - began
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    compiling = latest = 0.0
    for start, stop in sorted(spans):  # Tracing, lowering and compiling overlap across threads.
        compiling, latest = compiling + max(stop - max(start, latest), 0), max(latest, stop)
    sampling = max(in_tasks() - compiling, 0)
    return [wall, f"{sampling / wall:.0%}", f"{compiling / wall:.0%}", megabytes]


def measure(run: Callable[..., Any], spec: dict[str, Any], folder: str) -> list[Any]:
    began = time.time()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(watched, (run, spec, folder, began))


RUNS = {
    "long": [("200 long points", as_sweep, LONG)],
    "phase": [
        ("30 sparsities x 2 sizes x 20 draws", as_sweep, PHASE),
        ("the same as a loop over `estimate`", as_loop, PHASE),
    ],
    "laws": [("2 laws x 5 sparsities", as_sweep, LAWS)],
    "rare": [("4 rare rates to 10%", as_sweep, RARE)],
    "points": [
        ("1,000 tiny points", as_sweep, many_points(1000)),
        ("100,000 tiny points", as_sweep, many_points(100_000)),
        ("resuming those, all finished", as_sweep, many_points(100_000)),
    ],
    "shapes": [(f"{count} shapes", as_sweep, many_shapes(count)) for count in (10, 60)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), metavar="|".join(RUNS))
    print_machine("jax")
    rows = []
    for name in parser.parse_args().runs:
        with tempfile.TemporaryDirectory() as folder:
            for label, run, spec in RUNS[name]:
                # A run resumes an earlier one of the same specification.
                rows.append([label, *measure(run, spec, f"{folder}/{hash(repr(spec))}")])
    print_table("Sweeps", ["sweep", "seconds", "sampling", "compiling", "peak MB"], rows)


if __name__ == "__main__":
    main()
