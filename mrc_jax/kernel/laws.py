"""Draws from the laws whose coefficients differ between signals.

The host repeats a draw's magnitudes in float64 when it judges a close call, so those are written
for JAX's arrays and NumPy's alike.
"""

import dataclasses
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from mrc_jax.base.validation import InputError
from mrc_jax.kernel.draws import Supports, draw_supports, signed_below, threefry
from mrc_jax.kernel.signal_model import SignalModel
from mrc_jax.kernel.xla import materialize
from mrc_jax.model import laws
from mrc_jax.model.codes import Codes

# No support is long enough to use this slot of a block, and the noise has the next.
_LAW_SLOT = np.full(1, 2**32 - 2, np.uint32)


class MixtureTable(NamedTuple):
    """A `Mixture`'s rows; the random words at which each next row begins; and any ratios."""

    rows: Any
    edges: Any
    ratios: Any

    def sizes(self, key: Any, blocks: Any, xp: ModuleType) -> Any:
        """Returns (B, k) each block's c."""
        words = threefry(key, blocks, _LAW_SLOT)
        choice, fraction = words if xp is np else materialize(words)
        row = xp.searchsorted(self.edges, choice, side="right") if len(self.edges) else 0 * choice
        c = self.rows[row]
        if self.ratios is None:
            return c
        low, high = self.ratios[row].T
        ratio = low + (high - low) * (fraction.astype(c.dtype) + 0.5) * 2.0**-32
        decayed = c * xp.exp(xp.log(ratio)[:, None] * xp.arange(c.shape[1], dtype=c.dtype)[None])
        # A coefficient that underflows is a non-zero all the same.
        decayed = xp.where(c > 0, xp.maximum(decayed, 2.0**-100), 0)
        return decayed / xp.sqrt(xp.sum(decayed**2, axis=1, keepdims=True))


class CodeTable(NamedTuple):
    """The arrays of `Codes`, and the slots 0, ..., k − 1 of a row."""

    starts: Any
    atoms: Any
    values: Any
    slots: Any

    def sizes(self, key: Any, blocks: Any, xp: ModuleType) -> Any:
        return xp.abs(self.entries(key, blocks, xp)[1])

    def rows(self, key: Any, blocks: Any, xp: ModuleType) -> Any:
        """Returns (B,) each block's row."""
        row = signed_below(key, blocks, _LAW_SLOT, np.uint32(len(self.starts) - 1)) >> 1
        return row if xp is np else materialize(row)

    def entries(self, key: Any, blocks: Any, xp: ModuleType) -> tuple[Any, Any]:
        """Returns (B, k) the atoms and the values of each block's row, followed by zeros."""
        row = self.rows(key, blocks, xp)
        places = self.starts[row][:, None] + self.slots[None]
        filled = places < self.starts[row + 1][:, None]
        places = xp.where(filled, places, 0)
        return self.atoms[places], xp.where(filled, self.values[places], 0)


class _OrderedCodeTable(CodeTable):
    def rows(self, key: Any, blocks: Any, xp: ModuleType) -> Any:
        return xp.minimum(blocks, len(self.starts) - 2)


Table = MixtureTable | CodeTable


def table_of(law: laws.Law) -> Table:
    """Returns what a draw needs of a law, in NumPy's float64."""
    if isinstance(law, Codes):
        kind = _OrderedCodeTable if law.in_order else CodeTable
        return kind(law.starts, law.atoms, law.values, np.arange(len(law), dtype=np.uint32))
    if not isinstance(law, laws.Mixture):
        raise InputError(
            f"coefficients: {type(law).__name__} is a subclass of Law that cannot be sampled; build"
            " a law with random_geometric, mixture or from_codes"
        )
    edges = np.cumsum(law.steps[:-1]).astype(np.uint32)
    return MixtureTable(law.rows, edges, law.ratios if law.decays else None)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class LawSignalModel(SignalModel):
    """A model in which each block draws its own coefficients. `coefficients` is their envelope.

    Attributes:
        table: The law's.
        random_signs: Whether signs are drawn afresh. If not, blocks must be of one sample.
        fewest: The fewest non-zeros that a signal has.
    """

    table: Table = dataclasses.field(kw_only=True)
    random_signs: bool = dataclasses.field(kw_only=True, metadata={"static": True})
    fewest: int = dataclasses.field(kw_only=True, metadata={"static": True})

    @classmethod
    def of(cls, model: SignalModel, law: laws.Law, table: Table) -> "LawSignalModel":
        fewest = int(np.argmax(law.counts > 0))
        return cls(**vars(model), table=table, random_signs=law.random_signs, fewest=fewest)

    @property
    def has_spare_places(self) -> bool:
        return self.fewest < self.sparsity

    def draw(self, key: jax.Array, blocks: jax.Array) -> Supports:
        k = len(self.coefficients)
        if isinstance(self.table, MixtureTable):
            drawn = draw_supports(key, blocks, atoms=self.dictionary.shape[1], size=k)
            positions, signs, sizes = (
                drawn.positions,
                drawn.signs,
                self.table.sizes(key, blocks, jnp),
            )
        else:
            positions, values = self.table.entries(key, blocks, jnp)
            signs, sizes = jnp.sign(values).astype(jnp.float32), jnp.abs(values)
            if self.random_signs:
                bits = materialize(threefry(key, blocks[:, None], self.table.slots[None])[1] & 1)
                signs = 1 - 2 * bits.astype(jnp.float32)
        room = (0, 0), (0, self.support_size - k)
        return Supports(blocks, *(jnp.pad(x, room) for x in (positions, signs, sizes)))

    def planted_slots(self, supports: Supports) -> jax.Array:
        if not self.has_spare_places:
            return super().planted_slots(supports)
        assert supports.sizes is not None
        return supports.sizes[:, : self.sparsity] > 0
