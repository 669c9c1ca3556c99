"""Plots of a class discovery: the cluster map, thumbnails, and the distribution over time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from .._arrays.out_of_core import wrap_out_of_core
from .._validation.labels import STRAY
from .._visualization.clusters import check_row_counts, summarize_clusters
from .._visualization.layout import MAX_POINTS, compute_layout
from .._visualization.style import NEUTRAL_COLOR, TEXT_COLOR, escape_mathtext, get_or_create_axes
from .._visualization.thumbnails import make_renderer
from .._visualization.timeline import Timeline

MAX_TILES = 400
MAX_LEGEND_ENTRIES = 12


def plot_map(
    discovery: Any,
    embedding: Any,
    *,
    max_points: int = MAX_POINTS,
    random_state: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot a t-SNE map, with new clusters and candidates in vivid colours and the rest muted.

    A legend gives the status, p-value and stability of the first 12 clusters that are not known.

    Parameters
    ----------
    discovery : ClassDiscovery
        A fitted estimator.
    embedding : array-like of shape (n_samples, n_components)
        The data that ``discovery`` was fitted on. One or two components are plotted without t-SNE.
    max_points : int, default=1500
        Maximum number of rows, sampled from each cluster by the square root of its size.
    random_state : int, default=0
        Seed of the row sampling and of t-SNE.
    ax : Axes, optional
        Target axes. By default, those of a new figure.

    Returns
    -------
    Axes
    """
    if max_points < 1:
        raise ValueError(f"max_points must be at least 1, not {max_points}.")
    clusters = summarize_clusters(discovery)
    layout = compute_layout(embedding, discovery.labels_, max_points, random_state)
    ax = get_or_create_axes(ax)
    colors = {cluster.number: cluster.color for cluster in clusters} | {STRAY: NEUTRAL_COLOR}
    x, y = layout.positions.T
    ax.scatter(x, y, c=[colors[number] for number in layout.clusters], s=9, linewidths=0)
    for cluster in clusters:
        if cluster.number in layout.clusters:
            ax.annotate(
                escape_mathtext(cluster.title),
                tuple(layout.find_label_position(cluster.number)),
                ha="center",
                xytext=(0, 4),
                textcoords="offset points",
                color=TEXT_COLOR,
                fontsize="x-small",
                fontweight="bold" if cluster.is_unexplained else "normal",
                path_effects=[withStroke(linewidth=2.5, foreground="white")],
            )
    if ranked := [cluster for cluster in clusters if cluster.status != "known"]:
        ranked = ranked[:MAX_LEGEND_ENTRIES]
        ax.legend(
            [Line2D([], [], color=cluster.color, marker="o", linestyle="") for cluster in ranked],
            [f"{escape_mathtext(cluster.title)}\n{cluster.verdict}" for cluster in ranked],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize="x-small",
        )
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax


def plot_gallery(
    samples: Any,
    rows: Any,
    *,
    ids: Any = None,
    durations: Sequence[float] | None = None,
    n_columns: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot thumbnails in a grid: images with their views side by side, series, or table rows.

    Parameters
    ----------
    samples : array-like of shape (n_samples, ...)
        All samples. Only ``rows`` are read, so the array may be on disk.
    rows : array-like of int
        Up to 400 row indices, such as ``discovery.exemplars_[cluster]``.
    ids : array-like of shape (n_samples,), optional
        Captions, shown below the thumbnails.
    durations : sequence of float, optional
        Duration of each view in seconds, shown above it.
    n_columns : int, optional
        Number of grid columns. By default, the grid has an aspect ratio of about 1.5.
    ax : Axes, optional
        Target axes. By default, those of a new figure.

    Returns
    -------
    Axes
    """
    samples = wrap_out_of_core(samples)
    check_row_counts(len(samples), ids=ids)
    rows = np.arange(len(samples))[rows].reshape(-1)
    if not 1 <= len(rows) <= MAX_TILES:
        raise ValueError(f"A gallery shows 1 to {MAX_TILES} rows, but {len(rows):,} were given.")
    if n_columns is not None and n_columns < 1:
        raise ValueError(f"n_columns must be at least 1, not {n_columns}.")
    # Standardise a table over all rows: the selected rows' own mean would leave only noise.
    reference_rows = np.arange(len(samples)) if np.ndim(samples) == 2 else rows
    renderer = make_renderer(samples, reference_rows, durations)
    thumbnails = [renderer.render(row) for row in rows]
    width = thumbnails[0].width / thumbnails[0].height
    n_columns = min(len(rows), n_columns or math.ceil(math.sqrt(1.5 * len(rows) / width)))
    step_x, step_y = width + 0.1, 1.1 if ids is None else 1.35
    captions = None if ids is None else np.asarray(ids, dtype=object)[rows]

    ax = get_or_create_axes(ax)
    for index, thumbnail in enumerate(thumbnails):
        grid_row, column = divmod(index, n_columns)
        left, top = column * step_x, grid_row * step_y
        ax.imshow(thumbnail, extent=(left, left + width, top + 1, top))
        if captions is not None:
            ax.text(
                left, top + 1.05, escape_mathtext(captions[index]), va="top", fontsize="xx-small"
            )
        for panel, heading in enumerate(renderer.headings if grid_row == 0 else []):
            x = left + width * (panel + 0.5) / len(renderer.headings)
            ax.text(
                x, -0.05, escape_mathtext(heading), ha="center", va="bottom", fontsize="x-small"
            )
    ax.set(xlim=(0, n_columns * step_x), ylim=(math.ceil(len(rows) / n_columns) * step_y, 0))
    ax.set_axis_off()
    return ax


def plot_spread(metadata: pd.DataFrame, rows: Any = None, *, ax: Axes | None = None) -> Axes:
    """Plot a histogram of the selected rows over time, stacked by detector.

    A dashed line shows the distribution of all rows, scaled to the same count. Without times, the
    plot has one bar per detector.

    Parameters
    ----------
    metadata : DataFrame
        One row per sample, with the columns ``gps_time``, ``detector`` or both.
    rows : array-like of int or bool, optional
        The rows to count, such as ``discovery.labels_ == cluster``. By default, all.
    ax : Axes, optional
        Target axes. By default, those of a new figure.

    Returns
    -------
    Axes
    """
    timeline = Timeline(metadata)
    if timeline.is_empty:
        raise ValueError("metadata needs a gps_time or a detector column with at least one value.")
    return timeline.draw(slice(None) if rows is None else rows, get_or_create_axes(ax))
