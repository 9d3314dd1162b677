"""The prime lengths for which Alltop's frame exists."""

import itertools
import math

_MIN_ALLTOP_PRIME = 5


def find_nearest_alltop_prime(length: float) -> int:
    """Returns the prime of 5 or more that is nearest to `length`; the smaller one in a tie."""
    start = max(math.floor(length), _MIN_ALLTOP_PRIME)
    lower = next(filter(_is_prime, itertools.count(start, -1)))
    upper = next(filter(_is_prime, itertools.count(start + 1)))
    return lower if length - lower <= upper - length else upper


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))
