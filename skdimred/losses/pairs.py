"""Losses over all pairs of the rows of a batch."""

import torch
import torch.nn.functional as F
from torch import Tensor


def similarities(a: Tensor, b: Tensor, *, unit: bool = False) -> Tensor:
    r"""Return the matrix of :math:`1 - \|a_i - b_j\|^2 / 2`, the cosine for unit rows.

    ``unit=True`` assumes that the rows have unit length, which saves time.
    """
    if unit:
        return a @ b.T
    return torch.addmm((1 - a.square().sum(1, keepdim=True) / 2) - b.square().sum(1) / 2, a, b.T)


def pair_distances(z: Tensor, metric: str = "cosine", *, unit: bool = False) -> Tensor:
    r"""Return the matrix of :math:`1 - \cos(z_i, z_j)` (eqs. 3 and 4), or Euclidean distances."""
    if metric == "cosine":
        z = z if unit else F.normalize(z)
        return 1 - z @ z.T
    return torch.cdist(z, z)


def contrastive_loss(distances: Tensor, codes: Tensor) -> Tensor:
    r"""Eqs. 1 and 2: :math:`d` for a positive pair and :math:`\max(0, 1 - d)` for a negative one.

    Positive and negative pairs are averaged separately and have equal weight. ``codes`` are class
    indices; a pair with a negative index is ignored.
    """
    known = codes >= 0
    pairs = (known[:, None] & known).triu(1)
    same = codes[:, None] == codes
    # One weighted sum has a cheaper backward pass than two masked means.
    positive_weights = _compute_pair_weights(pairs & same)
    negative_weights = _compute_pair_weights(pairs & ~same) * (distances < 1)
    return (distances * (positive_weights - negative_weights)).sum() + negative_weights.sum()


def info_nce_loss(z: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy of picking, by cosine similarity, the other rows of a row's group.

    This is the supervised contrastive loss of Khosla et al. (2020), and InfoNCE if each group is
    two augmentations of one sample. ``z`` has unit rows, and each group has at least two.
    """
    is_self = torch.eye(len(z), dtype=torch.bool, device=z.device)
    log_probabilities = (z @ z.T / temperature).masked_fill(is_self, -1e4).log_softmax(1)
    is_positive = (groups[:, None] == groups) & ~is_self
    return -((log_probabilities * is_positive).sum(1) / is_positive.sum(1)).mean()


def neighbor_loss(z: Tensor, signatures: Tensor, *, unit: bool = False) -> Tensor:
    """Return the mean squared error between the similarities of ``z`` and of the targets.

    ``signatures`` holds one target embedding for each row of ``z``.
    """
    return F.mse_loss(similarities(z, z, unit=unit), signatures @ signatures.T)


def _compute_pair_weights(mask: Tensor) -> Tensor:
    return mask / (2 * mask.sum()).clamp_(min=1)
