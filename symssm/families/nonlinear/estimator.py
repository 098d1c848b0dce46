"""How a nonlinear model is fitted: the search, the choice of start, and the check of the filter."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, Self

import numpy as np

from symssm.estimated_start import EstimatedStart, from_first_reading, is_estimable, is_panel, with_free_start
from symssm.families.nonlinear import accuracy, states
from symssm.families.nonlinear.dynamics import FlowDynamics
from symssm.families.nonlinear.engine import Grid
from symssm.families.nonlinear.guesses import from_normal_twin, guesses
from symssm.families.nonlinear.likelihood import FilterLikelihood
from symssm.families.nonlinear.moments import downstream
from symssm.families.nonlinear.starts import start_kinds
from symssm.families.nonlinear.windows import with_accumulators
from symssm.inference.objective import Estimate, Optimum
from symssm.inference.optimise import optimise
from symssm.inference.restriction import Dynamics
from symssm.inference.uncertainty import covariance
from symssm.likelihood import STARTS, Likelihood
from symssm.spec.description import Spec
from symssm.spec.storage import from_json
from symssm.support.arrays import Floats
from symssm.support.errors import DataError, ModelError, listed

SHORT_SERIES = 50  # rows, with which a series cannot test a stationary start as finely as it would lean on it
OPENING_ROWS, NEGLIGIBLE = 25, 0.2  # the rows that a start bears on, and standard errors that they may move
LONG = 200  # time scales of the data, beyond which a false start cannot bend the estimates far


class FittedStart(EstimatedStart):
    """The filter's error, and its correction, are those of the joint likelihood."""

    def approximation(self, theta: Floats) -> float:
        joint, full = self.with_start(theta)
        return joint.approximation(full)

    def estimate(self, optimum: Optimum) -> Estimate:
        plain = super().estimate(optimum)
        if self.held or not optimum.converged:
            return plain
        joint = self._restricted()
        found = joint.estimate(optimise(joint, self.with_start(optimum.theta)[1], near=True))
        own = slice(self.size)
        return (
            Estimate(found.theta[own], found.covariance[own, own], found.warning) if found.warning else plain
        )

    def stored_start(self) -> dict[str, Any]:
        return super().stored_start() | {"filter": self.joint.stored_start()}

    def start_text(self) -> str:
        if self.joint.spec.starts[-1].sd != "0":
            return super().start_text()
        names = [name for name, kind in self.starts.items() if kind == "estimated"]
        values = (f"{name}(0) = {x:.4g}" for name, x in zip(names, self._anchor[self.size :], strict=True))
        return (
            super()
            .start_text()
            .replace(STARTS["estimated"].format(listed(names)), f"{listed([*values])}, estimated")
        )


class NonlinearLikelihood(FilterLikelihood):
    def guesses(self, known: Mapping[str, float]) -> Iterator[Floats]:
        """A grid is too slow to search on, so it offers only the Gaussian filter's first guess."""
        return islice(guesses(self.gridded(None), known), 1) if self.engine.grid else guesses(self, known)

    def maximum(self, start: Mapping[str, float], restarts: bool = True) -> Optimum:
        if restarts and (seed := from_normal_twin(self, start)) is not None:
            found = optimise(self, seed, near=not self.costly_hessian)
            if found.converged:
                return found
        try:
            return super().maximum(start, restarts)
        except DataError as error:
            failure = self.engine.run(self.rows, next(self.guesses({**start, **self.fixed})).copy()).failure
            raise DataError(f"{error} {self.explained(failure)}" if failure else str(error)) from None

    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Likelihood, Optimum]:
        """The search uses the Gaussian filter, which gives way to a grid if its error matters."""
        own = self.gridded(None) if self.method == "grid" else self
        is_short = np.diff(self.data.edges).max() < SHORT_SERIES and bool(self.parameters)
        if (is_short or self._incidental()) and (found := self._estimated(start, restarts)):
            return found
        optimum = own.maximum(start, restarts)
        states.require_visible(own, optimum.theta)
        used, optimum = own._with_sound_start(optimum, restarts)
        if used is not own and (found := self._estimated(start, restarts)):
            return found
        if used.suits_grid and (self.method == "grid" or accuracy.wants_grid(used, optimum)):
            return accuracy.refined(used, optimum) or (used, optimum)
        return used, optimum

    def as_named(self) -> FilterLikelihood:
        if self.method == "grid" and not self.suits_grid:
            raise ModelError("method='grid' is for one hidden state with noise. Leave method out.")
        return accuracy.on_grid(self) if self.method == "grid" else self

    def stored_start(self) -> dict[str, Any]:
        grid = self.engine.grid and [*self.engine.grid._replace(piece=min(self.engine.grid.piece, 1e300))[:3]]
        return {"kinds": list(self.engine.starts), "grid": grid, "error": self.grid_error}

    def resumed(self, stored: Mapping[str, Any], theta: Floats, same_data: bool) -> Likelihood:
        if "model" in stored:
            joint = self._joint(from_json(stored["model"])).resumed(stored["filter"], theta, same_data)
            kept = FittedStart(self, joint, held=not same_data and joint.spec.starts[-1].sd != "0")
            kept.anchor(np.array(stored["values"], dtype=float))
            return kept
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

    def dynamics(self, theta: Floats) -> Dynamics | None:
        with contextlib.suppress(DataError, ModelError), np.errstate(all="ignore"):  # the flow may blow up
            return FlowDynamics(self, theta)
        return None

    def warnings(self, theta: Floats) -> list[str]:
        if not (is_panel(self.data) and (vague := self._hidden("diffuse"))):
            return []
        is_declared = any(start.state == vague[0] for start in self.spec.starts)
        return [
            f"{vague[0]} has a diffuse start in each of many series, which biases the estimates if they are "
            + (
                "short. Remove its line to have the start's law estimated."
                if is_declared
                else f"short. Give it a law with few parameters, as in {vague[0]}(0) ~ Normal(m0, s0)."
            )
        ]

    def _hidden(self, kind: str) -> list[str]:
        """The states with this kind of start that are not seen exactly."""
        exact = {output.mean for output in self.spec.outputs if not (output.noise or output.is_count)}
        return [name for name, own in self.starts.items() if own == kind and name not in exact]

    def _incidental(self) -> list[str]:
        """The undeclared starts for which a vague law will not do.

        Among many series it biases the estimates. And a state without noise never forgets it.
        """
        module, declared = self.engine.module, {start.state for start in self.spec.starts}
        vague = [name for name in self._hidden("diffuse") if name not in declared]
        if not vague or is_panel(self.data):
            return vague
        noisy, firsts = downstream(module, module.NOISY), self.rows.values[self.data.edges[:-1]]
        shown = [
            each
            for each, column in zip(module.MEASUREMENTS, firsts.T, strict=True)
            if len(column) > 1 and not np.isnan(column).any()
        ]
        settled = {i for each in shown for i in each.states}.union(np.flatnonzero(noisy))
        return [name for name in vague if module.STATES.index(name) not in settled and not self.is_gaussian]

    def _estimated(self, start: Mapping[str, float], restarts: bool) -> tuple[Likelihood, Optimum] | None:
        """The fit with every start that is in question estimated, if the data can give that."""
        needed, panel = self._incidental(), is_panel(self.data)
        assumed = [
            a for a, b, c in zip(self.starts, self.engine.starts, self._freed(), strict=False) if b != c
        ]
        if not (names := [name for name in self.starts if name in needed + assumed * panel]):
            return None
        spec = with_free_start(self.spec, names, self.data)
        if panel and not is_estimable(self.spec, spec, self.data):
            return None
        joint = self._joint(spec)
        joint.lower[: len(self.lower)], joint.upper[: len(self.upper)] = self.lower, self.upper
        joint.require_enough_data()
        used, whole = joint.fitted(start, restarts)
        if not needed and np.isnan(covariance(whole)).any():  # only the stationary law tells the noises apart
            return None
        likelihood = FittedStart(self, used)
        return likelihood, likelihood.adopted(whole)

    def _joint(self, spec: Spec) -> NonlinearLikelihood:
        joint = NonlinearLikelihood(spec, from_first_reading(self.spec, self.data), self.method, self.fixed)
        joint.reported = len(self.names)
        return joint

    def _freed(self) -> tuple[str, ...]:
        """The kinds of start, with each stationary one diffuse unless it is declared or has no noise."""
        declared, module = {start.state for start in with_accumulators(self.spec).starts}, self.engine.module
        each = zip(
            module.STATES, start_kinds(self.spec, self.fixed), downstream(module, module.NOISY), strict=True
        )
        return tuple("diffuse" if noisy and name not in declared else kind for name, kind, noisy in each)

    def _with_sound_start(self, optimum: Optimum, restarts: bool) -> tuple[Self, Optimum]:
        """A stationary start is given up if the data begin far from it, as a cooling curve does.

        A stationary fit would slow its rates to explain that, so on a short record a diffuse fit judges.
        On a long one, the first rows mostly show that the start cannot matter.
        """
        if (kinds := self._freed()) == self.engine.starts:
            return self, optimum
        is_long = self.sizes.span > LONG * self.sizes.time_scale
        if is_long and len(self.data.edges) == 2:
            first = self.on(self.rows.head(OPENING_ROWS)).evaluate(optimum.theta, 1)
            if first.value > -np.inf and accuracy.distance(optimum, first.score) < NEGLIGIBLE:
                return self, optimum
        try:
            (free := self.copy()).begin(kinds)
            theta = optimum.theta if is_long else optimise(free.affordable(), optimum.theta, rough=True).theta
            if states.starts_at_rest(self, free, theta):
                return self, optimum
            seed = dict(zip(self.names, theta.tolist(), strict=True))
            free.start_notes = ("The data begin far from the stationary law, so that is not assumed.",)
            return free, free.maximum(seed, restarts)
        except (DataError, ModelError):
            return self, optimum
