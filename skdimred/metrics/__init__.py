"""Scores for clusterings and embeddings. All of them ignore unlabelled rows."""

from ._clustering import PooledScorer, discovery_score, nmi_score
from ._embedding import mean_average_precision, pair_accuracy, pair_threshold, precision_at_k

__all__ = [
    "PooledScorer",
    "discovery_score",
    "mean_average_precision",
    "nmi_score",
    "pair_accuracy",
    "pair_threshold",
    "precision_at_k",
]
