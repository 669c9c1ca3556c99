"""Each term against closed-form values."""

import math

import pytest
import torch
from torch import nn, tensor

from skdimred import losses


def test_cosine_distance_is_one_minus_the_cosine():
    distances = losses.pair_distances(tensor([[3.0, 4.0], [8.0, 6.0], [-4.0, 3.0]]))
    assert distances[0].tolist() == pytest.approx([0, 1 - 24 / 25, 1], abs=1e-6)


def test_euclidean_distance_has_a_gradient_for_equal_rows():
    z = tensor([[0.0, 0.0], [3.0, 4.0], [3.0, 4.0]] * 20, requires_grad=True)
    distances = losses.pair_distances(z, "euclidean")
    distances.sum().backward()
    assert distances[0, 1].item() == pytest.approx(5)
    assert z.grad.isfinite().all()


DISTANCES = tensor([[0, 0.2, 0.7, 0.1], [0.2, 0, 1.5, 0.1], [0.7, 1.5, 0, 0.1], [0.1, 0.1, 0.1, 0]])


@pytest.mark.parametrize(
    ("class_indices", "expected"),
    [
        ([0, 0, 1, -1], (0.2 + (0.3 + 0) / 2) / 2),  # the pair at 1.5 is past the margin
        ([0, 0, -1, -1], 0.2 / 2),  # two unlabelled rows are not a positive pair
        ([0, 1, -1, -1], 0.8 / 2),
        ([-1, -1, -1, -1], 0),
    ],
)
def test_contrastive_loss(class_indices, expected):
    assert losses.contrastive_loss(DISTANCES, tensor(class_indices)).item() == pytest.approx(
        expected
    )


def test_neighbor_loss():
    z, targets = tensor([[1.0, 0.0], [0.6, 0.8]]), tensor([[1.0], [1.0]])
    assert losses.neighbor_loss(z, targets).item() == pytest.approx(2 * 0.4**2 / 4)


def test_reconstruction_is_an_unsquared_norm():
    x = tensor([[[3.0, 4.0]], [[5.0, 12.0]]])
    assert losses.reconstruction_loss(torch.zeros_like(x), x).item() == pytest.approx(9)


def test_weight_penalty_adds_each_networks_norm():
    encoder, decoder = nn.Linear(1, 1), nn.Linear(1, 1)
    encoder.load_state_dict({"weight": tensor([[3.0]]), "bias": tensor([4.0])})
    decoder.load_state_dict({"weight": tensor([[5.0]]), "bias": tensor([12.0])})
    assert losses.weight_norm(encoder, decoder).item() == pytest.approx(18)


def test_divergence_is_kl_from_the_clean_distribution():
    anchors = tensor([[1.0, 0.0], [0.0, 1.0]])
    divergence = losses.similarity_divergence(anchors[:1], anchors, temperature=1 / math.log(3))
    halfway = tensor([[0.5, 0.5]])
    expected = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    assert divergence(halfway).item() == pytest.approx(expected)


def test_typical_gap_ignores_duplicates():
    assert losses.typical_gap(tensor([[0.0], [0.0], [2.0], [2.0], [7.0]])).item() == pytest.approx(
        2
    )


def test_info_nce_loss_averages_over_the_positives():
    z = tensor([[1.0, 0.0], [1.0, 0.0], [0.0, 1.0], [0.0, 1.0]])
    temperature = 1 / math.log(2)  # A row picks its duplicate with probability 1/2, others 1/4.
    by_pair = losses.info_nce_loss(z, tensor([0, 0, -1, -1]), temperature)
    assert by_pair.item() == pytest.approx(math.log(2))
    one_group = losses.info_nce_loss(z, tensor([0, 0, 0, 0]), temperature)
    assert one_group.item() == pytest.approx(math.log(2 * 4 * 4) / 3)
