"""Loss terms in plain torch. Equation numbers are those of Bahaadini et al.

S. Bahaadini, Y. Wu, S. Coughlin, M. Zevin and A. K. Katsaggelos, "Discriminative dimensionality
reduction using deep neural networks for clustering of LIGO data".
"""

from .pairs import contrastive_loss, info_nce_loss, neighbor_loss, pair_distances, similarities
from .regularisers import reconstruction_loss, weight_norm
from .variational import gaussian_kl, gaussian_nll
from .vat import adversarial_perturbation, similarity_divergence, typical_gap, vat_loss

__all__ = [
    "adversarial_perturbation",
    "contrastive_loss",
    "gaussian_kl",
    "gaussian_nll",
    "info_nce_loss",
    "neighbor_loss",
    "pair_distances",
    "reconstruction_loss",
    "similarities",
    "similarity_divergence",
    "typical_gap",
    "vat_loss",
    "weight_norm",
]
