"""The random effects' laws, with their derivatives, for many series and nodes at once.

Each effect is u = mean + sd z, or exp(u) if it is log-normal, where z is standard normal. A node gives either
u, and is then *centred*, or z. Its derivatives are those with that number held.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from symssm.inference.calculus import derivative
from symssm.inference.formulas import evaluated, formulas_of
from symssm.spec.description import Spec
from symssm.spec.tree import ZERO, Node

HALF_LOG_2PI = math.log(2 * math.pi) / 2


class Jet(NamedTuple):
    """Arrays of values, with those first and second derivatives that are not 0, by the variables' numbers."""

    value: Any
    slopes: Mapping[int, Any] = {}
    bends: Mapping[tuple[int, int], Any] = {}  # the first number is not the smaller


def chain(outer: Jet, inner: Sequence[Jet]) -> Jet:
    """The chain rule, where variable k of the outer function is inner[k]."""
    if not outer.slopes:
        return outer
    slopes: dict[int, Any] = {}
    bends: dict[tuple[int, int], Any] = {}
    for k, slope in outer.slopes.items():
        for i, x in inner[k].slopes.items():
            _add(slopes, i, slope, x)
        for pair, x in inner[k].bends.items():
            _add(bends, pair, slope, x)
    for (k, m), bend in outer.bends.items():
        for (i, x), (j, y) in itertools.product(inner[k].slopes.items(), inner[m].slopes.items()):
            if k != m or i >= j:
                _add(bends, (i, j) if i > j else (j, i), bend, 2.0 * x * y if k != m and i == j else x * y)
    return Jet(outer.value, slopes, bends)


def summed(terms: Sequence[Jet]) -> Jet:
    value = functools.reduce(operator.add, (term.value for term in terms))
    return chain(Jet(value, dict.fromkeys(range(len(terms)), 1.0)), terms)


def _add(totals: dict[Any, Any], key: Any, x: Any, factor: Any) -> None:
    term = (
        x if type(factor) is float and factor == 1 else factor if type(x) is float and x == 1 else x * factor
    )
    totals[key] = totals[key] + term if key in totals else term


class Formula:
    """An expression with its derivatives in some of its names."""

    def __init__(self, node: Node, names: Sequence[str]) -> None:
        self.node = node
        self.slopes = {i: x for i, name in enumerate(names) if (x := derivative(node, name)) != ZERO}
        pairs = itertools.combinations_with_replacement(self.slopes, 2)
        self.bends = {(i, j): x for j, i in pairs if (x := derivative(self.slopes[i], names[j])) != ZERO}

    def __call__(self, values: Mapping[str, Any], arguments: Sequence[Jet], order: int) -> Jet:
        """`arguments` are the jets of its names."""
        if self.node.kind == "name" and self.slopes:
            return arguments[next(iter(self.slopes))]
        slopes = {i: evaluated(x, values) for i, x in self.slopes.items() if arguments[i].slopes}
        bends = {
            (i, j): evaluated(x, values) for (i, j), x in self.bends.items() if order == 2 and i in slopes
        }
        return chain(Jet(evaluated(self.node, values), slopes, bends), arguments)


class Drawn(NamedTuple):
    """The effects at some nodes."""

    arguments: list[Jet]  # the parameters, and then the effects
    means: list[Jet]
    sds: list[Jet]
    normals: list[Any]  # each effect's u
    standard: list[Any]  # and its z


class Laws:
    """Those of one model, in which no parameter is `by` a column."""

    def __init__(self, spec: Spec) -> None:
        self.spec, formulas = spec, formulas_of(spec)
        self.names = (*spec.names, *(effect.name for effect in spec.effects))
        self.means = [Formula(formulas.node(effect.mean), self.names) for effect in spec.effects]
        self.sds = [Formula(formulas.node(effect.sd), self.names) for effect in spec.effects]
        used = {name for each in (*self.means, *self.sds) for name in each.node.names()}
        self.parameters = [name for name in spec.names if name in used]
        self.covariates = [name for name in spec.inputs if name in used]
        self.in_logs = [effect.law == "LogNormal" for effect in spec.effects]
        self.constants = {"pi": math.pi, **spec.constants}

    def drawn(
        self,
        parameters: Sequence[Jet],
        covariates: Mapping[str, Any],
        places: Sequence[Jet],
        centred: Sequence[bool] = (),
        order: int = 0,
    ) -> Drawn:
        """`places` are each effect's z, or its u if it is `centred`."""
        found = Drawn([*parameters], [], [], [], [])
        values = {name: jet.value for name, jet in zip(self.names, parameters, strict=False)}
        values |= self.constants | dict(covariates)
        for j, (place, held) in enumerate(itertools.zip_longest(places, centred)):
            mean, sd = (
                self.means[j](values, found.arguments, order),
                self.sds[j](values, found.arguments, order),
            )
            if held:
                normal, z = place, (place.value - mean.value) / sd.value
            elif not order:
                normal, z = Jet(mean.value + sd.value * place.value), place.value
            else:
                z, bends = place.value, {(2, 1): 1.0} if order == 2 else {}
                normal = chain(
                    Jet(mean.value + sd.value * z, {0: 1.0, 1: z, 2: sd.value}, bends), [mean, sd, place]
                )
            effect = normal
            if self.in_logs[j]:
                value = np.exp(normal.value)
                slopes, curved = {0: value} if normal.slopes else {}, order == 2 and normal.slopes
                effect = chain(Jet(value, slopes, {(0, 0): value} if curved else {}), [normal])
            values[self.names[len(found.arguments)]] = effect.value
            found.arguments.append(effect)
            found.means.append(mean)
            found.sds.append(sd)
            found.normals.append(normal.value)
            found.standard.append(z)
        return found


laws_of = functools.lru_cache(maxsize=256)(Laws)


def log_density(drawn: Drawn, centred: Sequence[bool], order: int) -> Jet:
    """Of the numbers that the nodes give. At order 1 an sd's bend is that in its log, which has one sign."""
    terms = [Jet(-HALF_LOG_2PI * len(drawn.standard))]
    for mean, sd, z, held in itertools.zip_longest(drawn.means, drawn.sds, drawn.standard, centred):
        square = z * z
        term = Jet(square * -0.5 - np.log(abs(sd.value)) if held else square * -0.5)
        if held and order:
            inverse = 1 / sd.value
            bend = -inverse * inverse
            own = (3 * square - 1) * bend if order == 2 else square * (2 * bend)
            bends = {(0, 0): bend, (1, 0): z * (2 * bend), (1, 1): own}
            term = chain(Jet(term.value, {0: z * inverse, 1: (square - 1) * inverse}, bends), [mean, sd])
        terms.append(term)
    return summed(terms)
