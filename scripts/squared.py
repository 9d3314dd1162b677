"""Theorem 1 is false for the squared response. Every signal is enumerated, in float64."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from figures import MEASURED, THEOREM, new_figure, save

import mrc_jax as mrc

jax.config.update("jax_enable_x64", True)
D = np.asarray(mrc.dictionaries.normalize([[1, 0.01, 0], [0, 1, 0], [0, 0, 1]]))
print("Theorem 1", mrc.guarantees(D, mrc.coefficients.flat(2)).theorem)
patterns = [x for x in itertools.product((-1, 0, 1), repeat=3) if np.count_nonzero(x) == 2]
signals = np.array(patterns) / np.sqrt(2) @ D.T


def criterion(matrix: jax.Array, power: int) -> jax.Array:
    atoms = matrix / jnp.linalg.norm(matrix, axis=0)
    return jnp.mean(mrc.response(atoms, signals, sparsity=2) ** power)


direction = jax.grad(criterion)(D, 2)
direction /= jnp.linalg.norm(direction, axis=0).max()
axes, steps = new_figure(), np.linspace(-0.01, 0.02, 61)
for power, color, label in ((2, THEOREM, "squared response"), (1, MEASURED, "response: f")):
    changes = [criterion(D + t * direction, power) - criterion(D, power) for t in (0.001, *steps)]
    print(f"{label}: a step of 0.001 changes its mean by {changes[0]:.2g}")
    axes.plot(steps, changes[1:], color=color, label=label)
axes.axhline(0, color="black", linewidth=0.6)
axes.axvline(0, color="black", linewidth=0.6)
axes.ticklabel_format(axis="y", scilimits=(0, 0))
axes.set(xlabel="step from D along the squared criterion's gradient", ylabel="change in the mean")
axes.legend()
save("squared")
