"""Observations with NaN, in a linear Gaussian model whose posterior is known for any gaps."""

import numpy as np
import pandas as pd
import pytest
from torch import nn

from skdimred import FlowPosterior, WaveformSVD, load, save
from skdimred.diagnostics import FailedSimulationsWarning, coverage, tarp

FAST_PARAMETERS = {"max_epochs": 1, "n_couplings": 0, "width": 16, "random_state": 0}
DESIGN = np.stack([np.linspace(3, 0, 12), np.linspace(0, 3, 12)])
PATTERNS = np.stack([np.arange(12) < 0, np.arange(12) < 8, np.arange(12) % 3 > 0])


def simulate_signals(n, seed):
    """Return clean signals, observed signals and parameters."""
    rng = np.random.default_rng(seed)
    theta = rng.normal(size=(n, 2))
    return theta @ DESIGN, rng.normal(theta @ DESIGN), theta


@pytest.fixture(scope="module", params=["table", "svd"])
def fitted(request):
    clean, observed, theta = simulate_signals(3000, seed=0)
    flow = FlowPosterior(gaps=PATTERNS[1:], **FAST_PARAMETERS | {"max_epochs": 10})
    if request.param == "table":
        return flow.fit(observed, theta)
    return flow.set_params(embedding=WaveformSVD(2), noise=1.0, max_epochs=20).fit(clean, theta)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_pattern_is_calibrated(fitted, pattern):
    _, X, theta = simulate_signals(600, seed=1)
    X[:, pattern] = np.nan
    table = coverage(fitted, X, theta, n_samples=50).table
    assert (abs(table["coverage"] - table["level"]) < 0.08).all()
    precision = np.eye(2) + DESIGN[:, ~pattern] @ DESIGN[:, ~pattern].T
    exact_score = np.linalg.slogdet(precision)[1] / 2 - np.log(2 * np.pi * np.e)
    assert fitted.score(X, theta) == pytest.approx(exact_score, abs=0.3)


def test_smaller_gaps_are_widened_to_a_pattern_after_loading(fitted, tmp_path):
    X = simulate_signals(3, seed=2)[1]
    save(fitted, tmp_path / "flow")
    np.testing.assert_array_equal(
        load(tmp_path / "flow").predict(np.where(np.arange(12) == 0, np.nan, X)),
        fitted.predict(np.where(PATTERNS[1], np.nan, X)),
    )


@pytest.mark.parametrize("convert", [np.ma.asarray, list])
def test_masked_values_count_as_nan(fitted, convert):
    _, X, theta = simulate_signals(5, seed=2)
    masked = np.ma.array(X, mask=np.tile(PATTERNS[1], (5, 1)))
    inputs = convert(masked), masked.filled(np.nan)
    np.testing.assert_array_equal(*map(fitted.predict, inputs))
    results = [tarp(fitted, rows, theta, n_samples=5, random_state=0) for rows in inputs]
    np.testing.assert_array_equal(*(result.credible_levels for result in results))


def test_only_a_row_of_nan_counts_as_a_failed_simulation(fitted):
    _, X, theta = simulate_signals(20, seed=3)
    X[:, 0] = X[5] = np.nan
    with pytest.warns(FailedSimulationsWarning, match="1 of 20"):
        assert len(tarp(fitted, X, theta, n_samples=5).credible_levels) == 19


def test_gaps_outside_every_pattern_raise(fitted):
    X = simulate_signals(1, seed=4)[1]
    X[0, [0, 9]] = np.nan
    with pytest.raises(ValueError, match=r"gaps=np.isnan\(X\)"):
        fitted.sample(X)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda X: (X + 1j * X[:, ::-1]).reshape(-1, 2, 6)]
)
def test_the_remedy_in_the_error_works(convert):
    _, X, theta = simulate_signals(50, seed=5)
    gapped = convert(np.where(np.arange(12) % 6 == 0, np.nan, X[:2]))
    flow = FlowPosterior(ood_alpha=None, **FAST_PARAMETERS).fit(convert(X), theta)
    with pytest.raises(ValueError, match=r"set_params\(gaps=np.isnan\(X\)\)"):
        flow.sample(gapped)
    flow.set_params(gaps=np.isnan(gapped)).fit(convert(X), theta)
    assert np.isfinite(flow.sample(gapped, 5)).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"gaps": [0, 3]}, r"boolean mask of a row's shape, \(12,\)"),
        ({"gaps": PATTERNS, "embedding": nn.Identity()}, "not a module"),
    ],
)
def test_fit_raises_on_invalid_gaps(parameters, message):
    with pytest.raises(ValueError, match=message):
        FlowPosterior(**parameters).fit(*simulate_signals(20, seed=0)[1:])
