"""Times `estimate` and `failure_rate` beside Numba, on the CPU: python benchmarks/estimate.py

It stops if a peer's estimate disagrees with the engine's, since then they did different work.
"""

import argparse

import cases
import jax
from numba_peer import EXCESS, FAILURE, FIRST_FAILURE, numba_loop
from timing import Timing, from_peer, geometric_mean, print_machine, print_table, race


def measure(case: cases.Case, seconds: float, repeats: int) -> dict[str, Timing]:
    gram, sparsity = case.factors()[0], case.sparsity
    contenders = {
        "estimate": case.estimate,
        "Numba": from_peer(numba_loop(gram, sparsity)),
        "Numba excess": from_peer(numba_loop(gram, sparsity, EXCESS), case.c.sum()),
        "failure_rate": case.failure_rate,
        "Numba failure": from_peer(numba_loop(gram, sparsity, FAILURE)),
        "Numba first failure": from_peer(numba_loop(gram, sparsity, FIRST_FAILURE)),
    }
    timings = race(contenders, seconds, repeats)
    for name, timing in timings.items():
        ours = timings["failure_rate" if "failure" in name else "estimate"].run
        timing.run.require_agreement(ours)
    return timings


RATIOS = [
    "samples / Numba",
    "rate samples / best Numba",
    "f / Numba",
    "f / Numba excess",
    "rate / best Numba",
]


def ratios(t: dict[str, Timing]) -> list[float | None]:
    """Returns the speed-ups. Those that need failures, or successes, are None without them."""
    ours, rate = t["estimate"], t["failure_rate"]
    mixed = 0.01 < rate.run.mean < 0.99
    quick = min(t["Numba failure"], t["Numba first failure"], key=lambda x: x.per_sample)
    return [
        t["Numba"].per_sample / ours.per_sample,
        quick.per_sample / rate.per_sample,
        t["Numba"].cost / ours.cost,
        t["Numba excess"].cost / ours.cost if rate.run.mean > 0.001 else None,
        quick.cost / rate.cost if mixed else None,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = cases.USUAL + cases.MIXED + cases.SMALL
    parser.add_argument("sizes", nargs="*", default=sizes, metavar="MxPxS")
    parser.add_argument("--seconds", type=float, default=1.0, help="length of a timed run")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    print_machine("jax", "numpy", "numba")

    options = arguments.seconds, arguments.repeats
    results = {size: measure(cases.parse(size), *options) for size in arguments.sizes}
    rows = [[size, *ratios(t), t["estimate"].first_call] for size, t in results.items()]
    columns = [[x for x in column if x] for column in list(zip(*rows, strict=True))[3:-1]]
    means = (geometric_mean(x) if x else None for x in columns)
    rows.append(["geometric mean", "", "", *means, ""])
    print_table("Times faster", ["m x p x S", *RATIOS, "first `estimate` (s)"], rows)


if __name__ == "__main__":
    main()
