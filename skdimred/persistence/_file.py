"""`save` and `load`."""

import os
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._io.archive import write_archive
from ._estimators import EstimatorDecoder, EstimatorEncoder
from ._migrations import FORMAT_VERSION
from ._reading import HEADER_KEY, open_model_archive


def save(estimator: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted estimator to one file, atomically.

    Parameters
    ----------
    estimator : estimator
        One of skdimred's, ``KMeans``, or a ``Pipeline`` of these. Code is not saved: of a module
        given as ``encoder`` only the weights are kept. ``callbacks``, ``checkpoint``, ``prior``
        and a Pipeline's ``memory`` are None after loading.
    path : str or path
        By convention it ends in ``.safetensors``. A file already there is replaced.

    Examples
    --------
    >>> import tempfile
    >>> from skdimred import ClassDiscovery, load, save
    >>> model = ClassDiscovery(2).fit([[0.0], [0.1], [5.0]])
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(model, f"{directory}/model.safetensors")
    ...     load(f"{directory}/model.safetensors").predict([[4.0]])
    array([1])
    """
    if not isinstance(estimator, BaseEstimator):
        raise TypeError(f"save takes an estimator and then a path, but got {estimator!r} first.")
    check_is_fitted(estimator)
    write_archive(path, HEADER_KEY, FORMAT_VERSION, estimator, EstimatorEncoder())


def load(path: str | os.PathLike, *, encoder: Any = None) -> Any:
    """Read an estimator that `save` wrote. No code is run, or imported by name, from the file.

    Parameters
    ----------
    path : str or path
    encoder : torch.nn.Module, optional
        Needed only if the model had an ``encoder`` or ``embedding`` of your own: a module of the
        same architecture. It is copied, and the copy gets the saved weights.

    Returns
    -------
    estimator
    """
    with open_model_archive(path) as archive:
        return EstimatorDecoder(archive, encoder).decode(archive.encoded)
