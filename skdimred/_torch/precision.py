"""Context managers that isolate computations from the caller's precision settings."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def disable_autocast() -> Iterator[None]:
    """Disable ``torch.autocast`` in the current thread."""
    with ExitStack() as stack:
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


@contextmanager
def default_to_float32() -> Iterator[None]:
    """Set torch's default dtype to float32, and restore it on exit."""
    previous_dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(previous_dtype)
