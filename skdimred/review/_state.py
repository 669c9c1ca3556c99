"""The labels and clusters at one revision of the action log."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._validation.labels import STRAY, UNLABELLED, Labels
from .._visualization.clusters import RowIndices
from .._visualization.style import MUTED_COLORS, VIVID_COLORS
from .._visualization.verdicts import get_cluster_p_values
from ._run import Run


class ClusterSummary(NamedTuple):
    """A cluster after the edits. Its statistics are those of the cluster that it came from."""

    number: int
    name: str | None
    status: str
    size: int
    n_labelled: int
    typical_row: int
    color: str
    statistics: dict[str, Any]

    @property
    def title(self) -> str:
        return self.name or f"Cluster {self.number}"


@dataclass(frozen=True, eq=False)
class State:
    """Each row's label and cluster; ``moved_rows`` and ``changes`` describe the last refit."""

    revision: int
    run: Run
    labels: Labels
    clusters: NDArray[np.intp]
    run_name: str | None = None
    moved_rows: RowIndices = field(default_factory=lambda: np.empty(0, np.intp))
    changes: dict[str, Any] | None = None

    @cached_property
    def summaries(self) -> dict[int, ClusterSummary]:
        """The clusters that have members, by number."""
        order = self.run.typical_order
        typical_rows = pd.Series(order, self.clusters[order]).groupby(level=0).first()
        sizes = np.bincount(self.clusters + 1)[1:]
        n_labelled = np.bincount(self.clusters + 1, self.labels.known)[1:]
        origins = find_modes(self.clusters, self.run.discovery.labels_)
        is_known = self.labels.known
        majorities = find_modes(self.clusters[is_known], self.labels.codes[is_known])
        summaries = {}
        for number in np.flatnonzero(sizes).tolist():
            status, statistics = _describe_origin(self.run.discovery, origins[number][0])
            code, count = majorities.get(number, (UNLABELLED, 0))
            # A few labels name a known cluster; any other needs labels on most of its members.
            is_named = count > (0 if status == "known" else sizes[number] / 2)
            colors = MUTED_COLORS if status in {"known", "variant"} else VIVID_COLORS
            summaries[number] = ClusterSummary(
                number=number,
                name=self.labels.classes[code] if is_named else None,
                status=status,
                size=int(sizes[number]),
                n_labelled=int(n_labelled[number]),
                typical_row=int(typical_rows[number]),
                color=colors[number % len(colors)],
                statistics=statistics,
            )
        return summaries

    @cached_property
    def suggestions(self) -> pd.Series:
        """The suggested class of each row that still has the label which the fit doubted."""
        suspects = self.run.discovery.suspect_labels_.astype(str)
        codes = self.labels.codes[suspects.index.to_numpy(np.intp)]
        return suspects["suggestion"][Labels(codes, self.labels.classes).names == suspects["label"]]

    def get_summary(self, cluster: int) -> ClusterSummary:
        if cluster not in self.summaries:
            raise ValueError(f"There is no cluster {cluster}.")
        return self.summaries[cluster]

    def match_label(self, name: str | None) -> NDArray[np.bool_]:
        """Return the mask of the rows labelled ``name``; None matches the unlabelled rows."""
        return np.append(self.labels.classes == name, name is None)[self.labels.codes]


def find_modes(groups: NDArray[np.intp], values: NDArray[np.intp]) -> dict[int, tuple[int, int]]:
    """Return each group's most frequent value and its count. Both inputs are at least -1."""
    stride = int(values.max(initial=0)) + 2
    counts = pd.Series(groups * stride + values + 1).value_counts(ascending=True)
    return {key // stride: (key % stride - 1, count) for key, count in counts.items()}


def _describe_origin(discovery: Any, cluster: int) -> tuple[str, dict[str, Any]]:
    if cluster == STRAY:
        return "manual", {}
    statistics = {
        "novelty": float(discovery.novelty_[cluster]),
        "p_value": float(get_cluster_p_values(discovery)[cluster]),
        "stability": float(discovery.stability_[cluster]),
        "nearest_class": discovery.nearest_class_[cluster],
    }
    known = {name: value for name, value in statistics.items() if pd.notna(value)}
    return discovery.status_[cluster], known
