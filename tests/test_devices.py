"""Every task on several devices, and on one that is not the first."""

import os
import subprocess
import sys

import pytest

SET_UP = """
import jax, numpy as np, optax, pytest
import mrc_jax as mrc
D, c = mrc.dictionaries.gaussian(8, 12), mrc.coefficients.flat(2)
Y = np.random.default_rng(0).standard_normal((3000, 8))
"""


def on_four_devices(code):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", SET_UP + code], env=environment, check=True)


@pytest.mark.slow
def test_every_task_uses_four_devices_and_agrees_with_one():
    on_four_devices("""
def both(task, *arguments, **options):
    one, four = (task(*arguments, device=device, **options) for device in ("cpu:0", None))
    assert (one.device, four.device) == ("cpu:0", "cpu:0,1,2,3")
    return one, four

one, four = both(mrc.tail_probability, D, c, threshold=0.5, samples=9999)
assert (one.mean, one.high) == pytest.approx((four.mean, four.high), rel=1e-9)
one, four = both(mrc.critical_sparsity, D)
assert [(x.samples, x.failure_rate.mean) for x in one.probes] == [
    (x.samples, x.failure_rate.mean) for x in four.probes
]
one, four = both(mrc.check_local_maximum, D, c, refine_samples=0)
assert (one.evidence, one.failure_rate) == ("enumeration", four.failure_rate)
# Without noise this model has ties, whose side rounding may choose.
one, four = both(mrc.check_local_maximum, D, c, noise=0.01, refine_samples=0)
assert (one.verdict, one.samples) == (four.verdict, four.samples)
np.testing.assert_allclose(one.dictionary, four.dictionary, atol=1e-3)
one, four = both(mrc.sample_criterion, D, Y, sparsity=2)
assert (one.low, one.high) == pytest.approx((four.low, four.high))
one, four = both(mrc.learn, Y, start=D, sparsity=2, max_iterations=2, replace=False)
np.testing.assert_allclose(one.dictionary, four.dictionary, atol=1e-5)
""")


@pytest.mark.slow
def test_nothing_touches_a_device_that_was_not_chosen():
    on_four_devices("""
first, seen = jax.devices()[0], []

def look(_=None):
    seen.extend(x for x in jax.live_arrays() if first in x.devices())
    seen.extend(x for x in first.client.live_executables() if first in x.local_devices())

options = {"device": "cpu:1", "callback": look}
own = mrc.dictionaries.from_operator((8, 12), lambda y: y @ np.asarray(D, np.float32))
for dictionary in (mrc.dictionaries.dirac_dct(300), own):
    mrc.estimate(dictionary, c, samples=999, **options)
    mrc.guarantees(dictionary, c, **options)
    mrc.tail_probability(dictionary, c, threshold=0.05, samples=99, **options)
mrc.check_local_maximum(own, c, optimizer=optax.adam(0.01), max_samples=50_000, **options)
mrc.check_local_maximum(own, signals=Y, sparsity=2, max_samples=9999, **options)
mrc.learn(Y, start=own, sparsity=2, max_iterations=2, **options)
look()
assert not seen, seen
jax.numpy.ones(3) + 1
look()
assert seen
""")
