"""Which parameters set a nonlinear model's mean, and how that responds, for the restricted likelihood.

The mean is taken along the flow: the path of the states without their noise.
"""

from __future__ import annotations

import numpy as np

from symssm.families.nonlinear.laws import Law
from symssm.families.nonlinear.likelihood import AFFORDABLE, FilterLikelihood
from symssm.families.nonlinear.moments import zeros
from symssm.families.nonlinear.simulation import Simulator, planned_rows
from symssm.inference.objective import Evaluation, Objective
from symssm.inference.restriction import Dynamics, half_log_det
from symssm.spec.grammar import parse
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import DataError, ModelError

NUDGE = 1e-2  # of a parameter's standard error given the others, for a difference
OF_THE_MEAN = 0.5  # the share of a rate's information that the flow must carry, for it to count as a mean
DISTINCT = 1e-4  # the least part of a parameter's effect on the flow that the others cannot mimic


class FlowDynamics(Dynamics):
    """An epidemic's rates set its mean. Those of a state at rest show only in its fluctuations."""

    def __init__(self, likelihood: FilterLikelihood, theta: Floats) -> None:
        super().__init__(likelihood.data)
        self.filter = likelihood.gridded(None) if likelihood.engine.grid else likelihood
        head = self.filter.on(self.filter.rows.head(AFFORDABLE))
        self.engine, self.rows = head.engine, planned_rows(head, theta)
        self.seen = ~np.isnan(self.rows.values[: int(self.rows.edges[-1])])
        self.states = self._simulator(theta).flow()
        room = np.minimum(theta - likelihood.lower, likelihood.upper - theta)
        information = head.evaluate(theta, 1).curvature.diagonal()
        self.errors = np.where(likelihood.free & (information > 0), np.fmin(information**-0.5, room / 2), 0.0)
        is_rate, in_noise = self._roles(theta)
        self.means = self.integrated = self._means(head, theta, is_rate, in_noise)
        self.noises = tuple(np.flatnonzero(likelihood.free & ~self.means & ~is_rate).tolist())

    def drift(self, theta: Floats) -> Floats:
        size = len(self.engine.spec.states)
        with np.errstate(all="ignore"):
            return self._coefficients(theta)[0].mean(axis=2)[:size, :size]

    def information(self, likelihood: Objective, theta: Floats) -> Evaluation:
        """The Hessian, since the filter's stand-in for the information holds only near the maximum."""
        return self.filter.evaluate(theta, 2)

    def log_response(self, theta: Floats) -> float:
        slopes = self._slopes(theta, self.means)
        return half_log_det(slopes @ slopes.T)

    def _roles(self, theta: Floats) -> Flags:
        """Which parameters move the drift's Jacobian, and which the states' noise."""
        here, roles = self._coefficients(theta), np.zeros((2, len(theta)), dtype=bool)
        for i, nudge in enumerate(np.diag(self.errors)):
            pairs = zip(here, self._coefficients(theta + nudge), strict=True)
            roles[:, i] = [not np.array_equal(*pair, equal_nan=True) for pair in pairs]
        return roles

    def _means(self, head: FilterLikelihood, theta: Floats, is_rate: Flags, in_noise: Flags) -> Flags:
        """Of two that move the flow alike, such as m and s in (m - s^2/2)*dt, the one outside the noise."""
        shapes = {name for output in head.spec.outputs for name in parse(output.shape or "0").names()}
        candidates = (self.errors > 0) & ~np.isin(head.names, [*shapes])
        nudges, places = np.diag(self.errors), np.flatnonzero(candidates)
        means, basis = np.zeros(len(theta), dtype=bool), np.empty((0, self.seen.sum()))
        effects = dict(zip(places, self._slopes(theta, candidates), strict=True))
        for i in sorted(places, key=lambda i: in_noise[i]):
            own = effects[i] - basis.T @ (basis @ effects[i])
            if np.linalg.norm(own) > DISTINCT * np.linalg.norm(effects[i]) and (
                not is_rate[i] or self._share(head, theta, nudges[i]) > OF_THE_MEAN
            ):
                means[i], basis = True, np.vstack([basis, own / np.linalg.norm(own)])
        return means

    def _share(self, head: FilterLikelihood, theta: Floats, step: Floats) -> float:
        """The information that noiseless data have on a step of one standard error."""
        heights = []
        for side in -1, 0, 1:
            laws = self._laws(theta + side * step)
            values = np.column_stack([np.broadcast_to(law.typical(), len(self.seen)) for law in laws])
            rows = head.rows._replace(values=np.where(self.seen, values, np.nan))
            heights.append(self.engine.value(rows, theta))
        return 2 * heights[1] - heights[0] - heights[2]

    def _slopes(self, theta: Floats, used: Flags) -> Floats:
        """A row for each of these parameters."""
        try:
            here, steps = self._signal(theta), np.diag(NUDGE * self.errors)[used]
            slopes = np.array([self._signal(theta + step) - here for step in steps]).reshape(-1, len(here))
        except (DataError, ModelError):  # there is no flow
            return np.zeros((used.sum(), self.seen.sum()))
        return np.nan_to_num(slopes, posinf=0, neginf=0)

    def _signal(self, theta: Floats) -> Floats:
        """What the states set of each reading's law, without its units."""
        columns, outputs = [], self.engine.spec.outputs
        with np.errstate(all="ignore"):
            for output, law, values in zip(
                outputs, self._laws(theta), self.rows.values[:AFFORDABLE].T, strict=True
            ):
                normal = law.uncensored.as_normal()
                if output.is_count or output.mean == "0":
                    column = np.log(normal.mean if output.is_count else normal.sd)
                else:
                    column = normal.mean / (1.0 if output.law == "LogNormal" else np.nanstd(values) or 1.0)
                columns.append(np.broadcast_to(column, len(self.seen)))
        return np.column_stack(columns)[self.seen]

    def _laws(self, theta: Floats) -> list[Law]:
        simulator = self._simulator(theta)
        return simulator.laws(simulator.flow())

    def _simulator(self, theta: Floats) -> Simulator:
        return Simulator(self.engine, self.rows, theta)

    def _coefficients(self, theta: Floats) -> list[Floats]:
        """The drift's Jacobian and the noise's covariance, along the flow of the estimate."""
        count, size = self.states.shape
        found = self.engine.module.dynamics(theta, self.rows.inputs[:count].T, self.states.T, zeros(size))
        return [
            np.array([np.broadcast_to(x, count) for row in matrix for x in row]).reshape(size, size, count)
            for matrix in found[1:]
        ]
