"""The workloads of baselines.py as tuned JAX scans, and the settings with which every benchmark runs JAX.

Each fit starts with its parameters 1.5 times too high and too low in turn, climbs once, and returns
(estimates, standard errors). It differentiates in the faster of forward and reverse mode.
"""

import os
import time

# XLA reads these at the first computation. The threshold has each scan compiled into one loop, which
# makes it several times faster. The rest keeps to one thread, so that no processor time goes to waiting.
os.environ.update(JAX_PLATFORMS="cpu", NPROC="1")
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_multi_thread_eigen=false "
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)

import jax
import jax.numpy as jnp
import numpy as np
from baselines import A_TRUTH, B_TRUTH, C_TRUTH
from scipy import optimize

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)

MODES = {"reverse": jax.grad, "forward": jax.jacfwd}


class Compiled:
    """A function, compiled for arguments of one shape, with the processor seconds of that and of a call."""

    def __init__(self, function, *arguments):
        began = time.process_time()
        self.call = jax.jit(function).lower(*arguments).compile()
        self.compiling, self.pace, spent = time.process_time() - began, np.inf, 0.0
        for _ in range(5):
            began = time.process_time()
            jax.block_until_ready(self.call(*arguments))
            seconds = time.process_time() - began
            self.pace, spent = min(self.pace, seconds), spent + seconds
            if spent > 1:
                break


def faster(functions, *arguments):
    """The name and the compiled form of whichever of some equal functions runs fastest."""
    compiled = {name: Compiled(function, *arguments) for name, function in functions.items()}
    return min(compiled.items(), key=lambda pair: pair[1].pace)


def gradients(cost):
    """For each mode, a function that gives the cost's gradient and its value."""
    return {name: mode(lambda *given: (cost(*given),) * 2, has_aux=True) for name, mode in MODES.items()}


class Fitter:
    """L-BFGS in the logarithms, and then the exact Hessian. It is compiled for data like the example."""

    def __init__(self, cost, truth, *example):
        self.start = np.log([value * 1.5 ** (-1) ** i for i, value in enumerate(truth.values())])
        slopes, example = gradients(cost), jax.device_put(example)
        self.mode, self.slope = faster(slopes, self.start, *example)
        hessians = {name: jax.jacfwd(slope, has_aux=True) for name, slope in slopes.items()}
        self.hessian = faster(hessians, self.start, *example)[1]
        self.compiling = self.slope.compiling + self.hessian.compiling

    def __call__(self, *data):
        data, options = jax.device_put(data), {"ftol": 1e-12, "gtol": 1e-3, "maxcor": 30}

        def cost(u):
            return jax.device_get(self.slope.call(u, *data))[::-1]

        u = optimize.minimize(cost, self.start, jac=True, method="L-BFGS-B", options=options).x
        return np.exp(u), np.exp(u) * np.sqrt(np.diag(np.linalg.inv(self.hessian.call(u, *data)[0])))


def _a_cost(u, y, h=1e-4):
    """The steady-state filter, as an ARMA recursion."""
    a, b, sigma = jnp.exp(u)
    x, phi, gain = a * h, jnp.exp(-a * h), -jnp.expm1(-a * h) / a
    q, s = -b * b * jnp.expm1(-2 * x) / (2 * a), b * b * gain * gain / 2
    r = b * b * h**3 * (1 / 3 - x / 4 + 7 * x * x / 60 - x**3 / 24) + sigma**2 * h
    half = r * -jnp.expm1(-2 * x) + 2 * phi * gain * s - q * gain**2
    p = (jnp.sqrt(half**2 + 4 * gain**2 * (q * r - s * s)) - half) / (2 * gain**2)
    variance = gain**2 * p + r
    kalman = gain * (phi * gain * p + s) / variance

    def row(state, move):
        predicted, squares = state
        error = move - predicted
        return (phi * predicted + kalman * error, squares + error * error), None

    squares = jax.lax.scan(row, (0.0, 0.0), jnp.diff(y))[0][1]
    return ((len(y) - 1) * jnp.log(variance) + squares / variance) / 2


def _b_cost(u, t, y):
    """A Kalman filter. A Taylor series gives the transitions, since every step is short."""
    w, g, k, a, b1, b2, r1, r2 = jnp.exp(u)
    drift, eye = jnp.array([[0, 1, 0], [-w * w, -g, k], [0, 0, -a]]), jnp.eye(3)
    noise = jnp.diag(jnp.array([0, b1 * b1, b2 * b2]))
    settled = jnp.linalg.solve(jnp.kron(drift, eye) + jnp.kron(eye, drift), -noise.ravel()).reshape(3, 3)
    terms, steps = [eye], jnp.diff(t, append=t[-1])
    for order in range(1, 12):
        terms.append(terms[-1] @ drift / order)
    powers = jnp.stack([steps**order for order in range(12)], axis=1)
    moves = (powers @ jnp.array(terms).reshape(12, 9)).reshape(-1, 3, 3)

    def product(left, right):  # written out, so that it fuses into the loop
        return sum(left[:, i, None] * right[i] for i in range(3))

    def row(state, inputs):
        (mean, cov), (move, values, seen), total = state, inputs, 0.0
        for j, (i, r) in enumerate([(0, r1), (2, r2)]):
            variance, error = cov[i, i] + r * r, values[j] - mean[i]
            gain = seen[j] * cov[i] / variance
            mean, cov = mean + gain * error, cov - jnp.outer(gain, cov[i])
            total += seen[j] * (jnp.log(variance) + error**2 / variance) / 2
        cov = settled + product(product(move, cov - settled), move.T)
        return (product(move, mean[:, None])[:, 0], cov), total

    rows = moves, jnp.nan_to_num(y), 1.0 * jnp.isfinite(y)
    return jax.lax.scan(row, (jnp.zeros(3), settled), rows)[1].sum()


def _c_cost(u, x, h=0.05):
    """The trapezoid likelihood, with Schur's recursion for the columns of the Cholesky factor."""
    (a, hurst, eps), n = jnp.exp(u), len(x) - 1
    powers = jnp.r_[1, 0, np.arange(1.0, n + 1) ** (2 * hurst)]
    column = eps**2 * h ** (2 * hurst) * jnp.diff(powers, 2) / 2

    def row(state, _):
        forward, backward, rest = state
        variance, error = backward[0], rest[0]
        rest, forward = jnp.r_[(rest - error / variance * backward)[1:], 0], jnp.r_[forward[1:], 0]
        reflection = forward[0] / variance
        state = forward - reflection * backward, backward - reflection * forward, rest
        return state, jnp.log(variance) + error**2 / variance

    noise = jnp.diff(x) + a * h * (x[1:] + x[:-1]) / 2
    return jax.lax.scan(row, (column, column, noise), length=n)[1].sum() / 2 - n * jnp.log1p(a * h / 2)


WORKLOADS = {"A": (_a_cost, A_TRUTH), "B": (_b_cost, B_TRUTH), "C": (_c_cost, C_TRUTH)}
