"""A nonlinear model's algebra in, the text of its module out."""

import re
from collections.abc import Sequence
from typing import Any

import sympy

from symssm.families.nonlinear.algebra import FEATURE, LOCATION, Algebra, Measurement, declared_start
from symssm.families.nonlinear.windows import is_exponential
from symssm.spec.description import LAWS, Spec
from symssm.spec.windows import windows
from symssm.support.errors import ModelError
from symssm.symbolic.printing import Printer
from symssm.symbolic.render import render

_RESERVED = {*LAWS, "Censored", "Regression", "special", "mean", "cov", "values", "blanks"}
_RESERVED |= {"drift", "jacobian", "diffusion", "jump", "widths"}
_SPECIAL = {"erf": "erf", "erfc": "erfc", "gamma": "gamma", "lgamma": "gammaln"}
Nested = Any  # an expression, None, or a list of such


def source(spec: Spec) -> str:
    algebra = Algebra(spec)
    normal, writer = algebra.normal, _Writer(algebra)
    drift, jump = ([normal.mean(each) for each in column] for column in (algebra.drift, algebra.jumps))
    diffusion = algebra.diffusion.applyfunc(normal.mean).tolist()
    mean, root = declared_start(algebra.scope)
    return render(
        "nonlinear.py.j2",
        spec,
        constants=_constants(algebra) | _window_constants(spec),
        widths=algebra.widths and writer.body(widths=algebra.widths),
        special=any(re.search(r"\b(erfc?|l?gamma)\(", text) for _, text in spec.expressions()),
        laws=sorted({o.law for o in spec.outputs} | {"Censored" for o in spec.outputs if o.limits}),
        dynamics=writer.body(drift=drift, jacobian=[*map(normal.gradient, drift)], diffusion=diffusion),
        jumps=spec.impulses and writer.body(jump=jump, jacobian=[*map(normal.gradient, jump)]),
        start=writer.body(mean=mean, cov=(root * root.T).tolist()),
        measurements=[_measurement(algebra, writer, each) for each in algebra.measurements],
    )


def _constants(algebra: Algebra) -> dict[str, Any]:
    normal, inputs, size = algebra.normal, algebra.scope.inputs, len(algebra.states)
    dynamics = sympy.Tuple(*algebra.drift, *algebra.diffusion)
    rows = [(algebra.drift[i], algebra.diffusion[i, i], algebra.jumps[i]) for i in range(size)]
    means = [_expected(each) for each in algebra.measurements]
    means += algebra.widths
    names = [state.name for state in algebra.states]
    plain = [
        each.output.mean if each.output.law == "Normal" and not each.limits else ""
        for each in algebra.measurements
    ]
    uses = sympy.Tuple(dynamics, *algebra.jumps)
    arguments = [sympy.Tuple(*each.arguments.values()) for each in algebra.measurements]
    return {
        "STATES": tuple(names),
        "LINEAR": all(map(normal.is_affine, algebra.drift)) and not normal.holds(algebra.diffusion),
        "ADDITIVE": not normal.holds(algebra.diffusion),
        "AFFINE": tuple(normal.is_affine(each) and not each.has(*inputs) for each in algebra.drift),
        "NOISY": tuple(row[1] != 0 for row in rows),
        "DRIVERS": tuple(algebra.places(*row) for row in rows),
        "SCALES": tuple(algebra.places(row[1]) for row in rows),
        "EXACT": tuple(
            names.index(mean) if mean in names and not output.noise else None
            for mean, output in zip(plain, algebra.spec.outputs, strict=True)
        ),
        "INTEGRALS": tuple(
            i
            for i, state in enumerate(algebra.states[: size - len(algebra.widths)])
            if names[i] in plain and not uses.has(state) and sum(each.has(state) for each in arguments) == 1
        ),
        "INPUTS": len(inputs),
        "TIME": len(inputs) - 1 if "t" in algebra.spec.inputs else None,
        "FORCING": tuple(i for i, each in enumerate(inputs) if dynamics.has(each)),
        "NEEDED": tuple(i for i, each in enumerate(inputs) if sympy.Tuple(dynamics, *means).has(each)),
    }


def _window_constants(spec: Spec) -> dict[str, Any]:
    """The output of each average, and the accumulators that close as logarithms."""
    each = enumerate(windows(spec), len(spec.states))
    return {
        "WINDOWS": tuple(window.output for window in windows(spec)),
        "LOGARITHMS": tuple(i for i, window in each if is_exponential(spec, window.expression)),
    }


def _measurement(algebra: Algebra, writer: "_Writer", each: Measurement) -> dict[str, Any]:
    parts = {"location": each.location, "feature": each.feature}
    regressions = {k: None if v is None else list(algebra.normal.regression(v)) for k, v in parts.items()}
    lines, texts = writer.statements([*each.reduced, *each.limits.values()])
    law = f"{each.output.law}({', '.join(texts[: len(each.reduced)])})"
    limits = "".join(
        f", {side}={text}" for side, text in zip(each.limits, texts[len(each.reduced) :], strict=True)
    )
    mean = each.arguments["mean"]
    return {
        "slopes": writer.body(jacobian=algebra.normal.gradient(_expected(each))),
        "name": writer.printer.names[sympy.Symbol(each.output.name, real=True)],
        "regressions": writer.body("Regression", **regressions),
        "law": [*lines, f"return Censored({law}{limits})" if limits else f"return {law}"],
        "facts": {
            "states": algebra.places(
                *each.arguments.values(), *map(algebra.unaveraged, each.arguments.values())
            ),
            "linear": each.feature is None and algebra.normal.is_affine(algebra.unaveraged(mean)),
            "positive": each.positive,
            "needs": tuple(i for i in algebra.uses(each) if not mean.has(algebra.blanks[i])),
        },
    }


def _expected(each: Measurement) -> sympy.Expr:
    return each.arguments["mean"] * (each.arguments["shape"] if each.output.law == "Binomial" else 1)


class _ArrayPrinter(Printer):
    """numpy's functions serve for floats, arrays and staged numbers alike."""

    def doprint(self, expression: Any, assign_to: Any = None) -> str:
        def renamed(match: re.Match[str]) -> str:
            name = re.sub("^a(?=sin|cos|tan)", "arc", match[1])
            return f"special.{_SPECIAL[name]}" if name in _SPECIAL else f"np.{name}"

        return re.sub(r"\bmath\.(\w+)", renamed, super().doprint(expression, assign_to))

    def _print_polygamma(self, call: Any) -> str:
        raise ModelError(
            "In a nonlinear model, gamma and lgamma may hold parameters and inputs, but no state."
        )

    def _print_Power(self, call: Any) -> str:
        base, exponent, logs = map(self._print, call.args)
        return f"(({base})**({exponent})" + f"*math.log({base})**{logs}" * (logs != "0") + ")"


class _Writer:
    def __init__(self, algebra: Algebra) -> None:
        scope = algebra.scope
        columns = {"theta": scope.parameters, "inputs": scope.inputs, "values": algebra.values}
        columns |= {"blanks": algebra.blanks, "mean": algebra.states}  # a state hides the output of its name
        self.sources = {s: f"{name}[{i}]" for name, symbols in columns.items() for i, s in enumerate(symbols)}
        self.sources |= {entry: f"cov[{i}][{j}]" for (i, j), entry in algebra.normal.entries.items()}
        self.printer = _ArrayPrinter([FEATURE, LOCATION, *self.sources], _RESERVED)

    def statements(self, expressions: Sequence[sympy.Expr]) -> tuple[list[str], list[str]]:
        """The lines that read the symbols and work out shared terms, and each expression after them."""
        used = set().union(*(each.free_symbols for each in expressions))
        lines = [f"{self.printer.names[s]} = {source}" for s, source in self.sources.items() if s in used]
        (printed,) = self.printer.stages([("", each) for each in expressions])
        results = [line.removeprefix(" = ") for line in printed if line.startswith(" = ")]
        return lines + [line for line in printed if not line.startswith(" = ")], results

    def body(self, wrapper: str = "", /, **results: Nested) -> list[str]:
        """A function's lines. It returns the results, each as a list or as the arguments of the wrapper."""
        lines, texts = self.statements(_flat([*results.values()]))
        remaining = iter(texts)

        def written(part: Nested) -> str:
            if isinstance(part, list):
                return f"[{', '.join(map(written, part))}]"
            return "None" if part is None else next(remaining)

        for name, part in results.items():
            text = written(part)
            lines.append(f"{name} = " + (f"{wrapper}({text[1:-1]})" if wrapper and part else text))
        return [*lines, f"return {', '.join(results)}"]


def _flat(part: Nested) -> list[sympy.Expr]:
    if isinstance(part, list):
        return [each for inner in part for each in _flat(inner)]
    return [] if part is None else [sympy.sympify(part, strict=True)]
