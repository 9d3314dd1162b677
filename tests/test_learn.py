"""Learning from signals, against plain NumPy and known dictionaries."""

import numpy as np
import pytest
from reference import draw_signals, random_dictionary, unit

import mrc_jax as mrc
from mrc_jax.tasks.learning import driver, iteration

AXES = np.vstack([np.eye(3), -np.eye(3)])
START = np.array([[0, -1, 0], [0, 0, 1], [1, 0, 0]], float)


def plain_step(dictionary, signals, sparsity, method):
    total = np.zeros_like(dictionary)
    for y in signals:
        r = dictionary.T @ y
        chosen = np.argsort(-np.abs(r), kind="stable")[:sparsity]
        atoms = dictionary[:, chosen]
        residual = y - atoms @ np.linalg.lstsq(atoms, y, rcond=1e-9)[0]
        for k in chosen:
            term = y if method == "itksm" else residual + r[k] * dictionary[:, k]
            total[:, k] += np.sign(r[k]) * term
    return unit(total)


@pytest.mark.parametrize("method", ["itksm", "itkrm"])
@pytest.mark.parametrize(
    ("start", "sparsity", "gram"),
    [
        (random_dictionary(12, 40), 5, True),
        (random_dictionary(3, 6)[:, [0, 1, 2, 3, 4, 5, 0]], 7, False),  # Dependent atoms.
    ],
)
def test_one_step_is_plain_numpys(monkeypatch, method, start, sparsity, gram):
    monkeypatch.setattr(iteration, "_MAX_GRAM_ATOMS", 99 * gram)
    signals = np.random.default_rng(1).standard_normal((700, len(start)))
    options = {"method": method, "max_iterations": 1, "batch_size": 300}
    learned = mrc.learn(signals, sparsity=sparsity, start=start, **options)
    expected = plain_step(start, signals, sparsity, method)
    np.testing.assert_allclose(learned.dictionary, expected, atol=2e-5)
    responses = np.sort(np.abs(signals @ start))[:, -sparsity:].sum(axis=1)
    assert learned.criterion == pytest.approx(responses.mean(), rel=1e-5)


def test_full_batch_itksm_never_lowers_the_criterion():
    signals = draw_signals(random_dictionary(12, 40), mrc.coefficients.flat(5), 3000, 0.05)
    options = {"method": "itksm", "replace": False, "mini_batch": 3000, "batch_size": 300}
    learned = mrc.learn(signals, atoms=40, sparsity=5, **options)
    values = [step.criterion for step in learned.history]
    assert np.diff(values).min() > -1e-6
    assert values[-1] > 1.01 * values[0]

    final = mrc.sample_criterion(learned.dictionary, signals, sparsity=5)
    responses = np.sort(np.abs(signals @ learned.dictionary.astype(float)))[:, -5:].sum(axis=1)
    assert final.mean == pytest.approx(responses.mean(), rel=1e-6)
    assert final.stderr == pytest.approx(responses.std() / np.sqrt(3000), rel=0.01)


@pytest.mark.parametrize(
    ("dictionary", "sparsity"),
    [(mrc.dictionaries.gaussian(128, 256), 6), (mrc.dictionaries.dirac_dct(256, 384), 8)],
)
@pytest.mark.slow
def test_the_defaults_recover_a_dictionary(dictionary, sparsity):
    (m, p), c = dictionary.shape, mrc.coefficients.geometric(sparsity, 0.9)
    signals = draw_signals(dictionary, c, 60_000, 0.25 / np.sqrt(m))
    learned = mrc.learn(signals, atoms=p, sparsity=sparsity)
    assert mrc.recovery(learned.dictionary, dictionary).recovered_fraction >= 0.99
    assert any(step.replaced for step in learned.history)
    assert learned.stopped_by != "max_iterations"


def test_true_atoms_that_are_coherent_or_rare_are_not_replaced():
    dictionary = random_dictionary(64, 40)
    dictionary[:, 1] = unit(dictionary[:, 0] + 0.75 * dictionary[:, 1])  # An overlap of 0.8.
    signals = draw_signals(dictionary, unit([1, 0.9]), 20_000, 0.01)
    signals = signals[(np.abs(signals @ dictionary[:, 2]) < 0.5) | (np.arange(20_000) % 20 == 0)]
    learned = mrc.learn(signals, sparsity=2, start=dictionary)
    assert not any(step.replaced for step in learned.history)


@pytest.mark.parametrize("method", ["itksm", "itkrm"])
@pytest.mark.parametrize(
    ("signals", "unused"),
    [(AXES, ()), (np.vstack([AXES, 0 * AXES]), ()), (AXES[[0, 1, 3, 4]], (0,))],
)
def test_a_start_that_is_right_keeps_its_order_and_signs(method, signals, unused):
    learned = mrc.learn(signals, sparsity=1, start=START, method=method)
    np.testing.assert_array_equal(learned.dictionary, START)
    assert (learned.unused_atoms, learned.stopped_by) == (unused, "tolerance")


def test_a_merged_atom_is_split_by_an_unused_one():
    start = unit([[1, 0, 0], [1, 0, 0.1], [0, 1, -1]])
    assert mrc.recovery(mrc.learn(AXES, sparsity=1, start=start).dictionary, START).distance < 1e-6
    stuck = mrc.learn(AXES, sparsity=1, start=start, replace=False)
    assert mrc.recovery(stuck.dictionary, START).recovered_fraction < 1


@pytest.mark.parametrize("scale", [1e-6, 1e6, 1e-200])
def test_scale_and_storage_change_nothing(tmp_path, scale):
    signals = draw_signals(random_dictionary(12, 16), unit([3, 2]), 3000, 0.02).astype(float)
    np.save(tmp_path / "signals.npy", np.asfortranarray(scale * signals))
    first, second = (
        mrc.learn(y, atoms=16, sparsity=2)
        for y in (signals, mrc.load_signals(tmp_path / "signals.npy"))
    )
    np.testing.assert_allclose(first.dictionary, second.dictionary, atol=1e-5)
    assert second.criterion == pytest.approx(scale * first.criterion, rel=1e-5, abs=0)


def test_a_small_mini_batch_neither_stops_early_nor_scores_the_result():
    signals = draw_signals(random_dictionary(12, 16), unit([3, 2]), 3000, 0.02)
    learned = mrc.learn(signals, atoms=16, sparsity=2, mini_batch=4, max_iterations=40)
    assert (learned.stopped_by, learned.scored_signals) == ("max_iterations", 3000)
    whole = mrc.sample_criterion(learned.dictionary, signals, sparsity=2)
    assert learned.criterion == pytest.approx(whole.mean, rel=1e-5)


def test_recovery_is_up_to_order_and_sign():
    truth = random_dictionary(20, 5)
    found = np.column_stack([-truth[:, 3], truth[:, 0], truth[:, 0], truth[:, 1], truth[:, 4]])
    result = mrc.recovery(found, truth)
    assert result.recovered_fraction == 0.8
    assert sorted(result.order) == list(range(5))
    assert (result.order[3], result.signs[3]) == (0, -1)
    assert result.distance == pytest.approx(np.sqrt(2 - 2 * abs(truth[:, 0] @ truth[:, 2])))


@pytest.mark.parametrize(
    ("signals", "options", "named"),
    [
        (np.ones((8, 8, 3, 100)), {}, r"\(n, m\) matrix, one a row"),
        (AXES * [1, np.nan, 1], {}, "row 0, column 1"),
        (0 * AXES, {}, "zero"),
        (AXES, {"sparsity": 4}, "sparsity"),
        (AXES, {"atoms": None}, "give atoms"),
        (AXES, {"atoms": 10**12}, "GB"),
        (AXES, {"method": "ksvd"}, "itkrm or itksm"),
        (AXES.T, {"start": START}, "transpose"),
        (AXES, {"start": START, "atoms": 4}, "start has 3"),
    ],
)
def test_bad_input_is_named(signals, options, named):
    with pytest.raises(mrc.InputError, match=named):
        mrc.learn(signals, **{"atoms": 3, "sparsity": 1, **options})


def test_an_interrupt_carries_the_latest_dictionary():
    seen = []

    def interrupt(progress):
        seen.append(progress.dictionary)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as stopped:
        mrc.learn(AXES, sparsity=1, start=unit(START + 0.1), callback=interrupt)
    np.testing.assert_allclose([stopped.value.dictionary, *seen], [START] * 2, atol=1e-6)


def test_learn_with_truth_matches_atoms_once(monkeypatch):
    signals, calls = draw_signals(random_dictionary(12, 16), unit([3, 2]), 3000, 0.02), []
    monkeypatch.setattr(driver, "recovery", lambda *args: calls.append(args) or mrc.recovery(*args))
    truth = random_dictionary(12, 16)
    learned = mrc.learn(signals, truth=truth, sparsity=2, max_iterations=3)
    expected = mrc.recovery(learned.dictionary, truth)
    assert (len(learned.history), len(calls)) == (3, 1)
    assert learned.recovered_fraction == expected.recovered_fraction
    assert (learned.distance, learned.mean_distance) == pytest.approx(
        (expected.distance, expected.atom_distances.mean())
    )
    overlaps = np.abs(truth.T @ unit(learned.dictionary.astype(float))).max(axis=1)
    assert learned.history[-1].mean_distance == pytest.approx(np.sqrt(2 - 2 * overlaps).mean())
