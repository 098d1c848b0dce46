"""Slow, plain answers for the fractional family, to compare fast code against.

    dX = b(X, theta) dt + epsilon sigma(X) dB^H      (a geometric rough integral)

Paths are arrays of shape (n + 1, d) on a grid of step h. Functions of the state take and
return one point. Everything is dense: keep n under about 3,000.
"""

import numpy as np
from scipy import integrate, linalg, special


def fgn_covariance(hurst, n, h):
    k = np.arange(n, dtype=np.longdouble)
    column = ((k + 1) ** (2 * hurst) + abs(k - 1) ** (2 * hurst)) / 2 - k ** (2 * hurst)
    return linalg.toeplitz(column.astype(float) * h ** (2 * hurst))


def normal_loglik(values, covariance):
    root = np.linalg.cholesky(covariance)
    white = linalg.solve_triangular(root, values, lower=True)
    return float(-(white @ white + len(white) * np.log(2 * np.pi)) / 2 - np.log(root.diagonal()).sum())


def fgn_loglik(increments, hurst, h):
    return normal_loglik(increments, fgn_covariance(hurst, len(increments), h))


def fou_covariance(n, h, rate, epsilon, hurst):
    """Of x[k + 1] - exp(-rate h) x[k], which is stationary whatever the start. It needs rate * h >= 0.05."""

    def bend(s, z):
        return np.exp(-s) * ((z + s) ** (2 * hurst) + abs(z - s) ** (2 * hurst) - 2 * z ** (2 * hurst))

    def stationary(z):  # the stationary autocovariance at lag z / rate, for rate = epsilon = 1
        options = {"points": [min(z, 44)], "epsabs": 1e-13, "epsrel": 1e-13, "limit": 200}
        return integrate.quad(bend, 0, 45, args=(z,), **options)[0] / 4

    phi = np.exp(-rate * h)
    rho = np.array([stationary(rate * h * abs(k)) for k in range(-1, n + 1)])
    column = (1 + phi**2) * rho[1:-1] - phi * (rho[2:] + rho[:-2])
    return linalg.toeplitz(column * epsilon**2 / rate ** (2 * hurst))


def fou_loglik(x, h, rate, mean, epsilon, hurst):
    """Exact log-density of x[1:] given x[0] for dX = rate (mean - X) dt + epsilon dB^H.

    The mean may be an array, with a value for each step.
    """
    noise = x[1:] - mean - np.exp(-rate * h) * (x[:-1] - mean)
    return normal_loglik(noise, fou_covariance(len(noise), h, rate, epsilon, hurst))


def lamperti_increments(sigma, x):
    """The integral of sigma^-1 along each chord. Commuting columns make it path-independent."""

    def slope(u, p, q):
        return np.linalg.solve(sigma(p + u * (q - p)), q - p)

    return np.array(
        [
            integrate.quad_vec(slope, 0, 1, epsrel=1e-12, args=chord)[0]
            for chord in zip(x[:-1], x[1:], strict=True)
        ]
    )


def _jacobian(function, point):
    """Complex-step derivative: the function must be analytic, so write abs(x) as sqrt(x * x)."""
    return np.array([function(point + 1e-30j * e).imag / 1e-30 for e in np.eye(len(point))]).T


def loglik(drift, sigma, x, h, hurst, epsilon, weight=0.5):
    """Log-density of x[1:] given x[0].

    In Lamperti coordinates, with g = sigma^-1 b, one step is
        increment = h ((1 - weight) g(before) + weight g(after)) + epsilon * fractional noise.
    weight 0.5 is the trapezoid rule and 0 the left-point rule. The sum of log-determinants
    turns the density of the noise into the density of the data.
    """
    d = x.shape[1]

    def g(point):
        return np.linalg.solve(sigma(point), drift(point))

    values = np.array([g(point) for point in x])
    mean = h * ((1 - weight) * values[:-1] + weight * values[1:])
    noise = (lamperti_increments(sigma, x) - mean) / epsilon
    change = [(np.linalg.inv(sigma(p)) - weight * h * _jacobian(g, p)) / epsilon for p in x[1:]]
    hursts = np.broadcast_to(hurst, d)
    return sum(fgn_loglik(noise[:, i], hursts[i], h) for i in range(d)) + float(
        np.linalg.slogdet(change)[1].sum()
    )


def q_function(g_of_time, hurst, t):
    """Q_H(t) for epsilon = 1 and H < 1/2: a weighted Riemann-Liouville integral of g."""
    order, gamma = 0.5 - hurst, special.gamma
    d_h = np.sqrt(2 * hurst * gamma(1.5 - hurst) * gamma(hurst + 0.5) / gamma(2 - 2 * hurst))
    inner = integrate.quad(g_of_time, 0, t, weight="alg", wvar=(order, order - 1))[0]
    return t**-order * inner / (gamma(order) * d_h)


def gamma_h(drift, sigma, theta, x0, horizon, hurst):
    """The small-noise information Gamma_H, for H < 1/2. drift takes (point, theta)."""
    theta, d = np.asarray(theta, float), len(x0)
    path = integrate.solve_ivp(
        lambda _, p: drift(p, theta), (0, horizon), x0, dense_output=True, rtol=1e-10, atol=1e-12
    ).sol

    def slope(s):
        return np.linalg.solve(sigma(path(s)), _jacobian(lambda v: drift(path(s), v), theta))

    nodes, weights = np.polynomial.legendre.leggauss(40)
    total = np.zeros((len(theta), len(theta)))
    for i, hurst_i in enumerate(np.broadcast_to(hurst, d)):
        for u, w in zip((nodes + 1) / 2, weights, strict=True):  # t = horizon u^2 smooths the start
            t = horizon * u * u
            q = [q_function(lambda s, i=i, j=j: slope(s)[i, j], hurst_i, t) for j in range(len(theta))]
            total += w * horizon * u * np.outer(q, q)
    return total


def fou_autocovariance(lag, rate, hurst):
    """Of the stationary solution of dX = -rate X dt + dB^H."""
    z, p = rate * np.abs(np.asarray(lag, float)), 2 * hurst + 1
    near, far = np.minimum(z, 30), np.maximum(z, 30)
    above = np.exp(near) * special.gammaincc(p, near) * special.gamma(p)
    below = np.exp(-near) * (special.gamma(p) + near**p / p * special.hyp1f1(p, p + 1, near))
    series = sum(special.poch(p - 2 * k, 2 * k) * far ** (p - 1 - 2 * k) for k in range(1, 13)) / 2
    return np.where(z < 30, (above + below - 2 * near ** (p - 1)) / 4, series) / rate ** (p - 1)


def uneven_covariance(times, rate, hurst):
    """Of x[k + 1] - exp(-rate h[k]) x[k] at any times, for a unit noise. The rate may be 0."""
    lags, which = np.unique(abs(times - times[:, None]), return_inverse=True)
    levels = (fou_autocovariance(lags, rate, hurst) if rate else -(lags ** (2 * hurst)) / 2)[which]
    kept = np.exp(-rate * np.diff(times))
    rows = levels[1:] - kept[:, None] * levels[:-1]
    return rows[:, 1:] - kept * rows[:, :-1]


def uneven_fou_loglik(x, times, rate, mean, epsilon, hurst):
    noise = x[1:] - mean - np.exp(-rate * np.diff(times)) * (x[:-1] - mean)
    return normal_loglik(noise, epsilon**2 * uneven_covariance(times, rate, hurst))


def uneven_fou_path(times, rate, mean, epsilon, hurst, rng):
    """An exact path from the mean."""
    noise = (
        epsilon * np.linalg.cholesky(uneven_covariance(times, rate, hurst)) @ rng.normal(size=len(times) - 1)
    )
    path = [0.0]
    for kept, step in zip(np.exp(-rate * np.diff(times)), noise, strict=True):
        path.append(kept * path[-1] + step)
    return mean + np.array(path)
