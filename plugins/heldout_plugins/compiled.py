"""Numba compilation decorators and LLVM intrinsics."""

import ast
import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

_njit: Any = numba.njit
_FunctionCache: Any = FunctionCache
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


def compile_kernel[T: Callable[..., Any]](function: T) -> T:
    """Compile on first use, and cache the machine code if a directory is writable."""
    kernel = _njit(nogil=True, error_model="numpy")(function)
    # RuntimeError means that no cache directory is writable, and OSError that there is no source.
    with contextlib.suppress(RuntimeError, OSError):
        kernel._cache = _KernelCache(function)
    return cast(T, kernel)


class _KernelCache(_FunctionCache):  # type: ignore[misc]
    """numba's own key omits the functions and constants that a kernel takes from other modules."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source_digest = _hash_sources(function.__module__)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return *super()._index_key(signature, codegen), self._source_digest

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        if (overload := super().load_overload(signature, target_context)) is None:
            self._announce_compilation()
        return overload

    def _announce_compilation(self) -> None:
        """Explain the delay in a terminal. A marker file keeps other workers silent."""
        module_name = self._py_func.__module__
        if sys.__stderr__ is not None and sys.__stderr__.isatty():
            with contextlib.suppress(OSError):
                Path(self.cache_path, f"{module_name}.{self._source_digest}").touch(exist_ok=False)
                # The escape sequence erases the line of progress, which is then drawn below.
                message = f"Compiling {module_name.partition('.')[2]}, for the first run only."
                print(f"\r\x1b[K{message}", file=sys.__stderr__, flush=True)


@functools.cache
def _hash_sources(module_name: str) -> str:
    """Hash a module and every module of its package that it imports, directly or not."""
    digest, names = hashlib.sha256(), [module_name]
    for name in names:
        source, imports = _read_module(name)
        digest.update(source.encode())
        names.extend(imported for imported in imports if imported not in names)
    return digest.hexdigest()


@functools.cache
def _read_module(name: str) -> tuple[str, list[str]]:
    """Return a module's source, and the modules of its package that it imports by absolute name."""
    source, imports = inspect.getsource(sys.modules[name]), []
    for statement in ast.parse(source).body:
        match statement:
            case ast.Import(names=aliases, is_lazy=0):
                imports += [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(parent), names=aliases, is_lazy=0):
                children = (f"{parent}.{alias.name}" for alias in aliases)
                imports += [child if child in sys.modules else parent for child in children]
    prefix = name.partition(".")[0] + "."
    return source, [imported for imported in imports if imported.startswith(prefix)]


def compile_inline[T: Callable[..., Any]](function: T) -> T:
    """Compile an inlined function without reference counting. `function` must not allocate."""
    options = {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
    return cast(T, _njit(error_model="numpy", **options)(function))


@_intrinsic
def count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    """Return the index of the lowest set bit of `word`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return word(word), generate_code


@_intrinsic
def count_set_bits(typing_context: Any, word: Any) -> Any:
    """Return the number of set bits in `word`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return word(word), generate_code


def _locate_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> list[Any]:
    """Return pointers to `target[i]` and `source[j]`, as vectors of four float64."""
    pointer_type, pointers = ir.VectorType(ir.DoubleType(), 4).as_pointer(), []
    for index in (0, 2):
        array = context.make_array(signature.args[index])(context, builder, arguments[index])
        row = context.cast(builder, arguments[index + 1], signature.args[index + 1], numba.uintp)
        pointers.append(builder.gep(builder.bitcast(array.data, pointer_type), [row]))
    return pointers


@_intrinsic
def copy_row(typing_context: Any, target: Any, i: Any, source: Any, j: Any) -> Any:
    """target[i] = source[j] as one vector move, for C-ordered float64 rows of four."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target_row, source_row = _locate_rows(context, builder, signature, arguments)
        builder.store(builder.load(source_row, align=8), target_row, align=8)
        return context.get_dummy_value()

    return numba.void(target, i, source, j), generate_code


@_intrinsic
def add_row(typing_context: Any, target: Any, i: Any, source: Any, j: Any) -> Any:
    """target[i] += source[j] as one vector addition, for C-ordered float64 rows of four."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target_row, source_row = _locate_rows(context, builder, signature, arguments)
        added = builder.fadd(builder.load(target_row, align=8), builder.load(source_row, align=8))
        builder.store(added, target_row, align=8)
        return context.get_dummy_value()

    return numba.void(target, i, source, j), generate_code


@_intrinsic
def prefetch_row(typing_context: Any, matrix: Any, i: Any) -> Any:
    """Prefetch the first cache line of matrix[i]."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        row = context.cast(builder, arguments[1], signature.args[1], numba.intp)
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        offset = builder.mul(row, builder.extract_value(array.strides, 0))
        function_type = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], function_type)
        address = builder.gep(builder.bitcast(array.data, byte), [offset])
        builder.call(prefetch, [address, flag(0), flag(3), flag(1)])
        return context.get_dummy_value()

    return numba.void(matrix, i), generate_code
