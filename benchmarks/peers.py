"""Linear fits of many sizes, beside statsmodels, celerite2 and a hand-written JAX scan.

    python benchmarks/peers.py [--only "12 states"] [--steps even] [--rows 100 1e5] [--peers jax]

Times are processor seconds on one thread. symssm gets no start values, and its time includes the standard
errors. Each peer starts near the truth, finds only the estimates, and is timed after any compiling. JAX is
tuned as in jax_baselines.py, and runs in the faster of forward and reverse mode. "one climb" is symssm from
the peers' start, with no search. "gap" is symssm's maximum less the peer's. The cache starts empty, unless
SYMSSM_CACHE_DIR names one. Peers come with `pip install ".[benchmark]"`.
"""

import os

os.environ.update(SYMSSM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SYMSSM_QUIET="1")

import argparse
import functools
import importlib.util
import json
import re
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
FOREVER = 250.0  # a step after which the slowest state keeps 1e-18 of its past
AGREEMENT = 0.01  # in log-likelihood


@dataclass(frozen=True)
class Shape:
    """Ornstein-Uhlenbeck states seen as one sum, or a chain in which every second state is seen."""

    states: int
    chain: bool = False
    noisy: bool = True
    outputs: int = 1  # if more, each sees the states with other known weights
    gaps: bool = False  # a fifth of the values are missing
    bars: bool = False  # each row has a known error, beside the unknown one
    driven: bool = False  # by an input to the first state
    length: int = 0  # of each series of a panel

    @property
    def design(self):
        if self.outputs > 1:
            return np.cos(np.arange(1, self.outputs + 1)[:, None] * np.arange(1, self.states + 1)).round(2)
        return np.eye(self.states)[1::2] if self.chain else np.ones((1, self.states))

    @property
    def truth(self):
        k = np.arange(self.states)
        rates = 0.9 + 0.7 * (k % 2) + 0.05 * k if self.chain else 2.0 / 12.0**k
        scales = 1.5 - 0.8 * (k % 2) if self.chain else np.sqrt(rates)
        return np.concatenate(
            [rates, scales, np.full(len(self.design) * self.noisy, 0.3), [1.5] * self.driven]
        )

    def __str__(self):
        extras = {"gaps": self.gaps, "error bars": self.bars, "an input": self.driven, "a panel": self.length}
        extras[f"{self.outputs} outputs"] = self.outputs > 1
        sizes = f"{self.states} state{'s' * (self.states > 1)}, {len(self.truth)} parameters"
        return ", ".join([sizes, *(name for name, has in extras.items() if has)])

    def text(self):
        """An input or a panel would change symssm's default start, and so its likelihood."""
        pushes = [" + c*u" * self.driven, *(f" + x{i}" * self.chain for i in range(self.states - 1))]
        lines = [f"dx{i} = (-a{i}*x{i}{push})*dt + b{i}*dW{i}" for i, push in enumerate(pushes)]
        for j, row in enumerate(self.design):
            mean = " + ".join(f"{row[i]}*" * bool(row[i] != 1) + f"x{i}" for i in np.flatnonzero(row))
            sd = f"sqrt(s{j}^2 + e^2)" if self.bars else f"s{j}" if self.noisy else 0
            lines.append(f"y{j} ~ Normal({mean}, {sd})")
        lines += [f"x{i}(0) ~ Stationary" for i in range(self.states) if self.driven or self.length]
        bounds = [f"{name} = {{ min = 0 }}" for name in self.names]
        inputs = ["u"] * self.driven + ["e"] * self.bars
        return "\n".join([f"inputs = {inputs}", 'equations = """', *lines, '"""', "[parameters]", *bounds])

    @property
    def names(self):
        counts = {"a": self.states, "b": self.states, "s": len(self.design) * self.noisy}
        return [f"{letter}{i}" for letter, count in counts.items() for i in range(count)] + [
            "c"
        ] * self.driven

    def split(self, theta):
        k = self.states
        return theta[:k], theta[k : 2 * k], theta[2 * k :][: len(self.design)] if self.noisy else np.zeros(1)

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

    def pushes(self, theta, moves, u):
        """The input's effect over the step after each row, and the mean at which the states start."""
        rests = theta[-1] / theta[0] * u[:, None] * np.eye(self.states)[0]
        return (1 - moves[:, 0, :1]) * rests, rests[0]


@dataclass
class Record:
    shape: Shape
    times: np.ndarray
    steps: np.ndarray  # after each row, or just one if they are even
    y: np.ndarray
    u: np.ndarray
    bars: np.ndarray

    def frame(self):
        shape, columns = self.shape, {"t": self.times, **{f"y{j}": each for j, each in enumerate(self.y.T)}}
        columns |= ({"u": self.u} if shape.driven else {}) | ({"e": self.bars} if shape.bars else {})
        return pd.DataFrame(
            columns | ({"id": np.arange(len(self.y)) // shape.length} if shape.length else {})
        )


@numba.njit
def walk(moves, shocks, first):
    x = np.zeros_like(shocks)
    x[0] = first
    for i in range(len(x) - 1):
        x[i + 1] = shocks[i] + (moves[i % len(moves)] * x[i]).sum(axis=1)
    return x


def simulate(shape, n, even, seed):
    """A panel is one record, in which a very long step parts each series from the next."""
    rng = np.random.default_rng([seed, n])
    steps = np.array([STEP]) if even else STEP * rng.uniform(0.1, 1.9, n)
    if shape.length:
        steps[shape.length - 1 :: shape.length] = FOREVER
    times = STEP * np.arange(n) if even else np.cumsum(steps) - steps
    moves, noises, settled, errors = shape.matrices(shape.truth, steps)
    shocks = (np.linalg.cholesky(noises) @ rng.standard_normal((n, shape.states, 1)))[..., 0]
    first, normals = (
        np.linalg.cholesky(settled) @ rng.standard_normal(shape.states),
        rng.standard_normal((n, len(errors))),
    )
    u, bars = (
        np.repeat(rng.uniform(0, 2, n // 10 + 1), 10)[:n] * shape.driven,
        rng.uniform(0.1, 0.4, n) * shape.bars,
    )
    if shape.driven:
        pushes, mean = shape.pushes(shape.truth, moves, u)
        shocks, first = shocks + pushes, first + mean
    y = walk(moves, shocks, first) @ shape.design.T + np.sqrt(errors + bars[:, None] ** 2) * normals
    if shape.gaps:
        y[rng.random(y.shape) < 0.2] = np.nan
    return Record(shape, times, steps, y, u, bars)


# Each peer gives a function from a record like the example to its highest log-likelihood, by L-BFGS in the
# logarithms.


def optimise(cost, shape, n, jac):
    """The cost is for one row, which keeps the first steps short. It stops when a step gains about 1e-4."""
    options = {"ftol": 1e-4 / n / len(shape.design), "gtol": 1e-3 / n}
    return (
        -n
        * optimize.minimize(cost, np.log(NEAR * shape.truth), jac=jac, method="L-BFGS-B", options=options).fun
    )


def with_statsmodels(shape, example):
    from statsmodels.tsa.statespace.kalman_filter import MEMORY_CONSERVE, KalmanFilter

    def fit(record):
        kalman = KalmanFilter(len(shape.design), shape.states, conserve_memory=MEMORY_CONSERVE)
        kalman.bind(record.y)
        kalman["design"], kalman["selection"] = shape.design, np.eye(shape.states)

        def cost(logs):
            moves, noises, settled, errors = shape.matrices(np.exp(logs), record.steps)
            kalman["transition"], kalman["state_cov"] = moves.transpose(1, 2, 0), noises.transpose(1, 2, 0)
            kalman["obs_cov"] = (errors + record.bars**2)[None, None] if shape.bars else np.diag(errors)
            mean = np.zeros(shape.states)
            if shape.driven:
                pushes, mean = shape.pushes(np.exp(logs), moves, record.u)
                kalman["state_intercept"] = pushes.T
            kalman.initialize_known(mean, settled)
            return -kalman.loglike() / len(record.y)

        return optimise(cost, shape, len(record.y), jac=None)

    return fit


def with_celerite2(shape, example):
    from celerite2 import GaussianProcess, terms

    def fit(record):
        seen = ~np.isnan(record.y[:, 0])
        y, times, known = record.y[seen, 0], record.times[seen], record.bars[seen] ** 2 if shape.bars else 0

        def cost(logs):
            a, b, s = shape.split(np.exp(logs))
            parts = [terms.RealTerm(a=q * q / (2 * rate), c=rate) for rate, q in zip(a, b, strict=True)]
            kernel = sum(parts[1:], parts[0])
            process = GaussianProcess(kernel, t=times, diag=s[0] ** 2 + known, check_sorted=False, quiet=True)
            return -process.log_likelihood(y) / len(y)

        return optimise(cost, shape, len(y), jac=None)

    return fit


def with_jax(shape, example):
    from jax_baselines import faster, gradients, jax, jnp

    def product(left, right):  # this fuses into the loop, and for 12 states is twice as fast as @
        return (left[:, :, None] * right).sum(axis=1)

    def weighted(c, x):
        return sum(x[i] if c[i] == 1 else c[i] * x[i] for i in np.flatnonzero(c))

    def of_series(logs, given):
        steps = given.get("steps", example.steps)
        moves, noises, settled, errors = shape.matrices(jnp.exp(logs), steps, jnp, jax.scipy.linalg.expm)
        rows, start = (
            dict(given) | ({"move": moves, "noise": noises} if len(steps) > 1 else {}),
            np.zeros(shape.states),
        )
        if shape.driven:
            rows["push"], start = shape.pushes(jnp.exp(logs), moves, given["u"])

        def step(state, row):
            (mean, cov), total = state, 0.0
            for j, c in enumerate(shape.design):
                cross, seen = weighted(c, cov), row["seen"][j] if shape.gaps else 1
                variance = weighted(c, cross) + errors[j] + row.get("known", 0)
                error, gain = row["y"][j] - weighted(c, mean), seen * cross / variance
                mean, cov = mean + gain * error, cov - jnp.outer(gain, cross)
                total += seen * (jnp.log(2 * np.pi * variance) + error**2 / variance)
            move, noise = row.get("move", moves[0]), row.get("noise", noises[0])
            return (
                (move * mean).sum(axis=1) + row.get("push", 0),
                product(product(move, cov), move.T) + noise,
            ), total

        return jax.lax.scan(step, (start, settled), rows)[1].mean() / 2

    def cost(logs, given):
        return jax.vmap(of_series, (None, 0))(logs, given).mean() if shape.length else of_series(logs, given)

    def arrays(record):
        """Only those that the model uses. A panel's series go side by side."""
        given = {"y": np.nan_to_num(record.y) if shape.gaps else record.y}
        given |= {"steps": record.steps} if len(record.steps) > 1 else {}
        given |= {"seen": 1.0 * np.isfinite(record.y)} if shape.gaps else {}
        given |= ({"known": record.bars**2} if shape.bars else {}) | ({"u": record.u} if shape.driven else {})
        if shape.length:
            given = {name: each.reshape(-1, shape.length, *each.shape[1:]) for name, each in given.items()}
        return jax.device_put(given)

    mode, slope = faster(gradients(cost), np.log(shape.truth), arrays(example))

    def fit(record):
        given = arrays(record)
        return optimise(
            lambda logs: jax.device_get(slope.call(logs, given))[::-1], shape, len(record.y), jac=True
        )

    fit.mode, fit.compiling = mode, slope.compiling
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
    (Shape(2, gaps=True), True, [1000, 10**5]),
    (Shape(1, bars=True), False, [1000, 10**5]),
    (Shape(2, driven=True), True, [1000, 10**5]),
    (Shape(2, outputs=8), True, [1000, 10**5]),
    (Shape(1, length=20), False, [1000, 10**5]),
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
    fit = model.fit(frame, series="id" if "id" in frame else None, **options)
    return fit.loglik if fit.converged and fit.stderr.notna().any() else np.nan


def by_command(shape, frame, folder, cache=None):
    """The time of `symssm fit` on a text file, and its log-likelihood."""
    Path(folder, "model.toml").write_text(shape.text())
    frame.to_csv(Path(folder, "data.csv"), index=False)
    command = [sys.executable, "-m", "symssm", "fit", "model.toml", "data.csv", "--json"]
    command += ["--series", "id"] * bool(shape.length)
    env = {**os.environ, "SYMSSM_CACHE_DIR": str(Path(folder, cache))} if cache else None
    seconds, done = timed(lambda: subprocess.run(command, cwd=folder, env=env, stdout=subprocess.PIPE))
    return seconds, json.loads(done.stdout)["loglik"]


class Table:
    """Prints its rows as they are measured, and then what they come to."""

    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.peers = [name for name in options.peers if importlib.util.find_spec(name)]
        self.paces = {}  # a peer's seconds for each row, on the last record of a kind
        self.ratios = {name: {} for name in self.peers}
        self.compiling = {"symssm": {}, "jax": {}}
        self.higher, self.faults = [], []
        print("first: with any compiling. warm: the same call again. Peers: their time over the warm one.")
        ours = f"{'n':>9}{'first':>8}{'warm':>9}{'one start':>10}{'command':>9}"
        print(f"{'model':38}{'steps':7}{ours}", *(f"{name:>12}{'gap':>9}" for name in self.peers))

    def row(self, shape, even, n):
        records = [
            simulate(shape, n, even, seed) for seed in range(3 if n * len(shape.truth) <= 10**4 else 1)
        ]
        frames, model = [record.frame() for record in records], symssm.loads(shape.text())
        fit, steps = functools.partial(in_python, model), "even" if even else "uneven"
        start, label = dict(zip(shape.names, NEAR * shape.truth, strict=True)), f"{shape}, {n} {steps}"
        first, _ = timed(fit, frames[0])
        ours, maxima = typical(fit, frames)
        single, _ = typical(functools.partial(fit, start=start, restarts=False), frames * (3 // len(frames)))
        self.compiling["symssm"][shape] = self.compiling["symssm"].get(shape, 0) + max(first - ours, 0)
        command, loglik = by_command(shape, frames[0], self.folder) if self.options.command else (np.nan,) * 2
        self.faults += [f"{label}: did not converge"] * (not np.isfinite(maxima).all())
        self.faults += [f"{label}: the command differs"] * bool(abs(loglik - maxima[0]) > AGREEMENT)
        line = f"{shape!s:38}{steps:7}{n:9}{first:8.2f}{ours:9.4f}{single:10.4f}{command:9.2f}"
        notes = []
        for name in self.peers:
            slow = (
                n * self.paces.get((name, shape, even), 0) > self.options.patience and name == "statsmodels"
            )
            if slow or (name == "celerite2" and (len(shape.design) > 1 or shape.driven)):
                line += f"{'-':>13}{'':9}"
                continue
            other = PEERS[name](shape, records[0])
            if name == "jax":
                self.compiling[name][label] = other.compiling
                notes.append(f"(jax: {other.mode}, compiled in {other.compiling:.1f} s)")
            else:
                other(simulate(shape, 100, even, 0))
            theirs, found = typical(other, records)
            gaps = maxima - found
            gap = min(gaps) if min(gaps) < -AGREEMENT else max(gaps, key=abs)
            line += f"{theirs / ours:12.2f}x{gap:9.3f}"
            self.paces[name, shape, even], self.ratios[name][label] = theirs / n, theirs / ours
            self.higher += [f"{label}: {name}, by {-gap:.2f}"] * bool(gap < -AGREEMENT)
            notes += [f"({name} stopped short)"] * bool(gap > AGREEMENT)
        print(line, *notes, sep="  ", flush=True)

    def summarise(self):
        each, best = {name: ratios for name, ratios in self.ratios.items() if ratios}, {}
        for ratios in each.values():
            best |= {label: min(ratio, best.get(label, np.inf)) for label, ratio in ratios.items()}
        print("\nA peer's time over symssm's:")
        for name, ratios in (each | {"the fastest": best} if best else {}).items():
            low, middle, high = np.quantile([*ratios.values()], [0, 0.5, 1])
            lost = sum(ratio < 1 for ratio in ratios.values())
            print(
                f"  {name:12}{low:.2f} to {high:.1f}, median {middle:.1f}; wins {lost} of {len(ratios)} rows"
            )
        losses = [f"{row}: {name}, {x:.2f}" for name in each for row, x in each[name].items() if x < 1]
        for title, lines in ("Rows lost", losses), ("Higher maxima", self.higher), ("Faults", self.faults):
            print(f"{title}:", *lines or ["none"], sep="\n  ")
        for name, unit in ("symssm", "model"), ("jax", "model and length"):
            if seconds := self.compiling[name].values():
                print(f"{name} compiles for {min(seconds):.1f} to {max(seconds):.1f} s, for each {unit}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", default=[""], help="the models whose labels hold one of these")
    parser.add_argument("--steps", choices=["even", "uneven"])
    parser.add_argument("--rows", nargs=2, type=float, default=[0, np.inf], metavar=("FEWEST", "MOST"))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--patience", type=float, default=20, help="skip statsmodels beyond these seconds")
    parser.add_argument("--no-command", dest="command", action="store_false", help="time Python calls alone")
    options = parser.parse_args()
    rows = [
        (shape, even, n)
        for shape, even, lengths in SWEEP
        for n in lengths
        if any(re.search(rf"\b{part}", str(shape)) for part in options.only)
        and options.steps in (None, "even" if even else "uneven")
        and options.rows[0] <= n <= options.rows[1]
    ]
    if not rows:
        parser.error("no row is of that kind")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("SYMSSM_CACHE_DIR", str(Path(folder, "cache")))
        table = Table(options, folder)
        for each in rows:
            table.row(*each)
        table.summarise()
        for number, shape in enumerate(dict.fromkeys([rows[0][0], rows[-1][0]] * options.command)):
            seconds, _ = by_command(shape, simulate(shape, 1000, True, 0).frame(), folder, f"empty{number}")
            print(f"the command on an empty cache, {shape}: {seconds:.1f} s", flush=True)
    return 1 if table.faults or table.higher else 0


if __name__ == "__main__":
    sys.exit(main())
