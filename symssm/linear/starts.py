"""The start that a fit uses. It is an assumption about the data, so the default survives its being false."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from symssm.arrays import Flags, Floats
from symssm.data.dataset import Dataset
from symssm.errors import listed
from symssm.inference.climb import climb
from symssm.inference.likelihood import Likelihood
from symssm.inference.peak import Peak
from symssm.linear.estimated_start import EstimatedStart, nesting, with_free_start
from symssm.linear.exact import ExactLikelihood
from symssm.linear.start_test import deviate, start_law, stationary_verdict
from symssm.linear.system import System, system_of
from symssm.spec import limits
from symssm.spec.storage import from_json

# Normal deviates of a start. docs/starts.md has the coverage that they give.
DOUBTED = 1.5  # intervals also allow for a diffuse start
REJECTED = 2.5  # the start becomes diffuse. This keeps 97% of truly stationary ones
CONTRADICTED = 3.3  # a start that was declared, or fitted to other data, is this far out once in 1,000
ABSURD = 5.0  # rejected even where it hardly moves the estimates
NEGLIGIBLE = 0.2  # standard errors that a start may move the estimates by
PANEL = 10  # series, from which on the start's law can be estimated
LEVEL = 0.01  # of the likelihood-ratio test of a panel's stationary start


class LinearLikelihood(ExactLikelihood):
    """The exact likelihood under the start that the equations suggest. `fitted` lets the data overrule it."""

    def __init__(self, system: System, data: Dataset) -> None:
        super().__init__(system, data)
        declared = {start.state for start in self.spec.starts}
        self.names = np.array([state.name for state in self.spec.states], dtype=object)
        self.undeclared: Flags = np.array([name not in declared for name in self.names])
        kinds = ["declared" if kind == "normal" else kind for kind in system.kinds.tolist()]
        self.starts = dict(zip(self.names, kinds, strict=True))
        self.assumed: Flags = system.stationary & self.undeclared

    def fitted(self, start: Mapping[str, float], restarts: bool = True) -> tuple[Likelihood, Peak]:
        if self._free_start is not None and (self._incidental & self.undeclared).any():
            return self._free_start, self._free_start.maximum(start, restarts)
        peak = self.maximum(start, restarts)
        if not self.assumed.any():
            return self, peak
        if self._free_start is not None:
            return self._tested_in_panel(self._free_start, peak, restarts)
        z, theta, shift = stationary_verdict(self, peak.theta, self.assumed)
        if z < REJECTED or (z < ABSURD and shift < NEGLIGIBLE):
            return self, peak
        other = self._diffuse(self.names[self.assumed].tolist(), z)
        if other.nobs <= len(other.parameters):
            return self, peak
        return other, other.maximum(self._named(theta), restarts)

    def rival(self, peak: Peak) -> tuple[Likelihood, Peak] | None:
        if not self.assumed.any() or self._free_start is not None:
            return None
        z, _, shift = stationary_verdict(self, peak.theta, self.assumed)
        if z < DOUBTED or shift < NEGLIGIBLE:
            return None
        other = self._diffuse(self.names[self.assumed].tolist())
        found = climb(other, peak.theta)
        return (other, found) if found.converged else None

    def cautions(self, theta: Floats) -> list[str]:
        """A declared start is obeyed, but the data may speak against it."""
        found, declared = super().cautions(theta), ~self.undeclared
        stationary, normal = self.system.stationary & declared, self.system.kinds == "normal"
        deviates = [
            stationary_verdict(self, theta, stationary).z if stationary.any() else 0.0,
            deviate(self, theta, normal) if normal.any() else 0.0,
        ]
        for states, z in zip((stationary, normal), deviates, strict=True):
            if z > CONTRADICTED:
                found.append(
                    f"The data contradict the declared start of {listed(self.names[states])}: they begin "
                    f"{z:.3g} standard deviations from it, which biases the estimates. Correct the start, or "
                    "remove its line to let the data decide."
                )
        if self._is_panel and (biased := self._incidental & declared).any():
            found.append(
                f"The start of {listed(self.names[biased])} is declared Diffuse, which biases the estimates "
                "from many short series. Remove its line to have the start's law estimated."
            )
        return found

    def stored_start(self) -> dict[str, Any]:
        return {"diffuse": list(self.system.freed)} if self.system.freed else {}

    def resumed(self, stored: Mapping[str, Any], theta: Floats, same_data: bool) -> Likelihood:
        if "diffuse" in stored:
            return self._diffuse(stored["diffuse"])
        kept: Likelihood = self
        states = self.assumed
        if "model" in stored:
            kept = EstimatedStart(self, from_json(stored["model"]), held=not same_data)
            kept.anchor(np.array(stored["values"], dtype=float))
            states = np.array([kind == "estimated" for kind in kept.starts.values()])
        if same_data or not states.any() or kept.evaluate(theta, 0).value == -np.inf:
            return kept
        joint, full = kept.with_start(theta)
        assert isinstance(joint, ExactLikelihood)
        z = deviate(joint, full, states)
        return self._diffuse(self.names[self.assumed].tolist(), z) if z > CONTRADICTED else kept

    def _tested_in_panel(self, free: EstimatedStart, peak: Peak, restarts: bool) -> tuple[Likelihood, Peak]:
        from scipy.special import chdtrc

        mean, cov = start_law(self.system, peak.theta)
        law = nesting(free.joint.spec, int(self.assumed.sum()), mean[:, 0], cov)
        found = free.maximum(dict(zip(free.joint.spec.names, [*peak.theta, *law], strict=True)), False)
        if (pvalue := chdtrc(len(law), 2 * max(found.value - peak.value, 0))) > LEVEL:
            return self, peak
        free.start_notes = (f"The series do not begin in the stationary law (p = {pvalue:.1g}).",)
        if restarts:
            full = free.with_start(found.theta)[1]
            found = free.maximum(dict(zip(free.joint.spec.names, full.tolist(), strict=True)))
        return free, found

    def _diffuse(self, names: list[str], z: float | None = None) -> "LinearLikelihood":
        system = system_of(self.spec, self.system.fixed, tuple(names))
        other = LinearLikelihood(system, self.data).restricted_as(self)
        if z is not None:
            other.start_notes = (f"The data begin {z:.3g} standard deviations from the stationary law.",)
        return other

    def _named(self, theta: Floats) -> dict[str, float]:
        return dict(zip(self.spec.names, theta.tolist(), strict=True))

    @property
    def _is_panel(self) -> bool:
        """Whether there are enough series to estimate a law from. If all begin at one value, none has."""
        if len(self.data.edges) <= PANEL:
            return False
        firsts = self.data.values[self.data.edges[:-1]]
        return not (np.fmax.reduce(firsts) == np.fmin.reduce(firsts)).any()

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
        return incidental & (not seen.issuperset(self.names[system.hidden]))

    @cached_property
    def _free_start(self) -> EstimatedStart | None:
        if not self._is_panel or not (states := self.assumed | self._incidental & self.undeclared).any():
            return None
        spec = with_free_start(self.spec, self.names[states].tolist(), self.data)
        count, own = len(spec.names), len(self.spec.names)
        if count > limits.FITTED_PARAMETERS or count * len(states) > limits.FITTED_SIZE:
            return None
        enough = len(self.data.edges) - 1 > 2 * (count - own) / states.sum()
        return EstimatedStart(self, spec) if enough else None
