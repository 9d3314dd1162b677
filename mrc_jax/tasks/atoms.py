"""`atom_report`: which atoms are used, missed and confused."""

import csv
import dataclasses
import itertools
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from mrc_jax.base.atomic import replacing
from mrc_jax.base.memory import require_memory
from mrc_jax.base.streams import Purpose
from mrc_jax.base.validation import require_one_source
from mrc_jax.engine.atom_counts import AtomCounter
from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.engine.model_source import ModelSource
from mrc_jax.engine.placement import place
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.programs import kernel_program
from mrc_jax.engine.reduction import Engine, start_engine
from mrc_jax.engine.signal_source import SignalBatch, Signals
from mrc_jax.engine.statistics import share_intervals
from mrc_jax.kernel.itkm import choose
from mrc_jax.kernel.sharing import Sharing
from mrc_jax.model.dense import Dense, as_dictionary
from mrc_jax.model.dictionary import Dictionary
from mrc_jax.model.laws import Coefficients
from mrc_jax.tasks import registry
from mrc_jax.tasks.options import AtomOptions
from mrc_jax.tasks.results import Callback, Progress, Result, common_fields, listing

_WORST = 5
# Given signals are cut into this many stretches, whose differences show how they depend.
_STRETCHES = 32
_RATES = ("usage", "miss_rate", "false_alarm_rate")
# Peak host memory of the counts, the intervals and their temporaries, for each kind of source.
_MODEL_BYTES_PER_ATOM = 280
_SIGNALS_BYTES_PER_ATOM = 16 * _STRETCHES

_choose = kernel_program("sparsity")(choose)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AtomReport(Result):
    """The result of `atom_report`. Each array has an entry for every atom.

    Each rate has its own 95% interval, as in `usage_low` and `usage_high`. Given signals plant
    nothing, so they have no miss rate, false-alarm rate or confuser.

    Attributes:
        usage: The share of samples that have the atom among their S largest responses.
        miss_rate: The share of those that plant it and do not, or NaN if none planted it.
        false_alarm_rate: The share of the others that do.
        confuser: When it is missed, the atom that is most often the strongest in its place, or −1.
        neighbour: Its most coherent atom. It is None if p is too large for a pass over DᵀD.
        coherence: The size of their inner product, likewise.
        unused_atoms: Those that no sample chose.
        worst_miss_rate: The largest miss rate, which chance makes larger than the true one.
        used_fraction: The share of the atoms that some sample chose.
    """

    usage: np.ndarray = dataclasses.field(repr=False, compare=False)
    usage_low: np.ndarray = dataclasses.field(repr=False, compare=False)
    usage_high: np.ndarray = dataclasses.field(repr=False, compare=False)
    miss_rate: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    miss_rate_low: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    miss_rate_high: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    false_alarm_rate: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    false_alarm_rate_low: np.ndarray | None = dataclasses.field(
        default=None, repr=False, compare=False
    )
    false_alarm_rate_high: np.ndarray | None = dataclasses.field(
        default=None, repr=False, compare=False
    )
    confuser: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    neighbour: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    coherence: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    unused_atoms: tuple[int, ...]
    worst_miss_rate: float | None
    used_fraction: float

    def columns(self) -> dict[str, np.ndarray]:
        """Returns the atoms' numbers and the arrays that it has, for `pandas.DataFrame`."""
        arrays = {name: x for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return {"atom": np.arange(self.p), **arrays}

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Writes `columns`, with a row for each atom. What is unknown is left blank."""
        columns = self.columns()
        with replacing(path) as draft, draft.open("w", encoding="ascii", newline="") as file:
            rows = zip(*(x.tolist() for x in columns.values()), strict=True)
            csv.writer(file).writerows(
                itertools.chain([columns], ([x if x >= 0 else "" for x in row] for row in rows))
            )

    def worst_atoms(self, count: int = _WORST) -> np.ndarray:
        """Returns those that are most surely missed often or, for given signals, least used."""
        if self.miss_rate is None or self.miss_rate_low is None:
            return np.argsort(self.usage, kind="stable")[:count]
        order = np.argsort(-self.miss_rate_low, kind="stable")[:count]
        return order[self.miss_rate[order] > 0]

    def _rows(self) -> list[tuple[str, object]]:
        least, median, most = np.quantile(self.usage, [0, 0.5, 1])
        rows: list[tuple[str, object]] = [
            (
                "usage",
                f"{least:.3g} to {most:.3g} (atom {self.usage.argmax()}), median {median:.3g}",
            ),
            ("unused atoms", listing(self.unused_atoms)),
        ]
        if self.coherence is not None and self.neighbour is not None and self.p > 1:
            i = self.coherence.argmax()
            rows.append(("closest pair", f"{i} and {self.neighbour[i]}: {self.coherence[i]:.3g}"))
        label = "least used" if self.miss_rate is None else "most missed"
        lines = list(map(self._line, self.worst_atoms())) or ["none was missed"]
        return rows + [(label * (i == 0), line) for i, line in enumerate(lines)]

    def _line(self, i: int) -> str:
        name = "usage" if self.miss_rate is None else "miss_rate"
        mean, low, high = (getattr(self, name + end)[i] for end in ("", "_low", "_high"))
        line = f"atom {i}: {mean:.2g} ({low:.2g} to {high:.2g})"
        if self.confuser is not None:
            line += f", mostly for {self.confuser[i]}"
        if self.coherence is not None and self.neighbour is not None:
            line += f"; nearest {self.neighbour[i]} ({self.coherence[i]:.2f})"
        return line


@registry.ATOMS.implemented_by
def atom_report(
    dictionary: ArrayLike,
    coefficients: Coefficients | None = None,
    *,
    signals: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sparsity: int | None = AtomOptions.sparsity,
    samples: int | None = AtomOptions.samples,
    noise: float = AtomOptions.noise,
    seed: int = AtomOptions.seed,
    device: DeviceChoice = AtomOptions.device,
    batch_size: int | None = AtomOptions.batch_size,
    callback: Callback | None = None,
) -> AtomReport:
    """Measures how thresholding treats each atom: its usage, its misses, and what displaces it.

    Example:
        >>> report = atom_report([[1, 0, 0.6], [0, 1, 0.8]], [0.8, 0.6], sparsity=1)
        >>> report.neighbour.tolist(), report.miss_rate.round(1).tolist()
        ([2, 2, 1], [0.5, 0.5, 0.5])
    """
    options = AtomOptions.of(locals())
    require_one_source(coefficients, signals, groups)
    with start_engine(options.device, options.batch_size) as engine:
        source = as_dictionary(dictionary, "dictionary")
        bytes_per_atom = _MODEL_BYTES_PER_ATOM if signals is None else _SIGNALS_BYTES_PER_ATOM
        require_memory(bytes_per_atom * source.shape[1], f"a report on {source.shape[1]:,} atoms")
        subject: Problem | Dictionary = source
        if coefficients is not None:
            subject = Problem.checked(
                engine.device, source, coefficients, options.sparsity, options.noise
            )
            count, found = options.sample_limit, _of_model(engine, subject, options, callback)
        else:
            assert signals is not None
            options, given = options.completed(lambda: source.shape, None), Signals(signals)
            count, found = (
                given.count,
                _of_signals(engine, source, given, groups, options, callback),
            )
        if (placement := place(source, engine.device)).pays(count):
            neighbour, overlap = placement.neighbours()
            # An atom that is orthogonal to all is as near to the next as to any.
            following = np.roll(np.arange(source.shape[1]), -1)
            found["neighbour"] = np.where(overlap == 0, following, neighbour)
            found["coherence"] = np.minimum(np.abs(overlap), 1).astype(float)
    misses, unused = found.get("miss_rate"), np.flatnonzero(found["usage"] == 0)
    return AtomReport(
        **found,
        unused_atoms=tuple(unused.tolist()),
        worst_miss_rate=None if misses is None else float(np.nan_to_num(misses).max()),
        used_fraction=1 - len(unused) / source.shape[1],
        **common_fields(engine, options, subject, count),
    )


def _of_model(
    engine: Engine, problem: Problem, options: AtomOptions, callback: Callback | None
) -> dict[str, Any]:
    """Returns the rates and confusers of the first `options.sample_limit` samples of the stream.

    The intervals are over blocks. A last block with r of R samples has weight r / R.
    """
    samples, size = options.sample_limit, problem.block_size
    source = ModelSource(problem, options.seed, Purpose.SIGNALS, samples, Sharing(size))
    for done, counts in engine.running_totals(AtomCounter(), source, [0, samples]):  # noqa: B007
        if callback:
            callback(Progress("sampling", done, done / samples))
    blocks, planted = samples / size, counts.planted / size
    missed, chosen = counts.missed / size, counts.chosen / size
    used = chosen + np.array([planted - missed[0], planted - 2 * missed[0] + missed[1]])
    shares = (np.full_like(planted, blocks), *used), (planted, *missed), (blocks - planted, *chosen)
    found = {"confuser": counts.displacements.most_frequent()}
    for name, share in zip(_RATES, shares, strict=True):
        found.update(
            zip((name, f"{name}_low", f"{name}_high"), share_intervals(*share), strict=True)
        )
    return found


def _of_signals(
    engine: Engine,
    dictionary: Dictionary,
    given: Signals,
    groups: ArrayLike | None,
    options: AtomOptions,
    callback: Callback | None,
) -> dict[str, np.ndarray]:
    """Returns the usage, with intervals for as many independent signals as the stretches show.

    That is Korn and Graubard's interval for a share in a clustered sample.
    """
    assert options.sparsity
    fitted = given.fit(dictionary, options.sparsity, engine.device)
    p, labels = dictionary.shape[1], given.groups(groups)
    order = np.argsort(labels)
    given.note_offset()
    starts = np.flatnonzero(np.diff(labels[order], prepend=-1))
    cuts = np.unique(starts[np.arange(_STRETCHES) * len(starts) // _STRETCHES])

    def uses(batch: SignalBatch[Dense]) -> np.ndarray:
        signs, _, atoms = map(np.asarray, _choose(batch.state, batch.signals, batch.sparsity))
        return np.bincount(atoms[signs != 0], minlength=p)

    counts, sizes = np.zeros((len(cuts), p)), np.diff(cuts, append=given.count)
    for i, stretch in enumerate(np.split(order, cuts[1:])):
        source = given.source(fitted, options.sparsity, np.sort(stretch))
        counts[i] = engine.reduce(uses, source, 0, len(stretch))
        if callback:
            callback(Progress("scoring", int(done := cuts[i] + sizes[i]), done / given.count))
    usage, freedom = counts.sum(axis=0) / given.count, max(len(cuts) - 1, 1)
    variance = np.sum((counts - sizes[:, None] * usage) ** 2, axis=0) * len(cuts) / freedom
    # An atom that few stretches use says too little of its variance, and each group counts once.
    most = np.where(2 * np.count_nonzero(counts, axis=0) > _STRETCHES, given.count, len(starts))
    effective = np.divide(
        usage * (1 - usage) * given.count**2, variance, out=1.0 * most, where=variance > 0
    )
    effective = np.minimum(
        effective * (special.ndtri(0.975) / special.stdtrit(freedom, 0.975)) ** 2, most
    )
    _, low, high = share_intervals(effective, effective * usage, effective * usage)
    return {"usage": usage, "usage_low": low, "usage_high": high}
