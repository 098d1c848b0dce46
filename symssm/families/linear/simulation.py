"""Exact draws from a linear model."""

import functools
from types import ModuleType
from typing import Any

import numpy as np

from symssm.compiled.functions import cholesky
from symssm.compiled.kernel import kernel
from symssm.families.linear.forcing import Forcing
from symssm.families.linear.kalman import specialised
from symssm.families.linear.system import Coefficients, System, system_of
from symssm.spec.description import Spec
from symssm.support import progress
from symssm.support.arrays import Floats
from symssm.support.errors import ModelError

BLOCK = 2**19  # entries of transitions at a time, since irregular steps each have their own


def simulate(
    spec: Spec,
    theta: Floats,
    times: Floats,
    step: float | None,
    x0: Floats | None,
    inputs: Floats,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """The states and the outputs at the times. See `first_state` for the start."""
    system = system_of(spec, {})
    size, found = system.size, system.coefficients(theta, 0)
    x0 = np.full(size, np.nan) if x0 is None else x0
    longest = step or float(np.diff(times).max(initial=0)) or 1.0
    table, start = system.designed(found, longest, None if step else longest, ~np.isnan(x0))
    channels = system.channels(theta, inputs)
    states = np.empty((size, len(times)))
    mean, cov = (matrix[:, :, 0, 0] for matrix in start)
    drawn = (
        mean @ np.append(1.0, channels[0]) + _correlated(cov[None].copy(), rng.standard_normal((1, size)))[0]
    )
    states[:, 0] = first_state(system, found, drawn, x0, channels[0])
    forcing = Forcing(system, theta, found, inputs, longest, longest) if system.module.NUMERICAL else None
    block, pushes = 1 + BLOCK // system.module.WIDTH**2, np.empty((0, size, 1, 1))
    for first in progress.watched(range(1, len(times), block), "blocks"):
        count = min(block, len(times) - first)
        steps = np.array([step]) if step else np.diff(times[first - 1 : first + count])
        laws = table.at(step)[None, ..., 0, 0] if step else table.over(steps)
        if forcing:
            pushes = forcing.pushes(inputs[first - 1 : first + count], np.broadcast_to(steps, count))
        _walk(system.module)(states, first, count, steps, laws, channels, pushes, rng)
    paths = dict(zip((state.name for state in spec.states), states, strict=True))
    measured = [j for j, output in enumerate(spec.outputs) if output.name not in paths]
    if measured:
        design = found.design[measured, :, 0, 0]
        means = design[:, :size] @ states + design[:, size : size + 1] + design[:, size + 1 :] @ channels.T
        errors = _correlated(
            system.errors(theta, inputs), rng.standard_normal((len(times), len(spec.outputs)))
        )
        paths |= {spec.outputs[j].name: mean + errors[:, j] for j, mean in zip(measured, means, strict=True)}
    if not all(np.isfinite(path[-1]) for path in paths.values()):
        raise ModelError(
            "The simulated path is not finite: the model explodes, or is undefined at some input."
        )
    return paths


def first_state(system: System, found: Coefficients, drawn: Floats, x0: Floats, channels: Floats) -> Floats:
    """x0 where it is given, and elsewhere what was drawn from the start's law.

    A diffuse state has no law. It starts at the equilibrium for the first inputs, or at 0 if there is none.
    """
    given, diffuse = ~np.isnan(x0), (system.kinds == "diffuse") & system.hidden
    first = np.where(given, x0, drawn)
    if (diffuse & ~given).any() or (system.anchors & given).any():
        rest, before = (system.equilibrium(found, each, channels) for each in (first, drawn))
        first = np.select([given, diffuse, system.stationary], [x0, rest, drawn + (rest - before)], drawn)
    return first


@functools.cache
def _walk(model: ModuleType) -> Any:
    """Draws the states on `count` rows, given one step and its transition, or one for each row."""
    size, width, inputs, moves = model.STATES, model.WIDTH, model.CHANNELS, model.MOVES
    sloped, pushed = model.LINEAR_HOLD, bool(model.NUMERICAL)

    def walk(
        states: Floats,
        first: int,
        count: int,
        steps: Floats,
        laws: Floats,
        channels: Floats,
        pushes: Floats,
        rng: Any,
    ) -> None:
        root, drive, noise = np.zeros((size, size)), np.ones(width), np.empty(size)
        for row in range(first, first + count):
            law = min(row - first, len(laws) - 1)
            if law == row - first:
                cholesky(laws[law, 1], root)
            for i in range(size):
                drive[i], noise[i] = states[i, row - 1], rng.standard_normal()
            for c in range(inputs):
                drive[size + 1 + c] = channels[row - 1, c]
                if sloped:
                    change = channels[row, c] - channels[row - 1, c]
                    drive[size + 1 + inputs + c] = change / steps[law] if steps[law] else 0.0
            for i in range(size):
                move = pushes[row - first, i, 0, 0] if pushed else 0.0
                for j in range(i + 1):
                    move += root[i, j] * noise[j]
                for j in range(width):
                    if moves[i, j]:
                        move += laws[law, 0, i, j] * drive[j]
                states[i, row] = drive[i] + move

    return specialised(walk)


@kernel
def _correlated(covs: Floats, normals: Floats) -> Floats:
    """Rows of standard normals, given one covariance or one for each row."""
    size = normals.shape[1]
    out, root = np.zeros((len(normals), size)), np.zeros((size, size))
    for row in range(len(normals)):
        if row < len(covs):
            cholesky(covs[row], root)
        for i in range(size):
            for j in range(i + 1):
                out[row, i] += root[i, j] * normals[row, j]
    return out
