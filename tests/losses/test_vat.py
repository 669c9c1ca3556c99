import math
from copy import deepcopy

import pytest
import torch
from torch import nn

from skdimred.losses import adversarial_perturbation, similarity_divergence, vat_loss


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make_divergence(network, x):
    z = network(x).detach()
    divergence = similarity_divergence(z, z, temperature=0.2)
    return lambda perturbed: divergence(network(perturbed))


def test_direction_is_a_power_iteration_on_the_float64_hessian():
    network = nn.Sequential(nn.Linear(10, 32), nn.Tanh(), nn.Linear(32, 4))
    x, noise = torch.randn(2, 24, 10)
    actual = adversarial_perturbation(make_divergence(network, x), x, 0.3, noise)

    exact = make_divergence(deepcopy(network).double(), x.double())
    reference = torch.autograd.functional.hvp(exact, x.double(), noise.double())[1]
    assert torch.cosine_similarity(actual.double(), reference).min() > 0.99
    assert actual.norm(dim=1).tolist() == pytest.approx([0.3] * 24)


def test_perturbation_has_full_radius_for_tiny_gradients():
    x = torch.randn(5, 2, 3)
    actual = adversarial_perturbation(
        lambda perturbed: 1e-30 * (perturbed - x).square().sum(), x, 2.0
    )
    assert actual.flatten(1).norm(dim=1).tolist() == pytest.approx([2.0] * 5)


def test_vat_loss_matches_closed_form():
    # Rows at 0 and 1 have logits 0.5 / T apart; moving one by r changes that by r / T.
    def compute_kl(gap, moved_gap):
        p, q = 1 / (1 + math.exp(-gap)), 1 / (1 + math.exp(-moved_gap))
        return p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q))

    toward, away = compute_kl(0.5, 0.25), compute_kl(0.5, 0.75)
    loss = vat_loss(nn.Identity(), torch.tensor([[0.0], [1.0]]), 0.25, temperature=1).item()
    assert min(abs(loss - value) for value in (toward, away, (toward + away) / 2)) < 1e-6


def test_vat_loss_ignores_dropout_and_keeps_running_statistics():
    network = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 2))
    assert vat_loss(network, torch.randn(16, 3), radius=0.0).item() == pytest.approx(0, abs=1e-7)
    assert network[1].num_batches_tracked == 0
    assert network.training
    assert all(parameter.grad is None for parameter in network.parameters())


def test_vat_loss_is_invariant_to_the_scale_of_weights_before_batch_normalization():
    network = nn.Sequential(nn.Linear(3, 8, bias=False), nn.BatchNorm1d(8), nn.Linear(8, 2))
    x, values = torch.randn(16, 3), []
    for _ in range(2):
        torch.manual_seed(0)
        values.append(vat_loss(network, x, radius=0.3).item())
        network[0].weight.data *= 0.2
    assert values[1] == pytest.approx(values[0], rel=0.01)
    assert network[1].track_running_stats
