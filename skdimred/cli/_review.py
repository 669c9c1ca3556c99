"""``skdimred review``."""

import html
import logging
import re
import secrets
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import pandas as pd
import waitress
from flask import Flask
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from skdimred.datasets import make_glitches
from skdimred.model_selection import lazy_rows
from skdimred.review import Workspace, create_app

from . import _demo, _output, _results
from ._inputs import get_model_input, load_matching_samples

_DEMO_TITLE = "Simulated glitches"
_TITLE_PATTERN = re.compile(r"<title>(.*?)</title>")
_N_CHECKED_ROWS = 16
_MAX_RELATIVE_ERROR = 0.1
_N_THREADS = 8


def run_review(*, results: Path, source: Path | None, port: int, quiet: bool) -> None:
    _output.recover_results(results)
    _output.read_manifest(results)
    workspace, token = Workspace(results), secrets.token_urlsafe(32)
    with TemporaryDirectory(
        prefix=".skdimred-", dir=workspace.directory, ignore_cleanup_errors=True
    ) as directory:
        app = build_app(workspace, source, Path(directory), token=token, verbose=not quiet)
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # Thumbnails come in bursts.
        server = waitress.create_server(app, host="127.0.0.1", port=port, threads=_N_THREADS)
        click.echo(f"Changes are stored at once in {workspace.directory}. Ctrl-C stops the server.")
        click.echo(f"Open http://127.0.0.1:{server.effective_port}/?token={token}")
        server.run()


def build_app(
    workspace: Workspace,
    source: Path | None,
    temporary_directory: Path,
    *,
    token: str,
    verbose: bool = False,
) -> Flask:
    """Find the samples of ``workspace``, and return the application that reviews them."""
    results = workspace.base_run.directory
    manifest, title = _output.read_manifest(results), _read_title(results)
    durations = tuple(np.nan if seconds is None else seconds for seconds in manifest["durations"])
    if len(conflicts := workspace.find_label_conflicts()):
        click.echo(
            f"Warning: edits from an earlier review override {len(conflicts):,} of the newer "
            f"labels in {results}, such as that of {workspace.ids[conflicts[0]]!r}. To use the "
            f"newer labels, stop the server and rename or delete {workspace.log.path}, "
            "which drops all review edits.",
            err=True,
        )
    pixels_path = temporary_directory / "pixels.npy"
    if source:
        data = _load_samples(workspace, source, pixels_path, verbose)
    else:
        try:
            data = _load_default_samples(workspace, title, pixels_path, verbose)
        except (ValueError, OSError) as error:
            data = None
            advice = "Thumbnails will show the embedding. To see the samples, use --samples INPUT."
            click.echo(f"Warning: {error} {advice}", err=True)

    def write_results(path: Path, model: Pipeline, embedding: NDArray, labels: NDArray) -> None:
        samples = Bunch(
            data=data,
            target=labels,
            ids=workspace.ids.to_numpy(object),
            metadata=workspace.metadata.reset_index(drop=True),
            durations=durations,
            feature_names=manifest["features"],
            image_shape=manifest["image_shape"],
        )
        with _output.stage_results(path, overwrite=False) as staged:
            _results.write_results(model, embedding, samples, staged, title=title)

    return create_app(
        workspace,
        token=token,
        title=title,
        write_results=write_results,
        samples=data,
        durations=durations,
        feature_names=manifest["features"],
    )


def _read_title(results: Path) -> str:
    """Return the report's title. It is the only record of the name of discover's input."""
    path = results / _output.REPORT
    match = _TITLE_PATTERN.search(path.read_text("utf-8")) if path.is_file() else None
    return html.unescape(match[1]) if match else results.resolve().name


def _load_default_samples(workspace: Workspace, title: str, out: Path, verbose: bool) -> Any:
    """Simulate the demo's glitches again, or load the input named ``title`` if it is nearby."""
    results = workspace.base_run.directory.resolve()
    if title == _DEMO_TITLE:
        glitches = make_glitches(
            len(workspace.ids),
            classes=_demo.KNOWN_CLASSES + _demo.HIDDEN_CLASSES,
            balanced=True,
            verbose=verbose,
            random_state=workspace.base_run.discovery.random_state,
        )
        return _align_samples(workspace, glitches, "The simulation")
    for directory in results.parent, Path.cwd():
        path = directory / title
        if title == path.name != ".." and path.exists() and path != results:
            return _load_samples(workspace, path, out, verbose)
    raise FileNotFoundError(f"There is no {title!r} beside the results or in this directory.")


def _load_samples(workspace: Workspace, source: Path, out: Path, verbose: bool) -> Any:
    results = workspace.base_run.directory
    samples = load_matching_samples(results, source, own_labels=False, out=out, verbose=verbose)
    data = _align_samples(workspace, samples, str(source))
    click.echo(f"Samples: {source}")
    return data


def _align_samples(workspace: Workspace, samples: Bunch, name: str) -> Any:
    """Return the data in the order of the results; raise if they are not the embedded samples."""
    rows, data = pd.Index(samples.ids).get_indexer(workspace.ids), samples.data
    if len(missing := workspace.ids[rows < 0]):
        raise ValueError(
            f"{name} lacks {len(missing):,} of the {len(rows):,} ids of the results, "
            f"such as {missing[0]!r}."
        )
    if not np.array_equal(rows, np.arange(len(data))):
        data = lazy_rows(data)[rows]
    # Ids may be mere row numbers, which any array has, so compare some embeddings too.
    run = workspace.base_run
    checked = np.unique(np.linspace(0, len(rows) - 1, _N_CHECKED_ROWS).astype(np.intp))
    inputs = get_model_input(run.model[0], np.asarray(data[checked]))
    errors = run.model[0].transform(inputs) - run.embedding[checked]
    if np.linalg.norm(errors) > _MAX_RELATIVE_ERROR * np.linalg.norm(run.embedding[checked]):
        raise ValueError(f"{name} has the ids of the results, but other samples.")
    return data
