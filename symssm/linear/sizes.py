"""The size that each of a linear model's coefficients should have, by dimensional analysis."""

import itertools
import math
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.linear.system import System
from symssm.linear.variogram import Variogram

# A size is a product of powers of: ("unit", state), the unknown size of a hidden state; ("span", state),
# its time constant; ("move", output, state), an output's change over that time, or with state -1 over
# the shortest step; ("span", -1), that step; and ("channel", c), the spread of a channel.
Factors = list[tuple[tuple[str | int, ...], float]]


class _Rule(NamedTuple):
    weight: float
    share: float
    factors: Factors


class Sizes:
    """Linear equations for the logarithms of the coefficients that are not zero."""

    def __init__(self, system: System, locations: Flags) -> None:
        module = self.module = system.module
        anywhere, inputs = system.anywhere, np.full((1, len(system.spec.inputs)), 0.7)
        jets = self._entries(anywhere, inputs)
        rules = list(_Rules(module).each())
        self.rows = np.array(
            [
                i
                for i, rule in enumerate(rules)
                if rule and jets[i, 0] != 0 and not jets[i, 1:][locations].any()
            ],
            int,
        )
        chosen = [rule for i, rule in enumerate(rules) if rule and i in self.rows]
        states, times = range(module.STATES), [*range(module.STATES), -1]
        given = [("span", i) for i in times] + [("move", j, i) for j in range(module.OUTPUTS) for i in times]
        self.powers = _matrix(chosen, given + [("channel", c) for c in range(module.CHANNELS)])
        self.units = -_matrix(chosen, [("unit", i) for i in states])
        self.shares = np.log([rule.share for rule in chosen])
        self.weights = np.array([rule.weight for rule in chosen])
        floors = self._entries(1e-30 * anywhere, inputs)[self.rows, 0]
        self.has_floor = (self.rows >= len(rules) - module.OUTPUTS**2) & (
            abs(floors / jets[self.rows, 0] - 0.5) < 0.5 - 1e-9
        )
        coupled = np.array(module.NONZERO[0], dtype=bool)
        swings = np.diag((coupled & coupled.T).sum(axis=1) > coupled.diagonal())
        self.damps = np.isin(self.rows, np.flatnonzero(swings))  # two states that drive each other
        self.signs = self._stable_signs(anywhere)
        with np.errstate(all="ignore"):
            here, there = (
                self.measure(x, inputs, ~locations, locations & False)[1] for x in (anywhere, anywhere**2)
            )
        self.are_powers = bool(np.allclose(here, there)) and not self.has_floor.any()  # of the parameters

    def _stable_signs(self, theta: Floats) -> Floats:
        """The sign of each parameter that damps the states more, or 0 if neither does."""

        def growth(point: Floats) -> float:
            drift = self.module.coefficients(point, 1)[0][:, :, 0, 0]
            return float(np.nan_to_num(np.trace(drift), nan=np.inf))

        signs = np.zeros(len(theta))
        for i, flip in enumerate(1 - 2 * np.eye(len(theta))):
            signs[i] = np.sign(growth(theta * flip) - growth(theta))
            theta = theta * flip if signs[i] < 0 else theta
        return signs

    def targets(self, variogram: Variogram, spans: Floats, channels: Floats) -> Floats:
        spans = np.append(spans, variogram.shortest)
        return self.shares + self.powers @ np.concatenate([spans, variogram.at(spans).ravel(), channels])

    def measure(self, theta: Floats, inputs: Floats, scale: Flags, number: Flags) -> tuple[Floats, Floats]:
        """The coefficients' logarithms, and their slopes in the scales' logarithms and in the numbers."""
        jets = self._entries(theta, inputs)[self.rows]
        slopes = jets[:, 1:] * (scale * theta + number)
        # Of a measurement's variance only the adjustable part counts, since error bars may exceed the target.
        values = np.where(self.has_floor, abs(slopes).sum(axis=1) / 2, jets[:, 0])
        return np.log(abs(values)), slopes / np.where(values == 0, np.inf, values)[:, None]

    def _entries(self, theta: Floats, inputs: Floats) -> Floats:
        drift, diffusion, design, errors, _, start_cov = self.module.coefficients(theta, 1)
        if not self.module.STEADY:
            channels = np.zeros((self.module.CHANNELS, 1, *errors.shape[2:]))
            self.module.varying(theta, inputs, len(inputs) // 2, 1, channels, errors)
        matrices = drift, diffusion, start_cov, design, errors
        return np.concatenate([matrix.reshape(-1, len(theta) + 1) for matrix in matrices])


def _matrix(rules: list[_Rule], keys: Sequence[tuple[str | int, ...]]) -> Floats:
    powers = [[sum(power for name, power in rule.factors if name == key) for key in keys] for rule in rules]
    return np.array(powers, dtype=float).reshape(len(rules), len(keys))


class _Rules:
    def __init__(self, module: ModuleType) -> None:
        self.states, self.outputs = module.STATES, module.OUTPUTS
        self.channels, self.width = module.CHANNELS, module.WIDTH
        self.output_of = {int(state): output for output, state in enumerate(module.INTEGRATES) if state >= 0}

    def each(self) -> Iterator[_Rule | None]:
        """A rule or None for each entry, in the order of `Sizes._entries`."""
        square = list(itertools.product(range(self.width), repeat=2))
        yield from (self.drift(i, j) if i < self.states else None for i, j in square)
        yield from (self.diffusion(i, j) if j <= i < self.states else None for i, j in square)
        for i, j in itertools.product(range(self.states), repeat=2):
            yield _covariance(i, j, 1.0, self.size(i, i), self.size(j, j))
        for output, j in itertools.product(range(self.outputs), range(self.states + 1 + self.channels)):
            yield (
                None
                if j in self.output_of
                else self.gain(j, 0.7, [(("move", output, j if j < self.states else 0), 1)])
            )
        for i, j in itertools.product(range(self.outputs), repeat=2):
            yield _covariance(i, j, 0.2, [(("move", i, -1), 1)], [(("move", j, -1), 1)])

    def size(self, state: int, span: int) -> Factors:
        """The size of a state, or of an integrated output's change over a state's time constant."""
        return [(("move", self.output_of[state], span) if state in self.output_of else ("unit", state), 1)]

    def drift(self, i: int, j: int) -> _Rule | None:
        span = j if i in self.output_of and j < self.states else i
        return self.gain(
            j, 1.0 if i == j else 0.6, [*self.size(i, span), (("span", span), -1)], 1.0 if i == j else 0.5
        )

    def diffusion(self, i: int, j: int) -> _Rule | None:
        spans = (-1 if state in self.output_of else state for state in (i, j))
        roots = [
            [*self.size(state, span), (("span", span), -0.5)]
            for state, span in zip((i, j), spans, strict=True)
        ]
        return _covariance(i, j, 0.6 if i in self.output_of else 2.0, *roots)

    def gain(self, column: int, share: float, effect: Factors, weight: float = 1.0) -> _Rule | None:
        """The rule for a coefficient that gives a state or a channel this effect."""
        if column < self.states:
            return _Rule(weight, share, [*effect, (("unit", column), -1)])
        channel = column - self.states - 1
        return (
            _Rule(0.3, share, [*effect, (("channel", channel), -1)]) if 0 <= channel < self.channels else None
        )


def _covariance(i: int, j: int, share: float, first: Factors, second: Factors) -> _Rule | None:
    if j > i:
        return None
    return _Rule(0.5, share, first + second) if i == j else _Rule(0.2, share / math.e**1.5, first + second)
