"""``skdimred segments``."""

from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import pandas as pd

import skdimred.review
from skdimred._io.tables import read_table
from skdimred.datasets._columns import COLUMN_ALIASES, parse_metadata
from skdimred.review import LOG_NAME, REVIEW_DIRECTORY
from skdimred.signal import make_segments

from . import _output


def run_segments(
    *,
    source: Path,
    names: Sequence[str],
    out: Path,
    detector: str | None,
    padding: float,
    overwrite: bool,
) -> None:
    if source.is_dir():
        _output.recover_results(source)
        _output.read_manifest(source)
        source /= _output.CLUSTERS
    if source.name == _output.CLUSTERS:
        _check_no_review_edits(source.resolve().parent)
    with _output.stage_output_file(
        out, (".txt",), overwrite=overwrite, source=source, results=source.parent
    ) as staged:
        members = _select_classes(_read_rows(source), names, source)
        if "gps_time" not in members:
            raise ValueError(
                f"{source} has no gps_time. Use a results directory, or the .csv file of embed, "
                "whose input has times."
            )
        detectors = members.reindex(columns=["detector"])["detector"]
        if detector:
            members = members[detectors == detector.upper()]
            if members.empty:
                raise ValueError(f"No glitch of {' or '.join(names)} is from detector {detector}.")
        elif detectors.nunique() > 1:
            raise ValueError(
                "A segment list is for one detector, but the glitches are from "
                f"{' and '.join(sorted(detectors.dropna().unique()))}. "
                "Select one detector with --detector."
            )
        starts, ends = make_segments(members, padding=padding).T * 1000
        rounded = pd.DataFrame({"start_time": np.floor(starts), "end_time": np.ceil(ends)})
        segments = make_segments(rounded.assign(gps_time=starts), padding=0) / 1000
        np.savetxt(staged, segments, fmt="%.3f")
    click.echo(
        f"Segments: {len(segments):,}, covering {len(members):,} glitches "
        f"and {np.diff(segments).sum():,.1f} s, in {out}"
    )


def _check_no_review_edits(results: Path) -> None:
    """Raise if ``results``, or the results that it is a refit of, has review edits."""
    is_refit = results.parent.name == REVIEW_DIRECTORY and (results.parent / LOG_NAME).is_file()
    for directory in [results, results.parent.parent] if is_refit else [results]:
        if (directory / REVIEW_DIRECTORY / LOG_NAME).is_file() and skdimred.review.Workspace(
            directory
        ).has_edits():
            raise ValueError(
                f"{directory} has review edits, which segments does not read. Run skdimred review "
                'on it, press "Export labels", and pass that file: skdimred segments labels.csv.'
            )


def _read_rows(path: Path) -> pd.DataFrame:
    table = read_table(path, key=COLUMN_ALIASES["id"])
    # A class name stays text, even if it looks like a number.
    return parse_metadata(table).assign(known_class=table.cells.get("known_class", ""))


def _select_classes(rows: pd.DataFrame, names: Sequence[str], source: Path) -> pd.DataFrame:
    """Return the rows whose label, or if they have none their cluster's class, is in ``names``."""
    classes = rows["known_class"]
    if "label" in rows:
        classes = classes.mask(rows["label"].notna(), rows["label"])
    available = sorted(set(classes) - {""})
    for name in names:
        if name not in available:
            raise ValueError(
                f"--class {name}: no row of {source} has that class. "
                f"The classes are: {', '.join(available)[:500] or 'none'}."
            )
    return rows[classes.isin(names)]
