"""The sparsity up to which a maximum lies near D, and at which half of the samples fail."""

from typing import Any

import numpy as np
from figures import MEASURED, OTHER, SCHNASS, THEOREM, new_figure, save

import mrc_jax as mrc

CHECKED_POWERS = 6, 8, 10
BOUNDARIES = {
    "failure": {"color": OTHER, "fmt": "s-", "label": "half of the samples fail"},
    "local_maximum": {"color": MEASURED, "fmt": "o", "label": "a maximum within 0.001 of D"},
}


def draw(axes: Any, dictionaries: list[Any], criterion: str) -> None:
    results = []
    for dictionary in dictionaries:
        seconds = 10 + dictionary.shape[0] / 40  # For each check. More would narrow the brackets.
        found = mrc.critical_sparsity(dictionary, criterion=criterion, max_seconds=seconds)
        results.append(found)
        print(
            f"{dictionary.name}, {criterion}: S = {found.sparsity} ({found.low} to {found.high})"
            f" = m / ({found.m / (max(found.sparsity, 1) * np.log(found.p)):.2f} log p),"
            f" in {found.seconds:.0f} s",
            flush=True,
        )
    # If no S was shown to be too large, only the bracket's lower end was measured.
    if unbounded := [r for r in results if r.high == r.p]:
        points = [r.m for r in unbounded], [r.low for r in unbounded]
        axes.plot(
            *points, "^", color=MEASURED, fillstyle="none", label="a lower bound, within 0.001"
        )
    bounded = [r for r in results if r.high < r.p]
    errors = np.transpose([(r.sparsity - r.low, r.high - r.sparsity) for r in bounded])
    sizes, sparsities = [r.m for r in bounded], [r.sparsity for r in bounded]
    axes.errorbar(sizes, sparsities, errors, markersize=4, capsize=2, **BOUNDARIES[criterion])


left, right = new_figure(2)
bases, m = mrc.dictionaries.dirac_hadamard, 2.0 ** np.linspace(6, 28, 200)
draw(left, [bases(2**power) for power in range(6, 21, 2)], "failure")
draw(left, [bases(2**power) for power in CHECKED_POWERS], "local_maximum")
left.plot(m, np.sqrt(m) / 2, color=SCHNASS, label=r"an exact maximum: $\sqrt{m}\,/\,2$")
left.plot(m, m / (676 * np.log(2 * m)), color=THEOREM, label=r"Theorem 1: $m\,/\,(676 \log p)$")
left.set(title="Dirac + Hadamard, p = 2m", ylim=(1, 1e7))
for name in BOUNDARIES:
    draw(right, [mrc.dictionaries.gaussian(2**n, 2 ** (n + 1)) for n in CHECKED_POWERS], name)
right.set(title="Gaussian, p = 2m", ylim=(1, 100))
for panel in left, right:
    panel.set_xscale("log", base=2)
    panel.set(yscale="log", xlabel="dimension m", ylabel="flat sparsity S")
    panel.legend(loc="upper left")
save("critical_sparsity")
