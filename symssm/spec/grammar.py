"""The grammar of expressions. Text is parsed, and never run."""

import importlib
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import eq, ge, gt, le, lt, ne
from typing import Any

import numpy as np

from symssm.spec import limits
from symssm.spec.tree import COMPARISONS, ZERO, Node, negative, product, total
from symssm.support.errors import ModelError, suggestion

_INVERTIBLE = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_PLAIN = ("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "erf", "erfc", "gamma", "lgamma")
FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in (*_PLAIN, *_INVERTIBLE, *(f"a{each}" for each in _INVERTIBLE))},
    "logistic": lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))),
    "abs": abs,
    "sign": lambda x: (x > 0) - (x < 0),
    "min": min,
    "max": max,
    "where": lambda condition, then, otherwise: then if condition else otherwise,
    "average": lambda constant, width: constant,
}
# These give 1 or 0, and work on arrays too.
CONDITIONS: dict[str, Callable[..., Any]] = {
    **dict(zip(COMPARISONS, (lt, le, gt, ge, eq, ne), strict=True)),
    "and": lambda *parts: math.prod(parts),
    "or": lambda *parts: 1 - math.prod(1 - part for part in parts),
}
_ARGUMENTS = {"min": 2, "max": 2, "where": 3, "average": 2}
_SYNONYMS = {"ln": "log", "Abs": "abs", "Min": "min", "Max": "max", "loggamma": "lgamma"}
_SYNONYMS |= {f"arc{name}": f"a{name}" for name in _INVERTIBLE}
_NUMPY = {"min": "minimum", "max": "maximum"} | {f"a{name}": f"arc{name}" for name in _INVERTIBLE}
_SCIPY = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln", "logistic": "expit"}
_SCIPY["polygamma"] = "polygamma"  # in derivatives only
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# A sympy symbol's name may have groups, as in \hat{\theta}_{i,j}^{(1)} and A[0, 1].
_INSIDE = r"[\w\\ ,.'()*^+-]"
_GROUP = rf"\^?\{{(?:{_INSIDE}|\{{{_INSIDE}*\}})+\}}|\[[\w ,]+\]"
_SYMBOL = re.compile(rf"(?![\d'\[^])(?:{_GROUP}|[\w\\'])+")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|\*\*|[<>=!]=?|(?:{_GROUP}|[^-+*/^(),<>=!\s])+|\S")
TYPESET = str.maketrans("−–·⋅×∗", "--****")  # as pasted from a paper. Python would take a·X for one name.
_NOISE = re.compile(r"d[WB](?:[0-9]*|_.+)")


def letters(name: str) -> str:
    """The form that all spellings of a name share, as in Python: the micro sign is the Greek mu."""
    return unicodedata.normalize("NFKC", name)


def is_noise(name: str) -> bool:
    return _NOISE.fullmatch(name) is not None


def is_differential(name: str) -> bool:
    return name == "dt" or is_noise(name)


def is_reserved(name: str) -> bool:
    return name in ("t", "pi") or is_differential(name)


def ufunc(function: str) -> Callable[..., Any]:
    """A function or a condition of the grammar, on arrays."""
    if function == "average":  # at one point in time, where numpy's would reduce the array
        return FUNCTIONS[function]
    if function in _SCIPY:
        return getattr(importlib.import_module("scipy.special"), _SCIPY[function])
    return CONDITIONS.get(function) or getattr(np, _NUMPY.get(function, function))


def checked_name(name: object, plain: bool = False) -> str:
    """Only a `plain` name can stand in a model file, where X[0] is likelier a slip than a parameter."""
    simple = isinstance(name, str) and name.isidentifier() and letters(name).isidentifier()
    marked = not (plain or simple) and _SYMBOL.fullmatch(str(name)) and re.search(r"[\\{\[']", str(name))
    if not (isinstance(name, str) and (simple or marked)) or "·" in name:
        raise ModelError(
            f"{quoted(name)} is not a name. A name has letters, digits and _, and begins with no digit."
        )
    if len(name) > limits.NAME_LENGTH:
        raise ModelError(f"The name {quoted(name)} has more than {limits.NAME_LENGTH} characters.")
    return letters(name) if is_reserved(letters(name)) else name


def quoted(value: object) -> str:
    """Users' text for a message: short, and with nothing that a terminal would act on."""
    try:
        text = str(value)
    except (ValueError, RecursionError):  # an integer or a table beyond what Python will print
        text = "..."
    return repr(text if len(text) <= 120 else text[:117] + "...")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where in the model an error arose."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{place}: {error}") from None


def parse(text: str) -> Node:
    parser = _Parser(text)
    node = parser.sum()
    parser.expect("")
    return node


def parse_arguments(text: str) -> list[Node]:
    """The expressions of "(first, second, ...)"."""
    parser = _Parser(text)
    parser.expect("(")
    nodes = parser.arguments()
    parser.expect("")
    return nodes


class _Parser:
    """Recursive descent. Powers bind tighter than signs, and from the right."""

    def __init__(self, text: str) -> None:
        limits.require_at_most(len(text), limits.CHARACTERS, "characters in one expression")
        self.tokens = ["", *reversed(_TOKEN.findall(text.translate(TYPESET)))]
        self.nesting = 0

    def take(self, *wanted: str) -> str:
        return self.tokens.pop() if self.tokens[-1] in wanted else ""

    def expect(self, wanted: str) -> None:
        token = self.tokens.pop()
        if token == wanted:
            return
        if not token:
            raise ModelError(f"A {wanted!r} is missing at the end.")
        if token == "(" or token.isidentifier() or _NUMBER.fullmatch(token):
            raise ModelError(f"An operator is missing before {quoted(token)}. Write a product with *.")
        if token in COMPARISONS:
            raise ModelError(f"{token} can stand only in a condition, as in where(X > 0 and X < 1, a, b).")
        raise ModelError(f"{quoted(token)} is out of place. The operators are + - * / and ^.")

    def arguments(self, function: str = "") -> list[Node]:
        nodes = [self.condition("or") if function == "where" else self.sum()]
        while self.take(","):
            nodes.append(self.sum())
        self.expect(")")
        return nodes

    def condition(self, word: str) -> Node:
        """Comparisons joined by `and`, and those by `or`."""
        parts: list[Node] = []
        while not parts or self.take(word):
            parts.append(self.condition("and") if word == "or" else self.comparison())
        return parts[0] if len(parts) == 1 else Node("call", word, tuple(parts))

    def comparison(self) -> Node:
        left = self.sum()
        if not (relation := self.take(*COMPARISONS)):
            raise ModelError(f"where begins with a comparison, as in where({left} > 0, a, b).")
        return Node("call", relation, (left, self.sum()))

    def sum(self) -> Node:
        terms = [self.product()]
        while sign := self.take("+", "-"):
            terms.append(self.product() if sign == "+" else negative(self.product()))
        return total(terms)

    def product(self) -> Node:
        factors = [self.signed()]
        while operator := self.take("*", "/"):
            factors.append(self.signed() if operator == "*" else Node("inverse", parts=(self.signed(),)))
        return product(factors)

    def signed(self) -> Node:
        self.nesting += 1
        if self.nesting > limits.NESTING:
            raise ModelError(f"Brackets, signs and powers are nested more than {limits.NESTING} deep.")
        if sign := self.take("+", "-"):
            node = self.signed() if sign == "+" else negative(self.signed())
        else:
            node = self.atom()
            if self.take("^", "**"):
                node = Node("power", parts=(node, self.signed()))
        self.nesting -= 1
        return node

    def atom(self) -> Node:
        token = self.tokens.pop()
        if token == "(":
            node = self.sum()
            self.expect(")")
            return node
        if _NUMBER.fullmatch(token):
            return _number(token)
        if token in ("", ")", ",", "*", "/", "^", "**", *COMPARISONS):
            where = f"before {token!r}" if token else "at the end"
            raise ModelError(f"A number or a name is missing {where}.")
        name = checked_name(token)
        return _call(name, self.arguments(name)) if self.take("(") else Node("name", name)


def _number(token: str) -> Node:
    if len(token) > limits.NUMBER_LENGTH:
        raise ModelError(f"The number {quoted(token)} has more than {limits.NUMBER_LENGTH} characters.")
    if not token.lower().partition("e")[0].strip("0."):
        return ZERO
    if not 0 < float(token) < math.inf:
        raise ModelError(f"The number {token} is outside the range of floating point.")
    return Node("number", token)


def _call(name: str, arguments: list[Node]) -> Node:
    function = _SYNONYMS.get(name, name)
    if arguments == [ZERO] and function not in FUNCTIONS.keys() - {"gamma", "average"}:  # not values at 0
        return Node("start", name)
    if function not in FUNCTIONS:
        hint = suggestion(name, FUNCTIONS)
        raise ModelError(f"{name} is not a function. For a product, write {name}*(...). {hint}")
    wanted = _ARGUMENTS.get(function, 1)
    if len(arguments) != wanted:
        raise ModelError(f"{name} takes {wanted} argument{'s' * (wanted > 1)}, not {len(arguments)}.")
    if function == "average" and arguments[1] == ZERO:
        return arguments[0]
    return Node("call", function, tuple(arguments))
