"""The Fisher information of a design, for a linear model."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from symssm import design
from symssm.families.linear.forcing import Forcing
from symssm.families.linear.limits import quasi_information
from symssm.families.linear.overlap import Sampled, fisher_information
from symssm.families.linear.simulation import first_state
from symssm.families.linear.system import Coefficients, System, system_of
from symssm.spec.description import Spec
from symssm.support.arrays import Floats, frozen
from symssm.support.errors import DataError, ModelError

MOST_ROWS = 10**6  # with inputs that vary, when the time grows like n


def information(
    spec: Spec,
    theta: Floats,
    n: int,
    dt: float,
    x0: Floats | None,
    method: str | None,
    inputs: Mapping[str, Any] | None = None,
    fixed: Mapping[str, float] | None = None,
) -> Floats:
    """Of the n + 1 rows that `simulate` gives. A state in x0 is known."""
    system = system_of(spec, fixed or {})
    if method == "quasi":
        return quasi_information(system, theta, n, dt)
    known = np.full(system.size, np.nan) if x0 is None else x0
    model = _sampled(system, theta, dt, known, _input_rows(spec, inputs, n, dt))
    try:
        with np.errstate(all="ignore"):
            found = fisher_information(model, n)
    except np.linalg.LinAlgError:
        raise ModelError(
            "At these parameters no noise reaches an output, so the data have no density."
        ) from None
    if not np.isfinite(found).all():
        raise ModelError("The information is not finite: the model explodes, or is undefined at some input.")
    return found


def _input_rows(spec: Spec, inputs: Mapping[str, Any] | None, n: int, dt: float) -> Floats:
    """One row if the inputs are constants, and otherwise all of them."""
    given = dict(inputs) if inputs is not None and hasattr(inputs, "keys") else {}
    if "t" not in spec.inputs and all(np.isscalar(given.get(name, 0)) for name in spec.inputs):
        return design.input_rows(spec, inputs, np.zeros(1))
    if n > MOST_ROWS:
        raise DataError(f"With inputs that vary, or with t, n may be at most {MOST_ROWS:,}, not {n:,}.")
    return design.input_rows(spec, inputs, dt * np.arange(n + 1, dtype=float))


def _sampled(system: System, theta: Floats, dt: float, known: Floats, rows: Floats) -> Sampled:
    size, found, given = system.size, system.coefficients(theta, 1), ~np.isnan(known)
    for matrix in found.start_mean, found.start_cov, found.start_cov.swapaxes(0, 1):
        matrix[given & system.anchors] = 0
    found.start_mean[given & system.anchors, 0, 0, 0] = known[given & system.anchors]
    table, start = system.sampled(found, dt, given=given)
    if table is None or not all(np.isfinite(matrix).all() for matrix in found):
        raise ModelError(
            "The model's coefficients, or their derivatives, are not finite at these parameters."
        )
    if start is None:
        raise ModelError("The model has no stationary law to start from at these parameters. Give x0.")
    channels, errors = _varying(system, found, theta, rows)
    change, noise = (_jet(each[:size]) for each in table.at(dt))
    slopes = np.diff(channels[:, :, 1:], axis=1, append=channels[:, -1:, 1:]) / dt
    drive = np.concatenate([channels, slopes], axis=2)[:, :, : change.shape[-1] - size]
    change[..., [size + 1 + channel for channel in system.module.NUMERICAL]] = 0
    transition = _padded(_with_constant(change, size, drive), 1, 0)
    if system.module.NUMERICAL:
        pushes = Forcing(system, theta, found, rows, dt, dt).pushes(rows, np.full(len(rows) - 1, dt))
        transition[:, :-1, :size, size] += pushes[:, :, 0].transpose(2, 0, 1)
    transition[0] += np.eye(size + 1)
    mean = _padded(_with_constant(_jet(start[0]), 0, channels[:, :1]), 1, 0)
    covariance = _padded(_jet(start[1]), 1, 1)
    for i in np.flatnonzero(given):
        mean[:, :, i] = covariance[:, :, i] = covariance[:, :, :, i] = 0
    mean[0, 0, :size, 0] = first_state(system, found, mean[0, 0, :size, 0], known, channels[0, 0, 1:, 0])
    mean[0, 0, -1] = 1
    seen = _with_constant(_jet(found.design), size, channels)
    directions = _jet(system.directions(found, np.diag((system.kinds == "diffuse") & ~given)))
    directions[:, :, given] = 0
    noise, directions = (_padded(each[..., :size], 1, 1) for each in (noise, directions))
    return Sampled(transition, noise, seen, errors, mean, covariance, directions)


def _varying(system: System, found: Coefficients, theta: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """On each row: a column of 1 and the channels, and the errors' covariance."""
    channels = np.zeros((len(rows), found.start_mean.shape[1], *found.errors.shape[2:]))
    errors = np.repeat(found.errors[None], len(rows), axis=0)
    channels[:, 0, 0, 0], fixed_rows = 1, frozen(rows)
    for row in range(len(rows)) if system.spec.inputs else ():
        system.module.varying(theta, fixed_rows, row, 1, channels[row, 1:, None], errors[row])
    return channels.transpose(3, 0, 1, 2), errors[:, :, :, 0].transpose(3, 0, 1, 2)


def _jet(matrix: Floats) -> Floats:
    """From the engine's layout to that of `Sampled`."""
    return matrix.transpose(3, 2, 0, 1)


def _padded(jet: Floats, rows: int, columns: int) -> Floats:
    return np.pad(jet, ((0, 0), (0, 0), (0, rows), (0, columns)))


def _with_constant(jet: Floats, size: int, drive: Floats) -> Floats:
    """The first columns as they are, and the others summed into one with the drive as their weights."""
    constant = jet[..., size:] @ drive[0]
    constant[1:] += jet[0, ..., size:] @ drive[1:]
    return np.concatenate([jet[..., :size].repeat(constant.shape[1], axis=1), constant], axis=3)
