"""Dictionaries: (m, p) matrices with unit columns. `np.asarray` of one gives its matrix."""

from mrc_jax.model.dense import Dense, from_array, normalize
from mrc_jax.model.dictionary import Dictionary
from mrc_jax.model.families import (
    alltop,
    dirac_dct,
    dirac_hadamard,
    gaussian,
    harmonic,
    kerdock,
    real_form,
    steiner_etf,
)
from mrc_jax.model.operators import from_operator

__all__ = [
    "Dense",
    "Dictionary",
    "alltop",
    "dirac_dct",
    "dirac_hadamard",
    "from_array",
    "from_operator",
    "gaussian",
    "harmonic",
    "kerdock",
    "normalize",
    "real_form",
    "steiner_etf",
]
