"""A model's expressions as written: evaluated on arrays, and solved for one parameter. No sympy."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from symssm.spec.description import Spec
from symssm.spec.grammar import parse, ufunc
from symssm.spec.tree import ONE, ZERO, Node, negative, product, total
from symssm.support.arrays import Floats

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
_UNDO: dict[str, Callable[[Any], Any]] = {
    "negative": np.negative,
    "inverse": np.reciprocal,
    "abs": np.abs,
    "sqrt": np.square,
    "logistic": lambda x: np.log(x / (1 - x)),
    "log2": np.exp2,
    "log10": lambda x: 10**x,
} | {name: ufunc(other) for name, other in _OPPOSITES.items()}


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
        return _written_out(parse(text), self._meanings)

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
            return np.float64(values.get(str(node), np.nan))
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


def _written_out(node: Node, meanings: Mapping[str, Node]) -> Node:
    if node.kind == "name":
        return meanings.get(node.text, node)
    return node._replace(parts=tuple(_written_out(part, meanings) for part in node.parts))
