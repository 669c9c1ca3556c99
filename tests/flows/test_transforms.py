import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, truncnorm
from zuko.transforms import MonotonicRQSTransform

from skdimred.flows._networks import (
    ConstantConditioner,
    Flow,
    compute_log_density,
    map_from_base,
    map_to_base,
)
from skdimred.flows._support import Support
from skdimred.flows._transforms import (
    N_SPLINE_BINS,
    Coupling,
    SplineTransform,
    TruncatedNormalTransform,
    _make_coupling_mask,
)


def as_float64(values):
    return torch.tensor(values, dtype=torch.float64)


@given(st.floats(-2, 2), st.floats(0.15, 100), st.floats(-0.999, 0.999))
def test_truncated_normal_agrees_with_scipy(loc, scale, x):
    transform = TruncatedNormalTransform(*map(as_float64, ([loc], [scale], [-1], [1])))
    z, log_slope = transform.call_and_ladj(as_float64([x]))
    expected = truncnorm.logpdf(x, (-1 - loc) / scale, (1 - loc) / scale, loc, scale)
    assert norm.logpdf(z.item()) + log_slope.item() == pytest.approx(expected, abs=1e-6)
    assert transform.inv(z).item() == pytest.approx(x, abs=1e-7)


@pytest.mark.parametrize("x", [-0.9, -0.03, 1e-3, 0.024, 0.026, 0.5])
def test_truncated_normal_is_affine_far_from_the_bounds(x):
    loc = as_float64([0.0]).requires_grad_()
    transform = TruncatedNormalTransform(loc, *map(as_float64, ([1e-3], [-1], [1])))
    z, log_slope = transform.call_and_ladj(as_float64([x]))
    (z.sum() + log_slope).backward()
    assert (z.item(), loc.grad.item()) == pytest.approx((1000 * x, -1000))
    assert transform.inv(z).item() == pytest.approx(x)


def test_spline_matches_zuko():
    generator = torch.Generator().manual_seed(0)
    arguments = 2 * torch.randn(
        3 * N_SPLINE_BINS - 1, 4, 50, 2, generator=generator, dtype=torch.float64
    )
    x = 3 * torch.randn(4, 50, 2, generator=generator, dtype=torch.float64)
    reference = MonotonicRQSTransform(
        *arguments.movedim(0, -1).split(N_SPLINE_BINS, -1), slope=math.exp(-7)
    )
    torch.testing.assert_close(
        SplineTransform(arguments).call_and_ladj(x), reference.call_and_ladj(x)
    )
    torch.testing.assert_close(SplineTransform(arguments).inv(x), reference.inv(x))


@given(st.integers(2, 40))
def test_coupling_masks_connect_every_pair_of_coordinates(n):
    masks = [_make_coupling_mask(n, index) for index in range(2 * (n - 1).bit_length())]
    assert (sum(kept[:, None] & ~kept for kept in masks) + torch.eye(n)).all()


BOUNDS_BY_KIND = {
    "free": (-np.inf, np.inf),
    "box": (-3, 40),
    "positive": (0, np.inf),
    "angle": (0, 7),
}


@given(
    st.lists(st.sampled_from(list(BOUNDS_BY_KIND)), min_size=1, max_size=4),
    st.sampled_from(["spline", "affine"]),
    st.integers(0, 1000),
)
def test_flow_is_invertible_and_jacobian_matches_autograd(kinds, coupling, seed):
    n = len(kinds)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        support, theta = Support(n), 0.1 + 3 * torch.rand(50, n, dtype=torch.float64)
        support.fit_statistics(
            theta, [BOUNDS_BY_KIND[k] for k in kinds], [k == "angle" for k in kinds], None
        )
        couplings = [Coupling(coupling, n, 1, 8, index) for index in range(3)]
        flow = Flow(torch.nn.Identity(), ConstantConditioner(n), support, couplings).double()
        for weight in flow.parameters():
            torch.nn.init.normal_(weight, std=0.3)
    arguments, point = (flow, support, flow(None)), 2.2 * theta[None, :1]
    z = map_to_base(*arguments, point)
    jacobian = torch.autograd.functional.jacobian(lambda p: map_to_base(*arguments, p), point).view(
        n, n
    )
    expected = norm.logpdf(z.detach()).sum() + jacobian.slogdet().logabsdet.item()
    assert compute_log_density(*arguments, point).item() == pytest.approx(expected, abs=1e-6)
    torch.testing.assert_close(map_from_base(*arguments, z), point)
