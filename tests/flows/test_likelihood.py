import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from skdimred import FlowLikelihood, FlowPosterior, load, save
from skdimred.diagnostics import OutOfDistributionWarning, reweight
from skdimred.flows._prior import parse_prior
from skdimred.flows._smc import sample_posterior

FAST_PARAMETERS = {"max_epochs": 1, "n_couplings": 0, "width": 16, "random_state": 0}
BOUNDS = {"mass": (-5, 5), "phase": (0, 2 * np.pi)}
NOISE_STD = np.array([1, 0.3, 0.3])


def compute_means(theta):
    mass, phase = np.asarray(theta).T
    return np.c_[mass, np.cos(phase), np.sin(phase)]


def simulate_pairs(n, seed):
    rng = np.random.default_rng(seed)
    theta = pd.DataFrame({name: rng.uniform(*limits, n) for name, limits in BOUNDS.items()})
    return rng.normal(compute_means(theta), NOISE_STD), theta


@pytest.fixture(scope="module")
def fitted():
    flow = FlowLikelihood(bounds=BOUNDS, periodic=["phase"], **FAST_PARAMETERS | {"max_epochs": 3})
    return flow.fit(*simulate_pairs(4000, seed=0))


def test_matches_the_exact_likelihood_after_loading(fitted, tmp_path):
    X, theta = simulate_pairs(1000, seed=1)
    exact = stats.norm.logpdf(X, compute_means(theta), NOISE_STD).sum(1)
    assert -0.01 < exact.mean() - fitted.score(X, theta) < 0.03
    save(fitted, tmp_path / "flow")
    loaded = load(tmp_path / "flow")
    np.testing.assert_array_equal(loaded.log_prob(X, theta), fitted.log_prob(X, theta))


def test_joint_likelihood_is_the_sum_over_observations(fitted):
    X, theta = simulate_pairs(3, seed=2)
    all_pairs = fitted.log_prob(X, theta.to_numpy()[None])
    np.testing.assert_allclose(fitted.log_prob(X, theta), all_pairs.diagonal())
    np.testing.assert_allclose(fitted.log_prob(X[:1], theta), all_pairs[0])
    log_likelihood = fitted.make_log_likelihood(X)
    np.testing.assert_allclose(log_likelihood(theta[["phase", "mass"]]), all_pairs.sum(0))
    inside, wrapped, outside = log_likelihood([[0, 1], [0, 1 + 2 * np.pi], [6, 1]])
    assert (wrapped, outside) == (pytest.approx(inside), -np.inf)


@pytest.mark.parametrize("mass_prior", [stats.norm(1, 0.5), torch.distributions.Normal(1, 0.5)])
def test_posterior_of_four_observations_under_a_new_prior(fitted, mass_prior):
    X = compute_means([[-2, 2], [-1, 2], [-1, 2], [0, 2]])
    draws = fitted.sample_posterior(X, prior={"phase": (0, 6), "mass": mass_prior}, random_state=0)
    np.testing.assert_allclose(draws.mean(0), [0, 2], atol=0.07)
    np.testing.assert_allclose(draws.std(0), [8**-0.5, 0.15], rtol=0.12)


def test_reweight_accepts_the_learned_likelihood(fitted):
    proposal = FlowPosterior(bounds=BOUNDS, periodic=["phase"], **FAST_PARAMETERS)
    proposal.fit(*simulate_pairs(500, seed=3))
    x = compute_means([[0, 2]])
    result = reweight(proposal, fitted.make_log_likelihood(x), observation=x, random_state=0)
    circle = compute_means(np.c_[np.zeros(100), np.arange(100) * 2 * np.pi / 100])
    evidence = stats.norm.pdf(x[:, 1:], circle[:, 1:], 0.3).prod(1).mean() / 10
    assert result.log_evidence == pytest.approx(np.log(evidence), abs=0.1)


def test_a_prior_beyond_the_training_range_warns_and_is_restricted_to_bounds(fitted):
    with pytest.warns(OutOfDistributionWarning, match="outside the range"):
        draws = fitted.sample_posterior([[5, 1, 0]], prior=[(0, 10), (0, 1)])
    assert draws[:, 0].max() <= 5


@pytest.mark.parametrize(
    ("prior", "message"),
    [((0, 1), "1 parameters, not 2"), ({"mass": (0, 1)}, r"prior names \['mass'\]")],
)
def test_a_prior_of_other_parameters_raises(fitted, prior, message):
    with pytest.raises(ValueError, match=message):
        fitted.sample_posterior([[0, 1, 0]], prior=prior)


def test_fit_raises_on_too_many_values():
    with pytest.raises(ValueError, match="Compress it first"):
        FlowLikelihood().fit(np.eye(300), np.arange(300))


def test_sequential_monte_carlo_keeps_the_weights_of_narrow_modes():
    def log_likelihood(theta):
        modes = [stats.norm.logpdf(theta, center, 0.02).sum(1) for center in (-3, 3)]
        return np.logaddexp(modes[0], np.log(3) + modes[1])

    prior = parse_prior([(-10, 10)] * 2)
    draws = sample_posterior(log_likelihood, prior, 4000, np.random.default_rng(0))
    assert (draws[:, 0] > 0).mean() == pytest.approx(0.75, abs=0.05)
    np.testing.assert_allclose(abs(draws).std(0), 0.02, rtol=0.06)
    assert len(np.unique(draws, axis=0)) > 3800
