"""Sines and cosines of an input, whose frequency or phase is unknown.

Far from the input's origin, as in Unix time, a slight change of frequency turns the phase many times.
The likelihood's ridge then winds like a screw, and a straight step leaves it at once.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symssm.data.dataset import Dataset
from symssm.inference.formulas import Formulas, evaluated, formulas_of, slope_of, solved
from symssm.inference.objective import Objective, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.periodogram import strongest_frequencies
from symssm.inference.tuning import ROUNDING, TEETH, TURNS
from symssm.spec.description import Spec
from symssm.spec.tree import Node
from symssm.support.arrays import Flags, Floats

HALF_TURNS = 2 ** np.arange(9)  # by which to hop along a comb of maxima


class Wave(NamedTuple):
    """The names are those of free parameters, where there is one for the part."""

    angle: Node
    along: str  # an input or a state
    slope: Node  # of the angle along it
    frequency: str | None
    phase: str | None
    amplitudes: tuple[str, ...]  # of the sine and the cosine of this angle


class Waves:
    def __init__(self, likelihood: Objective, spec: Spec, inputs: Floats, free: Flags) -> None:
        self.likelihood, self.spec = likelihood, spec
        self.formulas, self.lower, self.upper = formulas_of(spec), likelihood.lower, likelihood.upper
        self.all = _waves(spec, free.tobytes())
        self.columns = dict(zip(spec.inputs, inputs.T, strict=True)) if self.all else {}
        self.timed = [wave for wave in self.all if wave.frequency and wave.along in self.columns]
        ends = {
            wave.along: (self.columns[wave.along].min(), self.columns[wave.along].max())
            for wave in self.timed
        }
        self.centres = {name: (low + high) / 2 for name, (low, high) in ends.items()}
        remote = [wave for wave in self.timed if abs(self.centres[wave.along]) > np.ptp(ends[wave.along])]
        self.winding = [wave for wave in remote if wave.phase or len(wave.amplitudes) > 1]
        # With no phase of its own, a remote wave has a comb of maxima: one for each turn at the data.
        self.combs = [wave for wave in remote if wave not in self.winding]
        # The parameters across the winding ridges: given the others, their maximum is easy to find.
        self.across = sorted(
            {self.index(name) for w in self.winding for name in (w.phase, *w.amplitudes) if name}
        )

    def index(self, name: str) -> int:
        return self.spec.names.index(name)

    def tuned(self, theta: Floats, wave: Wave, frequency: float) -> Floats:
        """Theta with the wave at an angular frequency."""
        assert wave.frequency
        values, found = self.formulas.values(theta, {}), theta.copy()
        target = math.copysign(frequency, evaluated(wave.slope, values))
        found[self.index(wave.frequency)] = solved(wave.slope, wave.frequency, target, values)
        return found

    def phased(self, theta: Floats, wave: Wave, angle: float) -> Floats:
        """Theta with the wave at an angle amid the data, up to whole turns.

        The turn is the one nearest to 0 that the bounds allow. For a delay, as in sin(w*(t - d)), it is the
        one nearest to the data instead, since the error of a delay grows with its distance from them.
        """
        assert wave.phase
        index, centre = self.index(wave.phase), self.centres.get(wave.along, 0.0)
        values = self.formulas.values(theta, {wave.along: centre})
        first, second = (solved(wave.angle, wave.phase, angle + turn, values) for turn in (0, math.tau))
        turn, found, home = abs(second - first), theta.copy(), 0.0
        if wave.frequency and not math.isclose(turn, math.tau, rel_tol=1e-6) and wave.along in self.columns:
            start = self.formulas.values(theta, {wave.along: self.columns[wave.along].min()})
            doubled = start | {wave.frequency: 2 * start[wave.frequency]}
            places = [solved(wave.angle, wave.phase, 0, each) for each in (start, doubled)]
            home = places[0] if math.isclose(*places) else 0.0
        home = min(max(home, self.lower[index] + turn / 2), self.upper[index] - turn / 2)
        if (
            turn > 0
            and self.lower[index] < (value := home + math.remainder(first - home, turn)) < self.upper[index]
        ):
            found[index] = value
        return found

    def projected(self, before: Floats, theta: Floats, tolerance: float) -> Floats:
        """Variable projection: a step's end with its old angles amid the data, and then the best ones."""
        for wave in self.winding:
            theta = self.phased(theta, wave, self._angle(before, wave)) if wave.phase else theta
        for _ in range(TURNS):
            found, moved = self.likelihood.evaluate(theta, 1), theta.copy()
            if (step := found.newton_step(self.across)) is None:
                break
            moved[self.across] += step
            moved = self.wrapped(moved)
            if not ((self.lower < moved) & (moved < self.upper))[self.across].all():
                break
            theta = moved
            if step @ found.score[self.across] < tolerance:
                break
        return theta

    def finished(self, best: Optimum, restarts: bool) -> Optimum:
        """Walks up any comb of maxima, too alike for start values to choose between, and wraps the phases."""
        likelihood, doubt = self.likelihood, best.doubt
        with np.errstate(all="ignore"):
            for _ in range(TEETH * restarts):
                hopeless = functools.partial(Optimum.is_far_below, other=best)
                found = (optimise(likelihood, each, abandon=hopeless) for each in self.neighbours(best.theta))
                if (higher := next((each for each in found if each.value > best.value + 1e-4), None)) is None:
                    break
                best = higher
            theta = self.wrapped(best.theta)
        # A parameter that is used elsewhere too is no mere phase, which shows in the likelihood.
        moved = not np.allclose(theta, best.theta, 1e-9, 0)
        if moved and abs(likelihood.evaluate(theta, 0).value - best.value) < ROUNDING:
            best = optimise(likelihood, theta, near=True)
        score = best.score.copy()
        if best.converged:  # what is left across a winding ridge is the rounding of a huge angle
            score[[i for i in self.across if best.moving[i]]] = 0
        return replace(best, score=score, doubt=doubt)

    def wrapped(self, theta: Floats) -> Floats:
        """The same waves, with phases within one turn and with positive amplitudes beside them."""
        for wave in self.all:
            if wave.phase:
                theta, sizes = theta.copy(), [self.index(name) for name in wave.amplitudes]
                flips = bool(sizes) and 0 < -theta[sizes[0]] < self.upper[sizes[0]]
                theta[sizes] *= -1 if flips else 1
                theta = self.phased(theta, wave, self._angle(theta, wave) + math.pi * flips)
        return theta

    def neighbours(self, theta: Floats) -> Iterator[Floats]:
        """Starts beyond a bound that stopped a phase, and on the other teeth of a comb of maxima."""
        for wave in self.all:
            if wave.phase and theta[i := self.index(wave.phase)] in (self.lower[i], self.upper[i]):
                yield from (self.phased(theta, wave, self._angle(theta, wave) + by) for by in (0.3, -0.3))
        for wave in self.combs:
            frequency = abs(evaluated(wave.slope, self.formulas.values(theta, {})))
            for half_turns in np.outer(HALF_TURNS[::-1], [1, -1]).ravel().tolist():
                found = self.tuned(theta, wave, frequency + half_turns * math.pi / self.centres[wave.along])
                found[[self.index(name) for name in wave.amplitudes]] *= (-1) ** half_turns
                if ((self.lower <= found) & (found <= self.upper)).all():
                    yield found

    def _angle(self, theta: Floats, wave: Wave) -> float:
        centre = {wave.along: self.centres.get(wave.along, 0.0)}
        return float(evaluated(wave.angle, self.formulas.values(theta, centre)))


class Tuner:
    """Start values for the unknown frequencies of sines and cosines, from the periodogram."""

    def __init__(self, waves: Waves, data: Dataset) -> None:
        self.waves = waves
        self.leaders = {wave.frequency: wave for wave in waves.timed[::-1]}  # harmonics follow the first
        self.candidates = {
            name: _candidates(data, waves.columns[name], 2 + len(self.leaders)) for name in waves.centres
        }

    def tuned(self, theta: Floats, attempt: int, random: np.random.Generator) -> Floats:
        """Each attempt gives the waves the next of the likely frequencies, and any phase."""
        for count, wave in enumerate(self.leaders.values()):
            if candidates := self.candidates[wave.along]:
                target = candidates[(attempt + count * (1 + attempt // len(candidates))) % len(candidates)]
                if wave in self.waves.combs:  # the frequency also sets the phase
                    target += random.uniform(-math.pi, math.pi) / self.waves.centres[wave.along]
                theta = self.waves.tuned(theta, wave, target)
        for wave in self.waves.all:
            theta = self.waves.phased(theta, wave, random.uniform(0, math.tau)) if wave.phase else theta
        return theta


def _candidates(data: Dataset, along: Floats, most: int) -> list[float]:
    """The outputs' strongest frequencies, and half of the first, since a wave may be squared."""
    found: list[float] = []
    for values, increments in zip(data.values.T, data.increments, strict=True):
        seen = np.flatnonzero(values == values)
        if len(seen) > 3:
            changes = values[seen[1:]] if increments else np.diff(values[seen])
            for rows in changes, values[seen[1:]]:
                found += strongest_frequencies(along[seen[1:]], rows[None] - rows.mean(), most).tolist()
    width = 1 / np.ptp(along) if found else 0
    distinct = [each for i, each in enumerate(found) if all(abs(each - other) > width for other in found[:i])]
    return distinct[: 2 * most] + [each / 2 for each in distinct[:1]]


def has_waves(spec: Spec) -> bool:
    return bool(_waves(spec, bytes([1]) * len(spec.names)))


@functools.lru_cache(maxsize=256)
def _waves(spec: Spec, flags: bytes) -> list[Wave]:
    """A harmonic is tuned with its fundamental, so only its phase and amplitudes are its own."""
    formulas, free = formulas_of(spec), [name for name, flag in zip(spec.names, flags, strict=True) if flag]
    factors: dict[Node, list[list[Node]]] = {}
    for node in formulas.nodes:
        _collect(node, [], factors)
    found = []
    for angle, uses in factors.items():
        along = formulas.variables.intersection(angle.names())
        if len(along) == 1 and (slope := slope_of(angle, *along)):
            frequency = formulas.rarest([slope], free)
            phase = formulas.rarest([angle], set(free) - set(slope.names()))
            sizes = (_amplitude(formulas, each, set(free) - set(angle.names())) for each in uses)
            if frequency or phase:
                found.append(
                    Wave(angle, along.pop(), slope, frequency, phase, (*dict.fromkeys(filter(None, sizes)),))
                )
    return found


def _collect(node: Node, factors: list[Node], found: dict[Node, list[list[Node]]]) -> None:
    """For each angle, the factors in front of each of its sines and cosines."""
    if node.kind == "call" and node.text in ("sin", "cos"):
        found.setdefault(node.parts[0], []).append(factors)
    for i, part in enumerate(node.parts):
        beside = [*node.parts[:i], *node.parts[i + 1 :]] if node.kind == "product" else []
        _collect(part, beside + factors if node.kind in ("product", "sum", "negative") else [], found)


def _amplitude(formulas: Formulas, factors: list[Node], free: set[str]) -> str | None:
    return formulas.rarest([each for each in factors if each.kind == "name"], free)
