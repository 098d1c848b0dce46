"""A model with added states, as its carrier: a plain linear model that has all of them but the comb's."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from types import ModuleType

import numpy as np

from symssm import cache, structure
from symssm.families.linear.system import System, system_of
from symssm.spec.description import Spec, Start, State
from symssm.spec.grammar import parse
from symssm.spec.windows import at_points
from symssm.support.arrays import Floats


class Augmented:
    def __init__(self, spec: Spec, fixed: Mapping[str, float]) -> None:
        self.spec, self.fixed, self.size = spec, dict(fixed), len(spec.states)
        self.carrier = self._derived("carrier")
        names, labels = [output.name for output in spec.outputs], self.module.WINDOWS
        self.averaged = [names.index(name) for name, _ in labels]  # each window's output
        self.integrals = np.arange(len(self.carrier.states))[len(self.carrier.states) - len(labels) :]
        used = {name for _, width in labels for name in parse(width).names()}
        self.width_inputs = np.array([name in used for name in spec.inputs], dtype=bool)
        self.width_parameters = np.array([name in used for name in spec.names], dtype=bool)
        self.hursts = np.isin(spec.names, [text for _, text in spec.hurst])
        self.own_parameters = self.hursts | self.width_parameters  # of which the carrier knows nothing

    @property
    def module(self) -> ModuleType:
        return cache.module(self.spec)

    def system(self, diffuse: tuple[str, ...] = ()) -> System:
        return system_of(self.carrier, self.fixed, diffuse)

    def probe(self, system: System) -> System:
        """The system from which to find the pins."""
        other = copy.copy(system)
        other.spec = self._derived("probe")
        return other

    @cached_property
    def plain(self) -> System:
        """The system for start values, in which the added states have no time constant to be drawn."""
        other = copy.copy(self.system())
        other.hidden = other.hidden & (np.arange(other.size) < self.size)
        return other

    def widths(self, theta: Floats, inputs: Floats, order: int) -> Floats:
        """Jets by window, with a last axis for the rows, or for one that serves them all."""
        return self.module.widths(theta, inputs if self.width_inputs.any() else inputs[:1], order)

    def noises(self, theta: Floats, order: int) -> tuple[Floats, Floats, Floats]:
        """As in the generated module, with a row for each of the carrier's states."""
        diffusion, loading, hurst = self.module.noises(theta, order)
        size = len(self.carrier.states)
        square, tall = np.zeros((size, size, *hurst.shape[2:])), np.zeros((size, *loading.shape[1:]))
        square[: self.size, : self.size], tall[: self.size] = diffusion, loading
        return square, tall, hurst[:, 0]

    @cached_property
    def reached(self) -> tuple[np.ndarray, ...]:
        """The block of the drift for the states that a comb moves."""
        system = self.system()
        direct = self.noises(system.anywhere, 0)[1].any(axis=(1, 2, 3))
        return np.ix_(*[np.flatnonzero(direct | system.module.MOVES[:, : system.size] @ direct)] * 2)

    def _derived(self, name: str) -> Spec:
        """The family's method of that name gives the equations that differ from those at points."""
        drifts, means, starts = structure.fact(self.spec, self.fixed, name)
        plain = at_points(self.spec)
        noises = {state.name: state.noise for state in plain.states}
        return replace(
            plain,
            states=tuple(State(state, drift, noises.get(state, ())) for state, drift in drifts.items()),
            outputs=tuple(replace(each, mean=mean) for each, mean in zip(plain.outputs, means, strict=True)),
            starts=tuple(Start(*each) for each in starts),
            hurst=(),
            flicker=(),
        )


def augmented(spec: Spec, fixed: Mapping[str, float]) -> Augmented:
    return _augmented(spec, tuple(sorted(fixed.items())))


@lru_cache(maxsize=256)
def _augmented(spec: Spec, fixed: tuple[tuple[str, float], ...]) -> Augmented:
    return Augmented(spec, dict(fixed))
