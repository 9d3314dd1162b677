"""A sweep's points: their checked options, and the identity under which they are stored."""

import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import numpy as np

from mrc_jax.base.options import REQUIRED, Options, Role
from mrc_jax.base.validation import InputError, integer, real_array, require_fit, require_length
from mrc_jax.model import coefficients
from mrc_jax.model.laws import Law
from mrc_jax.model.recipes import names_codes, parse_coefficients, remove_stray_commas
from mrc_jax.sweeps.grid import Grid, Settings
from mrc_jax.sweeps.inputs import Catalogue, Data
from mrc_jax.sweeps.numbers import spelled_out
from mrc_jax.tasks.options import NOT_BOTH
from mrc_jax.tasks.registry import Task

# Longer sequences of coefficients are not built for a dictionary that they cannot fit.
_ALWAYS_BUILT = 2**20
_LONGEST_NAME = 200
# The stream's version when keys were fixed. `outdated.py` says which records later ones changed.
_KEY_VERSION = 2


class Coefficients(NamedTuple):
    """A sequence's name in the table, its length, its values, and a hash of those.

    Codes, and laws that are given as objects, have no values here: they are among a point's data.
    """

    name: str
    length: int
    values: np.ndarray | Law | None
    digest: str | None


@dataclasses.dataclass(frozen=True)
class Point:
    """One task with all its arguments.

    Attributes:
        dictionary: The dictionary that the row is about: D, the truth, or where learning starts.
        data: Each of the task's inputs but written coefficients, or None where it is not given.
    """

    task: Task
    dictionary: Data
    data: dict[str, Data | None]
    coefficients: Coefficients | None
    options: Options

    @property
    def nonzeros(self) -> int | None:
        return self.coefficients.length if self.coefficients else None

    @functools.cached_property
    def key(self) -> str:
        """A hash of everything that decides the answer, which its budget and device do not."""
        at, *given = map(self.data.get, ("at", "signals", "groups"))
        identity = [
            self.task.name,
            _KEY_VERSION,
            self.dictionary.identity,
            at and at.identity,
            self.coefficients and [self.coefficients.name, self.coefficients.digest],
            self.options.identity(),
            *(part for data in given if data for part in data.identity),
        ]
        if self.data.get("truth"):
            identity += ["start", (start := self.data["start"]) and start.identity]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]

    def columns(self) -> dict[str, Any]:
        """Returns the cells that say which point a row is, in the order that rows are sorted by."""
        (m, p), at = self.dictionary.shape(), self.data.get("at")
        cells = {"task": self.task.name, "dictionary": self.dictionary.name, "m": m, "p": p}
        cells["dictionary_digest"] = self.dictionary.digest
        cells["dictionary_seed"] = (
            at.seed if at and self.dictionary.seed is None else self.dictionary.seed
        )

        def add(*names: str) -> None:
            for name in filter(self.data.__contains__, names):
                data = self.data[name]
                cells.update({name: data and data.name, f"{name}_digest": data and data.digest})

        add("at", "signals")
        written = {
            "coefficients": self.coefficients and remove_stray_commas(self.coefficients.name)
        }
        if any(each.kind == "coefficients" and not each.added for each in self.task.inputs):
            cells.update(written)
        for name in self.options.names(Role.IDENTITY):
            value = getattr(self.options, name)
            cells[name] = " ".join(map(str, value)) if isinstance(value, tuple) else value
        add("groups")
        if self.data.get("truth"):
            add("start")
            cells.update(written, start=cells["start"] or "random")
        add("coefficients")
        return cells

    def obstacle(self) -> str | None:
        """Returns why the point is impossible, if it is."""
        (m, p), at, signals = self.dictionary.shape(), self.data.get("at"), self.data.get("signals")
        try:
            self.options.require_fit((m, p), self.nonzeros)
            require_fit((m, p), at.shape() if at else None, 1, None)
            if (law := self.data.get("coefficients")) and not self.data.get("truth"):
                law.build().require_fit((m, p))
            if signals:
                require_length(signals.shape(), m)
        except InputError as error:
            return str(error)
        return None

    def __str__(self) -> str:
        """Names the dictionary, and whatever else is not at its default."""
        usual = {field.name: field.default for field in dataclasses.fields(self.options)}
        usual["coefficients"] = "flat" if self.coefficients else None
        shown = (
            f"{name}={value}"
            for name, value in self.columns().items()
            if name not in ("task", "dictionary", "m", "p")
            and not name.endswith("_digest")
            and getattr(self.options, name, value) != usual.get(name)
        )
        return " ".join([self.dictionary.name, *shown])


def make_points(
    grid: Grid, catalogue: Catalogue, places: Set[int] | None = None
) -> Iterator[Point]:
    """Yields the grid's points, or those at `places`. Raises if the options of one are invalid."""
    task, names = grid.task, grid.task.options.names()
    files = [each for each in task.written_inputs if each.kind != "coefficients"]
    required = [each.name for each in files if each.required]
    required += [x.name for x in dataclasses.fields(task.options) if x.default is REQUIRED]
    written = next((each for each in task.inputs if each.kind == "coefficients"), None)
    for place, settings in enumerate(grid if places is None or places else ()):
        if places is not None and place not in places:
            continue
        settings = spelled_out(settings, task)
        if missing := [name for name in required if settings.get(name) is None]:
            raise InputError(f"a sweep of {task.name} needs {missing[0]} for every point")
        options = task.options(**{name: settings[name] for name in names if name in settings})
        data = {each.name: catalogue.find(each, settings) for each in files}
        dictionary = data.get("dictionary") or _learned(data, options, "coefficients" in settings)
        if (at := data.get("at")) and at.identity == dictionary.identity:
            data["at"] = None
        if data.get("signals") and "coefficients" in settings:
            raise InputError(NOT_BOTH)
        c, value = None, settings.get("coefficients")
        if written and _is_data(value):
            data["coefficients"] = law = catalogue.find(written, settings)
            assert law is not None
            c = Coefficients(law.name, law.shape()[0], None, law.digest)
            if settings.get("sparsity") is None:
                options = dataclasses.replace(options, sparsity=law.build().get_default_sparsity())  # type: ignore[call-arg]
        elif settings.get("signs"):
            raise InputError("signs is for a file of codes, so give one as coefficients")
        elif written and not data.get("signals"):
            c = _coefficients(settings, dictionary)
        options = options.completed(dictionary.shape, c.length if c else None)
        yield Point(task, dictionary, data, c, options)


def _learned(data: dict[str, Data | None], options: Any, coefficients: bool) -> Data:
    """Returns what stands for the dictionary in a row of learning. Its p is the number learned."""
    signals, start, truth = data["signals"], data["start"], data["truth"]
    options.require_signals(bool(signals), bool(truth), coefficients)
    if truth:
        m, p = truth.shape()
        return dataclasses.replace(truth, shape=lambda: (m, options.atoms or p))
    if start and not start.shape():
        raise InputError(f"start is {start.name}, so give truth too")
    if start:
        return start
    assert signals is not None
    atoms = options.atoms_to_draw()
    return Data("random", type(None), lambda: (signals.shape()[1], atoms))


def _is_data(coefficients: Any) -> bool:
    if isinstance(coefficients, str):
        return names_codes(coefficients)
    return isinstance(coefficients, Law | os.PathLike)


def _coefficients(settings: Settings, dictionary: Data) -> Coefficients:
    value, sparsity = settings.get("coefficients", "flat"), settings.get("sparsity")
    if not isinstance(value, str):
        numbers = real_array(value, "coefficients")
        if numbers.ndim > 1:
            raise InputError("coefficients has several sequences, so it belongs under grid")
        value = ",".join(str(x).removesuffix(".0") for x in numbers.ravel().tolist())
    sparsity = None if sparsity is None else integer("sparsity", sparsity, 1)
    short = _parse(value, sparsity, _ALWAYS_BUILT)
    return short if short.digest else _parse(value, sparsity, dictionary.shape()[1])


@functools.lru_cache(1024)
def _parse(spec: str, sparsity: int | None, longest: int) -> Coefficients:
    name = ",".join(spec.lower().replace("_", "-").replace(",", " ").split())
    if (recipe := parse_coefficients(spec, sparsity)).length > longest:
        return Coefficients(name[:_LONGEST_NAME], recipe.length, None, None)
    if isinstance(built := recipe.build(), Law):
        return Coefficients(name[:_LONGEST_NAME], len(built), built, built.digest)
    values = coefficients.checked(built)
    # The kernel sees float32, and machines may differ in the last bits of a float64 power.
    digest = hashlib.sha256(values.astype("<f4").data).hexdigest()[:32]
    name = name if len(name) <= _LONGEST_NAME else f"{len(values)} numbers, sha256:{digest}"
    return Coefficients(name, len(values), values, digest)
