"""`learn` as a scikit-learn transformer."""

import copy
from typing import Any, Self

import numpy as np

from mrc_jax.base import extras
from mrc_jax.base.validation import integer, require_unmasked
from mrc_jax.engine.devices import replace_devices_with_names
from mrc_jax.tasks.learning.driver import learn
from mrc_jax.tasks.options import LearnOptions
from mrc_jax.tasks.scoring import encode

extras.require("sklearn", "learn")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
)
from sklearn.utils import gen_batches  # noqa: E402
from sklearn.utils.validation import (  # noqa: E402
    assert_all_finite,
    check_array,
    check_is_fitted,
    check_random_state,
    validate_data,
)

_FLOATS = [np.float64, np.float32]
_FINITE_CHECK_ENTRIES = 2**20  # Entries per chunk, which bounds the temporary arrays.


class ITKM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Dictionary learning by iterative thresholding and K means.

    As everywhere in scikit-learn, atoms are the *rows* of `components_`.

    Args:
        n_components: p, by default the number of features.
        sparsity: S, by default a tenth of the features, and one at least. `transform` uses the
            current value, so changing it needs no new fit.
        random_state: As in scikit-learn. An integer is `learn`'s seed.
        method, replace, max_iterations, tolerance, device: As in `learn`.

    Attributes:
        components_: (p, m) the atoms.
        result_: What `learn` returned.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sparsity: int | None = None,
        method: str = LearnOptions.method,
        replace: bool = LearnOptions.replace,
        max_iterations: int = LearnOptions.max_iterations,
        tolerance: float = LearnOptions.tolerance,
        device: Any = LearnOptions.device,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.sparsity = sparsity
        self.method = method
        self.replace = replace
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Learns the dictionary from (n, m) signals. If it raises, the estimator is unchanged."""
        previous_state = dict(vars(self))
        try:
            self._learn_components(X)
        except BaseException:
            # Validation sets `n_features_in_`, which alone would make the estimator look fitted.
            self.__dict__ = previous_state
            raise
        return self

    def _learn_components(self, X: Any) -> None:
        signals, seed = self._validate_signals(X, reset=True), self.random_state
        m = signals.shape[1]
        p = m if self.n_components is None else integer("n_components", self.n_components, 1)
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        self.result_ = learn(
            signals,
            atoms=p,
            sparsity=self._get_sparsity(m, p),
            method=self.method,
            replace=self.replace,
            max_iterations=self.max_iterations,
            tolerance=self.tolerance,
            device=self.device,
            seed=seed,
        )
        self.components_ = self.result_.dictionary.T.astype(_get_output_dtype(signals))
        self.n_iter_ = len(self.result_.history)

    def transform(self, X: Any) -> np.ndarray:
        """Returns (n, p) codes: each signal's projection on its S atoms of largest response."""
        check_is_fitted(self)
        signals, (p, m) = self._validate_signals(X, reset=False), self.components_.shape
        sparsity = self._get_sparsity(m, p)
        codes = np.zeros((len(signals), p), _get_output_dtype(signals))
        if signals.any():
            encoding = encode(self.components_.T, signals, sparsity, self.device)
            np.put_along_axis(codes, *encoding, axis=1)
        return codes

    def inverse_transform(self, X: Any) -> np.ndarray:
        """Returns the signals that (n, p) codes stand for."""
        check_is_fitted(self)
        require_unmasked(X, "codes")
        return check_array(X, dtype=_FLOATS) @ self.components_

    def _get_sparsity(self, m: int, p: int) -> int:
        if self.sparsity is None:
            return max(min(m // 10, p), 1)
        return integer("sparsity", self.sparsity, 1)

    def _validate_signals(self, X: Any, reset: bool) -> np.ndarray:
        """Returns X as an (n, m) array. An array of real numbers is not copied."""
        require_unmasked(X, "signals")  # scikit-learn would drop the mask.
        is_real_array = isinstance(X, np.ndarray) and np.can_cast(X.dtype, np.float64)
        signals = validate_data(
            self, X, dtype=None if is_real_array else _FLOATS, ensure_all_finite=False, reset=reset
        )
        for rows in gen_batches(len(signals), max(_FINITE_CHECK_ENTRIES // signals.shape[1], 1)):
            assert_all_finite(signals[rows], input_name="X")
        return signals

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        # A `jax.Device` can be neither pickled nor deep-copied.
        return {**super().__getstate__(), "device": replace_devices_with_names(self.device)}

    def __sklearn_clone__(self) -> Self:
        # `clone` deep-copies each parameter, and `copy.copy` goes through `__getstate__`.
        cloned = super(ITKM, copy.copy(self)).__sklearn_clone__()
        cloned.device = self.device
        return cloned


def _get_output_dtype(signals: np.ndarray) -> type[np.floating]:
    return np.float32 if signals.dtype == np.float32 else np.float64
