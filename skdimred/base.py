"""The one training sequence: validate, seed, build, train."""

import math
import os
import pickle
from abc import ABC, abstractmethod
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import Tags
from torch import Tensor, nn

from ._torch.devices import resolve_device
from ._torch.seeding import seed_context
from ._training import (
    FitContext,
    NotifyFitCallbacks,
    TrainingConfig,
    build_fitted_net,
    open_checkpoint,
    train_network,
)
from ._utils.fitting import open_fit_task
from ._utils.saved_keys import get_fitted_attributes, get_saved_key
from ._utils.sklearn_private import Interval, StrOptions
from ._validation.arrays import check_samples

WEIGHT_CONSTRAINT = [Interval(Real, 0, None, closed="left")]
_MIN_GPU_BATCH_SIZE = 1024


@dataclass(kw_only=True, repr=False, eq=False)
class NeuralEstimator(CallbackSupportMixin, BaseEstimator, ABC):
    """Base of the estimators that train a network. A subclass supplies its data and network."""

    max_epochs: int | str = "auto"
    batch_size: int = 128
    learning_rate: float | str = "auto"
    warm_start: bool = False
    checkpoint: str | os.PathLike | None = None
    callbacks: list | None = None
    device: str | torch.device = "auto"
    verbose: bool = False
    random_state: Any = None

    _parameter_constraints: ClassVar[dict] = {
        "max_epochs": [Interval(Integral, 1, None, closed="left"), StrOptions({"auto"})],
        "batch_size": [Interval(Integral, 8, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither"), StrOptions({"auto"})],
        "warm_start": ["boolean"],
        "checkpoint": [str, os.PathLike, None],
        "callbacks": [list, None],
        "device": [str, torch.device],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    #: The parameters that the network's shape depends on, which a warm start cannot change.
    _architecture_parameters: ClassVar[tuple[str, ...]] = ()
    _accepts_complex: ClassVar[bool] = False
    _saved_keys: ClassVar[dict[str, str]] = {"network": "net_"}

    @abstractmethod
    def _prepare_training(self, X: NDArray, y: Any, context: FitContext) -> TrainingConfig:
        """Fit the fixed modules and return the training configuration. Torch is already seeded."""

    @abstractmethod
    def _build_network(self) -> nn.Module:
        """Build the untrained network, using the attributes that `_prepare_training` set."""

    @abstractmethod
    def _build_fixed_modules(self, weights: dict[str, Tensor]) -> None:
        """Build the modules that `_prepare_training` sets, with the shapes in ``weights``."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on the rows of ``X``. A failed or interrupted fit leaves the estimator unchanged.

        Parameters
        ----------
        X : array-like
            A table (n, features), series (n, channels, time) or images (n, channels, height,
            width), of any real dtype and scale. A memmap, an HDF5 dataset or a Zarr or Dask array
            is read in chunks.
        y : array-like of shape (n,), optional
            Each row's label: -1, None, NaN or blank where it has none.

        Returns
        -------
        self
        """
        self._fit(X, y)
        return self

    def _fit(self, X: Any, y: Any) -> Any:
        """Run the training sequence, and return the ``data`` of its `TrainingConfig`."""
        with open_fit_task(self, X, y, max_subtasks=1) as task:
            reset = not self._is_warm_start
            samples = self._check_samples(X, reset=reset)
            if not reset:
                self._check_architecture_unchanged()
            device = resolve_device(self.device, is_large=self._is_large_fit(samples))
            identity = self._get_fit_identity(samples, y) if self.checkpoint else {}
            with (
                seed_context(self.random_state, device) as n_threads,
                open_checkpoint(self.checkpoint, identity, device) as checkpoint,
            ):
                context = FitContext(device, n_threads, checkpoint)
                config = self._prepare_training(samples, y, context)
                notifier = NotifyFitCallbacks(task, self, X, y, partial(self._copy_fitted, config))
                module, history = self._train_network(config, context, notifier)
            self._set_fitted_network(module, history)
            self._calibrate(config.data)
        return config.data

    def _is_large_fit(self, X: NDArray) -> bool:
        """Return whether ``device="auto"`` should fit on a GPU: see `resolve_device`."""
        has_module = any(isinstance(v, nn.Module) for v in self.get_params(deep=False).values())
        return has_module or self.batch_size >= _MIN_GPU_BATCH_SIZE

    def _check_samples(self, X: Any, *, reset: bool) -> NDArray:
        return check_samples(self, X, reset=reset, allow_complex=self._accepts_complex)

    def _train_network(
        self, config: TrainingConfig, context: FitContext, notifier: NotifyFitCallbacks
    ) -> tuple[nn.Module, pd.DataFrame]:
        module = deepcopy(self.net_.module_) if self._is_warm_start else self._build_network()
        if config.initialize:
            config.initialize(module.to(context.device))
        if config.use_all_threads:
            torch.set_num_threads(context.n_threads)
        if not isinstance(self.learning_rate, str):
            config = config._replace(learning_rate=self.learning_rate)
        if isinstance(self.max_epochs, str):
            max_epochs = math.ceil(config.n_steps / len(config.batches))
        else:
            max_epochs, config = self.max_epochs, config._replace(early_stopping_steps=math.inf)
        history = train_network(
            module,
            config,
            context,
            max_epochs=max_epochs,
            callbacks=self.callbacks,
            notifier=notifier,
            verbose=self.verbose,
        )
        return module, history

    def _copy_fitted(
        self, config: TrainingConfig, module: nn.Module, history: pd.DataFrame
    ) -> Self:
        """Return the estimator that would result if training stopped now."""
        fitted = copy(self)
        fitted._set_fitted_network(deepcopy(module), history)
        fitted._calibrate(config.data)
        return fitted

    def _calibrate(self, data: Any) -> None:
        """Compute the fitted attributes that depend on the trained network."""

    def _get_fit_identity(self, X: NDArray, y: Any) -> dict[str, Any]:
        """Return every input that determines the result, which a checkpoint must match."""
        parameters = self.get_params(deep=False)
        for name in "callbacks", "checkpoint", "device", "verbose":
            del parameters[name]
        if not isinstance(self.random_state, Integral):
            parameters["random_state"] = None  # The checkpoint has the seed that was drawn.
        parameters["warm_start"] = self._is_warm_start and self.net_.module_.state_dict()
        return {
            "estimator": type(self).__name__,
            "version": version("skdimred"),
            **parameters,
            "X": X,
            "y": y,
        }

    def _set_fitted_network(self, module: nn.Module, history: pd.DataFrame) -> None:
        self.net_, self.history_ = build_fitted_net(module, history), history
        self._fitted_architecture = self._get_architecture()

    def _get_architecture(self) -> dict[str, str]:
        return {name: repr(getattr(self, name)) for name in self._architecture_parameters}

    def _check_architecture_unchanged(self) -> None:
        for name, value in self._get_architecture().items():
            if value != self._fitted_architecture[name]:
                raise ValueError(
                    f"{name} has changed since the model was fitted. Set it back to "
                    f"{self._fitted_architecture[name]}, or refit with warm_start=False."
                )

    @property
    def _is_warm_start(self) -> bool:
        return self.warm_start and self.__sklearn_is_fitted__()

    def _get_fitted_modules(self) -> nn.ModuleDict:
        """Return every fitted torch module, by attribute name."""
        fitted = get_fitted_attributes(self)
        fixed = {name: value for name, value in fitted.items() if isinstance(value, nn.Module)}
        return nn.ModuleDict(fixed | {"net_": self.net_.module_})

    def _get_state_dict(self) -> dict[str, Tensor]:
        """Return the weights of every fitted module, by saved key."""
        self._check_architecture_unchanged()
        modules = self._get_fitted_modules()
        return {get_saved_key(self, k, modules): v for k, v in modules.state_dict().items()}

    def _load_state_dict(self, weights: dict[str, Tensor]) -> None:
        """Rebuild the fitted modules, and load the output of `_get_state_dict` into them."""
        with seed_context(0):
            self._build_fixed_modules(weights)
            self._set_fitted_network(self._build_network(), self.history_)
        modules = self._get_fitted_modules()
        names = {get_saved_key(self, name, modules): name for name in modules.state_dict()}
        modules.load_state_dict({names.get(key, key): value for key, value in weights.items()})

    def __getstate__(self) -> dict[str, Any]:
        """Once fitted, omit the ``callbacks`` that cannot be pickled."""
        state = super().__getstate__()
        if self.__sklearn_is_fitted__() and self.callbacks:
            return state | {"callbacks": list(filter(_is_picklable, self.callbacks))}
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "net_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


def _is_picklable(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except pickle.PicklingError, TypeError, AttributeError:
        return False
    return True
