"""Indexing strain files and their quality masks, and reading a detector's files as one series."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

from .._utils.optional_imports import import_optional
from ._segments import Segments, find_runs, merge_segments
from ._strain import Strain, unpack_source

type Paths = str | PathLike[str] | Iterable[str | PathLike[str]]

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
DEFAULT_FLAGS = (
    *("DATA", "CBC_CAT1", "BURST_CAT1"),
    *("NO_CBC_HW_INJ", "NO_BURST_HW_INJ", "NO_DETCHAR_HW_INJ"),
)

_LIST_SUFFIXES = (".txt", ".lst", ".lcf", ".cache")
# GWOSC's HDF5 files store each mask with the names of its bits.
_GWOSC_MASKS = {
    "quality/simple/DQmask": "quality/simple/DQShortnames",
    "quality/injections/Injmask": "quality/injections/InjShortnames",
}
# Its GWF files store them as channels, without names. These are the bits since O1.
_MASK_CHANNEL_BITS = {
    "DQMASK": ["DATA", *(f"{kind}_CAT{n}" for kind in ("CBC", "BURST") for n in (1, 2, 3))],
    "INJMASK": [f"NO_{kind}_HW_INJ" for kind in ("CBC", "BURST", "DETCHAR", "CW", "STOCH")],
}


@dataclass(frozen=True)
class StrainFile:
    """One channel of one HDF5 file."""

    path: Path
    dataset: str
    channel: str  # For a GWOSC file, which does not name its channel, the detector.
    sample_rate: float
    start_time: float
    n_samples: int
    failed_segments: dict[str, Segments]  # For each flag of the file, where it does not pass.

    @property
    def end_time(self) -> float:
        return self.start_time + self.n_samples / self.sample_rate


@dataclass(frozen=True)
class Stream:
    """The files of one detector, as a 1-D array that is NaN where they have no usable data."""

    detector: str
    files: Sequence[StrainFile]
    sample_rate: float
    start_time: float
    shape: tuple[int]
    gap_flags: Collection[str]  # Data that fail any of these flags are a gap.

    ndim = 1
    dtype = np.dtype(np.float64)

    def __getitem__(self, key: slice) -> NDArray[np.float64]:
        start, stop, _ = key.indices(self.shape[0])
        samples = np.full(stop - start, np.nan)
        for file in self.files:
            offset = self.get_index(file.start_time)
            first, last = max(start, offset), min(stop, offset + file.n_samples)
            if first >= last:
                continue
            values = _read_samples(file, first - offset, last - offset)
            for flag in file.failed_segments.keys() & self.gap_flags:
                for segment in file.failed_segments[flag]:
                    values[slice(*(max(self.get_index(t) - first, 0) for t in segment))] = np.nan
            target = samples[first - start : last - start]
            np.copyto(target, values, where=np.isnan(target))  # Files may overlap.
        return samples

    def get_index(self, time: float) -> int:
        """Return the index of the sample nearest to ``time``."""
        return round((time - self.start_time) * self.sample_rate)

    def get_coverage(self) -> Segments:
        """Return the segments that the files cover."""
        spans = [self.get_index(file.start_time) + np.r_[0, file.n_samples] for file in self.files]
        return self.start_time + merge_segments(spans) / self.sample_rate

    def get_failed_segments(self, flag: str) -> Segments:
        """Return the segments in which ``flag`` does not pass."""
        return merge_segments(
            [s for file in self.files for s in file.failed_segments.get(flag, ())]
        )

    def select_files(self, start_time: float, end_time: float) -> Self:
        """Return a copy with only the files between two times, which is cheap to pickle."""
        files = [f for f in self.files if f.end_time > start_time and f.start_time < end_time]
        return replace(self, files=files)

    def to_strain(self) -> Strain:
        return Strain(self, self.sample_rate, self.start_time)


def _read_samples(file: StrainFile, start: int, stop: int) -> NDArray[np.float64]:
    try:
        with h5py.File(file.path, "r") as opened:
            return opened[file.dataset][start:stop].astype(np.float64, copy=False)
    except OSError as error:
        raise OSError(f"Cannot read the strain in {file.path}: {error}") from error


def expand_paths(paths: Paths, suffixes: Collection[str]) -> list[Path]:
    """Return the files in ``paths``, and those with ``suffixes`` below its directories."""
    files = []
    for item in [paths] if isinstance(paths, str | PathLike) else paths:
        if not isinstance(item, str | PathLike):
            raise TypeError(f"Expected the path of a file or directory, not {type(item).__name__}.")
        if not (path := Path(item).expanduser().absolute()).exists():
            raise FileNotFoundError(f"{path} does not exist.")
        if not path.is_dir():
            files.append(path)
            continue
        found = [
            file
            for file in sorted(path.rglob("*", recurse_symlinks=True))
            if file.name.lower().endswith(tuple(suffixes))
            and file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if not found:
            raise FileNotFoundError(f"{path} has no {' or '.join(suffixes)} files.")
        files += found
    return list(dict.fromkeys(files))


def list_strain_files(paths: Paths) -> list[Path]:
    """Expand directories, and text files with a path or a LAL cache entry on each line."""
    suffixes, files = (*HDF5_SUFFIXES, ".gwf"), []
    for path in expand_paths(paths, suffixes):
        if path.suffix.lower() not in _LIST_SUFFIXES:
            files.append(path)
            continue
        lines = filter(None, map(str.strip, path.read_text("utf-8-sig").splitlines()))
        for line in (line for line in lines if not line.startswith("#")):
            name = re.sub(r"^(\S+\s+\S+\s+\d+\s+\d+\s+)?(file://(localhost)?)?", "", line)
            if not (entry := path.parent / name).is_file():
                raise FileNotFoundError(f"{path} lists {line[:200]!r}, which is not a file.")
            files.append(entry)
    if not files:
        raise ValueError("strain must list at least one file.")
    return list(dict.fromkeys(files))


def index_file(path: Path, channels: Sequence[str], temporary_path: Path) -> list[StrainFile]:
    """Describe ``channels`` of a file, or its only channel if that is empty.

    A GWF file is converted to HDF5 at ``temporary_path``: a frame can only be decompressed whole,
    and GWOSC's last over an hour.
    """
    hdf5_path = path
    if path.suffix.lower() == ".gwf":
        _convert_gwf(path, channels, hdf5_path := temporary_path)
    elif not h5py.is_hdf5(path):
        raise ValueError(f"{path} is neither an HDF5 file nor a .gwf file.")
    try:
        with h5py.File(hdf5_path, "r") as file:
            if "strain/Strain" in file:
                return [_index_gwosc(file, channels)]
            return _index_gwpy(file, channels)
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot scan {path}: {error}") from error


def _index_gwosc(file: h5py.File, channels: Sequence[str]) -> StrainFile:
    path = Path(file.filename)
    detector = file["meta/Detector"][()].decode() if "meta/Detector" in file else None
    detector = detector or find_detector(path.name)
    if not detector:
        raise ValueError("it has no meta/Detector, and no detector such as H1 in its name.")
    if channels and detector not in map(_get_detector, channels):
        raise ValueError(f"it holds the strain of {detector}, not {' or '.join(channels)}.")
    samples, sample_rate, start_time = unpack_source(file)
    strain = Strain(samples, float(sample_rate or 0), float(start_time))
    failed_segments: dict[str, Segments] = {}
    for mask_key, names_key in _GWOSC_MASKS.items():
        if mask_key in file and names_key in file:
            mask = file[mask_key]
            start, step = mask.attrs.get("Xstart", start_time), mask.attrs.get("Xspacing", 1)
            failed_segments |= _decode_mask(mask, file[names_key].asstr()[()], start, step)
    return _make_strain_file(strain, detector, failed_segments)


def _index_gwpy(file: h5py.File, channels: Sequence[str]) -> list[StrainFile]:
    series = {}

    def add_series(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and {"x0", "dx"} <= item.attrs.keys():
            series[str(item.attrs.get("channel") or item.attrs.get("name") or key)] = item

    file.visititems(add_series)
    files = []
    for channel, masks in _select_channels(series, channels).items():
        attributes = series[channel].attrs
        if attributes.get("xunit", "s") != "s":
            raise ValueError(f"the x axis of {channel} is in {attributes['xunit']}, not seconds.")
        failed_segments: dict[str, Segments] = {}
        for name, bits in masks.items():
            mask = series[name]
            failed_segments |= _decode_mask(mask, bits, mask.attrs["x0"], mask.attrs["dx"])
        strain = Strain(series[channel], 1 / float(attributes["dx"]), float(attributes["x0"]))
        files.append(_make_strain_file(strain, channel, failed_segments))
    return files


def _make_strain_file(strain: Strain, channel: str, failed: dict[str, Segments]) -> StrainFile:
    path, dataset = Path(strain.samples.file.filename), strain.samples.name
    rate, start = strain.sample_rate, strain.start_time
    return StrainFile(path, dataset, channel, rate, start, len(strain), failed)


def _select_channels(
    available: Collection[str], channels: Sequence[str]
) -> dict[str, dict[str, list[str]]]:
    """Map each selected channel to its detector's mask channels, and those to their bit names."""
    masks = {
        name: bits
        for name in available
        for suffix, bits in _MASK_CHANNEL_BITS.items()
        if name.upper().endswith(suffix)
    }
    names = [name for name in available if name not in masks]
    if not names:
        raise ValueError("it has neither GWOSC's strain/Strain nor a gwpy TimeSeries.")
    selected = [name for name in names if name in channels or not channels]
    if not selected or (not channels and len(names) > 1):
        problem = f"it has no {' or '.join(channels)}" if channels else "specify a channel"
        raise ValueError(f"{problem}. Its channels are {', '.join(names)[:500]}.")
    return {
        name: {m: bits for m, bits in masks.items() if _get_detector(m) == _get_detector(name)}
        for name in selected
    }


def _convert_gwf(path: Path, channels: Sequence[str], hdf5_path: Path) -> None:
    lalframe = import_optional("lalframe", "gwpy")
    gwf, timeseries = (import_optional(f"gwpy.{name}", "gwpy") for name in ("io.gwf", "timeseries"))
    try:
        # Reading a channel of a truncated file causes a segmentation fault, so validate it first.
        is_valid = lalframe.FrameUFileCksumValid(lalframe.FrameUFrFileOpen(str(path), "r"))
    except RuntimeError:
        is_valid = False
    if not is_valid:
        raise ValueError(f"{path} is truncated, corrupt or not a GWF file.")
    try:
        selected = _select_channels(gwf.get_channel_names(path), channels)
        names = [name for channel, masks in selected.items() for name in (channel, *masks)]
        series = timeseries.TimeSeriesDict.read(str(path), names, format="gwf")
    except (OSError, RuntimeError, ValueError) as error:
        raise ValueError(f"Cannot scan {path}: {error}") from error
    series.write(hdf5_path, format="hdf5", compression=None)


def _decode_mask(mask: Any, names: Iterable[str], start: float, step: float) -> dict[str, Segments]:
    """Return the segments in which each bit of ``mask`` is clear."""
    values = np.nan_to_num(mask[()]).astype(np.int64)
    return {
        name: start + float(step) * find_runs(values & (1 << bit) == 0)
        for bit, name in enumerate(names)
    }


def find_detector(file_name: str) -> str | None:
    """Return the detector in a conventional file name, such as H-H1_GWOSC_... or L1-GDS_..."""
    match = re.match(r"(?:[A-Z]-)?([A-Z]\d)[-_]", file_name)
    return match[1] if match else None


def _get_detector(channel: str) -> str:
    return channel.partition(":")[0]


def make_streams(files: Iterable[StrainFile], gap_flags: Collection[str]) -> list[Stream]:
    """Group ``files`` by detector; raise if a detector has several channels or sample rates."""
    by_detector = defaultdict(list)
    for file in sorted(files, key=lambda file: file.start_time):
        by_detector[_get_detector(file.channel)].append(file)
    streams = []
    for detector, group in sorted(by_detector.items()):
        if len(channels := sorted({file.channel for file in group} - {detector})) > 1:
            raise ValueError(f"Scan one channel per detector, not {' and '.join(channels)}.")
        rate, start = group[0].sample_rate, group[0].start_time
        if other_rates := {file.sample_rate for file in group} - {rate}:
            raise ValueError(
                f"The files of {detector} must have one sample rate, "
                f"but have {rate:g} and {other_rates.pop():g} Hz."
            )
        n_samples = max(round((file.start_time - start) * rate) + file.n_samples for file in group)
        streams.append(Stream(detector, group, rate, start, (n_samples,), gap_flags))
    return streams
