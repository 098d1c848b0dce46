"""The grammar of expressions. Text is parsed, and never run."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from symssm.errors import ModelError, suggestion
from symssm.spec import limits
from symssm.spec.tree import ZERO, Node, negative, product, total

_PLAIN = "exp expm1 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
FUNCTIONS: dict[str, Callable[..., float]] = {name: getattr(math, name) for name in _PLAIN.split()} | {
    "logistic": lambda x: math.exp(min(x, 0)) / (1 + math.exp(-abs(x))),
    "abs": abs,
    "sign": lambda x: (x > 0) - (x < 0),
    "min": min,
    "max": max,
}
_SYNONYMS = {"ln": "log", "Abs": "abs", "Min": "min", "Max": "max"} | {
    f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|\*\*|[-+*/^(),]|[^-+*/^(),\s]+")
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


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and name.isidentifier() and letters(name).isidentifier()) or "·" in name:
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
        raise ModelError(f"{quoted(token)} is out of place. The operators are + - * / and ^.")

    def arguments(self) -> list[Node]:
        nodes = [self.sum()]
        while self.take(","):
            nodes.append(self.sum())
        self.expect(")")
        return nodes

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
        if token in ("", ")", ",", "*", "/", "^", "**"):
            where = f"before {token!r}" if token else "at the end"
            raise ModelError(f"A number or a name is missing {where}.")
        name = checked_name(token)
        return _call(name, self.arguments()) if self.take("(") else Node("name", name)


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
    if function not in FUNCTIONS:
        if arguments == [ZERO]:
            return Node("start", name)
        hint = suggestion(name, FUNCTIONS)
        raise ModelError(f"{name} is not a function. For a product, write {name}*(...). {hint}")
    wanted = 2 if function in ("min", "max") else 1
    if len(arguments) != wanted:
        raise ModelError(f"{name} takes {wanted} argument{'s' * (wanted > 1)}, not {len(arguments)}.")
    return Node("call", function, tuple(arguments))
