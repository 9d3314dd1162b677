"""Coefficients and laws written as text, such as `4,3,2` and `flat:3+flat:5`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mrc_jax.base.validation import InputError, integer
from mrc_jax.model import coefficients, laws
from mrc_jax.model.specs import normal_spelling, unknown_family

COEFFICIENT_FAMILIES: dict[str, Callable[..., Any]] = {
    "flat": coefficients.flat,
    "geometric": coefficients.geometric,
    "power-law": coefficients.power_law,
    "random-geometric": laws.random_geometric,
}
# The family that each kind of decay belongs to.
_DECAYS = {"ratio": "geometric", "exponent": "power-law"}
# A plus sign that begins the next part of a mixture, and is no exponent's.
_NEXT_PART = re.compile(r"(?<!\de)\+(?=\s*(?:[\d.e+-]*\s*\*)?\s*[a-z])")


def with_decay(spec: Any, key: str, value: float) -> str:
    """Returns the text of coefficients with the given "ratio" or "exponent"."""
    family = _DECAYS[key]
    spec = family if spec is None else spec
    if (
        not isinstance(spec, str)
        or not re.fullmatch(rf"{family}(:[^,+]*)?", normal_spelling(spec))
        or key in spec
    ):
        raise InputError(f"{key} needs coefficients such as {family} or {family}:16, got {spec!r}")
    return f"{spec}{',' if ':' in spec else ':'}{key}={value!r}".removesuffix(".0")


@functools.lru_cache(1024)
def split_decay(spec: str | None) -> tuple[str | None, dict[str, float]]:
    """Undoes `with_decay`. Other texts come back whole.

    Example:
        >>> split_decay("geometric:128,ratio=0.3")
        ('geometric:128', {'ratio': 0.3})
    """
    family, _, text = (spec or "").partition(":")
    if family not in _DECAYS.values() or _NEXT_PART.search(text):
        return spec, {}
    (key,) = (key for key in _DECAYS if _DECAYS[key] == family)
    try:
        arguments = _arguments(family, text)
        count = f":{arguments['count']:.0f}" if "count" in arguments else ""
    except (ValueError, IndexError, TypeError):  # A file or a law may have such a name.
        return spec, {}
    default = inspect.signature(COEFFICIENT_FAMILIES[family]).parameters[key].default
    return family + count, {key: arguments.get(key, default)}


@functools.lru_cache(1024)
def remove_stray_commas(name: str) -> str:
    """Returns a name without the commas that stand for spaces around its operators.

    A point's identity spells each run of spaces in its coefficients as a comma.

    Example:
        >>> remove_stray_commas("2,*,geometric:,4,ratio,=,0.8,+,flat:3")
        '2*geometric:4,ratio=0.8+flat:3'
    """
    name = re.sub(r",?([:=*]|\.\.),?", r"\1", name).replace("+,", "+")
    return re.sub(f",{_NEXT_PART.pattern}", "+", name)


def names_codes(spec: str) -> bool:
    """Whether a text for coefficients is the name of a file, which then holds codes."""
    return re.search(r"\.[a-z]{3,}$", spec.lower()) is not None


class Recipe(NamedTuple):
    """How many coefficients a text asks for, which may be far too many, and their maker."""

    length: int
    build: Callable[[], Any]


def parse_coefficients(spec: str, sparsity: int | None) -> Recipe:
    """Returns the sequence of `FAMILY[:ARGUMENTS]`, or of numbers, sorted and scaled.

    A family's arguments are its constructor's, and `count` defaults to the sparsity. A range is
    written `0.9..1`, and a mixture of families `2*flat:3+flat:5`.

    Example:
        >>> parse_coefficients("geometric:ratio=0.75", 2).build()
        array([0.8, 0.6])
    """
    if len(parts := _NEXT_PART.split(spec.lower())) > 1 or "*" in spec:
        return _mixture(spec, parts, sparsity)
    family, _, text = normal_spelling(spec).partition(":")
    if family not in COEFFICIENT_FAMILIES:
        try:
            values = [float(item) for item in re.split(r"\s*,\s*|\s+", spec.strip("[]() "))]
        except ValueError:
            raise unknown_family(
                f"coefficients {spec!r}",
                family,
                COEFFICIENT_FAMILIES,
                "numbers such as 4,3,2, nor a file of codes,",
            ) from None
        if len(values) == 1 and values[0] > 1:
            raise InputError(
                f"coefficients {spec!r}: write flat:{spec} for that many, or 1 for one"
            )
        c = coefficients.normalize(values)
        return Recipe(int(np.count_nonzero(c)), lambda: c)

    build = COEFFICIENT_FAMILIES[family]
    names = list(inspect.signature(build).parameters)
    usage = f"write {family}:{','.join(f'{name}={name.upper()}' for name in names)}"
    try:
        arguments = {"count": sparsity} | _arguments(family, text)
    except (ValueError, IndexError):
        raise InputError(f"coefficients {spec!r}: {usage}") from None
    if arguments["count"] is None:
        raise InputError(f"give sparsity, or the number of coefficients, as in {family}:8")
    try:
        count = integer("count", arguments["count"], 1)
        build(**arguments | {"count": 1})  # This checks the other arguments.
        return Recipe(count, functools.partial(build, **arguments))
    except InputError as error:
        raise InputError(f"coefficients {spec!r}: {error}; {usage}") from None


def _arguments(family: str, text: str) -> dict[str, Any]:
    names = list(inspect.signature(COEFFICIENT_FAMILIES[family]).parameters)
    arguments: dict[str, Any] = {}
    for position, item in enumerate(text.split(",") if text else []):
        name, _, value = item.rpartition("=")
        key, ends = names[names.index(name.strip()) if name else position], value.split("..")
        arguments[key] = float(value) if len(ends) == 1 else tuple(map(float, ends))
    return arguments


def _mixture(spec: str, parts: list[str], sparsity: int | None) -> Recipe:
    weighted = [part.rpartition("*") for part in parts]
    try:
        weights = [float(weight or 1) for weight, _, _ in weighted]
    except ValueError:
        raise InputError(f"coefficients {spec!r}: write a mixture as 2*flat:3+flat:5") from None
    recipes = [parse_coefficients(part, sparsity) for _, _, part in weighted]
    length = max(
        each.length
        for each, weight in zip(recipes, weights, strict=True)
        if weight or not any(weights)
    )
    return Recipe(length, lambda: laws.mixture([each.build() for each in recipes], weights))
