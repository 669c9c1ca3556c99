import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skdimred import FlowDensity, load, save

FAST_PARAMETERS = {"max_epochs": 3, "n_couplings": 2, "width": 16, "random_state": 0}
BOUNDS = [[0, 1], [0, 360]]


def make_population(n, seed=0):
    """Sample a spin whose mode is at its bound, and an angle in degrees that wraps around 0."""
    rng = np.random.default_rng(seed)
    spin = rng.beta(3, 1, n)
    return pd.DataFrame({"spin": spin, "angle": rng.normal(60 * spin - 45, 20) % 360})


@pytest.fixture(scope="module", params=["spline", "affine"])
def fitted(request):
    parameters = FAST_PARAMETERS | {"max_epochs": 15, "coupling": request.param}
    return FlowDensity(bounds=BOUNDS, periodic=["angle"], **parameters).fit(make_population(3000))


def make_grid():
    midpoints = (np.arange(200) + 0.5) / 200
    return pd.DataFrame({"spin": midpoints.repeat(200), "angle": np.tile(360 * midpoints, 200)})


def test_integrates_to_one_in_the_users_units(fitted):
    assert 360 * np.exp(fitted.score_samples(make_grid())).mean() == pytest.approx(1, abs=2e-3)


def test_score_is_close_to_true_log_density(fitted):
    X_test = make_population(5000, seed=1)
    offset = (X_test["angle"] - (60 * X_test["spin"] - 45) + 180) % 360 - 180
    truth = stats.beta(3, 1).logpdf(X_test["spin"]) + stats.norm(0, 20).logpdf(offset)
    assert -0.01 < truth.mean() - fitted.score(X_test) < 0.05


def test_draws_match_density_and_are_within_bounds(fitted):
    draws = fitted.sample(40_000)
    assert (draws >= 0).all()
    assert (draws <= [1, 360]).all()
    expected = np.exp(fitted.score_samples(make_grid())).reshape(5, 40, 10, 20).sum((1, 3))
    counts = np.histogram2d(*draws.T, bins=(5, 10), range=BOUNDS)[0]
    np.testing.assert_allclose(counts / len(draws), expected / expected.sum(), atol=0.007)


def test_transform_gives_a_standard_normal_and_inverts(fitted):
    X_test = make_population(2000, seed=2)
    z = fitted.transform(X_test)
    np.testing.assert_allclose(np.cov(z.T), np.eye(2), atol=0.15)
    np.testing.assert_allclose(fitted.inverse_transform(z), X_test, atol=1e-7)
    extreme = fitted.inverse_transform([[1e3, -1e3], [-50, 50], [0, 9]])
    assert np.isfinite(fitted.score_samples(pd.DataFrame(extreme, columns=X_test.columns))).all()


def test_angles_wrap_and_density_is_zero_outside_bounds(fitted):
    points = pd.DataFrame({"spin": [0.5, 0.5, 1, 1.001], "angle": [350, -10, 10, 10]})
    scores = fitted.score_samples(points)
    assert scores[0] == pytest.approx(scores[1])
    assert np.isfinite(scores[2])
    assert scores[3] == -np.inf
    with pytest.raises(ValueError, match=r"'spin' at 1\.001, which is not between 0 and 1"):
        fitted.transform(points)


def test_saved_flow_gives_the_same_densities_and_draws(fitted, tmp_path):
    save(fitted, tmp_path / "flow.safetensors")
    loaded, X_test = load(tmp_path / "flow.safetensors"), make_population(20, seed=3)
    np.testing.assert_array_equal(loaded.score_samples(X_test), fitted.score_samples(X_test))
    np.testing.assert_array_equal(*(flow.sample(5, random_state=1) for flow in (loaded, fitted)))


def test_fits_bimodal_univariate_density():
    rng = np.random.default_rng(0)
    X = rng.normal(rng.choice([-3, 3], (2000, 1)), 0.5)
    flow = FlowDensity(**FAST_PARAMETERS | {"max_epochs": 14}).fit(X)
    line = np.linspace(-30, 30, 6001)
    density = np.exp(flow.score_samples(line[:, None]))
    assert density.sum() / 100 == pytest.approx(1, abs=1e-3)
    assert density[abs(line) < 1].sum() / 100 < 0.02


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-22), (0, 1e30), (1.2e9, 1e-2)])
def test_units_only_shift_the_log_density(offset, scale):
    X = np.random.default_rng(0).gamma(3, size=(300, 2))
    original, rescaled = (
        FlowDensity(**FAST_PARAMETERS).fit(rows) for rows in (X, offset + scale * X)
    )
    scores = rescaled.score_samples(offset + scale * X) + 2 * np.log(scale)
    np.testing.assert_allclose(scores, original.score_samples(X), atol=0.01)


def test_fits_heavy_tailed_density():
    X, X_test = stats.cauchy.rvs(size=(2, 3000, 1), random_state=0)
    flow = FlowDensity(**FAST_PARAMETERS | {"max_epochs": 12}).fit(X)
    assert stats.cauchy.logpdf(X_test).mean() - flow.score(X_test) < 0.1


def test_random_state_seeds_a_sequence_of_distinct_samples():
    first, second = (FlowDensity(**FAST_PARAMETERS).fit(make_population(100)) for _ in range(2))
    draws = first.sample(3)
    np.testing.assert_array_equal(draws, second.sample(3))
    assert not np.isin(first.sample(3), draws).any()


def test_float32_values_on_a_bound_are_inside():
    X = np.linspace(0, np.pi, 50, dtype=np.float32)[:, None]
    assert float(X[-1, 0]) > np.pi
    assert np.isfinite(
        FlowDensity(bounds=[[0, np.pi]], **FAST_PARAMETERS).fit(X).score_samples(X)
    ).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"bounds": [[0, 1]]}, r"shape \(2, 2\)"),
        ({"bounds": [[0, 1], [0]]}, r"shape \(2, 2\)"),
        ({"bounds": [[1, 0], [0, 360]]}, "'spin' are 1.0 and 0.0"),
        ({"bounds": [[0, None], [0, 360]]}, "open side is -inf or inf"),
        ({"bounds": [[0, 0.5], [0, 360]]}, "outside the bounds.*'spin'"),
        ({"periodic": ["phase"]}, r"names \['phase'\]"),
        ({"periodic": [1], "bounds": [[0, 1], [0, 6.3]]}, "'angle' goes more than a period past"),
        ({"periodic": [True]}, "1 flags for 2"),
        ({"periodic": [1]}, "'angle' is not between 0 and 2 pi"),
    ],
)
def test_fit_raises_on_invalid_support(parameters, message):
    flow = FlowDensity(**parameters)
    with pytest.raises(ValueError, match=message):
        flow.fit(make_population(50))
    assert not hasattr(flow, "support_")


def test_constant_columns_and_size_limits_raise(fitted):
    with pytest.raises(ValueError, match=r"\['spin'\] never vary"):
        FlowDensity().fit(make_population(50).assign(spin=0.3))
    with pytest.raises(ValueError, match="limit is 256"):
        FlowDensity().fit(np.zeros((5, 257)))
    with pytest.raises(ValueError, match="exceed the limit"):
        fitted.sample(10**10)


def test_sample_weight_gives_the_weighted_density():
    X = np.random.default_rng(0).normal(0, 3, (4000, 1))
    weights = 1e-30 * stats.norm.pdf(X[:, 0], 2, 0.5) / stats.norm.pdf(X[:, 0], 0, 3)
    X[0], weights[0] = 1e9, 0  # A row of zero weight may be outside the bounds.
    flow = FlowDensity(bounds=[[-20, 20]], **FAST_PARAMETERS | {"n_couplings": 0, "max_epochs": 7})
    draws = flow.fit(X, sample_weight=weights).sample(5000)
    assert (draws.mean(), draws.std()) == pytest.approx((2, 0.5), abs=0.06)


def test_equal_sample_weights_give_the_unweighted_fit():
    X, flow = make_population(50), FlowDensity(**FAST_PARAMETERS)
    assert flow.fit(X, sample_weight=np.full(50, 3)).score(X) == flow.fit(X).score(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 1], "shape"), ([1, -1, 1], "Negative"), ([1, np.nan, 1], "NaN"), ([1, 0, 0], "2 rows")],
)
def test_fit_raises_on_invalid_sample_weight(weights, message):
    with pytest.raises(ValueError, match=message):
        FlowDensity().fit(make_population(3), sample_weight=weights)
