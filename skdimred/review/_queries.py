"""Selecting, filtering and ordering rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._io.tables import unescape_cell
from .._validation.labels import STRAY
from .._visualization.clusters import RowIndices
from ._state import State

MAX_NEIGHBORS = 480
QUEUE_LENGTH = 48
TIME_TOLERANCE_SECONDS = 1.0


def select_rows(state: State, query: Mapping[str, Any]) -> RowIndices:
    """Return the rows that match ``query``, in order.

    Its keys are ``view`` and that view's ``argument``; ``filters``, which maps a metadata column to
    a text value or to ``[low, high]``; ``labelled``, which is "yes" or "no"; and ``order``.
    """
    view, argument = query.get("view", "all"), query.get("argument")
    mask = _compute_filter_mask(state, query)
    if view == "similar":
        return _find_neighbors(state, int(argument or 0), mask)
    rows = _get_view_rows(state, view, argument)
    return _sort_rows(state, rows[mask[rows]], query.get("order"))


def _get_view_rows(state: State, view: str, argument: Any) -> RowIndices:
    run = state.run
    match view:
        case "all":
            return run.typical_order
        case "cluster":
            mask = state.clusters == int(argument)
        case "strays":
            mask = state.clusters == STRAY
        case "class":
            mask = state.match_label(argument)
        case "map" if argument is None:
            return run.typical_order
        case "map":
            mask = np.isin(run.nearest_points, np.asarray(argument, dtype=np.intp))
        case "suspects":
            return state.suggestions.index.to_numpy(np.intp)
        case "queue":
            return run.queue.select_rows(state.labels.known, QUEUE_LENGTH)
        case "moved":
            return state.moved_rows
        case "find":
            return _find_text(run.index.metadata, str(argument).strip())
        case _:
            raise ValueError(f"There is no view {view!r}.")
    return run.typical_order[mask[run.typical_order]]


def _compute_filter_mask(state: State, query: Mapping[str, Any]) -> NDArray[np.bool_]:
    where = {
        column: slice(*condition) if isinstance(condition, list) else condition
        for column, condition in query.get("filters", {}).items()
    }
    mask = state.run.index.compute_filter_mask(where)
    if labelled := query.get("labelled"):
        mask &= state.labels.known == (labelled == "yes")
    return mask


def _find_neighbors(state: State, row: int, mask: NDArray[np.bool_]) -> RowIndices:
    """Return ``row``, and then its nearest neighbours within ``mask``."""
    if not 0 <= row < len(mask):
        raise ValueError(f"There is no row {row}.")
    index, mask[row] = state.run.index, False
    neighbors = index.find_nearest(index.embedding[row], MAX_NEIGHBORS - 1, mask)
    return np.append(row, index.metadata.index.get_indexer(neighbors["id"]))


def _find_text(table: pd.DataFrame, text: str) -> RowIndices:
    """Return the row with this id; else those near this GPS time; else those whose id has it."""
    for sample_id in text, unescape_cell(text):
        if sample_id in table.index:
            return np.array([table.index.get_loc(sample_id)])
    if "gps_time" in table:
        time = pd.to_numeric(text, errors="coerce")
        offsets = np.abs(table["gps_time"].to_numpy(float, na_value=np.nan) - time)
        if len(rows := np.flatnonzero(offsets <= TIME_TOLERANCE_SECONDS)):
            return rows[offsets[rows].argsort()]
    return np.flatnonzero(table.index.str.contains(text, case=False, regex=False))


def _sort_rows(state: State, rows: RowIndices, order: str | None) -> RowIndices:
    """Sort by ``order``: "reverse", "random", or a numeric column prefixed with + or -."""
    if not order:
        return rows
    if order == "reverse":
        return rows[::-1]
    if order == "random":
        shuffled = np.random.default_rng(0).permutation(len(state.clusters))
        return shuffled[np.isin(shuffled, rows)]
    table, sign, column = state.run.index.metadata, order[0], order[1:]
    if column not in table or not pd.api.types.is_numeric_dtype(table[column]):
        raise ValueError(f"Cannot order by {column!r}, which is not a numeric column.")
    values = table[column].to_numpy(float, na_value=np.nan)[rows]
    return rows[np.argsort(-values if sign == "-" else values)]
