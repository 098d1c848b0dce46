"""The command, as a user types it."""

import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from common import EXAMPLES, example
from numpy.testing import assert_allclose

import symssm
from symssm.cli import main
from symssm.data.options import NAMES

OU = example("noisy_ou")
TRUTH = {"a": 0.5, "b": 1.0, "s": 0.3}
SIMULATE = "simulate noisy_ou.toml --params a=0.5,b=1 -p s=0.3 --n 4e2 --dt 1/4 --seed 3"


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A simulated path, saved as data.csv beside the models in a fresh working folder."""
    monkeypatch.chdir(tmp_path)
    for name in "noisy_ou", "hidden_ou", "light_curve":
        shutil.copy(EXAMPLES / f"{name}.toml", tmp_path)
    frame = OU.simulate(TRUTH, n=400, dt=0.25, seed=3)
    frame.to_csv("data.csv", index=False)
    return frame


def run(line, status=0, **options):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == status, result.output
    return result


def test_fit_prints_what_python_finds(path):
    fit = OU.fit(path, fixed={"s": 0.3})
    found = json.loads(run("fit noisy_ou.toml data.csv --fixed s=0.3 --start a=1,b=2 --json").stdout)
    assert found["converged"] and found["loglik"] == pytest.approx(fit.loglik, abs=1e-6)
    assert_allclose(pd.Series(found["params"]), fit.params, rtol=1e-3)
    assert_allclose(pd.Series(found["stderr"]), fit.stderr, rtol=1e-3)
    assert f"{fit.loglik:.2f}"[:-1] in run("fit noisy_ou.toml data.csv --fixed s=0.3").stdout


def test_every_data_option_is_a_flag(path):
    assert set(NAMES) <= {option.name for option in main.commands["fit"].params}
    dates = pd.date_range("2024-02-01", periods=len(path), freq="15min").strftime("%d/%m/%Y %H:%M")
    path["y"] = path["y"].mask(path.index == 9)
    pd.DataFrame({"when": dates, "my reading": path["y"]}).to_csv(
        "log.txt", sep=";", decimal=",", na_rep="-999"
    )
    flags = "--time when --time-unit h --column 'y=my reading' --missing -999 --json"
    assert "--dayfirst or --monthfirst" in run(f"fit noisy_ou.toml log.txt {flags}", 2).stderr
    found = json.loads(run(f"fit noisy_ou.toml log.txt {flags} --dayfirst").stdout)
    assert found["loglik"] == pytest.approx(OU.fit(path).loglik, abs=1e-6)


def test_the_papers_estimator_on_rates(path):
    model = symssm.load("hidden_ou.toml")
    levels = model.simulate({"a": 1.5, "b": 0.3, "sigma": 0.02}, n=5000, dt=0.01, seed=1)["Y"]
    np.savetxt("rates.txt", np.diff(levels) / 0.01)
    line = "fit hidden_ou.toml rates.txt --dt 0.01 --values rate --method quasi --m0 1 --drop 20 --json"
    expected = model.fit(levels, dt=0.01, method="quasi", m0=1, drop=20)
    assert_allclose(pd.Series(json.loads(run(line).stdout)["params"]), expected.params, rtol=1e-4)


def test_simulate_feeds_fit(path):
    text = run(SIMULATE).stdout
    assert_allclose(pd.read_csv(io.StringIO(text)), path)
    run(f"{SIMULATE} --out path.csv.gz")
    assert (
        run("fit noisy_ou.toml - --json", input=text).stdout
        == run("fit noisy_ou.toml path.csv.gz --json").stdout
    )


def test_simulate_takes_times_and_inputs(path):
    Path("plan.csv").write_text("time,error\n0,0.1\n2.5,0.2\n")
    line = "simulate light_curve.toml -p mean=1,tau=2,sd=3"
    for flags, errors in ("--inputs plan.csv", [0.1, 0.2]), ("--times 0,2.5 --input error=0.3", [0.3, 0.3]):
        table = pd.read_csv(io.StringIO(run(f"{line} {flags}").stdout))
        assert list(table["t"]) == [0, 2.5] and list(table["error"]) == errors


def test_each_series_is_a_row_and_a_failure_is_status_1(path):
    path.assign(id=["only", *["rest"] * 400]).to_csv("panel.csv", index=False)
    table = pd.read_csv(io.StringIO(run("fit noisy_ou.toml panel.csv --series id --each", 1).stdout))
    assert list(table["id"]) == ["only", "rest"] and list(table["converged"]) == [False, True]


def test_study_writes_its_table_and_figure(path):
    line = "study noisy_ou.toml --truth a=0.5,b=1,s=0.3 --n 400 --dt 0.25 -r 12 --seed 1 --workers 1"
    text = run(f"{line} --estimator exact --estimator known:fixed.s=0.3 --out all.csv --plot all.png").stdout
    fits = pd.read_csv("all.csv", index_col=["estimator", "replication"])
    assert len(fits) == 24 and (fits.loc["known", "s"] == 0.3).all()
    assert "coverage" in text and Path("all.png").read_bytes().startswith(b"\x89PNG")


def test_check_fails_with_status_1(path):
    assert json.loads(run("check noisy_ou.toml --json").stdout)["ok"]
    Path("loose.toml").write_text('equations = "dX = -a*X*dt + b*c*dW"')
    assert set(json.loads(run("check loose.toml --json", 1).stdout)["undetermined"]) == {"b", "c"}
    run("check loose.toml --fixed c=1")


def test_generate_and_cache(path, tmp_path):
    def command(*words):
        environment = {**os.environ, "SYMSSM_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-m", "symssm", *words], env=environment, text=True)

    assert "dX = " in Path(command("generate", "noisy_ou.toml", "code").strip()).read_text(encoding="utf-8")
    assert ": 1 model," in command("cache")
    assert command("cache", "clear").startswith("Removed 1 model")
    assert ": 0 models," in command("cache")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.toml data.csv", "absent.toml"),
        ("fit data.csv noisy_ou.toml", "not valid TOML"),
        ("fit noisy_ou.toml absent.csv", "absent.csv"),
        ("fit noisy_ou.toml .", "Cannot read"),
        ("fit noisy_ou.toml data.csv --dt fast", "not a number"),
        ("fit noisy_ou.toml data.csv --dt -1", "positive"),
        ("fit noisy_ou.toml data.csv --column y=gyro", "--column y="),
        ("fit noisy_ou.toml data.csv --fixed s", "NAME=VALUE"),
        ("fit noisy_ou.toml data.csv --fixed sd=1", "Did you mean 's'"),
        ("fit noisy_ou.toml data.csv --method best", "best"),
        ("fit noisy_ou.toml data.csv --drop 5", "--method 'quasi'"),
        ("fit noisy_ou.toml data.csv --each", "--series"),
        ("fit noisy_ou.toml data.csv --series t --each --out data.csv", "overwritten"),
        ("simulate noisy_ou.toml --n 5 --dt 1", "no value for a, b, s"),
        ("simulate noisy_ou.toml -p a=1,b=1,s=1", "--n and --dt"),
        ("simulate noisy_ou.toml -p a=1,b=1,s=1 --n 1e15 --dt 1", "too large"),
        ("simulate light_curve.toml -p mean=1,tau=2,sd=3 --n 5 --dt 1", "--input error="),
        ("fit noisy_ou.toml data.csv --states -", "Name a file"),
        ("fit noisy_ou.toml data.csv --states states.npy", "cannot be written as .npy"),
        ("study noisy_ou.toml -p a=1,b=1,s=1 --times data.csv -r 2 --out data.csv", "overwritten"),
        ("study noisy_ou.toml -p a=1,b=1,s=1 --n 9 --dt 1 -r 2 --estimator x:fixed=1", "fixed.b=0.3"),
        (f"{SIMULATE} --out absent/path.csv", "no folder absent"),
        (
            "study noisy_ou.toml -p a=1,b=1,s=1 --n 9 --dt 1 -r 2 --checkpoint data.csv",
            "not a study's checkpoint",
        ),
    ],
)
def test_bad_input_is_status_2_and_a_message(path, line, message):
    result = run(line, 2)
    assert message in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "empty"), ("y\n1\n", "row"), ("y\n" + "2\n" * 50, "constant"), ("y\n1\ninf\n", "line 3")],
)
def test_data_that_cannot_be_fitted(path, text, message):
    assert message in run("fit noisy_ou.toml - --dt 1", 2, input=text).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
@pytest.mark.parametrize(
    "line",
    [
        *(f"{SIMULATE} --out old.{ending}" for ending in ("csv", "csv.gz", "parquet")),
        *(
            f"fit noisy_ou.toml data.csv {flag}"
            for flag in ("-o old.json", "--states old.csv", "--plot old.pdf")
        ),
        "generate noisy_ou.toml .",
    ],
)
def test_a_full_disk_leaves_the_old_file(path, line, monkeypatch):
    import resource

    monkeypatch.setattr(sys, "unraisablehook", sys.unraisablehook)  # which the command replaces
    run(line)
    before, limits = (
        {file: file.read_bytes() for file in Path().iterdir()},
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        message = run(line, 2).stderr
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert re.search(r"(old|noisy_ou)\.[a-z.]+: File too large", message)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_help_into_a_full_disk_is_a_message():
    with open("/dev/full", "w") as full:
        ended = subprocess.run(
            [sys.executable, "-m", "symssm", "--help"], stdout=full, stderr=subprocess.PIPE
        )
    assert (ended.returncode, ended.stderr) == (2, b"Error: No space left on device.\n")


def test_help_imports_no_numerical_library():
    script = "import sys, symssm.cli; print({'numpy', 'pandas', 'numba', 'sympy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
