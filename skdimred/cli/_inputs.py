"""Loading samples for a trained model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from skdimred._arrays.out_of_core import map_per_read
from skdimred._io.tables import normalize_name
from skdimred.datasets import load_samples
from skdimred.datasets._gravity_spy.catalog import format_durations

from . import _output


def load_input(source: Path, **options: Any) -> Bunch:
    """Call `load_samples`. Reading the result does not add a mapped file to resident memory."""
    samples = load_samples(source, **options)
    samples.data = map_per_read(samples.data)
    return samples


def load_matching_samples(
    results: Path,
    source: Path,
    *,
    durations: Sequence[float] | None = None,
    features: Sequence[str] = (),
    exclude_features: Sequence[str] = (),
    categorical_features: Sequence[str] = (),
    **options: Any,
) -> Bunch:
    """Load the views or features that ``results`` was trained on; raise if others are requested."""
    _output.recover_results(results)
    manifest = _output.read_manifest(results)
    trained_durations, trained_features = manifest["durations"], manifest["features"]
    if trained_features and not _match_features(
        trained_features, features, exclude_features, categorical_features
    ):
        raise ValueError(
            f"{results} was trained on the features {', '.join(trained_features)}, in that order. "
            "Omit --feature, --exclude-feature and --categorical-feature."
        )
    if durations and not _match_durations(trained_durations, durations):
        trained_on = (
            f"views of {format_durations(trained_durations)}"
            if trained_durations
            else "samples without durations"
        )
        raise ValueError(
            f"{results} was trained on {trained_on}, not {format_durations(durations)}."
        )

    is_unknown = None in trained_durations and not durations
    selected_durations = None if is_unknown else durations or trained_durations or None
    if not trained_features:
        options.update(exclude_features=exclude_features, categorical_features=categorical_features)
    samples = load_input(
        source,
        durations=selected_durations,
        features=trained_features or features,
        image_shape=manifest["image_shape"],
        **options,
    )
    if is_unknown and np.isfinite(samples.durations).any():
        raise ValueError(
            f"{results} was trained on views of unknown duration, and {source.name} has views of "
            f"{format_durations(samples.durations)}. Specify the trained one with --duration."
        )
    return samples


def get_model_input(embedder: Any, data: Any, feature_names: Sequence[str] = ()) -> Any:
    """Return ``data`` with the column names that ``embedder`` was fitted with, or is about to be.

    A saved model then rejects a DataFrame whose columns are in another order.
    """
    if embedder.__sklearn_is_fitted__():
        feature_names = getattr(embedder, "feature_names_in_", ())
    return pd.DataFrame(data, columns=feature_names, copy=False) if len(feature_names) else data


def _match_features(
    trained: Sequence[str],
    features: Sequence[str],
    excluded: Sequence[str],
    categorical: Sequence[str],
) -> bool:
    """Return whether the feature options select the ``trained`` features."""
    columns = [normalize_name(name.partition("=")[0]) for name in trained]
    encoded = {column for column, name in zip(columns, trained, strict=True) if "=" in name}
    numeric = [column for column in columns if column not in encoded]
    requested = list(map(normalize_name, features))
    return (
        requested in ([], numeric, list(map(normalize_name, trained)))
        and set(columns).isdisjoint(map(normalize_name, excluded))
        and encoded.issuperset(map(normalize_name, categorical))
    )


def _match_durations(trained_durations: Sequence[float | None], durations: Sequence[float]) -> bool:
    return len(trained_durations) == len(durations) and all(
        trained in (None, duration)
        for trained, duration in zip(trained_durations, durations, strict=True)
    )


def remove_absolute_paths(samples: Bunch, source: Path) -> None:
    """Strip the directories above ``source`` from the paths that are written to the results."""
    pattern = re.compile(rf"""(?<![^\s'"(]){re.escape(str(source.absolute()))}""")
    relative = source.name if source.is_absolute() else str(source)

    def shorten_paths(text: str) -> str:
        return pattern.sub(lambda _: relative, text)

    samples.left_out["reason"] = samples.left_out["reason"].map(shorten_paths)
    samples.problems["problem"] = samples.problems["problem"].map(shorten_paths)
    if "files" in samples.metadata:
        samples.metadata["files"] = [
            tuple(map(shorten_paths, files)) if isinstance(files, tuple) else files
            for files in samples.metadata["files"]
        ]
