"""Checks a whole grid, and works out which of its points remain."""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any

from mrc_jax.base.options import Options
from mrc_jax.base.validation import InputError
from mrc_jax.sweeps.grid import Grid
from mrc_jax.sweeps.inputs import Catalogue
from mrc_jax.sweeps.points import Point, make_points
from mrc_jax.sweeps.store import Store
from mrc_jax.tasks.options import ABANDONED_ERROR

Demand = tuple[tuple[str, float], ...]

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Survey:
    """The distinct points of one shard of a grid. Only their keys are held.

    Attributes:
        places: For each key, in order, which of the grid's points stands for it.
        remaining: For each that needs work, a guess at how much.
        obstacles: For each impossible one, the reason.
        shapes: The distinct (k, S) among those that remain.
        merged_errors: For a point with several abandonable `relative_error` values, those values.
    """

    grid: Grid
    catalogue: Catalogue
    places: dict[str, int] = dataclasses.field(default_factory=dict)
    remaining: dict[str, float] = dataclasses.field(default_factory=dict)
    obstacles: dict[str, str] = dataclasses.field(default_factory=dict)
    shapes: set[tuple[int, int | None]] = dataclasses.field(default_factory=set)
    merged_errors: dict[str, set[float]] = dataclasses.field(default_factory=dict)

    def points(self, keys: Any) -> Iterator[Point]:
        """Yields the points of the given keys, in the grid's order."""
        return make_points(self.grid, self.catalogue, {self.places[key] for key in keys})

    def list_pending_budgets(self, point: Point, store: Store) -> list[Options]:
        """Returns the options that a point has yet to run with, in the order to run them.

        The tightest `relative_error` may be abandoned before a looser one is reached, so the
        looser ones run first.
        """
        errors = sorted(self.merged_errors.get(point.key, ()), reverse=True)
        changes: list[dict[str, Any]] = [{"relative_error": error} for error in errors]
        budgets = [dataclasses.replace(point.options, **x) for x in changes] or [point.options]
        entry = store.entries.get(point.key)
        # New samples supersede the stored effort, so each budget after a pending one is pending.
        return list(itertools.dropwhile(lambda x: entry and x.satisfied_by(entry.efforts), budgets))


def survey(grid: Grid, store: Store, shard: Any) -> Survey:
    """Raises if any point of the grid has invalid options, whichever shard it is in."""
    index, count = parse_shard(shard)
    found = Survey(grid, Catalogue(grid.folder))
    seen: dict[str, Demand] = {}
    merged = False
    for place, point in enumerate(make_points(grid, found.catalogue)):
        demand = _demand(point)
        if seen.get(point.key, demand) != demand:
            errors = {x for name, x in (*seen[point.key], *demand) if name == ABANDONED_ERROR}
            found.merged_errors.setdefault(point.key, set()).update(errors)
        if point.key not in seen:
            # Dealt out in turn, from a start that shifts so that no axis lines up with them.
            ours = sum(divmod(len(seen), count)) % count == index
            seen[point.key] = demand
        elif demand == seen[point.key] or _covers(seen[point.key], demand):
            merged, ours = merged or demand != seen[point.key], False
        elif _covers(demand, seen[point.key]):
            merged, ours, seen[point.key] = True, point.key in found.places, demand
        else:
            raise InputError(f"{point} has two budgets, and neither includes the other; keep one")
        if ours:
            found.places[point.key] = place
            _assess(found, point, store)
        elif point.key in found.places and found.merged_errors.get(point.key):
            _assess(found, point, store)  # Its looser `relative_error` may be pending.
    if merged:
        logger.warning("points that differ only in their budget are one point, with the largest")
    _note_changed_files(found, store)
    if store.outdated:
        logger.warning(
            "%d stored rows are from an earlier release (%s); they stay, marked in the column"
            " outdated, and a sweep that includes their points computes new ones",
            len(store.outdated),
            ", ".join(sorted(set(store.outdated.values()))),
        )
    return found


def parse_shard(shard: Any) -> tuple[int, int]:
    """Returns (I, N) from "I/N" or a pair, or (0, 1) from None."""
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else shard
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", "0/1" if shard is None else str(text).strip())
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"shard must be I/N with I from 0 to N - 1, such as 0/8, got {shard!r}")
    return int(match[1]), int(match[2])


def _demand(point: Point) -> Demand:
    return _shared(tuple(x for effort in point.options.wanted() for x in effort.items()))


@functools.lru_cache(64)
def _shared(demand: Demand) -> Demand:
    """Lets the many points with one budget hold one object."""
    return demand


def _covers(first: Demand, second: Demand) -> bool:
    same_measures = [name for name, _ in first] == [name for name, _ in second]
    return same_measures and all(
        a >= b for a, b in zip(first, second, strict=True) if a[0] != ABANDONED_ERROR
    )


def _assess(found: Survey, point: Point, store: Store) -> None:
    entry = store.entries.get(point.key)
    if not found.list_pending_budgets(point, store):
        return
    if obstacle := point.obstacle():
        found.obstacles[point.key] = obstacle
        return
    found.remaining[point.key] = _estimate_cost(point, entry.samples if entry else 0)
    found.shapes.add((point.nonzeros or 1, getattr(point.options, "sparsity", None)))


def _estimate_cost(point: Point, stored_samples: int) -> float:
    """Returns the point's remaining cost, in a unit that is common to one task's points."""
    if hasattr(point.options, "max_seconds"):
        return 1.0  # The duration of a check or a search depends on its evidence, and not on size.
    (m, p), k = point.dictionary.shape(), point.nonzeros or 1
    samples = point.options.samples_left({"samples": stored_samples})
    # A sample passes over its responses a few times, and with noise it also takes a product.
    sample_cost = p * (8 + k**0.5 + (m / 16 if getattr(point.options, "noise", 0) else 0))
    return float(m * p) if samples is None else max(samples, 1) * sample_cost


def _note_changed_files(found: Survey, store: Store) -> None:
    current = found.catalogue.digests()
    earlier = {name for name, _ in store.digests - current}
    for name in sorted(earlier & {name for name, _ in current}):
        logger.warning(
            "%s also has results for other contents; the digest in the table tells them apart",
            name,
        )
