"""Names for the kinds of NumPy array that all the packages pass around."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
"""Real numbers in double precision."""

type Indices = NDArray[np.intp]
"""Positions along an axis of another array."""

type Codes = NDArray[np.intp]
"""Classes, items or annotators, each given by its number from 0."""

type Flags = NDArray[np.bool_]
"""Yes or no for each element."""
