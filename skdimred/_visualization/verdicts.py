"""Text about the tests of a discovery and the chosen features, for the terminal and the pages."""

from typing import Any

import numpy as np
import pandas as pd

_MIN_P_VALUE = 1e-99


def get_cluster_p_values(discovery: Any) -> np.ndarray:
    """Return ``cluster_p_values_``, with NaN for known clusters and if no row was labelled."""
    is_tested = (discovery.status_ != "known") & np.isfinite(discovery.min_detectable_size_)
    return np.where(is_tested, discovery.cluster_p_values_, np.nan)


def format_p_value(p_value: float) -> str:
    """Format ``p_value`` with two significant digits, or as a bound if it may have underflowed."""
    return f"<{_MIN_P_VALUE}" if p_value < _MIN_P_VALUE else f"{p_value:.2g}"


def has_too_few_labels(discovery: Any) -> bool:
    """Return whether a cluster is undecided, or the unlabelled rows are too few to be tested."""
    n_unlabelled = np.isfinite(discovery.p_values_).sum()
    return bool(
        "candidate" in discovery.status_ or 0 < n_unlabelled < discovery.min_detectable_size_
    )


def describe_sensitivity(discovery: Any) -> str:
    """State what the labels suffice to test."""
    if np.isnan(discovery.p_values_).all():  # Every row is labelled, or 0.1.0 saved the model.
        return ""
    min_size = discovery.min_detectable_size_
    if np.isinf(min_size):
        return "No sample is labelled, so nothing was tested: every cluster is listed as new."
    if not has_too_few_labels(discovery):
        return (
            f"At a false discovery rate of {discovery.false_discovery_rate:g}, the labels suffice "
            f"to detect a new class of about {min_size:,.0f} samples."
        )
    return f"Labels are too few to test a cluster of under about {min_size:,.0f} samples." + (
        " Candidates are ranked, but not confirmed." * ("candidate" in discovery.status_)
    )


def describe_feature_selection(selection: pd.DataFrame) -> str:
    """List the feature sets that have weight in a transformer's ``feature_selection_``."""
    weights = selection.groupby("descriptor")["weight"].sum().sort_values(ascending=False)
    if len(weights) == 1:
        return str(weights.index[0])
    if selection["score"].isna().all():
        return f"{weights.index[0]} (the default: labels are too few to compare others)"
    fractions = weights[weights > 0] / weights.sum()
    return ", ".join(f"{name} ({fraction:.0%})" for name, fraction in fractions.items())
