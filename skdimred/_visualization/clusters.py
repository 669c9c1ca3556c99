"""Per-cluster summaries of a fitted `ClassDiscovery`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.out_of_core import is_out_of_core
from .style import MUTED_COLORS, VIVID_COLORS, truncate_text
from .verdicts import format_p_value, get_cluster_p_values

RowIndices = NDArray[np.intp]

# The statuses of the clusters that belong to no known class.
_UNEXPLAINED_STATUSES = ("new", "candidate")


@dataclass(frozen=True, eq=False)
class Cluster:
    """A cluster, with ``members`` sorted by decreasing typicality. ``p_value`` may be NaN."""

    number: int
    status: str
    known_class: Any
    nearest_class: Any
    novelty: float
    p_value: float
    stability: float
    members: RowIndices
    color: str

    @property
    def is_new(self) -> bool:
        return self.status == "new"

    @property
    def is_unexplained(self) -> bool:
        return self.status in _UNEXPLAINED_STATUSES

    @property
    def title(self) -> str:
        if self.status == "variant":
            return f"Variant {self.number} of {truncate_text(self.known_class)}"
        if self.status == "known":
            return truncate_text(self.known_class)
        return f"{'Cluster' if self.is_new else 'Candidate'} {self.number}"

    @property
    def evidence(self) -> list[str]:
        """The p-value and the stability as text, omitting missing values."""
        fields = [] if np.isnan(self.p_value) else [f"p-value {format_p_value(self.p_value)}"]
        return fields + ([] if np.isnan(self.stability) else [f"stability {self.stability:.2f}"])

    @property
    def verdict(self) -> str:
        return ", ".join([self.status, *self.evidence])

    def select_extremes(self, n_typical: int, n_borderline: int) -> tuple[RowIndices, RowIndices]:
        """Return the most and least typical members, in proportion if there are too few."""
        size = len(self.members)
        n_borderline = min(n_borderline, size * n_borderline // (n_typical + n_borderline))
        split_index = size - n_borderline
        return self.members[:split_index][:n_typical], self.members[split_index:]


def summarize_clusters(discovery: Any) -> list[Cluster]:
    """Return the clusters in the estimator's ranking: new, candidate, variant, then known."""
    if not hasattr(discovery, "is_new_"):
        raise ValueError(
            f"discovery must be a fitted ClassDiscovery, but this {type(discovery).__name__} has "
            "no is_new_. Call fit first; of a Pipeline, pass the last step."
        )
    rows = np.lexsort((-discovery.typicality_, discovery.labels_))
    starts = np.searchsorted(discovery.labels_[rows], np.arange(len(discovery.status_)))
    members = np.split(rows, starts)[1:]  # Drop label -1, which sorts first.
    p_values = get_cluster_p_values(discovery)
    return [
        Cluster(
            number=number,
            status=status,
            known_class=discovery.known_class_[number],
            nearest_class=discovery.nearest_class_[number],
            novelty=float(discovery.novelty_[number]),
            p_value=float(p_values[number]),
            stability=float(discovery.stability_[number]),
            members=members[number],
            color=VIVID_COLORS[number % len(VIVID_COLORS)]
            if status in _UNEXPLAINED_STATUSES
            else MUTED_COLORS[number % len(MUTED_COLORS)],
        )
        for number, status in enumerate(discovery.status_)
    ]


def check_row_counts(n_samples: int, **arrays: Any) -> None:
    """Raise ValueError if any of ``arrays`` is not None and does not have ``n_samples`` rows."""
    for name, values in arrays.items():
        if values is None:
            continue
        if (count := values.shape[0] if is_out_of_core(values) else len(values)) != n_samples:
            raise ValueError(f"{name} has {count:,} rows, but {n_samples:,} were expected.")
