"""Times `failure_rate` to a relative error, however rare: python benchmarks/rare.py

Programs are compiled beforehand. Every timed run gets a new dictionary object, so that it pays for
its own Gram matrix and survey.
"""

import statistics
from collections.abc import Callable, Iterator
from typing import Any

from timing import print_machine, print_table, timed

import mrc_jax as mrc
from mrc_jax.model.specs import parse_family

SEEDS = range(1, 4)
RARE = [
    ("gaussian:2048x2560", 16),
    ("gaussian:1024x2048", 8),
    ("gaussian:256x512", 4),
    ("dirac-hadamard:65536", 500),
    ("gaussian:700x3001", 7),
    ("dirac-dct:1000", 16),
]
NEAR_1E_4 = [("gaussian:256x512", 5), ("gaussian:1024x2048", 16), ("gaussian:512x4096", 8)]
NEAR_1E_4 += [("dirac-hadamard:256", 9)]
FREQUENT = [("gaussian:64x128", 4), ("gaussian:256x512", 12), ("gaussian:1024x2048", 32)]


def runs(name: str, sparsity: int, options: Callable[[int], dict[str, Any]]) -> list[Any]:
    """Returns the seconds and the result of each seed, after one run that compiles."""

    def run(seed: int) -> tuple[float, Any]:
        dictionary, c = parse_family(name).build(3), mrc.coefficients.flat(sparsity)
        return timed(lambda: mrc.failure_rate(dictionary, c, seed=seed, **options(seed)))

    return [run(seed) for seed in (SEEDS[0], *SEEDS)][1:]


def median(results: list[Any]) -> float:
    return statistics.median(seconds for seconds, _ in results)


def rare_rows() -> Iterator[list[Any]]:
    for name, sparsity in RARE:
        found = runs(name, sparsity, lambda _: {"relative_error": 0.1})
        reached = sum(rate.stopped_by == "relative_error" for _, rate in found)
        slowest = max(seconds for seconds, _ in found)
        yield [
            name,
            sparsity,
            found[0][1].mean,
            f"{reached} of {len(found)}",
            median(found),
            slowest,
        ]


def beside_plain(name: str, sparsity: int) -> list[Any]:
    """Plain sampling gets the count that was needed, or is extrapolated from some 200 failures."""
    chosen = runs(name, sparsity, lambda _: {"relative_error": 0.01})
    rate = chosen[0][1]
    counts = {seed: x.samples for seed, (_, x) in zip(SEEDS, chosen, strict=True)}
    if rate.method == "plain":
        plain = median(runs(name, sparsity, lambda seed: {"samples": counts[seed]}))
    else:
        found = runs(name, sparsity, lambda _: {"samples": int(200 / rate.mean)})
        plain = statistics.median(t * (x.relative_error / 0.01) ** 2 for t, x in found)
    return [name, sparsity, rate.mean, rate.method, median(chosen), plain, plain / median(chosen)]


def main() -> None:
    print_machine("jax")
    header = ["dictionary", "S", "rate"]
    print_table("To 10%", [*header, "reached", "median (s)", "slowest (s)"], rare_rows())
    rows = (beside_plain(*problem) for problem in NEAR_1E_4 + FREQUENT)
    print_table("To 1%", [*header, "method", "seconds", "plain (s)", "times faster"], rows)


if __name__ == "__main__":
    main()
