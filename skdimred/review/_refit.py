"""Discovering again with the current labels, in a background thread."""

import logging
from collections.abc import Callable
from pathlib import Path
from threading import Lock, Thread
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.callback import CallbackContext, FitCallback
from sklearn.pipeline import Pipeline, make_pipeline

from .._validation.labels import STRAY
from .._visualization.clusters import RowIndices
from ._run import Run
from ._state import State, find_modes
from ._workspace import Workspace

#: Writes a results directory, given its path, the fitted model, the embedding and the labels.
type ResultsWriter = Callable[[Path, Pipeline, NDArray, NDArray], None]

_logger = logging.getLogger(__name__)


class RefitJob:
    """Runs one refit at a time. ``progress`` has its ``stage`` and ``fraction``, or ``error``."""

    def __init__(self, workspace: Workspace, samples: Any, write_results: ResultsWriter) -> None:
        self.workspace, self.samples, self.write_results = workspace, samples, write_results
        self.progress: dict[str, Any] = {}
        self._lock = Lock()

    def start(self, *, retrain: bool) -> None:
        if retrain and self.samples is None:
            raise ValueError("Retraining needs the samples. Restart with --samples INPUT.")
        state = self.workspace.get_state()
        with self._lock:
            if "stage" in self.progress:
                raise ValueError("A discovery is already running.")
            self.progress = {"stage": "Computing features" if retrain else "Clustering"}
        Thread(target=self._run, args=(state, retrain), daemon=True).start()

    def _run(self, state: State, retrain: bool) -> None:
        try:
            self._refit(state, retrain)
        except Exception as error:
            _logger.exception("The discovery failed.")
            self.progress = {"error": str(error) or type(error).__name__}
        else:
            self.progress = {}

    def _refit(self, state: State, retrain: bool) -> None:
        embedder, embedding, labels = state.run.model[0], state.run.embedding, state.labels.names
        if retrain:
            embedder = clone(embedder).set_params(verbose=False, warm_start=False)
            embedder.set_callbacks(_EpochProgress(self))
            embedding = embedder.fit_transform(self.samples, labels)
            embedder.set_callbacks()
        self.progress = {"stage": "Clustering"}
        discovery = clone(state.run.discovery)
        split = [name for name in discovery.split or [] if state.match_label(name).any()]
        discovery.set_params(split=split or None).fit(embedding, labels)

        self.progress = {"stage": "Writing the results"}
        directory = self.workspace.make_run_path()
        self.write_results(directory, make_pipeline(embedder, discovery), embedding, labels)
        # Compare with the latest state, since the user may have edited it during the fit.
        before = self.workspace.get_state()
        after = State(0, Run(directory), state.labels, discovery.labels_)
        moved_rows, changes = compare_states(before, after)
        edit = {"run": directory.name, "rows": moved_rows, "changes": changes}
        self.workspace.apply_edits(f"Discover again ({directory.name})", [edit], None)


class _EpochProgress(FitCallback):
    def __init__(self, job: RefitJob) -> None:
        self.job = job

    def on_fit_task_end(self, estimator: Any, context: CallbackContext) -> None:
        if context.task_name == "epoch":
            fraction = (context.task_id + 1) / context.parent.max_subtasks
            self.job.progress = {"stage": "Training", "fraction": fraction}


def compare_states(before: State, after: State) -> tuple[RowIndices, dict[str, Any]]:
    """Return the rows that changed cluster, and a summary of where each cluster came from.

    Two clusters correspond if they have the same name, or each holds the largest part of the other.
    """
    sources = find_modes(after.clusters, before.clusters)
    destinations = find_modes(before.clusters, after.clusters)
    is_moved = (before.clusters != STRAY) & (after.clusters == STRAY)
    clusters, continued = [], set()
    for number, summary in after.summaries.items():
        source, n_shared = sources[number]
        predecessors = [
            previous.number
            for previous in before.summaries.values()
            if (summary.name and previous.name == summary.name)
            or (previous.number == source and destinations[source][0] == number)
        ]
        continued.update(predecessors)
        members = np.flatnonzero(after.clusters == number)
        is_moved[members] = ~np.isin(before.clusters[members], predecessors)
        previous_summary = before.summaries.get(source)
        clusters.append(
            {
                "number": number,
                "title": summary.title,
                "status": summary.status,
                "size": summary.size,
                "n_joined": int(is_moved[members].sum()),
                "has_predecessor": bool(predecessors),
                "source": previous_summary.title if previous_summary else "strays",
                "source_status": previous_summary.status if previous_summary else None,
                "n_shared": int(n_shared),
            }
        )
    dissolved = [
        summary.title for summary in before.summaries.values() if summary.number not in continued
    ]
    return np.flatnonzero(is_moved), {"clusters": clusters, "dissolved": dissolved}
