"""Reading samples in parallel, and stacking them in memory or on disk."""

import math
import shutil
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import batched
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs
from numpy.lib.format import write_array_header_1_0
from numpy.typing import NDArray
from tqdm.auto import tqdm

from .._io.files import atomic_path, check_writable
from ._metadata import format_problems

type Pixels = NDArray[np.uint8]

_MIN_BATCH_SIZE = 256  # Samples that are held in memory before they are written.


class InvalidSampleError(ValueError):
    """One sample cannot be loaded. The loader skips it and continues."""


def read_and_stack(
    readers: Mapping[str, Callable[[], Pixels]],
    sample_shape: Sequence[int],
    pool: Parallel,
    *,
    out: Path | None,
    overwrite: bool = False,
    errors: str = "warn",
    verbose: bool,
    hint: str = "",
) -> tuple[Pixels, dict[str, str]]:
    """Call the reader of each sample id; return the stacked results and the errors by id.

    If every reader fails, the error message ends with ``hint``.
    """
    failures: dict[str, str] = {}

    def iter_rows() -> Generator[Pixels]:
        batch_size = max(_MIN_BATCH_SIZE, 16 * effective_n_jobs(pool.n_jobs))
        progress = tqdm(total=len(readers), desc="Loading", delay=1, disable=not verbose)
        with pool, progress:
            for ids in batched(readers, batch_size, strict=False):
                results = pool(delayed(_call_reader)(readers[sample_id]) for sample_id in ids)
                for sample_id, result in zip(ids, results, strict=True):
                    progress.update()
                    if not isinstance(result, str):
                        yield result
                    elif errors == "raise":
                        raise ValueError(f"Cannot load {sample_id}: {result}.")
                    else:
                        failures[sample_id] = result
        if len(failures) == len(readers):
            raise ValueError(
                format_problems("No sample could be loaded", [*failures.items()]) + hint
            )

    max_shape = (len(readers), *sample_shape)
    with closing(iter_rows()) as rows:
        if out is None:
            return stack_in_memory(rows, max_shape), failures
        return stack_on_disk(rows, max_shape, out, overwrite=overwrite), failures


def _call_reader(reader: Callable[[], Pixels]) -> Pixels | str:
    try:
        return reader()
    except InvalidSampleError as error:
        return str(error)


def stack_in_memory(rows: Iterable[Pixels], max_shape: tuple[int, ...]) -> Pixels:
    """Stack up to ``max_shape[0]`` rows into one preallocated array."""
    try:
        stack = np.empty(max_shape, dtype=np.uint8)
    except MemoryError as error:
        raise MemoryError(
            f"The samples need {_format_bytes(math.prod(max_shape))}. "
            "Pass out='samples.npy' to keep them on disk."
        ) from error
    n_rows = 0
    for row in rows:
        stack[n_rows] = row
        n_rows += 1
    return stack[:n_rows]


def check_destination(path: Path, *, overwrite: bool) -> None:
    """Raise if ``path`` is not writable, or exists and ``overwrite`` is False."""
    check_writable(path)
    if path.exists() and not overwrite:
        raise FileExistsError(
            f"{path} already exists. Change out, or pass overwrite=True to load_gravity_spy."
        )


def stack_on_disk(
    rows: Iterable[Pixels], max_shape: tuple[int, ...], path: Path, *, overwrite: bool
) -> Pixels:
    """Write rows atomically to a .npy file, and return a read-only memory map of it."""
    required_bytes, free_bytes = math.prod(max_shape), shutil.disk_usage(path.parent).free
    if required_bytes > free_bytes:
        required, shortfall = map(_format_bytes, (required_bytes, required_bytes - free_bytes))
        raise OSError(f"{path} needs {required}, which is {shortfall} more than is free.")
    header = {"descr": "|u1", "fortran_order": False, "shape": max_shape}
    with atomic_path(path) as temporary_path:
        with temporary_path.open("wb") as file:
            write_array_header_1_0(file, header)
            n_rows = sum(file.write(row.tobytes()) for row in rows) // math.prod(max_shape[1:])
            # numpy pads the header so that the first axis can change in place.
            file.seek(0)
            write_array_header_1_0(file, header | {"shape": (n_rows, *max_shape[1:])})
        check_destination(path, overwrite=overwrite)  # Loading may have taken hours.
    return np.load(path, mmap_mode="r")


def _format_bytes(n_bytes: int) -> str:
    return tqdm.format_sizeof(n_bytes, "B")
