"""Pixels that hold no data: finding them where a file does not declare them, and filling them."""

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from ambigp.arrays import Flags
from ambigp.io.messages import inform, plural

_HIGHEST_FILL = -999  # others in use are -9999, -32768 and the least float
_APART = 2  # times the spread of the other values


def filled[T: np.generic](
    values: NDArray[T], name: str, declared: Flags | None = None
) -> tuple[NDArray[T], Flags | None]:
    """An image without gaps, so that they disturb neither their neighbours nor its range.

    Args:
        values: [..., C].
        name: What to call the image in the log.
        declared: Shaped like the `values`: where its file says that they are no data.

    Returns:
        The values, with each gap given the nearest value of the same channel; and the pixels [...]
        that hold no data in any channel, or None if there is no gap.
    """
    no_data = _fill_values(values) if declared is None else declared
    if no_data is None:
        return values, None
    completed = np.zeros_like(values)
    for channel in np.flatnonzero(~no_data.reshape(-1, values.shape[-1]).all(axis=0)):
        gaps = no_data[..., channel]
        nearest = distance_transform_edt(gaps, return_distances=False, return_indices=True)
        completed[..., channel] = (
            values[..., channel][*nearest] if gaps.any() else values[..., channel]
        )
    reason = "as declared" if declared is not None else f"being {values.min():g}"
    inform(name, f"took {plural(int(no_data.any(axis=-1).sum()), 'pixel')} for no data, {reason}")
    return completed, np.asarray(no_data.all(axis=-1))


def _fill_values(values: NDArray[np.generic]) -> Flags | None:
    """Where `values` hold a conventional fill: a large negative number, far below all the others.

    A value far above the others is left alone, since it may be an object that saturates the sensor.
    """
    lowest = float(values.min())
    if not -np.inf < lowest <= _HIGHEST_FILL:
        return None
    is_fill = np.asarray(values == values.min())
    if (other_values := values[~is_fill]).size:
        low, high = float(other_values.min()), float(other_values.max())
        if low <= _HIGHEST_FILL or low - lowest <= _APART * (high - low):
            return None
    return is_fill
