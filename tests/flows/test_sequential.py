from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

from skdimred import FlowDensity, FlowPosterior, SequentialPosterior, WaveformSVD, load, save
from skdimred.diagnostics import FailedSimulationsWarning, reweight
from skdimred.flows._prior import parse_prior
from skdimred.flows._stacking import PosteriorStack
from skdimred.flows._truncation import TruncatedPrior

PRIOR = {"a": stats.norm(0, 10), "b": (0, 20)}
OBSERVATION, NOISE_STD = np.array([3.0, 5.0, 1.0]), 0.1


def simulate(theta, rng):
    """The last column is constant, and a simulation fails far from the observation."""
    x = np.c_[rng.normal(theta, NOISE_STD), np.ones(len(theta))]
    return np.where(theta[:, :1] < -20, np.nan, x)


def make_estimator(**parameters):
    return SequentialPosterior(
        simulator=lambda theta, rng: rng.normal(theta, NOISE_STD),
        prior=[(0, 1), (0, 1)],
        n_simulations=200,
        n_rounds=2,
        posterior=FlowPosterior(max_epochs=1, n_couplings=0, width=8),
        density=FlowDensity(max_epochs=1, n_couplings=0),
        random_state=0,
    ).set_params(**parameters)


@pytest.fixture(scope="module")
def model():
    estimator = make_estimator(simulator=simulate, prior=PRIOR, n_simulations=1000)
    with pytest.warns(FailedSimulationsWarning, match="of 500 simulations"):
        return estimator.fit(OBSERVATION)


def test_posterior_matches_the_exact_one(model):
    draws = model.sample(2000)
    np.testing.assert_allclose(draws.mean(axis=0), OBSERVATION[:2], atol=0.3 * NOISE_STD)
    np.testing.assert_allclose(draws.std(axis=0), NOISE_STD, rtol=0.2)
    assert model.history_["prior_mass"].iloc[-1] < 0.02
    assert 500 <= model.history_["n_rows"].iloc[-1] < 550


def test_reweight_uses_the_given_prior(model):
    def compute_log_likelihood(theta):
        return stats.norm(theta, NOISE_STD).logpdf(OBSERVATION[:2]).sum(axis=1)

    result = reweight(model, compute_log_likelihood, n_samples=2000, random_state=0)
    assert result.log_evidence == pytest.approx(PRIOR["a"].logpdf(3) - np.log(20), abs=0.03)
    assert result.parameter_names == ["a", "b"]


def test_saved_model_needs_neither_prior_nor_simulator(model, tmp_path):
    save(model, tmp_path / "model.safetensors")
    loaded, draws = load(tmp_path / "model.safetensors"), model.sample(20, random_state=1)
    np.testing.assert_array_equal(loaded.sample(20, random_state=1), draws)
    reordered = pd.DataFrame(draws, columns=["a", "b"])[["b", "a"]]
    np.testing.assert_array_equal(loaded.score_samples(reordered), model.score_samples(draws))
    pd.testing.assert_frame_equal(loaded.history_, model.history_)
    with pytest.raises(ValueError, match="prior was not saved"):
        loaded.log_prior(draws)
    np.testing.assert_array_equal(
        loaded.set_params(prior=PRIOR).log_prior(draws), model.log_prior(draws)
    )


def test_seeded_fit_with_a_basis_and_noise_is_reproducible():
    waveforms = np.exp(1j * np.outer([1, 2], np.arange(40)))
    estimator = make_estimator(
        simulator=lambda theta, rng: theta @ waveforms,
        posterior__embedding=WaveformSVD(2),
        posterior__noise=NOISE_STD,
    )
    first, second = (clone(estimator).fit([0.3, 0.6] @ waveforms) for _ in range(2))
    np.testing.assert_array_equal(draws := first.sample(200), second.sample(200))
    np.testing.assert_allclose(draws.mean(axis=0), [0.3, 0.6], atol=0.02)
    assert first.likelihood_weight_ == 0
    assert not np.array_equal(first.sample(200), draws)


@pytest.mark.parametrize(
    ("parameters", "observation", "message"),
    [
        ({"n_simulations": 1000}, [0.5, 3], "outside the prior"),
        ({}, [0.5, np.nan], "X contains NaN"),
        ({}, np.ma.masked_equal([0.5, 0], 0), "X contains NaN"),
        ({}, np.ones((3, 2)), "X must be one observation.*holds 3"),
        ({}, [0.5, 0.5, 0.5], r"of shape \(3,\).*got shape \(100, 2\)"),
        ({"simulator": lambda theta, rng: theta * np.nan}, [0.5, 0.5], "All 100 simulations"),
        ({"simulator": None}, [0.5, 0.5], "'simulator' parameter"),
        ({"n_rounds": 5}, [0.5, 0.5], "at least 50 for each"),
    ],
)
def test_invalid_fit_raises_and_changes_nothing(parameters, observation, message):
    estimator = make_estimator(**parameters)
    with pytest.raises(ValueError, match=message):
        estimator.fit(observation)
    assert not hasattr(estimator, "history_")


def test_final_flow_gets_enough_draws_from_few_simulations(monkeypatch):
    row_counts = []
    monkeypatch.setattr(FlowDensity, "fit", lambda self, X, **_: row_counts.append(len(X)))
    make_estimator(n_rounds=1, learn_likelihood=False).fit([0.5, 0.5])
    assert row_counts[0] >= 10_000


def test_simulator_without_rng_raises():
    with pytest.raises(TypeError, match=r"simulator\(theta, rng\)"):
        make_estimator(simulator=lambda theta: theta).fit([0.5, 0.5])


@pytest.mark.parametrize("scale", [1, 1e-6])
def test_truncated_prior_is_the_prior_within_the_region(scale):
    rng, posterior = np.random.default_rng(0), stats.norm(0, scale)
    draws = posterior.rvs((20_000, 1), rng)
    prior = parse_prior(stats.norm(1, 1))
    region = TruncatedPrior(prior, draws, lambda theta: posterior.logpdf(theta[:, 0]), 0.01)
    theta, prior_mass = region.sample(1000, rng)
    limits = np.array([-1, 1]) * np.quantile(abs(draws), 0.99)
    assert prior_mass == pytest.approx(np.diff(stats.norm.cdf(limits - 1))[0], rel=0.05)
    assert stats.kstest(theta[:, 0], stats.truncnorm(*limits - 1, loc=1).cdf).pvalue > 0.01


def test_stalled_sampler_raises():
    rng = np.random.default_rng(0)
    circle = np.exp(2j * np.pi * rng.random((200, 1))).view(float)
    region = TruncatedPrior(
        parse_prior([(-2, 2)] * 2), circle, lambda theta: -abs(np.hypot(*theta.T) - 1), 0.01
    )
    with pytest.raises(RuntimeError, match="has stalled"):
        region.sample(10, rng)


@pytest.mark.parametrize(
    ("posterior_std", "likelihood_stds", "expected"),
    [(3, [1], [1]), (1, [0.2], [0]), (3, [30, 1], [0, 1])],
)
def test_stack_weights_select_the_correct_density(posterior_std, likelihood_stds, expected):
    rng = np.random.default_rng(0)
    posterior = SimpleNamespace(
        sample=lambda x, n: rng.normal(x[:, None], posterior_std, (len(x), n, 1)),
        log_prob=lambda x, theta: stats.norm.logpdf(theta[..., 0], x, posterior_std),
    )
    likelihoods = [
        lambda theta, x, std=std: stats.norm.logpdf(x - theta, 0, std)[:, 0]
        for std in likelihood_stds
    ]
    stack = PosteriorStack(posterior, likelihoods, lambda theta: np.zeros(len(theta)))
    weights = stack.fit_weights(np.zeros((400, 1)), rng.normal(size=(400, 1)))
    np.testing.assert_allclose(weights, expected, atol=0.15)
