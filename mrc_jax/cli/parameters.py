"""A command's parameters, derived from the record of its task."""

import dataclasses
import inspect
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from mrc_jax.base.options import REQUIRED
from mrc_jax.model.specs import DICTIONARY_FAMILIES
from mrc_jax.tasks.registry import Input, Task

_FAMILIES = ", ".join(f"{name}:{forms[0]}" for name, forms in DICTIONARY_FAMILIES.items())
# How each kind of input is written.
_FORMS = {
    "dictionary": f"A file (.npy, .npz, .mat, .csv, .safetensors...), or a family: {_FAMILIES}.",
    "signals": "A file, or several files whose signals are used in the order given.",
    "groups": "A file of numbers, or text with one label a line.",
    "coefficients": "flat, geometric or power-law, with arguments as in geometric:16,ratio=0.8 (the"
    " count defaults to the sparsity); or numbers such as 4,3,2, which are sorted and scaled.",
}
_LAWS = (
    " A law is random-geometric:8,ratio=0.9..1, a mixture such as 2*flat:3+flat:5, or a file of"
    " (n, p) codes."
)
_SHORT = {"sparsity": ["-S"], "coefficients": ["-c"]}
# Either "keyword (--option)", or a keyword with an underscore that is neither quoted nor in a path.
_KEYWORD = re.compile(
    r"\w+ \((?P<option>--[\w-]+)\)|(?<![\w./'\"-])[a-z]+(_[a-z]+)+(?![\w/'\"-]|\.\w)"
)

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]


def parameters(task: Task) -> Iterator[inspect.Parameter]:
    """Yields a task's first input as an argument, and the rest of its keys as options."""
    first, *others = task.written_inputs
    help = f"{first.help} {_FORMS[first.kind]}"
    argument: Any = Annotated[_get_input_type(first), Argument(help=help, show_default=False)]
    yield parameter(first.name, argument, REQUIRED if first.required else None)
    for each in others:
        default = "flat" if each.kind == "coefficients" else REQUIRED if each.required else None
        laws = _LAWS * (each.kind == "coefficients" and bool(each.prefix))
        help = f"{each.help} {_FORMS[each.kind]}{laws}" + " Repeatable." * (each.kind == "signals")
        yield option(each.name, _get_input_type(each), default, help)
    # The options that every task has are the least interesting, and go last.
    fields = sorted(
        dataclasses.fields(task.options), key=lambda x: x.name in ("device", "batch_size")
    )
    for field in fields:
        yield option(field.name, field.type, field.default, field.metadata["help"])
    for each in task.written_inputs:
        yield from _reading_options(each)


def _get_input_type(input_spec: Input) -> Any:
    """Returns the type of an input's argument. Signals may be sharded over several files."""
    return list[str] if input_spec.kind == "signals" else str


def option(name: str, kind: Any, default: Any, help: str) -> inspect.Parameter:
    """Returns the option for a keyword of the given Python type."""
    flags, reading = [spelling(name), *_SHORT.get(name, ())], dict[str, Any]()
    if kind in (int, int | None):
        reading["parser"] = count
    elif kind == Sequence[float]:
        kind, default, reading["parser"] = str, ",".join(map(str, default)), numbers
    elif kind is bool:
        flags = [f"{flags[0]}/--no-{flags[0][2:]}"]
    kind = str if kind is Any else kind
    return parameter(name, Annotated[kind, Option(*flags, help=help, **reading)], default)


def parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    default = inspect.Parameter.empty if default is REQUIRED else default
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def spelling(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def respell(text: str, names: Collection[str], user_texts: Collection[str]) -> str:
    """Returns `text` with the Python keywords in `names` written as command-line options.

    Args:
        text: A message or a report.
        names: The keywords to rewrite. The form "keyword (--option)" is always rewritten.
        user_texts: File names and other arguments, which are left unchanged wherever they occur.
    """
    user_spans = [
        match.span() for each in user_texts for match in re.finditer(re.escape(each), text)
    ]

    def rewrite_keyword(match: re.Match[str]) -> str:
        if any(start <= match.start() and match.end() <= stop for start, stop in user_spans):
            return match[0]
        return match["option"] or (spelling(match[0]) if match[0] in names else match[0])

    return _KEYWORD.sub(rewrite_keyword, text)


def count(text: str | int) -> int | float:
    """Reads a whole number, which may be written as 1e6. Its task checks the value."""
    try:
        return int(text) if str(text).isdecimal() else float(text)
    except ValueError:
        raise BadParameter(f"{text!r} is not a number such as 1000 or 1e6") from None


def numbers(text: str) -> list[float]:
    try:
        return [float(item) for item in text.replace(",", " ").split()]
    except ValueError:
        raise BadParameter(f"{text!r} is not numbers such as 0.01,0.1") from None


def _reading_options(each: Input) -> Iterator[inspect.Parameter]:
    kinds = {"dictionary": "atoms: columns or rows", "coefficients": "codes: rows or columns"}
    parts = kinds.get(each.kind, "signals: rows or columns")
    helps = (
        f"Which array, if the file of the {each.name} holds several.",
        f"Where the file of the {each.name} keeps its {parts}.",
    )
    for key, help in zip(each.reading_keys, helps, strict=False):
        yield option(key, str, None, help)
    if "signs" in each.reading_keys:
        yield option(
            "signs", str, None, "Whether the signs of codes are kept (the default), or random."
        )
    if each.kind == "dictionary":
        yield option(f"{each.prefix}real_form", bool, False, "Convert a complex file to real form.")
        yield option("dictionary_seed", int, 0, "Chooses a random dictionary.")
