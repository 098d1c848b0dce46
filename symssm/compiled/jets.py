"""A number that carries its first and second derivatives through a kernel, in vector registers.

A jet's vectors are its value, then from order 1 its gradient, and at order 2 each row of its
Hessian as far as the diagonal. All but the value are padded to whole registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import register_model

from symssm.compiled.kernel import cgutils, intrinsic
from symssm.compiled.packs import INDEX, Pack, PackMatrix, PackModel, fused, pick, spread, view

Term = tuple[Any, int, Any]  # source[lane] * vector


class Jet(Pack):
    def __init__(self, parameters: int, order: int) -> None:
        self.parameters, self.order = parameters, order if parameters else 0
        lengths = [parameters, *range(1, parameters + 1)][: (0, 1, parameters + 1)[self.order]]
        widths = [-(-length // 4) * 4 for length in lengths]
        # LLVM carries a vector of any other width round a loop as single numbers.
        widths[:1] = [2 ** (width - 1).bit_length() for width in widths[:1]]
        super().__init__(f"Jet{parameters}Order{self.order}", [1, *widths])

    def multiply(self, builder: Any, left: list[Any], right: list[Any]) -> list[Any]:
        return self.multiply_add(builder, left, right, [None] * len(left))

    def multiply_add(self, builder: Any, left: list[Any], right: list[Any], base: list[Any]) -> list[Any]:
        terms = [[(left[0], 0, right[0])]]
        terms += [[(left[0], 0, y), (right[0], 0, x)] for x, y in zip(left[1:], right[1:], strict=True)]
        for i, row in enumerate(terms[2:]):
            row += [(left[1], i, right[1]), (right[1], i, left[1])]
        return self.summed(builder, terms, base)

    def summed(self, builder: Any, terms: list[list[Term]], base: list[Any]) -> list[Any]:
        """Each vector of the base, which may be None, plus its terms, which are cut to its width."""
        vectors = []
        for kind, row, total in zip(self.vectors, terms, base, strict=True):
            for source, lane, vector in row:
                factors = pick(builder, source, [lane] * kind.count), pick(builder, vector, range(kind.count))
                total = builder.fmul(*factors) if total is None else fused(builder, *factors, total)
            vectors.append(kind(None) if total is None else total)
        return vectors


register_model(Jet)(PackModel)


@intrinsic(prefer_literal=True)
def jets(typing: Any, array: Any, parameters: Any, order: Any) -> Any:
    """An array in the layout of machine.py, seen as a matrix of jets. The array must outlive it."""
    if not isinstance(order, types.IntegerLiteral):
        return None
    jet = Jet(parameters.literal_value, order.literal_value)
    side = jet.parameters + 1
    slots = [(0, 1), *((row * side + 1, min(width, side - 1)) for row, width in enumerate(jet.widths[1:]))]
    signature = PackMatrix(jet, slots, side**jet.order)(array, parameters, order)
    return signature, lambda context, builder, _, arguments: view(context, builder, array, arguments[0])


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
        terms = [[], *([(spread(builder, arguments[2], 1), 0, vector)] for vector in vectors[1:])]
        if jet.order == 2:
            bent = builder.fmul(spread(builder, arguments[3], jet.widths[1]), vectors[1])
            for i, row in enumerate(terms[2:]):
                row.append((vectors[1], i, bent))
        base = [spread(builder, arguments[1], 1), *[None] * len(vectors[1:])]
        return jet.join(builder, jet.summed(builder, terms, base))

    return jet(jet, types.float64, types.float64, types.float64), build


@intrinsic
def constant(typing: Any, like: Any, number: Any) -> Any:
    """A number without derivatives, of the kind that a matrix holds."""
    jet = like.pack
    return jet(like, types.float64), lambda context, builder, _, arguments: jet.join(
        builder, [spread(builder, arguments[1], 1), *(kind(None) for kind in jet.vectors[1:])]
    )


@intrinsic
def plus_outer(typing: Any, square: Any, jet: Any) -> Any:
    """A jet of order 2, with the outer product of another's gradient added to its Hessian."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        gradient = jet.split(builder, arguments[1])[-1]
        terms: list[list[Term]] = [[], [], *([(gradient, i, gradient)] for i in range(jet.parameters))]
        return square.join(builder, square.summed(builder, terms, square.split(builder, arguments[0])))

    return square(square, jet), build


@intrinsic
def differ(typing: Any, jet: Any, other: Any, share: Any) -> Any:
    """Whether two jets differ by more than a share, in their value or in any derivative."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        found = cgutils.false_bit
        for x, y in zip(*(jet.split(builder, each) for each in arguments[:2]), strict=True):
            ratio, most = builder.fdiv(builder.fsub(x, y), x), spread(builder, arguments[2], x.type.count)
            above = builder.fcmp_ordered(">", builder.fmul(ratio, ratio), builder.fmul(most, most))
            found = builder.or_(
                found, cgutils.is_not_null(builder, builder.bitcast(above, ir.IntType(x.type.count)))
            )
        return found

    return types.boolean(jet, other, types.float64), build
