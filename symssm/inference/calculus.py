"""Exact derivatives of an expression as written. They need neither sympy nor compiling."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from symssm.inference.formulas import written_out
from symssm.spec.grammar import parse
from symssm.spec.tree import ONE, ZERO, Node, negative, product, total

_SLOPES = {
    "exp": "exp(x)",
    "expm1": "exp(x)",
    "log": "1/x",
    "log1p": "1/(1 + x)",
    "log2": "1/(x*log(2))",
    "log10": "1/(x*log(10))",
    "sqrt": "0.5/sqrt(x)",
    "erf": "2*exp(-x*x)/sqrt(pi)",
    "erfc": "-2*exp(-x*x)/sqrt(pi)",
    "gamma": "gamma(x)*digamma",
    "lgamma": "digamma",
    "sin": "cos(x)",
    "cos": "-sin(x)",
    "tan": "1 + tan(x)^2",
    "sinh": "cosh(x)",
    "cosh": "sinh(x)",
    "tanh": "1/cosh(x)^2",
    "asin": "1/sqrt(1 - x*x)",
    "acos": "-1/sqrt(1 - x*x)",
    "atan": "1/(1 + x*x)",
    "asinh": "1/sqrt(1 + x*x)",
    "acosh": "1/sqrt(x*x - 1)",
    "atanh": "1/(1 - x*x)",
    "logistic": "logistic(x)*logistic(-x)",
    "abs": "sign(x)",
    "sign": "0",
}


def call(function: str, *parts: Node) -> Node:
    return Node("call", function, parts)


@functools.lru_cache(maxsize=4096)
def derivative(node: Node, name: str) -> Node:
    if name not in node.names():
        return ZERO
    if node.kind == "name":
        return ONE
    parts, slopes = node.parts, [derivative(part, name) for part in node.parts]
    match node.text or node.kind:
        case "sum":
            return total(slopes)
        case "negative":
            return negative(slopes[0])
        case "product":
            return total(_times(slope, *parts[:i], *parts[i + 1 :]) for i, slope in enumerate(slopes))
        case "inverse":
            return negative(_times(slopes[0], node, node))
        case "power":
            lowered = Node("power", parts=(parts[0], total([parts[1], negative(ONE)])))
            return total(
                [_times(slopes[0], parts[1], lowered), _times(slopes[1], node, call("log", parts[0]))]
            )
        case "where":
            return call("where", parts[0], *slopes[1:])
        case "min" | "max":
            return call("where", call("<" if node.text == "min" else ">", *parts), *slopes)
        case "polygamma":
            return _times(slopes[1], call("polygamma", total([parts[0], ONE]), parts[1]))
        case function if function in _SLOPES:
            meanings = {"x": parts[0], "digamma": call("polygamma", ZERO, parts[0])}
            return _times(slopes[0], written_out(parse(_SLOPES[function]), meanings))
    return ZERO  # of a condition


def determinant(rows: Sequence[Sequence[Node]]) -> Node:
    """By Laplace's expansion, which passes over the zeros."""
    if not rows:
        return ONE
    terms = []
    for j, entry in enumerate(rows[0]):
        if entry != ZERO:
            term = _times(entry, determinant([[*row[:j], *row[j + 1 :]] for row in rows[1:]]))
            terms.append(negative(term) if j % 2 else term)
    return total(terms)


def _times(*factors: Node) -> Node:
    return ZERO if ZERO in factors else product(factors)
