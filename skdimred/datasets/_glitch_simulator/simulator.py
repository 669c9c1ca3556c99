"""Simulating a labelled glitch data set: waveforms, detector noise and views."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.random import Generator
from numpy.typing import NDArray
from sklearn.utils import Bunch
from tqdm.auto import tqdm

from ..._utils.random_state import make_generator
from ..._utils.sklearn_private import Interval, StrOptions, validate_params
from ...signal._qtransform import SEGMENT_SECONDS
from ...signal._render import MIN_PARALLEL_GLITCHES, allocate_views, render_views
from ...signal._views import DURATIONS
from ...signal._whiten import BLOCK_SECONDS, FILTER_SECONDS, Normalisation, compute_median_power
from .morphologies import CLASSES, GlitchWaveform, draw_lognormal
from .waveforms import (
    FREQUENCY,
    SAMPLE_RATE,
    Spectrum,
    compute_snr,
    make_envelope,
    make_noise_band,
    make_pulse,
    make_time_shift,
    make_white_noise,
    scale_to_snr,
    to_time_series,
)

_O1_GPS_RANGE = (1126051217, 1137254417)  # GPS times

# Lines in the noise, as (hertz, half-width): calibration, mains and violin modes.
_SPECTRAL_LINES = np.array(
    [(36.5, 3), (60, 3), (120, 1), (180, 1), (332, 1.5), (505, 9), (1005, 12), (1475, 18)]
)
_FILTER_FREQUENCIES = np.arange(0, FREQUENCY[-1] + 1, 1 / FILTER_SECONDS)
_NOTCHES = 1 / (1 + ((_FILTER_FREQUENCIES - _SPECTRAL_LINES[:, :1]) / _SPECTRAL_LINES[:, 1:]) ** 4)
_SMOOTHING_KERNEL = np.hanning(9) / np.hanning(9).sum()  # Shortens the impulse response.


@validate_params(
    {
        "n_samples": [Interval(Integral, 1, None, closed="left")],
        "classes": [Iterable, None],
        "balanced": ["boolean"],
        "normalisation": [StrOptions({"mean", "median"})],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": ["random_state", Generator],
    },
    prefer_skip_nested_validation=True,
)
def make_glitches(
    n_samples: int = 100,
    *,
    classes: Iterable[str] | None = None,
    balanced: bool = False,
    normalisation: Normalisation = "mean",
    n_jobs: int | None = -1,
    verbose: bool = False,
    random_state: Any = None,
) -> Bunch:
    """Simulate glitches of Gravity Spy's 22 classes, and render their four views.

    Each glitch is a time series built from its class's likely cause, added to detector noise
    and rendered by the transform of :func:`~skdimred.signal.qscan`.

    Parameters
    ----------
    n_samples : int, default=100
        The number of glitches, up to 250,000. The training set has 7,932.
    classes : list of str, optional
        The classes to draw from, spelled as in Gravity Spy. By default, all of them.
    balanced : bool, default=False
        If True, classes are equally frequent. Otherwise they follow the training set, where the
        rarest is one glitch in 300, so a small sample lacks some classes.
    normalisation : {"mean", "median"}, default="mean"
        As in :func:`~skdimred.signal.qscan`. The training set has the mean.
    n_jobs : int or None, default=-1
        The number of processes, with -1 for every core. The result does not depend on it.
    verbose : bool, default=False
        Show a progress bar.
    random_state : int, RandomState or Generator, optional
        The seed, for a reproducible result.

    Returns
    -------
    glitches : Bunch
        In random order, with these attributes.

        data : uint8 ndarray of shape (n_samples, 4, 140, 170)
            The views.
        target : object ndarray of shape (n_samples,)
            Class names.
        ids : object ndarray of shape (n_samples,)
            Unique ids, as strings.
        metadata : DataFrame
            ``detector``, ``gps_time``, and the drawn ``snr``, ``frequency`` in hertz and
            ``duration`` in seconds.
        durations : tuple of float
            The seconds that each view spans.

    Examples
    --------
    >>> from skdimred.datasets import make_glitches
    >>> glitches = make_glitches(4, classes=["Blip", "Whistle"], balanced=True, random_state=0)
    >>> glitches.data.shape
    (4, 4, 140, 170)
    >>> sorted(glitches.target)
    ['Blip', 'Blip', 'Whistle', 'Whistle']
    """
    names = _check_classes(classes)
    data = allocate_views(n_samples)
    rng = make_generator(random_state)
    target = rng.permutation(np.repeat(names, _allocate_class_sizes(names, n_samples, balanced)))

    # A separate random stream per glitch keeps the result independent of the workers.
    jobs = (delayed(_simulate_glitch)(name, rng.spawn(1)[0], normalisation) for name in target)
    n_jobs = n_jobs if n_samples >= MIN_PARALLEL_GLITCHES else 1
    results = Parallel(n_jobs, return_as="generator")(jobs)
    records = []
    for i, (views, record) in enumerate(tqdm(results, total=n_samples, disable=not verbose)):
        data[i] = views
        records.append(record)

    metadata = pd.DataFrame(records)
    ids = metadata.pop("id").to_numpy(dtype=object)
    return Bunch(data=data, target=target, ids=ids, metadata=metadata, durations=DURATIONS)


def _simulate_glitch(
    name: str, rng: Generator, normalisation: Normalisation
) -> tuple[NDArray[np.uint8], dict[str, Any]]:
    """Return one glitch's views and metadata."""
    draw, hanford_count, livingston_count = CLASSES[name]
    glitch = draw(rng)
    whitened, power = add_detector_noise(rng, glitch)
    if normalisation == "median":
        power = compute_median_power(SAMPLE_RATE)
    return render_views(whitened, power), {
        "id": f"sim{rng.bytes(8).hex()}",
        "detector": "H1"
        if rng.integers(hanford_count + livingston_count) < hanford_count
        else "L1",
        "gps_time": rng.uniform(*_O1_GPS_RANGE),
        "snr": glitch.snr,
        "frequency": glitch.frequency,
        "duration": glitch.duration,
    }


def _check_classes(classes: Iterable[str] | None) -> NDArray[np.object_]:
    """Return the class names in canonical order, so that the order of ``classes`` is irrelevant."""
    if classes is None:
        classes = CLASSES
    selected = {classes} if isinstance(classes, str) else set(classes)
    if not selected or not selected <= CLASSES.keys():
        unknown = sorted(map(str, selected - CLASSES.keys()))
        problem = f"Unknown classes {unknown}" if selected else "classes is empty"
        raise ValueError(f"{problem}. Choose from {', '.join(CLASSES)}.")
    return np.array([name for name in CLASSES if name in selected], dtype=object)


def _allocate_class_sizes(
    names: NDArray[np.object_], n_samples: int, balanced: bool
) -> NDArray[np.intp]:
    """Apportion ``n_samples`` among the classes by the largest remainder method."""
    weights = [
        1 if balanced else CLASSES[name].hanford_count + CLASSES[name].livingston_count
        for name in names
    ]
    sizes, remainders = np.divmod(int(n_samples) * np.array(weights), sum(weights))
    sizes[np.argsort(-remainders, kind="stable")[: n_samples - sizes.sum()]] += 1
    return sizes


def add_detector_noise(
    rng: Generator, glitch: GlitchWaveform
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the whitened segment that contains ``glitch``, and its block's mean spectrum.

    This is what ``qscan`` gets from a whole block of strain, at a tenth of the cost: only the
    segment is simulated, and the rest of the block enters by its expected power.
    """
    # The SNR is defined after whitening, so a notch does not reduce it.
    signal = scale_to_snr(
        glitch.spectrum * _draw_whitening_residual(rng), compute_snr(glitch.spectrum)
    )
    power_fraction = (
        SEGMENT_SECONDS / BLOCK_SECONDS + (1 - SEGMENT_SECONDS / BLOCK_SECONDS) * glitch.duty_cycle
    )
    # A trigger marks the loudest tile, whose time is accurate to a fraction of the tile's length.
    timing = make_time_shift(rng.normal(0, 0.001))
    segment = to_time_series(
        signal * timing + make_white_noise(rng) + _draw_background_transient(rng)
    )
    return segment, (1 + power_fraction * np.abs(signal) ** 2).astype(np.float32)


def _draw_whitening_residual(rng: Generator) -> NDArray[np.float32]:
    """Draw the whitening filter's gain: line notches, and estimation error from a 64 s block.

    Both make a loud glitch ring, for a few tenths of a second on either side.
    """
    gain = rng.normal(1, draw_lognormal(rng, 0.1, 0.18, 0.3), len(_FILTER_FREQUENCIES))
    gain *= np.prod(1 - rng.uniform(0.3, 0.9, (len(_SPECTRAL_LINES), 1)) * _NOTCHES, axis=0)
    gain = np.convolve(gain, _SMOOTHING_KERNEL, mode="same")
    return np.interp(FREQUENCY, _FILTER_FREQUENCIES, gain).astype(np.float32)


def _draw_background_transient(rng: Generator) -> Spectrum | float:
    """Draw a faint, unrelated transient with probability 0.19; otherwise return 0."""
    kind, time = rng.random(), rng.uniform(-2, 2)
    if kind < 0.15:
        envelope = make_envelope(time, draw_lognormal(rng, 0.4, 1, 2.5))
        return draw_lognormal(rng, 4, 5.5, 8) * make_noise_band(
            rng, draw_lognormal(rng, 11, 15, 28), 0.25, envelope
        )
    if kind < 0.19:
        shape = make_pulse(rng, draw_lognormal(rng, 50, 130, 300), 0.8)
        return draw_lognormal(rng, 5, 7, 12) * shape * make_time_shift(time)
    return 0.0
