"""`mrc-jax`: its commands, and what becomes of their errors."""

import collections
import logging
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand, TyperOption

from mrc_jax._version import __version__
from mrc_jax.base.extras import MissingExtraError
from mrc_jax.base.validation import InputError
from mrc_jax.cli import sweeping
from mrc_jax.cli.commands import command
from mrc_jax.tasks.registry import TASKS


class _StrictCommand(TyperCommand):
    """A command that rejects a repeated option, of which Typer would use only the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in collections.Counter(occurrences).items():
            if count > 1 and isinstance(option, TyperOption) and not option.multiple:
                spellings = "/".join([*option.opts, *option.secondary_opts])
                raise InputError(f"{spellings} is given {count} times; give it once")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Monte Carlo tests of the maximal response criterion for dictionary learning.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for task in TASKS.values():
    app.command(task.name.replace("_", "-"), cls=_StrictCommand)(command(task))
for function in (sweeping.sweep, sweeping.table, sweeping.plot):
    app.command(cls=_StrictCommand)(function)


@app.callback(invoke_without_command=True)
def _without_command(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command. Returns 0 for any answer, 2 for bad input and 1 for other failures."""
    logging.basicConfig(format="note: %(message)s")
    try:
        return app(arguments, prog_name="mrc-jax", standalone_mode=False) or 0
    except InputError as error:
        status, message = 2, str(error)
    except typer.TyperException as error:
        status, message = 2, error.format_message()
    except (MemoryError, MissingExtraError, OSError) as error:
        status, message = 1, str(error) or "out of memory"
    print("error:", *(line.strip() for line in message.splitlines()), file=sys.stderr)
    return status
