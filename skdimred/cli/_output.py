"""Validation and all-or-nothing writing of output files and the results directory."""

import json
import shutil
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Any

from filelock import FileLock

from skdimred._io.files import atomic_path, check_writable, create_staging_directory

REPORT = "report.html"
CLUSTERS = "clusters.csv"
PROBLEMS = "problems.csv"
EMBEDDINGS = "embeddings.npy"
MODEL = "model.safetensors"
INDEX = "index.safetensors"
MANIFEST = "skdimred.json"  # Lists the result files, and how the input was read.

_RESULT_FILES = (REPORT, CLUSTERS, PROBLEMS, EMBEDDINGS, MODEL, INDEX, MANIFEST)
# Holds "new" and "old" while the result files are replaced. Unlike a staging directory it may have
# the only copy of a result, so its name does not match ".skdimred-*".
_SWAP_DIRECTORY = ".skdimred.swap"


def read_manifest(directory: Path) -> dict[str, Any]:
    """Return the entries recorded by `write_manifest`."""
    if not (path := directory / MANIFEST).is_file():
        raise FileNotFoundError(f"{directory} is not a results directory: it has no {MANIFEST}.")
    try:
        manifest = json.loads(path.read_bytes())
        manifest = {"image_shape": []} | manifest  # Version 0.1.0 did not write it.
        return {
            key: list(manifest[key]) for key in ("files", "durations", "features", "image_shape")
        }
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is corrupt.") from error


def write_manifest(
    directory: Path,
    *,
    durations: list[float | None],
    features: list[str],
    image_shape: tuple[int, ...] = (),
) -> None:
    """Record the result files in ``directory``, and how the input was read."""
    files = [path.name for path in _list_result_files(directory)]
    manifest = {
        "files": files,
        "durations": durations,
        "features": features,
        "image_shape": image_shape,
    }
    with atomic_path(directory / MANIFEST) as temporary_path:
        temporary_path.write_text(json.dumps(manifest, indent=2) + "\n")


@contextmanager
def stage_results(
    directory: Path, *, overwrite: bool, inputs: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty directory whose files are moved to ``directory`` if the block succeeds.

    Its parent is a temporary directory on the same file system.
    """
    directory, inputs = directory.resolve(), list(inputs)
    recover_results(directory)
    _find_replaceable_files(directory, overwrite, inputs)
    check_writable(directory / MANIFEST if directory.is_dir() else directory)
    parent = directory if directory.is_dir() else directory.parent
    with create_staging_directory(directory, inside=parent) as staging:
        (staged := staging / "new").mkdir()
        yield staged
        if not directory.exists():
            staged.rename(directory)
            return
        # Check again, for files created since the start.
        _copy_modes(_find_replaceable_files(directory, overwrite, inputs), staged)
        _swap_results(staged, directory)


def recover_results(directory: Path) -> None:
    """Complete a replacement of the results in ``directory`` that was killed midway, if any."""
    if (swap := directory / _SWAP_DIRECTORY).exists():
        try:
            is_recovered = _move_pending_files(directory)
        except FileNotFoundError:
            if (swap / "new").exists():
                raise
            return  # Its owner completed the swap, and deleted the lock that this call waited for.
        if is_recovered:
            warnings.warn(
                f"Recovered the results of an interrupted run in {directory}.", stacklevel=2
            )
        shutil.rmtree(swap, ignore_errors=True)


@contextmanager
def stage_output_file(
    path: Path, suffixes: Sequence[str], *, overwrite: bool, source: Path | None, results: Path
) -> Iterator[Path]:
    """Yield a temporary path that is renamed to ``path`` if the block succeeds."""
    if path.suffix not in suffixes:
        raise ValueError(f"--out {path}: the name must end in {' or '.join(suffixes)}.")

    def check_target() -> None:
        _check_not_input(
            path, [*filter(None, [source]), *(results / name for name in _RESULT_FILES)]
        )
        if path.exists() and not overwrite:
            raise FileExistsError(
                f"{path} already exists. Choose another --out, or use --overwrite."
            )

    with atomic_path(path) as temporary_path:
        check_target()
        yield temporary_path
        check_target()  # The file may have been created since the start.


def check_checkpoint_path(checkpoint: Path, directory: Path) -> Path:
    """Return the resolved ``checkpoint``; raise if it is unwritable or is the path of a result."""
    checkpoint, directory = check_writable(checkpoint), directory.resolve()
    if checkpoint in (directory, *(directory / name for name in _RESULT_FILES)):
        raise ValueError(f"--checkpoint {checkpoint}: this path is reserved for the results.")
    return checkpoint


def _check_not_input(target: Path, inputs: Iterable[Path]) -> None:
    if target.exists() and any(path.exists() and path.samefile(target) for path in inputs):
        raise FileExistsError(
            f"{target} is an input, so it cannot be replaced. Choose another --out."
        )


def _list_result_files(directory: Path) -> list[Path]:
    """Return the files in ``directory`` that have a result's name, with the manifest last."""
    return [path for name in _RESULT_FILES if (path := directory / name).exists()]


def _find_replaceable_files(directory: Path, overwrite: bool, inputs: list[Path]) -> list[Path]:
    """Return the existing result files; raise if any of them must not be replaced."""
    existing = _list_result_files(directory)
    listed = (
        [MANIFEST, *read_manifest(directory)["files"]] if directory / MANIFEST in existing else []
    )
    for path in existing:
        if path.name not in listed or not path.is_file():
            raise FileExistsError(
                f"{path} exists but is not listed in {MANIFEST}, so it will not be overwritten. "
                "Move it, or choose another --out."
            )
        _check_not_input(path, inputs)
        check_writable(path)
    if existing and not overwrite:
        raise FileExistsError(
            f"{directory} already has results. Choose another --out, or use --overwrite."
        )
    return existing


def _copy_modes(previous: list[Path], staged: Path) -> None:
    """Give each staged file its predecessor's mode, or else only the bits common to all of them."""
    modes = {path.name: path.stat().st_mode for path in previous}
    for path in staged.iterdir():
        common_mode = reduce(and_, modes.values(), path.stat().st_mode)
        path.chmod(modes.get(path.name, common_mode))


def _swap_results(staged: Path, directory: Path) -> None:
    """Replace the result files one by one, since ``directory`` may also hold the user's files."""
    n_files = len(_list_result_files(staged))
    prepared, swap = staged.with_name("swap"), directory / _SWAP_DIRECTORY
    (prepared / "old").mkdir(parents=True)
    staged.rename(prepared / "new")
    try:
        prepared.rename(swap)  # From here on, `recover_results` can complete the swap.
        _move_pending_files(directory)
    except BaseException:
        # Discard the new results only if the rollback was complete.
        is_intact = len(_list_result_files(swap / "new")) == n_files
        if not prepared.exists() and is_intact and not _list_result_files(swap / "old"):
            swap.rename(prepared)
        raise
    shutil.rmtree(swap, ignore_errors=True)


def _move_pending_files(directory: Path) -> bool:
    """Perform the swap's remaining renames, and return whether there were any.

    The old manifest is moved out last and the new one moved in first. So ``directory`` never mixes
    two runs, and its result files are old exactly while the new manifest is still pending.
    """
    swap = directory.resolve() / _SWAP_DIRECTORY
    new, old = swap / "new", swap / "old"
    if new.resolve() != new or old.resolve() != old:
        raise ValueError(f"{swap} contains a symbolic link, so skdimred did not write it.")
    with FileLock(swap / "lock"):
        pending = _list_result_files(new)[::-1]
        previous = _find_replaceable_files(directory, True, []) if new / MANIFEST in pending else []
        moves = [(path, old) for path in previous] + [(path, directory) for path in pending]
        _rename_or_roll_back([(path, parent / path.name) for path, parent in moves])
    return bool(moves)


def _rename_or_roll_back(renames: list[tuple[Path, Path]]) -> None:
    """Rename each (source, target) pair. On any exception, revert them in reverse order."""
    started = []
    try:
        for source, target in renames:
            if target.exists():
                raise FileExistsError(f"Cannot move {source} to {target}, which already exists.")
            started.append((source, target))
            source.rename(target)
    except BaseException:
        for source, target in reversed(started):
            if not source.exists():
                target.rename(source)
        raise
