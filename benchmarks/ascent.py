"""The engine's ascent beside plain-gradient ascent with Optax: python benchmarks/ascent.py

Both start 0.3 from a Gaussian dictionary that is a local maximum, and are timed until the worst
atom is within 0.01. The peer is told the best learning rate, and averages its steps as well as can
be done: Optax's SGD with a rate that falls as 1/t, after four full steps.
"""

import argparse
import functools
import time
from collections.abc import Callable

import cases
import jax
import jax.numpy as jnp
import numpy as np
import optax
from timing import print_machine, print_table

import mrc_jax as mrc
from mrc_jax.kernel.manifold import move, normalize_columns, tangent

GOAL = 0.01
SAMPLES = 4096


def plain_step(
    case: cases.Case, matrix: jax.Array
) -> tuple[Callable, optax.GradientTransformation]:
    rate = matrix.shape[1] / case.c.sum()
    optimizer = optax.sgd(lambda t: rate / jnp.maximum(t - 3, 1))

    def loss(point: jax.Array, signals: jax.Array) -> jax.Array:
        responses = jnp.abs(jnp.matmul(signals, point, precision="highest"))
        return -jax.lax.top_k(responses, case.sparsity)[0].sum(axis=1).mean()

    def step(key: jax.Array, state: mrc.ascent.AscentState) -> mrc.ascent.AscentState:
        point, signals = state[0], mrc.sample_signals(key, matrix, case.c, samples=SAMPLES)
        updates, moments = optimizer.update(
            tangent(point, jax.grad(loss)(point, signals)), state[1]
        )
        return mrc.ascent.AscentState(normalize_columns(point + updates), moments)

    return step, optimizer


def time_to_goal(step: Callable, state: mrc.ascent.AscentState, matrix: jax.Array) -> float:
    @jax.jit
    def advance(i: int, state: mrc.ascent.AscentState) -> tuple[mrc.ascent.AscentState, jax.Array]:
        state = step(jax.random.fold_in(jax.random.key(1), i), state)
        return state, jnp.linalg.norm(state.dictionary - matrix, axis=0).max()

    jax.block_until_ready(advance(0, state))
    began = time.perf_counter()
    for i in range(10**5):
        state, distance = advance(i, state)
        if distance < GOAL:
            return time.perf_counter() - began
    raise SystemExit("an ascent never arrived")


def row(name: str) -> list[object]:
    case = cases.parse(name)
    matrix = jnp.asarray(np.asarray(case.dictionary), jnp.float32)
    start = move(matrix, jax.random.normal(jax.random.key(0), matrix.shape), jnp.float32(0.3))
    step, optimizer = plain_step(case, matrix)
    theirs = time_to_goal(step, mrc.ascent.init(start, optimizer), matrix)

    def engine(key: jax.Array, state: mrc.ascent.AscentState) -> mrc.ascent.AscentState:
        return mrc.ascent.step(key, state, matrix, case.c, samples=SAMPLES)[0]

    ours = time_to_goal(engine, mrc.ascent.init(start), matrix)
    check = functools.partial(mrc.check_local_maximum, case.dictionary, case.c, tolerance=GOAL)
    ends: dict[str, float] = {}
    for _ in range(2):
        result = check(radii=[0.3], callback=lambda p: ends.update({p.stage: time.perf_counter()}))
    # The last stage draws the starts at that radius, and follows all four back.
    *_, before, after = ends.values()
    if result.basin_radius != 0.3:
        raise SystemExit(f"{name} is no local maximum with such a basin")
    times = ours, after - before, result.seconds
    return [name, theirs, *(x for seconds in times for x in (seconds, theirs / seconds))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=["256x512x4", "300x700x5"], metavar="MxPxS")
    print_machine("jax", "optax")
    ways = "`ascent.step` (s)", "the check's four ascents (s)", "whole check (s)"
    header = ["m x p x S", "plain (s)", *(x for way in ways for x in (way, "ratio"))]
    print_table("Warm time to within 0.01", header, map(row, parser.parse_args().sizes))


if __name__ == "__main__":
    main()
