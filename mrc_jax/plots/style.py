"""The look that the figures share, and how they are saved."""

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from mrc_jax.base import extras
from mrc_jax.base.atomic import replacing
from mrc_jax.base.validation import InputError, checked_path
from mrc_jax.files.writing import require_writable_directory

#: Okabe and Ito's colours, which stay distinct for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#555555"
MARKERS = "osD^vP<"

_FORMATS = (".png", ".pdf", ".svg")
_LABELS = {
    "sparsity": "sparsity $S$",
    "m": "signal length $m$",
    "p": "atoms $p$",
    "noise": r"noise $\sigma$",
    "threshold": r"threshold $\varepsilon$",
    "objective": "objective $f$",
    "mu": r"coherence $\mu$",
    "nu": r"average coherence $\nu$",
    "schnass_margin": r"margin $\Delta$ of Schnass's condition",
    "theorem_margin": r"margin $\Delta$ of Theorem 1",
    "distance": "distance to the maximum",
    "signal_count": "signals $N$",
    "ratio": "decay ratio",
    "mean_distance": "mean distance to the true atoms",
    "verdict": "share of local maxima",
}
_SYMBOLS = {"sparsity": "S", "m": "m", "p": "p", "noise": r"\sigma", "threshold": r"\varepsilon"}


def new_figure(
    panels: int = 1, size: tuple[float, float] = (5.6, 3.9), ax: Any = None
) -> tuple[Any, list[Any]]:
    """Returns a figure and its axes, in rows of up to three, or else the user's `ax`."""
    if ax is not None:
        if len(given := list(np.ravel(ax))) != panels or not hasattr(given[0], "xaxis"):
            raise InputError(f"ax must be {panels} of Matplotlib's axes, one for each panel")
        return given[0].figure, given
    module = extras.require("matplotlib.figure", "plot")
    columns = 2 if panels == 4 else min(panels, 3)
    rows, scale = math.ceil(panels / columns), 1 if panels == 1 else 0.8
    inches = scale * size[0] * columns, scale * size[1] * rows
    figure = module.Figure(figsize=inches, layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(panels)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def uncrowd(axis: Any) -> None:
    """Leaves out whichever of an axis's labelled ticks would overlap."""
    from matplotlib import ticker

    from mrc_jax.plots.ticks import Uncrowded

    axis.set_major_locator(Uncrowded(axis.get_major_locator()))
    axis.set_minor_formatter(ticker.NullFormatter())


def legend(figure: Any, ax: Any, handles: Any, labels: Any, **placing: Any) -> None:
    """Puts a legend outside our own axes, or inside the user's first."""
    look = {"fontsize": "small", "frameon": ax is not None}
    owner, placing = (figure, placing) if ax is None else (np.ravel(ax)[0], {})
    # Matplotlib can omit a label that begins with an underscore, so the texts are set afterwards.
    drawn = owner.legend(list(handles), ["entry"] * len(labels), **look, **placing)
    for entry, entry_label in zip(drawn.get_texts(), labels, strict=True):
        entry.set_text(entry_label)


def label(name: str) -> str:
    """Returns what an axis says for a column, or for a ratio of two."""
    if "/" in name:
        return "/".join(f"${_SYMBOLS[x]}$" if x in _SYMBOLS else label(x) for x in name.split("/"))
    return _LABELS.get(name) or text(name.removesuffix("_mean").replace("_", " "))


def setting(name: str, value: Any) -> str:
    """Returns what a legend or a title says for a column's value."""
    if value is None:
        return f"no {text(name)}"
    if name == "dictionary_digest":
        return f"digest {text(value.removeprefix('sha256:')[:6])}"
    if isinstance(value, str):
        return text(value) if name in ("dictionary", "family") else f"{label(name)} {text(value)}"
    symbol = f"${_SYMBOLS[name]}$" if name in _SYMBOLS else label(name)
    return f"{symbol} = {value if isinstance(value, int) else format(value, '.4g')}"


def text(words: str) -> str:
    """Keeps a user's words from being read as mathematics."""
    return words.replace("$", r"\$")


def require_figure_name(path: str | os.PathLike[str]) -> None:
    """Refuses, before any work is done, a figure that could not be saved."""
    extras.require("matplotlib", "plot")
    if checked_path(path).suffix.lower() not in _FORMATS or Path(path).is_dir():
        raise InputError(f"{path}: a figure is a file whose name must end in {', '.join(_FORMATS)}")
    require_writable_directory(Path(path))


def save(figure: Any, path: str | os.PathLike[str]) -> None:
    # Publishers refuse Matplotlib's default Type 3 fonts.
    settings = extras.require("matplotlib", "plot").rc_context({"pdf.fonttype": 42})
    with settings, replacing(path) as draft:
        figure.savefig(draft, dpi=200)
