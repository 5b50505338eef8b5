"""Aliases for NumPy arrays of floats (`Array`), indices (`Index`) and booleans (`Mask`)."""

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Index = NDArray[np.intp]
type Mask = NDArray[np.bool_]
