"""Linear fits of many sizes, beside statsmodels, celerite2 and a hand-written JAX scan.

    python benchmarks/peers.py [--only "12 states"]

Times are processor seconds on one thread, from an empty cache. symssm gets no start values, and its time
includes the standard errors. Each peer starts near the truth, finds only the estimates, and is timed after
any compiling. "one climb" is symssm from that same start, with no search. "gap" is symssm's maximum less
the peer's. Peers come with `pip install ".[benchmark]"`.
"""

import os

os.environ.update(SYMSSM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SYMSSM_QUIET="1")
os.environ.update(JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_cpu_multi_thread_eigen=false")

import argparse
import functools
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numba
import numpy as np
import pandas as pd
from scipy import linalg, optimize

import symssm

STEP = 0.2
NEAR = 1.2  # the peers start at this multiple of the truth
AGREEMENT = 0.01  # in log-likelihood
PATIENCE = 20  # seconds; a peer is spared a record that would take it longer


@dataclass(frozen=True)
class Shape:
    """Ornstein-Uhlenbeck states seen as one sum, or a chain in which every second state is seen."""

    states: int
    chain: bool = False
    noisy: bool = True

    @property
    def design(self):
        return np.eye(self.states)[1::2] if self.chain else np.ones((1, self.states))

    @property
    def truth(self):
        k = np.arange(self.states)
        rates = 0.9 + 0.7 * (k % 2) + 0.05 * k if self.chain else 2.0 / 12.0**k
        scales = 1.5 - 0.8 * (k % 2) if self.chain else np.sqrt(rates)
        return np.concatenate([rates, scales, np.full(len(self.design) * self.noisy, 0.3)])

    def __str__(self):
        return f"{self.states} state{'s' * (self.states > 1)}, {len(self.truth)} parameters"

    def text(self):
        lines = [
            f"dx{i} = (-a{i}*x{i}{f' + x{i - 1}' * (self.chain and i > 0)})*dt + b{i}*dW{i}"
            for i in range(self.states)
        ]
        for j, row in enumerate(self.design):
            mean = " + ".join(f"x{i}" for i in np.flatnonzero(row))
            lines.append(f"y{j} ~ Normal({mean}, {f's{j}' if self.noisy else 0})")
        counts = {"a": self.states, "b": self.states, "s": len(self.design) * self.noisy}
        bounds = [f"{letter}{i} = {{ min = 0 }}" for letter, count in counts.items() for i in range(count)]
        return "\n".join(['equations = """', *lines, '"""', "[parameters]", *bounds])

    def split(self, theta):
        k = self.states
        return theta[:k], theta[k : 2 * k], theta[2 * k :] if self.noisy else np.zeros(1)

    def matrices(self, theta, steps, xp=np, expm=linalg.expm):
        """Each step's transition and noise, the stationary covariance, and the measurements' variances."""
        (a, b, s), eye = self.split(theta), np.eye(self.states)
        if self.chain:
            drift = np.eye(self.states, k=-1) - xp.diag(a)
            lyapunov = xp.kron(drift, eye) + xp.kron(eye, drift)
            settled = xp.linalg.solve(lyapunov, -xp.diag(b * b).ravel()).reshape(eye.shape)
            moves = expm(drift * steps[:, None, None])
            return moves, settled - moves @ settled @ moves.swapaxes(1, 2), settled, s * s
        decay, variance = xp.exp(-a * steps[:, None, None]), b * b / (2 * a)
        return eye * decay, eye * variance * (1 - decay**2), eye * variance, s * s


@dataclass
class Record:
    times: np.ndarray
    steps: np.ndarray  # after each row, or just one if they are even
    y: np.ndarray

    def frame(self):
        return pd.DataFrame({"t": self.times, **{f"y{j}": column for j, column in enumerate(self.y.T)}})


@numba.njit
def walk(moves, shocks, first):
    x = np.zeros_like(shocks)
    x[0] = first
    for i in range(len(x) - 1):
        x[i + 1] = shocks[i] + (moves[i % len(moves)] * x[i]).sum(axis=1)
    return x


def simulate(shape, n, even, seed):
    rng = np.random.default_rng([seed, n])
    steps = np.array([STEP]) if even else STEP * rng.uniform(0.1, 1.9, n)
    times = STEP * np.arange(n) if even else np.cumsum(steps) - steps
    moves, noises, settled, errors = shape.matrices(shape.truth, steps)
    shocks = (np.linalg.cholesky(noises) @ rng.standard_normal((n, shape.states, 1)))[..., 0]
    x = walk(moves, shocks, np.linalg.cholesky(settled) @ rng.standard_normal(shape.states))
    return Record(times, steps, x @ shape.design.T + np.sqrt(errors) * rng.standard_normal((n, len(errors))))


# Each peer gives a function from a record to its highest log-likelihood, by L-BFGS in the logarithms.


def climb(cost, shape, n, jac):
    """The cost is for one row, which keeps the first steps short. It stops when a step gains about 1e-4."""
    options = {"ftol": 1e-4 / n / len(shape.design), "gtol": 1e-3 / n}
    return (
        -n
        * optimize.minimize(cost, np.log(NEAR * shape.truth), jac=jac, method="L-BFGS-B", options=options).fun
    )


def with_statsmodels(shape):
    from statsmodels.tsa.statespace.kalman_filter import MEMORY_CONSERVE, KalmanFilter

    def fit(record):
        kalman = KalmanFilter(len(shape.design), shape.states, conserve_memory=MEMORY_CONSERVE)
        kalman.bind(record.y)
        kalman["design"], kalman["selection"] = shape.design, np.eye(shape.states)

        def cost(logs):
            moves, noises, settled, errors = shape.matrices(np.exp(logs), record.steps)
            kalman["transition"], kalman["state_cov"] = moves.transpose(1, 2, 0), noises.transpose(1, 2, 0)
            kalman["obs_cov"] = np.diag(errors)
            kalman.initialize_known(np.zeros(shape.states), settled)
            return -kalman.loglike() / len(record.y)

        return climb(cost, shape, len(record.y), jac=None)

    return fit


def with_celerite2(shape):
    from celerite2 import GaussianProcess, terms

    def fit(record):
        y = record.y[:, 0].copy()

        def cost(logs):
            a, b, s = shape.split(np.exp(logs))
            parts = [terms.RealTerm(a=q * q / (2 * rate), c=rate) for rate, q in zip(a, b, strict=True)]
            kernel = sum(parts[1:], parts[0])
            process = GaussianProcess(kernel, t=record.times, diag=s[0] ** 2, check_sorted=False, quiet=True)
            return -process.log_likelihood(y) / len(y)

        return climb(cost, shape, len(y), jac=None)

    return fit


def with_jax(shape):
    import jax
    from jax import numpy as jnp

    def product(left, right):  # written out, so that small matrices fuse into the loop
        return (left[:, :, None] * right).sum(axis=1)

    @jax.jit
    @jax.value_and_grad
    def cost(logs, steps, y):
        moves, noises, settled, errors = shape.matrices(jnp.exp(logs), steps, jnp, jax.scipy.linalg.expm)

        def step(state, row):
            (mean, cov), total = state, 0.0
            seen, move, noise = row if len(steps) > 1 else (row, moves[0], noises[0])
            for j, c in enumerate(shape.design):
                cross = (cov * c).sum(axis=1)
                variance, error = (c * cross).sum() + errors[j], seen[j] - (c * mean).sum()
                mean, cov = mean + cross * error / variance, cov - jnp.outer(cross, cross) / variance
                total += jnp.log(2 * np.pi * variance) + error**2 / variance
            return ((move * mean).sum(axis=1), product(product(move, cov), move.T) + noise), total

        rows = (y, moves, noises) if len(steps) > 1 else y
        return jax.lax.scan(step, (jnp.zeros(shape.states), settled), rows)[1].mean() / 2

    def fit(record):
        steps, y = jnp.asarray(record.steps), jnp.asarray(record.y)
        return climb(lambda logs: jax.device_get(cost(logs, steps, y)), shape, len(y), jac=True)

    return fit


PEERS = {"statsmodels": with_statsmodels, "celerite2": with_celerite2, "jax": with_jax}

# A shape, whether its steps are even, and the lengths.
SWEEP = [
    (Shape(1), True, [100, 1000, 10**5, 10**6, 10**7]),
    (Shape(1), False, [100, 10**4, 10**6]),
    (Shape(1, noisy=False), True, [100, 10**4, 10**6]),
    (Shape(2), True, [300, 10**4, 10**6]),
    (Shape(2), False, [300, 10**4, 10**5]),
    (Shape(4, chain=True), True, [300, 3000, 10**5]),
    (Shape(6, chain=True), True, [300, 10**4]),
    (Shape(12, chain=True), True, [300, 3000]),
]


def timed(function, *arguments):
    """The processor time of a call, with that of any process it starts, and its result."""

    def clock():
        return time.process_time() + os.times().children_user + os.times().children_system

    began, result = clock(), function(*arguments)
    return clock() - began, result


def typical(function, cases):
    """The median time over the cases, and the result of each."""
    times, results = zip(*(timed(function, case) for case in cases), strict=True)
    return statistics.median(times), np.array(results)


def in_python(model, frame, **options):
    fit = model.fit(frame, **options)
    return fit.loglik if fit.converged and fit.stderr.notna().any() else np.nan


def by_command(shape, frame, folder, cache):
    """The time of `symssm fit` on a text file, and its log-likelihood."""
    Path(folder, "model.toml").write_text(shape.text())
    frame.to_csv(Path(folder, "data.csv"), index=False)
    command = [sys.executable, "-m", "symssm", "fit", "model.toml", "data.csv", "--json"]
    env = {**os.environ, "SYMSSM_CACHE_DIR": str(Path(folder, cache))}
    seconds, done = timed(lambda: subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE))
    return seconds, json.loads(done.stdout)["loglik"]


@functools.cache
def peer(name, shape):
    applies = importlib.util.find_spec(name) and not (name == "celerite2" and shape.chain)
    return PEERS[name](shape) if applies else None


def row(shape, even, n, folder, paces):
    """Print one row, and return what is wrong with it."""
    records = [simulate(shape, n, even, seed) for seed in range(3 if n * len(shape.truth) <= 10**4 else 1)]
    frames = [record.frame() for record in records]
    model = symssm.loads(shape.text())
    fit, start = (
        functools.partial(in_python, model),
        dict(zip(model.parameters, NEAR * shape.truth, strict=True)),
    )
    first, _ = timed(fit, frames[0])
    ours, maxima = typical(fit, frames)
    single, _ = typical(functools.partial(fit, start=start, restarts=False), frames * (3 // len(frames)))
    command, loglik = by_command(shape, frames[0], folder, "cache")
    short = []
    faults = [] if np.isfinite(maxima).all() else ["did not converge"]
    faults += ["the command differs"] * bool(abs(loglik - maxima[0]) > AGREEMENT)
    line = f"{shape!s:26}{'even' if even else 'uneven':7}{n:9}"
    line += f"{first:8.2f}{ours:9.4f}{single:10.4f}{command:9.2f}"
    for name in PEERS:
        if not (other := peer(name, shape)) or n * paces.get((name, shape, even), 0) > PATIENCE:
            line += f"{'-':>13}{'':9}"
            continue
        other(records[0] if name == "jax" else simulate(shape, 100, even, 0))  # JAX compiles for each length
        theirs, found = typical(other, records)
        gap = min(maxima - found) if min(maxima - found) < -AGREEMENT else max(maxima - found, key=abs)
        line += f"{theirs / ours:12.1f}x{gap:9.3f}"
        faults += [f"{name} is faster"] * (theirs < ours) + [f"{name} is higher"] * bool(gap < -AGREEMENT)
        paces[name, shape, even] = theirs / n
        short += [f"({name} stopped short)"] * bool(gap > AGREEMENT)
    print(line, *faults, *short, sep="  ", flush=True)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help="the models whose label starts with this")
    options = parser.parse_args()
    rows = [
        (shape, even, n)
        for shape, even, lengths in SWEEP
        for n in lengths
        if str(shape).startswith(options.only)
    ]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYMSSM_CACHE_DIR"] = str(Path(folder, "cache"))
        print("first: with any compiling. warm: the same call again. Peers: their time over the warm one.")
        peers = "".join(f"{name:>13}{'gap':>9}" for name in PEERS)
        ours = f"{'n':>9}{'first':>8}{'warm':>9}{'one climb':>10}{'command':>9}"
        print(f"{'model':26}{'steps':7}{ours}{peers}")
        paces = {}  # seconds for each row, on the last record of a kind
        faults = [fault for each in rows for fault in row(*each, folder, paces)]
        shapes = [shape for shape, _, _ in rows]
        for number, shape in enumerate(dict.fromkeys([shapes[0], shapes[-1]])):
            seconds, _ = by_command(shape, simulate(shape, 1000, True, 0).frame(), folder, f"empty{number}")
            print(f"the command on an empty cache, {shape}: {seconds:.1f} s", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
