"""The fractional family's speed on one thread, as records grow and beside a peer. See also workloads.py.

    python benchmarks/fractional_speed.py [scaling] [noise]

`noise` needs the package `stochastic` 0.7. It asks for an older Python and numpy than it needs, so
install it with `pip install --no-deps --ignore-requires-python stochastic==0.7.0`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import timeit
from functools import partial

import numpy as np
import pandas as pd

import symssm

NONLINEAR = """
equations = "dX = (m - k*X)*dt + eps*sqrt(1 + X^2)*dB"
hurst = "H"
"""


def seconds(function, repeat):
    return min(timeit.repeat(function, number=1, repeat=repeat))


def scaling():
    """Seconds for a nonlinear fit, and their growth from 1e5 to 1e6 steps."""
    model, truth = symssm.loads(NONLINEAR), {"m": 1, "k": 2, "eps": 0.5, "H": 0.4}
    data, rows = model.simulate(truth, 2**20, 0.01, x0=3, seed=1), {}
    model.fit(data[:5000])

    def fit(n, fixed):
        assert model.fit(data[: n + 1], fixed=fixed).converged

    for label, fixed in ("H known", {"H": 0.4}), ("H estimated", {}):
        sizes = 10**3, 10**4, 10**5, 10**6, 2**20
        rows[label] = {n: seconds(partial(fit, n, fixed), 3 if n <= 10**5 else 1) for n in sizes}
        rows[label]["growth"] = rows[label][10**6] / rows[label][10**5]
    return pd.DataFrame(rows).T


def noise():
    """Microseconds for each path of a batch of fractional noise."""
    from stochastic.processes.noise import FractionalGaussianNoise

    rows = {}
    for n, paths in (256, 4000), (1000, 1000), (4096, 1000), (16384, 200), (65536, 64), (2**20, 16):
        peer = FractionalGaussianNoise(0.3, rng=np.random.default_rng(0))
        theirs = seconds(lambda peer=peer, n=n, paths=paths: [peer.sample(n) for _ in range(paths)], 3)
        ours = seconds(partial(symssm.fgn, n, 0.3, paths=paths, seed=0), 3)
        rows[n, paths] = [theirs / paths * 1e6, ours / paths * 1e6, theirs / ours]
    return pd.DataFrame(rows, ["stochastic", "symssm", "ratio"]).T.rename_axis(["n", "paths"])


if __name__ == "__main__":
    tables = {table.__name__: table for table in (scaling, noise)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=["scaling"], help=", ".join(tables))
    for name in parser.parse_args().tables:
        print(tables[name].__doc__, tables[name]().round(3).to_string(), "", sep="\n", flush=True)
