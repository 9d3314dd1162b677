"""A result against one option: a curve with its 95% intervals for each of the other settings."""

from typing import Any

import numpy as np

from mrc_jax.base.validation import InputError
from mrc_jax.plots import framing, style
from mrc_jax.plots.averages import Average, average, group
from mrc_jax.plots.layout import Layout

_MAX_CURVES = 24


def draw_curves(layout: Layout, ax: Any) -> Any:
    if len(layout.parts) > _MAX_CURVES:
        names = ", ".join(name for name, _ in next(iter(layout.parts)))
        raise InputError(f"that makes {len(layout.parts)} curves; fix some of {names} with where")
    several, log = len(layout.parts) > 1, bool(layout.log & {"y", "value"})
    figure, (axes,) = style.new_figure(1, (7.2 if several else 5.6, 3.9), ax)
    named = isinstance(layout.place(layout.rows[0])[0], str)
    undecided, unbounded, bounded, zeros, barred = [], [], False, False, False
    curves = []
    for i, (settings, rows) in enumerate(layout.parts.items()):
        places = group(rows, lambda row: layout.place(row)[0])
        xs = list(places) if named else sorted(places)
        found = [average(places[x], layout.value) or Average(np.nan, np.nan, np.nan) for x in xs]
        mean, low, high, _ = np.array(found).T
        barred |= bool(np.any(high > low))
        ticks = [style.text(x) for x in xs] if named else xs
        colour, marker = _colour(i, len(layout.parts)), style.MARKERS[i % len(style.MARKERS)]
        undecided += [
            (tick, y)
            for x, tick, y in zip(xs, ticks, mean, strict=True)
            if any(row.get("verdict") == "inconclusive" for row in places[x])
        ]
        unbounded += [(ticks[j], mean[j], colour) for j in np.flatnonzero(np.isinf(high))]
        high[np.isinf(high)] = mean[np.isinf(high)]
        if layout.is_share:
            low, high = low.clip(0, 1), high.clip(0, 1)
        elif layout.value.endswith("distance"):
            low = low.clip(0)
        if log:  # A zero has no place on this scale, but the end of its interval has.
            limits = np.where((mean <= 0) & (high > 0), high, np.nan)
            axes.plot(ticks, limits, "v", color=colour, markerfacecolor="none")
            zeros |= bool(np.any(high <= 0))
            mean = np.where(mean > 0, mean, np.nan)
            bounded |= bool(np.isfinite(limits).any())
        curve = axes.errorbar(
            ticks,
            mean,
            np.abs([mean - low, high - mean]),
            color=colour,
            marker=marker,
            markersize=4,
            linestyle="none" if named else "-",
            linewidth=1.3,
            elinewidth=0.9,
            capsize=2,
            label=framing.describe(settings) if several else None,
        )
        curves.append(curve)
    framing.frame(axes.xaxis, layout, layout.axes[0], "x" in layout.log)
    axes.set(ylabel=framing.value_label(layout), yscale="log" if log else "linear")
    if log:
        framing.plain_log_ticks(axes.yaxis, *axes.get_ylim())
        if layout.is_share:  # Over very many decades, the margin alone would reach far above one.
            axes.set_ylim(top=min(axes.get_ylim()[1], 10))
    _mark_unknowns(axes, undecided, unbounded)
    notes = ["bars are 95% intervals"] * barred
    notes += ["hollow marks are upper limits"] * bounded + ["zeros are left out"] * zeros
    cause = (
        "the ascents had not ended"
        if layout.value == "distance"
        else "too few dictionaries saw failures"
    )
    notes += [f"an arrow has no upper end: {cause}"] * bool(unbounded)
    if ax is None or not axes.get_title():
        axes.set_title(framing.title(layout, notes, axes), fontsize="medium")
    axes.grid(alpha=0.25, linewidth=0.5)
    if several or undecided:
        # Matplotlib's own list omits a curve whose label begins with an underscore.
        handles = axes.get_legend_handles_labels()[0]
        if several:
            handles = [handle for handle in handles if handle not in curves] + curves
        labels = [handle.get_label() for handle in handles]
        style.legend(figure, ax, handles, labels, loc="outside right center")
    return figure


def _mark_unknowns(
    axes: Any, undecided: list[tuple[Any, float]], unbounded: list[tuple[Any, float, Any]]
) -> None:
    """Draws what has no height at the top of the frame, where it cannot pass for zero."""
    bottom, top = axes.set_ylim(axes.get_ylim())
    at_top = [(x, top if np.isnan(y) else y) for x, y in undecided]
    framing.mark_inconclusive(axes, at_top, clip_on=False)
    for x, y, colour in unbounded:
        look = {"color": colour, "linestyle": ":", "linewidth": 0.9, "clip_on": False}
        start = bottom if np.isnan(y) else max(y, bottom)
        axes.plot([x, x], [start, top], marker="^", markersize=4, markevery=[1], **look)


def _colour(index: int, count: int) -> Any:
    from matplotlib import colormaps

    if count <= len(style.COLOURS):
        return style.COLOURS[index]
    return colormaps["viridis"](0.9 * index / (count - 1))
