"""Migrations from each older format version to the next.

A step edits one `EstimatorState` in place. It refers only to keys, never to the current classes.
"""

import re
from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray


class EstimatorState(TypedDict):
    """The decoded content of one saved estimator, apart from its class name."""

    parameters: dict[str, Any]
    #: Empty if the estimator was not fitted, as when it is a parameter of another.
    fitted: dict[str, Any]
    output: str | None
    weights: NotRequired[dict[str, NDArray]]


#: Format 1 used attribute names as keys. For the classes whose names start with each prefix, these
#: patterns are replaced in order. A pattern matches whole parts at the start of a key, which leaves
#: the keys inside a user's module alone.
_FORMAT_1_RENAMES: dict[str, dict[str, str]] = {
    "": {r"net": "network"},
    "Siamese": {
        r"describer\.0": "scaler",
        r"describer\.1": "descriptor",
        r"describer\.2": "projection",
        r"principal_axes": "reconstruction_projection",
        r"(projection|reconstruction_projection)\.axes": r"\1.components",
    },
    "DenoisingAutoencoder|VariationalAutoencoder": {
        r"filler_trust": "imputer_weight",
        r"detail_share": "detail_gain",
        r"code_mixture": "latent_mixture",
        r"latent_mixture\.roots": "latent_mixture.scale_tril",
        r"(inputs|outputs)\.unit": r"\1.scale",
        r"(inputs|outputs)\.axes": r"\1.components",
        r"(inputs|outputs)\.leftover": r"\1.residual_variance",
        r"templates\.axes": "templates.basis",
        r"scorer\.background": "scorer.noise_mean",
        r"scorer\.loudest": "scorer.max_snr",
        r"scorer\.trusts_network": "scorer.uses_energy",
        r"scorer\.misfit": "scorer.residual_score",
        r"(scorer\.residual_score)\.sd": r"\1.std",
        r"(scorer\.residual_score)\.usual": r"\1.median",
        r"(scorer\.residual_score)\.step": r"\1.tail_scale",
        r"(scorer\.matched_filter)\.outside_precision": r"\1.residual_precision",
        r"(scorer\.matched_filter)\.faint_(weights|penalty)": r"\1.weak_signal_\2",
        r"network\.filler": "network.imputer",
        r"(network|network\.imputer)\.balance": r"\1.axis_scale",
        r"(network\.(?:en|de)coder)\.strength": r"\1.correction_scale",
        r"(network\.encoder\.correction)\.patterns": r"\1.basis",
        r"network\.log_sd": "network.log_std",
        r"network\.paced_log_variance": "network.unscaled_log_variance",
    },
    "Flow": {
        r"(scaler|support\.scaler)\.centre": r"\1.center",
        r"(scaler|support\.scaler)\.spread": r"\1.scale",
        r"(network\.conditioner\.|)guess": r"\1baseline",
        r"(network\.conditioner\.|)baseline\.residual": r"\1baseline.residual_std",
    },
}

#: For the classes whose names start with each prefix, the values of the fitted attributes that
#: format 1 lacks. A value that must be computed belongs in `_migrate_format_1`.
_FORMAT_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "FlowPosterior": dict.fromkeys(["log_scaler", "clean_discriminant", "prior_is_uniform"]),
}


def _migrate_format_1(class_name: str, state: EstimatorState) -> None:
    def rename_key(key: str) -> str:
        key = re.sub(r"^(\w+)_(?=\.|$)", r"\1", key)
        for pattern, replacement in _select_entries(_FORMAT_1_RENAMES, class_name):
            key = re.sub(rf"^{pattern}(?=\.|$)", replacement, key)
        return key

    if not state["fitted"]:
        return
    defaults = dict(_select_entries(_FORMAT_1_DEFAULTS, class_name))
    if class_name == "WaveformSVD":
        has_mismatch = state["parameters"]["n_components"] is None
        defaults["mismatch"] = (state["parameters"]["mismatch"] or 1e-4) if has_mismatch else None
    state["fitted"] = defaults | {rename_key(key): value for key, value in state["fitted"].items()}
    if class_name == "ClassDiscovery":
        _migrate_discovery_format_1(state["fitted"])
    if class_name.startswith("Flow"):
        width, n_values = state["parameters"]["width"], np.prod(state["fitted"]["sample_shape"])
        state["fitted"]["width"] = (64 if n_values <= 32 else 128) if width == "auto" else width
    if "weights" in state:
        state["weights"] = {rename_key(key): value for key, value in state["weights"].items()}
        if class_name.startswith("Siamese"):
            _migrate_siamese_format_1(state)
        if class_name.endswith("Autoencoder"):
            _migrate_autoencoder_format_1(state)


def _migrate_autoencoder_format_1(state: EstimatorState) -> None:
    """Format 1 scored every row as a candidate signal, and had one limit on the SNR."""
    state["fitted"]["hidden_layer_sizes"] = tuple(state["parameters"]["hidden_layer_sizes"])
    weights = state["weights"]
    weights |= {
        "scorer.typical_snr": weights["scorer.max_snr"],
        "scorer.min_evidence": np.array(-np.inf),
        "scorer.max_residual": np.array(np.inf),
        "scorer.floor": np.zeros(()),
        "scorer.residual_score.exponent": np.ones(()),
    }


def _migrate_discovery_format_1(fitted: dict[str, Any]) -> None:
    """Format 1 had no tests and no outlier threshold, so `predict` still rejects no row."""
    per_cluster, per_row = np.full(fitted["n_clusters"], np.nan), fitted["labels"] * np.nan
    fitted |= {
        "status": np.where(fitted["is_new"], "new", "known").astype(object),
        "cluster_p_values": per_cluster,
        "stability": per_cluster,
        "p_values": per_row,
        "min_detectable_size": np.nan,
        "suspect_labels": pd.DataFrame(columns=["label", "suggestion"]),
        "prototype_indices": None,
        "prototype_radii": np.ones(len(fitted["prototypes"])),
        "offset": -np.inf,
    }


def _migrate_siamese_format_1(state: EstimatorState) -> None:
    """Format 1 had one descriptor, a separate whitening, clipped outliers and no prototypes."""
    fitted, weights, encoder = state["fitted"], state["weights"], state["parameters"]["encoder"]
    name = ("table", "series", "image")[len(fitted["sample_shape"]) - 1]
    if isinstance(encoder, str) and encoder != "auto":
        name = encoder
    elif not isinstance(encoder, str) and "network.encoder.linear.weight" in weights:
        name = "custom"
    fitted |= {"descriptor_names": [name], "feature_selection": None, "categories": {}}
    weights["scaler.imputation_centers"] = np.zeros((0, fitted["sample_shape"][0]), np.float32)
    weights["projection.components"] @= weights.pop("projection.whitening")
    weights.pop("reconstruction_projection.whitening", None)
    weights["scaler.tail_weight"] = np.zeros((), np.float32)
    if (linear := weights.get("network.encoder.linear.weight")) is not None:
        weights["network.encoder.prototypes"] = linear[:0]
        weights["network.encoder.prototype_outputs"] = linear[:, :0]
        weights["network.encoder.log_radii"] = np.zeros(0, np.float32)
        weights["network.encoder.exponent"] = np.ones((), np.float32)


def _select_entries(tables: dict[str, dict[str, Any]], class_name: str) -> list[tuple[str, Any]]:
    selected = (table for prefix, table in tables.items() if re.match(prefix, class_name))
    return [entry for table in selected for entry in table.items()]


#: The step from version n to n + 1 is at index n - 1.
_STEPS: list[Callable[[str, EstimatorState], None]] = [_migrate_format_1]

FORMAT_VERSION = len(_STEPS) + 1


def migrate_state(class_name: str, state: EstimatorState, version: int) -> None:
    """Convert ``state`` in place from format ``version`` to `FORMAT_VERSION`."""
    for step in _STEPS[version - 1 :]:
        step(class_name, state)
