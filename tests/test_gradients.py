"""The sums behind an ascent, against enumeration."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from reference import (
    arrangements,
    exact_gradient,
    random_dictionary,
    unit,
)

from mrc_jax.base.streams import Purpose
from mrc_jax.engine.listed_source import ListedSource, arrangement_count
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.pair_law import survey
from mrc_jax.engine.pair_source import PairSource, sum_tilted_gradients
from mrc_jax.engine.plan import Workload, make_plan
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import start_engine
from mrc_jax.engine.tally import sum_gradients
from mrc_jax.kernel.sharing import Sharing


@pytest.mark.parametrize(("c", "sparsity"), [([1, 1, 1], 3), ([3, 3, 1], 1), ([2], 3), ([3, 2], 2)])
def test_listed_signals_are_every_arrangement_equally_often(c, sparsity):
    problem = Problem.checked(jax.devices()[0], np.eye(5), unit(c), sparsity)
    count, size = arrangement_count(problem, 10**6), max(len(c), sparsity)
    model = ListedSource(problem, 0, Purpose.ASCENT, count).place(problem.device)
    positions, signs = jax.device_get(model.draw(None, np.arange(count, dtype=np.uint32))[1:3])

    def shares(positions, signs, x):
        planted = np.zeros_like(x)
        np.put_along_axis(planted, positions[:, :sparsity], signs[:, :sparsity], axis=1)
        rows = np.hstack([x, planted])
        rows, counts = np.unique(np.vstack([rows, -rows]) + 0.0, axis=0, return_counts=True)
        return np.c_[rows, counts / counts.sum()]

    x = np.zeros((count, 5))
    np.put_along_axis(x, positions, signs * np.pad(unit(c), (0, size - len(c)))[None], axis=1)
    every, *planted = arrangements(5, unit(c), sparsity)
    np.testing.assert_allclose(shares(positions, signs, x), shares(*planted, every))


@pytest.mark.parametrize("block_size", [1, 2])
@pytest.mark.slow_after(1)
def test_the_sparse_gradient_is_that_of_enumeration(block_size):
    # These atoms are long enough to be added to one by one, and coherent enough to flip in crowds.
    dictionary = np.pad(random_dictionary(5, 9), ((0, 125), (0, 0)))
    c, point, count = unit([4, 3, 2]), unit(dictionary + 0.01), 200_000
    with start_engine(None, None) as engine:
        problem = Problem.checked(engine.device, dictionary, c)
        source = ModelSource(
            problem, 0, Purpose.ASCENT, count, Sharing(block_size), point=np.float32(point)
        )
        kernel = functools.partial(sum_gradients, screened=True)
        sums = jax.device_get(engine.reduce(kernel, source, 0, count, matrix_sums=True))
    errors = (
        sums.total.T / count + c.sum() / 9 * dictionary - exact_gradient(dictionary, c, 3, point)
    )
    assert np.all(np.linalg.norm(errors, axis=0) < 4.5 * np.sqrt(block_size * sums.power) / count)


@pytest.mark.slow
def test_tilted_gradients_and_their_changes_are_those_of_enumeration():
    dictionary, c, radius, count = random_dictionary(40, 8), unit([1, 1, 1]), 0.02, 50_000
    signals = arrangements(8, c, 3)[0] @ dictionary.T
    lengths, sizes = np.linalg.norm(signals, axis=1)[:, None], np.abs(signals @ dictionary)
    first_out, last_in = np.sort(sizes, axis=1)[:, [-4, -3]].T[:, :, None]
    gaps = np.where(sizes >= last_in, sizes - first_out, last_in - sizes)
    changes = np.mean(lengths * (gaps <= 2 * radius * lengths), axis=0)
    with start_engine(None, None) as engine:
        problem = Problem.checked(engine.device, dictionary, c)
        problem = dataclasses.replace(problem, slack=2 * radius * lengths.max())
        source = PairSource(problem, survey(engine, problem, 1), 0, Purpose.CERTIFICATE)
        kernel = functools.partial(sum_tilted_gradients, radius=radius)
        sums, found = engine.reduce(kernel, source, 0, count, matrix_sums=True)
    scale = np.exp(source.survey.log_weight) / count
    assert np.all(np.abs(scale * found.total - changes) <= 4.5 * scale * np.sqrt(found.squares))
    gradient = exact_gradient(dictionary, c, 3, dictionary) - c.sum() / 8 * dictionary
    errors = np.linalg.norm(scale * np.asarray(sums.total).T - gradient, axis=0)
    assert np.all(errors <= 4.5 * scale * np.sqrt(sums.power) + 1e-9)


def test_a_batch_of_a_very_wide_dictionary_is_no_larger_than_its_matrices(monkeypatch):
    monkeypatch.setattr("mrc_jax.engine.devices.is_cpu", lambda _: True)  # Even with --gpu-paths.
    work = Workload(10**6, product_length=4, support=4, loops=True, output_bytes=16 * 10**6)
    assert make_plan(jax.devices("cpu")[0], work, None).memory < 110 * 4 * 10**6
