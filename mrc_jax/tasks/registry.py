"""One record of each task: its inputs, its options, and how its results are tabulated."""

import dataclasses
import functools
import importlib
import inspect
import textwrap
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

from mrc_jax.base.options import REQUIRED, Options
from mrc_jax.base.validation import InputError, suggestion
from mrc_jax.tasks import options

Function = TypeVar("Function", bound=Callable[..., Any])


class Input(NamedTuple):
    """An argument that is data, and no option.

    Attributes:
        name: The function's keyword.
        kind: How it is read from text or a file. An "object" exists in Python alone.
        help: What it is.
        required: Whether it has no default.
        prefix: What keys such as `variable` and `layout` begin with, when they are for its file.
            Coefficients without one must be a single sequence.
        words: What may stand in a file's place. The first means the default.
        added: Whether the task gained it after the first release. Its columns then come last.
    """

    name: str
    kind: Literal["dictionary", "signals", "coefficients", "groups", "object"]
    help: str
    required: bool = False
    prefix: str = ""
    words: tuple[str, ...] = ()
    added: bool = False

    @property
    def reading_keys(self) -> tuple[str, ...]:
        """The further keys that say how to get it from a file or a family."""
        keys = (f"{self.prefix}variable", f"{self.prefix}layout")
        of_dictionary = *keys, f"{self.prefix}real_form", "dictionary_seed"
        of_codes = (*keys, "signs") if self.prefix else ()
        kinds = {"dictionary": of_dictionary, "signals": keys, "coefficients": of_codes}
        return kinds.get(self.kind, ())


@dataclasses.dataclass(frozen=True)
class Task:
    """A task, as the command line and sweeps see it. Looking at one imports no JAX.

    Attributes:
        name: What a sweep file and the table call it.
        path: The module in this package that implements it, and the function's name there.
        summary: One line on what it does.
        options: The class of its options.
        inputs: Its other arguments, in their order.
        value: The column that a figure shows by default.
        statistic: What to call the result's own mean and interval, if it has them.
        bracket: The columns that hold the ends of `value`'s interval, unless they bear its name.
        resumable: Whether its samples can be continued, by `estimation.resume`.
        saves: Whether a sweep keeps the dictionary that it ends with.
    """

    name: str
    path: str
    summary: str
    options: type[Options]
    inputs: tuple[Input, ...]
    value: str
    statistic: str = ""
    bracket: tuple[str, ...] = ()
    resumable: bool = False
    saves: bool = False

    @property
    def function(self) -> Callable[..., Any]:
        module, _, name = self.path.rpartition(".")
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)

    @property
    def written_inputs(self) -> tuple[Input, ...]:
        """The inputs that a command line or a sweep file can give."""
        return tuple(each for each in self.inputs if each.kind != "object")

    @functools.cached_property
    def keys(self) -> tuple[str, ...]:
        """Every key of a sweep, and so every option of the command."""
        given = (key for each in self.written_inputs for key in (each.name, *each.reading_keys))
        return tuple(dict.fromkeys((*given, *self.options.names())))

    def implemented_by(self, function: Function) -> Function:
        """Checks that a function's signature is this record's, and documents its arguments."""
        fields = dataclasses.fields(self.options)
        declared = {each.name: REQUIRED if each.required else None for each in self.inputs}
        declared |= {field.name: field.default for field in fields} | {"callback": None}
        parameters = inspect.signature(function).parameters.values()
        if declared != {
            x.name: REQUIRED if x.default is x.empty else x.default for x in parameters
        }:
            raise TypeError(f"the signature of {function.__name__} differs from its task's record")
        helps = {x.name: x.help for x in self.inputs} | {x.name: x.metadata["help"] for x in fields}
        helps["callback"] = "Called with a `Progress` as the work goes on."
        lines = (
            textwrap.fill(f"    {x.name}: {helps[x.name]}", 96, subsequent_indent=" " * 8)
            for x in parameters
        )
        text, example, rest = inspect.cleandoc(function.__doc__ or "").partition("Example:")
        function.__doc__ = "\n".join([text.strip(), "", "Args:", *lines, "", example + rest])
        return function


_DICTIONARY = Input("dictionary", "dictionary", "D, of shape (m, p) with unit columns.", True)
_COEFFICIENTS = Input("coefficients", "coefficients", "c, largest first and of unit length.", True)
_SIGNALS = Input("signals", "signals", "Signals of shape (n, m), one a row.", True, "signals_")
_GROUPS = Input("groups", "groups", "A label for each signal, such as its image or text.")
_MODEL = _DICTIONARY, _COEFFICIENTS
_LAW = _COEFFICIENTS._replace(help=f"{_COEFFICIENTS.help} Or a law.", prefix="coefficients_")
_AT = Input("at", "dictionary", "The dictionary that is scored. By default, D.")
_SCORED = _DICTIONARY, _LAW, _AT
_MODEL_OR_SIGNALS = (
    _DICTIONARY,
    _LAW._replace(required=False),
    _SIGNALS._replace(required=False, help="In place of c, your own (n, m) signals."),
    _GROUPS,
)

ESTIMATE = Task(
    "estimate",
    "estimation.estimate",
    "Estimate the criterion, the failure rate and the atom miss rate.",
    options.EstimateOptions,
    _SCORED,
    value="failure_rate",
    resumable=True,
)
FAILURE_RATE = Task(
    "failure_rate",
    "estimation.failure_rate",
    "Estimate the failure rate alone, which is quicker.",
    options.RateOptions,
    _SCORED,
    value="failure_rate",
    statistic="failure_rate",
    resumable=True,
)
CHECK = Task(
    "check",
    "check.driver.check_local_maximum",
    "Check whether a dictionary is a local maximum of the criterion.",
    options.CheckOptions,
    (
        *_MODEL_OR_SIGNALS,
        Input("optimizer", "object", "One of Optax's, for up to 64 steps from each start."),
    ),
    value="distance",
    bracket=("distance_low", "distance_high"),
)
ATOMS = Task(
    "atoms",
    "atoms.atom_report",
    "Report each atom's usage, misses and false alarms, and what it is confused with.",
    options.AtomOptions,
    _MODEL_OR_SIGNALS,
    value="used_fraction",
)
GUARANTEES = Task(
    "guarantees",
    "theory.guarantees",
    "Evaluate the coherences, Theorem 1 and Schnass's condition.",
    options.ModelOptions,
    _MODEL,
    value="schnass_margin",
)
TAIL = Task(
    "tail",
    "tail.tail_probability",
    "Estimate the tail probability of Lemma 1, beside its bounds.",
    options.TailOptions,
    _MODEL,
    value="probability",
    statistic="probability",
)
CRITICAL_SPARSITY = Task(
    "critical_sparsity",
    "critical.critical_sparsity",
    "Find the flat sparsity before failures become frequent, or D ceases to be a local maximum.",
    options.CriticalOptions,
    (_DICTIONARY,),
    value="sparsity",
    bracket=("low", "high"),
)
SAMPLE_CRITERION = Task(
    "sample_criterion",
    "scoring.sample_criterion",
    "Score a dictionary by the criterion on given signals.",
    options.CriterionOptions,
    (_DICTIONARY, _SIGNALS, _GROUPS),
    value="criterion",
    statistic="criterion",
)
LEARN = Task(
    "learn",
    "learning.driver.learn",
    "Learn a dictionary from signals, by ITKrM or ITKsM.",
    options.LearnOptions,
    (
        _SIGNALS._replace(prefix="", required=False),
        Input(
            "start",
            "dictionary",
            "Where to begin: a dictionary, truth, near, or by default at random signals.",
            prefix="start_",
            words=("random", "truth", "near"),
        ),
        Input(
            "truth",
            "dictionary",
            "The true dictionary, whose recovery is then recorded.",
            prefix="truth_",
            added=True,
        ),
        _LAW._replace(required=False, help="c or a law, for signals that are drawn.", added=True),
    ),
    value="residual",
    saves=True,
)

_ALL = (
    CHECK,
    ESTIMATE,
    FAILURE_RATE,
    ATOMS,
    GUARANTEES,
    TAIL,
    CRITICAL_SPARSITY,
    SAMPLE_CRITERION,
    LEARN,
)
TASKS = {task.name: task for task in _ALL}


def find_task(name: Any) -> Task:
    """Returns the task of a command's or a function's name."""
    word = str(getattr(name, "__name__", name)).lower().replace("-", "_")
    for task in _ALL:
        if word in (task.name, task.path.rpartition(".")[2]):
            return task
    raise InputError(
        f"task must be one of {', '.join(TASKS)}, got {name!r}{suggestion(word, TASKS)}"
    )
