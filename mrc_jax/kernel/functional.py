"""Pure functions for use inside the caller's `jit`, `vmap` and `grad`.

`sparsity` and `samples` are static. Only shapes are checked and nothing is normalised. The
functions compute in the precision of their arguments, float32 at least. For one key they all
see the same independent signals.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from mrc_jax._compilation import BoundedJit, use_standard_promotion
from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import InputError, integer
from mrc_jax.kernel.draws import Supports
from mrc_jax.kernel.laws import LawSignalModel, table_of
from mrc_jax.kernel.outcomes import screen
from mrc_jax.kernel.selection import shortlist, top_signs
from mrc_jax.kernel.signal_model import SignalModel
from mrc_jax.kernel.xla import PRODUCT_ROWS, materialize
from mrc_jax.model.dense import Dense
from mrc_jax.model.dictionary import Dictionary, scatter
from mrc_jax.model.laws import Coefficients, Law

DEFAULT_SAMPLES = 4096

Matrix = Dictionary | ArrayLike

# Beyond this many responses, samples are taken in batches so that memory stays flat.
_BATCH_ENTRIES = 2**23
# On a CPU, responses that leave the cache cost more than their selection does. But a product with
# few rows waits for its matrix.
_CPU_TILE_ENTRIES = 2**18
# With fewer atoms, a shortlist does not repay a GPU's kernels, or the failure test's bracket.
_SHORTLIST_ATOMS = 2048

Sums = TypeVar("Sums")


@use_standard_promotion()
def response(dictionary: Matrix, signals: ArrayLike, *, sparsity: int) -> jax.Array:
    """Returns the sum of the S largest |Ψᵀy| for each signal: (..., m) -> (...).

    Example:
        >>> float(response([[1, 0, 0.5], [0, 1, 0.5]], [4, -3], sparsity=2))
        7.0
    """
    dictionary, signals = _matrix_or_operator(dictionary), _floats(signals, "signals")
    m, p = dictionary.shape
    if signals.shape[-1:] != (m,):
        raise InputError(f"signals must have shape (..., {m}), one a row, got {signals.shape}")
    sparsity = integer("sparsity", sparsity, 1, p)
    return _response(dictionary, signals, sparsity) if signals.size else signals.sum(axis=-1)


@use_standard_promotion()
def sample_signals(
    key: jax.Array,
    dictionary: Matrix,
    coefficients: Coefficients,
    *,
    samples: int = DEFAULT_SAMPLES,
    noise: jax.typing.ArrayLike = 0.0,
    return_codes: bool = False,
) -> Any:
    """Draws independent signals y = Dx + n, of shape (samples, m).

    With `return_codes` it returns them and their x, of shape (samples, p).

    Example:
        >>> y, x = sample_signals(jax.random.key(0), jnp.eye(4), [0.8, 0.6], return_codes=True)
        >>> bool(jnp.all(y == x))
        True
    """
    # Any S up to k draws the same signals.
    model = as_model(dictionary, dictionary, coefficients, 1, noise)
    return _signals(key, model, integer("samples", samples, 1, 2**31), bool(return_codes))


@use_standard_promotion()
def excess(
    key: jax.Array,
    at: Matrix,
    dictionary: Matrix,
    coefficients: Coefficients,
    *,
    sparsity: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    noise: jax.typing.ArrayLike = 0.0,
) -> jax.Array:
    """Returns the mean amount by which Ψ's response exceeds that of the planted atoms.

    It is zero if no sample fails, so minimising `excess(key, D, D, ...)` designs a dictionary.

    Args:
        key: A JAX PRNG key.
        at: Ψ, the (m, p) dictionary that is scored.
        dictionary: D, the (m, p) dictionary that makes the signals.
        coefficients: c, largest first, or a law.
        sparsity: S, by default `len(coefficients)`.
        samples: How many signals to draw.
        noise: σ, for each entry of a signal.
    """
    model = as_model(at, dictionary, coefficients, sparsity, noise)
    return _excess(key, model, integer("samples", samples, 1, 2**31))


@use_standard_promotion()
def objective(
    key: jax.Array,
    at: Matrix,
    dictionary: Matrix,
    coefficients: Coefficients,
    *,
    sparsity: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    noise: jax.typing.ArrayLike = 0.0,
) -> jax.Array:
    """Returns an unbiased estimate of f(Ψ): the exact planted response, plus the mean excess.

    The arguments are those of `excess`.

    Example:
        >>> D = jnp.eye(4)
        >>> f = objective(jax.random.key(0), D, D, jnp.array([0.8, 0.6]), sparsity=1)
        >>> round(float(f), 6)
        0.8
    """
    model = as_model(at, dictionary, coefficients, sparsity, noise)
    # Wrapped anew, Ψ adds up its two gradients in its own layout, and neither is transposed.
    planted = _planted_response(
        as_operator(at), model.dictionary, planted_weights(model, coefficients)
    )
    return planted + _excess(key, model, integer("samples", samples, 1, 2**31))


def as_operator(dictionary: Matrix) -> Dictionary:
    """Wraps an array, which may be traced, without looking at its values."""
    dictionary = _matrix_or_operator(dictionary)
    return dictionary if isinstance(dictionary, Dictionary) else Dense(dictionary.T)


def as_model(
    at: Matrix,
    dictionary: Matrix,
    coefficients: Coefficients,
    sparsity: int | None,
    noise: jax.typing.ArrayLike,
) -> SignalModel:
    """Checks the shapes of a pure function's arguments, and gathers them."""
    scored, source = as_operator(at), as_operator(dictionary)
    law = coefficients if isinstance(coefficients, Law) else None
    if law is not None:
        law.require_fit(source.shape)
    c = _floats(coefficients if law is None else law.envelope, "coefficients")
    p = source.shape[1]
    if scored.shape != source.shape:
        raise InputError(f"at has shape {scored.shape}, but dictionary has {source.shape}")
    if c.ndim != 1 or not 1 <= len(c) <= p:
        raise InputError(f"coefficients must be a vector of 1 to {p} entries, got shape {c.shape}")
    if jnp.ndim(noise) != 0:
        raise InputError(f"noise must be a scalar, got shape {jnp.shape(noise)}")
    if sparsity is None:
        sparsity = len(c) if law is None else law.get_default_sparsity()
    sparsity = integer("sparsity", sparsity, 1, p)
    dtype = jnp.result_type(c, *jax.tree.leaves((scored, source)))
    silent = isinstance(noise, int | float) and noise == 0
    sigma = None if silent else jnp.asarray(noise, dtype)
    model = SignalModel(source, scored, c.astype(dtype), sigma, None, sparsity)
    if law is None:
        return model
    table = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, table_of(law))
    return LawSignalModel.of(model, law, table)


def planted_weights(model: SignalModel, coefficients: Coefficients) -> jax.Array:
    """Returns Aᵀ, for A = E[x s°ᵀ]. If A is diagonal, it returns one or p numbers."""
    size, p, dtype = model.sparsity, model.dictionary.shape[1], model.coefficients.dtype
    if not isinstance(coefficients, Law):
        return model.coefficients[:size].sum(keepdims=True) / p
    if coefficients.random_signs:
        return jnp.asarray(coefficients.planted_weights(size, p), dtype)
    require_memory(24 * p * p, f"the planted mean of {coefficients.name}")
    return jnp.asarray(next(coefficients.planted_columns(size, p, p)), dtype)


def planted_mean(dictionary: Dictionary, weights: jax.Array) -> jax.Array:
    """Returns M = DA, of shape (m, p), from `planted_weights`."""
    if weights.ndim == 2:
        return dictionary.synthesize(weights).T
    return weights[None] * dictionary.matrix()


def sum_over_samples(
    function: Callable[[SignalModel, jax.Array, Supports, jax.Array], Sums],
    key: jax.Array,
    model: SignalModel,
    samples: int,
) -> Sums:
    """Adds up `function(model, key words, supports, counted)` over batches of the samples."""
    words, entries = _key_words(key), max(model.dictionary.shape)
    largest = max(_BATCH_ENTRIES // entries, 1)

    def in_batches(rows: int) -> Sums:
        batches = -(-samples // rows)
        size = -(-samples // batches)

        def batch(first: jax.Array) -> Sums:
            indices = first + jnp.arange(size, dtype=jnp.uint32)
            return function(model, words, model.draw(words, indices), indices < jnp.uint32(samples))

        def add(total: Sums, first: jax.Array) -> tuple[Sums, None]:
            return jax.tree.map(jnp.add, total, jax.checkpoint(batch)(first)), None

        firsts = size * jnp.arange(batches, dtype=jnp.uint32)
        if batches == 1:
            return batch(firsts[0])
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(batch, firsts[0]))
        return lax.scan(add, zero, firsts)[0]

    tile = max(_CPU_TILE_ENTRIES // entries, PRODUCT_ROWS)
    if min(samples, largest) <= 4 * tile:  # So few tiles do not repay the copies that a loop needs.
        return in_batches(largest)
    return lax.platform_dependent(cpu=lambda: in_batches(tile), default=lambda: in_batches(largest))


def _matrix_or_operator(dictionary: Matrix) -> Dictionary | jax.Array:
    if isinstance(dictionary, Dictionary):
        return dictionary
    matrix = _floats(dictionary, "dictionary")
    if matrix.ndim != 2:
        raise InputError(f"a dictionary is an (m, p) matrix, got shape {matrix.shape}")
    return matrix


def _floats(values: ArrayLike, name: str) -> jax.Array:
    array = jnp.asarray(values)
    if jnp.iscomplexobj(array):
        raise InputError(f"{name}: the criterion is defined for real arrays, got {array.dtype}")
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def _key_words(key: jax.Array) -> jax.Array:
    # Folding keeps the stream apart from whatever the caller splits off the same key.
    return jax.random.key_data(jax.random.fold_in(key, int.from_bytes(b"mrc")))[:2]


@functools.partial(BoundedJit, static_argnums=2)
def _response(dictionary: Dictionary | jax.Array, signals: jax.Array, sparsity: int) -> jax.Array:
    def of_rows(rows: jax.Array, shorten: bool = True) -> jax.Array:
        # Wrapped outside the loop over tiles, a matrix would really be transposed.
        responses = as_operator(dictionary).analyze(rows)
        responses = shortlist(responses, sparsity)[0] if shorten else responses
        return jnp.sum(top_signs(responses, sparsity) * responses, axis=1)

    def in_tiles(rows: jax.Array) -> jax.Array:
        count = max(len(rows) // max(_CPU_TILE_ENTRIES // dictionary.shape[1], PRODUCT_ROWS), 1)
        if count == 1:
            return of_rows(rows)
        tiles = jnp.pad(rows, ((0, -len(rows) % count), (0, 0))).reshape(count, -1, rows.shape[1])
        return lax.map(of_rows, tiles).ravel()[: len(rows)]

    rows = signals.reshape(-1, signals.shape[-1])
    at_once = functools.partial(of_rows, shorten=dictionary.shape[1] >= _SHORTLIST_ATOMS)
    return lax.platform_dependent(rows, cpu=in_tiles, default=at_once).reshape(signals.shape[:-1])


@functools.partial(BoundedJit, static_argnums=(2, 3))
def _signals(key: jax.Array, model: SignalModel, samples: int, with_codes: bool) -> Any:
    words = _key_words(key)
    supports = model.draw(words, jnp.arange(samples, dtype=jnp.uint32))
    signals = model.signals(words, supports)[:, 0]
    if not with_codes:
        return signals
    return signals, scatter(supports.positions, model.weights(supports), model.dictionary.shape[1])


@functools.partial(BoundedJit, static_argnums=2)
def _excess(key: jax.Array, model: SignalModel, samples: int) -> jax.Array:
    def total(
        model: SignalModel, key: jax.Array, supports: Supports, counted: jax.Array
    ) -> jax.Array:
        screened = screen(model, key, supports)
        responses, planted, test = screened
        few, places = shortlist(responses, model.sparsity) if wide else (responses, None)
        signs = top_signs(few, model.sparsity, screened.bracket if places is None else None)
        own = jnp.where(model.planted_slots(supports), planted, 0)
        adds = counted & test.may_have_excess
        return jnp.sum(jnp.where(adds, jnp.sum(materialize(signs) * few, 1) - own.sum(1), 0))

    wide = model.dictionary.shape[1] >= _SHORTLIST_ATOMS

    return sum_over_samples(total, key, model, samples) / float(samples)


@BoundedJit
def _planted_response(scored: Dictionary, dictionary: Dictionary, weights: jax.Array) -> jax.Array:
    if weights.size == 1:
        return weights.sum() * jnp.vdot(scored.matrix(), dictionary.matrix(), precision="highest")
    return jnp.sum(scored.matrix() * planted_mean(dictionary, weights))
