"""Priors, noise, embeddings and observations that differ from those of the examples."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdimred import FlowDensity, FlowPosterior, WaveformSVD, load, save
from skdimred.diagnostics import OutOfDistributionWarning, ReweightingWarning, reweight
from skdimred.flows._prior import is_uniform

FAST_PARAMETERS = {"max_epochs": 1, "n_couplings": 0, "width": 16, "random_state": 0}
BOUNDS = {"frequency": (4, 8), "amplitude": (2, 4)}
TIMES = np.linspace(0, 1, 64)


def simulate_signals(n, seed, bounds=BOUNDS):
    """Return clean signals, unit noise and parameters."""
    rng = np.random.default_rng(seed)
    theta = pd.DataFrame({name: rng.uniform(*limits, n) for name, limits in bounds.items()})
    clean = theta[["amplitude"]].values * np.sin(2 * np.pi * theta[["frequency"]].values * TIMES)
    return clean, rng.normal(size=clean.shape), theta


@pytest.fixture(scope="module", params=[WaveformSVD(), None], ids=["svd", "samples"])
def fitted(request):
    clean, _, theta = simulate_signals(2000, seed=0)
    flow = FlowPosterior(bounds=BOUNDS, embedding=request.param, noise=1.0, **FAST_PARAMETERS)
    return flow.fit(clean, theta)


def test_p_values_of_new_simulations_are_uniform_and_give_no_warning(fitted):
    clean, noise, _ = simulate_signals(2000, seed=6)
    p_values = fitted.compute_p_values(clean + noise)
    assert stats.kstest(p_values, "uniform").statistic < 0.07
    assert (p_values <= 0.01).mean() < 0.02
    with warnings.catch_warnings(action="error"):
        fitted.sample(clean + noise, 1), fitted.sample(clean, 1)


def test_p_values_are_small_for_more_noise_a_second_source_or_another_prior(fitted):
    clean, noise, _ = simulate_signals(200, seed=2)
    louder = simulate_signals(200, 3, BOUNDS | {"amplitude": (5.5, 6)})[0]
    faster = simulate_signals(200, 3, BOUNDS | {"frequency": (9, 10)})[0]
    for X in clean + 2 * noise, clean + clean[::-1] + noise, louder + noise, faster + noise:
        assert (fitted.compute_p_values(X) <= 0.01).mean() > 0.9


def test_one_outlier_in_a_batch_warns_unless_turned_off(fitted, tmp_path):
    clean, noise, theta = simulate_signals(100, seed=4)
    X = clean + noise
    X[7] += 2 * noise[7]
    save(fitted, tmp_path / "flow")
    flow = load(tmp_path / "flow")
    np.testing.assert_array_equal(flow.compute_p_values(X), fitted.compute_p_values(X))
    with pytest.warns(OutOfDistributionWarning, match="1 of 100 .* row 7") as records:
        flow.sample(X, 1), flow.predict(X), flow.log_prob(X, theta)
    assert len(records) == 3
    with warnings.catch_warnings(action="error"):
        flow.set_params(ood_alpha=None).sample(X, 1)


def test_score_adds_noise_only_to_clean_rows(fitted):
    clean, noise, theta = simulate_signals(200, seed=5)
    with warnings.catch_warnings(action="error"):
        observed_score = fitted.score(clean + noise, theta)
        noisy_score = fitted.score(clean, theta, add_noise=True)
        clean_score = fitted.score(clean, theta, add_noise=False)
    assert observed_score == pytest.approx(fitted.log_prob(clean + noise, theta).mean())
    assert clean_score == pytest.approx(fitted.log_prob(clean, theta).mean())
    with pytest.warns(UserWarning, match="cannot select a value of noise"):
        assert fitted.score(clean, theta) == noisy_score != clean_score


def test_cross_validation_with_noise_gives_the_exact_expected_log_density():
    theta = np.random.default_rng(0).normal(size=(2000, 1))
    flow = FlowPosterior(noise=0.2, **FAST_PARAMETERS | {"max_epochs": 4})
    with pytest.warns(UserWarning, match="X has no noise"):
        scores = cross_val_score(flow, theta, theta, cv=2)
    assert scores.mean() == pytest.approx(-stats.norm(0, 26**-0.5).entropy(), abs=0.1)


@pytest.mark.parametrize("step", [StandardScaler(), WaveformSVD(3, whiten=True)])
def test_noise_after_a_pipeline_step_raises(step):
    clean, noise, theta = simulate_signals(50, seed=0)
    flow = FlowPosterior(noise=1, **FAST_PARAMETERS)
    for last_step in flow, make_pipeline(flow):
        with pytest.raises(ValueError, match="units of their output"):
            make_pipeline(step, last_step).fit(clean, theta)
    make_pipeline(flow).fit(clean, theta)
    clone(flow).set_params(embedding=WaveformSVD(3, whiten=True)).fit(clean, theta)
    make_pipeline(step, flow.set_params(noise=None)).fit(clean + noise, theta)


def test_a_search_over_noise_raises_but_other_searches_run():
    theta = np.random.default_rng(0).normal(size=(40, 1))
    flow = FlowPosterior(**FAST_PARAMETERS).set_params(noise=0.2)
    for estimator, name in (flow, "noise"), (make_pipeline(flow), "flowposterior__noise"):
        with pytest.raises(ValueError, match="noise cannot be searched"):
            GridSearchCV(estimator, {name: [0.1, 1]}, cv=2).fit(theta, theta)
    with pytest.warns(UserWarning, match="X has no noise"):
        search = GridSearchCV(flow, {"width": [8]}, cv=2, refit=False).fit(theta, theta)
    assert np.isfinite(search.best_score_)


def test_saved_prior_is_accurate_and_holds_no_training_rows(tmp_path):
    marginals = [stats.beta(3, 1, scale=10), stats.uniform(), stats.expon(), stats.norm(1e6, 3)]
    rng = np.random.default_rng(0)
    theta, new = np.split(np.c_[*(m.rvs(3000, rng) for m in marginals)], [2000])
    bounds = [m.support() for m in marginals]
    save(FlowPosterior(bounds=bounds, **FAST_PARAMETERS).fit(theta, theta), tmp_path / "flow")
    content = (tmp_path / "flow").read_bytes()
    assert not any(row.tobytes() in content for row in theta[::20])
    flow = load(tmp_path / "flow")
    exact = sum(m.logpdf(column) for m, column in zip(marginals, new.T, strict=True))
    assert -0.02 < (exact - flow.log_prior(new)).mean() < 0.08
    assert flow.log_prior([[11, 0.5, 1, 1e6]]) == -np.inf


@pytest.mark.parametrize("svd", [WaveformSVD(5), WaveformSVD(mismatch=1e-2)])
def test_changed_parameters_of_a_fitted_basis_take_effect(svd):
    clean, _, theta = simulate_signals(100, seed=0)
    flow = FlowPosterior(embedding=svd.fit(clean), noise=1, **FAST_PARAMETERS)

    def fit_basis(**parameters):
        return clone(flow).set_params(**parameters).fit(clean, theta).embedding_

    truncated = fit_basis(embedding__n_components=2, noise=None)
    np.testing.assert_array_equal(truncated.components_, svd.components_[:2])
    assert fit_basis(embedding__n_components=12).n_components_ == 12
    assert fit_basis(embedding__mismatch=1e-8).mismatches(clean).max() <= 1e-8
    with pytest.raises(ValueError, match="refit it on clean waveforms"):
        fit_basis(embedding__n_components=12, noise=None)


@pytest.mark.parametrize("convert", [dict, pd.Series, pd.DataFrame, lambda b: pd.DataFrame(b).T])
def test_bounds_and_periodic_are_matched_by_name(convert, tmp_path):
    theta = simulate_signals(20, seed=0)[2][["amplitude", "frequency"]]
    periodic = pd.Series({"frequency": True, "amplitude": False})
    flow = FlowDensity(bounds=convert(BOUNDS), periodic=periodic, **FAST_PARAMETERS).fit(theta)
    save(flow, tmp_path / "flow")
    support = load(tmp_path / "flow").support_
    assert (support.low.tolist(), support.high.tolist()) == ([2, 4], [4, 8])
    assert support.periodic.tolist() == [False, True]
    with pytest.raises(ValueError, match=r"bounds names \['frequency'\]"):
        flow.set_params(periodic=None).fit(theta.rename(columns={"frequency": "f"}))


def test_counts_over_many_decades_give_the_exact_posterior_std(tmp_path):
    rng = np.random.default_rng(0)
    log_rate = rng.normal(0, 5, 4000)
    counts = rng.poisson(np.exp(log_rate)[:, None], (4000, 5))
    flow = FlowPosterior(**FAST_PARAMETERS | {"max_epochs": 6}).fit(counts, log_rate)
    save(flow, tmp_path / "flow")
    observed, grid = np.array([[0] * 5, [1, 0, 1, 2, 1], [3, 5, 4, 2, 4]]), np.arange(-25, 5, 0.01)
    draws = load(tmp_path / "flow").sample(observed, 2000)
    for row, row_draws in zip(observed, draws, strict=True):
        density = np.exp(row.sum() * grid - 5 * np.exp(grid) - grid**2 / 50)
        assert row_draws.std() == pytest.approx(np.cov(grid, aweights=density) ** 0.5, rel=0.3)


def test_reweight_defaults_to_the_training_prior():
    distance = 10 * np.random.default_rng(0).random((2000, 1)) ** (1 / 3)
    flow = FlowPosterior(bounds=[[0, 10]], noise=2.0, **FAST_PARAMETERS).fit(distance, distance)
    with pytest.warns(ReweightingWarning, match="prior is not uniform"):
        result = reweight(
            flow, lambda t: stats.norm.logpdf(5, t, 2), observation=[5], random_state=0
        )
    grid = np.linspace(0, 10, 1001)
    density = 3 * grid**2 / 1000 * stats.norm.pdf(5, grid, 2)
    mean = np.average(grid, weights=density)
    assert result.weights @ result.draws[:, 0] == pytest.approx(mean, abs=0.1)
    assert result.log_evidence == pytest.approx(np.log(np.trapezoid(density, grid)), abs=0.05)


def test_is_uniform_rejects_skewed_dependent_and_narrower_priors():
    unit = np.random.default_rng(0).random((5000, 3))
    assert is_uniform(unit)
    dependent = np.c_[unit[:, 0], (unit[:, 0] + unit[:, 1] / 3) % 1]
    assert not any(map(is_uniform, (unit**1.2, dependent, 0.99 * unit)))


@pytest.fixture(scope="module")
def bounded():
    theta = np.random.default_rng(0).uniform(0, 10, (2000, 1))
    return FlowPosterior(bounds=[[0, 10]], noise=1.0, ood_alpha=None, **FAST_PARAMETERS).fit(
        theta, theta
    )


@pytest.mark.parametrize("datum", [5, 10.5, 14])
def test_reweight_follows_a_prior_beyond_the_bounds(bounded, datum):
    with pytest.warns(ReweightingWarning, match=r"beyond .* parameters \[0\]"):
        result = reweight(
            bounded,
            lambda t: stats.norm.logpdf(datum, t),
            observation=[datum],
            log_prior=stats.uniform(0, 15).logpdf,
            random_state=0,
        )
    assert result.log_evidence == pytest.approx(np.log(stats.norm.cdf(15 - datum) / 15), abs=0.04)


def test_reweight_restricts_an_improper_prior_to_the_bounds(bounded):
    def log_likelihood(theta):
        assert 0 <= theta.min() <= theta.max() <= 10
        return stats.norm.logpdf(9.5, theta)

    with warnings.catch_warnings(action="error"):
        for log_prior in np.log, np.zeros_like, lambda t: -np.log(t), stats.uniform(0, 10).logpdf:
            reweight(bounded, log_likelihood, observation=[9.5], log_prior=log_prior)


def test_format_1_model_reports_what_it_lacks():
    path = Path(__file__).parents[1] / "persistence" / "formats" / "1" / "posterior.safetensors"
    flow, X = load(path), np.ones((1, 6), complex)
    with pytest.raises(ValueError, match="no out-of-distribution test"):
        flow.compute_p_values(X)
    with pytest.warns(ReweightingWarning, match="uniform one is assumed"):
        reweight(flow, lambda t: flow.log_prob(X, t), observation=X, n_samples=200)
