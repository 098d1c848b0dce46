"""How a nonlinear model is fitted: the search, the choice of start, and the check of the filter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Self

import numpy as np

from symssm.families.nonlinear import accuracy, states
from symssm.families.nonlinear.engine import Grid
from symssm.families.nonlinear.guesses import guesses
from symssm.families.nonlinear.likelihood import FilterLikelihood
from symssm.families.nonlinear.moments import downstream
from symssm.families.nonlinear.starts import start_kinds
from symssm.inference.objective import Estimate, Optimum
from symssm.inference.optimise import optimise
from symssm.likelihood import Likelihood
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError

PANEL, SHORT_SERIES = 10, 100  # series, and the rows of each, at which diffuse starts add up to a bias
LONG = 200  # time scales of the data, beyond which a false start cannot bend the estimates far


class NonlinearLikelihood(FilterLikelihood):
    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        """A grid is too slow to search on, so it offers only the Gaussian filter's first guess."""
        return islice(guesses(self.gridded(None), known), 1) if self.engine.grid else guesses(self, known)

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        try:
            return super().maximum(start, restarts)
        except DataError as error:
            failure = self.engine.run(self.rows, next(self.guesses({**start, **self.fixed})).copy()).failure
            raise DataError(f"{error} {self.explained(failure)}" if failure else str(error)) from None

    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Likelihood, Optimum]:
        """The search uses the Gaussian filter, which gives way to a grid if its error matters."""
        own = self.gridded(None) if self.method == "grid" else self
        optimum = own.maximum(start, restarts)
        states.require_visible(own, optimum.theta)
        own, optimum = own._with_sound_start(optimum, restarts)
        if own.suits_grid and (self.method == "grid" or accuracy.wants_grid(own, optimum)):
            return accuracy.refined(own, optimum) or (own, optimum)
        return own, optimum

    def as_named(self) -> FilterLikelihood:
        if self.method == "grid" and not self.suits_grid:
            raise ModelError("method='grid' is for one hidden state with noise. Leave method out.")
        return accuracy.on_grid(self) if self.method == "grid" else self

    def stored_start(self) -> dict[str, Any]:
        grid = self.engine.grid and [*self.engine.grid._replace(piece=min(self.engine.grid.piece, 1e300))]
        return {"kinds": list(self.engine.starts), "grid": grid, "error": self.grid_error}

    def resumed(self, stored: Mapping[str, Any], theta: Floats, same_data: bool) -> Likelihood:
        other = self.copy()
        if "diffuse" in stored.get("kinds", ()):
            other.begin(self._freed() if tuple(stored["kinds"]) != self.engine.starts else self.engine.starts)
        if self.method == "grid" and stored.get("grid"):
            piece, settle, forgets = stored["grid"]
            other = other.gridded(Grid(float(piece), float(settle), bool(forgets)))
            other.grid_error = float(stored.get("error", 0))
        return other

    def estimate(self, optimum: Optimum) -> Estimate:
        plain = super().estimate(optimum)
        return accuracy.corrected(self, optimum, plain) if self.method == "moments" else plain

    def warnings(self, theta: Floats) -> list[str]:
        lengths, exact = np.diff(self.data.edges), {o.name for o in self.spec.outputs if o.mean == o.name}
        vague = [name for name, kind in self.starts.items() if kind == "diffuse" and name not in exact]
        if not vague or len(lengths) < PANEL or np.median(lengths) > SHORT_SERIES:
            return []
        return [
            f"{vague[0]} has a diffuse start in each of many short series, which biases the estimates. "
            f"Estimate its law instead, with a line {vague[0]}(0) ~ Normal(m0, s0)."
        ]

    def _freed(self) -> tuple[str, ...]:
        """The kinds of start, with each stationary one diffuse unless it is declared or has no noise."""
        declared, module = {start.state for start in self.spec.starts}, self.engine.module
        each = zip(
            module.STATES, start_kinds(self.spec, self.fixed), downstream(module, module.NOISY), strict=True
        )
        return tuple("diffuse" if noisy and name not in declared else kind for name, kind, noisy in each)

    def _with_sound_start(self, optimum: Optimum, restarts: bool) -> tuple[Self, Optimum]:
        """A stationary start is given up if the data begin far from it, as a cooling curve does.

        A stationary fit would slow its rates to explain that, so on a short record a diffuse fit judges.
        """
        if (kinds := self._freed()) == self.engine.starts:
            return self, optimum
        try:
            (free := self.copy()).begin(kinds)
            is_long = self.sizes.span > LONG * self.sizes.time_scale
            theta = optimum.theta if is_long else optimise(free.affordable(), optimum.theta, rough=True).theta
            if states.starts_at_rest(self, free, theta):
                return self, optimum
            seed = dict(zip(self.names, theta.tolist(), strict=True))
            free.start_notes = ("The data begin far from the stationary law, so that is not assumed.",)
            return free, free.maximum(seed, restarts)
        except (DataError, ModelError):
            return self, optimum
