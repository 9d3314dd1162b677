"""Each atom's rates, against enumeration."""

import csv
import json

import numpy as np
import pytest
from reference import draw_signals, every_x, random_dictionary, threshold, unit
from test_laws import CODES

import mrc_jax as mrc
from mrc_jax.coefficients import flat, from_codes, mixture
from mrc_jax.engine import atom_counts
from mrc_jax.engine.statistics import share_intervals

D = random_dictionary(5, 8, seed=4)


def exact_rates(dictionary, x, chances, sparsity):
    responses = x @ dictionary.T @ dictionary
    _, _, planted, chosen = threshold(x, responses, sparsity)
    rivals = np.eye(x.shape[1])[np.argmax(np.abs(responses) * (chosen & ~planted), axis=1)]
    rates = {
        "usage": chances @ chosen,
        "miss_rate": chances @ (planted & ~chosen) / (chances @ planted),
        "false_alarm_rate": chances @ (chosen & ~planted) / (chances @ ~planted),
    }
    return rates, (chances[:, None] * (planted & ~chosen)).T @ rivals


def assert_rates(report, rates):
    for name, expected in rates.items():
        stderr = (getattr(report, f"{name}_high") - getattr(report, f"{name}_low")) / 3.92
        assert np.all(np.abs(getattr(report, name) - expected) < 4.5 * stderr), name


@pytest.mark.parametrize("name", ["fixed", "dense", "mixture", "codes"])
@pytest.mark.slow_after(1)
def test_rates_agree_with_enumeration(name):
    c, longer = unit([3, 2, 2]), unit([9, 7, 3, 2, 1])
    law, sparsity, (x, chances) = {
        "fixed": (c, 3, every_x(8, [c], [1])),
        "dense": (longer, 2, every_x(8, [longer], [1])),
        "mixture": (mixture([flat(1), c]), 3, every_x(8, [flat(1), c], [1, 1])),
        "codes": (from_codes(CODES[CODES.any(axis=1)]), 3, (CODES[CODES.any(axis=1)], None)),
    }[name]
    chances = np.full(len(x), 1 / len(x)) if chances is None else chances
    report = mrc.atom_report(D, law, sparsity=sparsity, samples=200_000)
    rates, displaced = exact_rates(D, x, chances, sparsity)
    assert_rates(report, rates)
    assert report.usage.sum() == pytest.approx(sparsity)
    missed = displaced.any(axis=1)
    assert np.all(displaced[np.arange(8), report.confuser] >= 0.9 * displaced.max(axis=1))
    np.testing.assert_array_equal(report.confuser < 0, ~missed)
    overlaps = np.abs(D.T @ D - np.eye(8))
    np.testing.assert_array_equal(report.neighbour, overlaps.argmax(axis=1))
    np.testing.assert_allclose(report.coherence, overlaps.max(axis=1), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dictionary", "c", "noise"),
    [
        (mrc.dictionaries.dirac_hadamard(16), flat(4), 0),
        (mrc.dictionaries.dirac_hadamard(16), unit([1, 1, 1, 1, 1e-3**0.5]), 0),
        (mrc.dictionaries.gaussian(40, 700), flat(20), 0),
        (mrc.dictionaries.gaussian(20, 30), flat(4), 0.1),
        (unit(np.c_[np.eye(3), [1, 1e-3, 0], [0, 1, 0]]), flat(2), 0),
    ],
)
@pytest.mark.parametrize("samples", [40_000, 40_001])
def test_misses_add_up_to_the_estimate_s(dictionary, c, noise, samples):
    """They see the same samples, and settle close calls and ties alike."""
    options = {"noise": noise, "samples": samples}
    report, estimate = (
        mrc.atom_report(dictionary, c, **options),
        mrc.estimate(dictionary, c, **options),
    )
    # An atom's usage is a mean of its two rates, weighted by how often it was planted.
    planted = (report.usage - report.false_alarm_rate) / (
        1 - report.miss_rate - report.false_alarm_rate
    )
    assert planted @ report.miss_rate / len(c) == pytest.approx(estimate.atom_miss_rate.mean, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("c", [flat(4), unit([np.pi, 3, 1, 1])])
def test_ties_favour_no_atom(c):
    """Every atom of Dirac + Hadamard is like every other, on a lattice or off it."""
    report = mrc.atom_report(mrc.dictionaries.dirac_hadamard(16), c, samples=100_000)
    assert_rates(report, {"false_alarm_rate": report.false_alarm_rate.mean(), "usage": 4 / 32})


@pytest.mark.slow
@pytest.mark.parametrize("samples", [400, 43])
def test_intervals_cover(samples):
    c = unit([3, 3, 2, 2])
    dictionary = mrc.dictionaries.from_array(random_dictionary(16, 8, seed=2))
    rates, _ = exact_rates(np.asarray(dictionary), *every_x(8, [c], [1]), 4)
    reports = [mrc.atom_report(dictionary, c, samples=samples, seed=seed) for seed in range(500)]
    for name, truth in rates.items():
        low, high = (
            np.array([getattr(r, name + end) for r in reports]) for end in ("_low", "_high")
        )
        assert np.mean((low <= truth[None]) & (truth[None] <= high), axis=0).min() >= 0.92


def test_many_pairs_keep_the_frequent_ones_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(atom_counts, "_EXACT_PAIRS", 0)
    rng, p = np.random.default_rng(0), 500
    total = atom_counts.Displacements(p, [])
    for _ in range(40):
        atoms = rng.integers(p - 1, size=20_000)
        rivals = np.where(rng.random(20_000) < 0.05, atoms + 1, rng.integers(p, size=20_000))
        total += atom_counts.Displacements(p, [np.unique(atoms * p + rivals, return_counts=True)])
        assert sum(len(pairs) for pairs, _ in total.parts) <= 128 * p
    assert total.most_frequent().tolist() == [*range(1, p), -1]


def test_given_signals_have_a_usage_and_unused_atoms():
    dictionary = np.eye(6)
    signals = np.pad(draw_signals(np.eye(5), flat(2), 3000, 0.05), ((0, 0), (0, 1)))
    report = mrc.atom_report(dictionary, signals=signals, sparsity=2)
    expected = (np.argsort(np.argsort(-np.abs(signals))) < 2).mean(axis=0)
    np.testing.assert_allclose(report.usage, expected)
    assert (report.unused_atoms, report.miss_rate, report.confuser) == ((5,), None, None)
    assert "unused atoms    1: 5" in str(report)
    runs = np.repeat(signals[:60], 50, axis=0) * np.linspace(1, 2, 3000)[:, None]
    clustered = mrc.atom_report(dictionary, signals=runs, sparsity=2)
    widths = [np.mean((r.usage_high - r.usage_low)[:5]) for r in (report, clustered)]
    assert widths[1] > 4 * widths[0]


@pytest.mark.slow
def test_the_command_writes_a_table_and_a_figure(run, tmp_path):
    status, output, _ = run("atoms gaussian:20x30 -S 3 --csv a.csv --plot a.pdf --json")
    with open("a.csv") as file:
        rows = list(csv.DictReader(file))
    assert status == 0
    assert [float(row["miss_rate"]) for row in rows] == json.loads(output)["miss_rate"]
    assert (tmp_path / "a.pdf").stat().st_size
    assert "most missed     atom" in run("atoms gaussian:20x30 -S 3")[1]
    assert run("atoms gaussian:20x30 -S 3 --csv a.npy")[0] == 2


@pytest.mark.slow
@pytest.mark.parametrize(("second_coefficient", "expected"), [(0, (1, 2, 3)), (0.3, (2, 3))])
def test_atom_with_zero_response_is_unused(second_coefficient, expected):
    codes = [[1, 0, 0, 0], [0, 0, 0, 0], [1, second_coefficient, 0, 0]]
    report = mrc.atom_report(np.eye(4), from_codes(codes), sparsity=2, samples=512)
    assert report.unused_atoms == expected


@pytest.mark.parametrize(
    ("dictionary", "c", "noise"),
    [(D, unit([3, 2, 2]), 0), (D, flat(4), 0.1), (mrc.dictionaries.dirac_hadamard(16), flat(8), 0)],
)
@pytest.mark.slow_after(1)
def test_each_additional_sample_extends_the_same_stream(dictionary, c, noise):
    """Sample counts that end inside a block add S uses each."""
    sample_counts = np.arange(1000, 1010)
    reports = [mrc.atom_report(dictionary, c, noise=noise, samples=n) for n in sample_counts]
    use_counts = np.array([report.usage * report.samples for report in reports])
    added_uses = np.diff(use_counts, axis=0).round(6)
    assert set(added_uses.ravel()) == {0, 1}
    assert set(added_uses.sum(axis=1)) == {len(c)}


def test_partial_block_is_weighted_by_its_sample_count():
    """With R = 2 and 7 samples, the blocks have the weights 1, 1, 1 and 1/2."""
    reports = [mrc.atom_report(D, unit([3, 2, 2]), samples=n) for n in (2, 4, 6, 7)]
    use_counts = np.diff([report.usage * report.samples for report in reports], axis=0, prepend=0)
    weights, means = np.array([1, 1, 1, 0.5]), use_counts / np.array([[2], [2], [2], [1]])
    expected = share_intervals(np.full(8, weights.sum()), weights @ means, weights @ means**2)
    last = reports[-1]
    np.testing.assert_allclose([last.usage, last.usage_low, last.usage_high], expected, atol=1e-9)
