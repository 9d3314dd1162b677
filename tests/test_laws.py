"""Laws in which the coefficients differ between signals, against enumeration."""

import json
import math

import jax
import numpy as np
import pytest
import scipy.io
from reference import assert_agrees, every_x, random_dictionary, threshold, unit, with_every_sign
from scipy import integrate, sparse, stats

import mrc_jax as mrc
from mrc_jax.coefficients import flat, from_codes, geometric, mixture, random_geometric

D = random_dictionary(5, 8, seed=4)
KEY = jax.random.key(0)


def uneven_codes(rows, p, seed=0, density=0.5):
    """One-sided, with uneven frequencies, and of every length from zero."""
    rng = np.random.default_rng(seed)
    used = rng.random((rows, p)) < density * np.linspace(1, 0.1, p)[None]
    return used * rng.exponential(size=(rows, p))


CODES = uneven_codes(60, 8)


def decays(p, count, low, high):
    """The ratio on a grid so fine that its error is far under the samples'."""
    ratios = low + (high - low) * (np.arange(300) + 0.5) / 300
    return every_x(p, [geometric(count, r) for r in ratios], [1] * 300)


def case(name):
    c1, c2, c3 = flat(1), unit([3, 1]), unit([3, 2, 1])
    if name == "mixture":
        return mixture([c1, c2, c3], [1, 2, 3]), every_x(8, [c1, c2, c3], [1, 2, 3])
    if name == "flats":
        return mixture([flat(2), flat(4)]), every_x(8, [flat(2), flat(4)], [1, 1])
    if name == "decay":
        return random_geometric(2, (0.3, 0.9)), decays(8, 2, 0.3, 0.9)
    if name == "nested":
        (x, w), (y, v) = decays(8, 2, 0.5, 1), every_x(8, [c3], [1])
        both = np.vstack([x, y]), np.r_[w / 4, 3 * v / 4]
        return mixture([random_geometric(2, (0.5, 1)), c3], [1, 3]), both
    if name == "kept":
        return from_codes(CODES), (CODES, np.full(60, 1 / 60))
    return from_codes(sparse.coo_array(CODES), signs="random"), with_every_sign(CODES)


def truth(dictionary, x, chances, sparsity, at=None):
    dictionary = np.asarray(dictionary)
    found = threshold(x, x @ dictionary.T @ (dictionary if at is None else at), sparsity)
    missed = (found.planted & ~found.chosen).sum(axis=1)
    planted = chances @ found.planted.sum(axis=1)
    return chances @ found.response, chances @ found.failed, chances @ missed / planted


@pytest.mark.parametrize(
    ("name", "sparsity", "scored"),
    [
        ("nested", 3, False),
        ("kept", 3, True),
        ("mixture", 3, False),
        ("mixture", 1, True),
        ("mixture", 5, False),
        ("mixture", 8, False),
        ("decay", 2, False),
        ("decay", 1, True),
        ("kept", 1, False),
        ("random", 2, True),
        ("random", 6, False),
    ],
)
@pytest.mark.slow_after(2)
def test_estimates_agree_with_enumeration(name, sparsity, scored):
    law, (x, chances) = case(name)
    at = unit(D + 0.2 * random_dictionary(5, 8, seed=5)) if scored else None
    options = {"sparsity": sparsity, "at": at, "samples": 400_000}
    found, expected = mrc.estimate(D, law, **options), truth(D, x, chances, sparsity, at)
    for each, value in zip(("objective", "failure_rate", "atom_miss_rate"), expected, strict=True):
        assert_agrees(getattr(found, each), value)
        assert getattr(found, each).stderr < 0.003 * max(value, 1)
    assert mrc.failure_rate(D, law, **options).mean == pytest.approx(found.failure_rate.mean)
    assert (found.law, found.coefficients) == (law.name, ())


@pytest.mark.slow
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("sparsity", [2, 3, 4])
def test_ties_are_failures(rotated, sparsity):
    """Scaled coefficients and a rotation hide the lattice, so that the host must judge."""
    dictionary = np.asarray(mrc.dictionaries.dirac_hadamard(4))
    law, (x, chances) = case("flats")
    if sparsity < 4:  # Which of equal coefficients are planted is then a matter of their order.
        law, (x, chances) = mixture([flat(1), flat(2)]), every_x(8, [flat(1), flat(2)], [1, 1])
    if rotated:
        dictionary = np.linalg.qr(random_dictionary(4, 4))[0] @ dictionary
        law = from_codes(x * np.linspace(1, 2, len(x))[:, None])
        x, chances = x * np.linspace(1, 2, len(x))[:, None], np.full(len(x), 1 / len(x))
    found = mrc.estimate(dictionary, law, sparsity=sparsity, samples=50_000)
    objective, failure_rate, miss_rate = truth(dictionary, x, chances, sparsity)
    assert_agrees(found.objective, objective)
    assert_agrees(found.failure_rate, failure_rate)
    assert_agrees(found.atom_miss_rate, miss_rate)
    assert found.tie_rate.mean > 0


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.slow_after(0)
def test_noise_and_long_supports_agree_with_their_own_codes(long):
    dictionary, size = random_dictionary(60, 90), 20 if long else 4
    law, noise = mixture([random_geometric(size, (0.9, 1)), flat(size - 3)]), 0.05 * (not long)
    y, x = map(
        np.asarray,
        mrc.sample_signals(KEY, dictionary, law, samples=30_000, noise=noise, return_codes=True),
    )
    expected = threshold(x, y @ dictionary, size)
    found = mrc.estimate(dictionary, law, noise=noise)
    for statistic, values in (
        (found.objective, expected.response),
        (found.failure_rate, expected.failed),
    ):
        assert_agrees(statistic, values.mean(), values.std() / math.sqrt(len(values)))


def test_the_control_variate_is_exact():
    """On an orthonormal basis nothing fails, so nothing is left to sample."""
    law = random_geometric(300, (0.5, 1))
    planted = integrate.quad(
        lambda r: geometric(300, r)[:7].sum(), 0.5, 1, points=[0.99], epsabs=1e-13
    )
    assert law.planted_weights(7, 1)[0] == pytest.approx(planted[0] / 0.5, abs=1e-11)
    found = mrc.estimate(np.eye(8), from_codes(CODES), sparsity=2, samples=1000)
    assert found.objective.mean == pytest.approx(
        np.sort(CODES)[:, -2:].sum(axis=1).mean(), abs=1e-12
    )


def test_codes_come_back_with_their_signals():
    y, x = mrc.sample_signals(KEY, D, random_geometric(3, (0.4, 0.8)), return_codes=True)
    np.testing.assert_allclose(y, np.asarray(x) @ D.T, atol=1e-6)
    sizes = np.sort(np.abs(x))[:, -3:]
    np.testing.assert_allclose(np.linalg.norm(sizes, axis=1), 1, atol=1e-6)
    assert stats.kstest(sizes[:, 0] / sizes[:, 1], stats.uniform(0.4, 0.4).cdf).pvalue > 1e-4
    _, x = mrc.sample_signals(KEY, D, from_codes(CODES), return_codes=True)
    assert np.abs(np.asarray(x)[:, None] - CODES[None]).max(axis=2).min(axis=1).max() < 1e-6


def exact_step(dictionary, x, chances, sparsity, point):
    responses = x @ dictionary.T @ point
    signs = np.sign(responses) * threshold(x, responses, sparsity).chosen
    return dictionary @ x.T @ (chances[:, None] * signs)


@pytest.mark.parametrize("name", ["kept", "mixture", "random"])
@pytest.mark.slow_after(1)
def test_pure_functions_agree_with_enumeration(name):
    law, (x, chances) = case(name)
    at = unit(D + 0.2 * random_dictionary(5, 8, seed=5))
    gradient, options = exact_step(D, x, chances, 3, at), {"sparsity": 3, "samples": 20_000}

    def both(key):
        return jax.value_and_grad(mrc.objective, 1)(key, at.astype("f"), D, law, **options)

    values, gradients = map(np.asarray, jax.lax.map(both, jax.random.split(KEY, 30)))
    assert abs(values.mean() - np.sum(gradient * at)) < 5 * stats.sem(values)
    assert np.all(np.abs(gradients.mean(axis=0) - gradient) < 6 * stats.sem(gradients) + 1e-6)
    state, info = mrc.ascent.step(KEY, mrc.ascent.init(at), D, law, **options)
    errors = np.linalg.norm(state.dictionary - unit(gradient), axis=0)
    assert np.all(errors < 5 * np.sqrt(info.variance) + 1 - info.trust)


@pytest.mark.slow
def test_one_sided_codes_move_the_maximum_though_nothing_fails():
    rng = np.random.default_rng(0)
    codes = rng.permuted(np.tile([1.0, 0.7, 0, 0, 0, 0], (500, 1)), axis=1)
    best = unit(exact_step(np.eye(6), codes, np.full(500, 1 / 500), 2, np.eye(6)))
    best = unit(exact_step(np.eye(6), codes, np.full(500, 1 / 500), 2, best))
    distance = np.linalg.norm(best - np.eye(6), axis=0).max()
    kept = mrc.check_local_maximum(np.eye(6), from_codes(codes), radii=[])
    assert (kept.verdict, kept.failure_rate.mean) == ("not_local_maximum", 0)
    assert kept.distance == pytest.approx(distance, rel=0.01)
    assert (
        mrc.check_local_maximum(np.eye(6), from_codes(codes, "random"), radii=[]).verdict
        == "local_maximum"
    )


@pytest.mark.slow
def test_spare_places_move_the_maximum():
    dictionary = random_dictionary(12, 8, seed=1)
    x, chances = every_x(8, [flat(1), flat(2)], [1, 5])
    point = dictionary
    for _ in range(200):
        point = unit(exact_step(dictionary, x, chances, 2, point))
    check = mrc.check_local_maximum(dictionary, mixture([flat(1), flat(2)], [1, 5]), radii=[])
    assert check.verdict == "not_local_maximum"
    assert (
        check.distance_low
        <= np.linalg.norm(point - dictionary, axis=0).max()
        <= check.distance_high
    )


def test_files_of_codes_give_the_array_s_law(tmp_path):
    np.save(tmp_path / "x.npy", CODES)
    np.savetxt(tmp_path / "x.csv", CODES, delimiter=",")
    sparse.save_npz(tmp_path / "x.npz", sparse.csc_array(CODES))
    scipy.io.savemat(tmp_path / "x.mat", {"X": sparse.csc_array(CODES.T), "D": D})
    laws = [from_codes(tmp_path / f"x.{suffix}") for suffix in ("npy", "csv", "npz")]
    laws.append(from_codes(tmp_path / "x.mat", variable="X", layout="columns"))
    assert {law.digest for law in laws} == {from_codes(CODES).digest}
    assert from_codes(CODES, "random").digest != from_codes(CODES).digest


def test_sparse_codes_are_never_made_dense(tmp_path):
    huge = sparse.coo_array(([1.0, 2.0], ([0, 10**6], [5, 10**7])), shape=(2 * 10**6, 10**8))
    sparse.save_npz(tmp_path / "x.npz", huge)
    assert len(from_codes(tmp_path / "x.npz")) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mixture([]), "one part at least"),
        (lambda: mixture([flat(2)], [0]), "not zero"),
        (lambda: mixture([flat(2)], [1, 2]), "each of the 1 parts"),
        (lambda: mixture([flat(2), flat(3)], [1, -2]), "at least 0"),
        (lambda: mixture([from_codes(CODES)]), "cannot be mixed"),
        (lambda: mixture([[1, 2]]), "decreasing"),
        (lambda: random_geometric(3, 0.9), "range such as"),
        (lambda: random_geometric(3, (1, 0.9)), r"as in \(0.9, 1\)"),
        (lambda: random_geometric(3, (0.9, 1.2)), "at most 1"),
        (lambda: from_codes(np.zeros((3, 8))), "every code is zero"),
        (lambda: from_codes(np.zeros((0, 8))), "shape"),
        (lambda: from_codes([[1, np.nan]]), "row 0, column 1"),
        (lambda: from_codes(sparse.csr_array([[1j, 0]])), "complex"),
        (lambda: from_codes([[1e30, 0]]), "scale the codes"),
        (lambda: from_codes(CODES, "keep"), "kept or random"),
        (lambda: mrc.estimate(D, from_codes(CODES.T)), "p = 8 atoms; codes go in rows"),
        (lambda: mrc.estimate(D, random_geometric(9)), "more than the p = 8"),
        (lambda: mrc.guarantees(D, random_geometric(3)), "one fixed c.*flat:3"),
        (lambda: mrc.tail_probability(D, from_codes(CODES), threshold=1), "one fixed c"),
    ],
)
def test_bad_laws_are_refused(call, message):
    with pytest.raises(mrc.InputError, match=message):
        call()


@pytest.mark.slow
def test_the_command_line_and_sweeps_spell_the_same_laws(run, tmp_path):
    np.save("d.npy", D)
    sparse.save_npz("x.npz", sparse.csr_array(CODES))
    laws = {
        "2*flat:1+random-geometric:3,ratio=0.5..1": mixture(
            [flat(1), random_geometric(3, (0.5, 1))], [2, 1]
        ),
        "x.npz": from_codes(CODES),
    }
    for text, law in laws.items():
        expected = mrc.estimate(D, law, sparsity=2, samples=8192).objective.mean
        status, output, _ = run(f"estimate d.npy -c {text} -S 2 --samples 8192 --json")
        assert (status, json.loads(output)["objective"]["mean"]) == (0, pytest.approx(expected))
        for i, spelling in enumerate([text, law]):
            keys = {
                "task": "estimate",
                "dictionary": "d.npy",
                "sparsity": 2,
                "out": f"{text[0]}{i}",
            }
            mrc.sweep(coefficients=spelling, samples=4096, **keys)
            (row,) = mrc.sweep(coefficients=spelling, samples=8192, **keys).rows
            assert (row["samples"], row["objective_mean"]) == (8192, pytest.approx(expected))
            assert mrc.sweep(coefficients=spelling, samples=8192, **keys).reused == 1
    keys = {"task": "estimate", "dictionary": "d.npy", "coefficients": "x.npz", "dry_run": True}
    assert mrc.sweep(grid={"signs": ["kept", "random"]}, **keys).points == 2
    assert "one fixed c" in run("guarantees d.npy -c flat:1+flat:2")[2]


@pytest.mark.slow
def test_codes_that_repeat_are_looked_up_with_the_same_result():
    law = from_codes(np.tile(CODES, (50, 1)))
    halves = [mrc.estimate(D, law, sparsity=3, samples=2000, first_sample=i) for i in (0, 2000)]
    whole = mrc.estimate(D, law, sparsity=3, samples=4000)
    for name in "objective", "failure_rate", "atom_miss_rate":
        assert getattr(whole, name).mean == pytest.approx(
            np.mean([getattr(x, name).mean for x in halves])
        )


@pytest.mark.slow
def test_a_dead_atom_is_named_and_ends_the_check():
    codes = np.pad(every_x(5, [flat(2)], [1])[0], ((0, 0), (1, 0)))
    check = mrc.check_local_maximum(np.eye(6), from_codes(codes), max_samples=10**8)
    assert (check.verdict, check.unused_atoms) == ("inconclusive", (0,))
    assert check.samples < 10**7
    assert "Leave them out" in " ".join(str(check).split())


def make_codes_with_dense_row(row_count, p):
    """Returns codes of four non-zeros, of which the first is replaced by p non-zeros."""
    rng = np.random.default_rng(0)
    codes = np.zeros((row_count, p))
    atoms = np.argpartition(rng.random((row_count, p)), 4)[:, :4]
    np.put_along_axis(codes, atoms, rng.choice([-1, 1], atoms.shape), axis=1)
    codes[0] = 3 * rng.standard_normal(p)
    return codes


@pytest.mark.slow
@pytest.mark.parametrize("samples", [3000, 10_000, 60_000])
def test_objective_interval_covers_with_one_dense_code(samples):
    matrix, codes = random_dictionary(128, 128), make_codes_with_dense_row(10_000, 128)
    expected = threshold(codes, codes @ matrix.T @ matrix, 4).response.mean()
    problem = mrc.dictionaries.from_array(matrix), from_codes(codes)
    objectives = [
        mrc.estimate(*problem, sparsity=4, samples=samples, seed=seed).objective
        for seed in range(200)
    ]
    assert np.mean([x.low <= expected <= x.high for x in objectives]) >= 0.93


@pytest.mark.parametrize("residue", [0, 1e-15, 1e-5])
def test_default_sparsity_is_refused_when_a_few_entries_would_decide_it(residue, tmp_path):
    codes = np.eye(8) + np.roll(np.eye(8), 1, axis=0) + residue
    codes[0] = codes[0] if residue else 1
    law = from_codes(codes)
    with pytest.raises(mrc.InputError, match="give sparsity"):
        mrc.failure_rate(D, law)
    with pytest.raises(mrc.InputError, match="give sparsity"):
        mrc.objective(KEY, D, D, law)
    with pytest.raises(mrc.InputError, match="give sparsity"):
        mrc.sweep(task="estimate", dictionary=D, coefficients=law, dry_run=True)
    assert mrc.sample_signals(KEY, D, law, samples=2).shape == (2, 5)
    assert from_codes(codes[1:].round()).get_default_sparsity() == 2


def test_subclass_of_law_gets_an_error_that_names_the_constructors():
    class UserLaw(mrc.coefficients.Law):
        name, longest, sequences, _arrays = "own", 1.0, (), ()
        envelope, counts = np.ones(1), np.array([0.0, 1.0])

        def planted_weights(self, sparsity, atoms):
            return np.array([1 / atoms])

    with pytest.raises(mrc.InputError, match="UserLaw is a subclass of Law that cannot be sampled"):
        mrc.estimate(D, UserLaw())


def test_default_sparsity_is_refused_for_half_dense_codes_with_a_residue():
    with pytest.raises(mrc.InputError, match="give sparsity"):
        from_codes(np.tile([1.0, 1e-15], (3, 4))).get_default_sparsity()


@pytest.mark.slow
def test_gain_interval_covers_with_one_dense_code():
    matrix, codes = random_dictionary(32, 32), make_codes_with_dense_row(10**6, 32)
    codes[0] *= 300
    signals, law = codes @ matrix.T, from_codes(codes)
    for seed in range(3):
        check = mrc.check_local_maximum(matrix, law, sparsity=4, max_samples=300_000, seed=seed)
        before, after = (
            np.sort(np.abs(signals @ unit(point)), axis=1)[:, -4:].sum(axis=1).mean()
            for point in (matrix, check.dictionary)
        )
        assert check.gain.low <= after - before <= check.gain.high
