"""A staged function for one set of numbers in, one for several sets side by side out.

Each vector lane runs the function on its own numbers, as in ISPC and on graphics cards. What is the same in
every lane stays a single number. Where lanes disagree on a branch or on the end of a loop, all of them go
through the code, and a mask keeps those that should not from storing anything.
"""

import itertools
import math
import re
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

_TYPE = r"<\d+ x \w+>|\b(?:double|i1|i32|i64|ptr)\b"
_VALUE = r"%\w+|<double [^>]*>|(?<![\w.])-?\d[\w.]*|\b(?:true|false|zeroinitializer|poison)\b"
_TOKEN = re.compile(rf"(?P<function>@[\w.]+)|(?P<type>{_TYPE})|(?P<value>{_VALUE})")
_ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of the square root of 1/2
_ATANH_TERMS = 11  # which give a logarithm to rounding, between that root and twice it


class CannotWiden(Exception):
    """The lanes would need different places in memory, or leave the function at different times."""


@dataclass(eq=False)
class _Region:
    """The body of a `when` or of a loop."""

    end: str = ""  # the label after it
    is_loop: bool = False
    diverges: bool = False


@dataclass
class _Line:
    text: str
    regions: tuple[_Region, ...]
    target: str = field(init=False)
    body: str = field(init=False)
    operation: str = field(init=False)
    operands: list[tuple[str, str]] = field(init=False)  # each with its type
    types: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.target, _, self.body = self.text.rpartition(" = ")
        self.operation, self.operands, self.types = self.body.partition(" ")[0], [], []
        for token in _TOKEN.finditer(self.body.partition(", label")[0].partition(", align")[0]):
            if token["type"]:
                self.types.append(token[0])
            elif token["value"] and self.types:
                self.operands.append((self.types[-1], token[0]))

    @property
    def result(self) -> str:
        """The type of its target."""
        if self.operation == "fcmp":
            return self.types[0].replace("double", "i1")
        if self.operation == "extractelement":
            return _element(self.types[0])
        if self.operation == "shufflevector":
            return self.types[0]
        return self.types[-1 if self.operation in ("select", "bitcast", "fptosi") else 0]


@dataclass(frozen=True)
class InLanes:
    """A rewriting of an LLVM module. Each entry of these tables becomes a float for each lane, in a row."""

    tables: tuple[int, ...]
    width: int

    def __call__(self, module: str) -> str:
        lines = module.split("\n")
        head = next(i for i, line in enumerate(lines) if line.startswith("define"))
        body = _kept_beyond_loops([*_structured(lines[head + 1 : -1])])
        writer = _Writer(_Analysis(body, {f"%t{i}" for i in self.tables}), self.width)
        for line in body:
            writer.write(line)
        declared = dict.fromkeys([*lines[:head], *writer.declared])
        return "\n".join(
            [*declared, _logarithm(self.width), lines[head], *writer.storage, *writer.lines, "}"]
        )


def _structured(texts: list[str]) -> Iterator[_Line]:
    """A branch belongs to the region that it opens or leaves, and a loop ends with the jump back."""
    regions: tuple[_Region, ...] = ()
    places = {text[:-1]: i for i, text in enumerate(texts) if text.endswith(":")}
    jumps = {i: text.rpartition("%")[2] for i, text in enumerate(texts) if text.startswith("br label")}
    loop_ends = {top: texts[i + 1][:-1] for i, top in jumps.items() if places[top] < i}
    for i, text in enumerate(texts):
        if jumps.get(i) in loop_ends and places[jumps[i]] > i:
            regions += (_Region(loop_ends[jumps[i]], is_loop=True),)
        elif text.startswith("br i1"):
            yes, no = re.findall(r"label %(\w+)", text)
            if texts[i + 1] == f"{yes}:":
                regions += (_Region(no),)
            elif regions[-1].end != yes:
                raise CannotWiden("A loop is left from inside a branch.")
        yield _Line(text, regions)
        if regions and text == f"{regions[-1].end}:":
            regions = regions[:-1]


def _kept_beyond_loops(lines: list[_Line]) -> list[_Line]:
    """A number that outlives its loop goes through memory, where each lane keeps its own last one."""
    made = {line.target: line for line in lines if line.target}
    after: defaultdict[str, list[_Line]] = defaultdict(list)
    storage, kept, numbers = [], [], itertools.count()
    for line in lines:
        for _, name in line.operands:
            if name in made and any(each.is_loop and each not in line.regions for each in made[name].regions):
                kind, cell = made[name].result, f"%kept{next(numbers)}"
                storage.append(_Line(f"{cell} = alloca [1 x {kind}]", ()))
                after[name].append(_Line(f"store {kind} {name}, ptr {cell}", made[name].regions))
                outside = line.regions[: -1 if line.operation == "br" else None]
                kept.append(_Line(f"{cell}v = load {kind}, ptr {cell}", outside))
                line = _Line(re.sub(rf"{name}\b", f"{cell}v", line.text), line.regions)
        kept.append(line)
    return storage + [each for line in kept for each in (line, *after[line.target])]


class _Analysis:
    """Which numbers and arrays differ between the lanes."""

    def __init__(self, lines: list[_Line], tables: set[str]) -> None:
        self.varying, self._roots = set(tables), dict[str, str]()
        self._scopes: dict[str, set[_Region]] = {}  # those that hold every use of an array
        for line in lines:
            if line.operation == "getelementptr":
                self._roots[line.target] = self.root(line.operands[0][1])
            elif line.operation in ("load", "store") and not (array := self.array(line)).startswith("%t"):
                self._scopes[array] = self._scopes.get(array, set(line.regions)) & set(line.regions)
        while sum([self._spread(line) for line in lines]):
            pass
        if any(name.startswith("%t") for name in self.varying - tables):
            raise CannotWiden("The lanes would write to one table.")

    def root(self, pointer: str) -> str:
        return self._roots.get(pointer, pointer)

    def array(self, line: _Line) -> str:
        """That a load reads, or a store writes."""
        return self.root(line.operands[-1][1])

    def is_masked(self, store: _Line) -> bool:
        """An array that only some lanes ever reach needs no mask among them."""
        scope = self._scopes.get(self.array(store), set())
        return any(each.diverges and each not in scope for each in store.regions)

    def varies(self, line: _Line) -> bool:
        return any(self.root(name) in self.varying for _, name in line.operands)

    def _spread(self, line: _Line) -> bool:
        """Whether the line shows anything new."""
        if line.operation == "br":
            if fresh := self.varies(line) and not line.regions[-1].diverges:
                line.regions[-1].diverges = True
            return fresh
        if line.operation == "ret" and any(each.diverges for each in line.regions):
            raise CannotWiden("The lanes would leave at different times.")
        name = self.array(line) if line.operation == "store" else line.target
        if name in self.varying or not (
            self.varies(line) or line.operation == "store" and self.is_masked(line)
        ):
            return False
        if line.operation == "fptosi":
            raise CannotWiden("An index differs between the lanes.")
        self.varying.add(name)
        return True


class _Writer:
    """A vector of the staged code becomes a list, with a vector across the lanes for each of its entries."""

    def __init__(self, analysis: _Analysis, width: int) -> None:
        self.analysis, self.width, self.numbers = analysis, width, itertools.count()
        self.declared = [f"declare i1 @llvm.vector.reduce.or.v{width}i1(<{width} x i1>)"]
        self.flags, self.real = self.wide("i1"), self.wide("double")
        self.storage = [f"%mask = alloca {self.flags}"]
        self.lines = [f"store {self.flags} {_constant('i1', 'true', width)}, ptr %mask"]
        self.entries: dict[str, list[str]] = {}
        self.masks: dict[_Region, str] = {}  # as each region was entered

    def wide(self, kind: str) -> str:
        return f"<{self.width} x {_element(kind)}>"

    def emit(self, instruction: str) -> str:
        self.lines.append(f"%w{(number := next(self.numbers))} = {instruction}")
        return f"%w{number}"

    def write(self, line: _Line) -> None:
        if line.operation == "alloca":
            count = int(re.findall(r"\d+", line.body)[0]) * _size(line.types[0])
            varies = line.target in self.analysis.varying
            wide = f"{line.target} = alloca [{count} x {self.wide(line.types[0])}]"
            self.storage.append(wide if varies else line.text)
        elif line.operation == "br" or line.text.endswith(":"):
            self._control(line)
        elif not self.analysis.varies(line):
            self.lines.append(line.text)
        elif line.operation == "getelementptr":
            (_, array), (_, index) = line.operands
            offset = self.emit(f"mul i64 {index}, {_size(line.types[0])}")
            self.lines.append(f"{line.target} = getelementptr {self.real}, ptr {array}, i64 {offset}")
        elif line.operation == "store":
            self._store(line)
        else:
            self.entries[line.target] = self._results(line)

    def operand(self, kind: str, name: str, entry: int) -> str:
        """One entry of a vector, or a single number, across the lanes."""
        if name in self.entries:
            return self.entries[name][entry % _size(kind)]
        if name in ("zeroinitializer", "poison"):
            return name
        element = _element(kind)
        if kind != element:
            name = self.emit(f"extractelement {kind} {name}, i32 {entry}")
        first = self.emit(f"insertelement {self.wide(kind)} poison, {element} {name}, i32 0")
        order = f"{self.wide('i32')} zeroinitializer"
        return self.emit(f"shufflevector {self.wide(kind)} {first}, {self.wide(kind)} poison, {order}")

    def _control(self, line: _Line) -> None:
        region = line.regions[-1] if line.regions and line.regions[-1].diverges else None
        if region and line.operation == "br" and region not in self.masks:
            self.masks[region] = self._mask()
        if not (region and line.operands):
            self.lines.append(line.text)
            if region and line.text == f"{region.end}:":
                self.lines.append(f"store {self.flags} {self.masks[region]}, ptr %mask")
            return
        staying = self.operand(*line.operands[0], 0)
        onward = next(name for name in re.findall(r"label %(\w+)", line.text) if name != region.end)
        if region.is_loop:
            staying = self.emit(f"xor {self.flags} {staying}, {_constant('i1', 'true', self.width)}")
        staying = self.emit(f"freeze {self.flags} {staying}")  # a masked lane may have read what is unset
        mask = self.emit(f"and {self.flags} {self._mask()}, {staying}")
        some = self.emit(f"call i1 @llvm.vector.reduce.or.v{self.width}i1({self.flags} {mask})")
        self.lines += [
            f"store {self.flags} {mask}, ptr %mask",
            f"br i1 {some}, label %{onward}, label %{region.end}",
        ]

    def _mask(self) -> str:
        return self.emit(f"load {self.flags}, ptr %mask")

    def _places(self, line: _Line) -> list[str]:
        pointer, wide = line.operands[-1][1], self.wide(line.types[0])
        return [
            self.emit(f"getelementptr {wide}, ptr {pointer}, i64 {i}") for i in range(_size(line.types[0]))
        ]

    def _store(self, line: _Line) -> None:
        wide = self.wide(line.types[0])
        for entry, place in enumerate(self._places(line)):
            new = self.operand(*line.operands[0], entry)
            if self.analysis.is_masked(line):
                old = self.emit(f"load {wide}, ptr {place}, align 8")
                new = self.emit(f"select {self.flags} {self._mask()}, {wide} {new}, {wide} {old}")
            self.lines.append(f"store {wide} {new}, ptr {place}, align 8")

    def _results(self, line: _Line) -> list[str]:
        operands, entries = line.operands, range(max(map(_size, line.types)))
        if line.operation == "load":
            return [self.emit(f"load {self.wide(line.result)}, ptr {x}, align 8") for x in self._places(line)]
        if line.operation == "extractelement":
            return [self.operand(*operands[0], int(operands[1][1]))]
        if line.operation == "insertelement":
            return [self.operand(*operands[i == int(operands[2][1])], i) for i in entries]
        if line.operation == "shufflevector":  # which only ever repeats the first entry
            return [self.operand(*operands[0], 0)] * len(entries)
        if "reduce.fadd" in line.body:
            total, *terms = (self.operand(*operands[1], i) for i in entries)
            for term in terms:
                total = self.emit(f"fadd {self.real} {total}, {term}")
            return [total]
        if line.operation == "call" and "@llvm." not in line.body:
            return [self._lane_by_lane(line)]
        return [self._elementwise(line, i) for i in entries]

    def _elementwise(self, line: _Line, entry: int) -> str:
        operands = iter([self.operand(*each, entry) for each in line.operands])

        def replaced(token: re.Match[str]) -> str:
            if not token["function"]:
                return self.wide(token[0]) if token["type"] else next(operands)
            if token[0].startswith("@llvm.log."):
                return "@logarithm"
            name = f"{token[0].rpartition('.')[0]}.v{self.width}f64"
            self.declared.append(f"declare {self.real} {name}({', '.join([self.real] * len(line.operands))})")
            return name

        return self.emit(_TOKEN.sub(replaced, line.body))

    def _lane_by_lane(self, line: _Line) -> str:
        """A function of C's library."""
        operands, gathered = [self.operand(*each, 0) for each in line.operands], "poison"
        for lane in range(self.width):
            own = [f"double {self.emit(f'extractelement {self.real} {x}, i32 {lane}')}" for x in operands]
            value = self.emit(f"{line.body.partition('(')[0]}({', '.join(own)})")
            gathered = self.emit(f"insertelement {self.real} {gathered}, double {value}, i32 {lane}")
        return gathered


def _logarithm(width: int) -> str:
    """log(2^k m) = k log 2 + 2 atanh((m - 1)/(m + 1)). LLVM's own would call C's once for each lane."""
    real, whole, flags = (f"<{width} x {each}>" for each in ("double", "i64", "i1"))

    def of(x: float) -> str:
        return _constant("double", f"0x{struct.pack('>d', x).hex()}", width)

    series = [
        f"%m{k} = fmul contract {real} {f'%s{k + 1}' if k + 1 < _ATANH_TERMS else of(0)}, %square\n"
        f"%s{k} = fadd contract {real} %m{k}, {of(2 / (2 * k + 1))}"
        for k in reversed(range(_ATANH_TERMS))
    ]
    return "\n".join(
        [
            f"define internal {real} @logarithm({real} %x) alwaysinline {{",
            f"%bits = bitcast {real} %x to {whole}",
            f"%above = sub {whole} %bits, {_constant('i64', str(_ROOT_HALF), width)}",
            f"%k = ashr {whole} %above, {_constant('i64', '52', width)}",
            f"%power = shl {whole} %k, {_constant('i64', '52', width)}",
            f"%rest = sub {whole} %bits, %power",
            f"%m = bitcast {whole} %rest to {real}",
            f"%less = fsub {real} %m, {of(1)}",
            f"%more = fadd {real} %m, {of(1)}",
            f"%ratio = fdiv {real} %less, %more",
            f"%square = fmul {real} %ratio, %ratio",
            *series,
            f"%small = fmul contract {real} %s0, %ratio",
            f"%exponent = sitofp {whole} %k to {real}",
            f"%large = fmul contract {real} %exponent, {of(math.log(2))}",
            f"%usual = fadd contract {real} %large, %small",
            f"%finite = fcmp olt {real} %x, {of(math.inf)}",
            f"%positive = select {flags} %finite, {real} %usual, {real} %x",
            f"%zero = fcmp oge {real} %x, {of(0)}",
            f"%other = select {flags} %zero, {real} {of(-math.inf)}, {real} {of(math.nan)}",
            f"%normal = fcmp oge {real} %x, {of(sys.float_info.min)}",
            f"%found = select {flags} %normal, {real} %positive, {real} %other",
            f"ret {real} %found",
            "}",
        ]
    )


def _constant(element: str, value: str, width: int) -> str:
    return f"<{', '.join([f'{element} {value}'] * width)}>"


def _element(kind: str) -> str:
    return kind.rstrip(">").rpartition(" ")[2]


def _size(kind: str) -> int:
    return int(kind[1:].partition(" ")[0]) if kind.startswith("<") else 1
