"""How an expression depends on states and inputs, and whether its constant parts are numbers."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from symssm.spec import limits
from symssm.spec.grammar import CONDITIONS, FUNCTIONS, quoted
from symssm.spec.tree import Node
from symssm.support.errors import ModelError

_OPERATIONS: dict[str, Callable[..., float]] = {
    **FUNCTIONS,
    **CONDITIONS,
    "sum": lambda *terms: math.fsum(terms),
    "product": lambda *factors: math.prod(factors),
    "negative": lambda x: -x,
    "inverse": lambda x: 1 / x,
    "power": math.pow,
}


@dataclass(frozen=True)
class Dependence:
    state: str = ""  # one of the states or starts that it holds
    input: str = ""  # one of the inputs that it holds
    nonlinear: Node | None = None  # a term that is not linear in the states
    modulated: Node | None = None  # a term in which an input multiplies a state
    averaged: Node | None = None  # an average over a window
    value: float | None = None  # set for a constant
    size: int = 1
    depth: int = 1
    exponent: float = 1


def dependence(node: Node, known: Mapping[str, Dependence]) -> Dependence:
    """`known` holds every name and start, such as "X(0)", that the expression may use."""
    if node.kind == "number":
        return Dependence(value=float(node.text))
    if not node.parts:
        if str(node) not in known:
            raise ModelError(f"{node} cannot stand here. {_rule(node)}")
        return known[str(node)]
    parts = [dependence(part, known) for part in node.parts]
    found = _combined(node, parts)
    if found.depth > limits.DEPTH:
        raise ModelError(f"With its names written out, it is nested more than {limits.DEPTH} deep.")
    if found.exponent > limits.EXPONENT:
        raise ModelError(f"The exponents of {quoted(node)} come to more than {limits.EXPONENT}.")
    limits.require_at_most(found.size, limits.SIZE, "operations with its names written out")
    return found


def _rule(node: Node) -> str:
    if node.kind == "start":
        return "Only the mean of a start may use a start, and only a Normal or a value given above it."
    return "A measurement is no part of an expression, and dt and noises belong in a state's equation."


def _combined(node: Node, parts: list[Dependence]) -> Dependence:
    power = parts[1].value if node.kind == "power" else None
    bare = Dependence(
        size=1 + sum(part.size for part in parts),
        depth=1 + max(part.depth for part in parts),
        exponent=max(part.exponent for part in parts) * max(1, abs(power or 1)),
    )
    values = [part.value for part in parts if part.value is not None]
    if len(values) == len(parts):
        return replace(bare, value=_constant(node, values))
    if power == 0 or (node.kind == "product" and 0 in values):  # a fixed value may switch a term off
        return replace(bare, value=float(power == 0))
    if node.text == "average":
        return _average(node, parts[0], parts[1], bare)
    holders = [part for part in parts if part.state]
    linear = node.kind in ("sum", "negative") or power == 1 or (node.kind == "product" and len(holders) == 1)
    modulated = node.kind == "product" and any(part.input and not part.state for part in parts)
    if node.text == "where":  # the condition multiplies each branch
        linear, modulated = not parts[0].state, bool(parts[0].input)
    return replace(
        bare,
        state=holders[0].state if holders else "",
        input=next((part.input for part in parts if part.input), ""),
        nonlinear=_first(
            [part.nonlinear for part in parts],
            node if holders and not linear and node.text not in CONDITIONS else None,
        ),
        modulated=_first([part.modulated for part in parts], node if holders and modulated else None),
        averaged=_first([part.averaged for part in parts], None),
    )


def _average(node: Node, inner: Dependence, width: Dependence, bare: Dependence) -> Dependence:
    """An integral over time, which is a state even if only inputs stand in it."""
    if inner.averaged:
        raise ModelError(f"{quoted(node)} is an average of an average. Use one window.")
    if width.state:
        raise ModelError(f"The width in {quoted(node)} may hold parameters and inputs, not {width.state}.")
    if width.value is not None and width.value < 0:
        raise ModelError(f"The width in {quoted(node)} is negative.")
    state = inner.state or str(node)
    return replace(inner, state=state, averaged=node, value=None, size=bare.size, depth=bare.depth)


def _first(inner: list[Node | None], own: Node | None) -> Node | None:
    """The innermost term at fault."""
    return next((node for node in inner if node is not None), own)


def _constant(node: Node, values: list[float]) -> float:
    try:
        value = float(_OPERATIONS[node.text or node.kind](*values))
    except (ArithmeticError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise ModelError(f"{quoted(node)} is not a finite real number.")
    if node.kind == "power" and value == 0 and values[0] != 0:
        raise ModelError(f"{quoted(node)} is outside the range of floating point.")
    return value
