"""One skorch net for every estimator: it minimises a weighted sum of named terms."""

import math
from copy import deepcopy
from functools import reduce
from operator import add
from typing import Any, Self

import pandas as pd
import torch
from skorch import NeuralNet
from skorch.callbacks import Callback, EarlyStopping, LRScheduler
from skorch.utils import TeeGenerator
from torch import Tensor, nn
from tqdm.auto import tqdm

from .._torch.devices import copy_to_device
from .._torch.seeding import seed_context
from .batches import Batch, Batches, Epoch
from .callbacks import (
    AverageWeights,
    EpochListener,
    RecordBatches,
    RecordTerms,
    RestoreBestEpoch,
    build_cosine_schedule,
    get_history_table,
)
from .checkpoint import Checkpoint
from .config import FitContext, TrainingConfig
from .optimizers import AdamW
from .state import get_training_state, set_training_state

_MIN_EARLY_STOPPING_EPOCHS = 10


class ObjectiveNet(NeuralNet):
    """A net whose ``criterion`` is an `Objective`, and whose dataset yields whole batches."""

    def initialize_criterion(self) -> ObjectiveNet:
        self.criterion_ = self.criterion
        return self

    def get_default_callbacks(self) -> list:
        return []

    def on_batch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        """Skip skorch's per-batch history, which `RecordBatches` writes when it is needed."""

    def evaluate(self, batch: Batch) -> dict[str, Any]:
        """Return the loss, the network's output and the unweighted terms for ``batch``."""
        x, target = batch
        x = copy_to_device(x, self.device)
        z = self.module_(x)
        target = {
            k: copy_to_device(v, self.device) if isinstance(v, Tensor) else v
            for k, v in target.items()
        }
        weighted = self.criterion_(self.module_, x, z, target)
        loss = reduce(add, [term if w == 1 else w * term for w, term in weighted.values()])
        return {"loss": loss, "y_pred": z, "terms": {k: term for k, (_, term) in weighted.items()}}

    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, Any]:
        if not self.module_.training:
            self.module_.train()
        for group in self.optimizer_.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
        step = self.evaluate(batch)
        step["loss"].backward()
        parameters = TeeGenerator(self.get_all_learnable_params())
        self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        self.optimizer_.step()
        return step

    def fit_loop(
        self,
        X: Batches,
        y: None = None,
        *,
        checkpoint: Checkpoint | None,
        notifier: EpochListener,
        **kwargs: Any,
    ) -> Self:
        saved_state = checkpoint.state["training"] if checkpoint else None
        if saved_state:
            set_training_state(self, saved_state["net"])
        try:
            while saved_state or (
                len(self.history) < self.max_epochs and not notifier.stop_requested
            ):
                notifier.begin_epoch()
                if not saved_state:
                    self.notify("on_epoch_begin", dataset_train=X, dataset_valid=None)
                self._finish_epoch(X, checkpoint, saved_state and saved_state["position"])
                notifier.end_epoch(self)
                saved_state = None
        except KeyboardInterrupt as interrupt:
            # EarlyStopping raises the same exception as Ctrl-C, and skorch swallows both.
            if not any(_has_stopped_early(callback) for _, callback in self.callbacks_):
                raise _UserInterrupt from interrupt
            notifier.end_epoch(self)
        return self

    # A fitted net is on the CPU. skorch's own methods would remap devices with
    # torch.load(weights_only=True), which cannot read the storages that pickle writes.
    def __getstate__(self) -> dict[str, Any]:
        return vars(self).copy()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def _finish_epoch(self, batches: Batches, checkpoint: Checkpoint | None, position: Any) -> None:
        self.module_.train()
        epoch = Epoch(batches, self.device, position)
        while True:
            if checkpoint and (checkpoint.is_due or not epoch.n_drawn):
                checkpoint.save(
                    training={"net": get_training_state(self), "position": epoch.position}
                )
            if (batch := epoch.next_batch()) is None:
                break
            self.notify("on_batch_begin", batch=batch, training=True)
            self.notify("on_batch_end", batch=batch, training=True, **self.train_step(batch))
        self.history.record("train_batch_count", epoch.n_drawn)
        self.notify("on_epoch_end", dataset_train=batches, dataset_valid=None)


class _UserInterrupt(BaseException):
    """Wraps a KeyboardInterrupt, which skorch would otherwise catch."""


def _has_stopped_early(callback: Callback) -> bool:
    return isinstance(callback, EarlyStopping) and callback.misses_ == callback.patience


def _get_callback_class(item: Any) -> type[Callback]:
    """Return the class of ``item``: a callback or its class, optionally as ``(name, callback)``."""
    callback = item[-1] if isinstance(item, tuple | list) else item
    callback_class = callback if isinstance(callback, type) else type(callback)
    if not issubclass(callback_class, Callback):
        raise ValueError(f"callbacks must be skorch callbacks, but one is {callback!r}.")
    return callback_class


def train_network(
    module: nn.Module,
    config: TrainingConfig,
    context: FitContext,
    *,
    max_epochs: int,
    callbacks: list | None,
    notifier: EpochListener,
    verbose: bool,
    description: str = "Training",
) -> pd.DataFrame:
    """Train ``module`` in place, and return the history, one row for each epoch."""
    n_steps = max_epochs * len(config.batches)
    callback_classes = [_get_callback_class(callback) for callback in callbacks or []]
    callbacks = [RecordBatches(), *callbacks] if callbacks else []
    if not any(issubclass(callback_class, LRScheduler) for callback_class in callback_classes):
        callbacks = [*callbacks, build_cosine_schedule(n_steps)]
    if math.isfinite(config.early_stopping_steps):
        epochs = max(
            _MIN_EARLY_STOPPING_EPOCHS, math.ceil(config.early_stopping_steps / len(config.batches))
        )
        callbacks = [("early_stopping", EarlyStopping(patience=epochs, threshold=0)), *callbacks]
    if config.validation_batches is not None:
        callbacks = [RestoreBestEpoch(config.validation_batches), *callbacks]
    if config.average_weights:
        callbacks = [AverageWeights(), *callbacks]
    with tqdm(total=n_steps, desc=description, disable=not verbose) as progress_bar:
        net = ObjectiveNet(
            module,
            config.objective,
            optimizer=config.optimizer,
            optimizer__weight_decay=0.0,
            optimizer__param_groups=[("*weight", {"weight_decay": config.weight_decay})]
            * bool(config.weight_decay),
            optimizer__betas=(config.momentum, 0.95 if config.average_weights else 0.999),
            lr=config.learning_rate,
            max_epochs=max_epochs,
            train_split=None,
            callbacks=[RecordTerms(progress_bar), *callbacks, notifier],
            device=context.device,
            verbose=verbose,
        )
        try:
            net.fit(config.batches, checkpoint=context.checkpoint, notifier=notifier)
        except _UserInterrupt:
            raise KeyboardInterrupt from None
    return get_history_table(net)


def pretrain_network(
    key: str,
    module: nn.Module,
    config: TrainingConfig,
    context: FitContext,
    *,
    seed: int,
    verbose: bool,
) -> None:
    """Train ``module`` in place as an earlier stage of a fit, without the user's callbacks.

    A checkpoint holds the state of the one stage in progress, and the weights of each finished
    stage under its ``key``. With its own ``seed``, skipping a stage changes no later random draw.
    """

    def compute_weights() -> dict[str, Tensor]:
        with seed_context(seed, context.device):
            if config.use_all_threads:
                torch.set_num_threads(context.n_threads)
            train_network(
                module,
                config,
                context,
                max_epochs=math.ceil(config.n_steps / len(config.batches)),
                callbacks=None,
                notifier=EpochListener(),
                verbose=verbose,
                description=f"Pretraining ({key})",
            )
        if context.checkpoint:
            context.checkpoint.state["training"] = None
        return deepcopy(module.cpu().state_dict())

    module.load_state_dict(context.get_or_compute(key, compute_weights))
    module.eval().zero_grad()


def build_fitted_net(module: nn.Module, history: pd.DataFrame) -> ObjectiveNet:
    """Wrap a trained module in a net that is on the CPU and holds no data or training state."""
    module.cpu().zero_grad()
    net = ObjectiveNet(
        module, criterion=None, optimizer=AdamW, device=torch.device("cpu"), verbose=0
    ).initialize()
    net.trim_for_prediction()
    net.history.extend({"batches": []} | epoch for epoch in history.to_dict("records"))
    return net
