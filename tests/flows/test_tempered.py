import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

from skdimred import FlowDensity, TemperedPosterior, load, save
from skdimred.diagnostics import FailedSimulationsWarning, reweight

PRIOR = {"x": (-10, 10), "y": stats.norm(0, 5), "angle": (0, 2 * np.pi)}
NORMAL = stats.multivariate_normal([1, 2], 1e-4 * np.array([[1, 0.9999], [0.9999, 1]]))
ANGLE = stats.vonmises(400)  # straddles the bounds


def compute_log_likelihood(theta):
    return NORMAL.logpdf(theta[:, :2]) + ANGLE.logpdf(theta[:, 2])


def make_estimator(**parameters):
    return TemperedPosterior(
        log_likelihood=compute_log_likelihood,
        prior=PRIOR,
        periodic=["angle"],
        n_draws=600,
        density=FlowDensity(whiten=True, n_couplings=0, max_epochs=1),
        random_state=0,
    ).set_params(**parameters)


@pytest.fixture(scope="module")
def model():
    return make_estimator().fit()


def test_narrow_correlated_posterior_has_the_exact_evidence(model):
    result = reweight(model, compute_log_likelihood, n_samples=3000, random_state=0)
    expected = PRIOR["y"].logpdf(2) - np.log(20 * 2 * np.pi)
    assert result.efficiency > 0.5
    assert result.log_evidence == pytest.approx(expected, abs=0.05)
    assert result.weights @ (result.draws[:, 2] < np.pi) == pytest.approx(0.5, abs=0.05)
    assert model.history_["beta"].iloc[0] < 1e-5 < model.history_["beta"].iloc[-1] == 1


def test_sample_and_score_samples_approximate_the_posterior(model):
    draws = model.sample(3000, random_state=0)
    np.testing.assert_allclose(draws[:, :2].std(axis=0), 0.01, rtol=0.15)
    assert np.mean(model.score_samples(draws) - compute_log_likelihood(draws)) < 0.1


def test_reweight_uses_the_heavy_tailed_proposal(model):
    result = reweight(model, compute_log_likelihood, n_samples=500, random_state=0)
    log_target = compute_log_likelihood(result.draws) + model.log_prior(result.draws)
    expected = softmax(log_target - model.proposal_.score_samples(result.draws))
    np.testing.assert_allclose(result.weights, expected)
    assert result.parameter_names == list(PRIOR)
    outlier = [[1.1, 2.1, 0]]
    assert model.proposal_.score_samples(outlier) > model.score_samples(outlier)


@pytest.mark.parametrize("n_values", [3, 20])
def test_observation_passed_to_fit_raises(n_values):
    with pytest.raises(ValueError, match=r"X holds starting draws, of shape \(n, 3\)"):
        make_estimator().fit(np.ones(n_values))


def test_approximate_draws_save_rounds(model):
    refined = make_estimator().fit(model.sample(300, random_state=0))
    assert len(refined.history_) == 2 < len(model.history_)


def test_saved_mixture_gives_the_same_draws_and_density(model, tmp_path):
    save(model, tmp_path / "model.safetensors")
    loaded, draws = load(tmp_path / "model.safetensors"), model.sample(50, random_state=1)
    np.testing.assert_array_equal(loaded.sample(50, random_state=1), draws)
    np.testing.assert_array_equal(loaded.score_samples(draws), model.score_samples(draws))
    np.testing.assert_array_equal(
        loaded.proposal_.score_samples(draws), model.proposal_.score_samples(draws)
    )


def test_failed_evaluations_and_unfinished_schedule_warn():
    estimator = make_estimator(
        log_likelihood=lambda theta: np.where(theta[:, 0] > 0, -1e6 * theta[:, 0], np.nan),
        max_rounds=1,
    )
    with pytest.warns(ConvergenceWarning, match="beta is"), pytest.warns(FailedSimulationsWarning):
        estimator.fit()


@pytest.mark.parametrize(
    ("log_likelihood", "message"),
    [
        (lambda theta: np.full(len(theta), -np.inf), "finite at only 0 of n_draws=600"),
        (lambda theta: np.full(len(theta), np.nan), "log_likelihood is finite at only 0"),
        (lambda theta: theta, "one real number for each"),
    ],
)
def test_invalid_likelihood_raises(log_likelihood, message):
    with pytest.raises(ValueError, match=message):
        make_estimator(log_likelihood=log_likelihood).fit()


def test_whitened_flow_is_a_bijection_with_the_right_jacobian(model):
    flow, z = model.densities_[0], np.random.default_rng(0).normal(size=(5, 3))
    theta, step = flow.inverse_transform(z), 1e-6
    np.testing.assert_allclose(flow.transform(theta), z, atol=1e-6)
    jacobian = np.stack([flow.inverse_transform(z + dz) - theta for dz in step * np.eye(3)], 2)
    expected = stats.norm.logpdf(z).sum(axis=1) - np.linalg.slogdet(jacobian / step)[1]
    np.testing.assert_allclose(flow.score_samples(theta), expected, atol=1e-3)
