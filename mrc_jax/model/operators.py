"""Matrix-free dictionaries from users' own functions."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp

from mrc_jax.base.validation import InputError, integer, real
from mrc_jax.model.dictionary import Dictionary, Known, welch_bound

Transform = Callable[[jax.Array], jax.Array]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Operator(Dictionary):
    """A dictionary given by functions of one vector. Build one with `from_operator`."""

    size: tuple[int, int]
    analysis: Transform
    synthesis: Transform | None
    facts: Known
    name: str = "operator"

    @property
    def shape(self) -> tuple[int, int]:
        return self.size

    @property
    def known(self) -> Known:
        return self.facts

    def analyze(self, signals: jax.Array) -> jax.Array:
        return _apply(self.analysis, signals)

    def synthesize(self, coefficients: jax.Array) -> jax.Array:
        if self.synthesis is not None:
            return _apply(self.synthesis, coefficients)
        signal = jnp.zeros(self.size[0], coefficients.dtype)
        transpose = jax.vjp(self.analyze, signal)[1]
        return _apply(lambda x: transpose(x)[0], coefficients)


def from_operator(
    shape: tuple[int, int],
    analyze: Transform,
    synthesize: Transform | None = None,
    *,
    mu: float | None = None,
    rank: int | None = None,
    name: str = "operator",
) -> Dictionary:
    """Returns the dictionary that two linear JAX functions apply.

    Tasks test that atoms have unit length, that the functions are each other's transposes, and that
    no overlap exceeds `mu`. If p · max(m, p) exceeds 2²⁴, they test only eight atoms.

    Args:
        shape: (m, p).
        analyze: y -> Dᵀy, from shape (m,) to (p,).
        synthesize: x -> Dx, from (p,) to (m,). By default JAX transposes `analyze`.
        mu: The coherence, if known. Otherwise finding it takes p applications.
        rank: The rank, if known. Theorem 1 needs it, and a large operator's cannot be found.
        name: What results call this dictionary.

    Example:
        >>> from_operator((4, 8), lambda y: jnp.concatenate([y, -y[::-1]]))
        Operator(name='operator', m=4, p=8)
    """
    if len(shape) != 2:
        raise InputError(f"shape must be (m, p), got {shape!r}")
    m, p = integer("m", shape[0], 1), integer("p", shape[1], 1, 2**31 - 1)
    _require_map("analyze", analyze, m, p)
    if synthesize is not None:
        _require_map("synthesize", synthesize, p, m)
    known = Known(
        mu=None if mu is None else real("mu", mu, 0.999 * welch_bound(m, p), 1),
        rank=None if rank is None else integer("rank", rank, 1, min(m, p)),
    )
    return Operator((m, p), analyze, synthesize, known, name)


def _require_map(label: str, function: Transform, given: int, wanted: int) -> None:
    rule = (
        f"{label} must map shape ({given},) to real numbers of shape ({wanted},), using jax.numpy"
    )
    try:
        result = jax.eval_shape(function, jax.ShapeDtypeStruct((given,), jnp.float32))
    except TypeError as error:
        raise InputError(f"{rule}, but it raises {type(error).__name__}") from error
    if getattr(result, "shape", None) != (wanted,) or not jnp.issubdtype(
        result.dtype, jnp.floating
    ):
        raise InputError(f"{rule}, but it gives {result}")


def _apply(function: Transform, vectors: jax.Array) -> jax.Array:
    with jax.default_matmul_precision("highest"):
        return jnp.vectorize(function, signature="(a)->(b)")(vectors).astype(vectors.dtype)
