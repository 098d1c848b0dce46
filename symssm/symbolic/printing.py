"""sympy expressions in, Python statements out, with derivatives and common subexpressions.

A jet holds a value with its derivatives in a small square: [0, 0] is the value, [0, i]
the derivative in parameter i (from 1), and [i, j] with j <= i the second derivative.
"""

import keyword
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sympy
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pycode import PythonCodePrinter

Assignment = tuple[str, sympy.Expr]

# The other names that a generated function may use beside the user's own.
RESERVED = {
    "math",
    "np",
    "power",
    "polygamma",
    "theta",
    "inputs",
    "row",
    "out",
    "order",
    "abs",
    "min",
    "max",
    "range",
    "len",
    "DERIVED",
}


class Power(sympy.Function):
    """base**exponent * log(base)**logs. Unlike sympy's own, its derivatives are finite at base 0."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        base, exponent, logs = self.args
        if argindex == 2:
            return Power(base, exponent, logs + 1)
        return exponent * Power(base, exponent - 1, logs) + logs * Power(base, exponent - 1, logs - 1)


class Magnitude(sympy.Function):
    """abs of a real number, whatever sympy can prove about its argument."""

    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return Sign(self.args[0])


class Sign(sympy.Function):
    is_real = True

    def fdiff(self, argindex: int = 1) -> sympy.Expr:
        return sympy.S.Zero


def differentiable(expression: sympy.Expr) -> sympy.Expr:
    """The same expression, in functions whose derivatives are finite wherever they can be."""
    expression = (
        sympy.sympify(expression, strict=True).replace(sympy.Abs, Magnitude).replace(sympy.sign, Sign)
    )
    return expression.replace(
        lambda e: e.is_Pow and not e.exp.is_number and not e.base.is_number, lambda e: Power(e.base, e.exp, 0)
    )


def derivative(expression: sympy.Expr, symbol: sympy.Symbol) -> sympy.Expr:
    if symbol not in expression.free_symbols:
        return sympy.S.Zero
    return expression.diff(symbol).replace(sympy.DiracDelta, lambda *_: sympy.S.Zero)


def jet(expression: sympy.Expr, parameters: Sequence[sympy.Symbol]) -> Iterator[tuple[int, int, sympy.Expr]]:
    """The entries of an expression's jet that are not zero, with their places."""
    value = differentiable(expression)
    entries = [(0, 0, value)]
    for i, parameter in enumerate(parameters, 1):
        slope = derivative(value, parameter)
        entries.append((0, i, slope))
        entries += [(i, j, derivative(slope, other)) for j, other in enumerate(parameters[:i], 1)]
    return (entry for entry in entries if entry[2] != 0)


def _statement(target: str, value: str) -> str:
    place, *comment = target.partition("  # ")
    return "".join([f"{place} = {value}", *comment])


class Printer(PythonCodePrinter):
    """Prints the user's symbols under their own names, changed only where Python or we need them."""

    def __init__(self, symbols: Iterable[sympy.Symbol], reserved: Iterable[str] = ()) -> None:
        super().__init__({"strict": True})
        self.names: dict[sympy.Symbol, str] = {}
        taken = RESERVED | set(reserved)
        for symbol in symbols:
            name = unicodedata.normalize("NFKC", symbol.name)
            if not name.isidentifier():  # as \theta_1 and A[0, 1]
                name = "_".join(re.findall(r"[^\W_]+", name))
            if not name.isidentifier() or name.startswith("_"):  # a leading underscore marks our temporaries
                name = "v" + "".join(letter for letter in name if f"v{letter}".isidentifier())
            while name in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(name)
            self.names[symbol] = name

    def unpack(self, symbols: Sequence[sympy.Symbol], source: str, used: Iterable[sympy.Expr]) -> list[str]:
        """Statements that read the symbols in use from a source such as "theta[{}]"."""
        needed = set().union(*(expression.free_symbols for expression in used))
        return [f"{self.names[s]} = {source.format(i)}" for i, s in enumerate(symbols) if s in needed]

    def stages(self, *stages: Sequence[Assignment]) -> list[list[str]]:
        """Statements for each group of assignments. A group may use the temporaries of those before it.

        A comment in a target goes to the end of its line.
        """
        expressions = [differentiable(expression) for stage in stages for _, expression in stage]
        shared, reduced = sympy.cse(expressions, sympy.numbered_symbols("_", sympy.Dummy), order="none")
        waiting, results, count = dict(shared), iter(reduced), 0

        def define(expression: sympy.Expr, lines: list[str]) -> str:
            nonlocal count
            for symbol in sorted(expression.free_symbols & waiting.keys(), key=lambda s: s.dummy_index):
                if symbol in waiting:
                    text = define(waiting.pop(symbol), lines)
                    self.names[symbol], count = f"_{count}", count + 1
                    lines.append(f"{self.names[symbol]} = {text}")
            return str(self.doprint(expression))

        printed: list[list[str]] = []
        for stage in stages:
            lines: list[str] = []
            for target, _ in stage:
                lines.append(_statement(target, define(next(results), lines)))
            printed.append(lines)
        return printed

    def jets(self, entries: Sequence[Assignment], parameters: Sequence[sympy.Symbol]) -> list[list[str]]:
        """Statements for the values and each order of derivatives, of targets such as "out[2, {}]  # name".

        Short values are printed whole, so that their author recognises them.
        """
        orders: list[list[Assignment]] = [[], [], []]
        for target, expression in entries:
            for i, j, part in jet(expression, parameters):
                slopes = [f" ∂/∂{parameters[index - 1].name}" for index in (j, i) if index]
                orders[len(slopes)].append((target.replace("{}", f"{i}, {j}", 1) + "".join(slopes), part))
        if any(part.count_ops() > 20 for _, part in orders[0]):
            return self.stages(*orders)
        return [
            [_statement(target, self.doprint(part)) for target, part in orders[0]],
            *self.stages(*orders[1:]),
        ]

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return self.names[symbol]

    _print_Dummy = _print_Symbol

    def _print_Integer(self, number: sympy.Integer) -> str:
        return str(number.p) if abs(number.p) < 2**31 else repr(float(number))

    def _print_Rational(self, number: sympy.Rational) -> str:
        return repr(float(number))

    _print_Half = _print_Float = _print_Rational

    def _print_Power(self, call: Any) -> str:
        return f"power({self._print(call.args[0])}, {self._print(call.args[1])}, {call.args[2]})"

    def _print_polygamma(self, call: Any) -> str:
        return f"polygamma({call.args[0]}, {self._print(call.args[1])})"

    def _print_Magnitude(self, call: Any) -> str:
        return f"abs({self._print(call.args[0])})"

    def _print_Sign(self, call: Any) -> str:
        return f"np.sign({self._print(call.args[0])})"

    def _print_Pow(self, expression: sympy.Pow, rational: bool = False) -> str:
        if expression.exp.is_Integer and expression.exp < 0:  # numba raises on 0.0 ** -2, but not on 1 / 0.0
            return f"1/{self.parenthesize(expression.base**-expression.exp, PRECEDENCE['Mul'])}"
        return str(super()._print_Pow(expression, rational))
