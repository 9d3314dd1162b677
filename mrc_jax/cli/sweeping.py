"""The commands that run sweeps and read their folders: `sweep`, `table` and `plot`."""

import json
import logging
import math
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from mrc_jax.base.validation import InputError
from mrc_jax.cli.interrupts import deferred_stop
from mrc_jax.cli.parameters import Json
from mrc_jax.cli.progress import sweep_progress
from mrc_jax.files.reading import read_dictionary
from mrc_jax.sweeps import driver
from mrc_jax.sweeps.store import open_store
from mrc_jax.sweeps.table import write_table

logger = logging.getLogger(__name__)


def sweep(
    file: Annotated[Path, Argument(help="A TOML file: task, options, [grid] and [[points]].")],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The folder for the store and results.csv.")
    ] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run the I-th of N shares, counted from 0.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the points and the work that remains.")
    ] = False,
    device: Annotated[str | None, Option(help="For every point, in place of the file's.")] = None,
    batch_size: Annotated[
        int | None,
        Option(help="Samples in memory at once for each thread, in place of the file's."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Run a task over a grid of options. Run it again to resume, widen or extend it."""
    given = {"device": device, "batch_size": batch_size}
    with deferred_stop() as stop_if_asked, sweep_progress() as show:
        result = driver.sweep(
            file,
            out,
            shard=shard,
            scheduler=scheduler,
            dry_run=dry_run,
            callback=lambda progress: (stop_if_asked(), show(progress)),
            **{name: value for name, value in given.items() if value is not None},
        )
    if as_json:
        listing = {"listing": list(result.listing())} if dry_run else {}
        print(json.dumps({**result.to_dict(), **listing}))
    elif dry_run:
        for line in result.listing():
            print(line)
        print(result)
    else:
        print(f"{result}, in {result.seconds:.1f} s\n{result.folder / 'results.csv'}")
    if not dry_run and (result.failed or result.impossible):
        raise typer.Exit(1)


def table(folder: Annotated[Path, Argument(help="The folder of a sweep.")]) -> None:
    """Rebuild results.csv from the store in a sweep's folder."""
    print(write_table(open_store(folder)))


def plot(
    source: Annotated[Path, Argument(help="The folder of a sweep, or a dictionary's file.")],
    out: Annotated[
        Path | None,
        Option(
            "--out", "-o", help="A .png, .pdf or .svg file. By default, a .png beside the data."
        ),
    ] = None,
    x: Annotated[
        str | None, Option("--x", "-x", help="A column, or a ratio such as S/m. Alone: curves.")
    ] = None,
    y: Annotated[str | None, Option("--y", "-y", help="A second one, for a phase diagram.")] = None,
    value: Annotated[
        str | None, Option(help="The result to show, such as objective or verdict.")
    ] = None,
    by: Annotated[str | None, Option(help="A further column that tells curves apart.")] = None,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=VALUE", help="Keep only these rows. Repeatable.")
    ] = None,
    log: Annotated[
        str | None, Option(metavar="x,y,value|none", help="Which scales are logarithmic.")
    ] = None,
    patch: Annotated[
        str | None, Option(metavar="HxW[x3]", help="An atom's shape. By default it is square.")
    ] = None,
    variable: Annotated[str | None, Option(help="Which array, if a file holds several.")] = None,
    layout: Annotated[
        Any, Option(parser=str, metavar="columns|rows", help="Where its atoms are.")
    ] = None,
    real_form: Annotated[
        bool,
        Option(
            "--real-form",
            help="Convert a complex file to real form, with real parts above imaginary parts.",
        ),
    ] = False,
) -> None:
    """Draw a sweep as curves or a phase diagram, or a dictionary's atoms as a mosaic."""
    from mrc_jax.plots.dispatch import plot as draw  # Its imports would slow every command.

    conditions: dict[str, list[str]] = {}
    for condition in where or ():
        name, equals, wanted = condition.partition("=")
        if not equals:
            raise InputError(f"where must be COLUMN=VALUE, such as noise=0.1, got {condition!r}")
        conditions.setdefault(name.strip(), []).append(wanted.strip())
    if source.name == "results.csv" and (source.parent / "store").is_dir():
        source = source.parent
    if source.is_file():
        out = out or source.with_name(f"{source.name}.png")
        dictionary, notes = read_dictionary(source, variable, layout, real_form)
        for note in notes:
            logger.warning("%s", note)
        side = math.isqrt(dictionary.shape[0] // 2)
        if real_form and patch is None and 2 * side**2 == dictionary.shape[0]:
            patch = f"{2 * side}x{side}"
        draw(dictionary, out, patch=patch)
    else:
        out = out or source / "results.png"
        draw(source, out, x=x, y=y, value=value, by=by, where=conditions, log=log)
    print(out)
