"""The summaries that the commands print."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from skdimred import ClassDiscovery
from skdimred._validation.labels import STRAY
from skdimred._visualization.verdicts import (
    describe_feature_selection,
    describe_sensitivity,
    format_p_value,
)

from ._results import get_suspect_labels, make_cluster_table

_MAX_SUSPECT_LABELS = 10


def format_input_summary(samples: Bunch) -> str:
    """Summarise the shape, features and classes, so that the user can spot a parsing error."""
    labels = pd.Series(samples.target)
    description = f"of shape {samples.data.shape[1:]}"
    if names := samples.get("feature_names"):
        description = f"of {len(names)} features ({_join_truncated(names, 12)})"
    counts = labels.value_counts().sort_index()
    classes = [f"{name} ({count:,})" for name, count in counts.items()]
    lines = [
        f"Samples: {len(samples.data):,} {description}",
        f"Labelled: {labels.notna().sum():,}; classes: {_join_truncated(classes, 30) or 'none'}",
    ]
    if labels.notna().all():
        lines.append("No sample is unlabelled. Use --unlabelled CLASS if a class means no label.")
    return "\n".join(lines)


def _join_truncated(names: list[str], max_count: int) -> str:
    return ", ".join(names[:max_count]) + ", ..." * (len(names) > max_count)


def format_fit_summary(model: Pipeline, ids: NDArray[np.object_]) -> str:
    """Summarise the chosen features, the clusters in their ranking, and the suspect labels."""
    selection, discovery = model[0].feature_selection_, model[-1]
    lines = []
    if selection is not None:
        lines.append(f"Feature sets chosen: {describe_feature_selection(selection)}")
    return "\n".join([*lines, format_cluster_summary(discovery, ids)])


def format_cluster_summary(discovery: ClassDiscovery, ids: NDArray[np.object_]) -> str:
    """Count the clusters by status, and list those that are not known and the suspect labels."""
    clusters = make_cluster_table(discovery, np.arange(discovery.n_clusters_))
    clusters = clusters.assign(size=discovery.cluster_sizes_, p_value=clusters["cluster_p_value"])
    counts = [
        f"{count} {status}"
        for status in ("new", "candidate", "variant", "known")
        if (count := np.sum(discovery.status_ == status)) or status in ("new", "known")
    ]
    lines = [
        f"Clusters: {', '.join(counts)}; stray samples: {np.sum(discovery.labels_ == STRAY):,}",
        describe_sensitivity(discovery),
    ]
    columns = ["cluster", "status", "size", "p_value", "stability", "novelty"]
    unexplained = clusters[clusters["status"].isin(["new", "candidate"])]
    variants = clusters[clusters["status"] == "variant"]
    suspects = get_suspect_labels(discovery).head(_MAX_SUSPECT_LABELS)
    n_suspects = len(discovery.suspect_labels_)
    tables = {
        "": unexplained[[*columns, "nearest_class"]],
        "Variants of known classes:": variants[[*columns, "known_class"]],
        f"Suspect labels: {n_suspects:,}; see suggested_label in clusters.csv": (
            suspects.set_axis(ids[suspects.index]).reset_index(names="id")
        ),
    }
    return "\n".join(filter(None, lines)) + _format_tables(tables)


def format_embedding_summary(rows: pd.DataFrame, groups: pd.DataFrame) -> str:
    """Count the ``rows`` of embed by status, and list the ``groups`` of outliers."""
    counts = [f"{count:,} {status}" for status, count in rows["status"].value_counts().items()]
    title = "Candidate classes among the strays, which are unlike the fitted clusters (untested):"
    return f"By status: {', '.join(counts)}" + _format_tables({title: groups})


def _format_tables(tables: dict[str, pd.DataFrame]) -> str:
    """Format the non-empty ``tables`` between blank lines, each below its key if that is set."""
    blocks = []
    for title, table in tables.items():
        if len(table):
            text = table.dropna(axis=1, how="all").to_string(
                index=False, float_format="{:.2f}".format, formatters={"p_value": format_p_value}
            )
            blocks.append(f"{title}\n{text}" if title else text)
    return "".join(f"\n\n{block}" for block in blocks) + "\n" * bool(blocks)
