"""How each state starts: as declared, from its stationary law, or from a vague law and the first readings."""

import functools
from collections.abc import Mapping
from types import ModuleType
from typing import NamedTuple

import numpy as np

from symssm import cache
from symssm.data.dataset import Dataset
from symssm.families.nonlinear.filter import AFRESH
from symssm.families.nonlinear.moments import downstream, upstream, zeros
from symssm.families.nonlinear.sizes import Sizes
from symssm.families.nonlinear.windows import with_accumulators
from symssm.spec.description import Output, Spec
from symssm.support.arrays import Flags, Floats, Integers

TRIALS = 64  # values of the parameters, among which a stationary law is looked for
FLAT = 4e4  # times a state's usual change: its sd where the update is linear. More would cost digits.
WIDE = 3.0  # times its size, or in logs: the same where another kind of reading pins it at once


class Opening(NamedTuple):
    priors: Floats  # by series and state: a mean and an sd, for a diffuse start or to begin a run-in from
    conditioned: (
        Floats  # the places in the flat values of the readings that only pin a diffuse start, then -1
    )


def start_kinds(spec: Spec, fixed: Mapping[str, float]) -> tuple[str, ...]:
    return _start_kinds(spec, tuple(sorted(fixed.items())))


@functools.lru_cache(maxsize=256)
def _start_kinds(spec: Spec, fixed: tuple[tuple[str, float], ...]) -> tuple[str, ...]:
    """By default only linear drifts settle. A state that is seen exactly needs no approximate law."""
    module = cache.module(spec)
    given = {
        start.state: start.kind.replace("normal", "declared") for start in with_accumulators(spec).starts
    }
    kinds = []
    for i, name in enumerate(module.STATES):
        drivers = sorted(upstream(module, [i]))
        possible = all(module.AFFINE[j] and given.get(module.STATES[j]) != "diffuse" for j in drivers)
        possible &= module.LINEAR or Output(name, name) not in spec.outputs
        settles = name not in given and possible and _can_settle(spec, module, drivers, dict(fixed))
        kinds.append(given.get(name, "stationary" if settles else "diffuse"))
    return tuple(kinds)


def _can_settle(spec: Spec, module: ModuleType, states: list[int], fixed: Mapping[str, float]) -> bool:
    """Whether some allowed parameters make the states stable, with noise or impulses to stir them at rest."""
    rng, size = np.random.default_rng(0), len(module.STATES)
    lower, upper = (np.array([getattr(each, side) for each in spec.free]) for side in ("min", "max"))
    inputs, block = np.ones(len(spec.inputs)), np.ix_(states, states)
    for trial in range(TRIALS):
        theta = rng.lognormal(0, 1.5, len(lower)) * (rng.choice([-1, 1], len(lower)) if trial % 2 else 1)
        with np.errstate(all="ignore"):
            inside = np.where(np.isfinite(lower), lower + abs(theta), upper - abs(theta))
            inside = np.where(
                np.isfinite(upper - lower), lower + rng.random(len(lower)) * (upper - lower), inside
            )
            theta = np.where((lower < theta) & (theta < upper), theta, inside)
            theta = np.array([fixed.get(name, value) for name, value in zip(spec.names, theta, strict=True)])
            rest = np.ones(size)
            drift, jacobian, _ = (
                np.array(x, dtype=float) for x in module.dynamics(theta, inputs, rest, zeros(size))
            )
            matrix = jacobian[block]
            if not np.isfinite(matrix).all() or np.linalg.eigvals(matrix).real.max() > -1e-9 * abs(
                matrix
            ).max(initial=1e-9):
                continue
            rest[states] = (1 - np.linalg.solve(matrix, drift[states])).round(9)
            diffusion = np.array(module.dynamics(theta, inputs, rest, zeros(size))[2], dtype=float)
        if (diffusion[block] > 0).any() or any(spec.states[i].jumps for i in states):
            return True
    return False


def random_states(spec: Spec, module: ModuleType, kinds: tuple[str, ...]) -> tuple[bool, ...]:
    """The states that can be uncertain."""
    _, cov = module.start(np.full(len(spec.names), np.nan), np.full(len(spec.inputs), np.nan))
    each = enumerate(zip(kinds, module.NOISY, strict=True))
    return downstream(
        module, [noisy or kind == "diffuse" or bool(cov[i][i] != 0) for i, (kind, noisy) in each]
    )


def opening(
    spec: Spec,
    data: Dataset,
    kinds: tuple[str, ...],
    sizes: Sizes,
    fixed: Mapping[str, float],
    lost: Integers,
) -> Opening:
    """A vague law has the size that the data suggest. It is flat wherever the filter's arithmetic allows.

    `lost` are the places of the levels that follow a lost increment, which are conditioned on too.
    """
    module, firsts = cache.module(spec), data.edges[:-1]
    priors, conditioned = np.zeros((len(firsts), len(kinds), 2)), []
    vague = [i for i in range(len(spec.states)) if kinds[i] == "diffuse" or not module.AFFINE[i]]
    typical = sizes.typical(fixed) if vague else {}
    scales = {}
    for i in vague:
        name = module.STATES[i]
        scales[i] = 1.0 if name in sizes.equations.logarithms else typical[name]
        priors[:, i] = typical[name], scales[i] * (1 if kinds[i] == "diffuse" else sizes.spread / 2)
    linear = [
        m.linear and not output.limits for m, output in zip(module.MEASUREMENTS, spec.outputs, strict=True)
    ]
    seen = ~np.isnan(data.values)
    seen.flat[lost] = False
    for series in range(len(firsts) * ("diffuse" in kinds)):
        pins = _pins(module, data, seen, series, {i for i, kind in enumerate(kinds) if kind == "diffuse"})
        conditioned += sorted(row * len(linear) + output for row, output in pins.values())
        for i, (row, output) in pins.items():
            at_once = data.times[row] == data.times[firsts[series]] and output not in module.WINDOWS
            if spec.outputs[output].mean == module.STATES[i] and linear[output]:
                priors[series, i, 0] = (
                    data.values[row, output]
                    if spec.outputs[output].law != "LogNormal"
                    else typical[module.STATES[i]]
                )
            if linear[output] and (at_once or (module.LINEAR and all(linear))):
                priors[series, i, 1] *= FLAT * (1 if scales[i] == 1 else sizes.roughness)
            elif at_once:
                priors[series, i, 1] *= WIDE
    return Opening(priors, np.append(np.union1d(conditioned, lost + AFRESH), -1.0))


def _pins(
    module: ModuleType, data: Dataset, seen: Flags, series: int, diffuse: set[int]
) -> dict[int, tuple[int, int]]:
    """For each diffuse state the row and output that first tell of it, as a bipartite matching."""
    first, stop = data.edges[series : series + 2].tolist()
    readings: dict[tuple[float, tuple[int, ...]], tuple[int, int]] = {}  # by time and set of states
    for output, measurement in enumerate(module.MEASUREMENTS):
        rows = first + np.flatnonzero(seen[first:stop, output])
        for row in rows[: 8 * len(module.STATES)].tolist():
            key = data.times[row], measurement.states
            readings[key] = min(readings.get(key, (row, output)), (row, output))
    pins: dict[int, tuple[int, int]] = {}

    def place(reading: tuple[int, int], tried: set[int]) -> bool:
        states = module.MEASUREMENTS[reading[1]].states
        shown = states if data.times[reading[0]] == data.times[first] else upstream(module, states)
        for state in sorted(diffuse.intersection(shown) - tried, key=lambda i: (i in pins, i not in states)):
            tried.add(state)
            if state not in pins or place(pins[state], tried):
                pins[state] = reading
                return True
        return False

    for reading in sorted(readings.values()):
        if len(pins) < len(diffuse):
            place(reading, set())
    return pins
