"""``skdimred embed``."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.metrics import pairwise_distances_argmin
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

from skdimred import ClassDiscovery, load
from skdimred._arrays.cluster import to_dask_array
from skdimred._io.files import write_array
from skdimred._io.tables import write_table
from skdimred._validation.labels import STRAY

from . import _output, _results, _summaries
from ._inputs import get_model_input, load_matching_samples, remove_absolute_paths
from ._scheduler import connect_to_scheduler

_DEFAULT_MIN_GROUP_SIZE = 5


def run_embed(
    *,
    results: Path,
    source: Path,
    out: Path,
    durations: Sequence[float],
    scheduler: str | None,
    overwrite: bool,
    quiet: bool,
) -> None:
    with _output.stage_output_file(
        out, (".csv", ".npy"), overwrite=overwrite, source=source, results=results
    ) as staged:
        model, samples, embedding = embed_samples(
            results,
            source,
            durations,
            temporary_root=staged.parent,
            scheduler=scheduler,
            verbose=not quiet,
        )
        if out.suffix == ".npy":
            write_array(embedding, staged)
        else:
            if np.isinf(model[-1].offset_):
                warnings.warn(
                    f"{results} is from version 0.1.0 and has no outlier threshold, so each row "
                    "gets its nearest cluster, however unlike it. To screen, run discover again.",
                    stacklevel=2,
                )
            rows, groups = assign_rows(model[-1], embedding)
            rows.insert(0, "id", samples.ids)
            coordinates = pd.DataFrame(embedding).add_prefix("z")
            metadata = _results.prepare_metadata(samples.metadata, [*rows, *coordinates])
            write_table(rows.join(metadata).join(coordinates), staged)
    click.echo(f"Embedded: {len(embedding):,}, in {out}")
    if out.suffix == ".csv":
        click.echo(_summaries.format_embedding_summary(rows, groups))


def assign_rows(
    discovery: ClassDiscovery, embedding: NDArray[np.float32]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each row's cluster, outlier score and outlier group, and the ranked groups.

    The groups are the clusters that `ClassDiscovery` finds among the rows of cluster -1.
    """
    rows = _results.make_cluster_table(discovery, discovery.predict(embedding))
    rows["outlier_score"] = discovery.score_samples(embedding).round(4)
    rows["outlier_group"] = pd.Series(dtype="Int64")
    strays = np.flatnonzero(rows["cluster"] == STRAY)
    min_size = discovery.min_cluster_size
    min_size = _DEFAULT_MIN_GROUP_SIZE if isinstance(min_size, str) else min_size
    if len(strays) < min_size:
        return rows, pd.DataFrame()
    grouping = ClassDiscovery(min_cluster_size=min_size, random_state=discovery.random_state)
    numbers = grouping.fit_predict(embedding[strays])
    rows.loc[strays[numbers != STRAY], "outlier_group"] = numbers[numbers != STRAY]
    nearest = pairwise_distances_argmin(grouping.cluster_centers_, discovery.cluster_centers_)
    groups = {
        "size": grouping.cluster_sizes_,
        "stability": grouping.stability_,
        "median_outlier_score": rows.groupby("outlier_group")["outlier_score"].median().to_numpy(),
        "nearest_cluster": nearest,
        "known_class": pd.Series(discovery.known_class_[nearest]).fillna(""),
    }
    return rows, pd.DataFrame(groups).reset_index(names="outlier_group")


def embed_samples(
    results: Path,
    source: Path,
    durations: Sequence[float],
    *,
    temporary_root: Path | None = None,
    scheduler: str | None = None,
    verbose: bool = True,
) -> tuple[Pipeline, Bunch, NDArray[np.float32]]:
    """Return the model in ``results``, the samples without their data, and their embedding."""
    with (
        TemporaryDirectory(prefix=".skdimred-", dir=temporary_root) as directory,
        connect_to_scheduler(scheduler),
    ):
        samples = load_matching_samples(
            results,
            source,
            own_labels=False,
            durations=durations,
            out=Path(directory, "pixels.npy"),
            verbose=verbose,
        )
        remove_absolute_paths(samples, source)
        model = load(results / _output.MODEL)
        data = get_model_input(model[0], samples.pop("data"))
        if scheduler and not isinstance(data, pd.DataFrame):
            data = to_dask_array(data)
        embedding = np.asarray(model[0].transform(data))
        del data  # Windows cannot delete pixels.npy while it is memory-mapped.
        return model, samples, embedding
