"""The reduced-basis transformer."""

import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._arrays.dask import blockwise
from .._torch.inference import map_rows
from .._utils.fitting import open_fit_task
from .._utils.random_state import draw_seed
from .._utils.sklearn_private import Interval
from .._validation.arrays import check_embedding, check_samples
from ._matrix import WaveformMatrix, compute_mismatches
from ._mismatch_basis import compute_mismatch_basis
from ._subspace_iteration import compute_truncated_basis

_DEFAULT_MISMATCH = 1e-4


@dataclass(repr=False, eq=False)
class WaveformSVD(
    CallbackSupportMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """A reduced orthonormal basis for real or complex waveforms, from their uncentred SVD.

    The mismatch of a waveform ``h`` is one minus its overlap with its projection ``p`` on the
    basis, ``1 - |<h, p>| / (|h| |p|)``, whatever its amplitude. The inner product is the plain
    sum over channels and samples: whiten the waveforms first to weight it by a noise spectrum.

    Waveforms are read in chunks, so they may be a memory map far larger than memory. A fit
    needs a few times the memory of the basis, which is limited to 4,096 components and to
    2 ** 27 values.

    Parameters
    ----------
    n_components : int, optional
        Keep this many leading singular vectors. They minimise the total squared error, in which
        high-amplitude waveforms have more weight. Small problems are solved exactly and large ones
        by randomised iteration, which underestimates a flat spectrum, such as that of noise, by up
        to a few per cent.
    mismatch : float, optional
        Alternatively, keep enough components for *every* training waveform to be within this
        mismatch, which must be at least 1e-10. The subspace is chosen with the waveforms at unit
        norm, so amplitude has no effect; the components are the singular vectors within it. With
        neither parameter it is 1e-4, at which the error has an SNR under 1 for signals of SNR up
        to 70. Unseen waveforms can exceed it: see ``held_out_mismatches_``.
    whiten : bool, default=False
        Whether to divide the coefficients by the singular values, which gives each component's
        coefficients unit norm over the training set. It magnifies noise most in the components
        that the waveforms use least.
    random_state : int, RandomState or None, default=0

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, channels * length)
        Orthonormal rows, in the waveforms' precision. The coefficients of flattened waveforms
        are ``h @ components_.conj().T``.
    singular_values_ : ndarray of shape (n_components_,)
        In decreasing order.
    n_components_ : int
    mismatch_ : float or None
        The mismatch that the basis was fitted for; None if ``n_components`` is given.
    held_out_mismatches_ : ndarray or None
        An estimate for unseen waveforms: the mismatches of a random tenth of the training set
        (500 at most) in a basis of the same size fitted without them. ``fit`` warns if over a
        fifth of them exceed ``mismatch``. None if ``n_components`` is given.
    sample_shape_ : tuple of int
        The shape of one waveform.
    n_features_in_ : int
        The length of the second axis of ``X``.
    feature_names_in_ : ndarray of str
        The names of the columns, if ``X`` had any.

    Examples
    --------
    >>> import numpy as np
    >>> from skdimred import WaveformSVD
    >>> frequencies = np.linspace(10, 14, 300)[:, None]
    >>> X = 1e-22 * np.exp(2j * np.pi * frequencies * np.linspace(0, 1, 1000))
    >>> svd = WaveformSVD(mismatch=1e-6).fit(X)
    >>> svd.n_components_, svd.transform(X).shape
    (9, (300, 18))
    >>> bool(svd.mismatches(X).max() <= 1e-6)
    True
    """

    n_components: int | None = None
    _: KW_ONLY
    mismatch: float | None = None
    whiten: bool = False
    random_state: Any = 0

    _parameter_constraints: ClassVar[dict] = {
        "n_components": [Interval(Integral, 1, None, closed="left"), None],
        "mismatch": [Interval(Real, 1e-10, 1, closed="left"), None],
        "whiten": ["boolean"],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Compute the basis. A failed or interrupted fit leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like of shape (n, length) or (n, channels, length)
            Real or complex waveforms, at any scale and without NaN.
        y : ignored

        Returns
        -------
        self
        """
        with open_fit_task(self, X, y):
            if self.n_components is not None and self.mismatch is not None:
                raise ValueError("Set n_components or mismatch, not both.")
            self._fit_basis(WaveformMatrix(check_samples(self, X, reset=True, allow_complex=True)))
        return self

    @blockwise
    def transform(self, X: Any) -> NDArray:
        """Project waveforms on the basis.

        Parameters
        ----------
        X : array-like of shape (n, length) or (n, channels, length)

        Returns
        -------
        ndarray of shape (n, n_components_) or (n, 2 * n_components_)
            Real coefficients. For a complex basis: all the real parts, then the imaginary parts.
        """
        X = self._check_waveforms(X)
        adjoint, scales = self.components_.conj().T, self._scales

        def project(chunk: torch.Tensor) -> torch.Tensor:
            values = chunk.flatten(1).numpy() @ adjoint / scales
            parts = [values.real, values.imag] if self._is_complex else [values]
            return torch.from_numpy(np.hstack(parts))

        return map_rows(project, X).numpy()

    def inverse_transform(self, X: Any) -> NDArray:
        """Reconstruct waveforms from their coefficients.

        Parameters
        ----------
        X : array-like of shape (n, n_components_) or (n, 2 * n_components_)
            Coefficients, as returned by `transform`.

        Returns
        -------
        ndarray of shape (n, *sample_shape_)
        """
        check_is_fitted(self)
        X = check_embedding(X, self._n_features_out, [np.float64, np.float32])
        if self._is_complex:
            X = X[:, : self.n_components_] + 1j * X[:, self.n_components_ :]
        return (X * self._scales @ self.components_).reshape(len(X), *self.sample_shape_)

    def mismatches(self, X: Any) -> NDArray:
        """Compute the mismatch between each waveform and its projection on the basis.

        Parameters
        ----------
        X : array-like of shape (n, length) or (n, channels, length)

        Returns
        -------
        ndarray of shape (n,)
            From 0, for a waveform within the basis or all zero, to 1 for one orthogonal to it.
        """
        return compute_mismatches(WaveformMatrix(self._check_waveforms(X)), self.components_)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the negative mean of `mismatches`, so that higher is better.

        Parameters
        ----------
        X : array-like of shape (n, length) or (n, channels, length)
        y : ignored

        Returns
        -------
        float
        """
        return -float(self.mismatches(X).mean())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fit_basis(self, waveforms: WaveformMatrix) -> None:
        if not any(chunk.any() for chunk in waveforms):
            raise ValueError("X is all zeros, so it has no basis.")
        rng = np.random.default_rng(draw_seed(self.random_state))
        if self.n_components is not None:
            basis, held_out = compute_truncated_basis(waveforms, self.n_components, rng), None
            self.mismatch_ = None
        else:
            self.mismatch_ = mismatch = self.mismatch or _DEFAULT_MISMATCH
            basis, held_out = compute_mismatch_basis(waveforms, mismatch, rng)
            _warn_if_held_out_exceed(held_out, mismatch)
        # A singular vector's phase is arbitrary; fixing it makes fits comparable.
        peaks = np.array([[row[abs(row).argmax()]] for row in basis.components])
        self.components_ = (basis.components * (abs(peaks) / peaks)).astype(waveforms.dtype)
        self.singular_values_ = basis.singular_values
        self.n_components_ = len(self.components_)
        self.held_out_mismatches_ = held_out

    def _adapt_to_parameters(self) -> bool:
        """Apply a ``set_params`` made after `fit`; return False if that requires a new fit."""
        self._validate_params()
        mismatch = self.mismatch or _DEFAULT_MISMATCH
        if self.n_components is None:
            return mismatch == self.mismatch_
        if self.mismatch not in (None, self.mismatch_):
            self.n_components = None  # The fit used n_components, so mismatch is the new setting.
            return False
        self.mismatch = None
        if self.n_components > self.n_components_:
            return False
        self.n_components_, self.mismatch_ = self.n_components, None
        self.components_ = self.components_[: self.n_components]
        self.singular_values_ = self.singular_values_[: self.n_components]
        self.held_out_mismatches_ = None
        return True

    def _check_waveforms(self, X: Any) -> NDArray:
        check_is_fitted(self)
        X = check_samples(self, X, reset=False, allow_complex=True)
        if X.dtype.kind == "c" and not self._is_complex:
            raise ValueError("X is complex, but the basis was fitted on real waveforms.")
        return X

    @property
    def _is_complex(self) -> bool:
        return np.iscomplexobj(self.components_)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_ * (2 if self._is_complex else 1)

    @property
    def _scales(self) -> NDArray | float:
        if not self.whiten:
            return 1.0
        # Beyond the rank of the waveforms, singular values are zero or rounding error.
        float_info = np.finfo(self.components_.dtype)
        floor = max(float_info.eps * self.singular_values_[0], float_info.tiny)
        return np.maximum(self.singular_values_, floor).astype(float_info.dtype)


def _warn_if_held_out_exceed(held_out: NDArray, mismatch: float) -> None:
    n_exceeding = np.count_nonzero(held_out > mismatch)
    if n_exceeding > max(2, len(held_out) / 5):
        warnings.warn(
            f"The training waveforms are within a mismatch of {mismatch:g}, but new ones may not "
            f"be: {n_exceeding} of {len(held_out)} held out exceed it, with a maximum of "
            f"{held_out.max():.2g}. Fit more waveforms, without noise.",
            stacklevel=4,
        )
