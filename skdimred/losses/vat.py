"""Virtual adversarial training (eqs. 9 to 13).

The paper leaves open which distribution the divergence compares. Here it is a row's softmax over
its similarities to the rows of the batch.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .pairs import similarities

# The customary probe of 1e-6 is lost to rounding in float32.
_PROBE_FRACTION = 0.1
_N_ANCHORS = 64


def vat_loss(
    module: nn.Module,
    x: Tensor,
    radius: float | Tensor,
    *,
    z: Tensor | None = None,
    temperature: float = 0.2,
) -> Tensor:
    """Return the divergence under a worst-case perturbation of norm ``radius`` (eqs. 9-11).

    Dropout is disabled, so that its masks do not add to the divergence. Batch normalisation that
    is training uses the batch's statistics, and does not update its running ones: with those, the
    loss could be lowered by shrinking the weights. About 64 evenly spaced rows of the batch are the
    outcomes of the distribution. If ``module`` has no such layers, passing its output as ``z``
    saves a pass and leaves the mode alone.
    """
    with _disable_training_effects(module) if z is None else nullcontext():
        with torch.no_grad():
            z = module(x) if z is None else z.detach()
        divergence = similarity_divergence(z, z[:: max(1, len(z) // _N_ANCHORS)], temperature)
        perturbation = adversarial_perturbation(lambda x: divergence(module(x)), x, radius)
        return divergence(module(x + perturbation))


def similarity_divergence(
    z: Tensor, anchors: Tensor, temperature: float
) -> Callable[[Tensor], Tensor]:
    """Return a function that computes the mean KL divergence from ``z`` to a perturbed ``z``."""

    def compute_log_probabilities(rows: Tensor) -> Tensor:
        return (similarities(rows, anchors) / temperature).log_softmax(1)

    clean = compute_log_probabilities(z)
    return lambda perturbed: F.kl_div(
        compute_log_probabilities(perturbed), clean, reduction="batchmean", log_target=True
    )


def adversarial_perturbation(
    divergence: Callable[[Tensor], Tensor],
    x: Tensor,
    radius: float | Tensor,
    noise: Tensor | None = None,
) -> Tensor:
    """Eqs. 12 and 13: the gradient of ``divergence`` at a random probe, scaled to ``radius``.

    ``noise`` gives the probe's direction; by default it is drawn from a standard normal.
    """
    noise = torch.randn_like(x) if noise is None else noise
    with torch.enable_grad():
        probe = (_PROBE_FRACTION * radius * _normalize_rows(noise)).requires_grad_()
        (gradient,) = torch.autograd.grad(divergence(x + probe), probe)
    return radius * _normalize_rows(gradient)


def typical_gap(x: Tensor) -> Tensor:
    """Return the median distance from a row to its nearest neighbour, excluding duplicates.

    A radius in this unit stays inside a class in few dimensions, and is not negligible in many.
    """
    centred = (x - x.mean(0)).flatten(1)
    distances = torch.cdist(centred, centred)
    is_duplicate = distances <= 0.01 * distances.mean()
    return distances.where(~is_duplicate, distances.max()).amin(1).median()


def _normalize_rows(x: Tensor) -> Tensor:
    # Dividing by the largest entry first keeps the squares of tiny gradients from underflowing.
    flat = F.normalize(x.flatten(1), p=torch.inf, eps=torch.finfo(x.dtype).tiny)
    return F.normalize(flat).view(x.shape)


@contextmanager
def _disable_training_effects(module: nn.Module) -> Iterator[None]:
    """Use evaluation mode, but for batch normalisation, which only stops tracking statistics."""
    training = [layer for layer in module.modules() if layer.training]
    tracking = [layer for layer in training if getattr(layer, "track_running_stats", False)]
    for layer in training:
        layer.training = layer in tracking
    for layer in tracking:
        layer.track_running_stats = False  # type: ignore[assignment]
    try:
        yield
    finally:
        for layer in training:
            layer.training = True
        for layer in tracking:
            layer.track_running_stats = True  # type: ignore[assignment]
