"""Every feature of both families on a short and a long record, through Python and through the command.

    python benchmarks/features.py [--long 1000000]

Times are seconds on one thread. The run starts on an empty cache, so "first" includes any compiling that
the rows above have not done. The command reads the record from a CSV file, and fits it before its own task.
"""

import os

os.environ.update(SYMSSM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SYMSSM_QUIET="1")

import argparse
import operator
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import symssm

EXAMPLES = Path(__file__).parents[1] / "examples"
SHORT, REPLICATIONS = 300, 20
CASES = {  # the truth, the step and the paper's own estimator
    "inertial_sensor": ({"offset": 1.0, "tau": 2.0, "q": 0.3, "arw": 0.1}, 0.1, "quasi"),
    "fractional_ou": ({"a": 1.0, "H": 0.3, "eps": 1.0}, 0.05, "girsanov"),
}
OWN = {"inertial_sensor": ("spectrum", "allan"), "fractional_ou": ("processes",)}


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def tasks(name, n):
    """Each feature's name, its call, and the command's arguments if it has a command."""
    (truth, dt, method), path = CASES[name], EXAMPLES / f"{name}.toml"
    model, values = symssm.load(path), ",".join(f"{key}={value}" for key, value in truth.items())
    design, given = {"n": n, "dt": dt, "x0": 0}, ["--n", n, "--dt", dt, "--x0", 0]
    fitting = ["fit", path, "data.csv"]

    yield "check", model.check, ["check", path]
    yield "check a design", lambda: model.check(truth, **design), ["check", path, "--at", values, *given]
    yield "generate", lambda: model.generate("generated"), ["generate", path]
    simulating = ["simulate", path, "--params", values, *given, "--seed", 1, "--out", "data.csv"]
    yield "simulate", lambda: model.simulate(truth, **design, seed=1), simulating
    data = model.simulate(truth, **design, seed=1)
    yield "fit", lambda: model.fit(data).stderr, fitting
    yield "fit a file", lambda: model.fit("data.csv").stderr, None
    yield f"fit, {method}", lambda: model.fit(data, method).stderr, [*fitting, "--method", method]
    parts = data.assign(id=data.index // 150)[: min(n, 30_000)]
    parts.to_csv("parts.csv", index=False)
    grouped = ["fit", path, "parts.csv", "--series", "id"]
    yield f"fit {len(parts) // 150} series", lambda: model.fit(parts, series="id"), grouped
    yield "fit each of them", lambda: model.fit_each(parts, "id", 1), [*grouped, "--each", "--workers", 1]

    resampling = {"replications": 2 * REPLICATIONS, "seed": 0, "executor": 1}
    for feature, use, flags in (
        ("summary", lambda fit: fit.summary(), None),
        (
            "save and load",
            lambda fit: fit.save("fit.json") or symssm.load_fit("fit.json"),
            ["--out", "fit.json"],
        ),
        ("profile intervals", lambda fit: fit.conf_int(method="profile"), None),
        ("sandwich intervals", lambda fit: fit.conf_int(method="sandwich"), None),
        (
            f"bootstrap of {2 * REPLICATIONS}",
            lambda fit: fit.conf_int(method="bootstrap", **resampling),
            None,
        ),
        ("filter", lambda fit: fit.filter(), None),
        ("smooth", lambda fit: fit.smooth(), ["--states", "states.csv"]),
        ("forecast", lambda fit: fit.forecast(100), None),
        ("diagnostics", lambda fit: fit.diagnostics(), None),
        *((own, operator.methodcaller(own), None) for own in OWN[name]),
        ("plot", lambda fit: fit.plot().savefig("plot.png"), ["--plot", "plot.png"]),
        ("report", lambda fit: fit.report("report.html"), ["--report", "report.html"]),
    ):
        fits = [model.fit(data), model.fit(data)]  # a fit keeps what it has worked out
        yield feature, lambda use=use, fits=fits: use(fits.pop()), flags and [*fitting, *flags]
    studying = ["study", path, "--truth", values, *given, "--replications", REPLICATIONS, "--workers", 1]
    options = {**design, "replications": REPLICATIONS, "executor": 1}
    yield f"study of {REPLICATIONS}", lambda: symssm.study(model, truth, **options), studying


def by_command(arguments):
    command = [sys.executable, "-m", "symssm", *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--long", type=int, default=10**6, help="rows; a tenth as many if fractional")
    long = parser.parse_args().long
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYMSSM_CACHE_DIR"] = f"{folder}/cache"
        os.chdir(folder)
        print(f"{'model':17}{'n':>8}  {'feature':20}{'first':>8}{'warm':>9}{'command':>9}")
        for name, sizes in zip(CASES, ((SHORT, long), (SHORT, long // 10)), strict=True):
            for n in sizes:
                for feature, call, arguments in tasks(name, n):
                    times = f"{seconds(call):8.2f}{seconds(call):9.4f}"
                    times += f"{by_command(arguments):9.2f}" if arguments else ""
                    print(f"{name:17}{n:8}  {feature:20}{times}", flush=True)


if __name__ == "__main__":
    main()
