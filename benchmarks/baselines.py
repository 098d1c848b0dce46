"""Three workloads, each with a fit written with scipy or statsmodels. jax_baselines.py has faster ones.

Each fit returns (estimates, standard errors). workloads.py times them beside symssm.
"""

import numpy as np
from scipy import linalg, optimize, signal

A_TRUTH = {"a": 1.5, "b": 0.3, "sigma": 0.02}
B_TRUTH = {"w": 2.0, "g": 0.6, "k": 1.0, "a": 0.4, "b1": 0.5, "b2": 0.7, "r1": 0.1, "r2": 0.2}
C_TRUTH = {"a": 1.0, "H": 0.4, "eps": 1.0}

A_MODEL = '''
equations = """
dX = -a*X*dt + b*dW1
dY = X*dt + sigma*dW2
"""
observed = ["Y"]
[parameters]
''' + "".join(f"{name} = {{ min = 0 }}\n" for name in A_TRUTH)

B_MODEL = (
    '''
equations = """
dx1 = x2*dt
dx2 = (-w^2*x1 - g*x2 + k*x3)*dt + b1*dW1
dx3 = -a*x3*dt + b2*dW2
y1 ~ Normal(x1, r1)
y2 ~ Normal(x3, r2)
"""
[parameters]
'''
    + "".join(f"{name} = {{ min = 0 }}\n" for name in B_TRUTH if name != "k")
    + "k = {}\n"
)

C_MODEL = """
equations = "dX = -a*X*dt + eps*dB"
hurst = "H"
[parameters]
a = { min = 0 }
H = {}
eps = { min = 0 }
"""


def _central(function, u, step):
    return np.array([(function(u + d) - function(u - d)) / (2 * step) for d in step * np.eye(len(u))])


def _fit_in_logs(value_and_gradient, start):
    options = {"ftol": 1e-12, "gtol": 1e-3}
    u = optimize.minimize(value_and_gradient, np.log(start), jac=True, method="L-BFGS-B", options=options).x
    hessian = _central(lambda v: value_and_gradient(v)[1], u, 1e-3)
    return np.exp(u), np.exp(u) * np.sqrt(np.diag(np.linalg.inv(hessian)))


# A: the hidden Ornstein-Uhlenbeck process, a million regular steps.


def _a_step(a, b, sigma, h):
    x, gain = a * h, -np.expm1(-a * h) / a
    state = -b * b * np.expm1(-2 * x) / (2 * a)
    output = b * b * h**3 * (1 / 3 - x / 4 + 7 * x * x / 60 - x**3 / 24) + sigma**2 * h  # small a h only
    return np.exp(-x), gain, state, b * b * gain * gain / 2, output


def a_data(seed, n=10**6, h=1e-4, truth=A_TRUTH):
    """The levels Y, from X = Y = 0."""
    phi, gain, q, s, r = _a_step(*truth.values(), h)
    noise = np.random.default_rng(seed).standard_normal((n, 2)) @ np.linalg.cholesky([[q, s], [s, r]]).T
    x = np.r_[0, signal.lfilter([1], [1, -phi], noise[:-1, 0])]
    return np.r_[0, np.cumsum(gain * x + noise[:, 1])]


def a_fit(y, h=1e-4, start=(1, 0.5, 0.05)):
    """Steady-state ARMA form through scipy's lfilter, with a hand-derived gradient."""
    dy = np.diff(y)
    n = len(dy)

    def arma(u):
        phi, gain, q, s, r = _a_step(*np.exp(u), h)
        half = r * -np.expm1(-2 * np.exp(u[0]) * h) + 2 * phi * gain * s - q * gain**2
        p = (np.sqrt(half**2 + 4 * gain**2 * (q * r - s * s)) - half) / (2 * gain**2)
        variance = gain**2 * p + r
        return np.array([phi, phi - gain * (phi * gain * p + s) / variance, variance])

    def value_and_gradient(u):
        phi, rho, variance = arma(u)
        jacobian = np.array([arma(u + 1e-30j * e).imag * 1e30 for e in np.eye(3)])
        v = signal.lfilter([1, -phi], [1, -rho], dy)
        w = signal.lfilter([1], [1, -rho], v[::-1])[::-1].copy()
        slopes = np.array([-(w[1:] @ dy[:-1]), w[1:] @ v[:-1], (n - v @ v / variance) / 2]) / variance
        return (n * np.log(2 * np.pi * variance) + v @ v / variance) / 2, jacobian @ slopes

    return _fit_in_logs(value_and_gradient, start)


# B: three states, two noisy outputs, eight parameters, every step different, 10% missing.


def _b_steps(p, steps):
    w, g, k, a, b1, b2 = p[:6]
    drift = np.array([[0, 1, 0], [-w * w, -g, k], [0, 0, -a]])
    cov = linalg.solve_continuous_lyapunov(drift, -np.diag([0, b1 * b1, b2 * b2]))
    rates, vectors = np.linalg.eig(drift)
    modes = np.einsum("ik,kj->kij", vectors, np.linalg.inv(vectors)).reshape(3, 9)
    phi = (np.exp(steps[:, None] * rates) @ modes).real.reshape(-1, 3, 3)
    return phi, cov - phi @ cov @ phi.transpose(0, 2, 1), cov


def b_data(seed, n=10**4, truth=B_TRUTH):
    """Times, and the columns y1 and y2."""
    rng, p = np.random.default_rng(seed), np.array(list(truth.values()))
    steps = rng.uniform(0.02, 0.18, n)
    phi, q, cov = _b_steps(p, steps)
    x, y = np.linalg.cholesky(cov) @ rng.standard_normal(3), np.empty((n, 2))
    for i in range(n):
        y[i] = x[[0, 2]] + p[6:] * rng.standard_normal(2)
        x = phi[i] @ x + np.linalg.cholesky(q[i]) @ rng.standard_normal(3)
    y[rng.random(n) < 0.1] = np.nan
    return np.r_[0, np.cumsum(steps[:-1])], y


def b_fit(t, y, start=(1.0, 1, 0.5, 1, 1, 1, 0.5, 0.5)):
    """statsmodels' compiled filter, with one eigendecomposition for all steps."""
    from statsmodels.tsa.statespace.mlemodel import MLEModel

    steps = np.diff(t, append=t[-1] + 1)

    class Oscillator(MLEModel):
        transform_params, untransform_params = staticmethod(np.exp), staticmethod(np.log)

        def update(self, params, **options):
            p = super().update(params, **options)
            phi, q, cov = _b_steps(p, steps)
            self["transition"], self["state_cov"] = phi.transpose(1, 2, 0), q.transpose(1, 2, 0)
            self["obs_cov"] = np.diag(p[6:] ** 2)
            self.ssm.initialize_known(np.zeros(3), cov)

    model = Oscillator(y, k_states=3)
    model["design"], model["selection"] = np.eye(3)[[0, 2]], np.eye(3)
    fit = model.fit(np.array(start), disp=0, maxiter=200, cov_kwds={"approx_complex_step": False})
    return fit.params, fit.bse


# C: the fractional Ornstein-Uhlenbeck process with rate, Hurst index and scale unknown.


def _fgn_autocovariance(n, hurst):
    k = np.arange(n, dtype=float)
    return ((k + 1) ** (2 * hurst) + abs(k - 1) ** (2 * hurst)) / 2 - k ** (2 * hurst)


def c_data(seed, n=4096, h=0.05, truth=C_TRUTH, refine=64):
    (a, hurst, eps), m, fine = truth.values(), n * refine, h / refine
    column = _fgn_autocovariance(m + 1, hurst)
    root = np.sqrt(np.fft.rfft(np.r_[column, column[-2:0:-1]]).real)
    noise = np.fft.irfft(root * np.fft.rfft(np.random.default_rng(seed).standard_normal(2 * m)))[:m]
    path = signal.lfilter([np.exp(-a * fine / 2)], [1, -np.exp(-a * fine)], eps * fine**hurst * noise)
    return np.r_[0, path][::refine]


def c_fit(x, h=0.05, start=(0.5, 0.5, 0.5)):
    """The trapezoid likelihood through scipy's Levinson recursion, with numerical derivatives."""
    from scipy.linalg._solve_toeplitz import levinson  # the public call gives no determinant

    n = len(x) - 1

    def minus_loglik(u):
        a, hurst, eps = np.exp(u)
        r = eps**2 * h ** (2 * hurst) * _fgn_autocovariance(n, hurst)
        v = np.diff(x) + a * h * (x[1:] + x[:-1]) / 2
        reflection = levinson(np.r_[r[-2:0:-1], r[:-1]], r[1:].copy())[1][1:]
        logdet = n * np.log(r[0]) + np.arange(n - 1, 0, -1) @ np.log1p(-(reflection**2))
        return (logdet + v @ linalg.solve_toeplitz(r, v)) / 2 - n * np.log1p(a * h / 2)

    return _fit_in_logs(lambda u: (minus_loglik(u), _central(minus_loglik, u, 1e-5)), start)
