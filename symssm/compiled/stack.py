"""Scratch arrays on a kernel's stack, where LLVM may keep them in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from symssm.compiled.packs import DOUBLE, WORD


def _stack(typing: Any, count: Any, shape: Any) -> Any:
    """An array of floats with room for a constant count of them. It must not outlive the kernel."""
    kind = types.Array(types.float64, len(shape), "C")

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.ArrayType(DOUBLE, count.literal_value))
        sizes, strides = cgutils.unpack_tuple(builder, arguments[1]), [WORD(8)]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        array = context.make_array(kind)(context, builder)
        first = builder.bitcast(memory, DOUBLE.as_pointer())
        context.populate_array(array, data=first, shape=sizes, strides=strides, itemsize=8, meminfo=None)
        return array._getvalue()

    return (kind(count, shape), build) if isinstance(count, types.IntegerLiteral) else None


stack: Any = intrinsic(prefer_literal=True)(_stack)
