"""``skdimred demo``."""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.pipeline import make_pipeline

from skdimred import ClassDiscovery, SiameseVATTransformer
from skdimred._validation.labels import encode_labels
from skdimred.datasets import make_glitches
from skdimred.metrics import nmi_score
from skdimred.model_selection import hide_labels

from . import _output, _results, _summaries

KNOWN_CLASSES = (
    "Blip",
    "Extremely_Loud",
    "Koi_Fish",
    "Low_Frequency_Burst",
    "Power_Line",
    "Violin_Mode",
)
HIDDEN_CLASSES = ("Chirp", "Helix", "Scattered_Light", "Scratchy", "Tomte", "Whistle")


def run_demo(*, out: Path, size: int, seed: int, overwrite: bool, quiet: bool) -> None:
    with _output.stage_results(out, overwrite=overwrite) as staged:
        click.echo(
            f"Simulating {len(KNOWN_CLASSES)} known classes, half labelled, "
            f"and {len(HIDDEN_CLASSES)} hidden"
        )
        glitches = make_glitches(
            size,
            classes=KNOWN_CLASSES + HIDDEN_CLASSES,
            balanced=True,
            verbose=not quiet,
            random_state=seed,
        )
        truth = glitches.target
        labels = encode_labels(
            hide_labels(truth, classes=HIDDEN_CLASSES, share=0.5, random_state=seed)
        )
        glitches.target = labels.names
        click.echo(_summaries.format_input_summary(glitches))

        embedder = SiameseVATTransformer(
            encoder="spectrogram", verbose=not quiet, random_state=seed
        )
        discovery = ClassDiscovery(random_state=seed)
        model = make_pipeline(embedder, discovery)
        embedding = embedder.fit_transform(glitches.data, glitches.target)
        discovery.fit(embedding, glitches.target)
        _results.write_results(model, embedding, glitches, staged, title="Simulated glitches")
    is_unlabelled = ~labels.known
    click.echo(_summaries.format_fit_summary(model, glitches.ids))
    click.echo(
        format_evaluation(discovery.labels_[is_unlabelled], discovery.is_new_, truth[is_unlabelled])
    )
    click.echo(f"Report: {out / _output.REPORT}")


def format_evaluation(clusters: NDArray[np.intp], is_new: NDArray[np.bool_], truth: NDArray) -> str:
    """Compare the unlabelled rows' ``clusters`` with ``truth``, one line per hidden class."""
    counts = pd.crosstab(truth, clusters)
    new_counts = counts.loc[:, counts.columns.isin(np.flatnonzero(is_new))]
    lines, n_found = [], 0
    for name in HIDDEN_CLASSES:
        n_members = counts.loc[name].sum()
        if not new_counts.loc[name].any():
            lines.append(f"  {name:16} missed  none of {n_members} in a new cluster")
            continue
        cluster = new_counts.loc[name].idxmax()
        n_shared, n_cluster = new_counts.loc[name, cluster], new_counts[cluster].sum()
        n_found += (is_found := n_shared > max(n_members, n_cluster) / 2)
        lines.append(
            f"  {name:16} {'found ' if is_found else 'missed'}  {n_shared} of {n_members} in "
            f"cluster {cluster}, which is {n_shared / n_cluster:.0%} this class"
        )
    known, n_hidden = list(KNOWN_CLASSES), len(HIDDEN_CLASSES)
    score = nmi_score(truth, clusters)
    return "\n".join(
        [
            f"Against the simulated truth, {n_found} of {n_hidden} hidden classes were found:",
            *lines,
            f"Of {counts.loc[known].sum(axis=None):,} unlabelled glitches of known classes, "
            f"{new_counts.loc[known].sum(axis=None):,.0f} were wrongly called new.",
            f"NMI on all {len(truth):,} unlabelled glitches: {score:.2f}",
        ]
    )
