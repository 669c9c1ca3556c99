import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from skdimred import WaveformSVD, load, save
from skdimred.decomposition import _matrix, _subspace_iteration

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def make_chirps(n, length=256, dtype=np.complex128, seed=0):
    frequency, drift, phase = np.random.default_rng(seed).uniform(size=(3, n, 1))
    time = np.linspace(0, 1, length)
    X = np.exp(2j * np.pi * (phase + (20 + 8 * frequency) * time + 4 * drift * time**2))
    return (X if np.dtype(dtype).kind == "c" else X.real).astype(dtype)


def compute_reconstruction_mismatches(svd, X):
    h, p = (a.reshape(len(X), -1).astype(complex) for a in (X, reconstruct_waveforms(svd, X)))
    norms = np.linalg.norm(h, axis=1) * np.linalg.norm(p, axis=1)
    return 1 - abs(np.sum(h.conj() * p, axis=1)) / norms


def reconstruct_waveforms(svd, X):
    return svd.inverse_transform(svd.transform(X))


@pytest.fixture(params=["exact", "iterative"])
def solver(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(_subspace_iteration, "_MAX_EXACT_OPERATIONS", 0)


@parametrize_with_checks(
    [WaveformSVD(), WaveformSVD(2, whiten=True)],
    expected_failed_checks=lambda _: {"check_complex_data": "complex waveforms are supported"},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [100, 600])
def test_basis_matches_exact_svd_at_strain_scale(solver, dtype, n):
    X = make_chirps(n, dtype=dtype) * 1e-22
    _, values, vectors = np.linalg.svd(X.astype(complex), full_matrices=False)
    svd = WaveformSVD(14, whiten=True).fit(X)
    assert svd.components_.dtype == reconstruct_waveforms(svd, X).dtype == dtype
    assert_allclose(svd.singular_values_, values[:14], rtol=1e-3)
    assert_allclose(abs(svd.components_ @ vectors[:14].conj().T), np.eye(14), atol=1e-2)
    Z = svd.transform(X)
    assert Z.dtype == X.real.dtype
    V = Z[:, :14] + 1j * Z[:, 14:] if np.iscomplexobj(X) else Z
    assert_allclose(V.conj().T @ V, np.eye(14), atol=1e-3)


def test_singular_values_are_accurate_over_ten_orders_of_magnitude(solver):
    left, right = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 300, 60)))[0]
    values = 0.5 ** np.arange(60)
    svd = WaveformSVD(34).fit(left * values @ right.T)
    assert_allclose(svd.singular_values_, values[:34], rtol=1e-4)


def test_iteration_converges_on_flat_spectrum(solver):
    X = np.random.default_rng(0).normal(size=(500, 300))
    exact = np.linalg.svd(X, compute_uv=False)[:10]
    assert_allclose(WaveformSVD(10).fit(X).singular_values_, exact, rtol=0.03)


@pytest.mark.filterwarnings("ignore:The training waveforms")
@given(
    n=st.integers(2, 400),
    dtype=st.sampled_from(DTYPES),
    digits=st.integers(1, 10),
    decades=st.integers(0, 6),
    whiten=st.booleans(),
)
def test_every_waveform_is_within_the_mismatch(n, dtype, digits, decades, whiten):
    X = (make_chirps(n, 96, dtype) * np.logspace(-22, -22 - decades, n)[:, None]).astype(dtype)
    X = X.reshape(n, 2, 48)
    svd = WaveformSVD(mismatch=1 / 10**digits, whiten=whiten).fit(X)
    assert reconstruct_waveforms(svd, X).shape == X.shape
    assert compute_reconstruction_mismatches(svd, X).max() <= svd.mismatch
    assert_allclose(
        svd.mismatches(X), compute_reconstruction_mismatches(svd, X), rtol=0.01, atol=1e-12
    )
    products = svd.components_ @ svd.components_.conj().T
    assert_allclose(products, np.eye(svd.n_components_), atol=1000 * np.finfo(dtype).eps)


@pytest.mark.parametrize("mismatch", [1e-2, 1e-5, 1e-8])
def test_basis_size_matches_exact_svd(mismatch):
    X = make_chirps(700)
    left, values, _ = np.linalg.svd(X / 16, full_matrices=False)
    overlaps = np.sqrt(np.cumsum(abs(left * values) ** 2, axis=1)).min(axis=0)
    svd = WaveformSVD(mismatch=mismatch).fit(X)
    assert svd.n_components_ == 1 + np.sum(1 - overlaps > mismatch)
    assert_allclose(svd.singular_values_, 16 * values[: svd.n_components_], rtol=0.01)
    assert np.mean(svd.mismatches(make_chirps(500, seed=1)) > mismatch) < 0.02


def test_basis_represents_low_amplitude_outlier():
    X = make_chirps(600)
    X[-1], X[0] = 1e-9 * np.random.default_rng(0).normal(size=256), 0
    svd = WaveformSVD().fit(X)
    assert svd.mismatches(X).max() <= 1e-4
    assert svd.n_components_ <= WaveformSVD().fit(X[1:-1]).n_components_ + 2


def test_fit_warns_when_held_out_waveforms_exceed_mismatch():
    X, unseen = np.random.default_rng(0).normal(size=(2, 100, 400))
    with pytest.warns(UserWarning, match="10 of 10 held out"):
        svd = WaveformSVD().fit(X)
    assert svd.held_out_mismatches_.mean() == pytest.approx(-svd.score(unseen), rel=0.15)


def test_whitening_beyond_the_rank_is_finite(solver):
    X = np.zeros((40, 30), np.float32)
    X[:, 0] = 1e-22
    assert_allclose(reconstruct_waveforms(WaveformSVD(3, whiten=True).fit(X), X), X, atol=1e-28)


@pytest.mark.parametrize("size", [{"n_components": 5}, {"mismatch": 1e-3}])
def test_memmap_is_read_in_chunks(tmp_path, size):
    np.save(tmp_path / "X.npy", np.tile(make_chirps(200, dtype=np.float32), (100, 1)))
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    tracemalloc.start()
    WaveformSVD(**size).fit(X).mismatches(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_save_and_pickle_preserve_results(tmp_path):
    X = make_chirps(200).reshape(200, 2, 128)
    svd = WaveformSVD(whiten=True).fit(X)
    save(svd, tmp_path / "svd.safetensors")
    for copy in load(tmp_path / "svd.safetensors"), pickle.loads(pickle.dumps(svd)):
        assert_array_equal(reconstruct_waveforms(copy, X), reconstruct_waveforms(svd, X))
        assert len(copy.get_feature_names_out()) == 2 * svd.n_components_


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"n_components": 2, "mismatch": 0.1}, np.eye(3), "not both"),
        ({"n_components": 4}, np.eye(3), "at most 3"),
        ({}, np.zeros((3, 3)), "all zeros"),
        ({}, np.array([[1, 2], [1j, complex(1, np.nan)]]), r"NaN, at index \(1, 1\)"),
        ({}, np.eye(30), "more than 20 components"),
    ],
)
def test_invalid_fit_raises_and_leaves_estimator_unfitted(monkeypatch, parameters, X, message):
    monkeypatch.setattr(_matrix, "MAX_COMPONENTS", 20)
    svd = WaveformSVD(**parameters)
    with pytest.raises(ValueError, match=message):
        svd.fit(X)
    with pytest.raises(NotFittedError):
        svd.transform(X)


def test_transforms_raise_on_incompatible_input():
    svd = WaveformSVD(2).fit(np.eye(3))
    with pytest.raises(ValueError, match="fitted on real"):
        svd.transform(1j * np.eye(3))
    with pytest.raises(ValueError, match="3 columns, but transform gives 2"):
        svd.inverse_transform(np.eye(3))
