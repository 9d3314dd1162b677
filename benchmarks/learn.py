"""Times `learn` beside SPAMS and scikit-learn, on the CPU: python benchmarks/learn.py

Each peer's penalty and batch size are tuned on the first seed. Every contender then gets longer
and longer runs, and the first that recovers 99% of the atoms counts, or else its best.
"""

import argparse
import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import spams
from peers import CORES
from sklearn.datasets import load_sample_image
from sklearn.decomposition import MiniBatchDictionaryLearning, sparse_encode
from sklearn.feature_extraction.image import extract_patches_2d
from timing import print_machine, print_table, timed

import mrc_jax as mrc

SIGNALS = 60_000
TARGET = 0.99
PROBLEMS = {
    "Gaussian 128 x 256, S = 6": (lambda seed: mrc.dictionaries.gaussian(128, 256, seed), 6),
    "Dirac + half DCT 256 x 384, S = 8": (lambda _: mrc.dictionaries.dirac_dct(256, 384), 8),
}

#: Yields the seconds and the (m, p) dictionary of longer and longer runs.
Trace = Iterator[tuple[float, np.ndarray]]


class Reached(NamedTuple):
    seconds: float
    recovered: float


def engine(signals: np.ndarray, atoms: int, sparsity: int, seed: int) -> Trace:
    for steps in range(16, 80, 2):
        options = {"atoms": atoms, "sparsity": sparsity, "max_iterations": steps, "seed": seed}
        seconds, learned = timed(lambda options=options: mrc.learn(signals, **options))
        yield seconds, learned.dictionary


def train_dl(signals: np.ndarray, atoms: int, penalty: float, batch: int) -> Trace:
    options = {"K": atoms, "lambda1": penalty, "batchsize": batch, "numThreads": CORES}
    for i in itertools.count():
        steps = int(1.25**i * 12_000 / batch)
        yield timed(lambda n=steps: spams.trainDL(signals.T, iter=n, verbose=False, **options))


def mini_batch(signals: np.ndarray, atoms: int, penalty: float, batch: int) -> Trace:
    # Coordinate descent is several times quicker here than the default, LARS.
    options = {"alpha": penalty, "batch_size": batch, "fit_algorithm": "cd", "random_state": 0}
    model, seconds = MiniBatchDictionaryLearning(atoms, **options), 0.0
    for step, first in enumerate(itertools.cycle(range(0, len(signals) - batch, batch))):
        seconds += timed(model.partial_fit, signals[first : first + batch])[0]
        if step % 4 == 3:
            yield seconds, model.components_.T


PEERS: dict[str, tuple[Callable[..., Trace], float]] = {
    "SPAMS": (train_dl, 6.0),
    "scikit-learn": (mini_batch, 20.0),
}


def reach(trace: Trace, truth: np.ndarray, limit: float, target: float = TARGET) -> Reached:
    best = Reached(0.0, -1.0)
    for seconds, found in trace:
        overlaps = np.abs(truth.T @ found) / np.linalg.norm(found, axis=0).clip(1e-12)
        if (share := float(np.mean(overlaps.max(axis=1) >= 0.99))) > best.recovered:
            best = Reached(seconds, share)
        if share >= target or seconds > limit:
            break
    return best


def recovery_rows(label: str, seeds: int) -> Iterator[list[Any]]:
    family, sparsity = PROBLEMS[label]
    c, problems = mrc.coefficients.geometric(sparsity, 0.9), []
    for seed in range(seeds):
        truth = np.asarray(family(seed), np.float32)
        noise = 1 / (4 * np.sqrt(len(truth)))
        signals = mrc.sample_signals(jax.random.key(seed), truth, c, samples=SIGNALS, noise=noise)
        problems.append((truth, np.array(signals)))
    truth, signals = problems[0]
    p = truth.shape[1]

    def row(name: str, runs: list[Reached], *more: Any) -> list[Any]:
        seconds, shares = (statistics.median(column) for column in zip(*runs, strict=True))
        hits = sum(run.recovered >= TARGET for run in runs)
        return [label, name, seconds, f"{shares:.1%}", f"{hits} of {len(runs)}", *more]

    first = mrc.learn(signals, atoms=p, sparsity=sparsity).seconds
    defaults = []
    for seed, (d, y) in enumerate(problems):
        learned = mrc.learn(y, atoms=p, sparsity=sparsity, seed=seed)
        share = mrc.recovery(learned.dictionary, d).recovered_fraction
        defaults.append(Reached(learned.seconds, share))
    yield row(f"`learn` to its own end (first call {first:.1f} s)", defaults, "")
    for name, (peer, limit) in PEERS.items():
        settings = list(itertools.product((0.05, 0.1, 0.15, 0.2, 0.25), (256, 1024)))
        tried = {s: reach(peer(signals, p, *s), truth, limit / 2) for s in settings}
        tuned = min(tried, key=lambda s: (-min(tried[s].recovered, TARGET), tried[s].seconds))
        theirs = [reach(peer(y, p, *tuned), d, limit) for d, y in problems[:5]]
        ours = [
            reach(engine(y, p, sparsity, seed), d, limit, min(run.recovered, TARGET))
            for seed, ((d, y), run) in enumerate(zip(problems, theirs, strict=False))
        ]
        ratio = statistics.median(a.seconds / b.seconds for a, b in zip(theirs, ours, strict=True))
        yield row(f"{name}, penalty {tuned[0]}, batch {tuned[1]}", theirs, "")
        yield row("`learn` to the same recovery", ours, ratio)


def patch_rows(atoms: int = 128, sparsity: int = 4, limit: float = 2.0) -> Iterator[list[Any]]:
    """Every dictionary is scored alike: by orthogonal matching pursuit, on the other half."""
    image = load_sample_image("china.jpg").mean(axis=2) / 255
    halves = [
        extract_patches_2d(x, (8, 8), max_patches=SIGNALS, random_state=0)
        for x in np.hsplit(image, 2)
    ]
    train, test = (
        (x - x.mean(axis=(1, 2), keepdims=True)).reshape(-1, 64).astype("f") for x in halves
    )

    def error(dictionary: np.ndarray) -> float:
        unit, some = (dictionary / np.linalg.norm(dictionary, axis=0)).T, test[:10_000]
        codes = sparse_encode(some, unit, algorithm="omp", n_nonzero_coefs=sparsity)
        return float(np.sum((some - codes @ unit) ** 2) / np.sum(some**2))

    mrc.learn(train, atoms=atoms, sparsity=sparsity, max_iterations=2)
    began = time.perf_counter()
    learned = mrc.learn(train, atoms=atoms, sparsity=sparsity)
    yield ["`learn`", time.perf_counter() - began, f"{error(learned.dictionary):.1%}"]
    for name, (peer, _) in PEERS.items():
        runs = {
            penalty: next(run for run in peer(train, atoms, penalty, 512) if run[0] > limit)
            for penalty in (0.1, 0.2, 0.4, 0.8)
        }
        penalty = min(runs, key=lambda penalty: error(runs[penalty][1]))
        yield [f"{name}, penalty {penalty}", runs[penalty][0], f"{error(runs[penalty][1]):.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10, help="the peers get five at most")
    seeds = parser.parse_args().seeds
    jax.config.update("jax_platforms", "cpu")
    warnings.filterwarnings("ignore", module="sklearn")
    print_machine("jax", "spams-bin", "scikit-learn")
    header = ["problem", "contender", "seconds", "recovered", "seeds at 99%", "times faster"]
    rows = (row for label in PROBLEMS for row in recovery_rows(label, seeds))
    print_table("Recovery: medians over the seeds", header, rows)
    print_table("Image patches", ["contender", "seconds", "held-out error"], patch_rows())


if __name__ == "__main__":
    main()
