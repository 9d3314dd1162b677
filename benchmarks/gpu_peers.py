"""What a capable user would write for a GPU.

Samples are drawn on the device and stay there. Products are full float32, as the engine's are.
"""

import warnings
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
import torch
from cases import Case
from peers import literal_responses
from timing import Run

Contender = Callable[[int, int], Run]

_BATCH_ENTRIES = 2**27
_DRAWN_ENTRIES = 2**25
_FLOYD = 100

warnings.filterwarnings("ignore", "Sparse")


def literal_jax(dictionary: np.ndarray, sparsity: int) -> Contender:
    """The definition, word for word, under `vmap` and `jit`."""
    batch = _BATCH_ENTRIES // 4 // dictionary.shape[1]
    responses = literal_responses(dictionary, sparsity, batch)
    moments = jax.jit(lambda values: jnp.stack([values.mean(), values.var()]))

    def run(samples: int, seed: int) -> Run:
        seeds = range(seed << 20, (seed << 20) + -(-samples // batch))
        return _pool(jax.device_get([moments(responses(s)) for s in seeds]), batch)

    return run


def pytorch(case: Case) -> dict[str, Contender]:
    """Draws only the non-zeros, and takes `topk`. Returns each way of multiplying by G."""
    table, scorer = case.factors(lambda x: torch.from_numpy(x).cuda())
    p, k, c = len(table), len(case.c), torch.tensor(case.c, dtype=torch.float32, device="cuda")
    batch = min(_BATCH_ENTRIES // p, _DRAWN_ENTRIES // k)
    together = _DRAWN_ENTRIES // (batch * k) if k <= _FLOYD else 1
    row_starts = torch.arange(batch + 1, dtype=torch.int32, device="cuda") * k

    def bag(positions: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.embedding_bag(
            positions, table, per_sample_weights=weights, mode="sum"
        )

    def sparse(positions: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        x = torch.sparse_csr_tensor(row_starts, positions.ravel(), weights.ravel(), (batch, p))
        return x @ table

    def dense(positions: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        return table.new_zeros(batch, p).scatter_(1, positions.long(), weights) @ table

    def moments(r: torch.Tensor) -> torch.Tensor:
        if case.noise:
            r.add_(torch.randn_like(r), alpha=case.noise)
        r = (r if scorer is None else r @ scorer).abs_()
        top = r.amax(1) if case.sparsity == 1 else r.topk(case.sparsity, sorted=False)[0].sum(1)
        return torch.stack(torch.var_mean(top)[::-1])

    def contender(multiply: Callable[..., torch.Tensor]) -> Contender:
        @torch.inference_mode()
        def run(samples: int, seed: int) -> Run:
            torch.manual_seed(seed)
            batches, found = -(-samples // batch), []
            while len(found) < batches:
                drawn = _draw(min(batches - len(found), together) * batch, p, c)
                parts = zip(*(x.split(batch) for x in drawn), strict=True)
                found += [moments(multiply(*part)) for part in parts]
            return _pool(torch.stack(found).cpu().numpy(), batch)

        return run

    ways = (dense,) if case.is_dense else (bag, sparse, dense)
    return {f"PyTorch {way.__name__}": contender(way) for way in ways}


def _draw(count: int, p: int, c: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Short supports come from Floyd's algorithm: flat coefficients make the order irrelevant."""
    k = len(c)
    weights = torch.empty(count, k, device="cuda").bernoulli_().sub_(0.5).mul_(2 * c)
    if k > _FLOYD:
        keys = torch.rand(count, p, device="cuda")
        return (keys.argsort() if k == p else keys.topk(k, sorted=False)[1]).int(), weights
    positions = torch.empty(k, count, dtype=torch.int32, device="cuda")
    for j, last in enumerate(range(p - k, p)):
        drawn = torch.randint(last + 1, (count,), dtype=torch.int32, device="cuda")
        positions[j] = drawn.masked_fill_((positions[:j] == drawn).any(dim=0), last)
    return positions.T.contiguous(), weights


def _pool(moments: Iterable[np.ndarray], batch: int) -> Run:
    means, variances = np.array(list(moments), np.float64).T
    samples = batch * len(means)
    return Run(samples, means.mean(), np.sqrt((variances.mean() + means.var()) / samples))
