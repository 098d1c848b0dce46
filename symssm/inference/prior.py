"""The joint prior of a model's free parameters, with its derivatives.

A parameter without a prior has a flat one. A prior on a named expression takes the place of one of these flat
priors, so it comes with the Jacobian of that change of variables, and the expression has the law that was
written. If all of its parameters have priors already, it is one more factor.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from symssm.inference.calculus import call, derivative, determinant
from symssm.inference.formulas import evaluated, formulas_of, solved
from symssm.inference.objective import Evaluation, Objective
from symssm.spec.description import Spec
from symssm.spec.priors import LEAST_MASS, Law, law, shared_name
from symssm.spec.tree import ZERO, Node
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError, listed, suggestion

# The optimiser knows the bounds of parameters only. Where an expression's law ends abruptly, it meets a
# quadratic wall instead, which begins this far inside and has this width, in the law's own probability.
WALL = 1e-4
AT_POLE = 1e-40, 1e-12  # a distance, absolute or relative, at which only an infinite density draws a mode on
CENTRAL = 0.05, 0.95  # the part of a prior from which start values come


class Term(NamedTuple):
    """One prior."""

    name: str
    law: Law
    node: Node
    parameter: int | None  # the one whose flat prior it replaces
    shares: tuple[float, float] = (0.0, 1.0)  # its probabilities below the bounds at which it is cut

    @property
    def is_direct(self) -> bool:
        return self.node.kind == "name"

    def quantile(self, p: Any) -> Any:
        return self.law.quantile(self.shares[0] + p * (self.shares[1] - self.shares[0]))


class LogPrior:
    """Of `spec.priors`, over the names of an objective and within its bounds."""

    def __init__(self, spec: Spec, objective: Objective) -> None:
        self.spec, self.names, self.free = spec, objective.names, objective.free
        self.lower, self.upper = objective.lower.copy(), objective.upper.copy()
        self.terms: list[Term] = []
        expressions = []
        for name, text in _by_label(spec, self.names).items():
            node = self._node(name)
            if strange := set(node.names()) - {"pi", *self.names, *self.spec.constants}:
                raise ModelError(
                    f"{name} can have no prior, as {listed(strange)} has a value for each label."
                )
            if node.kind == "name" and self._uses(node) and not self.covered[self._uses(node)[0]]:
                self.terms.append(self._cut(Term(name, law(text), node, self._uses(node)[0])))
            elif self._uses(node):
                expressions.append(Term(name, law(text), Node("sum", parts=(node,)), None))
        self.log_jacobian = self._add_expressions(expressions)
        self.log_mass = sum(math.log(term.shares[1] - term.shares[0]) for term in self.terms)

    @property
    def covered(self) -> Flags:
        """The parameters whose flat priors are replaced."""
        return np.isin(
            range(len(self.names)), [term.parameter for term in self.terms if term.parameter is not None]
        )

    @property
    def derived(self) -> list[str]:
        """The named expressions that hold parameters only."""
        allowed = {"pi", *self.names, *self.spec.constants}
        return [name for name, _ in self.spec.definitions if allowed.issuperset(self._node(name).names())]

    def values(self, thetas: Floats) -> Floats:
        """The log density at each row of parameters, and -inf where there is none."""
        known = self._known(thetas.T)
        with np.errstate(all="ignore"):
            found = np.zeros(len(thetas)) + evaluated(self.log_jacobian, known) - self.log_mass
            for term in self.terms:
                x, (low, high) = evaluated(term.node, known), term.law.support
                found += np.where((low <= x) & (x <= high), term.law.log_density(x), -np.inf)
        inside = ((self.lower <= thetas) & (thetas <= self.upper) | ~self.free).all(axis=1)
        return np.where(inside & np.isfinite(found), found, -np.inf)

    def named(self, name: str, thetas: Floats) -> Floats:
        """A parameter or a named expression at each row of parameters."""
        with np.errstate(all="ignore"):
            return np.zeros(len(thetas)) + evaluated(self._node(name), self._known(thetas.T))

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        """With walls, and with both derivatives at any order. The value may be NaN."""
        value, score, bends = self._jet(self.log_jacobian, theta)
        curvature = -bends * (order == 2)
        for term in self.terms:
            if term.is_direct:
                first, second = term.law.slopes(x := theta[i := term.parameter])
                value += term.law.log_density(x)
                score[i] += first
                curvature[i, i] += -second if order == 2 else term.law.precision(x)
                continue
            x, slopes, bends = self._jet(term.node, theta)
            inner, stiffness = _walled(term, x)
            first, second = term.law.slopes(inner) if x == inner else (stiffness * (inner - x), -stiffness)
            value += term.law.log_density(inner) - stiffness * (x - inner) ** 2 / 2
            score += first * slopes
            if order == 2:
                curvature -= second * np.outer(slopes, slopes) + first * bends
            else:
                curvature += (term.law.precision(inner) + stiffness) * np.outer(slopes, slopes)
        return Evaluation(float(value - self.log_mass), score, curvature)

    def precision(self, theta: Floats, walls: bool = False) -> Floats:
        """About what the priors add to the information near theta, or what their walls add."""
        found = np.zeros((len(theta),) * 2)
        with np.errstate(all="ignore"):
            for term in self.terms:
                x, slopes, _ = self._jet(term.node, theta)
                inner, stiffness = _walled(term, x)
                found += (stiffness if walls else term.law.precision(inner)) * np.outer(slopes, slopes)
        return np.nan_to_num(found, posinf=0, neginf=0)

    def placed(self, theta: Floats, levels: Floats, moving: Flags) -> Floats:
        """Theta with each prior of a `moving` parameter at a quantile. The levels are by parameter."""
        theta = theta.copy()
        with np.errstate(all="ignore"):
            for term in self.terms:
                if (i := term.parameter) is not None and moving[i]:
                    value = solved(term.node, self.names[i], term.quantile(levels[i]), self._known(theta))
                    theta[i] = value if self.lower[i] < value < self.upper[i] else theta[i]
        return theta

    def mended(self, theta: Floats, moving: Flags) -> Floats:
        """A start value that a prior rules out moves to the near end of its CENTRAL part."""
        levels, outside = np.zeros(len(theta)), np.zeros(len(theta), dtype=bool)
        with np.errstate(all="ignore"):
            for term in (term for term in self.terms if term.parameter is not None):
                x, (low, high) = evaluated(term.node, self._known(theta)), term.law.support
                levels[term.parameter], outside[term.parameter] = CENTRAL[bool(x >= high)], not low < x < high
        return self.placed(theta, levels, outside & moving)

    def is_beyond_a_wall(self, theta: Floats) -> bool:
        return not all(term.is_direct for term in self.terms) and self.values(theta[None])[0] == -math.inf

    def pole(self, theta: Floats) -> str | None:
        """Why there is no mode, if theta is on its way to where a prior's density is infinite."""
        for term in self.terms:
            x = evaluated(term.node, self._known(theta))
            for end in filter(math.isfinite, term.law.support):
                if (
                    abs(x - end) < max(AT_POLE[0], AT_POLE[1] * abs(end))
                    and _end_height(term.law, end) == math.inf
                ):
                    return (
                        f"The prior of {term.name} has an infinite density at {end:g}, and so has the "
                        "posterior, which therefore has no mode. Choose another law, or sample the posterior."
                    )
        return None

    def _cut(self, term: Term) -> Term:
        """The law is cut at the parameter's bounds, and the parameter at the law's."""
        i, (low, high) = self.names.index(term.node.text), term.law.support
        below, above = term.law.shares(self.lower[i], self.upper[i])
        if not above - below > LEAST_MASS:
            raise ModelError(
                f"The prior of {term.name} lies outside its range [{self.lower[i]:g}, {self.upper[i]:g}]."
            )
        self.lower[i], self.upper[i] = max(self.lower[i], low), min(self.upper[i], high)
        return term._replace(shares=(below, above))

    def _add_expressions(self, terms: list[Term]) -> Node:
        """As many as possible each replace a flat prior, the last declared first. Gives the log Jacobian."""
        choices = [[i for i in self._uses(term.node)[::-1] if not self.covered[i]] + [None] for term in terms]
        best: tuple[int | None, ...] = (None,) * len(terms)
        most, jacobian = 0, ZERO
        for indices in itertools.product(*choices):
            rows = [term.node for term, i in zip(terms, indices, strict=True) if i is not None]
            columns = [self.names[i] for i in dict.fromkeys(indices) if i is not None]
            if len(columns) == len(rows) > most:
                matrix = [[derivative(row, name) for name in columns] for row in rows]
                if self._is_regular(matrix):
                    best, most, jacobian = indices, len(rows), call("log", call("abs", determinant(matrix)))
            if most == len(terms):
                break
        self.terms += [term._replace(parameter=i) for term, i in zip(terms, best, strict=True)]
        return jacobian

    def _is_regular(self, matrix: list[list[Node]]) -> bool:
        """At some point within the bounds. It is not if one expression is a function of the others."""
        low = np.where(np.isfinite(self.lower), self.lower, np.minimum(self.upper, 1) - 2)
        spans = np.minimum(self.upper - low, 2)
        for levels in np.random.default_rng(0).uniform(*CENTRAL, (20, len(low))):
            with np.errstate(all="ignore"):
                known = self._known(low + levels * spans)
                numbers = np.array([[evaluated(entry, known) for entry in row] for row in matrix])
                numbers = numbers / abs(numbers).max(axis=0)
                if abs(np.linalg.det(numbers / abs(numbers).max(axis=1)[:, None])) > 1e-9:
                    return True
        return False

    def _node(self, name: str) -> Node:
        return Node("name", name) if name in self.names else formulas_of(self.spec).node(name)

    def _uses(self, node: Node) -> list[int]:
        used = set(node.names())
        return [i for i, name in enumerate(self.names) if name in used and self.free[i]]

    def _known(self, theta: Floats) -> dict[str, Any]:
        return {"pi": math.pi, **self.spec.constants, **dict(zip(self.names, theta, strict=True))}

    def _jet(self, node: Node, theta: Floats) -> tuple[Any, Floats, Floats]:
        slopes, bends = np.zeros(len(theta)), np.zeros((len(theta),) * 2)
        if node.kind == "name":
            slopes[i := self.names.index(node.text)] = 1
            return theta[i], slopes, bends
        known, used = self._known(theta), self._uses(node)
        for count, i in enumerate(used, 1):
            slopes[i] = evaluated(first := derivative(node, self.names[i]), known)
            for j in used[:count]:
                bends[i, j] = bends[j, i] = evaluated(derivative(first, self.names[j]), known)
        return evaluated(node, known), slopes, bends


def _by_label(spec: Spec, names: tuple[str, ...]) -> dict[str, str]:
    """A prior for `a` holds for each `a[label]` that has none of its own."""
    given, found = dict(spec.priors), {}
    for name, text in given.items():
        if name in names or name in dict(spec.definitions):
            found[name] = text
        elif labelled := [each for each in names if shared_name(each) == name]:
            found |= {each: given.get(each, text) for each in labelled}
        else:
            raise ModelError(f"There is a prior for {name}, but no such label. {suggestion(name, names)}")
    return found


def _end_height(law: Law, end: float) -> float:
    with np.errstate(all="ignore"):
        return float(law.log_density(np.float64(end)))


def _walled(term: Term, x: Any) -> tuple[Any, float]:
    """The nearest value that is inside the walls, and the curvature of any wall that x is in."""
    for end, level, side in zip(term.law.support, (WALL, 1 - WALL), (-1, 1), strict=True):
        if not term.is_direct and math.isfinite(_end_height(term.law, end)):
            inner = term.law.quantile(level)
            if side * (x - inner) > 0:
                return inner, (end - inner) ** -2
    return x, 0.0
