"""The two-stage estimator in the long run: its informations, its limit contrasts and its bias."""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from symssm.families.linear.basis import NoSteadyState
from symssm.families.linear.bucy import KalmanBucy, kalman_bucy
from symssm.families.linear.quasi import require_paper_form
from symssm.families.linear.system import System, system_of
from symssm.spec.description import Spec
from symssm.support.arrays import Flags, Floats
from symssm.support.errors import ModelError

_PARTS = ("drift", "forcing", "design", "offset", "gain")


def quasi_information(system: System, theta: Floats, n: int, dt: float) -> Floats:
    """n Gamma1 for the parameters of sigma, beside n dt Gamma2 for the others."""
    law = _steady_state(system, theta, 1)
    first = _in_noise(law)
    return n * _gamma1(law) + n * dt * _gamma2(law) * np.outer(~first, ~first)


class Contrasts:
    """Y1 and Y2: the limits of the two stages' log-likelihood ratios, for each row and each unit of time."""

    def __init__(self, spec: Spec, truth: Floats) -> None:
        self.system, self.truth = system_of(spec, {}), truth
        self.law = _steady_state(self.system, truth, 1)

    def __call__(self, theta: Floats) -> tuple[float, float]:
        true, first = self.law, _in_noise(self.law)
        noise = _output_noise(self.system, np.where(first, theta, self.truth))
        rival = _steady_state(self.system, np.where(first, self.truth, theta), 0)
        changes = [getattr(rival, name).value - getattr(true, name).value for name in _PARTS]
        second = -_energy(true, rival, *(change[None] for change in changes))[0, 0] / 2
        return _noise_contrast(noise, true.noise.value), float(second)


def quasi_bias(spec: Spec, theta: Floats, free: Flags, dt: float) -> Floats:
    """Where the two stages settle on a long record with this step, less theta."""
    system = system_of(spec, {})
    law, steps = _steady_state(system, theta, 1), _Steps(system, theta, dt)
    first = _in_noise(law)
    found = _peak(
        spec,
        lambda at: _noise_contrast(_output_noise(system, at), steps.squares),
        theta,
        free & first,
        _gamma1(law),
    )
    second = _peak(
        spec, lambda at: steps.second_stage(_steady_state(system, at, 0)), found, free & ~first, _gamma2(law)
    )
    return second - theta


def _steady_state(system: System, theta: Floats, order: int) -> KalmanBucy:
    require_paper_form(system)
    try:
        return kalman_bucy(system, system.coefficients(theta, order))
    except NoSteadyState:
        raise ModelError(
            "At these parameters the filter of method='quasi' does not settle: every output needs noise "
            "of its own, and every mode that does not decay must be seen."
        ) from None


def _in_noise(law: KalmanBucy) -> Flags:
    return np.asarray(law.noise.slopes.any(axis=(1, 2)))


def _output_noise(system: System, theta: Floats) -> Floats:
    return system.coefficients(theta, 0).diffusion[system.integrates][:, system.integrates, 0, 0]


def _noise_contrast(noise: Floats, squares: Floats) -> float:
    try:
        ratios = np.linalg.eigvals(np.linalg.solve(noise, squares)).real
    except np.linalg.LinAlgError:
        raise ModelError("At these parameters an output has no noise of its own.") from None
    return float(-(ratios - 1 - np.log(ratios)).sum() / 2)


def _gamma1(law: KalmanBucy) -> Floats:
    relative = np.linalg.solve(law.noise.value, law.noise.slopes)
    return np.einsum("iab,jba->ij", relative, relative) / 2


def _gamma2(law: KalmanBucy) -> Floats:
    return _energy(law, law, *(getattr(law, name).slopes for name in _PARTS))


def _energy(
    true: KalmanBucy,
    rival: KalmanBucy,
    drift: Floats,
    forcing: Floats,
    design: Floats,
    offset: Floats,
    gain: Floats,
) -> Floats:
    """E[e_i' Sigma^-1 e_j], where e_i is what the i-th change of the filter does to its predicted rate.

    The changes are differences from the true filter, or derivatives if the rival is that filter. Each
    moves the filtered mean by a process that the true mean m and the innovations drive.
    """
    a, noise, weight = true.drift.value, true.noise.value, np.linalg.inv(true.noise.value)
    c, k = rival.design.value, rival.gain.value
    closed, coupling = rival.closed.value, drift - k @ design
    used = coupling.any(axis=(0, 1)) | design.any(axis=(0, 1))  # so a random walk may go without a law
    for _ in a:
        used |= a[used].any(axis=0)
    a, coupling, design, own = (
        _stable(a[used][:, used]),
        coupling[..., used],
        design[..., used],
        true.gain.value[used],
    )
    mean, spread = -np.linalg.solve(a, true.forcing.value[used]), _sylvester(a, a, own @ noise @ own.T)
    shift = c @ -np.linalg.solve(closed, coupling @ mean + forcing - k @ offset) + design @ mean + offset
    cross = _sylvester(closed, a, coupling @ spread + gain @ noise @ own.T)
    cost = _sylvester(closed.T, closed.T, c.T @ weight @ c)
    mixed = _traces(cost @ coupling, cross) + _traces(weight @ c @ cross, design)
    squares = _traces(cost @ gain @ noise, gain) + _traces(weight @ design @ spread, design)
    return mixed + mixed.T + squares + _traces(weight @ shift, shift)


def _traces(left: Floats, right: Floats) -> Floats:
    return np.asarray(np.einsum("iab,jab->ij", left, right))


def _stable(drift: Floats) -> Floats:
    if not (np.linalg.eigvals(drift).real < 0).all():
        raise ModelError(
            "The limits of method='quasi' need a stable drift, and at these parameters it is not."
        )
    return drift


def _sylvester(left: Floats, right: Floats, source: Floats, discrete: bool = False) -> Floats:
    """X with left X + X right' + source = 0, and in discrete time with left X right' added."""
    matrix = (
        np.kron(left, np.eye(len(right)))
        + np.kron(np.eye(len(left)), right)
        + discrete * np.kron(left, right)
    )
    flat = source.reshape(math.prod(source.shape[:-2]), len(matrix))
    return -np.linalg.solve(matrix, flat.T).T.reshape(source.shape)


class _Steps:
    """The stationary law of the hidden states, and of the outputs' increments over a step."""

    def __init__(self, system: System, theta: Floats, dt: float) -> None:
        found, hidden, outputs = (
            system.coefficients(theta, 0),
            np.flatnonzero(system.hidden),
            system.integrates,
        )
        _stable(found.drift[hidden][:, hidden, 0, 0])
        if (table := found.table(dt)) is None:
            raise ModelError("The rates are out of all proportion to the step.")
        change, noise = table.at(dt)[..., 0, 0]
        self.dt, self.change, self.seen = dt, change[np.ix_(hidden, hidden)], change[np.ix_(outputs, hidden)]
        self.noise = noise[np.ix_([*hidden, *outputs], [*hidden, *outputs])]
        level = -np.linalg.solve(self.change, change[hidden, system.size])
        self.mean = (self.seen @ level + change[outputs, system.size])[:, None]
        spread = _sylvester(self.change, self.change, noise[np.ix_(hidden, hidden)], discrete=True)
        self.squares = (
            self.seen @ spread @ self.seen.T + noise[np.ix_(outputs, outputs)] + self.mean @ self.mean.T
        ) / dt

    def second_stage(self, law: KalmanBucy) -> float:
        """The mean of H2 for each unit of time, up to a constant."""
        c, k, dt, size = law.design.value, law.gain.value, self.dt, len(self.change)
        decay = linalg.expm(law.closed.value * dt)
        one, zero = np.eye(size), np.zeros((size, size))
        change = np.block([[self.change, zero], [decay @ k @ self.seen, decay - one]])
        loading = linalg.block_diag(one, decay @ k)
        spread = _sylvester(change, change, loading @ self.noise @ loading.T, discrete=True)
        push = decay @ (k @ (self.mean - dt * law.offset.value) + dt * law.forcing.value)
        miss = c @ np.linalg.solve(one - decay, push) + law.offset.value - self.mean / dt
        moments = (
            c @ spread[size:, :size] @ self.seen.T / dt - (c @ spread[size:, size:] @ c.T + miss @ miss.T) / 2
        )
        return float(np.trace(np.linalg.solve(law.noise.value, moments)))


def _peak(
    spec: Spec, height: Callable[[Floats], float], theta: Floats, moving: Flags, information: Floats
) -> Floats:
    """The maximum near theta and within the bounds, sought in units that even out the curvature."""
    from scipy.optimize import minimize

    if not moving.any():
        return theta
    curvature = information.diagonal()[moving]
    if not (curvature > 0).all():
        raise ModelError("A stage of method='quasi' does not determine its parameters.")
    scale = min((each for each in curvature * theta[moving] ** 2 if each > 0), default=1.0)
    axes = np.eye(len(theta))[:, moving] * (units := np.sqrt(scale / curvature))
    bounds = (np.array([(each.min, each.max) for each in spec.free]) - theta[:, None])[moving] / units[
        :, None
    ]

    def depth(place: Floats) -> float:
        try:
            return -height(theta + axes @ place) / scale
        except (ModelError, np.linalg.LinAlgError):
            return math.inf

    with np.errstate(all="ignore"):
        start = np.zeros(len(units))
        found = minimize(depth, start, method="SLSQP", jac="3-point", bounds=bounds, options={"ftol": 1e-12})
    if not found.success:
        raise ModelError("method='quasi' has no maximum near these parameters at this step.")
    return np.asarray(theta + axes @ found.x)
