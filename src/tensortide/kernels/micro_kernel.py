"""The innermost step of a matrix product, whose sums stay in the processor's registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tensortide.kernels.vectors import LANE

HALF = LANE // 2
# So many registers of sums keep the multipliers busy, and leave AVX2 enough for the operands.
_ACCUMULATORS = 8


def _adding(height: int) -> Any:
    @intrinsic
    def add(_: Any, out: Any, left: Any, right: Any, i: Any, j: Any, inner: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            kinds, (top, column, count) = signature.args[:3], args[3:]
            arrays = [context.make_array(kinds[n])(context, builder, args[n]) for n in range(3)]
            vector = ir.VectorType(context.get_value_type(out.dtype), LANE)
            every_lane = ir.VectorType(ir.IntType(32), LANE)(None)

            def item(n: int, *place: Any) -> Any:
                return cgutils.get_item_pointer(context, builder, kinds[n], arrays[n], place)

            def lanes(n: int, row: Any) -> Any:
                return builder.bitcast(item(n, row, column), vector.as_pointer())

            register = 512 if "+avx512f" in context.codegen().magic_tuple()[2] else 256
            at_once = min(height, _ACCUMULATORS * register // (LANE * out.dtype.bitwidth))
            for first in range(0, height, at_once):
                rows = [builder.add(top, top.type(first + n)) for n in range(at_once)]
                starts = (builder.load(lanes(0, row), align=4, typ=vector) for row in rows)
                sums = [cgutils.alloca_once_value(builder, start) for start in starts]
                with cgutils.for_range(builder, count) as loop:
                    shared = builder.load(lanes(2, loop.index), align=4, typ=vector)
                    for row, held in zip(rows, sums, strict=True):
                        single = builder.load(item(1, row, loop.index))
                        spread = builder.insert_element(vector(None), single, ir.IntType(32)(0))
                        spread = builder.shuffle_vector(spread, spread, every_lane)
                        term = builder.fmul(spread, shared, flags=["contract"])
                        builder.store(
                            builder.fadd(builder.load(held), term, flags=["contract"]), held
                        )
                for row, held in zip(rows, sums, strict=True):
                    builder.store(builder.load(held), lanes(0, row), align=4)

        return types.none(out, left, right, types.int64, types.int64, types.int64), emit

    return add


add_block = _adding(LANE)
"""out[i:i+8, j:j+8] += left[i:i+8, :inner] @ right[:inner, j:j+8]. `left` may be transposed."""

add_half_block = _adding(HALF)
"""The same for four rows."""
