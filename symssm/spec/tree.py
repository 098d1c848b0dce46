"""Expressions as trees, and back to text."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

Kind = Literal["number", "name", "start", "call", "sum", "product", "negative", "inverse", "power"]
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
INFIX = (*COMPARISONS, "and", "or")  # the calls that make up the condition of a `where`


class Node(NamedTuple):
    """`text` is a number's digits or a name: that of a function for a call, of the state for a start."""

    kind: Kind
    text: str = ""
    parts: tuple["Node", ...] = ()

    def __str__(self) -> str:
        match self.kind:
            case "number" | "name":
                return self.text
            case "start":
                return f"{self.text}(0)"
            case "call" if self.text in INFIX:
                return f" {self.text} ".join(map(str, self.parts))
            case "call":
                return f"{self.text}({', '.join(map(str, self.parts))})"
            case "sum":
                return str(self.parts[0]) + "".join(map(_later_term, self.parts[1:]))
            case "negative":
                return "-" + _bracketed(self.parts[0], "sum", "negative")
            case "product":
                return "".join(map(_factor, self.parts)).removeprefix("*")
            case "inverse":
                return "1" + _factor(self)
        return "^".join(_bracketed(part, *_COMPOUND, "power") for part in self.parts)

    def walk(self) -> Iterator["Node"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def names(self) -> list[str]:
        return [node.text for node in self.walk() if node.kind == "name"]

    def renamed(self, names: Mapping[str, str]) -> "Node":
        if self.kind in ("name", "start"):
            return Node(self.kind, names.get(self.text, self.text))
        return Node(self.kind, self.text, tuple(part.renamed(names) for part in self.parts))


ZERO, ONE = Node("number", "0"), Node("number", "1")
_COMPOUND = ("sum", "negative", "product", "inverse")


def negative(node: Node) -> Node:
    if node.kind == "negative":
        return node.parts[0]
    return node if node == ZERO else Node("negative", parts=(node,))


def total(terms: Iterable[Node]) -> Node:
    """A flat sum, without zeros."""
    parts = [part for term in terms for part in (term.parts if term.kind == "sum" else (term,))]
    parts = [part for part in parts if part != ZERO] or [ZERO]
    return parts[0] if len(parts) == 1 else Node("sum", parts=tuple(parts))


def product(factors: Iterable[Node]) -> Node:
    """A flat product with its sign in front, without needless ones."""
    parts: list[Node] = []
    flipped = False
    for factor in factors:
        if factor.kind == "negative":
            flipped, factor = not flipped, factor.parts[0]
        parts += [part for part in (factor.parts if factor.kind == "product" else (factor,)) if part != ONE]
    if not parts or parts[0].kind == "inverse":
        parts.insert(0, ONE)
    node = parts[0] if len(parts) == 1 else Node("product", parts=tuple(parts))
    return negative(node) if flipped else node


def _bracketed(node: Node, *loose: str) -> str:
    return f"({node})" if node.kind in loose else str(node)


def _later_term(node: Node) -> str:
    return f" - {_bracketed(node.parts[0], 'sum')}" if node.kind == "negative" else f" + {node}"


def _factor(node: Node) -> str:
    if node.kind == "inverse":
        return "/" + _bracketed(node.parts[0], *_COMPOUND)
    return "*" + _bracketed(node, *_COMPOUND)
