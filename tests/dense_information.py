"""The Fisher information of a short design, slowly and plainly, for any model.

Only the reading of the equations is shared with the package. Derivatives are by complex steps.
"""

import numpy as np
import sympy
from scipy import linalg

from symssm.families.linear.algebra import linear_system
from symssm.symbolic.expressions import Scope

STEP = 1e-30


def _function(scope, matrix):
    found = sympy.lambdify([scope.parameters, scope.inputs, scope.states], matrix, dummify=True)
    still = np.zeros(len(scope.states))
    return lambda theta, u, x=still: np.array(found(theta, u, x), dtype=complex).reshape(matrix.shape)


class DenseLaw:
    """The normal law of all rows at once. `inputs` has a row for each time, held until the next."""

    def __init__(self, spec, kinds, dt, inputs, x0=None):
        system = linear_system(spec)
        self.parts = {k: _function(system.scope, v) for k, v in vars(system).items() if k != "scope"}
        self.kinds, self.dt, self.inputs, self.hold = np.array(kinds), dt, inputs, spec.hold
        self.x0 = None if x0 is None else np.array(x0, dtype=float)

    def whole(self, theta):
        """The mean, the covariance, and the mean's slopes in the diffuse start."""
        at = {name: [part(theta, u) for u in self.inputs] for name, part in self.parts.items()}
        a, b, h = at["drift"][0], at["loading"][0], at["design"][0]
        d, rows, zero = len(a), len(self.inputs), np.zeros_like(a)
        loan = linalg.expm(np.block([[-a, b @ b.T], [zero, a.T]]) * self.dt)
        f, q = loan[d:, d:].T, loan[d:, d:].T @ loan[:d, d:]
        holds = linalg.expm(np.block([[a, np.eye(d), zero], [zero, zero, np.eye(d)], [zero] * 3]) * self.dt)
        mean, cov = self._start(a, b, at)
        means, covs, forcing = [mean], [cov], at["forcing"]
        for before, after in zip(forcing, forcing[1:], strict=False):
            ramp = holds[:d, 2 * d :] @ (after - before) / self.dt * (self.hold == "linear")
            means.append(f @ means[-1] + holds[:d, d : 2 * d] @ before + ramp)
            covs.append(f @ covs[-1] @ f.T + q)
        views = [h @ np.linalg.matrix_power(f, k) for k in range(rows)]
        lower = lambda i, j: views[i - j] @ covs[j] @ h.T  # noqa: E731
        covariance = np.block(
            [[lower(i, j) if i >= j else lower(j, i).T for j in range(rows)] for i in range(rows)]
        )
        covariance += linalg.block_diag(*(e @ e.T for e in at["errors"]))
        mean = np.vstack([h @ m + g for m, g in zip(means, at["offset"], strict=True)])[:, 0]
        return mean, covariance, np.vstack(views)[:, self.kinds == "diffuse"]

    def _start(self, a, b, at):
        mean, cov = at["start_mean"][0], at["start_loading"][0] @ at["start_loading"][0].T
        own = settled = self.kinds == "stationary"
        for _ in a:
            settled = settled | (a[settled] != 0).any(axis=0)
        if own.any():
            inner, one, kept = a[np.ix_(settled, settled)], np.eye(settled.sum()), own[settled]
            flat = np.linalg.solve(
                np.kron(inner, one) + np.kron(one, inner), -(b[settled] @ b[settled].T).ravel()
            )
            cov[np.ix_(own, own)] = flat.reshape(one.shape)[np.ix_(kept, kept)]
            mean[own] = np.linalg.solve(inner, -at["forcing"][0][settled])[kept]
        given = np.isin(self.kinds, ["diffuse", "known"])
        mean[given, 0], cov[given], cov[:, given] = self._first(a, at["forcing"][0])[given], 0, 0
        return mean, cov

    def _first(self, a, forcing):
        """x0, or else the equilibrium of the states that decay. It has no derivatives."""
        first, decays = np.zeros(len(a)), a.diagonal() != 0
        first[decays] = np.linalg.solve(a[np.ix_(decays, decays)].real, -forcing[decays, 0].real)
        return first if self.x0 is None else self.x0

    def whitened_slopes(self, theta):
        """A matrix with a row for each parameter, whose product with its transpose is the information."""
        expected, covariance, slopes = (part.real for part in self.whole(theta))
        pins = []
        for i in range(len(slopes) if slopes.size else 0):
            pins += [i] * int(np.linalg.matrix_rank(slopes[[*pins, i]], tol=1e-9) > len(pins))
        rest = [i for i in range(len(expected)) if i not in pins and covariance[i, i] > 0]
        columns = linalg.qr(slopes[pins], pivoting=True)[2][: len(pins)] if pins else []

        def conditional(theta):
            mean, covariance, slopes = self.whole(theta)
            gain = slopes[rest][:, columns] @ np.linalg.inv(slopes[pins][:, columns])
            contrast = np.eye(len(mean))[rest] - gain @ np.eye(len(mean))[pins]
            return contrast @ mean + gain @ expected[pins], contrast @ covariance @ contrast.T

        white = np.linalg.inv(np.linalg.cholesky(conditional(theta)[1].real))
        laws = [conditional(theta + 1j * STEP * unit) for unit in np.eye(len(theta))]
        return (
            np.array([np.r_[white @ m.imag, (white @ c.imag @ white.T).ravel() / 2**0.5] for m, c in laws])
            / STEP
        )

    def information(self, theta):
        slopes = self.whitened_slopes(np.asarray(theta, dtype=float))
        return slopes @ slopes.T


def fractional_slopes(spec, theta, states, inputs, dt=0.3):
    """Likewise for Euler's scheme along one path, whose steps are jointly normal given the states."""
    scope, lags = Scope(spec), np.arange(len(states))
    drift = _function(scope, scope.column([state.drift for state in spec.states]))
    sigma = _function(
        scope, scope.expression(spec.epsilon) * scope.loadings([s.noise for s in spec.states], spec.noises)
    )
    hurst = _function(scope, scope.column([index for _, index in spec.hurst]))

    def law(theta):
        mean = dt * np.vstack([drift(theta, u, x) for u, x in zip(inputs, states, strict=True)])[:, 0]
        loadings = np.array([sigma(theta, u, x) for u, x in zip(inputs, states, strict=True)])
        covariance = 0
        for j, index in enumerate(hurst(theta, inputs[0])[:, 0]):
            power = lambda k: (dt * abs(k) + 1e-300) ** (2 * index)  # noqa: B023, E731
            column = (power(lags + 1) + power(lags - 1)) / 2 - power(lags)
            spread = linalg.block_diag(*loadings[:, :, j, None])
            covariance = covariance + spread @ linalg.toeplitz(column, column) @ spread.T
        return mean, covariance

    white = np.linalg.inv(np.linalg.cholesky(law(theta)[1].real))
    laws = [law(theta + 1j * STEP * unit) for unit in np.eye(len(theta))]
    return (
        np.array([np.r_[white @ m.imag, (white @ c.imag @ white.T).ravel() / 2**0.5] for m, c in laws]) / STEP
    )


def random_model(rng):
    """The text of a small linear model with random zeros, noises, outputs, inputs and starts."""
    names = (f"p{i}" for i in range(100))
    states, lines = [f"X{i}" for i in range(rng.integers(1, 4))], []

    def some(terms, chance):
        weights = (next(names) if rng.random() < 0.7 else "0.7" for _ in terms)
        return "".join(
            f" + {w}*{term}" for w, term in zip(weights, terms, strict=True) if rng.random() < chance
        )

    def signal(state):
        return state + some([other for other in states if other != state], 0.4) + some(["1", "u"], 0.2)

    for i, state in enumerate(states):
        walks = rng.random() < 0.2
        drift = "0" if walks else f"-(2 + {next(names)})*{state}"
        drift += some([f"{other}/2" for other in states[:i]], 0.5) + some(["1", "u"], 0.25)
        lines.append(f"d{state} = ({drift})*dt{some([f'dW{i}'], 0.85)}{some(['dW0'][:i], 0.3)}")
        start = rng.choice(["", "", "", "~ Diffuse", f"= {next(names)}", f"~ Normal(1, {next(names)})"])
        lines += [f"{state}(0) {start}"] * bool(start)
    integrated = bool(rng.random() < 0.4)
    lines.append(
        f"dY = ({signal(states[-1])})*dt + r*dW9" if integrated else f"y ~ Normal({signal(states[-1])}, r)"
    )
    lines += [f"z ~ Normal({signal('X0')}, s)"] * bool(rng.random() < 0.4)
    inputs, hold = ["u"] * any("*u" in line for line in lines), rng.choice(["step", "linear"])
    return f"equations = {lines}\nobserved = {['Y'] * integrated}\ninputs = {inputs}\nhold = '{hold}'"
