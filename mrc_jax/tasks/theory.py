"""What Theorem 1 of Shakeri and Bajwa, and Schnass's older condition, promise for a problem."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from mrc_jax.engine.devices import DeviceChoice
from mrc_jax.engine.problem import Problem
from mrc_jax.engine.reduction import start_engine
from mrc_jax.engine.worst_case import never_fails
from mrc_jax.model.bounds import PROOF_MARGIN
from mrc_jax.model.coefficients import flat
from mrc_jax.model.dense import as_dictionary
from mrc_jax.model.dictionary import welch_bound
from mrc_jax.model.geometry import average_coherences, norm_and_rank, require_geometry_memory
from mrc_jax.model.laws import Coefficients, require_one_sequence
from mrc_jax.tasks import registry
from mrc_jax.tasks.options import ModelOptions
from mrc_jax.tasks.results import Callback, Result, common_fields, table


@dataclasses.dataclass(frozen=True)
class Condition:
    """A sufficient condition for a local maximum at D.

    Attributes:
        holds: Whether the gap is wide enough and every other hypothesis is met.
        margin: Δ: the gap c_S − c_{S+1}, less what the condition asks of it.
        radius: The radius (9) within which D is the maximum, or zero unless it holds.
        max_flat_sparsity: The largest S for which it holds with flat coefficients.
        unmet: Each hypothesis that fails, in words.
    """

    holds: bool
    margin: float
    radius: float
    max_flat_sparsity: int
    unmet: tuple[str, ...]

    def __str__(self) -> str:
        if self.holds:
            verdict = f"holds with margin {self.margin:.3g}, within radius {self.radius:.3g}"
        else:
            verdict = f"says nothing: {'; '.join(self.unmet)}"
        reach = (
            f"flat S up to {self.max_flat_sparsity:,}" if self.max_flat_sparsity else "no flat S"
        )
        return f"{verdict} (it admits {reach})"


@dataclasses.dataclass(frozen=True)
class NuCondition:
    """Theorem 1's hypothesis ν ≤ μ √(log p / p), tested on `flipped_nu`."""

    holds: bool
    margin: float
    bound: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guarantees(Result):
    """The result of `guarantees`.

    Attributes:
        mu: The coherence, max |G_ij| over i ≠ j.
        coherent_pair: Two atoms that attain it. None for one atom, and for a large dictionary
            whose μ was known without a search.
        welch_bound: The least μ that an m x p dictionary can have.
        nu: The average coherence, max |Σ_{j≠i} G_ij| / (p − 1), as stored.
        flipped_nu: The smallest ν found by flipping the signs of atoms.
        norm: √B, the largest singular value.
        rank: The rank, or None for a large operator that declares none.
        nu_condition: The first of Theorem 1's two conditions.
        theorem: Theorem 1 as a whole. Its margin is that of the second condition, (8).
        schnass: Schnass's condition.
        certain_flat_sparsity: The largest S up to which it is proved that, with flat
            coefficients, no sample fails.
    """

    mu: float
    coherent_pair: tuple[int, int] | None
    welch_bound: float
    nu: float
    flipped_nu: float
    norm: float
    rank: int | None
    nu_condition: NuCondition
    theorem: Condition
    schnass: Condition
    certain_flat_sparsity: int

    def summary(self) -> str:
        """Returns the findings without the problem's description."""
        return table(self._rows())

    def _rows(self) -> list[tuple[str, object]]:
        nu = f"{self.nu:.4g} as stored, {self.flipped_nu:.4g} flipped"
        safe = self.certain_flat_sparsity
        pair = ", for atoms {} and {}".format(*self.coherent_pair) if self.coherent_pair else ""
        return [
            ("mu", f"{self.mu:.4g}{pair}  (Welch bound {self.welch_bound:.4g})"),
            ("nu", f"{nu}  (Theorem 1 allows {self.nu_condition.bound:.4g})"),
            ("sqrt(B), rank", f"{self.norm:.4g}, {self.rank or 'unknown'}"),
            ("Theorem 1", self.theorem),
            ("Schnass", self.schnass),
            ("never fails", f"for flat S up to {safe:,}" if safe else "not proved for any flat S"),
        ]


@registry.GUARANTEES.implemented_by
def guarantees(
    dictionary: ArrayLike,
    coefficients: ArrayLike,
    *,
    sparsity: int | None = ModelOptions.sparsity,
    noise: float = ModelOptions.noise,
    device: DeviceChoice = ModelOptions.device,
    batch_size: int | None = ModelOptions.batch_size,
    callback: Callback | None = None,
) -> Guarantees:
    """Evaluates the conditions under which D is proved to be a local maximum.

    Both ask for a gap c_S − c_{S+1}: Theorem 1 for more than 26 μ √(log p), and Schnass for more
    than 2 μ ‖c‖₁. They are sufficient, and far from necessary. Nothing is sampled, so there are
    no batches and no progress.

    Example:
        >>> from mrc_jax import coefficients, dictionaries
        >>> g = guarantees(dictionaries.dirac_hadamard(2**26), coefficients.flat(5000))
        >>> g.theorem.holds, g.theorem.max_flat_sparsity, g.schnass.max_flat_sparsity
        (True, 5304, 4095)
    """
    options = ModelOptions.of(locals())
    require_one_sequence(coefficients, "what theory guarantees")
    with start_engine(options.device, options.batch_size) as engine:
        source = as_dictionary(dictionary, "dictionary")
        require_geometry_memory(source)
        problem = Problem.checked(
            engine.device, source, coefficients, options.sparsity, options.noise
        )
        mu, (nu, flipped_nu) = problem.coherence(), average_coherences(problem.dictionary)
        norm, rank = norm_and_rank(problem.dictionary)
        pair = _coherent_pair(problem)
        certain = 0 if options.noise else _certain_flat_sparsity(problem, mu)
    (m, p), size = problem.dictionary.shape, problem.sparsity
    bound = mu * math.sqrt(math.log(p) / p)
    nu_condition = NuCondition(flipped_nu <= bound + PROOF_MARGIN / p, bound - flipped_nu, bound)
    gap, theorem_gap, schnass_gap = _gaps(problem, mu)

    def condition(needed: float, flat_limit: float, unmet: list[str]) -> Condition:
        """`flat_limit` is the 1/S at which flat coefficients' margin reaches zero."""
        flat = math.ceil(1 / max(flat_limit * (1 + PROOF_MARGIN), 1 / (p + 0.5))) - 1
        flat, margin = 0 if unmet else flat, gap - needed
        if margin <= PROOF_MARGIN * gap:
            unmet = [*unmet, f"the gap c_S - c_(S+1) is {gap:.3g} and must exceed {needed:.3g}"]
            return Condition(False, margin, 0.0, flat, tuple(unmet))
        spread = np.log(25 * p**2 * size * norm / (margin * problem.planted_sum))
        radius = 0.0 if unmet else margin / (1 + 3 * math.sqrt(spread))
        return Condition(not unmet, margin, radius, flat, tuple(unmet))

    noisy = ["it assumes no noise"] if options.noise else []
    others = (
        [] if nu_condition.holds else [f"nu is {flipped_nu:.3g} and may be {bound:.3g} at most"]
    )
    if rank != m:
        others.append(f"the rank is {rank or 'not declared'} and must be m = {m}")
    return Guarantees(
        mu=mu,
        coherent_pair=pair,
        welch_bound=welch_bound(m, p),
        nu=nu,
        flipped_nu=flipped_nu,
        norm=norm,
        rank=rank,
        nu_condition=nu_condition,
        theorem=condition(theorem_gap, theorem_gap**2, noisy + others),
        schnass=condition(schnass_gap, 2 * mu, noisy),
        certain_flat_sparsity=certain,
        **common_fields(engine, options, problem, 0),
    )


def quick_margins(
    dictionary: ArrayLike,
    coefficients: Coefficients | None,
    sparsity: int | None,
    device: DeviceChoice,
    samples: int,
) -> dict[str, float]:
    """Returns μ and any margins, unless they would cost more than `samples` samples did."""
    with start_engine(device, None) as engine:
        c = flat(1) if coefficients is None else coefficients
        problem = Problem.checked(engine.device, dictionary, c, sparsity)
        if not problem.knows_coherence(samples):
            return {}
        mu = problem.coherence()
    if coefficients is None or problem.law is not None:
        return {"mu": mu}
    gap, theorem_gap, schnass_gap = _gaps(problem, mu)
    return {"mu": mu, "theorem_margin": gap - theorem_gap, "schnass_margin": gap - schnass_gap}


def _coherent_pair(problem: Problem) -> tuple[int, int] | None:
    searched = problem.dictionary.known.mu is None or problem.placement.pays(0)
    if problem.dictionary.shape[1] == 1 or not searched:
        return None
    atoms, overlaps = problem.placement.neighbours()
    first = int(np.argmax(np.abs(overlaps)))
    # If all atoms are orthogonal, any two will do.
    low, high = sorted((first, int(atoms[first])) if overlaps[first] else (0, 1))
    return low, high


def _certain_flat_sparsity(problem: Problem, mu: float) -> int:
    """Searches upwards from what μ proves. A pair's worst case only grows with S."""
    p = problem.dictionary.shape[1]
    low, step = min(int((1 - 4 * PROOF_MARGIN) / (2 * max(mu, 0.5 / (p + 1))) + 0.5), p), 1
    high = p + 1 if problem.placement.pays(0) else low + 1
    while high - low > 1:
        size = min(low + step, (low + high) // 2)
        if never_fails(dataclasses.replace(problem, coefficients=flat(size), sparsity=size), 0):
            low, step = size, 2 * step
        else:
            high = size
    return low


def _gaps(problem: Problem, mu: float) -> tuple[float, float, float]:
    """Returns c_S − c_{S+1}, and what Theorem 1 and Schnass's condition each ask of it."""
    c, p = problem.coefficients, problem.dictionary.shape[1]
    return problem.gap, 26 * mu * math.sqrt(math.log(p)), 2 * mu * float(c.sum())
