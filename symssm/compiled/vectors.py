"""Short rows of numbers taken a vector at a time. LLVM's own loops spend longer on their checks."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from symssm.compiled.packs import INDEX, Pack, PackMatrix, pick, spread, view

WIDTH = 8
_intrinsic: Any = intrinsic  # its stubs do not know that callers leave out the first argument


_VECTOR = Pack("Vector", [WIDTH])


@_intrinsic
def vectors(typing: Any, table: Any) -> Any:
    """A table in C order whose rows are whole vectors, as a matrix of them. The table must outlive it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix = view(context, builder, table, arguments[0])
        columns = builder.extract_value(matrix, 1)
        return builder.insert_value(matrix, builder.udiv(columns, columns.type(WIDTH)), 1)

    return PackMatrix.aligned(_VECTOR)(table), build


@_intrinsic
def filled(typing: Any, number: Any) -> Any:
    """A vector with one number throughout."""
    return _VECTOR(types.float64), lambda context, builder, _, arguments: _VECTOR.join(
        builder, [spread(builder, arguments[0], WIDTH)]
    )


@_intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of a vector's numbers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (rest,) = vector.split(builder, arguments[0])
        while half := rest.type.count // 2:
            rest = builder.fadd(pick(builder, rest, range(half)), pick(builder, rest, range(half, 2 * half)))
        return builder.extract_element(rest, INDEX(0))

    return types.float64(vector), build
