"""A factor row as one LLVM vector, which LLVM lowers to whatever registers the CPU has.

Vectors take + - * / with each other and with scalars. Their width is part of a kernel's type: it
comes from a `lanes` argument, a tuple with one element per 8 columns. That lets numba keep one
compiled version per width on disk. Matrices must be C-contiguous, and nothing checks bounds.
"""

import operator
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANE = 8
_CACHE_LINE = 64
# Rows that take no more lines than this stay near the core, and prefetching them only costs.
_CACHED_LINES = 2**13
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Vector({dtype}x{width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def _address(context: Any, builder: Any, matrix_type: Any, matrix: Any, i: Any, j: Any) -> Any:
    array = context.make_array(matrix_type)(context, builder, matrix)
    columns = builder.extract_value(array.shape, 1)
    return builder.gep(array.data, [builder.add(builder.mul(i, columns), j)])


def _load(context: Any, builder: Any, address: Any, vector: Vector) -> Any:
    kind = context.get_value_type(vector)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=4, typ=kind)


def _convert(context: Any, builder: Any, value: Any, source: Vector, dtype: Any) -> Any:
    if dtype == source.dtype:
        return value
    convert = builder.fpext if dtype == types.float64 else builder.fptrunc
    return convert(value, context.get_value_type(Vector(dtype, source.width)))


def _splat(context: Any, builder: Any, value: Any, scalar: Any, vector: Vector) -> Any:
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    element = context.cast(builder, value, scalar, vector.dtype)
    first = builder.insert_element(empty, element, _I32(0))
    return builder.shuffle_vector(
        first, first, ir.Constant(ir.VectorType(_I32, vector.width), None)
    )


@intrinsic
def zeros(_: Any, matrix: Any, lanes: Any) -> Any:
    """A vector of zeros in the matrix's dtype."""
    vector = Vector(matrix.dtype, LANE * len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(vector), None)

    return vector(matrix, lanes), emit


@intrinsic
def load(_: Any, matrix: Any, i: Any, j: Any, lanes: Any) -> Any:
    """The vector that starts at matrix[i, j]."""
    vector = Vector(matrix.dtype, LANE * len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _load(context, builder, _address(context, builder, matrix, *args[:3]), vector)

    return vector(matrix, types.int64, types.int64, lanes), emit


@intrinsic
def store(_: Any, matrix: Any, i: Any, j: Any, vector: Any) -> Any:
    """Write the vector from matrix[i, j] on, rounded to the matrix's dtype."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        value = _convert(context, builder, args[3], vector, matrix.dtype)
        address = _address(context, builder, matrix, *args[:3])
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=4)

    return types.none(matrix, types.int64, types.int64, vector), emit


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """The vector in float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], vector, types.float64)

    return Vector(types.float64, vector.width)(vector), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the elements, added in the same order on every CPU."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def part(value: Any, start: int, count: int) -> Any:
            mask = ir.Constant(ir.VectorType(_I32, count), list(range(start, start + count)))
            return builder.shuffle_vector(value, value, mask)

        value, count = part(args[0], 0, LANE), LANE
        for start in range(LANE, vector.width, LANE):
            value = builder.fadd(value, part(args[0], start, LANE))
        while count > 1:
            count //= 2
            value = builder.fadd(part(value, 0, count), part(value, count, count))
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), emit


def _indexed_rows(context: Any, builder: Any, signature: Any, args: Any, width: int) -> list[Any]:
    """The address of matrices[k][indices[entry, k]] for each k."""
    matrices, indices = signature.args[:2]
    entry = args[2]
    index_data = context.make_array(indices)(context, builder, args[1]).data
    addresses = []
    for k, matrix in enumerate(cgutils.unpack_tuple(builder, args[0])):
        position = builder.add(builder.mul(entry, entry.type(len(matrices))), entry.type(k))
        row = builder.zext(builder.load(builder.gep(index_data, [position])), entry.type)
        data = context.make_array(matrices[k])(context, builder, matrix).data
        addresses.append(builder.gep(data, [builder.mul(row, entry.type(width))]))
    return addresses


@intrinsic
def product(_: Any, matrices: Any, indices: Any, entry: Any, lanes: Any) -> Any:
    """The element-wise product of the rows matrices[k][indices[entry, k]]; indices are uint32."""
    vector = Vector(matrices[0].dtype, LANE * len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, *rest = _indexed_rows(context, builder, signature, args, vector.width)
        value = _load(context, builder, first, vector)
        for address in rest:
            value = builder.fmul(value, _load(context, builder, address, vector))
        return value

    return vector(matrices, indices, types.int64, lanes), emit


def _prefetch_line(builder: Any, address: Any, offset: int, writing: bool) -> None:
    pointer = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    line = builder.gep(builder.bitcast(address, pointer), [_I32(offset)])
    builder.call(function, [line, _I32(int(writing)), _I32(3), _I32(1)])


@intrinsic
def prefetch_ahead(_: Any, matrices: Any, indices: Any, entry: Any, lanes: Any) -> Any:
    """Start to fetch the rows that `product` will read some entries after this one."""
    width = LANE * len(lanes)
    offsets = range(0, width * matrices[0].dtype.bitwidth // 8, _CACHE_LINE)
    # Far enough to hide main memory, and near enough for the rows to stay in the first cache.
    distance = 16 + 96 // len(offsets)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def length(kind: Any, array: Any) -> Any:
            return builder.extract_value(context.make_array(kind)(context, builder, array).shape, 0)

        rows = reduce(builder.add, map(length, matrices, cgutils.unpack_tuple(builder, args[0])))
        are_many = builder.icmp_signed(">", rows, rows.type(_CACHED_LINES // len(offsets)))
        ahead = builder.add(args[2], rows.type(distance))
        exists = builder.icmp_signed("<", ahead, length(indices, args[1]))
        with builder.if_then(builder.and_(are_many, exists)):
            for address in _indexed_rows(context, builder, signature, [*args[:2], ahead], width):
                for offset in offsets:
                    _prefetch_line(builder, address, offset, writing=False)

    return types.none(matrices, indices, types.int64, lanes), emit


@intrinsic
def prefetch_item(_: Any, array: Any, position: Any) -> Any:
    """Start to fetch `array.flat[position]`, for writing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        _prefetch_line(builder, builder.gep(data, [args[1]]), 0, writing=True)

    return types.none(array, types.int64), emit


def _define(python_operators: tuple[Any, ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, x: Any, y: Any) -> Any:
        vector = x if isinstance(x, Vector) else y

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            operands = [
                value if kind == vector else _splat(context, builder, value, kind, vector)
                for value, kind in zip(args, signature.args, strict=True)
            ]
            return getattr(builder, instruction)(*operands, flags=["contract"])

        return vector(x, y), emit

    def choose(x, y):  # type: ignore[no-untyped-def]  # numba compares it with the lambda's
        vectors = {kind for kind in (x, y) if isinstance(kind, Vector)}
        if len(vectors) == 1 and all(isinstance(kind, Vector | types.Number) for kind in (x, y)):
            return lambda x, y: apply(x, y)
        return None

    for python_operator in python_operators:
        overload(python_operator, jit_options={"forceinline": True})(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub, operator.isub), "fsub")
_define((operator.mul, operator.imul), "fmul")
_define((operator.truediv, operator.itruediv), "fdiv")
