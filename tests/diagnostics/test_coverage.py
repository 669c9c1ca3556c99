import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import chi2, kstest

from skdimred.diagnostics import (
    FailedSimulationsWarning,
    _coverage,
    coverage,
    coverage_of_draws,
    tarp,
)

THETA, NOISE = np.random.default_rng(0).normal(size=(2, 3000, 2))
X = THETA + NOISE


@pytest.mark.parametrize("width", [0.5, 1, 2])
def test_coverage_matches_closed_form(gaussian, width):
    table = coverage(gaussian(width), X, THETA, n_samples=200).table
    dof = np.where(table["parameter"] == "joint", 2, 1)
    assert table["parameter"].unique().tolist() == ["theta0", "theta1", "joint"]
    expected = chi2.cdf(width**2 * chi2.ppf(table["level"], dof), dof)
    assert_allclose(table["coverage"], expected, atol=0.025)
    assert_allclose(table["error"], np.tile([0.5, 0.3], 3) / 3000**0.5)


@given(n_draws=st.integers(1, 20), n_values=st.integers(1, 50))
def test_credible_levels_are_uniform_with_few_draws_and_with_ties(n_draws, n_values):
    values = 1e-22 * np.random.default_rng(1).integers(n_values, size=(1000, n_draws + 1, 1))
    levels = coverage_of_draws(values[:, 1:], values[:, 0]).credible_levels
    assert kstest(levels["theta0"], "uniform").pvalue > 1e-4


def test_true_value_below_all_draws_has_level_zero_and_is_not_covered(gaussian):
    result = coverage(gaussian(), X[:20], THETA[:20] - 50)
    assert_allclose(result.credible_levels, np.tile([0, 0, 1], (20, 1)), atol=1e-3)
    assert not result.table["coverage"].any()


def test_coverage_drops_failed_injections_and_keeps_index_and_columns(gaussian):
    observed, theta = pd.DataFrame(X[:5]), pd.DataFrame(THETA[:5], columns=["mass", "spin"])
    observed.iloc[1, 0], theta.iloc[3, 1] = np.nan, np.inf
    with pytest.warns(FailedSimulationsWarning, match="2 of 5 simulations.*row 1"):
        levels = coverage(gaussian(), observed, theta).credible_levels
    assert (list(levels.index), list(levels)) == ([0, 2, 4], ["mass", "spin", "joint"])


def test_coverage_peak_memory_is_bounded_by_chunk_size(gaussian, monkeypatch):
    monkeypatch.setattr(_coverage, "_MAX_CHUNK_VALUES", 2**14)
    tracemalloc.start()
    coverage(gaussian(), X[:1000], THETA[:1000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 1000 * 2 * 8 / 4


@pytest.mark.parametrize(
    ("width", "arguments", "message"),
    [
        (1, {"theta": THETA[:9]}, r"\[9, 10\] rows"),
        (1, {"theta": THETA[:10, 0]}, "theta requires"),
        (1, {"X": X[:10] * np.nan}, "All 10 simulations"),
        (1, {"levels": [50, 90]}, "between 0 and 1"),
        (1, {"n_samples": 0}, "n_samples"),
        (np.nan, {}, "posterior returned NaN"),
    ],
)
def test_coverage_raises_on_invalid_input(gaussian, width, arguments, message):
    with pytest.raises(ValueError, match=message):
        coverage(gaussian(width), **{"X": X[:10], "theta": THETA[:10]} | arguments)


@pytest.mark.parametrize("width", [0.5, 1, 2])
def test_tarp_levels_are_uniform_only_for_the_exact_posterior(gaussian, width):
    levels = tarp(gaussian(width), X, THETA, n_samples=50).credible_levels["tarp"]
    assert (kstest(levels, "uniform").pvalue > 1e-3) == (width == 1)


def test_tarp_rejects_the_prior_although_coverage_accepts_it(gaussian):
    prior = gaussian(2**0.5)
    prior.sample = lambda X, n, random_state: gaussian(2**0.5).sample(0 * X, n, random_state)
    marginal = coverage_of_draws(prior.sample(X, 50, 1), THETA).credible_levels["theta0"]
    assert kstest(marginal, "uniform").pvalue > 1e-3
    assert (
        kstest(tarp(prior, X, THETA, n_samples=50).credible_levels["tarp"], "uniform").pvalue < 1e-9
    )


@pytest.mark.parametrize("width", [0.5, 2])
def test_tarp_around_the_mode_matches_closed_form(gaussian, width):
    table = tarp(gaussian(width), X, THETA, references=X / 2, n_samples=200).table
    assert_allclose(table["coverage"], chi2.cdf(width**2 * chi2.ppf([0.5, 0.9], 2), 2), atol=0.025)
    with pytest.raises(ValueError, match="references has shape"):
        tarp(gaussian(), X, THETA, references=X[:5])
