"""`response`, `objective` and their gradients beside `lax.top_k` written the obvious way.

python benchmarks/response.py
"""

import argparse
from collections.abc import Iterator, Sequence
from typing import Any

import cases
import jax
import jax.numpy as jnp
import numpy as np
from timing import best_time, print_machine, print_table

import mrc_jax as mrc

SIZES = [
    "20x32x3",
    "64x128x4",
    "100x333x83",
    "256x512x8",
    "64x2048x16",
    "1024x2048x64",
    "384x8192x32",
]
HEADER = ["m x p x S", "`response` (ns)", "times faster", "its gradient", "the product's share"]


def rows(names: Sequence[str], drawing: bool = False) -> Iterator[list[Any]]:
    for name in names:
        yield [name, *compare(cases.parse(name), drawing)]


def compare(case: cases.Case, drawing: bool) -> list[float]:
    """Times `response`, or if the signals are to be drawn too, `objective`."""
    matrix = jnp.asarray(np.asarray(case.dictionary), jnp.float32)
    count = (2**22 if jax.default_backend() == "cpu" else 2**26) // matrix.shape[1]
    key, c = jax.random.key(0), jnp.float32(case.c)
    signals = mrc.sample_signals(key, matrix, c, samples=count)
    given = (key, matrix) if drawing else signals

    def product(matrix: jax.Array, signals: jax.Array) -> jax.Array:
        return jnp.matmul(signals, matrix, precision="highest")

    def obvious(matrix: jax.Array, given: Any) -> jax.Array:
        signals = mrc.sample_signals(*given, c, samples=count) if drawing else given
        return jax.lax.top_k(jnp.abs(product(matrix, signals)), case.sparsity)[0].sum(axis=1).mean()

    def ours(matrix: jax.Array, given: Any) -> jax.Array:
        if drawing:
            return mrc.objective(given[0], matrix, given[1], c, samples=count)
        return mrc.response(matrix, given, sparsity=case.sparsity).mean()

    values = [jax.jit(f) for f in (obvious, ours)]
    gradients = [jax.jit(jax.grad(f)) for f in (obvious, ours)]
    # Without the control variate, a gradient on fresh signals is mostly noise.
    for theirs, mine in [values] if drawing else [values, gradients]:
        expected = theirs(matrix, given)
        if jnp.linalg.norm(mine(matrix, given) - expected) > 0.01 * jnp.linalg.norm(expected):
            raise SystemExit("the results disagree")
    peer, value, peers_slope, slope = (best_time(f, matrix, given) for f in (*values, *gradients))
    alone = best_time(jax.jit(product), matrix, signals)
    return [1e9 * value / count, peer / value, peers_slope / slope, alone / value]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=SIZES, metavar="MxPxS")
    print_machine("jax")
    sizes = parser.parse_args().sizes
    print_table("Time a signal", HEADER, rows(sizes))
    header = [name.replace("response", "objective") for name in HEADER]
    print_table("Time a sample", header, rows(sizes, drawing=True))


if __name__ == "__main__":
    main()
