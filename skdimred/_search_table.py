"""The queries of a similarity index. They import neither scikit-learn nor torch, for speed."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ._validation.labels import UNLABELLED_TEXT

Filters = Mapping[str, Any] | None


class SearchTable(NamedTuple):
    """The fitted attributes of a `SimilarityIndex`, whose methods document these."""

    embedding: NDArray
    squared_norms: NDArray
    metadata: pd.DataFrame

    def query_id(self, id: Any, n_neighbors: int, where: Filters) -> pd.DataFrame:
        ids, id = self.metadata.index, str(id)
        if id not in ids:
            similar_ids = ids[ids.str.contains(id.strip(), case=False, regex=False)]
            hint = (
                f"Did you mean {similar_ids[0]!r}?"
                if len(similar_ids)
                else f"They look like {ids[0]!r}."
            )
            raise ValueError(f"{id!r} is not one of the {len(ids):,} ids. {hint}")
        row, mask = ids.get_loc(id), self.compute_filter_mask(where)
        mask[row] = False
        return self.find_nearest(self.embedding[row], n_neighbors, mask)

    def find_id_at(self, gps_time: float, tolerance: float) -> str:
        try:
            gps_time = float(gps_time)
        except TypeError, ValueError:
            raise ValueError(f"{gps_time!r} is not a GPS time in seconds.") from None
        if not np.isfinite(gps_time):
            raise ValueError(f"{gps_time} is not a GPS time.")
        if "gps_time" not in self.metadata or self.metadata["gps_time"].isna().all():
            raise ValueError("The metadata has no gps_time to search by.")
        time_offsets = (self.metadata["gps_time"].astype(float) - gps_time).abs()
        matches = time_offsets[time_offsets <= tolerance].sort_values(kind="stable")
        if matches.empty:
            raise ValueError(
                f"No glitch is within {tolerance:g} s of {gps_time}. "
                f"The closest, {time_offsets.idxmin()!r}, is {time_offsets.min():,.3f} s away."
            )
        if "detector" in self.metadata:
            detectors = self.metadata["detector"][matches.index].dropna().drop_duplicates()
            if len(detectors) > 1:
                choices = " or ".join(f"{id!r} in {detector}" for id, detector in detectors.items())
                raise ValueError(f"{gps_time} could mean {choices}. Search by id.")
        return matches.index[0]

    def compute_filter_mask(self, where: Filters) -> NDArray[np.bool_]:
        mask = np.ones(len(self.metadata), dtype=bool)
        for name, condition in (where or {}).items():
            if name not in self.metadata:
                columns = ", ".join(map(str, self.metadata.columns)) or "none"
                raise ValueError(f"The metadata has no column {name!r}. It has: {columns}.")
            mask &= _match_condition(self.metadata[name], condition).to_numpy(
                dtype=bool, na_value=False
            )
        return mask

    def find_nearest(
        self, vector: NDArray, n_neighbors: int, mask: NDArray[np.bool_]
    ) -> pd.DataFrame:
        rows = self._find_candidates(vector, n_neighbors, np.flatnonzero(mask))
        distances = np.linalg.norm(self.embedding[rows] - vector.astype(np.float64), axis=1)
        order = np.argsort(distances, kind="stable")[:n_neighbors]
        results = self.metadata.iloc[rows[order]].reset_index()
        results.insert(1, "distance", distances[order])
        return results

    def _find_candidates(self, vector: NDArray, n: int, rows: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the ``rows`` that can be among the ``n`` nearest, using one matrix product."""
        if len(rows) <= n:
            return rows
        vector = vector.astype(self.embedding.dtype)
        # |x - v|² minus the constant |v|². It suffers cancellation, so add a rounding bound.
        scores = (self.squared_norms - self.embedding @ (2 * vector))[rows]
        scale = self.squared_norms.max() + vector @ vector
        rounding_bound = 4 * (len(vector) + 2) * np.finfo(vector.dtype).eps * scale
        return rows[scores <= np.partition(scores, n - 1)[n - 1] + rounding_bound]


def _match_condition(column: pd.Series, condition: Any) -> pd.Series:
    if isinstance(condition, tuple):
        raise TypeError(f"For {column.name!r}, pass a list of values or a slice, not a tuple.")
    if not isinstance(condition, slice):
        values = list(condition) if pd.api.types.is_list_like(condition) else [condition]
        return _match_values(column, values)
    matches = column.notna()
    if condition.start is not None:
        matches &= column >= condition.start
    if condition.stop is not None:
        matches &= column <= condition.stop
    return matches


def _match_values(column: pd.Series, values: list[Any]) -> pd.Series:
    """Match ``values``, treating a number as equal to its string and all unlabelled markers too."""
    include_missing = any(map(pd.isna, values))
    if column.name == "label" and any(map(_is_unlabelled, values)):
        include_missing, values = True, [*values, *filter(_is_unlabelled, column.unique())]
    if pd.api.types.is_numeric_dtype(column):
        texts = pd.Series([value for value in values if isinstance(value, str)])
        converted = list(pd.to_numeric(texts, errors="coerce").dropna())
    else:
        converted = [str(value) for value in values if isinstance(value, Integral)]
    return column.isin(values + converted) | (include_missing and column.isna())


def _is_unlabelled(label: Any) -> bool:
    return str(label).strip().lower() in UNLABELLED_TEXT
