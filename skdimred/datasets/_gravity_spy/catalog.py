"""Grouping views into glitches, before any pixel is read."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...signal._views import DURATIONS
from .._directories import resolve_classes
from .._metadata import Problem, SampleInfo
from .._storage import InvalidSampleError
from .paths import ParsedPath


class View(NamedTuple):
    """The location of one view of a glitch: a file or HDF5 dataset, and a frame index."""

    parsed_path: ParsedPath
    location: str
    frame: int = 0
    n_frames: int = 1


@dataclass(slots=True)
class Glitch:
    """All the views of one glitch. No other glitch has the same ``id``."""

    id: str
    views: list[View]

    @property
    def durations(self) -> set[float | None]:
        return {view.parsed_path.duration for view in self.views}

    def select_views(self, durations: Sequence[float | None]) -> list[list[View]]:
        """Return, for each of ``durations``, all copies of that view."""
        if self.durations == {None}:
            if len(durations) > 1:
                raise InvalidSampleError("a single image with no duration in its name")
            return [self.views]
        copies = [
            [view for view in self.views if view.parsed_path.duration == d] for d in durations
        ]
        if missing := [d for d, views in zip(durations, copies, strict=True) if not views]:
            raise InvalidSampleError(f"no view of {format_durations(missing)}")
        return copies


def group_views(views: Iterable[View]) -> list[Glitch]:
    """Group views by id. The order of the result does not depend on their directories."""
    glitches = [
        Glitch(group[0].parsed_path.id, group)
        for candidates in _group_by(sorted(views, key=lambda view: view[1:]), _get_group_key)
        for group in _split_by_letter_case(candidates)
    ]
    # Both detectors can glitch at one GPS time, and two class directories can contain a '1.gif'.
    # A prefixed id can equal another glitch's id, which then gets its own prefix.
    unprefixed = glitches
    while True:
        id_counts = Counter(glitch.id for glitch in glitches)
        if not (duplicates := [glitch for glitch in unprefixed if id_counts[glitch.id] > 1]):
            break
        unprefixed = [glitch for glitch in unprefixed if id_counts[glitch.id] == 1]
        for glitch in duplicates:
            glitch.id = glitch.views[0].parsed_path.id_prefix + glitch.id
    return sorted(glitches, key=lambda glitch: glitch.id)


def describe_glitches(glitches: Sequence[Glitch]) -> tuple[list[SampleInfo], list[Problem]]:
    """Return what the paths say about each glitch, and the problems of their directories."""
    class_paths = [tuple({v.parsed_path.classes for v in glitch.views}) for glitch in glitches]
    labels, problems = resolve_classes(class_paths)
    paths = (glitch.views[0].parsed_path for glitch in glitches)
    samples = [
        SampleInfo(glitch.id, path.id, path.detector, path.split, names)
        for glitch, path, names in zip(glitches, paths, labels, strict=True)
    ]
    return samples, problems


def get_default_durations(glitches: Iterable[Glitch]) -> tuple[float | None, ...]:
    """Return the standard durations that occur or, if there are none, all that occur."""
    durations = {duration for glitch in glitches for duration in glitch.durations if duration}
    return tuple(sorted(durations.intersection(DURATIONS) or durations)) or (None,)


def format_durations(durations: Iterable[float | None]) -> str:
    """Format ``durations`` for a message."""
    return ", ".join("unknown duration" if d is None else f"{d:g} s" for d in durations)


def _get_group_key(view: View) -> str:
    return (view.parsed_path.id_prefix + view.parsed_path.id).casefold()


def _split_by_letter_case(views: list[View]) -> list[list[View]]:
    """Split ids that differ only in case, if both have a view of the same duration."""
    distinct_views = {(view.parsed_path.id, view.parsed_path.duration) for view in views}
    if len(distinct_views) == len({duration for _, duration in distinct_views}):
        return [views]
    return _group_by(views, lambda view: view.parsed_path.id)


def _group_by[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
