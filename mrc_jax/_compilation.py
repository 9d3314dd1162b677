"""`jax.jit` with a bounded number of programs, and independent of the host's type promotion.

Each program holds megabytes of memory and, on a CPU, hundreds of memory mappings. JAX keeps
thousands of programs, so a loop over shapes would reach the system's limit on mappings and crash.
Once `MAX_PROGRAMS` have been traced, all of this package's are released. The host program's stay.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax

#: At most 400 mappings each keep this many well under Linux's default limit of 65,530.
MAX_PROGRAMS = 72


@contextlib.contextmanager
def use_standard_promotion() -> Iterator[None]:
    """Allows mixed dtypes in this thread, even if `jax_numpy_dtype_promotion` is "strict"."""
    with jax.numpy_dtype_promotion("standard"):
        yield


class BoundedJit:
    """A jitted function whose programs count towards `MAX_PROGRAMS`.

    Args:
        function: The function to compile.
        jit_options: Keyword arguments for `jax.jit`.
    """

    _instances: ClassVar[list["BoundedJit"]] = []
    _trace_count: ClassVar[int] = 0

    def __init__(self, function: Callable[..., Any], **jit_options: Any) -> None:
        @functools.wraps(function)
        def trace_function(*args: Any, **kwargs: Any) -> Any:
            BoundedJit._trace_count += 1
            return function(*args, **kwargs)

        self._jitted: Any = jax.jit(trace_function, **jit_options)
        self.lower = self._jitted.lower
        self._instances.append(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if BoundedJit._trace_count >= MAX_PROGRAMS:
            self.release_programs()
        with use_standard_promotion():
            return self._jitted(*args, **kwargs)

    @classmethod
    def release_programs(cls) -> None:
        """Frees the programs of every instance. Calls in progress are not affected."""
        BoundedJit._trace_count = 0
        for instance in cls._instances:
            instance._jitted.clear_cache()
