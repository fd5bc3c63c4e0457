"""SciPy's BLAS and LAPACK, for kernels. They are called by name, so the kernels can be cached.

As in Fortran, a routine takes every argument by reference and sees each matrix transposed.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

PLAIN, TRANSPOSED, UPPER = b"NTU"


def _routine(library: str, name: str) -> Any:
    symbol = f"tensortide_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.{library}", name))

    @intrinsic
    def call(_: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            pointers = []
            for kind, value in zip(arguments, cgutils.unpack_tuple(builder, args[0]), strict=True):
                if isinstance(kind, types.Array):
                    address = context.make_array(kind)(context, builder, value).data
                else:
                    # A letter is the first byte of its number.
                    passed = types.int32 if isinstance(kind, types.Integer) else kind
                    number = context.cast(builder, value, kind, passed)
                    address = cgutils.alloca_once_value(builder, number)
                pointers.append(builder.bitcast(address, cgutils.voidptr_t))
            kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), pointers)

        return types.none(arguments), emit

    return call


# Each takes one tuple of its arguments.
dgemm = _routine("cython_blas", "dgemm")
dsyrk = _routine("cython_blas", "dsyrk")
dpotrf = _routine("cython_lapack", "dpotrf")
dpotri = _routine("cython_lapack", "dpotri")
