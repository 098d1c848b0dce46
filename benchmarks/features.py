"""Every feature of every family on a short and a long record, through Python and through the command.

    python benchmarks/features.py [--only CASE ...] [--features TEXT ...] [--scale N] [--commands] [--warm]

Times are seconds on one thread. The run starts on an empty cache, so "first" includes any compiling that
the rows above have not done, and "fits" is the warm time over that of a fit. The command reads the record
from a CSV file, and fits it before its own task. It is timed for a plain fit, and with --commands for all.
The last case, "rough population", takes several minutes, and runs only if it is named.
"""

import os

os.environ.update(SYMSSM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", SYMSSM_QUIET="1")

import argparse
import dataclasses
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

import symssm
from symssm.support import storage

EXAMPLES = Path(__file__).parents[1] / "examples"
REPLICATIONS, DRAWS, STEPS, PATHS = 40, 100, 100, 10
PATIENCE = 0.5  # seconds, beyond which a task is repeated only if it compiled something


class Case(NamedTuple):
    text: str  # of the model file
    truth: dict
    dt: float
    sizes: tuple[int, int]  # steps, or for a population its series
    own: tuple[str, ...] = ()  # the features that not every case has
    x0: str | None = None
    steps: int = 0  # of each series of a population


def example(name):
    return (EXAMPLES / f"{name}.toml").read_text()


def model_file(lines, positive, keys="", others=""):
    table = [f"{name} = {{ min = 0 }}" for name in positive.split()] + [f"{x} = {{}}" for x in others.split()]
    return "\n".join([f"equations = {lines!r}", keys, "[parameters]", *table])


SPECTRA, REPEATED = ("spectrum", "allan"), ("bootstrap", "study", "sample")
RELAXING = ["X(0) = 0", "y ~ Normal(X, r)", "a ~ LogNormal(log(rate), w_a)", "mu ~ Normal(level, w_mu)"]
POPULATION = {"rate": 0.6, "level": 2.0, "w_a": 0.4, "w_mu": 0.7, "b": 0.5, "r": 0.3}
CASES = {
    "linear": Case(
        example("inertial_sensor"),
        {"offset": 1.0, "tau": 2.0, "q": 0.3, "arw": 0.1},
        0.1,
        (300, 10**6),
        (*SPECTRA, *REPEATED, "quasi", "series"),
        "0",
    ),
    "fractional": Case(
        example("fractional_ou"),
        {"a": 1.0, "H": 0.3, "eps": 1.0},
        0.05,
        (300, 50_000),
        ("processes", *REPEATED, "girsanov", "series"),
        "0",
    ),
    "flicker": Case(
        example("gyroscope"), {"Q": 0.01, "N": 0.1, "B": 0.02, "K": 0.0}, 0.1, (300, 10**5), SPECTRA
    ),
    "averaged": Case(
        model_file(
            ["dX = -a*X*dt + b*dB", "y ~ Normal(average(X, 0.2), r)"], "a b r", 'hurst = "H"', others="H"
        ),
        {"a": 0.3, "b": 1.0, "r": 0.2, "H": 0.3},
        0.25,
        (300, 3000),
        SPECTRA,
    ),
    "counts": Case(
        model_file(["dX = -a*X*dt + b*dW", "y ~ Poisson(exp(m + X))"], "a b", others="m"),
        {"a": 0.2, "b": 0.3, "m": 2.0},
        0.5,
        (300, 20_000),
        ("spectrum", *REPEATED, "series"),
    ),
    "cycles": Case(
        example("predator_prey"),
        {"alpha": 1.0, "beta": 0.5, "delta": 0.4, "gamma": 0.8, "s1": 0.02, "s2": 0.02, "r": 0.1},
        0.25,
        (300, 10**4),
        ("ekf", *REPEATED),
        "1,0.5",
    ),
    "population": Case(
        model_file(
            ["dX = -a*(X - mu)*dt + b*dW", *RELAXING], "rate w_a w_mu b r", 'random = ["a", "mu"]', "level"
        ),
        POPULATION,
        0.5,
        (24, 200),
        ("effects", "sample"),
        steps=20,
    ),
    "rough population": Case(
        model_file(
            ["dX = -a*(X - mu)*dt + b*dB", *RELAXING],
            "rate w_a w_mu b r",
            'random = ["a", "mu"]\nhurst = 0.7',
            "level",
        ),
        POPULATION,
        0.5,
        (24,),
        ("effects",),
        steps=20,
    ),
}


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def tasks(case, size):
    """Each feature's name, its call, and the command's arguments if it has a command."""
    (path := Path("model.toml")).write_text(case.text)
    model, truth, short = symssm.load(path), case.truth, size == case.sizes[0]
    values = ",".join(f"{key}={value}" for key, value in truth.items())
    design, given = {"n": case.steps or size, "dt": case.dt}, ["--n", case.steps or size, "--dt", case.dt]
    if case.x0:
        design["x0"], given = [*map(float, case.x0.split(","))], [*given, "--x0", case.x0]
    panel, options = ({"series": size}, {"series": "series"}) if case.steps else ({}, {})
    fitting = ["fit", path, "data.csv", *["--series", "series"] * bool(panel)]

    yield "check", model.check, ["check", path]
    yield "check a design", lambda: model.check(truth, **design), ["check", path, "--at", values, *given]
    yield "generate", lambda: model.generate("generated"), ["generate", path]
    simulating = ["simulate", path, "--params", values, *given, *["--series", size] * bool(panel)]
    yield "simulate", lambda: model.simulate(truth, **design, **panel), [*simulating, "--out", "drawn.csv"]
    data = model.simulate(truth, **design, **panel, seed=1)
    data = data[[name for name in data if name in ("series", "t", *model.outputs)]]
    data.to_csv("data.csv", index=False)
    yield "fit", lambda: model.fit(data, **options).stderr, fitting
    yield "fit a file", lambda: model.fit("data.csv", **options).stderr, None
    for method in {"quasi", "girsanov", "ekf"}.intersection(case.own):
        yield f"fit, {method}", lambda m=method: model.fit(data, m).stderr, [*fitting, "--method", method]
    if "series" in case.own:
        parts = data.assign(id=data.index // 150)[: min(size, 15_000)]
        parts.to_csv("parts.csv", index=False)
        grouped = ["fit", path, "parts.csv", "--series", "id"]
        yield f"fit {len(parts) // 150} series", lambda: model.fit(parts, series="id"), grouped
        yield "fit each of them", lambda: model.fit_each(parts, "id", 1), [*grouped, "--each", "--workers", 1]
    priors = {name: f"LogNormal({math.log(value or 0.01):.2f}, 1)" for name, value in truth.items()}
    priors |= {"H": "Beta(2, 2)"} if "H" in truth else {}
    believing = [each for name, law in priors.items() for each in ("--prior", f"{name}={law}")]
    yield "fit with priors", lambda: model.fit(data, priors=priors, **options).stderr, [*fitting, *believing]

    fit = model.fit(data, **options)
    for feature, use, flags in uses(case, short):
        yield feature, lambda use=use: use(afresh(fit)), flags and [*fitting, *flags]
    if short and "sample" in case.own:
        drawing = ["sample", *fitting[1:], *believing, "--draws", DRAWS, "--seed", 0, "--workers", 1]
        settings = {"seed": 0, "executor": 1, **options}
        yield f"sample 4 x {DRAWS}", lambda: model.sample(data, priors, DRAWS, **settings), drawing
    if short and "study" in case.own:
        studying = ["study", path, "--truth", values, *given, "--replications", REPLICATIONS, "--workers", 1]
        repeats = {**design, "replications": REPLICATIONS, "executor": 1}
        yield f"study of {REPLICATIONS}", lambda: symssm.study(model, truth, **repeats), studying


def afresh(fit):
    """A fit keeps what it has worked out, so each task gets a copy that has not."""
    return symssm.Fit(fit.model, dataclasses.replace(fit.record, memo={}))


def uses(case, short):
    """What is done with a fit, and the flags that ask the command for it."""
    yield "summary", lambda fit: fit.summary(), None
    yield "save and load", lambda fit: fit.save("f.json") or symssm.load_fit("f.json"), ["--out", "f.json"]
    for method in "profile", "sandwich":
        yield f"{method} intervals", lambda fit, m=method: fit.conf_int(method=m), ["--intervals", method]
    if short and "bootstrap" in case.own:
        resampling = {"method": "bootstrap", "replications": REPLICATIONS, "seed": 0, "executor": 1}
        yield f"bootstrap of {REPLICATIONS}", lambda fit: fit.conf_int(**resampling), None
    yield "filter", lambda fit: fit.filter(), None
    yield "smooth", lambda fit: fit.smooth(), ["--states", "out.csv"]
    yield "forecast", lambda fit: fit.forecast(STEPS), ["--forecast", "out.csv", "--steps", STEPS]
    horizon = 5 * case.dt
    yield "predict", lambda fit: fit.predict(horizon), ["--predict", "out.csv", "--horizon", horizon]
    yield "prediction errors", lambda fit: fit.prediction_errors(), ["--prediction-errors", "out.csv"]
    yield f"{PATHS} paths", lambda fit: fit.paths(PATHS, seed=0), ["--paths", "out.csv", "--count", PATHS]
    yield "diagnostics", lambda fit: fit.diagnostics(), ["--diagnostics"]
    for own in (own for own in case.own if own in (*SPECTRA, "effects", "processes")):
        yield own, lambda fit, own=own: getattr(fit, own)(), own != "processes" and [f"--{own}", "out.csv"]
    yield "plot", lambda fit: fit.plot(figure=Figure()).savefig("plot.png"), ["--plot", "plot.png"]
    yield "report", lambda fit: fit.report("report.html"), ["--report", "report.html"]


def by_command(arguments):
    command = [sys.executable, "-m", "symssm", *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))


def cached():
    return sum(1 for _ in storage.folder().rglob("*"))


def time_tasks(name, size, options):
    fit = math.nan
    for feature, call, arguments in tasks(CASES[name], size):
        if options.features and feature != "fit" and not any(map(feature.startswith, options.features)):
            continue
        files = cached()
        try:
            first = seconds(call)
        except symssm.ModelError as error:
            print(f"{name:17}{size:8}  {feature:20}  not offered: {error}")
            continue
        warm = seconds(call) if first < PATIENCE or cached() != files else first
        fit = warm if feature == "fit" else fit
        times = f"{first:8.2f}{warm:9.4f}" + (f"{warm / fit:8.1f}" if fit > 0 else " " * 8)
        times += (
            f"{by_command(arguments):9.2f}" if arguments and (options.commands or feature == "fit") else ""
        )
        print(f"{name:17}{size:8}  {feature:20}{times}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES)[:-1], metavar="CASE")
    parser.add_argument("--features", nargs="+", metavar="TEXT", help="those whose names begin so")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the length of the long records")
    parser.add_argument("--commands", action="store_true", help="time the command for every feature")
    parser.add_argument("--warm", action="store_true", help="use your own cache, and not an empty one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.warm:
            os.environ["SYMSSM_CACHE_DIR"] = f"{folder}/cache"
        os.chdir(folder)
        print(f"{'case':17}{'size':>8}  {'feature':20}{'first':>8}{'warm':>9}{'fits':>8}{'command':>9}")
        for name in options.only:
            short, *long = CASES[name].sizes
            for size in short, *(round(each * options.scale) for each in long):
                time_tasks(name, size, options)


if __name__ == "__main__":
    main()
