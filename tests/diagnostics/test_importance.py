from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from skdimred.diagnostics import (
    FailedSimulationsWarning,
    ReweightingWarning,
    reweight,
    reweight_draws,
)

x = np.array([1.0, -0.5])
LOG_EVIDENCE = norm.logpdf(x, scale=2**0.5).sum()


def log_likelihood(theta):
    return norm.logpdf(x, theta).sum(axis=1)


def log_prior(theta):
    return norm.logpdf(theta).sum(axis=1)


def run_reweight(proposal, likelihood=log_likelihood, **options):
    defaults = {"observation": x, "log_prior": log_prior, "random_state": 0}
    return reweight(proposal, likelihood, **defaults | options)


def test_exact_proposal_has_equal_weights(gaussian):
    result = run_reweight(gaussian())
    assert_allclose(result.weights, 1e-4)
    assert result.log_evidence == pytest.approx(LOG_EVIDENCE)
    assert result.log_evidence_error < 1e-8


def test_reweight_corrects_wide_proposal(gaussian):
    result = run_reweight(gaussian(2))
    assert result.efficiency == pytest.approx(7 / 16, abs=0.01)
    draws = result.resample(random_state=0)
    assert len(draws) == round(result.effective_sample_size)
    assert_allclose([draws.mean(axis=0), draws.var(axis=0)], [x / 2, [0.5, 0.5]], atol=0.04)


def test_log_evidence_error_matches_empirical_std(gaussian):
    results = [run_reweight(gaussian(2), n_samples=500, random_state=seed) for seed in range(200)]
    z_scores = [
        (result.log_evidence - LOG_EVIDENCE) / result.log_evidence_error for result in results
    ]
    assert_allclose([np.mean(z_scores), np.std(z_scores)], [0, 1], atol=0.2)


def test_default_prior_is_uniform_and_likelihood_is_evaluated_only_in_bounds(gaussian):
    def checked_log_likelihood(theta):
        assert abs(theta).max() <= 1
        return log_likelihood(theta)

    result = run_reweight(gaussian(bounds=[[-1, 1]] * 2), checked_log_likelihood, log_prior=None)
    exact = np.log((norm.cdf(1 - x) - norm.cdf(-1 - x)) / 2).sum()
    assert result.log_evidence == pytest.approx(exact, abs=0.03)


def test_reweight_accepts_unconditional_proposal(gaussian):
    density = SimpleNamespace(
        sample=lambda n, random_state: norm.rvs(size=(n, 2), random_state=random_state),
        score_samples=log_prior,
    )
    assert run_reweight(density, observation=None).log_evidence == pytest.approx(
        LOG_EVIDENCE, abs=0.03
    )


def test_nan_and_positive_infinity_count_as_failures_but_zero_likelihood_does_not():
    with pytest.warns(FailedSimulationsWarning, match="2 of 5"):
        result = reweight_draws(np.arange(5), [0, np.nan, -np.inf, np.inf, 0], np.zeros(5))
    assert result.weights.tolist() == [0.5, 0, 0, 0, 0.5]
    assert result.log_evidence == pytest.approx(np.log(2 / 5))


@pytest.mark.filterwarnings("ignore:The effective sample size")
@given(st.lists(st.floats(-50, 50), min_size=1), st.floats(-1e6, 1e6))
def test_constant_log_likelihood_offset_changes_only_the_evidence(values, constant):
    zeros = np.zeros(len(values))
    original, shifted = (reweight_draws(zeros, np.add(values, c), zeros) for c in (0, constant))
    assert_allclose(shifted.weights, original.weights, rtol=1e-6)
    assert shifted.log_evidence == pytest.approx(original.log_evidence + constant, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_prior": None}, "log_prior is required"),
        ({"observation": None}, "needs an observation"),
        ({"likelihood": lambda theta: 0.0}, "log_likelihood must give one real number"),
        ({"likelihood": lambda theta: theta[:, 0] * np.nan}, "log_likelihood returned NaN"),
        ({"log_prior": lambda theta: theta[:, 0] * np.nan}, "log_prior returned NaN"),
        ({"log_prior": lambda theta: np.full(len(theta), -np.inf)}, "zero at all"),
    ],
)
def test_reweight_raises_on_invalid_input(gaussian, options, message):
    with pytest.raises(ValueError, match=message):
        run_reweight(gaussian(), **options)


def test_low_effective_sample_size_warns_and_has_no_finite_error(gaussian):
    with pytest.warns(ReweightingWarning, match="effective sample size is 1.0"):
        result = run_reweight(gaussian(), lambda theta: -1e4 * ((theta - 9) ** 2).sum(axis=1))
    assert result.log_evidence_error == np.inf
