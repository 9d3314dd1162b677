"""The manifold of (m, p) matrices with unit columns."""

import jax
import jax.numpy as jnp


def tangent(point: jax.Array, vector: jax.Array) -> jax.Array:
    """Removes from each column of `vector` its component along that column of `point`."""
    return vector - point * jnp.sum(point * vector, axis=0, keepdims=True)


def project(vector: jax.Array, directions: jax.Array) -> jax.Array:
    """Returns the part of an (m, p) vector that lies along (n, m, p) orthonormal directions."""
    return sum((x * jnp.sum(x * vector) for x in jnp.unstack(directions)), jnp.zeros_like(vector))


def normalize_columns(matrix: jax.Array) -> jax.Array:
    """Scales each column to unit length. A zero column stays zero."""
    squares = jnp.sum(matrix**2, axis=0, keepdims=True)
    return matrix / jnp.sqrt(jnp.where(squares > 0, squares, 1))


def move(point: jax.Array, direction: jax.Array, distance: jax.Array) -> jax.Array:
    """Turns every atom towards its column of `direction` until it lies `distance` away."""
    angle = 2 * jnp.arcsin(distance / 2)
    heading = normalize_columns(tangent(point, direction))
    return normalize_columns(jnp.cos(angle) * point + jnp.sin(angle) * heading)
