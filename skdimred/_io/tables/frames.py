"""Converting other libraries' data frames to pandas."""

from typing import Any

import narwhals
import pandas as pd


def convert_to_pandas(value: Any) -> Any:
    """Return a polars, pyarrow or astropy table as a DataFrame, and anything else unchanged."""
    if isinstance(value, pd.DataFrame):
        return value
    if hasattr(type(value), "colnames"):  # astropy, which narwhals does not support
        return value.to_pandas(index=False)
    if not narwhals.dependencies.is_into_dataframe(value):
        return value
    # Column by column, since polars' own conversion requires pyarrow.
    columns = narwhals.from_native(value, eager_only=True).iter_columns()
    return pd.DataFrame({column.name: _convert_column(column) for column in columns})


def _convert_column(column: narwhals.Series) -> Any:
    # NumPy would round integers with missing values to float64, and store booleans as objects.
    is_exact = column.dtype.is_integer() or column.dtype == narwhals.Boolean
    return pd.array(column.to_list()) if is_exact and column.null_count() else column.to_numpy()
