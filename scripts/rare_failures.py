"""The failure rate against m at a fixed S, beside the bound that Lemma 1 gives for it.

A sample can fail only if some atom's cross-talk reaches c₁ / 2, so p times the lemma's bound at
that threshold bounds the rate. The same goes for Hoeffding's.
"""

import numpy as np
from figures import MEASURED, OTHER, THEOREM, new_figure, save

import mrc_jax as mrc

FAMILIES = {
    "Gaussian, p = 1.25 m, S = 32": (
        lambda m: mrc.dictionaries.gaussian(m, 5 * m // 4),
        32,
        [1024, 1536, 2048, 3072, 4096, 6144, 7168],
    ),
    "Dirac + Hadamard, p = 2m, S = 128": (
        mrc.dictionaries.dirac_hadamard,
        128,
        [2**power for power in range(11, 16)],
    ),
}

for axes, (title, (family, sparsity, sizes)) in zip(new_figure(2), FAMILIES.items(), strict=True):
    rows = []
    for m in sizes:
        dictionary, c = family(m), mrc.coefficients.flat(sparsity)
        rate = mrc.failure_rate(dictionary, c, relative_error=0.2)
        tail = mrc.tail_probability(dictionary, c, threshold=c[0] / 2, samples=1)
        bounds = [min(rate.p * x, 1) for x in (tail.lemma_bound or 1, tail.hoeffding_bound)]
        rows.append([rate.mean, rate.low, rate.high, *bounds])
        print(
            f"{title}, m = {m}: {rate.mean:.2g} ({rate.low:.2g} to {rate.high:.2g}), {rate.method},"
            f" {rate.seconds:.0f} s; bounds {bounds[0]:.2g} and {bounds[1]:.2g}",
            flush=True,
        )
    mean, low, high, lemma, hoeffding = np.transpose(rows)
    axes.errorbar(
        sizes, mean, [mean - low, high - mean], fmt="o-", color=MEASURED, label="measured"
    )
    axes.plot(sizes, lemma, color=THEOREM, label="from Lemma 1, cut at one")
    axes.plot(sizes, hoeffding, "--", color=OTHER, label="from Hoeffding's bound, likewise")
    axes.set(yscale="log", title=title, xlabel="dimension m", ylabel="failure rate")
    axes.legend(loc="lower left")
save("rare_failures")
