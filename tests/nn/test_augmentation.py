import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from skdimred.nn import Distortion, Warp

NO_DISTORTION = {"shift": (0, 0), "stretch": (0, 0)} | dict.fromkeys(
    ["jitter", "gain", "offset", "noise", "mask"], 0
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@given(st.lists(st.integers(1, 9), min_size=3, max_size=4))
def test_zero_parameters_give_the_identity_and_defaults_keep_the_input(shape):
    x = torch.rand(shape)
    original = x.clone()
    torch.testing.assert_close(Distortion(**NO_DISTORTION)(x), x)
    distorted = Distortion()(x)
    assert distorted.shape == x.shape
    assert distorted.isfinite().all()
    assert torch.equal(x, original)
    if x.ndim == 4:
        assert torch.equal(Warp((0, 0), (0, 0))(x), x)


@pytest.mark.parametrize("cls", [Warp, lambda **limits: Distortion(**NO_DISTORTION | limits)])
@pytest.mark.parametrize(
    ("limits", "expected_rows", "expected_columns"),
    [
        ({"shift": (0.05, 0.1), "stretch": (0, 0)}, (28, 32), (26, 34)),
        ({"shift": (0, 0), "stretch": (0, 0.2)}, (30, 30), (28, 32)),
    ],
)
def test_point_moves_over_the_full_range_alike_in_all_channels(
    cls, limits, expected_rows, expected_columns
):
    images = torch.zeros(400, 2, 40, 40)
    images[..., 30, 30] = 1
    warped = cls(**limits)(images)
    assert torch.equal(warped[:, 0], warped[:, 1])
    peaks = warped[warped.any((1, 2, 3)), 0].flatten(1).argmax(1)
    assert (peaks // 40).aminmax() == expected_rows
    assert (peaks % 40).aminmax() == expected_columns


def test_gain_is_log_uniform():
    series = torch.tensor([-1.0, 1.0]).expand(2000, 1, 2)
    logs = Distortion(**NO_DISTORTION | {"gain": 0.5})(series)[:, 0, 1].log()
    assert logs.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx(
        [-0.5, 0, 0.5], abs=0.03
    )


def test_noise_is_relative_to_each_channel():
    series = torch.randn(500, 2, 100) * torch.tensor([[1.0], [100.0]])
    noise = Distortion(**NO_DISTORTION | {"noise": 0.3})(series) - series
    assert noise.std((0, 2)).tolist() == pytest.approx([0.3 / 3**0.5, 30 / 3**0.5], rel=0.1)


def test_mask_covers_at_most_its_fraction():
    series = torch.tensor([-1.0, 1.0]).repeat(300, 1, 50)
    masked = Distortion(**NO_DISTORTION | {"mask": 0.2})(series).abs() < 0.5
    assert masked.sum(2).max().item() in (19, 20)
