"""Thumbnails and figures as data URIs, so that the page is self-contained."""

import base64
import io
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from tempfile import TemporaryFile

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from .._arrays.out_of_core import OutOfCoreArray
from .._visualization.clusters import RowIndices
from .._visualization.thumbnails import Renderer, make_renderer

_FIGURE_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "skdimred", "font.size": 8.5}


def make_out_of_core_renderer(
    samples: OutOfCoreArray,
    rows: RowIndices,
    cached_rows: RowIndices,
    durations: Sequence[float] | None,
) -> Renderer:
    """Like `make_renderer`, but copy ``rows`` and ``cached_rows`` to a memmap in one pass."""
    cached_rows = np.union1d(rows, cached_rows)
    with TemporaryFile() as file:
        # Write before mapping: on a full disk, a write through a memory map raises SIGBUS.
        file.writelines(samples[row].tobytes() for row in cached_rows)
        file.flush()
        copy = np.memmap(file, samples.dtype, "r", shape=(len(cached_rows), *samples.shape[1:]))
    renderer = make_renderer(copy, cached_rows.searchsorted(rows), durations)
    return renderer._replace(render=lambda row: renderer.render(int(cached_rows.searchsorted(row))))


def encode_thumbnails(
    renderer: Renderer, rows: RowIndices, *, max_bytes: int, max_width: int
) -> dict[int, str]:
    """Encode each row's thumbnail, downscaled to fit an equal part of ``max_bytes``."""
    bytes_per_row = max_bytes / max(len(rows), 1)

    def encode_row(row: int) -> str:
        return _encode_image(renderer.render(row), bytes_per_row, max_width)

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:  # Pillow releases the GIL.
        return dict(zip(rows.tolist(), pool.map(encode_row, rows.tolist()), strict=True))


def encode_figure(
    draw: Callable[[Axes], object],
    size: tuple[float, float],
    rect: tuple[float, float, float, float],
) -> str:
    """Encode a figure of ``size`` inches as SVG, ignoring the user's rcParams.

    ``rect`` is the left, bottom, width and height of its axes. A layout engine would take longer
    than the drawing.
    """
    buffer = io.BytesIO()
    with matplotlib.style.context(["default", _FIGURE_STYLE]):
        figure = Figure(figsize=size)
        draw(figure.add_axes(rect))
        figure.savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return _make_data_uri("svg+xml", buffer)


def _encode_image(image: Image.Image, max_bytes: float, width: int) -> str:
    if image.mode == "P":  # A chart of a few colours is under 2 kB as a PNG, at its full size.
        image.save(buffer := io.BytesIO(), "png", bits=8, compress_level=2)
        if len(uri := _make_data_uri("png", buffer)) <= max_bytes:
            return uri
    while True:
        image.thumbnail((width, image.height), Image.Resampling.HAMMING)
        image.save(buffer := io.BytesIO(), "webp", quality=70, method=0)
        uri = _make_data_uri("webp", buffer)
        if len(uri) <= max_bytes or image.width == 1:
            return uri
        # The encoded size falls faster than the area, since downscaling also removes noise.
        width = max(1, int(0.95 * image.width * (max_bytes / len(uri)) ** (1 / 3)))


def _make_data_uri(subtype: str, buffer: io.BytesIO) -> str:
    return f"data:image/{subtype};base64,{base64.b64encode(buffer.getvalue()).decode()}"
