"""The JSON that the page displays."""

from typing import Any

import numpy as np
import pandas as pd

from .._validation.labels import STRAY, Labels
from .._visualization.clusters import RowIndices
from .._visualization.style import NEUTRAL_COLOR, truncate_text
from ._state import State
from ._workspace import Workspace

_MAX_CHOICES = 50


def describe_columns(metadata: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each column's name, with its range if it is numeric or else its frequent values."""
    return [
        {"name": name, "range": [_convert_cell(column.min()), _convert_cell(column.max())]}
        if pd.api.types.is_numeric_dtype(column)
        else {"name": name, "choices": list(map(str, column.value_counts().index[:_MAX_CHOICES]))}
        for name, column in metadata.items()
    ]


def describe_state(workspace: Workspace, state: State) -> dict[str, Any]:
    entries = workspace.log.list_entries()
    counts = np.bincount(state.labels.codes + 1, minlength=len(state.labels.classes) + 1)[1:]
    classes = zip(state.labels.classes, counts.tolist(), strict=True)
    return {
        "revision": state.revision,
        "run": state.run_name,
        "clusters": [
            summary._asdict() | {"title": summary.title} for summary in state.summaries.values()
        ],
        "classes": sorted((name, count) for name, count in classes if count),
        "counts": {
            "all": len(state.clusters),
            "strays": int(np.sum(state.clusters == STRAY)),
            "suspects": len(state.suggestions),
            "moved": len(state.moved_rows),
        },
        "changes": state.changes,
        "undo": next((entry.description for entry in entries[::-1] if not entry.is_undone), None),
        "redo": next((entry.description for entry in entries if entry.is_undone), None),
    }


def describe_rows(workspace: Workspace, state: State, rows: RowIndices) -> list[dict[str, Any]]:
    discovery = state.run.discovery
    is_tested = np.isfinite(discovery.min_detectable_size_)
    names = Labels(state.labels.codes[rows], state.labels.classes).names
    table = workspace.metadata.iloc[rows].astype(object)
    return [
        {
            "row": row,
            "id": workspace.ids[row],
            "label": name,
            "cluster": int(state.clusters[row]),
            "typicality": float(discovery.typicality_[row]),
            "p_value": _convert_cell(discovery.p_values_[row]) if is_tested else None,
            "suggestion": state.suggestions.get(row),
            "metadata": dict(zip(table.columns, map(_convert_cell, cells), strict=True)),
        }
        for row, name, cells in zip(rows.tolist(), names, table.to_numpy(), strict=True)
    ]


def describe_map(workspace: Workspace, state: State) -> dict[str, Any]:
    layout = state.run.layout
    layout = layout._replace(clusters=state.clusters[layout.rows])
    names = Labels(state.labels.codes[layout.rows], state.labels.classes).names
    columns = layout.rows.tolist(), layout.clusters.tolist(), layout.positions.tolist(), names
    points = [
        {"x": x, "y": y, "row": row, "id": workspace.ids[row], "cluster": cluster, "label": name}
        for row, cluster, (x, y), name in zip(*columns, strict=True)
    ]
    styles = [
        {
            "number": number,
            "title": truncate_text(summary.title),
            "color": summary.color,
            "isUnexplained": summary.status not in {"known", "variant"},
            "anchor": layout.find_label_position(number).tolist(),
        }
        for number, summary in state.summaries.items()
        if number in layout.clusters
    ]
    stray_style = {"number": STRAY, "title": "In no cluster", "color": NEUTRAL_COLOR}
    return {"points": points, "clusters": [*styles, stray_style]}


def _convert_cell(value: Any) -> float | str | None:
    """Convert to a JSON value. JSON has no NaN or infinity."""
    if pd.api.types.is_number(value) and np.isfinite(value):
        return float(value)
    return None if pd.isna(value) is True else str(value)
