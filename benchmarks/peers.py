"""What a capable user would write instead.

Each peer is built from a problem, outside the timing, and returns a function of a sample count
and a seed. That gives every sample's value, and uses every core.
"""

import concurrent.futures
import functools
import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import torch
from cases import Case

Peer = Callable[[int, int], np.ndarray]

CORES = len(os.sched_getaffinity(0))


def literal_jax(dictionary: np.ndarray, sparsity: int) -> Peer:
    """The definition, word for word, under `vmap` and `jit`."""
    batch = max(2**17 // dictionary.shape[1], 128)
    responses = literal_responses(dictionary, sparsity, batch)
    return threaded(lambda seed: np.asarray(responses(seed)), batch)


def literal_responses(matrix: np.ndarray, sparsity: int, batch: int) -> Callable[[int], jax.Array]:
    p = matrix.shape[1]
    c = jnp.zeros(p).at[:sparsity].set(sparsity**-0.5)

    def response(matrix: jax.Array, key: jax.Array) -> jax.Array:
        order_key, sign_key = jax.random.split(key)
        x = jax.random.permutation(order_key, c) * jax.random.rademacher(sign_key, (p,), c.dtype)
        with jax.default_matmul_precision("highest"):
            return jax.lax.top_k(jnp.abs(matrix.T @ (matrix @ x)), sparsity)[0].sum()

    @jax.jit
    def responses(matrix: jax.Array, seed: int) -> jax.Array:
        return jax.vmap(response, (None, 0))(matrix, jax.random.split(jax.random.key(seed), batch))

    return functools.partial(responses, jnp.asarray(matrix))


def numpy_sparse(case: Case) -> Peer:
    """Draws only the non-zeros, multiplies a sparse X by G, and partitions."""
    table, scorer = case.factors()
    (p, width), sparsity, batch = table.shape, case.sparsity, _batch(case, scorer)
    row_starts = np.arange(batch + 1, dtype=np.int32) * sparsity

    def responses(seed: int) -> np.ndarray:
        if _is_crowded(case):
            r = _draw_dense(seed, batch, case) @ table
        else:
            positions, weights = draw(seed, batch, p, sparsity)
            x = scipy.sparse.csr_array((weights.ravel(), positions.ravel(), row_starts), (batch, p))
            r = x @ table
        if case.noise:
            r += case.noise * np.random.default_rng([seed, 1]).standard_normal((batch, width), "f")
        r = r if scorer is None else r @ scorer
        if sparsity == 1:
            return np.abs(r, out=r).max(axis=1)
        np.abs(r, out=r).partition(p - sparsity, axis=1)
        return r[:, p - sparsity :].sum(axis=1)

    return threaded(responses, batch)


def pytorch(case: Case) -> Peer:
    """Draws only the non-zeros, sums rows of G with `embedding_bag`, and takes `topk`."""
    table, scorer = case.factors(torch.from_numpy)
    p, batch = len(table), _batch(case, scorer)
    torch.set_num_threads(1)  # A thread for each batch beats threads inside each operation.

    @torch.inference_mode()
    def responses(seed: int) -> np.ndarray:
        if _is_crowded(case):
            r = torch.from_numpy(_draw_dense(seed, batch, case)) @ table
        else:
            positions, weights = map(torch.from_numpy, draw(seed, batch, p, case.sparsity))
            r = torch.nn.functional.embedding_bag(
                positions, table, per_sample_weights=weights, mode="sum"
            )
        if case.noise:
            generator = torch.Generator().manual_seed(seed)
            r.add_(torch.randn(r.shape, generator=generator), alpha=case.noise)
        r = r if scorer is None else r @ scorer
        return r.abs_().topk(case.sparsity, sorted=False).values.sum(dim=1).numpy()

    return threaded(responses, batch)


def _batch(case: Case, scorer: object) -> int:
    multiplies = scorer is not None or _is_crowded(case)
    return max(2**18 // case.dictionary.shape[1], 256 if multiplies else 64)


def _is_crowded(case: Case) -> bool:
    """Whether x has so many non-zeros that a dense product is quicker."""
    return 5 * len(case.c) > case.dictionary.shape[1] and len(case.c) > 16


def _draw_dense(seed: int, batch: int, case: Case) -> np.ndarray:
    rng, p = np.random.default_rng(seed), case.dictionary.shape[1]
    c = np.pad(case.c, (0, p - len(case.c))).astype(np.float32)
    x = rng.permuted(np.broadcast_to(c, (batch, p)), axis=1)
    return np.copysign(x, rng.random((batch, p), np.float32) - 0.5)


def draw(seed: int, batch: int, p: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Draws supports by redrawing repeats. Flat coefficients make their order irrelevant."""
    rng = np.random.default_rng(seed)
    positions = rng.integers(p, size=(batch, k), dtype=np.int32)
    while True:
        positions.sort(axis=1)
        repeats = positions[:, 1:] == positions[:, :-1]
        if not (count := np.count_nonzero(repeats)):
            break
        positions[:, 1:][repeats] = rng.integers(p, size=count, dtype=np.int32)
    return positions, np.copysign(np.float32(k**-0.5), rng.random((batch, k), np.float32) - 0.5)


def threaded(function: Callable[[int], np.ndarray], batch: int) -> Peer:
    def peer(samples: int, seed: int) -> np.ndarray:
        batches = -(-samples // (batch * CORES)) * CORES
        seeds = range(seed << 20, (seed << 20) + batches)
        with concurrent.futures.ThreadPoolExecutor(CORES) as pool:
            return np.concatenate(list(pool.map(function, seeds)))

    return peer
