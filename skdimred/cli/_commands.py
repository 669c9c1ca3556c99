"""Command and option definitions. Implementations are imported lazily, to keep --help fast."""

import gc
import re
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

import click

from skdimred._utils.errors import LayoutError

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
RESULTS_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)
OUTPUT_DIRECTORY = click.Path(file_okay=False, path_type=Path)

# Sent by a batch system and by a closing terminal. Windows has no SIGHUP.
_TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in {"SIGTERM", "SIGHUP"}]
_GC_THRESHOLD = 100_000

seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    metavar="N",
    help="Random seed; 0 by default.",
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace existing results.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Hide progress bars.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Dask scheduler whose workers share this file system."
)

trained_duration_option = click.option(
    "--duration",
    "durations",
    type=float,
    metavar="SECONDS",
    multiple=True,
    help="View duration that RESULTS was trained on, if its input did not record it.",
)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    # Strip references to attributes of the loader's return value, which a shell user cannot access.
    click.echo("Warning: " + re.sub(r" \(see \.\w+\)", "", str(message)), err=True)


class _CommandGroup(click.Group):
    """A command group that reports errors as one line, without a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except click.UsageError as error:
                raise click.UsageError(error.format_message()) from error  # Omit the usage text.
            except BrokenPipeError:
                raise  # click exits silently, as expected after '| head'.
            except LayoutError as error:
                line = re.sub(r"encoder='(\w+)'", r"--encoder \1", str(error))
                advice = "X is the input file's array: to change its axes, save it again."
                raise click.ClickException(f"{line} {advice}") from error
            except (ValueError, OSError, MemoryError, FloatingPointError, ImportError) as error:
                line = re.sub(r"\.?\s*\n\s*", "; ", str(error).strip())
                raise click.ClickException(line or type(error).__name__) from error


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="skdimred")
def commands() -> None:
    """Find classes that nobody has labelled yet. To see how, run 'skdimred demo'."""


@commands.command()
@click.option("--out", type=OUTPUT_DIRECTORY, default="skdimred-demo", show_default=True)
@click.option(
    "--size",
    type=click.IntRange(200, 250_000),
    default=1200,
    metavar="N",
    help="Number of glitches to simulate; 1200 by default.",
)
@seed_option
@overwrite_option
@quiet_option
def demo(**options: Any) -> None:
    """Look for hidden classes among simulated glitches."""
    from . import _demo

    _demo.run_demo(**options)


@commands.command()
@click.argument("source", metavar="INPUT", type=EXISTING_PATH)
@click.option("--out", type=OUTPUT_DIRECTORY, required=True, help="Output directory.")
@click.option(
    "--labels",
    type=EXISTING_FILE,
    multiple=True,
    help="Table of ids with classes or metadata. If repeated, later files take precedence.",
)
@click.option("--ignore-own-labels", is_flag=True, help="Use only the classes in --labels.")
@click.option("--unlabelled", metavar="CLASS", multiple=True, help="Class to treat as unlabelled.")
@click.option("--split", metavar="CLASS", multiple=True, help="Class to search for sub-classes.")
@click.option(
    "--clusters",
    type=click.IntRange(1),
    metavar="N",
    help="Number of clusters; estimated by default.",
)
@click.option(
    "--false-discovery-rate",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.1,
    metavar="FRACTION",
    help="Expected fraction of new clusters that are false; 0.1 by default.",
)
@click.option(
    "--min-cluster-size", type=click.IntRange(2), metavar="N", help="Minimum samples per cluster."
)
@click.option(
    "--duration",
    "durations",
    type=float,
    metavar="SECONDS",
    multiple=True,
    help="Duration of a view to use; all by default.",
)
@click.option(
    "--feature",
    "features",
    metavar="COLUMN",
    multiple=True,
    help="Feature column to use; all numeric columns by default.",
)
@click.option(
    "--exclude-feature",
    "exclude_features",
    metavar="COLUMN",
    multiple=True,
    help="Column to keep as metadata instead of a feature.",
)
@click.option(
    "--categorical-feature",
    "categorical_features",
    metavar="COLUMN",
    multiple=True,
    help="Column of categories to add as a feature.",
)
@click.option(
    "--encoder",
    type=click.Choice(
        ["auto", "table", "series", "image", "spectrogram", "convolutional", "search"]
    ),
    help="How samples are described. The default is spectrogram for glitch views, else auto.",
)
@click.option("--epochs", type=click.IntRange(1), metavar="N", help="Number of training epochs.")
@click.option(
    "--warm-start",
    type=RESULTS_DIRECTORY,
    help="Results directory whose model initialises the fit.",
)
@click.option("--checkpoint", type=OUTPUT_FILE, help="File from which an interrupted fit resumes.")
@scheduler_option
@seed_option
@overwrite_option
@quiet_option
def discover(**options: Any) -> None:
    """Cluster INPUT, and report which clusters are new.

    INPUT is a directory of Gravity Spy plots or other images, Gravity Spy's training-set .h5 file,
    an array (.npy, .npz, HDF5 or Zarr), or a table of features.
    Options that take a class, duration or column can be repeated.
    """
    if options["split"] and options["clusters"]:
        raise click.UsageError("Use --split or --clusters, not both.")
    from . import _discover

    _discover.run_discover(**options)


@commands.command()
@click.argument("results", type=RESULTS_DIRECTORY)
@click.argument("source", metavar="INPUT", type=EXISTING_PATH)
@click.option(
    "--out", type=OUTPUT_FILE, required=True, help="A .csv file, or .npy for embeddings only."
)
@trained_duration_option
@scheduler_option
@overwrite_option
@quiet_option
def embed(**options: Any) -> None:
    """Embed new samples, and assign them to the clusters of RESULTS.

    Samples unlike all that RESULTS was fitted on get cluster -1, and are grouped into candidates.
    """
    from . import _embed

    _embed.run_embed(**options)


@commands.command()
@click.argument("results", type=RESULTS_DIRECTORY)
@click.option("--id", help="Query by the id of a sample in RESULTS.")
@click.option("--time", type=float, metavar="GPS", help="Query by the glitch at this GPS time.")
@click.option("--like", type=EXISTING_PATH, help="Query by each sample in this file or directory.")
@trained_duration_option
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1.0,
    metavar="SECONDS",
    help="Maximum difference from --time; 1 by default.",
)
@click.option(
    "--where",
    metavar="COLUMN=VALUE",
    multiple=True,
    help="Filter by value (detector=L1) or range (snr=10:20).",
)
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1),
    default=10,
    metavar="N",
    help="Number of results; 10 by default.",
)
@click.option("--out", type=OUTPUT_FILE, help="Write a .csv file instead of printing.")
@overwrite_option
@quiet_option
def similar(**options: Any) -> None:
    """List the samples in RESULTS that are most similar to a query."""
    if sum(options[name] is not None for name in ("id", "time", "like")) != 1:
        raise click.UsageError("Specify exactly one of --id, --time and --like.")
    if options["durations"] and not options["like"]:
        raise click.UsageError("--duration is valid only with --like.")
    from . import _similar

    _similar.run_similar(**options)


@commands.command()
@click.argument("results", type=RESULTS_DIRECTORY)
@click.option(
    "--samples",
    "source",
    metavar="INPUT",
    type=EXISTING_PATH,
    help="Input of discover; by default, it is looked for beside RESULTS and in this directory.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="Port; any free one by default."
)
@quiet_option
def review(**options: Any) -> None:
    """Browse and label RESULTS in a local web application, and discover again."""
    from . import _review

    _review.run_review(**options)


@commands.command()
@click.argument("strain", nargs=-1, required=True, type=EXISTING_PATH)
@click.option("--out", type=OUTPUT_DIRECTORY, required=True, help="Output directory.")
@click.option("--channel", metavar="NAME", multiple=True, help="Channel to read, one per detector.")
@click.option(
    "--snr",
    type=click.FloatRange(0),
    metavar="SNR",
    help="Minimum SNR; 6 by default, or none with --triggers.",
)
@click.option(
    "--triggers",
    type=EXISTING_PATH,
    multiple=True,
    help="Trigger table, or directory of them, to use instead of searching.",
)
@click.option(
    "--require",
    metavar="FLAG",
    multiple=True,
    help="GWOSC flag that must pass; by default DATA, CAT1 and no transient injection.",
)
@click.option("--ignore-masks", is_flag=True, help="Require no GWOSC flag.")
@click.option(
    "--normalisation",
    type=click.Choice(["mean", "median"]),
    default="mean",
    help="Statistic that normalises the views; mean by default.",
)
@click.option(
    "--jobs", type=click.IntRange(1), metavar="N", help="Number of processes; all cores by default."
)
@scheduler_option
@overwrite_option
@quiet_option
def scan(**options: Any) -> None:
    """Find the glitches in STRAIN, and write them as input for discover and embed.

    STRAIN is GWOSC HDF5, gwpy HDF5 or GWF files, directories of them, or text files that list them.
    """
    if options["require"] and options["ignore_masks"]:
        raise click.UsageError("Use --require or --ignore-masks, not both.")
    from . import _scan

    _scan.run_scan(**options)


@commands.command()
@click.argument("source", metavar="TABLE", type=EXISTING_PATH)
@click.option("--class", "names", metavar="CLASS", multiple=True, required=True, help="Class name.")
@click.option("--out", type=OUTPUT_FILE, required=True, help="A .txt file.")
@click.option("--detector", metavar="NAME", help="Detector to export, if there are several.")
@click.option(
    "--padding",
    type=click.FloatRange(0),
    default=0.25,
    metavar="SECONDS",
    help="Time added on either side of each glitch; 0.25 by default.",
)
@overwrite_option
def segments(**options: Any) -> None:
    """Export the glitches of a class as a segment list, for vetoes.

    TABLE is a results directory, a .csv file from embed, or a labels file with GPS times.
    """
    from . import _segments

    _segments.run_segments(**options)


def _exit_on_signal(number: int, _frame: object) -> None:
    """Raise SystemExit, so that staging directories are removed."""
    # A closing session can send several signals, which must not interrupt the cleanup.
    for other in _TERMINATION_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    sys.exit(128 + number)


def main() -> None:
    """Run the command line."""
    # Imports create a million long-lived objects, which by default are traversed many times.
    gc.set_threshold(_GC_THRESHOLD)
    for number in _TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(number, _exit_on_signal)
    try:
        commands(prog_name="skdimred")
    finally:
        gc.freeze()  # Python would traverse those objects again as it exits, for half a second.
