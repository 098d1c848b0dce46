"""The log-likelihood of any linear model as one dense normal, in 60 digits."""

import mpmath
import numpy as np
import sympy

from symssm import structure
from symssm.families.linear.algebra import TIME, linear_system

mp = mpmath.mp.clone()
mp.dps = 60
precise = np.vectorize(mp.mpf, otypes=[object])


def eye(size):
    return precise(np.eye(size))


def evaluated(matrix, values):
    numbers = {symbol: sympy.Float(value, mp.dps) for symbol, value in values.items()}
    entries = [mp.mpf(sympy.N(entry.xreplace(numbers), mp.dps)._to_mpmath(mp.prec)) for entry in matrix]
    return np.array(entries, dtype=object).reshape(matrix.shape)


def transition(drift, diffusion, step):
    """exp(drift * step), the noise's covariance, and the responses to a constant and to a ramp."""
    size = len(drift)
    halvings = max(0, int(mp.ceil(mp.log(abs(drift).sum() * step + 1e-30, 2))) + 6)
    h = step / 2**halvings
    power, noise = eye(size), diffusion * h
    move, cov, constant, ramp = eye(size), noise, eye(size) * h, eye(size) * h * h / 2
    for k in range(1, 22):
        power = power @ drift * (h / k)
        noise = drift @ noise * (h / (k + 1))
        noise = noise + noise.T
        move, cov = move + power, cov + noise
        constant, ramp = constant + power * (h / (k + 1)), ramp + power * (h * h / (k + 1) / (k + 2))
    for _ in range(halvings):
        ramp = move @ ramp + ramp + constant * h
        move, cov, constant, h = move @ move, cov + move @ cov @ move.T, constant + move @ constant, 2 * h
    return move, cov, constant, ramp


def split_by_time(forcing):
    untimed = forcing.applyfunc(lambda entry: entry.as_independent(TIME, as_Add=True)[0])
    return forcing - untimed, untimed


def response(drift, forcing, start, step):
    """To a multiple of sin(t), which is the only use of time in the mixtures."""
    amplitude = evaluated(forcing / sympy.sin(TIME), {})
    if not amplitude.any():
        return amplitude
    wave = solve(1j * eye(len(drift)) - drift, amplitude)
    moved = wave * mp.expj(start + step) - transition(drift, 0 * drift, step)[0] @ wave * mp.expj(start)
    return np.vectorize(mp.im, otypes=[object])(moved)


def solve(matrix, right):
    return np.array(
        (mp.inverse(mp.matrix(matrix.tolist())) * mp.matrix(right.tolist())).tolist(), dtype=object
    )


def loglik(spec, theta, times, values, inputs=None, increments=()):
    """One series. With increments, the first row is the start, and inputs cover the step before their row."""
    system = linear_system(spec)
    point = dict(zip(system.scope.parameters, theta, strict=True))
    times = precise(times)
    inputs = np.empty((len(times), 0)) if inputs is None else inputs
    rows = [point | dict(zip(system.scope.inputs, row, strict=True)) for row in inputs]
    drift, loading, design = (evaluated(m, point) for m in (system.drift, system.loading, system.design))
    diffusion, size = loading @ loading.T + 0 * drift, len(drift)
    forcing = [evaluated(system.forcing, row) for row in rows]
    timed, untimed = split_by_time(system.forcing)
    steady = [evaluated(untimed, row) for row in rows]

    kinds = np.array(structure.start_kinds(spec, {}))
    mean, root = evaluated(system.start_mean, rows[0]), evaluated(system.start_loading, point)
    cov = root @ root.T
    if (kinds == "stationary").any():
        settled = np.flatnonzero(structure.fact(spec, {}, "settled_states"))
        block, wanted = np.ix_(settled, settled), kinds[settled] == "stationary"
        lyapunov = np.kron(drift[block], eye(len(settled))) + np.kron(eye(len(settled)), drift[block])
        law = solve(lyapunov, -diffusion[block].reshape(-1, 1)).reshape(len(settled), -1)
        cov[np.ix_(settled[wanted], settled[wanted])] = law[np.ix_(wanted, wanted)]
        mean[settled[wanted]] = solve(drift[block], -forcing[0][settled])[wanted]
    flat = eye(size)[:, kinds == "diffuse"]

    # Each observation's mean, diffuse loading, and covariances with the state and with those before it.
    laws, means, flats, ties, joint, seen = {}, [], [], [], {}, []
    for i, row in enumerate(values):
        if i:
            step = times[i] - times[i - 1]
            key = float(step)
            move, noise, constant, ramp = laws[key] = laws.get(key) or transition(drift, diffusion, step)
            held = steady[i if increments else i - 1]
            slope = (steady[i] - held) / step if spec.hold == "linear" and step else 0 * held
            push = response(drift, timed, times[i - 1], step)
            mean, cov, flat = (
                move @ mean + constant @ held + ramp @ slope + push,
                move @ cov @ move.T + noise,
                move @ flat,
            )
            ties = [move @ tie for tie in ties]
        errors, offset = evaluated(system.errors, rows[i]), evaluated(system.offset, rows[i])
        for j, sees in enumerate(design):
            means.append(sees @ mean[:, 0] + offset[j, 0])
            flats.append(sees @ flat)
            ties.append(cov @ sees)
            for k, tie in enumerate(ties):
                same_row = k // len(design) == i
                shared = errors[j] @ errors[k % len(design)] if same_row and errors.size else 0
                joint[len(ties) - 1, k] = joint[k, len(ties) - 1] = sees @ tie + shared
            if row[j] == row[j]:
                weights = {len(ties) - 1: 1} | ({len(ties) - 1 - len(design): -1} if j in increments else {})
                seen.append((weights, mp.mpf(row[j])))

    errors = [value - sum(w * means[k] for k, w in weights.items()) for weights, value in seen]
    loads = np.array([sum(w * flats[k] for k, w in weights.items()) for weights, _ in seen], dtype=object)
    cov = np.array(
        [
            [sum(v * w * joint[k, m] for k, v in a.items() for m, w in b.items()) for b, _ in seen]
            for a, _ in seen
        ]
    )
    return _conditional(np.array(errors, dtype=object), cov, loads)


def _conditional(errors, cov, loads):
    """Eliminates one observation after another. Those that fix a diffuse direction are conditioned on."""
    total = mp.mpf(0)
    while len(errors):
        if loads.size and abs(loads[0]).max() > 1e-40:
            pivot = abs(loads[0]).argmax()
            gain = loads[1:, pivot] / loads[0, pivot]
        else:
            gain = cov[1:, 0] / cov[0, 0]
            total -= (mp.log(2 * mp.pi * cov[0, 0]) + errors[0] ** 2 / cov[0, 0]) / 2
        cov = cov[1:, 1:] - np.outer(gain, cov[0, 1:]) - np.outer(cov[1:, 0] - gain * cov[0, 0], gain)
        errors, loads = errors[1:] - gain * errors[0], loads[1:] - np.outer(gain, loads[0])
    return total


def along(function, theta, direction):
    """A function's value, slope and curvature along a direction, by central differences."""
    step = mp.mpf(10) ** -12
    below, at, above = (function(precise(theta) + sign * step * precise(direction)) for sign in (-1, 0, 1))
    return float(at), float((above - below) / (2 * step)), float((above - 2 * at + below) / step**2)
