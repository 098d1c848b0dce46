"""Rough sizes of a model's parameters and states in the data's own units, by dominant balance.

The terms of a sum are of one size, a function's argument is near 1, a drift is its state over a time scale,
and a measurement is as large as its data. In logs these are linear equations, which least squares solves.
A name that stands bare in an exponent is itself a logarithm, so its unknown is its value.
"""

import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from symssm.spec.description import Output, Spec
from symssm.spec.grammar import parse
from symssm.spec.tree import Node
from symssm.spec.windows import windows, without_averages
from symssm.support.arrays import Floats

# The data's facts. Those of an output or an input are named by a prefix and that name.
ONE, TIME, SPAN, STEP, SPREAD = "1", "time scale", "time span", "time step", "relative spread"
SIZE, CENTRE, FIRST_SIZE, FIRST, SCATTER = "size ", "centre ", "first size ", "first ", "scatter "
SMALL = math.log(0.3)  # a term of an exponent, or a probability
SHAPE = math.log(6.0)  # degrees of freedom, or a negative binomial's shape
HINT, RIDGE = 0.1, 1e-3  # the weights of an equation that often fails, and of the pull towards a size of 1
EXACT, LEVEL, LOOSE = range(3)  # how far an equation may be off: not at all, by the data's spread, or widely

Form = Counter[str]  # a linear form in the unknowns and the facts


class Equations(NamedTuple):
    """matrix @ (the values of the columns) is about 0."""

    columns: tuple[str, ...]
    matrix: Floats
    weights: Floats
    slack: Floats  # EXACT, LEVEL or LOOSE
    logarithms: frozenset[str]


@functools.lru_cache(maxsize=64)
def equations(spec: Spec) -> Equations:
    logarithms: set[str] = set()
    while (found := _Balance(spec, logarithms)).logarithms != logarithms:
        logarithms = found.logarithms
    names = [*spec.names, *(name for state in spec.states for name in (state.name, f"{state.name}(0)"))]
    for name in names:
        found.equate(_form(name), _form(), EXACT, RIDGE * (10 if name not in spec.names else 1))
    columns = tuple(dict.fromkeys([*names, *(name for form, *_ in found.rows for name in form)]))
    forms, slack, weights = zip(*found.rows, strict=True)
    matrix = np.array([[form[name] for name in columns] for form in forms], dtype=float)
    return Equations(columns, matrix, np.array(weights), np.array(slack), frozenset(logarithms))


def _form(name: str = ONE, weight: float | None = None) -> Form:
    return Counter({name: float(name != ONE) if weight is None else weight})


def _sum(*terms: tuple[float, Form]) -> Form:
    total: Form = Counter()
    for factor, form in terms:
        total.update({name: factor * weight for name, weight in form.items()})
    return total


class _Balance:
    def __init__(self, spec: Spec, logarithms: Iterable[str]) -> None:
        widths = [window.width for window in windows(spec)]
        self.spec = spec = without_averages(spec, lambda window: parse(window.expression))
        self.logarithms = set(logarithms)
        self.rows: list[tuple[Form, int, float]] = []
        self.named = {name: parse(text) for name, text in spec.definitions}
        self.named |= {name: Node("number", repr(abs(value))) for name, value in spec.constants.items()}
        self.named["pi"] = Node("number", repr(math.pi))
        self.states = {state.name for state in spec.states}
        self.unknowns = {*spec.names, *self.states}
        self.at_start, self.time = False, SPAN
        for output in spec.outputs:
            self.measure(output)
        for width in widths:
            self.match(width, _sum((1, _form(STEP)), (1, _form(ONE, SMALL))), LEVEL)
        for state in spec.states:
            own = self._size_of_state(state.name)
            spread = (
                _form(ONE, SMALL) if state.name in self.logarithms else _sum((1, own), (1, _form(SPREAD)))
            )
            self.match(state.drift, _sum((1, own), (-1, _form(TIME))))
            for _, text in state.noise:
                self.match(text, _sum((1, spread), (-0.5, _form(TIME))))
            for name, text in state.jumps:
                self.match(f"({text})*{name}", own)
            self.equate(_form(f"{state.name}(0)"), _form(state.name), LOOSE, HINT)
        for start in (start for start in spec.starts if start.kind == "normal"):
            if start.state in self.logarithms:
                self.equate(self.value(parse(start.mean)), _form(f"{start.state}(0)"), EXACT)
            else:
                self.match(start.mean, _form(f"{start.state}(0)"), EXACT)
            self.match(start.sd, _sum((1, self._size_of_state(start.state)), (1, _form(SPREAD))))

    def measure(self, output: Output) -> None:
        mean, name = parse(output.mean), output.name
        in_logs = output.law == "LogNormal" or (not output.is_count and self.is_logarithm(mean))
        for self.at_start in False, True:  # noqa: B020
            weight = (3 * HINT) if self.at_start else 1.0
            if in_logs:
                self.equate(
                    self.value(mean), _form((FIRST if self.at_start else CENTRE) + name), LEVEL, weight
                )
            elif (size := self.size(mean)) is not None:
                self.equate(size, _form((FIRST_SIZE if self.at_start else SIZE) + name), LEVEL, weight)
        self.at_start = False
        self.match(output.scale, _form(SCATTER + name))
        if output.shape and output.law != "Binomial":
            self.match(output.shape, _form(ONE, SHAPE))

    def equate(self, left: Form | None, right: Form | None, slack: int, weight: float = 1.0) -> None:
        if left is not None and right is not None:
            self.rows.append((_sum((1, left), (-1, right)), slack, weight))

    def match(self, text: str, size: Form, slack: int = LOOSE) -> None:
        self.equate(self.size(parse(text)), size, slack)

    def size(self, node: Node) -> Form | None:
        """The log of its magnitude, or None if it is 0."""
        if node.kind == "number":
            return _form(ONE, math.log(float(node.text))) if float(node.text) else None
        if node.kind in ("name", "start"):
            return self._size_of_name(node)
        if node.kind == "sum" and any(self._bare(term) in self.logarithms for _, term in self._terms(node)):
            self.equate(self.value(node), _form(), LEVEL, 3 * HINT)
            return _form()
        if node.kind == "call" and node.text not in ("sqrt", "abs", "min", "max"):
            return self._size_of_call(node)
        if node.kind == "power":
            base, exponent = self.size(node.parts[0]), self._number(node.parts[1])
            if exponent is None:
                self.equate(self.size(node.parts[1]), _form(), EXACT)
            return base and _sum((1 if exponent is None else exponent, base))
        sizes = [self.size(part) for part in node.parts]
        known = [each for each in sizes if each is not None]
        if node.kind in ("sum", "negative") or node.text in ("abs", "min", "max"):
            mean = _sum(*((1 / len(known), each) for each in known))
            for each in known * (len(known) > 1 and not self.at_start):
                self.equate(each, mean, LEVEL)
            return mean or None
        power = {"inverse": -1, "call": 0.5}.get(node.kind, 1)
        return _sum(*((power, each) for each in known)) if len(known) == len(sizes) else None

    def value(self, node: Node) -> Form:
        """Of an exponent. A term that is no logarithm should be small."""
        parts = []
        for factor, term in self._terms(node):
            if name := self._bare(term):
                self.logarithms.add(name.removesuffix("(0)"))
                parts.append((factor, _form(f"{name}(0)" if self.at_start and name in self.states else name)))
            elif term.kind == "call" and term.text == "log":
                parts.append((factor, self.size(term.parts[0]) or _form()))
            elif (number := self._number(term)) is not None:
                parts.append((factor, _form(ONE, number)))
            elif not self.at_start:
                self.equate(self.size(term), _form(ONE, SMALL - math.log(abs(factor) or 1)), LOOSE)
        return _sum((0, _form()), *parts)

    def is_logarithm(self, node: Node) -> bool:
        terms = [term for _, term in self._terms(node)]
        return any(
            self._bare(each) in self.logarithms or (each.kind, each.text) == ("call", "log") for each in terms
        )

    def _size_of_state(self, name: str) -> Form:
        return _form() if name in self.logarithms else _form(name)

    def _size_of_name(self, node: Node) -> Form | None:
        name = node.text
        if name in self.named:
            return self.size(self.named[name])
        if name in self.logarithms:
            return _form()
        if name not in self.unknowns:
            return _form(self.time if name == "t" else SIZE + name)
        return _form(
            f"{name}(0)" if name in self.states and (self.at_start or node.kind == "start") else name
        )

    def _size_of_call(self, node: Node) -> Form:
        argument = node.parts[0]
        if node.text == "exp":
            return self.value(argument)
        if node.text == "logistic":
            self.equate(self.value(argument), _form(), LOOSE)
            return _form(ONE, -math.log(2))
        outer, self.time = self.time, TIME if node.text in ("sin", "cos") else self.time
        sizes, self.time = [self.size(part) for part in node.parts], outer
        if node.text != "sign" and not self.at_start:
            self.equate(sizes[0], _form(), LOOSE, HINT if node.text.startswith("log") else 1.0)
        return _form()

    def _terms(self, node: Node, factor: float = 1.0) -> Iterator[tuple[float, Node]]:
        """The terms of a sum, each after its numerical factor."""
        others = [part for part in node.parts if self._number(part) is None]
        if node.kind == "name" and node.text in self.named:
            yield from self._terms(self.named[node.text], factor)
        elif node.kind in ("sum", "negative"):
            for part in node.parts:
                yield from self._terms(part, factor if node.kind == "sum" else -factor)
        elif node.kind == "product" and len(others) == 1:
            numbers = (self._number(part) or 0.0 for part in node.parts if part is not others[0])
            yield from self._terms(others[0], factor * math.prod(numbers))
        else:
            yield factor, node

    def _bare(self, node: Node) -> str:
        return str(node) if node.kind in ("name", "start") and node.text in self.unknowns else ""

    def _number(self, node: Node) -> float | None:
        """The value of a number, of a fixed name, or of a product of such."""
        if node.kind == "name":
            known = self.spec.constants.get(node.text)
            return self._number(self.named[node.text]) if known is None and node.text in self.named else known
        if node.kind == "number":
            return float(node.text)
        parts = [self._number(part) for part in node.parts]
        if node.kind not in ("product", "negative", "inverse") or None in parts:
            return None
        value = math.prod(part or 0.0 for part in parts)
        return {"negative": -value, "inverse": 1 / (value or math.inf)}.get(node.kind, value)
