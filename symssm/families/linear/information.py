"""The exact Fisher information of a sampled linear model, in a time that grows like log(n).

Take two independent copies of the model, at theta and theta', with their means divided by sqrt(2).
The density of the difference of their data at zero is the overlap of the two laws, and four times
the mixed derivative of its logarithm is the information. That density is a Kalman filter's
likelihood of data that are all zero, so equal stretches of it can be joined by doubling.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symssm import design
from symssm.families.linear.forcing import Forcing
from symssm.families.linear.limits import quasi_information
from symssm.families.linear.simulation import first_state
from symssm.families.linear.system import System, system_of
from symssm.spec.description import Spec
from symssm.support import progress
from symssm.support.arrays import Floats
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
    table, start = system.designed(found, dt, None, given)
    channels, errors = (jets[:, :, :, 0].transpose(3, 0, 1, 2) for jets in system.varying(theta, rows))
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


class Sampled(NamedTuple):
    """x <- transition x + noise and y = design x + errors, where x ends with a constant 1.

    The first axis holds a value and its derivative in each parameter. The second is the step or
    the row, and has length 1 for what does not change.
    """

    transition: Floats
    noise: Floats  # a covariance, like errors and start_covariance
    design: Floats
    errors: Floats
    start_mean: Floats  # a column
    start_covariance: Floats
    directions: Floats  # in which the start is diffuse: a square with a column for each state, or of zeros


def fisher_information(model: Sampled, n: int) -> Floats:
    """Of n + 1 rows, given that those which pin the diffuse states down are as expected."""
    model = _standardised(model)
    whole, rows = _opening(model, n)
    for stretch in _stretches(model, rows - 1, n):
        whole = whole.then(stretch)
    found = -2 * (whole.log_determinant + whole.precision.layers[..., 0, 0])[1:, 1:, 0]
    return np.asarray((found + found.T) / 2)


@dataclass(frozen=True)
class _Dual:
    """Matrices with derivatives: layer (i, j) is in theta[i - 1] and theta'[j - 1], with 0 for none."""

    layers: Floats

    def __add__(self, other: _Dual) -> _Dual:
        return _Dual(self.layers + other.layers)

    def __sub__(self, other: _Dual) -> _Dual:
        return _Dual(self.layers - other.layers)

    def __matmul__(self, other: _Dual) -> _Dual:
        a, b = self.layers, other.layers
        found = a[0, 0] @ b
        found[1:] += a[1:, :1] @ b[:1]
        found[:, 1:] += a[:1, 1:] @ b[:, :1]
        found[1:, 1:] += a[1:, 1:] @ b[0, 0]
        return _Dual(found)

    def __getitem__(self, index: tuple[Any, Any]) -> _Dual:
        return _Dual(self.layers[..., index[0], :][..., index[1]])

    @property
    def T(self) -> _Dual:
        return _Dual(self.layers.mT)

    def constant(self, matrix: Floats) -> _Dual:
        layers = np.zeros((*self.layers.shape[:3], *matrix.shape[-2:]))
        layers[0, 0] = matrix
        return _Dual(layers)

    def inverted(self) -> tuple[_Dual, Floats]:
        """The inverse, and the derivatives of the logarithm of the determinant."""
        inverse = np.linalg.inv(self.layers[0, 0])
        small = _Dual(inverse @ self.layers)
        small.layers[0, 0] = 0  # what is left has a cube of zero, so both series end
        square = small @ small
        series = self.constant(np.eye(inverse.shape[-1])) - small + square
        return _Dual(series.layers @ inverse), np.trace(small.layers - square.layers / 2, axis1=-2, axis2=-1)


class _Stretch(NamedTuple):
    """Rows of zeros after a state x. The state after them is normal with mean `transition` x.

    Their likelihood is exp(-(x' precision x + log_determinant) / 2), up to a constant.
    """

    transition: _Dual
    covariance: _Dual
    precision: _Dual
    log_determinant: Floats

    def then(self, later: _Stretch) -> _Stretch:
        overlap = self.covariance @ later.precision
        weight, logarithm = (overlap + overlap.constant(np.eye(overlap.layers.shape[-1]))).inverted()
        carried = weight @ self.transition
        return _Stretch(
            later.transition @ carried,
            later.transition @ weight @ self.covariance @ later.transition.T + later.covariance,
            self.transition.T @ later.precision @ carried + self.precision,
            self.log_determinant + later.log_determinant + logarithm,
        )

    def some(self, chosen: slice) -> _Stretch:
        matrices = (
            _Dual(each.layers[:, :, chosen]) for each in (self.transition, self.covariance, self.precision)
        )
        return _Stretch(*matrices, self.log_determinant[:, :, chosen])  # type: ignore[call-arg, arg-type]


def _paired(jet: Floats) -> _Dual:
    """The two copies in terms of their sum and their difference, which only the derivatives couple."""
    layers = np.zeros((len(jet), len(jet), jet.shape[1], 2 * jet.shape[2], 2 * jet.shape[3]))
    layers[0, 0] = np.kron(np.eye(2), jet[0])
    layers[1:, 0] = np.kron([[0.5, 0.5], [0.5, 0.5]], jet[1:])
    layers[0, 1:] = np.kron([[0.5, -0.5], [-0.5, 0.5]], jet[1:])
    return _Dual(layers)


def _step(*jets: Floats) -> _Stretch:
    """One step and the row after it, from a transition, a noise, a design and errors."""
    transition, noise, design, errors = map(_paired, jets)
    difference = slice(jets[2].shape[2], None)
    design, errors = design[difference, :], errors[difference, difference]
    inverse, logarithm = (design @ noise @ design.T + errors).inverted()
    seen, gain = design @ transition, noise @ design.T @ inverse
    return _Stretch(
        transition - gain @ seen, noise - gain @ design @ noise, seen.T @ inverse @ seen, logarithm
    )


def _stretches(model: Sampled, first: int, last: int) -> Iterator[_Stretch]:
    """The steps from one row to another, in order."""
    if all(each.shape[1] == 1 for each in model[:4]):
        stretch, count = _step(*model[:4]), last - first
        while count:
            if count % 2:
                yield stretch
            count //= 2
            stretch = stretch.then(stretch) if count else stretch
        return
    size = max(1, 2**16 // model.noise[:, 0].size // len(model.noise))
    for begin in progress.watched(range(first, last, size), "information"):
        steps = np.arange(begin, min(begin + size, last))
        yield _joined(_step(*(_at(jet, steps + (i > 1)) for i, jet in enumerate(model[:4]))))


def _at(jet: Floats, rows: Any) -> Floats:
    return jet.take(np.atleast_1d(rows), axis=1, mode="clip")


def _joined(steps: _Stretch) -> _Stretch:
    count = steps.log_determinant.shape[2]
    if count == 1:
        return steps
    pairs = _joined(steps.some(slice(0, count - 1, 2)).then(steps.some(slice(1, None, 2))))
    return pairs.then(steps.some(slice(-1, None))) if count % 2 else pairs


def _standardised(model: Sampled) -> Sampled:
    """States about their start and in units of a step's noise, or a large offset would cost digits."""
    sd = np.sqrt(model.noise[0, 0].diagonal())
    back = np.diag(np.where(sd > 0, sd, 1.0))
    back[:, -1] = model.start_mean[0, 0, :, 0]
    forth = np.linalg.inv(back)
    return model._replace(
        transition=forth @ model.transition @ back,
        noise=forth @ model.noise @ forth.T,
        design=model.design @ back,
        start_mean=forth @ model.start_mean,
        start_covariance=forth @ model.start_covariance @ forth.T,
        directions=forth @ model.directions * back.diagonal(),
    )


def _opening(model: Sampled, n: int) -> tuple[_Stretch, int]:
    """The first rows as one stretch, and their number. Each copy is conditioned on its own pinning values."""
    size = model.noise.shape[-1]
    for rows in range(1, min(n + 1, size) + 1):
        effects, covariance = _joint_law(model, rows)
        pins, pinned = _pins(effects.layers[0, 0, 0, size:, 1:])
        if len(pins) == effects.layers.shape[-1] - 1:
            break
    pins, pinned = [size + i for i in pins], [1 + j for j in pinned]
    identity = np.eye(covariance.layers.shape[-1])
    gain = effects[:, pinned] @ effects[pins, pinned].inverted()[0]
    rest = gain.constant(identity) - gain @ gain.constant(identity[pins])
    mean = rest @ effects[:, :1] + gain @ gain.constant(effects[pins, :1].layers[0, 0])
    covariance = rest @ covariance @ rest.T
    counted = [
        i for i in range(size, len(identity)) if i not in pins and covariance.layers[0, 0, 0, i, i] > 0
    ]
    design = gain.constant(identity[counted])
    errors = gain.constant(np.zeros((len(counted), len(counted))))
    found = _step(*(each.layers[:, 0] for each in (mean, covariance, design, errors)))
    state = [*range(size), *range(len(identity), len(identity) + size)]
    return found._replace(
        transition=found.transition[state, :], covariance=found.covariance[state, state]
    ), rows


def _joint_law(model: Sampled, rows: int) -> tuple[_Dual, _Dual]:
    """Of the state after some rows and their values: the mean beside its slopes in the diffuse start."""
    size, outputs = model.noise.shape[-1], model.errors.shape[-1]
    total = size + rows * outputs

    def placed(jet: Floats, row: int, top: int, left: int) -> _Dual:
        layers = np.zeros((len(jet), 1, 1, total, total))
        layers[:, 0, :, top : top + jet.shape[2], left : left + jet.shape[3]] = _at(jet, row)
        return _Dual(layers)

    covariance = placed(model.start_covariance, 0, 0, 0)
    diffuse = model.directions[..., model.directions[0, 0].any(axis=0)]
    effects = placed(np.concatenate([model.start_mean, diffuse], axis=3), 0, 0, 0)[:, : 1 + diffuse.shape[3]]
    values = covariance.constant(np.diag(1.0 * (np.arange(total) >= size)))
    for row in range(rows):
        top = size + row * outputs
        moves = [
            (
                placed(model.design, row, top, 0) + values.constant(np.eye(total)),
                placed(model.errors, row, top, top),
            )
        ]
        if row:
            moves.insert(0, (placed(model.transition, row - 1, 0, 0) + values, placed(model.noise, 0, 0, 0)))
        for move, noise in moves:
            effects, covariance = move @ effects, move @ covariance @ move.T + noise
    return effects, covariance


def _pins(slopes: Floats) -> tuple[list[int], list[int]]:
    """The first values that each tell something new of the diffuse start, and a state for each."""
    left, sizes, pins, pinned = slopes.copy(), abs(slopes), [], []
    for i, row in enumerate(left):
        new = abs(row) / np.where(sizes[i] > 0, sizes[i], 1)
        if new.max(initial=0) > 1e-12:
            j = int(new.argmax())
            pins.append(i)
            pinned.append(j)
            taken = np.outer(left[i + 1 :, j] / row[j], row)
            left[i + 1 :] -= taken
            sizes[i + 1 :] += abs(taken)
    return pins, pinned
