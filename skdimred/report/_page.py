"""Assembly of the HTML report."""

import hashlib
import math
from collections.abc import Sequence
from functools import partial
from os import PathLike
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._arrays.out_of_core import OutOfCoreArray, wrap_out_of_core
from .._io.files import atomic_path
from .._io.tables import NEEDS_ESCAPE_PATTERN
from .._validation.labels import STRAY, UNLABELLED_TEXT, encode_labels
from .._visualization.clusters import check_row_counts, summarize_clusters
from .._visualization.layout import compute_layout
from .._visualization.style import truncate_text
from .._visualization.thumbnails import COLOR_STOPS, make_renderer
from .._visualization.timeline import Timeline
from .._visualization.verdicts import (
    describe_feature_selection,
    describe_sensitivity,
    format_p_value,
    has_too_few_labels,
)
from ..plot import plot_history
from ._content import (
    GALLERY_SIZES,
    count_gallery_columns,
    format_captions,
    make_card,
    make_map_data,
    select_gallery_rows,
)
from ._images import encode_figure, encode_thumbnails, make_out_of_core_renderer
from ._label_export import pack_label_export

MAX_BYTES = 29_900_000
MAX_CARDS = 100
MAX_LISTED_ROWS = 60
GALLERY_BYTES = 8_000_000
MAP_BYTES = 9_000_000

_PREVIEW_WIDTH = 345
_HISTORY_INCHES, _HISTORY_RECT = (10, 2.6), (0.07, 0.17, 0.76, 0.78)

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.tests["finite"] = math.isfinite
_TEMPLATES.filters |= {
    "truncate_text": truncate_text,
    "thousands": "{:,}".format,
    "percent": "{:.1%}".format,
    "p_value": format_p_value,
    "feature_summary": describe_feature_selection,
}


def write_report(
    path: str | PathLike[str],
    discovery: Any,
    embedding: Any,
    *,
    samples: Any = None,
    ids: Any = None,
    metadata: pd.DataFrame | None = None,
    durations: Sequence[float] | None = None,
    labels: Any = None,
    history: pd.DataFrame | None = None,
    feature_selection: pd.DataFrame | None = None,
    title: str = "Class discovery",
) -> None:
    """Write a discovery as one offline HTML page, of under 30 MB.

    The page shows each cluster with its test, the suspect labels, a map and the training. In it a
    reader can name clusters and save a labels file for the next run.

    Parameters
    ----------
    path : path-like
        The output file, which is written atomically and replaced if it exists.
    discovery : ClassDiscovery
        A fitted estimator.
    embedding : array-like of shape (n_samples, n_components)
        The data that ``discovery`` was fitted on.
    samples : array-like of shape (n_samples, ...), optional
        The images, series or table that were embedded. Only the rows shown are read, so it may be
        on disk. By default, the thumbnails show the embedding.
    ids : array-like of shape (n_samples,), optional
        A unique id for each row. By default, the row numbers.
    metadata : DataFrame, optional
        One row for each sample. The columns ``detector`` and ``gps_time`` are used, if present.
    durations : sequence of float, optional
        Duration of each view in seconds.
    labels : array-like of shape (n_samples,), optional
        The partial labels passed to ``fit``. They are included in the exported labels file.
    history : DataFrame, optional
        The transformer's ``history_``.
    feature_selection : DataFrame, optional
        The transformer's ``feature_selection_``.
    title : str, default="Class discovery"
        The page's heading.
    """
    clusters = summarize_clusters(discovery)
    n_rows = len(discovery.labels_)
    samples, embedding = wrap_out_of_core(samples), wrap_out_of_core(embedding)
    metadata = pd.DataFrame(index=range(n_rows)) if metadata is None else metadata
    timeline = Timeline(metadata)
    check_row_counts(n_rows, samples=samples, ids=ids, metadata=metadata, labels=labels)
    ids = _validate_ids(range(n_rows) if ids is None else ids)
    labels = encode_labels(labels, n_samples=n_rows)
    history_uri = (
        None
        if history is None
        else encode_figure(lambda ax: plot_history(history, ax=ax), _HISTORY_INCHES, _HISTORY_RECT)
    )

    # Entered before the slow steps, so that an unwritable path fails early.
    with atomic_path(path) as temporary_path:
        layout = compute_layout(embedding, discovery.labels_)
        card_clusters = clusters[:MAX_CARDS]
        suspects = discovery.suspect_labels_.head(MAX_LISTED_ROWS)
        strays = np.flatnonzero(discovery.labels_ == STRAY)
        listed_rows = np.union1d(suspects.index.to_numpy(np.intp), strays[:MAX_LISTED_ROWS])
        displayed = embedding if samples is None else samples
        if isinstance(displayed, OutOfCoreArray):
            # The gallery size depends on the thumbnails' aspect ratio, which is not known yet.
            cached_rows = select_gallery_rows(card_clusters, *GALLERY_SIZES.values())
            cached_rows = np.union1d(cached_rows, listed_rows)
            renderer = make_out_of_core_renderer(displayed, layout.rows, cached_rows, durations)
        else:
            renderer = make_renderer(displayed, layout.rows, durations)
        width, height = renderer.render(layout.rows[0]).size
        n_columns = count_gallery_columns(width / height)
        names = labels.names
        cards = [make_card(cluster, names, timeline, n_columns) for cluster in card_clusters]
        gallery_rows = select_gallery_rows(card_clusters, GALLERY_SIZES[n_columns])
        gallery_rows = np.union1d(gallery_rows, listed_rows)
        displayed_rows = np.union1d(gallery_rows, layout.rows)
        captions = format_captions(metadata, displayed_rows)
        previews = encode_thumbnails(
            renderer, layout.rows, max_bytes=MAP_BYTES, max_width=_PREVIEW_WIDTH
        )
        render = partial(
            _render_page,
            title=title,
            nouns=("sample", "samples") if durations is None else ("glitch", "glitches"),
            discovery=discovery,
            n_rows=n_rows,
            n_strays=len(strays),
            strays=strays[:MAX_LISTED_ROWS],
            has_times=timeline.has_times,
            clusters=clusters,
            cards=cards,
            suspects=suspects,
            sensitivity=describe_sensitivity(discovery),
            has_too_few_labels=has_too_few_labels(discovery),
            feature_selection=feature_selection,
            ids=ids,
            labels=labels,
            captions=captions,
            thumbnails=encode_thumbnails(
                renderer, gallery_rows, max_bytes=GALLERY_BYTES, max_width=width
            ),
            renderer=renderer,
            shows_embedding=samples is None,
            aspect=width / height,
            n_columns=n_columns,
            map_data=make_map_data(layout, clusters, ids, labels, captions, previews),
            history_uri=history_uri,
        )
        # Only the label export grows with the number of samples, so it gets the remaining bytes.
        pack = partial(
            pack_label_export,
            card_clusters,
            ids,
            labels,
            strays=strays,
            displayed_rows=displayed_rows,
        )
        remaining_bytes = MAX_BYTES - len(render(label_export=pack(max_bytes=0)))
        temporary_path.write_bytes(render(label_export=pack(max_bytes=remaining_bytes)))


def _validate_ids(ids: Any) -> NDArray[np.object_]:
    """Return ``ids`` as strings. They are the labels file's key: non-empty and unique."""
    values = np.asarray(ids, dtype=object)
    if values.ndim != 1:
        raise ValueError(f"ids must hold one id for each row, but its shape is {values.shape}.")
    texts = [
        (value.decode() if isinstance(value, bytes) else str(value)).strip() for value in values
    ]
    names = np.array(texts, dtype=object)
    if (is_blank := pd.isna(values) | (names == "")).any():
        raise ValueError(f"ids has no id for row {is_blank.argmax()}.")
    if (is_duplicate := pd.Index(names).duplicated()).any():
        raise ValueError(f"ids must be unique, but {names[is_duplicate][0]!r} is duplicated.")
    return names


def _render_page(**content: Any) -> bytes:
    rules = {"escapePattern": NEEDS_ESCAPE_PATTERN.pattern, "unlabelled": sorted(UNLABELLED_TEXT)}
    # The key of the edits in the browser's storage, which all local files may share.
    identity = content["label_export"].packed + "".join(content["thumbnails"].values())
    page = _TEMPLATES.get_template("report.html").render(
        content,
        rules=rules,
        color_stops=COLOR_STOPS,
        fingerprint=hashlib.sha256(identity.encode()).hexdigest(),
    )
    # Ids from file names that are not valid Unicode hold lone surrogates.
    return page.encode(errors="replace")
