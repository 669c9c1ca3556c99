"""``skdimred similar``."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
import pandas as pd

from skdimred._io.tables import unescape_cell, write_table
from skdimred.persistence._reading import load_search_table

from . import _output


def run_similar(
    *,
    results: Path,
    id: str | None,
    time: float | None,
    like: Path | None,
    durations: Sequence[float],
    tolerance: float,
    where: Sequence[str],
    count: int,
    out: Path | None,
    overwrite: bool,
    quiet: bool,
) -> None:
    _output.recover_results(results)
    _output.read_manifest(results)
    with (
        _output.stage_output_file(out, (".csv",), overwrite=overwrite, source=like, results=results)
        if out
        else nullcontext() as staged
    ):
        index = load_search_table(results / _output.INDEX)
        filters = parse_filters(where, index.metadata)
        if like:
            from ._embed import embed_samples  # It imports torch.

            _, samples, embedding = embed_samples(results, like, durations, verbose=not quiet)
            mask = index.compute_filter_mask(filters)
            matches = {
                id: index.find_nearest(vector, count, mask)
                for id, vector in zip(samples.ids, embedding, strict=True)
            }
        else:
            # An id copied from clusters.csv may include the escaping apostrophe.
            id = unescape_cell(str(id)) if time is None else index.find_id_at(time, tolerance)
            matches = {id: index.query_id(id, count, filters)}

        table = pd.concat(matches).droplevel(1).reset_index(names="like")
        if table.empty:
            raise ValueError(f"No other sample has {' and '.join(where)}.")
        if staged:
            write_table(table, staged)
        else:
            table = table.round({"distance": 4}).astype(object).fillna("")
            click.echo(table.to_string(index=False))


def parse_filters(conditions: Sequence[str], metadata: pd.DataFrame) -> dict[str, Any]:
    """Parse conditions such as ``detector=L1`` and ``snr=10:20`` into a query's ``where``."""
    filters: dict[str, Any] = {}
    for condition in conditions:
        column, equals, text = (part.strip() for part in condition.partition("="))
        if not equals or column.endswith(("<", ">", "!")):
            raise ValueError(f"--where {condition}: expected COLUMN=VALUE or COLUMN=LOW:HIGH.")
        is_numeric = column in metadata and pd.api.types.is_numeric_dtype(metadata[column])
        accepted: list | slice = [unescape_cell(text) or None]
        if is_numeric and text:
            accepted = _parse_number_or_range(condition, text)
        if column not in filters:
            filters[column] = accepted
        elif isinstance(accepted, list) and isinstance(filters[column], list):
            filters[column] += accepted
        else:
            raise ValueError(f"--where {condition}: a range must be the only filter on {column}.")
    return filters


def _parse_number_or_range(condition: str, text: str) -> list[float] | slice:
    try:
        if ":" not in text:
            return [float(text)]
        low, high = (float(end) if end else None for end in text.split(":"))
    except ValueError as error:
        raise ValueError(f"--where {condition}: expected a number or LOW:HIGH.") from error
    return slice(low, high)
