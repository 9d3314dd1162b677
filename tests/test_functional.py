"""The pure functions, under the caller's transformations."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from reference import exact, exact_ascent, exact_gradient, random_dictionary, unit

import mrc_jax as mrc
from mrc_jax._compilation import use_standard_promotion
from mrc_jax.kernel import functional
from mrc_jax.kernel.gradient import gradient_sums

KEY = jax.random.key(0)
D, C = random_dictionary(5, 8), unit([4, 3, 2])
PSI = unit(D + 0.2 * random_dictionary(5, 8, seed=1))


def assert_mean_agrees(draws, truth):
    draws = np.asarray(draws, float)
    stderr = draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - truth), 5 * stderr)


def test_response_and_its_gradient_match_top_k():
    signals = np.random.default_rng(0).standard_normal((4, 6, 5))

    def obvious(psi, y):
        return jax.lax.top_k(jnp.abs(jnp.matmul(y, psi, precision="highest")), 3)[0].sum(axis=-1)

    ours = functools.partial(mrc.response, sparsity=3)
    np.testing.assert_allclose(ours(PSI, signals), obvious(PSI, signals), rtol=1e-5)
    np.testing.assert_allclose(ours(PSI, signals[0, 0]), obvious(PSI, signals[0, 0]), rtol=1e-5)
    found, expected = (
        jax.jit(jax.grad(lambda *a, f=f: jax.vmap(f, (None, 0))(*a).sum(), (0, 1)))(PSI, signals)
        for f in (ours, obvious)
    )
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-5)


def test_a_nan_reaches_the_response():
    assert np.isnan(mrc.response(np.eye(3), [1, np.nan, 2], sparsity=1))


def test_signals_have_the_models_covariance():
    y = np.asarray(mrc.sample_signals(KEY, D, C, samples=50_000, noise=0.3))
    assert_mean_agrees(y[:, :, None] * y[:, None], D @ D.T / 8 + 0.09 * np.eye(5))


def test_the_objective_and_its_gradient_are_unbiased_off_the_sphere():
    at = PSI * np.linspace(0.8, 1.3, 8)
    draw = jax.value_and_grad(lambda psi, key: mrc.objective(key, psi, D, C, sparsity=2))
    values, gradients = jax.jit(jax.vmap(draw, (None, 0)))(at, jax.random.split(KEY, 200))
    assert_mean_agrees(values, exact(D, C, 2, at).objective)
    assert_mean_agrees(gradients, exact_gradient(D, C, 2, at))


def test_gradients_match_finite_differences_in_float64():
    with jax.enable_x64():
        f = jax.jit(lambda *a: mrc.objective(KEY, *a[:3], sparsity=2, samples=300, noise=a[3]))
        point = [jnp.asarray(x) for x in (PSI, D, C, 0.1)]
        assert f(*point).dtype == jnp.float64
        for i, gradient in enumerate(jax.grad(f, (0, 1, 2, 3))(*point)):
            direction = np.random.default_rng(i).standard_normal(point[i].shape)
            up, down = (
                f(*point[:i], point[i] + h * direction, *point[i + 1 :]) for h in (1e-8, -1e-8)
            )
            assert (up - down) / 2e-8 == pytest.approx(np.vdot(gradient, direction), abs=1e-6)


@use_standard_promotion()  # It calls internal kernels directly.
def test_the_ascents_gradient_is_jax_grad():
    model = functional.as_model(PSI, D, C, 2, 0.1)
    sums = jax.jit(lambda m: functional.sum_over_samples(gradient_sums, KEY, m, 999))(model)
    expected = jax.grad(mrc.objective, 1)(KEY, PSI, D, C, sparsity=2, samples=999, noise=0.1)
    np.testing.assert_allclose(C[:2].sum() / 8 * D + sums.total.T / 999, expected, atol=1e-6)


def test_batches_change_neither_the_excess_nor_its_gradient(monkeypatch):
    def value_and_grad():
        functional._excess._jitted.clear_cache()
        return jax.value_and_grad(mrc.excess, 1)(KEY, PSI, D, C, samples=1001)

    whole = value_and_grad()
    monkeypatch.setattr(functional, "_BATCH_ENTRIES", 8 * 100)
    for found, expected in zip(value_and_grad(), whole, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_there_is_no_excess_without_failures():
    dictionary = mrc.dictionaries.dirac_hadamard(16)
    assert mrc.excess(jax.random.PRNGKey(0), dictionary, dictionary, unit([1, 1])) == 0


@pytest.mark.parametrize("optimizer", [mrc.ascent.DEFAULT_OPTIMIZER, optax.adam(0.003)])
@pytest.mark.slow_after(1)
def test_ascent_reaches_an_exact_maximum(optimizer):
    dictionary, c = random_dictionary(12, 6), unit([3, 2])

    def step(state, key):
        return mrc.ascent.step(key, state, dictionary, c, optimizer, samples=2**15)

    start = mrc.ascent.init(dictionary, optimizer)
    end, info = jax.lax.scan(step, start, jax.random.split(KEY, 100))
    maximum = exact_ascent(dictionary, c, 2, np.asarray(end.dictionary, float))
    noise = np.sqrt(info.variance[-1].max())
    assert np.linalg.norm(maximum - dictionary, axis=0).max() > 10 * noise
    assert np.linalg.norm(end.dictionary - maximum, axis=0).max() < 3 * noise
    np.testing.assert_allclose(np.linalg.norm(end.dictionary, axis=0), 1, rtol=1e-6)


def test_a_steps_variance_is_its_sampling_variance():
    state = mrc.ascent.init(PSI)
    info = jax.vmap(lambda key: mrc.ascent.step(key, state, D, C)[1])(jax.random.split(KEY, 500))
    direction = np.asarray(info.direction)
    ratio = direction.var(axis=0).sum(axis=0) / np.mean(info.variance, axis=0)
    # The step's length is estimated too, which adds a little noise of its own.
    np.testing.assert_allclose(ratio, 1, atol=5 * np.sqrt(2 / 500))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mrc.response(D, np.ones((5, 7)), sparsity=1), r"\(\.\.\., 5\)"),
        (lambda: mrc.response(D, np.ones(5), sparsity=9), "sparsity"),
        (lambda: mrc.response(D * 1j, np.ones(5), sparsity=1), "real"),
        (lambda: mrc.ascent.step(KEY, mrc.ascent.init(D), D, C, optax.adam(1)), "optimizer"),
        (lambda: mrc.excess(KEY, D.T, D, C), "at has shape"),
        (lambda: mrc.objective(KEY, D, D, np.ones(9)), "coefficients"),
        (lambda: mrc.sample_signals(KEY, D, C, samples=0), "samples"),
    ],
)
def test_wrong_shapes_are_named(call, message):
    with pytest.raises(mrc.InputError, match=message):
        call()


def test_response_of_many_long_rows_matches_a_sort():
    rng = np.random.default_rng(0)
    psi, signals = rng.standard_normal((6, 1001), "f"), rng.standard_normal((777, 6), "f")
    signals[3] = 0
    expected = np.sort(np.abs(signals.astype(float) @ psi))[:, -5:].sum(axis=1)
    np.testing.assert_allclose(mrc.response(psi, signals, sparsity=5), expected, rtol=1e-5)
    assert mrc.response(psi, signals[:0], sparsity=5).shape == (0,)
    psi[0, 999] = np.nan
    assert np.isnan(mrc.response(psi, signals, sparsity=5)).all()
