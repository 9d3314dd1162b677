"""How an option is declared: once, with its default, its help, its check and its role."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from mrc_jax.base.validation import InputError, device_name, integer, require_fit

#: An amount of work, in named measures of which more is better.
Effort = dict[str, float]
UNLIMITED = 2.0**63
#: Returns a dictionary's (m, p), which may take reading its file.
Shape = Callable[[], tuple[int, ...]]
#: The default of an option that must be given.
REQUIRED: Any = dataclasses.MISSING


class Role(enum.Enum):
    """What an option decides. A sweep's points are told apart by their identity alone."""

    IDENTITY = "which question is asked"
    BUDGET = "how long it is worked on"
    EXECUTION = "where and how it runs"


def option(
    default: Any,
    help: str,
    check: Callable[..., Any],
    *limits: Any,
    role: Role = Role.IDENTITY,
    added: bool = False,
    **flags: bool,
) -> Any:
    """Declares a field of `Options`. Its value becomes `check(name, value, *limits, **flags)`.

    An option that was `added` after the first release must default to what that release did. Stored
    points do not mention it, so at its default it is no part of a point's identity.
    """

    def checked(name: str, value: Any) -> Any:
        if value is None and default is REQUIRED:
            raise InputError(f"give {name}: {help}")
        return None if value is None and default is None else check(name, value, *limits, **flags)

    return dataclasses.field(
        default=default, metadata={"help": help, "check": checked, "role": role, "added": added}
    )


def _device(_: str, value: Any) -> Any:
    if isinstance(value, str):  # Its spelling can be checked without JAX, if not its presence.
        device_name(value)
    return value


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """What every task takes, and what a sweep asks of a task's options."""

    device: Any = option(
        None,
        "cpu, gpu, or one such as gpu:1. By default, every local device of JAX's default kind.",
        _device,
        role=Role.EXECUTION,
    )
    batch_size: int | None = option(
        None, "Samples in memory at once, for each thread.", integer, 1, role=Role.EXECUTION
    )

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            checked = field.metadata["check"](field.name, getattr(self, field.name))
            object.__setattr__(self, field.name, checked)

    @classmethod
    @functools.cache
    def names(cls, role: Role | None = None) -> tuple[str, ...]:
        """Returns the options of a role, or all, in the order that stored identities rely on."""
        fields = dataclasses.fields(cls)
        return tuple(field.name for field in fields if role in (None, field.metadata["role"]))

    @classmethod
    @functools.cache
    def added_defaults(cls) -> dict[str, Any]:
        return {x.name: x.default for x in dataclasses.fields(cls) if x.metadata["added"]}

    def identity(self) -> list[Any]:
        """Returns the values that say which question is asked."""
        added, values = self.added_defaults(), vars(self)
        changed = [[name, values[name]] for name in added if values[name] != added[name]]
        return [values[name] for name in self.names(Role.IDENTITY) if name not in added] + changed

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        """Builds the options from a function's arguments, which must include every one."""
        return cls(**{name: arguments[name] for name in cls.names()})

    def completed(self, shape: Shape, nonzeros: int | None) -> Self:
        """Returns the options with the defaults that depend on p, or on c if there is one."""
        return self

    def require_fit(self, shape: tuple[int, int], nonzeros: int | None) -> None:
        """Refuses options that are impossible for a dictionary of this shape."""
        require_fit(shape, None, nonzeros or 1, getattr(self, "sparsity", None))

    def samples_left(self, row: Mapping[str, Any]) -> int | None:
        """Returns about how many more samples an unfinished row needs, if that can be foreseen."""
        return None

    def wanted(self) -> list[Effort]:
        """Returns the efforts of which any one satisfies the options."""
        return [{}]

    def satisfied_by(self, efforts: Sequence[Effort]) -> bool:
        """Whether one of the efforts that were made is all that the options ask for."""
        return any(
            all(effort.get(name, 0) >= amount for name, amount in wanted.items())
            for wanted in self.wanted()
            for effort in efforts
        )

    def reached(self, row: Mapping[str, Any]) -> Effort:
        """Returns the effort that a finished row of a sweep stands for."""
        return self.wanted()[0]
