"""A number that carries its first and second derivatives through a kernel, in vector registers.

A jet's first vector is its value and gradient. At order 2, vector i is the derivative of the first
in parameter i, as far as the diagonal.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic, register_model

from symssm.compiled.packs import FUSE, INDEX, Pack, PackMatrix, PackModel, pick, spread, view


class Jet(Pack):
    def __init__(self, parameters: int, order: int) -> None:
        size = parameters + 1 if order else 1
        triangle = [min(size, i // 4 * 4 + 4) for i in range(1, size)]  # in whole registers
        super().__init__((size, *(triangle if order == 2 else ())), size)

    def multiply(self, builder: Any, left: list[Any], right: list[Any]) -> list[Any]:
        slopes = [_without_value(builder, vector) for vector in left]
        return [
            _sum_of_products(
                builder,
                width,
                [(left[0], 0, right[i]), (right[0], 0, slopes[i])]
                + ([(left[0], i, right[0]), (right[0], i, slopes[0])] if i else []),
            )
            for i, width in enumerate(self.widths)
        ]


register_model(Jet)(PackModel)


def _without_value(builder: Any, vector: Any) -> Any:
    if vector.type.count == 1:
        return None
    return builder.insert_element(vector, vector.type.element(0.0), INDEX(0))


def _sum_of_products(builder: Any, width: int, terms: list[tuple[Any, int, Any]]) -> Any:
    """The sum of source[lane] * vector over the terms, cut to a width."""
    total = None
    for source, lane, vector in terms:
        if vector is not None:
            factors = pick(builder, source, [lane] * width), pick(builder, vector, [*range(width)])
            term = builder.fmul(*factors, flags=FUSE)
            total = term if total is None else builder.fadd(total, term, flags=FUSE)
    return total


@intrinsic(prefer_literal=True)
def jets(typing: Any, array: Any, parameters: Any, order: Any) -> Any:
    """An array of shape (rows, columns, *jet) seen as a matrix of jets. The array must outlive it."""
    if not isinstance(order, types.IntegerLiteral):
        return None
    matrix = PackMatrix(Jet(parameters.literal_value, order.literal_value))
    return matrix(array, parameters, order), lambda context, builder, _, arguments: view(
        context, builder, array, arguments[0]
    )


@intrinsic
def value(typing: Any, jet: Any) -> Any:
    return types.float64(jet), lambda context, builder, _, arguments: builder.extract_element(
        builder.extract_value(arguments[0], 0), INDEX(0)
    )


@intrinsic
def through(typing: Any, jet: Any, result: Any, slope: Any, bend: Any) -> Any:
    """A function of a jet, given the function's value and two derivatives at the jet's value."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = jet.split(builder, arguments[0])
        slopes, bends = (spread(builder, number, jet.stride) for number in arguments[2:])
        bent = _without_value(builder, builder.fmul(bends, vectors[0]))
        rows = [
            _sum_of_products(
                builder, width, [(slopes, 0, vectors[i])] + ([(vectors[0], i, bent)] if i else [])
            )
            for i, width in enumerate(jet.widths)
        ]
        return jet.join(builder, [builder.insert_element(rows[0], arguments[1], INDEX(0)), *rows[1:]])

    return jet(jet, types.float64, types.float64, types.float64), build


@intrinsic
def outer(typing: Any, jet: Any) -> Any:
    """A jet of order 2 that holds the outer product of a jet's gradient as its second derivatives."""
    square = Jet(jet.stride - 1, 2)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.extract_value(arguments[0], 0)
        rows = [
            _sum_of_products(builder, width, [(first, i, first)]) for i, width in enumerate(square.widths)
        ]
        return square.join(builder, [square.vectors[0](None), *rows[1:]])

    return square(jet), build
