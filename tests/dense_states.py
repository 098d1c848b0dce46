"""States by conditioning one dense normal law. It shares no step with a Kalman filter.

dz = (drift z + forcing) dt + noise, with z(0) = mean + normal(cov) + flat d for a diffuse d.
"""

import numpy as np
from dense_linear import transition
from scipy import linalg


class Dense:
    def __init__(self, drift, diffusion, times, mean, cov, diffuse=(), forcing=None, slopes=None):
        """Row k of forcing and of its slopes in time applies to the step that starts at times[k]."""
        self.size = d = len(drift)
        n, eye = len(times), np.eye(d)
        forcing, slopes = (np.zeros((n, d)) if x is None else x for x in (forcing, slopes))
        whole = np.kron(np.eye(3, k=1), eye)
        whole[:d, :d] = drift
        means, flats, covs = [np.array(mean, float)], [eye[:, list(diffuse)]], np.zeros((n * d, n * d))
        covs[:d, :d] = cov
        for k, h in enumerate(np.diff(times), 1):
            phi, q = transition(np.array(drift, float), np.array(diffusion, float), h)
            means.append(linalg.expm(whole * h)[:d] @ np.r_[means[-1], forcing[k - 1], slopes[k - 1]])
            flats.append(phi @ flats[-1])
            now, before = slice(k * d, (k + 1) * d), slice((k - 1) * d, k * d)
            covs[now, : k * d] = phi @ covs[before, : k * d]
            covs[: k * d, now] = covs[now, : k * d].T
            covs[now, now] = phi @ covs[before, before] @ phi.T + q
        self.mean, self.flat, self.cov = np.concatenate(means), np.vstack(flats), covs
        self.weights, self.values, self.noises, self.rows = [], [], [], []

    def observe(self, row, weights, value, sd=0.0, since=None):
        """weights @ z at a row, or its change since another, is the value. NaN is no observation."""
        if not np.isnan(value):
            line = np.zeros((len(self.mean) // self.size, self.size))
            line[row] = weights
            if since is not None:
                line[since] -= weights
            for kept, item in zip(
                (self.weights, self.values, self.noises, self.rows),
                (line.ravel(), value, sd, row),
                strict=True,
            ):
                kept.append(item)

    def joint(self, until=np.inf):
        """The mean and the covariance of all rows, by kriging with the diffuse part as an unknown mean."""
        used = np.array(self.rows) <= until
        w, k = np.array(self.weights)[used], self.flat.shape[1]
        spread = w @ self.cov @ w.T + np.diag(np.array(self.noises)[used] ** 2)
        system = np.block([[spread, w @ self.flat], [(w @ self.flat).T, np.zeros((k, k))]])
        links = np.vstack([w @ self.cov, self.flat.T])
        solved = np.linalg.solve(system, links)
        mean = self.mean + solved[: len(w)].T @ (np.array(self.values)[used] - w @ self.mean)
        return mean, self.cov - links.T @ solved

    def smooth(self, until=np.inf):
        """Means and covariances by row."""
        (mean, cov), d = self.joint(until), self.size
        return mean.reshape(-1, d), np.einsum("titj->tij", cov.reshape(len(mean) // d, d, -1, d))

    def filter(self, first=0):
        laws = [[part[row] for part in self.smooth(row)] for row in range(first, len(self.mean) // self.size)]
        return tuple(map(np.array, zip(*laws, strict=True)))

    def innovations(self):
        """Without a diffuse part."""
        w = np.array(self.weights)
        root = np.linalg.cholesky(w @ self.cov @ w.T + np.diag(np.square(self.noises)))
        return linalg.solve_triangular(root, self.values - w @ self.mean, lower=True)
