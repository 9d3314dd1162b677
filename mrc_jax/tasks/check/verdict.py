"""The verdict, as a function of the evidence alone.

Each verdict needs positive evidence, so a weak budget or optimizer can only leave it inconclusive.
"""

import enum
import math
from typing import Literal, NamedTuple

#: The evidence is looked at after every round, so each bound may fail with only this chance.
RISK = 1e-4
#: An event never seen in N samples has probability under this over N, at 97.5%. Upper bounds allow
#: for that many of the worst kind, all pulling one atom one way.
UNSEEN = -math.log(0.025)

#: What a verdict rests on. The docs' page on the method describes each.
Kind = Literal["proof", "enumeration", "certificate", "ascents", "pooled step"]


class Verdict(enum.StrEnum):
    """The answer of a check. Members equal their names as strings."""

    LOCAL_MAXIMUM = "local_maximum"
    NOT_LOCAL_MAXIMUM = "not_local_maximum"
    INCONCLUSIVE = "inconclusive"


class Evidence(NamedTuple):
    """What has been shown of the maximum that ascents from beside D lead to.

    Attributes:
        kind: How it was shown.
        lower: Its worst atom is at least this far from D's.
        upper: And at most this far.
        rises: Whether f rises on the way there, so that no nearer maximum was jumped over.
    """

    kind: Kind = "ascents"
    lower: float = 0.0
    upper: float = math.inf
    rises: bool = False

    def verdict(self, tolerance: float) -> Verdict:
        near, far = self.upper < tolerance, self.rises and self.lower > tolerance
        if near == far:
            return Verdict.INCONCLUSIVE
        return Verdict.LOCAL_MAXIMUM if near else Verdict.NOT_LOCAL_MAXIMUM
