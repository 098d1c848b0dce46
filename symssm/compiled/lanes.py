"""Two kinds of pack that multiply lane by lane.

Lanes stand for several pieces of a series, so that their recursions run side by side. Vectors take short rows
of numbers a few at a time, where LLVM's own loops would spend longer on their checks.
"""

from typing import Any

from llvmlite import ir
from numba import types

from symssm.compiled.kernel import LANES, intrinsic
from symssm.compiled.packs import INDEX, WORD, Pack, PackMatrix, pick, spread, view

_LANES = Pack(f"Lanes{LANES}", [LANES])

WIDTH = 8


_VECTOR = Pack("Vector", [WIDTH])


@intrinsic
def lanes(typing: Any, array: Any) -> Any:
    """An array of shape (rows, columns, LANES) seen as a matrix. The array must outlive it."""
    return PackMatrix.aligned(_LANES)(array), lambda context, builder, _, arguments: view(
        context, builder, array, arguments[0]
    )


@intrinsic
def everywhere(typing: Any, number: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float64), lambda context, builder, _, arguments: _LANES.join(
        builder, [spread(builder, arguments[0], LANES)]
    )


@intrinsic
def gather(typing: Any, table: Any, row: Any, column: Any, apart: Any) -> Any:
    """table[row + lane * apart, column] in each lane, for a table in C order."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix = view(context, builder, table, arguments[0])
        data, columns = builder.extract_value(matrix, 0), builder.extract_value(matrix, 1)
        vector = ir.Constant(_LANES.vectors[0], ir.Undefined)
        for lane in range(LANES):
            line = builder.add(arguments[1], builder.mul(arguments[3], WORD(lane)))
            place = builder.gep(data, [builder.add(builder.mul(line, columns), arguments[2])], inbounds=True)
            vector = builder.insert_element(vector, builder.load(place), INDEX(lane))
        return _LANES.join(builder, [vector])

    return _LANES(table, types.int64, types.int64, types.int64), build


@intrinsic
def vectors(typing: Any, table: Any) -> Any:
    """A table in C order whose rows are whole vectors, as a matrix of them. The table must outlive it."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix = view(context, builder, table, arguments[0])
        columns = builder.extract_value(matrix, 1)
        return builder.insert_value(matrix, builder.udiv(columns, columns.type(WIDTH)), 1)

    return PackMatrix.aligned(_VECTOR)(table), build


@intrinsic
def filled(typing: Any, number: Any) -> Any:
    """A vector with one number throughout."""
    return _VECTOR(types.float64), lambda context, builder, _, arguments: _VECTOR.join(
        builder, [spread(builder, arguments[0], WIDTH)]
    )


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of a vector's numbers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (rest,) = vector.split(builder, arguments[0])
        while half := rest.type.count // 2:
            rest = builder.fadd(pick(builder, rest, range(half)), pick(builder, rest, range(half, 2 * half)))
        return builder.extract_element(rest, INDEX(0))

    return types.float64(vector), build
