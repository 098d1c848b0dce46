"""A model's generated kernels, read as jets."""

from types import ModuleType

import numpy as np

from symssm import cache
from symssm.arrays import Flags, Floats
from symssm.errors import ModelError
from symssm.fractional.jets import Jet
from symssm.spec.description import Spec

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(5)
_DEEPEST = 40  # halvings of a chord


class Coefficients:
    """The coefficients at one theta, with derivatives up to an order in the parameters that are free."""

    def __init__(self, spec: Spec, theta: Floats, order: int = 0, free: Flags | None = None) -> None:
        self.spec, self.module = spec, fittable_module(spec)
        self.shaping = list(self.module.SHAPERS)  # the parameters in sigma's shape
        self.theta, self.order = np.array(theta, dtype=float), order
        self.free = np.ones(len(theta), dtype=bool) if free is None else free

    def at(self, name: str, points: Floats) -> list[Jet]:
        """The entries of one kernel at rows of states and inputs."""
        size, labels = self.module.LAYOUT[name]
        labels = [label for label in labels if len(label) <= self.order + 1]
        out = np.empty((len(labels), len(points)))
        getattr(self.module, name)(self.theta, np.ascontiguousarray(points), self.order, out)
        entries = [Jet(np.zeros(len(points))) for _ in range(size)]
        for (entry, *variables), row in zip(labels, out, strict=True):
            if not variables:
                entries[entry].value = row
            elif self.free[variables[0]] and self.free[variables[-1]]:
                if len(variables) == 1:
                    entries[entry].first[variables[0]] = row
                else:
                    entries[entry].second[tuple(variables)] = row
        return entries

    def scales(self) -> list[Jet]:
        return [entry[0] for entry in self.at("scale", np.empty((1, 0)))[:-1]]

    def hursts(self) -> list[Jet]:
        values = hurst_values(self.spec, self.theta)
        return [
            Jet(value, {index: 1.0} if self.order and index is not None and self.free[index] else {})
            for value, index in zip(values, hurst_parameters(self.spec), strict=True)
        ]

    def slopes(self, points: Floats) -> list[list[Jet]]:
        """The drift's Jacobian in Lamperti coordinates: at one point only, if it is the same at all."""
        entries, size = self.at("slope", points[:1] if self.module.AFFINE else points), len(self.spec.states)
        return [entries[i * size : (i + 1) * size] for i in range(size)]

    def noise_sizes(self, step: float) -> Floats:
        """The sd of each noise over a step, in Lamperti coordinates."""
        return np.array(
            [abs(s.value) * step**h.value for s, h in zip(self.scales(), self.hursts(), strict=True)]
        )

    def balanced_slopes(self, points: Floats, step: float) -> Floats:
        """The slopes as (state, state, point), with each state in units of its own noise if it has any."""
        sizes = self.noise_sizes(step)
        sizes[~(sizes > 0)] = 1
        slopes = np.array([[entry.value for entry in row] for row in self.slopes(points)])
        return slopes * (sizes / sizes[:, None])[..., None]

    def chords(self, before: Floats, after: Floats) -> list[Jet]:
        """The steps between points, in Lamperti coordinates."""
        if "lamperti" in self.module.LAYOUT:
            return [
                b - a for a, b in zip(self.at("lamperti", before), self.at("lamperti", after), strict=True)
            ]
        size = len(self.spec.states)
        return self._refined(before[:, :size], after[:, :size], _DEEPEST)

    def _refined(self, before: Floats, after: Floats, depth: int) -> list[Jet]:
        """Gauss's rule on each half of a chord, halving again the chords on which that mattered."""
        middle = (before + after) / 2
        halves = zip(self._gauss(before, middle), self._gauss(middle, after), strict=True)
        found = [first + second for first, second in halves]
        whole = Coefficients(self.spec, self.theta)._gauss(before, after)
        error = sum(abs(fine.value - coarse.value) for fine, coarse in zip(found, whole, strict=True))
        rough = np.flatnonzero(error > 1e-9 * sum(abs(fine.value) for fine in found))
        if len(rough) == 0:
            return found
        if depth == 0 or (len(rough) > 0.75 * len(before) and depth < _DEEPEST - 6):  # the integral diverges
            for entry in found:
                entry.value[rough] = np.nan
            return found
        starts, ends = np.vstack([before[rough], middle[rough]]), np.vstack([middle[rough], after[rough]])
        for entry, finer in zip(found, self._refined(starts, ends, depth - 1), strict=True):
            for part, pieces in zip(entry.parts(), finer.parts(), strict=True):
                part[rough] = pieces[: len(rough)] + pieces[len(rough) :]
        return found

    def _gauss(self, before: Floats, after: Floats) -> list[Jet]:
        chord, size = after - before, before.shape[1]
        found = [Jet(0.0)] * size
        for node, weight in zip((_NODES + 1) / 2, _WEIGHTS / 2, strict=True):
            for place, entry in enumerate(self.at("inverse", before + node * chord)):
                found[place // size] += entry * (weight * chord[:, place % size])
        return found


def fittable_module(spec: Spec) -> ModuleType:
    module = cache.module(spec)
    if module.OBSTACLE:
        raise ModelError(module.OBSTACLE)
    return module


def hurst_parameters(spec: Spec) -> list[int | None]:
    """For each noise, the place of its Hurst index among the free parameters."""
    return [spec.names.index(text) if text in spec.names else None for text in _hurst_texts(spec)]


def hurst_values(spec: Spec, theta: Floats) -> list[float]:
    values = {each.name: each.value for each in spec.parameters} | dict(zip(spec.names, theta, strict=True))
    return [float(values.get(text, text)) for text in _hurst_texts(spec)]  # type: ignore[arg-type]


def _hurst_texts(spec: Spec) -> list[str]:
    return [dict(spec.hurst).get(noise, "0.5") for noise in spec.noises]
