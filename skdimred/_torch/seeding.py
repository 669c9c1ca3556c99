"""Seeding torch, and saving and restoring its random state."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from .._utils.random_state import draw_seed
from .precision import default_to_float32, disable_autocast
from .threads import limit_torch_threads

_CPU = torch.device("cpu")
# Torch's default generator is global to the process, so seeded blocks are mutually exclusive.
_GENERATOR_LOCK = threading.RLock()
_get_threadpool_controller = cache(ThreadpoolController)


@contextmanager
def seed_context(random_state: Any, device: torch.device = _CPU) -> Iterator[int]:
    """Seed torch under `limit_torch_threads`, and restore its random state on exit."""
    with (
        _GENERATOR_LOCK,
        limit_torch_threads() as n_threads,
        _get_threadpool_controller().limit(limits=1),
        torch.random.fork_rng(devices=_get_cuda_devices(device)),
        torch.inference_mode(False),
        torch.enable_grad(),
        default_to_float32(),
        disable_autocast(),
    ):
        seed_torch(draw_seed(random_state), device)
        yield n_threads


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the generators of the CPU and of ``device``, and no others."""
    torch.default_generator.manual_seed(seed)
    for gpu in _get_cuda_devices(device):
        with torch.cuda.device(gpu):
            torch.cuda.manual_seed(seed)


def get_random_states(device: torch.device) -> list[Tensor]:
    """Return the states of the generators that `seed_torch` seeds."""
    return [torch.get_rng_state(), *map(torch.cuda.get_rng_state, _get_cuda_devices(device))]


def set_random_states(states: list[Tensor], device: torch.device) -> None:
    """Restore the output of `get_random_states`, which may come from another device type."""
    torch.set_rng_state(states[0])
    for state, gpu in zip(states[1:], _get_cuda_devices(device), strict=False):
        torch.cuda.set_rng_state(state, gpu)


def _get_cuda_devices(device: torch.device) -> list[torch.device]:
    return [device] if device.type == "cuda" else []
