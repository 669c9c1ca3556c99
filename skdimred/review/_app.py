"""The Flask application: its page, images and JSON endpoints."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from flask import Flask, Response, abort, render_template, request
from werkzeug.exceptions import HTTPException

from . import _edits, _payloads
from ._images import SampleImages
from ._log import StaleRevisionError
from ._queries import select_rows
from ._refit import RefitJob, ResultsWriter
from ._security import protect_app
from ._state import State
from ._workspace import Workspace

PAGE_SIZE = 48

_REPORT_ASSETS = {"report.css": "text/css", "map.js": "text/javascript"}


def create_app(
    workspace: Workspace,
    *,
    token: str,
    title: str,
    write_results: ResultsWriter,
    samples: Any = None,
    durations: Sequence[float] = (),
    feature_names: Sequence[str] = (),
) -> Flask:
    """Return the application. Without ``samples``, its images show the embedding."""
    app = Flask(__package__)
    app.json.sort_keys = False  # type: ignore[attr-defined]
    protect_app(app, token)
    is_table = samples is not None and len(feature_names) > 0
    inputs = pd.DataFrame(np.asarray(samples), columns=feature_names) if is_table else samples
    job = RefitJob(workspace, inputs, write_results)
    images = (
        SampleImages(workspace.base_run.embedding, (), ())
        if samples is None
        else SampleImages(samples, durations, feature_names)
    )
    settings = {
        "aspect": images.aspect,
        "pageSize": PAGE_SIZE,
        "columns": _payloads.describe_columns(workspace.metadata),
    }

    @app.get("/")
    def get_page() -> str:
        return render_template(
            "review.html",
            title=title,
            settings=settings,
            renderer=images.renderer,
            has_samples=samples is not None,
        )

    @app.get("/shared/<name>")
    def get_report_asset(name: str) -> Response:
        if name not in _REPORT_ASSETS:
            abort(404)
        content = files("skdimred.report").joinpath("templates", name).read_bytes()
        return Response(content, mimetype=_REPORT_ASSETS[name])

    @app.get("/thumbnails/<int:row>")
    def get_thumbnail(row: int) -> Response:
        workspace.check_rows([row])
        return Response(images.encode_thumbnail(row), mimetype="image/webp")

    @app.get("/figures/<int:row>")
    def get_figure(row: int) -> Response:
        workspace.check_rows([row])
        return Response(images.encode_figure(row), mimetype="image/png")

    @app.get("/labels.csv")
    def get_labels() -> Response:
        with TemporaryDirectory() as directory:
            workspace.write_labels(path := Path(directory, "labels.csv"))
            return Response(path.read_bytes(), mimetype="text/csv")

    @app.get("/api/progress")
    def get_progress() -> dict[str, Any]:
        return job.progress | {"revision": workspace.get_state().revision}

    @app.get("/api/map")
    def get_map() -> dict[str, Any]:
        return _payloads.describe_map(workspace, workspace.get_state())

    @app.get("/api/samples/<int:row>")
    def get_sample(row: int) -> dict[str, Any]:
        rows = workspace.check_rows([row])
        return _payloads.describe_rows(workspace, workspace.get_state(), rows)[0]

    @app.post("/api/query")
    def run_query() -> dict[str, Any]:
        state, query = workspace.get_state(), request.get_json()
        rows = select_rows(state, query)
        page = int(np.clip(query.get("page", 0), 0, max(len(rows) - 1, 0) // PAGE_SIZE))
        return {
            "state": _payloads.describe_state(workspace, state),
            "total": len(rows),
            "page": page,
            "samples": _payloads.describe_rows(
                workspace, state, rows[page * PAGE_SIZE :][:PAGE_SIZE]
            ),
        }

    @app.post("/api/edit")
    def apply_edit() -> dict[str, Any]:
        state, body = workspace.get_state(), request.get_json()
        # Labels for listed rows mean the same at any revision; every other edit depends on it.
        revision = None if body["command"] == "label" and "rows" in body else body["revision"]
        if revision not in (None, state.revision):
            raise StaleRevisionError
        description, edits = _make_action(workspace, state, body)
        workspace.apply_edits(description, edits, revision)
        return {"description": description}

    @app.post("/api/<any(undo, redo):direction>")
    def move_in_history(direction: str) -> dict[str, Any]:
        move = workspace.log.undo if direction == "undo" else workspace.log.redo
        move(int(request.get_json()["revision"]))
        return {}

    @app.post("/api/discover")
    def start_discovery() -> dict[str, Any]:
        job.start(retrain=bool(request.get_json()["retrain"]))
        return {}

    for error_type in HTTPException, KeyError, OSError, TypeError, ValueError:
        app.register_error_handler(error_type, _format_error)
    return app


def _make_action(workspace: Workspace, state: State, body: dict[str, Any]) -> _edits.Action:
    match command := body["command"]:
        case "name":
            return _edits.name_cluster(state, body["cluster"], body["name"])
        case "merge":
            return _edits.merge_clusters(state, body["cluster"], body["target"])
        case "split":
            return _edits.split_cluster(state, body["cluster"], body["count"])
    rows = (
        workspace.check_rows(body["rows"]) if "rows" in body else select_rows(state, body["query"])
    )
    match command:
        case "label":
            return _edits.label_rows(state, rows, body["name"])
        case "exclude":
            return _edits.exclude_rows(state, rows)
        case "group":
            return _edits.group_rows(state, rows)
    raise ValueError(f"There is no command {command!r}.")


def _format_error(error: Exception) -> Response:
    message, status = str(error), 400
    match error:
        case HTTPException():
            message, status = error.description or error.name, error.code or 500
        case StaleRevisionError():
            status = 409
        case KeyError():
            message = f"The request lacks {error}."
        case OSError():
            status = 500
    return Response(message, status, mimetype="text/plain")
