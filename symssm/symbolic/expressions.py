"""A model's text as sympy expressions."""

from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import cached_property, partial, reduce

import sympy
from sympy.printing.str import StrPrinter

from symssm.spec import limits
from symssm.spec.description import Loadings, Spec
from symssm.spec.grammar import CONDITIONS, FUNCTIONS, parse, quoted
from symssm.spec.tree import COMPARISONS, Node
from symssm.support.errors import ModelError

MOST_CANCELLED = 100  # operations; sympy can take minutes to cancel a long quotient
AVERAGE = sympy.Function("average", real=True)  # of an expression and a width


class Scope:
    """The symbols of one model. They are real, and have the users' names.

    Values in `fixed` are substituted like those that the model fixes, and leave `parameters`. Unless the
    scope is `literal`, min, max and where come out in abs and sign, so that only those two are not smooth.
    """

    def __init__(self, spec: Spec, fixed: Mapping[str, float] | None = None, literal: bool = False) -> None:
        self.spec, self._operations = spec, _OPERATIONS | (_LITERAL if literal else {})
        values = {**spec.constants, **(fixed or {})}
        self.parameters = [symbol(name) for name in spec.names if name not in values]
        self.states = [symbol(state.name) for state in spec.states]
        self.inputs = [symbol(name) for name in spec.inputs]
        self.starts = [symbol(f"{state.name}(0)") for state in spec.states]
        self.effects = [symbol(effect.name) for effect in spec.effects]
        symbols = self.parameters + self.states + self.inputs + self.starts + self.effects
        symbols += [symbol(output.name) for output in spec.outputs]
        symbols += [symbol(parameter.name) for parameter in spec.parameters if parameter.labels]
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
        """The named expressions that hold parameters only, each for every label of a column that it is by."""
        varying = {*self.states, *self.inputs, *self.effects}
        names = [name for name, _ in self.spec.definitions if not self._meanings[name].free_symbols & varying]
        return dict(pair for name in names for pair in self._by_label(name, self.expression(name)))

    def _by_label(self, name: str, expression: sympy.Expr) -> list[tuple[str, sympy.Expr]]:
        """One that is by several columns has no value for a label of either."""
        used = [each for each in self.spec.parameters if each.labels and expression.has(symbol(each.name))]
        if len({each.by for each in used}) != 1:
            return [] if used else [(name, expression)]
        meanings = [
            {symbol(p.name): self._meanings[p.members[i].name] for p in used}
            for i in range(len(used[0].labels))
        ]
        return [
            (f"{name}[{x}]", expression.xreplace(m)) for x, m in zip(used[0].labels, meanings, strict=True)
        ]

    def _converted(self, node: Node) -> sympy.Expr:
        if node.kind == "number":
            return exact(node.text)
        if not node.parts:
            return self._meanings[str(node)]
        if node.text == "where" and "where" not in self._operations:
            return self._switched(*node.parts)
        return self._operations[node.text or node.kind](*map(self._converted, node.parts))

    def _switched(self, condition: Node, *branches: Node) -> sympy.Expr:
        """Each branch times the indicator of its case."""
        then, otherwise = map(self._converted, branches)
        chosen = self._converted(condition)
        switches = chosen.free_symbols & {*self.states, *self.inputs} or chosen.free_symbols
        safe = _guarded(then, chosen, switches), _guarded(otherwise, 1 - chosen, switches)
        if safe != (then, otherwise) or not switches & set(self.states):
            return chosen * safe[0] + (1 - chosen) * safe[1]
        if condition.text in ("<", "<=", ">", ">=") and (then - otherwise).count_ops() < MOST_CANCELLED:
            left, right = map(self._converted, condition.parts)
            excess = left - right if ">" in condition.text else right - left
            if (slope := sympy.cancel((then - otherwise) / excess)).is_polynomial(*switches):
                return otherwise + slope * _OPERATIONS["max"](excess, 0)  # a kink, and no jump
        # A state is never just on a threshold, so there it may take the mean, and a step be one sign.
        if not any(node.text in ("==", "!=") for node in condition.walk()):
            chosen = chosen.xreplace({s**2: 1 for s in chosen.atoms(sympy.sign) if s.has(*self.states)})
        return otherwise + chosen * (then - otherwise)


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

    def _print_Max(self, call: sympy.Expr) -> str:
        name = type(call).__name__.lower()
        return reduce(lambda left, right: f"{name}({left}, {right})", map(self._print, call.args))

    _print_Min = _print_Max

    def _print_Piecewise(self, cases: sympy.Piecewise) -> str:
        *others, (text, last) = ((self._print(value), condition) for value, condition in cases.args)
        if last != sympy.true:
            raise ModelError(f"{quoted(cases)} has no value in some cases. End it with (value, True).")
        for value, condition in reversed(others):
            choices = (sympy.And.make_args(each) for each in sympy.Or.make_args(sympy.to_dnf(condition)))
            test = " or ".join(sorted(" and ".join(sorted(map(self._compared, each))) for each in choices))
            text = f"where({test}, {value}, {text})"
        return str(text)

    def _compared(self, relation: sympy.Basic) -> str:
        if not relation.is_Relational:
            raise ModelError(f"The condition {quoted(relation)} is not a comparison, such as x > 0.")
        return f"{self._print(relation.lhs)} {relation.rel_op} {self._print(relation.rhs)}"


def _indicator(relation: str, left: sympy.Expr, right: sympy.Expr) -> sympy.Expr:
    """1 where a comparison holds and else 0: the parabola through its truth at each sign."""
    below, at, above = (sympy.Integer(CONDITIONS[relation](each, 0)) for each in (-1, 0, 1))
    sign = sympy.sign(left - right)
    return at + (above - below) / 2 * sign + ((above + below) / 2 - at) * sign**2


def _guarded(branch: sympy.Expr, chosen: sympy.Expr, switches: set[sympy.Symbol]) -> sympy.Expr:
    """A branch that is finite where it is not chosen, since 0 times the root of a negative number is NaN."""

    def is_partial(part: sympy.Expr) -> bool:
        limited = not (part.exp.is_Integer and part.exp > 0) if part.is_Pow else type(part) in _SAFE
        return limited and bool(part.args[0].free_symbols & switches)

    def moved(part: sympy.Expr) -> sympy.Expr:
        return part.func(chosen * part.args[0] + (1 - chosen) * _SAFE.get(type(part), 1), *part.args[1:])

    return branch.replace(is_partial, moved)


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


def _gamma(function: Callable[..., sympy.Expr], argument: sympy.Expr) -> sympy.Expr:
    """sympy would work out a vast factorial in full."""
    return function(argument.evalf(17) if argument.is_Number and argument > limits.EXPONENT else argument)


# For each function that is not finite everywhere, an argument at which it is.
_SAFE = dict.fromkeys((sympy.exp, sympy.asin, sympy.acos, sympy.atanh), 0)
_SAFE |= dict.fromkeys((sympy.log, sympy.acosh, sympy.gamma, sympy.loggamma), 2)
_LITERAL: dict[str, Callable[..., sympy.Expr]] = {
    **{relation: partial(sympy.Rel, rop=relation) for relation in COMPARISONS},
    **{word: getattr(sympy, word.title()) for word in ("and", "or", "min", "max")},
    "where": lambda condition, then, otherwise: sympy.Piecewise((then, condition), (otherwise, True)),
}
_OPERATIONS: dict[str, Callable[..., sympy.Expr]] = {
    name: getattr(sympy, name) for name in FUNCTIONS if hasattr(sympy, name)
} | {
    **CONDITIONS,
    **{relation: partial(_indicator, relation) for relation in COMPARISONS},
    "gamma": partial(_gamma, sympy.gamma),
    "lgamma": partial(_gamma, sympy.loggamma),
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
    "average": AVERAGE,
    "abs": sympy.Abs,
    "min": lambda x, y: (x + y - sympy.Abs(x - y)) / 2,
    "max": lambda x, y: (x + y + sympy.Abs(x - y)) / 2,
}
