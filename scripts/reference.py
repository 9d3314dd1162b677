"""Prints the reference page: python scripts/reference.py > docs/reference.md"""

import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import typer

import mrc_jax as mrc
from mrc_jax.cli.app import app

HEAD = """# Reference

Every public function and class, and every command. `scripts/reference.py` makes this page from the
code, and a test keeps it current. The [glossary](glossary.md) explains the terms.
"""


def call(name: str, function: Callable[..., Any]) -> str:
    """Returns a signature without its annotations, whose spelling varies between Pythons."""
    words = []
    for each in inspect.signature(function).parameters.values():
        words += ["*"] * (each.kind is each.KEYWORD_ONLY and "*" not in words)
        default = "optax.sgd(1.0)" if hasattr(each.default, "update") else repr(each.default)
        word = "**" * (each.kind is each.VAR_KEYWORD) + each.name
        words.append(word if each.default is each.empty else f"{word}={default}")
    return f"{name}({', '.join(words)})"


def python_entries(prefix: str, module: Any) -> Iterator[str]:
    for name in sorted(
        {*module.__all__, *["ITKM"] * (module is mrc)}, key=lambda x: (x.lower(), x)
    ):
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from python_entries(f"{prefix}.{name}", value)
        elif inspect.isfunction(value) or inspect.isclass(value):
            text = inspect.cleandoc(value.__doc__).partition("Example:")[0].strip()
            signature = f"`{call(name, value)}`\n\n" if inspect.isfunction(value) else ""
            yield f"### `{prefix}.{name}`\n\n{signature}```text\n{text}\n```\n"


def command_entries() -> Iterator[str]:
    for name, command in typer.main.get_command(app).commands.items():
        yield f"### `mrc-jax {name}`\n\n{command.help}\n"
        yield "| Parameter | Default | Meaning |\n|---|---|---|"
        for each in command.params:
            flags = [*each.opts, *each.secondary_opts]
            spelt = ", ".join(f"`{flag if flag[0] == '-' else flag.upper()}`" for flag in flags)
            default = "required" if each.required else "" if each.default is None else each.default
            yield f"| {spelt} | {default} | {each.help} |"
        yield ""


if __name__ == "__main__":
    parts = [HEAD, "## Python\n", *python_entries("mrc", mrc), "## Commands\n", *command_entries()]
    sys.stdout.buffer.write("\n".join(parts).encode())
