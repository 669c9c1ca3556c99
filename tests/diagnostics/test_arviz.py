import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from skdimred.diagnostics import reweight_draws, to_arviz


def test_posterior_draws_are_exported_by_name(gaussian):
    posterior = gaussian()
    posterior.parameter_names_ = ["mass", "spin"]
    draws = to_arviz(posterior, observation=[4, -2], random_state=0).posterior
    assert dict(draws.sizes) == {"chain": 1, "draw": 1000}
    assert draws.to_dataset().to_dataframe().mean().to_dict() == pytest.approx(
        {"mass": 2, "spin": -1}, abs=0.1
    )
    posterior.parameter_names_ = ["mass", "draw"]
    with pytest.raises(ValueError, match="other than 'chain' and 'draw'"):
        to_arviz(posterior, observation=[4, -2])


def test_weighted_draws_are_resampled():
    mass = np.random.default_rng(0).normal(0, 2, 4000)
    weighted = reweight_draws(
        pd.DataFrame({"mass": mass}), norm.logpdf(mass, 1), norm.logpdf(mass, 0, 2)
    )
    draws = to_arviz(weighted, random_state=0).posterior
    assert float(draws["mass"].mean()) == pytest.approx(1, abs=0.1)
    assert draws.sizes["draw"] == round(weighted.effective_sample_size)
    assert draws.attrs["log_evidence"] == weighted.log_evidence
