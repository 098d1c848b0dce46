"""What a user sees of a model's algebra: sympy objects, and typeset equations."""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import sympy

from symssm.spec.description import Spec
from symssm.spec.grammar import is_differential, parse, parse_arguments
from symssm.spec.text import equations
from symssm.spec.tree import INFIX, Node
from symssm.support.errors import ModelError, listed
from symssm.symbolic.declare import own_symbols
from symssm.symbolic.expressions import Scope

Makers = Mapping[str, Callable[[], Any]]  # by name, since some objects are slow to derive, or do not exist

_RELATIONS = {
    "<=": r"\le",
    ">=": r"\ge",
    "==": "=",
    "!=": r"\ne",
    "and": r"\wedge",
    "or": r"\vee",
    "~": r"\sim",
}


class Symbolic:
    """A model as sympy objects, each derived when it is first asked for.

    dX = drift dt + diffusion dW, with a row for each of `states` and a column for each of `noises`.
    `measurements` are the means of the outputs. `jacobian` and `gradient` are the drift's derivatives in
    `states` and in `parameters`. A family of models adds its own: see dir().
    """

    def __init__(self, spec: Spec, extras: Makers) -> None:
        scope = Scope(spec, literal=True)
        drift = scope.column([state.drift for state in spec.states])
        loading = scope.loadings([state.noise for state in spec.states], spec.noises)

        def slopes(variables: list[sympy.Symbol]) -> sympy.Matrix:
            return sympy.Matrix(len(drift), len(variables), lambda i, j: drift[i].diff(variables[j]))

        shared: Makers = {
            "states": lambda: tuple(scope.states),
            "parameters": lambda: tuple(scope.parameters),
            "inputs": lambda: tuple(scope.inputs),
            "noises": lambda: tuple(map(sympy.Symbol, spec.noises)),
            "drift": lambda: drift,
            "diffusion": lambda: scope.expression(spec.epsilon) * loading,
            "measurements": lambda: scope.column([output.mean for output in spec.outputs]),
            "jacobian": lambda: slopes(scope.states),
            "gradient": lambda: slopes(scope.parameters),
        }
        own, self._spec = own_symbols(spec), spec
        self._own = {
            each: own[each.name]
            for each in (*scope.states, *scope.parameters, *scope.inputs)
            if each.name in own
        }
        self._makers = {name: cache(make) for name, make in {**shared, **extras}.items()}

    def __getattr__(self, name: str) -> Any:
        if name not in (makers := vars(self).get("_makers", {})):
            raise AttributeError(f"This model has no {name!r}. It has {listed(makers)}.")
        return self._in_own_symbols(makers[name]())

    def __dir__(self) -> list[str]:
        return list(self._makers)

    def __repr__(self) -> str:
        return f"sympy objects: {', '.join(self._makers)}"

    def _in_own_symbols(self, found: Any) -> Any:
        if isinstance(found, dict):
            return {key: self._in_own_symbols(each) for key, each in found.items()}
        if isinstance(found, tuple):
            return tuple(map(self._in_own_symbols, found))
        if isinstance(found, sympy.Equality):
            return sympy.Eq(*self._in_own_symbols(found.args), evaluate=False)
        return found.xreplace(self._own)


def typeset(spec: Spec) -> str:
    """The equations in LaTeX, term for term as they were written."""
    changes = {f"d{state.name}": state.name for state in spec.states}
    lines = []
    for line in equations(spec):
        left, relation, right = re.split(" ([=~]) ", line.partition("  #")[0], maxsplit=1)
        target = rf"\mathrm{{d}}{_name(changes[left])}" if left in changes else _latex(parse(left))
        lines.append(f"{target} &{_RELATIONS.get(relation, relation)} {_right_side(relation, right)}")
    return "$$\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}$$"


def _right_side(relation: str, text: str) -> str:
    if relation == "=":
        return _latex(parse(text))
    law, bracket, rest = text.partition("(")
    try:
        return _applied(law, parse_arguments(bracket + rest)) if bracket else rf"\mathrm{{{law}}}"
    except ModelError:  # a law with named arguments
        return r"\mathtt{" + re.sub(r"[\\{}^_]", r"\\_", text) + "}"


def _name(name: str) -> str:
    if is_differential(name):
        return rf"\mathrm{{d}}{_name(name[1:])}"
    text = sympy.latex(sympy.Symbol(name))
    return re.sub(r"(?<![\\A-Za-z])[A-Za-z]{2,}", r"\\mathit{\g<0>}", text) if name.isidentifier() else text


def _applied(function: str, arguments: Any) -> str:
    name = {"gamma": r"\Gamma", "lgamma": r"\log\Gamma"}.get(function, rf"\operatorname{{{function}}}")
    return rf"{name}\left({', '.join(map(_latex, arguments))}\right)"


def _latex(node: Node, *loose: str) -> str:
    """In brackets if it is of a kind that binds too loosely for its place."""
    if node.kind in loose:
        return rf"\left({_latex(node)}\right)"
    match node:
        case Node("number", digits):
            return re.sub(r"[eE]\+?(.*)", r" \\cdot 10^{\1}", digits)
        case Node("name" | "start", name):
            return _name(name) + "(0)" * (node.kind == "start")
        case Node("sum", _, terms):
            return " + ".join(map(_latex, terms)).replace(" + -", " - ")
        case Node("negative", _, (inner,)):
            return "-" + _latex(inner, "sum", "negative")
        case Node("power", _, (base, exponent)):
            return f"{{{_latex(base, 'sum', 'negative', 'product', 'power')}}}^{{{_latex(exponent)}}}"
        case Node("call", "sqrt", (inner,)):
            return rf"\sqrt{{{_latex(inner)}}}"
        case Node("call", "abs", (inner,)):
            return rf"\left|{_latex(inner)}\right|"
        case Node("call", "where", parts):
            test, then, otherwise = map(_latex, parts)
            cases = rf"{then} & {test} \\ {otherwise} & \text{{otherwise}}"
            return rf"\left.\begin{{cases}} {cases} \end{{cases}}\right\}}"
        case Node("call", name, parts):
            between = f" {_RELATIONS.get(name, name)} "
            return between.join(map(_latex, parts)) if name in INFIX else _applied(name, parts)
    return _product(node.parts)


def _product(factors: tuple[Node, ...]) -> str:
    """One fraction, and then the differential."""

    def row(parts: list[Node], alone: bool = False) -> str:
        loose = () if alone and len(parts) == 1 else ("sum", "negative")
        return re.sub(r" \\, (?=\{?[\d.])", r" \\cdot ", r" \, ".join(_latex(part, *loose) for part in parts))

    steps = [each for each in factors if each.kind == "name" and is_differential(each.text)]
    below = [each.parts[0] for each in factors if each.kind == "inverse"]
    above = [each for each in factors if each.kind != "inverse" and each not in steps]
    if not below:
        return row(above + steps)
    return rf"\frac{{{row(above, True) or 1}}}{{{row(below, True)}}} \, {row(steps)}".removesuffix(r" \, ")
