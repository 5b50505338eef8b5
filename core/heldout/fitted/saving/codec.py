"""Conversion between a tree of savable objects and JSON with one buffer of array data.

None, booleans, integers, finite floats, strings and lists are themselves in JSON. Any other value
is an object whose first key is its tag. Arrays occupy the buffer in the order in which they occur.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from heldout.adapters.estimators.components import is_estimator
from heldout.errors import SettingsError
from heldout.state import (
    create_from_state,
    format_class_name,
    get_state,
    get_stored_name,
    is_savable,
)
lazy from heldout.fitted.saving import estimators

# A migration gives this name to a field that no longer exists, whose arrays must still be read.
DISCARDED_FIELD = "(discarded)"
_DTYPE_PATTERN = re.compile(r"\|[biu]1|<[iuf][248]")


class Encoder:
    """Encodes values, and collects what they need besides JSON.

    Attributes:
        buffer: The bytes of the arrays.
        class_names: The savable classes that occurred.
    """

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.class_names: set[str] = set()

    def encode(self, value: Any) -> Any:
        """Return `value` as JSON data. Raises `SettingsError` if any part is not savable."""
        if is_savable(type(value)):
            return self._encode_instance(value)
        match value:
            case np.str_():
                return str(value)
            case np.generic():
                return {"scalar": self._encode_array(np.asarray(value))}
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case _ if value is None or type(value) in (bool, int, float, str):
                return value
            case np.ndarray() if type(value) is np.ndarray:
                return {"array": self._encode_array(value)}
            case bytes() | bytearray():
                self.buffer += value
                return {"bytes": len(value)}
            case list():
                return [self.encode(item) for item in value]
            case tuple() | range() if not hasattr(value, "_fields"):
                return {"tuple": self.encode(list(value))}
            case Mapping():
                return {"mapping": [[self.encode(k), self.encode(v)] for k, v in value.items()]}
        if is_estimator(value):
            return {"estimator": self.encode(estimators.dump_estimator(value))}
        raise SettingsError(
            f"It holds an object of class {format_class_name(type(value))}, which is not savable. "
            "A model opts in with get_state() and from_state(), or with @heldout.savable; a "
            "function cannot be saved."
        )

    def _encode_instance(self, value: Any) -> Any:
        self.class_names.add(name := get_stored_name(type(value)))
        state = get_state(value)
        if not isinstance(state, Mapping) or not all(isinstance(key, str) for key in state):
            raise SettingsError(f"get_state() of {name} must return a mapping with string keys.")
        return {"class": name, "state": {key: self.encode(item) for key, item in state.items()}}

    def _encode_array(self, array: np.ndarray[Any, Any]) -> list[Any]:
        dtype = array.dtype.newbyteorder("<")
        if not _DTYPE_PATTERN.fullmatch(dtype.str):
            raise SettingsError(
                f"It holds an array of dtype {array.dtype}. Only booleans, integers and floats "
                "are savable in arrays; use a list."
            )
        # The memory order is kept, because it decides the order of a matrix product's sums.
        array = array.astype(dtype, order="K")
        order = "F" if np.isfortran(array) else "C"
        self.buffer += array.tobytes("F" if order == "F" else "C")
        return [dtype.str, list(array.shape), order]


class Decoder:
    """The inverse of `Encoder`. `find_class` maps a name to a savable class, or raises.

    Attributes:
        version_mismatch: A sentence, once it has met an estimator of another scikit-learn version.
    """

    def __init__(self, buffer: bytes | bytearray, find_class: Callable[[str], Any]) -> None:
        self._remaining = memoryview(buffer)
        self._find_class = find_class
        self.version_mismatch = ""

    def decode(self, data: Any) -> Any:
        """Return the value that `data` encodes. Invalid data raise any `Exception`."""
        match data:
            case list():
                return [self.decode(item) for item in data]
            case {"class": str(name), "state": dict(state)}:
                return self._decode_instance(self._find_class(name), state)
            case {"array": [str(dtype), list(shape), "C" | "F" as order]}:
                return self._decode_array(dtype, shape, order)
            case {"scalar": [str(dtype), [], _]}:
                return self._decode_array(dtype, [], "C")[()]
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"bytes": int(size)}:
                return bytes(self._read_bytes(size))
            case {"tuple": list(items)}:
                return tuple(self.decode(items))
            case {"mapping": list(pairs)}:
                return dict(self.decode(pairs))
            case {"estimator": content}:
                content = self.decode(content)
                self.version_mismatch = estimators.describe_version_mismatch(content)
                return estimators.load_estimator(content)
            case dict():
                raise ValueError(f"the entry with keys {list(data)[:3]} is malformed")
        return data

    def _decode_instance(self, cls: Any, data: dict[str, Any]) -> Any:
        state = {key: self.decode(item) for key, item in data.items()}
        state.pop(DISCARDED_FIELD, None)
        value = create_from_state(cls, state)
        if hasattr(value, "check_state"):
            value.check_state()
        return value

    def _decode_array(self, dtype: str, shape: list[Any], order: Any) -> np.ndarray[Any, Any]:
        if not _DTYPE_PATTERN.fullmatch(dtype) or not all(type(n) is int and n >= 0 for n in shape):
            raise ValueError(f"an array has dtype={dtype!r} and shape={shape[:4]}")
        values = np.frombuffer(self._read_bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype)
        return values.reshape(shape, order=order).astype(values.dtype.newbyteorder("="), order="K")

    def _read_bytes(self, size: int) -> memoryview:
        if not 0 <= size <= len(self._remaining):
            raise ValueError(f"an array needs {size:,} bytes, but {len(self._remaining):,} remain")
        content, self._remaining = self._remaining[:size], self._remaining[size:]
        return content
