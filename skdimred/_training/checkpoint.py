"""The file from which an interrupted fit resumes."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._io.archive import ValueDecoder, ValueEncoder, read_archive, write_archive
from .._io.files import check_writable
from .._torch.seeding import seed_torch
from .fingerprint import compute_fingerprint

SECONDS_BETWEEN_SAVES = 60

_HEADER_KEY = "skdimred_checkpoint"
_FORMAT_VERSION = 1


class Checkpoint:
    """The progress of the fit with this ``identity``: seed, cached results and training state."""

    def __init__(self, path: str | os.PathLike, identity: dict[str, Any]) -> None:
        self.path = check_writable(path)
        previous = _read_state(self.path) if self.path.exists() else {}
        self.state: dict[str, Any] = {
            "identity": {name: compute_fingerprint(value) for name, value in identity.items()},
            "seed": torch.initial_seed(),
            "results": {},
            "training": None,
        }
        if previous:
            self._check_identity(previous["identity"])
            self.state = previous
        self._saved_at = time.monotonic()

    def _check_identity(self, actual: dict[str, str]) -> None:
        expected = self.state["identity"]
        if different := [name for name in expected if expected[name] != actual.get(name)]:
            raise ValueError(
                f"{self.path} is the checkpoint of a fit with another {', '.join(different)}. "
                "Delete it to start again, or give this fit a checkpoint of its own."
            )

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES

    def save(self, **changes: Any) -> None:
        self.state |= changes
        write_archive(self.path, _HEADER_KEY, _FORMAT_VERSION, self.state, _TensorEncoder())
        self._saved_at = time.monotonic()

    def get_or_compute[Result](self, key: str, compute: Callable[[], Result]) -> Result:
        """Return the result stored under ``key``, computing and storing it if there is none."""
        results = self.state["results"]
        if key not in results:
            results[key] = compute()
            if self.is_due:
                self.save()
        return results[key]


class RetainedCheckpointPath(Path):
    """A ``checkpoint`` that a finished fit does not delete: the caller does, once it has saved."""


@contextmanager
def open_checkpoint(
    path: str | os.PathLike | None, identity: dict[str, Any], device: torch.device
) -> Iterator[Checkpoint | None]:
    """Resume from the checkpoint at ``path``, with its seed, and delete it on success."""
    if path is None:
        yield None
        return
    checkpoint = Checkpoint(path, identity)
    seed_torch(checkpoint.state["seed"], device)
    yield checkpoint
    if not isinstance(path, RetainedCheckpointPath):
        checkpoint.path.unlink(missing_ok=True)


def is_storable(value: Any) -> bool:
    """Whether a checkpoint can hold ``value``: tensors, numbers and strings, however nested."""
    if isinstance(value, dict):
        return is_storable(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(is_storable, value))
    return value is None or isinstance(value, Tensor | np.number | np.bool_ | int | float | str)


class _TensorEncoder(ValueEncoder):
    def encode(self, value: Any) -> Any:
        match value:
            case Tensor(dtype=torch.bfloat16):  # NumPy lacks this dtype.
                return {"bfloat16": self.encode(value.float())}
            case Tensor():
                return {"tensor": self.encode(value.numpy(force=True))}
        return super().encode(value)


class _TensorDecoder(ValueDecoder):
    def decode(self, value: Any) -> Any:
        match value:
            case {"bfloat16": tensor}:
                return self.decode(tensor).bfloat16()
            case {"tensor": array}:
                return torch.tensor(self.decode(array))
        return super().decode(value)


def _read_state(path: Path) -> dict[str, Any]:
    try:
        archive = read_archive(path, _HEADER_KEY, _FORMAT_VERSION, "checkpoint")
        return _TensorDecoder(archive.arrays).decode(archive.encoded)
    except ValueError as error:
        raise ValueError(
            f"{path} is not a checkpoint, or is damaged, or was written by another version of "
            "skdimred. Move it, or pass another checkpoint path."
        ) from error
