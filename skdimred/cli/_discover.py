"""``skdimred discover``."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

from skdimred import ClassDiscovery, SiameseVATTransformer, load
from skdimred._training import RetainedCheckpointPath
from skdimred._validation.labels import encode_labels

from . import _output, _results, _summaries
from ._inputs import get_model_input, load_input, load_matching_samples, remove_absolute_paths
from ._scheduler import connect_to_scheduler


def run_discover(
    *,
    source: Path,
    out: Path,
    labels: Sequence[Path],
    ignore_own_labels: bool,
    unlabelled: Sequence[str],
    split: Sequence[str],
    clusters: int | None,
    false_discovery_rate: float,
    min_cluster_size: int | None,
    durations: Sequence[float],
    features: Sequence[str],
    exclude_features: Sequence[str],
    categorical_features: Sequence[str],
    encoder: str | None,
    epochs: int | None,
    warm_start: Path | None,
    checkpoint: Path | None,
    scheduler: str | None,
    seed: int,
    overwrite: bool,
    quiet: bool,
) -> None:
    if checkpoint:
        checkpoint = RetainedCheckpointPath(_output.check_checkpoint_path(checkpoint, out))
    read_samples = partial(load_matching_samples, warm_start) if warm_start else load_input
    with (
        _output.stage_results(out, overwrite=overwrite, inputs=[source, *labels]) as staged,
        ExitStack() as cluster,
    ):
        cluster.enter_context(connect_to_scheduler(scheduler))
        samples = read_samples(
            source,
            labels=labels,
            own_labels=not ignore_own_labels,
            durations=durations or None,
            features=features,
            exclude_features=exclude_features,
            categorical_features=categorical_features,
            out=staged.parent / "pixels.npy",
            verbose=not quiet,
        )
        remove_absolute_paths(samples, source)
        _check_classes(samples, "--unlabelled", unlabelled)
        samples.target = encode_labels(samples.target, unlabelled=unlabelled).names
        _check_classes(samples, "--split", split)
        click.echo(_summaries.format_input_summary(samples))

        # With few labels, "auto" would read one view, or three, as an ordinary image.
        embedder = SiameseVATTransformer(encoder="spectrogram" if samples.durations else "auto")
        if warm_start:
            embedder = load(warm_start / _output.MODEL)[0].set_params(warm_start=True)
        embedder.set_params(
            encoder=encoder or embedder.encoder,
            max_epochs=epochs or "auto",
            checkpoint=checkpoint,
            verbose=not quiet,
            random_state=seed,
        )
        discovery = ClassDiscovery(
            n_clusters=clusters or "auto",
            false_discovery_rate=false_discovery_rate,
            min_cluster_size=min_cluster_size or "auto",
            split=list(split) or None,
            random_state=seed,
        )
        embedding = embedder.fit_transform(
            get_model_input(embedder, samples.data, samples.feature_names), samples.target
        )
        cluster.close()
        model = make_pipeline(embedder, discovery.fit(embedding, samples.target))
        title = (source if source.is_symlink() else source.resolve()).name
        _results.write_results(model, embedding, samples, staged, title=title)
        ids = samples.ids
        del samples  # Windows cannot delete pixels.npy while it is memory-mapped.
    if checkpoint:
        checkpoint.unlink(missing_ok=True)
    click.echo(_summaries.format_fit_summary(model, ids))
    if (out / _output.PROBLEMS).exists():
        click.echo(f"Skipped samples and other problems: {out / _output.PROBLEMS}")
    click.echo(f"Report: {out / _output.REPORT}")


def _check_classes(samples: Bunch, option: str, names: Sequence[str]) -> None:
    classes = sorted(encode_labels(samples.target).classes)
    for name in names:
        if name not in classes:
            raise ValueError(
                f"{option} {name}: no sample has that class. "
                f"The classes are: {', '.join(classes)[:500] or 'none'}."
            )
