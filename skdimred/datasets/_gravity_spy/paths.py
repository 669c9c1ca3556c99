"""Parsing a plot's id, detector, duration, class and split from its path."""

import re
from collections.abc import Sequence
from sys import intern
from typing import NamedTuple

from .._directories import normalize_file_name, parse_directories

_STEM_PATTERN = re.compile(
    r"""
    (?: (?P<detector> H1|H2|L1|V1|K1|G1 ) [_-] )?
    (?P<id> .+? )
    (?:
        # A bare number is a duration only if Gravity Spy uses it: 'tomte_1' is only an id.
        (?: _spectrogram_ | _ (?= 0\.5 | [124]\.0 ) )
        (?P<duration> (?= [\d.]{0,9} [1-9] ) \d{1,9} (?:\.\d+)? )  # Positive and finite.
        (?: \ ?\(\d+\) | \ (?:-\ )?copy (?:\ \d+)? )?  # The suffix of a copied file.
    )?
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_DURATION_ONLY_PATTERN = re.compile(r"(?:spectrogram_)?(0\.5|[124]\.0)", re.IGNORECASE)


class ParsedPath(NamedTuple):
    """The fields that a plot's path encodes. An absent field is None."""

    id: str
    detector: str | None
    duration: float | None
    classes: tuple[str, ...]  # As in `DirectoryInfo`.
    split: str | None
    id_prefix: str = ""  # The prefix under which the id is unique.


def parse_path(stem: str, directories: Sequence[str] = ()) -> ParsedPath:
    """Parse a file's ``stem`` and its parent ``directories``, outermost first.

    Examples
    --------
    >>> tuple(parse_path("H1_007_spectrogram_0.5", ["train", "Blip"]))
    ('007', 'H1', 0.5, ('Blip',), 'train', 'H1_')
    >>> tuple(parse_path("tomte-2"))
    ('tomte-2', None, None, (), None, '')
    """
    stem, *directories = map(normalize_file_name, (stem, *directories))
    if directories and (match := _DURATION_ONLY_PATTERN.fullmatch(stem)):  # '<id>/0.5.png'
        *directories, directory = directories
        stem = f"{directory}_spectrogram_{match[1]}"
    match = _STEM_PATTERN.fullmatch(stem)
    assert match, "every non-empty stem is a valid id"
    detector = match["detector"] and intern(match["detector"].upper())
    duration = float(match["duration"]) if match["duration"] else None

    # A directory named after the file's duration, detector or id is not a class.
    # Without a detector, a directory named after the id is more likely a class: 'Tomte/Tomte.gif'.
    redundant = {match["duration"]}
    if detector:
        redundant |= {detector, match["id"], f"{detector}_{match['id']}"}
    info = parse_directories(tuple(name for name in directories if name not in redundant))
    id_prefix = intern(f"{detector}_") if detector else info.id_prefix
    return ParsedPath(intern(match["id"]), detector, duration, info.classes, info.split, id_prefix)
