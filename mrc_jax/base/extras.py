"""Optional packages, and the hint that a missing one gets."""

import importlib
from typing import Any


class MissingExtraError(ImportError):
    """A feature needs a package that is not installed. The message says how to install it."""


def require(module: str, extra: str) -> Any:
    """Imports a module that comes with the given extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed; get it with: pip install 'mrc-jax[{extra}]'"
        ) from None
