"""Size limits on sample arrays."""

import math

MAX_ROWS = 10_000_000
MAX_SAMPLE_VALUES = 2**22


def check_size(shape: tuple[int, ...], name: str = "X") -> None:
    """Raise if ``shape`` exceeds `MAX_ROWS` or `MAX_SAMPLE_VALUES`."""
    if shape[0] > MAX_ROWS or math.prod(shape[1:]) > MAX_SAMPLE_VALUES:
        raise ValueError(
            f"{name} has shape {shape}; the limits are {MAX_ROWS:,} rows "
            f"and {MAX_SAMPLE_VALUES:,} values in a row."
        )
