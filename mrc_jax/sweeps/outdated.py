"""Which stored records this release might not reproduce, and why."""

from collections.abc import Callable, Mapping
from typing import Any

from mrc_jax.base.streams import STREAM_VERSION

#: Raised whenever a fault is fixed that changed results. `_FAULTS` lists the records it touched.
METHOD_VERSION = 3

#: The cells of a record's point and of its outcome.
Cells = Mapping[str, Any]

_FILE_ROLES = ("dictionary", "at", "signals", "groups", "coefficients", "start")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
# Below this level, `critical_sparsity` draws tilted samples.
_MAX_TILTED_LEVEL = 1e-4
# Up to this p, every pair had a bound before method version 3.
_MAX_FULLY_BOUNDED_ATOMS = 256
_MAX_BLOCK_SIZE = 16


def get_outdated_reason(record: Mapping[str, Any]) -> str | None:
    """Returns why this release might not give a record's results, or None if it is current."""
    cells = {**record["point"], **record["outcome"]}
    if not _get_oldest_current_stream(cells) <= cells["stream_version"] <= STREAM_VERSION:
        return f"random stream {cells['stream_version']}"
    if "samples" not in cells:  # The record holds an error, and no result.
        return None
    version = cells.get("method_version", 1)
    reasons = (why for fixed_in, why, touches in _FAULTS if version < fixed_in and touches(cells))
    return next(reasons, None)


def _get_oldest_current_stream(cells: Cells) -> int:
    """Returns the oldest stream version that draws the record's samples as this release does.

    Version 3 changed estimates with noise for m ≥ 256. Version 4 changed tilted samples, and atom
    reports that end within a block.
    """
    if _is_tilted(cells) and cells["p"] <= _MAX_FULLY_BOUNDED_ATOMS:
        return 4  # Larger problems have a fault to name, which `_FAULTS` does.
    if cells["task"] == "atoms" and cells.get("samples", 0) % _MAX_BLOCK_SIZE:
        return 4
    is_estimate = cells["task"] in ("estimate", "failure_rate")
    return 3 if is_estimate and cells["noise"] and cells["m"] >= 256 else 2


def _is_tilted(cells: Cells) -> bool:
    return cells.get("method") == "tilted" or cells.get("level", 1) < _MAX_TILTED_LEVEL


def _has_given_signals(cells: Cells) -> bool:
    return bool(cells.get("signals")) and cells["task"] != "learn"


def _has_failures(cells: Cells) -> bool:
    """The old rule called more samples ties, so it was right wherever it saw no failure."""
    return bool(cells.get("failure_rate_mean")) or cells["task"] == "critical_sparsity"


def _has_margins_at_rounding_window(cells: Cells) -> bool:
    """Margins gather near 10⁻⁵ only for nearly equal atoms, or for a gap of about that size."""
    if not _has_failures(cells):
        return False
    if cells.get("mu") is None:  # No built-in family of a size that omits μ has such atoms.
        return bool(cells.get("dictionary_digest") or cells.get("at_digest"))
    return cells["mu"] > 0.999 or abs(cells.get("schnass_margin", 1)) < 1e-4


def _has_sampled_verdict(cells: Cells) -> bool:
    if cells.get("criterion") == "local_maximum":
        return True
    if cells.get("evidence") in ("proof", "enumeration"):
        return False
    if cells.get("verdict") == "not_local_maximum":  # D may have had a very narrow basin.
        return cells.get("failure_rate_mean") == 0
    has_interval = cells.get("distance_low") or cells.get("distance_high") is not None
    return cells.get("verdict") == "local_maximum" or bool(has_interval)


def _has_objective_of_uneven_law(cells: Cells) -> bool:
    is_uneven = cells.get("coefficients_digest") or "+" in (cells.get("coefficients") or "")
    return bool(is_uneven) and "objective_mean" in cells


def _has_dense_codes(cells: Cells) -> bool:
    """One dense code made p the default sparsity."""
    return bool(cells.get("coefficients_digest")) and cells.get("sparsity") == cells["p"]


def _may_have_misread_file(cells: Cells) -> bool:
    """A text table could lose or gain numbers, and a sparse .npz gave its 2 rows of indices."""
    names = [str(cells[role]).lower() for role in _FILE_ROLES if cells.get(f"{role}_digest")]
    suffixes = (*_TEXT_SUFFIXES, ".npz") if cells["m"] == 2 else _TEXT_SUFFIXES
    # A name may end with how the file was read, as in "atoms.csv (rows)".
    return any(f"{suffix} " in f"{name} " for name in names for suffix in suffixes)


# The method version that fixed each fault, the reason shown, and which records it may have touched.
_FAULTS: tuple[tuple[int, str, Callable[[Cells], bool]], ...] = (
    (2, "signals taken as independent", _has_given_signals),
    (2, "old tie rule", _has_failures),
    (3, "pairs without a bound", _is_tilted),
    (3, "old verdict rule", _has_sampled_verdict),
    (3, "rounding counted as failure", _has_margins_at_rounding_window),
    (3, "sparsity taken from a dense code", _has_dense_codes),
    (3, "rare codes not allowed for", _has_objective_of_uneven_law),
    (3, "old file reader", _may_have_misread_file),
)
