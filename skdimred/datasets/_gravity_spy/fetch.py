"""Download Gravity Spy's public training set."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import pooch
from sklearn.utils import Bunch

from .loading import check_durations, load_gravity_spy

_BASE_URL = "https://zenodo.org/records/1486046/files/"
_IMAGES_FILE = "trainingsetv1d1.h5"
_METADATA_FILE = "trainingset_v1d1_metadata.csv"
# The small file comes first, so that a moved record fails before 3 GB are downloaded.
_CHECKSUMS = {
    _METADATA_FILE: "md5:c16d135f5ad3f029a3ef32114e280e79",
    _IMAGES_FILE: "md5:a6665b4ebee7b4ea57164ee743c2bd11",
}


def fetch_gravity_spy(
    *,
    data_home: str | PathLike[str] | None = None,
    durations: float | Sequence[float] | None = None,
    download_if_missing: bool = True,
    verbose: bool = True,
) -> Bunch:
    """Load Gravity Spy's training set 1.1, downloading its 3.1 GB the first time.

    Its 7,966 glitches in 22 classes are the work of the Gravity Spy team and its Zooniverse
    volunteers, published under CC BY 4.0 as Zenodo record 1486046.

    Parameters
    ----------
    data_home : path-like, optional
        The download directory. By default, ``skdimred`` in the user's cache directory.
    durations : float or sequence of float, optional
        The views to load, out of 0.5, 1, 2 and 4 s. By default, all four.
    download_if_missing : bool, default=True
        If False, raise an error rather than use the network.
    verbose : bool, default=True
        Whether to show progress bars.

    Returns
    -------
    Bunch
        As `load_gravity_spy` returns it. Glitches with a blank view are in ``left_out``.

    Examples
    --------
    >>> glitches = fetch_gravity_spy()  # doctest: +SKIP
    >>> X, y = glitches.data, glitches.target  # doctest: +SKIP
    """
    if durations is not None:
        check_durations(durations)  # Fail before the download.
    directory = Path(data_home or pooch.os_cache("skdimred")).expanduser()
    cache = pooch.create(directory, base_url=_BASE_URL, registry=_CHECKSUMS)
    for name in _CHECKSUMS:
        try:
            cache.fetch(
                name,
                progressbar=verbose,
                downloader=None if download_if_missing else _reject_download,
            )
        except (OSError, ValueError) as error:
            raise OSError(
                f"Could not fetch {name}: {error}\n"
                f"Try again, or save {_BASE_URL}{name} in {directory} manually."
            ) from error
    return load_gravity_spy(
        directory / _IMAGES_FILE,
        labels=directory / _METADATA_FILE,
        durations=durations,
        verbose=verbose,
    )


def _reject_download(*_: object) -> None:
    raise OSError("it is missing or corrupt, and download_if_missing is False.")
