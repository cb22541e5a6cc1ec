"""Take a DataFrame, a Series, an array or a list as a table."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ambigp.io.messages import listing
from ambigp.io.tables.table import Table


def as_table(data: pd.DataFrame | pd.Series | ArrayLike, source: str, shapes: str) -> Table:
    """Values [N] or [N, C] as a table whose column names are distinct. No cell is changed.

    Args:
        data: The values.
        source: What messages call them.
        shapes: The shapes that the caller takes, as an error should name them.
    """
    if isinstance(data, pd.DataFrame):
        if not data.columns.is_unique:
            repeated = listing(data.columns[data.columns.duplicated()])
            raise ValueError(f"{source}: several columns are named {repeated}; rename them")
        return Table(data, source, origin="pandas")
    if isinstance(data, pd.Series):
        return Table(data.to_frame(0), source, named=False, origin="pandas", vector=True)
    # As objects, a list keeps its NaN from becoming the text "nan".
    array = np.asanyarray(data, dtype=object if isinstance(data, list | tuple) else None)
    if array.ndim not in (1, 2):
        raise ValueError(f"{source}: expected the shape {shapes}, not {array.shape}")
    if len(array.dtype.names or ()) > 1:
        raise ValueError(f"{source}: the array has named fields; pass it as a DataFrame")
    return Table(pd.DataFrame(array), source, named=False, origin="array", vector=array.ndim == 1)
