"""Measure scan's recovery of injections in real noise, its false triggers, speed and memory."""

import argparse
import os
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from gwpy.signal.qtransform import QTiling
from gwpy.timeseries import TimeSeries
from scipy import fft, signal

from skdimred.signal import scan_strain
from skdimred.signal._search import _get_rows, cluster_triggers, find_tiles
from skdimred.signal._whiten import whiten

GW150914 = 1126259462.42
OFFSETS = (5, 8, 11, 14, 19, 22, 25)  # Seconds into the file. GW150914 is at 16.42.
SNR_BINS = (8, 9, 10, 12, 20, 50)
TOLERANCE_SECONDS = 0.02


def make_waveform(rng: np.random.Generator, kind: str, times: np.ndarray) -> np.ndarray:
    """Return a burst that is centred on time 0, with random parameters."""
    frequency, q = np.exp(rng.uniform(np.log([30, 3]), np.log([1500, 50])))
    if kind == "sine-Gaussian":
        phase = 2 * np.pi * frequency * times
        return np.exp(-((phase / q) ** 2)) * np.cos(phase + rng.uniform(0, 2 * np.pi))
    if kind == "Gaussian pulse":
        return np.exp(-((times / rng.uniform(0.0005, 0.003)) ** 2))
    band = signal.butter(4, [frequency / 1.2, frequency * 1.2], "band", fs=4096, output="sos")
    noise = signal.sosfiltfilt(band, rng.normal(size=len(times)))
    return noise * np.exp(-((times / rng.uniform(0.005, 0.02)) ** 2))


def measure_recovery(strain: TimeSeries, n_copies: int, directory: Path, seed: int) -> pd.DataFrame:
    """Inject into copies of ``strain``, scan them, and return each injection's timing error."""
    rng, rate = np.random.default_rng(seed), strain.sample_rate.value
    times = np.arange(len(strain)) / rate
    # The optimal matched-filter SNR, from gwpy's estimate of the spectrum without injections.
    psd = strain.psd(4, 2, method="median")
    frequencies = fft.rfftfreq(len(strain), 1 / rate)
    weights = (frequencies >= 10) / np.interp(frequencies, psd.frequencies.value, psd.value)
    injections = []
    for copy in range(n_copies):
        samples, start = strain.value.copy(), 1e9 + 100 * copy
        for offset in OFFSETS + rng.uniform(-0.5, 0.5, len(OFFSETS)):
            kind = rng.choice(["sine-Gaussian", "Gaussian pulse", "noise burst"])
            snr = np.exp(rng.uniform(*np.log([SNR_BINS[0], SNR_BINS[-1]])))
            waveform = make_waveform(rng, kind, times - offset)
            power = np.abs(fft.rfft(waveform) / rate) ** 2
            samples += waveform * snr / np.sqrt(4 * power @ weights * frequencies[1])
            injections.append({"kind": kind, "snr": snr, "time": start + offset})
        series = TimeSeries(samples, t0=start, sample_rate=rate, name="X1:INJECTED")
        series.write(directory / f"{copy}.h5", compression=None, overwrite=True)
    found = scan_strain(directory, n_jobs=1).metadata["gps_time"].to_numpy()
    table = pd.DataFrame(injections)
    table["error"] = np.abs(table["time"].to_numpy()[:, None] - found).min(axis=1)
    return table


def summarise_recovery(table: pd.DataFrame) -> pd.Series:
    return pd.Series(
        {
            "injections": len(table),
            "found within 0.5 s": (table["error"] < 0.5).mean(),
            "within 20 ms": (table["error"] < TOLERANCE_SECONDS).mean(),
            "median error, ms": table["error"].median() * 1000,
        }
    )


def measure_cpu_seconds(functions: list[Callable]) -> np.ndarray:
    """Return each function's median process time over five alternating calls, after a first."""
    seconds = np.empty((6, len(functions)))
    for index in np.ndindex(seconds.shape):
        start = time.process_time()
        functions[index[1]]()
        seconds[index] = time.process_time() - start
    return np.median(seconds[1:], axis=0)


def compare_speed(strain: TimeSeries) -> None:
    # 8192 Hz is the lowest power of two at which gwpy's tiling reaches 2048 Hz.
    strain = strain.resample(8192)
    duration, options = round(strain.duration.value), {"frange": (10, 2048), "snrthresh": 6}
    tiling = QTiling(duration, 8192, frange=options["frange"])
    print(
        f"Tiles: gwpy {sum(row.ntiles for plane in tiling for row in plane):,}, "
        f"scan {sum(row.tile_rate * duration for row in _get_rows(duration, 8192)):,}"
    )
    whitened, gwpy_whitened = whiten(strain.value, 8192), strain.whiten(2, 1)
    seconds = measure_cpu_seconds(
        [
            lambda: cluster_triggers(find_tiles(whitened, 8192, 6, 0)),
            lambda: gwpy_whitened.q_gram(**options),
            lambda: cluster_triggers(find_tiles(whiten(strain.value, 8192), 8192, 6, 0)),
            lambda: strain.whiten(2, 1).q_gram(**options),
        ]
    )
    for title, (scan, gwpy) in zip(
        ("search", "with whitening"), seconds.reshape(2, 2), strict=True
    ):
        print(f"CPU, {title}: {scan:.3f} s; gwpy {gwpy:.3f} s ({gwpy / scan:.1f} times as long)")


def measure_gaussian_noise(n_files: int, directory: Path) -> None:
    """Scan files of 1,024 s of Gaussian noise: once for the time, and once for the memory."""
    rng = np.random.default_rng(0)
    paths = [directory / f"{index}.h5" for index in range(n_files)]
    for index, path in enumerate(paths):
        samples = rng.standard_normal(1024 * 4096, np.float32)
        series = TimeSeries(samples, t0=1e9 + 1024 * index, sample_rate=4096, name="X1:NOISE")
        series.write(path, compression=None)
    start = time.process_time()
    glitches = scan_strain(paths, n_jobs=1)
    print(
        f"Gaussian noise, {1024 * n_files:,} s: {len(glitches.ids)} triggers, "
        f"{time.process_time() - start:.1f} s of CPU"
    )
    tracemalloc.start()
    scan_strain(paths, n_jobs=1)
    print(f"  peak allocation: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    directory = os.environ.get("SKDIMRED_DATA")
    parser.add_argument("--data", type=Path, default=directory, required=not directory)
    parser.add_argument("--copies", type=int, default=70, help="of each file, for injections")
    parser.add_argument("--noise-files", type=int, default=14, help="of 1,024 s each")
    arguments = parser.parse_args()
    if not (paths := sorted((arguments.data / "strain").glob("*.hdf5"))):
        parser.error("the data directory has no strain/*.hdf5")

    triggers = scan_strain(paths).metadata
    triggers["offset_ms"] = (triggers["gps_time"] - GW150914) * 1000
    print(triggers[["detector", "offset_ms", "peak_frequency", "snr"]].round(1))

    strains, tables = [TimeSeries.read(path, format="hdf5.gwosc") for path in paths], []
    for seed, strain in enumerate(strains):
        with TemporaryDirectory() as scratch:
            tables.append(measure_recovery(strain, arguments.copies, Path(scratch), seed))
    table = pd.concat(tables, ignore_index=True)
    for groups in ["all"] * len(table), pd.cut(table["snr"], SNR_BINS), table["kind"]:
        print(table.groupby(np.asarray(groups)).apply(summarise_recovery).round(3).to_string())

    compare_speed(strains[0])
    with TemporaryDirectory() as scratch:
        measure_gaussian_noise(arguments.noise_files, Path(scratch))


if __name__ == "__main__":
    main()
