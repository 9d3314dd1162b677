"""Compiles every hot program for an H100, without one, and inspects what the compiler made.

    pip install ".[gpu-check]" && python scripts/compile_for_gpu.py

It fails on a sort, on temporaries beyond the batch's budget, on a product left at TF32, and on a
transfer to the host. Programs with each of those faults come first, to show that it can.
"""

import functools
import os
import re
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

os.environ["JAX_PLATFORMS"] = "cpu"
# The library's radix sort cannot be sized without a card.
os.environ["XLA_FLAGS"] = "--xla_gpu_enable_cub_radix_sort=false"
os.environ["PATH"] += f"{os.pathsep}{sysconfig.get_path('platlib')}/nvidia/cu13/bin"  # For ptxas.

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

import mrc_jax as mrc
from mrc_jax.base.streams import Counters, Purpose
from mrc_jax.dictionaries import Dense
from mrc_jax.engine import (
    atom_counts,
    pair_passes,
    pair_source,
    placement,
    recall,
    tail_source,
    tally,
)
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.plan import Plan, make_plan
from mrc_jax.engine.reduction import Source
from mrc_jax.engine.signal_source import SignalSource
from mrc_jax.kernel.laws import LawSignalModel, table_of
from mrc_jax.kernel.pair_screening import make_interpolation
from mrc_jax.kernel.pairs import PairModel, Slots
from mrc_jax.kernel.rare import Discrete, FailureModel, PairLaw, SlotLaw
from mrc_jax.kernel.sharing import Sharing, block_size
from mrc_jax.kernel.signal_model import ListedSignalModel, PaddedSignalModel, SignalModel
from mrc_jax.tasks import scoring
from mrc_jax.tasks.check import pooling, signal_split
from mrc_jax.tasks.learning import iteration, planted

MEMORY = 80 * 10**9
#: An H100 SXM, under the names of XLA's `GpuDeviceInfoProto`.
CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": MEMORY,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    **{f"block_dim_limit_{a}": n for a, n in zip("xyz", (2**31 - 1, 65535, 65535), strict=True)},
    **{f"thread_dim_limit_{a}": n for a, n in zip("xyz", (1024, 1024, 64), strict=True)},
    **dict.fromkeys(
        ("driver_version", "runtime_version", "compile_time_toolkit_version"), '"13.0.0"'
    ),
    "dnn_version": '"9.12.0"',
    "cub_version": '"3.1.2"',
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}
GPU = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": MEMORY * 3 // 4})


class Program(NamedTuple):
    name: str
    lowered: Any
    budget: int


@functools.cache
def sharding() -> jax.sharding.Sharding:
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = f'platform_name: "CUDA" dnn_version_info {{ major: 9 }} gpu_device_info {{ {fields} }}'
    topology = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1")
    return jax.sharding.make_single_device_sharding(topology.devices[0])


def array(*shape: int, dtype: Any = jnp.float32) -> Any:
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding())


def on_card(tree: Any) -> Any:
    return jax.tree.map(lambda x: array(*x.shape, dtype=x.dtype), tree)


def plan_of(source: Source, placed: Any, matrix_sums: bool = False) -> Plan:
    return make_plan(GPU, source.workload(placed, matrix_sums), None)


def faults(program: Program) -> list[str]:
    compiled = program.lowered.compile()
    lines, used = compiled.as_text().splitlines(), compiled.memory_analysis().temp_size_in_bytes
    products = [x for x in lines if re.search(r' dot\(| convolution\(|target="__cublas', x)]
    found = {
        "sort": any(re.search(r' sort\(|target="__cub\$', x) for x in lines),
        "memory": used > program.budget,
        "TF32": any(len(re.findall("highest", x.lower())) < 2 for x in products),
        "host": any(
            re.search(r' (infeed|outfeed|send|recv)\(|target="[^"]*callback|S\(5\)', x)
            for x in lines
        ),
    }
    print(f"{program.name:<58}{used / 2**20:6,.0f} of {program.budget / 2**20:6,.0f} MiB", end="  ")
    return [name for name, present in found.items() if present]


def faulty_programs() -> dict[str, Program]:
    def to_host(x: jax.Array) -> jax.Array:
        return jax.device_put(x, jax.memory.Space.Host)

    functions = {
        "sort": lambda x: jax.lax.top_k(x, 64)[0],
        "memory": lambda x: jnp.matmul(x, x, precision="highest").max(),
        "TF32": lambda x: x @ x,
        "host": to_host,
    }
    return {
        fault: Program(
            f"made to fail: {fault}", jax.jit(f).lower(array(512, 512)), 2**30 * (fault != "memory")
        )
        for fault, f in functions.items()
    }


def sampling_programs() -> Iterator[Program]:
    dense = [
        (64, 128, 1, 1),
        (64, 128, 4, 4),
        (256, 512, 8, 8),
        (256, 512, 32, 32),
        (1024, 2048, 16, 16),
    ]
    dense += [(700, 3001, 128, 128), (4096, 8192, 64, 64), (256, 512, 512, 8), (384, 65536, 12, 12)]
    problems = [(Dense(array(p, m)), k, sparsity, False) for m, p, k, sparsity in dense]
    problems += [(Dense(array(512, 256)), 8, 8, True)]
    problems += [(mrc.dictionaries.dirac_hadamard(2**20), 25_000, 25_000, False)]
    problems += [(mrc.dictionaries.dirac_dct(2**14), 128, 128, False)]
    problems += [(mrc.dictionaries.dirac_dct(2**24), 4096, 4096, False)]
    counters = Counters(array(5, dtype=jnp.uint32))
    for dictionary, k, sparsity, noisy in problems:
        (m, p), stored = dictionary.shape, dictionary.stored
        name = f"{type(dictionary).__name__} {m} x {p}, k = {k}, S = {sparsity}{', noise' * noisy}"
        gram = None if noisy else Dense(array(p, p)) if stored and p < 2**16 else dictionary.gram()
        parts = dictionary, dictionary, array(k), array() if noisy else None, gram, sparsity
        model = SignalModel(*parts, block_size(p, k), array())
        plan = plan_of(
            ModelSource(None, 0, Purpose.SIGNALS, 2**40, Sharing(model.block_size)), model
        )
        for label, failures_only in ("estimate", False), ("rate", True):
            lowered = tally._tally.lower(model, counters, plan, failures_only)
            yield Program(f"{label}: {name}", lowered, plan.memory)
        if stored:
            size = 1 if noisy else model.block_size
            model = PaddedSignalModel(*parts, size, array(), counts=array(2, dtype=jnp.int32))
            source = ModelSource(None, 0, Purpose.ASCENT, 4096, Sharing(size))
            plan = plan_of(source, model, matrix_sums=True)
            lowered = tally._sum_gradients.lower(model, counters, plan, array(dtype=bool))
            yield Program(f"gradient: {name}", lowered, plan.memory)
            plan = plan_of(source, model)
            lowered = tally._list_outcomes.lower(model, counters, plan)
            yield Program(f"held out: {name}", lowered, plan.memory)


def law_programs() -> Iterator[Program]:
    """Those of shared noise, the laws, the atoms' counts and enumeration."""
    counters, flag = Counters(array(5, dtype=jnp.uint32)), array(dtype=bool)
    dictionary, gram = Dense(array(2048, 1024)), Dense(array(2048, 2048))

    def model(k: int, sharing: Sharing, law: Any = None) -> tuple[Any, Plan]:
        noise, (size, blocks) = array() if sharing.run_blocks > 1 else None, sharing
        made = SignalModel(dictionary, dictionary, array(k), noise, gram, k, size, array(), blocks)
        if law is not None:
            table = jax.tree.map(placement._single_precision, table_of(law))
            made = LawSignalModel.of(made, law, on_card(table))
        return made, plan_of(ModelSource(None, 0, Purpose.SIGNALS, 2**40, sharing), made)

    decays = [mrc.coefficients.random_geometric(k) for k in (6, 8)]
    codes = model(8, Sharing(), mrc.coefficients.from_codes(np.tri(8, 2048)))
    for name, (made, plan) in {
        "shared noise, k = 16": model(16, Sharing(8, 16)),
        "shared noise, k = 64": model(64, Sharing(16, 16)),
        "a mixture of decays": model(8, Sharing(8), mrc.coefficients.mixture(decays)),
        "codes": codes,
    }.items():
        yield Program(
            f"estimate: {name}", tally._tally.lower(made, counters, plan, False), plan.memory
        )
    made, plan = codes
    outcomes = tuple(array(8, 1, dtype=x) for x in (jnp.uint8, jnp.float32, jnp.int32))
    yield Program(
        "codes, looked up", recall._recall.lower(made, outcomes, counters, plan), plan.memory
    )
    made, plan = model(16, Sharing(8))
    yield Program("atoms", atom_counts._confusions.lower(made, counters, plan, flag), plan.memory)
    made, source = model(2, Sharing())[0], ModelSource(None, 0, Purpose.ASCENT, 0)
    plan = plan_of(source, made, matrix_sums=True)
    yield Program("drawn signals", planted._signals.lower(made, counters, plan), plan.memory)
    listed = ListedSignalModel(**vars(made), positions=array(2**20, 2, dtype=jnp.uint32))
    yield Program(
        "enumeration", tally._sum_gradients.lower(listed, counters, plan, flag), plan.memory
    )
    yield Program(
        "pooled directions", pooling._directions.lower(array(1024, 2048), (3, 5)), plan.memory
    )


def other_programs() -> Iterator[Program]:
    for m, p, sparsity in (128, 256, 6), (768, 24576, 32):
        dictionary, name = Dense(array(p, m)), f"{m} x {p}, S = {sparsity}"
        signals = types.SimpleNamespace(length=m, count=2**30)
        plan = plan_of(SignalSource(signals, None, None, p, sparsity), None, matrix_sums=True)
        rows, budget = plan.batch, plan.memory
        batch, state = array(rows, m), on_card(jax.eval_shape(iteration._state_of, dictionary))
        yield Program(
            f"learn: {name}", iteration._sums.lower(state, batch, sparsity, "itkrm"), budget
        )
        yield Program(
            f"given: {name}", signal_split._signed_sums.lower(dictionary, batch, sparsity), budget
        )
        yield Program(f"codes: {name}", scoring._codes.lower(dictionary, batch, sparsity), budget)
        lowered = placement._nearest_atoms.lower(dictionary, dictionary, None)
        yield Program(f"coherence: {name}", lowered, 2**28)

        def mean_response(matrix: jax.Array, y: jax.Array, sparsity: int = sparsity) -> jax.Array:
            return mrc.response(matrix, y, sparsity=sparsity).mean()

        lowered = jax.jit(jax.value_and_grad(mean_response)).lower(array(m, p), batch)
        yield Program(f"response and gradient: {name}", lowered, budget)

    proposal = tail_source.make_proposal(
        np.linspace(0.02, 0, 8192), mrc.coefficients.flat(256), 0.1
    )
    plan = plan_of(tail_source.TailSource(proposal, 0), proposal)
    with jax.enable_x64():
        counters = Counters(array(5, dtype=jnp.uint32))
        lowered = tail_source._draw.lower(
            on_card(jax.tree.map(np.asarray, proposal)), counters, plan.batch
        )
    yield Program("tail: p = 8192, k = 256", lowered, plan.memory)


def rare_programs() -> Iterator[Program]:
    counters, stop = Counters(array(5, dtype=jnp.uint32)), array(dtype=jnp.int32)

    def discrete(size: int) -> Discrete:
        return Discrete(array(size, dtype=jnp.uint32), array(size))

    for dictionary, k, groups, noisy in [
        (Dense(array(2048, 1024)), 16, 1, False),
        (Dense(array(512, 256)), 40, 16, True),
        (mrc.dictionaries.dirac_hadamard(2**16), 500, 1, False),
    ]:
        (m, p), noise = dictionary.shape, array() if noisy else None
        name = f"{type(dictionary).__name__} {m} x {p}, k = {k}{', noise' * noisy}"
        gram = Dense(array(p, p)) if dictionary.stored else dictionary.gram()
        extremes = (Slots(array(), array(), array(groups, 1), array()),) * (1 + noisy)
        numbers = array(p), array(groups), extremes, array(dtype=bool), array()
        pairs = PairModel(dictionary, dictionary, gram, noise, *numbers)
        plan = make_plan(GPU, pair_passes.pair_workload(pairs), None)
        items = array(plan.samples, 2, dtype=jnp.uint32)
        lowered = pair_passes._bound_pairs.lower(pairs, items, stop, plan)
        yield Program(f"refined bounds: {name}", lowered, plan.memory)
        if dictionary.stored:
            interpolations = on_card((make_interpolation(np.ones(k)),) * len(extremes))
            atoms = array(2, pair_passes.TILE_ATOMS, dtype=jnp.uint32)
            lowered = pair_passes._bound_pair_tile.lower(pairs, interpolations, atoms, True)
            workload = pair_passes._TileSource(None, None).workload(pairs, False)
            yield Program(f"screening: {name}", lowered, make_plan(GPU, workload, 1).memory)
        failures = FailureModel(
            SignalModel(
                dictionary, dictionary, array(k), noise, None if noisy else gram, k, 1, array()
            ),
            pairs,
            PairLaw(discrete(p), array(p, 2 * p) if dictionary.stored else None),
            SlotLaw(discrete(k), discrete(k + 1), array(k, dtype=jnp.uint32)),
        )
        source = pair_source.PairSource(None, None, 0, Purpose.TILTED)
        plan = plan_of(source, failures)
        lowered = pair_source._draw_failures.lower(failures, counters, plan)
        yield Program(f"tilted: {name}", lowered, plan.memory)
        if dictionary.stored:
            plan = plan_of(source, failures, matrix_sums=True)
            lowered = pair_source._sum_tilted_gradients.lower(failures, counters, array(2), plan)
            yield Program(f"tilted gradient: {name}", lowered, plan.memory)


def main() -> int:
    wrong = 0
    for fault, program in faulty_programs().items():
        caught = fault in faults(program)
        print("caught" if caught else "NOT CAUGHT", flush=True)
        wrong += not caught
    for program in (*law_programs(), *rare_programs(), *sampling_programs(), *other_programs()):
        found = faults(program)
        print(", ".join(found).upper() or "ok", flush=True)
        wrong += bool(found)
    return min(wrong, 1)


if __name__ == "__main__":
    sys.exit(main())
