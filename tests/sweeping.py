"""What the tests of sweeps share."""

import csv
from pathlib import Path

import pytest

#: These say how a row was made, and not what it found.
INCIDENTAL = ("seconds", "time", "device", "host", "batch_size")


def read_table(folder):
    with Path(folder, "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_same_tables(first, second):
    """Two folders hold the same rows and columns in the same order, with numbers to rounding."""
    ours, theirs = read_table(first), read_table(second)
    assert len(ours) == len(theirs) > 0
    for a, b in zip(ours, theirs, strict=True):
        assert list(a) == list(b)
        for name in a.keys() - INCIDENTAL:
            if a[name] != b[name]:
                assert float(a[name]) == pytest.approx(float(b[name]), rel=2e-5), (name, a, b)
