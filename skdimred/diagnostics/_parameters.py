"""Validation of parameter tables and credible levels."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array


def check_parameter_table(values: Any, name: str, names: Any = None) -> pd.DataFrame:
    """Return ``values`` as a float64 DataFrame, which may contain NaN; 1-D is one parameter.

    ``name`` is the argument's name, for error messages. If ``names`` is given, those columns of a
    DataFrame are selected, in that order.
    """
    if isinstance(values, pd.Series):
        values = values.to_frame(values.name or "theta0")
    if np.ndim(values) not in (1, 2) or not np.size(values):
        raise ValueError(f"{name} must have shape (rows, parameters), not {np.shape(values)}.")
    if isinstance(values, pd.DataFrame):
        if names is None:
            names = values.columns
        elif not set(names) <= set(values.columns):
            raise ValueError(f"{name} has the parameters {list(values)}, not {list(names)}.")
        values = values[list(names)]
    table = check_array(
        values, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, input_name=name
    ).reshape(len(values), -1)
    if names is None:
        names = [f"theta{column}" for column in range(table.shape[1])]
    if table.shape[1] != len(names):
        raise ValueError(f"{name} has {table.shape[1]} parameters, not {len(names)}.")
    return pd.DataFrame(table, columns=names)


def attach_names(draws: Any, names: Any) -> Any:
    """Return ``draws`` as a DataFrame with the columns ``names``, or unchanged if that is None."""
    return draws if names is None else pd.DataFrame(draws, columns=names)


def check_matching_tables(tables: dict[str, Any]) -> list[pd.DataFrame]:
    """Validate tables of the same parameters. The first DataFrame sets column names and order."""
    named = (
        name for name, values in tables.items() if isinstance(values, pd.DataFrame | pd.Series)
    )
    first = next(named, next(iter(tables)))
    names = check_parameter_table(tables[first], first).columns
    return [check_parameter_table(values, name, names) for name, values in tables.items()]


def check_levels(levels: Any) -> list[float]:
    """Return the unique ``levels`` in increasing order; raise unless all are in (0, 1)."""
    levels = np.unique(np.asarray(levels, float))
    if not len(levels) or not np.all((levels > 0) & (levels < 1)):
        raise ValueError(f"levels must lie between 0 and 1, not {levels.tolist()}.")
    return levels.tolist()
