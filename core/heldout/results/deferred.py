"""Values that are computed on first use."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any


class Deferred[T]:
    """A function's result. Once it is computed, the function and all that it holds are released."""

    def __init__(self, compute: Callable[[], T]) -> None:
        self._compute: Callable[[], T] | None = compute

    def get_value(self) -> T:
        if self._compute is not None:
            self._value, self._compute = self._compute(), None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self.get_value(), "_compute": None}


class DeferredMapping[T](Mapping[str, T]):
    """A mapping whose keys are known, and whose values are all computed when one is needed."""

    def __init__(self, keys: Sequence[str], compute: Callable[[], Mapping[str, T]]) -> None:
        self._keys, self._values = keys, Deferred(compute)

    def __getitem__(self, key: str) -> T:
        return self._values.get_value()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"A mapping with the keys {', '.join(self)}"
