"""Choosing a device, and copying modules and samples to it."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from torch import Tensor, nn

from .inference import FiniteCheck, read_rows

_MAX_FREE_MEMORY_FRACTION = 0.4  # 16-bit samples double in size as float32
_COPY_CHUNK_BYTES = 2**24


def make_row_reader(
    X: NDArray, device: torch.device, *, finite: FiniteCheck = True
) -> Callable[[Tensor], Tensor]:
    """Return a function that maps CPU row indices to `read_rows` output on ``device``.

    If ``X`` fits in the device's memory budget, it is copied there once.
    """
    if X.nbytes > _get_memory_budget(device):
        return lambda rows: copy_to_device(read_rows(X, rows.numpy(), finite=finite), device)
    dtype = read_rows(X, np.arange(1), finite=finite).dtype
    cache = torch.empty(X.shape, dtype=torch.uint8 if X.dtype == np.uint8 else dtype, device=device)
    for chunk in gen_batches(len(X), max(1, _COPY_CHUNK_BYTES * len(X) // X.nbytes)):
        rows = np.arange(chunk.start, chunk.stop)
        cache[chunk] = read_rows(X, rows, finite=finite).to(cache.dtype)
    return lambda rows: cache[copy_to_device(rows, device)].to(dtype)


def _get_memory_budget(device: torch.device) -> float:
    """Return the number of bytes of samples to cache on ``device``: 0 for the CPU."""
    free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    return _MAX_FREE_MEMORY_FRACTION * free_bytes


def resolve_device(device: str | torch.device, *, is_large: bool = False) -> torch.device:
    """Convert the ``device`` parameter to a `torch.device`; raise if it is unavailable.

    "auto" is a GPU only if the work ``is_large``: it takes a CPU several seconds, in large
    operations. Starting CUDA takes about a second, and a GPU runs small operations no faster.
    """
    if device == "auto":
        return torch.device("cuda" if is_large and torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(
            f"device={device!r} is not available here. Use set_params(device='auto')."
        ) from error


def get_module_on_device[Module: nn.Module](module: Module, device: torch.device) -> Module:
    """Return ``module`` itself if ``device`` is the CPU, and otherwise a copy on ``device``."""
    return module if device.type == "cpu" else deepcopy(module).to(device)


def copy_to_device(values: Tensor, device: torch.device) -> Tensor:
    """Copy ``values`` to ``device`` without synchronising with a GPU."""
    if values.is_cpu and device.type == "cuda":
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
