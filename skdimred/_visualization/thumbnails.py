"""Thumbnails of images, time series and table rows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from .._arrays.out_of_core import is_out_of_core, wrap_out_of_core
from ..signal._render import MAX_ENERGY
from ..signal._views import GREY_WEIGHTS, VIEW_SHAPE
from .axes import Axis, Panel, make_color_axis, make_frequency_axis, make_index_axis, make_time_axis
from .clusters import RowIndices
from .style import NEUTRAL_COLOR, VIVID_COLORS, truncate_text

MAX_PANELS = 6
MAX_BARS = 64
MAX_NAMED_BARS = 8

_WIDTH, _HEIGHT, _GAP = 420, 140, 3
_BACKGROUND_COLOR = "#f3f5f9"
_VIRIDIS = colormaps["viridis"](np.arange(256), bytes=True)[:, :3]
COLOR_STOPS = ["#" + color.tobytes().hex() for color in _VIRIDIS[::15]]
# Glitch pixels are viridis converted to greyscale, so this range restores the original colours.
_GLITCH_GRAY_RANGE = tuple(np.round(_VIRIDIS[[0, -1]] @ GREY_WEIGHTS))
_MAX_REFERENCE_ROWS = 64

FloatArray = NDArray[np.float64]


class Renderer(NamedTuple):
    """``render`` returns the thumbnail of a row index.

    ``headings`` label the thumbnail's equal-width panels, and ``legend`` describes its scale.
    ``panels`` and ``color_axis`` give the axes of an enlargement.
    """

    render: Callable[[int], Image.Image]
    headings: list[str]
    legend: str = ""
    panels: Sequence[Panel] = ()
    color_axis: Axis | None = None


def make_renderer(
    samples: Any, rows: RowIndices, durations: Sequence[float] | None = None
) -> Renderer:
    """Select a renderer from the shape of ``samples``, with a common scale fitted on ``rows``."""
    columns = list(samples.columns) if isinstance(samples, pd.DataFrame) else []
    samples = wrap_out_of_core(samples) if is_out_of_core(samples) else np.asarray(samples)
    if not 2 <= samples.ndim <= 4 or not samples.size:
        raise ValueError(
            "samples must be a table (n, features), series (n, channels, time) or images "
            f"(n, channels, height, width), but its shape is {samples.shape}."
        )
    if samples.dtype.kind == "c":
        raise ValueError(f"samples must hold real numbers, not {samples.dtype}.")
    if durations is not None and samples.ndim == 4 and len(durations) != samples.shape[1]:
        raise ValueError(f"Got {len(durations)} durations for {samples.shape[1]} views.")

    def read_rows(row: int | RowIndices) -> FloatArray:
        selection = samples[row] if samples.ndim == 2 else samples[row, :MAX_PANELS]
        try:
            values = selection.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"samples must hold numbers: {error}.") from error
        values[~np.isfinite(values)] = 0
        return values

    reference = read_rows(np.sort(rows)[:: -(-len(rows) // _MAX_REFERENCE_ROWS)])
    if samples.ndim == 4:
        is_glitch = samples.dtype == np.uint8 and samples.shape[2:] == VIEW_SHAPE
        limits = _GLITCH_GRAY_RANGE if is_glitch else (reference.min(), reference.max())
        is_rgb = samples.shape[1] == 3 and durations is None and not is_glitch
        render_image = _render_rgb if is_rgb else _render_views
        has_durations = durations is not None and np.isfinite(durations).all()
        headings = [f"{seconds:g} s" for seconds in np.asarray(durations)] if has_durations else []
        color_axis = (
            make_color_axis("Normalised energy", 0, MAX_ENERGY)
            if is_glitch
            else make_color_axis("Value", *limits)
        )
        view_durations = [np.nan] * samples.shape[1] if durations is None else list(durations)
        return Renderer(
            lambda row: render_image(_normalize(read_rows(row), *limits)),
            headings[:MAX_PANELS],
            panels=_make_image_panels(
                samples.shape[2:], view_durations[: 1 if is_rgb else MAX_PANELS], is_glitch
            ),
            color_axis=None if is_rgb else color_axis,
        )
    if samples.ndim == 3 or samples.shape[1] > MAX_BARS:
        channel_axis = make_index_axis("Channel", len(np.atleast_2d(reference[0])))
        return Renderer(
            lambda row: _render_series(np.atleast_2d(read_rows(row))),
            [],
            "Each line has its own scale.",
            [Panel(make_index_axis("Index", samples.shape[-1]), channel_axis)],
        )
    mean, half_range = reference.mean(axis=0), 3 * reference.std(axis=0)
    headings = (
        [truncate_text(name, 20) for name in columns] if len(columns) <= MAX_NAMED_BARS else []
    )
    legend = "Each bar is a feature's distance from its mean, up to three standard deviations."
    named_ticks = [((index + 0.5) / len(headings), name) for index, name in enumerate(headings)]
    x_axis = Axis("", named_ticks) if headings else make_index_axis("Feature", samples.shape[1])
    y_axis = Axis("Standard deviations", [((3 - z) / 6, str(z)) for z in range(-3, 4)])
    return Renderer(
        lambda row: _render_bars(_normalize(read_rows(row), mean - half_range, mean + half_range)),
        headings,
        legend,
        [Panel(x_axis, y_axis)],
    )


def _make_image_panels(
    shape: Sequence[int], durations: Sequence[float], is_glitch: bool
) -> list[Panel]:
    """Return a panel for each of ``durations``, at the positions that `_render_views` uses."""
    step = _compute_panel_width(*shape) + _GAP
    total_width = step * len(durations) - _GAP
    return [
        Panel(
            make_time_axis(duration) if is_glitch else make_index_axis("Column", shape[1]),
            make_frequency_axis() if is_glitch else make_index_axis("Row", shape[0]),
            left=index * step / total_width,
            width=(step - _GAP) / total_width,
        )
        for index, duration in enumerate(durations)
    ]


def _compute_panel_width(height: int, width: int) -> int:
    return int(np.clip(_HEIGHT * width / height, _HEIGHT / 2, _WIDTH))


def _normalize(values: FloatArray, low: Any, high: Any) -> FloatArray:
    """Map [``low``, ``high``] to [0, 1] with clipping; return 0.5 where the range is empty."""
    span = np.where(high > low, high - low, np.inf)
    return np.clip((values - (low + high) / 2) / span + 0.5, 0, 1)


def _render_rgb(channels: FloatArray) -> Image.Image:
    return _resize_to_height(Image.fromarray((255 * channels).astype(np.uint8).transpose(1, 2, 0)))


def _render_views(channels: FloatArray) -> Image.Image:
    """Render the channels side by side, in viridis."""
    panels = [
        _resize_to_height(Image.fromarray(view)) for view in (255 * channels).astype(np.uint8)
    ]
    step = panels[0].width + _GAP
    strip = Image.new("RGB", (step * len(panels) - _GAP, _HEIGHT), "white")
    for index, panel in enumerate(panels):
        panel.putpalette(_VIRIDIS.tobytes())
        strip.paste(panel, (index * step, 0))
    return strip


def _resize_to_height(image: Image.Image) -> Image.Image:
    width = _compute_panel_width(image.height, image.width)
    method = Image.Resampling.NEAREST if image.height < _HEIGHT else Image.Resampling.LANCZOS
    return image.resize((width, _HEIGHT), method)


def _render_series(channels: FloatArray) -> Image.Image:
    """Render each channel as a line in its own horizontal band, scaled to its own range."""
    # Pillow does not antialias lines, so supersample by a factor of two.
    image = Image.new("RGB", (2 * _WIDTH, 2 * _HEIGHT), _BACKGROUND_COLOR)
    band_height = image.height / len(channels)
    for index, series in enumerate(channels):
        # Min-max decimation preserves single-sample spikes.
        bins = np.linspace(0, len(series), min(len(series), _WIDTH), endpoint=False).astype(int)
        envelope = np.ravel(
            [np.minimum.reduceat(series, bins), np.maximum.reduceat(series, bins)], "F"
        )
        x = np.linspace(0, image.width, len(bins)).repeat(2)
        y = band_height * (index + 0.92 - 0.84 * _normalize(envelope, series.min(), series.max()))
        ImageDraw.Draw(image).line(
            np.ravel([x, y], "F").tolist(), VIVID_COLORS[(index + 1) % len(VIVID_COLORS)], 3
        )
    return image.reduce(2)


def _render_bars(heights: FloatArray) -> Image.Image:
    """Render one bar per feature, with 0.5 as the baseline."""
    image = Image.new("P", (_WIDTH, _HEIGHT), _BACKGROUND_COLOR)
    canvas, step = ImageDraw.Draw(image), _WIDTH / len(heights)
    canvas.line([0, _HEIGHT / 2, _WIDTH, _HEIGHT / 2], NEUTRAL_COLOR)
    for index, height in enumerate(heights.tolist()):
        top, bottom = sorted([_HEIGHT / 2, _HEIGHT * (1 - height)])
        box = ((index + 0.2) * step, top, (index + 0.8) * step, bottom)
        canvas.rectangle(box, VIVID_COLORS[0] if height > 0.5 else VIVID_COLORS[1])
    return image
