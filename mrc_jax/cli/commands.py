"""The command of each task: it reads the inputs, runs the task, prints and saves."""

import inspect
import json
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrc_jax.base.shards import SignalShards
from mrc_jax.base.streams import MAX_SEED
from mrc_jax.base.validation import InputError, integer, require_fit, require_length
from mrc_jax.cli.interrupts import before_stopping
from mrc_jax.cli.parameters import Json, option, parameter, parameters, respell
from mrc_jax.cli.progress import progress_bar
from mrc_jax.files.reading import is_decoder_of_codes, read_input
from mrc_jax.files.writing import (
    DICTIONARY_FORMATS,
    require_destination,
    require_format_capacity,
    save_dictionary,
    save_unfinished,
)
from mrc_jax.model.recipes import names_codes, parse_coefficients
from mrc_jax.model.specs import parse_family
from mrc_jax.plots.style import require_figure_name
from mrc_jax.tasks.registry import (
    ATOMS,
    CHECK,
    ESTIMATE,
    GUARANTEES,
    LEARN,
    SAMPLE_CRITERION,
    Input,
    Task,
)

if TYPE_CHECKING:
    from mrc_jax.tasks.results import Progress

Arguments = dict[str, Any]

_SAVE = option("save", Path, None, "Write the final dictionary to this .npy, .mat or .csv file.")
_CSV = option("csv", Path, None, "Write a row for each atom to this .csv file.")
_PLOT = option("plot", Path, None, "Draw the result in this .png, .pdf or .svg file.")
_OUTPUTS = {CHECK: (_SAVE, _PLOT), ATOMS: (_CSV, _PLOT), LEARN: (_SAVE,)}

logger = logging.getLogger(__name__)


class _FileError(InputError):
    """An error in reading a file. The message may list array names that resemble keywords."""


def command(task: Task) -> Callable[..., None]:
    """Returns the function that Typer makes a task's command of."""
    listed = [*parameters(task), *_OUTPUTS.get(task, ())]
    if task is ESTIMATE:  # Given signals, it stands for `sample_criterion`.
        others = parameters(SAMPLE_CRITERION)
        listed += [x.replace(default=None) if x.default is x.empty else x for x in others]
    unique = {x.name: x for x in reversed([*listed, parameter("as_json", Json, False)])}
    ordered = [unique[name] for name in dict.fromkeys([*(x.name for x in listed), "as_json"])]

    def run(**arguments: Any) -> None:
        chosen = SAMPLE_CRITERION if task is ESTIMATE and arguments["signals"] else task
        try:
            for name in set(task.keys + SAMPLE_CRITERION.keys) & unique.keys() - {
                "seed",
                *chosen.keys,
            }:
                if arguments[name] != unique[name].default:
                    raise InputError(_misplaced(name, arguments))
            _run(chosen, arguments)
        except InputError as error:
            keywords = () if isinstance(error, _FileError) else unique
            raise InputError(respell(str(error), keywords, _list_user_texts(arguments))) from None

    run.__doc__, run.__annotations__ = task.summary, {x.name: x.annotation for x in ordered}
    run.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
    return run


def open_input(wanted: Input, arguments: Arguments) -> Any:
    """Returns the dictionary, signals, codes or groups that an argument names, if any."""
    if (text := arguments[wanted.name]) is None or text in wanted.words:
        return text
    if wanted.kind == "dictionary" and (family := parse_family(text)):
        return family.build(integer("dictionary_seed", arguments["dictionary_seed"], 0, MAX_SEED))
    if wanted.kind == "signals":
        return SignalShards([_read_file(wanted, path, arguments) for path in text], text)
    return _read_file(wanted, text, arguments)


def _read_file(input_spec: Input, path: str, arguments: Arguments) -> Any:
    try:
        is_decoder = is_decoder_of_codes(input_spec.name, arguments)
        contents, notes = read_input(
            input_spec.kind, path, input_spec.prefix, arguments, is_decoder
        )
    except InputError as error:
        raise _FileError(str(error)) from None
    for note in notes:
        logger.warning("%s", respell(note, (), _list_user_texts(arguments)))
    return contents


def _list_texts(values: Iterable[Any]) -> list[str]:
    """Returns the strings and paths among `values`, including those of repeated options."""
    items = (x for value in values for x in (value if isinstance(value, list) else [value]))
    return [str(item) for item in items if isinstance(item, str | Path)]


def _list_user_texts(arguments: Arguments) -> list[str]:
    """Returns each text argument, both as typed and as `Path` prints it."""
    texts = _list_texts(arguments.values())
    return [*texts, *(str(Path(text)) for text in texts)]


def _get_result_shape(inputs: Arguments, atom_count: int | None) -> tuple[int, int]:
    """Returns the (m, p) of the dictionary that `check` or `learn` will end with."""
    for name in ("dictionary", "start", "truth", "signals"):
        if shape := getattr(inputs.get(name), "shape", None):
            m, p = (shape[1], 0) if name == "signals" else shape
            return m, atom_count or p
    return 0, 0  # The task itself reports the missing input.


def _misplaced(name: str, arguments: Arguments) -> str:
    if arguments["signals"]:
        return f"signals replace the model, so leave out --{name.replace('_', '-')}"
    return f"--{name.replace('_', '-')} is for given signals, so give --signals too"


def _run(task: Task, arguments: Arguments) -> None:
    options, save, plot = task.options.of(arguments), arguments.get("save"), arguments.get("plot")
    table = arguments.get("csv")
    modelled = "coefficients" in task.keys and not arguments.get("signals")
    codes = modelled and names_codes(arguments["coefficients"])
    files = [each for each in task.written_inputs if each.kind != "coefficients" or codes]
    if arguments.get("signs") and not codes:
        raise InputError("--signs is for a file of codes, so give one as --coefficients")
    input_paths = _list_texts(arguments[each.name] for each in files)
    for path, formats in (save, DICTIONARY_FORMATS), (table, (".csv",)):
        if path is not None:
            require_destination(path, *input_paths, formats=formats)
    if plot is not None:
        require_figure_name(plot)
    recipe = None
    if modelled and not codes:
        recipe = parse_coefficients(arguments["coefficients"], arguments["sparsity"])
    elif not codes and arguments.get("coefficients", "flat") != "flat":
        raise InputError(_misplaced("coefficients", arguments))
    inputs = {each.name: open_input(each, arguments) for each in files}
    if save is not None:
        require_format_capacity(save, _get_result_shape(inputs, arguments.get("atoms")))
    for name in ("dictionary", "start", "truth"):
        if inputs.get("signals") and hasattr(inputs.get(name), "shape"):
            require_length(inputs["signals"].shape, inputs[name].shape[0])
    if recipe is not None:  # Far too many coefficients are refused before they fill the memory.
        if "dictionary" in inputs:
            options.require_fit(inputs["dictionary"].shape, recipe.length)
        elif inputs["truth"] is not None:
            require_fit(inputs["truth"].shape, None, recipe.length, None)
        inputs["coefficients"] = recipe.build()
    if task.saves and save is None:
        logger.warning("without --save, the dictionary that is learned will not be kept")

    latest: list[Progress] = []

    def rescue() -> None:
        if save is not None and latest and (reached := latest[0].dictionary) is not None:
            logger.warning(
                "stopped; the unfinished dictionary is in %s", save_unfinished(save, reached)
            )

    with before_stopping(rescue):
        with progress_bar() as draw:

            def callback(progress: "Progress") -> None:
                latest[:] = [progress]
                draw(progress)

            result = task.function(**inputs, **vars(options), callback=callback)
        # The report comes first, so that it outlasts a save that fails.
        print(_report(task, result, inputs, arguments), flush=True)
        if save is not None:
            save_dictionary(save, result.dictionary)
        if table is not None:
            result.to_csv(table)
    if plot is not None:
        from mrc_jax.plots.dispatch import plot as draw_figure

        draw_figure(result, plot)


def _report(task: Task, result: Any, inputs: Arguments, arguments: Arguments) -> str:
    """Returns the result as text or JSON. A check of the model adds what theory promises."""
    text = respell(str(result), task.keys, _list_user_texts(arguments))
    fields = result.to_dict() if arguments["as_json"] else {}
    if task is CHECK and result.coefficients:
        from mrc_jax.tasks.theory import quick_margins

        problem, theory = (inputs["dictionary"], inputs["coefficients"]), None
        if quick_margins(*problem, result.sparsity, arguments["device"], result.samples):
            theory = GUARANTEES.function(*problem, **vars(GUARANTEES.options.of(arguments)))
        fields["guarantees"] = theory and theory.to_dict()
        summary = theory.summary() if theory else "That would take longer; run mrc-jax guarantees."
        text += f"\n\nWhat theory promises\n{summary}"
    return json.dumps(fields, allow_nan=False) if arguments["as_json"] else text
