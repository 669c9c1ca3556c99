"""The skorch callbacks of the training loop: schedule, averaging, history and best epoch."""

import math
import time
from collections.abc import Callable
from statistics import fmean
from typing import Any

import pandas as pd
import torch
from sklearn.callback import CallbackContext
from skorch import NeuralNet
from skorch.callbacks import Callback, LRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import get_ema_multi_avg_fn
from tqdm.auto import tqdm

from .._torch.seeding import get_random_states, set_random_states
from .batches import Batches

SYNC_INTERVAL_SECONDS = 1.0

_WARM_UP_FRACTION = 0.1
_MAX_AVERAGING_DECAY = 0.99


def build_cosine_schedule(n_steps: int) -> LRScheduler:
    """Return a linear warm-up over the first 10% of ``n_steps``, and a cosine decay to zero."""

    def compute_factor(step: int) -> float:
        progress = (step + 0.5) / n_steps
        return min(progress / _WARM_UP_FRACTION, (1 + math.cos(math.pi * progress)) / 2)

    return LRScheduler(LambdaLR, lr_lambda=compute_factor, step_every="batch", event_name=None)


class AverageWeights(Callback):
    """Swap a moving average of the weights into the module between epochs and after the last.

    `AveragedModel` takes six times as long for an update, and synchronises with a GPU in each.
    """

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self._weights = [weight.detach() for weight in net.module_.parameters()]
        #: During an epoch, the average; between epochs, the weights that training resumes from.
        self.shadow_weights_, self.n_steps_ = [weight.clone() for weight in self._weights], 0

    def on_batch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self.n_steps_ += 1
        # Tensors restored from a checkpoint are on the CPU.
        self.shadow_weights_ = [weight.to(net.device) for weight in self.shadow_weights_]
        decay = min(_MAX_AVERAGING_DECAY, 1 - 4 / (self.n_steps_ + 3))
        get_ema_multi_avg_fn(decay)(self.shadow_weights_, self._weights, None)

    def _swap_weights(self, net: NeuralNet, **kwargs: Any) -> None:
        previous = [weight.clone() for weight in self._weights]
        for weight, shadow in zip(self._weights, self.shadow_weights_, strict=True):
            weight.copy_(shadow)
        self.shadow_weights_ = previous

    on_epoch_begin = on_epoch_end = _swap_weights


class RecordTerms(Callback):
    """Record each term's epoch mean, update the progress bar, and raise if the loss is not finite.

    Reading a value synchronises with a GPU, so it happens once a second and at the epoch's end.
    """

    def __init__(self, progress_bar: tqdm) -> None:
        self.progress_bar = progress_bar

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.n_steps_ = 0
        self.on_epoch_begin(net)

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.pending_: dict[str, list[Tensor]] = {}
        self.values_: dict[str, list[float]] = {}
        self._epoch_start_time = self._last_sync_time = time.perf_counter()

    def on_batch_end(self, net: NeuralNet, *, loss: Any, terms: Any, **kwargs: Any) -> None:
        self.n_steps_ += 1
        for name, term in {"train_loss": loss, **terms}.items():
            self.pending_.setdefault(name, []).append(term.detach())
        if time.perf_counter() > self._last_sync_time + SYNC_INTERVAL_SECONDS:
            self._sync_terms(net)

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self._sync_terms(net)
        net.history.record("dur", time.perf_counter() - self._epoch_start_time)
        for name, values in self.values_.items():
            net.history.record(name, fmean(values))
        losses = [epoch["train_loss"] for epoch in net.history]
        net.history.record("train_loss_best", losses[-1] < min(losses[:-1], default=math.inf))

    def _sync_terms(self, net: NeuralNet) -> None:
        for name, terms in self.pending_.items():
            # Tensors restored from a checkpoint are on the CPU.
            stacked = torch.stack([term.to(terms[-1].device) for term in terms])
            self.values_.setdefault(name, []).extend(stacked.tolist())
        self.pending_, self._last_sync_time = {}, time.perf_counter()
        losses = self.values_["train_loss"]
        if not math.isfinite(sum(losses)):
            latest = {name: values[-1] for name, values in self.values_.items()}
            raise ValueError(
                f"The loss diverged in epoch {len(net.history)}: {latest}. "
                f"Try a learning_rate below {net.lr:g}."
            )
        if not self.progress_bar.disable:
            self.progress_bar.set_postfix(loss=losses[-1], refresh=False)
            self.progress_bar.update(self.n_steps_ - self.progress_bar.n)


class RecordBatches(Callback):
    """Record skorch's per-batch history for user callbacks. Each step synchronises with a GPU."""

    def on_batch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        net.history.new_batch()

    def on_batch_end(self, net: NeuralNet, *, batch: Any, loss: Any, **kwargs: Any) -> None:
        net.history.record_batch("train_loss", loss.item())
        net.history.record_batch("train_batch_size", len(batch[0]))


class RestoreBestEpoch(Callback):
    """Record each epoch's ``valid_loss`` and finally restore the weights that had the lowest."""

    def __init__(self, validation_batches: Batches) -> None:
        self.validation_batches = validation_batches

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self.best_loss_ = math.inf
        self.best_weights_: dict[str, Tensor] = {}

    @torch.no_grad()
    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        net.module_.eval()
        loss = (
            torch.stack([net.evaluate(batch)["loss"] for batch in self.validation_batches])
            .mean()
            .item()
        )
        net.history.record("valid_loss", loss)
        net.history.record("valid_loss_best", loss < self.best_loss_)
        if loss < self.best_loss_:
            self.best_loss_ = loss
            self.best_weights_ = {k: v.clone() for k, v in net.module_.state_dict().items()}

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.best_weights_:
            net.module_.load_state_dict(self.best_weights_)


class EpochListener(Callback):
    """Receives the start and the end of each epoch, and may request a stop. This one does not."""

    stop_requested = False

    def begin_epoch(self) -> None:
        """Unlike ``on_epoch_begin``, this is also called for an epoch that is resumed."""

    def end_epoch(self, net: NeuralNet) -> None:
        """Unlike ``on_epoch_end``, this is also called after ``EarlyStopping`` has raised."""


class NotifyFitCallbacks(EpochListener):
    """Report training and each epoch to scikit-learn's callbacks, which may stop the training.

    ``build_fitted_copy(module, history)`` is called only for a callback that takes the argument
    ``fitted_estimator``.
    """

    def __init__(
        self,
        task: CallbackContext,
        estimator: Any,
        X: Any,
        y: Any,
        build_fitted_copy: Callable[[nn.Module, pd.DataFrame], Any],
    ) -> None:
        self._fit_task, self._build_fitted_copy = task, build_fitted_copy
        self._arguments = {"estimator": estimator, "X": X, "y": y}

    def on_train_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        self._train_task = self._fit_task.subcontext("train", max_subtasks=net.max_epochs)
        self._train_task.call_on_fit_task_begin(**self._arguments)

    def begin_epoch(self) -> None:
        self._epoch_task = self._train_task.subcontext("epoch")
        self._epoch_task.call_on_fit_task_begin(**self._arguments)

    def end_epoch(self, net: NeuralNet) -> None:
        self.stop_requested = self._end_task(self._epoch_task, net)

    def on_train_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self._end_task(self._train_task, net)

    def _end_task(self, task: CallbackContext, net: NeuralNet) -> bool:
        def get_attributes() -> dict[str, Any]:
            return vars(self._build_fitted_copy(net.module_, get_history_table(net)))

        # A callback that draws from torch's generator must not change the fit.
        states = get_random_states(net.device)
        stop = task.call_on_fit_task_end(
            **self._arguments, reconstruction_attributes=get_attributes
        )
        set_random_states(states, net.device)
        return stop


def get_history_table(net: NeuralNet) -> pd.DataFrame:
    """Return one row for each epoch, without the columns that only skorch's callbacks read."""
    internal = ["batches", "train_batch_count", "train_loss_best", "valid_loss_best"]
    return pd.DataFrame(net.history).drop(columns=internal, errors="ignore")
