"""The look that the figures share, and where they go."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

FOLDER = Path(__file__).parents[1] / "docs" / "figures"
MEASURED, SCHNASS, THEOREM, OTHER = "#0072B2", "#E69F00", "#CC3311", "#555555"


def new_figure(columns: int = 1) -> Any:
    """Returns the axes of a new figure."""
    plt.switch_backend("agg")
    plt.rcParams.update(
        {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
    )
    size = (6.4, 4.2) if columns == 1 else (5 * columns, 3.9)
    return plt.subplots(1, columns, figsize=size, layout="constrained")[1]


def save(name: str) -> None:
    plt.savefig(FOLDER / f"{name}.png", dpi=130)
    print(f"wrote docs/figures/{name}.png")
