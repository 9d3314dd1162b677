"""The compiler options of the tasks' programs."""

from collections.abc import Callable
from typing import Any

from mrc_jax._compilation import BoundedJit

# Trying out Triton's products takes seconds, and in full float32 none is faster than cuBLAS.
_OPTIONS: dict[str, bool | str] = {"xla_gpu_enable_triton_gemm": False}
_ONE_CORE = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}


def program(function: Callable[..., Any], *static: str, one_core: bool = False) -> Any:
    """Returns `function` compiled, once for each value of its `static` arguments."""
    options = _OPTIONS | (_ONE_CORE if one_core else {})
    return BoundedJit(function, static_argnames=static, compiler_options=options)


def kernel_program(*static: str) -> Callable[[Callable[..., Any]], Any]:
    """Likewise, as a decorator, for what a reduction calls.

    Every core has a call of its own, so XLA must not also split each loop among the cores.
    """
    return lambda function: program(function, *static, one_core=True)
