"""Simulated states and measurements."""

import functools
import math
from collections.abc import Callable

import numpy as np

from symssm import cache
from symssm.compiled.native import Native
from symssm.data.windows import Openings, openings
from symssm.families.nonlinear import paths
from symssm.families.nonlinear.engine import Engine, Rows, dynamics_of
from symssm.families.nonlinear.laws import Law
from symssm.families.nonlinear.likelihood import FilterLikelihood
from symssm.families.nonlinear.moments import Packing, downstream, zeros
from symssm.families.nonlinear.starts import start_kinds
from symssm.families.nonlinear.states import Recording, diffuse_starts
from symssm.families.nonlinear.windows import anchored, widths
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, Integers
from symssm.support.errors import DataError, ModelError

RUN_IN = 12.0  # time constants, in which a path forgets that its start was drawn from a normal law
POOL = 2**16  # normals drawn at a time


class Lost(DataError):
    """A path could not be followed."""


def simulate(
    spec: Spec, theta: Floats, times: Floats, x0: Floats | None, inputs: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    module, size = cache.module(spec), len(spec.states)
    given, kinds = (
        np.full(len(module.STATES), np.nan),
        start_kinds(spec, dict(zip(spec.names, theta.tolist(), strict=True))),
    )
    given[:size] = np.nan if x0 is None else x0
    unknown = np.array([kind == "diffuse" for kind in kinds], dtype=bool) & np.isnan(given)
    kinds = tuple(kind if np.isnan(x) else "diffuse" for kind, x in zip(kinds, given, strict=True))
    vague = [kind == "stationary" and not affine for kind, affine in zip(kinds, module.AFFINE, strict=True)]
    priors = np.column_stack([np.where(vague, 1.0, np.nan_to_num(given)), np.where(vague, 0.1, 0.0)])
    blanks = np.full((len(times), len(spec.outputs)), np.nan)
    tables = [0, len(times)], np.diff(times, prepend=times[0]), inputs, blanks, priors[None], [-1]
    rows = Rows(*(np.ascontiguousarray(each, dtype=float) for each in tables))
    simulator = Simulator(Engine(spec, kinds, False, float(times[-1] - times[0]) or 1.0), rows, theta)
    if unknown.any() and not module.LINEAR:
        _require_motion(spec, simulator, unknown)
    try:
        simulator.reaches_back &= bool(np.isnan(given).all())
        states = simulator.states(rng)
    except Lost as lost:
        raise DataError(
            f"The path cannot be followed to t = {times[lost.args[0]]:g}: the states blow up, leave their "
            "domain, or change too fast for the solver. Check the parameters and the start."
        ) from None
    values = simulator.values(states, rng)
    for row, column in np.argwhere(np.isnan(values) & ~np.isnan(states[:, size:]).any(axis=1, keepdims=True))[
        :1
    ]:
        raise DataError(
            f"{spec.outputs[column].name} cannot be drawn at t = {times[row]:g}: an argument of its law is "
            "outside its range, as a negative mean of a count is."
        )
    names = [*module.STATES[:size], *(output.name for output in spec.outputs)]
    return dict(zip(names, [*states.T[:size], *values.T], strict=True))


def planned_rows(likelihood: FilterLikelihood, theta: Floats) -> Rows:
    """The rows from which to simulate data like these: a diffuse state starts where it is estimated to."""
    rows, starts = likelihood.rows, diffuse_starts(likelihood, theta)[: len(likelihood.rows.edges) - 1]
    given = np.stack([starts, 0 * starts], axis=2)
    return rows._replace(priors=np.where(np.isnan(given), rows.priors[: len(given)], given))


class Simulator:
    """Data like some rows, at given parameters. Diffuse states start at the means of the rows' priors."""

    def __init__(self, engine: Engine, rows: Rows, theta: Floats) -> None:
        self.spec, self.rows, self.theta = engine.spec, rows, np.array(theta, dtype=float)
        self.module, self.firsts = cache.module(engine.spec), rows.edges[:-1].astype(int)
        self.inputs = rows.inputs[self.firsts] * [name not in self.spec.impulses for name in self.spec.inputs]
        self.settled = np.array([kind == "stationary" for kind in engine.starts], dtype=bool)
        self.reaches_back = not anchored(self.spec)  # whether a window may open before the first row
        count, blanks = len(self.firsts), np.full_like(rows.values[self.firsts], np.nan)
        opening = Rows(
            np.arange(count + 1.0), np.zeros(count), self.inputs, blanks, rows.priors, rows.conditioned
        )
        found = engine.run(opening, self.theta, records=True)
        if found.failure or not np.isfinite(found.tape[:, : len(engine.starts)]).all():
            raise ModelError("The states have no start at these parameters, as they never settle. Give x0=.")
        self.means, self.covs, _ = Recording(engine.plan(records=True), found.tape).before

    def states(self, rng: np.random.Generator) -> Floats:
        if not self.means.size:
            return self.flow()
        sds = np.sqrt(np.einsum("sii->si", self.covs).clip(0))
        units = np.where(sds > 0, sds, 1.0)
        sizes, axes = np.linalg.eigh(self.covs / units[:, None] / units[..., None])
        normals = np.sqrt(sizes.clip(0)) * rng.standard_normal(sizes.shape)
        starts = self.means + sds * np.einsum("sij,sj->si", axes, normals)
        if self.settled.any() and not self.module.LINEAR:
            starts[:, self.settled] = self._run_in(rng)[:, self.settled]
        return self._from(starts, rng)

    def flow(self) -> Floats:
        """The states' path without their noise, from the mean of their start."""
        return self._from(self.means, None)

    def values(self, states: Floats, rng: np.random.Generator) -> Floats:
        """NaN where a law's arguments are outside their range."""
        return self._measured(states, lambda law: law.draw(rng, len(states)))[1]

    def laws(self, states: Floats) -> list[Law]:
        """Of the outputs, each given typical values of those before it."""
        return self._measured(states, lambda law: law.typical())[0]

    def _measured(self, states: Floats, reading: Callable[[Law], Floats]) -> tuple[list[Law], Floats]:
        outputs, count, none = self.module.MEASUREMENTS, len(states), zeros(states.shape[1])
        laws, values = [], np.ones((len(outputs), count))
        context = self.theta, self.rows.inputs[:count].T, values, np.zeros(len(outputs))
        with np.errstate(all="ignore"):
            for own, output in zip(values, outputs, strict=True):
                parts = (part and part.mean for part in output.regressions(*context, states.T, none))
                laws.append(output.law(*context, *parts))
                own[:] = reading(laws[-1])
        return laws, np.ascontiguousarray(values.T)

    def _from(self, starts: Floats, rng: np.random.Generator | None) -> Floats:
        count = int(self.rows.edges[-1])
        steps, inputs = self.rows.steps[:count].copy(), self.rows.inputs[:count]
        steps[self.firsts] = np.nan
        if self.module.WINDOWS:
            return self._averaged(starts, steps, inputs, rng)
        return self._begun(starts, steps, inputs, rng)

    def _begun(
        self, starts: Floats, steps: Floats, inputs: Floats, rng: np.random.Generator | None
    ) -> Floats:
        """A series begins at each step that is NaN."""
        path = np.empty((len(steps), starts.shape[1]))
        path[np.isnan(steps)] = starts
        return self._followed(path, steps, inputs, rng) if path.size else path

    def _averaged(
        self, starts: Floats, steps: Floats, inputs: Floats, rng: np.random.Generator | None
    ) -> Floats:
        """The path also stops where windows open. Accumulators run on, so the windows may overlap."""
        lengths, edges, count = (
            widths(self.module, self.theta, inputs),
            self.rows.edges.astype(int),
            len(steps),
        )
        found = [openings(np.nan_to_num(steps), edges, each, each < np.inf) for each in lengths]
        if not self.reaches_back:
            found = [Openings._make(part[~np.isin(each.rows, edges)] for part in each) for each in found]
        rows = np.concatenate([np.arange(count), *(each.rows for each in found)])
        before = np.concatenate([np.zeros(count), *(each.before for each in found)])
        order = np.lexsort((np.arange(len(rows)) < count, -before, rows))
        path = np.empty((len(rows), starts.shape[1]))
        path[order] = self._begun(
            starts, *_with_stops(self.spec, steps, inputs, rows[order], before[order]), rng
        )
        own, *opened = np.split(path, np.cumsum([count, *(len(each.rows) for each in found)])[:-1])
        with np.errstate(all="ignore"):
            values = self.module.dynamics(self.theta, inputs.T, own.T, zeros(own.shape[1]))[0]
        for i, (width, each, there) in enumerate(
            zip(lengths, found, opened, strict=True), len(self.spec.states)
        ):
            means = (own[each.ends, i] - there[:, i]) / width[each.ends]
            own[:, i] = np.where(width == 0, values[i], np.nan)
            own[each.ends, i] = means
            if i in self.module.LOGARITHMS:
                own[:, i] = np.log(own[:, i].clip(1e-300))
        return own

    def _run_in(self, rng: np.random.Generator) -> Floats:
        jacobian = np.array(
            self.module.dynamics(self.theta, self.inputs[0], self.means[0], self.covs[0])[1], float
        )
        slowest = abs(np.linalg.eigvals(jacobian[np.ix_(self.settled, self.settled)]).real).min()
        steps = np.tile([np.nan, RUN_IN / slowest], len(self.means))
        return self._followed(self.means.repeat(2, axis=0), steps, self.inputs.repeat(2, axis=0), rng, True)[
            1::2
        ]

    def _followed(
        self,
        path: Floats,
        steps: Floats,
        inputs: Floats,
        rng: np.random.Generator | None,
        running_in: bool = False,
    ) -> Floats:
        kernel = _kernel(self.spec, tuple(self.settled.tolist()) if running_in else (), rng is not None)
        reached, normals, inputs = np.zeros(2), np.empty(0), np.ascontiguousarray(inputs)
        while True:  # a row that ran out of normals takes the same ones again, and more
            kept = normals[int(reached[1]) :]
            count = min(4 * path.size, POOL) + len(kept)
            normals = np.append(kept, rng.standard_normal(count) if rng else np.zeros(count))
            settings = np.array([reached[0], len(path), len(normals), running_in], dtype=float)
            status = kernel(self.theta, settings, steps, inputs, normals, path, reached)
            if status == paths.LOST:
                raise Lost(0 if running_in else int(reached[0]))
            if not status:
                return path


def _with_stops(
    spec: Spec, steps: Floats, inputs: Floats, rows: Integers, before: Floats
) -> tuple[Floats, Floats]:
    """The steps and inputs of stops that each lie some time before a row. The last for each row is itself."""
    is_own, is_first = np.diff(rows, append=-1) != 0, np.isnan(steps[rows])
    lengths = np.where(np.roll(is_own, 1), steps[rows], np.roll(before, 1)) - before
    earlier, found = inputs[rows - ~is_first], inputs[rows]
    shares = np.divide(before, steps[rows], out=np.zeros(len(rows)), where=steps[rows] > 0)
    for i, name in enumerate(spec.inputs):
        if name == "t":
            found[:, i] -= before
        elif name in spec.impulses:
            found[:, i] *= is_own
        else:
            found[:, i] += (earlier[:, i] - found[:, i]) * (shares if spec.hold == "linear" else ~is_own)
    return lengths, found


def _require_motion(spec: Spec, simulator: Simulator, unknown: np.ndarray) -> None:
    """A start that nothing gives is 0, unless the state would stay there for ever."""
    module, start = simulator.module, simulator.means[0]
    for i in np.flatnonzero(unknown):
        others = np.where(unknown & (np.arange(len(start)) != i), 1 / math.e, start)
        with np.errstate(all="ignore"):
            drift, _, diffusion = module.dynamics(
                simulator.theta, simulator.inputs[0], others, zeros(len(start))
            )
        motion = abs(drift[i]) + abs(diffusion[i][i])
        if not (0 < motion < np.inf or spec.states[i].jumps or module.AFFINE[i] and not module.NOISY[i]):
            name = spec.states[i].name
            raise ModelError(
                f"{name} needs a start. Give x0={{{name!r}: value}}, or add a line {name}(0) = value."
            )


@functools.lru_cache(maxsize=64)
def _kernel(spec: Spec, settling: tuple[bool, ...], noisy: bool) -> Native:
    module = cache.module(spec)
    dynamics = dynamics_of(
        spec, Packing(downstream(module, [noisy and each for each in module.NOISY])), settling=settling
    )
    return Native(paths.follow, 7, dynamics, tuple(map(spec.inputs.index, spec.impulses)))
