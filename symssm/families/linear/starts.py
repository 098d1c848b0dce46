"""The start that a fit uses. It is an assumption about the data, so the default survives its being false."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from symssm.data.dataset import Dataset
from symssm.estimated_start import EstimatedStart, from_first_reading, is_estimable, is_panel, with_free_start
from symssm.families.linear.exact import ExactLikelihood
from symssm.families.linear.start_check import LONG, deviate, stationary_verdict
from symssm.families.linear.system import System, system_of
from symssm.inference.objective import Optimum
from symssm.inference.optimise import optimise
from symssm.inference.uncertainty import covariance
from symssm.likelihood import Likelihood
from symssm.spec.description import Spec
from symssm.spec.storage import from_json
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import listed

# Normal deviates of a start. docs/starts.md has the coverage that they give.
DOUBTED = 1.5  # intervals also allow for a diffuse start
REJECTED = 2.3  # of the likelihood ratio's root: the start becomes diffuse
CONTRADICTED = 3.3  # a start that was declared, or fitted to other data, is this far out once in 1,000
ABSURD = 5.0  # rejected even where it hardly moves the estimates
NEGLIGIBLE = 0.2  # standard errors that a start may move the estimates by

MANY = 3  # uncoupled parts, from which they are made diffuse one at a time


class LinearLikelihood(ExactLikelihood):
    """The exact likelihood under the start that the equations suggest. `fitted` lets the data overrule it."""

    def __init__(self, system: System, data: Dataset) -> None:
        super().__init__(system, data)
        self._label_starts()

    def _label_starts(self) -> None:
        """The system may have states beyond the model's, whose starts are not in question."""
        system, own = self.system, [state.name for state in self.spec.states]
        self.states = np.array([state.name for state in system.spec.states], dtype=object)
        started = {start.state for start in self.spec.starts}
        self.declared: Flags = np.array([name in started for name in self.states])
        self.undeclared: Flags = np.array([name in own and name not in started for name in self.states])
        kinds = ["declared" if kind == "normal" else kind for kind in system.kinds.tolist()]
        self.starts = dict(zip(own, kinds, strict=False))
        self.assumed: Flags = system.stationary & self.undeclared

    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Likelihood, Optimum]:
        """Short series cannot test a stationary start as finely as they would lean on it, so estimate it."""
        incidental, rows = (self._incidental & self.undeclared).any(), np.diff(self.data.edges).max()
        if (incidental or (rows < LONG and self.parameters)) and (found := self._estimated(start, restarts)):
            return found
        optimum = self.maximum(start, restarts)
        if not self.assumed.any():
            return self, optimum
        z, signed_root, theta, shift, long = stationary_verdict(self, optimum.theta, self.assumed)
        rejected = z > ABSURD or (signed_root > REJECTED and shift > NEGLIGIBLE)
        start = dict(zip(self.spec.names, theta.tolist(), strict=True))
        untested = not long and rows >= LONG and bool(self.parameters)
        if (rejected or untested) and (found := self._estimated(start, restarts)):
            return found
        if rejected and (other := self._diffuse(theta, z)).nobs > len(other.parameters):
            if other.assumed.any():
                return other.fitted(start, restarts)
            return other, other.maximum(start, restarts)
        return self, optimum

    def rival(self, optimum: Optimum) -> tuple[Likelihood, Optimum] | None:
        if not self.assumed.any() or is_panel(self.data):
            return None
        verdict = stationary_verdict(self, optimum.theta, self.assumed)
        if verdict.z < DOUBTED or verdict.shift < NEGLIGIBLE:
            return None
        found = optimise(other := self._diffuse(verdict.theta), optimum.theta)
        return (other, found) if found.converged else None

    def relabelled(self, optimum: Optimum, transform: Floats) -> tuple[Likelihood, Optimum]:
        """If only some parts are diffuse, they change places along with their parameters."""
        _, moved = super().relabelled(optimum, transform)
        if moved is optimum or not (self.system.freed and self.assumed.any()):
            return self, moved
        plain = self._with_diffuse(()).restricted_as(self)
        plain.start_notes, parts = self.start_notes, plain._parts
        choices = itertools.combinations(parts, len(parts) - len(self._parts))
        others = (plain._freed(self.states[np.any(chosen, axis=0)]) for chosen in choices)
        return min(others, key=lambda other: abs(other.evaluate(moved.theta, 0).value - moved.value)), moved

    def warnings(self, theta: Floats) -> list[str]:
        """A declared start is obeyed, but the data may speak against it."""
        found, declared = super().warnings(theta), self.declared
        stationary, normal = self.system.stationary & declared, (self.system.kinds == "normal") & declared
        deviates = [
            stationary_verdict(self, theta, stationary).z if stationary.any() else 0.0,
            deviate(self, theta, normal) if normal.any() else 0.0,
        ]
        for states, z in zip((stationary, normal), deviates, strict=True):
            if z > CONTRADICTED:
                found.append(
                    f"The data contradict the declared start of {listed(self.states[states])}: they begin "
                    f"{z:.3g} standard deviations from it, which biases the estimates. Correct the start, or "
                    "remove its line to let the data decide."
                )
        if is_panel(self.data) and (biased := self._incidental & declared).any():
            found.append(
                f"The start of {listed(self.states[biased])} is declared Diffuse, which biases the estimates "
                "from many short series. Remove its line to have the start's law estimated."
            )
        return found

    def stored_start(self) -> dict[str, Any]:
        return {"diffuse": list(self.system.freed)} if self.system.freed else {}

    def resumed(self, stored: Mapping[str, Any], theta: Floats, same_data: bool) -> Likelihood:
        if "diffuse" in stored:
            return self._freed(map(str, stored["diffuse"])).resumed({}, theta, same_data)
        kept: Likelihood = self
        states = self.assumed
        if "model" in stored:
            kept = EstimatedStart(self, self._joint(from_json(stored["model"])), held=not same_data)
            kept.anchor(np.array(stored["values"], dtype=float))
            states = np.array([kept.starts.get(name) == "estimated" for name in self.states])
        if same_data or not states.any() or kept.evaluate(theta, 0).value == -np.inf:
            return kept
        joint, full = kept.with_start(theta)
        assert isinstance(joint, ExactLikelihood)
        z = deviate(joint, full, states)
        if z <= CONTRADICTED:
            return kept
        other = self._diffuse(theta, z) if kept is self else self._freed(self.states[self.assumed], z)
        return other.resumed({}, theta, same_data)

    def _estimated(self, start: Mapping[str, float], restarts: bool) -> tuple[Likelihood, Optimum] | None:
        """The fit with a law for every start that is in question, if the data can give one."""
        states = self.assumed | self._incidental & self.undeclared
        if not (is_panel(self.data) and states.any()):
            return None
        spec = with_free_start(self.spec, self.states[states].tolist(), self.data)
        if not is_estimable(self.spec, spec, self.data):
            return None
        likelihood = EstimatedStart(self, self._joint(spec))
        optimum = likelihood.maximum(start, restarts)
        # With two noisy rows, say, only the stationary law tells the noises apart.
        lost = np.isnan(covariance(optimum)).any() and not (states & ~self.assumed).any()
        return None if lost and np.diff(self.data.edges).max() <= 2 * len(states) else (likelihood, optimum)

    def _joint(self, spec: Spec) -> ExactLikelihood:
        return self._exact(spec, from_first_reading(self.spec, self.data))

    def _exact(self, spec: Spec, data: Dataset) -> ExactLikelihood:
        return ExactLikelihood(system_of(spec, self.system.fixed), data)

    def _with_diffuse(self, states: tuple[str, ...]) -> "LinearLikelihood":
        return LinearLikelihood(system_of(self.spec, self.system.fixed, states), self.data)

    def _diffuse(self, theta: Floats, z: float | None = None) -> "LinearLikelihood":
        """Of many uncoupled parts, only the one that begins furthest out.

        The first rows can hardly tell several slow parts apart. Conditioning on those would cost digits, and
        favour fits with fewer such parts.
        """
        if len(parts := self._parts) < (2 if self.system.freed else MANY):
            return self._freed(self.states[self.assumed], z)
        return self._freed(self.states[max(parts, key=lambda part: deviate(self, theta, part))], z)

    def _freed(self, states: Iterable[str], z: float | None = None) -> "LinearLikelihood":
        other = self._with_diffuse((*self.system.freed, *states)).restricted_as(self)
        other.start_notes = self.start_notes
        if z is not None and not other.start_notes:
            other.start_notes = (f"The data begin {z:.3g} standard deviations from the stationary law.",)
        return other

    @property
    def _parts(self) -> list[Flags]:
        """The groups of coupled states that are assumed to start stationary."""
        return [part & self.assumed for part in self.system.parts if (part & self.assumed).any()]

    @property
    def _incidental(self) -> Flags:
        """The diffuse states that would bias a panel's estimates.

        Conditioning is harmless if the first row shows every state, or if a start only adds a polynomial in
        time to the outputs, since differences then remove it whatever the parameters are.
        """
        system, module = self.system, self.system.module
        moves = module.MOVES[:, : system.size]
        incidental = (system.kinds == "diffuse") & system.hidden & moves[moves.diagonal()].any(axis=0)
        seen = {output.mean for output in self.spec.outputs if not output.noise}
        return incidental & (not seen.issuperset(self.states[system.hidden]))
