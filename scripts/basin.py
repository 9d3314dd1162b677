"""The measured basin beside the radius (9) that each condition promises."""

import numpy as np
from figures import MEASURED, SCHNASS, THEOREM, new_figure, save

import mrc_jax as mrc

# Theorem 1 needs a far smaller coherence than an overcomplete dictionary of this size can have.
jitter = np.asarray(mrc.dictionaries.gaussian(64, 64))
PROBLEMS = {
    "Dirac + Hadamard, m = 256": (mrc.dictionaries.dirac_hadamard(256), [1, 2, 3, 5, 7]),
    "Nearly orthonormal, m = p = 64": (
        mrc.dictionaries.normalize(np.eye(64) + 0.005 * jitter),
        [1, 2, 4, 8, 16],
    ),
}
RADII = np.arange(1, 15) / 10

for axes, (title, (dictionary, sizes)) in zip(new_figure(2), PROBLEMS.items(), strict=True):
    sequences = [mrc.coefficients.flat(size) for size in sizes]
    basins = [mrc.check_local_maximum(dictionary, c, radii=RADII).basin_radius for c in sequences]
    theory = [mrc.guarantees(dictionary, c) for c in sequences]
    for size, basin, g in zip(sizes, basins, theory, strict=True):
        promised = f"Schnass {g.schnass.radius:.4f}, Theorem 1 {g.theorem.radius:.4f}"
        print(f"{title}, S = {size}: basin {basin:g}, {promised}", flush=True)
    axes.semilogy(sizes, basins, "o-", color=MEASURED, label="measured")
    axes.plot(sizes, [g.schnass.radius for g in theory], "o-", color=SCHNASS, label="Schnass")
    if all(g.theorem.holds for g in theory):
        axes.plot(sizes, [g.theorem.radius for g in theory], "o-", color=THEOREM, label="Theorem 1")
    axes.set(title=title, xlabel="flat sparsity S", ylabel="radius", xticks=sizes, ylim=(1e-3, 2))
    axes.legend(loc="lower left")
save("basin")
