"""The ids and existing labels from which the page generates a labels file."""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._validation.labels import STRAY, Labels
from .._visualization.clusters import Cluster, RowIndices

_NO_ROWS = np.empty(0, dtype=np.intp)


class LabelExport(NamedTuple):
    """The data embedded in the page for its labels file.

    Attributes
    ----------
    packed : str
        Base64 of gzipped JSON: the ``classes``, and ``groups`` of ``ids`` with label ``codes``.
        Each cluster is a group, sorted by decreasing typicality; the group -1 holds the strays,
        and ``rest`` the remaining labelled rows. A group's ``rows`` maps the index of each member
        that the page displays to its row.
    n_members : dict
        Number of members included, by cluster number.
    n_omitted_labels : int
        Number of existing labels omitted because of the size limit.
    """

    packed: str
    n_members: dict[int, int]
    n_omitted_labels: int


def pack_label_export(
    clusters: Sequence[Cluster],
    ids: NDArray[np.object_],
    labels: Labels,
    max_bytes: int,
    *,
    strays: RowIndices = _NO_ROWS,
    displayed_rows: RowIndices = _NO_ROWS,
) -> LabelExport:
    """Pack up to ``max_bytes``: existing labels first, then other clusters, then known ones.

    Members are added round-robin by typicality rank, so small clusters are complete.
    """
    priority = np.full(len(ids), np.inf)
    for cluster in clusters:
        priority[cluster.members] = np.arange(len(cluster.members)) + len(ids) * (
            cluster.status == "known"
        )
    priority[strays] = np.arange(len(strays))
    groups = {cluster.number: cluster.members for cluster in clusters} | {STRAY: strays}
    queue = np.lexsort((priority, ~labels.known))[: (labels.known | np.isfinite(priority)).sum()]

    queue = queue[: max(max_bytes, 0) // 2]  # Each row needs more than two bytes.
    while True:
        is_kept = np.zeros(len(ids), dtype=bool)
        is_kept[queue] = True
        export = _pack_rows(groups, ids, labels, is_kept, displayed_rows)
        if len(export.packed) <= max_bytes or not len(queue):
            return export
        queue = queue[: int(0.9 * len(queue) * max_bytes / len(export.packed))]


def _pack_rows(
    groups: Mapping[int, RowIndices],
    ids: NDArray[np.object_],
    labels: Labels,
    is_kept: NDArray[np.bool_],
    displayed_rows: RowIndices,
) -> LabelExport:
    # Truncate at the first omitted member, so that a list index equals the rank in the cluster.
    members = {
        number: rows[np.logical_and.accumulate(is_kept[rows])] for number, rows in groups.items()
    }
    is_rest = is_kept & labels.known
    for rows in members.values():
        is_rest[rows] = False
    is_used = np.isin(np.arange(len(labels.classes)), labels.codes[is_kept])
    content = {
        "classes": {code: str(labels.classes[code]) for code in np.flatnonzero(is_used).tolist()},
        "groups": {
            key: {
                "ids": ids[rows].tolist(),
                "codes": labels.codes[rows].tolist(),
                "rows": {
                    int(i): int(rows[i]) for i in np.flatnonzero(np.isin(rows, displayed_rows))
                },
            }
            for key, rows in [*members.items(), ("rest", np.flatnonzero(is_rest))]
        },
    }
    text = json.dumps(content, separators=(",", ":"))
    return LabelExport(
        base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode(),
        {number: len(rows) for number, rows in members.items()},
        int((labels.known & ~is_kept).sum()),
    )
