"""A nonlinear model in sympy: its dynamics, its start, and what each measurement needs of the states."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import sympy

from symssm.families.nonlinear.expectations import Gaussian
from symssm.families.nonlinear.windows import with_accumulators
from symssm.spec.description import LAWS, Output, Spec
from symssm.spec.windows import windows
from symssm.symbolic.expressions import Scope, symbol
from symssm.symbolic.printing import Power, derivative, differentiable

FEATURE, LOCATION = sympy.Dummy("feature", real=True), sympy.Dummy("location", real=True)


@dataclass(frozen=True)
class Measurement:
    """A law that depends on the states through two numbers at most.

    The `location` of a normal or a Student's law is integrated out in closed form, and the `feature` by
    quadrature. The feature is linear in the states wherever it can be, as it is then normal too.
    """

    output: Output
    arguments: dict[str, sympy.Expr]  # by the fields of an Output
    limits: dict[str, sympy.Expr]
    location: sympy.Expr | None = None
    feature: sympy.Expr | None = None
    positive: bool = False  # the law needs the feature to be

    @property
    def reduced(self) -> list[sympy.Expr]:
        """The arguments, in terms of those two."""
        found = {key: each.xreplace({self.feature: FEATURE}) for key, each in self.arguments.items()}
        return list((found | ({} if self.location is None else {"mean": LOCATION})).values())


def declared_start(scope: Scope) -> tuple[list[sympy.Expr], sympy.Matrix]:
    """The mean and a root of the covariance of the declared starts, with zeros for the other states."""
    draws = [sympy.Dummy() for _ in scope.states]
    known = dict.fromkeys(scope.starts, sympy.S.Zero)
    for start, draw in zip(scope.spec.starts, draws, strict=False):
        value = scope.expression(start.mean).xreplace(known) + scope.expression(start.sd) * draw
        known[symbol(f"{start.state}(0)")] = value
    root = sympy.Matrix([[derivative(value, draw) for draw in draws] for value in known.values()])
    return [value.xreplace(dict.fromkeys(draws, sympy.S.Zero)) for value in known.values()], root


class Algebra:
    def __init__(self, spec: Spec, fixed: Mapping[str, float] | None = None) -> None:
        widths, spec = [window.width for window in windows(spec)], with_accumulators(spec)
        self.spec, self.scope = spec, Scope(spec, fixed)
        self.widths = [self._read(text) for text in widths]
        self.states, self.normal = self.scope.states, Gaussian(self.scope.states)
        self.values = [symbol(output.name) for output in spec.outputs]
        self.blanks = [sympy.Dummy(f"{output.name}_is_blank", real=True) for output in spec.outputs]
        self.drift = [self._read(state.drift) for state in spec.states]
        sigma = self.scope.loadings([state.noise for state in spec.states], spec.noises)
        self.diffusion = (sigma * sigma.T).applyfunc(differentiable)
        self.jumps = [sympy.Add(*map(self._read, s.texts[1 + len(s.noise) :])) for s in spec.states]

    @cached_property
    def measurements(self) -> list[Measurement]:
        read = [
            Measurement(
                output,
                {key: self._read(getattr(output, key)) for key in LAWS[output.law].values()},
                {side: self._read(text) for side, text in output.limits.items()},
            )
            for output in self.spec.outputs
        ]
        users = Counter(i for each in read for i in self.uses(each))
        return [self._split(self._with_blanks(each, read, users)) for each in read]

    def uses(self, measurement: Measurement) -> list[int]:
        """The earlier outputs that its mean holds."""
        free = measurement.arguments["mean"].free_symbols.difference(self.states)
        return [i for i, value in enumerate(self.values) if value in free]

    def places(self, *expressions: sympy.Basic) -> tuple[int, ...]:
        """Of the states that any of them holds."""
        return tuple(i for i, state in enumerate(self.states) if any(each.has(state) for each in expressions))

    def unaveraged(self, expression: sympy.Expr) -> sympy.Expr:
        """With each accumulator replaced by what it averages."""
        own = len(self.states) - len(self.widths)
        return expression.xreplace(dict(zip(self.states[own:], self.drift[own:], strict=True)))

    def _read(self, text: str) -> sympy.Expr:
        return differentiable(self.scope.expression(text))

    def _with_blanks(self, own: Measurement, read: list[Measurement], users: Counter[int]) -> Measurement:
        """Where a normal measurement that the mean is linear in is blank, its error joins this one's."""
        arguments, stand_in = dict(own.arguments), sympy.Dummy(real=True)
        for i in self.uses(own):
            other, blank = read[i], self.blanks[i]
            normal = sympy.log(self.values[i]) if other.output.law == "LogNormal" else self.values[i]
            mean = arguments["mean"].xreplace({normal: stand_in})
            slope = derivative(mean, stand_in)
            laws = {own.output.law, other.output.law} <= {"Normal", "LogNormal"} and not other.limits
            if (
                laws
                and users[i] == 1
                and not (
                    self.uses(other)
                    or slope.has(stand_in, *self.values[i : i + 1])
                    or mean.has(self.values[i])
                )
            ):
                filled = (1 - blank) * normal + blank * other.arguments["mean"]
                arguments["mean"] = mean.xreplace({stand_in: filled})
                added = blank * (slope * other.arguments["scale"]) ** 2
                arguments["scale"] = sympy.sqrt(arguments["scale"] ** 2 + added)
        return replace(own, arguments=arguments)

    def _split(self, each: Measurement) -> Measurement:
        mean, scale = each.arguments["mean"], each.arguments.get("scale", sympy.S.One)
        holds = self.normal.holds
        if not each.output.is_count and holds(mean):
            feature = self._feature(mean, scale)
            simple = self.normal.is_affine(mean) or feature == mean
            shared = not holds(sympy.Tuple(mean, scale).xreplace({feature: FEATURE}))
            if each.output.law == "StudentT" or scale == 0 or not shared or (simple and not holds(scale)):
                each, mean = replace(each, location=mean), sympy.S.Zero
        if not (holds(mean) or holds(scale)):
            return each
        feature = self._feature(mean, scale)
        needy = [call.args[0] for call in sympy.Tuple(mean, scale).atoms(sympy.log, Power)]
        needy += [each.base for each in sympy.Tuple(mean, scale).atoms(sympy.Pow) if not each.exp.is_integer]
        ratios = (part / feature for part in needy + [mean] * each.output.is_count if holds(part))
        positive = any(not (holds(ratio) or ratio.could_extract_minus_sign()) for ratio in ratios)
        return replace(each, feature=feature, positive=positive)

    def _feature(self, *arguments: sympy.Expr) -> sympy.Expr:
        """The innermost expression through which the arguments depend on the states, or the first does."""
        linear = {part for each in arguments for part in self._affine_parts(each)}
        if len(linear) == 1:
            return linear.pop()
        if len(places := self.places(*arguments)) == 1:
            return self.states[places[0]]
        feature = node = next(filter(self.normal.holds, arguments))
        while len(holders := [part for part in node.args if self.normal.holds(part)]) == 1:
            feature, node = feature if node.is_Add or node.is_Mul else holders[0], holders[0]
        return feature

    def _affine_parts(self, expression: sympy.Expr) -> Iterator[sympy.Expr]:
        if not self.normal.is_affine(expression):
            for part in expression.args:
                yield from self._affine_parts(part)
        elif self.normal.holds(expression):
            yield expression
