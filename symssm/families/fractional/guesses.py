"""Start values from the data alone, in any units.

Most parameters are settled by regression. Frequencies come from periodograms, and only the others
are drawn, near the data's own magnitudes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from symssm.families.fractional.coefficients import fittable_module
from symssm.families.fractional.draws import Draws
from symssm.families.fractional.settling import Settler
from symssm.families.fractional.waves import waves_of
from symssm.inference.arguments import Arguments, drawn_by
from symssm.support.arrays import Floats

if TYPE_CHECKING:
    from symssm.families.fractional.likelihood import FractionalLikelihood

_Draw = tuple[float, Floats]  # about its log-likelihood, and the parameters

_DRAWS = 20  # for each parameter that must be searched for
_LONGEST = 2048  # steps to regress on
_LEVELS = range(-60, 61, 3)  # added to an exponent: the factors cover any choice of units


def guesses(likelihood: FractionalLikelihood, known: Mapping[str, float]) -> Iterator[Floats]:
    """The most promising first."""
    draws, steps = Draws(likelihood, likelihood.all_steps, known), likelihood.steps
    sample = likelihood.on(steps.excerpts(_LONGEST // 8, 8)) if len(steps) > 1.5 * _LONGEST else likelihood
    with np.errstate(all="ignore"):
        search, whole = _Search(sample, draws), _Search(likelihood, draws)
        waves, powers = waves_of(whole.settler), list(search.settler.powers)
        tuned = {i for wave in waves for i in (wave.frequency, wave.phase)}
        others = [i for i in search.settler.unsettled if i not in tuned]
        search.scatter(others)
        search.shape(others)
        # In extreme units, a regression on a product of parameters needs a start near their size.
        if (strays := search.settler.strays) and np.mean(strays) >= 0.5:
            search.scatter(others + powers)
        if waves:
            whole.add(search.best())
            search = whole
        for wave in waves * min(len(waves), 2):
            for theta in wave.candidates(search.best()):
                search.add(theta)
        if len(others) + len(waves) > 1:
            search.vary(others)
        search.stretch(others)
        return iter(search.ranked())


class _Search:
    """Settled draws on one sample of the steps."""

    def __init__(self, likelihood: FractionalLikelihood, draws: Draws) -> None:
        self.likelihood, self.draws, self.settler = likelihood, draws, Settler(likelihood, draws.given)
        self._found: list[_Draw] = []

    def add(self, theta: Floats) -> float:
        """A draw takes the noise of the best so far, and has its own worked out only if it does better."""
        best = max(self._found, key=lambda each: each[0], default=(-math.inf, theta))
        if best[0] > -math.inf:
            theta[self.settler.of_noise] = best[1][self.settler.of_noise]
            self._found.append((self.settler.refit(theta), theta))
        if best[0] == -math.inf or self._found[-1][0] > best[0] + 1:
            self._found.append((self.settler.settle(again := theta.copy()), again))
        return self._found[-1][0]

    def best(self) -> Floats:
        return max(self._found, key=lambda each: each[0])[1].copy()

    def ranked(self) -> list[Floats]:
        (leaders, followers), searched = self._leaders(), len(self.settler.unsettled)
        return [theta for _, theta in (leaders + followers)[: 4 + 2 * searched if searched else 1]]

    def _leaders(self) -> tuple[list[_Draw], list[_Draw]]:
        """The draws from the best down, and apart from them those likely to share a better one's peak."""
        searched, last = self.settler.unsettled, math.inf
        leaders: list[_Draw] = []
        followers: list[_Draw] = []
        for value, theta in sorted(self._found, key=lambda each: -each[0]):
            if value < last - 0.02:  # or else it is on the same plateau
                alike = any(
                    value > height - 1 or (abs(theta - other) < 0.4 * abs(other))[searched].all()
                    for height, other in leaders
                )
                (followers if alike else leaders).append((value, theta))
                last = value
        return leaders, followers

    def scatter(self, varied: list[int]) -> None:
        """Fresh draws. Those that put the data outside the model's domain do not count."""
        count = _DRAWS * min(len(varied), 4) or 1
        draws = itertools.islice(self.draws.varying(varied), 10 * count)
        for theta in itertools.islice(filter(self._covers, draws), count):
            self.add(theta)
        if not self._found:
            self.add(next(self.draws.varying(varied)))

    def shape(self, varied: list[int]) -> None:
        """Draws that put the bends of nonlinear functions amid the data, wherever their origin is."""
        spec, points = self.likelihood.spec, self.likelihood.steps.before
        # Regression cannot find, from afar, a parameter that also sets the size of the noise.
        in_noise = {name for names in fittable_module(spec).IN_SCALE for name in names}
        balanced = in_noise.intersection(spec.names[i] for i in self.settler.powers)
        names, wanted = (
            [*(state.name for state in spec.states), *spec.inputs],
            [spec.names[i] for i in varied],
        )
        columns = dict(zip(names, points[:: 1 + len(points) // 200].T, strict=True))
        arguments, random = Arguments(self.likelihood, wanted, columns, balanced), np.random.default_rng(0)
        if not arguments.rules:
            return
        theta, levels = arguments.draw(next(self.draws.varying(())), random), drawn_by(spec, wanted)[1]
        for index in np.flatnonzero(levels).tolist() * min(levels.sum(), 2):
            theta = max((arguments.raised(theta, index, by) for by in _LEVELS), key=self._settled)
        count = _DRAWS // 2 * min(len(arguments.rules) - levels.sum(), 4)
        for trial in [theta, *(arguments.draw(theta, random, keep_levels=True) for _ in range(count))]:
            self._found.append((self._settled(trial), trial))

    def vary(self, varied: list[int]) -> None:
        """Change one parameter of the best so far at a time."""
        for i in varied * (_DRAWS // 3):
            theta = self.best()
            theta[i] = self.draws.one(i)
            self.add(theta)

    def stretch(self, varied: list[int]) -> None:
        """From the leading draws, scale each parameter up or down for as long as that gains."""
        for value, start in self._leaders()[0][:3]:
            for i, factor in itertools.product(varied, (3, 1 / 3)):
                theta, reached = start, value
                for _ in range(6):
                    theta = theta.copy()
                    theta[i] = self.settler.inside(i, theta[i] * factor)
                    if not reached + 0.05 < (reached := self.add(theta)):
                        break

    def _settled(self, theta: Floats) -> float:
        return self.settler.settle(theta) if self._covers(theta) else -math.inf

    def _covers(self, theta: Floats) -> bool:
        at, points = self.likelihood.at(theta), self.likelihood.steps.after
        return bool(np.isfinite(np.log(abs(at.values("volume", points))) + at.values("drift", points)).all())
