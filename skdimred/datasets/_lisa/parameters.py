"""Expanding scalars, ranges and arrays to one value per row of each physical parameter."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Columns = dict[str, NDArray[np.float64]]


class Parameter(NamedTuple):
    """The range that a parameter is drawn from by default, and the values that it may take."""

    default: tuple[float, float]
    allowed: tuple[float, float] = (-np.inf, np.inf)


ANGLES = {
    "cos_inclination": Parameter((-1.0, 1.0), (-1, 1)),
    "longitude": Parameter((0.0, 2 * np.pi)),
    "sin_latitude": Parameter((-1.0, 1.0), (-1, 1)),
    "polarisation": Parameter((0.0, np.pi)),
    "phase": Parameter((0.0, 2 * np.pi)),
}


def count_rows(specified: Mapping[str, Any], default: int) -> int:
    """Return the length of the first array in ``specified``, or ``default`` if there is none."""
    for value in specified.values():
        if not isinstance(value, tuple) and np.ndim(value):
            return len(value)
    return default


def draw_columns(
    definitions: Mapping[str, Parameter], specified: Mapping[str, Any], n_rows: int, rng: Generator
) -> tuple[Columns, dict[str, tuple[float, float]]]:
    """Return a column for each of ``definitions``, and the ranges of those that were drawn."""
    if unknown := [name for name in specified if name not in definitions]:
        raise ValueError(f"Unknown parameters {unknown}. This source has {list(definitions)}.")
    columns, ranges = {}, {}
    for name, (default, allowed) in definitions.items():
        # Drawn even if unused, so that fixing one parameter does not change the others.
        uniform = rng.random(n_rows)
        value = specified.get(name, default)
        numbers = _check_numbers(name, value, allowed)
        if isinstance(value, tuple):
            if numbers.shape != (2,) or numbers[0] > numbers[1]:
                raise ValueError(f"A tuple is a range (low, high), but {name} is {value}.")
            low, high = ranges[name] = float(numbers[0]), float(numbers[1])
            columns[name] = low + (high - low) * uniform
        elif numbers.shape in ((), (n_rows,)):
            columns[name] = np.full(n_rows, numbers)
        else:
            raise ValueError(
                f"{name} has shape {numbers.shape}, but there are {n_rows} rows. "
                "Pass a number, a tuple (low, high), or one value per row."
            )
    return columns, ranges


def _check_numbers(name: str, value: Any, allowed: tuple[float, float]) -> NDArray[np.float64]:
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold real numbers, but its dtype is {numbers.dtype}.")
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked values. Fill them or drop their rows.")
    numbers = numbers.astype(np.float64)
    low, high = allowed
    valid = np.isfinite(numbers) & (low <= numbers) & (numbers <= high)
    if not valid.all():
        raise ValueError(
            f"{name} must be finite and from {low:g} to {high:g}, "
            f"but it reaches {numbers[~valid][0]:g}."
        )
    return numbers
