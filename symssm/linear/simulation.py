"""Exact draws from a linear model."""

import numpy as np

from symssm import progress
from symssm.arrays import Floats, frozen
from symssm.compiled.cholesky import cholesky
from symssm.compiled.kernel import kernel
from symssm.errors import ModelError
from symssm.linear.system import System, system_of
from symssm.spec.description import Spec

BLOCK = 2**17  # rows at a time, since irregular steps each have their own matrices


def simulate(
    spec: Spec,
    theta: Floats,
    times: Floats,
    step: float | None,
    x0: Floats | None,
    inputs: Floats,
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """The states and the outputs at the times. A diffuse state starts at 0 unless x0 gives it."""
    system = system_of(spec, {})
    size, found = system.size, system.coefficients(theta, 0)
    x0 = np.full(size, np.nan) if x0 is None else x0
    longest = step or float(np.diff(times).max(initial=0)) or 1.0
    table, start = system.sampled(found, longest, None if step else longest, ~np.isnan(x0))
    if table is None or not all(np.isfinite(matrix).all() for matrix in found):
        raise ModelError("The model's coefficients are not finite at these parameters.")
    if start is None:
        raise ModelError("The model has no stationary law to start from at these parameters. Give x0.")
    channels = (
        system.module.channel_values(theta, frozen(inputs)) if spec.inputs else np.empty((len(times), 0))
    )
    states = np.empty((size, len(times)))
    mean, cov = (matrix[:, :, 0, 0] for matrix in start)
    states[:, 0] = _first_state(mean @ np.append(1.0, channels[0]), cov, x0, rng)
    for first in progress.watched(range(1, len(times), BLOCK), "blocks"):
        count = min(BLOCK, len(times) - first)
        steps = np.array([step]) if step else np.diff(times[first - 1 : first + count])
        laws = table.at(step)[None, ..., 0, 0] if step else table.over(steps)
        system.module.walk(states, first, count, steps, laws, channels, rng)
    paths = dict(zip((state.name for state in spec.states), states, strict=True))
    measured = [j for j, output in enumerate(spec.outputs) if output.name not in paths]
    if measured:
        design = found.design[measured, :, 0, 0]
        means = design[:, :size] @ states + design[:, size : size + 1] + design[:, size + 1 :] @ channels.T
        errors = _errors(system, theta, inputs, rng)
        paths |= {spec.outputs[j].name: mean + errors[:, j] for j, mean in zip(measured, means, strict=True)}
    if not all(np.isfinite(path[-1]) for path in paths.values()):
        raise ModelError(
            "The simulated path is not finite: the model explodes, or is undefined at some input."
        )
    return paths


def _first_state(mean: Floats, cov: Floats, x0: Floats, rng: np.random.Generator) -> Floats:
    return np.where(
        np.isnan(x0), mean + _correlated(cov[None].copy(), rng.standard_normal((1, len(x0))))[0], x0
    )


def _errors(system: System, theta: Floats, inputs: Floats, rng: np.random.Generator) -> Floats:
    module, errors = system.module, system.coefficients(theta, 0).errors
    covs = errors[None, :, :, 0, 0] if module.STEADY else module.error_values(theta, frozen(inputs), errors)
    return _correlated(covs, rng.standard_normal((len(inputs), module.OUTPUTS)))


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
