import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions

from skdimred.flows._prior import parse_prior

LOW, HIGH = np.array([-1.0, 2.0]), np.array([1.0, 6.0])
TORCH_BOX = distributions.Uniform(torch.tensor(LOW).float(), torch.tensor(HIGH).float())
UNIFORM_PRIORS = {
    "tuples": [(-1, 1), (2, 6)],
    "dict": {"a": (-1, 1), "b": stats.uniform(2, 4)},
    "scipy": stats.uniform(LOW, HIGH - LOW),
    "scipy random variable": stats.Uniform(a=LOW, b=HIGH),
    "torch batch": TORCH_BOX,
    "torch event": distributions.Independent(TORCH_BOX, 1),
    "mixed": [distributions.Uniform(-1.0, 1.0), stats.Uniform(a=2, b=6)],
}


@pytest.mark.parametrize("name", UNIFORM_PRIORS)
def test_every_form_of_a_uniform_prior_is_equivalent(name):
    prior = parse_prior(UNIFORM_PRIORS[name])
    draws, repeated = (prior.sample(2000, np.random.default_rng(0)) for _ in range(2))
    np.testing.assert_array_equal(draws, repeated)
    np.testing.assert_array_equal(prior.bounds, np.c_[LOW, HIGH])
    np.testing.assert_allclose(np.quantile(draws, [0, 0.5, 1], 0), [LOW, [0, 4], HIGH], atol=0.1)
    log_densities = prior.log_prob(np.array([[0.0, 3.0], [0.0, 7.0]]))
    np.testing.assert_allclose(log_densities, [-np.log(8), -np.inf], rtol=1e-6)
    assert prior.names == (["a", "b"] if name == "dict" else None)


@pytest.mark.parametrize(
    "prior", [([-3, -2], [2, 3]), [[-3, -2], [2, 3]], ((-3, -2), (2, 3)), np.c_[[-3, 2], [-2, 3]]]
)
def test_ambiguous_order_raises(prior):
    with pytest.raises(ValueError, match=r"or a dict.*\[\(-3, 2\), \(-2, 3\)\] if it is \(lows"):
        parse_prior(prior)


@pytest.mark.parametrize("bounds", [[[-3, 3], [-2, 2]], [[0, 1], [1, 2]], [[0, 1], [2, 3], [4, 5]]])
def test_unambiguous_array_is_one_range_for_each_parameter(bounds):
    np.testing.assert_array_equal(parse_prior(np.array(bounds)).bounds, bounds)


@pytest.mark.parametrize("n_rows", [1, 3])
def test_multivariate_factors_are_concatenated(n_rows):
    normal = stats.multivariate_normal([0, 1], [[1, 0.5], [0.5, 1]])
    torch_normal = distributions.MultivariateNormal(*map(torch.tensor, (normal.mean, normal.cov)))
    prior = parse_prior([normal, distributions.Exponential(1.0), torch_normal])
    theta = prior.sample(n_rows, np.random.default_rng(0))
    expected = normal.logpdf(theta[:, :2]) - theta[:, 2] + normal.logpdf(theta[:, 3:])
    np.testing.assert_allclose(prior.log_prob(theta), expected, rtol=1e-6)
    np.testing.assert_array_equal(prior.bounds[:, 0], [-np.inf, -np.inf, 0, -np.inf, -np.inf])


@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        (None, TypeError, "got None"),
        ([], TypeError, "prior must be"),
        ("normal", TypeError, "prior must be"),
        (stats.poisson(2), TypeError, "continuous"),
        (distributions.Poisson(2.0), TypeError, "continuous"),
        ([(1, 0)], ValueError, "low < high"),
        ([(0, np.inf)], ValueError, "finite bounds"),
        ({"a": TORCH_BOX}, ValueError, "1 names for 2 parameters"),
    ],
)
def test_invalid_prior_raises(prior, error, message):
    with pytest.raises(error, match=message):
        parse_prior(prior)
