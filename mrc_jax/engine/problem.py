"""A problem of the paper's model, checked, and what can be proved of its samples."""

import dataclasses
import functools
import weakref

import jax
import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.validation import require_fit
from mrc_jax.engine.placement import Placement, place, place_both
from mrc_jax.engine.statistics import ROUNDING, Statistic, statistic
from mrc_jax.kernel.sharing import Sharing, block_size, run_blocks
from mrc_jax.model import coefficients as sequences
from mrc_jax.model import geometry
from mrc_jax.model.bounds import Bounds, law_bounds, rounding_window, sample_bounds
from mrc_jax.model.codes import Codes
from mrc_jax.model.dense import as_dictionary
from mrc_jax.model.dictionary import FLOAT64_ROUNDING, Dictionary, require_room
from mrc_jax.model.laws import Coefficients, Law

_TILE_ENTRIES = 2**22
# A code that is expected in this many blocks is absent with probability e⁻⁴, which is under 2.5%.
_MIN_DRAWS_PER_CODE = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """D, Ψ, c, S and σ, checked against each other, and the device that measures their geometry.

    Tilted samples include those that come within `slack` of failing. Under a `law` each signal has
    its own c, and `coefficients` holds only their envelope. No gap is then certain, so nothing is
    proved or tilted.
    """

    dictionary: Dictionary
    scored: Dictionary
    coefficients: np.ndarray
    sparsity: int
    noise: float
    device: jax.Device
    slack: float = 0.0
    law: Law | None = None

    @classmethod
    def checked(
        cls,
        device: jax.Device,
        dictionary: ArrayLike,
        coefficients: Coefficients,
        sparsity: int | None = None,
        noise: float = 0.0,
        at: ArrayLike | None = None,
    ) -> "Problem":
        source = as_dictionary(dictionary, "dictionary")
        scored = source if at is None or at is dictionary else as_dictionary(at, "at")
        law = coefficients if isinstance(coefficients, Law) else None
        if law is not None:
            law.require_fit(source.shape)
        c = sequences.checked(coefficients) if law is None else law.envelope
        require_fit(source.shape, scored.shape, len(c), sparsity)
        if scored is not source:  # Their atoms will be compared as matrices.
            require_room(*source.shape, "at")
        place(source, device)  # This verifies an operator, even if the task never applies it.
        sparsity = sparsity or (len(c) if law is None else law.get_default_sparsity())
        return cls(source, scored, c, sparsity, noise, device, law=law)

    @property
    def planted_sum(self) -> float:
        """C_S, or its mean."""
        if self.law is not None:
            return float(self.planted_weights.mean()) * self.dictionary.shape[1]
        return float(self.coefficients[: self.sparsity].sum())

    @property
    def planted_weights(self) -> np.ndarray:
        """The diagonal of A = E[x s°ᵀ]: (p,), or (1,) if all atoms are alike."""
        p = self.dictionary.shape[1]
        if self.law is not None:
            return self.law.planted_weights(self.sparsity, p)
        return np.array([self.planted_sum / p])

    @property
    def planted_count(self) -> float:
        """How many atoms a signal plants, on average."""
        if self.law is None or not self.has_spare_places:
            return self.sparsity
        return float(self.law.counts @ np.minimum(np.arange(len(self.law) + 1), self.sparsity))

    @property
    def has_spare_places(self) -> bool:
        """Whether a signal may plant fewer than S."""
        return self.law is not None and bool(self.law.counts[: self.sparsity].any())

    @property
    def random_signs(self) -> bool:
        return self.law is None or self.law.random_signs

    @property
    def block_size(self) -> int:
        """R. Samples that share a support differ only in their signs."""
        size = block_size(self.dictionary.shape[1], len(self.coefficients))
        return size if self.random_signs else 1

    @property
    def support_size(self) -> int:
        return max(len(self.coefficients), self.sparsity)

    @property
    def sharing(self) -> Sharing:
        """What the samples of an estimate share."""
        length = self.law.typical if isinstance(self.law, Codes) else 1.0
        m, k, size = self.dictionary.shape[0], len(self.coefficients), self.block_size
        return Sharing(size, run_blocks(m, k, size, self.noise / length))

    @property
    def gap(self) -> float:
        """c_S − c_{S+1}."""
        if self.law is not None:
            return 0.0
        c, size = self.coefficients, self.sparsity
        return float(c[size - 1 : size].sum() - c[size : size + 1].sum())

    @property
    def planted_mean(self) -> float:
        """The exact mean of the planted atoms' response: ⟨M, Ψ⟩."""
        if not self.random_signs:
            return float(np.einsum("ij,ij->", self.planted_matrix(), np.asarray(self.scored)))
        if self.alignment is None:
            return self.planted_sum
        return float(np.sum(self.planted_weights * self.alignment))

    def planted_matrix(self) -> np.ndarray:
        """Returns M = E[y s°ᵀ] = DA, of shape (m, p)."""
        if self.law is None or self.random_signs:
            return self.planted_weights * np.asarray(self.dictionary)
        key, (m, p) = (weakref.ref(self.law), self.sparsity), self.dictionary.shape
        if (cached := self.placement.planted) is None or cached[0] != key:
            require_room(m, p, self.law.name)
            tiles = self.law.planted_columns(self.sparsity, max(_TILE_ENTRIES // p, 1), p)
            rows = np.vstack(list(map(self.dictionary.synthesize_on_host, tiles)))
            cached = self.placement.planted = key, rows.T
        return cached[1]

    @property
    def resolution(self) -> float:
        """An excess under this may be float32's rounding."""
        return float(rounding_window(self.coefficients[0], self.coefficients[0]))

    def rounding(self, failure_rate: float, excess: float) -> float:
        """Returns how far float32 may have moved the mean excess."""
        selected = 1.0 if self.has_spare_places else failure_rate
        return ROUNDING * (self.planted_sum * selected + excess)

    def objective(self, excess: Statistic) -> Statistic:
        """Returns f: the planted response's exact mean, plus the excess."""
        ends, margin = (excess.low, excess.high), 8 * float(np.spacing(self.planted_sum))
        return statistic(excess.mean, ends, offset=self.planted_mean, margin=margin)

    @functools.cached_property
    def alignment(self) -> np.ndarray | None:
        """Each ⟨ψ_i, d_i⟩, or None if Ψ is D."""
        if self.scored is self.dictionary:
            return None
        return np.einsum("ij,ij->j", np.asarray(self.scored), np.asarray(self.dictionary))

    @functools.cached_property
    def placement(self) -> Placement:
        return place_both(self.dictionary, self.scored, self.device)

    def coherence(self, samples: int | None = None) -> float:
        """Returns the largest |⟨ψ_j, d_i⟩| for j ≠ i.

        Given `samples`, it returns the bound of one if that would cost more than they do.
        """
        if not self.knows_coherence(samples):
            return 1.0
        if self.scored is self.dictionary and self.dictionary.known.mu is not None:
            return self.dictionary.known.mu
        if self.placement.coherence is None:
            nearest = self.placement.neighbours().overlap
            self.placement.coherence = geometry.largest_overlap(
                self.scored, self.dictionary, nearest
            )
        return self.placement.coherence

    def knows_coherence(self, samples: int | None) -> bool:
        """Whether the coherence is known, or worth its cost beside `samples` samples."""
        known = self.scored is self.dictionary and self.dictionary.known.mu is not None
        return known or samples is None or self.placement.pays_for_bounds(samples)

    def bounds(self, samples: int) -> Bounds:
        """Returns the sharpest bounds that are worth their cost beside `samples` samples."""
        c, shape = self.coefficients, self.dictionary.shape
        if self.law is not None:
            coherence = self.coherence(samples) if self.scored is self.dictionary else None
            return law_bounds(self.law.max_l1_norm, self.sparsity, self.noise, shape, coherence)
        coherence = self.coherence(samples)
        return sample_bounds(c, self.sparsity, self.noise, shape, coherence, self.alignment)

    def draws_every_code(self, block_count: float) -> bool:
        """Returns whether `block_count` blocks very probably include each code or part of a law.

        Until then the samples say nothing of the range, since one code may be unlike all others.
        """
        return self.law is None or block_count * self.law.min_probability >= _MIN_DRAWS_PER_CODE

    def spacing(self, samples: int) -> float:
        """Returns a number of which every response is a whole multiple, or else zero."""
        c, step = self.coefficients, self.dictionary.known.step
        step = step if self.scored is self.dictionary else None
        each = [] if self.noise else [c] if self.law is None else self.law.sequences
        # Responses are compared only within a sample, so the finest of their lattices serves all.
        unit = min((geometry.common_step(x, FLOAT64_ROUNDING * x[-1]) for x in each), default=0.0)
        if step is None and unit and self.placement.pays_for_bounds(samples):
            if self.placement.step is None:
                self.placement.step = geometry.lattice_step(self.scored, self.dictionary)
            step = self.placement.step
        return unit * (step or 0.0)
