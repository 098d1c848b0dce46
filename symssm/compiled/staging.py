"""Python that runs once and leaves LLVM code: a `Number` writes an instruction for each operation on it.

numba spends about 5 ms on a statement, which is too slow for a filter that every model specialises anew.
Here Python's own `if` and `for` act while staging, and `when`, `loop` and `count` act in the compiled code.
Python floats mix freely with numbers, and a literal 0 drops the terms that it multiplies.

A number may carry its Taylor coefficients of order 1 and 2 along several directions, one in each vector lane.
A `Batch` uses the lanes for several plain values instead.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

Real: TypeAlias = Any  # a Number, a float, or where the code is not staged an array


class Kind(NamedTuple):
    """What derivatives a number carries."""

    order: int = 0
    lanes: int = 1

    @property
    def types(self) -> list[str]:
        return ["double", *[f"<{self.lanes} x double>"] * self.order]


PLAIN = Kind()


class _Code(threading.local):
    """The function that is being staged."""

    def begin(self) -> None:
        self.storage: list[str] = []
        self.lines: list[str] = []
        self.declared: dict[str, None] = {}
        self.numbers = itertools.count()

    def emit(self, instruction: str, where: list[str] | None = None) -> str:
        name = f"%v{next(self.numbers)}"
        (self.lines if where is None else where).append(f"{name} = {instruction}")
        return name

    def labels(self, count: int) -> list[str]:
        return [f"b{next(self.numbers)}" for _ in range(count)]

    def jump(self, target: str, then: str) -> None:
        self.lines += [f"br label %{target}", f"{then}:"]

    def branch(self, condition: Any, yes: str, no: str, then: str) -> None:
        self.lines += [f"br i1 {_truth(condition)}, label %{yes}, label %{no}", f"{then}:"]


_code = _Code()


def staged(function: Callable[..., None], tables: int) -> str:
    """The LLVM module of a function of some tables. Its `main` returns 0, unless it calls `leave`."""
    _code.begin()
    function(*(Table(f"%t{i}") for i in range(tables)))
    head = f"define i32 @main({', '.join(f'ptr noalias %t{i}' for i in range(tables))}) nounwind {{"
    return "\n".join([*_code.declared, head, *_code.storage, *_code.lines, "ret i32 0", "}"])


@dataclass(frozen=True)
class Flag:
    """The outcome of a comparison. Any comparison with NaN is false."""

    name: str
    width: int = 1  # of the batch that was compared

    def __and__(self, other: Any) -> Flag:
        return self._combined("and", other)

    def __or__(self, other: Any) -> Flag:
        return self._combined("or", other)

    def _combined(self, operation: str, other: Any) -> Flag:
        width = max(self.width, getattr(other, "width", 1))
        x, y = (_across(_truth(each), "i1", getattr(each, "width", 1), width) for each in (self, other))
        return Flag(_code.emit(f"{operation} {_typed('i1', width)} {x}, {y}"), width)

    __rand__, __ror__ = __and__, __or__

    def __bool__(self) -> bool:
        raise TypeError("A staged comparison has no value yet. Use `when` or `select`.")


def unless(condition: Any) -> Any:
    return condition._combined("xor", True) if isinstance(condition, Flag) else not condition


class Number:
    """`parts` are the operands that hold its value and its Taylor coefficients."""

    logarithm: Real = None  # where it is known to be an exponential
    width = 1

    def __init__(self, parts: Sequence[str], lanes: int = 1) -> None:
        self.parts, self.kind = list(parts), Kind(len(parts) - 1, lanes if len(parts) > 1 else 1)

    def __add__(self, other: Real) -> Real:
        return self if is_zero(other) else _sum("fadd", self, _number(other))

    def __sub__(self, other: Real) -> Real:
        return self if is_zero(other) else _sum("fsub", self, _number(other))

    def __rsub__(self, other: Real) -> Real:
        return -self + other

    def __neg__(self) -> Number:
        pairs = zip(self.kind.types, self.parts, strict=True)
        return Number([_code.emit(f"fneg {kind} {part}") for kind, part in pairs], self.kind.lanes)

    def __mul__(self, other: Real) -> Real:
        if not isinstance(other, Number) and other in (0, 1):
            return self if other else 0.0
        other = _number(other)
        kind = max(self.kind, other.kind)
        parts = [_operation("fmul", "double", self.parts[0], other.parts[0])]
        left, right = ([_spread(x.parts[0], kind), *x.parts[1:]] for x in (self, other))
        for order in range(1, kind.order + 1):
            pairs = [(x, right[order - i]) for i, x in enumerate(left) if 0 <= order - i < len(right)]
            parts.append(_dot(kind, pairs))
        return Number(parts, kind.lanes)

    def __truediv__(self, other: Real) -> Real:
        return self * (1 / other)

    def __rtruediv__(self, other: Real) -> Real:
        if is_zero(other):
            return 0.0
        inverse = Number([_operation("fdiv", "double", "1.0", self.parts[0])])
        return through(self, inverse, lambda: (-inverse * inverse, 2 * inverse * inverse * inverse)) * other

    def __pow__(self, exponent: Real) -> Real:
        if isinstance(exponent, Number) or exponent % 1:
            return UFUNCS["power"](self, exponent)
        if exponent < 0:
            return 1 / self**-exponent
        half = self ** (exponent // 2) if exponent > 1 else 1.0
        return half * half * (self if exponent % 2 else 1.0)

    def __rpow__(self, base: Real) -> Real:
        return UFUNCS["power"](base, self)

    def __abs__(self) -> Real:
        return select(self < 0, -self, self) if self.kind.order else call("llvm.fabs.f64", self)

    __radd__, __rmul__ = __add__, __mul__

    def _compared(self, relation: str, other: Real) -> Flag:
        return Flag(_code.emit(f"fcmp {relation} double {self.parts[0]}, {_number(other).parts[0]}"))

    def __lt__(self, other: Real) -> Flag:
        return self._compared("olt", other)

    def __le__(self, other: Real) -> Flag:
        return self._compared("ole", other)

    def __gt__(self, other: Real) -> Flag:
        return self._compared("ogt", other)

    def __ge__(self, other: Real) -> Flag:
        return self._compared("oge", other)

    def __eq__(self, other: Real) -> Flag:  # type: ignore[override]
        return self._compared("oeq", other)

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Real) -> Real:
        """numpy's functions, so that one formula serves for arrays too."""
        return UFUNCS[ufunc.__name__](*(x if isinstance(x, Number) else float(x) for x in arguments))


class Batch(Number):
    """Several plain values, on which each operation acts at once."""

    def __init__(self, operand: str, width: int) -> None:
        super().__init__([operand])
        self.width = width

    @staticmethod
    def of(values: Sequence[float]) -> Batch:
        return Batch(f"<{', '.join(f'double {_number(x).parts[0]}' for x in values)}>", len(values))

    def operand(self, x: Real) -> str:
        return _across(_number(x).parts[0], "double", _number(x).width, self.width)

    def _with(self, name: str, x: Real, y: Real) -> Batch:
        return Batch(
            _operation(name, _typed("double", self.width), self.operand(x), self.operand(y)), self.width
        )

    def __add__(self, other: Real) -> Real:
        return self if is_zero(other) else self._with("fadd", self, other)

    def __sub__(self, other: Real) -> Real:
        return self._with("fsub", self, other)

    def __rsub__(self, other: Real) -> Real:
        return self._with("fsub", other, self)

    def __neg__(self) -> Number:
        return self._with("fsub", -0.0, self)

    def __mul__(self, other: Real) -> Real:
        return 0.0 if is_zero(other) else self._with("fmul", self, other)

    def __rtruediv__(self, other: Real) -> Real:
        return self._with("fdiv", other, self)

    __radd__, __rmul__ = __add__, __mul__

    def _compared(self, relation: str, other: Real) -> Flag:
        operands = f"{_typed('double', self.width)} {self.parts[0]}, {self.operand(other)}"
        return Flag(_code.emit(f"fcmp {relation} {operands}"), self.width)

    def at(self, lane: int) -> Number:
        return Number(
            [_code.emit(f"extractelement {_typed('double', self.width)} {self.parts[0]}, i32 {lane}")]
        )

    def total(self) -> Number:
        name, kind = f"llvm.vector.reduce.fadd.v{self.width}f64", _typed("double", self.width)
        _code.declared[f"declare double @{name}(double, {kind})"] = None
        return Number([_code.emit(f"call reassoc double @{name}(double -0.0, {kind} {self.parts[0]})")])


UFUNCS: dict[str, Callable[..., Real]] = {}  # filled in by elementary.py


def is_zero(x: Real) -> bool:
    """Whether it is known, while staging, to be 0."""
    return isinstance(x, int | float) and x == 0


def plain(x: Real) -> Real:
    """Without its derivatives."""
    return Number(x.parts[:1]) if isinstance(x, Number) and x.kind.order else x


def seeded(x: Real, slope: Real = 1.0, order: int = 2) -> Number:
    """A variable with one direction of its own, for `coefficient`."""
    kind = Kind(order, 1)
    return Number(
        [_number(x).parts[0], _spread(_number(slope).parts[0], kind), "zeroinitializer"][: order + 1]
    )


def coefficient(x: Real, order: int, lane: int = 0) -> Real:
    """One of its Taylor coefficients."""
    if not isinstance(x, Number) or x.kind.order < order:
        return 0.0
    return Number([_code.emit(f"extractelement {x.kind.types[1]} {x.parts[order]}, i32 {lane}")])


def through(x: Real, value: Real, derivatives: Callable[[], tuple[Real, Real]]) -> Real:
    """A function of x, given the function's value and its two derivatives at the value of x."""
    if not isinstance(x, Number) or not x.kind.order:
        return value
    slope, bend = derivatives()
    slope, bend = (_spread(_number(each).parts[0], x.kind) for each in (slope, bend / 2))
    parts = [_number(value).parts[0], _dot(x.kind, [(slope, x.parts[1])])]
    if x.kind.order == 2:
        parts.append(_dot(x.kind, [(slope, x.parts[2]), (_dot(x.kind, [(bend, x.parts[1])]), x.parts[1])]))
    return Number(parts, x.kind.lanes)


def call(function: str, *arguments: Real) -> Number:
    """A function of C's maths library or of LLVM, on the values alone."""
    if (batch := _batch_among(arguments)) is not None:
        kind, gathered = _typed("double", batch.width), "poison"
        if function.startswith("llvm."):
            name = function.replace(".f64", f".v{batch.width}f64")
            _code.declared[f"declare {kind} @{name}({', '.join([kind] * len(arguments))})"] = None
            operands = ", ".join(f"{kind} {batch.operand(each)}" for each in arguments)
            return Batch(_code.emit(f"call {kind} @{name}({operands})"), batch.width)
        for lane in range(batch.width):
            value = call(function, *(x.at(lane) if isinstance(x, Batch) else x for x in arguments))
            gathered = _code.emit(f"insertelement {kind} {gathered}, double {value.parts[0]}, i32 {lane}")
        return Batch(gathered, batch.width)
    types = ", ".join(["double"] * len(arguments))
    _code.declared[f"declare double @{function}({types}) nounwind willreturn speculatable readnone"] = None
    operands = ", ".join(f"double {_number(each).parts[0]}" for each in arguments)
    return Number([_code.emit(f"call double @{function}({operands})")])


def power_of_two(exponent: Number) -> Number:
    """For a whole exponent within the range of normal floats."""
    real, whole = (_typed(each, exponent.width) for each in ("double", "i64"))
    biased = _code.emit(f"bitcast {real} {(exponent + (2**52 + 1023)).parts[0]} to {whole}")
    shifted = _code.emit(f"shl {whole} {biased}, {_across('52', 'i64', 1, exponent.width)}")
    found = _code.emit(f"bitcast {whole} {shifted} to {real}")
    return Batch(found, exponent.width) if exponent.width > 1 else Number([found])


def select(condition: Any, yes: Real, no: Real) -> Real:
    if not isinstance(condition, Flag):
        return yes if condition else no
    if is_zero(yes) and is_zero(no):
        return 0.0
    if (width := max(condition.width, _number(yes).width, _number(no).width)) > 1:
        batch = Batch("", width)
        choices = ", ".join(f"{_typed('double', width)} {batch.operand(each)}" for each in (yes, no))
        return Batch(_code.emit(f"select {_typed('i1', condition.width)} {condition.name}, {choices}"), width)
    kind = max(_number(yes).kind, _number(no).kind)
    each = zip(kind.types, _widened(yes, kind), _widened(no, kind), strict=True)
    return Number(
        [_code.emit(f"select i1 {condition.name}, {t} {x}, {t} {y}") for t, x, y in each], kind.lanes
    )


class Cells:
    """Numbers of one kind on the stack. An index may be a Number, and is not checked."""

    def __init__(self, size: int, kind: Kind = PLAIN) -> None:
        self.size, self.kind = size, kind
        self._arrays = [_code.emit(f"alloca [{size} x {each}]", _code.storage) for each in kind.types]

    def __getitem__(self, index: Real) -> Real:
        return Number(
            [_code.emit(f"load {t}, ptr {place}") for t, place in self._places(index)], self.kind.lanes
        )

    def __setitem__(self, index: Real, x: Real) -> None:
        for (kind, place), part in zip(self._places(index), _widened(x, self.kind), strict=True):
            _code.lines.append(f"store {kind} {part}, ptr {place}")

    def __iter__(self) -> Iterator[Real]:
        return (self[i] for i in range(self.size))

    def fill(self, numbers: Sequence[Real]) -> None:
        for i, x in enumerate(numbers):
            self[i] = x

    def _places(self, index: Real) -> list[tuple[str, str]]:
        offset, pairs = _offset(index), zip(self.kind.types, self._arrays, strict=True)
        return [
            (t, _code.emit(f"getelementptr inbounds {t}, ptr {array}, i64 {offset}")) for t, array in pairs
        ]


def cells(numbers: Sequence[Real], kind: Kind = PLAIN) -> Cells:
    made = Cells(len(numbers), kind)
    made.fill(numbers)
    return made


class Variable:
    """A number that outlives the branch or the turn of a loop that sets it."""

    def __init__(self, initial: Real = 0.0, kind: Kind = PLAIN) -> None:
        self._cell = cells([initial], kind)

    @property
    def value(self) -> Real:
        return self._cell[0]

    @value.setter
    def value(self, x: Real) -> None:
        self._cell[0] = x


class Tally:
    """A sum of batches over the turns of a loop."""

    def __init__(self, width: int) -> None:
        self._cell = Variable(0.0, Kind(1, width))  # whose lanes hold it

    @property
    def value(self) -> Batch:
        return Batch((number := self._cell.value).parts[1], number.kind.lanes)

    def add(self, batch: Batch) -> None:
        self._cell.value = Number(["0.0", (self.value + batch).parts[0]], batch.width)


class Table:
    """A flat array of floats that the caller passes. An index is not checked."""

    def __init__(self, pointer: str) -> None:
        self._pointer = pointer

    def __getitem__(self, index: Real) -> Real:
        return self.read(index, PLAIN)

    def __setitem__(self, index: Real, x: Real) -> None:
        self.write(index, x, PLAIN)

    def after(self, index: Real) -> Table:
        return Table(_code.emit(f"getelementptr inbounds double, ptr {self._pointer}, i64 {_offset(index)}"))

    def row(self, index: Real, width: int) -> list[Real]:
        start = self.after(index * width)
        return [start[i] for i in range(width)]

    def read(self, index: Real, kind: Kind) -> Number:
        """A value that is followed by its lanes of each order."""
        places = self._places(index, kind)
        return Number([_code.emit(f"load {t}, ptr {place}, align 8") for t, place in places], kind.lanes)

    def write(self, index: Real, x: Real, kind: Kind) -> None:
        for (each, place), part in zip(self._places(index, kind), _widened(x, kind), strict=True):
            _code.lines.append(f"store {each} {part}, ptr {place}, align 8")

    def _places(self, index: Real, kind: Kind) -> list[tuple[str, str]]:
        starts = [0, *(1 + order * kind.lanes for order in range(kind.order))]
        return [(t, self.after(index + start)._pointer) for t, start in zip(kind.types, starts, strict=True)]


@contextlib.contextmanager
def when(condition: Any) -> Iterator[None]:
    inside, end = _code.labels(2)
    _code.branch(condition, inside, end, inside)
    yield
    _code.jump(end, end)


def either(
    condition: Any, yes: Callable[[], Sequence[Real]], no: Callable[[], Sequence[Real]], kind: Kind
) -> list[Real]:
    """The results of one of two functions. Unlike `select`, it does not run the other."""
    if not isinstance(condition, Flag):
        return list(yes() if condition else no())
    with when(condition):
        results = cells(yes(), kind)
    with when(unless(condition)):
        results.fill(no())
    return list(results)


@contextlib.contextmanager
def loop() -> Iterator[Callable[[Any], None]]:
    """Repeats its body, which is given a function that ends the loop if a condition holds."""
    top, end = _code.labels(2)

    def stop_if(condition: Any) -> None:
        (onward,) = _code.labels(1)
        _code.branch(condition, end, onward, onward)

    _code.jump(top, top)
    yield stop_if
    _code.jump(top, end)


def count(start: Real, stop: Real) -> Iterator[Real]:
    """As `range`, in the compiled code."""
    counter = Variable(start)
    with loop() as stop_if:
        stop_if(unless((index := counter.value) < stop))
        yield index
        counter.value = index + 1


def leave(status: int) -> None:
    _code.lines += [f"ret i32 {status}", f"{_code.labels(1)[0]}:"]


def _truth(condition: Any) -> str:
    return condition.name if isinstance(condition, Flag) else "true" if condition else "false"


def _number(x: Real) -> Number:
    if isinstance(x, Number):
        return x
    return Number([f"0x{struct.pack('>d', x).hex().upper()}"])


def _widened(x: Real, kind: Kind) -> list[str]:
    return [*_number(x).parts, *["zeroinitializer"] * kind.order][: kind.order + 1]


def _offset(index: Real) -> str:
    if isinstance(index, Number):
        return _code.emit(f"fptosi double {index.parts[0]} to i64")
    return str(math.floor(index))


def _operation(name: str, kind: str, x: str, y: str) -> str:
    return _code.emit(f"{name} contract {kind} {x}, {y}")


def _spread(operand: str, kind: Kind) -> str:
    return _broadcast(operand, "double", kind.lanes) if kind.order else operand


def _across(operand: str, element: str, own: int, width: int) -> str:
    return operand if own == width else _broadcast(operand, element, width)


def _broadcast(operand: str, element: str, width: int) -> str:
    vector = f"<{width} x {element}>"
    first = _code.emit(f"insertelement {vector} poison, {element} {operand}, i32 0")
    return _code.emit(f"shufflevector {vector} {first}, {vector} poison, <{width} x i32> zeroinitializer")


def _typed(element: str, width: int) -> str:
    return f"<{width} x {element}>" if width > 1 else element


def _batch_among(numbers: Sequence[Real]) -> Batch | None:
    return next((each for each in numbers if isinstance(each, Batch)), None)


def _dot(kind: Kind, pairs: list[tuple[str, str]]) -> str:
    total, *terms = (_operation("fmul", kind.types[1], x, y) for x, y in pairs)
    for term in terms:
        total = _operation("fadd", kind.types[1], total, term)
    return total


def _sum(name: str, x: Number, y: Number) -> Number:
    kind = max(x.kind, y.kind)
    if name == "fsub" and x.kind < y.kind:
        name, y = "fadd", -y
    shared = [_operation(name, *each) for each in zip(kind.types, x.parts, y.parts, strict=False)]
    return Number(shared + max(x.parts, y.parts, key=len)[len(shared) :], kind.lanes)
