"""Search by example."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin
from sklearn.utils import check_array, check_scalar
from sklearn.utils.extmath import row_norms
from sklearn.utils.validation import check_is_fitted, validate_data

from ._arrays.out_of_core import is_out_of_core
from ._io.tables import convert_to_pandas
from ._search_table import Filters, SearchTable
from ._utils.fitting import open_fit_task
from ._utils.sklearn_private import HasMethods
from ._validation.arrays import check_array_like

_FLOAT_DTYPES = [np.float64, np.float32]
_FLOAT32_SQUARABLE_RANGE = (1e-12, 1e12)


class SimilarityIndex(CallbackSupportMixin, BaseEstimator):
    """Find the rows nearest to an id, a GPS time or a new sample.

    The search is exact, by Euclidean distance. Ties are returned in the order of ``X``.

    Parameters
    ----------
    transformer : fitted transformer, optional
        Embeds the samples given to `fit` and `query`, and is never refitted. If None, they
        must be embeddings.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The vectors that are searched.
    squared_norms_ : ndarray of shape (n_samples,)
        Their squared Euclidean norms.
    metadata_ : DataFrame
        One row for each vector, indexed by its id as a string.

    Examples
    --------
    >>> from skdimred import SimilarityIndex
    >>> index = SimilarityIndex().fit(
    ...     [[0, 0], [1, 0], [3, 4]], ids=["a", "b", "c"], metadata={"detector": ["H1", "H1", "L1"]}
    ... )
    >>> index.query_id("a")
      id  distance detector
    0  b       1.0       H1
    1  c       5.0       L1
    >>> index.query([3, 0], 1, where={"detector": "L1"})
      id  distance detector
    0  c       4.0       L1
    """

    _parameter_constraints: ClassVar[dict] = {"transformer": [HasMethods("transform"), None]}

    def __init__(self, transformer: Any = None) -> None:
        self.transformer = transformer

    def fit(self, X: Any, y: Any = None, *, ids: Any = None, metadata: Any = None) -> Self:
        """Index the rows of ``X``.

        Parameters
        ----------
        X : array-like
            Samples for the transformer, or embeddings of shape (n_samples, n_components).
        y : None
            Ignored. To see labels in the results, make them a column of ``metadata``.
        ids : array-like of shape (n_samples,), optional
            A unique id for each row, compared as strings. By default, the ``id`` column of
            ``metadata``, or else the row indices.
        metadata : DataFrame or dict of columns, optional
            Columns to return and filter by, in the order of ``X``. `query_time` needs ``gps_time``.

        Returns
        -------
        self
        """
        with open_fit_task(self, X, y):
            X = check_array_like(X)
            vectors = X if self.transformer is None else self.transformer.transform(X)
            vectors = np.asarray(vectors) if is_out_of_core(vectors) else vectors
            embedding = check_array(
                vectors, dtype=_FLOAT_DTYPES, order="C", copy=True, estimator=self
            )
            low, high = _FLOAT32_SQUARABLE_RANGE
            if not low < max(embedding.max(), -embedding.min()) < high:
                embedding = embedding.astype(np.float64, copy=False)
            self.metadata_ = _index_metadata(metadata, ids, len(embedding))
            self.embedding_ = embedding
            self.squared_norms_ = row_norms(embedding, squared=True)
            if self.transformer is None:
                validate_data(self, X, skip_check_array=True)
        return self

    def query(self, sample: Any, n_neighbors: int = 10, *, where: Filters = None) -> pd.DataFrame:
        """Find the rows nearest to a new sample.

        Parameters
        ----------
        sample : array-like
            One sample, shaped like ``X[0]``.
        n_neighbors : int, default=10
            The maximum number of rows to return.
        where : dict, optional
            Maps a metadata column to a condition: a value, a list of values, or a
            ``slice(low, high)``, which includes both ends. None matches a missing value.

        Returns
        -------
        DataFrame
            The ``id``, ``distance`` and metadata of each row found, the nearest first.
        """
        table = self._get_table()
        check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1)
        check_array_like(sample, "sample")
        batch = sample.to_frame().T if isinstance(sample, pd.Series) else np.asarray(sample)[None]
        if self.transformer is not None:
            vector = check_array(self.transformer.transform(batch))[0]
        elif batch.ndim == 2:
            vector = validate_data(self, batch, reset=False)[0]
        else:
            raise ValueError(
                f"sample must be one embedding, of shape {self.embedding_.shape[1:]}, not "
                f"{batch.shape[1:]}. To search by image, give the index a transformer."
            )
        return table.find_nearest(vector, n_neighbors, table.compute_filter_mask(where))

    def query_id(self, id: Any, n_neighbors: int = 10, *, where: Filters = None) -> pd.DataFrame:
        """Find the other rows nearest to an indexed one.

        Parameters
        ----------
        id : str or int
            The row's id.
        n_neighbors, where
            As in `query`.

        Returns
        -------
        DataFrame
            As from `query`.
        """
        check_scalar(n_neighbors, "n_neighbors", Integral, min_val=1)
        return self._get_table().query_id(id, n_neighbors, where)

    def query_time(
        self,
        gps_time: float,
        n_neighbors: int = 10,
        *,
        where: Filters = None,
        tolerance: float = 1.0,
    ) -> pd.DataFrame:
        """Find the other rows nearest to the glitch at a GPS time.

        Parameters
        ----------
        gps_time, tolerance
            As in `id_at`.
        n_neighbors, where
            As in `query`.

        Returns
        -------
        DataFrame
            As from `query`.
        """
        return self.query_id(self.id_at(gps_time, tolerance=tolerance), n_neighbors, where=where)

    def id_at(self, gps_time: float, *, tolerance: float = 1.0) -> str:
        """Return the id of the glitch at a GPS time; raise if several detectors have one.

        Parameters
        ----------
        gps_time : float
            In seconds.
        tolerance : float, default=1.0
            The maximum time difference, in seconds.

        Returns
        -------
        str
            The id of the glitch that is closest in time.
        """
        return self._get_table().find_id_at(gps_time, tolerance)

    def _get_table(self) -> SearchTable:
        check_is_fitted(self)
        return SearchTable(self.embedding_, self.squared_norms_, self.metadata_)


def _index_metadata(metadata: Any, ids: Any, n_rows: int) -> pd.DataFrame:
    table = (
        pd.DataFrame(index=range(n_rows))
        if metadata is None
        else pd.DataFrame(convert_to_pandas(metadata))
    )
    ids = table.get("id", range(n_rows)) if ids is None else ids
    ids = np.asarray(ids) if is_out_of_core(ids) else ids
    for name, values in {"metadata": table, "ids": ids}.items():
        if len(values) != n_rows:
            raise ValueError(f"X has {n_rows} rows but {name} has {len(values)}.")
    if "distance" in table:
        raise ValueError("Rename the metadata's 'distance' column: results have one of that name.")
    index = pd.Index([id.decode() if isinstance(id, bytes) else str(id) for id in ids], name="id")
    if not index.is_unique:
        raise ValueError(f"ids must be unique, but {index[index.duplicated()][0]!r} repeats.")
    return table.drop(columns="id", errors="ignore").set_axis(index).copy()
