"""Thumbnails and enlarged figures of the samples."""

import io
from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from .._visualization.axes import make_frequency_axis, make_time_axis
from .._visualization.style import escape_mathtext
from .._visualization.thumbnails import _GLITCH_GRAY_RANGE, MAX_BARS, MAX_PANELS, make_renderer
from ..signal._render import MAX_ENERGY
from ..signal._views import VIEW_SHAPE


class SampleImages:
    """Encodes the rows of ``samples``. One lock guards matplotlib and the array's block cache."""

    def __init__(
        self, samples: Any, durations: Sequence[float], feature_names: Sequence[str]
    ) -> None:
        self.samples, self.durations, self.feature_names = samples, durations, feature_names
        self.renderer = make_renderer(samples, np.arange(len(samples)), durations or None)
        width, height = self.renderer.render(0).size
        self.aspect = width / height
        self._lock = Lock()

    def encode_thumbnail(self, row: int) -> bytes:
        with self._lock:
            image = self.renderer.render(row)
        image.save(buffer := io.BytesIO(), "webp", quality=85, method=0)
        return buffer.getvalue()

    def encode_figure(self, row: int) -> bytes:
        """Return a PNG of one sample, with axes."""
        with self._lock:
            sample = np.asarray(self.samples[row])
            figure = Figure(figsize=(11, 7.2), dpi=100)
            figure.subplots_adjust(0.08, 0.08, 0.98, 0.95, wspace=0.2, hspace=0.33)
            if sample.ndim == 3:
                self._draw_images(figure, sample[:MAX_PANELS])
            elif sample.ndim == 1 and len(sample) <= MAX_BARS:
                self._draw_features(figure.subplots(), sample)
            else:
                _draw_series(figure, np.atleast_2d(sample)[:MAX_PANELS])
            figure.savefig(buffer := io.BytesIO(), format="png", pil_kwargs={"compress_level": 1})
        return buffer.getvalue()

    def _draw_images(self, figure: Figure, views: NDArray) -> None:
        is_glitch = views.dtype == np.uint8 and views.shape[1:] == VIEW_SHAPE
        if len(views) == 3 and not self.durations and not is_glitch:
            scaled = (views - views.min()) / (np.ptp(views) or 1)
            figure.subplots().imshow(scaled.transpose(1, 2, 0))
            return
        values = np.interp(views, _GLITCH_GRAY_RANGE, (0, MAX_ENERGY)) if is_glitch else views
        low, high = (0, MAX_ENERGY) if is_glitch else (np.nanmin(views), np.nanmax(views))
        n_rows = 1 if len(views) <= 2 else 2
        for index, view in enumerate(values):
            ax = figure.add_subplot(n_rows, -(-len(views) // n_rows), index + 1)
            image = ax.imshow(view, cmap="viridis", vmin=low, vmax=high)
            if is_glitch:
                _label_glitch_axes(ax, self.durations[index] if self.durations else np.nan)
        label = "Normalised energy" if is_glitch else "Value"
        figure.colorbar(image, ax=figure.axes, label=label, fraction=0.06, pad=0.02, aspect=35)

    def _draw_features(self, ax: Axes, values: NDArray) -> None:
        names = [escape_mathtext(name, 25) for name in self.feature_names or range(len(values))]
        ax.bar_label(ax.barh(range(len(values)), values, tick_label=names), fmt="%.4g", padding=3)
        ax.set_position((0.2, 0.08, 0.75, 0.87))
        ax.margins(x=0.1)
        ax.invert_yaxis()


def _label_glitch_axes(ax: Axes, duration: float) -> None:
    """Label an image's pixel coordinates in hertz and, if ``duration`` is known, in seconds."""
    axes = (ax.yaxis, make_frequency_axis()), (ax.xaxis, make_time_axis(duration))
    for (target, axis), n_pixels in zip(axes, VIEW_SHAPE, strict=True):
        positions = [fraction * n_pixels - 0.5 for fraction, _ in axis.ticks]
        target.set_ticks(positions, [text for _, text in axis.ticks])
        target.set_label_text(axis.label)
    if np.isfinite(duration):
        ax.set_title(f"{duration:g} s")


def _draw_series(figure: Figure, channels: NDArray) -> None:
    axes = figure.subplots(len(channels), sharex=True, squeeze=False)[:, 0]
    for ax, series in zip(axes, channels, strict=True):
        ax.plot(series, linewidth=0.8)
    axes[-1].set_xlabel("Index")
