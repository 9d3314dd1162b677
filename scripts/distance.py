"""How far the maximum lies from D, against the sparsity."""

import numpy as np
from figures import MEASURED, OTHER, new_figure, save

import mrc_jax as mrc

dictionary, checks = mrc.dictionaries.gaussian(640, 1280), []
for sparsity in 4, 5, 6, 7, 8, 10, 12, 15, 20, 28:
    c = mrc.coefficients.flat(sparsity)
    k = mrc.check_local_maximum(dictionary, c, radii=[], relative_error=0.3, max_seconds=25)
    print(sparsity, k.verdict, k.evidence, k.distance, k.distance_low, k.distance_high, flush=True)
    checks.append(k)

sizes = np.array([k.sparsity for k in checks])
rows = [(k.distance, k.distance_low, k.distance_high) for k in checks]
distance, low, high = np.array([[x or np.nan for x in row] for row in rows]).T
axes = new_figure()
errors = np.nan_to_num([distance - low, high - distance])
axes.errorbar(sizes, distance, errors, fmt="o-", color=MEASURED, capsize=2, label="95% interval")
for shown, marker, label in (
    (np.where(np.isnan(distance), high, np.nan), "v", "upper limit"),
    (np.where(np.isnan(high), 2.5 * distance, np.nan), "^", "the ascents had not ended"),
):
    if np.isfinite(shown).any():
        axes.plot(sizes, shown, marker, color=MEASURED, markerfacecolor="none", label=label)
axes.axhline(checks[0].tolerance, color=OTHER, linewidth=0.8, label="tolerance")
axes.set(yscale="log", xlabel="flat sparsity S", ylabel="distance of the worst atom from D")
axes.set_title("Gaussian 640 x 1280")
axes.legend(loc="lower right")
save("distance")
