"""`tail_probability` beside the exact tail of Dirac + Hadamard: python benchmarks/tail.py"""

import math

import numpy as np
from scipy import stats
from timing import print_machine, print_table

import mrc_jax as mrc

M = 4096
#: S, and the threshold in steps of 1 / √(mS).
CASES = [(256, 18.5), (256, 100.5), (256, 221.5), (1024, 37.5), (1024, 250.5), (1024, 475.5)]


def exact(sparsity: int, steps: float) -> float:
    """The sum has a hypergeometric number of terms, each one step with a random sign."""
    terms = np.arange(sparsity + 1)
    beyond = 2 * stats.binom.sf((terms + steps) // 2, terms, 0.5)
    return stats.hypergeom.pmf(terms, 2 * M, M, sparsity) @ beyond


def row(sparsity: int, steps: float) -> list[object]:
    dictionary, c = mrc.dictionaries.dirac_hadamard(M), mrc.coefficients.flat(sparsity)
    tail = mrc.tail_probability(dictionary, c, threshold=steps / math.sqrt(M * sparsity))
    truth = exact(sparsity, steps)
    error, width = tail.mean / truth - 1, tail.half_width / truth
    return [sparsity, truth, f"{error:+.1%}", f"{width:.1%}", tail.seconds]


def main() -> None:
    print_machine("jax")
    header = ["S", "exact", "error", "half-width", "seconds"]
    print_table("Tails", header, (row(*case) for case in CASES))


if __name__ == "__main__":
    main()
