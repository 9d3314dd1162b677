"""Real samples at m = 2²⁶ and S = 5000, where Theorem 1 holds and Schnass's condition does not."""

import jax
import jax.numpy as jnp
import numpy as np
from figures import MEASURED, OTHER, SCHNASS, new_figure, save

import mrc_jax as mrc
from mrc_jax.base.streams import Purpose, stream_key
from mrc_jax.kernel.outcomes import screen
from mrc_jax.kernel.signal_model import SignalModel

SAMPLES = 32
dictionary, c = mrc.dictionaries.dirac_hadamard(2**26), mrc.coefficients.flat(5000)
print(mrc.guarantees(dictionary, c), end="\n\n")
print(mrc.estimate(dictionary, c, samples=SAMPLES), end="\n\n")

# The same samples again, keeping the two sides of each one's failure test.
model = SignalModel(dictionary, dictionary, jnp.float32(c), None, dictionary.gram(), len(c))
key = jnp.uint32(stream_key(0, Purpose.SIGNALS, 0))


@jax.jit
def sides(sample: jax.Array) -> jax.Array:
    test = screen(model, key, model.draw(key, sample[None])).test
    return jnp.concatenate([test.weakest, test.rival])


weakest, rival = np.transpose([sides(jnp.uint32(i)) for i in range(SAMPLES)]) / c[0]
print(f"weakest planted response / c_1: {weakest.min():.3f} to {weakest.max():.3f}")
print(f"strongest other response / c_1: {rival.min():.3f} to {rival.max():.3f}")

axes, worst = new_figure(), len(c) * dictionary.known.mu
axes.plot(weakest, "o", color=MEASURED, label="weakest planted response")
axes.plot(rival, "s", color=OTHER, label="strongest other response")
for level, text in ((worst, "other"), (1 - worst, "planted")):
    axes.axhline(level, color=SCHNASS, linestyle="--")
    axes.annotate(f"Schnass's worst case for {text} responses", (0, level + 0.015))
axes.set(ylim=(0, 1.05), xlabel="sample", ylabel="response / $c_1$")
axes.set_title("Dirac + Hadamard, $m = 2^{26}$, S = 5000")
axes.legend(loc=(0.02, 0.7))
save("large_theorem")
