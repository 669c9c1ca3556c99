import numpy as np
import pytest
import torch

from skdimred.nn import Projection


@pytest.mark.parametrize("shape", [(500, 80), (60, 300)])
@pytest.mark.parametrize("largest_std", [1, 10_000])
def test_projection_has_the_leading_singular_values(shape, largest_std):
    rng, rank = np.random.default_rng(0), min(shape)
    stds = np.r_[largest_std, 0.8 ** np.arange(1, rank)]
    x = rng.normal(0, stds, (shape[0], rank)) @ np.linalg.qr(rng.normal(size=(shape[1], rank))).Q.T
    projection = Projection(shape[1], 8)
    projection.measure(x := torch.tensor(x).float())

    coordinates = projection(x).double()
    expected = torch.linalg.svdvals((x - x.mean(0)).double())[:8]
    actual = coordinates.norm(dim=0) / projection.axes.norm(dim=0)
    np.testing.assert_allclose(actual, expected, rtol=0.01)
    assert coordinates.square().mean().item() == pytest.approx(1, rel=1e-3)
