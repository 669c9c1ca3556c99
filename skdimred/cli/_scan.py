"""``skdimred scan``."""

from collections.abc import Sequence
from pathlib import Path

import click

from skdimred.signal import scan_strain

from ._scheduler import connect_to_scheduler


def run_scan(
    *,
    strain: Sequence[Path],
    out: Path,
    channel: Sequence[str],
    snr: float | None,
    triggers: Sequence[Path],
    require: Sequence[str],
    ignore_masks: bool,
    normalisation: str,
    jobs: int | None,
    scheduler: str | None,
    overwrite: bool,
    quiet: bool,
) -> None:
    with connect_to_scheduler(scheduler):
        glitches = scan_strain(
            strain,
            out,
            channel=channel,
            triggers=triggers or None,
            snr=snr,
            require=[] if ignore_masks else require or None,
            normalisation=normalisation,
            overwrite=overwrite,
            n_jobs=jobs or -1,
            verbose=not quiet,
        )
    if not triggers:
        searched = glitches.searched
        seconds = (searched["end_time"] - searched["start_time"]).groupby(searched["detector"])
        totals = [f"{total:,.0f} s of {detector}" for detector, total in seconds.sum().items()]
        click.echo(f"Searched: {', '.join(totals) or 'nothing, since no 8 s of strain are usable'}")
    click.echo(f"Glitches: {len(glitches.ids):,}, in {out}")
    if len(skipped := glitches.skipped):
        counts = [f"{reason} ({n:,})" for reason, n in skipped["reason"].value_counts().items()]
        click.echo(f"Skipped: {', '.join(counts)}; see {out / 'skipped.csv'}")
