"""A factor row as one value, which LLVM lowers to whatever vector registers the CPU has.

Vectors take + - * / with each other and with scalars. Their width is part of a kernel's type: it
comes from a `lanes` argument, a tuple with one element per 8 columns. That lets numba keep one
compiled version per width on disk. Matrices must be C-contiguous, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANE = 8
_CACHE_LINE = 64
# Matrices of these many bytes stay in the core's caches. Prefetching from the second one only pays
# for wide rows, of which the processor looks ahead to few by itself.
_FIRST_CACHE, _SECOND_CACHE = 2**15, 2**18
_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        # LLVM makes slow code of a vector whose length is no power of two.
        self.lengths = [2**bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]
        super().__init__(f"Vector({dtype}x{width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        parts = [ir.VectorType(element, length) for length in vector.lengths]
        super().__init__(manager, vector, ir.LiteralStructType(parts))


def _parts(builder: Any, value: Any) -> list[Any]:
    return [builder.extract_value(value, i) for i in range(len(value.type.elements))]


def _by_part(builder: Any, operation: Callable[..., Any], *values: Any) -> Any:
    results = map(operation, *(_parts(builder, value) for value in values))
    return cgutils.make_anonymous_struct(builder, list(results))


def _part_addresses(builder: Any, address: Any, kind: Any) -> list[Any]:
    starts = accumulate((part.count for part in kind.elements), initial=0)
    return [
        builder.bitcast(builder.gep(address, [_I32(start)]), part.as_pointer())
        for start, part in zip(starts, kind.elements, strict=False)
    ]


def _address(context: Any, builder: Any, matrix_type: Any, matrix: Any, i: Any, j: Any) -> Any:
    array = context.make_array(matrix_type)(context, builder, matrix)
    columns = builder.extract_value(array.shape, 1)
    return builder.gep(array.data, [builder.add(builder.mul(i, columns), j)])


def _load(context: Any, builder: Any, address: Any, vector: Vector) -> Any:
    kind = context.get_value_type(vector)
    places = zip(_part_addresses(builder, address, kind), kind.elements, strict=True)
    parts = [builder.load(place, align=4, typ=part) for place, part in places]
    return cgutils.make_anonymous_struct(builder, parts)


def _convert(context: Any, builder: Any, value: Any, source: Vector, dtype: Any) -> Any:
    if dtype == source.dtype:
        return value
    convert = builder.fpext if dtype == types.float64 else builder.fptrunc
    element = context.get_value_type(dtype)
    return _by_part(
        builder, lambda part: convert(part, ir.VectorType(element, part.type.count)), value
    )


def _splat(context: Any, builder: Any, value: Any, scalar: Any, vector: Vector) -> Any:
    element = context.cast(builder, value, scalar, vector.dtype)
    single = builder.insert_element(ir.VectorType(element.type, 1)(ir.Undefined), element, _I32(0))
    masks = (ir.VectorType(_I32, length)(None) for length in vector.lengths)
    parts = [builder.shuffle_vector(single, single, mask) for mask in masks]
    return cgutils.make_anonymous_struct(builder, parts)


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
        places = _part_addresses(builder, address, value.type)
        for part, place in zip(_parts(builder, value), places, strict=True):
            builder.store(part, place, align=4)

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
        def cut(value: Any, start: int, count: int) -> Any:
            mask = ir.Constant(ir.VectorType(_I32, count), list(range(start, start + count)))
            return builder.shuffle_vector(value, value, mask)

        lanes = [
            cut(part, start, LANE)
            for part in _parts(builder, args[0])
            for start in range(0, part.type.count, LANE)
        ]
        value, count = reduce(builder.fadd, lanes), LANE
        while count > 1:
            count //= 2
            value = builder.fadd(cut(value, 0, count), cut(value, count, count))
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), emit


def _indexed_row(context: Any, builder: Any, signature: Any, args: Any, k: int) -> Any:
    """The address of matrices[k][indices[entry, k]], for the arguments of `product`."""
    (matrices, indices, _, lanes), entry = signature.args, args[2]
    index_data = context.make_array(indices)(context, builder, args[1]).data
    position = builder.add(builder.mul(entry, entry.type(len(matrices))), entry.type(k))
    row = builder.zext(builder.load(builder.gep(index_data, [position])), entry.type)
    matrix = context.make_array(matrices[k])(context, builder, builder.extract_value(args[0], k))
    return builder.gep(matrix.data, [builder.mul(row, entry.type(LANE * len(lanes)))])


@intrinsic
def product(_: Any, matrices: Any, indices: Any, entry: Any, lanes: Any) -> Any:
    """The element-wise product of the rows matrices[k][indices[entry, k]]; indices are uint32."""
    vector = Vector(matrices[0].dtype, LANE * len(lanes))

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rows = [
            _load(context, builder, _indexed_row(context, builder, signature, args, k), vector)
            for k in range(len(matrices))
        ]
        return _by_part(builder, lambda *parts: reduce(builder.fmul, parts), *rows)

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
    row_bytes = LANE * len(lanes) * matrices[0].dtype.bitwidth // 8
    offsets = range(0, row_bytes, _CACHE_LINE)
    # Far enough to hide main memory, and near enough for the rows to stay in the first cache.
    distance = max(128 // (len(offsets) * max(len(matrices), 2)), 4)
    cached = _FIRST_CACHE if len(offsets) > 2 else _SECOND_CACHE

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def length(kind: Any, array: Any) -> Any:
            return builder.extract_value(context.make_array(kind)(context, builder, array).shape, 0)

        ahead = builder.add(args[2], args[2].type(distance))
        exists = builder.icmp_signed("<", ahead, length(indices, args[1]))
        ahead = builder.select(exists, ahead, args[2])
        for k, matrix in enumerate(cgutils.unpack_tuple(builder, args[0])):
            rows = length(matrices[k], matrix)
            is_large = builder.icmp_signed(">", rows, rows.type(cached // row_bytes))
            with builder.if_then(is_large):
                address = _indexed_row(context, builder, signature, [*args[:2], ahead], k)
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
            operation = partial(getattr(builder, instruction), flags=["contract"])
            return _by_part(builder, operation, *operands)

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
