"""Dictionaries written as text, such as `gaussian:256x512`."""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mrc_jax.base.validation import InputError, integer, suggestion
from mrc_jax.model.primes import find_nearest_alltop_prime

if TYPE_CHECKING:
    from mrc_jax.model.dictionary import Dictionary

#: Each family's sizes, as in its constructor in `mrc_jax.dictionaries`.
DICTIONARY_FAMILIES = {
    "gaussian": ("MxP",),
    "dirac-hadamard": ("M",),
    "dirac-dct": ("M", "MxP"),
    "steiner-etf": ("POINTS",),
    "kerdock": ("MxP",),
    "alltop": ("M",),
    "harmonic": ("MxP",),
}
# The families that take a seed, and how many times their sizes a dictionary's are.
_RANDOM = {"gaussian": 1, "harmonic": 2}
# Atom indices are 31-bit integers. The bound also keeps the search for a prime short.
_MAX_ALLTOP_LENGTH = 2**31


class Family(NamedTuple):
    """A family of dictionaries with its sizes. Each dictionary has one such form."""

    name: str
    sizes: tuple[int, ...]

    @property
    def random(self) -> bool:
        return self.name in _RANDOM

    def build(self, seed: int = 0) -> "Dictionary":
        from mrc_jax.model import families  # Naming a family takes no JAX, and building it does.

        constructor = getattr(families, self.name.replace("-", "_"))
        return constructor(*self.sizes, **({"seed": seed} if self.random else {}))

    def shape(self) -> tuple[int, int]:
        """Returns (m, p), without drawing a random matrix."""
        if not self.random:
            return self.build().shape
        scale = _RANDOM[self.name]
        return scale * integer("m", self.sizes[0], 1), scale * integer("p", self.sizes[1], 1)

    def __str__(self) -> str:
        return f"{self.name}:{'x'.join(map(str, self.sizes))}"


def parse_family(spec: str, folder: Path = Path()) -> Family | None:
    """Returns the family that `spec` names, or None if it names a file in `folder`."""
    name, _, text = normal_spelling(spec).partition(":")
    if name not in DICTIONARY_FAMILIES:
        if Path(spec).suffix or (folder / spec).exists():
            return None
        raise unknown_family(spec, name, DICTIONARY_FAMILIES, "a file")
    forms, words = DICTIONARY_FAMILIES[name], text.split("x")
    fits = any(len(form.split("x")) == len(words) for form in forms)
    if not fits or not all(word.isdecimal() for word in words):
        usage = " or ".join(f"{name}:{form}" for form in forms)
        raise InputError(f"{spec}: write {usage}, with whole numbers")
    m, *others = map(int, words)
    return Family(name, (m, 2 * m) if name == "dirac-dct" and not others else (m, *others))


def is_family_name(value: Any) -> bool:
    """Whether it names a family of dictionaries, without sizes."""
    return isinstance(value, str) and normal_spelling(value) in DICTIONARY_FAMILIES


@functools.lru_cache(1024)
def sized_family(name: str, m: int, p: int | None) -> str:
    """Returns the text of a family's m x p dictionary. Some families have only one p.

    Example:
        >>> sized_family("harmonic", 64, 256), sized_family("dirac-hadamard", 64, None)
        ('harmonic:32x128', 'dirac-hadamard:64')
    """
    name = normal_spelling(name)
    if name == "steiner-etf":
        raise InputError("steiner-etf is sized by its points, as in steiner-etf:16, and not by m")
    forms = DICTIONARY_FAMILIES[name]
    if p is None and "M" not in forms:
        raise InputError(f"{name} needs p or p/m, as well as m")
    sizes: tuple[int, ...] = (m, p) if p and "MxP" in forms else (m,)
    # A complex family is named by half of its real form's m and p, and its constructor's errors
    # refer to those halves. Choose the nearest valid ones, so that the error below reports m and p.
    if name == "alltop":
        sizes = (find_nearest_alltop_prime(integer("m", m, 1, _MAX_ALLTOP_LENGTH) / 2),)
    elif name == "harmonic":
        sizes = tuple(max(size // 2, m // 2, 1) for size in sizes)
    family = parse_family(f"{name}:{'x'.join(map(str, sizes))}")
    assert family is not None
    if (shape := family.shape()) != (m, p or shape[1]):
        asked = f"m = {m}" + f" and p = {p}" * bool(p)
        raise InputError(f"{name} cannot have {asked}; the nearest is {shape[0]} x {shape[1]}")
    return str(family)


def normal_spelling(spec: str) -> str:
    return spec.strip().lower().replace("_", "-")


def unknown_family(what: str, word: str, families: Iterable[str], other: str) -> InputError:
    hint = suggestion(word, families)
    return InputError(f"{what} is neither {other} nor a family ({', '.join(families)}){hint}")
