"""The marginalisation in the example, whose densities both of its samplers depend on."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "lisa_inference" / "reduced_likelihood.py"


def test_weighted_amplitudes_follow_the_uniform_prior():
    example, rng = runpy.run_path(EXAMPLE), np.random.default_rng(0)
    covariance = 2e-10 * (np.eye(4) + 0.3)
    draws, log_proposal = example["sample_amplitudes"](
        np.full((1, 4), 3e-6), covariance[None], 200_000, rng
    )
    linear, log_jacobian = example["convert_amplitudes"](draws.view(complex), rng)
    weights = np.exp(example["compute_log_prior"](linear) + log_jacobian - log_proposal)
    assert weights.mean() == pytest.approx(1, abs=0.05)
    for name, values in linear.items():
        counts = np.histogram(values, 4, example["PRIOR"][name], weights=weights)[0]
        np.testing.assert_allclose(counts / counts.sum(), 0.25, atol=0.03)
