"""The argument and the return value of an estimator's ``_prepare_training``."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .batches import Batches
from .checkpoint import Checkpoint
from .optimizers import AdamW

#: The weight and the value of each loss term, by name.
type Terms = dict[str, tuple[float, Tensor]]
#: Takes (module, x, module(x), target).
type Objective = Callable[[Any, Tensor, Tensor, dict[str, Any]], Terms]


class FitContext(NamedTuple):
    """The resources of one call to ``fit``."""

    device: torch.device
    n_threads: int
    checkpoint: Checkpoint | None = None

    def get_or_compute[Result](self, key: str, compute: Callable[[], Result]) -> Result:
        """Cache a slow result in the checkpoint. ``compute`` must draw no random numbers."""
        return self.checkpoint.get_or_compute(key, compute) if self.checkpoint else compute()


class TrainingConfig(NamedTuple):
    """The objective, the data and the optimiser's settings for one fit."""

    objective: Objective
    batches: Batches
    #: The number of steps for ``max_epochs="auto"``, before it is rounded up to whole epochs.
    n_steps: float
    #: The value of ``learning_rate="auto"``.
    learning_rate: float
    #: AdamW's decay, applied to weight matrices only.
    weight_decay: float = 0.0
    #: AdamW or a subclass, and its ``beta1``.
    optimizer: type[AdamW] = AdamW
    momentum: float = 0.9
    #: Scored after each epoch and not trained on. The best epoch's weights are restored.
    validation_batches: Batches | None = None
    #: If True, torch uses every thread, and the result depends on their number.
    use_all_threads: bool = False
    #: If True, use Adam with ``beta2=0.95`` and keep a moving average of the weights.
    average_weights: bool = False
    #: With ``max_epochs="auto"``, stop after this many steps without a lower validation loss.
    early_stopping_steps: float = math.inf
    #: Sets the initial weights of the network, which is on the device by then.
    initialize: Callable[[Any], None] | None = None
    #: The prepared data, which ``_calibrate`` receives and ``_fit`` returns.
    data: Any = None
