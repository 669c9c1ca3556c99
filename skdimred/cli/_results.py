"""The result files of a discovery."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch

import skdimred
from skdimred import ClassDiscovery, SimilarityIndex, save
from skdimred._io.files import write_array
from skdimred._io.tables import write_table
from skdimred._visualization.verdicts import get_cluster_p_values

from . import _output

# The first columns of clusters.csv after the id, in every version.
_BASE_COLUMNS = ["cluster", "status", "known_class", "nearest_class", "novelty", "typicality"]
_TEST_COLUMNS = ["cluster_p_value", "stability", "p_value", "suggested_label"]


def write_results(
    model: Pipeline, embedding: NDArray, samples: Bunch, directory: Path, *, title: str
) -> None:
    """Write all the results of a fitted ``model``, whose training rows have this ``embedding``."""
    embedder, discovery = model[0], model[-1]
    rows = _make_sample_table(discovery, samples)
    write_table(rows, directory / _output.CLUSTERS)
    write_array(embedding, directory / _output.EMBEDDINGS)
    save(model, directory / _output.MODEL)
    searchable = rows.drop(columns=["nearest_class", "novelty", "typicality", *_TEST_COLUMNS])
    save(SimilarityIndex().fit(embedding, metadata=searchable), directory / _output.INDEX)
    skdimred.report.write_report(  # Imported here, since embed does not need matplotlib.
        directory / _output.REPORT,
        discovery,
        embedding,
        samples=samples.data,
        ids=samples.ids,
        metadata=samples.metadata,
        durations=samples.durations or None,
        labels=samples.target,
        history=embedder.history_,
        feature_selection=embedder.feature_selection_,
        title=title,
    )
    if len(problems := _make_problem_table(samples)):
        write_table(problems, directory / _output.PROBLEMS)
    _output.write_manifest(
        directory,
        durations=[None if np.isnan(seconds) else seconds for seconds in samples.durations],
        features=samples.get("feature_names", []),
        image_shape=samples.get("image_shape", ()),
    )


def make_cluster_table(discovery: ClassDiscovery, clusters: NDArray[np.intp]) -> pd.DataFrame:
    """Return the attributes of each row's cluster. They are missing for strays (cluster -1)."""
    by_cluster = pd.DataFrame(
        {
            "status": discovery.status_,
            "known_class": discovery.known_class_,
            "nearest_class": discovery.nearest_class_,
            "novelty": np.round(discovery.novelty_, 4),
            "cluster_p_value": _round_p_values(get_cluster_p_values(discovery)),
            "stability": np.round(discovery.stability_, 4),
        }
    )
    return by_cluster.reindex(clusters).fillna({"status": "stray"}).reset_index(names="cluster")


def get_suspect_labels(discovery: ClassDiscovery) -> pd.DataFrame:
    """Return ``suspect_labels_``, with the suggestion "unlabelled" where no class is suggested."""
    return discovery.suspect_labels_.fillna({"suggestion": "unlabelled"})


def prepare_metadata(metadata: pd.DataFrame, reserved_names: Iterable[str]) -> pd.DataFrame:
    """Return the non-empty columns, with the prefix "table_" on those in ``reserved_names``."""
    metadata = metadata.dropna(axis=1, how="all")
    if "files" in metadata and isinstance(metadata["files"].iloc[0], tuple):  # Set by the loader.
        metadata["file"] = metadata.pop("files").str[0]
    for name in metadata.columns.intersection(list(reserved_names)):
        metadata[f"table_{name}"] = metadata.pop(name)
    return metadata


def _round_p_values(p_values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round to four significant digits."""
    return np.char.mod("%.4g", p_values).astype(float)


def _make_sample_table(discovery: ClassDiscovery, samples: Bunch) -> pd.DataFrame:
    is_tested = np.isfinite(discovery.min_detectable_size_)
    rows = make_cluster_table(discovery, discovery.labels_).assign(
        id=samples.ids,
        typicality=np.round(discovery.typicality_, 4),
        label=samples.target,
        p_value=_round_p_values(discovery.p_values_) if is_tested else np.nan,
        suggested_label=get_suspect_labels(discovery)["suggestion"],
    )
    metadata, result_columns = samples.metadata, [*_BASE_COLUMNS, *_TEST_COLUMNS]
    if set(_BASE_COLUMNS) <= set(metadata.columns):
        # A previous clusters.csv was passed as --labels: drop its stale result columns.
        metadata = metadata.drop(columns=result_columns, errors="ignore")
    metadata = prepare_metadata(metadata, [*result_columns, "like", "distance"])
    return rows[["id", *_BASE_COLUMNS, "label", *_TEST_COLUMNS]].join(metadata)


def _make_problem_table(samples: Bunch) -> pd.DataFrame:
    if "problems" not in samples:
        return pd.DataFrame()
    left_out = [(id, f"left out: {reason}") for id, reason, _ in samples.left_out.to_numpy()]
    return pd.DataFrame(
        [*left_out, *samples.problems.to_numpy().tolist()], columns=["id", "problem"]
    )
