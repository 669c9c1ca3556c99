"""The editing commands. Each returns the description and edits of one undoable action."""

from typing import Any

import numpy as np
from sklearn.cluster import KMeans

from .._validation.labels import STRAY, encode_labels
from .._visualization.clusters import RowIndices
from ..datasets._columns import normalize_class_name
from ._log import Edit
from ._state import State

type Action = tuple[str, list[Edit]]

MAX_NAME_LENGTH = 100
MAX_SUBCLUSTERS = 9
_MAX_FITTED_ROWS = 5000


def label_rows(state: State, rows: RowIndices, name: Any) -> Action:
    """Give ``rows`` the class ``name``, or remove their labels if it is None."""
    if name is None:
        return f"Remove the label of {_format_count(rows)}", [{"rows": rows, "label": None}]
    name = _check_name(state, name)
    return f"Label {_format_count(rows)} {name}", [{"rows": rows, "label": name}]


def exclude_rows(state: State, rows: RowIndices) -> Action:
    """Make ``rows`` strays. Those labelled with their cluster's name lose that label."""
    names = {number: summary.name for number, summary in state.summaries.items()}
    cluster_names = np.array(list(map(names.get, state.clusters[rows].tolist())), dtype=object)
    named_rows = rows[state.labels.names[rows] == cluster_names]
    edits: list[Edit] = [{"rows": rows, "cluster": STRAY}, {"rows": named_rows, "label": None}]
    return f"Exclude {_format_count(rows)}", edits


def group_rows(state: State, rows: RowIndices) -> Action:
    """Move ``rows`` to a new cluster."""
    number = _get_free_number(state)
    return f"Move {_format_count(rows)} to Cluster {number}", [{"rows": rows, "cluster": number}]


def name_cluster(state: State, cluster: int, name: Any) -> Action:
    name = _check_name(state, name)
    edit = _make_naming_edit(state, cluster, name)
    return f"Name Cluster {cluster} {name}, labelling {_format_count(edit['rows'])}", [edit]


def merge_clusters(state: State, source: int, target: int) -> Action:
    """Move the members of ``source`` to ``target``. If only one has a name, both get it."""
    if source == target:
        raise ValueError("A cluster cannot be merged into itself.")
    source_summary, target_summary = state.get_summary(source), state.get_summary(target)
    edits: list[Edit] = [{"rows": np.flatnonzero(state.clusters == source), "cluster": target}]
    if target_summary.name:
        edits.append(_make_naming_edit(state, source, target_summary.name))
    elif source_summary.name:
        edits.append(_make_naming_edit(state, target, source_summary.name))
    return f"Merge {source_summary.title} into {target_summary.title}", edits


def split_cluster(state: State, cluster: int, count: int) -> Action:
    """Divide a cluster by k-means. The largest sub-cluster keeps its number."""
    title, members = state.get_summary(cluster).title, np.flatnonzero(state.clusters == cluster)
    if not 2 <= count <= MAX_SUBCLUSTERS:
        raise ValueError(f"count must be from 2 to {MAX_SUBCLUSTERS}, not {count}.")
    points = state.run.embedding[members]
    fitted = points[np.random.default_rng(0).permutation(len(points))[:_MAX_FITTED_ROWS]]
    if len(np.unique(fitted, axis=0)) < count:
        raise ValueError(f"{title} has fewer than {count} distinct members.")
    subclusters = KMeans(count, n_init=3, random_state=0).fit(fitted).predict(points)
    by_size = np.argsort(-np.bincount(subclusters), kind="stable")
    edits = [
        {"rows": members[subclusters == subcluster], "cluster": number}
        for number, subcluster in enumerate(by_size[1:], _get_free_number(state))
    ]
    return f"Split {title} in {count}", edits


def _make_naming_edit(state: State, cluster: int, name: str) -> Edit:
    """Label the members that have no label or the cluster's previous name; keep other labels."""
    is_replaced = ~state.labels.known | state.match_label(state.get_summary(cluster).name)
    return {"rows": np.flatnonzero((state.clusters == cluster) & is_replaced), "label": name}


def _check_name(state: State, name: Any) -> str:
    """Return ``name``, or the class in use that the loaders would merge it with."""
    if not isinstance(name, str) or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"A name must be one line of at most {MAX_NAME_LENGTH} characters.")
    if not encode_labels([name]).known[0]:
        raise ValueError(f"{name!r} means unlabelled, so it cannot name a class.")
    counts = np.bincount(state.labels.codes + 1)[1:]
    classes = state.labels.classes[np.flatnonzero(counts)]
    by_key = dict(zip(map(normalize_class_name, classes), classes, strict=True))
    return by_key.get(normalize_class_name(name.strip()), name.strip())


def _get_free_number(state: State) -> int:
    return max(int(state.clusters.max()) + 1, state.run.discovery.n_clusters_)


def _format_count(rows: RowIndices) -> str:
    return f"{len(rows):,} sample{'s' * (len(rows) != 1)}"
