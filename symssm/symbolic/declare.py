"""Models declared in Python, with numbers, strings and sympy expressions for coefficients."""

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy
from sympy.core.function import AppliedUndef
from sympy.logic.boolalg import Boolean
from sympy.matrices.expressions.matexpr import MatrixElement

from symssm.spec import limits
from symssm.spec.dependence import dependence
from symssm.spec.description import LAWS, Loadings, Output, Parameter, Spec, State
from symssm.spec.equations import Equations
from symssm.spec.grammar import FUNCTIONS, checked_name, is_reserved, letters, located, parse, quoted
from symssm.spec.parameters import declared_parameter, narrowed, number
from symssm.spec.tree import ZERO, Node, negative, product, total
from symssm.spec.validation import validated
from symssm.support.errors import ModelError, suggestion
from symssm.symbolic.expressions import written

Rows = list[list[Node]]
_VARIABLES = sympy.Symbol | sympy.Indexed | MatrixElement | AppliedUndef
_STRUCTURE = (
    sympy.Add | sympy.Mul | sympy.Pow | sympy.Piecewise | sympy.Tuple | Boolean
)  # symbols are Boolean
# sympy's functions that the grammar's own can express.
_REWRITTEN: dict[type, Any] = {
    sympy.sinc: lambda x: sympy.Piecewise((sympy.sin(x) / x, sympy.Ne(x, 0)), (1, True)),
    sympy.Heaviside: lambda *parts: sympy.Heaviside(*parts).rewrite(sympy.Piecewise),
    sympy.Contains: lambda x, where: where.as_relational(x),
    sympy.factorial: lambda x: sympy.gamma(x + 1),
    sympy.beta: lambda x, y: sympy.gamma(x) * sympy.gamma(y) / sympy.gamma(x + y),
    sympy.sec: lambda x: 1 / sympy.cos(x),
    sympy.csc: lambda x: 1 / sympy.sin(x),
    sympy.cot: lambda x: 1 / sympy.tan(x),
    sympy.sech: lambda x: 1 / sympy.cosh(x),
    sympy.csch: lambda x: 1 / sympy.sinh(x),
    sympy.coth: lambda x: 1 / sympy.tanh(x),
    sympy.UnevaluatedExpr: lambda x: x,
    sympy.conjugate: lambda x: x,
    sympy.re: lambda x: x,
}
_EXAMPLES = {"measurements": '{"y": ("Poisson", x)}', "starts": "{x: x0}", "impulses": '{"dose": [1, 0]}'}
_declared: dict[int, dict[str, sympy.Expr]] = {}  # the user's own symbols, by the id of their Spec


def own_symbols(spec: Spec) -> dict[str, sympy.Expr]:
    """The symbols that a model was declared with. A Spec holds only text, so that it loads without sympy."""
    return _declared.get(id(spec), {})


def linear_spec(
    a: Any,
    b: Any,
    c: Any,
    sigma: Any,
    observation: str,
    parameters: Mapping[Any, Any] | None,
    drift_offset: Any,
    output_offset: Any,
    inputs: Any,
    hold: str,
    hurst: Any,
) -> Spec:
    """dX = (drift_offset - a X) dt + b dW1, seen through c X + output_offset with noise sigma."""
    if observation not in ("integrated", "point"):
        raise ModelError(f'observation must be "integrated" or "point", not {quoted(observation)}.')
    reader = _Reader()
    rates = reader.matrix("a", a)
    size = len(rates)
    if len(rates[0]) != size:
        raise ModelError(f"a must be square, but it is {size} by {len(rates[0])}.")
    loading = reader.matrix("b", b, rows=size)
    design = reader.matrix("c", c, columns=size)
    errors = reader.matrix("sigma", sigma, rows=len(design))
    forcing = reader.vector("drift_offset", 0 if drift_offset is None else drift_offset, size)
    offset = reader.vector("output_offset", 0 if output_offset is None else output_offset, len(design))
    hidden, seen = _numbered("X", size), _numbered("Y", len(design))
    if clash := [name for name in hidden + seen if name in reader.spellings]:
        raise ModelError(f"A coefficient holds {clash[0]}, which is a state or an output. Rename it.")
    indices = [_index(node) for node in reader.vector("hurst", hurst, len(loading[0]))]
    if "flicker" in indices:
        del reader.spellings["flicker"]  # which is no parameter
    indices += ["0.5"] * len(errors[0])
    noises = [f"d{'W' if index == '0.5' else 'B'}{i + 1}" for i, index in enumerate(indices)]
    states = [
        State(name, _affine(constant, map(negative, row), hidden), _loadings(noises, noise))
        for name, constant, row, noise in zip(hidden, forcing, rates, loading, strict=True)
    ]
    outputs = []
    for name, constant, row, noise in zip(seen, offset, design, errors, strict=True):
        mean = _affine(constant, row, hidden)
        if observation == "integrated":
            states.append(State(name, mean, _loadings(noises[len(loading[0]) :], noise)))
            outputs.append(Output(name, name))
        else:
            outputs.append(Output(name, mean, _loadings([f"e{i + 1}" for i in range(len(noise))], noise)))
    draft = Spec("linear", tuple(states), tuple(outputs), ())
    rough = [
        (n, index) for n, index in zip(noises, indices, strict=True) if index != "0.5" and n in draft.noises
    ]
    draft = replace(
        draft,
        hurst=tuple(pair for pair in rough if pair[1] != "flicker"),
        flicker=tuple(name for name, index in rough if index == "flicker"),
    )
    return reader.finished(draft, parameters, inputs, hold)


def fractional_spec(
    states: Any,
    drift: Any,
    sigma: Any,
    hurst: Any,
    epsilon: Any,
    ito: bool,
    parameters: Mapping[Any, Any] | None,
    inputs: Any,
    hold: str,
) -> Spec:
    """dX = drift dt + epsilon sigma dB, with every state observed."""
    reader = _Reader()
    names = reader.names("states", states)
    if not names:
        raise ModelError("states must name at least one state.")
    drifts = reader.vector("drift", drift, len(names), repeat=False)
    loading = reader.matrix("sigma", sigma, rows=len(names))
    noises = _numbered("dW" if ito else "dB", len(loading[0]))
    indices = [_index(node) for node in reader.vector("hurst", hurst, len(noises))]
    if ito and set(indices) != {"0.5"}:
        raise ModelError("ito=True needs hurst=0.5. At any other index the integral is geometric.")
    draft = Spec(
        family="fractional",
        states=tuple(
            State(name, str(node), _loadings(noises, row))
            for name, node, row in zip(names, drifts, loading, strict=True)
        ),
        outputs=tuple(Output(name, name) for name in names),
        parameters=(),
        epsilon=str(reader.vector("epsilon", epsilon, 1)[0]),
    )
    pairs = tuple(
        (noise, index) for noise, index in zip(noises, indices, strict=True) if noise in draft.noises
    )
    return reader.finished(replace(draft, hurst=pairs), parameters, inputs, hold)


def nonlinear_spec(
    states: Any,
    drift: Any,
    sigma: Any,
    measurements: Any,
    parameters: Mapping[Any, Any] | None,
    starts: Any,
    inputs: Any,
    jumps: Any,
    hold: str,
) -> Spec:
    """dX = drift dt + sigma dW + the sum of coefficients * impulse, seen through laws."""
    reader = _Reader()
    names = reader.names("states", states)
    drifts = reader.vector("drift", drift, len(names), repeat=False)
    loading = reader.matrix("sigma", sigma, rows=len(names)) if names else [[]]
    noises, lines = _numbered("dW", len(loading[0])), Equations(plain=False)
    given = {"measurements": measurements, "starts": starts or {}, "impulses": jumps or {}}
    for what in (what for what, table in given.items() if not isinstance(table, Mapping)):
        raise ModelError(f"{what} must be a mapping from names, such as {_EXAMPLES[what]}.")
    for what, suffix in ("measurements", ""), ("starts", "(0)"):
        for key, law in given[what].items():
            with located(place := f"In {what}, {key}"):
                lines.add(f"{reader.names(what, [key])[0]}{suffix} {reader.law(law, bool(suffix))}", place)
    kicks = {
        reader.names("impulses", [k])[0]: reader.vector("impulses", v, len(names))
        for k, v in given["impulses"].items()
    }
    draft = Spec(
        family="nonlinear",
        states=tuple(
            State(
                name,
                str(drifts[i]),
                _loadings(noises, loading[i]),
                _loadings([*kicks], [v[i] for v in kicks.values()]),
            )
            for i, name in enumerate(names)
        ),
        outputs=tuple(lines.measurements),
        parameters=(),
        starts=tuple(lines.starts),
        impulses=tuple(kicks),
    )
    return reader.finished(
        draft, parameters, [*reader.names("inputs", () if inputs is None else inputs), *kicks], hold
    )


class _Reader:
    """Turns coefficients into trees, and keeps their names in order of first use."""

    def __init__(self) -> None:
        self.spellings: dict[str, str] = {}
        self.symbols: dict[str, sympy.Expr] = {}

    def names(self, what: str, given: Any) -> list[str]:
        with located(f"In {what}"):
            return [self._name(each) for each in _array(given).ravel()]

    def vector(self, what: str, given: Any, size: int, repeat: bool = True) -> list[Node]:
        with located(f"In {what}"):
            array = _array(given)
            if repeat and array.ndim == 0:
                return [self._entry(array.item())] * size
            if array.size != size or max(array.shape, default=1) != size:
                raise ModelError(f"There must be a list of {size}, but there are {array.size} entries.")
            return [self._entry(each) for each in array.ravel()]

    def matrix(self, what: str, given: Any, rows: int | None = None, columns: int | None = None) -> Rows:
        """One entry stands for that multiple of the identity, and a flat list must be unambiguous."""
        with located(f"In {what}"):
            array = _array(given)
            if array.ndim == 0:
                entry, size = self._entry(array.item()), rows or columns or 1
                return [[entry if i == j else ZERO for j in range(size)] for i in range(size)]
            if array.ndim == 1 and (rows == 1 or columns or array.size == 1):
                array = array.reshape((-1, 1) if columns == 1 else (1, -1))
            if array.ndim != 2 or not array.size:
                raise ModelError("Give a matrix as a list of rows of one length, such as [[p, 0], [0, q]].")
            for side, wanted, found in zip(("rows", "columns"), (rows, columns), array.shape, strict=True):
                if wanted not in (None, found):
                    raise ModelError(f"The number of {side} must be {wanted}, but it is {found}.")
            return [[self._entry(each) for each in row] for row in array]

    def law(self, given: Any, is_start: bool) -> str:
        """The right side of a line, from "Poisson(X)", ("Poisson", X), or a value that is known exactly."""
        if isinstance(given, str) and given.partition("(")[0].strip() in (
            *LAWS,
            "Censored",
            "Diffuse",
            "Stationary",
        ):
            line = Equations(plain=False)
            line.add(f"_{'(0)' * is_start} ~ {given}", "")
            self.names("a law", [*line.spellings.values()][1:])
            return f"~ {given}"
        if not (isinstance(given, tuple | list) and given):
            return f"= {self._entry(given)}" if is_start else f"~ Normal({self._entry(given)}, 0)"
        name, *arguments = given
        limits = arguments.pop() if arguments and isinstance(arguments[-1], Mapping) else {}
        text = f"{checked_name(name)}({', '.join(str(self._entry(each)) for each in arguments)})"
        sides = "".join(f", {checked_name(side)}={self._entry(each)}" for side, each in limits.items())
        return f"~ Censored({text}{sides})" if sides else f"~ {text}"

    def finished(self, draft: Spec, table: Mapping[Any, Any] | None, inputs: Any, hold: Any) -> Spec:
        columns = self.names("inputs", () if inputs is None else inputs)
        others = {*columns, *(each.name for each in draft.states), *(each.name for each in draft.outputs)}
        names = [name for name in self.spellings.values() if name not in others and not is_reserved(name)]
        declared = self._declared({} if table is None else table, names)
        parameters = tuple(self._assumed(declared.get(name, Parameter(name))) for name in names)
        spec = validated(replace(draft, parameters=parameters, inputs=tuple(columns), hold=hold))
        _declared[id(spec)] = self.symbols
        weakref.finalize(spec, _declared.pop, id(spec), None)
        return spec

    def _declared(self, table: Mapping[Any, Any], names: list[str]) -> dict[str, Parameter]:
        if not isinstance(table, Mapping):
            raise ModelError('parameters must be a mapping, such as {"a": {"min": 0}, "s": 0.02}.')
        declared = {}
        for key, entry in table.items():
            name = self.spellings.get(letters(str(key)), "")
            if name not in names:
                hint = suggestion(str(key), names)
                raise ModelError(f"parameters names {quoted(key)}, which is not a parameter. {hint}")
            declared[name] = declared_parameter(name, entry)
        return declared

    def _assumed(self, parameter: Parameter) -> Parameter:
        symbol = self.symbols.get(parameter.name, sympy.Dummy())
        low, high = 0.0 if symbol.is_nonnegative else -math.inf, 0.0 if symbol.is_nonpositive else math.inf
        return narrowed(parameter, low, high)

    def _name(self, given: Any) -> str:
        if not isinstance(given, sympy.Expr):
            name = checked_name(given)
            return self.spellings.setdefault(letters(name), name)
        name = self._name(_spelling(given))
        if name != "t" and is_reserved(name):
            raise ModelError(f"A symbol cannot be called {name}: dt, pi and noises like dW are reserved.")
        if self.symbols.setdefault(name, given).assumptions0 != given.assumptions0:
            raise ModelError(f"Two symbols called {name} have different assumptions. Use one symbol.")
        return name

    def _entry(self, given: Any) -> Node:
        if isinstance(given, sympy.Expr) and given.has(sympy.Sum, sympy.Product, sympy.Derivative):
            given = given.doit()
        node = parse(given if isinstance(given, str) else self._text(given))
        node = node.renamed({name: self._name(name) for name in node.names()})
        for variable in _variables(given) if isinstance(given, sympy.Expr) else ():
            self._name(variable)
        return node

    def _text(self, given: Any) -> str:
        if not isinstance(given, sympy.Expr):
            value = number(given, "An entry that is no string or sympy expression")
            whole = value.is_integer() and abs(value) < 1e15
            return written(sympy.Integer(int(value)) if whole else sympy.Float(value))
        given = given.xreplace({each: sympy.Symbol(_spelling(each)) for each in _variables(given)})
        for kind, plainer in _REWRITTEN.items():
            given = given.replace(kind, plainer)
        for part in sympy.preorder_traversal(given):
            _require_offered(part)
        return written(given)


def _variables(expression: sympy.Basic) -> list[sympy.Expr]:
    """Its symbols, entries of matrices and functions of time such as u(t), each of which is one name."""
    if isinstance(expression, _VARIABLES) and type(expression).__name__ != "average":
        return [expression]
    return [each for part in expression.args for each in _variables(part)]


def _spelling(variable: sympy.Expr) -> str:
    if isinstance(variable, AppliedUndef) and [*map(str, variable.args)] != ["t"]:
        raise ModelError(
            f"{quoted(variable)} is an undefined function. Only an input or a state can be one, of t alone."
        )
    if isinstance(variable, sympy.Indexed | MatrixElement) and not all(
        i.is_Integer for i in variable.args[1:]
    ):
        raise ModelError(f"The index of {quoted(variable)} must be a whole number.")
    name = variable.name if isinstance(variable, sympy.Symbol | AppliedUndef) else str(variable)
    try:
        return checked_name(name)
    except ModelError as error:
        raise ModelError(
            f"{error} A symbol may also have TeX's \\ and groups, as in \\sigma^{{2}}_{{x}}."
        ) from None


def _require_offered(part: sympy.Basic) -> None:
    if part.is_Atom and part.is_number:
        if not (part in (sympy.pi, sympy.E) or (part.is_Number and math.isfinite(part))):
            raise ModelError(f"{quoted(part)} is not a finite real number.")
    elif not (isinstance(part, _STRUCTURE) or type(part).__name__.lower() in (*FUNCTIONS, "loggamma")):
        raise ModelError(
            f"symssm does not offer {type(part).__name__}, in {quoted(part)}. It has Piecewise and "
            f"{', '.join(FUNCTIONS)}. A known function of the time can be given as an input."
        )


def _array(given: Any) -> np.ndarray:
    given = given.as_explicit() if isinstance(given, sympy.MatrixExpr) else given
    try:
        array = np.array(given.tolist() if hasattr(given, "tolist") else given, dtype=object)
    except ValueError:
        raise ModelError("The rows must have one length.") from None
    limits.require_at_most(array.size, limits.STATES * limits.NOISES, "entries in one coefficient")
    return array


def _numbered(stem: str, count: int) -> list[str]:
    return [stem] if count == 1 else [f"{stem}{i + 1}" for i in range(count)]


def _affine(constant: Node, row: Iterable[Node], names: Sequence[str]) -> str:
    terms = [product([w, Node("name", name)]) for w, name in zip(row, names, strict=True) if w != ZERO]
    return str(total([constant, *terms]))


def _loadings(noises: Sequence[str], row: Sequence[Node]) -> Loadings:
    return tuple((name, str(node)) for name, node in zip(noises, row, strict=False) if node != ZERO)


def _index(node: Node) -> str:
    """A Hurst index: a parameter's name, or a constant such as 1/3 as a decimal."""
    if node.names():
        return str(node)
    with located("In hurst"):
        return repr(dependence(node, {}).value)
