"""The training loop. No other package imports skorch."""

from .batches import Batch, Batches
from .callbacks import NotifyFitCallbacks
from .checkpoint import Checkpoint, RetainedCheckpointPath, open_checkpoint
from .config import FitContext, Objective, Terms, TrainingConfig
from .net import build_fitted_net, pretrain_network, train_network
from .optimizers import SOAP

__all__ = [
    "SOAP",
    "Batch",
    "Batches",
    "Checkpoint",
    "FitContext",
    "NotifyFitCallbacks",
    "Objective",
    "RetainedCheckpointPath",
    "Terms",
    "TrainingConfig",
    "build_fitted_net",
    "open_checkpoint",
    "pretrain_network",
    "train_network",
]
