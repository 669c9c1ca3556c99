"""Listing the files of a directory tree, and reading classes and splits from its structure."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from .._validation.labels import UNLABELLED_TEXT

# Hidden files, and the thumbnails and resource forks of macOS and Synology.
_IGNORED_PREFIXES = (".", "__MACOSX", "@eaDir")
_SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# Directory names that describe the file type or a subset of the data.
_NON_CLASS_DIRECTORIES = {
    *_SPLIT_ALIASES,
    *("data", "gifs", "images", "img", "imgs", "pictures", "plots", "png", "pngs", "spectrograms"),
    *("known", "labeled", "labelled", "pool"),
}
# Numbered batches, dates and observing runs. They are classes only if no other directory is.
_BATCH_PATTERN = re.compile(
    r"(batch|chunk|day|fold|job|month|part|run|session|set|shard|week)[ _-]?\d+"
    r"|(19|20)\d\d([-_]?\d\d){0,2}|o[1-5][abc]?",
    re.IGNORECASE,
)
_MAX_SINGLETON_CLASSES = 30


class DirectoryInfo(NamedTuple):
    """The split and the candidate classes that a file's parent directories name."""

    split: str | None = None
    classes: tuple[str, ...] = ()  # Outermost first. The last one is the label.
    id_prefix: str = ""  # Distinguishes equal file names in different directories.


def iter_files(root: Path) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield the parent directory names below ``root`` and the path of each file."""
    return _walk_tree(str(root), (), frozenset()) if root.is_dir() else iter([((), str(root))])


def _walk_tree(
    directory: str, parents: tuple[str, ...], ancestors: frozenset[Path]
) -> Iterator[tuple[tuple[str, ...], str]]:
    if (resolved := Path(directory).resolve()) in ancestors:  # A cycle of symbolic links.
        return
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith(_IGNORED_PREFIXES):
                continue
            if entry.is_dir():
                yield from _walk_tree(entry.path, (*parents, entry.name), ancestors | {resolved})
            else:
                yield parents, entry.path


def normalize_file_name(name: str) -> str:
    """Return ``name`` in NFC, as in tables (macOS uses NFD), with undecodable bytes escaped."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


@lru_cache(1024)  # Files in one directory then share one result.
def parse_directories(directories: tuple[str, ...]) -> DirectoryInfo:
    """Parse the normalised names of a file's parent ``directories``, outermost first."""
    split, names = None, []
    for directory in directories:
        split = _SPLIT_ALIASES.get(directory.casefold(), split)
        if directory.casefold() in UNLABELLED_TEXT:
            names = [""]
        elif directory.casefold() not in _NON_CLASS_DIRECTORIES:
            names.append(directory)
    classes = [name for name in names if not _BATCH_PATTERN.fullmatch(name)] or names[-1:]
    from_label = names[names.index(classes[-1]) :] if classes else []
    id_prefix = "".join(f"{name}/" for name in (split, *from_label) if name)
    return DirectoryInfo(split, tuple(filter(None, classes)), id_prefix)


def resolve_classes(
    class_paths: Sequence[Collection[tuple[str, ...]]],
) -> tuple[list[list[str]], list[tuple[str, str]]]:
    """Return the labels of each sample, and a (directory, message) for each uncertain choice.

    ``class_paths`` has, for each sample, the `DirectoryInfo.classes` of each of its files.
    """
    samples_by_path = defaultdict(set)
    for index, paths in enumerate(class_paths):
        for path in filter(None, paths):
            samples_by_path[path].add(index)
    problems = []
    singletons = {path for path, samples in samples_by_path.items() if len(samples) == 1}
    if per_sample := _find_per_sample_directories(singletons, samples_by_path):
        message = f"this and {len(per_sample) - 1:,} more directories contain one sample each"
        problems.append(("/".join(min(per_sample)), f"{message}, so they are not classes"))
    resolved = {path: path[:-1] if path in per_sample else path for path in samples_by_path}

    parents_by_label = defaultdict(set)
    for *parents, label in filter(None, resolved.values()):
        parents_by_label[label].update(parents[-1:])
    problems += [
        (label, f"is one class, although it is inside {' and '.join(sorted(parents)[:5])}")
        for label, parents in sorted(parents_by_label.items())
        if len(parents) > 1
    ]
    labels = [[resolved[path][-1] for path in paths if resolved.get(path)] for paths in class_paths]
    return labels, problems


def _find_per_sample_directories(
    singletons: set[tuple[str, ...]], paths: Iterable[tuple[str, ...]]
) -> set[tuple[str, ...]]:
    """Return the ``singletons`` whose siblings are singletons too, if they are numbered or many."""
    shared_parents = {path[:-1] for path in paths if path not in singletons}
    candidates = {path for path in singletons if path[:-1] not in shared_parents}
    n_numbered = sum(any(map(str.isdigit, path[-1])) for path in candidates)
    is_per_sample = len(candidates) > _MAX_SINGLETON_CLASSES or 2 * n_numbered > len(candidates) > 1
    return candidates if is_per_sample else set()
