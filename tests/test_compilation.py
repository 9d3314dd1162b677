"""The package keeps a bounded number of programs, whatever the host program's settings are."""

import jax
import numpy as np
import pytest
from reference import PLANE

import mrc_jax as mrc
from mrc_jax import _compilation


def call_task(atom_count):
    mrc.guarantees(mrc.dictionaries.gaussian(3, atom_count), [1])


def call_pure_function(atom_count):
    arrays = np.ones((3, atom_count), np.float32), np.ones(3, np.float32)
    mrc.response(*jax.device_put(arrays), sparsity=1)


@pytest.mark.parametrize("call", [call_task, call_pure_function])
@pytest.mark.slow_after(1)
def test_loop_over_shapes_releases_only_the_packages_programs(call, compilations, monkeypatch):
    host_program = jax.jit(lambda x: x + 1)
    host_program(1.0)
    monkeypatch.setattr(_compilation, "MAX_PROGRAMS", 3)
    _compilation.BoundedJit.release_programs()
    list_executables = jax.devices()[0].client.live_executables
    initial_count = len(list_executables())
    for atom_count in range(5, 13):
        call(atom_count)
    assert len(compilations) >= 8
    assert len(list_executables()) - initial_count <= 3
    compilations.clear()
    host_program(2.0)
    assert not compilations


def test_strict_dtype_promotion_gives_the_usual_results():
    c, key = [0.8, 0.6], jax.random.key(0)

    def compute_results():
        estimate = mrc.estimate(PLANE, c, sparsity=1, samples=999)
        objective = mrc.objective(key, np.eye(2, dtype=int), np.eye(2), c, sparsity=1)
        return estimate, float(objective)

    with jax.numpy_dtype_promotion("strict"):
        strict_results = compute_results()
    assert strict_results == compute_results()
