"""The scikit-learn estimator."""

import pickle
import tracemalloc

import jax
import numpy as np
import pytest
from reference import draw_signals, random_dictionary, unit
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import mrc_jax as mrc

SIGNALS = np.random.default_rng(0).standard_normal((3000, 12))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.slow
def test_scikit_learns_own_checks():
    check_estimator(mrc.ITKM(3, max_iterations=5))


def test_the_estimator_in_a_pipeline():
    truth = unit(np.eye(12) + 0.1 * random_dictionary(12, 12))
    signals = draw_signals(truth, unit([3, 2]), 3000, 0)
    labels = signals @ np.linalg.inv(truth)[0] > 0.1
    model = make_pipeline(mrc.ITKM(12, sparsity=2, random_state=0), LogisticRegression())
    assert model.fit(signals, labels).score(signals, labels) > 0.99
    codes = model[0].transform(signals)
    assert np.count_nonzero(codes, axis=1).max() == 2
    np.testing.assert_allclose(model[0].inverse_transform(codes), signals, atol=0.01)


def test_masked_signals_are_refused():
    masked, model = np.ma.masked_equal(np.eye(4), 1), mrc.ITKM(4).fit(np.eye(4))
    for method in (model.fit, model.transform, model.inverse_transform):
        for form in (masked, list(masked)):
            with pytest.raises(mrc.InputError, match="masked"):
                method(form)


def test_transform_uses_sparsity_set_after_fit():
    model = mrc.ITKM(12, sparsity=1, max_iterations=1).fit(SIGNALS)
    codes = model.set_params(sparsity=2).transform(SIGNALS)
    expected = np.argsort(-np.abs(SIGNALS[:20] @ model.components_.T))[:, :2]
    np.testing.assert_array_equal(codes[:20].nonzero()[1], np.sort(expected).ravel())
    for invalid_sparsity in (0, 1.5, 13):
        with pytest.raises(mrc.InputError, match="sparsity must be"):
            model.set_params(sparsity=invalid_sparsity).transform(SIGNALS)


@pytest.mark.parametrize("as_list", [False, True])
def test_estimator_with_jax_device_can_be_cloned_and_pickled(as_list):
    device = jax.devices()[:1] if as_list else jax.devices()[0]
    model = mrc.ITKM(12, sparsity=2, max_iterations=1, device=device).fit(SIGNALS)
    cloned, restored = clone(model), pickle.loads(pickle.dumps(model))
    assert cloned.get_params() == model.get_params()
    assert not hasattr(cloned, "components_")
    assert model.device is device
    np.testing.assert_array_equal(restored.transform(SIGNALS), model.transform(SIGNALS))


def test_subclass_with_different_signature_fits():
    class TwoSparseITKM(mrc.ITKM):
        def __init__(self, label=None):
            super().__init__(12, sparsity=2, max_iterations=1)
            self.label = label

    model = clone(TwoSparseITKM("example")).fit(SIGNALS)
    assert (model.components_.shape, model.result_.sparsity, model.n_iter_) == ((12, 12), 2, 1)


def test_failed_fit_leaves_estimator_unchanged():
    model = mrc.ITKM(12, sparsity=2, max_iterations=1)
    with pytest.raises(mrc.InputError, match="zero"):
        model.fit(np.zeros((9, 5)))
    for method in (model.transform, model.inverse_transform):
        with pytest.raises(NotFittedError):
            method(SIGNALS)

    expected = model.fit(SIGNALS).transform(SIGNALS)
    with pytest.raises(mrc.InputError, match="zero"):
        model.fit(np.zeros((9, 5)))
    np.testing.assert_array_equal(model.transform(SIGNALS), expected)


@pytest.mark.parametrize("dtype", [np.float16, np.int16])
@pytest.mark.slow_after(1)
def test_fit_does_not_copy_memory_mapped_signals(tmp_path, dtype):
    signals = np.memmap(tmp_path / "signals.bin", dtype, "w+", shape=(2**16, 256))
    signals[:] = np.random.default_rng(0).integers(-9, 10, signals.shape, np.int8)
    model = mrc.ITKM(2, sparsity=1, max_iterations=1)
    tracemalloc.start()
    try:
        model.fit(signals)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < signals.nbytes
    assert model.components_.dtype == np.float64
