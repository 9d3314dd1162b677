"""Laws for x in which the coefficients differ from one signal to the next.

A signal's *planted* atoms are those of its S largest coefficients, or all that it has if they are
fewer. With s° their signs, each law knows A = E[x s°ᵀ] exactly, so that the planted response
⟨DA, Ψ⟩ need not be sampled.
"""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.base.memory import require_memory
from mrc_jax.base.validation import (
    InputError,
    real,
    real_array,
    require_fit,
)
from mrc_jax.model import coefficients

#: A mixture's weights are whole multiples of one over this.
WEIGHT_STEPS = 2**32
# Gauss-Legendre nodes on each piece of a range of ratios. The pieces halve towards one, where a
# long sequence changes within 1 / k.
_NODES = 16


class Law(abc.ABC):
    """A law for x. Tasks take one wherever they take c.

    Build one with `random_geometric`, `mixture` or `from_codes`. No other subclass can be drawn.

    Attributes:
        name: What results call it.
    """

    name: str
    #: Whether each non-zero's sign is drawn afresh.
    random_signs: bool = True

    @property
    @abc.abstractmethod
    def envelope(self) -> np.ndarray:
        """(k,) no signal's i-th largest coefficient exceeds entry i, and none has more than k."""

    @property
    @abc.abstractmethod
    def counts(self) -> np.ndarray:
        """(k + 1,) the chance of each number of non-zeros."""

    @property
    @abc.abstractmethod
    def longest(self) -> float:
        """The largest ‖x‖."""

    @property
    def max_l1_norm(self) -> float:
        """An upper bound on ‖x‖₁."""
        return min(float(self.envelope.sum()), len(self) ** 0.5 * self.longest)

    @property
    def min_probability(self) -> float:
        """The probability of its rarest code or part, or zero if that is unknown."""
        return 0.0

    def get_default_sparsity(self) -> int:
        """Returns the S that applies if the user gives none."""
        return len(self)

    @property
    @abc.abstractmethod
    def sequences(self) -> list[np.ndarray]:
        """Sets of magnitudes such that each signal's lie within one, or none if they are many."""

    @abc.abstractmethod
    def planted_weights(self, sparsity: int, atoms: int) -> np.ndarray:
        """Returns the diagonal of A: (p,), or (1,) if all atoms are alike."""

    def planted_columns(
        self, sparsity: int, rows: int, atom_count: int | None = None
    ) -> Iterator[np.ndarray]:
        """Yields Aᵀ, that many `rows` at a time. It is for kept signs: else A is diagonal."""
        raise NotImplementedError

    def require_fit(self, shape: tuple[int, int]) -> None:
        """Refuses a dictionary whose atoms it cannot be drawn on."""
        require_fit(shape, None, len(self), None)

    @property
    def digest(self) -> str:
        """A hash of all that decides its samples, as the kernel sees them."""
        contents = hashlib.sha256(f"{type(self).__name__} {self.random_signs}".encode())
        for array in self._arrays:
            contents.update(array.astype("<f4" if array.dtype.kind == "f" else "<i8").tobytes())
        return contents.hexdigest()[:32]

    @property
    @abc.abstractmethod
    def _arrays(self) -> Iterable[np.ndarray]: ...

    def __len__(self) -> int:
        """k, the most non-zeros that a signal can have."""
        return len(self.envelope)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        raise TypeError(f"{self.name} is a law, and has no one sequence c")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, k={len(self)})"


#: What a task takes for x: one sequence c, or a law.
Coefficients: TypeAlias = ArrayLike | Law


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mixture(Law):
    """Each signal draws a row and a ratio r, and has c_i ∝ row_i · rⁱ at uniform places.

    Attributes:
        rows: (n, k) sequences of unit length, padded with zeros.
        ratios: (n, 2) the range in which each row's r is uniform.
        steps: (n,) each row's weight, in `WEIGHT_STEPS`.
    """

    name: str
    rows: np.ndarray
    ratios: np.ndarray
    steps: np.ndarray

    @property
    def decays(self) -> bool:
        return bool(np.any(self.ratios != 1))

    @functools.cached_property
    def envelope(self) -> np.ndarray:
        # The length of the undivided sequence grows with r, and so does each of its entries.
        low, high = (self.rows * r[:, None] ** np.arange(self.rows.shape[1]) for r in self.ratios.T)
        bounds = high / np.linalg.norm(low, axis=1, keepdims=True)
        return np.minimum(bounds.max(axis=0), np.arange(1, self.rows.shape[1] + 1) ** -0.5)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(np.count_nonzero(self.rows, axis=1), self.steps / WEIGHT_STEPS)

    @property
    def longest(self) -> float:
        return 1.0

    @property
    def min_probability(self) -> float:
        return int(self.steps.min()) / WEIGHT_STEPS

    @property
    def sequences(self) -> list[np.ndarray]:
        return [] if self.decays else [row[row > 0] for row in self.rows]

    def planted_weights(self, sparsity: int, atoms: int) -> np.ndarray:
        return np.array([self._mean[:sparsity].sum() / atoms])

    @functools.cached_property
    def _mean(self) -> np.ndarray:
        means = np.array(list(map(_mean_sequence, self.rows, *self.ratios.T)))
        return self.steps / WEIGHT_STEPS @ means

    @property
    def _arrays(self) -> Iterable[np.ndarray]:
        return self.rows, self.ratios, self.steps


def random_geometric(count: int, ratio: tuple[float, float] = (0.9, 1.0)) -> Law:
    """Returns the law of c_i ∝ rⁱ, i = 1, ..., count, with r uniform in `ratio` for each signal.

    Example:
        >>> random_geometric(8, ratio=(0.9, 1.0))
        Mixture(name='random-geometric:8,ratio=0.9..1', k=8)
    """
    if np.shape(ratio) != (2,):
        raise InputError(
            f"ratio must be a range such as (0.9, 1.0), got {ratio!r}; geometric takes one ratio"
        )
    low, high = (real("ratio", end, 0, 1, strict=True) for end in ratio)
    if low > high:
        raise InputError(f"ratio must give its lower end first, as in ({high:g}, {low:g})")
    row = coefficients.flat(count)
    name = f"random-geometric:{len(row)},ratio={low:.12g}..{high:.12g}"
    if low == high:
        row, low, high = coefficients.checked(coefficients.geometric(count, low)), 1.0, 1.0
    return Mixture(name, row[None], np.array([[low, high]]), np.array([WEIGHT_STEPS]))


def mixture(parts: Iterable[Coefficients], weights: ArrayLike | None = None) -> Law:
    """Returns the law in which each signal draws one of `parts`, in proportion to its weight.

    A part is a sequence c, a `random_geometric` or another mixture. By default they weigh the same.

    Example:
        >>> mixture([coefficients.flat(3), coefficients.flat(5)], weights=[2, 1])
        Mixture(name='2*flat:3+flat:5', k=5)
    """
    if not isinstance(parts, Iterable) or isinstance(parts, str):
        raise InputError(f"a mixture takes a list, such as [flat(3), flat(4)], got {parts!r}")
    if not (laws := list(map(_as_mixture, parts))):
        raise InputError("a mixture needs one part at least, such as [flat(3), flat(4)]")
    shares = np.ones(len(laws)) if weights is None else real_array(weights, "weights")
    if shares.shape != (len(laws),):
        raise InputError(f"weights must have one number for each of the {len(laws)} parts")
    shares = np.array([real("weights", share, 0) for share in shares.tolist()])
    if not shares.any():
        raise InputError("weights must include one that is not zero")

    each = np.concatenate([w / shares.max() * x.steps for w, x in zip(shares, laws, strict=True)])
    edges = np.round(np.cumsum(each) / each.sum() * WEIGHT_STEPS).astype(np.int64)
    steps, length = np.diff(edges, prepend=0), max(map(len, laws))
    if np.any((steps == 0) & (each > 0)):
        raise InputError(f"weights must be zero, or at least {1 / WEIGHT_STEPS:.1g} of their sum")
    require_memory(48 * len(each) * length, f"a mixture of {len(each)} sequences")
    rows = np.vstack([np.pad(x.rows, ((0, 0), (0, length - len(x)))) for x in laws])[steps > 0]
    names = [f"{w:g}*" * bool(w != 1) + x.name for w, x in zip(shares, laws, strict=True)]
    plain = len(names) <= 8 and not any("+" in x.name or " " in x.name for x in laws)
    return Mixture(
        "+".join(names) if plain else f"mixture of {len(rows)} sequences",
        rows[:, rows.any(axis=0)],
        np.vstack([x.ratios for x in laws])[steps > 0],
        steps[steps > 0],
    )


def require_one_sequence(value: Coefficients, theory: str) -> None:
    """Refuses a law, for a task whose `theory` is about one c."""
    if isinstance(value, Law):
        raise InputError(
            f"{theory} is about one fixed c, and {value.name} draws c for each signal; give one"
            f" sequence, such as flat:{len(value)}"
        )


def _as_mixture(part: Coefficients) -> Mixture:
    if isinstance(part, Mixture):
        return part
    if isinstance(part, Law):
        raise InputError(f"{part.name} cannot be mixed; stack the codes, and call from_codes once")
    c = coefficients.checked(part)
    name = f"flat:{len(c)}" if c[0] == c[-1] else f"{len(c)} coefficients"
    return Mixture(name, c[None], np.ones((1, 2)), np.array([WEIGHT_STEPS]))


def _mean_sequence(row: np.ndarray, low: float, high: float) -> np.ndarray:
    """Returns the mean of c over the ratio, to float64's rounding."""
    if low == high:
        return row
    cuts = np.unique(
        np.clip([low, *(1 - 0.5 ** np.arange(len(row).bit_length() + 2)), high], low, high)
    )
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    total = np.zeros(len(row))
    for start, width in zip(cuts, np.diff(cuts), strict=False):
        c = row * (start + width * (nodes[:, None] + 1) / 2) ** np.arange(len(row))
        total += width / 2 * weights @ (c / np.linalg.norm(c, axis=1, keepdims=True))
    return total / (high - low)
