"""The linear family on one thread, with new data each time. workloads.py sets it beside other fits.

python benchmarks/linear_speed.py [warm] [scores] [cores] [scaling] [cold]
"""

import os

os.environ.update(SYMSSM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SYMSSM_QUIET="1")

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
import tracemalloc
from pathlib import Path

import baselines
import numpy as np
import pandas as pd
from peers import Shape, simulate
from scipy import signal

import symssm

EXAMPLES = Path(__file__).parents[1] / "examples"
HIDDEN, OSCILLATOR = symssm.loads(baselines.A_MODEL), symssm.loads(baselines.B_MODEL)


def seconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def typical(function, cases):
    """The median time over the cases but the first, which warms up."""
    return statistics.median([seconds(function, case) for case in cases][1:])


def report(name, ours, other, against, target):
    ratio = f"1/{other / ours:.1f}" if ours < other else f"{ours / other:.2f}"
    print(
        f"{name:38}{1e3 * ours:9.2f} ms {ratio:>8} of {against} ({1e3 * other:.1f} ms); target {target}",
        flush=True,
    )


def fitted(model, **options):
    def fit(data):
        result = model.fit(data, **options)
        assert result.converged
        return result.params, result.stderr

    return fit


def survey(seed):
    """2,722 people on five occasions with half of the values missing, for a model of 14 parameters."""
    model = symssm.loads('''equations = """
        dx = (a11*x + a12*y + c1)*dt + g11*dW1
        dy = (a21*x + a22*y + c2)*dt + g21*dW1 + g22*dW2
        x(0) ~ Normal(m1, s1)
        y(0) ~ Normal(m2 + k*(x(0) - m1), s2)"""''')
    values = [-0.45, 0.23, 0.54, 0.69, 0.04, -0.12, 0.22, -0.01, 0.39, 2.5, 0.8, 2.8, 0.39, 0.6]
    truth, rng = dict(zip(model.parameters, values, strict=True)), np.random.default_rng(seed)
    frame = pd.concat(
        [model.simulate(truth, times=[0, 1, 2, 4, 5], seed=rng).assign(id=i) for i in range(2722)]
    )
    frame.loc[(rng.random(len(frame)) < 0.62) & (frame["t"] > 0), ["x", "y"]] = np.nan
    return model, frame


def warm():
    records = [baselines.a_data(seed) for seed in range(12)]
    fit_a = fitted(HIDDEN, dt=1e-4)
    a = typical(fit_a, records)
    print(f"{'A: a million regular steps':38}{1e3 * a:9.2f} ms")

    likelihood, truth = HIDDEN.likelihood(records[0], dt=1e-4), np.array([*baselines.A_TRUTH.values()])
    hessian = typical(likelihood.hessian, [truth * [1, 1.3 ** (i % 2), 1] for i in range(30)])
    nearby = typical(likelihood.hessian, np.outer(np.linspace(0.9, 1.1, 30), truth))
    lfilter = typical(lambda y: signal.lfilter([1, -0.9], [1, -0.8], y), records)
    report("  one Hessian, far from the last", hessian, lfilter, "an lfilter pass", "1/3")
    report("  one Hessian, near the last", nearby, lfilter, "an lfilter pass", "1/3")

    noisy, rng = symssm.load(EXAMPLES / "noisy_ou.toml"), np.random.default_rng(0)
    points = [
        noisy.simulate({"a": 0.5, "b": 1, "s": 0.3}, n=10**6, dt=0.01, seed=i)["y"].to_numpy()
        for i in range(8)
    ]
    report("a million point measurements", typical(fitted(noisy, dt=0.01), points), a, "our A", "2")
    gaps = [np.where(np.isin(np.arange(len(y)) // 50, rng.choice(20_000, 20)), np.nan, y) for y in points]
    report("  with 20 gaps", typical(fitted(noisy, dt=0.01), gaps), a, "our A", "5")

    series = [baselines.b_data(seed) for seed in range(6)]

    def fit_b(case):
        return fitted(OSCILLATOR, time=case[0])(case[1])

    b = typical(fit_b, series)
    print(f"{'B: 10,000 irregular steps, 3 states':38}{1e3 * b:9.2f} ms")
    panels = [survey(seed) for seed in range(4)]
    report(
        "a panel of 2,722 series",
        typical(lambda c: fitted(c[0], series="id")(c[1]), panels),
        b,
        "our B",
        "10",
    )


def scores():
    """The processor time of a score and of a Hessian, over that of the log-likelihood."""

    def least(function, theta):
        return min(timeit.repeat(lambda: function(theta), timer=time.process_time, number=1, repeat=8))

    for states, gaps, rows in (
        (2, True, 3000),
        (6, True, 3000),
        (12, True, 3000),
        (12, False, 3000),
        (4, False, 10**5),
    ):
        shape = Shape(states, chain=True, gaps=gaps)
        likelihood = symssm.loads(shape.text()).likelihood(simulate(shape, rows, True, 0).frame())
        value, score, hessian = (
            least(getattr(likelihood, name), shape.truth) for name in ("loglik", "score", "hessian")
        )
        print(
            f"{shape!s:32}{rows:7} rows: {1e3 * value:6.2f} ms; score {score / value:.1f} (target 5); "
            f"Hessian {hessian / value:.1f}",
            flush=True,
        )


def cores():
    """A whole fit on two threads against one, and the share of its work that stays on the main thread."""
    for shape in Shape(2), Shape(2, length=20):
        model, frame = symssm.loads(shape.text()), simulate(shape, 10**6, False, 0).frame()
        fit, times, results = fitted(model, series="id" if shape.length else None), [], []
        for threads in "12":
            os.environ["SYMSSM_THREADS"] = threads
            times.append(typical(fit, [frame] * 3))
            began = time.thread_time(), time.process_time()
            results.append(fit(frame)[0])
        serial = (time.thread_time() - began[0]) / (time.process_time() - began[1])
        os.environ["SYMSSM_THREADS"] = "1"
        assert results[0].equals(results[1])
        print(
            f"{shape!s:32}1e6 uneven rows: {times[0]:.2f} s; two threads gain {times[0] / times[1]:.2f} "
            f"(target 1.7), with {serial:.0%} of the work on the main one",
            flush=True,
        )


def scaling():
    fit, times = fitted(HIDDEN, dt=1e-4), {}
    for n in 10**7, 10**8:
        y = HIDDEN.simulate(baselines.A_TRUTH, n=n, dt=1e-4, seed=0)["Y"].to_numpy()
        times[n] = typical(fit, [y] * 4)
    report("1e8 steps", times[10**8], times[10**7], "1e7 steps", "15")
    tracemalloc.start()
    fit(y)
    print(f"  memory beyond the data: {tracemalloc.get_traced_memory()[1] / y.nbytes:.4f} copies (at most 3)")
    tracemalloc.stop()


def cold():
    def run(*arguments):
        return seconds(
            lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=env)
        )

    with tempfile.TemporaryDirectory() as folder:
        env, record, small = (
            {**os.environ, "SYMSSM_CACHE_DIR": f"{folder}/cache"},
            f"{folder}/y.npy",
            f"{folder}/y.csv",
        )
        np.save(record, baselines.a_data(0))
        pd.DataFrame({"Y": baselines.a_data(0, n=1000, h=0.05)}).to_csv(small, index=False)
        script = "import sys, numpy, symssm; symssm.load(sys.argv[1]).fit(numpy.load(sys.argv[2]), dt=1e-4)"
        first, second = (
            run("-c", script, EXAMPLES / f"{name}.toml", record) for name in ("hidden_ou", "inertial_sensor")
        )
        print(
            f"first fit of A on an empty cache: {first:.1f} s (under 15); of a second model: {second:.1f} s"
        )
        command = "-m", "symssm", "fit", EXAMPLES / "hidden_ou.toml", small, "--dt", "0.05"
        pairs = [(run(*command), run("-c", "import numba, pandas, scipy.linalg")) for _ in range(8)][1:]
        report("a warm `symssm fit` of a small file", *np.median(pairs, axis=0), "the bare imports", "2")

        chain = [f"dx{i} = (-a{i}*x{i}{f' + x{i - 1}' * (i > 1)})*dt + b{i}*dW{i}" for i in range(1, 7)]
        chain += [f"y{i} ~ Normal(x{i}, s{i})" for i in (2, 4, 6)]
        Path(folder, "chain.toml").write_text('equations = """\n' + "\n".join(chain) + '"""')
        script = (
            "import sys, symssm; m = symssm.load(sys.argv[1]); "
            "m.fit(m.simulate({p: 0.5 + i / 9 for i, p in enumerate(m.parameters)}, n=500, dt=0.2, seed=0))"
        )
        env["SYMSSM_CACHE_DIR"] = f"{folder}/another"
        first = run("-c", script, f"{folder}/chain.toml")
        print(f"first fit of 6 states and 15 parameters on an empty cache: {first:.1f} s (under 30)")


PARTS = {part.__name__: part for part in (warm, scores, cores, scaling, cold)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
