"""A model's text as sympy expressions."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cached_property

import sympy
from sympy.printing.str import StrPrinter

from symssm.errors import ModelError
from symssm.spec import limits
from symssm.spec.description import Loadings, Spec
from symssm.spec.grammar import FUNCTIONS, parse, quoted
from symssm.spec.tree import Node


class Scope:
    """The symbols of one model. They are real, and have the users' names.

    Values in `fixed` are substituted like those that the model fixes, and leave `parameters`.
    """

    def __init__(self, spec: Spec, fixed: Mapping[str, float] | None = None) -> None:
        self.spec = spec
        values = {**spec.constants, **(fixed or {})}
        self.parameters = [symbol(name) for name in spec.names if name not in values]
        self.states = [symbol(state.name) for state in spec.states]
        self.inputs = [symbol(name) for name in spec.inputs]
        self.starts = [symbol(f"{state.name}(0)") for state in spec.states]
        symbols = self.parameters + self.states + self.inputs + self.starts
        self._meanings = {"pi": sympy.pi} | {each.name: each for each in symbols}
        self._meanings |= {name: exact(repr(float(value))) for name, value in values.items()}
        for name, text in spec.definitions:
            self._meanings[name] = self._converted(parse(text))

    def expression(self, text: str) -> sympy.Expr:
        """With exact numbers, and with named expressions and fixed values written out."""
        found = self._converted(parse(text))
        if found.has(sympy.zoo, sympy.nan, sympy.oo, -sympy.oo, sympy.I):
            raise ModelError(f"{quoted(text)} is not a finite real number, given the fixed values.")
        return found

    def column(self, texts: list[str]) -> sympy.Matrix:
        return sympy.Matrix(len(texts), 1, [self.expression(text) for text in texts])

    def loadings(self, rows: list[Loadings], noises: tuple[str, ...]) -> sympy.Matrix:
        """The coefficient of each noise in each row."""
        entries = [self.expression(row.get(name, "0")) for row in map(dict, rows) for name in noises]
        return sympy.Matrix(len(rows), len(noises), entries)

    @cached_property
    def derived(self) -> dict[str, sympy.Expr]:
        """The named expressions that hold parameters only."""
        varying = {*self.states, *self.inputs}
        names = [name for name, _ in self.spec.definitions if not self._meanings[name].free_symbols & varying]
        return {name: self.expression(name) for name in names}

    def _converted(self, node: Node) -> sympy.Expr:
        if node.kind == "number":
            return exact(node.text)
        if not node.parts:
            return self._meanings[str(node)]
        return _OPERATIONS[node.text or node.kind](*map(self._converted, node.parts))


def symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, real=True)


def exact(digits: str) -> sympy.Rational:
    return sympy.Rational(*Fraction(digits).as_integer_ratio())


def written(expression: sympy.Expr) -> str:
    """In the grammar of model files."""
    return str(_Printer().doprint(expression)).replace("**", "^")


class _Printer(StrPrinter):
    def _print_Float(self, value: sympy.Float) -> str:
        return repr(float(value))

    def _print_Exp1(self, _: sympy.Expr) -> str:
        return "exp(1)"

    def _print_Abs(self, value: sympy.Abs) -> str:
        return f"abs({self._print(value.args[0])})"

    def _print_Dummy(self, dummy: sympy.Dummy) -> str:
        return str(dummy.name)


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """sympy works out powers of exact numbers in full, which takes for ever if they are long."""
    constant, rest = exponent.as_coeff_Add()
    if constant.is_finite and abs(constant) > limits.EXPONENT:
        raise ModelError(f"The model has an exponent beyond the limit of {limits.EXPONENT}.")
    if constant.is_Rational and constant.q > limits.EXPONENT:
        return base ** (sympy.Float(constant, 17) + rest)
    return base**exponent


def _exp(argument: sympy.Expr) -> sympy.Expr:
    """sympy reads exp(n*log(x)) as x^n, so that is a power too."""
    powers, rest = [], []
    for term in sympy.Add.make_args(argument):
        factor, inner = term.as_coeff_Mul()
        if isinstance(inner, sympy.log):
            powers.append(_power(inner.args[0], factor))
        else:
            rest.append(term)
    return sympy.Mul(*powers) * sympy.exp(sympy.Add(*rest))


_OPERATIONS: dict[str, Callable[..., sympy.Expr]] = {
    name: getattr(sympy, name) for name in FUNCTIONS if hasattr(sympy, name)
} | {
    "sum": sympy.Add,
    "product": sympy.Mul,
    "negative": lambda x: -x,
    "inverse": lambda x: 1 / x,
    "power": _power,
    "exp": _exp,
    "expm1": lambda x: _exp(x) - 1,
    "log1p": lambda x: sympy.log(1 + x),
    "log2": lambda x: sympy.log(x) / sympy.log(2),
    "log10": lambda x: sympy.log(x) / sympy.log(10),
    "logistic": lambda x: 1 / (1 + _exp(-x)),
    "abs": sympy.Abs,
    "min": lambda x, y: (x + y - sympy.Abs(x - y)) / 2,
    "max": lambda x, y: (x + y + sympy.Abs(x - y)) / 2,
}
