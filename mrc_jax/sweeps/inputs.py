"""The data that a sweep's points need, such as dictionaries and signals, and what identifies it."""

import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mrc_jax.base.shards import SignalShards
from mrc_jax.base.streams import MAX_SEED
from mrc_jax.base.validation import InputError, checked_path, group_labels, integer, signal_matrix
from mrc_jax.files.reading import is_decoder_of_codes, read_input
from mrc_jax.model import specs
from mrc_jax.model.laws import Law
from mrc_jax.sweeps.grid import Settings, by_value
from mrc_jax.sweeps.mapped_files import (
    MappedArray,
    WatchedFile,
    locate_array,
    locate_verified_array,
)
from mrc_jax.tasks.registry import Input

_HASHED_ROWS = 1024

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Data:
    """A dictionary, signals, groups or a law, not yet built.

    Attributes:
        name: What the table calls it.
        build: Returns it. A random family takes its seed.
        shape: Returns its shape.
        seed: What a random family is drawn with.
        digest: A hash of the contents of a file or an array. A family has none, and only a
            family can be built on another machine.
        watched_file: The file that the built value may still read from, by a memory mapping.
        locate: Given a built array, returns its location in a file that workers could map, if any.
    """

    name: str
    build: Callable[..., Any]
    shape: Callable[[], tuple[int, ...]]
    seed: int | None = None
    digest: str | None = None
    watched_file: WatchedFile | None = None
    locate: Callable[[np.ndarray], MappedArray | None] = locate_verified_array

    @property
    def identity(self) -> list[Any]:
        return [self.digest or self.name, self.seed]


class Catalogue:
    """Finds the data of a sweep, looking at each file or array once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._found: dict[tuple[Any, ...], Data] = {}
        self._last: dict[str, tuple[Data, Data]] = {}

    def find(self, wanted: Input, settings: Settings) -> Data | None:
        """Returns the data that a point's settings name for one of its task's inputs, if any."""
        if (value := settings.get(wanted.name)) is None:
            return None
        if isinstance(value, str) and value in wanted.words:
            return None if value == wanted.words[0] else _from_word(value)
        reading = {key: settings.get(key) for key in wanted.reading_keys[:3]}
        seed = integer("dictionary_seed", settings.get("dictionary_seed", 0), 0, MAX_SEED)
        is_decoder = is_decoder_of_codes(wanted.name, settings)
        key = wanted.kind, is_decoder, *map(by_value, (value, *reading.values()))
        if key not in self._found:
            self._found[key] = self._open(wanted, value, reading, is_decoder)
        data = self._found[key]
        if data.seed is None:
            return data
        # Neighbouring points get the same object, by which they are known to share a dictionary.
        family, drawn = self._last.get(wanted.name, (None, data))
        if family is not data or drawn.seed != seed:
            drawn = dataclasses.replace(data, build=functools.partial(data.build, seed), seed=seed)
            self._last[wanted.name] = data, drawn
        return drawn

    def digests(self) -> set[tuple[str, str]]:
        """Returns the name and the digest of each file or array that was found."""
        return {(data.name, data.digest) for data in self._found.values() if data.digest}

    def _open(self, wanted: Input, value: Any, reading: Settings, is_decoder: bool) -> Data:
        if isinstance(value, Law):
            return _from_law(value.name, value)
        if not isinstance(value, str | os.PathLike):
            return _from_object(wanted, value)
        named = isinstance(value, str) and wanted.kind == "dictionary"
        if named and (family := specs.parse_family(os.fspath(value), self._folder)):
            return _from_family(family)
        path = self._folder / os.path.expanduser(checked_path(value))
        if wanted.kind == "coefficients":
            law, _ = read_input(wanted.kind, path, wanted.prefix, reading)
            return _from_law(os.fspath(value) + law.name.removeprefix(str(path)), law)
        return _from_file(wanted, os.fspath(value), path, reading, is_decoder)


@functools.cache
def _from_word(word: str) -> Data:
    return Data(word, functools.partial(str, word), tuple)


def _from_law(name: str, law: Law) -> Data:
    return Data(name, lambda: law, lambda: (len(law),), digest=f"sha256:{law.digest}")


def _from_family(family: specs.Family) -> Data:
    return Data(
        str(family), family.build, functools.cache(family.shape), 0 if family.random else None
    )


def _from_file(wanted: Input, name: str, path: Path, reading: Settings, is_decoder: bool) -> Data:
    usual = None, False, "rows" if wanted.kind == "signals" else "columns"
    # How a file is read decides its meaning as much as its bytes do.
    how = {key.removeprefix(wanted.prefix): x for key, x in reading.items() if x not in usual}

    def digest() -> str:
        try:
            with path.open("rb") as file:
                return _named(hashlib.file_digest(file, lambda: hashlib.sha256(f"{how}".encode())))
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None

    @functools.cache
    def shape() -> tuple[int, ...]:
        found, notes = read_input(wanted.kind, path, wanted.prefix, reading, is_decoder)
        for note in notes:
            logger.warning("%s", note)
        return found.shape

    def build() -> Any:
        built, _ = read_input(wanted.kind, path, wanted.prefix, reading)
        file.require_unchanged()
        return SignalShards([built]) if wanted.kind == "signals" else built

    file = WatchedFile(path, digest)
    words = ("real form" if key == "real_form" else x for key, x in how.items())
    return Data(
        name + "".join(f" ({x})" for x in words),
        build,
        shape,
        digest=file.digest,
        watched_file=None if wanted.kind == "dictionary" else file,  # A dictionary is copied.
        locate=locate_array,  # `build` has just mapped the file and checked its version.
    )


def _wrap_signal_array(array: np.ndarray) -> Data:
    location = locate_array(array)
    file = WatchedFile(location.path, lambda: _hash_rows(array)) if location else None
    return Data(
        "array",
        lambda: SignalShards([array]),
        lambda: array.shape,
        digest=file.digest if file else _hash_rows(array),
        watched_file=file,
    )


def _from_object(wanted: Input, value: Any) -> Data:
    if wanted.kind == "groups":
        labels = group_labels(value, np.size(value))
        return Data("array", lambda: labels, lambda: labels.shape, digest=_hash_rows(labels))
    if wanted.kind != "dictionary":
        return _wrap_signal_array(signal_matrix(value, "signals"))
    from mrc_jax.model.dense import as_dictionary  # A sweep of names and files needs no JAX yet.

    dictionary = as_dictionary(value, wanted.name)
    if dictionary.named_family and (family := specs.parse_family(dictionary.name)):
        return _from_family(family)
    if not dictionary.stored:
        raise InputError(
            f"{wanted.name}: a sweep cannot tell one operator from another; pass np.asarray of it"
        )
    # The hash is of the caller's numbers: normalised ones could round differently elsewhere.
    digest = _hash_rows(np.real(np.asarray(value)).T)
    return Data(dictionary.name, lambda: dictionary, lambda: dictionary.shape, digest=digest)


def _hash_rows(array: np.ndarray) -> str:
    contents = hashlib.sha256(f"{array.shape}".encode())
    for first in range(0, len(array), _HASHED_ROWS):
        contents.update(np.ascontiguousarray(array[first : first + _HASHED_ROWS], "<f8").data)
    return _named(contents)


def _named(contents: Any) -> str:
    return f"sha256:{contents.hexdigest()[:32]}"
