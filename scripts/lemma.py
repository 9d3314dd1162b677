"""Lemma 1's true tail beside its bound, and how often Gaussian matrices meet the ν condition."""

import numpy as np
from figures import MEASURED, OTHER, THEOREM, new_figure, save

import mrc_jax as mrc

DRAWS = 50
left, right = new_figure(2)

dictionary, c = mrc.dictionaries.dirac_hadamard(4096), mrc.coefficients.flat(1024)
multiples = np.arange(1, 22, 2) + 1 / 64  # Off the lattice of values that the sum can take.
tails = [mrc.tail_probability(dictionary, c, threshold=x / 64) for x in multiples]
for x, tail in zip(multiples, tails, strict=True):
    print(f"ε = {x:5.2f} μ: {tail:.3g} ± {tail.half_width:.1g}, lemma {tail.lemma_bound:.3g}")
left.semilogy(multiples, [t.lemma_bound for t in tails], color=THEOREM, label="Lemma 1")
left.semilogy(multiples, [t.hoeffding_bound for t in tails], color=OTHER, label="Hoeffding")
left.semilogy(multiples, [t.mean for t in tails], "o-", color=MEASURED, label="measured")
left.set(
    xlabel="threshold ε / μ", ylabel="P(|cross-talk| > ε)", yticks=10.0 ** np.arange(-200, 1, 50)
)
left.set_title("Dirac + Hadamard, m = 4096, S = 1024")
left.legend()

sizes, stored, flipped = [2, 4, 8, 16, 32, 64, 128, 256], [], []
for m in sizes:
    draws = [mrc.guarantees(mrc.dictionaries.gaussian(m, 2 * m, s), [1]) for s in range(DRAWS)]
    stored.append([g.nu / g.nu_condition.bound for g in draws])
    flipped.append([g.flipped_nu / g.nu_condition.bound for g in draws])
    met = [int(np.sum(np.array(ratios[-1]) <= 1)) for ratios in (stored, flipped)]
    print(f"{m} x {2 * m}: of {DRAWS} draws, {met[0]} meet it as stored and {met[1]} flipped")
for ratios, color, label in ((stored, OTHER, "as stored"), (flipped, MEASURED, "signs flipped")):
    low, middle, high = np.percentile(ratios, [0, 50, 100], axis=1)
    right.plot(sizes, middle, "o-", color=color, label=label)
    right.fill_between(sizes, low, high, color=color, alpha=0.2, linewidth=0)
right.axhline(1, color=THEOREM, label="the condition's limit")
right.set_xscale("log", base=2)
right.set(xlabel="dimension m", ylabel=r"$\nu\,/\,(\mu \sqrt{\log p\,/\,p})$", ylim=(0, None))
right.set_title(f"Gaussian, p = 2m: median and range of {DRAWS}")
right.legend()
save("lemma")
