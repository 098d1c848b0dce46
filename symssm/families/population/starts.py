"""Starts that the equations leave open, when the series have parameters of their own.

A series' first state tells of its effects, so an estimated start is regressed on them, as in Wooldridge's
treatment of the initial conditions in a dynamic panel.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from symssm.data.dataset import Dataset
from symssm.estimated_start import EstimatedStart, with_free_start
from symssm.families.population import states
from symssm.families.population.likelihood import PopulationLikelihood
from symssm.inference.formulas import formulas_of
from symssm.inference.objective import Evaluation, Optimum
from symssm.likelihood import Likelihood
from symssm.spec.description import Parameter, Spec
from symssm.spec.grammar import parse
from symssm.support.arrays import Floats

TESTED = 300  # the most series whose first residuals are looked at


class PopulationStart(EstimatedStart):
    """The error of the quadrature, and the rules that profiles hold, are those of the joint likelihood."""

    def evaluate(self, theta: Floats, order: int) -> Evaluation:
        found = super().evaluate(theta, order)
        self.jitter = self.joint.jitter
        return found

    def approximation(self, theta: Floats) -> float:
        return self.joint.approximation(self.with_start(theta)[1])

    def criterion(self, optimum: Optimum) -> Likelihood:
        other = self.copy()
        other.joint = self.joint.criterion(replace(optimum, theta=self.with_start(optimum.theta)[1]))
        return other


def undeclared(likelihood: Likelihood, kind: str) -> list[str]:
    declared = {start.state for start in likelihood.spec.starts}
    return [name for name, own in likelihood.starts.items() if own == kind and name not in declared]


def incidental(likelihood: Likelihood, names: list[str]) -> list[str]:
    """Of some diffuse states, those that would bias a panel's estimates.

    One that is seen exactly is known. If no drift holds a state, differences remove the starts.
    """
    spec, formulas = likelihood.spec, formulas_of(likelihood.spec)
    exact = {output.mean for output in spec.outputs if not (output.noise or output.is_count)}
    hidden = {name for name in likelihood.starts if name not in exact}
    is_normal = all(output.law == "Normal" and not output.limits for output in spec.outputs)
    moves = any(hidden.intersection(formulas.node(x.drift).names()) for x in spec.states if x.name in hidden)
    return [name for name in names if name in hidden and (moves or not is_normal)]


def with_regressed_start(spec: Spec, names: list[str], data: Dataset) -> Spec:
    """With a law for these starts, whose mean holds what differs by series in the states' equations."""
    free, formulas = with_free_start(spec, names, data), formulas_of(spec)
    used = {name for state in spec.states for text in state.texts for name in formulas.node(text).names()}
    terms = [f"log({x.name})" if x.law == "LogNormal" else x.name for x in spec.effects if x.name in used]
    grouped = next((each for each in spec.parameters if each.by and each.name in used), None)
    parameters, starts = {each.name: each for each in free.parameters}, list(spec.starts)
    for start in free.starts[len(starts) :]:
        constant = parse(start.mean).names()[0]
        if grouped:
            parameters[constant] = Parameter(constant, by=grouped.by, labels=grouped.labels)
        slopes = [f"{constant}_{i}" for i in range(len(terms))]
        parameters |= {name: Parameter(name) for name in slopes}
        starts.append(replace(start, mean=" + ".join([start.mean, *map("{}*{}".format, slopes, terms)])))
    return replace(free, parameters=tuple(parameters.values()), starts=tuple(starts))


def opening_deviate(likelihood: PopulationLikelihood, theta: Floats, count: int) -> float:
    """How far the first `count` residuals of the series are from standard normal, as a normal deviate."""
    edges, series = likelihood.data.edges, np.unique(np.linspace(0, likelihood.count - 1, TESTED).astype(int))
    errors = states.innovations(likelihood, theta, drawn=True, series=series)
    firsts = np.append(0, np.diff(edges)[series].cumsum()[:-1])
    owners, worst = np.repeat(np.arange(len(series)), np.diff(edges)[series]), 0.0
    for column in errors.T:
        seen = (column == column).cumsum()
        ranks = seen - np.append(0, seen)[firsts][owners]
        for z in (z for rank in range(count) if len(z := column[(ranks == rank + 1) & (column == column)])):
            spread = z @ z / len(z)  # whose cube root is nearly normal (Wilson and Hilferty)
            variance = (spread ** (1 / 3) - 1 + 2 / (9 * len(z))) * np.sqrt(4.5 * len(z))
            worst = max(worst, abs(z.sum()) / np.sqrt(len(z)), variance if len(z) < 10 else abs(variance))
    return float(worst)
