"""Numbers made of vector registers, and matrices of them, for use inside kernels.

LLVM does not vectorise a large loop body by itself. A pack is a few LLVM vectors that add and scale
as one number. They multiply lane by lane, unless a kind of pack says otherwise, as a jet does.
"""

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from symssm.compiled.kernel import AbstractTemplate, bare, cgutils, infer_global, intrinsic

DOUBLE, INDEX, WORD = ir.DoubleType(), ir.IntType(32), ir.IntType(64)
MOST_ON_STACK = 2**16  # bytes of one matrix
_ON_HEAP: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()  # by kernel being compiled


class Pack(types.Type):
    """A few vectors of the given widths."""

    def __init__(self, name: str, widths: list[int]) -> None:
        self.widths, self.vectors = widths, [ir.VectorType(DOUBLE, width) for width in widths]
        super().__init__(name)

    def split(self, builder: Any, value: Any) -> list[Any]:
        return [builder.extract_value(value, i) for i in range(len(self.widths))]

    def join(self, builder: Any, vectors: list[Any]) -> Any:
        return cgutils.make_anonymous_struct(builder, vectors)

    def multiply(self, builder: Any, left: list[Any], right: list[Any]) -> list[Any]:
        return _lane_by_lane("fmul")(self, builder, left, right)

    def multiply_add(self, builder: Any, left: list[Any], right: list[Any], base: list[Any]) -> list[Any]:
        return [fused(builder, *three) for three in zip(left, right, base, strict=True)]


class PackMatrix(types.Type):
    """A view of memory as a matrix of packs. It owns nothing, and checks no index.

    An entry takes `size` numbers. Each slot is where one vector starts, and how many lanes it stores.
    """

    def __init__(self, pack: Pack, slots: list[tuple[int, int]], size: int) -> None:
        self.pack, self.slots, self.size = pack, slots, size
        super().__init__(f"{pack.name}In{size}{'Whole' * ([width for _, width in slots] == pack.widths)}")

    @staticmethod
    def aligned(pack: Pack) -> "PackMatrix":
        ends = [0, *itertools.accumulate(max(width, min(4, max(pack.widths))) for width in pack.widths)]
        return PackMatrix(pack, list(zip(ends, pack.widths, strict=False)), ends[-1])


class PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.LiteralStructType(pack.vectors))


register_model(Pack)(PackModel)


@register_model(PackMatrix)
class _MatrixModel(models.PrimitiveModel):
    def __init__(self, manager: Any, matrix: PackMatrix) -> None:
        super().__init__(manager, matrix, ir.LiteralStructType([DOUBLE.as_pointer(), WORD]))


def pick(builder: Any, vector: Any, lanes: Iterable[int]) -> Any:
    """A vector of the chosen lanes of another, with 0 for those beyond its end."""
    chosen = [min(lane, vector.type.count) for lane in lanes]
    mask = ir.Constant(ir.VectorType(INDEX, len(chosen)), chosen)
    return builder.shuffle_vector(vector, ir.Constant(vector.type, None), mask)


def spread(builder: Any, number: Any, width: int) -> Any:
    """A vector with one number in every lane."""
    single = builder.insert_element(ir.Constant(ir.VectorType(DOUBLE, 1), ir.Undefined), number, INDEX(0))
    return pick(builder, single, [0] * width)


def fused(builder: Any, left: Any, right: Any, base: Any) -> Any:
    """left * right + base, in one instruction if the processor has it."""
    signature = ir.FunctionType(base.type, [base.type] * 3)
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.fmuladd.v{base.type.count}f64"
    )
    return builder.call(function, [left, right, base])


def view(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """The matrix over a C-ordered array whose first two axes are rows and columns."""
    fields = context.make_array(array_type)(context, builder, array)
    return cgutils.make_anonymous_struct(builder, [fields.data, builder.extract_value(fields.shape, 1)])


@intrinsic(prefer_literal=True)
def zeros(typing: Any, rows: Any, columns: Any, like: Any, room: Any = None) -> Any:
    """A matrix that LLVM may keep in registers. The kernel must end with `release`.

    Its size must be a constant, unless a constant `room` bounds it. With a room of 0, it may have any size.
    """
    matrix = PackMatrix.aligned(like.pack)
    bounds: list[Any] = [room] if isinstance(room, types.Integer) else [rows, columns]
    if not all(isinstance(bound, types.IntegerLiteral) for bound in bounds):
        return None
    most = math.prod(bound.literal_value for bound in bounds) * matrix.size

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        length = builder.mul(builder.mul(arguments[0], arguments[1]), WORD(8 * matrix.size))
        if 0 < 8 * most <= MOST_ON_STACK:
            with builder.goto_entry_block():
                memory = _on_stack(builder, most)
        else:
            memory = _call(builder, "malloc", cgutils.voidptr_t, length)
            _ON_HEAP.setdefault(builder, []).append(memory)
        cgutils.memset(builder, memory, length, 0)
        return cgutils.make_anonymous_struct(
            builder, [builder.bitcast(memory, DOUBLE.as_pointer()), arguments[1]]
        )

    return matrix(rows, columns, like, room or types.none), build


@intrinsic
def block(typing: Any, column: Any, first: Any, columns: Any) -> Any:
    """The entries of a column from the `first` on, seen as a matrix with so many columns."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offset = builder.mul(arguments[1], WORD(column.size))
        start = builder.gep(builder.extract_value(arguments[0], 0), [offset], inbounds=True)
        return cgutils.make_anonymous_struct(builder, [start, arguments[2]])

    return column(column, types.int64, types.int64), build


def _on_stack(builder: Any, size: int) -> Any:
    memory = builder.alloca(ir.ArrayType(DOUBLE, size))
    memory.align = 64
    # One aligned byte that LLVM cannot remove aligns the frame, or spills straddle cache lines.
    anchor = builder.alloca(ir.IntType(8))
    anchor.align = 64
    builder.asm(ir.FunctionType(ir.VoidType(), [anchor.type]), "", "r", [anchor], side_effect=True)
    return memory


def _call(builder: Any, name: str, result: Any, argument: Any) -> Any:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [argument.type]), name)
    return builder.call(function, [argument])


@intrinsic
def release(typing: Any) -> Any:
    """Frees the kernel's matrices that were too large for the stack."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for memory in _ON_HEAP.pop(builder, []):
            _call(builder, "free", ir.VoidType(), memory)
        return context.get_dummy_value()

    return types.none(), build


@intrinsic
def zero(typing: Any, like: Any) -> Any:
    """The number 0, of the kind that a matrix holds."""
    return like.pack(like), lambda *_: ir.Constant(ir.LiteralStructType(like.pack.vectors), None)


def _places(builder: Any, kind: PackMatrix, matrix: Any, index: Any) -> list[Any]:
    row, column = cgutils.unpack_tuple(builder, index, 2)
    entry = builder.add(builder.mul(row, builder.extract_value(matrix, 1)), column)
    first = builder.gep(
        builder.extract_value(matrix, 0), [builder.mul(entry, WORD(kind.size))], inbounds=True
    )
    return [
        builder.bitcast(
            builder.gep(first, [WORD(start)], inbounds=True), ir.VectorType(DOUBLE, width).as_pointer()
        )
        for start, width in kind.slots
    ]


def _define(operation: Any, signature: Callable[..., Any], *kinds: Any) -> Callable[[Any], Any]:
    """Registers an operator as plain instructions, which compiles faster than an overload."""

    @infer_global(operation)
    class Rule(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            fits = len(arguments) == len(kinds) and all(map(isinstance, arguments, kinds))
            return signature(*arguments) if fits else None

    return lower_builtin(operation, *kinds)


_PAIR = types.UniTuple(types.int64, 2)


@_define(operator.getitem, lambda matrix, _: matrix.pack(matrix, _PAIR), PackMatrix, types.BaseTuple)
def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pack, places = signature.return_type, _places(builder, signature.args[0], *arguments)
    loaded = zip((builder.load(place, align=8) for place in places), pack.widths, strict=True)
    return pack.join(builder, [pick(builder, vector, range(width)) for vector, width in loaded])


@_define(
    operator.setitem,
    lambda matrix, *_: types.none(matrix, _PAIR, matrix.pack),
    PackMatrix,
    types.BaseTuple,
    Pack,
)
def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    kind = signature.args[0]
    vectors, places = kind.pack.split(builder, arguments[2]), _places(builder, kind, *arguments[:2])
    for vector, place, (_, width) in zip(vectors, places, kind.slots, strict=True):
        builder.store(pick(builder, vector, range(width)), place, align=8)
    return context.get_dummy_value()


def _arithmetic(operation: Any, left: type, combine: Callable[..., list[Any]]) -> None:
    @_define(operation, lambda x, y: y(x, y), left, Pack)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pack = signature.return_type
        if left is Pack:
            first = pack.split(builder, arguments[0])
        else:
            first = [spread(builder, arguments[0], width) for width in pack.widths]
        return pack.join(builder, combine(pack, builder, first, pack.split(builder, arguments[1])))


def _lane_by_lane(instruction: str) -> Callable[..., list[Any]]:
    return lambda pack, builder, left, right: [
        getattr(builder, instruction)(x, y) for x, y in zip(left, right, strict=True)
    ]


for _plain, _in_place, _instruction in (
    (operator.add, operator.iadd, "fadd"),
    (operator.sub, operator.isub, "fsub"),
):
    _arithmetic(_plain, Pack, _lane_by_lane(_instruction))
    _arithmetic(_in_place, Pack, _lane_by_lane(_instruction))
_arithmetic(operator.mul, types.Float, _lane_by_lane("fmul"))
_arithmetic(operator.mul, Pack, lambda pack, *rest: pack.multiply(*rest))


@intrinsic
def plus(typing: Any, base: Any, factor: Any, other: Any) -> Any:
    """base + factor * other. Unlike the compiler's own fusing, it rounds alike wherever it is compiled."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, right = base.split(builder, arguments[0]), base.split(builder, arguments[2])
        if isinstance(factor, Pack):
            return base.join(
                builder, base.multiply_add(builder, base.split(builder, arguments[1]), right, start)
            )
        left = [spread(builder, arguments[1], width) for width in base.widths]
        return base.join(builder, Pack.multiply_add(base, builder, left, right, start))

    return base(base, factor if isinstance(factor, Pack) else types.float64, base), build


@bare
def series(terms: Any, row: int, column: int, apart: int, count: int, x: float) -> Any:
    """The sum of x**(k + 1) * terms[row + k * apart, column] over k < count."""
    total = terms[row + (count - 1) * apart, column]
    for k in range(count - 2, -1, -1):
        total = plus(terms[row + k * apart, column], x, total)
    return x * total


@intrinsic(prefer_literal=True)
def stack(typing: Any, count: Any, shape: Any) -> Any:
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
