"""A SIMD vector type and intrinsics for Numba kernels, which LLVM lowers for any processor.

The `emit_` functions write LLVM IR, and `define_intrinsic` makes one callable from a kernel. `load` and
`store` need addresses that are multiples of `VECTOR_BYTES`: see `allocate_aligned`.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numpy.typing import DTypeLike

from recbench import Array

# Read from the features that Numba compiles for, because those are part of its cache key.
_HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")
VECTOR_BYTES = 64 if _HAS_AVX512 else 32
ACCUMULATOR_REGISTER_COUNT = 16 if _HAS_AVX512 else 10
_CACHE_LINE_BYTES = 64
_FMA_FLAGS = ("contract",)


def get_vector_type(element_type: Any) -> Any:
    """Return the LLVM type of a SIMD vector of `element_type`, which is float or double."""
    return ir.VectorType(element_type, VECTOR_BYTES // (4 if element_type == ir.FloatType() else 8))


class _SimdVector(types.Type):  # type: ignore[misc]
    """The Numba type of a SIMD vector of floating-point numbers."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"SimdVector({dtype})")


@extending.register_model(_SimdVector)
class _SimdVectorModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _SimdVector) -> None:
        super().__init__(manager, vector_type, get_vector_type(manager[vector_type.dtype].get_value_type()))


def define_intrinsic(emit: Callable[..., Any], *, returns_vector: bool = False) -> Any:
    """Make `emit(builder, *arguments)`, which writes LLVM IR, callable from a kernel as `f(*arguments)`.

    With `returns_vector`, the intrinsic returns a SIMD vector of its first argument's dtype.
    """

    def generate_code(context: Any, builder: Any, signature: Any, packed_arguments: Any) -> Any:
        values = cgutils.unpack_tuple(builder, packed_arguments[0])
        arguments = [
            context.make_array(type_)(context, builder, value) if isinstance(type_, types.Array) else value
            for type_, value in zip(signature.args[0], values, strict=True)
        ]
        return emit(builder, *arguments) or context.get_dummy_value()

    def infer_type(context: Any, *arguments: Any) -> Any:
        return_type = _SimdVector(arguments[0].dtype) if returns_vector else types.void
        return return_type(types.StarArgTuple.from_types(arguments)), generate_code

    return extending.intrinsic(infer_type)


def emit_vector_address(builder: Any, array: Any, *indices: Any) -> Any:
    """Emit a pointer to the vector that starts at `array[indices]`."""
    address = builder.bitcast(array.data, cgutils.voidptr_t)
    for index, stride in zip(indices, cgutils.unpack_tuple(builder, array.strides), strict=False):
        address = builder.gep(address, [builder.mul(index, stride)])
    return builder.bitcast(address, get_vector_type(array.data.type.pointee).as_pointer())


def emit_offset(builder: Any, index: Any, offset: int) -> Any:
    """Emit `index + offset`."""
    return builder.add(index, index.type(offset))


def emit_shuffle(builder: Any, first: Any, second: Any, mask: Sequence[int]) -> Any:
    """Emit a vector of the lanes that `mask` selects from `first` and `second`, concatenated."""
    return builder.shuffle_vector(first, second, ir.VectorType(cgutils.int32_t, len(mask))(list(mask)))


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    vector_type = get_vector_type(scalar.type)
    first = builder.insert_element(vector_type(None), scalar, cgutils.int32_t(0))
    return emit_shuffle(builder, first, first, [0] * vector_type.count)


def emit_load(builder: Any, array: Any, row: Any, column: Any) -> Any:
    """Emit a load of the aligned vector that starts at `array[row, column]`."""
    return builder.load(emit_vector_address(builder, array, row, column), align=VECTOR_BYTES)


def emit_store(builder: Any, array: Any, row: Any, column: Any, value: Any) -> None:
    """Emit a store of `value` to the aligned vector that starts at `array[row, column]`."""
    builder.store(value, emit_vector_address(builder, array, row, column), align=VECTOR_BYTES)


def _emit_unaligned_load(builder: Any, array: Any, row: Any, column: Any) -> Any:
    return builder.load(emit_vector_address(builder, array, row, column), align=1)


def _emit_unaligned_store(builder: Any, array: Any, row: Any, column: Any, value: Any) -> None:
    builder.store(value, emit_vector_address(builder, array, row, column), align=1)


def _emit_splat_constant(builder: Any, array: Any, scalar: Any) -> Any:
    """Emit a vector with the float64 `scalar` in every lane, at the precision of `array`."""
    return _emit_broadcast(builder, builder.fptrunc(scalar, array.data.type.pointee))


def _emit_vector_call(builder: Any, function_name: str, *operands: Any) -> Any:
    """Emit a call of the LLVM intrinsic `function_name`, whose operands and result have one vector type."""
    vector_type = operands[0].type
    name = f"llvm.{function_name}.v{vector_type.count}{vector_type.element.intrinsic_name}"
    function_type = ir.FunctionType(vector_type, [vector_type] * len(operands))
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), operands)


def _emit_rsqrt(builder: Any, value: Any) -> Any:
    return builder.fdiv(value.type([1.0] * value.type.count), _emit_vector_call(builder, "sqrt", value))


def _emit_fused_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Emit `a * b + c`. If `c` is a product too, it is the one that is rounded."""
    return _emit_vector_call(builder, "fmuladd", a, b, c)


def _emit_fused_multiply_subtract(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return _emit_fused_multiply_add(builder, a, b, builder.fneg(c))


def emit_splat(builder: Any, array: Any, row: Any, column: Any) -> Any:
    """Emit a vector with `array[row, column]` in every lane."""
    address = builder.bitcast(emit_vector_address(builder, array, row, column), array.data.type)
    return _emit_broadcast(builder, builder.load(address))


def emit_multiply_add(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Emit `total + a * b`, fused where the processor allows."""
    return builder.fadd(total, builder.fmul(a, b, flags=_FMA_FLAGS), flags=_FMA_FLAGS)


def emit_select_if_positive(builder: Any, value: Any, condition: Any) -> Any:
    """Emit `value` in the lanes where `condition` is positive or NaN, and zero elsewhere."""
    zero = value.type(None)
    return builder.select(builder.fcmp_unordered(">", condition, zero), value, zero)


def _define_operator(operation: Any, opcode: str) -> None:
    def generate_code(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return getattr(builder, opcode)(*operands, flags=_FMA_FLAGS)

    extending.type_callable(operation)(
        lambda _: lambda a, b: a if isinstance(a, _SimdVector) and a == b else None
    )
    extending.lower_builtin(operation, _SimdVector, _SimdVector)(generate_code)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
load = define_intrinsic(emit_load, returns_vector=True)
store = define_intrinsic(emit_store)
load_unaligned = define_intrinsic(_emit_unaligned_load, returns_vector=True)
store_unaligned = define_intrinsic(_emit_unaligned_store)
splat_constant = define_intrinsic(_emit_splat_constant, returns_vector=True)
rsqrt = define_intrinsic(_emit_rsqrt, returns_vector=True)
multiply_add = define_intrinsic(_emit_fused_multiply_add, returns_vector=True)
multiply_subtract = define_intrinsic(_emit_fused_multiply_subtract, returns_vector=True)
splat = define_intrinsic(emit_splat, returns_vector=True)
select_if_positive = define_intrinsic(emit_select_if_positive, returns_vector=True)


@extending.intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, table: Any, row: Any, column: Any) -> Any:
    """Prefetch the cache line of `table[row, column]` for reading."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(table)(context, builder, args[0])
        indices = [context.cast(builder, args[axis], signature.args[axis], types.intp) for axis in (1, 2)]
        address = cgutils.get_item_pointer(context, builder, table, array, indices)
        read_access, max_locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
        operands = [builder.bitcast(address, cgutils.voidptr_t), read_access, max_locality, data_cache]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, operands)

    return types.void(table, row, column), emit


def jit_inline[F: Callable[..., Any]](function: F) -> F:
    """Make `function` callable from kernels only. Without a Python entry point it compiles faster."""
    return cast(F, extending.register_jitable(function))


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an array of zeros that starts on a cache line boundary."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, dtype=np.uint8)
    return np.ndarray(shape, dtype, memory.data, offset=-memory.ctypes.data % _CACHE_LINE_BYTES)
