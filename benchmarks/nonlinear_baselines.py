"""Workloads D and F as a skilled user would fit them by hand in JAX, from start values 1.5 times off.

Each fit returns (estimates, standard errors, log-likelihood). Only its first call compiles.
"""

import numpy as np
from jax_baselines import jax, jnp  # with the settings of every benchmark
from scipy import optimize, special

lax = jax.lax

D_TRUTH = {"alpha": 1.0, "beta": 0.5, "delta": 0.4, "gamma": 0.8, "s1": 0.1, "s2": 0.15, "r": 0.1}
F_TRUTH = {"a": 0.5, "b": 0.7, "m": 1.0}
LOG_2PI = np.log(2 * np.pi)


def _off(truth):
    """Start values: 1.5 times too high and too low in turn."""
    return np.array([value * 1.5 ** (-1) ** i for i, value in enumerate(truth.values())])


def _fitter(objective, differentiate=jax.grad):
    """objective(u, mode, *data) gives minus the log-likelihood and a mode to start the next call from."""

    def with_value(*arguments):
        value, mode = objective(*arguments)
        return value, (value, mode)

    slope = differentiate(with_value, has_aux=True)
    slope, curvature = jax.jit(slope), jax.jit(jax.jacfwd(slope, has_aux=True))

    def fit(start, mode, *data):
        data = jax.device_put(data)

        def value_and_gradient(u):
            nonlocal mode
            gradient, (value, mode) = slope(u, mode, *data)
            return float(value), np.asarray(gradient)

        options = {"ftol": 1e-12, "gtol": 1e-3, "maxcor": 30}
        best = optimize.minimize(
            value_and_gradient, np.log(start), jac=True, method="L-BFGS-B", options=options
        )
        errors = np.sqrt(np.diag(np.linalg.inv(curvature(best.x, mode, *data)[0])))
        return np.exp(best.x), np.exp(best.x) * errors, -best.fun

    return fit


def _descend(step, x):
    """Subtracts step(x), cut to at most 1 in each row, until it is negligible."""

    def advance(state):
        x, _, count = state
        move = step(x)
        size = abs(move).max(-1, keepdims=True)
        return x - move / jnp.maximum(size, 1), size.max(), count + 1

    return lax.while_loop(lambda state: (state[1] > 1e-7) & (state[2] < 100), advance, (x, jnp.inf, 0))[0]


# D: stochastic Lotka-Volterra in log coordinates, with a known crowding of the prey.

D_CROWDING, D_START, D_START_VARIANCE, D_SUBSTEPS = 0.05, (0.7, 0.6), 0.1, 3


def d_data(seed, n=5000, truth=D_TRUTH, refine=100):
    """Times, and the columns prey and predator; about 25 rows a cycle. Heun steps."""
    rng, (alpha, beta, delta, gamma, s1, s2, r) = np.random.default_rng(seed), truth.values()
    steps, path = rng.uniform(0.05, 0.55, n), np.empty(n, complex)

    def drift(z):  # z = U + iV
        prey, predator = np.exp(z.real), np.exp(z.imag)
        return complex(alpha - beta * predator - D_CROWDING * prey, delta * prey - gamma)

    z = complex(*rng.normal(D_START, D_START_VARIANCE**0.5))
    for i, h in enumerate(steps / refine):
        path[i] = z
        for kick in (rng.standard_normal((refine, 2)) @ [s1, 1j * s2] * h**0.5).tolist():
            slope = drift(z)
            z += h * (slope + drift(z + h * slope + kick)) / 2 + kick
    return np.r_[0, np.cumsum(steps[:-1])], np.c_[path.real, path.imag] + r * rng.standard_normal((n, 2))


def _d_objective(u, unused, steps, y, substeps=D_SUBSTEPS):
    alpha, beta, delta, gamma, s1, s2, r = jnp.exp(u)

    def rates(state):
        m1, m2, p11, p12, p22 = state
        j11, j12, j21 = -D_CROWDING * jnp.exp(m1), -beta * jnp.exp(m2), delta * jnp.exp(m1)
        d11, d22 = 2 * (j11 * p11 + j12 * p12) + s1**2, 2 * j21 * p12 + s2**2
        return jnp.array([alpha + j11 + j12, j21 - gamma, d11, j11 * p12 + j12 * p22 + j21 * p11, d22])

    def row(state, inputs):
        (m1, m2, p11, p12, p22), (h, (y1, y2)) = state, inputs
        v1, f1 = y1 - m1, p11 + r**2
        k1, k2 = p11 / f1, p12 / f1
        m1, m2, p11, p12, p22 = m1 + k1 * v1, m2 + k2 * v1, k1 * r**2, k2 * r**2, p22 - k2 * p12
        v2, f2 = y2 - m2, p22 + r**2
        k1, k2 = p12 / f2, p22 / f2
        state = jnp.array([m1 + k1 * v2, m2 + k2 * v2, p11 - k1 * p12, k1 * r**2, k2 * r**2])
        for _ in range(substeps):
            a = rates(state)
            b = rates(state + h / 2 * a)
            c = rates(state + h / 2 * b)
            state += h / 6 * (a + 2 * (b + c) + rates(state + h * c))
        return state, (jnp.log(f1 * f2) + v1 * v1 / f1 + v2 * v2 / f2) / 2 + LOG_2PI

    start = jnp.array([*D_START, D_START_VARIANCE, 0, D_START_VARIANCE])
    return lax.scan(row, start, (steps / substeps, y))[1].sum(), unused


_d_fit = _fitter(_d_objective, jax.jacfwd)  # forward mode beats reverse here


def d_fit(t, y):
    """The continuous-discrete extended Kalman filter, with RK4 on the mean and the covariance."""
    return _d_fit(_off(D_TRUTH), None, np.diff(t, append=t[-1]), y)


# F: Poisson counts with the log rate m + X, where dX = -a X dt + b dW is stationary.


def _ou_steps(a, b, steps):
    """Each row's factor on the row before, and the variance added; the first row is stationary."""
    phi = jnp.r_[0, jnp.exp(-a * steps)]
    return phi, b * b / (2 * a) * (1 - phi * phi)


def _ou_path(rng, n, a, b):
    steps, x = rng.uniform(0.05, 0.55, n - 1), [0.0]
    phi, q = np.array(_ou_steps(a, b, steps))
    for factor, kick in zip(phi, np.sqrt(q) * rng.standard_normal(n), strict=True):
        x.append(factor * x[-1] + kick)
    return np.r_[0, np.cumsum(steps)], np.array(x[1:])


def f_data(seed, n=5000, truth=F_TRUTH):
    """Times and counts."""
    rng = np.random.default_rng(seed)
    t, x = _ou_path(rng, n, truth["a"], truth["b"])
    return t, rng.poisson(np.exp(truth["m"] + x)).astype(float)


def _f_objective(u, mode, steps, y):
    a, b, m = jnp.exp(u)
    phi, q = _ou_steps(a, b, steps)
    below, prior = -phi / q, 1 / q + jnp.roll(phi * phi / q, -1)  # the precision; below[0] is 0

    def gradient(x):
        pull = (x - phi * jnp.roll(x, 1)) / q
        return pull - jnp.roll(phi * pull, -1) + jnp.exp(m + x) - y

    def solve(x, right):
        diagonal = prior + jnp.exp(m + x)
        return lax.linalg.tridiagonal_solve(below, diagonal, jnp.roll(below, -1), right[:, None])[:, 0]

    mode = _descend(lambda x: lax.stop_gradient(solve(x, gradient(x))), lax.stop_gradient(mode))
    for _ in range(2):  # two Newton steps from the mode carry its first two derivatives exactly
        mode -= solve(mode, gradient(mode))
    rate, shock = jnp.exp(m + mode), mode - phi * jnp.roll(mode, 1)
    pivots = lax.scan(lambda d, row: (row[0] - row[1] / d,) * 2, 1.0, (prior + rate, below**2))[1]
    return ((shock**2 / q + jnp.log(q * pivots)) / 2 + rate - y * (m + mode)).sum(), mode


_f_fit = _fitter(_f_objective)


def f_fit(t, y):
    """The Laplace approximation, with Newton steps through LAPACK's tridiagonal solver."""
    estimates, errors, loglik = _f_fit(_off(F_TRUTH), np.zeros(len(y)), np.diff(t), y)
    return estimates, errors, loglik - special.gammaln(y + 1).sum()
