"""Serialization of tasks and their data for other processes."""

import functools
import io
import pickle
import sys
import types
from typing import Any, Self, cast

import attrs
import cloudpickle
import numpy as np
from numpy.typing import NDArray

from heldout.errors import describe_error


@attrs.frozen(eq=False)
class Payload[T]:
    """A pickled object that the receiving task unpickles itself, and so can report errors for.

    Attributes:
        pickled: The pickle, without array contents.
        buffers: The array contents. joblib memory-maps the large ones instead of copying them.
    """

    pickled: bytes
    buffers: list[NDArray[np.uint8]]

    @classmethod
    def serialize(cls, value: T) -> Self:
        """Pickle `value`, including the code of modules that a worker could not import."""
        stream, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        try:
            _Pickler(stream, protocol=5, buffer_callback=buffers.append).dump(value)
        except Exception as error:
            raise pickle.PicklingError(describe_error(error)) from error
        return cls(stream.getvalue(), [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])

    def deserialize(self) -> T:
        """Rebuild the object."""
        try:
            return cast(T, pickle.loads(self.pickled, buffers=self.buffers))
        except Exception as error:
            raise pickle.UnpicklingError(describe_error(error)) from error


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.LazyImportType):  # a global of a function pickled by value
            return return_argument, (value.resolve(),)
        if isinstance(value, type | types.FunctionType):
            module = sys.modules.get(value.__module__)
            if isinstance(module, types.ModuleType) and _is_loaded_by_path(module):
                cloudpickle.register_pickle_by_value(module)
        return super().reducer_override(value)


def return_argument(value: object) -> object:
    """The identity function, importable by name in every process."""
    return value


@functools.cache
def _is_loaded_by_path(module: types.ModuleType) -> bool:
    """Whether a source module cannot be imported by its name, as when pytest loaded it."""
    if module.__name__ == "__main__" or not str(vars(module).get("__file__")).endswith(".py"):
        return False
    parts, search_path = module.__name__.split("."), None
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        specs = (finder.find_spec(name, search_path) for finder in sys.meta_path)
        if (spec := next(filter(None, specs), None)) is None:
            return True
        search_path = list(spec.submodule_search_locations or ())
    return False
