"""Coefficient sequences c, which are non-negative, non-increasing and of unit length, and laws."""

import os
from typing import Any

from mrc_jax.base.validation import InputError
from mrc_jax.files.reading import Layout, load_codes
from mrc_jax.model.codes import from_codes as _from_array
from mrc_jax.model.coefficients import flat, geometric, normalize, power_law
from mrc_jax.model.laws import Law, mixture, random_geometric

__all__ = [
    "Law",
    "flat",
    "from_codes",
    "geometric",
    "mixture",
    "normalize",
    "power_law",
    "random_geometric",
]


def from_codes(
    codes: Any, signs: str = "kept", *, variable: str | None = None, layout: Layout | None = None
) -> Law:
    """Returns the law in which x is one of your own codes, each as likely as any other.

    They keep their atoms and their scale.

    Args:
        codes: An (n, p) array or SciPy sparse matrix with a code in each row, or a file of one.
        signs: "kept", or "random" to draw every non-zero's sign afresh.
        variable: Which array, if the file holds several matrices.
        layout: "columns", if that is where the file keeps its codes.

    Example:
        >>> from_codes([[0, 2, 0], [1, 0, 3]])
        Codes(name='codes', k=2)
    """
    if isinstance(codes, str | os.PathLike):
        return load_codes(codes, variable, layout, signs)
    if variable is not None or layout not in (None, "rows"):
        raise InputError(
            "variable and layout apply only to a file; pass an array with a code in each row"
        )
    return _from_array(codes, signs)
