"""The flows' base class: fitting the support, training, and evaluation in blocks."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils import Tags, check_scalar, gen_batches
from torch import Tensor, nn

from .._io.tables import convert_to_pandas
from .._torch.devices import get_module_on_device, resolve_device
from .._torch.precision import disable_autocast
from .._torch.threads import limit_torch_threads, run_in_thread_pool
from .._training import SOAP, Batch, Batches, Terms, TrainingConfig
from .._utils.docstrings import make_docstring_filler
from .._utils.random_state import draw_seed, make_seed_generator
from .._utils.saved_keys import load_saved_weights
from .._utils.sklearn_private import Interval, StrOptions
from ..base import NeuralEstimator
from ._networks import Flow, map_from_base
from ._simulations import check_theta
from ._support import Support
from ._transforms import COUPLINGS, Coupling
from ._weights import compute_effective_size, resample_rows

MAX_DRAWN_VALUES = 2**30

_MIN_GPU_VALUES = 2**21
_POINTS_PER_BLOCK = 4096
_N_WEIGHTED_VALIDATION_ROWS = 2048

fill_flow_docstring = make_docstring_filler(
    support="""\
bounds : array-like of shape (parameters, 2), dict or DataFrame, optional
    Each parameter's lowest and highest value; -inf or inf if unbounded. A bijection enforces
    them, so no draw falls outside and none is rejected. Labels are matched to the parameters'
    column names, and a parameter that they omit is unbounded.
periodic : list, optional
    The angles, by index, by column name or as a mask. An angle's bounds are one period. Without
    any it is in radians, from 0 to 2 pi or, if some values are negative, from -pi to pi.
coupling : {"spline", "affine"}, default="spline"
    Rational-quadratic splines, or RealNVP's affine maps. These are faster but fit multimodal
    densities poorly, and with one parameter give only a truncated normal.""",
    schedule="""\
width : int or "auto", default="auto"
    The size of the hidden layers. "auto" is 64, or 128 if ``X`` has over 20,000 rows of over 32
    values. The result is stored as ``width_``.
batch_size : int, default=256
learning_rate : float or "auto", default="auto"
    The peak of the schedule. "auto" is 0.01 at a width of 64, and less for wider networks.""",
    parameters="""\
parameter_shape_ : tuple of int
    The shape of one row of the parameters.
parameter_names_ : list or None
    The names of their columns, if they had any.""",
)


@dataclass(kw_only=True, repr=False, eq=False)
class FlowBase(NeuralEstimator):
    """A flow trained by maximum likelihood. A subclass supplies its conditioner and its batches."""

    bounds: Any = None
    periodic: Any = None
    coupling: str = "spline"
    n_couplings: int = 3
    width: int | str = "auto"
    batch_size: int = 256

    _parameter_constraints: ClassVar[dict] = {
        **NeuralEstimator._parameter_constraints,
        "bounds": ["array-like", Mapping, None],
        "periodic": ["array-like", None],
        "coupling": [StrOptions(set(COUPLINGS))],
        "n_couplings": [Interval(Integral, 0, 256, closed="both")],
        "width": [Interval(Integral, 2, 4096, closed="both"), StrOptions({"auto"})],
    }

    _architecture_parameters: ClassVar[tuple[str, ...]] = (
        "bounds",
        "periodic",
        "coupling",
        "n_couplings",
        "width",
    )

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        support_: Support = field(init=False)
        width_: int = field(init=False)

    def _check_samples(self, X: Any, *, reset: bool) -> NDArray:
        X = super()._check_samples(X, reset=reset)
        if reset:
            auto = 128 if len(X) > 20_000 and math.prod(self.sample_shape_) > 32 else 64
            self.width_ = auto if isinstance(self.width, str) else self.width
        return X

    def _standardise_parameters(
        self, theta: Tensor, names: Any, weights: Tensor | None = None
    ) -> Tensor:
        """Fit the support, except in a warm start, and return ``theta`` in standard units."""
        if not self._is_warm_start:
            self.support_ = Support(theta.shape[1])
            self.support_.fit_statistics(theta, self.bounds, self.periodic, names, weights)
        self.support_.check_bounds(theta, names)
        return self.support_(theta)[0]

    def _build_training_config(
        self,
        fetch: Callable[[Tensor], Batch],
        n_rows: int,
        n_steps: float,
        weights: Tensor | None = None,
    ) -> TrainingConfig:
        """Split the rows into a training set and a validation set, which selects the best epoch.

        With ``weights``, each set is resampled in proportion to them after the split.
        """
        n_effective = n_rows if weights is None else compute_effective_size(weights)
        n_held_out = np.clip(max(n_effective // 20, min(n_effective // 5, 200)), 1, 2000)
        n_held_out = min(n_held_out * n_rows // n_effective, n_rows // 2)
        held_out, rows = torch.randperm(n_rows).tensor_split([n_held_out])
        batches = Batches.from_shuffled_rows(fetch, rows, self.batch_size)
        if weights is not None:
            held_out = held_out[resample_rows(weights[held_out], _N_WEIGHTED_VALIDATION_ROWS)]

            def sample_epoch() -> Iterator[Batch]:
                sampled = rows[resample_rows(weights[rows], n_effective)]
                return iter(Batches.from_shuffled_rows(fetch, sampled, self.batch_size))

            batches = Batches(sample_epoch, math.ceil(n_effective / self.batch_size))
        # Fetched once, so that every epoch is scored on the same noise.
        validation_batches = list(Batches.from_shuffled_rows(fetch, held_out, 4 * self.batch_size))
        return TrainingConfig(
            self._compute_terms,
            batches,
            n_steps=n_steps,
            learning_rate=0.01 * min(1, 64 / self.width_),
            weight_decay=min(0.3, 135 / n_steps),  # Longer fits get the same total decay.
            optimizer=SOAP,
            momentum=0.8,
            validation_batches=Batches(lambda: iter(validation_batches), len(validation_batches)),
            average_weights=True,
            early_stopping_steps=0.4 * n_steps,
        )

    @staticmethod
    def _compute_terms(flow: Flow, x: Tensor, contexts: Tensor, target: dict[str, Tensor]) -> Terms:
        # An unconditional flow returns one context for the whole batch.
        standard = target["standard"].unflatten(0, (len(contexts), -1))
        terms = {
            "negative_log_density": (1.0, -flow.compute_log_density(contexts, standard).mean())
        }
        if flow.has_angles:
            terms["direction"] = 1.0, flow.compute_direction_loss(contexts, standard).mean()
        return terms

    def _build_flow(
        self, embedding: nn.Module, conditioner: Any, flow_class: type[Flow] = Flow
    ) -> Flow:
        shape = len(self.support_.low), conditioner.n_summary, self.width_
        couplings = [Coupling(self.coupling, *shape, index) for index in range(self.n_couplings)]
        return flow_class(embedding, conditioner, self.support_, couplings)

    def _set_fitted_network(self, module: Any, history: pd.DataFrame) -> None:
        super()._set_fitted_network(module, history)
        self._float64_flow = module.eval().copy_as_float64()
        self._seed_generator = make_seed_generator(self.random_state)

    def _load_state_dict(self, weights: dict[str, Tensor]) -> None:
        super()._load_state_dict(weights)
        self._set_fitted_network(self.net_.module_, self.history_)

    def _load_support(self, weights: dict[str, Tensor]) -> None:
        """Load the support before the other modules, since building the network requires it."""
        self.support_ = Support(len(weights["support.low"]))
        load_saved_weights(self.support_, weights, "support")

    def _sample(self, contexts: Tensor, n_samples: int, random_state: Any) -> NDArray:
        """Return draws of shape (contexts, n_samples, parameters)."""
        check_scalar(n_samples, "n_samples", Integral, min_val=1)
        shape = len(contexts), int(n_samples), len(self.support_.low)
        if math.prod(shape) > MAX_DRAWN_VALUES:
            raise ValueError(
                f"Draws of shape {shape} exceed the limit of {MAX_DRAWN_VALUES:,} values. "
                "Reduce n_samples, or sample in several calls."
            )
        seed = draw_seed(self._seed_generator if random_state is None else random_state)
        z = torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))
        # float32 is twice as fast, and its rounding error is far below the sampling error.
        return self._apply_in_blocks(map_from_base, contexts.float(), z, shape[2:]).numpy()

    def _apply_in_blocks(
        self, function: Callable, contexts: Tensor, points: Tensor, result_shape: tuple[int, ...]
    ) -> Tensor:
        """Apply ``function(flow, support, contexts, points)`` to a few thousand points at a time.

        ``points`` has the shape (contexts, draws, parameters). The flow has the contexts' dtype.
        """
        device = resolve_device(self.device, is_large=points.numel() >= _MIN_GPU_VALUES)
        flow = self._float64_flow if contexts.dtype == torch.float64 else self.net_.module_
        flow = get_module_on_device(flow, device)
        support = get_module_on_device(self.support_, device)
        n_contexts, n_draws = points.shape[:2]
        block_size = _POINTS_PER_BLOCK if device.type == "cpu" else 64 * _POINTS_PER_BLOCK
        result = torch.empty(n_contexts, n_draws, *result_shape, dtype=torch.float64)

        def write_block(block: tuple[slice, slice]) -> None:
            with torch.no_grad(), disable_autocast():
                inputs = contexts[block[0]].to(device), points[block].to(device)
                result[block] = function(flow, support, *inputs).cpu()

        context_slices = gen_batches(n_contexts, max(1, block_size // n_draws))
        blocks = list(product(context_slices, gen_batches(n_draws, block_size)))
        with limit_torch_threads() as n_threads:
            run_in_thread_pool(write_block, blocks, min(n_threads, len(blocks)))
        return result


@dataclass(kw_only=True, repr=False, eq=False)
class SimulationFlow(FlowBase):
    """A conditional flow that is fitted on observations ``X`` and their parameters ``y``."""

    if TYPE_CHECKING:  # annotations outside this block would be parameters
        parameter_shape_: tuple[int, ...] = field(init=False)
        parameter_names_: list | None = field(init=False)

    def _check_training_parameters(self, y: Any) -> NDArray:
        """Return ``y`` as a table; record its names and its shape, except in a warm start."""
        y = convert_to_pandas(y)
        if not self._is_warm_start:
            self.parameter_names_ = list(y.columns) if isinstance(y, pd.DataFrame) else None
            self.parameter_shape_ = check_theta(y).shape[1:]
        theta = self._check_theta(y)
        if theta.ndim != 2:
            raise ValueError(f"y must be a table (n, parameters), but its shape is {theta.shape}.")
        return theta

    def _check_theta(self, theta: Any) -> NDArray:
        return check_theta(theta, self.parameter_names_, math.prod(self.parameter_shape_))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
