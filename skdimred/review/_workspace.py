"""A results directory under review: its samples, its runs, and the replay of its log."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import pandas as pd

from .._io.tables import write_table
from .._validation.labels import UNLABELLED, Labels, encode_labels
from .._visualization.clusters import RowIndices
from ._log import LOG_NAME, REVIEW_DIRECTORY, ActionLog, Edit
from ._run import MODEL, Run
from ._state import State

_EXPORTED_METADATA = ("detector", "gps_time", "start_time", "end_time")
_RUN_NAME_PATTERN = re.compile(r"run-(\d{1,6})")


class Workspace:
    """Gives the current `State`, and stores edits to it.

    Parameters
    ----------
    results : Path
        A results directory. Only its subdirectory ``review`` is written to.
    """

    def __init__(self, results: Path) -> None:
        self.base_run = Run(results)
        with (results / MODEL).open("rb") as file:
            self.base_digest = hashlib.file_digest(file, "sha256").hexdigest()
        table = self.base_run.index.metadata
        self.ids = table.index
        self.metadata = table.iloc[:, table.columns.get_loc("label") + 1 :]
        self._base_labels = encode_labels(table["label"])
        self.directory = results / REVIEW_DIRECTORY
        self.directory.mkdir(exist_ok=True)
        self.log = ActionLog(self.directory / LOG_NAME)
        self._actions: dict[int, tuple[str, list[Edit]]] = {}
        self._load_run = lru_cache(2)(self._read_run)
        self._state: State | None = None
        self._lock = RLock()

    def get_state(self) -> State:
        """Return the current state, including what other processes have logged."""
        with self._lock:
            numbers = [entry.number for entry in self.log.list_entries() if not entry.is_undone]
            if self._state is None or self._state.revision != max(numbers, default=0):
                self._state = self._replay_actions(numbers)
            return self._state

    def apply_edits(self, description: str, edits: Sequence[Edit], revision: int | None) -> None:
        """Log ``edits`` as one action. They have ``rows``, which are stored as ids."""
        run_name = self.get_state().run_name
        stored = [{"run": run_name} | edit for edit in edits]
        for edit in stored:
            edit["ids"] = self.ids[edit.pop("rows")].tolist()
        self.log.append(description, self.base_digest, stored, revision)

    def make_run_path(self) -> Path:
        """Return a path for a run, with a name that neither a directory nor the log has."""
        logged = [entry.description for entry in self.log.list_entries()]
        text = " ".join([*logged, *(path.name for path in self.directory.iterdir())])
        number = max(map(int, _RUN_NAME_PATTERN.findall(text)), default=0) + 1
        return self.directory / f"run-{number}"

    def write_labels(self, path: Path) -> None:
        """Write the current labels as a file for ``discover --labels`` and ``segments``."""
        labels = self.get_state().labels
        table = pd.DataFrame({"id": self.ids, "label": labels.names})
        metadata = self.metadata.filter(_EXPORTED_METADATA).reset_index(drop=True)
        write_table(table.join(metadata)[labels.known], path)

    def has_edits(self) -> bool:
        """Return whether a label differs from the results', or an action edits this model."""
        with self._lock:
            labels = self.get_state().labels
            return not np.array_equal(labels.codes, self._base_labels.codes) or any(
                base == self.base_digest and "changes" not in edit
                for base, edits in self._actions.values()
                for edit in edits
            )

    def find_label_conflicts(self) -> RowIndices:
        """Return the rows whose label is overridden by an edit that predates the results."""
        with self._lock:
            is_changed = self.get_state().labels.codes != self._base_labels.codes
            is_older = np.zeros(len(self.ids), bool)
            for base, edits in self._actions.values():
                for edit in edits:
                    if "label" in edit:
                        is_older[edit["rows"]] = base != self.base_digest
        return np.flatnonzero(is_changed & is_older & self._base_labels.known)

    def check_rows(self, rows: Any) -> RowIndices:
        indices = np.asarray(rows)
        if indices.ndim != 1 or indices.dtype.kind != "i":
            raise ValueError("rows must be a non-empty list of row indices.")
        if indices.min() < 0 or indices.max() >= len(self.ids):
            raise ValueError(f"rows must be from 0 to {len(self.ids) - 1}.")
        return indices

    def _replay_actions(self, numbers: list[int]) -> State:
        self._actions = {
            number: self._actions.get(number) or self._read_action(number) for number in numbers
        }
        codes = self._base_labels.codes.copy()
        code_by_name = {str(name): code for code, name in enumerate(self._base_labels.classes)}
        last_refit, moves = None, []
        for base, edits in self._actions.values():
            for edit in edits:
                if "label" in edit:
                    name = edit["label"]
                    code = code_by_name.setdefault(name, len(code_by_name)) if name else UNLABELLED
                    codes[edit["rows"]] = code
                # After discover --overwrite the labels still apply, but cluster numbers do not.
                if base != self.base_digest:
                    continue
                if "cluster" in edit:
                    moves.append(edit)
                elif "changes" in edit and (self.directory / edit["run"]).is_dir():
                    last_refit = edit
        run_name = last_refit["run"] if last_refit else None
        run = self._load_run(run_name) if run_name else self.base_run
        clusters = run.discovery.labels_.astype(np.intp)
        for edit in moves:
            if edit["run"] == run_name:
                clusters[edit["rows"]] = edit["cluster"]
        return State(
            revision=max(numbers, default=0),
            run=run,
            run_name=run_name,
            labels=Labels(codes, np.array(list(code_by_name), dtype=object)),
            clusters=clusters,
            moved_rows=last_refit["rows"] if last_refit else np.empty(0, np.intp),
            changes=last_refit["changes"] if last_refit else None,
        )

    def _read_action(self, number: int) -> tuple[str, list[Edit]]:
        base, edits = self.log.read_edits(number)
        for edit in edits:
            rows = self.ids.get_indexer(edit.pop("ids"))
            edit["rows"] = rows[rows >= 0]
        return base, edits

    def _read_run(self, name: str) -> Run:
        if not _RUN_NAME_PATTERN.fullmatch(name):
            raise ValueError(f"{self.log.path} is corrupt: {name!r} is not the name of a run.")
        return Run(self.directory / name)
