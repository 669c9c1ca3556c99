"""One results directory, loaded for browsing."""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin

from .._visualization.layout import Layout, compute_layout
from ..persistence import load
from ..persistence._reading import load_search_table
from ._queue import LabelQueue

MODEL, INDEX = "model.safetensors", "index.safetensors"


class Run:
    """The model, the similarity index, and what is derived from them once."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.model, self.index = load(directory / MODEL), load_search_table(directory / INDEX)
        self.discovery, self.embedding = self.model[-1], self.index.embedding
        self.typical_order = np.argsort(-self.discovery.typicality_, kind="stable")

    @cached_property
    def queue(self) -> LabelQueue:
        return LabelQueue.from_discovery(self.discovery, self.embedding)

    @cached_property
    def layout(self) -> Layout:
        return compute_layout(self.embedding, self.discovery.labels_)

    @cached_property
    def nearest_points(self) -> NDArray[np.intp]:
        """The index of each row's nearest point in the layout."""
        rows = self.layout.rows
        nearest = pairwise_distances_argmin(self.embedding, self.embedding[rows])
        nearest[rows] = np.arange(len(rows))  # Duplicate rows tie.
        return nearest
