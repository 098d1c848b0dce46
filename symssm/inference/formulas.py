"""Start values from a model's expressions as written, which are evaluated and inverted without sympy.

A function bends where its argument is near 0 or 1, or where two terms of a sum are alike in size. So to find
places, widths and exponents, draw the row at which that happens and solve. No unit or origin enters.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from symssm.inference.objective import Objective
from symssm.spec.description import Spec
from symssm.spec.grammar import parse, ufunc
from symssm.spec.tree import ONE, ZERO, Node, negative, product, total
from symssm.support.arrays import Flags, Floats

Values = Mapping[str, Any]  # a number or an array for each name

_OPPOSITES = {
    "exp": "log",
    "expm1": "log1p",
    "tanh": "atanh",
    "sinh": "asinh",
    "cosh": "acosh",
    "tan": "atan",
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_UNDO: dict[str, Any] = {
    "negative": np.negative,
    "inverse": np.reciprocal,
    "abs": np.abs,
    "sqrt": np.square,
    "logistic": lambda x: np.log(x / (1 - x)),
    "log2": np.exp2,
    "log10": lambda x: 10**x,
} | {name: ufunc(other) for name, other in _OPPOSITES.items()}
CHANGE = (0.3, 8.0)  # the range of an argument's change between two rows
EXPONENT = 0.6  # the spread of the logarithm of an unknown power, around 1.5
CONTRARY = 0.35  # the share of draws that give an unbounded slope the opposite of its written sign


class Formulas:
    """The equations' expressions, with named expressions written out."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self._meanings = spec, dict[str, Node]()
        for name, text in spec.definitions:
            self._meanings[name] = self.node(text)
        self.nodes = [self.node(text) for name, text in spec.expressions() if name not in self._meanings]
        self.variables = {*spec.inputs, *(state.name for state in spec.states)}
        self.uses = Counter(name for node in self.nodes for name in node.names())

    def node(self, text: str) -> Node:
        return written_out(parse(text), self._meanings)

    def varies(self, node: Node) -> bool:
        return not self.variables.isdisjoint(node.names())

    def values(self, theta: Floats, columns: Values) -> dict[str, Any]:
        return {
            "pi": np.pi,
            **self.spec.constants,
            **dict(zip(self.spec.names, theta, strict=True)),
            **columns,
        }

    def rarest(self, nodes: Iterable[Node], among: Iterable[str]) -> str | None:
        """Of some parameters, the one in these nodes that does least elsewhere."""
        allowed = set(among)
        found = [name for node in nodes for name in node.names() if name in allowed]
        return min(found, key=self.uses.__getitem__, default=None)


formulas_of = functools.lru_cache(maxsize=256)(Formulas)


def evaluated(node: Node, values: Values) -> Any:
    parts = [evaluated(part, values) for part in node.parts]
    match node.kind:
        case "number":
            return np.float64(node.text)
        case "name" | "start":
            return np.asarray(values.get(str(node), np.nan), dtype=float)[()]
        case "sum":
            return sum(parts)
        case "product":
            return math.prod(parts)
        case "power":
            return parts[0] ** parts[1]
        case "call":
            return ufunc(node.text)(*parts)
    return _UNDO[node.kind](parts[0])


def solved(node: Node, name: str, target: float, values: Values) -> float:
    """The value of a name at which a node meets a target, or NaN. Only its first use in the node moves."""
    wanted = np.float64(target)
    while node.parts:
        place = next(i for i, part in enumerate(node.parts) if name in part.names())
        others = [evaluated(part, values) for i, part in enumerate(node.parts) if i != place]
        if node.kind == "sum":
            wanted = wanted - sum(others)
        elif node.kind == "product":
            wanted = wanted / math.prod(others)
        elif node.kind == "power":
            wanted = np.log(wanted) / np.log(others[0]) if place else wanted ** (1 / others[0])
        else:
            wanted = _UNDO.get(node.text or node.kind, lambda x: x * np.nan)(wanted)
        node = node.parts[place]
    return float(wanted)


def slope_of(node: Node, name: str) -> Node | None:
    """The derivative of a node that is linear in a name as written, and otherwise None."""
    if name not in node.names():
        return ZERO
    if node.kind == "name":
        return ONE
    inner = [slope_of(part, name) for part in node.parts if name in part.names()]
    slopes = [each for each in inner if each]
    if len(slopes) == len(inner) and node.kind == "sum":
        return total(slopes)
    if len(slopes) == len(inner) == 1 and node.kind in ("product", "negative"):
        found = product([*slopes, *(part for part in node.parts if name not in part.names())])
        return negative(found) if node.kind == "negative" else found
    return None


def written_out(node: Node, meanings: Mapping[str, Node]) -> Node:
    if node.kind == "name":
        return meanings.get(node.text, node)
    return node._replace(parts=tuple(written_out(part, meanings) for part in node.parts))


class _Rule(NamedTuple):
    """What one parameter is solved for.

    A "width" sets how much the node changes over the rows. A "match" makes it equal to the `other` node on
    one row. A "power" is drawn near 1. A "level" sets the mean of an exponent, and so acts as a factor.
    """

    kind: Literal["width", "match", "power", "level"]
    name: str
    node: Node
    other: Node = ZERO


class Arguments:
    """Draws some of the parameters named in `wanted`, given some rows of the states and inputs.

    Those that are `balanced` make their terms like the others even in a sum that is outside any function.
    """

    def __init__(
        self,
        likelihood: Objective,
        spec: Spec,
        wanted: Collection[str],
        columns: Values,
        balanced: Collection[str] = (),
    ) -> None:
        self.formulas, self.columns, names = formulas_of(spec), columns, spec.names
        self.rules = _rules(spec, frozenset(wanted), frozenset(balanced))
        self.bounds = dict(zip(names, zip(likelihood.lower, likelihood.upper, strict=True), strict=True))

    def draw(self, theta: Floats, random: np.random.Generator, keep_levels: bool = False) -> Floats:
        """Theta with new values. Exponents have the mean 0, unless they keep the one that they had."""
        before, values = (self.formulas.values(theta, self.columns) for _ in range(2))
        for rule in self.rules:
            row, targets = self._targets(rule, values, random, before if keep_levels else None)
            point = values | {name: column[row] for name, column in self.columns.items()}
            low, high = self.bounds[rule.name]
            found = (solved(rule.node, rule.name, target, point) for target in targets)
            values[rule.name] = next((each for each in found if low < each < high), values[rule.name])
        return np.array([values[name] for name in self.formulas.spec.names])

    def raised(self, theta: Floats, index: int, by: float) -> Floats:
        """Theta with the exponent that a level sets higher by so much."""
        rule = next(each for each in self.rules[::-1] if each.name == self.formulas.spec.names[index])
        point = self.formulas.values(theta, {name: column[0] for name, column in self.columns.items()})
        found, (low, high) = theta.copy(), self.bounds[rule.name]
        value = solved(rule.node, rule.name, evaluated(rule.node, point) + by, point)
        found[index] = value if low < value < high else theta[index]
        return found

    def _targets(
        self, rule: _Rule, values: Values, random: np.random.Generator, before: Values | None
    ) -> tuple[int, list[Any]]:
        """A row, and values for the node there in order of preference."""
        own, other = (self._on_rows(node, values) for node in (rule.node, rule.other))
        if rule.kind == "power":
            size = 1.5 * math.exp(random.normal(0, EXPONENT))
            return 0, [np.copysign(size, own[0]), -np.copysign(size, own[0])]
        if rule.kind == "level":
            level = self._on_rows(rule.node, before).mean() if before else 0.0
            return 0, [own[0] - own.mean() + level]
        if rule.kind == "match":
            row = _any_of(np.isfinite(own + other) & ((own != 0) | (other != 0)), random)
            return row, [other[row], -other[row]]
        changes, row = abs(own - own[abs(own).argmin()]), int(abs(own).argmax())
        size = math.exp(random.uniform(*np.log(CHANGE))) / changes[_any_of(changes > 0, random)]
        sign = np.sign(values[rule.name]) * (-1 if random.random() < CONTRARY else 1)
        return row, [sign * size * own[row], -sign * size * own[row]]

    def _on_rows(self, node: Node, values: Values) -> Floats:
        return evaluated(node, values) + np.zeros(max(map(len, self.columns.values()), default=1))


def drawn_by(spec: Spec, wanted: Collection[str]) -> tuple[Flags, Flags]:
    """The parameters that `Arguments` draws, and the levels, which only the data's size can settle."""
    last = {rule.name: rule.kind for rule in _rules(spec, frozenset(wanted))}
    kinds = np.array([last.get(name, "") for name in spec.names], dtype=str)
    return (kinds != "") & (kinds != "level"), kinds == "level"


@functools.lru_cache(maxsize=256)
def log_units(spec: Spec) -> Floats:
    """For a parameter that is a logarithm, as k is in exp(k), the change that makes a factor of e. Else 0."""
    formulas, units = formulas_of(spec), np.zeros(len(spec.names))
    for rule in _rules(spec, frozenset(spec.names)):
        if (
            rule.kind == "level"
            and not formulas.varies(rule.node)
            and (slope := slope_of(rule.node, rule.name))
        ):
            with np.errstate(all="ignore"):
                unit = abs(1 / evaluated(slope, formulas.values(np.full(len(units), np.nan), {})))
            units[spec.names.index(rule.name)] = unit if unit < np.inf else 0.0
    return units


@functools.lru_cache(maxsize=256)
def divisors(spec: Spec) -> frozenset[str]:
    """The parameters that are factors of a denominator, so that the model has a pole where one is 0."""

    def found(node: Node, divides: bool) -> set[str]:
        if node.kind == "name":
            return {node.text} if divides else set()
        if node.kind == "power" and not node.parts[1].names():
            return found(node.parts[0], divides != bool(evaluated(node.parts[1], {}) < 0))
        keeps = node.kind in ("product", "negative")
        divides = not divides if node.kind == "inverse" else divides and keeps
        return {name for part in node.parts for name in found(part, divides)}

    return frozenset(
        name for node in formulas_of(spec).nodes for name in found(node, False) if name in spec.names
    )


def _any_of(allowed: Any, random: np.random.Generator) -> int:
    return int((random.random(len(allowed)) * allowed).argmax())


@functools.lru_cache(maxsize=256)
def _rules(spec: Spec, wanted: frozenset[str], balanced: frozenset[str] = frozenset()) -> list[_Rule]:
    reader = _Reader(formulas_of(spec), wanted)
    for node in reader.formulas.nodes if wanted else ():
        reader.read(node)
    reader.unused = set(balanced)
    for node in reader.formulas.nodes if balanced else ():
        reader.read(node, "cancel")
    return reader.rules


class _Reader:
    """Finds the rules, the innermost first. A parameter obeys one, but a level gives way to any other."""

    def __init__(self, formulas: Formulas, wanted: frozenset[str]) -> None:
        self.formulas, self.unused, self.rules = formulas, set(wanted), list[_Rule]()

    def read(self, node: Node, sums: Literal["linear", "cancel", "add"] = "linear") -> None:
        """`sums` says if a sum here is outside any function, bends where it is 0, or must stay positive."""
        if self.unused.isdisjoint(node.names()) or not (sums == "linear" or self.formulas.varies(node)):
            return
        if node.kind == "power":
            self._power(*node.parts)
        elif node.kind == "call" and node.text in ("where", "and", "or"):
            for part in node.parts:
                self.read(part, sums)
        elif node.kind == "call" and len(node.parts) == 2:  # min, max or a comparison
            self.read(total([node.parts[0], negative(node.parts[1])]), "cancel")
        elif node.kind == "inverse" or (node.kind == "call" and node.text == "sqrt"):
            self.read(node.parts[0], "add" if self.formulas.varies(node) else "linear")
        elif node.kind == "call":
            self._call(node.text, node.parts[0])
        else:
            for part in node.parts:
                self.read(part, sums)
            for i, term in enumerate(node.parts if node.kind == "sum" and sums != "linear" else ()):
                rest = total(node.parts[:i] + node.parts[i + 1 :])
                self._add("match", term, rest if sums == "add" else negative(rest))

    def _power(self, base: Node, exponent: Node) -> None:
        if self.formulas.varies(exponent) or (base.kind == "number" and exponent.names()):
            self._call("exp", product([exponent, Node("call", "log", (base,))]))
        elif self.formulas.varies(base):
            self._add("power", exponent)
            self.read(base, "cancel" if exponent.text.isdigit() else "add")
            if exponent.names():
                self._add("match", base, ONE)

    def _call(self, function: str, argument: Node) -> None:
        if not self.formulas.varies(argument):
            if function == "exp":
                self._add("level", argument)
        elif function in ("abs", "sign"):
            self.read(argument, "cancel")
        elif function in ("log", "log1p", "log2", "log10", "gamma", "lgamma"):
            self.read(argument, "add")
            self._add("match", argument, ONE)
        else:
            terms = _terms(argument)
            constants = [term for term in terms if not self.formulas.varies(term)]
            for term in filter(self.formulas.varies, terms):
                self.read(term, "cancel")
                self._add("width", term)
            self._add("level" if function == "exp" else "match", argument, within=constants)

    def _add(self, kind: Any, node: Node, other: Node = ZERO, within: list[Node] | None = None) -> None:
        if name := self.formulas.rarest([node] if within is None else within, self.unused):
            self.rules.append(_Rule(kind, name, node, other))
            if kind != "level":
                self.unused.remove(name)


def _terms(node: Node) -> list[Node]:
    """Those of a sum, which may have a sign or a numerical factor in front."""
    inner = [part for part in node.parts if part.names()]
    if node.kind == "sum":
        return [term for part in inner for term in _terms(part)]
    return _terms(inner[0]) if node.kind in ("negative", "product") and len(inner) == 1 else [node]
