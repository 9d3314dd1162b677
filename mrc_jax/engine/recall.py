"""Estimates on given codes that draw each code many times, and so look its outcome up.

Without noise or fresh signs a code always has the same outcome, so the results are `tally`'s.
"""

import dataclasses
import functools
import weakref
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from mrc_jax.base.streams import Counters
from mrc_jax.engine.model_source import ModelBatch, ModelSource
from mrc_jax.engine.plan import Plan
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.reduction import Engine
from mrc_jax.engine.tally import as_moments, list_outcomes, summarize
from mrc_jax.engine.ties import Arrays, Tally
from mrc_jax.kernel.laws import CodeTable, LawSignalModel
from mrc_jax.model.codes import Codes


def repeats_codes(problem: Problem, samples: int) -> bool:
    """Whether that many samples outnumber the distinct signals."""
    if not isinstance(law := problem.law, Codes):
        return False
    return not (problem.noise or law.random_signs) and law.shape[0] < samples


def recalling(
    engine: Engine, source: ModelSource, failures_only: bool
) -> Callable[[ModelBatch], Tally]:
    """Scores each code once, and returns the kernel that draws among them."""
    problem, placement = source.problem, source.problem.placement
    assert isinstance(problem.law, Codes)
    key, count = (weakref.ref(problem.law), problem.sparsity), problem.law.shape[0]
    if (cached := placement.outcomes) is None or cached[0] != key:
        in_order = dataclasses.replace(problem, law=dataclasses.replace(problem.law, in_order=True))
        kernel = functools.partial(list_outcomes, drawn=count)
        listed = engine.reduce(kernel, dataclasses.replace(source, problem=in_order), 0, count)
        status, excess, missed = np.hstack(listed)
        found = status.astype(np.uint8), excess, missed.astype(np.int32)
        cached = placement.outcomes = key, jax.device_put(found)
    outcomes = cached[1][: 1 if failures_only else None]

    def recall(batch: ModelBatch) -> Tally:
        moments = as_moments(_recall(batch.model, outcomes, batch.counters, batch.plan))
        return Tally(problem, moments.samples, moments, [])

    return recall


@kernel_program("plan")
def _recall(model: LawSignalModel, outcomes: Arrays, counters: Counters, plan: Plan) -> jax.Array:
    assert isinstance(model.table, CodeTable)
    samples = counters.first_block + jnp.arange(plan.samples, dtype=jnp.uint32)
    rows = model.table.rows(counters.key, samples, jnp)
    return summarize(model, tuple(x[rows] for x in outcomes), counters, plan)[0]
