"""Projected gradient ascent on unit-norm columns, as a pure `init` and `step`.

Example:
    >>> import jax, jax.numpy as jnp
    >>> D, c = jnp.eye(2), jnp.array([0.8, 0.6])
    >>> state = init(jnp.array([[1.0, -0.1], [0.1, 1.0]]))
    >>> state, info = step(jax.random.key(0), state, D, c, sparsity=1)
    >>> bool(jnp.allclose(state.dictionary, D, atol=1e-3))
    True
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from mrc_jax._compilation import BoundedJit, use_standard_promotion
from mrc_jax.base.validation import InputError, integer
from mrc_jax.kernel.functional import (
    DEFAULT_SAMPLES,
    Matrix,
    as_model,
    as_operator,
    planted_mean,
    planted_weights,
    sum_over_samples,
)
from mrc_jax.kernel.gradient import GradientSums, full_step, gradient_sums
from mrc_jax.kernel.manifold import normalize_columns, project, tangent
from mrc_jax.kernel.signal_model import SignalModel
from mrc_jax.model.laws import Coefficients

__all__ = ["DEFAULT_OPTIMIZER", "AscentInfo", "AscentState", "init", "step"]

#: Optimizers see a gradient scaled so that a learning rate of one is the natural step.
DEFAULT_OPTIMIZER = optax.sgd(1.0)

# Noise of this size in an atom's step is harmless, and carries an ascent off a saddle point.
_HARMLESS_NOISE = 0.05
# A step that seems to be all noise still takes this share of its length.
_LEAST_TRUST = 0.001


class AscentState(NamedTuple):
    """Ψ, of shape (m, p) with unit columns, and the optimizer's state."""

    dictionary: jax.Array
    optimizer_state: optax.OptState


class AscentInfo(NamedTuple):
    """What a step measured, at the point from which it set out.

    Attributes:
        direction: (m, p) the full step: each atom's tangent gradient over ⟨ψ_i, ∇_i f⟩.
        variance: (p,) the expected squared length of the sampling noise in it.
        trust: The share of it, from 0 to 1, that the optimizer was given.
        failure_rate: The share of samples that failed.
    """

    direction: jax.Array
    variance: jax.Array
    trust: jax.Array
    failure_rate: jax.Array | None


@use_standard_promotion()
def init(start: Matrix, optimizer: optax.GradientTransformation = DEFAULT_OPTIMIZER) -> AscentState:
    """Returns the state of an ascent from the (m, p) matrix `start`, with its columns scaled."""
    point = normalize_columns(as_operator(start).matrix())
    return AscentState(point, optimizer.init(point))


@use_standard_promotion()
def step(
    key: jax.Array,
    state: AscentState,
    dictionary: Matrix,
    coefficients: Coefficients,
    optimizer: optax.GradientTransformation = DEFAULT_OPTIMIZER,
    *,
    sparsity: int | None = None,
    samples: int = DEFAULT_SAMPLES,
    noise: jax.typing.ArrayLike = 0.0,
) -> tuple[AscentState, AscentInfo]:
    """Takes one step up f, on fresh signals from `dictionary`.

    `optimizer` is the one that `init` was given. The other arguments are those of `excess`.
    """
    if not isinstance(state, AscentState):
        raise InputError(f"state must come from ascent.init, got a {type(state).__name__}")
    expected: object = jax.tree.structure(jax.eval_shape(optimizer.init, state.dictionary))
    if expected != jax.tree.structure(state.optimizer_state):
        raise InputError("optimizer must be the one that ascent.init was given")
    model = as_model(state.dictionary, dictionary, coefficients, sparsity, noise)
    weights, samples = planted_weights(model, coefficients), integer("samples", samples, 1, 2**31)
    return _step(key, state, model, weights, optimizer, samples)


def update(
    state: AscentState,
    planted: jax.Array,
    sums: GradientSums,
    samples: jax.Array,
    optimizer: optax.GradientTransformation,
    pooled: jax.Array | None = None,
) -> tuple[AscentState, AscentInfo]:
    """Takes the step that the gradient sums call for. `full_step` describes the arguments.

    Along (n, m, p) orthonormal `pooled` directions every atom helps to measure the step, so that
    part of it is taken whole.
    """
    point = state.dictionary
    direction, variance = full_step(point, planted, sums, samples)
    known = 0.0 if pooled is None else project(direction, pooled)
    # A step that is mostly noise lowers f, so it is shrunk to its share of signal.
    length = jnp.sum((direction - known) ** 2, axis=0).mean()
    trust = jnp.clip(1 - variance.mean() / (length + _HARMLESS_NOISE**2), _LEAST_TRUST, 1)
    trusted = known + trust * (direction - known)

    def loss(candidate: jax.Array) -> jax.Array:
        # A stand-in for −f with the same gradient, for optimizers that search along a line.
        return jnp.sum((candidate - point - trusted) ** 2) / 2

    updates, optimizer_state = optax.with_extra_args_support(optimizer).update(
        -trusted, state.optimizer_state, point, value=loss(point), grad=-trusted, value_fn=loss
    )
    moved = normalize_columns(point + tangent(point, updates)).astype(point.dtype)
    rate = None if sums.failures is None else sums.failures / samples
    info = AscentInfo(direction, variance, trust, rate)
    return AscentState(moved, optimizer_state), info


@functools.partial(BoundedJit, static_argnums=(4, 5))
def _step(
    key: jax.Array,
    state: AscentState,
    model: SignalModel,
    weights: jax.Array,
    optimizer: optax.GradientTransformation,
    samples: int,
) -> tuple[AscentState, AscentInfo]:
    sums = sum_over_samples(gradient_sums, key, model, samples)
    planted = planted_mean(model.dictionary, weights)
    return update(state, planted, sums, jnp.asarray(float(samples)), optimizer)
