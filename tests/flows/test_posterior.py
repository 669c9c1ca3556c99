import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from skorch.callbacks import Callback
from torch import nn

from skdimred import FlowPosterior, WaveformSVD, load, save
from skdimred.diagnostics import FailedSimulationsWarning, coverage, reweight

FAST_PARAMETERS = {"max_epochs": 2, "n_couplings": 2, "width": 16, "random_state": 0}
BOUNDS = np.array([[-1, 1], [0, 10]])
NOISE_STD = np.array([0.4, 0.5])


def simulate_pairs(n, seed=0):
    rng = np.random.default_rng(seed)
    theta = pd.DataFrame(rng.uniform(*BOUNDS.T, (n, 2)), columns=["spin", "mass"])
    return rng.normal(theta, NOISE_STD), theta


def make_exact_posterior(X):
    return stats.truncnorm(*((bound - X) / NOISE_STD for bound in BOUNDS.T), X, NOISE_STD)


@pytest.fixture(scope="module")
def fitted():
    return FlowPosterior(bounds=BOUNDS, **FAST_PARAMETERS | {"max_epochs": 5}).fit(
        *simulate_pairs(4000)
    )


def test_matches_the_exact_posterior(fitted):
    X, theta = simulate_pairs(1000, seed=1)
    assert (
        -0.01 < make_exact_posterior(X).logpdf(theta).sum(1).mean() - fitted.score(X, theta) < 0.03
    )
    assert abs(fitted.predict(X[:100]) - make_exact_posterior(X[:100]).mean()).mean() < 0.03
    table = coverage(fitted, X, theta, n_samples=100).table
    assert (abs(table["coverage"] - table["level"]) < 0.05).all()


def test_integrates_to_one_for_each_observation(fitted):
    nodes, weights = np.polynomial.legendre.leggauss(100)
    grid = np.c_[nodes.repeat(100), np.tile(5 + 5 * nodes, 100)]
    densities = np.exp(fitted.log_prob([[0, 5], [1.5, -0.3]], grid[None]))
    np.testing.assert_allclose(5 * densities @ np.outer(weights, weights).ravel(), 1, atol=2e-3)


def test_reweighting_recovers_the_evidence(fitted):
    x = np.array([0.8, 9.7])
    result = reweight(
        fitted, lambda t: stats.norm.logpdf(x, t, NOISE_STD).sum(1), observation=x, random_state=0
    )
    evidence = np.diff(stats.norm.cdf(BOUNDS.T, x, NOISE_STD), axis=0).prod() / 20
    assert result.efficiency > 0.9
    assert result.log_evidence == pytest.approx(np.log(evidence), abs=0.01)


def test_parameters_are_matched_by_name(fitted):
    X, theta = simulate_pairs(20, seed=3)
    shuffled = theta.assign(snr=1)[["mass", "snr", "spin"]]
    tables = [coverage(fitted, X, t, n_samples=20).table for t in (shuffled, theta.to_numpy())]
    pd.testing.assert_frame_equal(*tables)
    assert fitted.log_prob(X[:1], shuffled.iloc[0]) == fitted.log_prob(X[:1], theta[:1])


def test_a_clone_keeps_a_fitted_basis():
    svd = WaveformSVD(1).fit(np.ones((3, 2)))
    cloned = clone(FlowPosterior(embedding=svd, **FAST_PARAMETERS)).fit(*simulate_pairs(50))
    np.testing.assert_array_equal(cloned.embedding_.components_, svd.components_)


def test_small_fit_with_uninformative_features_is_not_overconfident():
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(700, 2))
    X = np.c_[rng.normal(theta, 0.3), rng.normal(size=(700, 100))]
    flow = FlowPosterior(**FAST_PARAMETERS | {"max_epochs": 30}).fit(X[:200], theta[:200])
    assert coverage(flow, X[200:], theta[200:], n_samples=50).table["coverage"].iloc[-1] > 0.8


def test_draws_are_within_bounds_for_out_of_distribution_observations(fitted):
    draws = fitted.sample([[0, 5], [1e6, -1e300], [-40, 40]], 5000)
    assert draws.shape == (3, 5000, 2)
    assert ((BOUNDS[:, 0] <= draws) & (draws <= BOUNDS[:, 1])).all()


def test_log_prob_pairs_rows_draws_and_single_rows(fitted):
    X, theta = simulate_pairs(3, seed=2)
    all_pairs = fitted.log_prob(X, np.tile(theta, (3, 1, 1)))
    np.testing.assert_allclose(fitted.log_prob(X, theta), all_pairs.diagonal())
    np.testing.assert_allclose(fitted.log_prob(X[:1], theta), all_pairs[0])
    np.testing.assert_allclose(fitted.log_prob(X, theta.to_numpy()[1]), all_pairs[:, 1])
    np.testing.assert_allclose(fitted.log_prob(X, theta[["mass", "spin"]]), all_pairs.diagonal())
    assert fitted.log_prob(X[:1], [[0, 11]]) == -np.inf


@pytest.mark.parametrize(
    ("X", "theta", "message"),
    [
        (np.zeros((3, 2)), np.zeros((2, 2)), "X has 3 rows, but theta has 2"),
        (np.zeros((3, 2)), np.zeros((3, 3)), "must have 2 parameters"),
        (np.zeros((1, 2)), [[0, np.nan]], "theta contains NaN"),
        ([[0, np.nan]], [[0, 0]], "X contains NaN"),
        (np.zeros((1, 2), complex), [[0, 0]], "fitted on real values"),
        (np.zeros((1, 2)), pd.DataFrame({"spin": [0]}), r"lacks the columns \['mass'\]"),
    ],
)
def test_log_prob_raises_on_invalid_input(fitted, X, theta, message):
    with pytest.raises(ValueError, match=message):
        fitted.log_prob(X, theta)


def test_periodic_parameter_is_recovered_at_every_phase():
    phase = np.random.default_rng(0).uniform(0, 2 * np.pi, 2000)
    flow = FlowPosterior(periodic=[0], noise=0.1, **FAST_PARAMETERS | {"max_epochs": 6})
    flow.fit(np.c_[np.cos(phase), np.sin(phase)], phase)
    truth = np.linspace(0, 2 * np.pi, 9)
    observed = np.c_[np.cos(truth), np.sin(truth)]
    errors = np.angle(np.exp(1j * (flow.sample(observed, 2000)[..., 0] - truth[:, None])))
    np.testing.assert_allclose(errors.std(1), 0.1, rtol=0.25)
    assert abs(np.angle(np.exp(1j * (flow.predict(observed) - truth)))).max() < 0.05


def test_fit_score_and_coverage_warn_identically_of_failed_simulations():
    X, theta = simulate_pairs(60)
    X[4, 0], theta.iloc[9, 1] = np.nan, np.inf
    flow = FlowPosterior(**FAST_PARAMETERS)
    with pytest.warns(FailedSimulationsWarning) as records:
        flow.fit(X, theta).score(X, theta), coverage(flow, X, theta, n_samples=5)
    assert len(records) == 3
    assert len({str(warning.message) for warning in records}) == 1
    assert "2 of 60" in str(records[0].message)
    expected = FlowPosterior(**FAST_PARAMETERS).fit(np.delete(X, [4, 9], 0), theta.drop([4, 9]))
    np.testing.assert_array_equal(flow.predict(X[:2]), expected.predict(X[:2]))


TEMPLATE = np.exp(1j * np.linspace(0, 20, 32)).reshape(2, 16) / 32**0.5


def add_white_noise(clean, rng):
    return clean + 1e-22 * (rng.normal(size=clean.shape) + 1j * rng.normal(size=clean.shape))


def build_embedding_network():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 4))


@pytest.mark.parametrize(
    ("embedding", "noise"),
    [
        (WaveformSVD(1, whiten=True), 1e-22),
        (WaveformSVD(1).fit(np.stack([TEMPLATE, 2 * TEMPLATE])), add_white_noise),
        (None, np.full((2, 1), 1e-22)),
        (build_embedding_network(), 1e-22),
    ],
    ids=["svd", "fitted svd and function", "array", "module"],
)
def test_resampled_noise_gives_exact_posterior_std_at_strain_scale(embedding, noise, tmp_path):
    amplitudes = np.random.default_rng(0).uniform(0, 2e-21, 2000)
    clean = (amplitudes[:, None, None] * TEMPLATE).astype(np.complex64)
    parameters = FAST_PARAMETERS | {
        "max_epochs": 12,
        "n_couplings": 0,
        "embedding": embedding,
        "noise": noise,
    }
    flow = FlowPosterior(bounds=[[0, 2e-21]], **parameters).fit(clean, amplitudes)
    draws = flow.sample([1e-21 * TEMPLATE], 4000, random_state=0) / 1e-22
    assert (draws.mean(), draws.std()) == pytest.approx((10, 1), abs=0.2)

    save(flow, tmp_path / "flow.safetensors")
    loaded = load(tmp_path / "flow.safetensors", encoder=build_embedding_network())
    np.testing.assert_array_equal(loaded.predict(clean[:3]), flow.predict(clean[:3]))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"noise": -1}, "not negative"),
        ({"noise": [1, 2, 3]}, r"noise has shape \(3,\)"),
        ({"noise": lambda clean, rng: clean[0]}, "must return rows like"),
        ({"noise": lambda clean, rng: clean * np.nan}, "noise returned NaN"),
        ({"embedding": nn.Linear(5, 2)}, r"cannot read samples of shape \(2,\)"),
    ],
)
def test_fit_raises_on_invalid_parameters(parameters, message):
    with pytest.raises(ValueError, match=message):
        FlowPosterior(**parameters).fit(*simulate_pairs(50))


def test_fit_does_not_modify_input_arrays_or_module():
    (X, theta), module = simulate_pairs(50), nn.Linear(2, 3)
    before, weight = X.copy(), module.weight.clone()
    FlowPosterior(embedding=module, noise=lambda x, rng: x.__iadd__(1), **FAST_PARAMETERS).fit(
        X, theta
    )
    np.testing.assert_array_equal(X, before)
    assert module.weight.equal(weight)


class Crash(Callback):
    def on_batch_end(self, net, **kwargs):
        if len(net.history) == 3:
            raise OSError("killed")


def test_a_checkpoint_resumes_with_the_weight_average(tmp_path):
    parameters = FAST_PARAMETERS | {"max_epochs": 5, "noise": 0.1, "batch_size": 32}
    X, theta = simulate_pairs(100)
    flow = FlowPosterior(checkpoint=tmp_path / "fit", callbacks=[Crash()], **parameters)
    with pytest.raises(OSError, match="killed"):
        flow.fit(X, theta)
    assert (tmp_path / "fit").exists()
    flow.set_params(callbacks=None).fit(X, theta)
    assert flow.score(X, theta) == FlowPosterior(**parameters).fit(X, theta).score(X, theta)


def test_noise_is_matched_to_columns_by_name():
    X, theta = simulate_pairs(50)
    fits = [
        FlowPosterior(noise=noise, **FAST_PARAMETERS).fit(
            pd.DataFrame(X, columns=["a", "b"]), theta
        )
        for noise in (pd.Series({"b": 3, "a": 0.1}), [0.1, 3])
    ]
    assert fits[0].history_["train_loss"].equals(fits[1].history_["train_loss"])


def test_warm_start_resumes_from_fitted_weights():
    flow = FlowPosterior(warm_start=True, **FAST_PARAMETERS).fit(*simulate_pairs(2000))
    test_data = simulate_pairs(2000, seed=1)
    before = flow.score(*test_data)
    assert flow.set_params(learning_rate=1e-9).fit(*test_data).score(*test_data) == pytest.approx(
        before
    )
    with pytest.raises(ValueError, match="periodic has changed"):
        flow.set_params(periodic=[0]).fit(*test_data)


def test_auto_epochs_stops_early_when_overfitting():
    X, theta = np.random.default_rng(0).normal(size=(2, 100, 5))
    losses = FlowPosterior(n_couplings=0, random_state=0).fit(X, theta).history_["valid_loss"]
    assert len(losses) == 1 + losses.argmin() + 36 < 90
