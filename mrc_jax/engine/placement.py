"""Puts dictionaries on a device in their cheapest form, and keeps their set-up for later calls."""

import copy
import weakref
from typing import Any

import jax
import numpy as np

from mrc_jax.base.memory import require_memory
from mrc_jax.engine import devices
from mrc_jax.engine.programs import program
from mrc_jax.kernel.coarse import Rounded, round_atoms, worth_rounding
from mrc_jax.kernel.coherence import Neighbours, gram_matrix, nearest_atoms
from mrc_jax.kernel.laws import Table, table_of
from mrc_jax.model.dense import GATHER_COST, Dense
from mrc_jax.model.dictionary import Dictionary
from mrc_jax.model.laws import Law

# This many multiplications take about a second on two cores.
_CHEAP = 2**36
# Looking at a response costs about as much as this many multiplications.
_PASS_COST = 32
_MAX_HOST_GRAM_BYTES = 2**32
# Beside a fast transform, a stored Gram matrix wins only while it stays in a large cache.
_MAX_RIVAL_GRAM_BYTES = 2**26
# An 8-bit copy repays its compilation after about this many multiplications.
_WORTH_ROUNDING = 2**37
# With that copy, this many samples take about as long as one column of ΨᵀD. Devices without one
# use the same number, so that a seed's intervals do not depend on the device.
_SCREENED_SAMPLES_PER_COLUMN = 4

_gram_matrix = program(gram_matrix)
_nearest_atoms = program(nearest_atoms)
_round_atoms = program(round_atoms)


class Placement:
    """D and Ψ on a device, with what is computed from them only when it pays."""

    def __init__(self, dictionary: Dictionary, scored: Dictionary, device: jax.Device) -> None:
        self.dictionary, self.scored, self._device = dictionary, scored, device
        self.latest: weakref.WeakKeyDictionary[Dictionary, Placement] = weakref.WeakKeyDictionary()
        #: What the host has measured of ΨᵀD: its coherence, and the step of its lattice.
        self.coherence: float | None = None
        self.step: float | None = None
        #: Whether no sample fails, by c and S. And the latest survey, beside what it is for.
        self.proofs: dict[tuple[bytes, int], bool] = {}
        self.survey: tuple[object, Any] | None = None
        #: The latest planted mean of given codes, and their outcomes, likewise. Another thread may
        #: replace any of these three entries, so each is read once into a local variable.
        self.planted: tuple[object, np.ndarray] | None = None
        self.outcomes: tuple[object, Any] | None = None
        self._gram: Dense | None = None
        self._neighbours: Neighbours | None = None
        self._rounded: Rounded | None = None

    def gram(self, samples: int, terms: float) -> Dictionary | None:
        """Returns the quickest form of ΨᵀD for samples that each sum `terms` atoms, if any."""
        if not self._stores_gram(terms):
            return self.dictionary.gram() if self.scored is self.dictionary else None
        if self._gram is None and self.pays(samples):
            self._gram = _gram_matrix(self.scored, self.dictionary)
        return self._gram

    def rounded(self, samples: int, sparsity: int) -> Rounded | None:
        """Returns an 8-bit copy of Ψ, if that speeds up samples which have no Gram matrix."""
        suits = self.scored.stored and worth_rounding(*self.scored.shape, sparsity)
        if not suits or not devices.multiplies_bytes(self._device):
            return None
        if self._rounded is None and samples * self.scored.cost >= _WORTH_ROUNDING:
            self._rounded = _round_atoms(self.scored)
        return self._rounded

    def cost(self, terms: float, use_gram: bool) -> float:
        """Returns the multiplications for such a sample's responses."""
        if use_gram and self._stores_gram(terms):
            return GATHER_COST * terms * self.dictionary.shape[1]
        return self.scored.cost + self.dictionary.combine_cost(terms)

    def _stores_gram(self, terms: float) -> bool:
        p = self.dictionary.shape[1]
        room = devices.device_memory(self._device) // 4
        if devices.is_cpu(self._device):
            room = min(room, _MAX_HOST_GRAM_BYTES)
        if not self.scored.stored:
            room = min(room, _MAX_RIVAL_GRAM_BYTES)
        return 4 * p * p <= room and GATHER_COST * terms * p < self.cost(terms, use_gram=False)

    def neighbours(self) -> Neighbours:
        """Returns each atom's nearest, which takes a pass over all of ΨᵀD."""
        if self._neighbours is None:
            found = _nearest_atoms(self.scored, self.dictionary, self._gram)
            self._neighbours = jax.device_get(found)
        return self._neighbours

    def pays(self, samples: int) -> bool:
        """Whether a pass over all of ΨᵀD is quick, or small beside drawing `samples`."""
        m, p = self.dictionary.shape
        return samples >= p or (m + _PASS_COST) * p * p <= _CHEAP

    def pays_for_bounds(self, samples: int) -> bool:
        """Likewise, beside an estimate's samples, which an 8-bit copy may make cheaper."""
        p = self.dictionary.shape[1]
        screened = self.scored.stored and 4 * p * p > _MAX_HOST_GRAM_BYTES
        return self.pays(samples // _SCREENED_SAMPLES_PER_COLUMN if screened else samples)


# Set-up lives as long as the user's dictionary does.
_placed: weakref.WeakKeyDictionary[Dictionary, dict[jax.Device, Placement]] = (
    weakref.WeakKeyDictionary()
)


def place(dictionary: Dictionary, device: jax.Device) -> Placement:
    """Returns the dictionary, paired with itself, in float32 on the device."""
    copies = _placed.setdefault(dictionary, {})
    if device not in copies:
        (m, p), cheapest = dictionary.shape, dictionary
        dictionary.verify()
        if m * p < dictionary.cost:
            cheapest = Dense(np.asarray(dictionary).T)
        need = 4 * sum(np.size(leaf) for leaf in jax.tree.leaves(cheapest))
        require_memory(need, dictionary.name, devices.device_memory(device))
        placed = jax.device_put(jax.tree.map(_single_precision, cheapest), device)
        # An operator without arrays comes back as itself, and must not keep its own key alive.
        placed = copy.copy(placed)
        copies[device] = Placement(placed, placed, device)
    return copies[device]


def place_both(dictionary: Dictionary, scored: Dictionary, device: jax.Device) -> Placement:
    """Returns D paired with Ψ. The set-up of the latest such pair is kept while both live."""
    own = place(dictionary, device)
    if scored is dictionary:
        return own
    if (both := own.latest.get(scored)) is None:
        both = Placement(own.dictionary, place(scored, device).dictionary, device)
        own.latest = weakref.WeakKeyDictionary({scored: both})
    return both


_tables: weakref.WeakKeyDictionary[Law, dict[jax.Device, Table]] = weakref.WeakKeyDictionary()


def place_law(law: Law, device: jax.Device) -> Table:
    """Returns a law's table in float32 on the device, where it stays while the law lives."""
    copies = _tables.setdefault(law, {})
    if device not in copies:
        copies[device] = jax.device_put(jax.tree.map(_single_precision, table_of(law)), device)
    return copies[device]


def _single_precision(leaf: np.ndarray | jax.Array) -> np.ndarray:
    leaf = np.asarray(leaf)
    return np.ascontiguousarray(leaf, np.float32) if leaf.dtype.kind == "f" else leaf
