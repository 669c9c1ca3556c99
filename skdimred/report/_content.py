"""The data that the templates display: cluster cards, captions and the map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._validation.labels import STRAY, Labels
from .._visualization.clusters import Cluster, RowIndices
from .._visualization.layout import Layout
from .._visualization.style import NEUTRAL_COLOR, truncate_text
from .._visualization.timeline import Timeline
from ._images import encode_figure

# Number of typical and borderline thumbnails, by number of gallery columns.
GALLERY_SIZES = {2: (6, 4), 3: (6, 3), 6: (12, 6)}

_TIMELINE_INCHES = (3.2, 1.65)
_MAX_LISTED_CLASSES = 3


@dataclass(frozen=True)
class Card:
    """A cluster with its gallery rows, counts of existing labels, and timeline figure."""

    cluster: Cluster
    typical: RowIndices
    borderline: RowIndices
    n_labelled: int
    label_counts: list[tuple[object, int]]
    timeline_uri: str | None


def make_card(cluster: Cluster, label_names: NDArray, timeline: Timeline, n_columns: int) -> Card:
    """Build the card of ``cluster`` for a gallery with ``n_columns`` columns."""
    counts = pd.Series(label_names[cluster.members]).value_counts()
    draw = partial(timeline.draw, cluster.members)
    n_legend_rows = len(timeline.colors) // 3 + 1
    rect = (0.23, 0.25, 0.73, 0.72 - 0.11 * n_legend_rows)
    return Card(
        cluster,
        *cluster.select_extremes(*GALLERY_SIZES[n_columns]),
        n_labelled=int(counts.sum()),
        label_counts=list(counts.head(_MAX_LISTED_CLASSES).items()),
        timeline_uri=None if timeline.is_empty else encode_figure(draw, _TIMELINE_INCHES, rect),
    )


def count_gallery_columns(aspect: float) -> int:
    """Return the number of gallery columns for thumbnails with width / height = ``aspect``."""
    return 2 if aspect > 3.2 else 3 if aspect > 1.8 else 6


def select_gallery_rows(clusters: Sequence[Cluster], *sizes: tuple[int, int]) -> RowIndices:
    """Return the rows shown in the galleries of ``clusters``, for each of the gallery ``sizes``."""
    groups = [
        rows for cluster in clusters for size in sizes for rows in cluster.select_extremes(*size)
    ]
    return np.concatenate([np.empty(0, dtype=np.intp), *groups])


def format_captions(metadata: pd.DataFrame, rows: RowIndices) -> dict[int, str]:
    """Format the detector and GPS time of each of ``rows``, omitting missing values."""
    table = metadata.iloc[rows].reindex(columns=["detector", "gps_time"])
    captions = {}
    for row, (detector, time) in zip(rows.tolist(), table.itertuples(index=False), strict=True):
        fields = [] if pd.isna(detector) else [truncate_text(detector, 20)]
        fields += [] if pd.isna(time) else [f"GPS {float(time):.2f}"]
        captions[row] = " \N{MIDDLE DOT} ".join(fields)
    return captions


def make_map_data(
    layout: Layout,
    clusters: Sequence[Cluster],
    ids: NDArray[np.object_],
    labels: Labels,
    captions: Mapping[int, str],
    thumbnails: Mapping[int, str],
) -> dict[str, list[dict[str, Any]]]:
    """Return the JSON input of map.js: each point with its tooltip, and each cluster's style."""
    names = labels.names
    columns = (layout.rows.tolist(), layout.clusters.tolist(), layout.positions.round(4).tolist())
    points = [
        {
            "row": row,
            "x": x,
            "y": y,
            "cluster": cluster,
            "id": truncate_text(ids[row]),
            "label": None if names[row] is None else truncate_text(names[row]),
            "caption": captions[row],
            "thumbnail": thumbnails[row],
        }
        for row, cluster, (x, y) in zip(*columns, strict=True)
    ]
    styles = [
        {
            "number": cluster.number,
            "title": cluster.title,
            "color": cluster.color,
            "isUnexplained": cluster.is_unexplained,
            "anchor": layout.find_label_position(cluster.number).round(4).tolist(),
        }
        for cluster in clusters
        if cluster.number in layout.clusters
    ]
    stray_style = {"number": STRAY, "title": "In no cluster", "color": NEUTRAL_COLOR}
    return {"points": points, "clusters": [*styles, stray_style]}
