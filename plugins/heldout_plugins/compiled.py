"""Numba compilation decorators and LLVM intrinsics."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.extending import intrinsic

_njit: Any = numba.njit
_intrinsic: Callable[[Any], Callable[..., Any]] = intrinsic


def compile_kernel[T: Callable[..., Any]](function: T) -> T:
    """Compile on first use, and cache the machine code if a directory is writable."""
    kernel = _njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # numba's error when no cache directory is writable
        kernel.enable_caching()
    return cast(T, kernel)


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
