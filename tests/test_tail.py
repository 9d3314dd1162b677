"""`tail_probability` against closed forms and enumeration."""

import numpy as np
import pytest
from reference import PLANE, arrangements, assert_agrees, random_dictionary, unit
from scipy import special, stats

import mrc_jax as mrc
from mrc_jax.coefficients import flat


def hadamard_log_tail(m, sparsity, steps):
    """log P(|Z| > steps / √(mS)): a hypergeometric number of equal terms with random signs."""
    terms, ups = np.ogrid[: sparsity + 1, : sparsity + 1]
    logs = stats.hypergeom.logpmf(terms, 2 * m, m, sparsity) + stats.binom.logpmf(ups, terms, 0.5)
    return special.logsumexp(logs[np.abs(2 * ups - terms) > steps])


def enumerated_sums(matrix, c, atom):
    overlaps = matrix[:, atom] @ matrix * (np.arange(matrix.shape[1]) != atom)
    return np.abs(arrangements(matrix.shape[1], c, 1)[0] @ overlaps)


@pytest.mark.parametrize(
    ("sparsity", "steps"), [(256, 18.5), (256, 100.5), (256, 221.5), (1024, 37.5), (1024, 475.5)]
)
@pytest.mark.slow_after(1)
def test_dirac_hadamard_from_a_tenth_down_to_1e_100(sparsity, steps):
    truth = np.exp(hadamard_log_tail(4096, sparsity, steps))
    threshold = steps / np.sqrt(4096 * sparsity)
    tail = mrc.tail_probability(
        mrc.dictionaries.dirac_hadamard(4096), flat(sparsity), threshold=threshold
    )
    assert tail.resolved
    assert abs(tail.mean - truth) < min(4.5 * tail.stderr, 0.1 * truth)
    assert tail.hoeffding_bound == pytest.approx(2 * np.exp(-(threshold**2) * 4096 / 2))
    spare = threshold - np.sqrt(8192) / 8191
    assert tail.lemma_bound == pytest.approx(4 * np.exp(-(spare**2) * 4096 / 144))


def test_a_probability_below_float64s_range_keeps_its_logarithm():
    dictionary, steps = mrc.dictionaries.dirac_hadamard(4096), 900.5
    tail = mrc.tail_probability(dictionary, flat(1024), threshold=steps / 2048, samples=30_000)
    assert tail.log10_mean == pytest.approx(
        hadamard_log_tail(4096, 1024, steps) / np.log(10), abs=0.1
    )
    assert tail.mean == 0 < tail.high
    assert tail.log10_low < tail.log10_mean < tail.log10_high
    assert "10^-" in str(tail)


@pytest.mark.parametrize(
    ("matrix", "c"),
    [
        (random_dictionary(6, 10), unit([4, 3, 2, 1])),
        (random_dictionary(4, 6), unit([6, 5, 4, 3, 2, 1])),
        (random_dictionary(30, 150), unit([3, 2])),
    ],
)
def test_gaussian_dictionaries_match_enumeration(matrix, c):
    sums = enumerated_sums(matrix, c, 3)
    for threshold in sums.max() * np.array([0, 0.3, 0.7, 0.9, 0.999]):
        tail = mrc.tail_probability(matrix, c, atom=3, threshold=threshold, samples=20_000)
        assert tail.resolved
        assert_agrees(tail, np.mean(sums > threshold + 1e-12))


@pytest.mark.parametrize("samples", [3000, 10_000])
@pytest.mark.slow
def test_intervals_cover_when_rare_supports_dominate(samples):
    matrix, c = random_dictionary(400, 100), unit([3, 2])
    matrix[:, 1] = unit(matrix[:, 0] + matrix[:, 1])
    dictionary, truth = (
        mrc.dictionaries.from_array(matrix),
        np.mean(enumerated_sums(matrix, c, 0) > 0.13),
    )
    tails = [
        mrc.tail_probability(dictionary, c, threshold=0.13, samples=samples, seed=seed)
        for seed in range(100)
    ]
    assert np.mean([tail.low <= truth <= tail.high for tail in tails]) >= 0.9
    assert all(tail.low > 0 for tail in tails)  # None is the fallback, which begins at zero.


def test_too_few_samples_give_only_hoeffdings_bound():
    tail = mrc.tail_probability(
        random_dictionary(400, 100), unit([3, 2]), threshold=0.1, samples=30
    )
    assert (tail.resolved, tail.low) == (False, 0)
    assert tail.high == pytest.approx(min(tail.hoeffding_bound, 1))
    assert "not resolved" in str(tail)


def test_float32_does_not_decide_a_tie_with_the_threshold():
    rotation = np.linalg.qr(random_dictionary(16, 16))[0]
    rounded = (rotation @ np.asarray(mrc.dictionaries.dirac_hadamard(16))).astype(np.float32)
    tail = mrc.tail_probability(rounded, flat(4), threshold=0.25, samples=20_000)
    assert_agrees(tail, np.exp(hadamard_log_tail(16, 4, 2)))


def test_a_threshold_that_nothing_exceeds_gives_exactly_zero():
    tail = mrc.tail_probability(PLANE, [0.8, 0.6], atom=2, threshold=1.0)
    assert (tail.mean, tail.high, tail.resolved) == (0, 0, True)


def test_the_form_and_the_batch_change_nothing():
    operator, options = mrc.dictionaries.dirac_dct(100), {"threshold": 0.4, "samples": 2000}
    first = mrc.tail_probability(operator, flat(20), **options)
    second = mrc.tail_probability(np.asarray(operator), flat(20), batch_size=99, **options)
    assert (first.mean, first.high) == pytest.approx((second.mean, second.high), rel=1e-6)
