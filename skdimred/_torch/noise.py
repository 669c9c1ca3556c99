"""Parsing the ``noise`` parameter, and corrupting rows with it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor


@dataclass(frozen=True)
class Noise:
    """The noise model that maps a clean row to an observed row."""

    sample_shape: tuple[int, ...]
    #: The standard deviation of independent Gaussian noise, which broadcasts to a row. A complex
    #: row gets this standard deviation in both its real and its imaginary part.
    std: Tensor | None = None
    function: Callable | None = None

    @classmethod
    def from_parameter(cls, noise: Any, sample_shape: tuple[int, ...], names: Any = None) -> Self:
        """Parse ``noise``, for rows whose column names, if any, are ``names``.

        "auto" specifies no observation noise, so it is equivalent to None.
        """
        if noise is None or isinstance(noise, str):
            return cls(sample_shape)
        if callable(noise):
            _check_signature(noise)
            return cls(sample_shape, function=noise)
        std = _parse_std(_align_with_columns(noise, names), sample_shape)
        return cls(sample_shape, torch.from_numpy(std))

    @property
    def flat_std(self) -> Tensor:
        """The standard deviation of the Gaussian noise in each value of a flat row."""
        std = torch.zeros((), dtype=torch.float64)
        if self.std is not None:
            std = self.std
        return std.expand(self.sample_shape).flatten()

    def __bool__(self) -> bool:
        return self.function is not None or (self.std is not None and bool(self.std.any()))

    def __call__(self, rows: Tensor) -> Tensor:
        """Return ``rows`` with newly sampled noise."""
        if self.std is None:
            return self.apply_function(rows)
        # For a complex dtype, randn gives the real and imaginary parts a variance of 1/2 each.
        part_scale = 2**0.5 if rows.is_complex() else 1
        return rows + torch.randn_like(rows) * (part_scale * self.std).to(rows.real)

    def apply_function(self, rows: Tensor) -> Tensor:
        """Apply the noise function, if there is one, but not the Gaussian noise."""
        if self.function is None:
            return rows
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        clean = rows.numpy().astype("c16" if rows.is_complex() else "f8")
        noisy = np.asarray(self.function(clean, rng))
        if noisy.shape != clean.shape or np.iscomplexobj(noisy) != rows.is_complex():
            raise ValueError(
                f"noise must return rows like its input, {clean.shape} of {clean.dtype}, "
                f"but it returned {noisy.shape} of {noisy.dtype}."
            )
        if not np.isfinite(noisy).all():
            raise ValueError("noise returned NaN or infinity.")
        return torch.from_numpy(np.array(noisy, clean.dtype, order="C"))


def _check_signature(function: Callable) -> None:
    try:
        with suppress(ValueError):  # A built-in function may have no signature.
            inspect.signature(function).bind("clean", "rng")
    except TypeError as error:
        raise TypeError(
            "A function is called as noise(clean, rng), with rows and a NumPy Generator, but its "
            f"signature does not accept these arguments: {error}."
        ) from None


def _align_with_columns(noise: Any, names: Any) -> Any:
    """Reorder a Series to match the column ``names``, unless either is unlabelled."""
    if names is None or not isinstance(noise, pd.Series) or noise.index.inferred_type == "integer":
        return noise
    if len(noise) != len(names) or set(noise.index) != set(names):
        raise ValueError(
            f"noise has the labels {list(noise.index)}, but X has the columns {list(names)}."
        )
    return noise[list(names)]


def _parse_std(noise: Any, shape: tuple[int, ...]) -> NDArray[np.float64]:
    values = noise.numpy(force=True) if isinstance(noise, Tensor) else noise
    try:
        std = np.array(values, np.float64, order="C")
    except TypeError, ValueError:
        raise ValueError(f"noise must be numbers or a function, but it is {noise!r}.") from None
    if not (np.isfinite(std) & (std >= 0)).all():
        raise ValueError("noise is a standard deviation, so must be finite and not negative.")
    try:
        np.broadcast_to(std, shape)
    except ValueError:
        raise ValueError(
            f"noise has shape {std.shape}, which does not broadcast to a row's, {shape}."
        ) from None
    return std
