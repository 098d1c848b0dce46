"""What a model's averages are: `average(expression, width)` in its outputs."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from symssm.spec.description import Output, Spec
from symssm.spec.grammar import parse
from symssm.spec.tree import Node


class Window(NamedTuple):
    """The mean of an expression over the `width` that ends at each row on which an output is seen."""

    output: int
    expression: str
    width: str


@lru_cache(maxsize=256)
def windows(spec: Spec) -> tuple[Window, ...]:
    """Each output has its own, since outputs may be seen on different rows."""
    found: dict[Window, None] = {}
    without_averages(spec, lambda window: found.setdefault(window) or parse(window.expression))
    return tuple(found)


def needs_added_states(spec: Spec) -> bool:
    """Whether the model's own states are not Markov, or do not give its outputs."""
    return bool(spec.hurst or spec.flicker or windows(spec))


def at_points(spec: Spec) -> Spec:
    """The model with windows of no width."""
    return without_averages(spec, lambda window: parse(window.expression))


def without_averages(spec: Spec, replacement: Callable[[Window], Node]) -> Spec:
    """The model with something else for each average. Named expressions that hold one are written out."""
    holders: dict[str, Node] = {}

    def written_out(node: Node) -> Node:
        if node.kind == "name":
            return holders.get(node.text, node)
        return node._replace(parts=tuple(map(written_out, node.parts)))

    def replaced(node: Node, output: int) -> Node:
        if _is_average(node):
            return replacement(Window(output, *map(str, node.parts)))
        return node._replace(parts=tuple(replaced(part, output) for part in node.parts))

    def rewritten(number: int, output: Output) -> Output:
        def text(given: str) -> str:
            if not given or not any(map(_is_average, (node := written_out(parse(given))).walk())):
                return given
            return str(replaced(node, number))

        texts = {name: text(getattr(output, name)) for name in ("mean", "shape", "lower", "upper")}
        return replace(output, noise=tuple((name, text(each)) for name, each in output.noise), **texts)

    for name, text in spec.definitions:
        if any(map(_is_average, (node := written_out(parse(text))).walk())):
            holders[name] = node
    return replace(
        spec,
        outputs=tuple(rewritten(*each) for each in enumerate(spec.outputs)),
        definitions=tuple(pair for pair in spec.definitions if pair[0] not in holders),
    )


def _is_average(node: Node) -> bool:
    return node.kind == "call" and node.text == "average"
