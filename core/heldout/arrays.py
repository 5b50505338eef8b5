"""Aliases for NumPy arrays of floats (`Array`), indices (`Index`) and booleans (`Mask`)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.float64]
type Index = NDArray[np.intp]
type Mask = NDArray[np.bool_]


class LazySequence[T](Sequence[T]):
    """Builds an item each time that it is read, so that large tables are not all held at once."""

    def __init__(self, build: Callable[[int], T], length: int) -> None:
        self._build, self._indices = build, range(length)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._build, self._indices[index]))
        return self._build(self._indices[index])
