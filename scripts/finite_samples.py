"""How far learning from N signals leaves the dictionary, with and without noise."""

import jax
import numpy as np
from figures import MEASURED, OTHER, THEOREM, new_figure, save

import mrc_jax as mrc

M, P, S, DRAWS = 128, 256, 4, 3
truth, c = mrc.dictionaries.gaussian(M, P), mrc.coefficients.flat(S)
counts = 2 ** np.arange(12, 21)
noises = {"no noise": 0.0, r"$\sigma\sqrt{m}$ = 0.5": 0.5 / np.sqrt(M)}


def distance(signals: np.ndarray, method: str) -> float:
    options = {"method": method, "replace": False, "mini_batch": len(signals), "tolerance": 0}
    learned = mrc.learn(signals, sparsity=S, start=truth, max_iterations=6, **options)
    return mrc.recovery(learned.dictionary, truth).distance


axes = new_figure()
for (label, noise), style in zip(noises.items(), ("o-", "s--"), strict=True):
    keys = jax.random.split(jax.random.key(0), DRAWS)
    sets = [
        np.asarray(mrc.sample_signals(key, truth, c, samples=counts[-1], noise=noise))
        for key in keys
    ]
    for method, colour in (("ITKsM", MEASURED), ("ITKrM", THEOREM)):
        errors = [np.mean([distance(signals[:n], method) for signals in sets]) for n in counts]
        slope = np.polyfit(np.log(counts), np.log(errors), 1)[0]
        print(f"{method}, {label}: {errors[0]:.2g} to {errors[-1]:.2g}, slope {slope:.2f}")
        axes.loglog(counts, errors, style, color=colour, markersize=4, label=f"{method}, {label}")
axes.plot(counts, 40 / np.sqrt(counts), ":", color=OTHER, label=r"slope of $N^{-1/2}$")
axes.set(xlabel="signals N", ylabel="distance of the worst atom", title="Gaussian 128 x 256, S = 4")
axes.set_ylim(bottom=3e-4)
axes.legend(loc="lower left")
save("finite_samples")
