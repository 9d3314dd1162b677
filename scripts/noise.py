"""How far the maximum moves as the noise grows."""

import numpy as np
from figures import MEASURED, OTHER, new_figure, save

import mrc_jax as mrc

dictionary, c = mrc.dictionaries.gaussian(32, 64), mrc.coefficients.flat(1)
levels = np.array([0.5, 0.7, 0.85, 1, 1.25, 1.5, 2, 2.5, 3])
checks = [
    mrc.check_local_maximum(dictionary, c, noise=level / np.sqrt(32), radii=[], max_samples=10**8)
    for level in levels
]
for level, k in zip(levels, checks, strict=True):
    ends = k.distance, k.distance_low, k.distance_high
    print(f"σ√m = {level}: {k.verdict}, distance {ends}, failure rate {k.failure_rate.mean:.2g}")

axes = new_figure()
rows = [(k.distance, k.distance_low, k.distance_high) for k in checks]
distance, low, high = np.array([[x or np.nan for x in row] for row in rows]).T
errors = np.nan_to_num([distance - low, high - distance])
axes.errorbar(
    levels, distance, errors, fmt="o-", color=MEASURED, label="distance of the worst atom"
)
limits = np.where(np.isnan(distance), high, np.nan)
axes.semilogy(levels, limits, "v", color=MEASURED, markerfacecolor="none", label="upper limit")
open_ended = np.where(np.isnan(high), 1.6 * distance, np.nan)
axes.plot(levels, open_ended, "^", color=MEASURED, markerfacecolor="none", label="no upper end")
axes.axhline(checks[0].tolerance, color=OTHER, linewidth=0.8, label="tolerance")
axes.set(
    xlabel=r"noise $\sigma \sqrt{m}$, relative to the signal's length", ylabel="distance from D"
)
axes.set(title="Gaussian 32 x 64, S = 1", ylim=(1e-5, 1))
axes.legend(loc="lower right")
save("noise")
